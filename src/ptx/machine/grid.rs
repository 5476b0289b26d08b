//! Runs the blocks of a launch.
//!
//! Blocks that cannot see each other are shared out among the cores. Others run in order on one thread, and a further
//! block starts early only when those before it wait.

use super::block::{Block, Trouble, Watch};
use super::launch::{Report, World, limits};
use crate::ptx::error::{Fault, FaultKind};
use crate::ptx::kernel::Inexact;
use std::cell::Cell;
use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// A launch that ends within this time is not worth waking other cores for.
const SOLO: Duration = Duration::from_micros(100);

/// As with CUDA's buffer, output beyond this is lost.
pub const MAX_OUTPUT: usize = 8 << 20;

/// What one thread's share of the blocks did. Output and faults come with the index of their block.
#[derive(Default)]
struct Tally {
    outputs: Vec<(u64, String)>,
    output_bytes: usize,
    instructions: u64,
    inexact: Inexact,
    fault: Option<(u64, Box<Fault>)>,
}

/// A block that has started, with what shows that it goes round in circles.
struct Resident<'a> {
    block: Block<'a>,
    /// The count of changes to memory when it last paused, and how often it has paused at that count.
    epoch: u64,
    idle_pauses: u32,
    states: HashSet<u64>,
}

impl Resident<'_> {
    /// Whether the block is back in an earlier state, with no change to memory in between.
    fn is_stuck(&mut self, epoch: u64) -> bool {
        if std::mem::replace(&mut self.epoch, epoch) != epoch || self.states.len() > 4096 {
            self.idle_pauses = 0;
            self.states.clear();
        }
        self.idle_pauses += 1;
        self.idle_pauses > 3 && !self.states.insert(self.block.fingerprint())
    }
}

struct Runner<'a> {
    world: &'a World<'a>,
    watch: Option<&'a dyn Watch>,
    on_pulse: Option<&'a dyn Fn()>,
    /// Positions in the launch's order that this runner has claimed and not started.
    claimed: Range<u64>,
    paused: VecDeque<Box<Resident<'a>>>,
    spare: Option<Box<Resident<'a>>>,
    capacity: usize,
    /// Counts the changes to memory by all of its blocks.
    epoch: u64,
    tally: Tally,
}

impl<'a> Runner<'a> {
    fn new(world: &'a World<'a>, watch: Option<&'a dyn Watch>, on_pulse: Option<&'a dyn Fn()>) -> Self {
        let shared_bytes = world.shared.iter().map(|array| array.size).sum();
        let capacity = if world.is_parallel { 1 } else { limits::resident_blocks(world.threads, shared_bytes) };
        let (paused, tally) = Default::default();
        Self { world, watch, on_pulse, claimed: 0..0, paused, spare: None, capacity, epoch: 0, tally }
    }

    /// Takes `batch` blocks at a time, so that cores seldom contend for the counter or for neighbouring memory.
    fn claim(&mut self, batch: u64) -> Option<u64> {
        if self.claimed.is_empty() {
            let first = self.world.claimed.fetch_add(batch, Relaxed);
            self.claimed = first..(first + batch).min(self.world.blocks());
        }
        let position = self.claimed.next()?;
        let index = self.world.chosen.map_or(position, |chosen| chosen[position as usize]);
        (index < self.world.first_fault.load(Relaxed)).then_some(index)
    }

    fn collect(&mut self, block: &mut Block) {
        let output = std::mem::take(&mut block.output);
        if !output.is_empty() && self.tally.output_bytes < MAX_OUTPUT {
            self.tally.output_bytes += output.len();
            self.tally.outputs.push((block.index, output));
        }
        self.tally.instructions += block.clock();
        self.tally.inexact |= block.inexact;
    }

    /// Runs blocks until none is left or one faults.
    fn run(mut self, batch: u64) -> Tally {
        let (mut wants_another, mut stuck_in_a_row) = (false, 0);
        loop {
            let may_start = self.paused.is_empty() || wants_another;
            let fresh = if may_start && self.paused.len() < self.capacity { self.claim(batch) } else { None };
            let Some(mut resident) = (if fresh.is_some() { Some(self.vacant()) } else { self.paused.pop_front() })
            else {
                return self.tally;
            };
            let outcome = match fresh {
                Some(index) => resident.block.start(index).and_then(|()| self.turn(&mut resident)),
                None if stuck_in_a_row > self.paused.len() => Err(resident.block.starved()),
                None => self.turn(&mut resident),
            };
            stuck_in_a_row = if matches!(outcome, Ok(Turn::Stuck)) { stuck_in_a_row + 1 } else { 0 };
            wants_another = matches!(outcome, Ok(Turn::Waiting | Turn::Stuck));
            match outcome {
                Ok(Turn::Waiting | Turn::Stuck) => self.paused.push_back(resident),
                Ok(Turn::Ended) => {
                    self.collect(&mut resident.block);
                    resident.block.unreported_ends += 1;
                    self.spare = Some(resident);
                }
                Err(trouble) => return self.fail(&mut resident.block, trouble),
            }
        }
    }

    fn vacant(&mut self) -> Box<Resident<'a>> {
        let mut resident = self.spare.take().unwrap_or_else(|| {
            let mut block = Block::new(self.world, self.watch);
            block.on_pulse = self.on_pulse;
            Box::new(Resident { block, epoch: 0, idle_pauses: 0, states: HashSet::new() })
        });
        resident.epoch = u64::MAX;
        resident
    }

    fn turn(&mut self, resident: &mut Resident) -> Result<Turn, Trouble> {
        loop {
            let changes = resident.block.patience.changes;
            let has_ended = resident.block.run()?;
            self.epoch += resident.block.patience.changes - changes;
            if has_ended {
                resident.block.pulse()?;
                self.watch.inspect(|watch| watch.with(&mut |observer| observer.block_ended(resident.block.index)));
                return Ok(Turn::Ended);
            }
            if resident.is_stuck(self.epoch) {
                return Ok(Turn::Stuck);
            }
            if std::mem::take(&mut resident.block.patience.waited) && self.world.kernel.blocks_communicate {
                return Ok(Turn::Waiting);
            }
        }
    }

    fn fail(mut self, block: &mut Block, trouble: Trouble) -> Tally {
        let fault = block.fault(trouble);
        // Earlier blocks run on, so that the fault that is reported is the same on any number of cores.
        let is_of_launch = matches!(fault.kind, FaultKind::Deadline | FaultKind::TooSlow { .. });
        self.world.first_fault.fetch_min(if is_of_launch { 0 } else { block.index }, Relaxed);
        self.collect(block);
        std::mem::take(&mut self.paused).iter_mut().for_each(|resident| self.collect(&mut resident.block));
        Tally { fault: Some((block.index, fault)), ..self.tally }
    }
}

/// How a block's time on the core ended.
enum Turn {
    Ended,
    /// It polls memory that another block may write.
    Waiting,
    /// It will do nothing new until another block writes.
    Stuck,
}

/// The calling thread starts alone, and calls in the other cores once the launch has lasted a while.
fn run_on_all_cores(world: &World) -> Vec<Tally> {
    let batch = (world.blocks() / (world.cores as u64 * 16)).clamp(1, 64);
    let (send, helped) = std::sync::mpsc::channel();
    let own = rayon::in_place_scope(|scope| {
        let helpers = Cell::new(world.cores - 1);
        let recruit = || {
            for _ in 0..if world.started.elapsed() > SOLO { helpers.take() } else { 0 } {
                scope.spawn(|_| _ = send.send(Runner::new(world, None, None).run(batch)));
            }
        };
        Runner::new(world, None, Some(&recruit)).run(batch)
    });
    helped.try_iter().chain([own]).collect()
}

pub fn run<'a>(world: &'a World<'a>, watch: Option<&'a dyn Watch>) -> Result<Report, Box<Fault>> {
    let mut tallies =
        if world.cores > 1 { run_on_all_cores(world) } else { vec![Runner::new(world, watch, None).run(1)] };
    let faults = tallies.iter_mut().filter_map(|tally| tally.fault.take());
    let fault = faults.min_by_key(|(block, fault)| (fault.kind == FaultKind::Cancelled, *block));
    let last_block = fault.as_ref().filter(|_| world.is_parallel).map_or(u64::MAX, |(block, _)| *block);
    let (mut report, mut outputs) = (Report::default(), Vec::new());
    for tally in tallies {
        report.instructions += tally.instructions;
        report.inexact |= tally.inexact;
        outputs.extend(tally.outputs.into_iter().filter(|(block, _)| *block <= last_block));
    }
    outputs.sort_by_key(|(block, _)| *block);
    for (_, output) in outputs {
        if report.output.len() < MAX_OUTPUT {
            report.output += &output;
        }
    }
    match fault {
        Some((_, fault)) => Err(Box::new(Fault { output: report.output, instructions: report.instructions, ..*fault })),
        None => Ok(report),
    }
}
