//! Runs PTX on the CPU. It takes a module, a memory and a launch, and knows nothing of manifests.
//!
//! [`Module::parse`] reads the outline of a text (`syntax`), and [`Module::kernel`] turns one entry into flat code
//! (`decode`), for which each family in `instructions` says what its statements do. [`Kernel::launch`] runs that code
//! on a [`Memory`] (`machine`), and an [`Observer`] may watch it.

/// Compiles a function for each width of vector, and picks one when it runs.
macro_rules! vectorized {
    ($function:item) => {
        #[multiversion::multiversion(targets(
            "x86_64+avx512f+avx512bw+avx512dq+avx512vl+avx512cd+avx2+fma+bmi1+bmi2+lzcnt+popcnt",
            "x86_64+avx2+fma+bmi1+bmi2+lzcnt+popcnt"
        ))]
        $function
    };
}

mod address;
mod builtins;
mod decode;
mod error;
mod fatbin;
mod float;
mod heap;
mod image;
mod instructions;
mod kernel;
mod machine;
mod memory;
mod module;
mod observer;
mod printf;
mod syntax;
mod types;

pub use address::ObjectId;
pub use builtins::{Builtins, Call};
pub use error::{Error, Fault, FaultKind, Position, Wait};
pub use fatbin::{FatbinError, ptx_of_fatbin};
pub use image::{Addressing, Channel, Image, Sampler};
pub use instructions::opencl::{ChannelOrder, WorkItems, image_argument, sampler_argument};
pub use kernel::{
    Control, Flow, Frame, Function, Guard, Inexact, Instruction, Kernel, Operand, SharedArray, Source, WarpKind,
};
pub use machine::{Lanes, Launch, Options, Report, Row, Trouble, lanes_of, limits};
pub use memory::Memory;
pub use module::{Entry, Module, Parameter, Variable};
pub use observer::{
    Access, AccessKind, Arrival, AtomicKind, Course, Event, MbarrierKind, Object, Observer, Order, Scope, Step,
};
pub use types::{Space, Type};

#[cfg(test)]
mod tests;
