//! Counts outcomes, and tells from them how a run ended.

use super::Exit;
use crate::outcome::{Checked, Outcome, Status};
use crate::problem::counted;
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
    /// By API and reason: how many cases went without it, although they had a device on another.
    not_run: IndexMap<(String, String), usize>,
    wholly_checked: usize,
    partly_checked: usize,
    /// How many cases the checker left out for each reason.
    unchecked: IndexMap<String, usize>,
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
            summary.wholly_checked += usize::from(outcome.checked == Some(Checked::All));
            summary.partly_checked += usize::from(outcome.checked == Some(Checked::Part));
            if let Some(why) = &outcome.unchecked {
                *summary.unchecked.entry(why.lines().next().unwrap_or_default().to_owned()).or_default() += 1;
            }
        }
        for (_, api, why) in partly_run(outcomes) {
            *summary.not_run.entry((api.to_owned(), why.to_owned())).or_default() += 1;
        }
        summary
    }

    pub fn skipped(&self) -> usize {
        self.skips.values().sum()
    }

    /// What did not run, beyond the skipped cases.
    pub fn notes(&self) -> Vec<String> {
        let note =
            |((api, why), count): (&(_, _), &usize)| format!("{} did not run on {api}: {why}", counted(*count, "case"));
        self.not_run.iter().map(note).collect()
    }

    /// What the checker covered, and then its commonest reasons for leaving a case out.
    pub fn coverage(&self) -> Vec<String> {
        const REASONS_SHOWN: usize = 5;
        let counts = [
            (self.wholly_checked, "whole"),
            (self.partly_checked, "in part"),
            (self.unchecked.values().sum(), "not at all"),
        ];
        let counts: Vec<String> =
            counts.iter().filter(|(count, _)| *count > 0).map(|(count, how)| format!("{count} {how}")).collect();
        let mut reasons: Vec<_> = self.unchecked.iter().collect();
        reasons.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        let reasons = reasons.into_iter().take(REASONS_SHOWN).map(|(why, count)| format!("{count}: {why}"));
        (!counts.is_empty()).then(|| counts.join(", ")).into_iter().chain(reasons).collect()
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

/// Each case that reached a device, once with each API that it did not run on and the reason.
pub fn partly_run(outcomes: &[Outcome]) -> impl Iterator<Item = (&Outcome, &str, &str)> {
    let mut seen = std::collections::HashSet::new();
    let partial = outcomes.iter().filter(|outcome| outcome.device.is_some() && !outcome.not_run.is_empty());
    let once = partial.filter(move |outcome| seen.insert((&outcome.file, &outcome.id)));
    once.flat_map(|outcome| outcome.not_run.iter().map(move |(api, why)| (outcome, api.as_str(), why.as_str())))
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} passed, {} failed", self.passed, self.failed)?;
        let others = [(self.invalid, "invalid"), (self.xfailed, "failed as expected"), (self.skipped(), "skipped")];
        others.iter().filter(|(count, _)| *count > 0).try_for_each(|(count, what)| write!(f, ", {count} {what}"))
    }
}
