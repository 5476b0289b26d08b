//! The built-in constants, functions and casts.

use super::Target;
use super::tree::{Binary, Step, Typed, Unary};
use crate::data::{Kind, Number, Scalar, column, math};
use crate::problem::{counted, unknown};

/// Turns a function of one real into one over a column.
macro_rules! each {
    ($function:expr) => {
        |words| column::map(words, |word| $function(f64::from_bits(word)).to_bits())
    };
}

/// Turns a test of one real into one over a column.
macro_rules! test {
    ($function:expr) => {
        |words| column::map(words, |word| $function(f64::from_bits(word)).into())
    };
}

type Map = fn(&mut [u64]);
type Pair = fn(f64, f64) -> f64;

const OF_ONE_REAL: &[(&str, Map)] = &[
    ("sin", math::sin),
    ("cos", math::cos),
    ("exp", math::exp),
    ("log", math::log),
    ("tanh", math::tanh),
    ("sqrt", each!(f64::sqrt)),
    ("rsqrt", each!(|x: f64| 1.0 / x.sqrt())),
    ("fabs", each!(f64::abs)),
    ("floor", each!(f64::floor)),
    ("ceil", each!(f64::ceil)),
    ("trunc", each!(f64::trunc)),
    ("round", each!(f64::round)),
    ("rint", each!(f64::round_ties_even)),
    ("nearbyint", each!(f64::round_ties_even)),
    ("tan", each!(libm::tan)),
    ("asin", each!(libm::asin)),
    ("acos", each!(libm::acos)),
    ("atan", each!(libm::atan)),
    ("sinh", each!(libm::sinh)),
    ("cosh", each!(libm::cosh)),
    ("asinh", each!(libm::asinh)),
    ("acosh", each!(libm::acosh)),
    ("atanh", each!(libm::atanh)),
    ("exp2", math::exp2),
    ("exp10", each!(libm::exp10)),
    ("expm1", math::expm1),
    ("log2", math::log2),
    ("log10", each!(libm::log10)),
    ("log1p", math::log1p),
    ("logb", each!(logb)),
    ("cbrt", each!(libm::cbrt)),
    ("erf", math::erf),
    ("erfc", each!(libm::erfc)),
    ("tgamma", each!(libm::tgamma)),
    ("lgamma", each!(libm::lgamma)),
];

const REAL_TO_INTEGER: &[(&str, Map)] = &[
    ("isnan", test!(f64::is_nan)),
    ("isinf", test!(f64::is_infinite)),
    ("isfinite", test!(f64::is_finite)),
    ("isnormal", test!(f64::is_normal)),
    ("signbit", test!(f64::is_sign_negative)),
    ("ilogb", test!(|x| libm::ilogb(x) as u64)),
];

const OF_TWO_REALS: &[(&str, Pair)] = &[
    ("atan2", libm::atan2),
    ("hypot", libm::hypot),
    ("fmod", libm::fmod),
    ("remainder", libm::remainder),
    ("fdim", libm::fdim),
    ("copysign", f64::copysign),
    ("nextafter", libm::nextafter),
    ("ldexp", |x, n| libm::scalbn(x, n as i32)),
    ("scalbn", |x, n| libm::scalbn(x, n as i32)),
];

const OTHERS: &[(&str, usize)] = &[
    ("pow", 2),
    ("abs", 1),
    ("popcount", 1),
    ("lround", 1),
    ("lrint", 1),
    ("min", 2),
    ("max", 2),
    ("fmin", 2),
    ("fmax", 2),
    ("ceil_div", 2),
    ("round_up", 2),
    ("fma", 3),
    ("clamp", 3),
];

fn logb(x: f64) -> f64 {
    if x.is_finite() && x != 0.0 { libm::ilogb(x).into() } else { libm::log2(x.abs()) }
}

fn find<T: Copy>(table: &[(&str, T)], name: &str) -> Option<T> {
    table.iter().find(|(known, _)| *known == name).map(|&(_, entry)| entry)
}

pub fn constant(name: &str) -> Option<Number> {
    find(&[("nan", f64::NAN), ("inf", f64::INFINITY), ("pi", std::f64::consts::PI)], name).map(Number::Real)
}

pub fn prefix(sign: &str, x: Typed) -> Typed {
    match (sign, x.kind) {
        ("-", Kind::Real) => x.unary(Unary::Map(each!(|x: f64| -x)), Kind::Real),
        // The literal 2⁶³ is unsigned, but its negation is the least signed integer.
        ("-", _) if x.node.constant() == Some(1 << 63) => Typed { kind: Kind::Int, ..x },
        ("-", _) => x.binary(Binary::Multiply, Typed::number(Number::Int(-1))),
        ("~", _) => x.binary(Binary::BitXor, Typed::number(Number::Int(-1))),
        ("!", _) => x.binary(Binary::Equal, Typed::number(Number::Int(0))),
        _ => x,
    }
}

pub fn truncate(x: Typed) -> Typed {
    if x.kind == Kind::Real { x.unary(Unary::Map(each!(f64::trunc)), Kind::Real) } else { x }
}

fn cast(x: Typed, scalar: Scalar) -> Typed {
    let x = match (scalar.is_float(), x.kind) {
        (true, _) => x.real(),
        (false, Kind::Real) => x.unary(Unary::ToInteger { truncate: true }, Kind::Int),
        (false, _) => x,
    };
    x.unary(Unary::Round(scalar), scalar.kind())
}

pub fn call(name: &str, arguments: Vec<Typed>) -> Result<Typed, String> {
    let of_one = find(OF_ONE_REAL, name).map(|map| (map, Kind::Real));
    let of_one = of_one.or_else(|| find(REAL_TO_INTEGER, name).map(|map| (map, Kind::Int)));
    let (of_two, scalar) = (find(OF_TWO_REALS, name), Scalar::parse(name));
    let arity = match find(OTHERS, name) {
        Some(_) if matches!(name, "min" | "max") => arguments.len().max(2),
        Some(arity) => arity,
        None if of_two.is_some() => 2,
        None if of_one.is_some() || scalar.is_some() => 1,
        None => return Err(unknown("function", name, names())),
    };
    if arguments.len() != arity {
        return Err(format!("`{name}` takes {}, not {}", counted(arity, "argument"), arguments.len()));
    }
    let mut rest = arguments.into_iter();
    let mut next = || rest.next().expect("the arity was checked");
    let x = next();
    Ok(match (name, of_one, of_two, scalar) {
        (_, Some((map, kind)), ..) => x.real().unary(Unary::Map(map), kind),
        (_, _, Some(pair), _) => x.binary(Binary::Function(pair), next()),
        (.., Some(scalar)) => cast(x, scalar),
        ("pow", ..) => match next() {
            // A square is rounded once either way, and this way is far faster.
            Typed { node, kind: Kind::Int } if node.constant() == Some(2) => {
                x.real().unary(Unary::Map(each!(|x: f64| x * x)), Kind::Real)
            }
            y => x.binary(Binary::Power, y),
        },
        ("abs", ..) => match x.kind {
            Kind::Real => call("fabs", vec![x])?,
            Kind::Int => x.unary(Unary::Map(|words| column::map(words, |x| (x as i64).unsigned_abs())), Kind::Int),
            Kind::Uint => x,
        },
        ("popcount", ..) => {
            x.integer().unary(Unary::Map(|words| column::map(words, |x| x.count_ones().into())), Kind::Int)
        }
        ("lround", ..) => call("round", vec![x])?.integer(),
        ("lrint", ..) => call("rint", vec![x])?.integer(),
        ("min", ..) => rest.fold(x, |least, y| least.binary(Binary::Min, y)),
        ("max", ..) => rest.fold(x, |greatest, y| greatest.binary(Binary::Max, y)),
        ("fmin", ..) => x.real().binary(Binary::Min, next()),
        ("fmax", ..) => x.real().binary(Binary::Max, next()),
        ("ceil_div", ..) => x.binary(Binary::CeilDivide, next()),
        ("round_up", ..) => x.binary(Binary::RoundUp, next()),
        ("clamp", ..) => x.binary(Binary::Max, next()).binary(Binary::Min, next()),
        _ => x.real().then(Step::MultiplyAdd(Box::new([next(), next()].map(|y| y.convert(Target::Real))))),
    })
}

fn names() -> impl Iterator<Item = &'static str> {
    let of_one = OF_ONE_REAL.iter().chain(REAL_TO_INTEGER).map(|entry| entry.0);
    let others = OF_TWO_REALS.iter().map(|entry| entry.0).chain(OTHERS.iter().map(|entry| entry.0));
    of_one.chain(others).chain(["sum", "max_of", "min_of", "len"]).chain(Scalar::all().map(Scalar::name))
}
