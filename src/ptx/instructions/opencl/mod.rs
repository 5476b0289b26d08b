//! The built-in functions of OpenCL C, which clang's PTX calls and does not define.
//!
//! Each call becomes ordinary instructions in its place, lane by lane of its vectors. So an observer sees its accesses
//! at the caller's line, and an unset lane spoils no other. A function that is not here makes the kernel unsupported.

mod atomic;
mod bounds;
mod call;
mod convert;
mod geometric;
mod group;
mod image;
mod integer;
mod mangling;
mod math;
mod relational;
mod vector;
mod work_item;

pub use group::GroupState;
pub use image::{ChannelOrder, image_argument, sampler_argument};
pub use work_item::WorkItems;

use crate::ptx::decode::Decoder;
use crate::ptx::error::{Error, Result};
use crate::ptx::kernel::Operand;
use call::Call;

/// Emits the call if it is one of the family's own.
type Family = fn(&mut Call) -> Option<()>;

const FAMILIES: [Family; 11] = [
    work_item::emit,
    bounds::emit,
    group::emit,
    atomic::emit,
    image::emit,
    convert::emit,
    vector::emit,
    relational::emit,
    geometric::emit,
    integer::emit,
    math::emit,
];

/// `arguments` and `results` are the words of the call's parameters.
pub fn call(it: &mut Decoder, symbol: &str, arguments: &[Vec<Operand>], results: &[Operand]) -> Result<()> {
    let (name, parameters) = mangling::read(symbol);
    let missing = Error::unsupported(it.statement.line, name);
    let Some(mut call) = parameters.and_then(|parameters| Call::new(it, name, parameters, arguments, results)) else {
        return Err(missing);
    };
    FAMILIES.iter().find_map(|emit| emit(&mut call)).ok_or(missing)
}
