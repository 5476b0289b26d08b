//! Gathers, for a block of one output, the columns that its rule compares.

use crate::compare::{Mode, Norms, Pairs, Rule, Tally, place};
use crate::contents::{Results, Values};
use crate::data::column::BLOCK;
use crate::data::{Column, Number, Positions, column};
use crate::manifest::case::{Array, Check, Expect};
use crate::problem::Problem;

#[derive(Clone, Copy)]
pub struct Comparison<'a> {
    pub arrays: &'a Results<'a>,
    pub array: &'a Array,
    pub check: &'a Check,
    pub rule: &'a Rule,
    pub want: &'a Values<'a>,
}

/// The expected side of a block.
pub struct Wanted {
    pub words: Column,
    pub linear: Option<Column>,
}

impl Wanted {
    pub fn beside<'a>(&'a self, got: &'a [u64], checked: Option<&'a [u64]>) -> Pairs<'a> {
        Pairs { got, want: &self.words, linear: self.linear.as_deref(), checked }
    }
}

/// 1 for each of the `len` scalars from `start` on that is checked, unless all are.
pub fn mask(arrays: &Results, check: &Check, start: usize, len: usize) -> Result<Option<Column>, Problem> {
    let Some(only) = &check.only else { return Ok(None) };
    let mut flags = Column::new(len);
    only.eval(arrays, Positions::From(start), None, &mut flags).map(|()| Some(flags))
}

/// Whether the kernel's own results decide how much of a snapshot is compared.
pub fn selects_from_snapshot(check: &Check) -> bool {
    matches!(check.expect, Expect::Snapshot) && check.only.as_ref().is_some_and(|only| only.reads_results())
}

impl Comparison<'_> {
    pub fn wanted(&self, start: usize, len: usize, checked: Option<&[u64]>) -> Result<Wanted, Problem> {
        let (positions, scalar) = (Positions::From(start), self.array.scalar);
        let mut words = Column::new(len);
        if self.rule.mode == Mode::Bitwise {
            let mut scratch = Column::new(len);
            let bytes = scratch.bytes(len * scalar.size());
            self.want.dense(self.arrays, positions, checked, bytes)?;
            self.rule.compared_as(scalar).widen(bytes, &mut words);
        } else {
            self.want.words(self.arrays, positions, checked, &mut words)?;
        }
        let Some([abs, rel]) = self.check.varying.as_ref().filter(|_| !self.rule.varying.is_empty()) else {
            return Ok(Wanted { words, linear: None });
        };
        let (mut linear, mut relative) = (Column::new(len), Column::new(len));
        abs.eval(self.arrays, positions, checked, &mut linear)?;
        rel.eval(self.arrays, positions, checked, &mut relative)?;
        let (real, kind) = (f64::from_bits, scalar.kind());
        let is_bad = move |bound: u64| !(0.0..f64::INFINITY).contains(&real(bound));
        for (program, bounds) in
            [(abs, &linear), (rel, &relative)].into_iter().filter(|(_, bounds)| column::any(bounds, is_bad))
        {
            let counts = |at: usize| {
                checked.is_none_or(|it| it[at] != 0) && Number::from_word(words[at], kind).real().is_finite()
            };
            if let Some(at) = (0..len).find(|&at| is_bad(bounds[at]) && counts(at)) {
                let (place, bound) = (place(&self.array.name, &self.array.shape, start + at), real(bounds[at]));
                return Err(Problem::new(
                    &program.span,
                    format!("a bound is finite and not negative, and at {place} this is {bound}"),
                ));
            }
        }
        column::zip(&mut relative, &words, move |rel, want| {
            (real(rel) * Number::from_word(want, kind).real().abs()).to_bits()
        });
        column::zip(&mut linear, &relative, move |abs, relative| (real(abs) + real(relative)).to_bits());
        Ok(Wanted { words, linear: Some(linear) })
    }

    pub fn words(&self, dense: &[u8]) -> Column {
        self.rule.compared_as(self.array.scalar).to_words(dense)
    }

    pub fn tally(&self, start: usize, pairs: Pairs) -> Tally {
        Tally::of(self.rule, self.array.scalar, start, self.array.shape.last().copied().unwrap_or(1), pairs)
    }

    /// Blocks that are the same bit for bit are not measured. The `nmse` that a failure suggests needs them too.
    pub fn complete_norms(&self, tally: &mut Tally) {
        let Some(all) = self.want.slice(0, self.array.len()) else { return };
        if self.rule.nmse.is_none() && !self.rule.unordered && self.check.only.is_none() {
            let mut whole = Norms::default();
            for block in all.chunks(BLOCK * self.array.scalar.size()) {
                let words = self.words(block);
                let pairs = Pairs { got: &words, want: &words, linear: None, checked: None };
                whole.merge(Norms::of(self.rule, self.array.scalar, 0, pairs));
            }
            tally.norms.signal = whole.signal;
        }
    }

    /// Compares the dense results `got`, the first of which is at `start`.
    pub fn block(&self, start: usize, got: &[u8], checked: Option<&[u64]>) -> Result<Tally, Problem> {
        let len = got.len() / self.array.scalar.size();
        if self.rule.nmse.is_none() && self.want.slice(start, len) == Some(got) {
            return Ok(Tally::default());
        }
        Ok(self.tally(start, self.wanted(start, len, checked)?.beside(&self.words(got), checked)))
    }
}
