//! Comparisons and selections.

use super::arithmetic::flushed;
use super::{bits, moves};
use crate::ptx::decode::Decoder;
use crate::ptx::error::Result;
use crate::ptx::float::{Format, Rounding, value_of};
use crate::ptx::kernel::{Compute, Flow, Operand};
use crate::ptx::machine::{each_thread, map2, map3};
use crate::ptx::types::Type;
use std::num::FpCategory;

/// The outcomes that make a comparison true.
#[derive(Clone, Copy)]
pub struct Comparison {
    less: bool,
    equal: bool,
    greater: bool,
    unordered: bool,
}

impl Comparison {
    pub fn named(name: &str) -> Option<Self> {
        let (ordered, unordered) = match name {
            "num" => ("<=>", false),
            "nan" => ("", true),
            "eq" | "equ" => ("=", name.len() == 3),
            "ne" | "neu" => ("<>", name.len() == 3),
            "lt" | "lo" | "ltu" => ("<", name.len() == 3),
            "le" | "ls" | "leu" => ("<=", name.len() == 3),
            "gt" | "hi" | "gtu" => (">", name.len() == 3),
            "ge" | "hs" | "geu" => (">=", name.len() == 3),
            _ => return None,
        };
        Some(Self {
            less: ordered.contains('<'),
            equal: ordered.contains('='),
            greater: ordered.contains('>'),
            unordered,
        })
    }

    #[inline(always)]
    pub fn holds<T: PartialOrd>(self, a: T, b: T) -> bool {
        let (less, equal, greater) = (a < b, a == b, a > b);
        less & self.less | equal & self.equal | greater & self.greater | !(less | equal | greater) & self.unordered
    }

    /// `shift` picks an element of a pair.
    fn compute(self, ty: Type, flush: bool, shift: u32) -> Compute {
        // Flipping the top bit turns the signed order into the unsigned one.
        let (top, spare) = (u32::from(ty.is_signed()) << 31, 32 - ty.bits().min(32));
        match ty {
            Type::F32 if !flush => map2(move |a: f32, b: f32| self.holds(a, b)),
            Type::F32 => map2(move |a: f32, b: f32| self.holds(flushed(a, true), flushed(b, true))),
            Type::F64 => map2(move |a: f64, b: f64| self.holds(a, b)),
            _ if ty.is_float() => each_thread(move |[a, b, ..]| {
                self.holds(value_of(ty, a >> shift, flush), value_of(ty, b >> shift, flush)).into()
            }),
            _ if ty.bits() == 64 => {
                map2(move |a: u64, b: u64| self.holds(a ^ u64::from(top) << 32, b ^ u64::from(top) << 32))
            }
            _ => map2(move |a: u32, b: u32| self.holds(a << spare ^ top, b << spare ^ top)),
        }
    }
}

pub fn selection(bits: u32) -> Compute {
    match bits {
        64 => map3(|a: u64, b: u64, first: bool| if first { a } else { b }),
        _ => map3(|a: u32, b: u32, first: bool| if first { a } else { b }),
    }
}

const COMPARABLE: &str = "b16 b32 b64 u16 u32 u64 s16 s32 s64 f16 f16x2 bf16 bf16x2 f32 f64";

/// `setp`, and `set`, which turns the predicate into a number.
pub fn set(it: &mut Decoder) -> Result<()> {
    let comparison = it.needed(|it| it.take(Comparison::named))?;
    let (connective, flush) = (it.one_of(&["and", "or", "xor"]), it.flag("ftz"));
    let result = if it.name == "set" { it.ty_among("u16 s16 u32 s32 f16 f16x2 bf16 bf16x2 f32")? } else { Type::Pred };
    let ty = it.ty_among(COMPARABLE)?;
    let sources = it.sources(&[ty, ty, Type::Pred][..2 + usize::from(connective.is_some())])?;
    let (first, second) = it.destination_pair(result)?;
    let is_pair = matches!(ty, Type::F16x2 | Type::Bf16x2);
    if result == Type::Pred && second.is_none() && connective.is_none() {
        it.compute(Flow::Arithmetic, first, &sources, comparison.compute(ty, flush, 0));
        return Ok(());
    }
    let mut outcomes = vec![it.derive(Flow::Arithmetic, 1, &sources[..2], comparison.compute(ty, flush, 0))];
    if is_pair {
        outcomes.push(it.derive(Flow::Arithmetic, 1, &sources[..2], comparison.compute(ty, flush, 16)));
    } else if second.is_some() {
        outcomes.push(bits::not(it, outcomes[0]));
    }
    if let Some(connective) = connective {
        for outcome in &mut outcomes {
            let (flow, compute) = bits::connective(connective, 1);
            *outcome = it.derive(flow, 1, &[*outcome, sources[2]], compute);
        }
    }
    if result == Type::Pred {
        [first].into_iter().chain(second).zip(outcomes).for_each(|(to, from)| moves::copy(it, to, from));
        return Ok(());
    }
    let all_ones = if is_pair { 0xffff } else { u64::MAX };
    let truth = Format::of(result).map_or(all_ones, |format| format.round(1.0, Rounding::Nearest));
    it.compute(
        Flow::Arithmetic,
        first,
        &outcomes,
        each_thread(move |[low, high, ..]| (low * truth) | (high * truth) << 16),
    );
    Ok(())
}

pub fn select(it: &mut Decoder) -> Result<()> {
    let ty = it.ty_among("b16 b32 b64 u16 u32 u64 s16 s32 s64 f32 f64")?;
    if it.name == "selp" {
        return it.simple(Flow::Select, ty, &[ty, ty, Type::Pred], selection(ty.bits()));
    }
    let (tested, flush) = (it.ty_among("s32 f32")?, it.flag("ftz"));
    let (mut sources, destination): (Vec<Operand>, _) = (it.sources(&[ty, ty, tested])?, it.destination(0, ty)?);
    let at_least = Comparison { less: false, equal: true, greater: true, unordered: false };
    let zero = it.literal(0, 32);
    sources[2] = it.derive(Flow::Arithmetic, 1, &[sources[2], zero], at_least.compute(tested, flush, 0));
    it.compute(Flow::Select, destination, &sources, selection(ty.bits()));
    Ok(())
}

pub fn classify(it: &mut Decoder) -> Result<()> {
    use FpCategory::{Infinite, Nan, Normal, Subnormal, Zero};
    let classes: [(_, &'static [FpCategory]); 6] = [
        ("finite", &[Zero, Subnormal, Normal]),
        ("infinite", &[Infinite]),
        ("number", &[Zero, Subnormal, Normal, Infinite]),
        ("notanumber", &[Nan]),
        ("normal", &[Zero, Normal]),
        ("subnormal", &[Subnormal]),
    ];
    let (wanted, ty) = (it.needed(|it| it.choice(&classes))?, it.ty_among("f32 f64")?);
    let class =
        move |a| if ty == Type::F32 { f32::from_bits(a as u32).classify() } else { f64::from_bits(a).classify() };
    it.simple(Flow::Arithmetic, Type::Pred, &[ty], each_thread(move |[a, ..]| wanted.contains(&class(a)).into()))
}
