//! Read-only data, shared between its holders and never copied.

use std::fs::File;
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

/// Below this size, reading a file is cheaper than mapping it.
const MAP_FROM: u64 = 1 << 16;

/// A stretch of a mapped file or of a vector. Cloning and slicing are free.
#[derive(Clone)]
pub struct Bytes {
    owner: Arc<dyn Deref<Target = [u8]> + Send + Sync>,
    range: Range<usize>,
}

impl Bytes {
    pub fn new(owner: impl Deref<Target = [u8]> + Send + Sync + 'static) -> Self {
        Self { range: 0..owner.len(), owner: Arc::new(owner) }
    }

    /// Without its first `count` bytes, which it must have.
    pub fn skip(mut self, count: usize) -> Self {
        self.range.start += count;
        self
    }

    /// The contents of a regular file.
    pub fn open(path: &Path) -> io::Result<Self> {
        // Opening a pipe would wait for ever, and a device may have no end.
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        if metadata.len() < MAP_FROM {
            return std::fs::read(path).map(Self::from);
        }
        // SAFETY: the bytes are only read, and any content is valid. Should another process cut the
        // file short meanwhile, the reader dies of a signal, which fails whatever used it.
        Ok(Self::new(unsafe { memmap2::Mmap::map(&File::open(path)?)? }))
    }

    /// `len` bytes from `start`, if there are that many.
    pub fn slice(&self, start: usize, len: usize) -> Option<Self> {
        let end = start.checked_add(len).filter(|&end| end <= self.len())?;
        Some(Self { owner: self.owner.clone(), range: self.range.start + start..self.range.start + end })
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self::new(bytes)
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.owner[self.range.clone()]
    }
}

impl PartialEq for Bytes {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq::<[u8]>(&**self, &**other) || **self == **other
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} bytes", self.len())
    }
}
