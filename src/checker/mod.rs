//! Runs a case in the PTX engine and watches for races, stray accesses, unset values and divergent barriers.
//!
//! `run` takes the launches in order, within the budget of `sampling`. The `watcher` observes each, and hands what it
//! sees to `values`, `access`, `copies` and `barriers`. What they note in `faults` becomes `findings` at the end.

mod access;
mod barriers;
mod bits;
mod bounds;
mod clock;
mod code;
mod copies;
mod faults;
mod findings;
mod marks;
mod order;
mod outputs;
mod private;
mod races;
mod report;
mod run;
mod sampling;
mod shadow;
mod sites;
mod spot;
mod values;
mod watcher;
mod wording;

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
pub fn check(job: &Job) -> Report {
    run::Run::new(job).map_or_else(Report::unchecked, run::Run::all_launches)
}
