//! Counts outcomes, and tells from them how a run ended.

use crate::cli::Exit;
use crate::outcome::{Outcome, Status};
use indexmap::IndexMap;
use std::fmt;

#[derive(Default)]
pub struct Summary {
    pub passed: usize,
    pub failed: usize,
    pub invalid: usize,
    pub xfailed: usize,
    /// How many cases were skipped for each reason.
    pub skips: IndexMap<String, usize>,
}

impl Summary {
    pub fn of(outcomes: &[Outcome]) -> Self {
        let mut summary = Self::default();
        for outcome in outcomes {
            match outcome.status {
                Status::Pass => summary.passed += 1,
                Status::Fail => summary.failed += 1,
                Status::Invalid => summary.invalid += 1,
                Status::Xfail => summary.xfailed += 1,
                Status::Skip => *summary.skips.entry(outcome.message.clone()).or_default() += 1,
            }
        }
        summary
    }

    pub fn skipped(&self) -> usize {
        self.skips.values().sum()
    }

    pub fn exit(&self) -> Exit {
        match self {
            Self { invalid: 1.., .. } => Exit::Invalid,
            Self { failed: 1.., .. } => Exit::Failed,
            Self { passed: 0, xfailed: 0, .. } => Exit::NothingRan,
            _ => Exit::Success,
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} passed, {} failed", self.passed, self.failed)?;
        let others = [(self.invalid, "invalid"), (self.xfailed, "failed as expected"), (self.skipped(), "skipped")];
        others.iter().filter(|(count, _)| *count > 0).try_for_each(|(count, what)| write!(f, ", {count} {what}"))
    }
}
