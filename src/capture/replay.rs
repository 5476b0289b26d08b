//! Running imported cases on a device, to see whether they do what their captures did.

use crate::execute;
use crate::manifest::CheckerMode;
use crate::outcome::{Checked, Finding, Outcome, Reason, Status};
use crate::runner::{Runner, Selection, Settings};
use crate::snapshot::Update;
use anyhow::{Context, Result};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

/// What a capture knows of how its launch ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Recorded {
    Outputs,
    Fault,
    Inputs,
}

/// What a replay showed, in words.
pub struct Verdict {
    pub text: String,
    /// The case does not do what the capture did.
    pub differs: bool,
    /// The same in a word or two.
    pub reproduces: &'static str,
    pub checked: Option<Checked>,
    /// What the checker found that the case does not allow.
    pub found: Vec<Reason>,
}

impl Recorded {
    fn judge(self, outcome: &Outcome) -> Verdict {
        let device = outcome.device.as_deref().unwrap_or("no device");
        let failure = format!("{}: {}", outcome.reason.map_or("invalid", Reason::name), outcome.message);
        let lacks_snapshots = matches!(outcome.reason, Some(Reason::SnapshotNew | Reason::SnapshotChanged));
        let ran_well = !outcome.is_bad() || lacks_snapshots && self != Self::Outputs;
        let faulted =
            matches!(outcome.reason, Some(Reason::Launch | Reason::Crash | Reason::Timeout | Reason::OutOfBounds));
        let (text, differs) = match self {
            _ if outcome.status == Status::Skip => (format!("not replayed: {}", outcome.message), false),
            Self::Outputs if ran_well => (format!("reproduces the recording on {device}"), false),
            Self::Outputs => (format!("does not reproduce the recording on {device}\n{failure}"), true),
            Self::Fault if faulted => (format!("reproduces a fault on {device}\n{failure}"), false),
            Self::Fault if ran_well => {
                (format!("does not fault on {device}; if the kernel is fixed, {FIRST_SNAPSHOT}"), false)
            }
            Self::Inputs if ran_well => (format!("runs on {device}; {FIRST_SNAPSHOT}"), false),
            Self::Inputs if matches!(outcome.reason, Some(Reason::Unstable | Reason::Mismatch)) => (
                format!(
                    "runs on {device}, but its results vary from run to run; give those that may a tolerance, \
                     or make them `scratch`\n{failure}"
                ),
                false,
            ),
            Self::Fault | Self::Inputs => (format!("fails on {device}\n{failure}"), true),
        };
        let found = outcome.findings.iter().map(|finding| finding.reason).collect();
        let reproduces = match self {
            _ if outcome.status == Status::Skip => "not replayed",
            _ if differs => "no",
            Self::Outputs => "yes",
            Self::Fault if faulted => "the fault",
            Self::Fault | Self::Inputs => "no outputs",
        };
        Verdict { text, differs, reproduces, checked: outcome.checked, found }
    }
}

/// A probe stops each of its trials itself, so this is only a last resort.
const PROBE_TIMEOUT: Duration = Duration::from_secs(30 * 60);

const FIRST_SNAPSHOT: &str = "`kerncase run` and `kerncase accept` take its first snapshots";

/// Its workers stay warm from one replay to the next. It writes no snapshot.
pub struct Replayer {
    runner: Runner,
    device: Option<String>,
}

impl Replayer {
    /// `device` is text in the name of the device to use.
    pub fn new(device: Option<String>) -> Self {
        Self { runner: Runner::default(), device }
    }

    /// Has a worker find the footprint of a case's launch, as the `folder` asks.
    pub(super) fn probe(&self, manifest: &Path, folder: &Path) -> Result<Outcome> {
        let options = execute::Options { probe: Some(folder.to_owned()), ..Default::default() };
        self.run(vec![manifest.to_owned()], options)?.pop().context("a probe had no outcome")
    }

    pub(super) fn passes_on_its_device(&self, manifest: &Path) -> Result<bool> {
        let options = execute::Options { checker: Some(CheckerMode::Off), ..Default::default() };
        Ok(self.run(vec![manifest.to_owned()], options)?.iter().all(|outcome| outcome.status == Status::Pass))
    }

    /// What the checker finds in a case.
    pub(super) fn findings(&self, manifest: &Path) -> Result<Vec<Finding>> {
        let options = execute::Options { only_check: true, ..Default::default() };
        Ok(self.run(vec![manifest.to_owned()], options)?.into_iter().flat_map(|outcome| outcome.findings).collect())
    }

    fn run(&self, paths: Vec<PathBuf>, options: execute::Options) -> Result<Vec<Outcome>> {
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let options = execute::Options { update: Update::Nothing, ..options };
        let settings = Settings { device: self.device.clone(), options, ..Settings::default() };
        let mut plan = self.runner.plan(&Selection { paths, ..Selection::default() })?;
        // A replay asks only what a case does, so what the project denies must not fail it.
        for case in plan.cases.iter_mut().filter(|case| !case.file.project.deny.is_empty()) {
            Arc::make_mut(&mut case.file).project.deny.clear();
        }
        for case in plan.cases.iter_mut().filter(|_| settings.options.probe.is_some()) {
            case.timeout = PROBE_TIMEOUT;
        }
        let mut outcomes = Vec::new();
        self.runner.run(&self.runner.assign(&plan, &settings), &settings, &mut |outcome| outcomes.push(outcome));
        Ok(outcomes)
    }

    /// A verdict for each manifest, in order.
    pub fn judge(&self, manifests: &[(&Path, Recorded)]) -> Result<Vec<Verdict>> {
        let paths = |is_unrecorded: bool| {
            let chosen = manifests.iter().filter(|(_, recorded)| (*recorded == Recorded::Inputs) == is_unrecorded);
            chosen.map(|(path, _)| path.to_path_buf()).collect()
        };
        let runs = |repeat| execute::Options { repeat, ..Default::default() };
        // With no outputs to compare, a second run shows whether a snapshot could hold.
        let outcomes = [self.run(paths(false), runs(1))?, self.run(paths(true), runs(2))?].concat();
        let by_id: HashMap<_, _> = outcomes.iter().map(|outcome| (&outcome.id, outcome)).collect();
        let judge = |&(path, recorded): &(&Path, Recorded)| {
            let id = crate::manifest::project::locate(path).1;
            Ok(recorded.judge(by_id.get(&id).with_context(|| format!("{id} was not replayed"))?))
        };
        manifests.iter().map(judge).collect()
    }
}
