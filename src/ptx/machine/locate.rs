//! Turns registers into addresses, finds the object that each lies in, and judges those that lie in none.

use super::block::Trouble;
use super::lanes::Lanes;
use super::registers::{Place, Registers, Row};
use super::spaces::{Region, Spaces};
use crate::ptx::address;
use crate::ptx::error::FaultKind;
use crate::ptx::kernel::{Frame, Instruction, Operand};
use crate::ptx::observer::Access;
use crate::ptx::types::Space;

/// Optimized code reads shared and local memory speculatively. This far outside an object, a read gives zeros.
const SPECULATIVE_REACH: u64 = 16 << 10;

/// Makes generic addresses from a register.
#[derive(Clone, Copy)]
pub struct Pointer {
    low: Place,
    high: Place,
    offset: u64,
    window: Option<u64>,
}

impl Pointer {
    #[inline(always)]
    pub fn new(registers: &Registers, base: Operand, offset: i64, space: Space) -> Self {
        let window = address::window(space);
        let high = if base.bits > 32 && window.is_none() { registers.place(base.word(1)) } else { Place::default() };
        Self { low: registers.place(base), high, offset: offset as u64, window }
    }

    #[inline(always)]
    pub fn of(access: &Access, registers: &Registers, instruction: &Instruction) -> Self {
        Self::new(registers, instruction.sources[0], access.offset, access.space)
    }

    #[inline(always)]
    pub fn is_uniform(&self) -> bool {
        self.low.is_uniform() && self.high.is_uniform()
    }

    #[inline(always)]
    fn resolve(&self, low: u32, high: u32) -> u64 {
        let sum = (u64::from(low) | u64::from(high) << 32).wrapping_add(self.offset);
        self.window.map_or(sum, |window| window | sum & 0xffff_ffff)
    }

    #[inline(always)]
    pub fn of_thread(&self, registers: &Registers, thread: usize) -> u64 {
        let (warp, lane) = (thread / 32, thread % 32);
        self.resolve(registers.row_at(self.low, warp)[lane], registers.row_at(self.high, warp)[lane])
    }

    #[inline(always)]
    pub fn of_warp(&self, registers: &Registers, warp: usize) -> [u64; 32] {
        let (low, high) = (registers.row_at(self.low, warp), registers.row_at(self.high, warp));
        let mut addresses = [0; 32];
        (0..32).for_each(|lane| addresses[lane] = self.resolve(low[lane], high[lane]));
        addresses
    }
}

/// Checks the addresses of one instruction, and remembers the last object, which the next lane most likely uses too.
pub struct Locator<'a> {
    spaces: &'a Spaces<'a>,
    stack: &'a [Frame],
    size: u32,
    write: bool,
    forgiving: bool,
    pub last: Option<Region<'a>>,
}

impl<'a> Locator<'a> {
    #[inline(always)]
    pub fn new(spaces: &'a Spaces<'a>, stack: &'a [Frame], size: u32, write: bool, forgiving: bool) -> Self {
        Self { spaces, stack, size, write, forgiving, last: None }
    }

    /// `None` stands for a stray access that is let pass.
    #[inline(always)]
    pub fn locate(&mut self, address: u64, thread: usize) -> Result<Option<Region<'a>>, Trouble> {
        let size = self.size;
        let fits = |region: &Region| region.holds(address, size) && address & u64::from(size - 1) == 0;
        if !self.last.as_ref().is_some_and(fits) {
            self.last = self.spaces.region(address, self.stack).filter(fits);
            if self.last.is_none() {
                self.judge_stray(address, thread)?;
            }
        }
        Ok(self.last)
    }

    #[cold]
    pub fn judge_stray(&self, address: u64, thread: usize) -> Result<(), Trouble> {
        let (size, write, space) = (self.size, self.write, address::space_of(address));
        let is_near = self.spaces.region(address, self.stack).is_some_and(|region| {
            (region.start - SPECULATIVE_REACH..region.start + region.len + SPECULATIVE_REACH).contains(&address)
        });
        let is_aligned = address.is_multiple_of(size.into());
        if self.forgiving || (is_aligned && is_near && !write && matches!(space, Space::Shared | Space::Local)) {
            return Ok(());
        }
        let address = if space == Space::Global { address } else { address & 0xffff_ffff };
        let kind = match is_aligned {
            true => FaultKind::WildAddress { space, address, size, write },
            false => FaultKind::Misaligned { space, address, size, write },
        };
        Err(Trouble::new(thread, kind))
    }

    /// The usual case, in which every thread has a good address in one object.
    #[inline(always)]
    pub fn span(
        &mut self,
        pointer: Pointer,
        registers: &Registers,
        lanes: &Lanes,
    ) -> Result<Option<Span<'a>>, Trouble> {
        let leader = lanes.leader();
        let address = pointer.of_thread(registers, leader);
        let Some(region) = self.locate(address, leader)? else { return Ok(None) };
        let [low, high] = [pointer.low, pointer.high].map(|place| registers.row_at(place, leader / 32)[leader % 32]);
        let offset = address - region.start;
        let span = Span { region, low: pointer.low, origin: low.wrapping_sub(offset as u32) };
        if region.len > u32::MAX.into() {
            return Ok(None);
        }
        if pointer.is_uniform() {
            return Ok(Some(span));
        }
        // The low words that are within the object, given the leader's high word.
        let least = low.saturating_sub(offset as u32);
        let most = low.saturating_add((region.len - offset) as u32 - self.size);
        let mut strays = [0; 32];
        for (warp, mask) in lanes.warps() {
            let (lows, highs) = (registers.row_at(pointer.low, warp), registers.row_at(pointer.high, warp));
            for lane in 0..32 {
                let is_outside = lows[lane].wrapping_sub(least) > most - least;
                let stray = u32::from(is_outside) | (lows[lane] ^ low) & (self.size - 1) | highs[lane] ^ high;
                strays[lane] |= if mask & 1 << lane == 0 { 0 } else { stray };
            }
        }
        Ok((strays.iter().fold(0, |all, stray| all | stray) == 0).then_some(span))
    }
}

/// Addresses that were all found good and in one object, so that 32-bit arithmetic is enough for them.
pub struct Span<'a> {
    pub region: Region<'a>,
    low: Place,
    /// The low word of a pointer to the object's start.
    origin: u32,
}

impl Span<'_> {
    /// For each lane, the offset in the object of what lies `ahead` bytes after its address.
    #[inline(always)]
    pub fn offsets(&self, registers: &Registers, warp: usize, ahead: u32) -> Row {
        let mut offsets = *registers.row_at(self.low, warp);
        offsets.iter_mut().for_each(|offset| *offset = offset.wrapping_sub(self.origin).wrapping_add(ahead));
        offsets
    }

    /// The words that hold those offsets.
    #[inline(always)]
    pub fn indices(&self, offsets: &Row, warp: usize) -> Row {
        let mut indices = *offsets;
        indices.iter_mut().for_each(|index| *index /= 4);
        if self.region.is_local() {
            for (lane, index) in indices.iter_mut().enumerate() {
                *index = index.wrapping_mul(self.region.stride).wrapping_add((warp * 32 + lane) as u32);
            }
        }
        indices
    }
}
