//! What people and scripts read. Every format is made from the same outcomes.

pub mod bench;
mod exit;
mod html;
mod human;
mod junit;
pub mod plot;
mod streams;
mod summary;

pub use exit::Exit;
pub use html::html;
pub use human::{Human, describe, plain};
pub use junit::junit;
pub use streams::{lost_output, print_bytes, print_error, print_line};
pub use summary::Summary;

/// How results are printed.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// For people
    #[default]
    Human,
    /// One object a line, and nothing else on standard output
    Json,
}

/// Whether a file that begins so is a page, JUnit XML or a plot that kerncase wrote.
pub fn is_ours(opening: &str) -> bool {
    let is_page = opening.starts_with("<!DOCTYPE html>") && opening.contains("<title>kerncase: ");
    let is_junit = opening.starts_with("<?xml") && opening.contains("<testsuites name=\"kerncase\"");
    is_page || is_junit || plot::is_ours(opening)
}

pub fn json_line(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("results have only text as keys")
}
