//! Captured launches, and their conversion to cases.

#![allow(dead_code)]

mod bytes;
mod image;
mod model;
pub(crate) mod recording;
