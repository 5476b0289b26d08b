//! The memory that one block can reach: its own shared and local memory, and what the launch has.

use super::lanes::lanes_of;
use super::launch::World;
use super::registers::Row;
use crate::ptx::address::ObjectId;
use crate::ptx::kernel::Frame;
use crate::ptx::memory::store_bits;
use crate::ptx::observer::Object;
use crate::ptx::types::Space;
use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use xxhash_rust::xxh3::Xxh3;

#[derive(Clone, Copy)]
pub enum Words<'a> {
    /// Other cores may use these.
    Atomic(&'a [AtomicU32]),
    Plain(&'a [Cell<u32>]),
}

/// Half a warp, since tiles of 16 by 16 threads give each half a pattern of its own.
const HALF: usize = 16;

/// Whether indices go up from the first by `step`.
#[inline(always)]
fn goes_by(indices: &[u32; HALF], step: u32) -> bool {
    let expected = |lane: usize| indices[0].wrapping_add(lane as u32 * step);
    indices[HALF - 1] == expected(HALF - 1)
        && (0..HALF).fold(0, |strays, lane| strays | indices[lane] ^ expected(lane)) == 0
}

/// The words that consecutive indices name.
#[inline(always)]
fn run<'w, T>(words: &'w [T], indices: &[u32; HALF]) -> Option<&'w [T; HALF]> {
    if goes_by(indices, 1) { words.get(indices[0] as usize..)?.first_chunk() } else { None }
}

#[inline(always)]
fn gather<T>(words: &[T], indices: &Row, mask: u32, row: &mut Row, get: impl Fn(&T) -> u32) {
    if mask != u32::MAX {
        return lanes_of(mask).for_each(|lane| row[lane] = get(&words[indices[lane] as usize]));
    }
    for (indices, row) in indices.as_chunks::<HALF>().0.iter().zip(row.as_chunks_mut::<HALF>().0) {
        if let Some(run) = run(words, indices) {
            *row = run.each_ref().map(&get);
        } else if goes_by(indices, 0) {
            *row = [get(&words[indices[0] as usize]); HALF];
        } else {
            (0..HALF).for_each(|lane| row[lane] = get(&words[indices[lane] as usize]));
        }
    }
}

#[inline(always)]
fn scatter<T>(words: &[T], indices: &Row, mask: u32, values: &Row, set: impl Fn(&T, u32)) {
    if mask != u32::MAX {
        return lanes_of(mask).for_each(|lane| set(&words[indices[lane] as usize], values[lane]));
    }
    for (indices, &values) in indices.as_chunks::<HALF>().0.iter().zip(values.as_chunks::<HALF>().0) {
        match run(words, indices) {
            Some(run) => (0..HALF).for_each(|lane| set(&run[lane], values[lane])),
            None => (0..HALF).for_each(|lane| set(&words[indices[lane] as usize], values[lane])),
        }
    }
}

impl Words<'_> {
    #[inline(always)]
    pub fn get(self, index: usize) -> u32 {
        match self {
            Self::Atomic(words) => words[index].load(Relaxed),
            Self::Plain(words) => words[index].get(),
        }
    }

    #[inline(always)]
    pub fn set_bits(self, index: usize, value: u32, mask: u32) {
        match self {
            Self::Atomic(words) => store_bits(&words[index], value, mask),
            Self::Plain(words) => words[index].set(words[index].get() & !mask | value & mask),
        }
    }

    /// Sets the lanes of `mask` in `row`.
    #[inline(always)]
    pub fn gather(self, indices: &Row, mask: u32, row: &mut Row) {
        match self {
            Self::Atomic(words) => gather(words, indices, mask, row, |word| word.load(Relaxed)),
            Self::Plain(words) => gather(words, indices, mask, row, Cell::get),
        }
    }

    /// Where lanes collide, the last one wins.
    #[inline(always)]
    pub fn scatter(self, indices: &Row, mask: u32, values: &Row) {
        match self {
            Self::Atomic(words) => scatter(words, indices, mask, values, |word, value| word.store(value, Relaxed)),
            Self::Plain(words) => scatter(words, indices, mask, values, Cell::set),
        }
    }
}

/// The storage of one object.
#[derive(Clone, Copy)]
pub struct Region<'a> {
    pub words: Words<'a>,
    pub start: u64,
    pub len: u64,
    /// In local memory the threads' words are interleaved, and one thread's lie this far apart. Elsewhere it is 1.
    pub stride: u32,
}

impl Region<'_> {
    #[inline(always)]
    pub fn is_local(&self) -> bool {
        self.stride > 1
    }

    #[inline(always)]
    pub fn holds(&self, address: u64, size: u32) -> bool {
        address.wrapping_sub(self.start) < (self.len + 1).saturating_sub(size.into())
    }

    #[inline(always)]
    pub fn index(&self, address: u64, thread: usize) -> usize {
        let word = ((address - self.start) / 4) as usize;
        if self.is_local() { word * self.stride as usize + thread } else { word }
    }

    /// Reads 1, 2, 4 or 8 aligned bytes.
    #[inline(always)]
    pub fn read(&self, address: u64, size: u32, thread: usize) -> u64 {
        let word = |address| u64::from(self.words.get(self.index(address, thread)));
        match size {
            8 => word(address) | word(address + 4) << 32,
            _ => word(address) >> (address % 4 * 8) & ((1 << (size * 8)) - 1),
        }
    }

    #[inline(always)]
    pub fn write(&self, address: u64, size: u32, thread: usize, value: u64) {
        let (shift, mask) = (address % 4 * 8, u32::MAX >> (32 - size.min(4) * 8));
        self.words.set_bits(self.index(address, thread), (value as u32) << shift, mask << shift);
        if size == 8 {
            self.words.set_bits(self.index(address + 4, thread), (value >> 32) as u32, u32::MAX);
        }
    }
}

pub struct Spaces<'a> {
    world: &'a World<'a>,
    shared: Vec<Vec<Cell<u32>>>,
    /// The local memory of each depth of the stack. Threads in different functions own different words of it.
    frames: Vec<Vec<Cell<u32>>>,
}

impl<'a> Spaces<'a> {
    pub fn new(world: &'a World<'a>) -> Self {
        let shared = world.shared.iter().map(|array| vec![Cell::new(0); array.size.div_ceil(4)]).collect();
        Self { world, shared, frames: Vec::new() }
    }

    /// Forgets the block before, so that a kernel that reads unset memory still gives the same result every time.
    pub fn clear(&mut self) {
        self.shared.iter_mut().for_each(|words| words.fill(Cell::new(0)));
        self.frames.iter_mut().for_each(Vec::clear);
    }

    fn stride(&self) -> usize {
        self.world.threads.next_multiple_of(32)
    }

    pub fn reserve_frame(&mut self, depth: usize, bytes: u32) {
        if self.frames.len() <= depth {
            self.frames.resize(depth + 1, Vec::new());
        }
        let words = bytes.div_ceil(4) as usize * self.stride();
        if self.frames[depth].len() < words {
            self.frames[depth].resize(words, Cell::new(0));
        }
    }

    /// The storage of the object that an address lies in or nearest to.
    #[inline]
    pub fn region(&self, address: u64, stack: &[Frame]) -> Option<Region<'_>> {
        let id = ObjectId::at(address)?;
        let whole = |words, len: usize| Region { words, start: id.address(), len: len as u64, stride: 1 };
        Some(match id {
            ObjectId::Allocation(nth) => {
                let words = &self.world.memory.allocation(nth)?.words;
                whole(Words::Atomic(words), words.len() * 4)
            }
            ObjectId::Shared(nth) => whole(Words::Plain(self.shared.get(nth)?), self.world.shared[nth].size),
            ObjectId::Parameters => whole(Words::Atomic(&self.world.parameters), self.world.parameters.len() * 4),
            ObjectId::Frame(depth) => {
                let local = &self.world.kernel.functions[stack.get(depth)?.function as usize].local;
                let (start, stride) = (id.address() + u64::from(local.start), self.stride() as u32);
                Region { words: Words::Plain(&self.frames[depth]), start, len: local.len() as u64, stride }
            }
        })
    }

    pub fn object(&self, id: ObjectId, stack: &[Frame]) -> Option<Object<'a>> {
        let (world, Region { start, len, .. }) = (self.world, self.region(id.address(), stack)?);
        let (name, space, len) = match id {
            ObjectId::Allocation(nth) => world.memory.allocation(nth).map(|it| (&it.name, it.space, it.len as u64))?,
            ObjectId::Shared(nth) => (&world.shared[nth].name, Space::Shared, len),
            ObjectId::Parameters => (&world.kernel.entry.name, Space::Param, len),
            ObjectId::Frame(depth) => (&world.kernel.functions[stack[depth].function as usize].name, Space::Local, len),
        };
        Some(Object { id, name, space, bounds: start..start + len })
    }

    pub fn hash_local(&self, hasher: &mut Xxh3) {
        self.frames.iter().flatten().for_each(|word| hasher.update(&word.get().to_le_bytes()));
    }
}
