//! The tensor core instructions: `mma`, `wmma`, and the moves of matrices between memory and a warp's registers.

mod fragment;
mod multiply;
mod transfer;

pub use multiply::mma;
pub use transfer::{move_matrix, rows};

use crate::ptx::decode::Decoder;
use crate::ptx::error::Result;
use crate::ptx::kernel::{Action, Flow, Operand, WarpKind};
use crate::ptx::machine::Exchange;

fn take_sync(it: &mut Decoder) -> Result<()> {
    it.flag("aligned");
    it.needed(|it| it.one_of(&["sync"])).map(drop)
}

/// Emits an operation of the whole warp.
fn emit(
    it: &mut Decoder,
    destinations: &[Operand],
    sources: &[Operand],
    run: impl Fn(&mut Exchange) + Send + Sync + 'static,
) {
    let sources = [&[it.literal(u32::MAX.into(), 32)], sources].concat();
    it.emit(Flow::Collective, destinations, &sources, Action::Warp(WarpKind::Matrix, Box::new(run)));
}

pub fn wmma(it: &mut Decoder) -> Result<()> {
    match it.needed(|it| it.one_of(&["load", "store", "mma"]))? {
        "mma" => mma(it),
        verb => transfer::fragment(it, verb == "load"),
    }
}
