//! What every array holds before the first launch: kept where that pays, and otherwise made again from the index.

use super::filler::{Filler, Filling};
use super::layout::{block_and_piece, copy_strided, field_size};
use super::memory::refuse_oversized_case;
use super::values::{Values, in_pieces};
use crate::data::{Column, Positions};
use crate::expr::{ArrayRef, Arrays};
use crate::manifest::case::{Buffer, Field, Source};
use crate::manifest::{Case, init_order};
use crate::outcome::Stop;
use crate::problem::Problem;

/// Up to this size an array is always kept.
const SMALL: usize = 1 << 20;
/// What may be spent on larger arrays that are costly to make or are read out of order.
const BUDGET: usize = 512 << 20;

/// A case's initial values. It never changes, so any thread may read it while the device works.
pub struct Inputs<'a> {
    pub case: &'a Case,
    /// By array; absent for one that has no `init`.
    values: Vec<Option<Values<'a>>>,
    epoch: u64,
}

impl<'a> Inputs<'a> {
    pub fn new(case: &'a Case) -> Result<Self, Stop> {
        refuse_oversized_case(case)?;
        let mut inputs = Self { case, values: vec![None; case.arrays.len()], epoch: fastrand::u64(..) };
        let mut budget = BUDGET;
        for id in init_order(case)? {
            let array = &case.arrays[id];
            let Some(source) = &array.init else { continue };
            let mut values = Values::new(source, array)?;
            if is_worth_keeping(case, id, source, &mut budget) {
                values = Values::held(values.collect(&inputs, array.len())?, array.scalar, array.scalar);
            }
            inputs.values[id] = Some(values);
        }
        Ok(inputs)
    }

    pub fn values(&self, array: usize) -> Option<&Values<'a>> {
        self.values[array].as_ref()
    }

    /// The bytes that a buffer starts with on the device. A field with no `init` holds filler.
    pub fn buffer(&self, index: usize, filling: Filling) -> InitialBytes<'_> {
        let buffer = &self.case.buffers[index];
        let start_of = |field: &Field| match self.values(field.array) {
            Some(values) => FieldStart::Values(values),
            None => FieldStart::Blank(Filler::blank(self.case.arrays[field.array].scalar, field.array, filling)),
        };
        InitialBytes { inputs: self, buffer, fields: buffer.fields.iter().map(start_of).collect() }
    }
}

fn is_worth_keeping(case: &Case, id: usize, source: &Source, budget: &mut usize) -> bool {
    let array = &case.arrays[id];
    let bytes = array.bytes();
    let is_scattered = || case.programs().flat_map(|it| &it.reads).any(|read| read.scattered && read.array.id == id);
    match source {
        Source::Cycle(_) => false,
        Source::File { stored_as, .. } | Source::Held { stored_as, .. } => *stored_as != array.scalar,
        _ if bytes <= SMALL || source.program().is_some_and(|program| program.reduces) => true,
        Source::Random(random) if !random.is_costly() && !is_scattered() => false,
        _ if bytes > *budget => false,
        _ => {
            *budget -= bytes;
            true
        }
    }
}

impl Arrays for Inputs<'_> {
    fn epoch(&self) -> u64 {
        self.epoch
    }

    fn load(&self, array: ArrayRef, positions: Positions, out: &mut [u64]) -> Result<(), Problem> {
        assert!(!array.after, "there are no results before the launches");
        self.values(array.id).expect("an array that is read has an `init`").rounded_words(self, positions, out)
    }
}

enum FieldStart<'a> {
    Values(&'a Values<'a>),
    Blank(Filler),
}

/// Makes any part of one buffer's contents before the first launch, in the device's layout.
pub struct InitialBytes<'a> {
    inputs: &'a Inputs<'a>,
    buffer: &'a Buffer,
    fields: Vec<FieldStart<'a>>,
}

impl InitialBytes<'_> {
    /// Fills `out` with the bytes from `offset` on, which lie within the buffer. A long range uses all cores.
    pub fn read(&self, offset: usize, out: &mut [u8]) -> Result<(), Problem> {
        if out.is_empty() {
            return Ok(());
        }
        let stride = self.buffer.stride;
        let (first, skipped) = (offset / stride, offset % stride);
        if skipped > 0 || !out.len().is_multiple_of(stride) {
            let mut elements = vec![0; (skipped + out.len()).next_multiple_of(stride)];
            self.read(first * stride, &mut elements)?;
            out.copy_from_slice(&elements[skipped..][..out.len()]);
            return Ok(());
        }
        let (block, piece) = block_and_piece(self.buffer, false);
        in_pieces(out, piece * stride, |nth, bytes| {
            let mut blocks = bytes.chunks_mut(block * stride).zip((first + nth * piece..).step_by(block));
            blocks.try_for_each(|(elements, first)| self.block(first, elements))
        })
    }

    fn block(&self, first: usize, elements: &mut [u8]) -> Result<(), Problem> {
        let (case, stride) = (self.inputs.case, self.buffer.stride);
        if field_size(case, &self.buffer.fields[0]) == stride {
            return self.dense(0, first, elements);
        }
        elements.fill(0);
        for (nth, field) in self.buffer.fields.iter().enumerate() {
            let size = field_size(case, field);
            let len = elements.len() / stride * size;
            let mut scratch = Column::new(len.div_ceil(8));
            self.dense(nth, first, scratch.bytes(len))?;
            copy_strided(scratch.bytes(len), size, &mut elements[field.offset..], stride, size);
        }
        Ok(())
    }

    /// The values of one field, from the element `first` on.
    fn dense(&self, field: usize, first: usize, out: &mut [u8]) -> Result<(), Problem> {
        let start = first * self.buffer.fields[field].lanes;
        match &self.fields[field] {
            FieldStart::Values(values) => values.dense(self.inputs, Positions::From(start), None, out)?,
            FieldStart::Blank(filler) => filler.write(start, out),
        }
        Ok(())
    }
}
