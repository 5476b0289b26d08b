//! Reads PTX text. It knows the grammar, and nothing of what an instruction means.

pub mod body;
pub mod declaration;
mod expression;
mod lexer;
pub mod outline;
