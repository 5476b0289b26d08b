//! Integer arithmetic. A 16-bit result may leave anything in the high half of its column.

use super::moves::copy;
use crate::ptx::decode::Decoder;
use crate::ptx::error::Result;
use crate::ptx::kernel::{Compute, Flow};
use crate::ptx::machine::{each_thread, map1, map2, map3};
use crate::ptx::types::{S32, Type, U32};

const INTEGERS: &str = "u16 u32 u64 s16 s32 s64";

/// Emits an instruction on two 16-bit integers in each register, if the statement is one.
fn on_pairs(it: &mut Decoder, function: impl Fn(i128, i128) -> i128 + Send + Sync + 'static) -> Option<Result<()>> {
    let ty = it.choice(&[("u16x2", Type::Unsigned(16)), ("s16x2", Type::Signed(16))])?;
    let half = move |a, b| function(ty.integer(a), ty.integer(b)) as u64 & 0xffff;
    Some(it.simple(
        Flow::Arithmetic,
        U32,
        &[U32; 2],
        each_thread(move |[a, b, ..]| half(a, b) | half(a >> 16, b >> 16) << 16),
    ))
}

/// Emits an instruction of a chain of carries. `total` gives the unsigned result of its operands with what spills over.
fn with_carry(
    it: &mut Decoder,
    ty: Type,
    sets_carry: bool,
    total: impl Fn([u64; 3], i128) -> i128 + Copy + Send + Sync + 'static,
) -> Result<()> {
    it.require(ty.bits() >= 32)?;
    let count = if it.name.starts_with("mad") { 3 } else { 2 };
    let (mut sources, destination) = (it.sources(&[ty; 3][..count])?, it.destination(0, ty)?);
    let carry = it.carry();
    sources.resize(3, it.literal(0, 32));
    sources.push(if it.name.ends_with('c') { carry } else { it.literal((it.name == "sub").into(), 1) });
    let total = move |[a, b, c, carry]: [u64; 4]| total([a, b, c], carry.into());
    let spill = each_thread(move |values| (total(values) >> ty.bits() != 0).into());
    let spilled = sets_carry.then(|| it.derive(Flow::Arithmetic, 1, &sources, spill));
    it.compute(Flow::Arithmetic, destination, &sources, each_thread(move |values| total(values) as u64));
    spilled.inspect(|&spilled| copy(it, carry, spilled));
    Ok(())
}

pub fn add(bits: u32) -> Compute {
    if bits == 64 { map2(u64::wrapping_add) } else { map2(u32::wrapping_add) }
}

pub fn sum(it: &mut Decoder) -> Result<()> {
    if it.name == "add"
        && let Some(done) = on_pairs(it, |a, b| a + b)
    {
        return done;
    }
    let (ty, sets_carry) = (it.ty_among(INTEGERS)?, it.flag("cc"));
    let sign = if it.name.starts_with("add") { 1 } else { -1 };
    if sets_carry || it.name.ends_with('c') {
        // A difference is a sum with the complement, so the flag is set when nothing is borrowed. The manual says the
        // opposite, but NVIDIA's own 128-bit division follows `subc.cc` with `addc` and relies on this.
        let flip = if sign < 0 { super::bits::ones(ty.bits().into()) } else { 0 };
        return with_carry(it, ty, sets_carry, move |[a, b, _], carry| i128::from(a) + i128::from(b ^ flip) + carry);
    }
    let (flow, compute) = match (sign, ty.bits()) {
        _ if ty == S32 && it.flag("sat") => {
            (Flow::Arithmetic, each_thread(move |[a, b, ..]| ty.saturate(ty.integer(a) + sign * ty.integer(b)) as u64))
        }
        (1, bits) => (Flow::Add, add(bits)),
        (_, 64) => (Flow::Subtract, map2(u64::wrapping_sub)),
        _ => (Flow::Subtract, map2(u32::wrapping_sub)),
    };
    it.simple(flow, ty, &[ty; 2], compute)
}

/// The product, from bit `shift` on.
fn product_bits(ty: Type, a: u64, b: u64, shift: u32) -> u64 {
    (ty.integer(a).wrapping_mul(ty.integer(b)) >> shift) as u64
}

/// A plain product is emitted as one with 0 added, which halves the number of loops.
fn emit_product(it: &mut Decoder, ty: Type, result: Type, compute: Compute) -> Result<()> {
    if it.name.starts_with("mad") {
        return it.simple(Flow::MultiplyAdd, result, &[ty, ty, result], compute);
    }
    let (mut sources, destination) = (it.sources(&[ty; 2])?, it.destination(0, result)?);
    sources.push(it.literal(0, result.bits()));
    it.compute(Flow::MultiplyAdd, destination, &sources, compute);
    Ok(())
}

pub fn product(it: &mut Decoder) -> Result<()> {
    let (ty, part) = (it.ty_among(INTEGERS)?, it.needed(|it| it.one_of(&["lo", "hi", "wide"]))?);
    let shift = if part == "hi" { ty.bits() } else { 0 };
    let sets_carry = it.name != "mul" && it.flag("cc");
    if sets_carry || it.name == "madc" {
        it.require(part != "wide")?;
        let unsigned = Type::Unsigned(ty.bits() as u8);
        let total =
            move |[a, b, c]: [u64; 3], carry| unsigned.integer(product_bits(ty, a, b, shift)) + i128::from(c) + carry;
        return with_carry(it, ty, sets_carry, total);
    }
    it.require(part != "wide" || ty.bits() < 64)?;
    let compute = match (part, ty) {
        ("hi", S32) if it.name == "mad" && it.flag("sat") => {
            each_thread(move |[a, b, c, _]| ty.saturate(ty.integer(product_bits(ty, a, b, 32)) + ty.integer(c)) as u64)
        }
        ("lo", _) if ty.bits() == 64 => map3(|a: u64, b: u64, c: u64| a.wrapping_mul(b).wrapping_add(c)),
        ("lo", _) => map3(|a: u32, b: u32, c: u32| a.wrapping_mul(b).wrapping_add(c)),
        ("hi", U32) => map3(|a: u32, b: u32, c: u32| (((u64::from(a) * u64::from(b)) >> 32) as u32).wrapping_add(c)),
        ("hi", S32) => map3(|a: i32, b: i32, c: i32| (((i64::from(a) * i64::from(b)) >> 32) as i32).wrapping_add(c)),
        ("wide", U32) => map3(|a: u32, b: u32, c: u64| (u64::from(a) * u64::from(b)).wrapping_add(c)),
        ("wide", S32) => map3(|a: i32, b: i32, c: i64| (i64::from(a) * i64::from(b)).wrapping_add(c)),
        _ => each_thread(move |[a, b, c, _]| product_bits(ty, a, b, shift).wrapping_add(c)),
    };
    emit_product(it, ty, if part == "wide" { Type::Bits(ty.bits() as u8 * 2) } else { ty }, compute)
}

pub fn product24(it: &mut Decoder) -> Result<()> {
    let (ty, shift) = (it.ty_among("u32 s32")?, it.needed(|it| it.choice(&[("lo", 0), ("hi", 16)]))?);
    let saturates = it.name == "mad24" && shift == 16 && ty == S32 && it.flag("sat");
    let narrow = if ty == S32 { Type::Signed(24) } else { Type::Unsigned(24) };
    let compute = each_thread(move |[a, b, c, _]| {
        let total = ty.integer(product_bits(narrow, a, b, shift)) + ty.integer(c);
        (if saturates { ty.saturate(total) } else { total }) as u64
    });
    emit_product(it, ty, ty, compute)
}

/// PTX leaves division by zero open. An H100 gives all ones.
pub fn quotient(it: &mut Decoder) -> Result<()> {
    let (ty, is_remainder) = (it.ty_among(INTEGERS)?, it.name == "rem");
    let compute = if ty.bits() == 64 {
        each_thread(move |[a, b, ..]| match (b, ty.is_signed(), is_remainder) {
            (0, ..) => u64::MAX,
            (_, true, true) => (a as i64).wrapping_rem(b as i64) as u64,
            (_, true, false) => (a as i64).wrapping_div(b as i64) as u64,
            (_, false, true) => a % b,
            (_, false, false) => a / b,
        })
    } else {
        // A quotient of 32-bit integers is exact as a truncated `f64`, and that division has vector instructions.
        let (spare, signed) = (32 - ty.bits(), ty.is_signed());
        let value =
            move |x: u32| if signed { f64::from((x << spare) as i32 >> spare) } else { f64::from(x << spare >> spare) };
        map2(move |a: u32, b: u32| {
            let quotient = super::convert::low_word((value(a) / value(b)).trunc());
            let result = if is_remainder { a.wrapping_sub(quotient.wrapping_mul(b)) } else { quotient };
            if b << spare == 0 { u32::MAX } else { result }
        })
    };
    it.simple(Flow::Arithmetic, ty, &[ty; 2], compute)
}

pub fn extreme(it: &mut Decoder) -> Result<()> {
    let (is_min, rectifies) = (it.name == "min", it.flag("relu"));
    let floor = if rectifies { 0 } else { i128::MIN };
    let pick = move |a: i128, b: i128| if is_min { a.min(b) } else { a.max(b) }.max(floor);
    if let Some(done) = on_pairs(it, pick) {
        return done;
    }
    let ty = it.ty_among(INTEGERS)?;
    // Flipping the top bit turns the signed order into the unsigned one, and flipping all bits reverses it.
    let flip = u64::from(ty.is_signed()) << 63 ^ if is_min { 0 } else { u64::MAX };
    let compute = match ty.bits() {
        32 if !rectifies => {
            map2(move |a: u32, b: u32| if a ^ (flip >> 32) as u32 <= b ^ (flip >> 32) as u32 { a } else { b })
        }
        64 if !rectifies => map2(move |a: u64, b: u64| if a ^ flip <= b ^ flip { a } else { b }),
        _ => each_thread(move |[a, b, ..]| pick(ty.integer(a), ty.integer(b)) as u64),
    };
    it.simple(Flow::Arithmetic, ty, &[ty; 2], compute)
}

pub fn sign(it: &mut Decoder) -> Result<()> {
    let ty = it.ty_among("s16 s32 s64")?;
    let compute = match (it.name, ty.bits()) {
        ("neg", 64) => map1(i64::wrapping_neg),
        ("neg", _) => map1(i32::wrapping_neg),
        (_, 32) => map1(i32::wrapping_abs),
        _ => each_thread(move |[a, ..]| ty.integer(a).unsigned_abs() as u64),
    };
    it.simple(Flow::Arithmetic, ty, &[ty], compute)
}

pub fn absolute_difference(it: &mut Decoder) -> Result<()> {
    let ty = it.ty_among(INTEGERS)?;
    let compute = each_thread(move |[a, b, c, _]| (ty.integer(a).abs_diff(ty.integer(b)) as u64).wrapping_add(c));
    it.simple(Flow::Arithmetic, ty, &[ty; 3], compute)
}

pub fn dot_product(it: &mut Decoder) -> Result<()> {
    let (a_signed, b_signed) = (it.ty_among("u32 s32")?.is_signed(), it.ty_among("u32 s32")?.is_signed());
    let element = |word: u32, at: u32, bits: u32, signed: bool| {
        let top = word << (32 - bits - at);
        if signed { top as i32 >> (32 - bits) } else { (top >> (32 - bits)) as i32 }
    };
    let dot = move |a: u32, b: u32, count: u32| -> i32 {
        let term = |nth| element(a, nth * 32 / count, 32 / count, a_signed) * element(b, nth * 8, 8, b_signed);
        (0..count).map(term).sum()
    };
    let compute = if it.name == "dp4a" {
        map3(move |a: u32, b: u32, c: i32| dot(a, b, 4).wrapping_add(c))
    } else {
        let shift = it.needed(|it| it.choice(&[("lo", 0), ("hi", 16)]))?;
        each_thread(move |[a, b, c, _]| dot(a as u32, b as u32 >> shift, 2).wrapping_add(c as i32) as u64)
    };
    it.simple(Flow::Arithmetic, U32, &[U32; 3], compute)
}
