//! `vload`, `vstore` and their kin for halves, and `shuffle`.

use super::call::{Call, Pointer};
use super::convert::{conversion, split_rounding};
use crate::ptx::kernel::Flow;
use crate::ptx::machine::{map1, map2};
use crate::ptx::types::{B64, Type};

/// What follows `vload` or `vstore` in a name.
struct Form {
    lanes: u32,
    /// Elements from one vector to the next.
    stride: u32,
    converts: bool,
}

impl Form {
    fn read(suffix: &str) -> Option<Self> {
        let (kind, digits) = suffix.split_at(suffix.find(|it: char| it.is_ascii_digit()).unwrap_or(suffix.len()));
        let lanes: u32 = if digits.is_empty() { 1 } else { digits.parse().ok().filter(|&lanes| lanes <= 16)? };
        match kind {
            "" | "_half" => Some(Self { lanes, stride: lanes, converts: !kind.is_empty() }),
            "a_half" => Some(Self { lanes, stride: lanes.next_power_of_two(), converts: true }),
            _ => None,
        }
    }

    /// The pointer to the vector, from the offset at `nth` and the pointer that follows it.
    fn locate(&self, call: &mut Call, nth: usize) -> Option<Pointer> {
        let (offset, base) = (call.whole(nth)?, call.pointer(nth + 1)?);
        let step = u64::from(self.stride * base.shape.ty.bytes());
        let bytes = call.compute(B64, &[offset], map1(move |offset: u64| offset.wrapping_mul(step)));
        // A sum of its own lets an observer follow the pointer.
        let address = call.it.derive(Flow::Add, 64, &[base.address, bytes], map2(u64::wrapping_add));
        Some(Pointer { address, ..base })
    }
}

fn load(call: &mut Call, suffix: &str) -> Option<()> {
    let form = Form::read(suffix)?;
    let pointer = form.locate(call, 0)?;
    let mut lanes: Vec<_> = (0..form.lanes).map(|lane| call.load(pointer, lane)).collect();
    if form.converts {
        for lane in &mut lanes {
            *lane = call.compute(Type::F32, &[*lane], conversion(Type::F32, Type::F16, false, None));
        }
    }
    call.give(if form.converts { Type::F32 } else { pointer.shape.ty }, &lanes)
}

fn store(call: &mut Call, suffix: &str) -> Option<()> {
    let (suffix, rounding) = split_rounding(suffix);
    let (form, ty) = (Form::read(suffix)?, call.shape(0)?.ty);
    let pointer = form.locate(call, 1)?;
    for (lane, mut value) in (0..).zip(call.lanes(0)?) {
        if form.converts {
            value = call.compute(Type::F16, &[value], conversion(Type::F16, ty, false, rounding));
        }
        call.store(pointer, lane, value);
    }
    Some(())
}

/// Selects lane by lane, so that a lane that is not picked may be unset.
fn shuffle(call: &mut Call, vectors: usize) -> Option<()> {
    let candidates = (0..vectors).map(|nth| call.lanes(nth)).collect::<Option<Vec<_>>>()?.concat();
    let count = candidates.len() as u64;
    let mut lanes = Vec::new();
    for mask in call.lanes(vectors)? {
        let mut picked = candidates[0];
        for (nth, &candidate) in (0..).zip(&candidates).skip(1) {
            let is_picked = call.predicate(&[mask], move |[mask, ..]| mask % count == nth);
            picked = call.select(is_picked, candidate, picked);
        }
        lanes.push(picked);
    }
    call.give(call.shape(0)?.ty, &lanes)
}

pub fn emit(call: &mut Call) -> Option<()> {
    match call.name {
        "shuffle" => shuffle(call, 1),
        "shuffle2" => shuffle(call, 2),
        name => match name.strip_prefix("vload") {
            Some(suffix) => load(call, suffix),
            None => store(call, name.strip_prefix("vstore")?),
        },
    }
}
