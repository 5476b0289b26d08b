//! Single numbers: reading a literal into a type, and printing a value so that it reads back the same.

use super::{Kind, Scalar};
use std::cmp::Ordering;
use std::fmt;

/// An exact integer or an `f64`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Int(i128),
    Real(f64),
}

impl Number {
    /// Reads one literal with an optional sign: decimal, hexadecimal or binary, or `nan` or `inf`.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let (negative, digits) = match text.strip_prefix('-') {
            Some(digits) => (true, digits),
            None => (false, text.strip_prefix('+').unwrap_or(text)),
        };
        let integer = |digits: &str, radix| {
            let value = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
            Some(Self::Int(value.into()))
        };
        let magnitude = match digits.as_bytes() {
            b"nan" => Self::Real(f64::NAN),
            b"inf" => Self::Real(f64::INFINITY),
            [b'0', b'x' | b'X', ..] => integer(&digits[2..], 16).or_else(|| hex_float(&digits[2..]))?,
            [b'0', b'b' | b'B', ..] => integer(&digits[2..], 2)?,
            // C would read this as octal.
            [b'0', rest @ ..] if !rest.is_empty() && rest.iter().all(u8::is_ascii_digit) => return None,
            all @ [_, ..] if all.iter().all(u8::is_ascii_digit) => integer(digits, 10)?,
            [b'0'..=b'9' | b'.', ..] => Self::Real(digits.parse().ok().filter(|x: &f64| x.is_finite())?),
            _ => return None,
        };
        Some(match magnitude {
            Self::Int(value) if negative => Self::Int(-value),
            Self::Real(value) if negative => Self::Real(-value),
            _ => magnitude,
        })
    }

    pub fn from_word(word: u64, kind: Kind) -> Self {
        match kind {
            Kind::Int => Self::Int((word as i64).into()),
            Kind::Uint => Self::Int(word.into()),
            Kind::Real => Self::Real(f64::from_bits(word)),
        }
    }

    pub fn to_word(self) -> (u64, Kind) {
        match self {
            Self::Int(value) if value > i64::MAX.into() => (value as u64, Kind::Uint),
            Self::Int(value) => (value as u64, Kind::Int),
            Self::Real(value) => (value.to_bits(), Kind::Real),
        }
    }

    pub fn real(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Real(value) => value,
        }
    }

    /// The value, if it has no fraction.
    pub fn whole(self) -> Option<i128> {
        match self {
            Self::Int(value) => Some(value),
            Self::Real(value) => (value.fract() == 0.0).then_some(value as i128),
        }
    }

    /// The word of this literal in `scalar`, rounded once. `spelling` is its text, where that is known.
    pub fn store(self, scalar: Scalar, spelling: &str) -> Result<u64, String> {
        let Some(format) = scalar.float() else {
            let (least, greatest) = scalar.integer_range();
            return match self.whole() {
                Some(value) if (least..=greatest).contains(&value) => Ok(value as u64),
                Some(_) => Err(format!("{self} is out of range for {scalar}, which holds {least} to {greatest}")),
                None => Err(format!("{self} is not a whole number, as {scalar} needs")),
            };
        };
        let mut value = self.real();
        // Reading the text as an `f64` may have rounded it onto a tie of the type. Then the digits say which side it
        // was on. Rounding also changes around the two `f64`s next to a tie, but those have their last bit set.
        let is_at_change = value != 0.0 && format.round(value.next_up()) != format.round(value.next_down());
        let is_tie = is_at_change && value.to_bits() & 1 == 0;
        if is_tie && value.is_finite() && scalar != Scalar::F64 {
            let side = match self {
                Self::Int(exact) => exact.abs().cmp(&(value.abs() as i128)),
                Self::Real(_) => compare_decimal(spelling, value),
            };
            value = f64::from_bits(value.to_bits().wrapping_add_signed(side as i64));
        }
        match format.round(value) {
            rounded if rounded.is_finite() || value.is_nan() || rounded == value => Ok(rounded.to_bits()),
            _ => Err(format!("{self} is out of range for {scalar}, whose greatest value is {:?}", format.greatest)),
        }
    }
}

/// Reads `1.8p+1`, if its digits fit an `f64` exactly.
fn hex_float(text: &str) -> Option<Number> {
    let (digits, exponent) = text.split_once(['p', 'P'])?;
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let significand = u64::from_str_radix(&format!("{whole}{fraction}"), 16).ok()?;
    let exponent = exponent.parse::<i32>().ok()?.checked_sub(4 * fraction.len() as i32)?;
    let value = libm::scalbn(significand as f64, exponent);
    (significand as f64 as u64 == significand && value.is_finite()).then_some(Number::Real(value))
}

/// Orders the magnitude that a decimal literal spells against that of `nearest`, the `f64` nearest to it.
fn compare_decimal(spelling: &str, nearest: f64) -> Ordering {
    if spelling.replace('_', "").trim().parse() != Ok(nearest) {
        return Ordering::Equal;
    }
    let digits = |text: &str| {
        let significand = text.split(['e', 'E']).next().unwrap_or_default();
        significand.chars().filter(char::is_ascii_digit).collect::<String>().trim_matches('0').to_owned()
    };
    let (spelt, exact) = (digits(spelling), digits(&format!("{nearest:.200e}")));
    // 0.999… lies below 1 though its digits sort above.
    if exact == "1" && spelt.starts_with('9') { Ordering::Less } else { spelt.cmp(&exact) }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(value) => write!(f, "{value}"),
            Self::Real(value) if value.is_nan() => f.write_str("nan"),
            Self::Real(value) => write!(f, "{value:?}"),
        }
    }
}

impl Scalar {
    /// The shortest text that reads back as `word`: in this type if it is one of its values, else as an `f64`.
    pub fn show(self, word: u64) -> String {
        let value = f64::from_bits(word);
        let shortest = match self.float() {
            Some(format) if self != Self::F64 && value.is_finite() && format.round(value) == value => match self {
                Self::F32 => return format!("{:?}", value as f32),
                // A whole number reads better than the round one that is closest to it.
                _ if value.fract() == 0.0 && value.abs() < 1e5 => None,
                _ => (0..9)
                    .filter_map(|precision| format!("{value:.precision$e}").parse().ok())
                    .find(|&short| format.round(short) == value),
            },
            _ => None,
        };
        shortest.map_or(Number::from_word(word, self.kind()), Number::Real).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn store(text: &str, scalar: Scalar) -> Result<u64, String> {
        Number::parse(text).unwrap().store(scalar, text)
    }

    #[test]
    fn literals_are_rounded_once() {
        let rows = [
            ("1.00048828125", Scalar::F16, 1.0),
            ("1.000488281250000000000001", Scalar::F16, 1.0009765625),
            ("1.001464843749999999999999", Scalar::F16, 1.0009765625),
            ("-1.000488281250000000000001", Scalar::F16, -1.0009765625),
            ("0x1000001000000001", Scalar::F32, 1152921642045800448.0),
            ("0x1.8p+1", Scalar::F64, 3.0),
        ];
        for (text, scalar, want) in rows {
            assert_eq!(store(text, scalar).map(f64::from_bits), Ok(want), "{text}");
        }
    }

    #[test]
    fn what_a_type_cannot_hold_is_refused() {
        let rows = [("0xff", Scalar::I8), ("-1", Scalar::U64), ("1.5", Scalar::I32), ("nan", Scalar::I32)];
        for (text, scalar) in rows.into_iter().chain([("70000", Scalar::F16), ("inf", Scalar::F8e4m3)]) {
            assert!(store(text, scalar).is_err(), "{text} as {scalar}");
        }
        assert_eq!(Number::parse("010"), None);
    }

    #[test]
    fn every_16_bit_float_reads_back_from_its_text() {
        for scalar in [Scalar::F16, Scalar::Bf16] {
            let bytes: Vec<u8> = (0..=u16::MAX).step_by(3).flat_map(u16::to_le_bytes).collect();
            for &word in scalar.to_words(&bytes).iter().filter(|&&word| !f64::from_bits(word).is_nan()) {
                assert_eq!(store(&scalar.show(word), scalar), Ok(word));
            }
        }
    }
}
