//! A launch before and after a probe: the segments between its pointers, and the memories that are left of them.

mod pieces;
#[cfg(test)]
mod tests;

use super::convert::Plan;
use super::guess;
use super::model::{Api, Argument, Launch, Memory, Pointer};
use super::program::Code;
use crate::data::Scalar;
use crate::execute::probe::{BLANK, Request, Segment};
use crate::os::Bytes;
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet};

/// How much of a launch's memory a case keeps. The earlier ones are better, if they reproduce the capture.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// A buffer for each pointer, cut to what it touches.
    Cut,
    /// The same, and a pointer in a struct that leads to nothing is taken as a number that merely looks like one.
    CutWithFewerPointers,
    /// A buffer for each pointer, as far as the next one. A kernel may read values that do not matter.
    Split,
    /// The allocations as they were, blank where they are not needed.
    Blanked,
    /// Only outputs are blanked, since a kernel that does not reproduce the capture says nothing sure of its inputs.
    Whole,
}

pub struct Outline<'a> {
    pub launch: &'a Launch,
    /// The memories that the kernel gets. A segment's `memory` is a place in this list.
    pub memories: Vec<usize>,
    segments: Vec<Segment>,
    /// By segment: the types that the kernel's name offers, if its type is open to a guess.
    offered: Vec<Option<Vec<Scalar>>>,
}

/// Calls `visit` with each argument's number and each of its pointers.
fn each_pointer(launch: &mut Launch, mut visit: impl FnMut(usize, &mut Pointer)) {
    for (number, argument) in launch.arguments.iter_mut().enumerate() {
        match argument {
            Argument::Pointer(pointer) => visit(number, pointer),
            Argument::Value { pointers, .. } => pointers.iter_mut().for_each(|(_, pointer)| visit(number, pointer)),
            _ => {}
        }
    }
}

impl<'a> Outline<'a> {
    pub fn new(launch: &'a Launch, code: &Code, api: Api) -> Result<Self> {
        let memories = launch.passed_memories();
        // Images, textures and module variables have the sizes that they have.
        let is_plain = |argument: &&Argument| matches!(argument, Argument::Pointer(_) | Argument::Value { .. });
        let others = launch.arguments.iter().filter(|it| !is_plain(it)).chain(launch.globals.iter().map(|it| &it.1));
        let mut fixed: BTreeSet<usize> = others.flat_map(Argument::memories).collect();
        fixed.extend(memories.iter().filter(|&&memory| launch.memories[memory].image.is_some()));
        let mut sketch = launch.clone();
        each_pointer(&mut sketch, |_, &mut Pointer { memory, offset }| {
            if !(0..=launch.memories[memory].size as i64).contains(&offset) {
                fixed.insert(memory);
            }
        });

        // With an empty memory of its own for each place that is pointed to, a plan tells each one's type.
        let mut places: BTreeMap<(usize, usize), (usize, usize)> = BTreeMap::new();
        let first_own = launch.memories.len();
        each_pointer(&mut sketch, |number, pointer| {
            if !fixed.contains(&pointer.memory) {
                let next = first_own + places.len();
                let (own, _) = places.entry((pointer.memory, pointer.offset as usize)).or_insert((next, number));
                *pointer = Pointer { memory: *own, offset: 0 };
            }
        });
        sketch.memories.resize(first_own + places.len(), Memory::default());
        for (&(memory, offset), &(own, _)) in &places {
            let Memory { access, element, .. } = launch.memories[memory].clone();
            sketch.memories[own] = Memory { access, element: element.filter(|_| offset == 0), ..Memory::default() };
        }
        sketch.memories.iter_mut().for_each(|memory| (memory.before, memory.after) = (None, None));
        let plan = Plan::new(&sketch, code, api)?;

        let mut outline =
            Self { launch, memories: Vec::from_iter(memories), segments: Vec::new(), offered: Vec::new() };
        for (nth, &memory) in outline.memories.iter().enumerate() {
            let pointed = places.range((memory, 0)..=(memory, usize::MAX));
            let mut starts: Vec<_> =
                pointed.map(|(&(_, offset), &(own, number))| (offset, own, Some(number))).collect();
            // What lies in front of the first pointer can be reached only through a pointer, so it has that one's type.
            match starts.first() {
                Some((0, ..)) => {}
                first => starts.insert(0, (0, first.map_or(memory, |first| first.1), None)),
            }
            let ends = starts.iter().skip(1).map(|start| start.0).chain([launch.memories[memory].size]);
            for (&(start, own, argument), end) in starts.iter().zip(ends) {
                let buffer = &plan.buffers[own];
                let is_open = api == Api::Cuda && buffer.is_untyped;
                let offered = argument.filter(|_| is_open).map(|number| guess::offered(&launch.entry[0], number));
                let mut scalars = buffer.fields.iter().map(|field| field.member.element.scalar);
                let declared = scalars.next().filter(|first| !buffer.is_untyped && scalars.all(|it| it == *first));
                let sample = || telling_part(&launch.memories[memory], start, end);
                let guessed = offered.as_ref().and_then(|offered| guess::scalar(offered, sample()));
                outline.segments.push(Segment {
                    memory: nth,
                    range: start..end,
                    scalar: declared.or(guessed),
                    stride: guessed.map_or(buffer.stride, Scalar::size),
                    fields: buffer.fields.iter().map(|field| field.member.offset).collect(),
                    is_writable: buffer.is_writable,
                    is_movable: argument.is_some(),
                });
                outline.offered.push(offered);
            }
        }
        Ok(outline)
    }

    /// What each memory holds before the launch.
    pub fn contents(&self) -> Vec<Bytes> {
        self.memories.iter().map(|&memory| contents_of(&self.launch.memories[memory])).collect()
    }

    /// `buffers` has the name of each memory.
    pub fn request(&self, buffers: Vec<String>) -> Request {
        Request { buffers, segments: self.segments.clone(), counts: likely_counts(self.launch), only_outputs: false }
    }
}

fn contents_of(memory: &Memory) -> Bytes {
    memory.before.clone().unwrap_or_else(|| vec![BLANK; memory.size].into())
}

/// Bytes of a segment that likely belong to its array, whose end is not known yet: from the first that changed,
/// or else from its start.
fn telling_part(memory: &Memory, start: usize, end: usize) -> &[u8] {
    const LENGTH: usize = 512;
    let Some(latest) = memory.after.as_ref().or(memory.before.as_ref()) else { return &[] };
    let before = memory.before.as_ref().unwrap_or(latest);
    let blocks = latest[start..end].chunks(LENGTH).zip(before[start..end].chunks(LENGTH));
    let changed = blocks.clone().find(|(after, before)| after != before);
    let Some((after, before)) = changed.or(blocks.clone().next()) else { return &[] };
    let last_change = after.iter().zip(before).rposition(|(after, before)| after != before);
    &after[..last_change.map_or(after.len(), |last| after.len().min((last + 1).next_multiple_of(4)))]
}

/// The numbers among the arguments, their products, and the size of the launch.
fn likely_counts(launch: &Launch) -> Vec<usize> {
    const MOST_NUMBERS: usize = 12;
    let number = |argument: &Argument| match argument {
        Argument::Value { bytes, .. } if matches!(bytes.len(), 4 | 8) => {
            Some(bytes.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
        }
        _ => None,
    };
    let numbers: Vec<usize> = launch.arguments.iter().filter_map(number).take(MOST_NUMBERS).chain([1]).collect();
    let product = |sizes: &[u64]| sizes.iter().fold(1usize, |all, &size| all.saturating_mul(size as usize));
    let (outer, inner) = (product(&launch.geometry.outer), launch.geometry.inner.as_deref().map_or(1, product));
    let products = numbers.iter().flat_map(|a| numbers.iter().map(|b| a.saturating_mul(*b)));
    let largest = launch.memories.iter().map(|memory| memory.size).max().unwrap_or(0);
    products.chain([outer, outer.saturating_mul(inner)]).filter(|count| *count <= largest).collect()
}
