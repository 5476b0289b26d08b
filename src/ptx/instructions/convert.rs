//! `cvt`: conversions between integers and floats of every width.

use super::arithmetic::{Modes, canonical, flushed};
use super::moves;
use crate::ptx::decode::Decoder;
use crate::ptx::error::Result;
use crate::ptx::float::{self, BF16, E4M3, E5M2, F16, F32, Format, Rounding, TF32, value_of};
use crate::ptx::kernel::{Compute, Flow, Operand};
use crate::ptx::machine::{each_thread, map1, map2};
use crate::ptx::types::{B16, B32, S32, Type, U32};
use rustc_apfloat::{Float, ieee::Double};

const WHOLE: [(&str, Rounding); 4] =
    [("rni", Rounding::Nearest), ("rzi", Rounding::Zero), ("rmi", Rounding::Down), ("rpi", Rounding::Up)];
const BYTE_PAIRS: [(&str, Format); 2] = [("e4m3x2", E4M3), ("e5m2x2", E5M2)];

/// The low 32 bits of a whole number below 2 to the 51. Unlike a cast, this vectorizes.
#[inline(always)]
pub fn low_word(whole: f64) -> u32 {
    (whole + (3u64 << 51) as f64).to_bits() as u32
}

/// How a float result is written.
#[derive(Clone, Copy)]
struct Target {
    format: Format,
    modes: Modes,
    /// `.satfinite`
    stays_finite: bool,
}

impl Target {
    fn new(it: &mut Decoder, format: Format, modes: Modes) -> Self {
        let modes = Modes { flush: modes.flush && format == F32, rectify: it.flag("relu"), ..modes };
        Self { format, modes, stays_finite: it.flag("satfinite") }
    }

    fn is_plain(self) -> bool {
        self.modes == Modes::PLAIN && !self.stays_finite
    }

    fn write(self, value: f64) -> u64 {
        let Self { format, modes, .. } = self;
        let bits = format.write(modes.limit(value), modes.rounding, modes.flush);
        if self.stays_finite && !value.is_nan() {
            bits & format.sign() | (bits & format.nan()).min(format.largest())
        } else {
            bits
        }
    }

    /// The first value goes to the high half.
    fn write_pair(self, high: f64, low: f64) -> u64 {
        self.write(high) << self.format.bits() | self.write(low)
    }
}

pub fn convert(it: &mut Decoder) -> Result<()> {
    if it.flag("pack") {
        return pack(it);
    }
    let (rounding, whole) = (it.choice(&Rounding::NAMES).or(it.choice(&[("rna", Rounding::Away)])), it.choice(&WHOLE));
    let (flush, saturate) = (it.flag("ftz"), it.flag("sat"));
    let modes = Modes { rounding: rounding.unwrap_or(Rounding::Nearest), flush, saturate, rectify: false };
    let from_bytes = it.statement.opcode.ends_with("m3x2") || it.statement.opcode.ends_with("m2x2");
    if let Some(bytes) = it.choice(&BYTE_PAIRS) {
        it.require(rounding == Some(Rounding::Nearest))?;
        return byte_pair(it, bytes, from_bytes, modes);
    }
    let (to, from) = (it.ty()?, it.ty()?);
    let is_plain = |ty: Type| !matches!(ty, Type::Pred | Type::Bits(_) | Type::F16x2 | Type::Bf16x2 | Type::Tf32);
    if !is_plain(to) {
        it.require(from == Type::F32 && rounding.is_some())?;
        return from_singles(it, to, modes);
    }
    it.require(is_plain(from))?;
    it.arity(2)?;
    let (source, destination) = (it.source(1, from)?, it.wide_target(it.argument(0)?, to)?);
    let compute = match (to.is_float(), from.is_float()) {
        (false, false) if !saturate => {
            between_integers(it, to, from, destination, source);
            return Ok(());
        }
        (false, false) => each_thread(move |[a, ..]| to.saturate(from.integer(a)) as u64),
        (false, true) => float_to_integer(to, from, whole.ok_or_else(|| it.unsupported())?, flush, destination.words()),
        (true, _) if destination.words() != to.bits().div_ceil(32) => {
            return Err(it.malformed("the destination is too wide"));
        }
        (true, false) => integer_to_float(Format::of(to).map(|format| Target::new(it, format, modes)), from, modes),
        (true, true) => between_floats(Format::of(to).map(|format| Target::new(it, format, modes)), from, modes, whole),
    };
    it.compute(Flow::Arithmetic, destination, &[source], compute);
    Ok(())
}

fn between_integers(it: &mut Decoder, to: Type, from: Type, destination: Operand, source: Operand) {
    if to.bits() <= from.bits() {
        return moves::extract(it, destination, source, 0, to.bits(), to.is_signed());
    }
    // The result is extended once more if its register is wider than its type.
    let result = if destination.bits > to.bits() { it.temporary(to.bits()) } else { destination };
    moves::extract(it, result, source, 0, from.bits(), from.is_signed());
    if result != destination {
        moves::extract(it, destination, result, 0, to.bits(), to.is_signed());
    }
}

fn float_to_integer(to: Type, from: Type, rounding: Rounding, flush: bool, words: u32) -> Compute {
    if from == Type::F32 && words == 1 {
        let (least, most) = (to.saturate(i128::MIN) as f64, to.saturate(i128::MAX) as f64);
        return map1(move |a: f32| {
            let whole = rounding.to_integer(flushed(a, flush).into());
            if a.is_nan() { 0 } else { low_word(whole.max(least).min(most)) }
        });
    }
    let has_marked_nan = from == Type::F64 || to.bits() == 64;
    let nan = if has_marked_nan { to.integer(1 << (to.bits() - 1)) as u64 } else { 0 };
    each_thread(move |[a, ..]| {
        let value = rounding.to_integer(value_of(from, a, flush && from == Type::F32));
        let whole = if to.is_signed() { i128::from(value as i64) } else { i128::from(value as u64) };
        if value.is_nan() { nan } else { to.saturate(whole) as u64 }
    })
}

fn integer_to_float(target: Option<Target>, from: Type, modes: Modes) -> Compute {
    match (target, from) {
        (Some(target), S32) if target.format == F32 && target.is_plain() => map1(|a: i32| a as f32),
        (Some(target), U32) if target.format == F32 && target.is_plain() => map1(|a: u32| a as f32),
        (Some(target), _) if target.format == F32 && target.is_plain() => each_thread(move |[a, ..]| {
            (if from.is_signed() { from.integer(a) as i64 as f32 } else { a as f32 }).to_bits().into()
        }),
        (Some(target), _) => each_thread(move |[a, ..]| target.write(float::sticky_integer(from.integer(a)))),
        (None, S32) if !modes.saturate => map1(|a: i32| f64::from(a)),
        (None, _) => each_thread(move |[a, ..]| {
            modes.limit(float::hard(Double::from_i128_r(from.integer(a), modes.rounding.soft()).value)).to_bits()
        }),
    }
}

fn between_floats(target: Option<Target>, from: Type, modes: Modes, whole: Option<Rounding>) -> Compute {
    let (format, is_plain) =
        (target.map(|target| target.format), target.is_none_or(Target::is_plain) && modes == Modes::PLAIN);
    match (format, from, whole) {
        (Some(F32), Type::F32, Some(whole)) if !modes.saturate => {
            map1(move |a: f32| canonical(whole.to_integer(flushed(a, modes.flush).into()) as f32))
        }
        (Some(F32), Type::F32, None) if modes.saturate => {
            map1(move |a: f32| float::saturate(flushed(a, modes.flush).into()) as f32)
        }
        (None, Type::F32, None) if is_plain => map1(|a: f32| f64::from(a)),
        (Some(F32), Type::F64, None) if is_plain => map1(|a: f64| a as f32),
        (Some(F32), Type::F16, None) if is_plain => map1(|a: u32| canonical(F16.widen(a.into()) as f32)),
        (Some(F32), Type::Bf16 | Type::F32, None) if !modes.flush && !modes.saturate => {
            map1(move |a: u32| a << (32 - from.bits()))
        }
        (Some(F16), Type::F32, None) if is_plain => map1(|a: f32| F16.round(a.into(), Rounding::Nearest) as u32),
        (Some(BF16), Type::F32, None) if is_plain => map1(|a: f32| BF16.round(a.into(), Rounding::Nearest) as u32),
        _ => each_thread(move |[a, ..]| {
            let value = value_of(from, a, modes.flush && from == Type::F32 && format != Some(F16));
            if let Some(format) = format.filter(|_| from == Type::F64 && value.is_nan() && !modes.saturate) {
                return format.narrow_nan(a);
            }
            let value = whole.map_or(value, |whole| whole.to_integer(value));
            target.map_or_else(|| modes.limit(value).to_bits(), |target| target.write(value))
        }),
    }
}

/// To `tf32`, or from two numbers to a pair.
fn from_singles(it: &mut Decoder, to: Type, modes: Modes) -> Result<()> {
    if to == Type::Tf32 {
        let target = Target::new(it, TF32, modes);
        let compute = each_thread(move |[a, ..]| match F32.widen(a) {
            // An H100 does this mode with integers, so a NaN is cut off and saturated like any other bits.
            value if value.is_nan() && modes.rounding == Rounding::Away => {
                ((a >> 13) - u64::from(target.stays_finite)) << 13
            }
            value => target.write(value) << 13,
        });
        return it.simple(Flow::Arithmetic, to, &[Type::F32], compute);
    }
    let format = Format::of(to).ok_or_else(|| it.unsupported())?;
    let target = Target::new(it, format, modes);
    let nearest = |format: Format, value: f32| format.round(value.into(), Rounding::Nearest) as u32;
    let compute = match format {
        F16 if target.is_plain() => map2(move |a: f32, b: f32| nearest(F16, a) << 16 | nearest(F16, b)),
        BF16 if target.is_plain() => map2(move |a: f32, b: f32| nearest(BF16, a) << 16 | nearest(BF16, b)),
        _ => each_thread(move |[a, b, ..]| target.write_pair(F32.widen(a), F32.widen(b))),
    };
    it.simple(Flow::Arithmetic, to, &[Type::F32; 2], compute)
}

/// To or from two 8-bit floats.
fn byte_pair(it: &mut Decoder, bytes: Format, from_bytes: bool, modes: Modes) -> Result<()> {
    let other = it.ty_among(if from_bytes { "f16x2" } else { "f16x2 f32" })?;
    let (target, source) =
        (Target::new(it, if from_bytes { F16 } else { bytes }, modes), if from_bytes { bytes } else { F16 });
    it.require(target.stays_finite != from_bytes)?;
    let of_pair = each_thread(move |[a, ..]| target.write_pair(source.widen(a >> source.bits()), source.widen(a)));
    match other {
        Type::F32 => {
            let compute = each_thread(move |[a, b, ..]| target.write_pair(F32.widen(a), F32.widen(b)));
            it.simple(Flow::Arithmetic, B16, &[other; 2], compute)
        }
        _ if from_bytes => it.simple(Flow::Arithmetic, B32, &[B16], of_pair),
        _ => it.simple(Flow::Arithmetic, B16, &[B32], of_pair),
    }
}

/// `cvt.pack` saturates two integers, and shifts them in at the low end of a third.
fn pack(it: &mut Decoder) -> Result<()> {
    let small =
        [("u4", Type::Unsigned(4)), ("s4", Type::Signed(4)), ("u2", Type::Unsigned(2)), ("s2", Type::Signed(2))];
    it.needed(|it| it.one_of(&["sat"]))?;
    let to = it.choice(&small).map_or_else(|| it.ty_among("u8 s8 u16 s16"), Ok)?;
    it.ty_among("s32")?;
    let (bits, count) = (to.bits(), if to.bits() == 16 { 2 } else { it.ty_among("b32").map(|_| 3)? });
    let field = move |value| to.saturate(S32.integer(value)) as u64 & super::bits::ones(bits.into());
    it.simple(
        Flow::Arithmetic,
        B32,
        &[B32; 3][..count],
        each_thread(move |[a, b, c, _]| (c << bits | field(a)) << bits | field(b)),
    )
}
