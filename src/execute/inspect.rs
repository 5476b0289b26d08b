//! Reads every buffer back after a pass, and applies each check to each block as it goes by.

use super::Execution;
use super::comparison::{Comparison, mask};
use super::pattern::Pattern;
use super::store::{Store, Values};
use super::transfer::{block_and_piece, unpack};
use super::verdict::{Count, Findings, Strays, Verdict};
use crate::data::{Column, Positions, column};
use crate::manifest::case::{Array, Buffer, Check, Expect, Field, Intent};
use crate::outcome::Stop;
use crate::problem::Problem;
use rayon::prelude::*;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The checks on one field.
struct Inspector<'a> {
    store: &'a Store<'a>,
    field: &'a Field,
    array: &'a Array,
    /// Absent if there is nothing to compare with, or the comparison needs the whole buffer.
    comparison: Option<Comparison<'a>>,
    /// The arrays that must have been written wherever this one is checked: itself, and what it must be the same as.
    must_be_written: Vec<(usize, &'a Array, Pattern)>,
    /// How often all zeros, and the initial contents, have missed a loose rule. Counting stops once it is enough.
    idle_misses: [AtomicUsize; 2],
}

impl Execution<'_> {
    pub(super) fn inspect(&mut self) -> Result<Verdict, Stop> {
        let case = self.case;
        for read in case.programs().flat_map(|program| &program.reads).filter(|read| read.array.after) {
            self.fetch(read.array.id)?;
        }
        for (field, check) in case.checks() {
            if let Expect::SameAs(other) = check.expect {
                let [theirs, ours] = [other, field.array].map(|array| case.arrays[array].scalar);
                self.expected[field.array] = Some(Values::held(self.fetch(other)?, theirs, ours));
            }
        }
        let mut verdict = Verdict::default();
        for (index, buffer) in case.buffers.iter().enumerate() {
            let (strays, mut findings) = self.scan(index, buffer)?;
            if self.expected_unordered(buffer) && findings.iter().all(|found| found.problem.is_none()) {
                self.compare_unordered(buffer, &mut findings)?;
            }
            verdict.add(case, buffer, &strays, findings);
        }
        verdict.unless_invalid()
    }

    fn expected_unordered(&self, buffer: &Buffer) -> bool {
        let compared = |field: &Field| {
            field.check.as_ref().is_some_and(|it| it.rule.unordered) && self.expected[field.array].is_some()
        };
        buffer.fields.iter().any(compared)
    }

    fn scan(&mut self, index: usize, buffer: &Buffer) -> Result<(Strays, Vec<Findings>), Stop> {
        let (case, store, zones) = (self.case, &self.store, &self.zones[index]);
        let inspector = |field| {
            let field: &Field = field;
            let (array, check) = (&case.arrays[field.array], field.check.as_ref());
            let compared = check.filter(|check| !check.rule.unordered).zip(self.expected[field.array].as_ref());
            let reference =
                check.and_then(|check| if let Expect::SameAs(other) = check.expect { Some(other) } else { None });
            let blank =
                check.map(|_| field.array).into_iter().chain(reference).filter(|&it| store.initial[it].is_none());
            Inspector {
                store,
                field,
                array,
                comparison: compared.map(|(check, want)| Comparison { store, array, check, rule: &check.rule, want }),
                must_be_written: blank
                    .map(|it| (it, &case.arrays[it], Pattern::fill(case.arrays[it].scalar, it, self.pass)))
                    .collect(),
                idle_misses: Default::default(),
            }
        };
        let inspectors: Vec<Inspector> = buffer.fields.iter().map(inspector).collect();
        let reduces = buffer
            .fields
            .iter()
            .filter_map(|field| field.check.as_ref())
            .flat_map(Check::programs)
            .any(|it| it.reduces);
        let (block, piece) = block_and_piece(buffer, reduces);
        let inspect_piece = |first: usize, elements: &[u8]| {
            let mut all = vec![Findings::default(); inspectors.len()];
            for (elements, first) in elements.chunks(block * buffer.stride).zip((first..).step_by(block)) {
                for (inspector, found) in inspectors.iter().zip(&mut all) {
                    let problem = inspector.block(first, elements, buffer.stride, found).err();
                    found.problem = found.problem.take().or(problem);
                }
            }
            all
        };

        let mut windows = zones.windows(buffer, self.backend.window());
        if buffer.fields.iter().all(|field| field.intent == Intent::Scratch) {
            windows =
                [0..zones.data.start, zones.data.end..zones.len].into_iter().filter(|zone| !zone.is_empty()).collect();
        }
        let (guard, mut strays) = (zones.guard(buffer, case), Strays::default());
        let mut findings = vec![Findings::default(); inspectors.len()];
        self.backend.read(index, &windows, &mut |window, bytes| {
            let (data, first) = zones.split(&window, buffer.stride);
            strays.before.extend(guard.broken(&bytes[..data.start]).iter().map(|offset| data.start - offset));
            strays.past.extend(guard.broken(&bytes[data.end..]));
            let pieces: Vec<Vec<Findings>> = match &bytes[data] {
                few if few.len() <= piece * buffer.stride => vec![inspect_piece(first, few)],
                many => many
                    .par_chunks(piece * buffer.stride)
                    .enumerate()
                    .map(|(nth, it)| inspect_piece(first + nth * piece, it))
                    .collect(),
            };
            for later in pieces {
                findings.iter_mut().zip(later).for_each(|(found, later)| found.merge(later));
            }
        })?;
        for (inspector, found) in inspectors.iter().zip(&mut findings) {
            found.idle_passes = [0, 1].map(|idle| found.checked > 0 && inspector.idle_would_pass(idle));
        }
        Ok((strays, findings))
    }
}

impl Inspector<'_> {
    /// Inspects this field in some `elements`, from the one numbered `first` on.
    fn block(&self, first: usize, elements: &[u8], stride: usize, found: &mut Findings) -> Result<(), Problem> {
        if self.field.intent == Intent::Scratch {
            return Ok(());
        }
        let (size, start, mut scratch) = (self.array.scalar.size(), first * self.field.lanes, None);
        let got = unpack(elements, stride, self.field, self.field.lanes * size, &mut scratch);
        let len = got.len() / size;
        let Some(check) = &self.field.check else { return self.unchanged(start, got, &mut found.modified) };

        let (checked, problem) = match mask(self.store, check, start, len) {
            Ok(checked) => (checked, None),
            // It may be that the mask read a value that was never written, which is then the thing to say.
            Err(problem) => {
                let mut faulty = Column::filled(len, 0);
                problem
                    .index
                    .and_then(|at| faulty.get_mut(at.checked_sub(start)?))
                    .into_iter()
                    .for_each(|flag| *flag = 1);
                (Some(faulty), Some(problem))
            }
        };
        let checked = checked.as_deref();
        found.checked += checked.map_or(len, column::count_set);
        for (nth, (id, array, fill)) in self.must_be_written.iter().enumerate() {
            let size = array.scalar.size();
            let whole = self.store.after[*id].as_ref().filter(|_| *id != self.field.array);
            if let Some(flags) = fill.survivors(start, whole.map_or(got, |whole| &whole[start * size..][..len * size]))
            {
                let survivors = (0..len).filter(|&at| flags[at] != 0 && checked.is_none_or(|checked| checked[at] != 0));
                found.untouched[nth].0 = *id;
                survivors.for_each(|at| found.untouched[nth].1.push(start + at..start + at + 1));
            }
        }
        if let Some(problem) = problem.or(found.problem.clone()) {
            return Err(problem);
        } else if let Some(comparison) = &self.comparison {
            found.tally.merge(comparison.block(start, got, checked)?);
            self.try_idle_kernels(comparison, start, len, checked)?;
        }
        found.asserts.resize_with(check.asserts.len(), Count::default);
        for (assert, misses) in check.asserts.iter().zip(&mut found.asserts) {
            let mut holds = Column::new(len);
            assert.eval(self.store, Positions::From(start), checked, &mut holds)?;
            if column::any(&holds, |holds| holds == 0) {
                let failing = (0..len).filter(|&at| holds[at] == 0 && checked.is_none_or(|checked| checked[at] != 0));
                failing
                    .for_each(|at| misses.add(start + at, || format!("is {}", self.show(&got[at * size..][..size]))));
            }
        }
        Ok(())
    }

    fn show(&self, value: &[u8]) -> String {
        self.array.scalar.show(self.array.scalar.to_words(value)[0])
    }

    fn initial(&self) -> Option<&Values<'_>> {
        self.store.initial[self.field.array].as_ref()
    }

    fn unchanged(&self, start: usize, got: &[u8], modified: &mut Count) -> Result<(), Problem> {
        let (size, initial) = (self.array.scalar.size(), self.initial().expect("an input has an `init`"));
        let mut scratch = Column::new(got.len().div_ceil(8));
        let was = match initial.slice(start, got.len() / size) {
            Some(ready) => ready,
            None => {
                initial.dense(self.store, Positions::From(start), None, scratch.bytes(got.len()))?;
                scratch.bytes(got.len())
            }
        };
        if was != got {
            for (nth, (got, was)) in
                got.chunks(size).zip(was.chunks(size)).enumerate().filter(|(_, (got, was))| got != was)
            {
                modified.add(start + nth, || format!("is {}, and was {}", self.show(got), self.show(was)));
            }
        }
        Ok(())
    }

    /// Whether a kernel that writes zeros (0), or does nothing (1), has met a loose rule so far.
    fn idle_would_pass(&self, idle: usize) -> bool {
        let loose = self.comparison.filter(|it| it.rule.is_loose() && (idle == 0 || self.initial().is_some()));
        loose.is_some_and(|comparison| self.idle_misses[idle].load(Relaxed) <= comparison.rule.outliers)
    }

    fn try_idle_kernels(
        &self,
        comparison: &Comparison,
        start: usize,
        len: usize,
        checked: Option<&[u64]>,
    ) -> Result<(), Problem> {
        // A few values nearly always settle it, so try those first.
        for (skip, len) in [(0, len.min(16)), (len.min(16), len - len.min(16))] {
            for idle in (0..2).filter(|&idle| len > 0 && self.idle_would_pass(idle)) {
                let (start, checked) = (start + skip, checked.map(|checked| &checked[skip..][..len]));
                let mut results = Column::filled(len, 0);
                if idle == 1 {
                    use crate::expr::{ArrayRef, Arrays};
                    self.store.load(
                        ArrayRef { id: self.field.array, after: false },
                        Positions::From(start),
                        &mut results,
                    )?;
                }
                let misses = comparison
                    .rule
                    .misses(self.array.scalar, comparison.wanted(start, len, checked)?.beside(&results, checked));
                self.idle_misses[idle].fetch_add(misses.map_or(0, |flags| column::count_set(&flags)), Relaxed);
            }
        }
        Ok(())
    }
}
