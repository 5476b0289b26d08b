//! Turns the findings of a pass into failures and warnings, and weighs one pass against another.

use super::findings::{Findings, Lazy, Strays};
use super::index_set::IndexSet;
use crate::compare::{describe_misses, place};
use crate::expr::Program;
use crate::manifest::Case;
use crate::manifest::case::{Array, Buffer, Check, Expect};
use crate::outcome::{Failure, Reason, Stop};
use crate::problem::{Problem, counted};

pub const OTHER_FILLER: &str = "\n  This shows in another run, with other contents in the guard zones and in the `out` and \
    `scratch` buffers: the kernel reads past an end or what it has not written, or it has a race.";

/// With fewer values, one case among several may lie within its tolerance of zero by chance, or as an edge case.
const SMALL_SAMPLE: usize = 8;

/// What a case's passes have shown so far.
#[derive(Default)]
pub struct Verdict {
    faults: Vec<Fault>,
    /// Outputs that missed their snapshot, which is no failure until the new values prove sound.
    changed: Vec<Fault>,
    pub warnings: Vec<String>,
    /// The misses that `outliers` has allowed.
    pub notes: Vec<String>,
    /// Of the first pass.
    pub outputs: Vec<OutputSummary>,
    suspects: Vec<Suspect>,
    invalid: Option<Problem>,
    /// A fault of the manifest, unless a wrong result has caused it.
    doubtful: Option<Problem>,
}

/// What is known of one output besides its faults.
pub struct OutputSummary {
    pub array: usize,
    /// How many of its values are checked.
    pub checked: usize,
    /// How many of those are a NaN or an infinity.
    pub not_finite: usize,
    pub has_outliers: bool,
}

/// A failure, with the last lines of its message kept apart since a later pass may replace them.
struct Fault {
    failure: Failure,
    array: Option<usize>,
    advice: String,
}

impl Fault {
    fn of(array: usize, failure: Failure) -> Self {
        Self { failure, array: Some(array), advice: String::new() }
    }

    fn is_mismatch_of(&self, array: usize) -> bool {
        self.failure.reason == Reason::Mismatch && self.array == Some(array)
    }

    fn to_failure(&self) -> Failure {
        Failure { message: format!("{}{}", self.failure.message, self.advice), ..self.failure.clone() }
    }
}

/// Checked values that equal their filler. They were never written, or were written with that very value.
struct Suspect {
    /// The output that is checked.
    output: usize,
    /// The array that holds the filler: that output, or what it must be the same as.
    blank: usize,
    indices: IndexSet,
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
    pub(super) fn add(&mut self, case: &Case, buffer: &Buffer, strays: &Strays, findings: Vec<Findings>) {
        self.fail(strays.failure(buffer));
        for (field, found) in buffer.fields.iter().zip(findings) {
            let array = &case.arrays[field.array];
            if let Some(check) = &field.check {
                self.add_output(case, field.array, check, found);
            } else {
                self.fail(found.modified.failure(Reason::InputModified, array, "of this input were changed"));
                self.invalid = self.invalid.take().or(found.problem);
            }
        }
    }

    fn add_output(&mut self, case: &Case, id: usize, check: &Check, found: Findings) {
        let (array, name) = (&case.arrays[id], &case.arrays[id].name);
        let passes = found.tally.passes(&check.rule);
        let (checked, not_finite, has_outliers) = (found.checked, found.not_finite, found.tally.misses > 0);
        self.outputs.push(OutputSummary { array: id, checked, not_finite, has_outliers: passes && has_outliers });
        if let Some(problem) = found.problem {
            self.add_problem(id, array, check, problem);
        } else if let Some(problem) = empty_mask(array, check, found.checked) {
            let reads_results = check.only.iter().any(Program::reads_results);
            let kept_as = if reads_results { &mut self.doubtful } else { &mut self.invalid };
            kept_as.get_or_insert(problem);
        }
        for (blank, indices) in found.untouched.into_iter().filter(|(_, indices)| !indices.is_empty()) {
            self.suspects.push(Suspect { output: id, blank, indices });
        }
        if found.tally.misses > 0 || !passes {
            let (misses, advice) =
                describe_misses(&found.tally, &check.rule, name, array.scalar, &array.shape, checked);
            if passes {
                self.notes.push(format!("allowed as outliers: {misses}"));
            } else {
                let failure = Failure::new(Reason::Mismatch, misses).at(name, found.tally.first_index());
                let kept_in = if let Expect::Snapshot = check.expect { &mut self.changed } else { &mut self.faults };
                kept_in.push(Fault { advice, ..Fault::of(id, failure) });
            }
        }
        let deselected = found.deselected.failure(Reason::Mismatch, array, "are no longer selected by `only`");
        self.changed.extend(deselected.map(|failure| Fault::of(id, failure)));
        for (assert, failed) in check.asserts.iter().zip(found.asserts) {
            let failure = failed.failure(Reason::Mismatch, array, &format!("fail the assertion `{}`", assert.text));
            self.faults.extend(failure.map(|failure| Fault::of(id, failure)));
        }
        for (lazy, is_wrong) in found.also_met_by {
            let message = format!("`{name}`: {} would also have met the tolerance {}", lazy.leaves(), check.rule);
            let is_small_sample = !case.suffix.is_empty() && checked < SMALL_SAMPLE;
            // An assertion may be what tells the lazy kernel from a right one.
            if is_wrong && !is_small_sample && check.asserts.is_empty() && passes {
                let meant = if lazy == Lazy::WritesZeros { "0".into() } else { format!("\"{name}[i]\"") };
                let advice = format!("tighten it, or if that result is meant, write expect = {meant}");
                self.doubtful.get_or_insert(Problem::new(
                    &check.tolerance_span,
                    format!("{message}, so it tests nothing; {advice}"),
                ));
            }
            self.warnings.push(message);
        }
    }

    /// Notes a change if `only` selected another number of values when the snapshot was taken.
    pub(super) fn compare_selection(&mut self, id: usize, array: &Array, then: usize) {
        let now = self.checked(id);
        if now != then {
            let message = format!("`{}`: `only` selects {}, and it selected {then}", array.name, counted(now, "value"));
            self.changed.push(Fault::of(id, Failure::new(Reason::Mismatch, message).at(&array.name, None)));
        }
    }

    /// How many values of an output are checked.
    pub fn checked(&self, array: usize) -> usize {
        self.outputs.iter().find(|output| output.array == array).map_or(0, |output| output.checked)
    }

    /// An expression without a value is the kernel's fault if a result led there, as an index out of range may.
    fn add_problem(&mut self, id: usize, array: &Array, check: &Check, problem: Problem) {
        if check.programs().any(|program| program.span == problem.span && program.is_steered_by_results()) {
            let (name, why) = (&array.name, problem.message);
            let message = format!("`{name}`: an `assert` or `only` cannot be evaluated on these results {why}");
            self.faults.push(Fault::of(id, Failure::new(Reason::Mismatch, message).at(name, problem.index)));
        } else {
            self.invalid.get_or_insert(problem);
        }
    }

    pub(super) fn unless_invalid(mut self) -> Result<Self, Stop> {
        self.invalid.take().map_or(Ok(self), |problem| Err(problem.into()))
    }

    /// Once all passes have run: refuses a check that has held only because it could not fail.
    pub fn refuse_vacuous_checks(&self) -> Result<(), Problem> {
        self.doubtful.clone().filter(|_| self.is_sound()).map_or(Ok(()), Err)
    }

    pub fn fail(&mut self, failures: impl IntoIterator<Item = Failure>) {
        self.faults.extend(failures.into_iter().map(|failure| Fault { failure, array: None, advice: String::new() }));
    }

    pub fn failures(&self) -> Vec<Failure> {
        self.faults.iter().map(Fault::to_failure).collect()
    }

    /// Whether nothing has failed but, perhaps, a comparison with a snapshot.
    pub fn is_sound(&self) -> bool {
        self.faults.is_empty()
    }

    /// How an output differs from its snapshot, if it does.
    pub fn change_of(&self, array: usize) -> Option<Failure> {
        self.changed.iter().find(|fault| fault.array == Some(array)).map(Fault::to_failure)
    }

    pub(super) fn has_mismatch(&self, array: usize) -> bool {
        self.faults.iter().chain(&self.changed).any(|fault| fault.is_mismatch_of(array))
    }

    /// Whether another pass could show that the reason to give is `unwritten`.
    pub fn may_be_unwritten(&self) -> bool {
        !self.suspects.is_empty() && self.faults.iter().all(|fault| fault.failure.reason > Reason::Unwritten)
    }

    /// Takes in a pass with other filler, whose snapshots are those that the first pass proposes or has met.
    /// Only a value that equals its filler in both was never written.
    pub fn confirm(&mut self, second: Self, case: &Case) {
        for suspect in std::mem::take(&mut self.suspects) {
            self.blame_filler(&suspect);
            let again = second.suspects.iter().find(|it| (it.output, it.blank) == (suspect.output, suspect.blank));
            let in_both = again.map(|again| suspect.indices.intersection(&again.indices)).unwrap_or_default();
            if let Some(failure) = unwritten(&case.arrays[suspect.blank], &in_both) {
                // That it also misses its expectation is no news.
                self.faults.retain(|fault| !fault.is_mismatch_of(suspect.output));
                self.faults.push(Fault::of(suspect.blank, failure));
            }
        }
        if self.is_sound() {
            self.faults = second.faults.into_iter().chain(second.changed).collect();
            self.faults.iter_mut().for_each(|fault| fault.advice = OTHER_FILLER.into());
            self.doubtful = self.doubtful.take().or(second.doubtful);
        }
    }

    /// Where a wrong value is the filler itself, a looser tolerance is the wrong advice.
    fn blame_filler(&mut self, suspect: &Suspect) {
        for fault in self.faults.iter_mut().filter(|fault| fault.array == Some(suspect.blank)) {
            if fault.failure.index.is_some_and(|index| suspect.indices.contains(index)) {
                fault.advice =
                    "\n  The first is what the buffer was filled with: the kernel reads what it has not written."
                        .into();
            }
        }
    }
}

fn unwritten(array: &Array, indices: &IndexSet) -> Option<Failure> {
    let (first, last) = indices.ends()?;
    let [first_place, last_place] = [first, last].map(|index| place(&array.name, &array.shape, index));
    let message = format!(
        "`{}`: {} of {} values were never written\n  first: {first_place}\n  last: {last_place}\n  \
         (adding to what an `out` buffer holds looks the same; make it `inout` if the kernel reads it)",
        array.name,
        indices.len(),
        array.len()
    );
    Some(Failure::new(Reason::Unwritten, message).at(&array.name, Some(first)))
}
