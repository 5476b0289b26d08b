//! A launch: what the caller asks for, the checks on it, and what all of its blocks share.

use super::grid;
use crate::ptx::address::WINDOW_SLOTS;
use crate::ptx::error::{Fault, FaultKind};
use crate::ptx::instructions::opencl::WorkItems;
use crate::ptx::kernel::{Inexact, Kernel, SharedArray};
use crate::ptx::memory::Memory;
use crate::ptx::observer::Observer;
use crate::ptx::types::little_endian;
use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// The limits of the device that the engine stands for, which are an H100's.
pub mod limits {
    pub const THREADS: usize = 1024;
    pub const BLOCK: [u32; 3] = [1024, 1024, 64];
    pub const GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
    pub const SHARED_BYTES: usize = 227 << 10;
    pub const MULTIPROCESSORS: usize = 132;

    /// How many blocks run at once, and so the most that a cooperative launch may have.
    pub fn resident_blocks(threads: usize, shared_bytes: usize) -> usize {
        let by_threads = 2048 / threads.max(1).next_multiple_of(32);
        MULTIPROCESSORS * by_threads.min((228 << 10) / (shared_bytes + 1024)).clamp(1, 32)
    }
}

#[derive(Clone, Debug)]
pub struct Launch<'a> {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// The arguments, each at its parameter's offset.
    pub parameters: &'a [u8],
    pub dynamic_shared: usize,
    /// The sizes of further shared arrays, such as OpenCL's `local` arguments. See
    /// [`Kernel::shared_argument_address`].
    pub shared_arguments: &'a [usize],
    pub cooperative: bool,
    /// Present for an OpenCL kernel.
    pub work_items: Option<WorkItems>,
}

impl<'a> Launch<'a> {
    pub fn new(grid: [u32; 3], block: [u32; 3], parameters: &'a [u8]) -> Self {
        Self { grid, block, parameters, dynamic_shared: 0, shared_arguments: &[], cooperative: false, work_items: None }
    }

    pub fn blocks(&self) -> u64 {
        self.grid.into_iter().map(u64::from).fold(1, u64::saturating_mul)
    }

    fn threads(&self) -> u64 {
        self.block.into_iter().map(u64::from).fold(1, u64::saturating_mul)
    }

    fn check(&self, kernel: &Kernel, shared: &[SharedArray], chosen: &[u64]) -> Result<(), String> {
        let (Self { grid, block, .. }, entry, name) = (self, &kernel.entry, &kernel.entry.name);
        let fits =
            |sizes: &[u32; 3], most: [u32; 3]| sizes.iter().zip(most).all(|(size, most)| (1..=most).contains(size));
        let most_threads = entry.max_threads.unwrap_or(u64::MAX).min(limits::THREADS as u64);
        let shared_bytes = shared.iter().map(|array| array.size).fold(0, usize::saturating_add);
        let resident = || limits::resident_blocks(self.threads() as usize, shared_bytes);
        Err(if !fits(grid, limits::GRID) {
            format!("a grid of {grid:?} is outside the limit of {:?}", limits::GRID)
        } else if !fits(block, limits::BLOCK) || self.threads() > most_threads {
            format!("a block of {block:?} does not fit `{name}`, which takes at most {most_threads} threads")
        } else if let Some(required) = entry.required_block.filter(|required| *required != block.map(u64::from)) {
            format!("`{name}` needs a block of {required:?}, not {block:?}")
        } else if self.parameters.len() != entry.parameter_bytes {
            format!("`{name}` takes {} bytes of parameters, not {}", entry.parameter_bytes, self.parameters.len())
        } else if shared_bytes > limits::SHARED_BYTES || shared.len() > WINDOW_SLOTS {
            format!("a block has at most {} bytes of shared memory, not {shared_bytes}", limits::SHARED_BYTES)
        } else if self.cooperative && self.blocks() > resident() as u64 {
            format!(
                "a cooperative launch of `{name}` can have at most {} blocks here, not {}",
                resident(),
                self.blocks()
            )
        } else if let Some(block) = chosen.iter().find(|&&block| block >= self.blocks()) {
            format!("the grid has no block {block}")
        } else {
            return Ok(());
        })
    }
}

#[derive(Default)]
pub struct Options<'a> {
    /// A launch that is projected to take far longer ends early, with the estimate.
    pub deadline: Option<Instant>,
    pub cancel: Option<&'a AtomicBool>,
    /// Thread-instructions. The launch ends soon after it has run more, at the same point on every machine.
    pub budget: Option<u64>,
    /// Runs only these blocks, in this order. They count through the grid, x fastest.
    pub blocks: Option<&'a [u64]>,
    pub observer: Option<&'a mut dyn Observer>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// What the kernel printed, in the order of its blocks.
    pub output: String,
    /// Thread-instructions run.
    pub instructions: u64,
    pub inexact: Inexact,
}

/// What the blocks of a launch share.
pub struct World<'a> {
    pub kernel: &'a Kernel,
    pub memory: &'a Memory,
    pub launch: &'a Launch<'a>,
    pub threads: usize,
    pub(super) variables: &'a [u64],
    pub(super) parameters: Vec<AtomicU32>,
    pub(super) shared: Vec<SharedArray>,
    pub(super) environment: [u32; 32],
    /// Whether blocks may run in any order, and on how many cores they do.
    pub(super) is_parallel: bool,
    pub(super) cores: usize,
    pub(super) chosen: Option<&'a [u64]>,
    pub(super) started: Instant,
    deadline: Option<Instant>,
    cancel: Option<&'a AtomicBool>,
    budget: u64,
    executed: AtomicU64,
    /// How many blocks have been handed out, how many have ended, and the first that faulted.
    pub(super) claimed: AtomicU64,
    finished: AtomicU64,
    pub(super) first_fault: AtomicU64,
}

impl World<'_> {
    pub(super) fn blocks(&self) -> u64 {
        self.chosen.map_or(self.launch.blocks(), |chosen| chosen.len() as u64)
    }

    /// Counts instructions that have run and blocks that have ended. If `block` may go on, returns what is left of
    /// the budget.
    pub(super) fn account(&self, instructions: u64, ends: u64, block: u64) -> Result<u64, FaultKind> {
        let executed = self.executed.fetch_add(instructions, Relaxed) + instructions;
        let left = self.budget.checked_sub(executed).ok_or(FaultKind::Budget)?;
        if self.cancel.is_some_and(|cancel| cancel.load(Relaxed)) || self.first_fault.load(Relaxed) < block {
            return Err(FaultKind::Cancelled);
        }
        let Some(deadline) = self.deadline else { return Ok(left) };
        let (elapsed, allowed) = (self.started.elapsed(), deadline.saturating_duration_since(self.started));
        let finished = self.finished.fetch_add(ends, Relaxed) + ends;
        // Blocks differ and machines stall, so only an estimate far beyond the deadline is trusted.
        if finished > 0 && elapsed > Duration::from_secs(1).min(allowed / 2) {
            let seconds = elapsed.as_secs_f64() * self.blocks() as f64 / (finished + self.cores as u64) as f64;
            if seconds > allowed.as_secs_f64() * 3.0 {
                return Err(FaultKind::TooSlow {
                    estimate: Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX),
                });
            }
        }
        if elapsed > allowed { Err(FaultKind::Deadline) } else { Ok(left) }
    }
}

fn shared_arrays(kernel: &Kernel, launch: &Launch) -> Vec<SharedArray> {
    let mut arrays = kernel.shared.clone();
    arrays[0].size = launch.dynamic_shared;
    let arguments = launch.shared_arguments.iter().enumerate();
    arrays.extend(arguments.map(|(nth, &size)| SharedArray { name: format!("shared argument {nth}"), size }));
    arrays
}

fn words_of(bytes: &[u8]) -> Vec<AtomicU32> {
    bytes.chunks(4).map(|word| AtomicU32::new(little_endian(word) as u32)).collect()
}

impl Kernel {
    /// Runs the kernel to its end. The result does not depend on the number of cores, unless blocks race on plain
    /// accesses.
    pub fn launch(&self, memory: &mut Memory, launch: &Launch, options: Options) -> Result<Report, Box<Fault>> {
        let Options { deadline, cancel, budget, blocks: chosen, observer } = options;
        let shared = shared_arrays(self, launch);
        launch.check(self, &shared, chosen.unwrap_or_default()).map_err(FaultKind::Launch)?;
        memory.load(&self.outline)?;
        if self.needs_heap {
            memory.make_heap()?;
        }
        let mut environment = [0; 32];
        launch.work_items.inspect(|items| items.fill(&mut environment));
        if launch.cooperative {
            let workspace = memory.fresh_workspace()?;
            (environment[1], environment[2]) = ((workspace >> 32) as u32, workspace as u32);
        }
        let needs_order = self.blocks_communicate || observer.is_some() || budget.is_some() || chosen.is_some();
        let world = World {
            kernel: self,
            memory,
            launch,
            threads: launch.threads() as usize,
            variables: memory.variables(&self.outline),
            parameters: words_of(launch.parameters),
            shared,
            environment,
            is_parallel: !needs_order,
            cores: if needs_order { 1 } else { launch.blocks().min(rayon::current_num_threads() as u64) as usize },
            chosen,
            started: Instant::now(),
            deadline,
            cancel,
            budget: budget.unwrap_or(u64::MAX),
            executed: AtomicU64::new(0),
            claimed: AtomicU64::new(0),
            finished: AtomicU64::new(0),
            first_fault: AtomicU64::new(u64::MAX),
        };
        match observer.map(|observer| RefCell::new(observer as &mut dyn Observer)) {
            Some(watch) => grid::run(&world, Some(&watch)),
            None => grid::run(&world, None),
        }
    }
}
