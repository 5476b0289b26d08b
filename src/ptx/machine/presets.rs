//! Fills the columns that no instruction writes: literals, parameters, addresses and special registers.

use super::block::{Block, coordinates};
use super::lanes::{Active, Lanes};
use super::launch::limits;
use crate::ptx::kernel::{Preset, Special};
use crate::ptx::types::little_endian;

impl Block<'_> {
    pub(super) fn preset_launch(&mut self) {
        let world = self.world;
        let all = Active { lanes: &Lanes::default(), whole: true };
        for &(preset, operand) in &world.kernel.presets {
            let value = match preset {
                Preset::Literal(bits) => bits,
                Preset::Parameter(offset) => little_endian(world.launch.parameters.get(offset..).unwrap_or_default()),
                Preset::Variable(nth, offset) => world.variables[nth].wrapping_add_signed(offset),
                Preset::Special(special) => {
                    let first = self.special(special, 0);
                    self.registers.fill(operand, all, first.into());
                    for thread in 1..world.threads {
                        // A register that is the same for all threads stays uniform.
                        let value = self.special(special, thread);
                        if value != first {
                            self.registers.set(operand, thread, value.into());
                        }
                    }
                    continue;
                }
            };
            self.registers.fill(operand, all, value);
        }
    }

    pub(super) fn preset_block(&mut self) {
        for &(preset, operand) in &self.world.kernel.presets {
            if let Preset::Special(special @ (Special::Block(_) | Special::Multiprocessor)) = preset {
                self.registers.set_uniform(operand.column(0), self.special(special, 0));
            }
        }
    }

    fn special(&self, special: Special, thread: usize) -> u32 {
        let (launch, lane) = (self.world.launch, thread as u32 % 32);
        match special {
            Special::Thread(axis) => coordinates(thread as u64, launch.block)[axis],
            Special::BlockSize(axis) => launch.block[axis],
            Special::Block(axis) => coordinates(self.index, launch.grid)[axis],
            Special::GridSize(axis) => launch.grid[axis],
            Special::Lane => lane,
            Special::Warp => thread as u32 / 32,
            Special::LaneMask(wanted) => {
                let parts = [(1 << lane) - 1, 1 << lane, u32::MAX << lane << 1];
                parts.into_iter().zip(wanted).map(|(part, wanted)| if wanted { part } else { 0 }).sum()
            }
            Special::Multiprocessor => (self.index % limits::MULTIPROCESSORS as u64) as u32,
            Special::DynamicShared => launch.dynamic_shared as u32,
            Special::TotalShared => self.world.shared.iter().map(|array| array.size as u32).sum(),
            Special::Environment(nth) => self.world.environment[nth],
        }
    }
}
