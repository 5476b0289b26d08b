//! Recording a launch without waiting for it.
//!
//! While the program has a user event unset or a callback to come, its queues may be waiting for the very thread that
//! is launching. So copies of the memory are enqueued on both sides of the kernel, and another thread saves them.

use super::driver::{Driver, Handle, Info, Kind, Owned, check};
use super::launch::{self, Enqueued, Plan, Request};
use super::memory::{self, Region};
use super::objects::Counted;
use crate::recorder::{Recorder, Result, attempt, skip};
use crate::sample::{Draft, Save};
use crate::stage::Stage;
use crate::sync::{Set, lock, set};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

pub static UNSET_USER_EVENTS: Mutex<Set<Handle>> = Mutex::new(set());
pub static CALLBACKS_TO_COME: AtomicUsize = AtomicUsize::new(0);

/// The markers that the program got for its launches, each with the kernel's own event.
static STAND_INS: Mutex<Counted<Owned>> = Mutex::new(Counted::new());
static ANY_STAND_IN: AtomicBool = AtomicBool::new(false);

pub fn program_holds_up_queues() -> bool {
    CALLBACKS_TO_COME.load(SeqCst) > 0 || !lock(&UNSET_USER_EVENTS).is_empty()
}

/// The event to ask for a command's type and times.
pub fn behind_stand_in(event: Handle) -> Handle {
    if ANY_STAND_IN.load(SeqCst) { lock(&STAND_INS).get(event).map_or(event, |kernel| kernel.handle) } else { event }
}

pub fn retain_stand_in(event: Handle) {
    if ANY_STAND_IN.load(SeqCst) {
        lock(&STAND_INS).retain(event);
    }
}

pub fn release_stand_in(event: Handle) {
    if ANY_STAND_IN.load(SeqCst) {
        let kernel_event = lock(&STAND_INS).release(event);
        drop(kernel_event);
    }
}

/// Holds up the commands that wait for it until it is dropped, so no failure of ours can leave them waiting.
struct Gate(Driver, Owned);

impl Drop for Gate {
    fn drop(&mut self) {
        self.0.complete(&self.1);
    }
}

/// A share of what all waiting launches may take together: each has a thread, and two copies of its memory.
struct Allowance(u64);

static WAITING: Mutex<(usize, u64)> = Mutex::new((0, 0));

impl Allowance {
    fn take(driver: Driver, plan: &Plan) -> Result<Self> {
        const MOST_LAUNCHES: usize = 64;
        const GLOBAL_MEMORY_BYTES: u32 = 0x101F;
        let most_bytes = driver.get::<u64>(Info::Device, plan.device, GLOBAL_MEMORY_BYTES)? / 4;
        let needed = plan.regions.iter().map(|region| 2 * region.range.len() as u64).sum();
        let (launches, bytes) = &mut *lock(&WAITING);
        if *launches == MOST_LAUNCHES || *bytes + needed > most_bytes {
            return skip(format!(
                "while a user event or callback is pending, at most {MOST_LAUNCHES} launches are held, in copies that \
                 take at most a quarter of the device's memory"
            ));
        }
        (*launches, *bytes) = (*launches + 1, *bytes + needed);
        Ok(Self(needed))
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        let (launches, bytes) = &mut *lock(&WAITING);
        (*launches, *bytes) = (*launches - 1, *bytes - self.0);
    }
}

/// A copy of each region, with the event of making it.
struct Copies(Vec<(Owned, Owned)>);

impl Copies {
    fn enqueue(request: &Request, regions: &[Region], after: &[Handle]) -> Result<Self> {
        regions.iter().map(|region| region.copy(request.driver, request.queue, after)).collect::<Result<_>>().map(Self)
    }

    fn events_and(&self, others: &[Handle]) -> Vec<Handle> {
        self.0.iter().map(|(_, event)| event.handle).chain(others.iter().copied()).collect()
    }

    fn saver(&self, driver: Driver, queue: &Owned) -> impl Save {
        move |index: usize, len, stage: &Stage| memory::save(driver, queue.handle, &self.0[index].0, 0, len, stage)
    }
}

/// What the saving thread needs. Its gates open in the order of the fields.
struct Saving {
    /// Keeps the kernel from running, and perhaps killing the process, until its inputs are on disk.
    start: Gate,
    /// Keeps the program from going on, and perhaps exiting, until the outputs are.
    _end: Gate,
    driver: Driver,
    queue: Owned,
    draft: Draft,
    inputs: Copies,
    kernel: Owned,
    outputs: Copies,
    _allowance: Allowance,
}

/// `None` if the kernel has not been enqueued.
pub fn record(request: &Request, name: &str, plan: Plan) -> Option<Enqueued> {
    let driver = request.driver;
    let gate = || driver.create_user_event(plan.context).map(|event| Gate(driver, event));
    let (allowance, start, end, queue, inputs) = attempt(name, |_| {
        let allowance = Allowance::take(driver, &plan)?;
        let queue = driver.create_queue(plan.context, plan.device)?;
        Ok((allowance, gate()?, gate()?, queue, Copies::enqueue(request, &plan.regions, request.after)?))
    })?;
    let kernel = match request.enqueue_after(name, &inputs.events_and(&[request.after, &[start.1.handle]].concat())) {
        Ok(kernel) => kernel,
        refused => return Some(refused),
    };
    let stand_in = attempt(name, |_| {
        let outputs = Copies::enqueue(request, &plan.regions, &[kernel.handle])?;
        // Whatever waits for the launch, on any queue, must also wait until its outputs are copied.
        let marker = driver.marker(request.queue, &outputs.events_and(&[kernel.handle, end.1.handle]))?;
        driver.flush(request.queue);
        let kernel = driver.retain(Kind::Event, kernel.handle);
        let saving = Saving {
            start,
            _end: end,
            driver,
            queue,
            draft: plan.draft,
            inputs,
            kernel,
            outputs,
            _allowance: allowance,
        };
        let name = name.to_owned();
        std::thread::Builder::new().spawn(move || attempt(&name, |recorder| saving.save(recorder)))?;
        Ok(marker)
    });
    let Some(stand_in) = stand_in else { return Some(Ok(kernel)) };
    ANY_STAND_IN.store(true, SeqCst);
    lock(&STAND_INS).insert(stand_in.handle, kernel);
    Some(Ok(stand_in))
}

impl Saving {
    fn save(self, recorder: &'static Recorder) -> Result<()> {
        let driver = self.driver;
        launch::earlier_work(driver.wait(&self.inputs.events_and(&[])))?;
        let sample = self.draft.save_inputs(recorder, self.inputs.saver(driver, &self.queue))?;
        drop((self.start, self.inputs));
        let status = driver.wait(&[self.kernel.handle]);
        if status == 0 {
            check("a copy", driver.wait(&self.outputs.events_and(&[])))?;
        }
        launch::conclude(sample, status, self.outputs.saver(driver, &self.queue))
    }
}
