//! How results differ from run to run, and whether a trial gave the same ones.

use super::{BLANK, Segment};
use crate::data::Scalar;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Variation {
    #[default]
    Steady,
    /// Floats differ by up to this share of their own size and the typical one together.
    Noisy(f64),
    /// The same elements come in another order.
    Unordered,
    Erratic,
}

/// The relative error that another order of a sum, or a fused product, commonly makes in a type.
pub fn rounding_of(scalar: Scalar) -> Option<f64> {
    match scalar {
        Scalar::F16 => Some(2e-3),
        Scalar::Bf16 => Some(1.6e-2),
        Scalar::F32 => Some(2e-5),
        Scalar::F64 => Some(1e-12),
        _ => None,
    }
}

pub fn reals(bytes: &[u8], scalar: Scalar) -> Vec<f64> {
    let whole = &bytes[..bytes.len() - bytes.len() % scalar.size()];
    scalar.to_words(whole).iter().map(|&word| f64::from_bits(word)).collect()
}

/// The median size of the finite values that are not zero, or else 0.
pub fn typical(values: impl Iterator<Item = f64>) -> f64 {
    let mut sizes: Vec<f64> = values.map(f64::abs).filter(|size| size.is_normal()).collect();
    let middle = sizes.len() / 2;
    if sizes.is_empty() { 0.0 } else { *sizes.select_nth_unstable_by(middle, f64::total_cmp).1 }
}

fn sorted(bytes: &[u8], stride: usize) -> Vec<&[u8]> {
    let mut elements: Vec<&[u8]> = bytes.chunks(stride).collect();
    elements.sort_unstable();
    elements
}

/// For each value, the error as [`Variation::Noisy`] measures it.
fn errors(got: &[u8], want: &[u8], scalar: Scalar) -> Vec<f64> {
    let (got, want) = (reals(got, scalar), reals(want, scalar));
    let pairs = || got.iter().copied().zip(want.iter().copied());
    let blank = reals(&[BLANK; 8], scalar)[0];
    let scale = typical(want.iter().copied().filter(|value| *value != blank));
    let error = |(got, want): (f64, f64)| match (got - want).abs() / (scale + want.abs()) {
        _ if got == want || got.is_nan() && want.is_nan() => 0.0,
        error if error.is_nan() => f64::INFINITY,
        error => error,
    };
    pairs().map(error).collect()
}

impl Variation {
    /// What two runs with the same contents show.
    pub(super) fn between(one: &[u8], other: &[u8], segment: &Segment) -> Self {
        /// More than this is no rounding, and a tolerance that covered it would check little.
        const MOST_NOISE: f64 = 1e-3;
        if one == other {
            return Self::Steady;
        }
        if let Some(scalar) = segment.scalar
            && let Some(rounding) = rounding_of(scalar)
        {
            let noise = errors(one, other, scalar).into_iter().fold(0.0, f64::max);
            if noise <= MOST_NOISE.max(2.0 * rounding) {
                return Self::Noisy(noise);
            }
        }
        if sorted(one, segment.stride) == sorted(other, segment.stride) { Self::Unordered } else { Self::Erratic }
    }

    pub fn or_worse(self, other: Self) -> Self {
        if other > self { other } else { self }
    }

    /// Whether each byte belongs to a value that differs by more than this variation explains, unless none does.
    pub(super) fn misses(self, got: &[u8], want: &[u8], segment: &Segment) -> Option<Vec<bool>> {
        let noise = match self {
            _ if got == want => return None,
            Self::Erratic => return None,
            Self::Unordered => {
                return (sorted(got, segment.stride) != sorted(want, segment.stride)).then(|| vec![true; got.len()]);
            }
            Self::Steady => 0.0,
            Self::Noisy(noise) => noise,
        };
        let unit = segment.unit();
        let mut wrong: Vec<bool> = got.chunks(unit).zip(want.chunks(unit)).map(|(got, want)| got != want).collect();
        // Noise that the first runs did not show must not be taken for a dependence.
        if let Some(scalar) = segment.scalar
            && let Some(rounding) = rounding_of(scalar)
        {
            let allowed = (8.0 * noise).max(rounding / 4.0);
            wrong.iter_mut().zip(errors(got, want, scalar)).for_each(|(wrong, error)| *wrong = error > allowed);
        }
        wrong.contains(&true).then(|| (0..got.len()).map(|at| wrong[at / unit]).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn differences_between_runs_are_told_apart() {
        let (scalar, fields) = (Some(Scalar::F32), vec![0]);
        let segment =
            Segment { memory: 0, range: 0..12, scalar, stride: 4, fields, is_writable: true, is_movable: true };
        let first: &[u8] = bytemuck::cast_slice(&[1f32, 2.0, 1e-9]);
        let variation = |again: [f32; 3]| Variation::between(bytemuck::cast_slice(&again), first, &segment);
        assert_eq!(variation([1.0, 2.0, 1e-9]), Variation::Steady);
        assert_eq!(variation([2.0, 1e-9, 1.0]), Variation::Unordered);
        assert_eq!(variation([1.0, 2.5, 1e-9]), Variation::Erratic);
        assert_eq!(variation([1.0, f32::NAN, 1e-9]), Variation::Erratic);
        // A sum that nearly cancels is measured against its neighbours.
        let noisy = variation([1.0, 2.0, -1e-7]);
        assert!(Variation::Noisy(5e-8) < noisy && noisy < Variation::Noisy(2e-7), "{noisy:?}");
        let misses = |got: [f32; 3]| noisy.misses(bytemuck::cast_slice(&got), first, &segment);
        assert_eq!(misses([1.0, 2.000_001, 0.0]), None);
        assert_eq!(misses([1.0, 2.001, 0.0]), Some([[false; 4], [true; 4], [false; 4]].concat()));
    }
}
