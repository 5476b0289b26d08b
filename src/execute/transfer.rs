//! Lays buffers out on the device between their guard zones, fills them, and fetches them whole.

use super::Execution;
use super::pattern::Pattern;
use super::store::{grain, in_pieces};
use crate::backend::{Allocation, Backend, Device};
use crate::data::column::BLOCK;
use crate::data::{Column, Positions};
use crate::manifest::Case;
use crate::manifest::case::{Buffer, Expect, Field, Intent};
use crate::os::{Bytes, Memory};
use crate::outcome::{Failure, Reason, Stop};
use crate::problem::Problem;
use std::ops::Range;

const PAGE: usize = 4096;

/// The byte ranges of one buffer's allocation.
#[derive(Clone)]
pub struct Zones {
    pub data: Range<usize>,
    pub len: usize,
    /// The pass whose pattern the guard zones hold.
    pub pass: usize,
}

pub fn allocate(case: &Case, backend: &mut dyn Backend, device: &Device, unguarded: bool) -> Result<Vec<Zones>, Stop> {
    let too_large = |what: String, needed: usize, limit: &str, most: usize| {
        let [needed_units, most_units] = [needed, most].map(|bytes| bytesize::ByteSize(bytes as u64));
        let message = format!("{what} {needed} bytes ({needed_units}), and the device {limit} {most} ({most_units})");
        Stop::from(Failure::new(Reason::Launch, message))
    };
    if let Some(buffer) = case.buffers.iter().find(|buffer| buffer.bytes() > device.max_allocation) {
        let what = format!("`{}` has", buffer.name);
        return Err(too_large(what, buffer.bytes(), "allocates at most", device.max_allocation).about(&buffer.name));
    } else if case.device_bytes() > device.memory {
        return Err(too_large("the buffers have".into(), case.device_bytes(), "has", device.memory));
    }
    let mut reach_back = vec![0; case.buffers.len()];
    case.args().for_each(|arg| {
        arg.each_buffer(&mut |at, offset| reach_back[at] = offset.min(0).unsigned_abs().max(reach_back[at]))
    });
    let place = |(buffer, reach_back): (&Buffer, usize)| {
        let data = buffer.bytes();
        let mut front = reach_back.min(64 << 20).next_multiple_of(PAGE);
        let mut back = 0;
        if buffer.image.is_none() && !unguarded {
            // A wrong stride first strays by about a row, so a larger buffer gets a wider zone.
            let spare = (device.max_allocation - data).saturating_sub(front + PAGE) / PAGE * PAGE;
            (front, back) = (front + PAGE, (data / 4).next_multiple_of(PAGE).min(spare).clamp(PAGE, 1 << 20));
        }
        let allocation = Allocation { front, data, back, buffer: Some(buffer) };
        backend.allocate(allocation).map_err(|stop| stop.about(&buffer.name))?;
        Ok(Zones { data: front..front + data, len: allocation.len(), pass: 0 })
    };
    case.buffers.iter().zip(reach_back).map(place).collect()
}

impl Zones {
    /// Ranges that cover the allocation and cut no element.
    pub fn windows(&self, buffer: &Buffer, most: usize) -> Vec<Range<usize>> {
        let room = most.saturating_sub(self.len - self.data.len()).max(most / 2);
        let step = if buffer.image.is_some() { self.len } else { (room / buffer.stride).max(1) * buffer.stride };
        let cuts = self.data.clone().step_by(step).skip(1);
        let windows = [0].into_iter().chain(cuts.clone()).zip(cuts.chain([self.len]));
        windows.map(|(start, end)| start..end).filter(|window| !window.is_empty()).collect()
    }

    /// Within a window: where its data begins and ends, and the number of its first element.
    pub fn split(&self, window: &Range<usize>, stride: usize) -> (Range<usize>, usize) {
        let [start, end] = [self.data.start, self.data.end].map(|at| at.clamp(window.start, window.end) - window.start);
        (start..end, window.start.saturating_sub(self.data.start) / stride)
    }

    pub fn guard(&self, buffer: &Buffer, case: &Case) -> Pattern {
        let array = buffer.fields[0].array;
        Pattern::guard(case.arrays[array].scalar, array, self.pass)
    }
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
fn copy_strided(from: &[u8], from_step: usize, to: &mut [u8], to_step: usize, size: usize) {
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

impl Execution<'_> {
    /// The bytes of one field in one element.
    pub(super) fn field_size(&self, field: &Field) -> usize {
        field.lanes * self.case.arrays[field.array].scalar.size()
    }

    pub(super) fn upload(&mut self, index: usize) -> Result<(), Stop> {
        let (case, store, pass) = (self.case, &self.store, self.pass);
        let buffer = &case.buffers[index];
        let is_reference =
            |array| case.checks().any(|(_, check)| matches!(check.expect, Expect::SameAs(it) if it == array));
        let is_blank = |field: &Field| field.intent == Intent::Scratch && store.initial[field.array].is_none();
        if self.options.sanitized && buffer.fields.iter().all(|field| is_blank(field) && !is_reference(field.array)) {
            // Left alone, it lets the sanitizer see a read of what was never written.
            return Ok(());
        }
        let sizes: Vec<usize> = buffer.fields.iter().map(|field| self.field_size(field)).collect();
        let fill = |field: &Field| Pattern::fill(case.arrays[field.array].scalar, field.array, pass);
        let sources: Vec<_> =
            buffer.fields.iter().map(|it| store.initial[it.array].as_ref().ok_or_else(|| fill(it))).collect();
        let write_block = |first: usize, elements: &mut [u8]| -> Result<(), Problem> {
            if sizes[0] != buffer.stride {
                elements.fill(0);
            }
            for ((field, source), &size) in buffer.fields.iter().zip(&sources).zip(&sizes) {
                let write = |out: &mut [u8]| match source {
                    Ok(values) => values.dense(store, Positions::From(first * field.lanes), None, out),
                    Err(pattern) => {
                        pattern.write(first * field.lanes, out);
                        Ok(())
                    }
                };
                if size == buffer.stride {
                    return write(elements);
                }
                let len = elements.len() / buffer.stride * size;
                let mut scratch = Column::new(len.div_ceil(8));
                write(scratch.bytes(len))?;
                copy_strided(scratch.bytes(len), size, &mut elements[field.offset..], buffer.stride, size);
            }
            Ok(())
        };

        let zones = &mut self.zones[index];
        zones.pass = pass;
        let (guard, (block, piece)) = (zones.guard(buffer, case), block_and_piece(buffer, false));
        let mut written = Ok(());
        self.backend.write(index, &zones.windows(buffer, self.backend.window()), &mut |window, bytes| {
            let (data, first) = zones.split(&window, buffer.stride);
            guard.write(0, &mut bytes[..data.start]);
            guard.write(0, &mut bytes[data.end..]);
            if written.is_ok() {
                written = in_pieces(&mut bytes[data], piece * buffer.stride, |nth, bytes| {
                    let mut blocks =
                        bytes.chunks_mut(block * buffer.stride).zip((first + nth * piece..).step_by(block));
                    blocks.try_for_each(|(elements, first)| write_block(first, elements))
                });
            }
        })?;
        Ok(written?)
    }

    /// An array's dense contents after the launches. Its whole buffer is fetched, once in each pass.
    pub(super) fn fetch(&mut self, array: usize) -> Result<Bytes, Stop> {
        if self.store.after[array].is_none() {
            let holds = |buffer: &Buffer| buffer.fields.iter().any(|field| field.array == array);
            let index = self.case.buffers.iter().position(holds).expect("only arrays on the device are fetched");
            let (buffer, zones) = (&self.case.buffers[index], &self.zones[index]);
            let sizes: Vec<usize> = buffer.fields.iter().map(|field| self.field_size(field)).collect();
            let mut copies =
                sizes.iter().map(|size| Memory::zeroed(size * buffer.elements())).collect::<Result<Vec<_>, _>>()?;
            let (_, piece) = block_and_piece(buffer, false);
            self.backend.read(index, &zones.windows(buffer, self.backend.window()), &mut |window, bytes| {
                let (data, first) = zones.split(&window, buffer.stride);
                let (elements, count) = (&bytes[data.clone()], data.len() / buffer.stride);
                for ((field, copy), &size) in buffer.fields.iter().zip(&mut copies).zip(&sizes).filter(|_| count > 0) {
                    let _ = in_pieces(&mut copy[first * size..][..count * size], piece * size, |nth, dense| {
                        let from = &elements[nth * piece * buffer.stride + field.offset..];
                        match size == buffer.stride {
                            true => dense.copy_from_slice(&from[..dense.len()]),
                            false => copy_strided(from, buffer.stride, dense, size, size),
                        }
                        Ok(())
                    });
                }
            })?;
            buffer
                .fields
                .iter()
                .zip(copies)
                .for_each(|(field, copy)| self.store.after[field.array] = Some(Bytes::new(copy)));
        }
        Ok(self.store.after[array].clone().expect("fetched above"))
    }
}
