//! Element types, and the values that fill them: conversions, literals, files and the random stream.
//!
//! Values travel in two forms. *Dense bytes* are scalars of the element type, little-endian and with no
//! padding. *Words* are one `u64` per scalar: the bits of an `f64` for a float type, else the integer.

pub mod column;
mod convert;
pub mod dump;
mod element;
pub mod file;
mod float;
pub mod math;
pub mod npy;
mod number;
#[cfg(test)]
mod properties;
pub mod random;
mod scalar;
pub mod shape;
pub mod zst;

pub use column::{Column, Positions};
pub use convert::copy_cycled;
pub use element::{Api, Layout, Type};
pub use float::FloatFormat;
pub use number::Number;
#[cfg(test)]
pub use properties::seeded;
pub use scalar::{Kind, Scalar};
