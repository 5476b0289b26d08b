//! Element types, and how each API lays them out in memory.

use super::Scalar;
use crate::problem::unknown;
use serde::{Deserialize, Serialize};
use std::fmt;

/// The interface through which a kernel runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
#[value(rename_all = "lower")]
pub enum Api {
    /// OpenCL, through the system's ICD loader
    OpenCl,
    /// CUDA, through the driver API and NVRTC
    Cuda,
}

impl Api {
    pub(crate) const ALL: [Self; 2] = [Self::OpenCl, Self::Cuda];
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::OpenCl => "opencl",
            Self::Cuda => "cuda",
        })
    }
}

/// A scalar, or a vector of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Type {
    pub scalar: Scalar,
    pub lanes: usize,
}

/// The size and alignment of a value, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub size: usize,
    pub align: usize,
}

impl Type {
    pub const LANES: [usize; 6] = [1, 2, 3, 4, 8, 16];

    /// Reads `f32`, `f32x4`, `float` or `float4`, in any letter case.
    pub fn parse(name: &str) -> Option<Self> {
        if let Some(scalar) = Scalar::parse(name) {
            return Some(Self { scalar, lanes: 1 });
        }
        Self::LANES.into_iter().find_map(|lanes| {
            let stem = name.strip_suffix(&lanes.to_string())?;
            let scalar = match stem.strip_suffix(['x', 'X']) {
                Some(stem) => Scalar::parse(stem)?,
                None => Scalar::parse(stem).filter(|scalar| !scalar.name().eq_ignore_ascii_case(stem))?,
            };
            Some(Self { scalar, lanes })
        })
    }

    /// Says that `name` is no type.
    pub fn unknown(name: &str) -> String {
        let names = Scalar::all().map(Scalar::name).chain(["float", "double", "half", "uint", "uchar"]);
        unknown("type", name, names) + " (a vector is written `f32x4`, with 2, 3, 4, 8 or 16 lanes)"
    }

    pub fn layout(self, api: Api) -> Layout {
        let scalar = self.scalar.size();
        let size = scalar * self.lanes;
        match (api, self.lanes) {
            (Api::OpenCl, 3) => Layout { size: 4 * scalar, align: 4 * scalar },
            (Api::OpenCl, _) => Layout { size, align: size },
            (Api::Cuda, 3) => Layout { size, align: scalar },
            (Api::Cuda, _) => Layout { size, align: size.min(16) },
        }
    }
}

impl Layout {
    /// A struct with no fields yet.
    pub const EMPTY: Self = Self { size: 0, align: 1 };

    /// Adds a field to a struct as a C compiler does, and returns its offset.
    pub fn append(&mut self, field: Self) -> usize {
        let offset = self.size.next_multiple_of(field.align);
        *self = Self { size: offset + field.size, align: self.align.max(field.align) };
        offset
    }

    /// With the padding that follows a struct's last field.
    pub fn padded(self) -> Self {
        Self { size: self.size.next_multiple_of(self.align), ..self }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.lanes {
            1 => write!(f, "{}", self.scalar),
            lanes => write!(f, "{}x{lanes}", self.scalar),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings_are_read() {
        for (text, want) in [("F32", "f32"), ("uchar4", "u8x4"), ("half16", "f16x16"), ("bf16x2", "bf16x2")] {
            assert_eq!(Type::parse(text).unwrap().to_string(), want);
        }
        for text in ["f322", "float5", "f32x", "i81", ""] {
            assert_eq!(Type::parse(text), None, "{text}");
        }
    }

    #[test]
    fn a_three_vector_is_padded_only_on_opencl() {
        let float3 = Type::parse("float3").unwrap();
        assert_eq!(float3.layout(Api::OpenCl), Layout { size: 16, align: 16 });
        assert_eq!(float3.layout(Api::Cuda), Layout { size: 12, align: 4 });
    }
}
