//! The memory that outlives a launch: buffers, module variables, and texture and surface objects.
//!
//! Bytes are kept in atomic words, which lets blocks on several cores share them in safe code.

use super::address::{self, ObjectId};
use super::error::FaultKind;
use super::heap::Heap;
use super::image::Image;
use super::module::Module;
use super::syntax::declaration::Initial;
use super::syntax::outline::{Outline, Symbol};
use super::types::Space;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// The index of a word must fit 32 bits.
const MAX_ALLOCATION: usize = (1 << 34) - GRANULE;

/// As on a GPU, an allocation is rounded up to this, and an access to the excess does not fault.
const GRANULE: usize = 256;

pub(super) fn zeroed_words(bytes: usize) -> Result<Box<[AtomicU32]>, FaultKind> {
    let words = (bytes <= MAX_ALLOCATION).then(|| bytemuck::try_zeroed_slice_box(bytes.div_ceil(4)).ok());
    words.flatten().ok_or(FaultKind::OutOfMemory(bytes as u64))
}

pub(super) struct Allocation {
    pub name: String,
    pub space: Space,
    pub len: usize,
    pub words: Box<[AtomicU32]>,
}

#[derive(Default)]
pub struct Memory {
    allocations: Vec<Allocation>,
    /// For each module that was used, the address of each of its variables.
    modules: Vec<(Arc<Outline>, Vec<u64>)>,
    images: Vec<Image>,
    pub(super) heap: Option<Heap>,
    /// Where the blocks of a cooperative launch meet.
    workspace: Option<u64>,
}

impl Memory {
    /// Makes a zeroed buffer and returns its address. Pages that are never touched cost nothing.
    pub fn allocate(&mut self, name: &str, len: usize) -> Result<u64, FaultKind> {
        self.allocate_in(Space::Global, name, len)
    }

    fn allocate_in(&mut self, space: Space, name: &str, len: usize) -> Result<u64, FaultKind> {
        let words = zeroed_words(len.checked_next_multiple_of(GRANULE).unwrap_or(len))?;
        self.allocations.push(Allocation { name: name.into(), space, len, words });
        Ok(ObjectId::Allocation(self.allocations.len() - 1).address())
    }

    pub(super) fn allocation(&self, nth: usize) -> Option<&Allocation> {
        self.allocations.get(nth)
    }

    /// The words of the allocation that holds a range, and the range's offset in it.
    fn locate(&self, address: u64, len: usize, write: bool) -> Result<(&[AtomicU32], usize), FaultKind> {
        if let Some(id @ ObjectId::Allocation(nth)) = ObjectId::at(address)
            && let Some(allocation) = self.allocations.get(nth)
            && let Some(offset) = address.checked_sub(id.address())
            && (offset as usize).saturating_add(len) <= allocation.len
        {
            return Ok((&allocation.words, offset as usize));
        }
        Err(FaultKind::WildAddress { space: Space::Global, address, size: len as u32, write })
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), FaultKind> {
        let (words, offset) = self.locate(address, bytes.len(), false)?;
        let byte = |at: usize| words[at / 4].load(Relaxed).to_le_bytes()[at % 4];
        let (head, rest) = bytes.split_at_mut(bytes.len().min(offset.wrapping_neg() % 4));
        let (whole, tail) = rest.as_chunks_mut::<4>();
        let first = offset.div_ceil(4);
        head.iter_mut().zip(offset..).for_each(|(to, at)| *to = byte(at));
        whole.iter_mut().zip(&words[first..]).for_each(|(to, word)| *to = word.load(Relaxed).to_le_bytes());
        tail.iter_mut().zip((first + whole.len()) * 4..).for_each(|(to, at)| *to = byte(at));
        Ok(())
    }

    /// It needs no exclusive access, so an observer may fill a page just before a kernel reads it.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), FaultKind> {
        let (words, offset) = self.locate(address, bytes.len(), true)?;
        let set_byte = |(&byte, at): (&u8, usize)| {
            let shift = at % 4 * 8;
            store_bits(&words[at / 4], u32::from(byte) << shift, 0xff << shift);
        };
        let (head, rest) = bytes.split_at(bytes.len().min(offset.wrapping_neg() % 4));
        let (whole, tail) = rest.as_chunks::<4>();
        let first = offset.div_ceil(4);
        head.iter().zip(offset..).for_each(set_byte);
        whole.iter().zip(&words[first..]).for_each(|(from, word)| word.store(u32::from_le_bytes(*from), Relaxed));
        tail.iter().zip((first + whole.len()) * 4..).for_each(set_byte);
        Ok(())
    }

    /// The address and size of a module's variable. A module's variables get their initial values on first use.
    pub fn variable(&mut self, module: &Module, name: &str) -> Result<Option<(u64, usize)>, FaultKind> {
        self.load(&module.outline)?;
        let Some(&Symbol::Variable(nth)) = module.outline.symbols.get(name) else { return Ok(None) };
        let address = self.variables(&module.outline)[nth];
        Ok((address != 0).then_some((address, module.outline.variables[nth].size as usize)))
    }

    /// From now on each module's variables, and the heap, start afresh.
    pub fn unload_modules(&mut self) {
        self.modules.clear();
        self.heap = None;
    }

    /// Empty for a module that is not loaded. A variable that is not in this memory has address 0.
    pub(super) fn variables(&self, outline: &Arc<Outline>) -> &[u64] {
        self.modules.iter().find(|(loaded, _)| Arc::ptr_eq(loaded, outline)).map_or(&[], |(_, addresses)| addresses)
    }

    pub(super) fn load(&mut self, outline: &Arc<Outline>) -> Result<(), FaultKind> {
        if self.variables(outline).len() == outline.variables.len() {
            return Ok(());
        }
        let mut addresses = Vec::new();
        for variable in &outline.variables {
            addresses.push(match variable.space {
                Some(space @ (Space::Global | Space::Const)) => {
                    self.allocate_in(space, &variable.name, variable.size as usize)?
                }
                _ => 0,
            });
        }
        for (variable, &start) in outline.variables.iter().zip(&addresses).filter(|(_, start)| **start != 0) {
            let size = variable.ty.bytes() as usize;
            for (index, initial) in &variable.initial {
                let bits = u128::from(initial_bits(initial, outline, &addresses)?);
                self.write(start + index * size as u64, &bits.to_le_bytes()[..size])?;
            }
        }
        self.modules.push((outline.clone(), addresses));
        Ok(())
    }

    pub(super) fn make_heap(&mut self) -> Result<(), FaultKind> {
        if self.heap.is_none() {
            self.heap = Some(Heap::new(self.allocate("the heap", Heap::BYTES)?));
        }
        Ok(())
    }

    pub(super) fn fresh_workspace(&mut self) -> Result<u64, FaultKind> {
        let address = self.workspace.map_or_else(|| self.allocate("the grid's workspace", GRANULE), Ok)?;
        self.workspace = Some(address);
        self.write(address, &[0; GRANULE]).map(|()| address)
    }

    /// Makes a texture or surface object on texels that are in this memory, and returns its handle.
    pub fn create_image(&mut self, image: Image) -> Result<u64, FaultKind> {
        self.locate(image.address, image.checked_bytes()?, false)?;
        self.images.push(image);
        Ok(self.images.len() as u64)
    }

    pub fn image(&self, handle: u64) -> Option<&Image> {
        self.images.get(usize::try_from(handle).ok()?.checked_sub(1)?)
    }
}

fn initial_bits(initial: &Initial, outline: &Outline, addresses: &[u64]) -> Result<u64, FaultKind> {
    match initial {
        Initial::Bits(bits) => Ok(*bits),
        Initial::Address { name, offset, shift } => {
            let start = match outline.symbols.get(name) {
                Some(&Symbol::Variable(nth)) => addresses[nth],
                Some(&Symbol::Function(nth)) => address::of_function(nth),
                None => return Err(FaultKind::Launch(format!("an initializer names `{name}`, which is not declared"))),
            };
            Ok(start.wrapping_add_signed(*offset) >> shift)
        }
    }
}

/// Sets the bits of `mask`, and leaves the others to whichever core owns them.
#[inline]
pub(super) fn store_bits(word: &AtomicU32, value: u32, mask: u32) {
    if mask == u32::MAX {
        word.store(value, Relaxed);
    } else {
        word.fetch_xor((word.load(Relaxed) ^ value) & mask, Relaxed);
    }
}
