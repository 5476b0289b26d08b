//! `dot`, `cross`, `length`, `distance` and `normalize`. They are worked out in `f64` and rounded once.

use super::call::{Call, read_float, write_float};
use crate::ptx::kernel::Operand;
use crate::ptx::types::Type;

/// Folds pairs of lanes into an `f64` that starts at zero.
fn fold(call: &mut Call, ty: Type, [first, second]: [&[Operand]; 2], step: fn(f64, f64, f64) -> f64) -> Operand {
    let of_bits =
        move |[total, a, b, _]: [u64; 4]| step(f64::from_bits(total), read_float(ty, a), read_float(ty, b)).to_bits();
    let zero = call.it.literal(0, 64);
    first.iter().zip(second).fold(zero, |total, (&a, &b)| call.apply(Type::F64, &[total, a, b], of_bits))
}

fn cross(call: &mut Call, ty: Type) -> Option<()> {
    let (a, b) = (call.lanes(0)?, call.lanes(1)?);
    let determinant = move |bits: [u64; 4]| {
        let [p, q, r, s] = bits.map(|bits| read_float(ty, bits));
        write_float(ty, p * q - r * s)
    };
    let mut lanes = vec![call.it.literal(0, ty.bits().max(32)); a.len()];
    for (lane, (next, last)) in lanes.iter_mut().zip([(1, 2), (2, 0), (0, 1)]) {
        *lane = call.apply(ty, &[*a.get(next)?, *b.get(last)?, *a.get(last)?, *b.get(next)?], determinant);
    }
    call.give(ty, &lanes)
}

fn normalize(call: &mut Call, ty: Type) -> Option<()> {
    let lanes = call.lanes(0)?;
    let length = fold(call, ty, [&lanes, &lanes], |total, a, _| total.hypot(a));
    let infinities = fold(call, ty, [&lanes, &lanes], |total, a, _| total + f64::from(a.is_infinite()));
    let scale = move |[lane, length, infinities, _]: [u64; 4]| {
        let (lane, length, infinities) = (read_float(ty, lane), f64::from_bits(length), f64::from_bits(infinities));
        let scaled = if infinities > 0.0 {
            (if lane.is_infinite() { lane.signum() } else { 0.0 * lane }) / infinities.sqrt()
        } else if length == 0.0 {
            lane
        } else {
            lane / length
        };
        write_float(ty, scaled)
    };
    call.give_each(ty, 1, |call, lane| call.apply(ty, &[lane[0], length, infinities], scale))
}

pub fn emit(call: &mut Call) -> Option<()> {
    let ty = call.shape(0).filter(|shape| shape.ty.is_float())?.ty;
    let (other, step): (_, fn(f64, f64, f64) -> f64) = match call.name.trim_start_matches("fast_") {
        "cross" => return cross(call, ty),
        "normalize" => return normalize(call, ty),
        "dot" => (1, |total, a, b| total + a * b),
        "length" => (0, |total, a, _| total.hypot(a)),
        "distance" => (1, |total, a, b| total.hypot(a - b)),
        _ => return None,
    };
    let (first, second) = (call.lanes(0)?, call.lanes(other)?);
    let total = fold(call, ty, [&first, &second], step);
    let result = call.apply(ty, &[total], move |[total, ..]| write_float(ty, f64::from_bits(total)));
    call.give(ty, &[result])
}
