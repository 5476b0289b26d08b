//! A test runner for OpenCL and CUDA kernels. One TOML file under `cases/` is one test: the kernel, its buffers, its
//! launch and its tolerance.
//!
//! The `kerncase` command runs them. To run them under `cargo test`, nextest and `cargo insta` as well, add a test
//! target with `harness = false` that calls [`harness`]. To run some from an ordinary `#[test]`, use [`Cases`].
//!
//! Kernels run in worker processes, which are the test's own executable started again; no `kerncase` binary is needed.
//! A manifest runs code, and must be trusted like code.

mod backend;
mod cache;
mod capture;
mod checker;
#[doc(hidden)]
pub mod cli;
mod compare;
mod compile;
mod contents;
mod data;
mod declaration;
mod execute;
mod expr;
mod harness;
mod judge;
mod library;
mod manifest;
mod os;
mod outcome;
mod problem;
#[allow(dead_code, unused_imports)]
mod ptx;
mod python;
mod record;
mod report;
mod runner;
mod snapshot;
mod source;

pub use data::Api;
pub use harness::harness;
pub use library::{Cases, Results};
pub use outcome::{Checked, Outcome, Reason, Status};
