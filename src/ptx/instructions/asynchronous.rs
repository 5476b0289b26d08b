//! `cp.async` and `mbarrier`. A copy is complete as soon as it starts, which is one of the orders that PTX allows.

use super::memory::{ORDERS, SCOPES, cache_hints};
use crate::ptx::decode::{Decoder, Storage};
use crate::ptx::error::{FaultKind, Result};
use crate::ptx::kernel::{Flow, Operand};
use crate::ptx::machine::{Block, Lanes, Pointer, Trouble, each_thread};
use crate::ptx::observer::{Event, MbarrierKind};
use crate::ptx::syntax::body::Argument;
use crate::ptx::types::{B64, Space, Type, U32};

fn emit_event(it: &mut Decoder, event: impl Fn() -> Event<'static> + Send + Sync + 'static) {
    it.effect(Flow::Effect, &[], &[], move |block, _, active| {
        block.tell(active.lanes, &event());
        Ok(())
    });
}

pub fn copy(it: &mut Decoder) -> Result<()> {
    it.needed(|it| it.one_of(&["async"]))?;
    it.require(!it.statement.opcode.contains("bulk"))?;
    match it.one_of(&["commit_group", "wait_group", "wait_all", "mbarrier"]) {
        Some("commit_group") => emit_event(it, || Event::AsyncCommit),
        Some("wait_group") => {
            let pending = it.immediate(0)? as u32;
            emit_event(it, move || Event::AsyncWait { pending });
        }
        Some("wait_all") => {
            emit_event(it, || Event::AsyncCommit);
            emit_event(it, || Event::AsyncWait { pending: 0 });
        }
        Some(_) => {
            it.needed(|it| it.one_of(&["arrive"]))?;
            let counts = it.flag("noinc");
            return emit_mbarrier(it, Operation::ArriveAfterCopies { counts });
        }
        None => return start_copy(it),
    }
    Ok(())
}

/// How many bytes a copy reads: a number, or a predicate that says to read none.
fn read_size(it: &mut Decoder, size: u64) -> Result<Operand> {
    let is_predicate = match it.argument(3)? {
        Argument::Name(name, _) => matches!(it.storage(name)?, Some(Storage::Register(it)) if it.bits == 1),
        other => matches!(other, Argument::Not(_)),
    };
    if !is_predicate {
        return it.source(3, U32);
    }
    let ignores = it.source(3, Type::Pred)?;
    Ok(it.derive(Flow::Arithmetic, 32, &[ignores], each_thread(move |[ignores, ..]| size * (1 - ignores))))
}

fn start_copy(it: &mut Decoder) -> Result<()> {
    let (spaces, hints, size) = ((it.space(), it.space()), cache_hints(it), it.immediate(2)?);
    it.require(spaces == (Space::Shared, Space::Global) && matches!(size, 4 | 8 | 16))?;
    let ((to, to_offset, _), (from, from_offset, _)) =
        (it.memory_address(0, spaces.0)?, it.memory_address(1, spaces.1)?);
    let read = if it.arguments().len() > 3 + hints { read_size(it, size as u64)? } else { it.literal(size as u64, 32) };
    let size = size as u32;
    it.effect(Flow::Effect, &[], &[to, from, read], move |block, instruction, active| {
        let targets = Pointer::new(&block.registers, instruction.sources[0], to_offset, Space::Shared);
        let origins = Pointer::new(&block.registers, instruction.sources[1], from_offset, Space::Global);
        for thread in active.lanes.threads() {
            let (to, from) = (targets.of_thread(&block.registers, thread), origins.of_thread(&block.registers, thread));
            let (read, mut bytes) = (size.min(block.registers.get(instruction.sources[2], thread) as u32), [0; 16]);
            block.tell(active.lanes, &Event::AsyncCopy { thread, from, to, read, size });
            block.read_bytes(thread, from, size, &mut bytes[..read as usize])?;
            block.write_bytes(thread, to, size, &bytes[..size as usize])?;
        }
        Ok(())
    });
    Ok(())
}

/// The state of an `mbarrier`, which is kept in its 64 bits of shared memory.
#[derive(Clone, Copy)]
struct State {
    expected: i64,
    pending: i64,
    /// Bytes that are yet to arrive.
    transactions: i64,
    parity: u64,
}

impl State {
    const FIELD: u32 = 21;

    fn unpack(bits: u64) -> Self {
        let field = |nth: u32| Type::Signed(Self::FIELD as u8).integer(bits >> (nth * Self::FIELD)) as i64;
        Self { expected: field(0), pending: field(1), transactions: field(2), parity: bits >> 63 }
    }

    fn pack(self) -> u64 {
        let field = |value: i64, nth: u32| (value as u64 & ((1 << Self::FIELD) - 1)) << (nth * Self::FIELD);
        field(self.expected, 0) | field(self.pending, 1) | field(self.transactions, 2) | self.parity << 63
    }

    /// Starts the next phase if this one is complete.
    fn settle(&mut self) -> bool {
        let completes = self.pending == 0 && self.transactions == 0;
        if completes {
            (self.pending, self.parity) = (self.expected, self.parity ^ 1);
        }
        completes
    }
}

#[derive(Clone, Copy)]
enum Operation {
    Init,
    Invalidate,
    /// The operand is a count of bytes if it `expects`, or else of arrivals.
    Arrive {
        drops: bool,
        expects: bool,
    },
    ArriveAfterCopies {
        counts: bool,
    },
    Transact {
        sign: i64,
    },
    /// The operand is a parity, or else a state that an arrival returned.
    Wait {
        by_parity: bool,
    },
}

impl Operation {
    /// Returns what happened, and the value for the destination.
    fn apply(self, state: &mut State, operand: u64) -> (MbarrierKind, u64) {
        let (before, count) = (state.pack(), operand as u32 as i64);
        let kind = match self {
            Self::Init => {
                *state = State { expected: count, pending: count, transactions: 0, parity: 0 };
                MbarrierKind::Init
            }
            Self::Invalidate => MbarrierKind::Invalidate,
            Self::Arrive { drops, expects } => {
                let (arrivals, bytes) = if expects { (1, count) } else { (count, 0) };
                state.expected -= arrivals * i64::from(drops);
                (state.pending, state.transactions) = (state.pending - arrivals, state.transactions + bytes);
                MbarrierKind::Arrive { completes: state.settle() }
            }
            Self::ArriveAfterCopies { counts } => {
                state.pending -= i64::from(counts);
                MbarrierKind::ArriveAfterCopies { completes: counts && state.settle() }
            }
            Self::Transact { sign } => {
                state.transactions += sign * count;
                MbarrierKind::Transaction { completes: state.settle() }
            }
            Self::Wait { by_parity } => {
                let passed = state.parity != if by_parity { operand & 1 } else { operand >> 63 };
                return (MbarrierKind::Wait { passed }, passed.into());
            }
        };
        (kind, before)
    }

    fn run(self, block: &mut Block, lanes: &Lanes, thread: usize, address: u64, operand: u64) -> Result<u64, Trouble> {
        let mut bytes = [0; 8];
        block.read_bytes(thread, address, 8, &mut bytes)?;
        let mut state = State::unpack(u64::from_le_bytes(bytes));
        let (parity, (kind, result)) = (state.parity, self.apply(&mut state, operand));
        if kind == MbarrierKind::Init {
            block.phases.insert(address, 0);
        }
        let Some(phase) = block.phases.get_mut(&address) else {
            return Err(Trouble::new(
                thread,
                FaultKind::Illegal("an `mbarrier` is used before `mbarrier.init`".into()),
            ));
        };
        let phase = std::mem::replace(phase, *phase + u32::from(kind != MbarrierKind::Init && parity != state.parity));
        block.tell(lanes, &Event::Mbarrier { thread, address, kind, phase });
        match kind {
            MbarrierKind::Wait { .. } if thread == lanes.leader() => block.patience.polled(address),
            MbarrierKind::Wait { .. } => {}
            _ => block.write_bytes(thread, address, 8, &state.pack().to_le_bytes())?,
        }
        Ok(result)
    }
}

pub fn mbarrier(it: &mut Decoder) -> Result<()> {
    let names = [
        "init",
        "inval",
        "arrive",
        "arrive_drop",
        "expect_tx",
        "complete_tx",
        "test_wait",
        "try_wait",
        "pending_count",
    ];
    let operation = match it.needed(|it| it.one_of(&names))? {
        "init" => Operation::Init,
        "inval" => Operation::Invalidate,
        "expect_tx" => Operation::Transact { sign: 1 },
        "complete_tx" => Operation::Transact { sign: -1 },
        "test_wait" | "try_wait" => Operation::Wait { by_parity: it.flag("parity") },
        "pending_count" => {
            let (ty, compute) = (it.ty_among("b64")?, each_thread(|[bits, ..]| State::unpack(bits).pending as u64));
            return it.simple(Flow::Arithmetic, U32, &[ty], compute);
        }
        name => Operation::Arrive { drops: name == "arrive_drop", expects: it.flag("expect_tx") },
    };
    it.flag("noComplete");
    it.choice(&ORDERS);
    it.choice(&SCOPES);
    emit_mbarrier(it, operation)
}

fn emit_mbarrier(it: &mut Decoder, operation: Operation) -> Result<()> {
    let (space, _) = (it.space(), it.ty_among("b64")?);
    let (destinations, operand_type) = match operation {
        Operation::Arrive { .. } => (vec![it.destination(0, B64)?], U32),
        Operation::Wait { by_parity } => (vec![it.destination(0, Type::Pred)?], if by_parity { U32 } else { B64 }),
        _ => (Vec::new(), U32),
    };
    let (base, offset, space) = it.memory_address(destinations.len(), space)?;
    let nth = destinations.len() + 1;
    let operand = if nth < it.arguments().len() { it.source(nth, operand_type)? } else { it.literal(1, 32) };
    it.effect(Flow::Effect, &destinations, &[base, operand], move |block, instruction, active| {
        let pointer = Pointer::new(&block.registers, instruction.sources[0], offset, space);
        for thread in active.lanes.threads() {
            let (address, operand) =
                (pointer.of_thread(&block.registers, thread), block.registers.get(instruction.sources[1], thread));
            let result = operation.run(block, active.lanes, thread, address, operand)?;
            instruction.destinations.iter().for_each(|&destination| block.registers.set(destination, thread, result));
        }
        Ok(())
    });
    Ok(())
}
