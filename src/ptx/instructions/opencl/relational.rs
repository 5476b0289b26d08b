//! Comparisons and classes of floats, `any`, `all`, `select` and `bitselect`.

use super::call::{Call, read_float, register_bits};
use super::mangling::Shape;
use crate::ptx::float::{Format, power_of_two};
use crate::ptx::instructions::bits::connective;
use crate::ptx::kernel::Operand;
use crate::ptx::machine::each_thread;
use crate::ptx::types::{S32, Type};

fn top_bit(call: &mut Call, ty: Type, lane: Operand) -> Operand {
    call.predicate(&[lane], move |[bits, ..]| bits >> (ty.bits() - 1) & 1 == 1)
}

fn connect(call: &mut Call, name: &str, a: Operand, b: Operand) -> Operand {
    let (flow, compute) = connective(name, a.bits);
    call.it.derive(flow, a.bits, &[a, b], compute)
}

fn any_or_all(call: &mut Call, ty: Type, connective: &str) -> Option<()> {
    let tops: Vec<_> = call.lanes(0)?.into_iter().map(|lane| top_bit(call, ty, lane)).collect();
    let truth = tops.into_iter().reduce(|a, b| connect(call, connective, a, b))?;
    let result = call.apply(S32, &[truth], |[truth, ..]| truth);
    call.give(S32, &[result])
}

fn select(call: &mut Call, Shape { ty, lanes }: Shape) -> Option<()> {
    call.give_each(ty, 3, |call, sources| {
        let condition = sources[2];
        let holds = if lanes == 1 {
            call.predicate(&[condition], |[bits, ..]| bits != 0)
        } else {
            top_bit(call, ty, condition)
        };
        call.select(holds, sources[1], sources[0])
    })
}

fn bit_select(call: &mut Call, ty: Type) -> Option<()> {
    call.give_each(ty, 3, |call, sources| {
        let ones = call.it.literal(u64::MAX >> (64 - register_bits(ty)), register_bits(ty));
        let unselected = connect(call, "xor", sources[2], ones);
        let parts = [connect(call, "and", sources[0], unselected), connect(call, "and", sources[1], sources[2])];
        connect(call, "or", parts[0], parts[1])
    })
}

/// True is 1 for a scalar, and all ones in a lane of a vector.
fn test(call: &mut Call, Shape { ty, lanes }: Shape) -> Option<()> {
    let least_normal = Format::of(ty).map_or(f64::MIN_POSITIVE, |format| power_of_two(format.least_exponent()));
    let (count, holds): (_, fn(f64, f64, f64) -> bool) = match call.name {
        "isequal" => (2, |a, b, _| a == b),
        "isnotequal" => (2, |a, b, _| a != b),
        "isgreater" => (2, |a, b, _| a > b),
        "isgreaterequal" => (2, |a, b, _| a >= b),
        "isless" => (2, |a, b, _| a < b),
        "islessequal" => (2, |a, b, _| a <= b),
        "islessgreater" => (2, |a, b, _| a.partial_cmp(&b).is_some_and(|order| order.is_ne())),
        "isordered" => (2, |a, b, _| a.partial_cmp(&b).is_some()),
        "isunordered" => (2, |a, b, _| a.partial_cmp(&b).is_none()),
        "isfinite" => (1, |a, _, _| a.is_finite()),
        "isinf" => (1, |a, _, _| a.is_infinite()),
        "isnan" => (1, |a, _, _| a.is_nan()),
        "isnormal" => (1, |a, _, least_normal| a.is_finite() && a.abs() >= least_normal),
        "signbit" => (1, |a, _, _| a.is_sign_negative()),
        _ => return None,
    };
    let (result, truth) = if lanes == 1 { (S32, 1) } else { (Type::Signed(ty.bits() as u8), u64::MAX) };
    let of_bits =
        move |[a, b, ..]: [u64; 4]| if holds(read_float(ty, a), read_float(ty, b), least_normal) { truth } else { 0 };
    call.map(result, count, || each_thread(of_bits))
}

pub fn emit(call: &mut Call) -> Option<()> {
    let shape = call.shape(0)?;
    match call.name {
        "any" => any_or_all(call, shape.ty, "or"),
        "all" => any_or_all(call, shape.ty, "and"),
        "select" => select(call, shape),
        "bitselect" => bit_select(call, shape.ty),
        _ => test(call, shape),
    }
}
