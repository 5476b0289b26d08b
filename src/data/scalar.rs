//! The scalar types.

use super::FloatFormat;
use serde::{Deserialize, Serialize};
use std::fmt;

/// The type of one lane of an element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Scalar {
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    Bf16,
    F32,
    F64,
    F8e4m3,
    F8e5m2,
}

/// How a word is read. Every integer type but `u64` fits `Int`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Int,
    Uint,
    Real,
}

/// Each scalar with our name for it, and then its names in OpenCL C and CUDA.
const NAMES: [(Scalar, &[&str]); 14] = [
    (Scalar::I8, &["i8", "char", "signed char", "int8_t"]),
    (Scalar::I16, &["i16", "short", "int16_t"]),
    (Scalar::I32, &["i32", "int", "int32_t"]),
    (Scalar::I64, &["i64", "long", "long long", "longlong", "int64_t"]),
    (Scalar::U8, &["u8", "uchar", "unsigned char", "uint8_t", "bool"]),
    (Scalar::U16, &["u16", "ushort", "unsigned short", "uint16_t"]),
    (Scalar::U32, &["u32", "uint", "unsigned int", "unsigned", "uint32_t"]),
    (Scalar::U64, &["u64", "ulong", "unsigned long", "unsigned long long", "ulonglong", "uint64_t", "size_t"]),
    (Scalar::F16, &["f16", "half", "__half"]),
    (Scalar::Bf16, &["bf16", "bfloat16", "__nv_bfloat16"]),
    (Scalar::F32, &["f32", "float"]),
    (Scalar::F64, &["f64", "double"]),
    (Scalar::F8e4m3, &["f8e4m3", "__nv_fp8_e4m3"]),
    (Scalar::F8e5m2, &["f8e5m2", "__nv_fp8_e5m2"]),
];

impl Scalar {
    pub fn all() -> impl Iterator<Item = Self> {
        NAMES.iter().map(|&(scalar, _)| scalar)
    }

    /// Reads our name or a C name, in any letter case.
    pub fn parse(name: &str) -> Option<Self> {
        Self::all().find(|scalar| scalar.names().iter().any(|known| known.eq_ignore_ascii_case(name)))
    }

    pub fn name(self) -> &'static str {
        self.names()[0]
    }

    /// Our name, then the C names.
    pub fn names(self) -> &'static [&'static str] {
        NAMES[self as usize].1
    }

    #[inline]
    pub fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::F8e4m3 | Self::F8e5m2 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    #[inline]
    pub fn float(self) -> Option<FloatFormat> {
        match self {
            Self::F16 => Some(FloatFormat::ieee(5, 10)),
            Self::Bf16 => Some(FloatFormat::ieee(8, 7)),
            Self::F32 => Some(FloatFormat::ieee(8, 23)),
            Self::F64 => Some(FloatFormat::ieee(11, 52)),
            Self::F8e4m3 => Some(FloatFormat::E4M3),
            Self::F8e5m2 => Some(FloatFormat::ieee(5, 2)),
            _ => None,
        }
    }

    pub fn is_float(self) -> bool {
        self.float().is_some()
    }

    pub fn is_signed_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    pub fn kind(self) -> Kind {
        match self {
            Self::U64 => Kind::Uint,
            _ if self.is_float() => Kind::Real,
            _ => Kind::Int,
        }
    }

    /// The unsigned type that holds this type's bit patterns.
    pub fn bits(self) -> Self {
        match self.size() {
            1 => Self::U8,
            2 => Self::U16,
            4 => Self::U32,
            _ => Self::U64,
        }
    }

    /// The least and the greatest value of an integer type.
    pub fn integer_range(self) -> (i128, i128) {
        let count = 1i128 << (8 * self.size());
        if self.is_signed_integer() { (-count / 2, count / 2 - 1) } else { (0, count - 1) }
    }

    /// The edge values, as dense bytes. Snapshots depend on the list and its order.
    pub fn special_values(self) -> Vec<u8> {
        let words: Vec<u64> = match self.float() {
            Some(format) => {
                let (least, normal) = (format.least_subnormal(), format.least_normal());
                let mut edges = vec![0.0, least, normal - least, normal, 1.0, format.greatest];
                edges.extend(format.has_infinity.then_some(f64::INFINITY));
                edges.into_iter().flat_map(|edge| [edge, -edge]).chain([f64::NAN]).map(f64::to_bits).collect()
            }
            None => {
                let (least, greatest) = self.integer_range();
                let edges = match self.is_signed_integer() {
                    true => [0, 1, -1, least, least + 1, greatest - 1, greatest],
                    false => [0, 1, 2, greatest / 2, greatest / 2 + 1, greatest - 1, greatest],
                };
                edges.map(|edge| edge as u64).to_vec()
            }
        };
        self.to_bytes(&words)
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
