//! What guard zones and unwritten buffers are filled with.
//!
//! Filler differs from its own in the next pass at every position, and a guard's also from that of every other
//! array. So a copy that overruns two buffers cannot carry one guard zone onto the other unseen.

use crate::data::column::vectorized;
use crate::data::random::scramble;
use crate::data::{Column, Scalar, copy_cycled};
use crate::manifest::Case;
use crate::manifest::case::Buffer;

/// In scalars. It is a multiple of 3, and no likely stride is a multiple of it.
const PERIOD: usize = 255;

/// Which filler a pass uses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Filling {
    First,
    Second,
}

/// Bytes that repeat, for one guard zone or blank array.
pub struct Filler {
    scalar: Scalar,
    bytes: Vec<u8>,
}

/// The top bits of a value, chosen to make a kernel that reads it go visibly wrong.
#[derive(Clone, Copy)]
enum Class {
    /// Survives a maximum.
    Huge,
    /// For a float a signalling NaN: it spreads to whatever reads it, and any arithmetic changes its bits.
    Poison,
    /// Survives a minimum.
    Least,
    /// Zero itself, which alone is sure to survive a minimum of unsigned integers. It is a common result too,
    /// so it is used sparingly.
    Zero,
}

fn is_unsigned(scalar: Scalar) -> bool {
    scalar == scalar.bits()
}

impl Filler {
    pub fn guard(case: &Case, buffer: &Buffer, filling: Filling) -> Self {
        let array = buffer.fields[0].array;
        Self::guard_of(case.arrays[array].scalar, array, filling as usize)
    }

    fn guard_of(scalar: Scalar, array: usize, pass: usize) -> Self {
        Self::new(scalar, array, pass, 1 << 32, |_| Class::Poison)
    }

    pub fn blank(scalar: Scalar, array: usize, filling: Filling) -> Self {
        let pass = filling as usize;
        let class = |position| match position + 2 * (pass % 2) {
            2 if is_unsigned(scalar) => Class::Zero,
            shifted => [Class::Huge, Class::Poison, Class::Least][shifted % 3],
        };
        Self::new(scalar, array, pass, 0, class)
    }

    fn new(scalar: Scalar, array: usize, pass: usize, stream: u64, class: impl Fn(usize) -> Class) -> Self {
        let width = 8 * scalar.size() as u32;
        let format = scalar.float().filter(|_| width > 8);
        // The bits below the class's, and of those the lowest, which tell arrays and passes apart.
        let free = format.map_or(width - 2, |format| format.fraction_bits - 1);
        let low = free.min(8);
        let salt = (2 * array + pass % 2) as u64;
        let word = |position: usize| {
            let random = scramble(stream + position as u64);
            let (sign, exponent) =
                (1 << (width - 1), format.map_or(0, |it| ((1 << it.exponent_bits) - 1) << it.fraction_bits));
            let huge = format.map_or(sign >> 1, |it| exponent - (1 << it.fraction_bits));
            // Neither all zeros nor all ones, which are what stray writes hold most often.
            let tag = u64::from(1 + ((random >> 40) as u32 + salt as u32) % ((1 << low) - 2));
            let top = match class(position) {
                Class::Zero => return 0,
                Class::Least if is_unsigned(scalar) => return tag,
                Class::Huge if is_unsigned(scalar) => sign | huge,
                Class::Huge => huge,
                Class::Least => sign | format.map_or(0, |_| huge),
                Class::Poison if format.is_some() => exponent,
                Class::Poison => random >> free << free,
            };
            top | (scramble(random ^ salt) & ((1 << free) - 1)) >> low << low | tag
        };
        let mut words = Column::new(PERIOD);
        words.iter_mut().enumerate().for_each(|(position, it)| *it = word(position));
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

    #[test]
    fn patterns_differ_everywhere_between_arrays_and_passes() {
        for scalar in Scalar::all() {
            let guards: Vec<Filler> = (0..20).map(|nth| Filler::guard_of(scalar, nth / 2, nth % 2)).collect();
            for (nth, guard) in guards.iter().enumerate() {
                assert!(guards[..nth].iter().all(|other| other.survivors(0, &guard.bytes).is_none()), "{scalar}");
                assert!(
                    Filler::blank(scalar, nth, Filling::First)
                        .survivors(0, &Filler::blank(scalar, nth, Filling::Second).bytes)
                        .is_none()
                );
            }
        }
    }

    #[test]
    fn a_float_guard_is_all_nan_and_a_fill_has_both_extremes() {
        for scalar in [Scalar::F16, Scalar::Bf16, Scalar::F32, Scalar::F64] {
            let values = |pattern: Filler| {
                scalar.to_words(&pattern.bytes).iter().map(|&it| f64::from_bits(it)).collect::<Vec<_>>()
            };
            assert!(values(Filler::guard_of(scalar, 3, 0)).iter().all(|value| value.is_nan()));
            let (fill, half) =
                (values(Filler::blank(scalar, 3, Filling::First)), scalar.float().unwrap().greatest / 2.0);
            assert!(fill[0] >= half && fill[1].is_nan() && fill[2] <= -half, "{scalar}");
        }
    }
}
