//! Captured launches, and their conversion to cases.
//!
//! [`search`] finds captures, and a reader for each format turns one into the [`model`]. [`import`] then settles its
//! code, has a [`probe`] find what it touches, converts it and adds it to a [`Project`], and [`replay`] runs it.

mod apex;
mod bullet;
mod convert;
mod cursor;
mod guess;
mod headers;
mod identity;
mod image;
pub mod import;
mod intercept;
mod model;
mod piglit;
mod probe;
mod program;
mod project;
pub(crate) mod recording;
pub mod replay;
mod reshape;
pub mod search;
mod spelling;
#[cfg(test)]
mod tests;

pub use program::CodeOptions;
pub use project::Project;
pub use search::BulletOptions;
