//! The sums behind `nmse`: squared errors over squared expected values.

use super::rule::{Pairs, Rule, integer_error, is_flushed};
use super::tally::Miss;
use crate::data::column::{self, vectorized};
use crate::data::{Column, Number, Scalar};

/// Separate sums, so that the additions need not wait for each other.
const LANES: usize = 16;

/// Of some blocks of one array. They are square roots of the sums, which do not overflow where the sums would.
#[derive(Clone, Copy, Default)]
pub struct Norms {
    error: f64,
    pub signal: f64,
    /// The pair with the largest error. It is looked for only under a rule with `nmse`.
    pub(super) worst: Option<Miss>,
}

impl Norms {
    /// Leaves out the pairs that are not checked or not finite. The first is at `start`.
    pub fn of(rule: &Rule, scalar: Scalar, start: usize, pairs: Pairs) -> Self {
        match (rule.nmse, pairs.checked) {
            (Some(_), _) => Self::exactly(rule.ftz, scalar, start, pairs),
            _ if !rule.compared_as(scalar).is_float() => Self::default(),
            (None, None) => Self::quickly(pairs.got, pairs.want),
            (None, Some(checked)) => {
                let [got, want] = [pairs.got, pairs.want].map(|words| masked(Column::copy_of(words), checked));
                Self::quickly(&got, &want)
            }
        }
    }

    /// For a suggestion, which may be a little too loose but must cost next to nothing.
    fn quickly(got: &[u64], want: &[u64]) -> Self {
        let add = |error: &mut f64, signal: &mut f64, got: u64, want: u64| {
            let (difference, want) = (f64::from_bits(got) - f64::from_bits(want), f64::from_bits(want));
            let is_finite = difference.abs() < f64::INFINITY;
            *error += if is_finite { difference * difference } else { 0.0 };
            *signal += if is_finite { want * want } else { 0.0 };
        };
        let ((got, last_got), (want, last_want)) = (got.as_chunks::<LANES>(), want.as_chunks::<LANES>());
        let (mut errors, mut signals) = vectorized!({
            let (mut errors, mut signals) = ([0.0; LANES], [0.0; LANES]);
            for (got, want) in got.iter().zip(want) {
                for lane in 0..LANES {
                    add(&mut errors[lane], &mut signals[lane], got[lane], want[lane]);
                }
            }
            (errors, signals)
        });
        last_got.iter().zip(last_want).for_each(|(&got, &want)| add(&mut errors[0], &mut signals[0], got, want));
        let [error, signal] = [errors, signals].map(|sums| sums.iter().sum::<f64>().sqrt());
        Self { error, signal, worst: None }
    }

    fn exactly(ftz: bool, scalar: Scalar, start: usize, Pairs { got, want, checked, .. }: Pairs) -> Self {
        let real = f64::from_bits;
        let (mut errors, mut sizes) = (Column::copy_of(got), Column::copy_of(want));
        if let Some(format) = scalar.float() {
            // As under every other bound, a correctly rounded result has no error.
            column::zip(&mut errors, want, move |got, want| {
                let error = (real(got) - real(want)).abs();
                let is_right =
                    real(got) == format.round(real(want)) || ftz && is_flushed(format, real(got), real(want));
                if error < f64::INFINITY && !is_right { error.to_bits() } else { 0 }
            });
            column::zip(&mut sizes, got, move |want, got| {
                if (real(got) - real(want)).abs() < f64::INFINITY { real(want).abs().to_bits() } else { 0 }
            });
        } else {
            let kind = scalar.kind();
            column::zip(&mut errors, want, move |got, want| (integer_error(got, want, kind) as f64).to_bits());
            column::zip(&mut sizes, want, move |_, want| Number::from_word(want, kind).real().abs().to_bits());
        }
        if let Some(checked) = checked {
            (errors, sizes) = (masked(errors, checked), masked(sizes, checked));
        }
        let ((error, largest), (signal, _)) = (norm(&errors), norm(&sizes));
        let at = errors.iter().position(|&bits| bits == largest.to_bits()).filter(|_| largest > 0.0);
        let worst = at.map(|at| Miss { index: start + at, got: got[at], want: want[at], badness: largest });
        Self { error, signal, worst }
    }

    /// Takes in the norms of later blocks.
    pub fn merge(&mut self, later: Self) {
        (self.error, self.signal) = (join(self.error, later.error), join(self.signal, later.signal));
        if later.worst.is_some_and(|later| self.worst.is_none_or(|worst| later.badness > worst.badness)) {
            self.worst = later.worst;
        }
    }

    pub fn nmse(&self) -> f64 {
        if self.error == 0.0 { 0.0 } else { (self.error / self.signal).powi(2) }
    }

    pub fn meets(&self, rule: &Rule) -> bool {
        // The square of a tiny ratio is 0, which must not pass for no error. The roots have been rounded.
        rule.nmse.is_none_or(|bound| self.error == 0.0 || (bound > 0.0 && self.nmse() <= bound * (1.0 + 1e-12)))
    }
}

/// The norm of two parts. An infinite one would pass any error, so it stops at the greatest number.
fn join(a: f64, b: f64) -> f64 {
    if a == 0.0 || b == 0.0 { a + b } else { a.hypot(b).min(f64::MAX) }
}

fn masked(mut words: Column, checked: &[u64]) -> Column {
    column::zip(&mut words, checked, |word, checked| if checked != 0 { word } else { 0 });
    words
}

/// The norm and the largest of finite floats that are not negative, whose bits therefore sort as they do.
fn norm(values: &[u64]) -> (f64, f64) {
    let largest = f64::from_bits(vectorized!(values.iter().fold(0, |largest, &bits| bits.max(largest))));
    // Squares of the values themselves could overflow or vanish.
    let unit = largest.max(f64::MIN_POSITIVE);
    let scale = unit.recip();
    let sums = vectorized!({
        let mut sums = [0.0; LANES];
        for chunk in values.chunks(LANES) {
            sums.iter_mut().zip(chunk).for_each(|(sum, &bits)| *sum += (f64::from_bits(bits) * scale).powi(2));
        }
        sums
    });
    ((unit * sums.iter().sum::<f64>().sqrt()).min(f64::MAX), largest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nmse(got: &[f64], want: &[f64], checked: Option<&[u64]>) -> f64 {
        let rule = Rule { nmse: Some(0.5), ..Rule::default() };
        let mut total = Norms::default();
        for at in 0..got.len() {
            let (got, want) = (bytemuck::cast_slice(&got[at..=at]), bytemuck::cast_slice(&want[at..=at]));
            total.merge(Norms::of(
                &rule,
                Scalar::F64,
                at,
                Pairs { got, want, linear: None, checked: checked.map(|it| &it[at..=at]) },
            ));
        }
        total.nmse()
    }

    #[test]
    fn it_is_the_same_at_every_scale() {
        for scale in [1.0, 1e-300, 1e300] {
            let ratio = nmse(&[3.0 * scale, 5.0 * scale], &[3.0 * scale, 4.0 * scale], None);
            assert!((ratio - 0.04).abs() < 1e-15, "{ratio} at {scale}");
        }
    }

    #[test]
    fn only_checked_and_finite_pairs_count() {
        assert_eq!(nmse(&[3.0, f64::INFINITY, f64::NAN], &[2.0, f64::INFINITY, f64::NAN], None), 0.25);
        assert_eq!(nmse(&[3.0, 1.0], &[2.0, 1e9], Some(&[1, 0])), 0.25);
        assert_eq!(nmse(&[0.0], &[0.0], None), 0.0);
        assert_eq!(nmse(&[1e-200], &[0.0], None), f64::INFINITY);
    }
}
