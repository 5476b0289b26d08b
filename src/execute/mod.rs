//! The steps of one case on one device, written once above the back ends.
//!
//! A *pass* fills the buffers, launches, and inspects what came back. Most cases need one. A second, with other
//! fill patterns, settles what one cannot: whether an element that equals its fill was written, and whether a
//! result depends on what its buffer held.

mod bench;
mod comparison;
mod evidence;
mod geometry;
mod inspect;
mod pattern;
mod picture;
mod program;
mod signature;
mod snapshots;
mod store;
mod transfer;
mod validate;
mod verdict;
mod whole;

pub use bench::BenchOptions;
pub use evidence::read_dump;
pub use validate::validate;
pub use whole::differences;

use crate::backend::{Backend, Device};
use crate::compare::{Mode, Rule};
use crate::manifest::Case;
use crate::manifest::case::{Expect, Intent, Launch};
use crate::outcome::{Failure, Outcome, Reason, Status, Stop};
use crate::snapshot::Update;
use program::Prepared;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use store::{Store, Values};
use transfer::Zones;
use verdict::Verdict;

/// How to run cases, beyond what their manifests say.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Options {
    /// Tells this run from others.
    pub run: u64,
    pub update: Update,
    /// A sanitizer watches, so buffers have no guard zones to hide their ends.
    pub sanitized: bool,
    /// Run this many times in all, and fail if a result changes.
    pub repeat: usize,
    pub dump: Option<PathBuf>,
    pub pictures: bool,
    pub bench: Option<BenchOptions>,
}

/// A case under way.
struct Execution<'a> {
    case: &'a Case,
    backend: &'a mut dyn Backend,
    device: &'a Device,
    options: &'a Options,
    /// Fitted to the device, and without those of an empty grid.
    launches: Vec<Launch>,
    zones: Vec<Zones>,
    store: Store<'a>,
    /// By array: what it is compared with, once that is known.
    expected: Vec<Option<Values<'a>>>,
    /// The number of the current pass.
    pass: usize,
}

pub fn execute(mut case: Case, backend: &mut dyn Backend, device: &Device, options: &Options) -> Outcome {
    let ended = match program::prepare(&mut case, backend, device, options) {
        Ok(Prepared::NothingToLaunch) => Ok(Outcome::new(Status::Pass, "")),
        Ok(Prepared::Launches(launches)) => run(&case, launches, backend, device, options),
        Err(stop) => Err(stop),
    };
    backend.release();
    let mut outcome = ended.unwrap_or_else(|stop| outcome_of(stop, &case));
    outcome.warnings.append(&mut case.warnings);
    outcome
}

pub fn outcome_of(stop: Stop, case: &Case) -> Outcome {
    match stop {
        Stop::Fail(failure) | Stop::NotCompiled(failure) => failure.into(),
        Stop::Invalid(problem) => Outcome::new(Status::Invalid, case.file.render(&[problem])),
        Stop::Skip(why) => Outcome::new(Status::Skip, why),
        Stop::Error(why) => Failure::new(Reason::Error, why).into(),
    }
}

fn run(
    case: &Case,
    launches: Vec<Launch>,
    backend: &mut dyn Backend,
    device: &Device,
    options: &Options,
) -> Result<Outcome, Stop> {
    let zones = transfer::allocate(case, backend, device, options.sanitized)?;
    let store = Store::new(case)?;
    let mut expected = vec![None; case.arrays.len()];
    for (field, check) in case.checks() {
        if let Expect::Values(source) = &check.expect {
            expected[field.array] = Some(Values::new(source, &case.arrays[field.array])?);
        }
    }
    Execution { case, backend, device, options, launches, zones, store, expected, pass: 0 }.judge()
}

impl Execution<'_> {
    fn judge(&mut self) -> Result<Outcome, Stop> {
        let mut snapshots = self.load_snapshots();
        let mut verdict = self.run_pass()?;
        let pictures = self.gather_evidence(&verdict)?;
        let fresh = if verdict.is_sound() { self.fresh_snapshots(&mut snapshots, &mut verdict)? } else { Vec::new() };
        let first_results =
            if self.options.repeat > 1 && verdict.is_sound() { self.all_results()? } else { Vec::new() };

        let worth_another = verdict.is_sound() && (!fresh.is_empty() || self.one_fill_may_miss());
        if worth_another || verdict.may_be_unwritten() {
            verdict.confirm(self.next_pass()?, self.case);
            if verdict.is_sound() {
                verdict.failures.extend(self.compare_with_first_pass(&fresh)?);
            }
        }
        for run in 2..=self.options.repeat {
            if verdict.is_sound() {
                verdict.failures.extend(self.repeat(run, &first_results)?);
            }
        }

        let mut outcome = match verdict.is_sound() {
            true => self.settle_snapshots(snapshots, &fresh)?,
            false => {
                self.withdraw_snapshots(&snapshots);
                verdict::outcome(verdict.failures)
            }
        };
        if let (Some(bench), Status::Pass) = (&self.options.bench, outcome.status) {
            outcome.timing = self.bench(bench)?;
        }
        Ok(Outcome { warnings: verdict.warnings, pictures, ..outcome })
    }

    fn run_pass(&mut self) -> Result<Verdict, Stop> {
        self.store.forget_results();
        for buffer in 0..self.case.buffers.len() {
            // The last pass showed that an input is still as it was.
            if self.pass == 0 || !self.case.buffers[buffer].is_input() {
                self.upload(buffer)?;
            }
        }
        self.backend.run(&self.case.globals, &self.launches, false)?;
        self.inspect()
    }

    fn next_pass(&mut self) -> Result<Verdict, Stop> {
        self.pass += 1;
        self.run_pass()
    }

    /// One fill is too little where a stray byte could equal the guard's, or where an output is too short to hold
    /// both the extremes that expose a minimum or maximum taken with its old contents.
    fn one_fill_may_miss(&self) -> bool {
        self.case.fields().any(|field| {
            let array = &self.case.arrays[field.array];
            (field.intent != Intent::In && array.scalar.size() == 1)
                || (field.intent == Intent::Out && matches!(array.len(), 1 | 2))
        })
    }

    /// One more run for `--repeat`, which must give the very bits of the first.
    fn repeat(&mut self, run: usize, first: &[whole::Held]) -> Result<Vec<Failure>, Stop> {
        let mut failures = self.next_pass()?.failures;
        if failures.is_empty() {
            let bitwise = |rule: &Rule| Rule { mode: Mode::Bitwise, unordered: rule.unordered, ..Rule::default() };
            failures = self.compare_with(first, bitwise, Reason::Unstable)?;
        }
        for failure in &mut failures {
            failure.message =
                format!("run {run} of {} differs from the first: {}", self.options.repeat, failure.message);
        }
        Ok(failures)
    }
}
