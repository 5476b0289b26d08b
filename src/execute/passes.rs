//! Runs a case's passes, and decides how many it needs.

use super::buffers::DeviceBuffers;
use crate::compare::{Mode, Rule};
use crate::contents::{Filling, Inputs};
use crate::judge::{Difference, Held, Judge, OTHER_FILLER, Verdict};
use crate::manifest::Case;
use crate::manifest::case::{Check, Expect, Field, Intent, Launch};
use crate::outcome::{Failure, Phase, Reason, Stop};

/// How often a difference must follow the filler before it is blamed on that, and not on the order of threads.
const CONTROL_ROUNDS: usize = 4;
/// Up to this many values, a pass costs little more than its launches.
const CHEAP_TO_REPEAT: usize = 16 << 10;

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

    /// Each array whose latest results do not pass for those `held`.
    pub fn compare_with(&mut self, held: &[Held], rule_for: impl Fn(&Rule) -> Rule) -> Result<Vec<Difference>, Stop> {
        self.judge.compare_with(&mut self.buffers, held, rule_for)
    }

    /// Runs the further passes that it takes to trust the first. Results that are to become snapshots (`is_new`)
    /// must come out alike under every filling.
    pub fn run_confirming_passes(&mut self, verdict: &mut Verdict, is_new: bool) -> Result<(), Stop> {
        let case = self.inputs.case;
        let mut wants_mild = is_new;
        let mut unvouched = Vec::new();
        for (field, check) in case.checks().filter(|_| verdict.is_sound()) {
            match doubt(case, field, check, verdict) {
                Doubt::None => {}
                Doubt::MayFailWithMildFiller => wants_mild = true,
                Doubt::MayFollowFiller => unvouched.push(field),
            }
        }
        wants_mild |= !unvouched.is_empty();
        let first_results = self.results(unvouched)?;

        let wants_second = is_new || one_filling_may_miss(case, verdict);
        // A mild pass exposes unwritten values too, but runs only if nothing has failed.
        let needs_second = match verdict.is_sound() {
            true => wants_second || (verdict.may_be_unwritten() && !wants_mild),
            false => verdict.may_be_unwritten(),
        };
        if needs_second {
            verdict.confirm(self.run(Filling::Second)?, case);
        }
        if wants_mild && verdict.is_sound() {
            verdict.confirm(self.run(Filling::Mild)?, case);
            if verdict.is_sound() {
                verdict.fail(self.changes_with_filler(first_results)?);
            }
        }
        Ok(())
    }

    /// After a mild pass: a failure for each of the `first` results that depends on the filler. One that differs is
    /// tried under each filling in turn, since a right kernel may also give other results from run to run.
    fn changes_with_filler(&mut self, mut first: Vec<Held>) -> Result<Vec<Failure>, Stop> {
        let strict = |rule: &Rule| Rule { outliers: 0, ..rule.clone() };
        let has = |differences: &[Difference], array: usize| differences.iter().any(|it| it.array == array);
        let mut differences = self.compare_with(&first, strict)?;
        first.retain(|(array, _)| has(&differences, *array));
        for filling in [Filling::First, Filling::Mild].repeat(CONTROL_ROUNDS) {
            if first.is_empty() {
                break;
            }
            self.run(filling)?;
            let again = self.compare_with(&first, strict)?;
            first.retain(|(array, _)| has(&again, *array) == (filling == Filling::Mild));
        }
        differences.retain(|difference| first.iter().any(|(array, _)| *array == difference.array));
        let blame = |Difference { failure, .. }| Failure { message: failure.message + OTHER_FILLER, ..failure };
        Ok(differences.into_iter().map(blame).collect())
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
                let unstable = |it: Difference| Failure { reason: Reason::Unstable, ..it.failure };
                failures = self.compare_with(first, bitwise)?.into_iter().map(unstable).collect();
            }
            for failure in &mut failures {
                failure.message = format!("run {run} of {runs} differs from the first: {}", failure.message);
            }
            verdict.fail(failures);
        }
        Ok(())
    }
}

/// How filler may have helped an output to pass.
enum Doubt {
    None,
    /// Its checks will show it, given filler that is finite.
    MayFailWithMildFiller,
    /// Its checks may hold under any filler, so the results themselves must be compared.
    MayFollowFiller,
}

fn doubt(case: &Case, field: &Field, check: &Check, verdict: &Verdict) -> Doubt {
    let Some(output) = verdict.outputs.iter().find(|output| output.array == field.array) else { return Doubt::None };
    let has_intent = |array: usize, intent| case.fields().any(|field| field.array == array && field.intent == intent);
    let is_blank_scratch = |array: usize| case.arrays[array].init.is_none() && has_intent(array, Intent::Scratch);
    let mut results_read = check.programs().flat_map(|program| &program.reads).filter(|read| read.array.after);
    // A large output that mostly matches finite values from the host is not worth running twice for the rest.
    let is_mostly_finite = output.checked > CHEAP_TO_REPEAT && 2 * output.not_finite < output.checked;
    let is_foreseen = is_mostly_finite && matches!(check.expect, Expect::Values(_));
    match check.expect {
        _ if output.checked == 0 => Doubt::None,
        _ if output.has_outliers => Doubt::MayFollowFiller,
        // Two kernels that read the same filler agree.
        Expect::SameAs(other) if !has_intent(other, Intent::In) => Doubt::MayFollowFiller,
        Expect::OnlyAsserts if output.not_finite > 0 => Doubt::MayFollowFiller,
        // A NaN matches any NaN, also one that came from filler.
        _ if output.not_finite > 0 && !is_foreseen => Doubt::MayFailWithMildFiller,
        // Nothing else looks at whether scratch memory was written.
        _ if results_read.any(|read| is_blank_scratch(read.array.id)) => Doubt::MayFailWithMildFiller,
        _ => Doubt::None,
    }
}

/// One filling is too little where a stray byte could equal the guard's, or where too few values of an output are
/// checked to meet both the extremes that expose a minimum or maximum taken with its old contents.
fn one_filling_may_miss(case: &Case, verdict: &Verdict) -> bool {
    case.fields().any(|field| {
        (field.intent != Intent::In && case.arrays[field.array].scalar.size() == 1)
            || (field.intent == Intent::Out && matches!(verdict.checked(field.array), 1 | 2))
    })
}
