//! Brings the lanes of a warp operation together, which may have come by different paths to different instructions.

use super::block::Block;
use super::lanes::{Active, Lanes};
use super::registers::{Row, mask_where};
use super::schedule::Group;
use crate::ptx::kernel::{Action, Instruction, Operand, WarpKind};
use crate::ptx::observer::Event;

/// The operands and results of one warp operation.
#[derive(Default)]
pub struct Exchange {
    /// A row for each word of the sources after the mask.
    pub inputs: Vec<Row>,
    /// A row for each word of the destinations, all zero at first.
    pub outputs: Vec<Row>,
    /// The lanes that take part.
    pub present: u32,
    /// A shuffle notes here which lane each lane reads.
    pub sources: Row,
}

/// Lanes of one warp that wait for the rest of their mask.
pub struct Waiter {
    pub group: Group,
    warp: usize,
    mask: u32,
}

/// Some lanes at one instruction, with the base of their frame.
type Site<'a> = (&'a Instruction, u32, u32);

fn columns(operands: &[Operand], base: u32) -> impl Iterator<Item = usize> {
    operands.iter().flat_map(|operand| operand.each_word()).map(move |word| word.column(base))
}

impl Block<'_> {
    /// Returns true if no lane had to wait, so that all simply go on to the next instruction.
    pub(super) fn join_warps(&mut self, instruction: &Instruction, active: Active) -> bool {
        let (masks, mut waiting) = (self.registers.place(instruction.sources[0]), Lanes::default());
        let mut exchange = std::mem::take(&mut self.exchange);
        for (warp, mut remaining) in active.lanes.warps() {
            let row = *self.registers.row_at(masks, warp);
            while remaining != 0 {
                let mask = row[remaining.trailing_zeros() as usize];
                let present =
                    if masks.is_uniform() { remaining } else { remaining & mask_where(|lane| row[lane] == mask) };
                remaining &= !present;
                if mask & self.live.warp(warp) & !present == 0 {
                    let arrival = self.watch.map(|_| self.here(Lanes::in_warp(warp, present)));
                    let site = (instruction, self.registers.base, present);
                    self.operate(&mut exchange, warp, mask, &[site], arrival.as_slice());
                } else {
                    waiting.set_warp(warp, waiting.warp(warp) | present);
                    self.warp_waiters.push(Waiter { group: self.here(Lanes::in_warp(warp, present)), warp, mask });
                }
            }
        }
        self.exchange = exchange;
        if waiting.is_empty() {
            return true;
        }
        let mut done = Group { id: self.id + 1, ..self.here(active.lanes.clone()) };
        done.lanes.remove(&waiting);
        if !done.lanes.is_empty() {
            self.make_ready(done);
        }
        self.release_warps();
        false
    }

    /// The waiters that take part in the same operation as the `nth`.
    fn partners(&self, nth: usize) -> impl Iterator<Item = usize> {
        let key =
            |waiter: &Waiter| (waiter.warp, waiter.mask, &self.world.kernel.code[waiter.group.id as usize].opcode);
        (0..self.warp_waiters.len())
            .filter(move |&other| key(&self.warp_waiters[other]) == key(&self.warp_waiters[nth]))
    }

    pub(super) fn release_warps(&mut self) {
        let mut nth = 0;
        while let Some(&Waiter { warp, mask, .. }) = self.warp_waiters.get(nth) {
            let present = self.partners(nth).fold(0, |all, it| all | self.warp_waiters[it].group.lanes.warp(warp));
            if mask & self.live.warp(warp) & !present == 0 { self.release(nth) } else { nth += 1 }
        }
    }

    pub(super) fn force_warp(&mut self) {
        self.release(0);
    }

    fn release(&mut self, nth: usize) {
        let (Waiter { warp, mask, .. }, code) = (&self.warp_waiters[nth], &self.world.kernel.code);
        let (warp, mask, partners) = (*warp, *mask, Vec::from_iter(self.partners(nth)));
        let groups: Vec<_> = partners.into_iter().rev().map(|it| self.warp_waiters.remove(it).group).collect();
        let sites: Vec<_> = groups.iter().map(|it| (&code[it.id as usize], it.base(), it.lanes.warp(warp))).collect();
        self.operate(&mut Exchange::default(), warp, mask, &sites, &groups);
        groups.into_iter().for_each(|group| self.make_ready(Group { id: group.id + 1, ..group }));
    }

    /// `arrivals` are the sites as an observer sees them.
    fn operate(&mut self, exchange: &mut Exchange, warp: usize, mask: u32, sites: &[Site], arrivals: &[Group]) {
        let (instruction, base, _) = sites[0];
        let Action::Warp(kind, collective) = &instruction.action else { unreachable!("only these join warps") };
        exchange.present = sites.iter().fold(0, |all, site| all | site.2);
        exchange.inputs.clear();
        exchange.inputs.extend(columns(&instruction.sources[1..], base).map(|it| *self.registers.row_of(it, warp)));
        for &(instruction, base, lanes) in &sites[1..] {
            for (input, column) in exchange.inputs.iter_mut().zip(columns(&instruction.sources[1..], base)) {
                super::lanes_of(lanes).for_each(|lane| input[lane] = self.registers.row_of(column, warp)[lane]);
            }
        }
        exchange.outputs.clear();
        exchange.outputs.resize(columns(&instruction.destinations, base).count(), [0; 32]);
        collective(exchange);
        if self.watch.is_some() {
            let (present, sources) = (exchange.present, (*kind == WarpKind::Shuffle).then_some(&exchange.sources));
            let forced = mask & self.live.warp(warp) & !present != 0;
            let event = Event::Warp { kind: *kind, warp, mask, present, arrivals, sources, forced };
            self.tell(&Lanes::in_warp(warp, present), &event);
        }
        for &(instruction, base, lanes) in sites {
            for (output, column) in exchange.outputs.iter().zip(columns(&instruction.destinations, base)) {
                self.registers.write_column(column, warp, lanes, output);
            }
        }
    }
}
