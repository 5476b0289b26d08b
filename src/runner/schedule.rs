//! Runs an assignment: a thread for each worker process, which replaces it when it dies, hangs or is damaged.

use super::assign::{Assignment, Lane};
use super::process::Worker;
use super::protocol::Role;
use super::queue::{Batch, Queue};
use super::settle::{LoneRerun, Observed, settle};
use super::smallest::{Searches, may_depend_on_size};
use super::staffing::CUDA_START;
use super::{Planned, Runner, Settings, sanitize};
use crate::backend::Device;
use crate::execute::Options;
use crate::manifest::CheckerMode;
use crate::outcome::{Failure, Outcome, Reason, Status};
use std::cell::RefCell;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

/// The thread that feeds one worker from a lane's queue.
struct Feeder<'a> {
    runner: &'a Runner,
    assignment: &'a Assignment<'a>,
    settings: &'a Settings,
    lane: &'a Lane<'a>,
    queue: &'a Queue,
    /// Every queue under way, which `--fail-fast` closes.
    queues: &'a [Queue],
    /// Its device's place in the lane.
    nth_device: usize,
    outcomes: Sender<Outcome>,
    /// Failures on a `range` axis. Each is reported once the worker is free to search for its smallest values.
    unsearched: RefCell<Vec<(&'a Planned, Outcome)>>,
    searches: &'a Searches,
}

impl Runner {
    /// Gives `report` every outcome, as it comes.
    pub fn run(&self, assignment: &Assignment, settings: &Settings, report: &mut dyn FnMut(Outcome)) {
        assignment.settled.iter().cloned().for_each(&mut *report);
        if settings.fail_fast && assignment.settled.iter().any(Outcome::is_bad) {
            return;
        }
        let options = Options {
            run: settings.run.unwrap_or_else(|| fastrand::u64(..)),
            sanitized: self.sanitized,
            ..settings.options.clone()
        };
        let settings = Settings { options, ..settings.clone() };
        // Nothing else may use the machine while a case is timed.
        let at_once = if settings.options.bench.is_some() { 1 } else { assignment.lanes.len().max(1) };
        for lanes in assignment.lanes.chunks(at_once) {
            self.run_lanes(lanes, assignment, &settings, report);
        }
    }

    fn run_lanes(&self, lanes: &[Lane], assignment: &Assignment, settings: &Settings, report: &mut dyn FnMut(Outcome)) {
        let queues: &[Queue] = &lanes.iter().map(|lane| lane.queue(settings)).collect::<Vec<_>>();
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let searches: Vec<Searches> = lanes.iter().map(|_| Searches::default()).collect();
        let mut compilers = Vec::new();
        std::thread::scope(|scope| {
            let (sender, received) = channel();
            for ((lane, queue), searches) in lanes.iter().zip(queues).zip(&searches) {
                let firsts = queue.firsts();
                let workers = lane.workers(settings, firsts.len(), cores);
                // It most likely needs a build, during which the other workers have work.
                if let Some(nth) = (workers > 1).then(|| lane.last_edited(&firsts)).flatten() {
                    queue.put_first(nth);
                }
                for worker in 0..workers + lane.reserves(settings, workers, cores) {
                    let (nth_device, outcomes) = (worker % lane.devices.len(), sender.clone());
                    let feeder = Feeder {
                        runner: self,
                        assignment,
                        settings,
                        lane,
                        queue,
                        queues,
                        nth_device,
                        outcomes,
                        unsearched: RefCell::default(),
                        searches,
                    };
                    let turn = worker.checked_sub(workers).map(|nth| CUDA_START * (nth as u32 + 1));
                    scope.spawn(move || turn.is_none_or(|time| queue.is_behind_after(time)).then(|| feeder.work()));
                }
                compilers.extend(lane.compile_ahead(&firsts, &settings.options, cores));
            }
            drop(sender);
            received.into_iter().for_each(report);
        });
    }
}

impl<'a> Feeder<'a> {
    fn device(&self) -> &Device {
        &self.lane.devices[self.nth_device]
    }

    fn work(self) {
        let (driver, index) = (self.device().reached_through, self.device().index);
        self.queue.join(self.nth_device);
        // A worker that is ready before it takes a case leaves no case waiting for its start.
        let mut worker =
            if self.runner.sanitized { None } else { self.opened(self.runner.worker(driver, Some(index))).ok() };
        // A GPU may refuse a further context, and then the workers that it has do the work.
        if !self.runner.sanitized && worker.is_none() && self.queue.leave(self.nth_device) {
            return;
        }
        let mut last_group = None;
        while let Some(batch) = self.queue.take(self.nth_device, last_group) {
            let done = self.run_batch(&mut worker, &batch);
            self.report_smallest(&mut worker);
            last_group = Some(batch.group);
            self.queue.finish(batch, done);
            worker.take_if(|worker| worker.save_programs().is_err() || worker.has_grown());
        }
        self.runner.idle().extend(worker);
    }

    fn opened(&self, worker: Result<Worker, String>) -> Result<Worker, String> {
        let mut worker = worker?;
        worker.open(self.device())?;
        Ok(worker)
    }

    fn start_worker(&self) -> Result<Worker, String> {
        Worker::start(Role::Run(self.device().reached_through), None)
    }

    fn fresh_worker(&self) -> Result<Worker, String> {
        self.opened(self.start_worker())
    }

    fn timeout(&self, case: &Planned) -> Duration {
        let options = &self.settings.options;
        let (runs, timing) = match &options.bench {
            // Each timing takes at least a few runs, however slow they are.
            Some(bench) => (16, bench.budget.saturating_mul(4)),
            None => (options.repeat.max(1), Duration::ZERO),
        };
        case.timeout.saturating_mul(runs.try_into().unwrap_or(u32::MAX)).saturating_add(timing)
    }

    /// Returns how many cases have been reported. The worker goes back into `kept` if it can run more.
    fn run_batch(&self, kept: &mut Option<Worker>, batch: &Batch) -> usize {
        let cases: Vec<&'a Planned> = batch.items.iter().map(|item| self.lane.cases[item.case]).collect();
        let options = &self.settings.options;
        if self.runner.sanitized {
            self.report(cases[0], sanitize::run(cases[0], self.device(), options, self.timeout(cases[0])));
            return 1;
        }
        let mut worker = match kept.take().map_or_else(|| self.fresh_worker(), Ok) {
            Ok(worker) => worker,
            Err(why) => {
                let error = Outcome::from(Failure::new(Reason::Error, why));
                cases.iter().for_each(|case| self.report(case, error.clone().into()));
                return cases.len();
            }
        };
        worker.run(&cases[0].file, cases.iter().map(|case| case.index).collect(), options);
        for (done, case) in (1..).zip(&cases) {
            let mut observed = worker.outcome(self.timeout(case));
            if worker.is_spent {
                let earlier_cases = worker.cases_run - 1;
                drop(worker);
                let is_rerun = observed.outcome.reason == Some(Reason::Crash) && earlier_cases > 0;
                // Its driver starts while the case is run alone.
                let checker = observed.died_in_kernel.then(|| self.start_worker());
                if is_rerun {
                    observed.lone_rerun = self.run_alone(case, earlier_cases);
                }
                if let Some(Ok(mut worker)) = checker.map(|started| self.opened(started)) {
                    self.check_apart(&mut worker, case, &mut observed.outcome);
                    // It has launched nothing, so the next case is still its first.
                    worker.cases_run = 0;
                    *kept = Some(worker).filter(|worker| !worker.is_spent);
                }
                self.report(case, observed);
                return done;
            }
            self.report(case, observed);
        }
        *kept = Some(worker);
        cases.len()
    }

    /// The checker was lost with the process of a kernel that crashed or hung, just where its finding is most needed.
    fn check_apart(&self, worker: &mut Worker, case: &Planned, outcome: &mut Outcome) {
        let update = crate::snapshot::Update::Nothing;
        let mut options = Options { only_check: true, update, ..self.settings.options.clone() };
        // A whole check of a kernel that hangs would never end.
        if options.checker.unwrap_or(case.file.project.checker) == CheckerMode::Full {
            options.checker = Some(CheckerMode::Sample);
        }
        worker.run(&case.file, vec![case.index], &options);
        let Outcome { checked, unchecked, findings, .. } = worker.outcome(self.timeout(case)).outcome;
        (outcome.checked, outcome.unchecked, outcome.findings) = (checked, unchecked, findings);
    }

    /// Runs a case that crashed after others in a process of its own. `None` means that it crashes there too.
    fn run_alone(&self, case: &Planned, earlier_cases: usize) -> Option<LoneRerun> {
        let Ok(mut worker) = self.fresh_worker() else {
            return Some(LoneRerun { earlier_cases, reason: Some(Reason::Error) });
        };
        let options = Options { update: crate::snapshot::Update::Nothing, ..self.settings.options.clone() };
        worker.run(&case.file, vec![case.index], &options);
        let reason = worker.outcome(self.timeout(case)).outcome.reason;
        (reason != Some(Reason::Crash)).then_some(LoneRerun { earlier_cases, reason })
    }

    fn report(&self, case: &'a Planned, mut observed: Observed) {
        observed.outcome.not_run = self.assignment.not_run(case, self.settings);
        let outcome = settle(case, Some(self.device().label()), observed, self.settings);
        if self.settings.fail_fast && outcome.is_bad() {
            self.queues.iter().for_each(Queue::close);
        }
        let is_searched = outcome.status == Status::Fail && outcome.reason.is_some_and(may_depend_on_size);
        let options = &self.settings.options;
        if is_searched && case.ranged.is_some() && options.bench.is_none() && !options.only_build {
            self.unsearched.borrow_mut().push((case, outcome));
        } else {
            let _ = self.outcomes.send(outcome);
        }
    }

    fn report_smallest(&self, kept: &mut Option<Worker>) {
        for (case, mut outcome) in self.unsearched.take() {
            let reason = outcome.reason;
            self.searches.add_smallest(case, &mut outcome, &mut |smaller| self.fails_too(smaller, reason, kept));
            let _ = self.outcomes.send(outcome);
        }
    }

    /// Whether `smaller` shows a fault of its kernel, or else fails for the `original` reason.
    fn fails_too(&self, smaller: &Planned, original: Option<Reason>, kept: &mut Option<Worker>) -> bool {
        let options = Options { dump: None, pictures: false, ..self.settings.options.clone() };
        let observed = if self.runner.sanitized {
            sanitize::run(smaller, self.device(), &options, self.timeout(smaller))
        } else {
            let Ok(mut worker) = kept.take().map_or_else(|| self.fresh_worker(), Ok) else { return false };
            worker.run(&smaller.file, vec![smaller.index], &options);
            let observed = worker.outcome(self.timeout(smaller));
            *kept = Some(worker).filter(|worker| !worker.is_spent);
            observed
        };
        let Outcome { status, reason, .. } = settle(smaller, Some(self.device().label()), observed, self.settings);
        let has_run = reason.is_some_and(|reason| may_depend_on_size(reason) && reason > Reason::Launch);
        status == Status::Fail && (has_run || reason == original)
    }
}
