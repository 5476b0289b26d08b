//! Reading a binary capture, with every length checked and every error placed.

use crate::os::Bytes;
use anyhow::{Error, Result, anyhow};
use std::fmt::Display;

pub struct Cursor<'a> {
    file: &'a Bytes,
    pub offset: usize,
    /// Where the last field began.
    field: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(file: &'a Bytes) -> Self {
        Self { file, offset: 0, field: 0 }
    }

    pub fn remaining(&self) -> usize {
        self.file.len().saturating_sub(self.offset)
    }

    /// An error in the field that was read last.
    pub fn error(&self, cause: impl Display) -> Error {
        anyhow!("offset {}: {cause}", self.field)
    }

    pub fn require(&self, holds: bool, cause: impl Display) -> Result<()> {
        if holds { Ok(()) } else { Err(self.error(cause)) }
    }

    pub fn align(&mut self, alignment: usize) -> &mut Self {
        self.offset = self.offset.next_multiple_of(alignment);
        self
    }

    pub fn bytes(&mut self, length: usize, what: &str) -> Result<Bytes> {
        self.field = self.offset;
        let bytes = self.file.slice(self.offset, length).ok_or_else(|| {
            self.error(format_args!("cut short: {what} needs {length} bytes, and {} remain", self.remaining()))
        })?;
        self.offset += length;
        Ok(bytes)
    }

    pub fn u32(&mut self, what: &str) -> Result<u32> {
        Ok(bytemuck::pod_read_unaligned::<u32>(&self.bytes(4, what)?).to_le())
    }
}

/// The file's `index`th 32-bit word, for telling formats apart.
pub fn word(file: &[u8], index: usize) -> Option<u32> {
    file.as_chunks().0.get(index).copied().map(u32::from_le_bytes)
}
