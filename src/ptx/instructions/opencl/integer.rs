//! The integer functions. Each is written once, on numbers wide enough for any type.

use super::call::Call;
use crate::ptx::instructions::bits::ones;
use crate::ptx::kernel::Compute;
use crate::ptx::machine::{each_thread, map2, map3};
use crate::ptx::types::Type;

/// Gets the type of the first argument, and up to three values.
type Function = fn(Type, i128, i128, i128) -> i128;

fn unsigned(ty: Type, value: i128) -> u64 {
    value as u64 & ones(ty.bits().into())
}

/// The product of two 64-bit numbers may wrap, which leaves its bits right.
fn high_half(ty: Type, a: i128, b: i128) -> i128 {
    a.wrapping_mul(b) >> ty.bits()
}

fn rotate(ty: Type, value: i128, by: i128) -> i128 {
    let shifted = u128::from(unsigned(ty, value)) << by.rem_euclid(ty.bits().into());
    (shifted | shifted >> ty.bits()) as i128
}

/// The number of arguments, and the function.
fn function(name: &str) -> Option<(usize, Function)> {
    Some(match name {
        "abs" => (1, |_, a, _, _| a.abs()),
        "abs_diff" => (2, |_, a, b, _| (a - b).abs()),
        "add_sat" => (2, |ty, a, b, _| ty.saturate(a + b)),
        "sub_sat" => (2, |ty, a, b, _| ty.saturate(a - b)),
        "mad_sat" => (3, |ty, a, b, c| ty.saturate(a.saturating_mul(b).saturating_add(c))),
        "hadd" => (2, |_, a, b, _| (a + b) >> 1),
        "rhadd" => (2, |_, a, b, _| (a + b + 1) >> 1),
        "min" => (2, |_, a, b, _| a.min(b)),
        "max" => (2, |_, a, b, _| a.max(b)),
        "clamp" => (3, |_, a, low, high| a.max(low).min(high)),
        "clz" => (1, |ty, a, _, _| (unsigned(ty, a).leading_zeros() + ty.bits() - 64).into()),
        "ctz" => (1, |ty, a, _, _| a.trailing_zeros().min(ty.bits()).into()),
        "popcount" => (1, |ty, a, _, _| unsigned(ty, a).count_ones().into()),
        "mul_hi" => (2, |ty, a, b, _| high_half(ty, a, b)),
        "mad_hi" => (3, |ty, a, b, c| high_half(ty, a, b) + c),
        "rotate" => (2, |ty, a, b, _| rotate(ty, a, b)),
        "upsample" => (2, |ty, high, low, _| high << ty.bits() | i128::from(unsigned(ty, low))),
        _ => return None,
    })
}

/// Vector code for the functions that indices are made with.
fn common(name: &str, ty: Type) -> Option<(usize, fn() -> Compute)> {
    Some(match (name, ty) {
        (_, Type::Signed(64) | Type::Unsigned(64)) => return None,
        ("min", Type::Signed(_)) => (2, || map2(i32::min)),
        ("max", Type::Signed(_)) => (2, || map2(i32::max)),
        ("min", _) => (2, || map2(u32::min)),
        ("max", _) => (2, || map2(u32::max)),
        ("clamp", Type::Signed(_)) => (3, || map3(|a: i32, low: i32, high: i32| a.max(low).min(high))),
        ("rotate", Type::Unsigned(32)) => (2, || map2(u32::rotate_left)),
        // What these give for numbers of more than 24 bits is up to the driver.
        ("mul24", _) => (2, || map2(u32::wrapping_mul)),
        ("mad24", _) => (3, || map3(|a: u32, b: u32, c: u32| a.wrapping_mul(b).wrapping_add(c))),
        _ => return None,
    })
}

pub fn emit(call: &mut Call) -> Option<()> {
    let ty = call.shape(0).filter(|shape| !shape.ty.is_float())?.ty;
    if let Some((count, compute)) = common(call.name, ty) {
        return call.map(ty, count, compute);
    }
    let (count, function) = function(call.name)?;
    let result = match (call.name, ty) {
        ("abs" | "abs_diff", _) => Type::Unsigned(ty.bits() as u8),
        ("upsample", Type::Signed(bits @ ..64)) => Type::Signed(bits * 2),
        ("upsample", Type::Unsigned(bits @ ..64)) => Type::Unsigned(bits * 2),
        _ => ty,
    };
    let of_bits = move |[a, b, c, _]: [u64; 4]| function(ty, ty.integer(a), ty.integer(b), ty.integer(c)) as u64;
    call.map(result, count, || each_thread(of_bits))
}
