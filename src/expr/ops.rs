//! Values over a run of lanes, and the operators on them.

use super::tree::{Binary, Unary};
use crate::data::column::{self, vectorized};
use crate::data::{Column, Kind, Number, math};
use crate::problem::Problem;

/// Integers below 2⁵⁰ convert to and from reals through the bits of this number, which vectorizes where a cast does not.
const SHIFTER: f64 = 1.5 * (1u64 << 52) as f64;

#[inline(always)]
fn small_to_real(word: u64) -> f64 {
    f64::from_bits(word.wrapping_add(SHIFTER.to_bits())) - SHIFTER
}

#[inline(always)]
fn real_to_small(whole: f64) -> u64 {
    (whole + SHIFTER).to_bits().wrapping_sub(SHIFTER.to_bits())
}

/// One word per lane. The first two forms save work, and let an index become a plain copy.
pub enum Value {
    Same(u64),
    /// Integers only: `start + lane * step`, wrapping.
    Ramp {
        start: u64,
        step: u64,
    },
    Column(Column),
}

/// The lanes being evaluated. At least one is active, and only an active lane can have an error.
#[derive(Clone, Copy)]
pub struct Lanes<'a> {
    pub len: usize,
    pub active: Option<&'a [u64]>,
}

pub enum Fault {
    InLane(usize, String),
    /// The error is in the `init` of an array that this expression reads.
    Elsewhere(Problem),
}

pub type Evaluated<T = Value> = Result<T, Box<Fault>>;

impl Lanes<'_> {
    pub const ONE: Self = Self { len: 1, active: None };

    pub fn is_active(self, lane: usize) -> bool {
        self.active.is_none_or(|active| active[lane] != 0)
    }

    pub fn first_active(self) -> usize {
        (0..self.len).find(|&lane| self.is_active(lane)).unwrap_or(0)
    }

    /// Fails if a word is `bad` in an active lane. In the others it is replaced with `harmless`.
    #[inline(always)]
    pub fn refuse(
        self,
        value: &mut Value,
        bad: impl Fn(u64) -> bool,
        harmless: u64,
        message: impl Fn(u64) -> String,
    ) -> Evaluated<()> {
        if let Value::Same(word) = *value {
            return if bad(word) { Err(Fault::InLane(self.first_active(), message(word)).into()) } else { Ok(()) };
        }
        let words = value.words(self.len);
        if column::any(words, &bad) {
            for (lane, word) in words.iter_mut().enumerate().filter(|(_, word)| bad(**word)) {
                if self.is_active(lane) {
                    return Err(Fault::InLane(lane, message(*word)).into());
                }
                *word = harmless;
            }
        }
        Ok(())
    }
}

impl Value {
    pub fn ramp(start: u64, step: u64) -> Self {
        if step == 0 { Self::Same(start) } else { Self::Ramp { start, step } }
    }

    pub fn get(&self, lane: usize) -> u64 {
        match self {
            Self::Same(word) => *word,
            Self::Ramp { start, step } => start.wrapping_add(step.wrapping_mul(lane as u64)),
            Self::Column(words) => words[lane],
        }
    }

    pub fn duplicate(&self) -> Self {
        match *self {
            Self::Same(word) => Self::Same(word),
            Self::Ramp { start, step } => Self::Ramp { start, step },
            Self::Column(ref words) => Self::Column(Column::copy_of(words)),
        }
    }

    pub fn into_column(self, len: usize) -> Column {
        match self {
            Self::Same(word) => Column::filled(len, word),
            Self::Ramp { mut start, step } => {
                let mut words = Column::new(len);
                let slots = &mut *words;
                vectorized!(for word in slots {
                    *word = start;
                    start = start.wrapping_add(step);
                });
                words
            }
            Self::Column(words) => words,
        }
    }

    /// The words to change in place: one if all lanes are the same.
    pub fn words(&mut self, len: usize) -> &mut [u64] {
        if let Self::Ramp { .. } = self {
            *self = Self::Column(self.duplicate().into_column(len));
        }
        match self {
            Self::Same(word) => std::slice::from_mut(word),
            Self::Column(words) => words,
            Self::Ramp { .. } => unreachable!("turned into a column above"),
        }
    }

    /// The least and greatest of a ramp that neither wraps nor goes below zero.
    pub fn ramp_ends(&self, len: usize) -> Option<(u64, u64)> {
        let Self::Ramp { start, step } = *self else { return None };
        let last = (start as i64).checked_add((step as i64).checked_mul(len as i64 - 1)?)?;
        (start as i64 >= 0 && last >= 0).then(|| (start.min(last as u64), start.max(last as u64)))
    }

    fn as_line(&self) -> Option<(u64, u64)> {
        match *self {
            Self::Same(word) => Some((word, 0)),
            Self::Ramp { start, step } => Some((start, step)),
            Self::Column(_) => None,
        }
    }
}

pub fn unary(op: Unary, mut value: Value, lanes: Lanes) -> Evaluated {
    let real = f64::from_bits;
    if let Unary::ToInteger { truncate } = op {
        let in_range = |x: f64| (i64::MIN as f64..u64::MAX as f64).contains(&x);
        let bad = |word| !(in_range(real(word)) && (truncate || real(word).trunc() == real(word)));
        lanes.refuse(&mut value, bad, 0, |word| match Number::Real(real(word)) {
            number if in_range(real(word)) => format!("{number} is not a whole number; `//` divides integers"),
            number => format!("{number} does not fit an integer"),
        })?;
    }
    let words = value.words(lanes.len);
    match op {
        Unary::Map(map) => map(words),
        Unary::Round(scalar) => scalar.round(words),
        Unary::Truth(Kind::Real) => column::map(words, move |word| (real(word) != 0.0).into()),
        Unary::Truth(_) => column::map(words, move |word| (word != 0).into()),
        Unary::ToReal(Kind::Uint) => column::map(words, move |word| (word as f64).to_bits()),
        Unary::ToReal(_) if column::any(words, |word| word.wrapping_add(1 << 50) >> 51 != 0) => {
            column::map(words, move |word| (word as i64 as f64).to_bits());
        }
        Unary::ToReal(_) => column::map(words, move |word| small_to_real(word).to_bits()),
        Unary::ToInteger { .. } => {
            column::map(words, move |word| if real(word) < 0.0 { real(word) as i64 as u64 } else { real(word) as u64 });
        }
    }
    Ok(value)
}

#[inline(always)]
fn combine(mut left: Value, mut right: Value, len: usize, f: impl Fn(u64, u64) -> u64) -> Value {
    match (&left, &right) {
        (&Value::Same(a), &Value::Same(b)) => return Value::Same(f(a, b)),
        (_, &Value::Same(b)) => column::map(left.words(len), move |a| f(a, b)),
        (&Value::Same(a), _) => {
            column::map(right.words(len), move |b| f(a, b));
            return right;
        }
        _ => column::zip(left.words(len), right.words(len), f),
    }
    left
}

/// Like C's `fmin` and `fmax`, these pass over NaN.
#[inline(always)]
pub fn least(a: f64, b: f64) -> f64 {
    if b < a || a.is_nan() { b } else { a }
}

#[inline(always)]
pub fn greatest(a: f64, b: f64) -> f64 {
    if b > a || a.is_nan() { b } else { a }
}

pub fn binary(op: Binary, kind: Kind, left: Value, right: Value, lanes: Lanes) -> Evaluated {
    match kind {
        Kind::Real => Ok(on_reals(op, left, right, lanes.len)),
        _ => match on_lines(op, &left, &right, lanes.len) {
            Some(value) => Ok(value),
            None => on_integers(op, kind == Kind::Int, left, right, lanes),
        },
    }
}

/// `total + a * b` on reals, with two roundings.
pub fn add_product(total: Value, factors: [Value; 2], len: usize) -> Value {
    let real = f64::from_bits;
    match factors {
        [Value::Same(a), other] | [other, Value::Same(a)] => {
            combine(total, other, len, move |total, b| (real(total) + real(a) * real(b)).to_bits())
        }
        [a, b] => on_reals(Binary::Add, total, on_reals(Binary::Multiply, a, b, len), len),
    }
}

fn on_reals(op: Binary, left: Value, right: Value, len: usize) -> Value {
    macro_rules! each {
        (|$a:ident, $b:ident| $word:expr) => {
            combine(left, right, len, |a, b| {
                let ($a, $b) = (f64::from_bits(a), f64::from_bits(b));
                u64::from($word)
            })
        };
    }
    match op {
        Binary::Add => each!(|a, b| (a + b).to_bits()),
        Binary::Subtract => each!(|a, b| (a - b).to_bits()),
        Binary::Multiply => each!(|a, b| (a * b).to_bits()),
        Binary::Divide => each!(|a, b| (a / b).to_bits()),
        Binary::Min => each!(|a, b| least(a, b).to_bits()),
        Binary::Max => each!(|a, b| greatest(a, b).to_bits()),
        Binary::Less => each!(|a, b| a < b),
        Binary::LessOrEqual => each!(|a, b| a <= b),
        Binary::Greater => each!(|a, b| a > b),
        Binary::GreaterOrEqual => each!(|a, b| a >= b),
        Binary::Equal => each!(|a, b| a == b),
        Binary::NotEqual => each!(|a, b| a != b),
        Binary::Remainder => on_reals(Binary::Function(libm::fmod), left, right, len),
        Binary::Power => {
            let len = if matches!((&left, &right), (Value::Same(_), Value::Same(_))) { 1 } else { len };
            let mut powers = Column::new(len);
            math::pow(&left.into_column(len), &right.into_column(len), &mut powers);
            if len == 1 { Value::Same(powers[0]) } else { Value::Column(powers) }
        }
        Binary::Function(function) => each!(|a, b| function(a, b).to_bits()),
        _ => unreachable!("the operands of the other operators are made integers"),
    }
}

/// Integer arithmetic whose result is again a ramp, `start + lane * step`, and so needs no column.
fn on_lines(op: Binary, left: &Value, right: &Value, len: usize) -> Option<Value> {
    let ((a, a_step), (b, b_step)) = (left.as_line()?, right.as_line()?);
    let quotient = || {
        let (least, greatest) = left.ramp_ends(len).filter(|_| b_step == 0 && b as i64 > 0)?;
        (least / b == greatest / b).then_some(least / b)
    };
    Some(match op {
        Binary::Add => Value::ramp(a.wrapping_add(b), a_step.wrapping_add(b_step)),
        Binary::Subtract => Value::ramp(a.wrapping_sub(b), a_step.wrapping_sub(b_step)),
        Binary::Multiply if b_step == 0 => Value::ramp(a.wrapping_mul(b), a_step.wrapping_mul(b)),
        Binary::Multiply if a_step == 0 => Value::ramp(a.wrapping_mul(b), a.wrapping_mul(b_step)),
        Binary::Divide => Value::Same(quotient()?),
        Binary::Remainder => Value::ramp(a - quotient()? * b, a_step),
        _ => return None,
    })
}

fn on_integers(op: Binary, signed: bool, mut left: Value, mut right: Value, lanes: Lanes) -> Evaluated {
    use Binary::*;
    match op {
        Divide | CeilDivide | RoundUp | Remainder => {
            lanes.refuse(&mut right, |word| word == 0, 1, |_| "integer division by zero".into())?;
        }
        ShiftLeft | ShiftRight => {
            lanes.refuse(
                &mut right,
                |word| word >= 64,
                0,
                |word| format!("a shift by {} is not 0 to 63", word as i64),
            )?;
        }
        _ => {}
    }
    // No processor divides vectors of integers, but on small natural numbers real division gives the same.
    if let (Divide | Remainder, &Value::Same(divisor @ ..0x4_0000_0000_0000)) = (op, &right)
        && !column::any(left.words(lanes.len), |word| word >> 50 != 0)
    {
        let (words, divisor) = (left.words(lanes.len), small_to_real(divisor));
        let quotient = move |word| (small_to_real(word) / divisor).floor();
        match op {
            Divide => column::map(words, move |word| real_to_small(quotient(word))),
            _ => column::map(words, move |word| real_to_small(small_to_real(word) - quotient(word) * divisor)),
        }
        return Ok(left);
    }
    // Flipping the top bit makes unsigned words order as signed ones do.
    let flip = if signed { 0 } else { 1 << 63 };
    let key = move |word: u64| (word ^ flip) as i64;
    let divide = move |a: u64, b: u64| if signed { (a as i64).wrapping_div(b as i64) as u64 } else { a / b };
    let remainder = move |a: u64, b: u64| a.wrapping_sub(divide(a, b).wrapping_mul(b));
    let ceil_divide = move |a: u64, b: u64| {
        let rounds_up = remainder(a, b) != 0 && !(signed && ((a ^ b) as i64) < 0);
        divide(a, b).wrapping_add(rounds_up.into())
    };
    macro_rules! each {
        ($f:expr) => {
            combine(left, right, lanes.len, $f)
        };
    }
    Ok(match op {
        Add => each!(u64::wrapping_add),
        Subtract => each!(u64::wrapping_sub),
        Multiply => each!(u64::wrapping_mul),
        Divide => each!(divide),
        Remainder => each!(remainder),
        CeilDivide => each!(ceil_divide),
        RoundUp => each!(|a, b| ceil_divide(a, b).wrapping_mul(b)),
        ShiftLeft => each!(|a, b| a << (b & 63)),
        ShiftRight if signed => each!(|a, b| (a as i64 >> (b & 63)) as u64),
        ShiftRight => each!(|a, b| a >> (b & 63)),
        BitAnd => each!(|a, b| a & b),
        BitOr => each!(|a, b| a | b),
        BitXor => each!(|a, b| a ^ b),
        Less => each!(|a, b| (key(a) < key(b)).into()),
        LessOrEqual => each!(|a, b| (key(a) <= key(b)).into()),
        Greater => each!(|a, b| (key(a) > key(b)).into()),
        GreaterOrEqual => each!(|a, b| (key(a) >= key(b)).into()),
        Equal => each!(|a, b| (a == b).into()),
        NotEqual => each!(|a, b| (a != b).into()),
        Min => each!(|a, b| if key(b) < key(a) { b } else { a }),
        Max => each!(|a, b| if key(b) > key(a) { b } else { a }),
        Power | Function(_) => unreachable!("a function's operands are made real"),
    })
}

/// `then` where `condition` is not zero, and `otherwise` elsewhere.
pub fn select(condition: &[u64], then: Value, otherwise: Value) -> Value {
    let (mut words, otherwise) = (then.into_column(condition.len()), otherwise.into_column(condition.len()));
    let (slots, otherwise) = (&mut *words, &*otherwise);
    vectorized!(for ((word, &other), &holds) in slots.iter_mut().zip(otherwise).zip(condition) {
        *word = if holds != 0 { *word } else { other };
    });
    Value::Column(words)
}

pub fn multiply_add(operands: [Value; 3], len: usize) -> Value {
    let same = operands.iter().all(|value| matches!(value, Value::Same(_)));
    let [mut words, factors, addends] = operands.map(|value| value.into_column(if same { 1 } else { len }));
    let (slots, factors, addends) = (&mut *words, &*factors, &*addends);
    vectorized!(for ((word, &factor), &addend) in slots.iter_mut().zip(factors).zip(addends) {
        *word = f64::from_bits(*word).mul_add(f64::from_bits(factor), f64::from_bits(addend)).to_bits();
    });
    if same { Value::Same(words[0]) } else { Value::Column(words) }
}
