//! `atom` and `red`.

use super::arithmetic::{Modes, Operation, canonical, flushed, picks_first};
use super::memory::{ORDERS, SCOPES, cache_hints, plain, vector_length};
use crate::ptx::decode::Decoder;
use crate::ptx::error::Result;
use crate::ptx::float::{Format, Rounding, each_element};
use crate::ptx::kernel::{Flow, Operand};
use crate::ptx::machine::Pointer;
use crate::ptx::observer::{Access, AccessKind, AtomicKind, Order, Scope};
use crate::ptx::types::{Space, Type};

const KINDS: [(&str, (AtomicKind, &str)); 10] = [
    ("add", (AtomicKind::Add, "u32 s32 u64 s64 f16 f16x2 bf16 bf16x2 f32 f64")),
    ("and", (AtomicKind::And, "b32 b64")),
    ("or", (AtomicKind::Or, "b32 b64")),
    ("xor", (AtomicKind::Xor, "b32 b64")),
    ("min", (AtomicKind::Min, "u32 s32 u64 s64 f16 f16x2 bf16 bf16x2")),
    ("max", (AtomicKind::Max, "u32 s32 u64 s64 f16 f16x2 bf16 bf16x2")),
    ("inc", (AtomicKind::Increment, "u32")),
    ("dec", (AtomicKind::Decrement, "u32")),
    ("exch", (AtomicKind::Exchange, "b32 b64 b128")),
    ("cas", (AtomicKind::CompareAndSwap, "b16 b32 b64 b128")),
];

fn update_integer(kind: AtomicKind, ty: Type, old: u64, [value, replacement]: [u64; 2]) -> u64 {
    match kind {
        AtomicKind::Add => old.wrapping_add(value),
        AtomicKind::And => old & value,
        AtomicKind::Or => old | value,
        AtomicKind::Xor => old ^ value,
        AtomicKind::Min => ty.integer(old).min(ty.integer(value)) as u64,
        AtomicKind::Max => ty.integer(old).max(ty.integer(value)) as u64,
        AtomicKind::Increment if old >= value => 0,
        AtomicKind::Increment => old + 1,
        AtomicKind::Decrement if old == 0 || old > value => value,
        AtomicKind::Decrement => old - 1,
        AtomicKind::Exchange => value,
        AtomicKind::CompareAndSwap if old == value => replacement,
        AtomicKind::CompareAndSwap => old,
    }
}

/// An `f32` sum flushes subnormal numbers in global memory, and keeps them in shared memory.
fn update_float(kind: AtomicKind, ty: Type, old: u64, value: u64, is_global: bool) -> u64 {
    let Some(format) = Format::of(ty) else { return (f64::from_bits(old) + f64::from_bits(value)).to_bits() };
    if ty == Type::F32 {
        let input = |bits: u64| flushed(f32::from_bits(bits as u32), is_global);
        return canonical(flushed(input(old) + input(value), is_global)).to_bits().into();
    }
    each_element(ty, [old, value, 0, 0], |bits| {
        if kind == AtomicKind::Add {
            return Operation::Add.narrow(format, Modes::PLAIN, bits);
        }
        let (a, b) = (format.widen(bits[0]), format.widen(bits[1]));
        format.round(if picks_first(a, b, kind == AtomicKind::Min) { a } else { b }, Rounding::Nearest)
    })
}

pub fn atomic(it: &mut Decoder) -> Result<()> {
    let (order, scope) = (it.choice(&ORDERS).unwrap_or(Order::Relaxed), it.choice(&SCOPES).unwrap_or(Scope::Device));
    let (kind, types) = it.needed(|it| it.choice(&KINDS))?;
    let (space, count, ty) = (it.space(), vector_length(it), it.ty_among(types)?);
    it.require(count == 1 || ty.is_float() && ty.bytes() as usize * count <= 16)?;
    it.flag("noftz");
    let (first, operands) = (usize::from(it.name == "atom"), 1 + usize::from(kind == AtomicKind::CompareAndSwap));
    let hints = cache_hints(it);
    it.arity(first + 1 + operands + hints)?;
    let (base, offset, space) = it.memory_address(first, space)?;
    let mut sources = vec![base];
    for nth in 0..operands {
        sources.extend(it.vector_source(first + 1 + nth, count, ty)?);
    }
    let destinations = if first == 1 { it.vector_destination(0, count, ty)? } else { Vec::new() };
    let access = Access { order, scope, ..plain(AccessKind::Atomic(kind), space, offset, ty.bytes(), count) };
    if ty.bits() == 128 {
        emit_wide(it, Access { element: 8, ..access }, &destinations, &sources);
    } else {
        emit(it, access, kind, ty, &destinations, &sources);
    }
    Ok(())
}

/// A 128-bit exchange or compare-and-swap. It has two elements of 64 bits, but compares them as one.
fn emit_wide(it: &mut Decoder, access: Access, destinations: &[Operand], sources: &[Operand]) {
    let halves =
        |operands: &[Operand]| [0, 1].map(|nth| Vec::from_iter(operands.iter().map(|it| it.halves()[nth]))).concat();
    let sources = [vec![sources[0]], halves(&sources[1..])].concat();
    it.linker.kernel.blocks_communicate |= access.space != Space::Shared;
    it.effect(Flow::Memory, &halves(destinations), &sources, move |block, instruction, active| {
        block.announce(&access, instruction, active.lanes);
        let (pointer, operands) = (Pointer::of(&access, &block.registers, instruction), &instruction.sources[1..]);
        let (low, high) = operands.split_at(operands.len() / 2);
        for thread in active.lanes.threads() {
            let (address, mut old) = (pointer.of_thread(&block.registers, thread), [0u64; 2]);
            let [expected, new] =
                [0, low.len() - 1].map(|nth| [low[nth], high[nth]].map(|it| block.registers.get(it, thread)));
            block.read_bytes(thread, address, 16, bytemuck::bytes_of_mut(&mut old))?;
            if low.len() == 1 || old == expected {
                block.write_bytes(thread, address, 16, bytemuck::bytes_of(&new))?;
            }
            instruction.destinations.iter().zip(old).for_each(|(&to, value)| block.registers.set(to, thread, value));
        }
        Ok(())
    });
}

pub fn emit(
    it: &mut Decoder,
    access: Access,
    kind: AtomicKind,
    ty: Type,
    destinations: &[Operand],
    sources: &[Operand],
) {
    it.linker.kernel.blocks_communicate |= access.space != Space::Shared;
    it.effect(Flow::Memory, destinations, sources, move |block, instruction, active| {
        block.atomic(&access, instruction, active.lanes, &move |old, values, is_global| match ty.is_float() {
            true => update_float(kind, ty, old, values[0], is_global),
            false => update_integer(kind, ty, old, values),
        })
    });
}
