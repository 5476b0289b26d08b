//! What a work-group does together: barriers, asynchronous copies, reductions, scans and broadcasts.
//!
//! The number of a barrier is its flags, which tells an observer what memory it orders. Past a barrier all work-items
//! run an instruction as one, so that instruction can do the work of the whole group.

use super::call::{Call, read_float, register_bits, write_float};
use super::work_item::local_id;
use crate::ptx::kernel::{Action, Flow, Operand};
use crate::ptx::machine::{Pointer, limits};
use crate::ptx::observer::Event;
use crate::ptx::types::{B64, S32, Space, Type};

/// `CLK_LOCAL_MEM_FENCE`, `CLK_GLOBAL_MEM_FENCE` and `CLK_IMAGE_MEM_FENCE`.
const ALL_MEMORY: u64 = 7;

#[derive(Default)]
pub struct GroupState {
    /// The event of each asynchronous copy so far.
    copies: Vec<u64>,
    broadcast: u64,
}

fn barrier(call: &mut Call, flags: Operand) {
    let everyone = call.it.literal(0, 32);
    call.it.emit(Flow::Collective, &[], &[flags, everyone], Action::Barrier { waits: true, reduction: None });
}

fn meet(call: &mut Call, flags: u64) {
    let flags = call.it.literal(flags, 32);
    barrier(call, flags);
}

fn copy(call: &mut Call, is_strided: bool) -> Option<()> {
    let (to, from, count) = (call.pointer(0)?, call.pointer(1)?, call.whole(2)?);
    let stride = if is_strided { call.whole(3)? } else { call.it.literal(1, 64) };
    let sources = [to.address, from.address, count, stride, call.whole(3 + usize::from(is_strided))?];
    let (size, result) = (to.shape.bytes(), call.it.temporary(64));
    meet(call, 0);
    call.it.effect(Flow::Effect, &[result], &sources, move |block, instruction, active| {
        let (sources, threads): (_, Vec<usize>) = (&instruction.sources, active.lanes.threads().collect());
        let [count, stride, event] = [2, 3, 4].map(|nth| block.registers.get(sources[nth], threads[0]));
        // The stride is that of the side in global memory.
        let ends = [(sources[0], to.space), (sources[1], from.space)].map(|(address, space)| {
            let start = Pointer::new(&block.registers, address, 0, space).of_thread(&block.registers, threads[0]);
            (start, if space == Space::Shared { size.into() } else { stride.wrapping_mul(size.into()) })
        });
        // A longer copy has left local memory by then.
        for nth in 0..count.min(limits::SHARED_BYTES as u64 / u64::from(size) + 1) {
            let [to, from] = ends.map(|(start, step)| start.wrapping_add(step.wrapping_mul(nth)));
            // An element is copied by another work-item than the one that most likely owns it, so a missing barrier shows.
            let thread = threads[(nth as usize + threads.len() / 2) % threads.len()];
            let bytes = &mut [0; 128][..size as usize];
            block.tell(active.lanes, &Event::AsyncCopy { thread, from, to, read: size, size });
            block.read_bytes(thread, from, 1, bytes)?;
            block.write_bytes(thread, to, 1, bytes)?;
        }
        block.tell(active.lanes, &Event::AsyncCommit);
        let event = if event == 0 { block.group.copies.len() as u64 + 1 } else { event };
        block.group.copies.push(event);
        block.registers.fill(instruction.destinations[0], active, event);
        Ok(())
    });
    call.give(B64, &[result])
}

/// Copies complete in order, so this waits for the last one of any of the events, and for all before it.
fn wait(call: &mut Call) -> Option<()> {
    let sources = [call.lane(0, 0)?, call.whole(1)?];
    call.it.effect(Flow::Effect, &[], &sources, |block, instruction, active| {
        let (thread, copies) = (active.lanes.leader(), &block.group.copies);
        let [count, list] = [0, 1].map(|nth| block.registers.get(instruction.sources[nth], thread));
        let mut pending = copies.len();
        for nth in 0..count.min(1 << 16) {
            let mut event = [0; 8];
            block.read_bytes(thread, list.wrapping_add(nth * 8), 1, &mut event)?;
            let later = copies.iter().rev().take(pending).position(|&copy| copy == u64::from_le_bytes(event));
            pending = later.unwrap_or(pending);
        }
        block.tell(active.lanes, &Event::AsyncWait { pending: pending as u32 });
        Ok(())
    });
    meet(call, ALL_MEMORY);
    Some(())
}

/// The value goes through the group's state, since all but one work-item may pass one that is unset.
fn broadcast(call: &mut Call) -> Option<()> {
    let (ty, value) = (call.shape(0).filter(|shape| shape.lanes == 1)?.ty, call.lane(0, 0)?);
    let mut is_source = call.it.literal(1, 1);
    for nth in 1..call.parameters.len() {
        let axis = call.it.literal(nth as u64 - 1, 32);
        let sources = [is_source, call.lane(nth, 0)?, local_id(call, axis)];
        is_source = call.predicate(&sources, |[so_far, wanted, own, _]| so_far == 1 && wanted == own);
    }
    meet(call, ALL_MEMORY);
    call.it.effect(Flow::Arithmetic, &[], &[value, is_source], |block, instruction, active| {
        let source = active.lanes.threads().find(|&thread| block.registers.get(instruction.sources[1], thread) == 1);
        block.group.broadcast = source.map_or(0, |thread| block.registers.get(instruction.sources[0], thread));
        Ok(())
    });
    let result = call.it.temporary(value.bits);
    call.it.effect(Flow::Effect, &[result], &[], |block, instruction, active| {
        block.registers.fill(instruction.destinations[0], active, block.group.broadcast);
        Ok(())
    });
    call.give(ty, &[result])
}

#[derive(Clone, Copy)]
enum Operation {
    Add,
    Min,
    Max,
}

impl Operation {
    fn identity(self, ty: Type) -> u64 {
        let (float, integer) = match self {
            Self::Add => (0.0, 0),
            Self::Min => (f64::INFINITY, i128::MAX),
            Self::Max => (f64::NEG_INFINITY, i128::MIN),
        };
        if ty.is_float() { write_float(ty, float) } else { ty.saturate(integer) as u64 }
    }

    fn apply(self, ty: Type, a: u64, b: u64) -> u64 {
        let (x, y) = (read_float(ty, a), read_float(ty, b));
        match (self, ty.is_float()) {
            (Self::Add, true) => write_float(ty, x + y),
            (Self::Min, true) => write_float(ty, x.min(y)),
            (Self::Max, true) => write_float(ty, x.max(y)),
            (Self::Add, false) => a.wrapping_add(b),
            (Self::Min, false) => ty.integer(a).min(ty.integer(b)) as u64,
            (Self::Max, false) => ty.integer(a).max(ty.integer(b)) as u64,
        }
    }
}

/// Whose values a work-item's result takes in.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    Everyone,
    UpToItself,
    Before,
}

fn combine(call: &mut Call, ty: Type, value: Operand, operation: Operation, reach: Reach) -> Option<()> {
    let result = call.it.temporary(register_bits(ty));
    meet(call, ALL_MEMORY);
    call.it.effect(Flow::Arithmetic, &[result], &[value], move |block, instruction, active| {
        let (value, result, mut total) = (instruction.sources[0], instruction.destinations[0], operation.identity(ty));
        for thread in active.lanes.threads() {
            let before = total;
            total = operation.apply(ty, total, block.registers.get(value, thread));
            block.registers.set(result, thread, if reach == Reach::Before { before } else { total });
        }
        if reach == Reach::Everyone {
            block.registers.fill(result, active, total);
        }
        Ok(())
    });
    call.give(ty, &[result])
}

fn collective(call: &mut Call, name: &str) -> Option<()> {
    let (ty, value) = (call.shape(0).filter(|shape| shape.lanes == 1)?.ty, call.lane(0, 0)?);
    if let "all" | "any" = name {
        let truth = call.apply(S32, &[value], |[value, ..]| (value != 0).into());
        return combine(call, S32, truth, if name == "all" { Operation::Min } else { Operation::Max }, Reach::Everyone);
    }
    let (reach, operation) = name.rsplit_once('_')?;
    let reach = match reach {
        "reduce" => Reach::Everyone,
        "scan_inclusive" => Reach::UpToItself,
        "scan_exclusive" => Reach::Before,
        _ => return None,
    };
    let operation = match operation {
        "add" => Operation::Add,
        "min" => Operation::Min,
        "max" => Operation::Max,
        _ => return None,
    };
    combine(call, ty, value, operation, reach)
}

pub fn emit(call: &mut Call) -> Option<()> {
    match call.name {
        "barrier" | "work_group_barrier" => {
            let flags = call.lane(0, 0)?;
            let flags = call.apply(S32, &[flags], |[flags, ..]| flags & ALL_MEMORY);
            barrier(call, flags);
            Some(())
        }
        "async_work_group_copy" => copy(call, false),
        "async_work_group_strided_copy" => copy(call, true),
        "wait_group_events" => wait(call),
        "prefetch" => Some(()),
        "work_group_broadcast" => broadcast(call),
        name => collective(call, name.strip_prefix("work_group_")?),
    }
}
