//! The way of one case on one device, written once above the back ends: prepare, run a pass, judge, settle.
//!
//! A *pass* fills the buffers, launches, and has what came back judged. Most cases need one. Others,
//! with other filler, settle what one cannot: whether a value that equals its filler was written, and whether a result
//! came from filler.

mod bench;
mod buffers;
mod checking;
mod dump;
mod geometry;
mod idle;
mod passes;
pub mod probe;
mod program;
mod signature;
mod snapshots;

pub use crate::judge::{differences, validate};
pub use bench::BenchOptions;
pub use checking::PATIENCE as CHECKER_PATIENCE;
pub use dump::read_dump;

use crate::backend::{Backend, Device};
use crate::contents::{Filling, Inputs};
use crate::judge::Judge;
use crate::manifest::case::Launch;
use crate::manifest::{Case, CheckerMode};
use crate::outcome::{Failure, Outcome, Phase, Reason, Status, Stop};
use crate::snapshot::Update;
use buffers::DeviceBuffers;
use checking::Checking;
use passes::Passes;
use program::Prepared;
use serde::{Deserialize, Serialize};
use snapshots::Snapshots;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;

/// How to run cases, beyond what their manifests say.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Options {
    /// Tells this run from others.
    pub run: u64,
    pub update: Update,
    /// A sanitizer watches, so buffers have no guard zones to hide their ends.
    pub sanitized: bool,
    /// Build each case and check its arguments, and launch nothing.
    pub only_build: bool,
    /// In place of the project's setting.
    pub checker: Option<CheckerMode>,
    /// Have the checker run each case, and launch nothing on the device.
    pub only_check: bool,
    /// Run this many times in all, and fail if a result changes.
    pub repeat: usize,
    pub dump: Option<PathBuf>,
    /// Find the launch's footprint, as this folder asks, and judge nothing.
    pub probe: Option<PathBuf>,
    pub pictures: bool,
    /// Outcomes tell which files were read.
    pub is_watched: bool,
    pub bench: Option<BenchOptions>,
}

impl Options {
    pub fn checker_mode(&self, case: &Case) -> CheckerMode {
        // A sanitizer is a second opinion, which the checker must not get ahead of.
        let by_default = if self.sanitized { CheckerMode::Off } else { case.file.project.checker };
        self.checker.unwrap_or(by_default)
    }
}

/// Runs one case, and tells `enter` of each phase as it begins.
pub fn execute(
    mut case: Case,
    backend: &mut dyn Backend,
    device: &Device,
    options: &Options,
    enter: &dyn Fn(Phase),
) -> Outcome {
    enter(Phase::Building);
    let ended = match program::prepare(&mut case, backend, device, options) {
        Ok(Prepared::NothingToLaunch) => Ok(Outcome::new(Status::Pass, "")),
        Ok(Prepared::Launches(launches)) => run_and_check(&case, &launches, backend, device, options, enter),
        Err(stop) => Err(stop),
    };
    backend.release();
    let mut outcome = ended.unwrap_or_else(|stop| stopped(stop, &case, device, options));
    if let (Some(Reason::Mismatch | Reason::SnapshotChanged), Some(why)) = (outcome.reason, backend.inexactness()) {
        outcome.message += &format!("\n{why}");
    }
    outcome.warnings.append(&mut case.warnings);
    outcome
}

/// A case that did not get to its end leaves no pending snapshot of older code behind.
fn stopped(stop: Stop, case: &Case, device: &Device, options: &Options) -> Outcome {
    if options.update != Update::Nothing {
        snapshots::withdraw_stale(case, device);
    }
    outcome_of(stop, case)
}

pub fn outcome_of(stop: Stop, case: &Case) -> Outcome {
    match stop {
        Stop::Fail(failure) | Stop::NotCompiled(failure) => failure.into(),
        Stop::Invalid(problem) => Outcome::new(Status::Invalid, case.file.render(&[problem])),
        Stop::Skip(why) => Outcome::new(Status::Skip, why),
        Stop::Error(why) => Failure::new(Reason::Error, why).into(),
    }
}

/// The checker works on another thread while the device does.
fn run_and_check(
    case: &Case,
    launches: &[Launch],
    backend: &mut dyn Backend,
    device: &Device,
    options: &Options,
    enter: &dyn Fn(Phase),
) -> Result<Outcome, Stop> {
    enter(Phase::Filling);
    let buffers = DeviceBuffers::allocate(case, backend, device, options.sanitized)?;
    if let Some(folder) = &options.probe {
        return probe::run(folder, case, launches, buffers).map(|()| Outcome::new(Status::Pass, ""));
    }
    let (inputs, cancel) = (&Inputs::new(case)?, &AtomicBool::new(false));
    std::thread::scope(|scope| {
        let mut checking = Checking::start(scope, checking::Request { inputs, launches, cancel }, device, options);
        let ran = match options.only_check {
            true => Ok(Outcome::new(Status::Pass, "")),
            false => run(inputs, launches, buffers, &mut checking, device, options, enter),
        };
        let mut outcome = match ran {
            Ok(outcome) => outcome,
            // A finding may tell why the kernel faulted.
            Err(Stop::Fail(failure)) if failure.reason > Reason::Launch => {
                stopped(failure.into(), case, device, options)
            }
            Err(stop) => {
                checking.cancel();
                return Err(stop);
            }
        };
        checking.add_to(&mut outcome, enter);
        Ok(outcome)
    })
}

fn run<'a>(
    inputs: &'a Inputs<'a>,
    launches: &'a [Launch],
    buffers: DeviceBuffers<'a>,
    checking: &mut Checking,
    device: &Device,
    options: &Options,
    enter: &'a dyn Fn(Phase),
) -> Result<Outcome, Stop> {
    // Prepare.
    let case = inputs.case;
    let mut judge = Judge::new(inputs)?;
    let mut snapshots = Snapshots::load(case, device, options, &mut judge);
    let mut passes = Passes { inputs, launches, buffers, judge, enter };

    // Run a pass and judge it.
    let mut verdict = passes.run(Filling::First)?;
    if let Some(root) = &options.dump {
        dump::write(root, &device.label(), &mut passes)?;
    }
    let pictures = if options.pictures { passes.judge.pictures(&mut passes.buffers, &verdict)? } else { Vec::new() };

    // Run more passes where one cannot tell, or where they are asked for.
    let fresh = if verdict.is_sound() { snapshots.renew(&verdict, &mut passes)? } else { Vec::new() };
    let is_repeated = options.repeat > 1 && verdict.is_sound();
    let first_results = if is_repeated { passes.results(case.checks().map(|(field, _)| field))? } else { Vec::new() };
    passes.run_confirming_passes(&mut verdict, !fresh.is_empty())?;
    passes.repeat(&mut verdict, &first_results, options.repeat)?;

    // Settle.
    if verdict.is_sound() {
        verdict.refuse_vacuous_checks()?;
        verdict.warnings.extend(idle::check(case)?);
    }
    let mut outcome = if !verdict.is_sound() {
        snapshots.withdraw();
        Outcome::of_failures(verdict.failures())
    } else if checking.has_findings(enter) {
        // What a faulty kernel gave must not become a snapshot. The runner turns the finding into a failure.
        snapshots.withdraw();
        return Ok(Outcome { warnings: verdict.warnings, ..Outcome::new(Status::Pass, "") });
    } else {
        snapshots.settle(&fresh, &mut passes)?
    };
    if outcome.status == Status::Pass {
        outcome.message = verdict.notes.join("\n");
    }
    if let (Some(bench), Status::Pass) = (&options.bench, outcome.status) {
        enter(Phase::Timing);
        outcome.timing = bench::time(inputs, launches, &mut passes.buffers, device, bench)?;
    }
    Ok(Outcome { warnings: verdict.warnings, pictures, ..outcome })
}
