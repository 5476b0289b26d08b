//! Recording launches from an unmodified program.

pub mod shared;
