//! Float formats narrower than `f64`, and arithmetic under each rounding mode.
//!
//! A narrow result is first computed as an `f64` whose last bit is set if anything was lost. Rounding that once more
//! gives what rounding the exact result would. The conversions have no branches, so loops over them vectorize.

use super::types::Type;
use rustc_apfloat::ieee::Double;
use rustc_apfloat::{Float, Round};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    Nearest,
    /// To the nearest, with ties away from zero.
    Away,
    Zero,
    Down,
    Up,
}

impl Rounding {
    pub const NAMES: [(&str, Self); 4] =
        [("rn", Self::Nearest), ("rz", Self::Zero), ("rm", Self::Down), ("rp", Self::Up)];

    #[inline(always)]
    pub fn to_integer(self, value: f64) -> f64 {
        match self {
            Self::Nearest => value.round_ties_even(),
            Self::Away => value.round(),
            Self::Zero => value.trunc(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
        }
    }

    /// Whether it moves an inexact value of this sign away from zero, however small the excess.
    #[inline(always)]
    fn grows(self, negative: bool) -> bool {
        negative & (self == Self::Down) | !negative & (self == Self::Up)
    }

    pub fn soft(self) -> Round {
        match self {
            Self::Nearest => Round::NearestTiesToEven,
            Self::Away => Round::NearestTiesToAway,
            Self::Zero => Round::TowardZero,
            Self::Down => Round::TowardNegative,
            Self::Up => Round::TowardPositive,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    exponent: u32,
    fraction: u32,
    has_infinity: bool,
}

pub const F32: Format = Format { exponent: 8, fraction: 23, has_infinity: true };
/// Without the 13 low bits that it has in a register.
pub const TF32: Format = Format { exponent: 8, fraction: 10, has_infinity: true };
pub const F16: Format = Format { exponent: 5, fraction: 10, has_infinity: true };
pub const BF16: Format = Format { exponent: 8, fraction: 7, has_infinity: true };
pub const E5M2: Format = Format { exponent: 5, fraction: 2, has_infinity: true };
pub const E4M3: Format = Format { exponent: 4, fraction: 3, has_infinity: false };

#[inline(always)]
pub fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

impl Format {
    /// The format of a type's elements. `f64` has none.
    pub fn of(ty: Type) -> Option<Self> {
        match ty {
            Type::F16 | Type::F16x2 => Some(F16),
            Type::Bf16 | Type::Bf16x2 => Some(BF16),
            Type::F32 => Some(F32),
            _ => None,
        }
    }

    #[inline(always)]
    pub const fn bits(self) -> u32 {
        1 + self.exponent + self.fraction
    }

    #[inline(always)]
    pub const fn sign(self) -> u64 {
        1 << (self.bits() - 1)
    }

    /// The one NaN that a GPU's arithmetic gives.
    #[inline(always)]
    pub const fn nan(self) -> u64 {
        self.sign() - 1
    }

    #[inline(always)]
    pub const fn largest(self) -> u64 {
        if self.has_infinity { self.sign() - (1 << self.fraction) - 1 } else { self.nan() - 1 }
    }

    /// The exponent of the least normal number.
    #[inline(always)]
    pub const fn least_exponent(self) -> i64 {
        2 - (1 << (self.exponent - 1))
    }

    /// Reads the low bits.
    #[inline(always)]
    pub fn widen(self, bits: u64) -> f64 {
        let magnitude = bits & self.nan();
        let finite = f64::from_bits(magnitude << (52 - self.fraction)) * power_of_two(1022 + self.least_exponent());
        let special = if self.has_infinity && magnitude == self.largest() + 1 { f64::INFINITY } else { f64::NAN };
        let value = if magnitude > self.largest() { special } else { finite };
        f64::from_bits(value.to_bits() | (bits & self.sign()) << (64 - self.bits()))
    }

    /// Like [`Self::widen`], but a subnormal number counts as zero if `flush` is set.
    #[inline(always)]
    pub fn read(self, bits: u64, flush: bool) -> f64 {
        self.widen(if flush && bits & self.nan() < 1 << self.fraction { bits & self.sign() } else { bits })
    }

    #[inline(always)]
    pub fn round(self, value: f64, rounding: Rounding) -> u64 {
        let (negative, magnitude) = (value.is_sign_negative(), value.abs().to_bits());
        let own_exponent = (magnitude >> 52).max(1) as i64 - 1023;
        let significand = magnitude & ((1 << 52) - 1) | u64::from(magnitude >> 52 != 0) << 52;
        let exponent = own_exponent.max(self.least_exponent());
        let dropped = (52 - i64::from(self.fraction) + exponent - own_exponent).min(62) as u64;
        let excess = (1 << dropped) - 1;
        let is_directed = (rounding != Rounding::Nearest) & (rounding != Rounding::Away);
        let to_nearest = excess / 2 + (significand >> dropped & 1 | u64::from(rounding == Rounding::Away));
        let increment =
            if is_directed { excess & u64::from(rounding.grows(negative)).wrapping_neg() } else { to_nearest };
        let rounded =
            (((exponent - self.least_exponent()) as u64) << self.fraction) + ((significand + increment) >> dropped);
        let may_overflow = !is_directed | rounding.grows(negative);
        let limited = rounded.min(self.largest() + u64::from(may_overflow | value.is_infinite()));
        if value.is_nan() { self.nan() } else { limited | u64::from(negative) << (self.bits() - 1) }
    }

    /// The NaN that a conversion makes of a double's: quiet, with its sign and the top of its payload.
    pub fn narrow_nan(self, double: u64) -> u64 {
        let payload = (double | 1 << 51) << 12 >> (64 - self.fraction);
        ((double >> 63) * self.sign()) | (self.largest() + 1) | payload
    }

    /// Like [`Self::round`], but with `flush` a result is zero if it is tiny after rounding to full precision.
    #[inline(always)]
    pub fn write(self, value: f64, rounding: Rounding, flush: bool) -> u64 {
        let bits = self.round(value, rounding);
        if flush && self.round(value * 2.0, rounding) & self.nan() < 2 << self.fraction {
            bits & self.sign()
        } else {
            bits
        }
    }
}

/// `a + b` with the last bit set if it is inexact, and the sign of zero that `rounding` gives.
#[inline(always)]
pub fn sticky_sum(a: f64, b: f64, rounding: Rounding) -> f64 {
    let sum = a + b;
    let b_part = sum - a;
    let error = (a - (sum - b_part)) + (b - b_part);
    let (bits, is_inexact) = (sum.to_bits(), error.abs() > 0.0);
    let truncated = bits.wrapping_sub(u64::from(is_inexact & (error.is_sign_negative() != sum.is_sign_negative())));
    let sticky = f64::from_bits(truncated | u64::from(is_inexact));
    if rounding == Rounding::Down && sum == 0.0 { -(-a - b) } else { sticky }
}

/// An integer of up to 64 bits, with the last bit set if it is inexact.
pub fn sticky_integer(value: i128) -> f64 {
    sticky_sum((value >> 32 << 32) as f64, f64::from(value as u32), Rounding::Nearest)
}

pub fn soft(value: f64) -> Double {
    Double::from_bits(value.to_bits().into())
}

pub fn hard(value: Double) -> f64 {
    f64::from_bits(value.to_bits() as u64)
}

pub fn directed_sqrt(value: f64, rounding: Rounding) -> f64 {
    let root = value.sqrt();
    if !root.is_normal() {
        return root;
    }
    // Scaling keeps the residue of a tiny root from underflowing.
    let scale = if value < 1.0 { power_of_two(200) } else { 1.0 };
    let residue = (root * scale).mul_add(-root * scale, value * scale * scale);
    match rounding {
        Rounding::Up if residue > 0.0 => root.next_up(),
        Rounding::Down | Rounding::Zero if residue < 0.0 => root.next_down(),
        _ => root,
    }
}

/// `.sat`: to the range from 0 to 1, with NaN as 0.
#[inline(always)]
pub fn saturate(value: f64) -> f64 {
    if value > 0.0 { value.min(1.0) } else { 0.0 }
}

/// `.relu`: a negative number becomes 0, and NaN stays.
#[inline(always)]
pub fn rectify(value: f64) -> f64 {
    if value <= 0.0 { 0.0 } else { value }
}

/// Applies `function` to each element of a type that may hold two.
#[inline(always)]
pub fn each_element(ty: Type, values: [u64; 4], function: impl Fn([u64; 4]) -> u64) -> u64 {
    let is_pair = matches!(ty, Type::F16x2 | Type::Bf16x2);
    if is_pair { function(values) & 0xffff | function(values.map(|it| it >> 16)) << 16 } else { function(values) }
}

/// The value of a float of any type, from the low bits.
#[inline(always)]
pub fn value_of(ty: Type, bits: u64, flush: bool) -> f64 {
    Format::of(ty).map_or(f64::from_bits(bits), |format| format.read(bits, flush))
}
