//! Finds cases, gives them to worker processes, and hands on their outcomes. It prints nothing.
//!
//! A case goes through [`discover`], [`plan`], [`assign`], [`schedule`] (with [`staffing`] and [`queue`]), a [`worker`] and [`settle`].

mod assign;
pub mod discover;
mod host;
mod ids;
pub mod ownership;
mod plan;
mod process;
mod protocol;
mod queue;
mod sanitize;
mod schedule;
mod settle;
pub mod shard;
mod smallest;
mod staffing;
mod worker;

pub use assign::Assignment;
pub use host::Order;
pub use ids::possible_files;
pub use plan::{Plan, Planned, Selection};
pub use settle::deny;

use crate::backend::{Device, Driver, Unavailable, engine};
use crate::data::Api;
use crate::execute;
use crate::manifest::Denial;
use crate::snapshot::Update;
use process::Worker;
use protocol::Role;
use serde::{Deserialize, Serialize};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

/// With this many OpenCL cases, a second worker pays for its start.
const ENOUGH_TO_SHARE: usize = 32;

/// Where and how to run cases.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// Text in a device's name, or `all`.
    pub device: Option<String>,
    /// What the engine poses as, such as 80 for `sm_80`.
    pub architecture: Option<u32>,
    /// Share the cases among all devices of the chosen model.
    pub spread: bool,
    /// The most workers for each device.
    pub jobs: Option<usize>,
    pub fail_fast: bool,
    /// What fails a case, besides what its project denies.
    pub deny: Vec<Denial>,
    /// Present if several calls count as one run, within which no file is taken to change.
    pub run: Option<u64>,
    pub options: execute::Options,
}

impl Default for Settings {
    fn default() -> Self {
        let options = execute::Options { update: Update::from_environment(), ..Default::default() };
        Self {
            device: None,
            architecture: None,
            spread: false,
            jobs: None,
            fail_fast: false,
            deny: Vec::new(),
            run: None,
            options,
        }
    }
}

/// The workers and what is known of the devices. Workers stay warm from one run to the next, until this is dropped.
#[derive(Default)]
pub struct Runner {
    sanitized: bool,
    idle: Mutex<Vec<Worker>>,
    /// By API: how many cases have been seen to need it.
    cases_seen: [AtomicUsize; 2],
    devices: [OnceLock<Result<Vec<Device>, Unavailable>>; 2],
    /// The device that Oclgrind simulates.
    simulator: OnceLock<Result<Device, Unavailable>>,
}

impl Runner {
    pub fn new(sanitized: bool) -> Self {
        Self { sanitized, ..Self::default() }
    }

    /// Loads the cases, and starts each API as soon as one of them is seen to need it.
    pub fn plan(&self, selection: &Selection) -> Result<Plan, discover::Error> {
        Plan::load(selection, &|api| self.warm(api))
    }

    /// Notes that a case needs the API. The first such case starts a worker, without waiting for it.
    pub fn warm(&self, api: Api) {
        let earlier = self.cases_seen[api as usize].fetch_add(1, Ordering::Relaxed);
        // OpenCL builds in its workers, so a second one helps early.
        let needs_second = earlier == ENOUGH_TO_SHARE && api == Api::OpenCl && !self.sanitized;
        if earlier == 0 || needs_second {
            // If it does not start, whoever needs it tries again and reports why.
            let worker = Worker::start(Role::Run(Driver::of(api)), None);
            self.idle().extend(worker);
        }
    }

    /// The API's devices. CUDA's end with the engine, unless its driver is installed and has no GPU to offer.
    pub fn devices(&self, api: Api) -> Result<&[Device], &Unavailable> {
        let ask_a_worker = || {
            let mut worker = self.worker(Driver::of(api), None).map_err(Unavailable::Broken)?;
            let mut devices = worker.devices()?;
            devices.extend((api == Api::Cuda).then(engine::device));
            self.idle().push(worker);
            Ok(devices)
        };
        self.devices[api as usize].get_or_init(ask_a_worker).as_deref()
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Worker>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A warm worker that can serve `device`, or else a new one.
    fn worker(&self, driver: Driver, device: Option<usize>) -> Result<Worker, String> {
        let serves =
            |worker: &Worker| worker.role == Role::Run(driver) && (worker.device.is_none() || worker.device == device);
        let mut idle = self.idle();
        if let Some(at) = idle.iter().position(serves) {
            return Ok(idle.remove(at));
        }
        drop(idle);
        Worker::start(Role::Run(driver), None)
    }
}
