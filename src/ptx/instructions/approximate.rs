//! Instructions whose error PTX only bounds. The engine rounds the true value, which is within every bound, and uses
//! no function of the system's, so that all machines agree.

use super::arithmetic::{Modes, Operation, canonical, flushed};
use crate::ptx::decode::Decoder;
use crate::ptx::error::Result;
use crate::ptx::float::{Format, Rounding, each_element, power_of_two};
use crate::ptx::kernel::{Compute, Flow};
use crate::ptx::machine::{each_thread, map1, map2};
use crate::ptx::types::Type;

/// 2 to the power `x`, to about 33 bits, in a form that vectorizes.
#[inline(always)]
fn exp2(x: f64) -> f64 {
    let x = x.clamp(-200.0, 200.0);
    let whole = x.round_ties_even();
    let rest = (x - whole) * std::f64::consts::LN_2;
    let series = (1..=8).rev().fold(1.0, |sum, term| 1.0 + sum * rest * f64::from(term).recip());
    series * power_of_two((super::convert::low_word(whole) as i32).into())
}

/// The `.approx.ftz.f64` instructions read and write only the high word.
fn on_high_word(function: fn(f64) -> f64) -> Compute {
    let flush = |value: f64| if value.is_subnormal() { 0f64.copysign(value) } else { value };
    each_thread(move |[a, ..]| {
        let result = flush(function(flush(f64::from_bits(a >> 32 << 32))));
        if result.is_nan() { 0x7fff_ffff << 32 } else { (result.to_bits() + (1 << 31)) >> 32 << 32 }
    })
}

/// `div`, `rcp` and `sqrt` with `.approx` or `.full`.
pub fn operation(it: &mut Decoder, operation: Operation, ty: Type, kind: &str) -> Result<()> {
    it.inexact.approximate = true;
    let flush = it.flag("ftz");
    let compute = match (operation, ty, kind) {
        (Operation::Reciprocal, Type::F64, "approx") if flush => on_high_word(f64::recip),
        (Operation::Divide, Type::F32, "approx") => map2(move |a: f32, b: f32| {
            // It multiplies by a reciprocal, which is zero for a huge divisor.
            let divisor =
                if b.abs() > f32::MIN_POSITIVE.recip() { f32::INFINITY.copysign(b) } else { flushed(b, flush) };
            canonical(flushed(flushed(a, flush) / divisor, flush))
        }),
        (Operation::Divide, Type::F32, _) | (_, Type::F32, "approx") => {
            operation.compute(ty, Modes { flush, ..Modes::PLAIN })
        }
        _ => return Err(it.unsupported()),
    };
    it.simple(Flow::Arithmetic, ty, &[ty; 2][..operation.arity()], compute)
}

pub fn function(it: &mut Decoder) -> Result<()> {
    let (function, types): (fn(f64) -> f64, _) = match it.name {
        "sin" => (libm::sin, "f32"),
        "cos" => (libm::cos, "f32"),
        "lg2" => (libm::log2, "f32"),
        "ex2" => (exp2, "f32 f16 f16x2 bf16 bf16x2"),
        "tanh" => (libm::tanh, "f32 f16 f16x2 bf16 bf16x2"),
        _ => (|x| x.sqrt().recip(), "f32 f64"),
    };
    let (ty, flush) = (it.ty_among(types)?, it.flag("ftz"));
    it.needed(|it| it.one_of(&["approx"]))?;
    it.inexact.approximate = true;
    let compute = match Format::of(ty) {
        None if flush => on_high_word(function),
        None => each_thread(move |[a, ..]| function(f64::from_bits(a)).to_bits()),
        Some(_) if ty == Type::F32 && it.name == "ex2" => {
            map1(move |a: f32| canonical(flushed(exp2(a.into()) as f32, flush)))
        }
        Some(_) if it.name == "rsqrt" => {
            map1(move |a: f32| canonical(f64::from(flushed(a, flush)).sqrt().recip() as f32))
        }
        Some(_) if ty == Type::F32 => each_thread(move |[a, ..]| {
            let result = function(flushed(f32::from_bits(a as u32), flush).into());
            canonical(flushed(result as f32, flush)).to_bits().into()
        }),
        Some(format) => each_thread(move |bits| {
            each_element(ty, bits, |[a, ..]| format.write(function(format.read(a, flush)), Rounding::Nearest, flush))
        }),
    };
    it.simple(Flow::Arithmetic, ty, &[ty], compute)
}
