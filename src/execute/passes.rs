//! Runs a case's passes, and decides how many it needs.

use super::buffers::DeviceBuffers;
use crate::compare::{Mode, Rule};
use crate::contents::{Filling, Inputs};
use crate::judge::{Held, Judge, SECOND_PASS, Verdict};
use crate::manifest::Case;
use crate::manifest::case::{Field, Intent, Launch};
use crate::outcome::{Failure, Phase, Reason, Stop};

/// Joins a case's buffers on the device to its judge.
pub struct Passes<'a> {
    pub inputs: &'a Inputs<'a>,
    /// Fitted to the device, and without those of an empty grid.
    pub launches: &'a [Launch],
    pub buffers: DeviceBuffers<'a>,
    pub judge: Judge<'a>,
    pub enter: &'a dyn Fn(Phase),
}

impl Passes<'_> {
    pub fn run(&mut self, filling: Filling) -> Result<Verdict, Stop> {
        (self.enter)(Phase::Filling);
        self.buffers.fill(self.inputs, filling)?;
        (self.enter)(Phase::Running);
        self.buffers.backend.run(&self.inputs.case.globals, self.launches, false)?;
        (self.enter)(Phase::Judging);
        self.judge.pass(&mut self.buffers, filling)
    }

    /// The checked results of the latest pass.
    pub fn results<'f>(&mut self, outputs: impl IntoIterator<Item = &'f Field>) -> Result<Vec<Held>, Stop> {
        outputs.into_iter().map(|field| self.judge.checked_results(&mut self.buffers, field)).collect()
    }

    /// A failure for each array whose latest results do not pass for those `held`.
    pub fn compare_with(
        &mut self,
        held: &[Held],
        rule_for: impl Fn(&Rule) -> Rule,
        reason: Reason,
    ) -> Result<Vec<Failure>, Stop> {
        self.judge.compare_with(&mut self.buffers, held, rule_for, reason)
    }

    /// Runs a second pass if the first leaves a doubt. The `fresh` results, which are to become snapshots, must
    /// come out alike in both, or a kernel that reads its output would be accepted.
    pub fn settle_doubts(&mut self, verdict: &mut Verdict, fresh: &[Held]) -> Result<(), Stop> {
        let case = self.inputs.case;
        let is_in_doubt = verdict.is_sound() && (!fresh.is_empty() || one_filling_may_miss(case));
        if is_in_doubt || verdict.may_be_unwritten() {
            verdict.confirm(self.run(Filling::Second)?, case);
            if verdict.is_sound() {
                let mut failures = self.compare_with(fresh, Rule::clone, Reason::Mismatch)?;
                failures.iter_mut().for_each(|failure| failure.message += SECOND_PASS);
                verdict.fail(failures);
            }
        }
        Ok(())
    }

    /// The further passes of `--repeat`, each of which must give the very bits of the `first`.
    pub fn repeat(&mut self, verdict: &mut Verdict, first: &[Held], runs: usize) -> Result<(), Stop> {
        let bitwise = |rule: &Rule| Rule { mode: Mode::Bitwise, unordered: rule.unordered, ..Rule::default() };
        for run in 2..=runs {
            if !verdict.is_sound() {
                break;
            }
            let mut failures = self.run(if run % 2 == 0 { Filling::Second } else { Filling::First })?.failures();
            if failures.is_empty() {
                failures = self.compare_with(first, bitwise, Reason::Unstable)?;
            }
            for failure in &mut failures {
                failure.message = format!("run {run} of {runs} differs from the first: {}", failure.message);
            }
            verdict.fail(failures);
        }
        Ok(())
    }
}

/// One filling is too little where a stray byte could equal the guard's, or where an output is too short to hold
/// both the extremes that expose a minimum or maximum taken with its old contents.
fn one_filling_may_miss(case: &Case) -> bool {
    case.fields().any(|field| {
        let array = &case.arrays[field.array];
        (field.intent != Intent::In && array.scalar.size() == 1)
            || (field.intent == Intent::Out && matches!(array.len(), 1 | 2))
    })
}
