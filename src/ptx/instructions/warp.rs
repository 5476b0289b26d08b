//! Operations among the lanes of a warp.

use crate::ptx::decode::Decoder;
use crate::ptx::error::Result;
use crate::ptx::kernel::{Action, Compute, Flow, Operand, WarpKind};
use crate::ptx::machine::{Exchange, lanes_of};
use crate::ptx::types::{B32, Type};

/// Emits a statement whose first argument is `d` or `d|p`, and whose last is the mask.
fn emit(
    it: &mut Decoder,
    kind: WarpKind,
    result: Type,
    inputs: &[Type],
    collective: impl Fn(&mut Exchange) + Send + Sync + 'static,
) -> Result<()> {
    it.needed(|it| it.one_of(&["sync"]))?;
    let mut sources = it.sources(&[inputs, &[B32]].concat())?;
    sources.rotate_right(1);
    let (value, predicate) = it.destination_pair(result)?;
    let destinations: Vec<Operand> = [value].into_iter().chain(predicate).collect();
    it.emit(Flow::Collective, &destinations, &sources, Action::Warp(kind, Box::new(collective)));
    Ok(())
}

/// Gives all lanes one value, and one predicate if the statement has a destination for it.
fn broadcast(exchange: &mut Exchange, value: u32, predicate: bool) {
    exchange.outputs.iter_mut().zip([value, predicate.into()]).for_each(|(row, value)| *row = [value; 32]);
}

#[derive(Clone, Copy)]
enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

vectorized! {
    fn shuffle_lanes(mode: Shuffle, exchange: &mut Exchange) {
        let Exchange { inputs, outputs, sources, .. } = exchange;
        let ([values, steps, limits], mut in_range) = ([&inputs[0], &inputs[1], &inputs[2]], [0; 32]);
        for lane in 0..32 {
            let (own, step, segment) = (lane as i32, steps[lane] as i32 & 31, limits[lane] as i32 >> 8 & 31);
            let bound = own & segment | limits[lane] as i32 & 31 & !segment;
            let source = match mode {
                Shuffle::Up => own - step,
                Shuffle::Down => own + step,
                Shuffle::Butterfly => own ^ step,
                Shuffle::Index => own & segment | step & !segment,
            };
            let is_valid = if matches!(mode, Shuffle::Up) { source >= bound } else { source <= bound };
            (sources[lane], in_range[lane]) = (if is_valid { source } else { own } as u32, is_valid.into());
        }
        outputs[0].iter_mut().zip(sources).for_each(|(output, source)| *output = values[*source as usize % 32]);
        outputs[1..].fill(in_range);
    }
}

pub fn shuffle(it: &mut Decoder) -> Result<()> {
    let modes = [("up", Shuffle::Up), ("down", Shuffle::Down), ("bfly", Shuffle::Butterfly), ("idx", Shuffle::Index)];
    let (mode, ty) = (it.needed(|it| it.choice(&modes))?, it.ty_among("b32")?);
    emit(it, WarpKind::Shuffle, ty, &[ty; 3], move |exchange| shuffle_lanes(mode, exchange))
}

pub fn vote(it: &mut Decoder) -> Result<()> {
    let decide: fn(u32, u32) -> u32 = match it.needed(|it| it.one_of(&["all", "any", "uni", "ballot"]))? {
        "all" => |votes, present| (votes == present).into(),
        "any" => |votes, _| (votes != 0).into(),
        "uni" => |votes, present| (votes == 0 || votes == present).into(),
        _ => |votes, _| votes,
    };
    let ty = it.ty_among("pred b32")?;
    emit(it, WarpKind::Reduce, ty, &[Type::Pred], move |exchange| {
        let votes = (0..32).fold(0, |votes, lane| votes | (exchange.inputs[0][lane] & 1) << lane);
        broadcast(exchange, decide(votes & exchange.present, exchange.present), false);
    })
}

pub fn matching(it: &mut Decoder) -> Result<()> {
    let (wants_all, ty) = (it.needed(|it| it.choice(&[("all", true), ("any", false)]))?, it.ty_among("b32 b64")?);
    emit(it, WarpKind::Reduce, B32, &[ty], move |exchange| {
        let (present, mut left) = (exchange.present, exchange.present);
        while left != 0 {
            let first = left.trailing_zeros() as usize;
            let is_same = |&lane: &usize| exchange.inputs.iter().all(|row| row[lane] == row[first]);
            let same = lanes_of(left).filter(is_same).fold(0, |same, lane| same | 1 << lane);
            if wants_all {
                return broadcast(exchange, if same == present { present } else { 0 }, same == present);
            }
            lanes_of(same).for_each(|lane| exchange.outputs[0][lane] = same);
            left &= !same;
        }
    })
}

pub fn reduce(it: &mut Decoder) -> Result<()> {
    let (name, ty) =
        (it.needed(|it| it.one_of(&["add", "min", "max", "and", "or", "xor"]))?, it.ty_among("u32 s32 b32")?);
    let combine: fn(i128, i128) -> i128 = match name {
        "add" => |a, b| a + b,
        "min" => i128::min,
        "max" => i128::max,
        "and" => |a, b| a & b,
        "or" => |a, b| a | b,
        _ => |a, b| a ^ b,
    };
    emit(it, WarpKind::Reduce, ty, &[ty], move |exchange| {
        let values = lanes_of(exchange.present).map(|lane| ty.integer(exchange.inputs[0][lane].into()));
        let total = values.reduce(combine).unwrap_or(0);
        broadcast(exchange, total as u32, false);
    })
}

pub fn elect(it: &mut Decoder) -> Result<()> {
    emit(it, WarpKind::Reduce, B32, &[], |exchange| {
        let leader = exchange.present.trailing_zeros();
        broadcast(exchange, leader, false);
        exchange.outputs[1..].iter_mut().for_each(|row| row[leader as usize] = 1);
    })
}

pub fn active_mask(it: &mut Decoder) -> Result<()> {
    let ty = it.ty_among("b32")?;
    let compute: Compute = Box::new(|registers, instruction, active| {
        let place = registers.open(registers.column(instruction.destinations[0]), active.whole);
        active.lanes.warps().for_each(|(warp, mask)| registers.write(place, warp, mask, &[mask; 32]));
    });
    it.simple(Flow::Arithmetic, ty, &[], compute)
}
