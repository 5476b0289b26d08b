//! Turns all that was observed of a case into its outcome. Findings, `xfail` and `--deny` are applied only here.

use super::{Planned, Settings};
use crate::manifest::Denial;
use crate::manifest::case::Xfail;
use crate::outcome::{Checked, Failure, Outcome, Reason, SANITIZED_INSTEAD, Status};

/// What happened to a case on one device.
pub struct Observed {
    /// What the worker answered, or how it ended without an answer.
    pub outcome: Outcome,
    /// What a sanitizer found.
    pub sanitizer_failure: Option<Failure>,
    /// Present for a crash that did not come again when the case ran alone.
    pub lone_rerun: Option<LoneRerun>,
    /// The failure came about outside the kernel and its build, so no `xfail` can be about it.
    pub timed_out_in_host_work: bool,
    /// Its process died, or was stopped, while the kernel ran.
    pub died_in_kernel: bool,
}

pub struct LoneRerun {
    /// How many cases had run in the process that crashed.
    pub earlier_cases: usize,
    /// How the case failed alone, if it did.
    pub reason: Option<Reason>,
}

impl From<Outcome> for Observed {
    fn from(outcome: Outcome) -> Self {
        Self {
            outcome,
            sanitizer_failure: None,
            lone_rerun: None,
            timed_out_in_host_work: false,
            died_in_kernel: false,
        }
    }
}

pub fn settle(case: &Planned, device: Option<String>, observed: Observed, settings: &Settings) -> Outcome {
    let Observed { mut outcome, sanitizer_failure, lone_rerun, timed_out_in_host_work, .. } = observed;
    apply_findings(&mut outcome);
    if let Some(Failure { reason, message, .. }) = sanitizer_failure {
        // It explains more than the wrong result that it led to.
        fail(&mut outcome, reason, message);
        (outcome.buffer, outcome.index) = (None, None);
    }
    match (&lone_rerun, &device) {
        // It may be another case's fault, which this one's `xfail` does not cover.
        (Some(rerun), _) => outcome.message += &rerun.explain(),
        (None, Some(device)) if !timed_out_in_host_work => apply_xfail(&mut outcome, &case.xfail, device, settings),
        _ => {}
    }
    deny(&mut outcome, &settings.deny);
    deny(&mut outcome, &case.file.project.deny);
    case.label(outcome, device)
}

impl LoneRerun {
    fn explain(&self) -> String {
        let alone = self.reason.map_or("does not fail".into(), |reason| format!("fails as `{reason}`"));
        format!(
            "\nRun alone, it {alone}. Either the fault comes and goes, or one of the {} cases before it in that \
             process wrote far out of bounds; `--sanitize` can tell.",
            self.earlier_cases
        )
    }
}

/// A finding of the checker fails a case that passed, and explains one that did not.
fn apply_findings(outcome: &mut Outcome) {
    let Some(first) = outcome.findings.first().cloned() else { return };
    let told = outcome.findings.iter().map(|finding| finding.message.as_str()).collect::<Vec<_>>().join("\n");
    outcome.location = first.location;
    if outcome.status == Status::Pass {
        fail(outcome, first.reason, told);
        (outcome.buffer, outcome.index) = (first.buffer, first.index);
    } else {
        outcome.message += &format!("\nThe likely cause:\n{told}");
    }
}

/// Whether a fault that the checker finds can by itself make a case `fail` so on its device.
fn leads_to(finding: Reason, failure: Reason) -> bool {
    use Reason::*;
    match failure {
        Mismatch | SnapshotChanged | Unstable | Sanitizer => true,
        Unwritten => matches!(finding, Uninitialized | OutOfBounds | Barrier),
        InputModified => finding == OutOfBounds,
        Crash => matches!(finding, OutOfBounds | Misaligned | Barrier),
        Timeout => finding == Barrier,
        _ => false,
    }
}

fn apply_xfail(outcome: &mut Outcome, xfails: &[Xfail], device: &str, settings: &Settings) {
    let is_wholly_checked = outcome.checked == Some(Checked::All);
    // A pass contradicts an `xfail` only if this run looked for what it names.
    let was_looked_for = |xfail: &&Xfail| match xfail.reason {
        Some(Reason::Build | Reason::Signature) => true,
        _ if settings.options.only_build => false,
        Some(Reason::Race | Reason::Uninitialized | Reason::Misaligned | Reason::Barrier) => is_wholly_checked,
        Some(Reason::Sanitizer) => settings.options.sanitized,
        Some(Reason::Unstable) => settings.options.repeat > 1,
        _ => true,
    };
    match (outcome.status, outcome.reason) {
        (Status::Pass, _) => {
            if let Some(xfail) = xfails.iter().filter(was_looked_for).find(|xfail| xfail.applies_to(device)) {
                let message = format!("it passes, but has an `xfail` ({}); remove that if it is mended", xfail.why);
                fail(outcome, Reason::UnexpectedPass, message);
                outcome.timing = None;
            }
        }
        (Status::Fail, Some(reason)) => {
            let is_excused = |reason| xfails.iter().any(|xfail| xfail.excuses(device, reason));
            let covers = |xfail: &&Xfail| match xfail.reason.filter(|named| Reason::FINDINGS.contains(named)) {
                None => xfail.excuses(device, reason),
                // It also covers what its finding leads to on some devices, but no finding of another kind.
                Some(named) => {
                    let is_cause =
                        outcome.findings.iter().any(|found| found.reason == named) && leads_to(named, reason);
                    xfail.applies_to(device)
                        && (named == reason || is_cause)
                        && outcome.findings.iter().all(|found| is_excused(found.reason))
                }
            };
            if let Some(xfail) = xfails.iter().find(covers) {
                outcome.status = Status::Xfail;
                outcome.message = format!("{}\n{}", xfail.why, outcome.message);
            } else if xfails.iter().any(|xfail| xfail.reason.is_none() && xfail.applies_to(device)) {
                outcome.message += "\nAn `xfail` without a `reason` covers only wrong results of a kernel that ran.";
            }
        }
        _ => {}
    }
}

/// Fails an outcome that has not failed yet, if it shows something that is `denied`.
pub fn deny(outcome: &mut Outcome, denied: &[Denial]) {
    for denial in denied {
        let found: Vec<String> = match denial {
            _ if outcome.is_bad() => return,
            Denial::Skip if outcome.status == Status::Skip => vec![outcome.message.clone()],
            Denial::Skip => {
                outcome.not_run.iter().map(|(api, why)| format!("it did not run on {api}: {why}")).collect()
            }
            Denial::Warning => outcome.warnings.clone(),
            Denial::Unchecked => Vec::from_iter(outcome.unchecked.clone().filter(|why| why != SANITIZED_INSTEAD)),
        };
        if !found.is_empty() {
            fail(outcome, Reason::Denied, format!("`{denial}` is denied: {}", found.join("\n")));
        }
    }
}

fn fail(outcome: &mut Outcome, reason: Reason, message: String) {
    (outcome.status, outcome.reason, outcome.message) = (Status::Fail, Some(reason), message);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::outcome::Finding;
    use crate::runner::plan::tests::planned;
    use {Reason::*, Status::*};

    fn failed(reason: Reason) -> Observed {
        Outcome::from(Failure::new(reason, "it went wrong")).into()
    }

    fn passed() -> Observed {
        Outcome::new(Pass, "").into()
    }

    /// `keys` go into an `xfail`.
    fn verdict(keys: Option<&str>, observed: Observed, settings: &Settings) -> (Status, Option<Reason>) {
        let xfail = keys.map(|keys| format!("xfail = {{ {keys} why = 'known' }}")).unwrap_or_default();
        let case = planned(&format!("{xfail}\n[kernel]\nopencl = 'a'\nbuild = 'succeeds'"));
        let outcome = settle(&case, Some("opencl:Some GPU".into()), observed, settings);
        (outcome.status, outcome.reason)
    }

    #[test]
    fn a_bare_xfail_excuses_only_wrong_results() {
        let status = |reason| verdict(Some(""), failed(reason), &Settings::default()).0;
        for reason in [OutOfBounds, InputModified, Unwritten, Mismatch, Sanitizer, Unstable, SnapshotChanged] {
            assert_eq!(status(reason), Xfail, "{reason}");
        }
        for reason in [Build, Signature, Launch, Crash, Timeout, SnapshotNew, Error] {
            assert_eq!(status(reason), Fail, "{reason}");
        }
    }

    #[test]
    fn an_xfail_covers_only_what_it_names() {
        let finding = || Some(Failure::new(Sanitizer, "a race"));
        let lone_rerun = Some(LoneRerun { earlier_cases: 3, reason: None });
        let rows = [
            ("its reason", "reason = 'crash',", failed(Crash), (Xfail, Some(Crash))),
            ("another reason", "reason = 'crash',", failed(Mismatch), (Fail, Some(Mismatch))),
            ("its device", "device = 'some gpu',", failed(Mismatch), (Xfail, Some(Mismatch))),
            ("another device", "device = 'cpu',", failed(Mismatch), (Fail, Some(Mismatch))),
            ("a pass", "", passed(), (Fail, Some(UnexpectedPass))),
            ("a pass on another device", "device = 'cpu',", passed(), (Pass, None)),
            ("a pass with no sanitizer", "reason = 'sanitizer',", passed(), (Pass, None)),
            ("a pass with no repeats", "reason = 'unstable',", passed(), (Pass, None)),
            (
                "another case's crash",
                "reason = 'crash',",
                Observed { lone_rerun, ..failed(Crash) },
                (Fail, Some(Crash)),
            ),
            (
                "a slow reference",
                "reason = 'timeout',",
                Observed { timed_out_in_host_work: true, ..failed(Timeout) },
                (Fail, Some(Timeout)),
            ),
            (
                "a finding behind the named fault",
                "reason = 'mismatch',",
                Observed { sanitizer_failure: finding(), ..failed(Mismatch) },
                (Fail, Some(Sanitizer)),
            ),
            (
                "a finding",
                "reason = 'sanitizer',",
                Observed { sanitizer_failure: finding(), ..passed() },
                (Xfail, Some(Sanitizer)),
            ),
        ];
        for (behaviour, keys, observed, want) in rows {
            assert_eq!(verdict(Some(keys), observed, &Settings::default()), want, "{behaviour}");
        }
    }

    #[test]
    fn an_xfail_for_a_finding_covers_its_effects_and_no_other_fault() {
        // What the `xfail` names, what the device showed, and what the checker found.
        let rows: [(&str, Option<Reason>, &[Reason], Status); 8] = [
            ("race", None, &[Race], Xfail),
            ("race", Some(Mismatch), &[Race], Xfail),
            ("race", Some(Crash), &[Race], Fail),
            ("race", Some(OutOfBounds), &[Race], Fail),
            ("race", None, &[Race, OutOfBounds], Fail),
            ("race", Some(Mismatch), &[], Fail),
            ("out-of-bounds", Some(Crash), &[OutOfBounds], Xfail),
            ("mismatch", Some(Mismatch), &[Race], Xfail),
        ];
        for (named, shown, found, want) in rows {
            let mut observed = shown.map_or_else(passed, failed);
            let finding =
                |&reason| Finding { reason, message: String::new(), location: None, buffer: None, index: None };
            observed.outcome.findings = found.iter().map(finding).collect();
            let got = verdict(Some(&format!("reason = '{named}',")), observed, &Settings::default()).0;
            assert_eq!(got, want, "{named} {shown:?} {found:?}");
        }
    }

    #[test]
    fn only_what_is_denied_fails() {
        let skipped = || Outcome::new(Skip, "requires fp64");
        let warned = |status| Outcome { warnings: vec!["a doubt".into()], ..Outcome::new(status, "") };
        let partly_run = || Outcome { not_run: [("cuda".into(), "no driver".into())].into(), ..Outcome::new(Pass, "") };
        let rows = [
            (Denial::Skip, skipped(), (Fail, Some(Denied))),
            (Denial::Skip, partly_run(), (Fail, Some(Denied))),
            (Denial::Skip, warned(Pass), (Pass, None)),
            (Denial::Warning, warned(Pass), (Fail, Some(Denied))),
            (Denial::Warning, warned(Invalid), (Invalid, None)),
            (Denial::Warning, skipped(), (Skip, None)),
            (Denial::Warning, partly_run(), (Pass, None)),
        ];
        for (row, (denial, outcome, want)) in rows.into_iter().enumerate() {
            let settings = Settings { deny: vec![denial], ..Settings::default() };
            assert_eq!(verdict(None, outcome.into(), &settings), want, "row {row}");
        }
    }
}
