//! Runs a case in the PTX engine and watches for races, stray accesses, unset values and divergent barriers.

mod report;

pub use report::{Coverage, Report};

use crate::backend::engine::Program;
use crate::contents::Inputs;
use crate::manifest::case::Launch;
use std::sync::atomic::AtomicBool;

pub struct Job<'a> {
    /// Its case has its arguments bound.
    pub inputs: &'a Inputs<'a>,
    /// Fitted to the device, and without those of an empty grid.
    pub launches: &'a [Launch],
    /// Compiled without optimization.
    pub program: &'a Program,
    /// Every group runs, whatever that costs.
    pub is_full: bool,
    /// Once it is set, the check ends soon, and its report means nothing.
    pub cancel: &'a AtomicBool,
}

/// The same job gives the same report on every machine.
pub fn check(_job: &Job) -> Report {
    Report { coverage: Coverage::None("the checker has no analysis".into()), findings: Vec::new() }
}
