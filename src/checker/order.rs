//! Which earlier accesses a thread is sure to come after: by barriers, warp operations, and release and acquire.
//!
//! Time counts accesses and synchronizations through the whole case. Where the rules of the hardware are in doubt,
//! this file orders more rather than less.

use super::clock::Clock;
use super::shadow::Record;
use crate::ptx::{Lanes, Scope, lanes_of};
use std::collections::HashMap;

/// Stands for the unknown work-item that makes a group's copy.
pub const NO_THREAD: usize = 1 << 20;

fn thread_key(block: u64, thread: usize) -> u64 {
    block << 11 | thread as u64
}

fn warp_key(block: u64, warp: usize) -> u64 {
    thread_key(block, 1024 + warp)
}

fn block_key(block: u64) -> u64 {
    thread_key(block, 2047)
}

/// What the blocks of a launch have in common.
#[derive(Default)]
pub struct Timeline {
    pub now: u32,
    /// Whatever is earlier is complete.
    pub launch_start: u32,
    /// When each block began a turn.
    turns: Vec<(u32, u64)>,
    /// What has been released at an address, to one block or to all.
    released: HashMap<(u64, Option<u64>), Clock>,
    /// The work on clocks since it was last charged to the budget.
    pub visits: u64,
}

impl Timeline {
    pub fn tick(&mut self) -> u32 {
        self.now += 1;
        self.now
    }

    pub fn start_launch(&mut self) {
        *self = Self { now: self.now + 1, launch_start: self.now + 1, ..Self::default() };
    }

    pub fn has_releases(&self) -> bool {
        !self.released.is_empty()
    }

    /// The block that ran at a time of this launch.
    pub fn block_at(&self, time: u32) -> u64 {
        self.turns[self.turns.partition_point(|turn| turn.0 <= time) - 1].1
    }
}

/// When the lanes of one warp last met.
#[derive(Clone, Default)]
struct Meetings {
    whole: u32,
    /// For each lane, when it last heard from each other one.
    pairs: Option<Box<[[u32; 32]; 32]>>,
}

impl Meetings {
    fn meet(&mut self, mask: u32, is_whole: bool, now: u32) {
        if is_whole {
            return *self = Self { whole: now, pairs: None };
        }
        let pairs = self.pairs.get_or_insert_default();
        let mut heard = [0; 32];
        for lane in lanes_of(mask) {
            heard.iter_mut().zip(pairs[lane]).for_each(|(heard, time)| *heard = time.max(*heard));
            heard[lane] = now;
        }
        lanes_of(mask).for_each(|lane| pairs[lane] = heard);
    }

    fn last(&self, thread: usize, other: usize) -> u32 {
        self.pairs.as_ref().map_or(0, |pairs| pairs[thread % 32][other % 32]).max(self.whole)
    }
}

/// What a thread, or a whole block, has learned from others and is ready to pass on.
#[derive(Clone, Default)]
struct Knowledge {
    acquired: Clock,
    /// Seen by relaxed loads. The next fence acquires it.
    observed: Clock,
    /// What fences have prepared for the next atomic write to release, to the block and to the device.
    for_block: Clock,
    for_device: Clock,
}

impl Knowledge {
    fn join(&mut self, other: &Self, visits: &mut u64) {
        self.acquired.join(&other.acquired, visits);
        self.observed.join(&other.observed, visits);
        self.for_block.join(&other.for_block, visits);
        self.for_device.join(&other.for_device, visits);
    }
}

/// Which memory a barrier orders.
#[derive(Clone, Copy)]
pub struct Fenced {
    pub shared: bool,
    pub global: bool,
}

#[derive(Default)]
pub struct BlockOrder {
    block: u64,
    size: usize,
    started: u32,
    turn_started: u32,
    shared_barrier: u32,
    global_barrier: u32,
    /// Something other than a barrier of the whole block has ordered accesses.
    has_fine_order: bool,
    /// By warp. A shuffle or a vote waits for earlier reads, and does not make writes visible.
    for_writes: Vec<Meetings>,
    for_reads: Vec<Meetings>,
    common: Knowledge,
    /// Beyond what is common. Empty until some thread has any.
    own: Vec<Knowledge>,
    /// The threads that have run a fence since the last barrier.
    pub fenced: Lanes,
    /// What the threads that have reached each barrier for part of the block bring to it.
    arrivals: [Knowledge; 16],
}

impl BlockOrder {
    pub fn new(block: u64, size: usize, timeline: &mut Timeline) -> Self {
        let (started, warps) = (timeline.now + 1, vec![Meetings::default(); size.div_ceil(32)]);
        let mut order = Self { block, size, started, for_writes: warps.clone(), for_reads: warps, ..Self::default() };
        order.resume(timeline);
        (order.shared_barrier, order.global_barrier) = (started, started);
        order
    }

    pub fn resume(&mut self, timeline: &mut Timeline) {
        self.turn_started = timeline.tick();
        timeline.turns.push((self.turn_started, self.block));
    }

    fn own(&mut self, thread: usize) -> &mut Knowledge {
        self.has_fine_order = true;
        self.own.resize_with(self.size, Knowledge::default);
        &mut self.own[thread]
    }

    /// A barrier of the whole block.
    pub fn barrier(&mut self, fenced: Fenced, timeline: &mut Timeline) {
        let now = timeline.tick();
        let has_fence = !std::mem::take(&mut self.fenced).is_empty();
        if fenced.shared || has_fence {
            self.shared_barrier = now;
        }
        if fenced.global || has_fence {
            self.global_barrier = now;
        }
        for own in self.own.drain(..) {
            self.common.join(&own, &mut timeline.visits);
        }
    }

    /// Lets the barrier just passed count as a fence by every thread.
    pub fn fence_at_barrier(&mut self, timeline: &mut Timeline) {
        self.common.for_device = self.known_to_warp(None, &mut timeline.visits);
    }

    /// Threads reach a barrier that only a part of the block uses.
    pub fn arrive(&mut self, barrier: usize, lanes: &Lanes, live: &Lanes, timeline: &mut Timeline) {
        let (now, mut brought) = (timeline.tick(), std::mem::take(&mut self.arrivals[barrier]));
        let visits = &mut timeline.visits;
        for (warp, mask) in lanes.warps() {
            let mut known = self.known_to_warp(Some(warp), visits);
            if mask == live.warp(warp) {
                known.advance(warp_key(self.block, warp), now, visits);
            }
            for thread in lanes_of(mask).map(|lane| warp * 32 + lane) {
                if mask != live.warp(warp) {
                    self.add_own(&mut known, thread, now, visits);
                }
                self.own.get(thread).inspect(|own| brought.join(own, visits));
            }
            brought.acquired.join(&known, visits);
        }
        self.arrivals[barrier] = brought;
    }

    pub fn depart(&mut self, barrier: usize, waiters: &Lanes, timeline: &mut Timeline) {
        let brought = std::mem::take(&mut self.arrivals[barrier]);
        // It includes all that each of them knew.
        waiters.threads().for_each(|thread| *self.own(thread) = brought.clone());
        timeline.tick();
    }

    pub fn warp_meets(&mut self, warp: usize, mask: u32, live: u32, orders_writes: bool, timeline: &mut Timeline) {
        let (now, is_whole) = (timeline.tick(), mask == live);
        self.has_fine_order = true;
        self.for_reads[warp].meet(mask, is_whole, now);
        if orders_writes {
            self.for_writes[warp].meet(mask, is_whole, now);
        }
        if !self.own.is_empty() {
            let mut all = Knowledge::default();
            lanes_of(mask).for_each(|lane| all.join(&self.own[warp * 32 + lane], &mut timeline.visits));
            lanes_of(mask).for_each(|lane| self.own[warp * 32 + lane] = all.clone());
        }
    }

    fn known_to_warp(&self, warp: Option<usize>, visits: &mut u64) -> Clock {
        let mut known = self.common.acquired.clone();
        known.advance(block_key(self.block), self.shared_barrier.max(self.global_barrier), visits);
        if let Some(warp) = warp {
            known.advance(warp_key(self.block, warp), self.for_writes[warp].whole, visits);
        }
        known
    }

    fn add_own(&self, known: &mut Clock, thread: usize, now: u32, visits: &mut u64) {
        self.own.get(thread).inspect(|own| known.join(&own.acquired, visits));
        known.advance(thread_key(self.block, thread), now, visits);
        for (lane, &time) in self.for_writes[thread / 32].pairs.iter().flat_map(|it| it[thread % 32].iter().enumerate())
        {
            known.advance(thread_key(self.block, thread / 32 * 32 + lane), time, visits);
        }
    }

    pub fn fence(&mut self, lanes: &Lanes, scope: Scope, timeline: &mut Timeline) {
        let (now, common) = (timeline.tick(), self.common.observed.clone());
        let visits = &mut timeline.visits;
        self.fenced.add(lanes);
        for (warp, mask) in lanes.warps() {
            let of_warp = self.known_to_warp(Some(warp), visits);
            for thread in lanes_of(mask).map(|lane| warp * 32 + lane) {
                let Knowledge { acquired, observed, .. } = self.own(thread);
                acquired.join(&std::mem::take(observed), visits);
                acquired.join(&common, visits);
                let mut known = of_warp.clone();
                self.add_own(&mut known, thread, now, visits);
                let Knowledge { for_block, for_device, .. } = self.own(thread);
                if scope == Scope::Block { for_block } else { for_device }.join(&known, visits);
            }
        }
    }

    /// An atomic write passes on what fences have prepared. `scope` is that of the write.
    pub fn release(&self, thread: usize, address: u64, scope: Scope, timeline: &mut Timeline) {
        let beyond = if scope == Scope::Block { Some(self.block) } else { None };
        for knowledge in [&self.common].into_iter().chain(self.own.get(thread)) {
            for (clock, reach) in [(&knowledge.for_block, Some(self.block)), (&knowledge.for_device, beyond)] {
                if !clock.is_empty() {
                    timeline.visits += 1;
                    timeline.released.entry((address, reach)).or_default().join(clock, &mut timeline.visits);
                }
            }
        }
    }

    /// An atomic read takes what was released there, at once or at the thread's next fence.
    pub fn acquire(&mut self, thread: usize, address: u64, needs_fence: bool, timeline: &mut Timeline) {
        if timeline.released.is_empty() {
            return;
        }
        for reach in [None, Some(self.block)] {
            timeline.visits += 1;
            let Some(released) = timeline.released.get(&(address, reach)) else { continue };
            let Knowledge { acquired, observed, .. } = self.own(thread);
            if needs_fence { observed } else { acquired }.join(released, &mut timeline.visits);
        }
    }

    pub fn view<'a>(&'a self, is_shared: bool, timeline: &'a Timeline) -> View<'a> {
        let (floor, own_from, barrier) = match is_shared {
            true => (self.started, self.started, self.shared_barrier),
            false => (timeline.launch_start, self.turn_started, self.global_barrier),
        };
        let is_plain = !self.has_fine_order && (is_shared || self.turn_started == self.started);
        View { order: self, timeline, floor, own_from, barrier, is_plain }
    }
}

/// The order of one block's accesses to one space, at one moment.
#[derive(Clone, Copy)]
pub struct View<'a> {
    order: &'a BlockOrder,
    timeline: &'a Timeline,
    /// Earlier records are left over from earlier launches, or in shared memory from earlier blocks.
    pub floor: u32,
    /// Records from this time on are the block's own.
    pub own_from: u32,
    pub barrier: u32,
    /// Only barriers order anything, and records before `own_from` belong to other blocks.
    pub is_plain: bool,
}

impl View<'_> {
    /// Whether a write that is recorded is complete for a thread.
    #[inline(always)]
    pub fn sees(&self, record: Record, thread: usize) -> bool {
        self.follows(record, thread, &self.order.for_writes)
    }

    #[inline(always)]
    pub fn sees_read(&self, record: Record, thread: usize) -> bool {
        self.follows(record, thread, &self.order.for_reads)
    }

    #[inline(always)]
    fn follows(&self, record: Record, thread: usize, warps: &[Meetings]) -> bool {
        let time = record.time();
        if time < self.floor {
            return true;
        } else if record.has(Record::PENDING) {
            return false;
        }
        let is_plainly_before = time >= self.own_from && (time < self.barrier || record.thread() == thread);
        is_plainly_before || (!self.is_plain && self.follows_finely(record, thread, warps))
    }

    fn follows_finely(&self, record: Record, thread: usize, warps: &[Meetings]) -> bool {
        let (time, other, block) = (record.time(), record.thread(), self.block_of(record));
        let has_met = || other / 32 == thread / 32 && time < warps[other / 32].last(thread, other);
        if block == self.order.block && (time < self.barrier || other == thread || has_met()) {
            return true;
        }
        let keys = [block_key(block), warp_key(block, other / 32), thread_key(block, other)];
        self.acquired(thread).any(|clock| keys.iter().any(|&key| time < clock.get(key)))
    }

    fn acquired(&self, thread: usize) -> impl Iterator<Item = &Clock> {
        let all = [&self.order.common].into_iter().chain(self.order.own.get(thread));
        all.map(|knowledge| &knowledge.acquired).filter(|clock| !clock.is_empty())
    }

    pub fn has_acquired(&self, thread: usize) -> bool {
        self.acquired(thread).next().is_some()
    }

    pub fn block_of(&self, record: Record) -> u64 {
        if record.time() >= self.own_from { self.order.block } else { self.timeline.block_at(record.time()) }
    }

    pub fn is_own(&self, record: Record) -> bool {
        self.block_of(record) == self.order.block
    }
}
