//! Moves between registers, whole or by fields.

use crate::ptx::decode::Decoder;
use crate::ptx::error::Result;
use crate::ptx::kernel::{Compute, Flow, Operand};
use crate::ptx::machine::{map1, map2};
use crate::ptx::syntax::body::Argument;
use crate::ptx::types::Type;

/// Copies as many words as `from` has.
pub fn copy(it: &mut Decoder, to: Operand, from: Operand) {
    let compute: Compute = Box::new(|registers, instruction, active| {
        let (from, to) = (registers.column(instruction.sources[0]), registers.column(instruction.destinations[0]));
        let words = instruction.sources[0].words() as usize;
        // Promoted stack slots may overlap.
        for word in (0..words).map(|nth| if to > from { words - 1 - nth } else { nth }) {
            registers.copy(from + word, to + word, active);
        }
    });
    it.compute(Flow::Copy, to.with_bits(from.bits), &[from], compute);
}

/// Sets all of `to` from `bits` bits of `from`, starting at `at`. A field of less than 64 bits lies in one word.
pub fn extract(it: &mut Decoder, to: Operand, from: Operand, at: u32, bits: u32, signed: bool) {
    let (from, at) = (from.word(at / 32), at % 32);
    if at == 0 && bits >= to.bits {
        return copy(it, to, from.with_bits(to.bits));
    }
    let (left, right) = (32 - bits - at, 32 - bits);
    let compute = match (to.bits > 32, signed) {
        (false, false) => map1(move |word: u32| word << left >> right),
        (false, true) => map1(move |word: i32| word << left >> right),
        (true, false) => map1(move |word: u32| u64::from(word << left >> right)),
        (true, true) => map1(move |word: i32| i64::from(word << left >> right)),
    };
    it.compute(Flow::Extract { at, bits, signed }, to, &[from.with_bits(at + bits)], compute);
}

/// Sets `to` to `word` with the field at `at` replaced by `field`, which has less than 32 bits.
pub fn insert(it: &mut Decoder, to: Operand, word: Operand, field: Operand, at: u32) {
    let mask = ((1 << field.bits) - 1) << at;
    let compute = map2(move |word: u32, field: u32| word & !mask | field << at & mask);
    it.compute(Flow::Insert { at, bits: field.bits }, to, &[word, field], compute);
}

fn pack(it: &mut Decoder, to: Operand, parts: &[Operand]) {
    let per_word = (32 / parts[0].bits).max(1) as usize;
    for (nth, parts) in parts.chunks(per_word).enumerate() {
        let mut word = parts[0];
        let to = to.word(nth as u32 * word.words());
        if parts.len() == 1 {
            copy(it, to, word);
        }
        for (nth, &part) in parts.iter().enumerate().skip(1) {
            // The destination may be one of the later parts.
            let next = if nth + 1 == parts.len() { to } else { it.temporary(32) };
            insert(it, next, word, part, nth as u32 * part.bits);
            word = next;
        }
    }
}

pub fn mov(it: &mut Decoder) -> Result<()> {
    let ty = it.ty()?;
    it.arity(2)?;
    let part_type = |it: &Decoder, count: usize| {
        let fits = matches!(count, 1 | 2 | 4) && ty.bits() >= 8 * count as u32;
        if fits {
            Ok(Type::Bits((ty.bits() as usize / count) as u8))
        } else {
            Err(it.malformed("a vector has the wrong length"))
        }
    };
    match it.arguments() {
        [_, Argument::Vector(items)] => {
            let parts = it.vector_source(1, items.len(), part_type(it, items.len())?)?;
            let whole = it.destination(0, ty)?;
            pack(it, whole, &parts);
        }
        [Argument::Vector(items), _] => {
            let (part, whole) = (part_type(it, items.len())?, it.source(1, ty)?);
            for (nth, to) in it.vector_destination(0, items.len(), part)?.into_iter().enumerate() {
                extract(it, to, whole, nth as u32 * part.bits(), part.bits(), false);
            }
        }
        _ => {
            let (from, to) = (it.source(1, ty)?, it.destination(0, ty)?);
            copy(it, to, from);
        }
    }
    Ok(())
}
