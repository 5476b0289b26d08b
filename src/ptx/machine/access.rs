//! Loads, stores and atomic operations. The usual access moves rows of words, and any other goes thread by thread.

use super::block::{Block, Trouble};
use super::lanes::{Active, Lanes, lanes_of};
use super::locate::{Locator, Pointer, Span};
use super::registers::{Registers, Row};
use super::spaces::{Region, Words};
use crate::ptx::address::ObjectId;
use crate::ptx::kernel::{Instruction, Operand};
use crate::ptx::observer::{Access, AccessKind, Event, Object, Order};

/// One thread's `nth` element, extended to 64 bits.
#[inline(always)]
fn element(region: &Region, access: &Access, address: u64, nth: usize, thread: usize) -> u64 {
    let spare = 64 - access.element * 8;
    let top = region.read(address + nth as u64 * u64::from(access.element), access.element, thread) << spare;
    if access.signed { (top as i64 >> spare) as u64 } else { top >> spare }
}

/// Fills one column with the words, or the extended narrow elements, that lie `ahead` bytes after each address.
#[inline(always)]
fn load_column(registers: &mut Registers, span: &Span, access: &Access, ahead: u32, to: Operand, active: Active) {
    let place = registers.open(registers.column(to), active.whole);
    for (warp, mask) in active.lanes.warps() {
        let offsets = span.offsets(registers, warp, ahead);
        let indices = span.indices(&offsets, warp);
        if access.element >= 4 {
            span.region.words.gather(&indices, mask, registers.row_mut(place, warp));
            continue;
        }
        let (mut row, spare) = ([0; 32], 32 - access.element * 8);
        span.region.words.gather(&indices, mask, &mut row);
        for (value, offset) in row.iter_mut().zip(offsets) {
            let top = *value >> (offset % 4 * 8) << spare;
            *value = if access.signed { (top as i32 >> spare) as u32 } else { top >> spare };
        }
        registers.write(place, warp, mask, &row);
    }
}

/// Fills the high word of a register that is wider than its element.
#[inline(always)]
fn extend(registers: &mut Registers, register: Operand, signed: bool, active: Active) {
    let column = registers.column(register);
    let place = registers.open(column + 1, active.whole);
    for (warp, mask) in active.lanes.warps() {
        let mut row = *registers.row_of(column, warp);
        row.iter_mut().for_each(|word| *word = (*word >> 31 & u32::from(signed)).wrapping_neg());
        registers.write(place, warp, mask, &row);
    }
}

vectorized! {
    /// Returns false if the access is not of the usual kind, and nothing was loaded.
    fn load_rows(
        registers: &mut Registers,
        locator: &mut Locator,
        access: &Access,
        instruction: &Instruction,
        active: Active,
    ) -> Result<bool, Trouble> {
        let (pointer, destinations) = (Pointer::of(access, registers, instruction), &instruction.destinations);
        let Some(span) = locator.span(pointer, registers, active.lanes)? else { return Ok(false) };
        if pointer.is_uniform() && !span.region.is_local() {
            let address = pointer.of_thread(registers, 0);
            for (nth, &destination) in destinations.iter().enumerate() {
                registers.fill(destination, active, element(&span.region, access, address, nth, 0));
            }
            return Ok(true);
        }
        // The column of the addresses may be a destination too, and must then be the last to be filled.
        let is_address = |operand: Operand| operand.index == instruction.sources[0].index;
        for last in [false, true] {
            for (nth, &destination) in destinations.iter().enumerate() {
                let ahead = nth as u32 * access.element;
                for word in (0..access.element.div_ceil(4)).filter(|&word| is_address(destination.word(word)) == last) {
                    load_column(registers, &span, access, ahead + word * 4, destination.word(word), active);
                }
            }
        }
        for &destination in destinations.iter().filter(|destination| destination.bits > 32 && access.element < 8) {
            extend(registers, destination, access.signed, active);
        }
        Ok(true)
    }
}

/// Neighbouring lanes' bytes are joined, since a part of a word is slower to store than the whole.
#[inline(always)]
fn store_narrow(words: Words, offsets: &Row, indices: &Row, lanes: u32, bytes: u32, values: &Row) {
    let (mut index, mut bits, mut mask) = (0, 0, 0);
    for lane in lanes_of(lanes) {
        if indices[lane] != index && mask != 0 {
            words.set_bits(index as usize, bits, std::mem::take(&mut mask));
        }
        let shift = offsets[lane] % 4 * 8;
        let own = ((1 << (bytes * 8)) - 1) << shift;
        (index, bits, mask) = (indices[lane], bits & !own | values[lane] << shift & own, mask | own);
    }
    words.set_bits(index as usize, bits, mask);
}

vectorized! {
    fn store_rows(
        registers: &Registers,
        locator: &mut Locator,
        access: &Access,
        instruction: &Instruction,
        lanes: &Lanes,
    ) -> Result<bool, Trouble> {
        let pointer = Pointer::of(access, registers, instruction);
        let Some(span) = locator.span(pointer, registers, lanes)? else { return Ok(false) };
        for (nth, source) in instruction.sources[1..].iter().enumerate() {
            for word in 0..access.element.div_ceil(4) {
                let place = registers.place(source.word(word));
                for (warp, mask) in lanes.warps() {
                    let offsets = span.offsets(registers, warp, nth as u32 * access.element + word * 4);
                    let (indices, values) = (span.indices(&offsets, warp), registers.row_at(place, warp));
                    match access.element {
                        4.. => span.region.words.scatter(&indices, mask, values),
                        bytes => store_narrow(span.region.words, &offsets, &indices, mask, bytes, values),
                    }
                }
            }
        }
        Ok(true)
    }
}

/// Gives the new value of an element from the old one, the operands, and whether it lies in global memory.
pub type Update = dyn Fn(u64, [u64; 2], bool) -> u64 + Send + Sync;

impl<'a> Block<'a> {
    /// Tells the observer, and notes what the scheduler needs to recognise a polling loop.
    pub fn announce(&mut self, access: &Access, instruction: &Instruction, lanes: &Lanes) {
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
        if load_rows(&mut self.registers, &mut locator, access, instruction, active)? {
            return Ok(());
        }
        let pointer = Pointer::of(access, &self.registers, instruction);
        for thread in active.lanes.threads() {
            let address = pointer.of_thread(&self.registers, thread);
            let region = locator.locate(address, thread)?;
            for (nth, &destination) in instruction.destinations.iter().enumerate() {
                let value = region.map_or(0, |region| element(&region, access, address, nth, thread));
                self.registers.set(destination, thread, value);
            }
        }
        Ok(())
    }

    pub fn store(&mut self, access: &Access, instruction: &Instruction, active: Active) -> Result<(), Trouble> {
        self.announce(access, instruction, active.lanes);
        let mut locator = Locator::new(&self.spaces, &self.stack, access.size, true, self.forgiving);
        if store_rows(&self.registers, &mut locator, access, instruction, active.lanes)? {
            self.patience.changes += u64::from(!locator.last.is_some_and(|region| region.is_local()));
            return Ok(());
        }
        self.patience.changes += 1;
        let pointer = Pointer::of(access, &self.registers, instruction);
        for thread in active.lanes.threads() {
            let start = pointer.of_thread(&self.registers, thread);
            let Some(region) = locator.locate(start, thread)? else { continue };
            for (&source, address) in instruction.sources[1..].iter().zip((start..).step_by(access.element as usize)) {
                region.write(address, access.element, thread, self.registers.get(source, thread));
            }
        }
        Ok(())
    }

    /// The sources after the address are one operand for each element, or two for a compare-and-swap. Blocks that use
    /// these on global memory never run side by side, so a plain read and write are enough.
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
        let (per_element, used) =
            (operands.len() / (access.size / access.element) as usize, u64::MAX >> (64 - access.element * 8));
        for (warp, mask) in lanes.warps() {
            let addresses = pointer.of_warp(&self.registers, warp);
            for (nth, operands) in operands.chunks(per_element).enumerate() {
                let values = self.registers.wide_row(operands[0], warp);
                let (replacements, mut olds) = (self.registers.wide_row(operands[per_element - 1], warp), [0; 32]);
                for lane in lanes_of(mask) {
                    let thread = warp * 32 + lane;
                    let Some(region) = locator.locate(addresses[lane], thread)? else { continue };
                    let address = addresses[lane] + nth as u64 * u64::from(access.element);
                    olds[lane] = region.read(address, access.element, thread);
                    let is_global = matches!(region.words, Words::Atomic(_));
                    let new = update(olds[lane], [values[lane] & used, replacements[lane]], is_global) & used;
                    region.write(address, access.element, thread, new);
                    self.patience.changes += u64::from(new != olds[lane]);
                }
                if let Some(&destination) = instruction.destinations.get(nth) {
                    self.registers.write_wide_row(destination, warp, mask, &olds);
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
