//! Moves matrices between memory and registers. Each becomes ordinary loads or stores, which an observer can check.

use super::fragment::{Element, Fragment, Role, Shape};
use crate::ptx::decode::Decoder;
use crate::ptx::error::Result;
use crate::ptx::instructions::memory::{emit_access, plain};
use crate::ptx::instructions::moves;
use crate::ptx::kernel::{Flow, Guard, Operand, Preset, Special};
use crate::ptx::machine::{Row, map2, map3};
use crate::ptx::observer::AccessKind;
use crate::ptx::types::{B32, U32};

/// Transposes an 8 by 8 matrix of 16-bit elements, of which each lane holds two of a row.
fn transposed(matrix: &Row) -> Row {
    let element = |row: usize, column: usize| matrix[row * 4 + column / 2] >> (column % 2 * 16) & 0xffff;
    std::array::from_fn(|lane| element(lane % 4 * 2, lane / 4) | element(lane % 4 * 2 + 1, lane / 4) << 16)
}

fn take_tile(it: &mut Decoder) -> Result<bool> {
    super::take_sync(it)?;
    it.needed(|it| it.one_of(&["m8n8"]))?;
    it.ty_among("b16")?;
    it.arity(2)?;
    Ok(it.flag("trans"))
}

pub fn move_matrix(it: &mut Decoder) -> Result<()> {
    let transposes = take_tile(it)?;
    it.require(transposes)?;
    let (destination, source) = (it.destination(0, B32)?, it.source(1, B32)?);
    super::emit(it, &[destination], &[source], |exchange| exchange.outputs[0] = transposed(&exchange.inputs[0]));
    Ok(())
}

/// Waits for the whole warp.
fn converge(it: &mut Decoder) {
    super::emit(it, &[], &[], |_| ());
}

/// Narrows the statement's guard to the first `count` lanes of each warp.
fn first_lanes(it: &mut Decoder, count: u32) -> Option<Guard> {
    let guard = it.guard.take();
    let (lane, always) = (it.linker.preset(Preset::Special(Special::Lane), 32), it.literal(1, 1));
    let Guard { predicate, negated } = guard.unwrap_or(Guard { predicate: always, negated: false });
    let test = map2(move |lane: u32, holds: bool| (lane < count) & (holds != negated));
    let predicate = it.derive(Flow::Arithmetic, 1, &[lane, predicate], test);
    it.guard = guard;
    Some(Guard { predicate, negated: false })
}

/// `ldmatrix` and `stmatrix`. Each of the first lanes gives the address of one row of 16 bytes.
pub fn rows(it: &mut Decoder) -> Result<()> {
    let (is_load, transposes, space) = (it.name == "ldmatrix", take_tile(it)?, it.space());
    let count = it.needed(|it| it.choice(&[("x1", 1), ("x2", 2), ("x4", 4)]))?;
    let (base, offset, space) = it.memory_address(usize::from(is_load), space)?;
    let words = [(); 4].map(|()| it.temporary(32));
    let turn = move |matrix: &Row| if transposes { transposed(matrix) } else { *matrix };
    let access = |it: &mut Decoder, kind| {
        let guard = it.guard;
        if count < 4 {
            it.guard = first_lanes(it, count as u32 * 8);
        }
        emit_access(it, plain(kind, space, offset, 4, 4), base, &words);
        it.guard = guard;
    };
    if is_load {
        let (destinations, zero) = (it.vector_destination(0, count, B32)?, it.literal(0, 32));
        converge(it);
        if count < 4 {
            words.iter().for_each(|&word| moves::copy(it, word, zero));
        }
        access(it, AccessKind::Read);
        super::emit(it, &destinations, &words, move |exchange| {
            for (nth, output) in exchange.outputs.iter_mut().enumerate() {
                *output = turn(&std::array::from_fn(|lane| exchange.inputs[lane % 4][nth * 8 + lane / 4]));
            }
        });
    } else {
        let sources = it.vector_source(1, count, B32)?;
        super::emit(it, &words, &sources, move |exchange| {
            for (nth, matrix) in exchange.inputs.iter().map(turn).enumerate() {
                (0..32).for_each(|lane| exchange.outputs[lane % 4][nth * 8 + lane / 4] = matrix[lane]);
            }
        });
        access(it, AccessKind::Write);
        converge(it);
    }
    Ok(())
}

/// The line of the matrix in memory that holds a lane's `nth` element, and its place along that line.
fn line_and_place(fragment: Fragment, lane: usize, nth: usize) -> [u32; 2] {
    let (row, column) = fragment.position(lane, nth);
    if fragment.is_row_major { [row as u32, column as u32] } else { [column as u32, row as u32] }
}

/// Computes the address of each lane's `nth` element. It moves by fixed steps from lane to lane and from quad to quad.
fn element_address(it: &mut Decoder, fragment: Fragment, nth: usize, base: Operand, stride: Operand) -> Operand {
    let [first, next_lane, next_quad] = [0, 1, 4].map(|lane| line_and_place(fragment, lane, nth));
    let along = move |axis: usize, lane: u32| {
        u64::from(first[axis] + lane % 4 * (next_lane[axis] - first[axis]) + lane / 4 * (next_quad[axis] - first[axis]))
    };
    let (lane, bits) = (it.linker.preset(Preset::Special(Special::Lane), 32), fragment.element.bits() as u64);
    let compute = map3(move |stride: u32, lane: u32, base: u64| {
        base.wrapping_add((along(0, lane) * u64::from(stride) + along(1, lane)) * bits / 8)
    });
    it.derive(Flow::MultiplyAdd, 64, &[stride, lane, base], compute)
}

/// `wmma.load` and `wmma.store`.
pub fn fragment(it: &mut Decoder, is_load: bool) -> Result<()> {
    super::take_sync(it)?;
    let roles: &[_] = if is_load { &[("a", Role::A), ("b", Role::B), ("c", Role::C)] } else { &[("d", Role::C)] };
    let (role, shape, space) = (it.needed(|it| it.choice(roles))?, Shape::take(it)?, it.space());
    let (element, is_row_major) =
        (it.needed(|it| it.take(Element::named))?, it.needed(|it| it.choice(&[("row", true), ("col", false)]))?);
    let fragment = Fragment { role, shape, element, is_row_major, by_quad_pairs: false };
    let (count, ty, per_register) =
        (it.needed(|_| fragment.registers(true))?, element.register(), element.per_register());
    let registers = if is_load { it.vector_destination(0, count, ty)? } else { it.vector_source(1, count, ty)? };
    let (narrow, offset, space) = it.memory_address(usize::from(is_load), space)?;
    let dense = if is_row_major { fragment.size().1 } else { fragment.size().0 };
    let stride = if it.arguments().len() > 2 { it.source(2, U32)? } else { it.literal(dense as u64, 32) };
    let base = it.temporary(64);
    moves::extract(it, base, narrow, 0, narrow.bits, false);

    // A register is moved whole if its elements are neighbours in memory, and else piece by piece.
    let is_whole = per_register == 1 || line_and_place(fragment, 0, 1)[0] == 0;
    let (pieces, bits) = if is_whole { (1, ty.bits()) } else { (per_register, element.bits() as u32) };
    it.require(bits >= 8)?;
    let access = plain(if is_load { AccessKind::Read } else { AccessKind::Write }, space, offset, bits / 8, 1);
    let distinct = fragment.len() / per_register;
    let addresses: Vec<_> = (0..distinct * pieces)
        .map(|nth| element_address(it, fragment, nth * per_register / pieces, base, stride))
        .collect();
    converge(it);
    for (nth, address) in addresses.into_iter().enumerate() {
        let (register, at) = (registers[nth / pieces], (nth % pieces) as u32 * bits);
        let piece = if at == 0 { register } else { it.temporary(bits) };
        if at > 0 && !is_load {
            moves::extract(it, piece, register, at, bits, false);
        }
        emit_access(it, access, address, &[piece]);
        if at > 0 && is_load {
            moves::insert(it, register, register, piece, at);
        }
    }
    if is_load {
        (distinct..count).for_each(|nth| moves::copy(it, registers[nth], registers[nth % distinct]));
    }
    converge(it);
    Ok(())
}
