//! CUDA, through cust.
#![allow(unsafe_code)]

mod device;
mod driver;
mod launch;
mod memory;
mod program;
mod symbols;

pub use device::devices;

use super::programs::Recent;
use super::{Allocation, Backend, Device, Entry, Fill, Visit};
use crate::compile::cuda::Recipe;
use crate::manifest::Case;
use crate::manifest::case::{Arg, Launch};
use crate::outcome::Stop;
use cust::context::Context;
use cust::event::{Event, EventFlags};
use cust::stream::{Stream, StreamFlags};
use driver::DriverResult;
use launch::Prepared;
use memory::Memories;
use program::Built;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

pub struct Cuda {
    programs: Recent<Built>,
    memories: Memories,
    stream: Rc<Stream>,
    info: Device,
    _context: Context,
}

impl Cuda {
    pub fn open(info: &Device) -> Result<Self, Stop> {
        let device = cust::device::Device::get_device(info.index as u32).or_fail("find the device")?;
        let context = Context::new(device).or_fail("make a context")?;
        let stream = Rc::new(Stream::new(StreamFlags::DEFAULT, None).or_fail("make a stream")?);
        let memories = Memories::new(stream.clone());
        Ok(Self { programs: Recent::new(), memories, stream, info: info.clone(), _context: context })
    }

    /// The device's nanoseconds for what `enqueue` puts on the stream.
    fn time(&self, commands: usize, enqueue: impl FnOnce() -> Result<(), Stop>) -> Result<f64, Stop> {
        let event = || Event::new(EventFlags::DEFAULT).or_fail("make an event");
        let (start, end) = (event()?, event()?);
        // Holding the stream while the work is queued keeps the host's launch cost out of the figure.
        let pause = Duration::from_micros(60 + 5 * commands.min(1000) as u64);
        self.stream.add_callback(Box::new(move || std::thread::sleep(pause))).or_fail("hold the stream")?;
        start.record(&self.stream).or_fail("start the timer")?;
        enqueue()?;
        end.record(&self.stream).and_then(|()| end.synchronize()).or_fail("wait for the device")?;
        Ok(f64::from(end.elapsed_time_f32(&start).or_fail("read the device's timer")?) * 1e6)
    }
}

impl Backend for Cuda {
    fn build(&mut self, case: &Case, run: u64) -> Result<(), Stop> {
        let recipe = Recipe::new(case, self.info.architecture, run)?;
        self.programs.select(recipe.identity(), || Built::load(recipe.module()?))
    }

    fn entry(&mut self, name: &str) -> Result<Rc<Entry>, Stop> {
        self.programs.current().function(name).map(|(_, entry)| entry)
    }

    fn overloads(&mut self, name: &str) -> Vec<String> {
        self.programs.current().interface.symbols_called(name)
    }

    fn allocate(&mut self, allocation: Allocation) -> Result<(), Stop> {
        self.memories.allocate(allocation)
    }

    fn window(&self) -> usize {
        memory::WINDOW
    }

    fn write(&mut self, memory: usize, windows: &[Range<usize>], fill: Fill) -> Result<(), Stop> {
        windows.iter().try_for_each(|window| self.memories.write(memory, window, fill))
    }

    fn read(&mut self, memory: usize, windows: &[Range<usize>], visit: Visit) -> Result<(), Stop> {
        self.memories.read(memory, windows, visit)
    }

    fn copy(&mut self, from: usize, to: usize, len: usize) -> Result<f64, Stop> {
        self.time(1, || self.memories.copy(self.memories.base(from), self.memories.base(to), len))
    }

    fn run(&mut self, globals: &[(String, Arg)], launches: &[Launch], timed: bool) -> Result<f64, Stop> {
        let built = self.programs.current();
        built.reset_variables()?;
        let mirrored = launch::set_variables(built, &mut self.memories, globals)?;
        let prepared = launches.iter().map(|launch| Prepared::new(built, &mut self.memories, launch, &self.info));
        let prepared: Vec<Prepared> = prepared.collect::<Result<_, _>>()?;
        let enqueue = || prepared.iter().try_for_each(|launch| launch.enqueue(&self.stream));
        let commands = launches.iter().fold(0usize, |count, launch| count.saturating_add(launch.repeat));
        let nanoseconds = if timed { self.time(commands, enqueue)? } else { enqueue().map(|()| 0.0)? };
        mirrored.iter().try_for_each(|it| self.memories.copy(it.variable, it.buffer, it.len))?;
        self.stream.synchronize().or_fail("wait for the device")?;
        self.memories.drop_objects();
        Ok(nanoseconds)
    }

    fn release(&mut self) {
        self.memories.release();
    }
}
