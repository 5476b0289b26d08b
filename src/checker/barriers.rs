//! Barriers, fences and warp operations: reports those that threads disagree on, and passes on what they order.

use super::faults::{Act, Fault};
use super::order::Fenced;
use super::sampling::cost;
use super::sites::Verb;
use super::watcher::Watcher;
use crate::ptx::{Arrival, Lanes, Scope, Step, WarpKind};

/// In OpenCL, the number of a barrier is its flags.
const LOCAL_FENCE: u32 = 1;
const GLOBAL_OR_IMAGE_FENCE: u32 = 2 | 4;

/// Whether all threads must run this very instruction. `barrier.sync` lets them come from several.
fn is_aligned(opcode: &str) -> bool {
    opcode.starts_with("bar.") || opcode.contains("aligned")
}

impl Watcher<'_, '_> {
    fn act_of(&mut self, arrival: &Arrival) -> Act {
        let site = self.state.sites.number(&self.code.kernel, arrival.id, &arrival.stack, Verb::Other);
        self.act(site, arrival.lanes.leader())
    }

    pub fn fence(&mut self, lanes: &Lanes, scope: Scope) {
        self.block.order.fence(lanes, scope, &mut self.state.timeline);
        self.meter.spent += u64::from(lanes.count()) * cost::SINGLE;
    }

    pub fn exit(&mut self, step: &Step) {
        if self.is_opencl() && self.block.leaver.is_none() && step.lanes != step.live {
            let site = self.site(step, Verb::Other);
            self.block.leaver = Some(self.act(site, step.lanes.leader()));
        }
    }

    pub fn arrive(&mut self, step: &Step, barrier: u32, lanes: &Lanes) {
        let has_count = step.value(step.instruction.sources[1], lanes.leader()) != 0;
        if has_count {
            self.block.order.arrive(barrier as usize, lanes, step.live, &mut self.state.timeline);
        }
    }

    pub fn barrier(&mut self, step: &Step, barrier: u32, count: Option<u32>, arrivals: &[Arrival], forced: bool) {
        self.meter.spent += 4 * cost::STEP;
        self.pool_votes(arrivals);
        let is_divergent = self.judge_barrier(step, count, arrivals, forced);
        let (is_opencl, order, timeline) = (self.is_opencl(), &mut self.block.order, &mut self.state.timeline);
        if count.is_some() && !is_divergent {
            let mut waiters = Lanes::default();
            let waits = |arrival: &&Arrival| !step.kernel().code[arrival.id as usize].opcode.contains("arrive");
            arrivals.iter().filter(waits).for_each(|arrival| waiters.add(&arrival.lanes));
            return order.depart(barrier as usize, &waiters, timeline);
        }
        // After a divergent barrier, races would only repeat that fault.
        let flags = if is_opencl && !is_divergent { barrier } else { u32::MAX };
        let fenced = Fenced { shared: flags & LOCAL_FENCE != 0, global: flags & GLOBAL_OR_IMAGE_FENCE != 0 };
        order.barrier(fenced, timeline);
        if is_opencl && fenced.global {
            order.fence_at_barrier(timeline);
        }
        if flags != 0 {
            self.block.last_barrier = timeline.now;
        }
    }

    /// Returns whether the barrier is at fault.
    fn judge_barrier(&mut self, step: &Step, count: Option<u32>, arrivals: &[Arrival], forced: bool) -> bool {
        let needs_all = |it: &Arrival| self.is_opencl() || is_aligned(&step.kernel().code[it.id as usize].opcode);
        let is_split = count.is_none() && arrivals.len() > 1 && arrivals.iter().all(needs_all);
        if !is_split && !forced && self.block.leaver.is_none() {
            return false;
        }
        let waiter = self.act_of(&arrivals[0]);
        let fault = match self.block.leaver {
            _ if is_split => Fault::SplitBarrier { one: waiter, other: self.act_of(&arrivals[1]) },
            Some(leaver) => Fault::ExitBeforeBarrier { waiter, leaver },
            None => Fault::StuckBarrier { waiter },
        };
        self.state.faults.add([waiter.site; 2], 0, || fault);
        true
    }

    pub fn warp_operation(&mut self, step: &Step, kind: WarpKind, mask: u32, arrivals: &[Arrival], forced: bool) {
        let warp = step.lanes.leader() / 32;
        let (present, live) = (step.lanes.warp(warp), step.live.warp(warp));
        let outsiders = present & !mask;
        if outsiders != 0 || forced {
            let act =
                self.act_of(arrivals.iter().find(|it| it.lanes.warp(warp) & outsiders != 0).unwrap_or(&arrivals[0]));
            let fault = match outsiders {
                0 => Fault::AbsentLane { act, mask, lane: (mask & live & !present).trailing_zeros() },
                _ => Fault::NotInOwnMask {
                    act: Act { thread: warp * 32 + outsiders.trailing_zeros() as usize, ..act },
                    mask,
                },
            };
            self.state.faults.add([act.site; 2], 0, || fault);
        }
        let orders_writes = matches!(kind, WarpKind::Barrier | WarpKind::Matrix);
        self.block.order.warp_meets(warp, present, live, orders_writes, &mut self.state.timeline);
        self.meter.spent += 4 * cost::STEP;
    }
}
