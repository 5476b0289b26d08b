//! Moves one field's values into and out of a buffer's elements, which may be structs or padded vectors.

use super::values::grain;
use crate::data::Column;
use crate::data::column::BLOCK;
use crate::manifest::Case;
use crate::manifest::case::{Buffer, Field};

/// The bytes of one field in one element.
pub fn field_size(case: &Case, field: &Field) -> usize {
    field.lanes * case.arrays[field.array].scalar.size()
}

/// How many elements make a block, and how many a piece for one thread.
pub fn block_and_piece(buffer: &Buffer, reduces: bool) -> (usize, usize) {
    let lanes = buffer.fields.iter().map(|field| field.lanes).max().unwrap_or(1);
    ((BLOCK / lanes).max(1), (grain(buffer.elements() * lanes, reduces) / lanes).max(1))
}

/// A field's values out of whole `elements`, using `scratch` unless they are dense already.
pub fn unpack<'a>(
    elements: &'a [u8],
    stride: usize,
    field: &Field,
    size: usize,
    scratch: &'a mut Option<Column>,
) -> &'a [u8] {
    if size == stride {
        return elements;
    }
    let len = elements.len() / stride * size;
    let dense = scratch.insert(Column::new(len.div_ceil(8))).bytes(len);
    copy_strided(&elements[field.offset..], stride, dense, size, size);
    dense
}

/// Copies `size` bytes for each step through `from` and `to`.
pub fn copy_strided(from: &[u8], from_step: usize, to: &mut [u8], to_step: usize, size: usize) {
    #[inline(always)]
    fn copy(from: &[u8], from_step: usize, to: &mut [u8], to_step: usize, size: usize) {
        from.chunks(from_step)
            .zip(to.chunks_mut(to_step))
            .for_each(|(from, to)| to[..size].copy_from_slice(&from[..size]));
    }
    // With a constant size the copy is a move, and not a call.
    match size {
        4 => copy(from, from_step, to, to_step, 4),
        8 => copy(from, from_step, to, to_step, 8),
        12 => copy(from, from_step, to, to_step, 12),
        16 => copy(from, from_step, to, to_step, 16),
        _ => copy(from, from_step, to, to_step, size),
    }
}
