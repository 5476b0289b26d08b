//! From a case's `[kernel]` to code that a device can load, through the cache. Nothing here needs a device.
//!
//! A [`Unit`] is the text that a compiler gets. CUDA source is compiled in [`cuda`]. OpenCL's drivers compile for
//! themselves, so their back end takes the unit, and reports its failures as a [`Refusal`]. For the checker,
//! [`clang`] compiles OpenCL C too.

mod cached;
pub mod clang;
pub mod cuda;
mod headers;
mod make;
mod places;
mod refusal;
pub mod signature;
mod unit;

pub use places::{LABEL, relabel};
pub use refusal::{Cause, Refusal};
pub use unit::{Origins, Unit};
