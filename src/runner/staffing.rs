//! How a lane is worked: its queue, how many workers it gets, and the processes that compile for it.

use super::assign::Lane;
use super::process::Worker;
use super::protocol::{Compilation, Request, Role};
use super::queue::{Item, Queue};
use super::{Planned, Settings};
use crate::backend::Driver;
use crate::execute::Options;
use std::sync::Arc;
use std::time::Duration;

/// Enough cases that a request's cost is shared, and few enough that other workers can take over the rest.
const BATCH: usize = 16;
/// Each context takes some of a GPU's memory, and they share its time.
const MOST_CONTEXTS: usize = 4;
/// About what it takes to start CUDA and make a context.
pub const CUDA_START: Duration = Duration::from_millis(200);
/// Each takes time to start, even if the cache leaves it nothing to do.
const MOST_COMPILERS: usize = 32;

impl Lane<'_> {
    pub fn queue(&self, settings: &Settings) -> Queue {
        let batch = if settings.fail_fast || settings.options.sanitized { 1 } else { BATCH };
        let device = &self.devices[0];
        let item = |(case, planned): (usize, &&Planned)| {
            let build = planned.build(device.api);
            Item { case, program: build.program, file: Arc::as_ptr(&planned.file) as usize, bytes: build.device_bytes }
        };
        // A CPU's memory also holds what the workers compute, and a GPU's their contexts.
        let memory = if device.is_gpu { device.memory / 10 * 9 } else { device.memory / 2 };
        Queue::new(self.cases.iter().enumerate().map(item), self.devices.len(), memory, batch)
    }

    /// Which of these cases has the source file that was saved last.
    pub fn last_edited(&self, cases: &[usize]) -> Option<usize> {
        let saved = |case: usize| {
            let files = &self.cases[case].build(self.devices[0].api).files;
            files.iter().filter_map(|file| file.metadata().ok()?.modified().ok()).max()
        };
        cases.iter().enumerate().filter_map(|(nth, &case)| Some((saved(case)?, nth))).max().map(|(_, nth)| nth)
    }

    /// How many workers to start, for all of its devices together.
    pub fn workers(&self, settings: &Settings, programs: usize, cores: usize) -> usize {
        let (device, cases) = (&self.devices[0], self.cases.len());
        let useful = match (settings.jobs, device.reached_through) {
            _ if settings.options.bench.is_some() => return 1,
            (Some(jobs), _) => jobs,
            // A context is slow to make, and CUDA programs are compiled elsewhere.
            (None, Driver::Cuda) if !settings.options.sanitized => (1 + cases / 1000).min(MOST_CONTEXTS),
            (None, _) if device.is_gpu => programs.min(MOST_CONTEXTS),
            (None, _) => programs.max(cases / (2 * BATCH)).min(cores),
        };
        (useful.min(settings.jobs.unwrap_or(cores)) * self.devices.len()).min(cases)
    }

    /// How many more workers may join, one by one, if builds, checks or crashes hold the others up.
    pub fn reserves(&self, settings: &Settings, workers: usize, cores: usize) -> usize {
        let device = &self.devices[0];
        let is_free = settings.jobs.is_none() && settings.options.bench.is_none();
        // Each worker would import PyTorch anew, and its context takes memory that a large case may need.
        let is_heavy = |case: &&Planned| case.calls_python || case.build(device.api).device_bytes > device.memory / 4;
        if !is_free || device.reached_through != Driver::Cuda || self.cases.iter().any(is_heavy) {
            return 0;
        }
        (self.cases.len() / BATCH).min(MOST_CONTEXTS).min(cores).saturating_sub(workers)
    }

    /// Compiles for a GPU on all cores. Each gets a process: NVRTC's threads wait for one another, and a compiler that
    /// dies must take no case with it.
    pub fn compile_ahead(&self, firsts: &[usize], options: &Options, cores: usize) -> Vec<Worker> {
        let device = &self.devices[0];
        if device.reached_through != Driver::Cuda || options.bench.is_some() {
            return Vec::new();
        }
        // In order, since that is how they will be needed.
        let builds =
            firsts.iter().flat_map(|&case| [false, true].map(|is_for_checker| (self.cases[case], is_for_checker)));
        let compilers = cores.min(2 * firsts.len()).min(MOST_COMPILERS);
        let start = |nth: usize| {
            let mut last_file = None;
            let compilation = |(case, is_for_checker): (&Planned, bool)| {
                let is_known = last_file.replace(Arc::as_ptr(&case.file)) == Some(Arc::as_ptr(&case.file));
                Compilation { file: (!is_known).then(|| case.file.clone()), case: case.index, is_for_checker }
            };
            let builds = builds.clone().skip(nth).step_by(compilers).map(compilation).collect();
            let worker = Worker::start(Role::Compile, None).ok()?;
            worker.send(&Request::Compile { device: device.clone(), options: options.clone(), builds });
            Some(worker)
        };
        (0..compilers).filter_map(start).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::Api;
    use crate::runner::assign::tests::device;
    use crate::runner::plan::tests::planned;

    #[test]
    fn workers_follow_the_programs_the_cases_and_the_cores() {
        let case = planned("[kernel]\nopencl = 'a'\nbuild = 'succeeds'");
        let (cpu, gpu, cuda) = ((Api::OpenCl, false), (Api::OpenCl, true), (Api::Cuda, true));
        // The kind of device and how many, the cases, the programs and `--jobs`; then the workers on 8 cores.
        let rows = [
            ("one program needs one worker", cpu, 1, 20, 1, None, 1),
            ("programs are built side by side", cpu, 1, 20, 5, None, 5),
            ("many cases of one program are shared", cpu, 1, 100, 1, None, 3),
            ("the cores are the limit", cpu, 1, 9000, 50, None, 8),
            ("a GPU gets few contexts", gpu, 1, 9000, 50, None, 4),
            ("CUDA compiles elsewhere", cuda, 1, 500, 50, None, 1),
            ("each twin gets its own", cuda, 3, 500, 50, None, 3),
            ("--jobs may pass the cores", cpu, 1, 100, 1, Some(12), 12),
            ("no worker is without a case", cpu, 1, 2, 1, Some(12), 2),
        ];
        for (behaviour, (api, is_gpu), twins, cases, programs, jobs, want) in rows {
            let devices = (0..twins).map(|index| device(api, index, "any", index, is_gpu)).collect();
            let lane = Lane { devices, cases: vec![&case; cases] };
            assert_eq!(lane.workers(&Settings { jobs, ..Settings::default() }, programs, 8), want, "{behaviour}");
        }
    }

    #[test]
    fn only_many_light_cuda_cases_get_reserves() {
        // The API, the cases, the bytes of each and `--jobs`; then the reserves beside one worker.
        let rows = [
            (Api::Cuda, 500, 1, None, 3),
            (Api::Cuda, 40, 1, None, 1),
            (Api::Cuda, 20, 1, None, 0),
            (Api::Cuda, 500, 1 << 29, None, 0),
            (Api::Cuda, 500, 1, Some(1), 0),
            (Api::OpenCl, 500, 1, None, 0),
        ];
        for (api, cases, bytes, jobs, want) in rows {
            let mut case = planned("[kernel]\nopencl = 'a'\ncuda = 'b'\nbuild = 'succeeds'");
            case.builds.iter_mut().for_each(|build| build.device_bytes = bytes);
            let lane = Lane { devices: vec![device(api, 0, "any", 0, true)], cases: vec![&case; cases] };
            assert_eq!(lane.reserves(&Settings { jobs, ..Settings::default() }, 1, 8), want, "{api} {cases} {bytes}");
        }
    }
}
