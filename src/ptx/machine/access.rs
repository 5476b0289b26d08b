//! Loads, stores and atomic operations: finds each lane's object, checks the address, and moves the words.

use super::block::{Block, Trouble};
use super::lanes::{Active, Lanes, lanes_of};
use super::registers::{Place, Registers, Row, mask_where};
use super::spaces::{Region, Spaces, Words};
use crate::ptx::address::{self, ObjectId};
use crate::ptx::error::FaultKind;
use crate::ptx::kernel::{Frame, Instruction, Operand};
use crate::ptx::observer::{Access, AccessKind, Event, Object, Order};
use crate::ptx::types::Space;
use std::sync::atomic::Ordering::Relaxed;

/// Optimized code reads shared and local memory speculatively. This far outside an object, a read gives zeros.
const SPECULATIVE_REACH: u64 = 16 << 10;

/// The most columns that one load fills: eight words, or four narrow elements in 64-bit registers.
const MAX_WORDS: usize = 16;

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
    fn of(access: &Access, registers: &Registers, instruction: &Instruction) -> Self {
        Self::new(registers, instruction.sources[0], access.offset, access.space)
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
    fn of_warp(&self, registers: &Registers, warp: usize) -> [u64; 32] {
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
    last: Option<Region<'a>>,
}

/// The lanes of a warp that access one object.
struct Part<'a> {
    /// `None` for a lane whose stray access is let pass.
    region: Option<Region<'a>>,
    mask: u32,
    /// Each lane's first word, and the bit at which its bytes start there. Other lanes have 0.
    indices: Row,
    shifts: Row,
}

impl<'a> Locator<'a> {
    #[inline(always)]
    fn new(spaces: &'a Spaces<'a>, stack: &'a [Frame], size: u32, write: bool, forgiving: bool) -> Self {
        Self { spaces, stack, size, write, forgiving, last: None }
    }

    /// `None` stands for a stray access that is let pass.
    #[inline(always)]
    fn locate(&mut self, address: u64, thread: usize) -> Result<Option<Region<'a>>, Trouble> {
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
    fn judge_stray(&self, address: u64, thread: usize) -> Result<(), Trouble> {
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

    /// The first lane of `mask`, with all the others that access the same object.
    #[inline(always)]
    fn next_part(&mut self, addresses: &[u64; 32], warp: usize, mask: u32) -> Result<Part<'a>, Trouble> {
        let first = mask.trailing_zeros() as usize % 32;
        let (mut indices, mut shifts) = ([0; 32], [0; 32]);
        let Some(region) = self.locate(addresses[first], warp * 32 + first)? else {
            return Ok(Part { region: None, mask: 1 << first, indices, shifts });
        };
        let (size, first_thread) = (self.size, if region.is_local() { warp as u32 * 32 } else { 0 });
        let own_word = u32::from(region.is_local()).wrapping_neg();
        let fits = |lane: usize| region.holds(addresses[lane], size) & (addresses[lane] as u32 & (size - 1) == 0);
        let mask = mask & mask_where(fits);
        for lane in 0..32 {
            let word = (addresses[lane].wrapping_sub(region.start) / 4) as u32;
            let index = word.wrapping_mul(region.stride).wrapping_add(first_thread + (lane as u32 & own_word));
            indices[lane] = if mask & 1 << lane == 0 { 0 } else { index };
            shifts[lane] = addresses[lane] as u32 % 4 * 8;
        }
        Ok(Part { region: Some(region), mask, indices, shifts })
    }
}

impl Part<'_> {
    /// The words that lie `offset` bytes after each lane's address.
    #[inline(always)]
    fn words_at(&self, region: &Region, offset: u32) -> Row {
        let mut indices = self.indices;
        indices.iter_mut().for_each(|index| *index += offset / 4 * region.stride);
        indices
    }

    /// One word of each lane's element at `offset`, extended if it is narrower.
    #[inline(always)]
    fn read(&self, access: &Access, offset: u32) -> Row {
        let Some(region) = &self.region else { return [0; 32] };
        let mut row = region.words.gather(&self.words_at(region, offset));
        if access.element < 4 {
            let spare = 32 - access.element * 8;
            for (value, shift) in row.iter_mut().zip(self.shifts) {
                let top = value.wrapping_shr(shift + offset % 4 * 8) << spare;
                *value = if access.signed { (top as i32 >> spare) as u32 } else { top >> spare };
            }
        }
        row
    }

    #[inline(always)]
    fn write(&self, access: &Access, offset: u32, values: &Row) {
        let Some(region) = &self.region else { return };
        let indices = self.words_at(region, offset);
        if access.element >= 4 {
            return region.words.scatter(&indices, self.mask, values);
        }
        // Neighbouring lanes' bytes are joined, since a part of a word is slower to store than the whole.
        let (mut index, mut bits, mut mask) = (0, 0, 0);
        for lane in lanes_of(self.mask) {
            if indices[lane] != index && mask != 0 {
                region.words.set_bits(index as usize, bits, std::mem::take(&mut mask));
            }
            let shift = self.shifts[lane] + offset % 4 * 8;
            let own = ((1 << (access.element * 8)) - 1) << shift;
            (index, bits, mask) = (indices[lane], bits & !own | values[lane] << shift & own, mask | own);
        }
        region.words.set_bits(index as usize, bits, mask);
    }
}

/// Loads once for all threads, if they have one address.
#[inline(always)]
fn load_uniform(
    registers: &mut Registers,
    region: &Region,
    address: u64,
    access: &Access,
    to: &[Operand],
    active: Active,
) {
    let spare = 64 - access.element * 8;
    for (&destination, address) in to.iter().zip((address..).step_by(access.element as usize)) {
        let top = region.read(address, access.element, 0) << spare;
        registers.fill(destination, active, if access.signed { (top as i64 >> spare) as u64 } else { top >> spare });
    }
}

vectorized! {
    fn load(
        registers: &mut Registers,
        locator: &mut Locator,
        access: &Access,
        instruction: &Instruction,
        active: Active,
    ) -> Result<(), Trouble> {
        let (pointer, destinations) = (Pointer::of(access, registers, instruction), &instruction.destinations);
        if pointer.low.is_uniform() && pointer.high.is_uniform() {
            let address = pointer.of_thread(registers, 0);
            if let Some(region) = locator.locate(address, active.lanes.leader())?.filter(|region| !region.is_local()) {
                load_uniform(registers, &region, address, access, destinations, active);
                return Ok(());
            }
        }
        let mut places = [[Place::default(); 2]; MAX_WORDS / 2];
        for (places, destination) in places.iter_mut().zip(destinations) {
            for (place, word) in places.iter_mut().zip(destination.each_word()) {
                *place = registers.open(registers.column(word), active.whole);
            }
        }
        for (warp, mask) in active.lanes.warps() {
            let (addresses, mut remaining) = (pointer.of_warp(registers, warp), mask);
            while remaining != 0 {
                let part = locator.next_part(&addresses, warp, remaining)?;
                remaining &= !part.mask;
                let written = if part.mask == mask { active.write_mask(mask) } else { part.mask };
                for (nth, (destination, [low, high])) in destinations.iter().zip(&places).enumerate() {
                    let offset = nth as u32 * access.element;
                    let mut row = part.read(access, offset);
                    registers.write(*low, warp, written, &row);
                    if destination.bits > 32 {
                        match access.element {
                            8 => row = part.read(access, offset + 4),
                            _ => row.iter_mut().for_each(|it| *it = (*it >> 31 & u32::from(access.signed)).wrapping_neg()),
                        }
                        registers.write(*high, warp, written, &row);
                    }
                }
            }
        }
        Ok(())
    }
}

vectorized! {
    fn store(
        registers: &Registers,
        locator: &mut Locator,
        access: &Access,
        instruction: &Instruction,
        lanes: &Lanes,
    ) -> Result<(), Trouble> {
        let pointer = Pointer::of(access, registers, instruction);
        for (warp, mut remaining) in lanes.warps() {
            let addresses = pointer.of_warp(registers, warp);
            while remaining != 0 {
                let part = locator.next_part(&addresses, warp, remaining)?;
                remaining &= !part.mask;
                for (nth, source) in instruction.sources[1..].iter().enumerate() {
                    for word in 0..access.element.div_ceil(4) {
                        let values = registers.row_at(registers.place(source.word(word)), warp);
                        part.write(access, nth as u32 * access.element + word * 4, values);
                    }
                }
            }
        }
        Ok(())
    }
}

/// Gives the new value of an element from the old one, the operands, and whether it lies in global memory.
pub type Update = dyn Fn(u64, [u64; 2], bool) -> u64 + Send + Sync;

impl<'a> Block<'a> {
    /// Tells the observer, and notes what the scheduler needs to recognise a polling loop.
    fn announce(&mut self, access: &Access, instruction: &Instruction, lanes: &Lanes) {
        let polls = access.order != Order::Weak && access.kind != AccessKind::Write;
        if !polls && self.watch.is_none() {
            return;
        }
        let pointer = Pointer::of(access, &self.registers, instruction);
        if polls {
            self.patience.polled(pointer.of_thread(&self.registers, lanes.leader()));
        }
        if self.watch.is_some() {
            let mut addresses = std::mem::take(&mut self.addresses);
            addresses.resize(self.world.threads.div_ceil(32), [0; 32]);
            lanes.warps().for_each(|(warp, _)| addresses[warp] = pointer.of_warp(&self.registers, warp));
            self.tell(lanes, &Event::Access { access, addresses: addresses.as_flattened() });
            self.addresses = addresses;
        }
    }

    pub fn load(&mut self, access: &Access, instruction: &Instruction, active: Active) -> Result<(), Trouble> {
        self.announce(access, instruction, active.lanes);
        let mut locator = Locator::new(&self.spaces, &self.stack, access.size, false, self.forgiving);
        load(&mut self.registers, &mut locator, access, instruction, active)
    }

    pub fn store(&mut self, access: &Access, instruction: &Instruction, active: Active) -> Result<(), Trouble> {
        self.announce(access, instruction, active.lanes);
        let mut locator = Locator::new(&self.spaces, &self.stack, access.size, true, self.forgiving);
        store(&self.registers, &mut locator, access, instruction, active.lanes)?;
        self.patience.changes += u64::from(!locator.last.is_some_and(|region| region.is_local()));
        Ok(())
    }

    /// The sources after the address are one operand for each element, or two for a compare-and-swap.
    pub fn atomic(
        &mut self,
        access: &Access,
        instruction: &Instruction,
        lanes: &Lanes,
        update: &Update,
    ) -> Result<(), Trouble> {
        self.announce(access, instruction, lanes);
        let mut locator = Locator::new(&self.spaces, &self.stack, access.size, true, self.forgiving);
        let (pointer, operands) = (Pointer::of(access, &self.registers, instruction), &instruction.sources[1..]);
        let per_element = operands.len() / (access.size / access.element) as usize;
        for thread in lanes.threads() {
            let start = pointer.of_thread(&self.registers, thread);
            let region = locator.locate(start, thread)?;
            for (nth, operands) in operands.chunks(per_element).enumerate() {
                let address = start.wrapping_add(nth as u64 * u64::from(access.element));
                let values = [operands[0], operands[per_element - 1]].map(|it| self.registers.get(it, thread));
                let old = region.map_or(0, |region| {
                    let change = |old| update(old, values, matches!(region.words, Words::Atomic(_)));
                    if let (Words::Atomic(words), true) = (region.words, self.world.is_parallel) {
                        // Only operations on single words whose order does not matter run beside other blocks.
                        let word = &words[region.index(address, thread)];
                        return word.update(Relaxed, Relaxed, |old| change(old.into()) as u32).into();
                    }
                    let old = region.read(address, access.element, thread);
                    region.write(address, access.element, thread, change(old));
                    self.patience.changes += u64::from(region.read(address, access.element, thread) != old);
                    old
                });
                if let Some(&destination) = instruction.destinations.get(nth) {
                    self.registers.set(destination, thread, old);
                }
            }
        }
        Ok(())
    }

    /// One thread's read of `bytes.len()` bytes, whose address must be a multiple of `align`. No observer is told.
    pub fn read_bytes(&self, thread: usize, address: u64, align: u32, bytes: &mut [u8]) -> Result<(), Trouble> {
        self.for_pieces(thread, address, align, bytes.len(), false, |region, at, piece| {
            let value = region.map_or(0, |region| region.read(address + at as u64, piece as u32, thread));
            bytes[at..][..piece].copy_from_slice(&value.to_le_bytes()[..piece]);
        })
    }

    pub fn write_bytes(&mut self, thread: usize, address: u64, align: u32, bytes: &[u8]) -> Result<(), Trouble> {
        self.patience.changes += 1;
        self.for_pieces(thread, address, align, bytes.len(), true, |region, at, piece| {
            let mut value = [0; 8];
            value[..piece].copy_from_slice(&bytes[at..][..piece]);
            region.inspect(|region| region.write(address + at as u64, piece as u32, thread, u64::from_le_bytes(value)));
        })
    }

    fn for_pieces(
        &self,
        thread: usize,
        address: u64,
        align: u32,
        len: usize,
        write: bool,
        mut visit: impl FnMut(Option<Region>, usize, usize),
    ) -> Result<(), Trouble> {
        if len > 0 && !address.is_multiple_of(align.into()) {
            Locator::new(&self.spaces, &self.stack, align, write, self.forgiving).judge_stray(address, thread)?;
        }
        let piece = 1 << (address | len as u64 | 8).trailing_zeros();
        let mut locator = Locator::new(&self.spaces, &self.stack, piece as u32, write, self.forgiving);
        for at in (0..len).step_by(piece) {
            visit(locator.locate(address.wrapping_add(at as u64), thread)?, at, piece);
        }
        Ok(())
    }

    pub fn peek(&self, address: u64, thread: usize) -> Option<u8> {
        let region = self.spaces.region(address, &self.stack).filter(|region| region.holds(address, 1))?;
        Some(region.read(address, 1, thread) as u8)
    }

    pub fn object(&self, id: ObjectId) -> Option<Object<'a>> {
        self.spaces.object(id, &self.stack)
    }
}
