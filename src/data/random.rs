//! The random stream: each value is a function of a seed and an index, so any part can be made on any thread.
//!
//! Users' snapshots depend on every bit of it. It must never change, and the tests hold its values.

use super::column::{self, Positions, vectorized};
use super::{Column, Number, Scalar, math};

/// Scrambles 64 bits, one to one.
#[inline]
pub fn scramble(x: u64) -> u64 {
    let x = x.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

/// The seed of a buffer that gives none.
pub fn seed_of(name: &str) -> u64 {
    name.bytes().fold(0, |seed, byte| scramble(seed ^ u64::from(byte)))
}

/// One of a seed's independent streams of 32-bit draws. It uses 32-bit products, which every vector unit has.
#[derive(Clone, Copy)]
struct Stream {
    key: u64,
}

impl Stream {
    fn new(seed: u64, number: u64) -> Self {
        Self { key: scramble(scramble(seed).wrapping_add(number)) }
    }

    #[inline(always)]
    fn draw(self, low: u32, high: u32) -> u32 {
        let x = low.wrapping_mul(0x9e37_79b9).wrapping_add(self.key as u32);
        let x = (x ^ (x >> 16)).wrapping_mul(0x21f0_aaad);
        let x = (x ^ (x >> 15)).wrapping_add((self.key >> 32) as u32 ^ high.wrapping_mul(0x85eb_ca6b));
        let x = x.wrapping_mul(0x735a_2d97);
        let x = (x ^ (x >> 15)).wrapping_mul(0x846c_a68b);
        x ^ (x >> 16)
    }

    #[inline(always)]
    fn fill<T>(self, positions: Positions, out: &mut [T], f: impl Fn(u32) -> T) {
        match positions {
            Positions::From(start) if (start as u32).checked_add(out.len() as u32).is_some() => vectorized!({
                let mut low = start as u32;
                for value in out {
                    *value = f(self.draw(low, (start >> 32) as u32));
                    low = low.wrapping_add(1);
                }
            }),
            _ => {
                for (nth, value) in out.iter_mut().enumerate() {
                    let index = positions.get(nth);
                    *value = f(self.draw(index as u32, (index >> 32) as u32));
                }
            }
        }
    }

    fn words(self, positions: Positions, len: usize) -> Column {
        let mut words = Column::new(len);
        self.fill(positions, &mut words, u64::from);
        words
    }
}

/// Random values of one scalar type.
#[derive(Clone)]
pub struct Random {
    scalar: Scalar,
    seed: u64,
    distribution: Distribution,
}

#[derive(Clone, Copy)]
enum Distribution {
    /// `first` and `last` are the type's outermost values within the range.
    Floats {
        middle: f64,
        radius: f64,
        first: f64,
        last: f64,
    },
    Integers {
        first: u64,
        count: u128,
    },
    Normal {
        mean: f64,
        deviation: f64,
    },
}

impl Random {
    /// Equal for two streams of one scalar type only if their values are.
    pub fn identity(&self) -> (u64, &'static str, [u128; 2]) {
        let bits = |a: f64, b: f64| u128::from(a.to_bits()) << 64 | u128::from(b.to_bits());
        match self.distribution {
            Distribution::Floats { middle, radius, first, last } => {
                (self.seed, "floats", [bits(middle, radius), bits(first, last)])
            }
            Distribution::Integers { first, count } => (self.seed, "integers", [first.into(), count]),
            Distribution::Normal { mean, deviation } => (self.seed, "normal", [bits(mean, deviation), 0]),
        }
    }

    /// Floats in `[low, high)`, or integers in `[low, high]`.
    pub fn uniform(scalar: Scalar, seed: u64, low: Number, high: Number) -> Result<Self, String> {
        let (first, _) = (low.store(scalar, "")?, high.store(scalar, "")?);
        let empty = || format!("no {scalar} lies between {low} and {high}");
        let distribution = match scalar.float() {
            Some(format) => {
                let (low, high) = (low.real(), high.real());
                if !(low.is_finite() && high.is_finite()) {
                    return Err("the ends of a random range must be finite".into());
                }
                let first = format.at_or_above(low).max(-format.greatest);
                let last = (-format.at_or_above(-high.next_down())).min(format.greatest) + 0.0;
                if first > last {
                    return Err(empty());
                }
                Distribution::Floats { middle: low / 2.0 + high / 2.0, radius: high / 2.0 - low / 2.0, first, last }
            }
            None => {
                let span = high.whole().zip(low.whole()).and_then(|(high, low)| u128::try_from(high - low).ok());
                Distribution::Integers { first, count: span.ok_or_else(empty)? + 1 }
            }
        };
        Ok(Self { scalar, seed, distribution })
    }

    /// Integers are rounded, and every value is held within the type's finite range.
    pub fn normal(scalar: Scalar, seed: u64, mean: f64, deviation: f64) -> Result<Self, String> {
        if !(mean.is_finite() && deviation.is_finite() && deviation >= 0.0) {
            return Err("the mean must be finite, and the standard deviation finite and not negative".into());
        }
        Ok(Self { scalar, seed, distribution: Distribution::Normal { mean, deviation } })
    }

    /// Whether making a value again costs much more than keeping it.
    pub fn is_costly(&self) -> bool {
        matches!(self.distribution, Distribution::Normal { .. })
    }

    /// Writes the values at `positions` as dense bytes.
    pub fn fill(&self, positions: Positions, out: &mut [u8]) {
        let len = out.len() / self.scalar.size();
        let stream = |number| Stream::new(self.seed, number);
        let wide = || {
            let mut words = stream(0).words(positions, len);
            column::zip(&mut words, &stream(1).words(positions, len), move |high, low| high << 32 | low);
            words
        };
        let words = match self.distribution {
            Distribution::Floats { middle, radius, first, last } if self.scalar == Scalar::F32 => {
                let [middle, radius, first, last] = [middle, radius, first, last].map(|x| x as f32);
                return stream(0).fill(positions, out.as_chunks_mut().0, move |draw| {
                    let unit = draw as i32 as f32 / (1u32 << 31) as f32;
                    clamp(unit.mul_add(radius, middle), first, last).to_le_bytes()
                });
            }
            Distribution::Floats { middle, radius, first, last } => {
                let place = move |unit: f64| clamp(unit.mul_add(radius, middle), first, last).to_bits();
                let mut words;
                if self.scalar == Scalar::F64 {
                    words = wide();
                    column::map(&mut words, move |word| place(f64::from_bits(word >> 12 | 2f64.to_bits()) - 3.0));
                } else {
                    words = Column::new(len);
                    stream(0)
                        .fill(positions, &mut words, move |draw| place(f64::from(draw as i32) / f64::from(1u32 << 31)));
                }
                words
            }
            // With few values, or a power of two, 32 bits leave no bias worth the name.
            Distribution::Integers { first, count }
                if count <= 1 << 24 || (count.is_power_of_two() && count <= 1 << 32) =>
            {
                let mut words = Column::new(len);
                stream(0).fill(positions, &mut words, move |draw| {
                    first.wrapping_add((u64::from(draw) * count as u64) >> 32)
                });
                words
            }
            Distribution::Integers { first, count } => {
                let mut words = wide();
                column::map(&mut words, move |word| first.wrapping_add(((u128::from(word) * count) >> 64) as u64));
                words
            }
            Distribution::Normal { mean, deviation } => {
                let unit = |number, scale: f64| {
                    let mut words = Column::new(len);
                    let step = scale / (1u64 << 32) as f64;
                    stream(number).fill(positions, &mut words, move |draw| ((f64::from(draw) + 0.5) * step).to_bits());
                    words
                };
                let (mut radii, mut angles) = (unit(0, 1.0), unit(1, std::f64::consts::TAU));
                math::log(&mut radii);
                math::cos(&mut angles);
                column::zip(&mut radii, &angles, move |log, cos| {
                    ((-2.0 * f64::from_bits(log)).sqrt() * f64::from_bits(cos)).mul_add(deviation, mean).to_bits()
                });
                self.saturate(&mut radii);
                radii
            }
        };
        self.scalar.narrow(&words, out);
    }

    fn saturate(&self, reals: &mut [u64]) {
        if let Some(format) = self.scalar.float() {
            column::map(reals, move |word| clamp(f64::from_bits(word), -format.greatest, format.greatest).to_bits());
        } else {
            let (least, greatest) = self.scalar.integer_range();
            column::map(reals, move |word| {
                (f64::from_bits(word).round_ties_even() as i128).clamp(least, greatest) as u64
            });
        }
    }
}

#[inline(always)]
fn clamp<T: PartialOrd>(x: T, first: T, last: T) -> T {
    let x = if x > first { x } else { first };
    if x < last { x } else { last }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(random: &Random, positions: Positions, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len * random.scalar.size()];
        random.fill(positions, &mut bytes);
        bytes
    }

    fn reals(random: &Random, len: usize) -> Vec<f64> {
        let words = random.scalar.to_words(&bytes(random, Positions::From(0), len));
        words.iter().map(|&word| Number::from_word(word, random.scalar.kind()).real()).collect()
    }

    fn uniform(scalar: Scalar, seed: u64, low: i128, high: i128) -> Random {
        Random::uniform(scalar, seed, Number::Int(low), Number::Int(high)).unwrap()
    }

    #[test]
    fn the_stream_never_changes() {
        let mut all = Vec::new();
        for scalar in Scalar::all() {
            let widest = if scalar.is_float() { 400 } else { scalar.integer_range().1 - 2 };
            let seed = seed_of("x");
            let normal = Random::normal(scalar, seed, 50.0, 9.0).unwrap();
            for random in [uniform(scalar, seed, 1, 100), uniform(scalar, 7, 0, widest), normal] {
                all.extend(bytes(&random, Positions::From(0), 1000));
                all.extend(bytes(&random, Positions::From((1 << 32) - 5), 10));
            }
            all.extend(scalar.special_values());
        }
        assert_eq!(xxhash_rust::xxh3::xxh3_64(&all), 14_401_144_150_335_055_805);
    }

    #[test]
    fn a_value_depends_only_on_its_index() {
        for scalar in Scalar::all() {
            let random = uniform(scalar, 3, 0, 100);
            for start in [17, (1 << 32) - 3, 5 << 32] {
                let list: Vec<u64> = (start..start + 70).collect();
                let from = bytes(&random, Positions::From(start as usize), 70);
                assert_eq!(from, bytes(&random, Positions::Listed(&list), 70));
            }
        }
    }

    #[test]
    fn floats_exclude_the_upper_end_and_integers_include_it() {
        for scalar in Scalar::all() {
            let values = reals(&uniform(scalar, 1, 1, 3), 20_000);
            let greatest = values.iter().copied().fold(0.0, f64::max);
            assert!(values.iter().all(|&x| x >= 1.0));
            assert!(if scalar.is_float() { (2.5..3.0).contains(&greatest) } else { greatest == 3.0 }, "{scalar}");
        }
    }

    #[test]
    fn neighbours_and_seeds_are_uncorrelated() {
        let normal = |seed| reals(&Random::normal(Scalar::F64, seed, 0.0, 1.0).unwrap(), 100_000);
        let (a, b) = (normal(1), normal(2));
        let mean_product = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>() / 1e5;
        assert!((mean_product(&a, &a) - 1.0).abs() < 0.02);
        for other in [&b[..], &a[1..], &a[2..], &a[1024..]] {
            assert!(mean_product(&a, other).abs() < 0.015);
        }
    }
}
