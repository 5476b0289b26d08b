//! Finding the allocation behind an address, and reading device memory.

use super::driver::{self, Copy3d, Current, Handle, Side, get};
use crate::os;
use crate::recorder::{Result, skip};
use crate::sample::{Draft, Save};
use crate::shared::launch::Layout;
use crate::stage::Stage;
use crate::sync::{Set, lock, set};
use std::ops::Range;
use std::sync::Mutex;

#[derive(Clone, PartialEq)]
pub enum Source {
    Allocation(Range<u64>),
    Variable(Range<u64>),
    /// Linear memory behind a texture.
    Texels(Range<u64>),
    /// An extent counts the bytes in a row, the rows, and the slices.
    Pitched {
        address: u64,
        pitch: u64,
        extent: [u64; 3],
    },
    Array {
        array: Handle,
        extent: [u64; 3],
    },
}

impl Source {
    fn addresses(&self) -> Range<u64> {
        match self {
            Self::Allocation(range) | Self::Variable(range) | Self::Texels(range) => range.clone(),
            Self::Pitched { address, pitch, extent } => *address..address + pitch * extent[1],
            Self::Array { .. } => 0..0,
        }
    }
}

/// The allocation that holds `address`.
pub fn allocation(address: u64) -> Option<Range<u64>> {
    const RANGE_START: u32 = 11;
    const RANGE_SIZE: u32 = 12;
    let attribute = |attribute| get(|value| driver::pointer_attribute(value, attribute, address)).ok();
    let mapping = |address| {
        let (mut start, mut len) = (0, 0);
        driver::address_range(&mut start, &mut len, address).ok().map(|()| start..start + len as u64)
    };
    let mut range = mapping(address)?;
    // With virtual memory management, one array can span many mappings that lie side by side in a reserved range.
    let reserved = attribute(RANGE_START).zip(attribute(RANGE_SIZE)).map_or(0..0, |(start, len)| start..start + len);
    let neighbour = |address| reserved.contains(&address).then(|| mapping(address))?;
    while let Some(next) = neighbour(range.end) {
        range.end = next.end;
    }
    while let Some(previous) = neighbour(range.start - 1) {
        range.start = previous.start;
    }
    Some(range)
}

/// Where each of a draft's memories is.
#[derive(Default)]
pub struct Memories(Vec<Source>);

impl Memories {
    /// Gives the memory's index, and adds it to the draft if it is new.
    pub fn add(&mut self, source: Source, layout: Layout, draft: &mut Draft) -> u32 {
        if let Some(index) = self.0.iter().position(|known| *known == source) {
            return index as u32;
        }
        let addresses = source.addresses();
        let len = match source {
            Source::Pitched { extent, .. } | Source::Array { extent, .. } => extent.iter().product(),
            _ => addresses.end - addresses.start,
        };
        self.0.push(source);
        draft.add_memory(addresses.start, layout, len)
    }

    /// A case would give the kernel two copies of such memory. That is harmless for a texture, which no kernel may
    /// read where it also writes, but not for a variable.
    pub fn refuse_pointers_to_variables(&self) -> Result<()> {
        let variables = self.0.iter().filter(|source| matches!(source, Source::Variable(_))).map(Source::addresses);
        let allocations =
            || self.0.iter().filter(|source| matches!(source, Source::Allocation(_))).map(Source::addresses);
        for variable in variables {
            if allocations().any(|allocation| allocation.contains(&variable.start)) {
                return skip("it takes a pointer to a variable of its own module");
            }
        }
        Ok(())
    }

    /// Saves the memories while the device is idle, and refuses any that holds a device address.
    pub fn saver(&self, context: Handle) -> impl Save {
        let pointers = PointerSearch::new();
        move |index: usize, len: u64, stage: &Stage| {
            const HOST: u32 = 1;
            const DEVICE: u32 = 2;
            const ARRAY: u32 = 3;
            let (from, extent) = match self.0[index] {
                Source::Array { array, extent } => (Side { memory_type: ARRAY, array, ..Side::default() }, extent),
                Source::Pitched { address: device, pitch, extent } => {
                    (Side { memory_type: DEVICE, device, pitch, height: extent[1], ..Side::default() }, extent)
                }
                ref linear => {
                    return stage.store(len, |offset, into| {
                        let _current = Current::push(context)?;
                        driver::copy(into.as_mut_ptr(), linear.addresses().start + offset, into.len())?;
                        pointers.refuse_any(into)
                    });
                }
            };
            let Some(mut pixels) = zeros(len as usize) else {
                return skip("the host has no room for one of its arrays");
            };
            let host = pixels.as_mut_ptr() as usize;
            let to = Side { memory_type: HOST, host, pitch: extent[0], height: extent[1], ..Side::default() };
            driver::copy_3d(&Copy3d { from, to, row_bytes_rows_and_slices: extent })?;
            stage.store_in_place(&pixels)
        }
    }
}

/// `vec!` would end the program if there were no room.
fn zeros(len: usize) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len).ok()?;
    bytes.resize(len, 0);
    Some(bytes)
}

/// Looks for device addresses in data, and asks the driver about few of its words.
struct PointerSearch {
    /// With unified addressing, every device address is reserved in the process's own address space too.
    mapped: Vec<Range<u64>>,
    /// From the lowest to the highest of those that the driver may have chosen.
    span: Range<u64>,
    cleared: Mutex<Set<u64>>,
}

impl PointerSearch {
    fn new() -> Self {
        const DEVICE_ADDRESSES: Range<u64> = 1 << 32..1 << 57;
        let mapped =
            os::mappings().map_or(vec![DEVICE_ADDRESSES], |all| all.into_iter().map(|(range, _)| range).collect());
        let mapped: Vec<_> = mapped.into_iter().filter(|range| DEVICE_ADDRESSES.contains(&(range.end - 1))).collect();
        let span = mapped.first().zip(mapped.last()).map_or(0..0, |(first, last)| first.start..last.end);
        Self { mapped, span, cleared: Mutex::new(set()) }
    }

    fn refuse_any(&self, bytes: &[u8]) -> Result<()> {
        // Allocations start on multiples of this, so a real pointer is seldom hidden by a cleared neighbour.
        const GRAIN: u64 = 256;
        let (start, width) = (self.span.start, self.span.end - self.span.start);
        // Most blocks have no word with a fitting upper half, and that test has no branch, so it is vectorized.
        let upper = |word: u64| (word >> 32) as u32;
        let (lowest, range) = (upper(start), upper(self.span.end) - upper(start));
        let fits = |word: &[u8; 8]| upper(u64::from_ne_bytes(*word)).wrapping_sub(lowest) <= range;
        let blocks = bytes.as_chunks().0.chunks(512).filter(|block| block.iter().fold(false, |any, w| any | fits(w)));
        let words = blocks.flatten().map(|word| u64::from_ne_bytes(*word));
        for word in words.filter(|word| word.wrapping_sub(start) < width) {
            let nearest = self.mapped.partition_point(|range| range.end <= word);
            if self.mapped[nearest].contains(&word)
                && lock(&self.cleared).insert(word / GRAIN)
                && allocation(word).is_some()
            {
                return skip("pointers are stored in its device memory, and a case cannot set them up again");
            }
        }
        Ok(())
    }
}
