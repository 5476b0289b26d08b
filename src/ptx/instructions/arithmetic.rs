//! Float arithmetic that PTX defines to the bit.

use super::approximate;
use crate::ptx::decode::Decoder;
use crate::ptx::error::Result;
use crate::ptx::float::{self, BF16, F16, Format, Rounding, each_element, hard, soft, sticky_sum};
use crate::ptx::kernel::{Compute, Flow};
use crate::ptx::machine::{Value, each_thread, map1, map2, map3};
use crate::ptx::types::Type;
use rustc_apfloat::Float;

pub const FLOATS: &str = "f16 f16x2 bf16 bf16x2 f32 f64";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Add,
    Subtract,
    Multiply,
    Fma,
    Divide,
    Reciprocal,
    Root,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Modes {
    pub rounding: Rounding,
    pub flush: bool,
    pub saturate: bool,
    pub rectify: bool,
}

impl Modes {
    pub const PLAIN: Self = Self { rounding: Rounding::Nearest, flush: false, saturate: false, rectify: false };

    #[inline(always)]
    pub fn limit(self, value: f64) -> f64 {
        let value = if self.saturate { float::saturate(value) } else { value };
        if self.rectify { float::rectify(value) } else { value }
    }
}

/// A GPU's arithmetic gives one NaN only.
#[inline(always)]
pub fn canonical(value: f32) -> f32 {
    if value.is_nan() { f32::from_bits(0x7fff_ffff) } else { value }
}

/// The optimizer would reduce `canonical(a.sqrt())` to `a.sqrt()`, whose NaN is the host's.
#[inline(always)]
fn square_root(a: f32) -> f32 {
    if a >= 0.0 { a.abs().sqrt().copysign(a) } else { canonical(f32::NAN) }
}

#[inline(always)]
pub fn flushed(value: f32, flush: bool) -> f32 {
    if flush && value.abs() < f32::MIN_POSITIVE { 0f32.copysign(value) } else { value }
}

impl Operation {
    pub fn arity(self) -> usize {
        match self {
            Self::Reciprocal | Self::Root => 1,
            Self::Fma => 3,
            _ => 2,
        }
    }

    /// On operands of at most 24 bits. A quotient or root of those is never so near a narrow number that its own
    /// rounding matters.
    #[inline(always)]
    fn sticky(self, [a, b, c]: [f64; 3], rounding: Rounding) -> f64 {
        match self {
            Self::Add => sticky_sum(a, b, rounding),
            Self::Subtract => sticky_sum(a, -b, rounding),
            Self::Multiply => a * b,
            Self::Fma => sticky_sum(a * b, c, rounding),
            Self::Divide => a / b,
            Self::Reciprocal => 1.0 / a,
            Self::Root => a.sqrt(),
        }
    }

    #[inline(always)]
    pub fn narrow(self, format: Format, modes: Modes, [a, b, c, _]: [u64; 4]) -> u64 {
        let values = [format.read(a, modes.flush), format.read(b, modes.flush), format.read(c, modes.flush)];
        format.write(modes.limit(self.sticky(values, modes.rounding)), modes.rounding, modes.flush)
    }

    fn directed_double(self, rounding: Rounding, [a, b, c, _]: [f64; 4]) -> f64 {
        let (x, y, round) = (soft(a), soft(b), rounding.soft());
        hard(match self {
            Self::Add => x.add_r(y, round).value,
            Self::Subtract => x.sub_r(y, round).value,
            Self::Multiply => x.mul_r(y, round).value,
            Self::Fma => x.mul_add_r(y, soft(c), round).value,
            Self::Divide => x.div_r(y, round).value,
            Self::Reciprocal => soft(1.0).div_r(x, round).value,
            Self::Root => soft(float::directed_sqrt(a, rounding)),
        })
    }

    fn nearest_double(self) -> Compute {
        match self {
            Self::Add => map2(|a: f64, b: f64| a + b),
            Self::Subtract => map2(|a: f64, b: f64| a - b),
            Self::Multiply => map2(|a: f64, b: f64| a * b),
            Self::Fma => map3(f64::mul_add),
            Self::Divide => map2(|a: f64, b: f64| a / b),
            Self::Reciprocal => map1(f64::recip),
            Self::Root => map1(f64::sqrt),
        }
    }

    fn nearest_single(self, flush: bool) -> Compute {
        // Below this a result is tiny, even if it rounds up to the least normal number as a subnormal one.
        const TINY: f64 = f32::MIN_POSITIVE as f64 * (1.0 - 1.0 / (1 << 25) as f64);
        let result = |value: f32, exact: f64| canonical(if exact.abs() < TINY { 0f32.copysign(value) } else { value });
        let input = move |value: f32| flushed(value, flush);
        match (self, flush) {
            (Self::Add, false) => map2(|a: f32, b: f32| canonical(a + b)),
            (Self::Subtract, false) => map2(|a: f32, b: f32| canonical(a - b)),
            (Self::Multiply, false) => map2(|a: f32, b: f32| canonical(a * b)),
            (Self::Fma, false) => map3(|a: f32, b: f32, c: f32| canonical(a.mul_add(b, c))),
            (Self::Divide, false) => map2(|a: f32, b: f32| canonical(a / b)),
            (Self::Add | Self::Subtract, true) => {
                let sign = if self == Self::Add { 1.0 } else { -1.0 };
                map2(move |a: f32, b: f32| canonical(input(input(a) + sign * input(b))))
            }
            (Self::Multiply, true) => {
                map2(move |a: f32, b: f32| result(input(a) * input(b), f64::from(input(a)) * f64::from(input(b))))
            }
            (Self::Fma, true) => map3(move |a: f32, b: f32, c: f32| {
                let (a, b, c) = (input(a), input(b), input(c));
                result(a.mul_add(b, c), sticky_sum(f64::from(a) * f64::from(b), c.into(), Rounding::Nearest))
            }),
            (Self::Divide, true) => {
                map2(move |a: f32, b: f32| result(input(a) / input(b), f64::from(input(a)) / f64::from(input(b))))
            }
            (Self::Reciprocal, _) => map1(move |a: f32| canonical(input(input(a).recip()))),
            (Self::Root, _) => map1(move |a: f32| square_root(input(a))),
        }
    }

    /// A sum or a product as a special case of `fma`, so that one loop serves them all. `C` is `()` for those.
    #[inline(always)]
    fn as_fma<C: Value>(self, format: Format, modes: Modes, [a, b, c]: [u32; 3]) -> u32 {
        let (one, sign, b) = (format.round(1.0, Rounding::Nearest), format.sign(), u64::from(b));
        let factor = if matches!(self, Self::Add | Self::Subtract) { one } else { b };
        // Adding this zero changes no product, not even the sign of a zero.
        let zero = sign * u64::from(modes.rounding != Rounding::Down);
        let term = if self == Self::Multiply { zero } else { b ^ (sign * u64::from(self == Self::Subtract)) };
        Self::Fma.narrow(format, modes, [a.into(), factor, if C::WORDS == 0 { term } else { c.into() }, 0]) as u32
    }

    /// Both halves are computed, whether or not the type is a pair.
    fn nearest_halves<C: Value, const BRAIN: bool>(self) -> Compute {
        map3(
            #[inline(always)]
            move |a: u32, b: u32, c: C| {
                let (format, c) = (if BRAIN { BF16 } else { F16 }, c.to_words()[0]);
                let low = self.as_fma::<C>(format, Modes::PLAIN, [a, b, c]);
                low | self.as_fma::<C>(format, Modes::PLAIN, [a >> 16, b >> 16, c >> 16]) << 16
            },
        )
    }

    /// The library's `expf` and its kin use directed rounding, so it needs a vector loop too.
    fn any_single<C: Value>(self, modes: Modes) -> Compute {
        map3(
            #[inline(always)]
            move |a: u32, b: u32, c: C| self.as_fma::<C>(float::F32, modes, [a, b, c.to_words()[0]]),
        )
    }

    pub fn compute(self, ty: Type, modes: Modes) -> Compute {
        match (Format::of(ty), self == Self::Fma) {
            (None, _) if modes == Modes::PLAIN => self.nearest_double(),
            (None, _) => {
                each_thread(move |bits| self.directed_double(modes.rounding, bits.map(f64::from_bits)).to_bits())
            }
            (Some(float::F32), _) if (Modes { flush: false, ..modes }) == Modes::PLAIN => {
                self.nearest_single(modes.flush)
            }
            (Some(float::F32), true) => self.any_single::<u32>(modes),
            (Some(float::F32), false) if matches!(self, Self::Add | Self::Subtract | Self::Multiply) => {
                self.any_single::<()>(modes)
            }
            (Some(F16), false) if modes == Modes::PLAIN => self.nearest_halves::<(), false>(),
            (Some(F16), true) if modes == Modes::PLAIN => self.nearest_halves::<u32, false>(),
            (Some(BF16), false) if modes == Modes::PLAIN => self.nearest_halves::<(), true>(),
            (Some(BF16), true) if modes == Modes::PLAIN => self.nearest_halves::<u32, true>(),
            (Some(format), _) => {
                each_thread(move |bits| each_element(ty, bits, |bits| self.narrow(format, modes, bits)))
            }
        }
    }
}

pub fn rounded(it: &mut Decoder) -> Result<()> {
    let (operation, types) = match it.name {
        "add" => (Operation::Add, FLOATS),
        "sub" => (Operation::Subtract, FLOATS),
        "mul" => (Operation::Multiply, FLOATS),
        "fma" | "mad" => (Operation::Fma, FLOATS),
        "div" => (Operation::Divide, "f32 f64"),
        "rcp" => (Operation::Reciprocal, "f32 f64"),
        _ => (Operation::Root, "f32 f64"),
    };
    let ty = it.ty_among(types)?;
    if types != FLOATS
        && let Some(kind) = it.one_of(&["approx", "full"])
    {
        return approximate::operation(it, operation, ty, kind);
    }
    let rounding = it.choice(&Rounding::NAMES);
    it.require(rounding.is_some() || matches!(it.name, "add" | "sub" | "mul"))?;
    it.require(matches!(ty, Type::F32 | Type::F64) || matches!(rounding, None | Some(Rounding::Nearest)))?;
    it.inexact.fusable = rounding.is_none();
    let is_narrow = ty != Type::F64;
    let modes = Modes {
        rounding: rounding.unwrap_or(Rounding::Nearest),
        flush: is_narrow && it.flag("ftz"),
        saturate: is_narrow && it.flag("sat"),
        rectify: is_narrow && it.flag("relu"),
    };
    it.simple(Flow::Arithmetic, ty, &[ty; 3][..operation.arity()], operation.compute(ty, modes))
}

/// A number beats a NaN, and -0 is less than +0. With two NaNs, it picks the second.
#[inline(always)]
pub fn picks_first(a: f64, b: f64, is_min: bool) -> bool {
    let is_less = (a < b) | ((a == b) & a.is_sign_negative());
    !a.is_nan() & (b.is_nan() | (is_less == is_min))
}

pub fn extreme(it: &mut Decoder) -> Result<()> {
    let (ty, is_min) = (it.ty_among(FLOATS)?, it.name == "min");
    let pick = move |a: f64, b: f64| if picks_first(a, b, is_min) { a } else { b };
    let Some(format) = Format::of(ty) else { return it.simple(Flow::Arithmetic, ty, &[ty; 2], map2(pick)) };
    let (flush, keeps_nan, by_magnitude) = (it.flag("ftz"), it.flag("NaN"), it.flag("xorsign"));
    it.require(it.arguments().len() == 3)?;
    if by_magnitude {
        it.needed(|it| it.one_of(&["abs"]))?;
    }
    let compute = if ty == Type::F32 && !keeps_nan && !by_magnitude {
        map2(move |a: f32, b: f32| {
            canonical(flushed(if picks_first(a.into(), b.into(), is_min) { a } else { b }, flush))
        })
    } else {
        let element = move |[a, b, ..]: [u64; 4]| {
            let (x, y) = (format.read(a, flush), format.read(b, flush));
            let sign = if (a ^ b) & format.sign() == 0 { 1.0 } else { -1.0 };
            let value = if by_magnitude { pick(x.abs(), y.abs()) * sign } else { pick(x, y) };
            if keeps_nan && (x.is_nan() || y.is_nan()) { format.nan() } else { format.round(value, Rounding::Nearest) }
        };
        each_thread(move |bits| each_element(ty, bits, element))
    };
    it.simple(Flow::Arithmetic, ty, &[ty; 2], compute)
}

pub fn sign(it: &mut Decoder) -> Result<()> {
    let (ty, negates) = (it.ty_among(FLOATS)?, it.name == "neg");
    let flush = ty != Type::F64 && it.flag("ftz");
    let change = move |value: f64| if negates { -value } else { value.abs() };
    let compute = match Format::of(ty) {
        None => map1(change),
        Some(float::F32) => map1(move |a: f32| canonical(flushed(if negates { -a } else { a.abs() }, flush))),
        Some(format) => each_thread(move |bits| {
            each_element(ty, bits, |[a, ..]| format.round(change(format.read(a, flush)), Rounding::Nearest))
        }),
    };
    it.simple(Flow::Arithmetic, ty, &[ty], compute)
}

pub fn copy_sign(it: &mut Decoder) -> Result<()> {
    let ty = it.ty_among("f32 f64")?;
    let compute = match ty {
        Type::F32 => map2(|sign: f32, value: f32| value.copysign(sign)),
        _ => map2(|sign: f64, value: f64| value.copysign(sign)),
    };
    it.simple(Flow::Arithmetic, ty, &[ty; 2], compute)
}
