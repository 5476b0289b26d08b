//! Runs decoded code. A whole block runs each instruction together, over register columns and under a mask.

mod access;
mod barrier;
mod block;
mod grid;
mod lanes;
mod launch;
mod locate;
mod presets;
mod registers;
mod schedule;
mod spaces;
mod sweep;
mod warp;

pub use block::{Block, Trouble};
pub use grid::MAX_OUTPUT;
pub use lanes::{Active, Lanes, lanes_of};
pub use launch::{Launch, Options, Report, limits};
pub use locate::Pointer;
pub use registers::{Registers, Row};
pub use sweep::{Value, each_thread, map1, map2, map3};
pub use warp::Exchange;
