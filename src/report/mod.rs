//! What people and scripts read. Every format is made from the same outcomes.

pub mod bench;
mod exit;
mod html;
mod human;
mod junit;
pub mod plot;
mod summary;

pub use exit::Exit;
pub use html::html;
pub use human::{Human, describe, plain};
pub use junit::junit;
pub use summary::Summary;

use std::io::Write;

/// How results are printed.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// For people
    #[default]
    Human,
    /// One object a line, and nothing else on standard output
    Json,
}

/// Prints a line. A reader that has gone, such as `head`, is no reason to stop the run.
pub fn print_line(line: impl std::fmt::Display) {
    let _ = std::io::stdout().write_all(format!("{line}\n").as_bytes());
}

pub fn json_line(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("results have only text as keys")
}
