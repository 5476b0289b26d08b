//! Streams one buffer through its checks, block by block, on all cores.

use super::comparison::{Comparison, mask, selects_from_snapshot};
use super::findings::{Count, Findings, Lazy, StrayWrites, Strays};
use super::{Part, Readback, Window};
use crate::compare::{Norms, Pairs, Rule};
use crate::contents::layout::{block_and_piece, unpack};
use crate::contents::{Filler, Filling, Results, Values};
use crate::data::{Column, Positions, Scalar, column};
use crate::expr::{ArrayRef, Arrays};
use crate::manifest::case::{Array, Check, Expect, Field, Intent};
use crate::outcome::Stop;
use crate::problem::Problem;
use rayon::prelude::*;
use std::ops::BitAnd;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// Checks the guard zones of the buffer `index`, and returns them with the findings on each of its fields.
pub fn buffer(
    memory: &mut dyn Readback,
    index: usize,
    results: &Results,
    expected: &[Option<Values>],
    filling: Filling,
) -> Result<(Strays, Vec<Findings>), Stop> {
    let case = results.inputs.case;
    let (buffer, stride) = (&case.buffers[index], case.buffers[index].stride);
    let fields: Vec<FieldChecks> =
        buffer.fields.iter().map(|field| FieldChecks::new(results, field, &expected[field.array], filling)).collect();
    let mut programs = buffer.fields.iter().flat_map(|field| &field.check).flat_map(Check::programs);
    let (block, piece) = block_and_piece(buffer, programs.any(|program| program.reduces));
    let scan_piece = |first: usize, elements: &[u8]| {
        let mut findings = vec![Findings::default(); fields.len()];
        for (elements, first) in elements.chunks(block * stride).zip((first..).step_by(block)) {
            for (field, found) in fields.iter().zip(&mut findings) {
                if let Err(problem) = field.block(first, elements, stride, found) {
                    found.problem.get_or_insert(problem);
                }
            }
        }
        findings
    };

    let is_scratch = buffer.fields.iter().all(|field| field.intent == Intent::Scratch);
    let guard = Filler::guard(case, buffer, filling);
    let (mut strays, mut findings) = (Strays::default(), vec![Findings::default(); fields.len()]);
    memory.read(index, if is_scratch { Part::GuardZones } else { Part::All }, &mut |window| {
        let Window { guard_before, first, elements, guard_after } = window;
        strays.before = strays.before.or(StrayWrites::of(guard.changed_before(guard_before)));
        strays.past = strays.past.or(StrayWrites::of(guard.changed_after(guard_after)));
        let pieces: Vec<Vec<Findings>> = if elements.len() <= piece * stride {
            vec![scan_piece(first, elements)]
        } else {
            let pieces = elements.par_chunks(piece * stride).enumerate();
            pieces.map(|(nth, elements)| scan_piece(first + nth * piece, elements)).collect()
        };
        for later in pieces {
            findings.iter_mut().zip(later).for_each(|(found, later)| found.merge(later));
        }
    })?;
    for (field, found) in fields.iter().zip(&mut findings).filter(|(_, found)| found.checked > 0) {
        if let Some(comparison) = field.comparison.filter(|_| found.tally.misses > 0) {
            comparison.complete_norms(&mut found.tally);
        }
        let passing = Lazy::ALL.into_iter().filter(|&lazy| field.is_met_by(lazy) && field.meets_nmse(lazy));
        found.also_met_by = passing.map(|lazy| (lazy, field.lazy_is_wrong[lazy as usize].load(Relaxed))).collect();
    }
    Ok((strays, findings))
}

/// The checks on one field.
struct FieldChecks<'a> {
    results: &'a Results<'a>,
    field: &'a Field,
    array: &'a Array,
    /// Absent if there is nothing to compare with.
    comparison: Option<Comparison<'a>>,
    /// The arrays that must have been written wherever this one is checked: itself, and what it must be the same as.
    must_be_written: Vec<(usize, Filler)>,
    /// How often each lazy kernel has missed a loose rule. Counting stops once it has failed.
    lazy_misses: [AtomicUsize; 2],
    /// Whether it has left a value that is not the expected one.
    lazy_is_wrong: [AtomicBool; 2],
    /// Of the initial contents, under a rule with `nmse`.
    initial_norms: Mutex<Norms>,
}

/// Some consecutive values of one field.
#[derive(Clone, Copy)]
struct Block<'a> {
    start: usize,
    len: usize,
    got: &'a [u8],
    /// Zero for each value that is not checked, unless all are.
    checked: Option<&'a [u64]>,
}

impl Block<'_> {
    fn checked_offsets(self) -> impl Iterator<Item = usize> {
        (0..self.len).filter(move |&at| self.checked.is_none_or(|checked| checked[at] != 0))
    }
}

impl<'a> FieldChecks<'a> {
    fn new(results: &'a Results<'a>, field: &'a Field, expected: &'a Option<Values<'a>>, filling: Filling) -> Self {
        let arrays = &results.inputs.case.arrays;
        let array = &arrays[field.array];
        let (mut comparison, mut written) = (None, Vec::new());
        if let Some(check) = &field.check {
            written.push(field.array);
            if let Expect::SameAs(other) = check.expect {
                written.push(other);
            }
            if let Some(want) = expected {
                comparison = Some(Comparison { arrays: results, array, check, rule: &check.rule, want });
            }
        }
        let blank = written.into_iter().filter(|&id| arrays[id].init.is_none());
        let must_be_written = blank.map(|id| (id, Filler::blank(arrays[id].scalar, id, filling))).collect();
        let (lazy_misses, lazy_is_wrong, initial_norms) = Default::default();
        Self { results, field, array, comparison, must_be_written, lazy_misses, lazy_is_wrong, initial_norms }
    }

    /// Checks this field in some `elements`, from the one numbered `first` on.
    fn block(&self, first: usize, elements: &[u8], stride: usize, found: &mut Findings) -> Result<(), Problem> {
        if self.field.intent == Intent::Scratch {
            return Ok(());
        }
        let (size, start, mut scratch) = (self.array.scalar.size(), first * self.field.lanes, None);
        let got = unpack(elements, stride, self.field, self.field.lanes * size, &mut scratch);
        let mut block = Block { start, len: got.len() / size, got, checked: None };
        let Some(check) = &self.field.check else { return self.find_modified(block, &mut found.modified) };

        let checked = match mask(self.results, check, start, block.len) {
            Ok(checked) => checked,
            Err(problem) => {
                // The mask may have read a value that was never written, which is then the thing to say.
                let mut faulty = Column::filled(block.len, 0);
                if let Some(flag) = problem.index.and_then(|index| faulty.get_mut(index.checked_sub(start)?)) {
                    *flag = 1;
                }
                found.problem.get_or_insert(problem);
                Some(faulty)
            }
        };
        block.checked = checked.as_deref();
        found.checked += block.checked.map_or(block.len, column::count_set);
        self.find_untouched(block, found);
        if found.problem.is_some() {
            return Ok(());
        }
        found.not_finite += count_not_finite(self.array.scalar, block);
        if let Some(comparison) = &self.comparison {
            // An unordered output is compared once it has been fetched whole.
            if !check.rule.unordered {
                found.tally.merge(comparison.block(start, got, block.checked)?);
            }
            self.find_deselected(comparison, block, &mut found.deselected);
            self.try_lazy_kernels(comparison, block)?;
        }
        self.find_failed_asserts(check, block, &mut found.asserts)
    }

    fn find_untouched(&self, block: Block, found: &mut Findings) {
        for ((id, filler), untouched) in self.must_be_written.iter().zip(&mut found.untouched) {
            let size = self.results.inputs.case.arrays[*id].scalar.size();
            let values = match &self.results.fetched[*id] {
                Some(all) if *id != self.field.array => &all[block.start * size..][..block.len * size],
                _ => block.got,
            };
            if let Some(flags) = filler.survivors(block.start, values) {
                untouched.0 = *id;
                block.checked_offsets().filter(|&at| flags[at] != 0).for_each(|at| untouched.1.push(block.start + at));
            }
        }
    }

    /// A snapshot holds zero where it checks nothing, so any other value was selected when it was taken.
    fn find_deselected(&self, comparison: &Comparison, block: Block, deselected: &mut Count) {
        let Some(checked) = block.checked.filter(|_| selects_from_snapshot(comparison.check)) else { return };
        let stored = comparison.want.slice(block.start, block.len).expect("a snapshot is held whole");
        for (at, value) in stored.chunks(self.array.scalar.size()).enumerate() {
            if checked[at] == 0 && value.iter().any(|&byte| byte != 0) {
                deselected.add(block.start + at, || format!("is {} in the snapshot", self.show(value)));
            }
        }
    }

    fn find_failed_asserts(&self, check: &Check, block: Block, failed: &mut Vec<Count>) -> Result<(), Problem> {
        let size = self.array.scalar.size();
        failed.resize_with(check.asserts.len(), Count::default);
        for (assert, failed) in check.asserts.iter().zip(failed) {
            let mut holds = Column::new(block.len);
            assert.eval(self.results, Positions::From(block.start), block.checked, &mut holds)?;
            if column::any(&holds, |holds| holds == 0) {
                for at in block.checked_offsets().filter(|&at| holds[at] == 0) {
                    failed.add(block.start + at, || format!("is {}", self.show(&block.got[at * size..][..size])));
                }
            }
        }
        Ok(())
    }

    fn find_modified(&self, Block { start, len, got, .. }: Block, modified: &mut Count) -> Result<(), Problem> {
        let size = self.array.scalar.size();
        let initial = self.results.inputs.values(self.field.array).expect("an input has an `init`");
        let mut scratch = Column::new(got.len().div_ceil(8));
        let was = match initial.slice(start, len) {
            Some(ready) => ready,
            None => {
                initial.dense(self.results, Positions::From(start), None, scratch.bytes(got.len()))?;
                scratch.bytes(got.len())
            }
        };
        if was != got {
            for (nth, (got, was)) in got.chunks(size).zip(was.chunks(size)).enumerate() {
                if got != was {
                    modified.add(start + nth, || format!("is {}, and was {}", self.show(got), self.show(was)));
                }
            }
        }
        Ok(())
    }

    fn show(&self, value: &[u8]) -> String {
        self.array.scalar.show(self.array.scalar.to_words(value)[0])
    }

    /// Whether the rule is loose, and `lazy` has met it so far.
    fn is_met_by(&self, lazy: Lazy) -> bool {
        let Some(Comparison { rule, .. }) = self.comparison else { return false };
        let is_possible = match lazy {
            // Zeros have an `nmse` of 1, and every bound is below that.
            Lazy::WritesZeros => rule.nmse.is_none(),
            Lazy::DoesNothing => self.array.init.is_some(),
        };
        rule.is_loose() && is_possible && self.lazy_misses[lazy as usize].load(Relaxed) <= rule.outliers
    }

    fn meets_nmse(&self, lazy: Lazy) -> bool {
        let norms = self.initial_norms.lock().expect("no holder panics");
        lazy == Lazy::WritesZeros || self.comparison.is_some_and(|comparison| norms.meets(comparison.rule))
    }

    fn try_lazy_kernels(&self, comparison: &Comparison, block: Block) -> Result<(), Problem> {
        // A few values nearly always settle it, so try those first.
        let few = block.len.min(16);
        for (skip, len) in [(0, few), (few, block.len - few)] {
            for lazy in Lazy::ALL.into_iter().filter(|&lazy| len > 0 && self.is_met_by(lazy)) {
                let (start, checked) = (block.start + skip, block.checked.map(|checked| &checked[skip..][..len]));
                let mut left = Column::filled(len, 0);
                if lazy == Lazy::DoesNothing {
                    let initial = ArrayRef { id: self.field.array, after: false };
                    self.results.load(initial, Positions::From(start), &mut left)?;
                }
                let wanted = comparison.wanted(start, len, checked)?;
                if comparison.rule.nmse.is_some() {
                    let norms = Norms::of(comparison.rule, self.array.scalar, start, wanted.beside(&left, checked));
                    self.initial_norms.lock().expect("no holder panics").merge(norms);
                }
                let misses = comparison.rule.misses(self.array.scalar, wanted.beside(&left, checked));
                self.lazy_misses[lazy as usize].fetch_add(misses.map_or(0, |flags| column::count_set(&flags)), Relaxed);
                if self.is_met_by(lazy) && !self.lazy_is_wrong[lazy as usize].load(Relaxed) {
                    // A reference that means zero may be off by the rounding of its own arithmetic.
                    let rounding = Rule { abs: 1e-12, rel: 1e-12, ..Rule::default() };
                    let pairs = Pairs { linear: None, ..wanted.beside(&left, checked) };
                    let is_wrong = rounding.misses(self.array.scalar, pairs).is_some();
                    self.lazy_is_wrong[lazy as usize].fetch_or(is_wrong, Relaxed);
                }
            }
        }
        Ok(())
    }
}

/// How many checked values are a NaN or an infinity. The filler of 8-bit floats has no such class.
fn count_not_finite(scalar: Scalar, block: Block) -> usize {
    let Some(format) = scalar.float().filter(|_| scalar.size() > 1) else { return 0 };
    // The exponents tell without a conversion.
    let exponent = ((1u64 << format.exponent_bits) - 1) << format.fraction_bits;
    let count = match scalar.size() {
        2 => count_with_bits(block.got, exponent as u16, u16::from_le_bytes),
        4 => count_with_bits(block.got, exponent as u32, u32::from_le_bytes),
        _ => count_with_bits(block.got, exponent, u64::from_le_bytes),
    };
    if count == 0 || block.checked.is_none() {
        return count;
    }
    let words = scalar.to_words(block.got);
    block.checked_offsets().filter(|&at| !f64::from_bits(words[at]).is_finite()).count()
}

#[inline(always)]
fn count_with_bits<const N: usize, T>(bytes: &[u8], bits: T, read: impl Fn([u8; N]) -> T) -> usize
where
    T: Copy + PartialEq + BitAnd<Output = T>,
{
    column::vectorized!({
        let mut count = 0u32;
        for &value in bytes.as_chunks().0 {
            count = count.wrapping_add(u32::from(read(value) & bits == bits));
        }
        count as usize
    })
}
