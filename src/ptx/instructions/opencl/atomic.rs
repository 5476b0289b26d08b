//! Fences and atomic operations, those of OpenCL 1 and those that came from C11.

use super::call::{Call, Pointer, register_bits, write_float};
use super::mangling::Parameter;
use crate::ptx::instructions::{atomic, memory, synchronize};
use crate::ptx::kernel::{Flow, Guard, Operand, Preset};
use crate::ptx::observer::{Access, AccessKind, AtomicKind, Order, Scope};
use crate::ptx::types::{S32, Space, Type};

/// The value of the first argument of this enum type, if it is spelt out in the call.
fn constant(call: &Call, type_name: &str) -> Option<u64> {
    let nth = call.parameters.iter().position(|parameter| *parameter == Parameter::Named(type_name))?;
    let (kernel, mut operand) = (&call.it.linker.kernel, call.whole(nth)?);
    // clang moves a constant to a register just before the call.
    for instruction in kernel.code.iter().rev().take_while(|it| it.flow != Flow::Branch) {
        if instruction.destinations.contains(&operand) {
            operand = *instruction.sources.first().filter(|_| instruction.flow == Flow::Copy)?;
        }
    }
    match kernel.presets.iter().find(|(_, preset)| preset.index == operand.index)? {
        (Preset::Literal(value), _) => Some(*value),
        _ => None,
    }
}

/// An order or a scope that is computed counts as the strongest, which can hide a race and never invents one.
fn order_and_scope(call: &Call) -> (Order, Scope) {
    let order = match constant(call, "memory_order") {
        Some(0) => Order::Relaxed,
        Some(2) => Order::Acquire,
        Some(3) => Order::Release,
        _ => Order::AcquireRelease,
    };
    (order, if constant(call, "memory_scope") == Some(1) { Scope::Block } else { Scope::Device })
}

#[derive(Clone, Copy)]
struct Target {
    pointer: Pointer,
    order: Order,
    scope: Scope,
}

impl Target {
    fn access(self, kind: AccessKind) -> Access {
        let order = match (self.order, kind) {
            (Order::AcquireRelease, AccessKind::Read) => Order::Acquire,
            (Order::AcquireRelease, AccessKind::Write) => Order::Release,
            (order, _) => order,
        };
        Access { order, scope: self.scope, ..self.pointer.access(kind, 0) }
    }

    fn transfer(self, call: &mut Call, kind: AccessKind, value: Operand) {
        call.it.linker.kernel.blocks_communicate |= self.pointer.space != Space::Shared;
        memory::emit_access(call.it, self.access(kind), self.pointer.address, &[value]);
    }

    /// Gives the old value.
    fn update(self, call: &mut Call, kind: AtomicKind, values: &[Operand]) -> Operand {
        let ty = self.pointer.shape.ty;
        let moves_bits = matches!(kind, AtomicKind::Exchange | AtomicKind::CompareAndSwap);
        let (old, sources) = (call.it.temporary(register_bits(ty)), [&[self.pointer.address], values].concat());
        let ty = if moves_bits { Type::Bits(ty.bits() as u8) } else { ty };
        atomic::emit(call.it, self.access(AccessKind::Atomic(kind)), kind, ty, &[old], &sources);
        old
    }
}

fn compare_exchange(call: &mut Call, target: Target) -> Option<()> {
    let (place, desired) = (call.pointer(1)?, call.lane(2, 0)?);
    let expected = call.load(place, 0);
    let old = target.update(call, AtomicKind::CompareAndSwap, &[expected, desired]);
    let succeeded = call.predicate(&[old, expected], |[old, expected, ..]| old == expected);
    call.it.guard = Some(Guard { predicate: succeeded, negated: true });
    call.store(place, 0, old);
    call.it.guard = None;
    let result = call.apply(S32, &[succeeded], |[succeeded, ..]| succeeded);
    call.give(S32, &[result])
}

fn operate(call: &mut Call, operation: &str, target: Target) -> Option<()> {
    let ty = target.pointer.shape.ty;
    let (kind, values) = match operation {
        "add" => (AtomicKind::Add, vec![call.lane(1, 0)?]),
        "sub" => {
            let value = call.lane(1, 0)?;
            let negate =
                move |[a, ..]: [u64; 4]| if ty.is_float() { a ^ write_float(ty, -0.0) } else { a.wrapping_neg() };
            (AtomicKind::Add, vec![call.apply(ty, &[value], negate)])
        }
        "inc" => (AtomicKind::Add, vec![call.it.literal(1, ty.bits())]),
        "dec" => (AtomicKind::Add, vec![call.it.literal(u64::MAX >> (64 - ty.bits()), ty.bits())]),
        "min" if !ty.is_float() => (AtomicKind::Min, vec![call.lane(1, 0)?]),
        "max" if !ty.is_float() => (AtomicKind::Max, vec![call.lane(1, 0)?]),
        "and" => (AtomicKind::And, vec![call.lane(1, 0)?]),
        "or" => (AtomicKind::Or, vec![call.lane(1, 0)?]),
        "xor" => (AtomicKind::Xor, vec![call.lane(1, 0)?]),
        "xchg" | "exchange" => (AtomicKind::Exchange, vec![call.lane(1, 0)?]),
        "cmpxchg" => (AtomicKind::CompareAndSwap, vec![call.lane(1, 0)?, call.lane(2, 0)?]),
        "flag_test_and_set" => (AtomicKind::Exchange, vec![call.it.literal(1, 32)]),
        _ => return None,
    };
    let old = target.update(call, kind, &values);
    call.give(ty, &[old])
}

pub fn emit(call: &mut Call) -> Option<()> {
    if let "mem_fence" | "read_mem_fence" | "write_mem_fence" = call.name {
        // The standard promises less, but kernels rely on what drivers do: they order memory for the whole device.
        synchronize::emit_fence(call.it, Order::Sequential, Scope::Device);
        return Some(());
    }
    let name = call.name.strip_prefix("atomic_").or(call.name.strip_prefix("atom_"))?.trim_end_matches("_explicit");
    let (order, scope) = order_and_scope(call);
    if name == "work_item_fence" {
        if order != Order::Relaxed {
            synchronize::emit_fence(call.it, order, scope);
        }
        return Some(());
    }
    let target = Target { pointer: call.pointer(0)?, order, scope };
    let ty = target.pointer.shape.ty;
    match name {
        "init" => {
            let value = call.lane(1, 0)?;
            call.store(target.pointer, 0, value);
        }
        "store" | "flag_clear" => {
            let value = if name == "store" { call.lane(1, 0)? } else { call.it.literal(0, 32) };
            target.transfer(call, AccessKind::Write, value);
        }
        "load" => {
            let value = call.it.temporary(register_bits(ty));
            target.transfer(call, AccessKind::Read, value);
            call.give(ty, &[value])?;
        }
        "compare_exchange_strong" | "compare_exchange_weak" => compare_exchange(call, target)?,
        "exchange" | "flag_test_and_set" => operate(call, name, target)?,
        _ => match name.strip_prefix("fetch_") {
            Some(operation) => operate(call, operation, target)?,
            None => operate(call, name, Target { order: Order::Relaxed, ..target })?,
        },
    }
    Some(())
}
