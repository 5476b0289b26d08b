//! The math and common functions. Each is worked out in `f64` by `libm`, which gives the same bits on every machine.
//! The `native_` and `half_` forms are as exact as the others.

use super::call::{Call, read_float, write_float};
use crate::ptx::kernel::Compute;
use crate::ptx::machine::{each_thread, map1, map2, map3};
use crate::ptx::types::{S32, Type};
use std::f64::consts::PI;

/// An integer argument comes as a float, and so does an integer result.
#[derive(Clone, Copy)]
enum Function {
    One(fn(f64) -> f64),
    Two(fn(f64, f64) -> f64),
    Three(fn(f64, f64, f64) -> f64),
}

use Function::{One, Three, Two};

impl Function {
    fn arguments(self) -> usize {
        match self {
            One(_) => 1,
            Two(_) => 2,
            Three(_) => 3,
        }
    }

    fn compute(self, result: Type, types: [Type; 3]) -> Compute {
        each_thread(move |bits| {
            let value = |nth: usize| match types[nth] {
                ty if ty.is_float() => read_float(ty, bits[nth]),
                ty => ty.integer(bits[nth]) as f64,
            };
            let exact = match self {
                One(function) => function(value(0)),
                Two(function) => function(value(0), value(1)),
                Three(function) => function(value(0), value(1), value(2)),
            };
            if result.is_float() { write_float(result, exact) } else { exact as i32 as u64 }
        })
    }
}

fn sin_pi(x: f64) -> f64 {
    let turn = libm::remainder(x, 2.0);
    let folded = if turn.abs() > 0.5 { turn.signum() - turn } else { turn };
    if folded == 0.0 { 0.0_f64.copysign(x) } else { libm::sin(PI * folded) }
}

fn cos_pi(x: f64) -> f64 {
    libm::sin(PI * (0.5 - libm::remainder(x, 2.0).abs()))
}

fn power_of_positive(x: f64, y: f64) -> f64 {
    let is_undefined = (y == 0.0 && (x == 0.0 || x.is_infinite())) || (x == 1.0 && y.is_infinite());
    if x < 0.0 || x.is_nan() || y.is_nan() || is_undefined { f64::NAN } else { libm::pow(x.abs(), y) }
}

fn root(x: f64, n: f64) -> f64 {
    let (magnitude, is_odd) = (libm::pow(x.abs(), 1.0 / n), n % 2.0 != 0.0);
    if is_odd {
        magnitude.copysign(x)
    } else if n == 0.0 || x < 0.0 {
        f64::NAN
    } else {
        magnitude
    }
}

fn by_magnitude(x: f64, y: f64, wanted: std::cmp::Ordering, tie: f64) -> f64 {
    match x.abs().partial_cmp(&y.abs()).filter(|order| order.is_ne()) {
        Some(order) if order == wanted => x,
        Some(_) => y,
        None => tie,
    }
}

fn smooth_step(low: f64, high: f64, x: f64) -> f64 {
    let t = ((x - low) / (high - low)).clamp(0.0, 1.0);
    t * t * (3.0 - 2.0 * t)
}

fn function(name: &str) -> Option<Function> {
    Some(match name {
        "acos" => One(libm::acos),
        "acosh" => One(libm::acosh),
        "acospi" => One(|x| libm::acos(x) / PI),
        "asin" => One(libm::asin),
        "asinh" => One(libm::asinh),
        "asinpi" => One(|x| libm::asin(x) / PI),
        "atan" => One(libm::atan),
        "atan2" => Two(libm::atan2),
        "atan2pi" => Two(|y, x| libm::atan2(y, x) / PI),
        "atanh" => One(libm::atanh),
        "atanpi" => One(|x| libm::atan(x) / PI),
        "cbrt" => One(libm::cbrt),
        "ceil" => One(f64::ceil),
        "clamp" => Three(|x, low, high| libm::fmin(libm::fmax(x, low), high)),
        "copysign" => Two(f64::copysign),
        "cos" => One(libm::cos),
        "cosh" => One(libm::cosh),
        "cospi" => One(cos_pi),
        "degrees" => One(f64::to_degrees),
        "divide" => Two(|x, y| x / y),
        "erf" => One(libm::erf),
        "erfc" => One(libm::erfc),
        "exp" => One(libm::exp),
        "exp10" => One(libm::exp10),
        "exp2" => One(libm::exp2),
        "expm1" => One(libm::expm1),
        "fabs" => One(f64::abs),
        "fdim" => Two(libm::fdim),
        "floor" => One(f64::floor),
        "fma" | "mad" => Three(f64::mul_add),
        "fmax" | "max" => Two(libm::fmax),
        "fmin" | "min" => Two(libm::fmin),
        "fmod" => Two(libm::fmod),
        "hypot" => Two(libm::hypot),
        "ilogb" => One(|x| if x.is_nan() { i32::MAX } else { libm::ilogb(x) }.into()),
        "ldexp" => Two(|x, n| libm::ldexp(x, n as i32)),
        "lgamma" => One(libm::lgamma),
        "log" => One(libm::log),
        "log10" => One(libm::log10),
        "log1p" => One(libm::log1p),
        "log2" => One(libm::log2),
        "logb" => One(|x| if x.is_finite() && x != 0.0 { libm::ilogb(x).into() } else { libm::log2(x.abs()) }),
        "maxmag" => Two(|x, y| by_magnitude(x, y, std::cmp::Ordering::Greater, libm::fmax(x, y))),
        "minmag" => Two(|x, y| by_magnitude(x, y, std::cmp::Ordering::Less, libm::fmin(x, y))),
        "mix" => Three(|x, y, share| x + (y - x) * share),
        "pow" | "pown" => Two(libm::pow),
        "powr" => Two(power_of_positive),
        "radians" => One(f64::to_radians),
        "recip" => One(f64::recip),
        "remainder" => Two(libm::remainder),
        "rint" => One(f64::round_ties_even),
        "rootn" => Two(root),
        "round" => One(f64::round),
        "rsqrt" => One(|x| 1.0 / x.sqrt()),
        "sign" => One(|x| if x.is_nan() { 0.0 } else { f64::from(x != 0.0).copysign(x) }),
        "sin" => One(libm::sin),
        "sinh" => One(libm::sinh),
        "sinpi" => One(sin_pi),
        "smoothstep" => Three(smooth_step),
        "sqrt" => One(f64::sqrt),
        "step" => Two(|edge, x| if x < edge { 0.0 } else { 1.0 }),
        "tan" => One(libm::tan),
        "tanh" => One(libm::tanh),
        "tanpi" => One(|x| sin_pi(x) / cos_pi(x)),
        "tgamma" => One(libm::tgamma),
        "trunc" => One(f64::trunc),
        _ => return None,
    })
}

/// Vector code for the functions of inner loops. It also spares `fma` a second rounding.
fn of_singles(name: &str) -> Option<(usize, fn() -> Compute)> {
    Some(match name {
        "fma" | "mad" => (3, || map3(f32::mul_add)),
        "fmax" | "max" => (2, || map2(|a: f32, b: f32| if a < b || a.is_nan() { b } else { a })),
        "fmin" | "min" => (2, || map2(|a: f32, b: f32| if b < a || a.is_nan() { b } else { a })),
        "fabs" => (1, || map1(f32::abs)),
        "sqrt" => (1, || map1(f32::sqrt)),
        "floor" => (1, || map1(f32::floor)),
        _ => return None,
    })
}

/// The part after the point, which stays below 1 once it is rounded to its type.
fn fraction(x: f64, below_one: f64) -> f64 {
    if x.is_infinite() || x == 0.0 { 0.0_f64.copysign(x) } else { (x - x.floor()).clamp(0.0, below_one) }
}

/// What is returned, and what is stored through the last argument.
fn with_two_results(name: &str, ty: Type) -> Option<[Function; 2]> {
    Some(match (name, ty) {
        ("fract", Type::F16) => [One(|x| fraction(x, 1.0 - 1.0 / 2048.0)), One(f64::floor)],
        ("fract", Type::F32) => [One(|x| fraction(x, 1.0_f32.next_down().into())), One(f64::floor)],
        ("fract", _) => [One(|x| fraction(x, 1.0_f64.next_down())), One(f64::floor)],
        ("frexp", _) => [One(|x| libm::frexp(x).0), One(|x| libm::frexp(x).1.into())],
        ("lgamma_r", _) => [One(libm::lgamma), One(|x| libm::lgamma_r(x).1.into())],
        ("modf", _) => [One(|x| libm::modf(x).0), One(f64::trunc)],
        ("remquo", _) => [Two(libm::remainder), Two(|x, y| (libm::remquo(x, y).1 % 128).into())],
        ("sincos", _) => [One(libm::sin), One(libm::cos)],
        _ => return None,
    })
}

fn next_after(ty: Type, from: u64, toward: u64) -> u64 {
    let (x, y) = (read_float(ty, from), read_float(ty, toward));
    if x.is_nan() || y.is_nan() {
        write_float(ty, f64::NAN)
    } else if x == y {
        toward
    } else if x == 0.0 {
        write_float(ty, 0.0_f64.copysign(y)) + 1
    } else if (x < y) == (x > 0.0) {
        from + 1
    } else {
        from - 1
    }
}

pub fn emit(call: &mut Call) -> Option<()> {
    let name = call.name.trim_start_matches("native_").trim_start_matches("half_");
    let ty = call.shape(0)?.ty;
    let types = [0, 1, 2].map(|nth| call.shape(nth).map_or(ty, |shape| shape.ty));
    if name == "nan" {
        let float = [Type::F16, Type::F32, Type::F64].into_iter().find(|float| float.bits() == ty.bits())?;
        call.map(float, 1, || each_thread(move |_| write_float(float, f64::NAN)))
    } else if !ty.is_float() {
        None
    } else if name == "nextafter" {
        call.map(ty, 2, || each_thread(move |[from, toward, ..]| next_after(ty, from, toward)))
    } else if let Some((count, compute)) = of_singles(name).filter(|_| ty == Type::F32) {
        call.map(ty, count, compute)
    } else if let Some([returned, stored]) = with_two_results(name, ty) {
        let (pointer, mut lanes) = (call.pointer(returned.arguments())?, 0..);
        call.give_each(ty, returned.arguments(), |call, sources| {
            let second = call.compute(pointer.shape.ty, sources, stored.compute(pointer.shape.ty, types));
            call.store(pointer, lanes.next().unwrap_or(0), second);
            call.compute(ty, sources, returned.compute(ty, types))
        })
    } else {
        let (function, result) = (function(name)?, if name == "ilogb" { S32 } else { ty });
        call.map(result, function.arguments(), || function.compute(result, types))
    }
}
