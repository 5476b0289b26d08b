//! Finds cases, gives them to worker processes, and hands on their outcomes. It prints nothing.

mod assign;
pub mod discover;
pub mod ownership;
mod plan;
mod process;
mod protocol;
mod queue;
mod sanitize;
mod schedule;
pub mod shard;
mod worker;

pub use plan::{Plan, Planned, Selection};
pub use sanitize::CANNOT as CANNOT_SANITIZE;

use crate::backend::Device;
use crate::data::Api;
use crate::execute;
use crate::snapshot::Update;
use process::{Role, Worker};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};

const ENOUGH_TO_SHARE: usize = 32;

/// Where and how to run cases.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Text in a device's name, or `all`.
    pub device: Option<String>,
    /// Share the cases among all devices of the chosen model.
    pub spread: bool,
    /// The most workers for each device.
    pub jobs: Option<usize>,
    pub fail_fast: bool,
    pub options: execute::Options,
}

impl Default for Settings {
    fn default() -> Self {
        let options = execute::Options { update: Update::from_environment(), ..Default::default() };
        Self { device: None, spread: false, jobs: None, fail_fast: false, options }
    }
}

/// The workers and what is known of the devices. Workers stay warm from one run to the next, until this is dropped.
#[derive(Default)]
pub struct Runner {
    sanitized: bool,
    idle: Mutex<Vec<Worker>>,
    /// By API: how many cases have been seen to need it.
    wanted: [AtomicUsize; 2],
    devices: [OnceLock<Result<Vec<Device>, String>>; 2],
}

impl Runner {
    pub fn new(sanitized: bool) -> Self {
        Self { sanitized, ..Self::default() }
    }

    /// Loads the cases, and starts each API as soon as one of them is seen to need it.
    pub fn plan(&self, selection: &Selection) -> Result<Plan, String> {
        Plan::load(selection, &|api| self.warm(api))
    }

    /// Notes that a case needs the API. For the first it starts a worker without waiting for it, and on OpenCL, which
    /// builds in its workers, another once there are enough to share.
    pub fn warm(&self, api: Api) {
        let earlier = self.wanted[api as usize].fetch_add(1, Ordering::Relaxed);
        if !self.sanitized && (earlier == 0 || (earlier == ENOUGH_TO_SHARE && api == Api::OpenCl)) {
            let worker = Worker::start(Role::Run(api), None);
            self.idle().extend(worker);
        }
    }

    /// An error says what is missing and how to install it.
    pub fn devices(&self, api: Api) -> Result<&[Device], &str> {
        let ask = || {
            if self.sanitized {
                return sanitize::devices(api);
            }
            let mut worker = self.worker(api, None)?;
            let devices = worker.devices()?;
            self.idle().push(worker);
            Ok(devices)
        };
        self.devices[api as usize].get_or_init(ask).as_deref().map_err(String::as_str)
    }

    fn idle(&self) -> std::sync::MutexGuard<'_, Vec<Worker>> {
        self.idle.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    /// A warm worker that can serve `device`, or else a new one.
    fn worker(&self, api: Api, device: Option<usize>) -> Result<Worker, String> {
        let mut idle = self.idle();
        let serves =
            |worker: &Worker| worker.role == Role::Run(api) && (worker.device.is_none() || worker.device == device);
        let warm = idle.iter().position(serves).map(|at| idle.remove(at));
        drop(idle);
        warm.map_or_else(|| Worker::start(Role::Run(api), None), Ok)
    }
}
