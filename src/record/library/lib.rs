//! The library that `kerncase record` has the drivers load into a program.
//!
//! It is a crate of its own with no dependencies: `build.rs` compiles it, and the binary embeds it. It never prints,
//! and no error or panic in it reaches the program.

mod cuda;
#[path = "../../source/includes.rs"]
#[allow(dead_code, reason = "the binary uses the rest")]
mod includes;
mod opencl;
#[path = "../../source/options.rs"]
mod options;
mod os;
mod recorder;
mod sample;
mod select;
#[path = "../shared/mod.rs"]
mod shared;
mod stage;
mod sync;

/// Starts the next frame. A program may call this to give `--frames` and `--every` their meaning.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
pub extern "C" fn kerncase_frame() {
    recorder::guarded(|recorder| recorder.selector().next_frame());
}
