//! Logic, shifts and bit fields.

use crate::ptx::decode::Decoder;
use crate::ptx::error::Result;
use crate::ptx::kernel::{Compute, Flow, Operand};
use crate::ptx::machine::{each_thread, map1, map2, map3};
use crate::ptx::types::{B32, Type, U32};

/// The low `count` bits, of any number.
pub fn ones(count: u64) -> u64 {
    if count >= 64 { u64::MAX } else { (1 << count) - 1 }
}

/// `and`, `or` or `xor`.
pub fn connective(name: &str, bits: u32) -> (Flow, Compute) {
    match (name, bits) {
        ("and", 64) => (Flow::And, map2(|a: u64, b: u64| a & b)),
        ("and", _) => (Flow::And, map2(|a: u32, b: u32| a & b)),
        ("or", 64) => (Flow::Or, map2(|a: u64, b: u64| a | b)),
        ("or", _) => (Flow::Or, map2(|a: u32, b: u32| a | b)),
        (_, 64) => (Flow::Arithmetic, map2(|a: u64, b: u64| a ^ b)),
        _ => (Flow::Arithmetic, map2(|a: u32, b: u32| a ^ b)),
    }
}

fn complement(bits: u32) -> Compute {
    if bits == 64 { map1(|a: u64| !a) } else { map1(|a: u32| !a) }
}

/// The opposite of a predicate, in a new register.
pub fn not(it: &mut Decoder, predicate: Operand) -> Operand {
    it.derive(Flow::Arithmetic, 1, &[predicate], complement(1))
}

pub fn logic(it: &mut Decoder) -> Result<()> {
    let ty = it.ty_among("pred b16 b32 b64")?;
    match it.name {
        "not" => it.simple(Flow::Arithmetic, ty, &[ty], complement(ty.bits())),
        "cnot" => it.simple(Flow::Arithmetic, ty, &[ty], each_thread(|[a, ..]| (a == 0).into())),
        name => {
            let (flow, compute) = connective(name, ty.bits());
            it.simple(flow, ty, &[ty; 2], compute)
        }
    }
}

pub fn lookup(it: &mut Decoder) -> Result<()> {
    let (ty, combine) = (it.ty_among("b32")?, it.one_of(&["and", "or"]));
    it.arity(5 + usize::from(combine.is_some()))?;
    let table = it.immediate(4)?;
    let rows: [u32; 8] = std::array::from_fn(|row| ((table >> row & 1) as u32).wrapping_neg());
    let pick = |choice: u32, set: u32, clear: u32| choice & set | !choice & clear;
    let compute = map3(move |a: u32, b: u32, c: u32| {
        let by_c = |row: usize| pick(c, rows[row + 1], rows[row]);
        pick(a, pick(b, by_c(6), by_c(4)), pick(b, by_c(2), by_c(0)))
    });
    let sources = [it.source(1, ty)?, it.source(2, ty)?, it.source(3, ty)?];
    let (destination, predicate) = it.destination_pair(ty)?;
    it.require(predicate.is_some() == combine.is_some())?;
    it.compute(Flow::Arithmetic, destination, &sources, compute);
    if let Some(predicate) = predicate {
        let (other, is_and) = (it.source(5, Type::Pred)?, combine == Some("and"));
        let test = each_thread(move |[d, q, ..]| if is_and { u64::from(d != 0) & q } else { u64::from(d != 0) | q });
        it.compute(Flow::Arithmetic, predicate, &[destination, other], test);
    }
    Ok(())
}

/// A count beyond the width shifts everything out.
pub fn shift(it: &mut Decoder) -> Result<()> {
    let ty = it.ty_among(if it.name == "shl" { "b16 b32 b64" } else { "b16 b32 b64 u16 u32 u64 s16 s32 s64" })?;
    let (signed, spare) = (ty.is_signed(), 32 - ty.bits().min(32));
    let compute = match (it.name, ty.bits(), signed) {
        ("shl", 64, _) => map2(u64::unbounded_shl),
        ("shl", ..) => map2(u32::unbounded_shl),
        (_, 64, false) => map2(u64::unbounded_shr),
        (_, 64, true) => map2(i64::unbounded_shr),
        (.., false) => map2(move |a: u32, count: u32| (a << spare >> spare).unbounded_shr(count)),
        (.., true) => map2(move |a: i32, count: u32| (a << spare >> spare).unbounded_shr(count)),
    };
    it.simple(if it.name == "shl" { Flow::ShiftLeft } else { Flow::ShiftRight { signed } }, ty, &[ty, U32], compute)
}

pub fn clamps(it: &mut Decoder) -> Result<bool> {
    it.needed(|it| it.choice(&[("clamp", true), ("wrap", false)]))
}

pub fn funnel_shift(it: &mut Decoder) -> Result<()> {
    let (is_left, clamps) = (it.needed(|it| it.choice(&[("l", true), ("r", false)]))?, clamps(it)?);
    let ty = it.ty_among("b32")?;
    let compute = map3(move |low: u32, high: u32, count: u32| {
        let count = if clamps { count.min(32) } else { count % 32 };
        let right = if is_left { 32 - count } else { count };
        low.unbounded_shr(right) | high.unbounded_shl(32 - right)
    });
    it.simple(Flow::Arithmetic, ty, &[ty; 3], compute)
}

pub fn count(it: &mut Decoder) -> Result<()> {
    let ty = it.ty_among(if it.name == "bfind" { "u32 u64 s32 s64" } else { "b32 b64" })?;
    let spare = 64 - ty.bits();
    let compute = match it.name {
        "popc" if spare == 32 => map1(u32::count_ones),
        "popc" => map1(u64::count_ones),
        "clz" => each_thread(move |[a, ..]| (a.leading_zeros() - spare).into()),
        "brev" => each_thread(move |[a, ..]| a.reverse_bits() >> spare),
        _ => {
            let from_top = it.flag("shiftamt");
            each_thread(move |[a, ..]| {
                let value = ty.integer(a);
                let place = value.max(!value).checked_ilog2();
                place.map_or(u32::MAX, |place| if from_top { ty.bits() - 1 - place } else { place }).into()
            })
        }
    };
    it.simple(Flow::Arithmetic, if it.name == "brev" { ty } else { U32 }, &[ty], compute)
}

pub fn nth_set(it: &mut Decoder) -> Result<()> {
    let ty = it.ty_among("b32")?;
    let compute = each_thread(|[mask, base, offset, _]| {
        let (is_set, offset) = (|place: &u64| *place < 32 && mask >> place & 1 == 1, offset as i32);
        let found = match offset {
            0 => Some(base).filter(is_set),
            1.. => (base..32).filter(is_set).nth(offset as usize - 1),
            _ => (0..=base.min(31)).rev().filter(is_set).nth(offset.unsigned_abs() as usize - 1),
        };
        found.unwrap_or(u64::MAX)
    });
    it.simple(Flow::Arithmetic, ty, &[ty; 3], compute)
}

/// A position or length should be below 256. Of a larger one, an H100 takes the low byte only in the 32-bit forms.
fn field_count(ty: Type, count: u64) -> u32 {
    if ty.bits() == 32 { count as u32 & 0xff } else { count as u32 }
}

pub fn field(it: &mut Decoder) -> Result<()> {
    if it.name == "bfi" {
        let ty = it.ty_among("b32 b64")?;
        let compute = each_thread(move |[field, word, at, len]| {
            let mask = ones(field_count(ty, len).into()).unbounded_shl(field_count(ty, at));
            word & !mask | field.unbounded_shl(field_count(ty, at)) & mask
        });
        return it.simple(Flow::Arithmetic, ty, &[ty, ty, U32, U32], compute);
    }
    let ty = it.ty_among("u32 u64 s32 s64")?;
    let compute = if ty == U32 {
        map3(|a: u32, at: u32, len: u32| a.unbounded_shr(at & 0xff) & !u32::MAX.unbounded_shl(len & 0xff))
    } else {
        each_thread(move |[a, at, len, _]| {
            let (shifted, len) =
                (ty.integer(a).unbounded_shr(field_count(ty, at)) as u64, field_count(ty, len).min(64) as u8);
            let field = if ty.is_signed() { Type::Signed(len) } else { Type::Unsigned(len) };
            if len == 0 { 0 } else { field.integer(shifted) as u64 }
        })
    };
    it.simple(Flow::Arithmetic, ty, &[ty, U32, U32], compute)
}

pub fn mask(it: &mut Decoder) -> Result<()> {
    let (ty, clamps) = (it.ty_among(if it.name == "bmsk" { "b32" } else { "u32 s32" })?, clamps(it)?);
    let limit = move |count: u64| if clamps { count.min(32) } else { count % 32 };
    let compute = match it.name {
        "bmsk" => each_thread(move |[at, len, ..]| ones(limit(len)) << limit(at)),
        _ => each_thread(move |[a, len, ..]| match limit(len) as u8 {
            0 => 0,
            len if ty.is_signed() => Type::Signed(len).integer(a) as u64,
            len => a & ones(len.into()),
        }),
    };
    it.simple(Flow::Arithmetic, ty, &[ty; 2], compute)
}

/// For each mode of `prmt`, the selector that each value of the two low bits stands for.
const PERMUTE_MODES: [(&str, [u64; 4]); 6] = [
    ("f4e", [0x3210, 0x4321, 0x5432, 0x6543]),
    ("b4e", [0x5670, 0x6701, 0x7012, 0x0123]),
    ("rc8", [0x0000, 0x1111, 0x2222, 0x3333]),
    ("ecl", [0x3210, 0x3211, 0x3222, 0x3333]),
    ("ecr", [0x0000, 0x1110, 0x2210, 0x3210]),
    ("rc16", [0x1010, 0x3232, 0x1010, 0x3232]),
];

pub fn permute(it: &mut Decoder) -> Result<()> {
    it.ty_among("b32")?;
    let (mut sources, destination) = (it.sources(&[B32; 3])?, it.destination(0, B32)?);
    if let Some(selectors) = it.choice(&PERMUTE_MODES) {
        sources[2] =
            it.derive(Flow::Arithmetic, 32, &sources[2..], each_thread(move |[c, ..]| selectors[c as usize % 4]));
    }
    let compute = map3(|a: u32, b: u32, selector: u32| {
        (0..4).fold(0, |result, nth| {
            let choice = selector >> (nth * 4);
            let byte = (if choice & 4 == 0 { a } else { b }) >> (choice % 4 * 8) & 0xff;
            result | (if choice & 8 == 0 { byte } else { (byte >> 7) * 0xff }) << (nth * 8)
        })
    });
    it.compute(Flow::Permute, destination, &sources, compute);
    Ok(())
}
