//! What can be read from a kernel's text, its compiler options and its symbols, with no compiler.
//!
//! The recorder library compiles `includes` and `options` too, so those two use only `std`.

pub mod includes;
mod language;
pub mod options;
pub mod symbol;

pub use language::Language;
