//! Counts misses block by block, keeping only what a message needs.

use super::Norms;
use super::rule::{Mode, Pairs, Rule, integer_error};
use crate::data::column::BLOCK;
use crate::data::{Number, Scalar};
use rayon::prelude::*;

#[derive(Clone, Copy)]
pub struct Miss {
    pub index: usize,
    pub got: u64,
    pub want: u64,
    /// How far out it is, in the rule's own measure.
    pub badness: f64,
}

/// The misses of some blocks of one array.
#[derive(Clone, Default)]
pub struct Tally {
    pub misses: usize,
    /// Those with a NaN or an infinity, which no bound admits.
    pub(super) not_finite: usize,
    pub(super) flushed: usize,
    pub(super) zero_signs: usize,
    /// Those whose result is a NaN or an infinity.
    pub(super) not_finite_results: usize,
    pub(super) first: Option<Miss>,
    pub(super) worst: Option<Miss>,
    pub(super) last_index: usize,
    /// The least and greatest index within a row.
    pub(super) columns: Option<(usize, usize)>,
    /// The `abs`, `rel` and `ulp` that would each, alone, admit all finite misses.
    pub(super) needs: [f64; 3],
    /// Of all checked values, and not only of the misses.
    pub norms: Norms,
}

impl Tally {
    /// Compares `pairs`, the first of which is at `start` in an array with rows of `row` scalars.
    pub fn of(rule: &Rule, scalar: Scalar, start: usize, row: usize, pairs: Pairs) -> Self {
        let mut tally = Self { norms: Norms::of(rule, scalar, start, pairs), ..Self::default() };
        let Some(flags) = rule.misses(scalar, pairs) else { return tally };
        let scalar = rule.compared_as(scalar);
        let (abs, rel) = rule.linear_cover();
        let (format, kind) = (scalar.float(), scalar.kind());
        let (mut column, mut columns) = (start % row, (usize::MAX, 0));
        for (nth, &flag) in flags.iter().enumerate() {
            let at = column;
            column = if column + 1 == row { 0 } else { column + 1 };
            if flag == 0 {
                continue;
            }
            let (got, want) = (pairs.got[nth], pairs.want[nth]);
            let size = Number::from_word(want, kind).real().abs();
            let (error, ulps) = match format {
                None => (integer_error(got, want, kind) as f64, 0.0),
                Some(format) => {
                    let (got, want) = (f64::from_bits(got), f64::from_bits(want));
                    tally.not_finite_results += usize::from(!got.is_finite());
                    tally.not_finite += usize::from(!(got.is_finite() && format.round(want).is_finite()));
                    tally.zero_signs += usize::from(got == 0.0 && format.round(want) == 0.0);
                    tally.flushed += usize::from(got == 0.0 && want != 0.0 && size < format.least_normal());
                    ((got - want).abs(), (got - want).abs() / format.ulp(want))
                }
            };
            for (need, this) in tally.needs.iter_mut().zip([error - rel * size, (error - abs) / size, ulps]) {
                *need = if this > *need { this } else { *need };
            }
            let badness = match () {
                () if error.is_nan() || size == f64::INFINITY => f64::INFINITY,
                () if rel > 0.0 => error / (abs + rel * size),
                () if rule.ulp > 0.0 && format.is_some() => ulps,
                () => error,
            };
            let miss = Miss { index: start + nth, got, want, badness };
            tally.first.get_or_insert(miss);
            if tally.worst.is_none_or(|worst| badness > worst.badness) {
                tally.worst = Some(miss);
            }
            tally.misses += 1;
            tally.last_index = miss.index;
            columns = (columns.0.min(at), columns.1.max(at));
        }
        tally.columns = Some(columns);
        tally
    }

    /// Compares two arrays of dense bytes.
    pub fn of_bytes(rule: &Rule, scalar: Scalar, shape: &[usize], got: &[u8], want: &[u8]) -> Self {
        let (block, row) = (BLOCK * scalar.size(), shape.last().copied().unwrap_or(1));
        let blocks = got.par_chunks(block).zip(want.par_chunks(block)).enumerate();
        let tallies = blocks.filter(|(_, (got, want))| got != want).map(|(nth, (got, want))| {
            let [got, want] = [got, want].map(|bytes| rule.compared_as(scalar).to_words(bytes));
            Self::of(rule, scalar, nth * BLOCK, row, Pairs { got: &got, want: &want, linear: None, checked: None })
        });
        tallies.reduce(Self::default, |mut earlier, later| {
            earlier.merge(later);
            earlier
        })
    }

    /// Takes in the tally of later blocks.
    pub fn merge(&mut self, later: Self) {
        self.norms.merge(later.norms);
        if later.misses == 0 {
            return;
        } else if self.misses == 0 {
            *self = Self { norms: self.norms, ..later };
            return;
        }
        self.misses += later.misses;
        self.not_finite += later.not_finite;
        self.flushed += later.flushed;
        self.zero_signs += later.zero_signs;
        self.not_finite_results += later.not_finite_results;
        self.worst = self.worst.zip(later.worst).map(|(a, b)| if b.badness > a.badness { b } else { a });
        self.last_index = later.last_index;
        self.columns = self.columns.zip(later.columns).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1)));
        self.needs = std::array::from_fn(|bound| self.needs[bound].max(later.needs[bound]));
    }

    pub fn passes(&self, rule: &Rule) -> bool {
        self.not_finite == 0 && self.misses <= rule.outliers && self.norms.meets(rule)
    }

    /// Of the first miss, or with none, of the largest error under `nmse`.
    pub fn first_index(&self) -> Option<usize> {
        self.first.or(self.norms.worst).map(|miss| miss.index)
    }
}

impl Rule {
    /// An `abs` and `rel` that admit all that this rule's own linear bound does.
    pub(super) fn linear_cover(&self) -> (f64, f64) {
        match self.mode {
            Mode::Apex(factor) => (2.0 * factor, 2.02 * factor),
            _ => (self.abs, self.rel),
        }
    }
}
