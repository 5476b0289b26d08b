//! What happens around `clEnqueueNDRangeKernel`.

use super::driver::{Driver, Handle, Info, Kind, Owned, QUEUE_DEVICE};
use super::memory::{self, Region};
use super::objects::KERNELS;
use super::{arguments, deferred, program};
use crate::recorder::{Recorder, Result, attempt, guarded, skip};
use crate::sample::{Draft, Sample, Save};
use crate::select::Shape;
use crate::shared::launch::Geometry;
use crate::sync::{Pass, Turn, lock};

const QUEUE_CONTEXT: u32 = 0x1090;
const KERNEL_NAME: u32 = 0x1190;

/// A launch as the program asked for it.
pub struct Request<'a> {
    pub driver: Driver,
    pub queue: Handle,
    pub kernel: Handle,
    /// Global size, local size and offset, each empty if it was not given.
    pub sizes: [&'a [usize]; 3],
    pub after: &'a [Handle],
    /// Enqueues the kernel after the given events.
    pub enqueue: &'a dyn Fn(&[Handle], &mut Handle) -> i32,
}

/// A launch that is ready to have its memory read.
pub struct Plan {
    pub draft: Draft,
    pub regions: Vec<Region>,
    pub context: Handle,
    pub device: Handle,
}

/// The event of a launch that was enqueued, or the driver's error.
pub type Enqueued = std::result::Result<Owned, i32>;

impl Request<'_> {
    /// Records the launch if it is selected. Otherwise, or if that cannot be done, `forward` makes the program's call.
    pub fn run(&self, event: *mut Handle, forward: impl FnOnce() -> i32) -> i32 {
        match guarded(|recorder| self.select(recorder)).flatten().and_then(|frame| self.record(frame)) {
            None => {
                let _pass = Pass::take();
                forward()
            }
            Some(Err(code)) => code,
            Some(Ok(ours)) => {
                // SAFETY: the program passes null, or a place for the event.
                if let Some(theirs) = unsafe { event.as_mut() } {
                    *theirs = ours.handle;
                    std::mem::forget(ours);
                } else {
                    deferred::release_stand_in(ours.handle);
                }
                0
            }
        }
    }

    fn name(&self) -> String {
        self.driver.text(Info::Kernel, self.kernel, KERNEL_NAME).unwrap_or_default()
    }

    fn select(&self, recorder: &Recorder) -> Option<u64> {
        let known = lock(&KERNELS).get(self.kernel).map(|k| (k.id, k.builds.last().map_or(0, |build| build.identity)));
        let (id, code) = known?;
        let id = id.unwrap_or_else(|| {
            let id = recorder.kernel(&[&self.name()], code);
            lock(&KERNELS).get(self.kernel).into_iter().for_each(|kernel| kernel.id = Some(id));
            id
        });
        // An offset moves a launch but does not reshape it.
        let mut shape = Shape::default();
        for (slots, sizes) in shape.chunks_mut(3).zip(&self.sizes[..2]) {
            slots.iter_mut().zip(*sizes).for_each(|(slot, &size)| *slot = size as u64);
        }
        recorder.selector().admit(&recorder.settings, id, &shape)
    }

    /// `None` if the kernel has not been enqueued.
    fn record(&self, frame: u64) -> Option<Enqueued> {
        let name = guarded(|_| self.name())?;
        let plan = attempt(&name, |recorder| self.plan(recorder, &name, frame))?;
        let _turn = Turn::take()?;
        if deferred::program_holds_up_queues() {
            return deferred::record(self, &name, plan);
        }
        let Self { driver, queue, .. } = *self;
        let sample = attempt(&name, |recorder| {
            earlier_work(driver.wait(self.after))?;
            earlier_work(driver.finish(queue))?;
            plan.draft.save_inputs(recorder, memory::saver(driver, queue, &plan.regions))
        })?;
        let enqueued = self.enqueue_after(&name, self.after);
        if let Ok(event) = &enqueued {
            attempt(&name, |_| {
                conclude(sample, driver.wait(&[event.handle]), memory::saver(driver, queue, &plan.regions))
            });
        }
        Some(enqueued)
    }

    fn plan(&self, recorder: &Recorder, name: &str, frame: u64) -> Result<Plan> {
        const DEVICE_NAME: u32 = 0x102B;
        const DRIVER_VERSION: u32 = 0x102D;
        let driver = self.driver;
        let kernel = lock(&KERNELS).get(self.kernel).cloned().unwrap_or_default();
        let device = driver.get(Info::Queue, self.queue, QUEUE_DEVICE)?;
        let [outer, inner, offset] = self.sizes.map(|sizes| sizes.iter().map(|&size| size as u64).collect());
        let (code, files) = program::code(driver, kernel.program, &kernel.builds, device)?;
        let mut draft =
            Draft::new(name, name, frame, Geometry { outer, inner, offset, ..Geometry::default() }, code, files);
        draft.launch.device = driver.text(Info::Device, device, DEVICE_NAME)?;
        draft.launch.driver = driver.text(Info::Device, device, DRIVER_VERSION)?;
        let regions = arguments::describe(driver, self.kernel, &kernel, &mut draft)?;
        draft.check_size(recorder)?;
        Ok(Plan { draft, regions, context: driver.get(Info::Queue, self.queue, QUEUE_CONTEXT)?, device })
    }

    pub fn enqueue_after(&self, name: &str, after: &[Handle]) -> Enqueued {
        let mut event = 0;
        match (self.enqueue)(after, &mut event) {
            0 => Ok(self.driver.own(Kind::Event, event)),
            code => {
                attempt(name, |_| skip::<()>(format!("the driver refused to launch it, with error {code}")));
                Err(code)
            }
        }
    }
}

pub fn earlier_work(status: i32) -> Result<()> {
    if status == 0 { Ok(()) } else { skip(format!("work that it waits for failed with error {status}")) }
}

pub fn conclude(sample: Sample, status: i32, save: impl Save) -> Result<()> {
    if status == 0 { sample.completed(save) } else { sample.faulted(format!("OpenCL error {status}")) }
}
