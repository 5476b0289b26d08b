//! Filler: what guard zones, and buffers with no `init`, hold before a pass.
//!
//! It mixes values that each expose another way of reading or changing them, so that one pass shows most faults.
//! Each position differs from one filling to the next. Around an output it also differs from every other array's, so
//! a copy that overruns two buffers cannot carry one guard zone onto the other unseen.

use crate::data::column::vectorized;
use crate::data::random::scramble;
use crate::data::{Column, FloatFormat, Scalar, copy_cycled};
use crate::manifest::Case;
use crate::manifest::case::Buffer;

/// In scalars. It is a multiple of 3 and 5, and no likely stride is a multiple of it.
const PERIOD: usize = 255;

/// Which filler a pass uses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Filling {
    /// Infinities, NaN and large values.
    First,
    /// The opposite sign where the first has an extreme.
    Second,
    /// Only small positive values, from which no kernel makes a NaN or an infinity by accident.
    Mild,
}

/// Bytes that repeat, for one guard zone or blank array.
pub struct Filler {
    scalar: Scalar,
    bytes: Vec<u8>,
}

/// The top bits of a value, chosen to make a kernel that reads it go visibly wrong.
#[derive(Clone, Copy)]
enum Class {
    /// Survives a maximum, and makes a NaN of a product with zero. For an integer it is `Huge`.
    Infinity,
    NegativeInfinity,
    /// Survives a maximum, and absorbs what is added to it.
    Huge,
    /// Survives a minimum.
    Least,
    /// For a float a signalling NaN: it spreads to whatever reads it, and any arithmetic changes its bits.
    Poison,
    /// Beyond what kernels clamp to, and yet small enough that a sum changes it.
    Large,
    LargeNegative,
    /// A little above 1, or a small integer.
    Small,
    /// Zero itself, which alone is sure to survive a minimum of unsigned integers. It is a common result too,
    /// so it is used sparingly.
    Zero,
}

fn is_unsigned(scalar: Scalar) -> bool {
    scalar == scalar.bits()
}

impl Class {
    /// A value of this class. The `tag` goes into its lowest bits and `noise` into those between.
    fn float(self, format: FloatFormat, tag: u64, noise: u64) -> u64 {
        let FloatFormat { exponent_bits, fraction_bits, .. } = format;
        let (sign, one) = (1 << (exponent_bits + fraction_bits), format.bias() as u64);
        let (not_finite, large) = ((1 << exponent_bits) - 1, one + u64::from(fraction_bits) / 3);
        let with_exponent = |exponent: u64| exponent << fraction_bits | tagged(fraction_bits - 1, tag, noise);
        match self {
            Self::Infinity => not_finite << fraction_bits,
            Self::NegativeInfinity => sign | not_finite << fraction_bits,
            Self::Huge => with_exponent(not_finite - 1),
            Self::Least => sign | with_exponent(not_finite - 1),
            Self::Poison => with_exponent(not_finite),
            Self::Large => with_exponent(large),
            Self::LargeNegative => sign | with_exponent(large),
            Self::Small => with_exponent(one),
            Self::Zero => 0,
        }
    }

    /// The same for an integer, or for an 8-bit float, which has too few bits for more than a sign.
    fn integer(self, scalar: Scalar, tag: u64, noise: u64) -> u64 {
        let free = 8 * scalar.size() as u32 - 2;
        let with_top = |two_bits: u64| two_bits << free | tagged(free, tag, noise);
        match self {
            Self::Zero => 0,
            Self::Small | Self::Large => tagged(free, tag, 0),
            Self::Poison => with_top(noise >> 62),
            Self::Least | Self::NegativeInfinity if is_unsigned(scalar) => tagged(free, tag, 0),
            _ if is_unsigned(scalar) => with_top(0b11),
            Self::Huge | Self::Infinity => with_top(0b01),
            Self::Least | Self::NegativeInfinity | Self::LargeNegative => with_top(0b10),
        }
    }
}

/// So many `bits`, of which the lowest 8 are never all zeros or all ones, which is what stray writes hold most often.
fn tagged(bits: u32, tag: u64, noise: u64) -> u64 {
    let low = bits.min(8);
    (noise & ((1 << bits) - 1)) >> low << low | (1 + tag % ((1 << low) - 2))
}

impl Filler {
    /// For the guard zones of a buffer.
    pub fn guard(case: &Case, buffer: &Buffer, filling: Filling) -> Self {
        let array = buffer.fields[0].array;
        Self::guard_of(case.arrays[array].scalar, array, buffer.is_input(), filling)
    }

    fn guard_of(scalar: Scalar, array: usize, is_input: bool, filling: Filling) -> Self {
        use Class::*;
        // From the data outwards, since most strays are by one. Around an input they must show in the results.
        // Around other buffers they must also be changed by work in place, as ReLU does not change a NaN.
        let classes: &[Class] = match (filling, is_input) {
            (Filling::First, true) => &[Infinity, Poison, NegativeInfinity],
            (Filling::Second, true) => &[Least, Huge, Poison],
            (Filling::First, false) => &[LargeNegative, Huge, Poison, Least, Large],
            (Filling::Second, false) => &[Large, Least, Huge, Poison, LargeNegative],
            (Filling::Mild, _) => &[Small],
        };
        // The zone in front of the data ends with a whole period, so the second half mirrors the first.
        Self::new(scalar, array, filling, 1 << 32, |at| classes[at.min(PERIOD - 1 - at) % classes.len()])
    }

    /// For an array with no `init`.
    pub fn blank(scalar: Scalar, array: usize, filling: Filling) -> Self {
        use Class::*;
        Self::new(scalar, array, filling, 0, |at| match (filling, at) {
            (Filling::First, 2) | (Filling::Second, 0) if is_unsigned(scalar) => Zero,
            (Filling::First, _) => [Infinity, Poison, NegativeInfinity][at % 3],
            (Filling::Second, _) => [Least, Huge, Poison][at % 3],
            (Filling::Mild, _) => Small,
        })
    }

    fn new(scalar: Scalar, array: usize, filling: Filling, stream: u64, class: impl Fn(usize) -> Class) -> Self {
        let format = scalar.float().filter(|_| scalar.size() > 1);
        let salt = 3 * array as u64 + filling as u64;
        let mut words = Column::new(PERIOD);
        for (position, word) in words.iter_mut().enumerate() {
            let random = scramble(stream + position as u64);
            let (tag, noise) = ((random >> 40) + salt, scramble(random ^ salt));
            *word = match format {
                Some(format) => class(position).float(format, tag, noise),
                None => class(position).integer(scalar, tag, noise),
            };
        }
        Self { scalar, bytes: scalar.bits().to_bytes(&words) }
    }

    /// Writes the filler from the scalar `start` on.
    pub fn write(&self, start: usize, out: &mut [u8]) {
        copy_cycled(&self.bytes, start * self.scalar.size(), out);
    }

    /// The position in the filler at which a guard zone of `len` bytes starts, if it is to end with a period.
    fn start_before(&self, len: usize) -> usize {
        PERIOD - len / self.scalar.size() % PERIOD
    }

    /// Fills the guard zone in front of a buffer.
    pub fn write_before(&self, zone: &mut [u8]) {
        self.write(self.start_before(zone.len()), zone);
    }

    /// How many bytes in front of the data each changed value of this guard zone starts.
    pub fn changed_before(&self, zone: &[u8]) -> impl Iterator<Item = usize> {
        let (partial, periods) = zone.split_at(zone.len() % self.bytes.len());
        let in_partial = self.changed(partial, &self.bytes[self.bytes.len() - partial.len()..]);
        let offsets = in_partial.chain(self.changed_after(periods).map(|offset| partial.len() + offset));
        offsets.map(|offset| zone.len() - offset)
    }

    /// How many bytes behind the data each changed value of this guard zone starts.
    pub fn changed_after(&self, zone: &[u8]) -> impl Iterator<Item = usize> {
        let periods = zone.chunks(self.bytes.len()).zip((0..).step_by(self.bytes.len()));
        let broken = periods.filter(|(period, _)| !self.bytes.starts_with(period));
        broken.flat_map(|(period, start)| self.changed(period, &self.bytes).map(move |offset| start + offset))
    }

    fn changed(&self, found: &[u8], written: &[u8]) -> impl Iterator<Item = usize> {
        let size = self.scalar.size();
        let len = if written.starts_with(found) { 0 } else { found.len() };
        (0..len).step_by(size).filter(move |&at| found[at..at + size] != written[at..at + size])
    }

    /// 1 for each of the dense `values`, from the scalar `start` on, that still holds the filler, unless none does.
    pub fn survivors(&self, start: usize, values: &[u8]) -> Option<Column> {
        let mut scratch = Column::new(values.len().div_ceil(8));
        let fill = scratch.bytes(values.len());
        self.write(start, fill);
        let any = match self.scalar.size() {
            1 => any_equal(values, fill, u8::from_ne_bytes),
            2 => any_equal(values, fill, u16::from_ne_bytes),
            4 => any_equal(values, fill, u32::from_ne_bytes),
            _ => any_equal(values, fill, u64::from_ne_bytes),
        };
        any.then(|| {
            let mut flags = self.scalar.bits().to_words(values);
            crate::data::column::zip(&mut flags, &self.scalar.bits().to_words(fill), |a, b| (a == b).into());
            flags
        })
    }
}

#[inline(always)]
fn any_equal<const N: usize, T>(a: &[u8], b: &[u8], read: impl Fn([u8; N]) -> T) -> bool
where
    T: Copy + PartialEq + From<bool> + std::ops::BitOr<Output = T>,
{
    vectorized!({
        let mut found = T::from(false);
        for (&a, &b) in a.as_chunks().0.iter().zip(b.as_chunks().0) {
            found = found | T::from(read(a) == read(b));
        }
        found == T::from(true)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILLINGS: [Filling; 3] = [Filling::First, Filling::Second, Filling::Mild];
    const FLOATS: [Scalar; 4] = [Scalar::F16, Scalar::Bf16, Scalar::F32, Scalar::F64];

    fn values(filler: Filler) -> Vec<f64> {
        filler.scalar.to_words(&filler.bytes).iter().map(|&word| f64::from_bits(word)).collect()
    }

    fn differ_everywhere(fillers: &[Filler]) -> bool {
        let differs = |nth: usize| fillers[..nth].iter().all(|other| other.survivors(0, &fillers[nth].bytes).is_none());
        (0..fillers.len()).all(differs)
    }

    #[test]
    fn filler_differs_everywhere_between_arrays_and_fillings() {
        for scalar in Scalar::all() {
            let guards = (0..30).map(|nth| Filler::guard_of(scalar, nth / 3, nth < 3, FILLINGS[nth % 3]));
            assert!(differ_everywhere(&Vec::from_iter(guards)), "{scalar}");
            for array in 0..20 {
                assert!(differ_everywhere(&FILLINGS.map(|filling| Filler::blank(scalar, array, filling))), "{scalar}");
            }
        }
    }

    #[test]
    fn a_product_with_zero_shows_any_value_of_the_first_filling_and_none_of_the_mild() {
        for scalar in FLOATS {
            let both = |filling| [Filler::blank(scalar, 3, filling), Filler::guard_of(scalar, 3, true, filling)];
            assert!(both(Filling::First).map(values).concat().iter().all(|value| (0.0 * value).is_nan()));
            assert!(both(Filling::Mild).map(values).concat().iter().all(|value| (1.0..2.0).contains(value)));
        }
    }

    #[test]
    fn work_in_place_changes_the_values_next_to_the_data() {
        type Work = fn(f64) -> f64;
        let rows: [(&str, Work, usize); 7] = [
            ("abs", f64::abs, 1),
            ("relu", |x| if x < 0.0 { 0.0 } else { x }, 1),
            ("clamp", |x| x.clamp(-1.0, 1.0), 1),
            ("add", |x| x + 1.0, 1),
            ("scale", |x| x * 0.5, 1),
            ("negate", |x| -x, 1),
            ("clip", |x| if x > 6.0 { 6.0 } else { x }, 2),
        ];
        for scalar in FLOATS {
            let guard = values(Filler::guard_of(scalar, 3, false, Filling::First));
            for (name, work, reach) in rows {
                let changes = |&x: &f64| scalar.float().unwrap().round(work(x)) != x;
                assert!(guard[..reach].iter().any(changes), "{name} after {scalar}");
                assert!(guard[PERIOD - reach..].iter().any(changes), "{name} before {scalar}");
            }
        }
    }
}
