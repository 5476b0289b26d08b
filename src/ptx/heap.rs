//! The heap behind a kernel's `malloc` and `free`.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub struct Heap {
    start: u64,
    /// The end of each piece that is in use, by its start.
    used: Mutex<BTreeMap<u64, u64>>,
}

impl Heap {
    /// CUDA's default.
    pub const BYTES: usize = 8 << 20;

    pub fn new(start: u64) -> Self {
        Self { start, used: Mutex::default() }
    }

    fn used(&self) -> MutexGuard<'_, BTreeMap<u64, u64>> {
        self.used.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes fresh space while there is some, and then the first gap that is large enough.
    pub fn allocate(&self, size: u64) -> Option<u64> {
        let (mut used, size) = (self.used(), size.max(1).checked_next_multiple_of(16)?);
        let (top, end) = (used.last_key_value().map_or(self.start, |(_, &end)| end), self.start + Self::BYTES as u64);
        let gaps = [self.start].into_iter().chain(used.values().copied()).zip(used.keys().copied());
        let (start, _) = [(top, end)].into_iter().chain(gaps).find(|(start, end)| end - start >= size)?;
        used.insert(start, start + size);
        Some(start)
    }

    /// Returns false if no piece starts at the address.
    pub fn free(&self, address: u64) -> bool {
        self.used().remove(&address).is_some()
    }
}
