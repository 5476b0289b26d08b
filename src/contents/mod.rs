//! What a case's arrays hold, on the host: their initial values, the filler around them, and a pass's results.
//!
//! It needs no device. Moving the bytes is left to `execute`, and comparing them to `judge`.

mod filler;
mod inputs;
pub mod layout;
mod memory;
mod results;
mod values;

pub use filler::{Filler, Filling};
pub use inputs::Inputs;
pub use memory::{refuse_oversized_case, shortage};
pub use results::Results;
pub use values::{Values, in_pieces};
