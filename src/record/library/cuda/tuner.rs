//! Telling the trial launches of XLA's autotuner from a program's own.
//!
//! While JAX compiles, the threads of a pool time hundreds of candidates, which would use up the caps before the
//! program has launched anything. Such a thread gives itself away after its first trial, by checking that trial.

use std::cell::Cell;

pub const LABEL: &str = "XLA's autotuner";
pub const REASON: &str = "its trial launches are not the program's own";

thread_local!(static TUNES: Cell<bool> = const { Cell::new(false) });

/// Whether a kernel is one with which the tuner sets up or checks a trial.
pub fn is_helper(label: &str) -> bool {
    let helpers = ["RedzoneAllocatorKernelImpl", "RepeatBufferKernelImpl", "xla_fp_comparison"];
    label.strip_prefix("stream_executor::gpu::").is_some_and(|name| helpers.contains(&name))
}

/// Notes that this thread launches a helper. The main thread goes on to run the program, even if it has tuned.
pub fn notice() {
    TUNES.set(!crate::os::is_main_thread());
}

pub fn owns_this_thread() -> bool {
    TUNES.get()
}
