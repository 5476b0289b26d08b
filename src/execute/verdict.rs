//! Turns what an inspection found into failures and warnings.

use crate::compare::{Tally, explain, place};
use crate::expr::Program;
use crate::manifest::Case;
use crate::manifest::case::{Array, Buffer, Check, Expect};
use crate::outcome::{Failure, Outcome, Reason, Stop};
use crate::problem::{Problem, counted};
use std::ops::Range;

/// How many elements did something, and a word on the first.
#[derive(Clone, Default)]
pub struct Count {
    count: usize,
    first: Option<(usize, String)>,
}

impl Count {
    pub fn add(&mut self, index: usize, describe: impl FnOnce() -> String) {
        self.count += 1;
        self.first.get_or_insert_with(|| (index, describe()));
    }

    fn merge(&mut self, later: Self) {
        self.count += later.count;
        self.first = self.first.take().or(later.first);
    }

    fn failure(self, reason: Reason, array: &Array, what: &str) -> Option<Failure> {
        let (index, description) = self.first?;
        let first = place(&array.name, &array.shape, index);
        let message = format!(
            "`{}`: {} of {} values {what}\n  first: {first} {description}",
            array.name,
            self.count,
            array.len()
        );
        Some(Failure::new(reason, message).at(&array.name, Some(index)))
    }
}

/// A set of indices, as ascending ranges.
#[derive(Clone, Default)]
pub struct Runs(Vec<Range<usize>>);

impl Runs {
    pub fn push(&mut self, run: Range<usize>) {
        match self.0.last_mut() {
            Some(last) if last.end == run.start => last.end = run.end,
            _ => self.0.push(run),
        }
    }

    fn common(&self, other: &Self) -> Self {
        let overlaps = |run: &Range<usize>| {
            let (run, from) = (run.clone(), other.0.partition_point(|it| it.end <= run.start));
            let touching = other.0[from..].iter().take_while(move |it| it.start < run.end);
            touching.map(move |it| it.start.max(run.start)..it.end.min(run.end))
        };
        Self(self.0.iter().flat_map(overlaps).collect())
    }
}

/// The changed scalars of a buffer's guard zones, by their distance in bytes from its data.
#[derive(Default)]
pub struct Strays {
    pub before: Vec<usize>,
    pub past: Vec<usize>,
}

/// What one field showed in one pass.
#[derive(Clone, Default)]
pub struct Findings {
    pub checked: usize,
    pub tally: Tally,
    pub modified: Count,
    /// Where the field, or what it must be the same as, still holds its fill pattern; each with its array.
    pub untouched: [(usize, Runs); 2],
    pub asserts: Vec<Count>,
    /// Whether all zeros, and the initial contents, would have passed.
    pub idle_passes: [bool; 2],
    pub problem: Option<Problem>,
}

impl Findings {
    pub fn merge(&mut self, later: Self) {
        self.checked += later.checked;
        self.tally.merge(later.tally);
        self.modified.merge(later.modified);
        for (ours, (array, runs)) in
            self.untouched.iter_mut().zip(later.untouched).filter(|(_, (_, runs))| !runs.0.is_empty())
        {
            ours.0 = array;
            runs.0.into_iter().for_each(|run| ours.1.push(run));
        }
        self.asserts.resize_with(self.asserts.len().max(later.asserts.len()), Count::default);
        self.asserts.iter_mut().zip(later.asserts).for_each(|(ours, later)| ours.merge(later));
        self.problem = self.problem.take().or(later.problem);
    }
}

/// What one or two passes showed.
#[derive(Default)]
pub struct Verdict {
    pub failures: Vec<Failure>,
    /// Each array that missed its snapshot, which is no failure until the new values prove sound.
    pub changed: Vec<(usize, Failure)>,
    pub warnings: Vec<String>,
    /// By the checked array and the blank one: what still held its fill pattern.
    suspects: Vec<((usize, usize), Runs)>,
    invalid: Option<Problem>,
    /// The same, but a wrong result may have caused it.
    doubtful: Option<Problem>,
}

pub fn empty_mask(array: &Array, check: &Check, checked: usize) -> Option<Problem> {
    let only = check.only.as_ref().filter(|_| array.len() > 0 && checked <= check.rule.outliers)?;
    let message = match checked {
        0 => format!("this selects nothing of `{}`, so it would check nothing", array.name),
        _ => format!("this selects only {}, no more than the outliers allowed", counted(checked, "value")),
    };
    Some(Problem::new(&only.span, message))
}

impl Verdict {
    pub fn add(&mut self, case: &Case, buffer: &Buffer, strays: &Strays, findings: Vec<Findings>) {
        self.failures.extend(out_of_bounds(buffer, strays));
        for (field, mut found) in buffer.fields.iter().zip(findings) {
            let array = &case.arrays[field.array];
            let modified = std::mem::take(&mut found.modified);
            self.failures.extend(modified.failure(Reason::InputModified, array, "of this input were changed"));
            match &field.check {
                Some(check) => self.add_output(field.array, array, check, found),
                None => self.invalid = self.invalid.take().or(found.problem),
            }
        }
    }

    fn add_output(&mut self, id: usize, array: &Array, check: &Check, found: Findings) {
        let name = &array.name;
        let is_kernels =
            |problem: &Problem| check.programs().any(|it| it.span == problem.span && it.is_steered_by_results());
        match found.problem.map(|problem| (is_kernels(&problem), problem)) {
            // An index out of range, say, that the kernel's own result gave.
            Some((true, Problem { message, index, .. })) => {
                let message = format!("`{name}`: an `assert` or `only` cannot be evaluated on these results {message}");
                self.failures.push(Failure::new(Reason::Mismatch, message).at(name, index));
            }
            Some((false, problem)) => drop(self.invalid.get_or_insert(problem)),
            None => {
                if let Some(problem) = empty_mask(array, check, found.checked) {
                    (if check.only.iter().any(Program::reads_results) {
                        &mut self.doubtful
                    } else {
                        &mut self.invalid
                    })
                    .get_or_insert(problem);
                }
            }
        }
        let untouched = found.untouched.into_iter().filter(|(_, runs)| !runs.0.is_empty());
        self.suspects.extend(untouched.map(|(blank, runs)| ((id, blank), runs)));
        if !found.tally.passes(&check.rule) {
            let message = explain(&found.tally, &check.rule, name, array.scalar, &array.shape, found.checked);
            let failure = Failure::new(Reason::Mismatch, message).at(name, found.tally.first_index());
            match check.expect {
                Expect::Snapshot => self.changed.push((id, failure)),
                _ => self.failures.push(failure),
            }
        }
        for (assert, misses) in check.asserts.iter().zip(found.asserts) {
            self.failures.extend(misses.failure(
                Reason::Mismatch,
                array,
                &format!("fail the assertion `{}`", assert.text),
            ));
        }
        for (passes, idle) in found.idle_passes.into_iter().zip(["all zeros", "its initial contents"]) {
            self.warnings
                .extend(passes.then(|| format!("`{name}`: {idle} would also have met the tolerance {}", check.rule)));
        }
    }

    pub fn unless_invalid(mut self) -> Result<Self, Stop> {
        let doubtful = self.doubtful.take().filter(|_| self.failures.is_empty() && self.suspects.is_empty());
        self.invalid.take().or(doubtful).map_or(Ok(self), |problem| Err(problem.into()))
    }

    /// Whether nothing has failed but, perhaps, a comparison with a snapshot.
    pub fn is_sound(&self) -> bool {
        self.failures.is_empty()
    }

    /// Whether another pass could show that the reason to give is `unwritten`.
    pub fn may_be_unwritten(&self) -> bool {
        !self.suspects.is_empty() && self.failures.iter().all(|failure| failure.reason > Reason::Unwritten)
    }

    /// Takes in a second pass. Only what kept its fill in both was never written.
    pub fn confirm(&mut self, second: Self, case: &Case) {
        for (key, runs) in std::mem::take(&mut self.suspects) {
            let is_fill = |it: &&mut Failure| {
                it.buffer.as_ref() == Some(&case.arrays[key.1].name)
                    && runs.0.iter().any(|run| it.index.is_some_and(|at| run.contains(&at)))
            };
            for failure in self.failures.iter_mut().filter(is_fill) {
                let misses = failure.message.split("\n  tightest").next().unwrap_or_default();
                failure.message = format!(
                    "{misses}\n  The first is what the buffer was filled with: the kernel reads what it has not written."
                );
            }
            let again = second.suspects.iter().find(|(other, _)| *other == key).map(|(_, again)| runs.common(again));
            let Some(Runs(runs)) = again.filter(|runs| !runs.0.is_empty()) else { continue };
            let [checked, blank] = [key.0, key.1].map(|array| &case.arrays[array]);
            // That it also misses its expectation is no news.
            self.failures.retain(|it| it.reason != Reason::Mismatch || it.buffer.as_ref() != Some(&checked.name));
            let (count, first, last) =
                (runs.iter().map(Range::len).sum::<usize>(), runs[0].start, runs[runs.len() - 1].end - 1);
            let [first_place, last_place] = [first, last].map(|index| place(&blank.name, &blank.shape, index));
            let message = format!(
                "`{}`: {count} of {} values were never written\n  first: {first_place}\n  last: {last_place}\n  \
                 (adding to what an `out` buffer holds looks the same; make it `inout` if the kernel reads it)",
                blank.name,
                blank.len()
            );
            self.failures.push(Failure::new(Reason::Unwritten, message).at(&blank.name, Some(first)));
        }
        if self.failures.is_empty() {
            self.failures = second.failures;
            // Values that differ from their snapshot in the first pass are compared with that pass instead.
            let known = |id: usize| self.changed.iter().any(|(first, _)| *first == id);
            self.failures.extend(second.changed.into_iter().filter(|(id, _)| !known(*id)).map(|(_, failure)| failure));
            self.failures.iter_mut().for_each(|failure| failure.message += SECOND_PASS);
        }
    }
}

pub const SECOND_PASS: &str = "\n  This shows in a second run, with other contents in the `out` and `scratch` buffers: \
    the kernel reads memory that it has not written, or it has a race.";

fn out_of_bounds(buffer: &Buffer, Strays { before, past }: &Strays) -> Option<Failure> {
    let (name, stride, elements) = (&buffer.name, buffer.stride, buffer.elements());
    let mut places = Vec::new();
    if let (Some(farthest), Some(nearest)) = (before.first(), before.last()) {
        let [from, to] = [farthest, nearest].map(|bytes| bytes.div_ceil(stride));
        places.push(format!("{} before its start, at elements -{from} to -{to}", counted(before.len(), "value")));
    }
    if let (Some(nearest), Some(farthest)) = (past.first(), past.last()) {
        let [from, to] = [nearest, farthest].map(|bytes| elements + bytes / stride);
        places.push(format!("{} past its end, at elements {from} to {to}", counted(past.len(), "value")));
    }
    let index = past.first().filter(|_| before.is_empty()).zip(buffer.element);
    let index = index.map(|(bytes, it)| (elements + bytes / stride) * it.lanes + bytes % stride / it.scalar.size());
    let message =
        format!("`{name}` has {}, and the kernel wrote {}", counted(elements, "element"), places.join(", and "));
    (!places.is_empty()).then(|| Failure::new(Reason::OutOfBounds, message).at(name, index))
}

/// The earliest reason, with the messages of all.
pub fn outcome(mut failures: Vec<Failure>) -> Outcome {
    failures.sort_by_key(|failure| failure.reason);
    let message = failures.iter().map(|failure| failure.message.as_str()).collect::<Vec<_>>().join("\n");
    let alike = failures.iter().filter(|it| (it.reason, &it.buffer) == (failures[0].reason, &failures[0].buffer));
    let index = alike.filter_map(|failure| failure.index).min();
    Failure { message, index, ..failures.swap_remove(0) }.into()
}
