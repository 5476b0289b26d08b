//! Loads, stores and the conversion of addresses.

use super::moves;
use crate::ptx::address;
use crate::ptx::decode::{Address, Decoder};
use crate::ptx::error::Result;
use crate::ptx::kernel::{Flow, Operand, Preset};
use crate::ptx::machine::{each_thread, map1};
use crate::ptx::observer::{Access, AccessKind, Order, Scope};
use crate::ptx::types::{B64, Space, Type};

pub const ORDERS: [(&str, Order); 6] = [
    ("weak", Order::Weak),
    ("volatile", Order::Volatile),
    ("relaxed", Order::Relaxed),
    ("acquire", Order::Acquire),
    ("release", Order::Release),
    ("acq_rel", Order::AcquireRelease),
];

pub const SCOPES: [(&str, Scope); 4] =
    [("cta", Scope::Block), ("cluster", Scope::Cluster), ("gpu", Scope::Device), ("sys", Scope::System)];

const CACHE_HINTS: &str = "ca cg cs lu cv wb wt nc L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last \
    L1::no_allocate L2::evict_normal L2::evict_unchanged L2::evict_first L2::evict_last L2::64B L2::128B L2::256B";

/// Takes the modifiers that only steer caches. Returns how many operands they add.
pub fn cache_hints(it: &mut Decoder) -> usize {
    while it.take(|word| CACHE_HINTS.split(' ').find(|hint| *hint == word)).is_some() {}
    it.flag("L2::cache_hint").into()
}

pub fn vector_length(it: &mut Decoder) -> usize {
    it.choice(&[("v2", 2), ("v4", 4), ("v8", 8)]).unwrap_or(1)
}

/// A plain access to `count` elements of `element` bytes.
pub fn plain(kind: AccessKind, space: Space, offset: i64, element: u32, count: usize) -> Access {
    let size = element * count as u32;
    Access { kind, space, size, element, signed: false, order: Order::Weak, scope: Scope::System, offset }
}

/// Emits a load into `registers`, or a store from them.
pub fn emit_access(it: &mut Decoder, access: Access, base: Operand, registers: &[Operand]) {
    if access.kind == AccessKind::Read {
        it.effect(Flow::Memory, registers, &[base], move |block, instruction, active| {
            block.load(&access, instruction, active)
        });
    } else {
        let sources = [&[base], registers].concat();
        it.effect(Flow::Memory, &[], &sources, move |block, instruction, active| {
            block.store(&access, instruction, active)
        });
    }
}

/// The address in local memory of an offset in the running function's frame.
pub fn frame_address(it: &mut Decoder, offset: u32) -> Operand {
    let result = it.temporary(64);
    it.effect(Flow::FrameAddress, &[result], &[], move |block, instruction, active| {
        let address = address::in_window(block.stack.len() - 1).wrapping_add(offset);
        block.registers.fill(instruction.destinations[0], active, address.into());
        Ok(())
    });
    result
}

/// Stores the words of a parameter in the frame.
pub fn spill(it: &mut Decoder, parameter: Operand, offset: u32) {
    let base = frame_address(it, offset);
    for (nth, word) in parameter.each_word().enumerate() {
        emit_access(it, plain(AccessKind::Write, Space::Local, nth as i64 * 4, 4, 1), base, &[word]);
    }
}

/// The registers of a load or store. A 128-bit one counts as two.
fn data_registers(it: &mut Decoder, ty: Type, count: usize, is_load: bool) -> Result<Vec<Operand>> {
    let mut registers = Vec::new();
    for item in it.items(it.argument(usize::from(!is_load))?, count)? {
        match if is_load { it.wide_target(item, ty)? } else { it.value(item, ty)? } {
            wide if wide.bits > 64 => registers.extend(wide.halves()),
            register => registers.push(register),
        }
    }
    Ok(registers)
}

pub fn transfer(it: &mut Decoder) -> Result<()> {
    let (is_load, space, count, ty) = (it.name != "st", it.space(), vector_length(it), it.ty()?);
    let (order, scope) = (it.choice(&ORDERS).unwrap_or(Order::Weak), it.choice(&SCOPES).unwrap_or(Scope::System));
    it.require(ty != Type::Pred && ty.bytes() as usize * count <= 32)?;
    it.flag("mmio");
    let hints = cache_hints(it);
    it.arity(2 + hints)?;
    let (registers, element) = (data_registers(it, ty, count, is_load)?, ty.bytes().min(8));
    let fits = |offset: i64, size: u32| {
        let len = i64::from(element) * registers.len() as i64;
        (0..=i64::from(size.next_multiple_of(4)) - len).contains(&offset) && offset % i64::from(element.min(4)) == 0
    };
    let elements = |offset: i64| registers.iter().copied().zip((offset as u32..).step_by(element as usize));
    match it.address(usize::from(is_load), space)? {
        Address::Memory { base, offset, space } => {
            let kind = if is_load { AccessKind::Read } else { AccessKind::Write };
            let access =
                Access { signed: ty.is_signed(), order, scope, ..plain(kind, space, offset, element, registers.len()) };
            let may_poll = is_load && order != Order::Weak && matches!(space, Space::Generic | Space::Global);
            it.linker.kernel.blocks_communicate |= may_poll;
            emit_access(it, access, base, &registers);
        }
        Address::KernelParameter(offset) if is_load && fits(offset, it.linker.kernel.entry.parameter_bytes as u32) => {
            for (to, offset) in elements(offset) {
                let from = it.linker.preset(Preset::Parameter(offset as usize), element * 8);
                moves::extract(it, to, from, 0, element * 8, ty.is_signed());
            }
        }
        Address::Columns { first, size, offset } if fits(offset, size) => {
            for (register, offset) in elements(offset) {
                let (word, at) = (first.word(offset / 4), offset % 4 * 8);
                match element {
                    _ if is_load => moves::extract(it, register, word, at, element * 8, ty.is_signed()),
                    4.. => moves::copy(it, word, register),
                    _ => moves::insert(it, word, word, register, at),
                }
            }
        }
        _ => return Err(it.malformed("the access does not fit its parameter")),
    }
    Ok(())
}

pub fn convert_address(it: &mut Decoder) -> Result<()> {
    let (to_space, space, ty) = (it.flag("to"), it.space(), it.ty_among("u64")?);
    it.require(space != Space::Generic)?;
    let Some(window) = address::window(space) else {
        let (from, to) = (it.sources(&[ty])?, it.destination(0, ty)?);
        moves::copy(it, to, from[0]);
        return Ok(());
    };
    let high = if to_space { 0 } else { window };
    it.simple(Flow::Rebase, ty, &[ty], map1(move |low: u32| high | u64::from(low)))
}

pub fn test_space(it: &mut Decoder) -> Result<()> {
    let space = it.needed(|it| it.take(Space::named))?;
    if space != Space::Const && space != Space::Global {
        let compute = each_thread(move |[a, ..]| (address::space_of(a) == space).into());
        return it.simple(Flow::Arithmetic, Type::Pred, &[B64], compute);
    }
    let (sources, destination) = (it.sources(&[B64])?, it.destination(0, Type::Pred)?);
    it.effect(Flow::Arithmetic, &[destination], &sources, move |block, instruction, active| {
        for thread in active.lanes.threads() {
            let address = block.registers.get(instruction.sources[0], thread);
            let object = address::ObjectId::at(address).and_then(|id| block.object(id));
            let found = object.map_or(address::space_of(address), |object| object.space);
            block.registers.set(instruction.destinations[0], thread, (found == space).into());
        }
        Ok(())
    });
    Ok(())
}

/// Instructions that only steer caches. A cache policy is never looked at, so any value will do.
pub fn hint(it: &mut Decoder) -> Result<()> {
    it.space();
    cache_hints(it);
    it.one_of(&["L1", "L2", "tensormap"]);
    if it.name == "createpolicy" {
        it.one_of(&["fractional", "range", "cvt"]);
        let ty = it.ty_among("b64")?;
        let (to, zero) = (it.destination(0, ty)?, it.literal(0, 64));
        moves::copy(it, to, zero);
    }
    Ok(())
}
