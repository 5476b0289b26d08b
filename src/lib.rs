//! A test runner for OpenCL and CUDA kernels.

mod capture;
#[doc(hidden)]
pub mod cli;
mod declaration;
mod record;
