//! Judges what a pass left in a case's buffers. It takes bytes and returns findings, and never sees a device.
//!
//! Buffers stream through the checks in `scan`, so a large one is not held twice. Only what an expression reads out
//! of order, what must be sorted and what is compared with another pass is fetched whole (`fetched`).

mod comparison;
mod fetched;
mod findings;
mod index_set;
mod picture;
mod scan;
#[cfg(test)]
mod tests;
mod validate;
mod verdict;

pub use comparison::selects_from_snapshot;
pub use fetched::{Held, differences};
pub use validate::validate;
pub use verdict::{OTHER_FILLER, Verdict};

use crate::compare::{Rule, describe_misses};
use crate::contents::layout::{block_and_piece, copy_strided, field_size};
use crate::contents::{Filling, Inputs, Results, Values, in_pieces};
use crate::manifest::Case;
use crate::manifest::case::{Buffer, Expect, Field};
use crate::os::{Bytes, Memory};
use crate::outcome::{Failure, Picture, Reason, Stop};
use comparison::Comparison;
use findings::Findings;
use std::collections::BTreeMap;

/// Where the judge gets the bytes that a pass left.
pub trait Readback {
    /// Shows `visit` the buffer with this index, window after window.
    fn read(&mut self, buffer: usize, part: Part, visit: &mut dyn FnMut(Window)) -> Result<(), Stop>;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    All,
    GuardZones,
}

/// A stretch of a buffer's memory. A guard zone is in it whole or not at all.
pub struct Window<'a> {
    pub guard_before: &'a [u8],
    /// The number of the first of `elements`.
    pub first: usize,
    pub elements: &'a [u8],
    pub guard_after: &'a [u8],
}

/// How an output differs from its results in another pass or on another device.
pub struct Difference {
    pub array: usize,
    pub failure: Failure,
    /// The lines that say what tolerance would pass.
    pub advice: String,
}

/// Judges the passes of one case.
pub struct Judge<'a> {
    case: &'a Case,
    /// By array: what it is compared with, once that is known.
    expected: Vec<Option<Values<'a>>>,
    /// Each snapshot with a mask of the results, and how many values that selected.
    selections: BTreeMap<usize, usize>,
    /// Of the latest pass.
    results: Results<'a>,
}

impl<'a> Judge<'a> {
    pub fn new(inputs: &'a Inputs<'a>) -> Result<Self, Stop> {
        let case = inputs.case;
        let mut expected = vec![None; case.arrays.len()];
        for (field, check) in case.checks() {
            if let Expect::Values(source) = &check.expect {
                expected[field.array] = Some(Values::new(source, &case.arrays[field.array])?);
            }
        }
        Ok(Self { case, expected, selections: BTreeMap::new(), results: Results::new(inputs) })
    }

    /// Gives a snapshot-tested array the values that it is compared with, and how many its mask must select.
    pub fn expect(&mut self, array: usize, snapshot: Bytes, selected: Option<usize>) {
        self.selections.extend(selected.map(|count| (array, count)));
        let scalar = self.case.arrays[array].scalar;
        self.expected[array] = Some(Values::held(snapshot, scalar, scalar));
    }

    /// Applies every check to a pass that has just run with `filling`.
    pub fn pass(&mut self, memory: &mut dyn Readback, filling: Filling) -> Result<Verdict, Stop> {
        let case = self.case;
        self.results = Results::new(self.results.inputs);
        for read in case.programs().flat_map(|program| &program.reads).filter(|read| read.array.after) {
            self.fetch(memory, read.array.id)?;
        }
        for (field, check) in case.checks() {
            if let Expect::SameAs(other) = check.expect {
                let [theirs, ours] = [other, field.array].map(|array| case.arrays[array].scalar);
                self.expected[field.array] = Some(Values::held(self.fetch(memory, other)?, theirs, ours));
            }
        }
        let mut verdict = Verdict::default();
        for (index, buffer) in case.buffers.iter().enumerate() {
            let (strays, mut findings) = scan::buffer(memory, index, &self.results, &self.expected, filling)?;
            if self.is_compared_unordered(buffer) && findings.iter().all(|found| found.problem.is_none()) {
                self.compare_unordered(memory, buffer, &mut findings)?;
            }
            verdict.add(case, buffer, &strays, findings);
        }
        for (&array, &selected) in &self.selections {
            verdict.compare_selection(array, &case.arrays[array], selected);
        }
        verdict.unless_invalid()
    }

    fn is_compared_unordered(&self, buffer: &Buffer) -> bool {
        let is_unordered = |field: &Field| field.check.as_ref().is_some_and(|check| check.rule.unordered);
        buffer.fields.iter().any(|field| is_unordered(field) && self.expected[field.array].is_some())
    }

    fn compare_unordered(
        &mut self,
        memory: &mut dyn Readback,
        buffer: &Buffer,
        findings: &mut [Findings],
    ) -> Result<(), Stop> {
        self.fetch(memory, buffer.fields[0].array)?;
        for (array, _, tally) in fetched::compare(&self.results, &self.expected, buffer, Rule::clone)? {
            let field = buffer.fields.iter().position(|field| field.array == array);
            findings[field.expect("one of this buffer's")].tally = tally;
        }
        Ok(())
    }

    /// An array's dense contents after the latest pass. Its whole buffer is fetched, once in each pass.
    pub fn fetch(&mut self, memory: &mut dyn Readback, array: usize) -> Result<Bytes, Stop> {
        if self.results.fetched[array].is_none() {
            let holds = |buffer: &Buffer| buffer.fields.iter().any(|field| field.array == array);
            let index = self.case.buffers.iter().position(holds).expect("only arrays on the device are fetched");
            for (field, copy) in self.case.buffers[index].fields.iter().zip(copy_fields(self.case, memory, index)?) {
                self.results.fetched[field.array] = Some(Bytes::new(copy));
            }
        }
        Ok(self.results.fetched[array].clone().expect("fetched above"))
    }

    /// An output's results, with zero where they are not checked and so may be anything.
    pub fn checked_results(&mut self, memory: &mut dyn Readback, field: &Field) -> Result<Held, Stop> {
        let bytes = self.fetch(memory, field.array)?;
        Ok((field.array, fetched::zero_unchecked(&self.results, field, bytes)?))
    }

    /// Each array whose latest results do not pass for those `held`, under `rule_for` its own rule.
    pub fn compare_with(
        &mut self,
        memory: &mut dyn Readback,
        held: &[Held],
        rule_for: impl Fn(&Rule) -> Rule,
    ) -> Result<Vec<Difference>, Stop> {
        for (array, _) in held {
            self.fetch(memory, *array)?;
        }
        let mut differences = Vec::new();
        for (id, rule, tally) in fetched::compare_held(&self.results, held, rule_for)? {
            if !tally.passes(&rule) {
                let array = &self.case.arrays[id];
                let (misses, advice) =
                    describe_misses(&tally, &rule, &array.name, array.scalar, &array.shape, array.len());
                let failure = Failure::new(Reason::Mismatch, misses).at(&array.name, tally.first_index());
                differences.push(Difference { array: id, failure, advice });
            }
        }
        Ok(differences)
    }

    /// A picture of each output that has a mismatch in the latest pass.
    pub fn pictures(&mut self, memory: &mut dyn Readback, verdict: &Verdict) -> Result<Vec<Picture>, Stop> {
        let mut pictures = Vec::new();
        for buffer in &self.case.buffers {
            for field in buffer.fields.iter().filter(|field| verdict.has_mismatch(field.array)) {
                let Some(check) = field.check.as_ref().filter(|check| !check.rule.unordered) else { continue };
                let got = self.fetch(memory, field.array)?;
                let Some(want) = &self.expected[field.array] else { continue };
                let array = &self.case.arrays[field.array];
                let comparison = Comparison { arrays: &self.results, array, check, rule: &check.rule, want };
                // An expression that cannot be evaluated on these results is in the verdict already.
                pictures.extend(picture::draw(comparison, buffer, field.lanes, &got).ok());
            }
        }
        Ok(pictures)
    }

    /// All that an array is expected to hold, unless that is undefined somewhere, as it may be outside its mask.
    pub fn expected_bytes(&self, array: usize) -> Option<Bytes> {
        self.expected[array].as_ref()?.collect(&self.results, self.case.arrays[array].len()).ok()
    }
}

/// The dense contents of each field of a buffer.
fn copy_fields(case: &Case, memory: &mut dyn Readback, index: usize) -> Result<Vec<Memory>, Stop> {
    let buffer = &case.buffers[index];
    let (stride, (_, piece)) = (buffer.stride, block_and_piece(buffer, false));
    let copies = buffer.fields.iter().map(|field| Memory::zeroed(field_size(case, field) * buffer.elements()));
    let mut copies = copies.collect::<Result<Vec<_>, _>>()?;
    memory.read(index, Part::All, &mut |Window { first, elements, .. }| {
        for (field, copy) in buffer.fields.iter().zip(&mut copies).filter(|_| !elements.is_empty()) {
            let size = field_size(case, field);
            let part = &mut copy[first * size..][..elements.len() / stride * size];
            let copied = in_pieces(part, piece * size, |nth, dense| {
                let from = &elements[nth * piece * stride + field.offset..];
                match size == stride {
                    true => dense.copy_from_slice(&from[..dense.len()]),
                    false => copy_strided(from, stride, dense, size, size),
                }
                Ok(())
            });
            copied.expect("copying cannot fail");
        }
    })?;
    Ok(copies)
}
