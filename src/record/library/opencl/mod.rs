//! Recording OpenCL: hooks in the dispatch table follow the program's objects and surround its launches.

#![allow(unsafe_code)]

mod arguments;
mod deferred;
mod driver;
mod hooks;
mod includes;
mod install;
mod launch;
mod macros;
mod memory;
mod objects;
mod program;
mod unit;
