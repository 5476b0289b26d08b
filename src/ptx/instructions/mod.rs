//! What each instruction does. A family reads a statement's modifiers and operands, and emits code that runs it.

mod approximate;
mod arithmetic;
mod asynchronous;
mod atomic;
mod bits;
mod compare;
mod control;
mod convert;
mod integer;
mod matrix;
mod memory;
mod moves;
pub mod opencl;
mod special;
mod synchronize;
mod texture;
mod video;
mod warp;

pub use bits::not;
pub use memory::{frame_address, spill};
pub use moves::copy;
pub use special::special_register;

use super::decode::Decoder;
use super::error::Result;

pub fn decode(it: &mut Decoder) -> Result<()> {
    match it.name {
        "add" | "sub" | "mul" | "mad" | "div" if it.has_float_type() => arithmetic::rounded(it),
        "fma" | "rcp" | "sqrt" => arithmetic::rounded(it),
        "min" | "max" if it.has_float_type() => arithmetic::extreme(it),
        "abs" | "neg" if it.has_float_type() => arithmetic::sign(it),
        "copysign" => arithmetic::copy_sign(it),
        "sin" | "cos" | "ex2" | "lg2" | "tanh" | "rsqrt" => approximate::function(it),

        "add" | "sub" | "addc" | "subc" => integer::sum(it),
        "mul" | "mad" | "madc" => integer::product(it),
        "mul24" | "mad24" => integer::product24(it),
        "div" | "rem" => integer::quotient(it),
        "min" | "max" => integer::extreme(it),
        "abs" | "neg" => integer::sign(it),
        "sad" => integer::absolute_difference(it),
        "dp4a" | "dp2a" => integer::dot_product(it),

        "and" | "or" | "xor" | "not" | "cnot" => bits::logic(it),
        "lop3" => bits::lookup(it),
        "shl" | "shr" => bits::shift(it),
        "shf" => bits::funnel_shift(it),
        "popc" | "clz" | "brev" | "bfind" => bits::count(it),
        "fns" => bits::nth_set(it),
        "bfe" | "bfi" => bits::field(it),
        "bmsk" | "szext" => bits::mask(it),
        "prmt" => bits::permute(it),

        "setp" | "set" => compare::set(it),
        "selp" | "slct" => compare::select(it),
        "testp" => compare::classify(it),
        "cvt" => convert::convert(it),
        "mov" => moves::mov(it),

        "ld" | "ldu" | "st" => memory::transfer(it),
        "cvta" => memory::convert_address(it),
        "isspacep" => memory::test_space(it),
        "prefetch" | "prefetchu" | "applypriority" | "discard" | "createpolicy" => memory::hint(it),
        "atom" | "red" => atomic::atomic(it),
        "cp" => asynchronous::copy(it),
        "mbarrier" => asynchronous::mbarrier(it),

        "bra" | "brx" => control::branch(it),
        "call" => control::call(it),
        "ret" | "exit" | "trap" | "brkpt" => control::leave(it),
        "bar" | "barrier" => synchronize::barrier(it),
        "fence" | "membar" => synchronize::fence(it),
        "nanosleep" | "griddepcontrol" | "pmevent" => synchronize::pause(it),

        "shfl" => warp::shuffle(it),
        "vote" => warp::vote(it),
        "match" => warp::matching(it),
        "redux" => warp::reduce(it),
        "elect" => warp::elect(it),
        "activemask" => warp::active_mask(it),

        "tex" | "tld4" => texture::read(it),
        "suld" | "sust" => texture::transfer(it),
        "txq" | "suq" => texture::query(it),

        "mma" => matrix::mma(it),
        "wmma" => matrix::wmma(it),
        "ldmatrix" | "stmatrix" => matrix::rows(it),
        "movmatrix" => matrix::move_matrix(it),
        name if name.starts_with('v') => video::video(it),
        _ => Err(it.unsupported()),
    }
}
