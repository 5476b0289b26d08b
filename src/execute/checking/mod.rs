//! Has the checker run a case on another thread while its device works, or takes its report from the cache.

mod code;
mod key;

use super::Options;
use crate::backend::Device;
use crate::cache::CHECKER;
use crate::checker::{self, Coverage, Job, Report};
use crate::compile::relabel;
use crate::contents::Inputs;
use crate::manifest::case::Launch;
use crate::manifest::{Case, CheckerMode};
use crate::outcome::{Checked, Finding, Outcome, Phase, SANITIZED_INSTEAD};
use code::CheckedCode;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::thread::Scope;
use std::time::{Duration, Instant};

/// The longest that a case waits for a check. A sampled one ends far sooner, within its budget of instructions.
pub const PATIENCE: Duration = Duration::from_secs(600);

/// One case's check.
pub struct Checking<'a> {
    case: &'a Case,
    cancel: &'a AtomicBool,
    state: State,
    waited: Duration,
}

enum State {
    Running(Receiver<Report>),
    Done(Report),
}

impl<'a> Checking<'a> {
    pub fn start<'scope>(
        scope: &'scope Scope<'scope, 'a>,
        job: Request<'a>,
        device: &'a Device,
        options: &'a Options,
    ) -> Self {
        let state = job.start(scope, device, options).unwrap_or_else(|why| State::Done(Report::unchecked(why)));
        Self { case: job.inputs.case, cancel: job.cancel, state, waited: Duration::ZERO }
    }

    /// Waits for the report. The time does not count towards the case's timeout.
    fn report(&mut self, enter: &dyn Fn(Phase)) -> &Report {
        if let State::Running(receiver) = &self.state {
            enter(Phase::Checking);
            let started = Instant::now();
            let report = receiver.recv_timeout(PATIENCE).unwrap_or_else(|_| {
                self.cancel();
                Report::unchecked(format!("the check did not end within {}", humantime::format_duration(PATIENCE)))
            });
            (self.state, self.waited) = (State::Done(report), started.elapsed());
        }
        let State::Done(report) = &self.state else { unreachable!("it was awaited above") };
        report
    }

    pub fn cancel(&self) {
        self.cancel.store(true, Ordering::Relaxed);
    }

    /// The findings at their true places, and for each `allow` of the case whether it accepts one.
    fn findings(&mut self, enter: &dyn Fn(Phase)) -> (Vec<Finding>, Vec<bool>) {
        let case = self.case;
        let (mut findings, mut is_used) = (Vec::new(), vec![false; case.allow.len()]);
        let mut told = Vec::new();
        for found in &self.report(enter).findings {
            let true_place = |(file, line): &(String, u32)| relabel(&format!("{file}:{line}"), &case.kernel);
            let places: Vec<String> = found.places.iter().map(true_place).collect();
            let mut is_allowed = false;
            for (allow, is_used) in case.allow.iter().zip(&mut is_used) {
                if allow.accepts(found.reason, found.name.as_deref(), &places) {
                    (is_allowed, *is_used) = (true, true);
                }
            }
            if is_allowed || told.iter().any(|earlier| found.repeats(earlier)) {
                continue;
            }
            told.push(found.clone());
            findings.push(Finding {
                reason: found.reason,
                message: relabel(&found.message, &case.kernel),
                location: places.into_iter().next(),
                buffer: found.name.clone(),
                index: found.index,
            });
        }
        (findings, is_used)
    }

    pub fn has_findings(&mut self, enter: &dyn Fn(Phase)) -> bool {
        !self.findings(enter).0.is_empty()
    }

    /// Notes what was checked and found. What a finding means for the verdict is settled by the runner.
    pub fn add_to(mut self, outcome: &mut Outcome, enter: &dyn Fn(Phase)) {
        let (findings, is_used) = self.findings(enter);
        (outcome.checked, outcome.unchecked) = match &self.report(enter).coverage {
            Coverage::All => (Some(Checked::All), None),
            Coverage::Part => (Some(Checked::Part), None),
            Coverage::None(why) => (Some(Checked::None), Some(why.clone())),
        };
        let unused = self.case.allow.iter().zip(is_used).filter(|(_, is_used)| !is_used);
        for (allow, _) in unused.filter(|_| outcome.checked == Some(Checked::All)) {
            outcome.warnings.push(format!("the `allow` for {allow} matches no finding; remove it if that is mended"));
        }
        (outcome.findings, outcome.waited_for_checker) = (findings, self.waited);
    }
}

/// What to check.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub inputs: &'a Inputs<'a>,
    pub launches: &'a [Launch],
    /// It starts out unset.
    pub cancel: &'a AtomicBool,
}

impl<'a> Request<'a> {
    /// An error says why the case is not checked.
    fn start<'scope>(
        self,
        scope: &'scope Scope<'scope, 'a>,
        device: &'a Device,
        options: &'a Options,
    ) -> Result<State, String> {
        let Self { inputs, launches, cancel } = self;
        let case = inputs.case;
        let is_full = match options.checker_mode(case) {
            CheckerMode::Off if options.sanitized => return Err(SANITIZED_INSTEAD.into()),
            CheckerMode::Off => return Err("the checker is off".into()),
            mode => mode == CheckerMode::Full,
        };
        let code = CheckedCode::plan(case, device, options.run)?;
        let key = code.lasting_key().map(|code| key::of_report(code, case, launches, device, is_full));
        if let Some((report, _)) = key.and_then(|key| CHECKER.load(key)) {
            return Ok(State::Done(report));
        }
        let check = move || {
            let program = match code.load() {
                Ok(program) => program,
                Err(why) => return Report::unchecked(why),
            };
            let report = checker::check(&Job { inputs, launches, program: &program, is_full, cancel });
            if let Some(key) = key.filter(|_| !cancel.load(Ordering::Relaxed) && code.is_current()) {
                CHECKER.store(key, &report, &[]);
            }
            report
        };
        let (sender, receiver) = channel();
        scope.spawn(move || {
            let report = catch_unwind(AssertUnwindSafe(check));
            // Nobody waits for the report of a check that was cancelled.
            let _ = sender.send(report.unwrap_or_else(|_| Report::unchecked("the checker itself panicked")));
        });
        Ok(State::Running(receiver))
    }
}
