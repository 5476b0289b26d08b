//! Where a work-item is in its launch: `get_global_id` and its kin.

use super::call::Call;
use crate::ptx::kernel::{Compute, Operand, Preset, Special};
use crate::ptx::machine::{Lanes, each_thread, map1, map2, map3};
use crate::ptx::types::{B64, U32};

/// The environment registers that hold the fields of [`WorkItems`].
const DIMENSIONS: usize = 8;
const OFFSET: usize = 9;
const SIZE: usize = 12;

/// What an OpenCL launch has beside its grid and its block.
#[derive(Clone, Copy, Debug)]
pub struct WorkItems {
    pub dimensions: u32,
    pub offset: [u32; 3],
    /// If the block does not divide it, the last block along that axis is smaller.
    pub size: [u32; 3],
}

impl WorkItems {
    pub(in crate::ptx) fn fill(&self, environment: &mut [u32; 32]) {
        environment[DIMENSIONS] = self.dimensions;
        environment[OFFSET..][..3].copy_from_slice(&self.offset);
        environment[SIZE..][..3].copy_from_slice(&self.size);
    }

    /// The threads of the block at `place` that lie past the end of the launch.
    pub(in crate::ptx) fn absent(&self, place: [u32; 3], block: [u32; 3]) -> Lanes {
        let left = [0, 1, 2].map(|axis| self.size[axis].saturating_sub(place[axis].saturating_mul(block[axis])));
        let mut absent = Lanes::default();
        if (0..3).any(|axis| left[axis] < block[axis]) {
            for thread in 0..block.iter().product() {
                let [x, y, z] = [thread % block[0], thread / block[0] % block[1], thread / block[0] / block[1]];
                if x >= left[0] || y >= left[1] || z >= left[2] {
                    absent.add(&Lanes::in_warp(thread as usize / 32, 1 << (thread % 32)));
                }
            }
        }
        absent
    }
}

/// Of an axis and a value for each of the three, the axis's value.
fn choice(beyond: u64) -> Compute {
    let by_thread = each_thread(move |[axis, x, y, z]| [x, y, z].get(axis as usize).copied().unwrap_or(beyond));
    Box::new(move |registers, instruction, active| {
        let (axis, values) = (instruction.sources[0], &instruction.sources[1..]);
        match values.get(registers.get(axis, 0) as usize).filter(|_| registers.is_uniform(axis)) {
            Some(&value) => {
                registers.copy(registers.column(value), registers.column(instruction.destinations[0]), active)
            }
            None => by_thread(registers, instruction, active),
        }
    })
}

/// `beyond` is the value for an axis past the third.
fn along(call: &mut Call, axis: Operand, special: fn(usize) -> Special, beyond: u64) -> Operand {
    let [x, y, z] = [0, 1, 2].map(|axis| call.it.linker.preset(Preset::Special(special(axis)), 32));
    call.compute(U32, &[axis, x, y, z], choice(beyond))
}

fn global_size(call: &mut Call, axis: Operand) -> Operand {
    along(call, axis, |axis| Special::Environment(SIZE + axis), 1)
}

fn global_offset(call: &mut Call, axis: Operand) -> Operand {
    along(call, axis, |axis| Special::Environment(OFFSET + axis), 0)
}

pub fn local_id(call: &mut Call, axis: Operand) -> Operand {
    along(call, axis, Special::Thread, 0)
}

fn local_size(call: &mut Call, axis: Operand) -> Operand {
    let sources =
        [along(call, axis, Special::Block, 0), along(call, axis, Special::BlockSize, 1), global_size(call, axis)];
    call.apply(U32, &sources, |[group, size, all, _]| size.min(all.saturating_sub(group * size)))
}

/// The global id without the offset.
fn position(call: &mut Call, axis: Operand) -> Operand {
    let sources =
        [along(call, axis, Special::Block, 0), along(call, axis, Special::BlockSize, 1), local_id(call, axis)];
    call.compute(U32, &sources, map3(|group: u32, size: u32, id: u32| group.wrapping_mul(size).wrapping_add(id)))
}

type OfAxis = fn(&mut Call, Operand) -> Operand;

fn linear(call: &mut Call, id: OfAxis, size: OfAxis) -> Operand {
    let mut sum = call.it.literal(0, 64);
    for axis in [2, 1, 0] {
        let axis = call.it.literal(axis, 32);
        let sources = [sum, size(call, axis), id(call, axis)];
        sum = call.apply(B64, &sources, |[sum, size, id, _]| sum.wrapping_mul(size).wrapping_add(id));
    }
    sum
}

pub fn emit(call: &mut Call) -> Option<()> {
    let result = match call.name.strip_prefix("get_")? {
        "work_dim" => {
            let dimensions = call.it.linker.preset(Preset::Special(Special::Environment(DIMENSIONS)), 32);
            return call.give(U32, &[dimensions]);
        }
        "global_linear_id" => linear(call, position, global_size),
        "local_linear_id" => linear(call, local_id, local_size),
        "global_id" => {
            let axis = call.lane(0, 0)?;
            let sources = [position(call, axis), global_offset(call, axis)];
            call.compute(B64, &sources, map2(|id: u32, offset: u32| u64::from(id) + u64::from(offset)))
        }
        name => {
            let value: OfAxis = match name {
                "local_id" => local_id,
                "local_size" => local_size,
                "global_size" => global_size,
                "global_offset" => global_offset,
                "group_id" => |call, axis| along(call, axis, Special::Block, 0),
                "num_groups" => |call, axis| along(call, axis, Special::GridSize, 1),
                "enqueued_local_size" => |call, axis| along(call, axis, Special::BlockSize, 1),
                _ => return None,
            };
            let axis = call.lane(0, 0)?;
            let value = value(call, axis);
            call.compute(B64, &[value], map1(|value: u32| u64::from(value)))
        }
    };
    call.give(B64, &[result])
}
