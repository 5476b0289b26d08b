//! The sixteen barriers of a block.

use super::block::{Block, Trouble};
use super::lanes::{Active, Lanes};
use super::schedule::Group;
use crate::ptx::error::FaultKind;
use crate::ptx::kernel::{Action, Guard, Instruction, Reduction};
use crate::ptx::observer::Event;

#[derive(Default)]
pub struct Barrier {
    arrivals: Vec<Group>,
    arrived: Lanes,
    /// How many threads it expects, if not all.
    count: Option<u32>,
    /// How many of the threads that arrived gave a true predicate.
    votes: u32,
}

impl Barrier {
    pub fn clear(&mut self) {
        if !self.arrived.is_empty() {
            *self = Self::default();
        }
    }
}

fn waits(instruction: &Instruction) -> bool {
    matches!(instruction.action, Action::Barrier { waits: true, .. })
}

impl Block<'_> {
    /// Returns true if the threads simply go on to the next instruction.
    pub(super) fn arrive(&mut self, instruction: &Instruction, lanes: &Lanes) -> Result<bool, Trouble> {
        let (number, count) = (instruction.sources[0], instruction.sources[1]);
        let is_plain = instruction.sources.len() == 2 && waits(instruction) && self.watch.is_none();
        let is_for_all = self.registers.is_uniform(count) && self.registers.get(count, 0) == 0;
        if is_plain && is_for_all && *lanes == self.live {
            return Ok(true);
        }
        for (number, lanes) in self.registers.partition(number, lanes) {
            let count = Some(self.registers.get(count, lanes.leader()) as u32).filter(|&count| count > 0);
            if number >= self.barriers.len() as u64 {
                return Err(Trouble::new(lanes.leader(), FaultKind::Illegal(format!("there is no barrier {number}"))));
            }
            // A barrier with a count may open several times for one group.
            match count {
                Some(_) => lanes.warps().for_each(|(warp, mask)| {
                    self.join(number as usize, count, instruction, Lanes::in_warp(warp, mask));
                }),
                None => self.join(number as usize, count, instruction, lanes),
            }
        }
        Ok(!waits(instruction))
    }

    fn join(&mut self, number: usize, count: Option<u32>, instruction: &Instruction, lanes: Lanes) {
        self.tell(&lanes, &Event::Arrive { barrier: number as u32, lanes: &lanes, waits: waits(instruction) });
        let vote = instruction.sources.get(2).map(|&predicate| Guard { predicate, negated: false });
        let votes = vote.map_or(0, |vote| self.registers.passing(vote, &lanes).count());
        let group = self.here(lanes);
        let barrier = &mut self.barriers[number];
        barrier.arrived.add(&group.lanes);
        (barrier.count, barrier.votes) = (count, barrier.votes + votes);
        match barrier.arrivals.iter_mut().find(|other| other.id == group.id && other.stack == group.stack) {
            Some(same) => same.lanes.add(&group.lanes),
            None => barrier.arrivals.push(group),
        }
        self.open_if_complete(number);
    }

    pub(super) fn open_if_complete(&mut self, number: usize) {
        let Barrier { arrived, count, .. } = &self.barriers[number];
        if arrived.is_empty() {
            return;
        }
        // The hardware counts whole warps.
        let is_full = |warp: usize| self.live.warp(warp) & !arrived.warp(warp) == 0;
        let is_counted = |count| arrived.warps().filter(|&(warp, _)| is_full(warp)).count() as u32 * 32 >= count;
        if count.is_some_and(is_counted) || self.live.warps().all(|(warp, _)| is_full(warp)) {
            self.open(number, false);
        }
    }

    pub(super) fn first_waiter(&self, number: usize) -> Option<Group> {
        self.barriers[number].arrivals.iter().find(|group| waits(&self.world.kernel.code[group.id as usize])).cloned()
    }

    pub(super) fn open(&mut self, number: usize, forced: bool) {
        let Barrier { arrivals, arrived, count, votes } = std::mem::take(&mut self.barriers[number]);
        self.tell(&arrived, &Event::Barrier { barrier: number as u32, count, arrivals: &arrivals, forced });
        for group in arrivals {
            let instruction = &self.world.kernel.code[group.id as usize];
            let Action::Barrier { waits: true, reduction } = instruction.action else { continue };
            if let Some(reduction) = reduction {
                let result = match reduction {
                    Reduction::Count => votes,
                    Reduction::All => (votes == arrived.count()).into(),
                    Reduction::Any => (votes > 0).into(),
                };
                let active = Active { lanes: &group.lanes, whole: group.lanes == self.live };
                self.registers.fill_column(instruction.destinations[0].column(group.base()), active, result);
            }
            self.make_ready(Group { id: group.id + 1, ..group });
        }
    }
}
