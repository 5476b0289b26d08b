//! Runs an assignment: a thread for each worker process, which replaces it when it dies, hangs or is damaged.

use super::assign::{Assignment, Lane};
use super::process::{Role, Worker};
use super::protocol::{Request, is_damaging};
use super::queue::{Batch, Item, Queue};
use super::{Planned, Runner, Settings, sanitize};
use crate::backend::Device;
use crate::data::Api;
use crate::execute::Options;
use crate::outcome::{Failure, Outcome, Reason, Status};
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

/// Enough cases that a request's cost is shared, and few enough that other workers can take over the rest.
const BATCH: usize = 16;

/// One worker's view of a lane.
struct Slot<'a> {
    runner: &'a Runner,
    lane: &'a Lane<'a>,
    queue: &'a Queue,
    /// The queues that a failure closes.
    stops: &'a [Queue],
    /// Its device's place in the lane.
    nth: usize,
    options: &'a Options,
    outcomes: Sender<Outcome>,
}

impl Runner {
    /// Gives `report` every outcome, as it comes.
    pub fn run(&self, assignment: &Assignment, settings: &Settings, report: &mut dyn FnMut(Outcome)) {
        assignment.settled.iter().cloned().for_each(&mut *report);
        if settings.fail_fast && assignment.settled.iter().any(Outcome::is_bad) {
            return;
        }
        let options = Options { run: fastrand::u64(..), sanitized: self.sanitized, ..settings.options.clone() };
        // Nothing else may use the machine while a case is timed.
        let at_once = if options.bench.is_some() { 1 } else { assignment.lanes.len().max(1) };
        for lanes in assignment.lanes.chunks(at_once) {
            let batch = if settings.fail_fast || self.sanitized { 1 } else { BATCH };
            let queues: Vec<Queue> = lanes.iter().map(|lane| lane.queue(batch)).collect();
            let stops = if settings.fail_fast { &queues[..] } else { &[] };
            let mut compilers = Vec::new();
            std::thread::scope(|scope| {
                let (outcomes, received) = channel();
                for (lane, queue) in lanes.iter().zip(&queues) {
                    let firsts = queue.firsts();
                    for nth in (0..lane.workers(settings, firsts.len())).map(|worker| worker % lane.devices.len()) {
                        let slot = Slot {
                            runner: self,
                            lane,
                            queue,
                            stops,
                            nth,
                            options: &options,
                            outcomes: outcomes.clone(),
                        };
                        scope.spawn(move || slot.work());
                    }
                    compilers.extend(lane.compile_ahead(&firsts, &options));
                }
                drop(outcomes);
                received.into_iter().for_each(&mut *report);
            });
        }
    }
}

impl Lane<'_> {
    fn queue(&self, batch: usize) -> Queue {
        let device = self.devices[0];
        let item = |(case, planned): (usize, &&Planned)| {
            let build =
                planned.builds.iter().find(|build| build.api == device.api).expect("it was assigned by its builds");
            Item { case, program: build.program, file: Arc::as_ptr(&planned.file) as usize, bytes: build.device_bytes }
        };
        // A CPU's memory also holds what the workers compute, and a GPU's their contexts.
        let memory = if device.is_gpu { device.memory / 10 * 9 } else { device.memory / 2 };
        Queue::new(self.cases.iter().enumerate().map(item), self.devices.len(), memory, batch)
    }

    fn workers(&self, settings: &Settings, programs: usize) -> usize {
        let (device, cases) = (self.devices[0], self.cases.len());
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let useful = match (settings.jobs, device.api) {
            _ if settings.options.bench.is_some() => return 1,
            (Some(jobs), _) => jobs,
            // A context takes a third of a second, and CUDA programs are compiled elsewhere.
            (None, Api::Cuda) if !settings.options.sanitized => (1 + cases / 1000).min(4),
            (None, _) if device.is_gpu => programs.min(4),
            (None, _) => programs.max(cases / (2 * BATCH)).min(cores),
        };
        (useful.min(settings.jobs.unwrap_or(cores)) * self.devices.len()).min(cases)
    }

    /// Starts NVRTC on all cores. It has a process of its own, so that a compiler that dies takes no case with it.
    fn compile_ahead(&self, firsts: &[usize], options: &Options) -> Option<Worker> {
        let device = self.devices[0];
        if device.api != Api::Cuda || firsts.len() < 2 || options.bench.is_some() {
            return None;
        }
        let cases: Vec<&Planned> = firsts.iter().map(|&case| self.cases[case]).collect();
        let of_file = |cases: &[&Planned]| (cases[0].file.clone(), cases.iter().map(|case| case.index).collect());
        let files = cases.chunk_by(|a, b| Arc::ptr_eq(&a.file, &b.file)).map(of_file).collect();
        let worker = Worker::start(Role::Compile, None).ok()?;
        worker.send(&Request::Compile { device: device.clone(), run: options.run, files });
        Some(worker)
    }
}

impl Slot<'_> {
    fn device(&self) -> &Device {
        self.lane.devices[self.nth]
    }

    fn work(self) {
        let (api, index) = (self.device().api, self.device().index);
        // A worker that is ready before it takes a case leaves no case waiting for its start.
        let mut worker =
            (!self.runner.sanitized).then(|| self.opened(self.runner.worker(api, Some(index))).ok()).flatten();
        let mut last = None;
        while let Some(batch) = self.queue.take(self.nth, last) {
            let done = self.run_batch(&mut worker, &batch);
            last = Some(batch.group);
            self.queue.finish(batch, done);
            worker = worker.and_then(|mut worker| (worker.tidy().is_ok() && !worker.has_grown()).then_some(worker));
        }
        self.runner.idle().extend(worker);
    }

    fn opened(&self, worker: Result<Worker, String>) -> Result<Worker, String> {
        worker.and_then(|mut worker| worker.open(self.device().index).map(|()| worker))
    }

    fn fresh_worker(&self) -> Result<Worker, String> {
        self.opened(Worker::start(Role::Run(self.device().api), None))
    }

    fn timeout(&self, case: &Planned) -> Duration {
        // Each timing takes at least a few runs, however slow they are.
        let runs = self.options.bench.as_ref().map_or(self.options.repeat.max(1), |_| 16);
        let timing = self.options.bench.as_ref().map_or(Duration::ZERO, |bench| bench.budget.saturating_mul(4));
        case.timeout.saturating_mul(runs.try_into().unwrap_or(u32::MAX)).saturating_add(timing)
    }

    /// Returns how many cases have been reported.
    fn run_batch(&self, kept: &mut Option<Worker>, batch: &Batch) -> usize {
        let cases: Vec<&Planned> = batch.items.iter().map(|item| self.lane.cases[item.case]).collect();
        if self.runner.sanitized {
            self.report(cases[0], sanitize::run(cases[0], self.device(), self.options, self.timeout(cases[0])));
            return 1;
        }
        let mut worker = match kept.take().map_or_else(|| self.fresh_worker(), Ok) {
            Ok(worker) => worker,
            Err(why) => {
                cases.iter().for_each(|case| self.send(case, Failure::new(Reason::Launch, why.clone()).into()));
                return cases.len();
            }
        };
        worker.run(&cases[0].file, cases.iter().map(|case| case.index).collect(), self.options);
        for (done, case) in (1..).zip(&cases) {
            let outcome = worker.outcome(self.timeout(case));
            if is_damaging(&outcome) {
                let earlier = worker.cases_run - 1;
                drop(worker);
                match outcome.reason {
                    Some(Reason::Crash) if earlier > 0 => self.run_alone(case, outcome, earlier),
                    _ => self.report(case, outcome),
                }
                return done;
            }
            self.report(case, outcome);
        }
        *kept = Some(worker);
        cases.len()
    }

    /// Tells whether the case itself did the damage, or one of the `earlier` cases in its worker.
    fn run_alone(&self, case: &Planned, mut crash: Outcome, earlier: usize) {
        let options = Options { update: crate::snapshot::Update::Nothing, ..self.options.clone() };
        let again = self.fresh_worker().map(|mut worker| {
            worker.run(&case.file, vec![case.index], &options);
            worker.outcome(self.timeout(case))
        });
        match again {
            Ok(again) if again.reason != Some(Reason::Crash) => {
                let alone = again.reason.map_or("does not fail".into(), |reason| format!("fails as `{reason}`"));
                crash.message += &format!(
                    "\nRun alone, it {alone}. Either the fault comes and goes, or one of the {earlier} cases \
                     before it in that process wrote far out of bounds; `--sanitize` can tell."
                );
                // Not even an `xfail` excuses what may be another case's fault.
                self.send(case, crash);
            }
            _ => self.report(case, crash),
        }
    }

    fn report(&self, case: &Planned, outcome: Outcome) {
        self.send(case, under_xfail(case, &self.device().label(), outcome));
    }

    fn send(&self, case: &Planned, outcome: Outcome) {
        self.stops.iter().filter(|_| outcome.is_bad()).for_each(Queue::close);
        let _ = self.outcomes.send(case.label(outcome, Some(self.device().label())));
    }
}

fn under_xfail(case: &Planned, device: &str, outcome: Outcome) -> Outcome {
    match (outcome.status, outcome.reason) {
        (Status::Pass, _) if let Some(xfail) = case.xfail.iter().find(|xfail| xfail.applies_to(device)) => {
            let message = format!("it passes, but has an `xfail` ({}); remove that if it is mended", xfail.why);
            Outcome { status: Status::Fail, reason: Some(Reason::UnexpectedPass), message, timing: None, ..outcome }
        }
        (Status::Fail, Some(reason))
            if let Some(xfail) = case.xfail.iter().find(|xfail| xfail.excuses(device, reason)) =>
        {
            Outcome { status: Status::Xfail, message: format!("{}\n{}", xfail.why, outcome.message), ..outcome }
        }
        _ => outcome,
    }
}
