//! Special registers, such as `%tid.x`.

use crate::ptx::decode::Decoder;
use crate::ptx::error::{Error, Result};
use crate::ptx::kernel::{Flow, Operand, Preset, Special};
use crate::ptx::machine::limits;

/// A block is a cluster of one.
fn preset(name: &str) -> Option<Preset> {
    let special = |special| Some(Preset::Special(special));
    let literal = |value: usize| Some(Preset::Literal(value as u64));
    if let Some((vector, axis)) = name.split_once('.') {
        let axis = ["x", "y", "z"].iter().position(|&it| it == axis)?;
        return match vector {
            "%tid" => special(Special::Thread(axis)),
            "%ntid" => special(Special::BlockSize(axis)),
            "%ctaid" | "%clusterid" => special(Special::Block(axis)),
            "%nctaid" | "%nclusterid" => special(Special::GridSize(axis)),
            "%cluster_ctaid" => literal(0),
            "%cluster_nctaid" => literal(1),
            _ => None,
        };
    }
    match name {
        "%laneid" => special(Special::Lane),
        "%warpid" => special(Special::Warp),
        "%smid" => special(Special::Multiprocessor),
        "%lanemask_lt" => special(Special::LaneMask([true, false, false])),
        "%lanemask_le" => special(Special::LaneMask([true, true, false])),
        "%lanemask_eq" => special(Special::LaneMask([false, true, false])),
        "%lanemask_ge" => special(Special::LaneMask([false, true, true])),
        "%lanemask_gt" => special(Special::LaneMask([false, false, true])),
        "%dynamic_smem_size" => special(Special::DynamicShared),
        "%total_smem_size" => special(Special::TotalShared),
        "%nwarpid" => literal(64),
        "%nsmid" => literal(limits::MULTIPROCESSORS),
        "%gridid" | "%cluster_nctarank" => literal(1),
        "%cluster_ctarank" | "%is_explicit_cluster" => literal(0),
        _ => special(Special::Environment(name.strip_prefix("%envreg")?.parse().ok().filter(|&nth| nth < 32)?)),
    }
}

pub fn special_register(it: &mut Decoder, name: &str, bits: u32) -> Result<Operand> {
    if let Some(preset) = preset(name) {
        return Ok(it.linker.preset(preset, bits));
    }
    if name == "%reserved_smem_offset_1" {
        // Cooperative groups keep the state of tiles of several warps there.
        let address = it.linker.shared_array(0, "reserved shared memory", 1024);
        return Ok(it.literal(address.into(), bits));
    }
    let shift = match name {
        "%clock" | "%clock64" | "%globaltimer" | "%globaltimer_lo" => 0,
        "%clock_hi" | "%globaltimer_hi" => 32,
        _ if name.contains('_') || name.starts_with("%pm") => return Err(Error::unsupported(it.statement.line, name)),
        _ => return Err(it.malformed(format!("`{name}` is not declared"))),
    };
    let time = it.temporary(bits);
    it.effect(Flow::Arithmetic, &[time], &[], move |block, instruction, active| {
        block.registers.fill(instruction.destinations[0], active, block.clock() >> shift);
        Ok(())
    });
    Ok(time)
}
