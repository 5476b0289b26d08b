//! PTX's data types and state spaces.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Pred,
    Bits(u8),
    Unsigned(u8),
    Signed(u8),
    F16,
    F16x2,
    Bf16,
    Bf16x2,
    Tf32,
    F32,
    F64,
}

pub const B16: Type = Type::Bits(16);
pub const B32: Type = Type::Bits(32);
pub const B64: Type = Type::Bits(64);
pub const U32: Type = Type::Unsigned(32);
pub const S32: Type = Type::Signed(32);

impl Type {
    /// `name` has no leading dot.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "pred" => Self::Pred,
            "f16" => Self::F16,
            "f16x2" => Self::F16x2,
            "bf16" => Self::Bf16,
            "bf16x2" => Self::Bf16x2,
            "tf32" => Self::Tf32,
            "f32" => Self::F32,
            "f64" => Self::F64,
            "b8" | "b16" | "b32" | "b64" | "b128" => Self::Bits(name[1..].parse().ok()?),
            "u8" | "u16" | "u32" | "u64" => Self::Unsigned(name[1..].parse().ok()?),
            "s8" | "s16" | "s32" | "s64" => Self::Signed(name[1..].parse().ok()?),
            _ => return None,
        })
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::Pred => 1,
            Self::Bits(bits) | Self::Unsigned(bits) | Self::Signed(bits) => bits.into(),
            Self::F16 | Self::Bf16 => 16,
            Self::F16x2 | Self::Bf16x2 | Self::Tf32 | Self::F32 => 32,
            Self::F64 => 64,
        }
    }

    pub fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self::Signed(_))
    }

    pub fn is_float(self) -> bool {
        !matches!(self, Self::Pred | Self::Bits(_) | Self::Unsigned(_) | Self::Signed(_))
    }

    /// The integer that the low bits of `raw` hold.
    pub fn integer(self, raw: u64) -> i128 {
        let spare = 64 - self.bits().min(64);
        if self.is_signed() { ((raw << spare) as i64 >> spare).into() } else { (raw << spare >> spare).into() }
    }

    /// The nearest value that this integer type holds.
    pub fn saturate(self, value: i128) -> i128 {
        let bits = self.bits().min(64);
        if self.is_signed() {
            value.clamp(-(1 << (bits - 1)), (1 << (bits - 1)) - 1)
        } else {
            value.clamp(0, (1 << bits) - 1)
        }
    }
}

/// The number that the first eight bytes, or fewer, spell.
pub fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().take(8).rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    /// The address itself says which of the others it lies in.
    Generic,
    Global,
    Const,
    Shared,
    Local,
    Param,
}

impl Space {
    pub(super) fn named(name: &str) -> Option<Self> {
        Some(match name {
            "global" => Self::Global,
            "const" => Self::Const,
            // A block is a cluster of one, since launches have no clusters.
            "shared" | "shared::cta" | "shared::cluster" => Self::Shared,
            "local" => Self::Local,
            "param" | "param::entry" | "param::func" => Self::Param,
            _ => return None,
        })
    }
}

impl fmt::Display for Space {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Generic => "generic",
            Self::Global => "global",
            Self::Const => "constant",
            Self::Shared => "shared",
            Self::Local => "local",
            Self::Param => "parameter",
        })
    }
}
