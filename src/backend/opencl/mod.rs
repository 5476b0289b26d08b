//! OpenCL, through opencl3.
#![allow(unsafe_code)]

mod compiler;
mod device;
mod launch;
mod memory;
mod probe;
mod program;
mod signature;
mod spirv;

pub use device::devices;

use super::programs::Recent;
use super::{Allocation, Backend, Device, Entry, Fill, Visit};
use crate::compile::Unit;
use crate::manifest::Case;
use crate::manifest::case::{Arg, Launch};
use crate::outcome::{Failure, Reason, Stop};
use memory::Memories;
use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue};
use opencl3::context::Context;
use opencl3::error_codes::ClError;
use opencl3::event::Event;
use program::Built;
use std::ops::Range;
use std::rc::Rc;

/// The name of its platform.
pub const POCL: &str = "Portable Computing Language";

/// A context with its one in-order queue.
struct Link {
    queue: CommandQueue,
    context: Context,
    device: opencl3::device::Device,
    info: Device,
    /// PoCL differs from other drivers in what is cheap, which the code notes where it matters.
    is_pocl: bool,
}

pub struct OpenCl {
    link: Rc<Link>,
    programs: Recent<Built>,
    memories: Memories,
}

fn cannot(what: &str) -> impl Fn(ClError) -> Stop {
    move |error| Failure::new(Reason::Launch, format!("cannot {what}: {error}")).into()
}

/// An error that shows only once the launches were accepted is the kernel's doing.
fn faulted(error: ClError) -> Stop {
    Failure::new(Reason::Crash, format!("the kernel faulted: {error} ({})", error.0)).into()
}

fn nanoseconds(event: &Event) -> Result<f64, Stop> {
    let times = event.profiling_command_end().and_then(|end| Ok(end.saturating_sub(event.profiling_command_start()?)));
    times.map(|time| time as f64).map_err(cannot("read the device's timer"))
}

impl OpenCl {
    pub fn open(info: &Device) -> Result<Self, Stop> {
        let found = device::all().ok().and_then(|all| all.into_iter().nth(info.index));
        let (_, device) = found.ok_or_else(|| Failure::new(Reason::Launch, "the device has gone"))?;
        let context = Context::from_device(&device).map_err(cannot("make a context"))?;
        let queue =
            CommandQueue::create_default(&context, CL_QUEUE_PROFILING_ENABLE).map_err(cannot("make a queue"))?;
        let is_pocl = info.platform == POCL;
        let link = Rc::new(Link { queue, context, device, info: info.clone(), is_pocl });
        Ok(Self { memories: Memories::new(link.clone()), link, programs: Recent::new() })
    }
}

impl Backend for OpenCl {
    fn build(&mut self, case: &Case, run: u64) -> Result<(), Stop> {
        let unit = Unit::read(&case.kernel, run)?;
        let Device { name, platform, driver, .. } = &self.link.info;
        // These settings change what the driver compiles without showing in any version.
        let settings =
            ["POCL_EXTRA_BUILD_FLAGS", "POCL_WORK_GROUP_METHOD", "POCL_KERNELLIB_NAME"].map(std::env::var_os);
        let key = unit.key((name, platform, driver, settings, unit.headers.may_be_incomplete.then_some(run)));
        self.programs.select(key, || Built::new(&self.link, &case.kernel, unit, key, run))
    }

    fn entry(&mut self, name: &str) -> Result<Rc<Entry>, Stop> {
        self.programs.current().kernel(&self.link, name).map(|(_, entry)| entry.clone())
    }

    fn allocate(&mut self, allocation: Allocation) -> Result<(), Stop> {
        self.memories.allocate(allocation)
    }

    fn window(&self) -> usize {
        self.memories.window()
    }

    fn write(&mut self, memory: usize, windows: &[Range<usize>], fill: Fill) -> Result<(), Stop> {
        windows.iter().try_for_each(|window| self.memories.write(memory, window, fill))
    }

    fn read(&mut self, memory: usize, windows: &[Range<usize>], visit: Visit) -> Result<(), Stop> {
        windows.iter().try_for_each(|window| self.memories.read(memory, window, visit))
    }

    fn copy(&mut self, from: usize, to: usize, len: usize) -> Result<f64, Stop> {
        nanoseconds(&self.memories.copy(from, to, len)?)
    }

    fn run(&mut self, _: &[(String, Arg)], launches: &[Launch], timed: bool) -> Result<f64, Stop> {
        self.programs.current().reset_variables(&self.link)?;
        self.memories.hand_to_device()?;
        let mut events = Vec::new();
        let enqueued = launches.iter().try_for_each(|launch| {
            let (kernel, entry) = self.programs.current().kernel(&self.link, &launch.entry)?;
            launch::enqueue(&self.link, kernel, entry, &mut self.memories, launch, timed.then_some(&mut events))
        });
        // Asking for the memories back before waiting saves a round trip for each.
        let mapped = if timed { Ok(()) } else { self.memories.hand_to_host() };
        self.link.queue.finish().map_err(faulted)?;
        enqueued.and(mapped)?;
        events.iter().map(nanoseconds).sum()
    }

    fn release(&mut self) {
        self.memories.release();
    }

    fn has_unsaved_programs(&self) -> bool {
        self.programs.all().any(|program| program.wants_saving(&self.link))
    }

    fn save_programs(&mut self) {
        self.programs.all_mut().filter(|program| program.wants_saving(&self.link)).for_each(Built::save);
    }
}
