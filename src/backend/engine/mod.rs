//! The device `cuda:cpu`: CUDA cases in the PTX engine.

pub mod opencl;
mod stage;

pub use stage::Stage;

use super::programs::Recent;
use super::{Allocation, Backend, Device, Driver, Entry, Fill, Visit};
use crate::compile::cuda::{self, Interface, Recipe};
use crate::compile::{Cause, Refusal};
use crate::data::Api;
use crate::manifest::case::{Arg, Launch};
use crate::manifest::{Case, DeviceSizes};
use crate::outcome::{Failure, Reason, Stop};
use crate::ptx::{self, FatbinError, Fault, FaultKind, Inexact, Wait, limits};
use std::io::Write;
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// Large enough for all cores to fill or judge, and small enough to stay in their caches.
const WINDOW: usize = 4 << 20;

/// It has the limits of an H100, so that a launch that fits the one fits the other.
pub fn device() -> Device {
    let system = rustix::system::sysinfo();
    let memory = system.totalram as usize * system.mem_unit as usize;
    Device {
        api: Api::Cuda,
        reached_through: Driver::Engine,
        index: 0,
        name: "cpu".into(),
        twin: 0,
        platform: "kerncase".into(),
        driver: format!("PTX engine {}", env!("CARGO_PKG_VERSION")),
        is_gpu: false,
        sizes: DeviceSizes {
            units: limits::MULTIPROCESSORS,
            max_group: limits::THREADS,
            local_bytes: limits::SHARED_BYTES,
        },
        max_local: limits::BLOCK.map(|most| most as usize),
        max_groups: limits::GRID.map(|most| most as usize),
        uneven_groups: false,
        memory,
        max_allocation: memory,
        cache_bytes: 0,
        features: ["fp16", "fp64", "images"].map(str::to_owned).to_vec(),
        architecture: 90,
        opencl_c: 0,
    }
}

/// A module that the engine has read.
pub struct Program {
    pub module: ptx::Module,
    pub interface: Interface,
}

impl Program {
    pub fn load(compiled: cuda::Module, architecture: u32) -> Result<Self, Stop> {
        let cuda::Module { binary, mut ptx, mut interface, .. } = compiled;
        let is_binary = ptx.is_empty();
        if is_binary {
            ptx = ptx::ptx_of_fatbin(&binary, architecture).map_err(|error| match error {
                FatbinError::NoPtx => Stop::Skip(format!("the module needs a GPU: {error}")),
                FatbinError::Damaged => Refusal::new(Cause::Source, error.to_string(), "").into(),
            })?;
        }
        let module = ptx::Module::parse(&ptx)?;
        if is_binary {
            interface = Interface::of_module(&module);
        }
        Ok(Self { module, interface })
    }

    /// No compiler has seen a module that the user gave, so it has built only once its `entries`, or else all its
    /// kernels, are decoded.
    fn decode(&self, entries: &[String]) -> Result<(), ptx::Error> {
        let called = entries.iter().flat_map(|entry| self.interface.kernels_called(entry));
        let mut kernels = called.chain(self.interface.kernels().iter().filter(|_| entries.is_empty()));
        kernels.try_for_each(|kernel| self.module.kernel(&kernel.symbol).map(drop))
    }

    /// The kernel that an `entry` means, ready to run.
    pub fn kernel(&self, entry: &str) -> Result<std::sync::Arc<ptx::Kernel>, Stop> {
        Ok(self.module.kernel(&self.interface.kernel(entry)?.symbol)?)
    }
}

impl From<ptx::Error> for Stop {
    fn from(error: ptx::Error) -> Self {
        match error {
            ptx::Error::Malformed { .. } => Failure::new(Reason::Build, error.to_string()).into(),
            ptx::Error::Unsupported { .. } => Self::Skip(error.to_string()),
            ptx::Error::NoEntry(_) => Failure::new(Reason::Signature, error.to_string()).into(),
        }
    }
}

impl From<FaultKind> for Stop {
    fn from(kind: FaultKind) -> Self {
        let message = kind.to_string();
        stop_of(&kind, message)
    }
}

/// `message` tells the fault with its place.
fn stop_of(kind: &FaultKind, message: String) -> Stop {
    match kind {
        FaultKind::OutOfMemory(_) => Stop::Error(message),
        FaultKind::Launch(_) => Failure::new(Reason::Launch, message).into(),
        FaultKind::TooSlow { .. } => {
            Failure::new(Reason::Timeout, format!("{message}; raise its `timeout`, or run it on a GPU")).into()
        }
        FaultKind::Deadlock(Wait::Barrier | Wait::Warp) => Failure::new(Reason::Barrier, message).into(),
        // A GPU would hang until the timeout.
        FaultKind::Deadlock(_) | FaultKind::Deadline => Failure::new(Reason::Timeout, message).into(),
        _ => Failure::new(Reason::Crash, format!("the kernel faulted: {message}")).into(),
    }
}

pub struct Engine {
    architecture: u32,
    programs: Recent<Program>,
    stage: Stage,
    /// The bytes of one window.
    staging: Vec<u8>,
    /// Of the current case, for the places in a fault.
    kernel: Option<crate::manifest::case::Kernel>,
    timeout: Duration,
    inexact: Inexact,
}

impl Engine {
    pub fn new(device: &Device) -> Self {
        let (stage, staging, kernel, timeout, inexact) = Default::default();
        Self { architecture: device.architecture, programs: Recent::new(), stage, staging, kernel, timeout, inexact }
    }

    fn launch(&mut self, launch: &Launch, deadline: Option<Instant>) -> Result<(), Stop> {
        let kernel = self.programs.current().kernel(&launch.entry)?;
        let staged = self.stage.prepare(&kernel, launch)?;
        for _ in 0..launch.repeat {
            let options = ptx::Options { deadline, ..Default::default() };
            let ended = kernel.launch(&mut self.stage.memory, &staged.launch(), options);
            // A kernel's text goes where a driver would put it. If that fails, only the text is lost.
            let output = ended.as_ref().map_or_else(|fault| &fault.output, |report| &report.output);
            let _ = std::io::stdout().write_all(output.as_bytes()).and_then(|()| std::io::stdout().flush());
            self.inexact |= ended.map_err(|fault| self.stop_for(&fault))?.inexact;
        }
        Ok(())
    }

    fn stop_for(&self, fault: &Fault) -> Stop {
        let kernel = self.kernel.as_ref().expect("a program is built before it runs");
        stop_of(&fault.kind, crate::compile::relabel(&fault.to_string(), kernel))
    }
}

impl Backend for Engine {
    fn build(&mut self, case: &Case, run: u64) -> Result<(), Stop> {
        (self.kernel, self.timeout, self.inexact) = (Some(case.kernel.clone()), case.timeout, Inexact::default());
        let recipe = Recipe::new(case, self.architecture, run)?;
        self.programs.select(recipe.identity(), || Program::load(recipe.module()?, self.architecture))?;
        if !case.kernel.language.is_source() {
            self.programs.current().decode(&case.kernel.entries)?;
        }
        Ok(())
    }

    fn entry(&mut self, name: &str) -> Result<Rc<Entry>, Stop> {
        let kernel = self.programs.current().interface.kernel(name)?;
        let max_group = kernel.max_threads.unwrap_or(usize::MAX).min(limits::THREADS);
        // The engine checks the shared memory itself, when it has decoded the kernel.
        let required_group = kernel.required_block;
        Ok(Rc::new(Entry { parameters: kernel.parameters.clone(), max_group, required_group, local_bytes: 0 }))
    }

    fn overloads(&mut self, name: &str) -> Vec<String> {
        self.programs.current().interface.symbols_called(name)
    }

    fn allocate(&mut self, allocation: Allocation) -> Result<(), Stop> {
        self.stage.allocate(allocation)
    }

    fn window(&self) -> usize {
        WINDOW
    }

    fn write(&mut self, memory: usize, windows: &[Range<usize>], fill: Fill) -> Result<(), Stop> {
        for window in windows {
            self.staging.resize(window.len(), 0);
            fill(window.clone(), &mut self.staging);
            self.stage.memory.write(self.stage.base(memory) + window.start as u64, &self.staging)?;
        }
        Ok(())
    }

    fn read(&mut self, memory: usize, windows: &[Range<usize>], visit: Visit) -> Result<(), Stop> {
        for window in windows {
            self.staging.resize(window.len(), 0);
            self.stage.memory.read(self.stage.base(memory) + window.start as u64, &mut self.staging)?;
            visit(window.clone(), &self.staging);
        }
        Ok(())
    }

    fn copy(&mut self, from: usize, to: usize, len: usize) -> Result<f64, Stop> {
        let started = Instant::now();
        self.stage.copy(self.stage.base(from), self.stage.base(to), len)?;
        Ok(started.elapsed().as_nanos() as f64)
    }

    fn run(&mut self, globals: &[(String, Arg)], launches: &[Launch], _timed: bool) -> Result<f64, Stop> {
        let started = Instant::now();
        let mirrored = self.stage.set_variables(self.programs.current(), globals)?;
        launches.iter().try_for_each(|launch| self.launch(launch, started.checked_add(self.timeout)))?;
        mirrored.iter().try_for_each(|it| self.stage.copy(it.variable, it.buffer, it.len))?;
        Ok(started.elapsed().as_nanos() as f64)
    }

    fn inexactness(&self) -> Option<&'static str> {
        match self.inexact {
            Inexact { approximate: true, .. } => {
                Some("The kernel uses approximate instructions, whose last bits differ between cuda:cpu and a GPU.")
            }
            Inexact { fusable: true, .. } => {
                Some("The kernel has a product and a sum that a GPU may fuse, which changes the last bits.")
            }
            _ => None,
        }
    }

    fn release(&mut self) {
        self.stage = Stage::default();
    }
}
