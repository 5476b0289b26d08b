//! Stands in for the crate that cust's build scripts use to find and link `libcuda`.

/// Links nothing: kerncase opens the driver at run time.
pub fn include_cuda() {}
