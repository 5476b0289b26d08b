//! Data files: `.npy` or raw little-endian bytes, either of them perhaps compressed.

use super::column::{BLOCK, Positions};
use super::{Column, Scalar, npy, shape, zst};
use crate::os::{Bytes, Memory};
use rayon::prelude::*;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

/// A data file of which only the header has been read.
#[derive(Clone)]
pub struct DataFile {
    pub path: PathBuf,
    /// Absent for raw bytes.
    pub header: Option<npy::Header>,
    compressed: bool,
}

impl DataFile {
    pub fn open(path: &Path) -> Result<Self, String> {
        let name = path.to_string_lossy().to_lowercase();
        let compressed = name.ends_with(".zst");
        let file = File::open(path).map_err(|error| error.to_string())?;
        let header = match name.trim_end_matches(".zst").ends_with(".npy") {
            true if compressed => Some(npy::Header::read(zstd::Decoder::new(file).map_err(|e| e.to_string())?)?),
            true => Some(npy::Header::read(file)?),
            false => None,
        };
        Ok(Self { path: path.to_owned(), header, compressed })
    }

    fn file_len(&self, scalar: Scalar, count: usize) -> usize {
        count.saturating_mul(scalar.size()).saturating_add(self.header.as_ref().map_or(0, |header| header.len))
    }

    /// Checks, as far as can be done without unpacking, that it holds `count` values of `scalar`.
    pub fn check_length(&self, scalar: Scalar, count: usize) -> io::Result<()> {
        let (found, needed) = (self.path.metadata()?.len(), self.file_len(scalar, count));
        if self.compressed || found == needed as u64 {
            return Ok(());
        }
        Err(io::Error::other(format!("it has {found} bytes, but {count} values of {scalar} make {needed}")))
    }

    /// Its `count` values of `scalar` as dense bytes in row-major order.
    pub fn load(&self, scalar: Scalar, count: usize) -> io::Result<Bytes> {
        self.check_length(scalar, count)?;
        let mut bytes = Bytes::open(&self.path)?;
        if self.compressed {
            bytes = zst::decompress(&bytes, self.file_len(scalar, count))?;
        }
        let Some(header) = &self.header else { return Ok(bytes) };
        let bytes = bytes.skip(header.len);
        if !header.big_endian && !header.column_major {
            return Ok(bytes);
        }
        let mut ordered = Memory::zeroed(bytes.len())?;
        ordered.par_chunks_mut(BLOCK * scalar.size()).enumerate().for_each(|(block, out)| {
            if header.column_major {
                let list = column_major_positions(header, block * BLOCK, out.len() / scalar.size());
                scalar.pick(&bytes, Positions::Listed(&list), out);
            } else {
                scalar.pick(&bytes, Positions::From(block * BLOCK), out);
            }
            if header.big_endian {
                out.chunks_exact_mut(scalar.size()).for_each(<[u8]>::reverse);
            }
        });
        Ok(Bytes::new(ordered))
    }
}

/// Where a column-major file keeps the `len` scalars from row-major index `start` on.
fn column_major_positions(header: &npy::Header, start: usize, len: usize) -> Column {
    let axes = &header.shape;
    // The two parts of a complex value stay side by side.
    let parts = if header.complex { 2 } else { 1 };
    let mut strides: Vec<usize> = (0..axes.len()).map(|axis| parts * shape::count(&axes[..axis])).collect();
    if header.complex {
        strides[axes.len() - 1] = 1;
    }
    let mut at = shape::coordinates(axes, start);
    let mut position: usize = at.iter().zip(&strides).map(|(index, stride)| index * stride).sum();
    let mut list = Column::new(len);
    for slot in list.iter_mut() {
        *slot = position as u64;
        for axis in (0..axes.len()).rev() {
            at[axis] += 1;
            position += strides[axis];
            if at[axis] < axes[axis] {
                break;
            }
            position -= at[axis] * strides[axis];
            at[axis] = 0;
        }
    }
    list
}
