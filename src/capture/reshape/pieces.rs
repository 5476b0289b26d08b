//! Cuts a launch's memories into pieces by its footprint, and blanks what they need not hold.

use super::{Outline, Shape, contents_of, each_pointer};
use crate::capture::guess;
use crate::capture::model::{Argument, Ending, Launch, Memory, Pointer};
use crate::data::Scalar;
use crate::execute::probe::{BLANK, Footprint, NEEDED, OTHER_BLANK, Variation, WRITTEN, differences};
use std::collections::HashMap;
use std::ops::Range;

/// Buffers start on a multiple of this.
const ALIGNMENT: usize = 256;

/// One memory with the flags of its bytes.
struct Flagged<'a> {
    memory: &'a Memory,
    /// What the probe started it with.
    start: &'a [u8],
    flags: Vec<u8>,
}

impl<'a> Flagged<'a> {
    fn new(memory: &'a Memory, footprint: &'a Footprint, nth: usize) -> Self {
        let mut flags = footprint.flags[nth].to_vec();
        match (&memory.before, &memory.after) {
            // What the capture shows to be written is an output, even if the kernel at hand leaves it out.
            (Some(before), Some(after)) => differences(before, after).for_each(|at| flags[at] |= WRITTEN),
            (None, Some(_)) if flags.iter().all(|flags| flags & WRITTEN == 0) => flags.fill(WRITTEN),
            _ => {}
        }
        Self { memory, start: &footprint.contents[nth], flags }
    }

    /// From the first to the last byte in `range` that is needed or written.
    fn touched(&self, range: Range<usize>) -> Option<Range<usize>> {
        let flags = &self.flags[range.clone()];
        let (first, last) = (flags.iter().position(|&it| it != 0)?, flags.iter().rposition(|&it| it != 0)?);
        Some(range.start + first..range.start + last + 1)
    }

    /// The bytes of `range` as a memory. Those outside `own` belong to another piece. `unit` is the size of a value.
    fn piece(&self, range: Range<usize>, own: &Range<usize>, unit: usize, blanks_inputs: bool) -> Memory {
        let old = contents_of(self.memory);
        let recorded = self.memory.after.as_ref().unwrap_or(&old);
        let (mut before, mut after) = (vec![BLANK; range.len()], vec![BLANK; range.len()]);
        let (mut is_written, mut needed) = (false, vec![0; range.len()]);
        for at in range.start.max(own.start)..range.end.min(own.end) {
            let (flags, place) = (self.flags[at], at - range.start);
            let top = (at - place % unit + unit).min(range.end) - 1;
            if flags & NEEDED != 0 {
                (before[place], needed[place]) = (self.start[at], 1);
            } else if !blanks_inputs && flags & WRITTEN == 0 {
                (before[place], needed[place]) = (old[at], 1);
            } else if flags & WRITTEN != 0 && recorded[top] == BLANK {
                before[place] = OTHER_BLANK;
            }
            after[place] = if flags & WRITTEN != 0 { recorded[at] } else { before[place] };
            is_written |= flags & WRITTEN != 0;
        }
        let (size, before, after) = (range.len(), Some(before.into()), is_written.then(|| after.into()));
        Memory { size, before, after, needed: Some(needed.into()), ..self.memory.clone() }
    }
}

/// The launch that is being put together.
struct Reshaped {
    memories: Vec<Memory>,
    /// What becomes of the pointer to each old memory and offset.
    pointers: HashMap<(usize, i64), Pointer>,
    /// The segments whose pointers lead to nothing that matters.
    idle: Vec<usize>,
}

impl Outline<'_> {
    /// The shapes to try before [`Shape::Whole`].
    pub fn shapes(&self, footprint: &Footprint) -> Vec<Shape> {
        if self.launch.ending != Ending::Completed {
            return Vec::new();
        }
        let is_idle = |pointer: &Pointer| {
            let mut segments = self.segments.iter().zip(&footprint.found);
            segments.any(|(segment, found)| {
                (self.memories[segment.memory], segment.range.start as i64) == (pointer.memory, pointer.offset)
                    && (found.is_unused || found.reach == segment.range.start)
            })
        };
        let has_idle_member = self.launch.arguments.iter().any(|argument| {
            matches!(argument, Argument::Value { pointers, .. } if pointers.iter().any(|(_, it)| is_idle(it)))
        });
        let fewer = has_idle_member.then_some(Shape::CutWithFewerPointers);
        [Shape::Cut].into_iter().chain(fewer).chain([Shape::Split, Shape::Blanked]).collect()
    }

    pub fn reshape(&self, footprint: &Footprint, shape: Shape) -> Launch {
        let mut launch = self.launch.clone();
        let mut new = Reshaped { memories: launch.memories.clone(), pointers: HashMap::new(), idle: Vec::new() };
        let numbers: Vec<usize> = (0..self.segments.len()).collect();
        for segments in numbers.chunk_by(|&a, &b| self.segments[a].memory == self.segments[b].memory) {
            let nth = self.segments[segments[0]].memory;
            let flagged = Flagged::new(&self.launch.memories[self.memories[nth]], footprint, nth);
            let is_movable = segments.iter().any(|&segment| self.segments[segment].is_movable);
            if is_movable && !matches!(shape, Shape::Blanked | Shape::Whole) {
                for group in segments.chunk_by(|_, &next| !footprint.found[next].starts_apart) {
                    self.cut(&flagged, group, footprint, shape, &mut new);
                }
            } else {
                let all = 0..flagged.memory.size;
                let whole = flagged.piece(all.clone(), &all, self.unit_of(segments), shape != Shape::Whole);
                new.memories[self.memories[nth]] = Memory { variation: variation_of(segments, footprint), ..whole };
            }
        }
        if shape == Shape::CutWithFewerPointers {
            let idle: Vec<(usize, i64)> = new.idle.iter().map(|&segment| self.pointer_to(segment)).collect();
            for argument in &mut launch.arguments {
                if let Argument::Value { pointers, .. } = argument {
                    pointers.retain(|(_, pointer)| !idle.contains(&(pointer.memory, pointer.offset)));
                }
            }
        }
        self.give_idle_pointers_memory(shape, &mut new);
        each_pointer(&mut launch, |_, it| *it = new.pointers.get(&(it.memory, it.offset)).copied().unwrap_or(*it));
        if launch.ending != Ending::Completed {
            new.memories.iter_mut().for_each(|memory| memory.after = None);
        }
        Launch { memories: new.memories, ..launch }
    }

    fn pointer_to(&self, segment: usize) -> (usize, i64) {
        (self.memories[self.segments[segment].memory], self.segments[segment].range.start as i64)
    }

    /// The size of the values of some segments, if they agree on it.
    fn unit_of(&self, segments: &[usize]) -> usize {
        let mut scalars = segments.iter().map(|&it| self.segments[it].scalar);
        scalars.next().flatten().filter(|first| scalars.all(|it| it == Some(*first))).map_or(1, Scalar::size)
    }

    /// Makes one memory of a `group` of segments that cannot be parted.
    fn cut(&self, flagged: &Flagged, group: &[usize], footprint: &Footprint, shape: Shape, new: &mut Reshaped) {
        let range_of = |segment: usize| self.segments[segment].range.clone();
        let own = range_of(group[0]).start..range_of(group[group.len() - 1]).end;
        let touched = flagged.touched(own.clone());
        let pointed = group.iter().filter(|&&segment| self.segments[segment].is_movable);
        let (used, idle): (Vec<usize>, Vec<usize>) =
            pointed.partition(|&&segment| touched.is_some() && !footprint.found[segment].is_unused);
        new.idle.extend(idle);
        let (Some(touched), Some(&first), Some(&last)) = (touched, used.first(), used.last()) else { return };

        let stride = self.segments[first].stride;
        let mut start = range_of(first).start;
        if touched.start < start || used.len() > 1 {
            // Each pointer keeps its alignment, and stays on an element.
            start = start.min(touched.start);
            start -= start % (ALIGNMENT * (stride >> stride.trailing_zeros()));
        }
        let reaches = group.iter().map(|&segment| (range_of(segment).start, footprint.found[segment].reach));
        let reach = reaches.filter(|(start, reach)| reach > start).map(|(_, reach)| reach);
        let end = reach.chain([touched.end, range_of(last).start]).max().unwrap_or(own.end);
        let end = if shape == Shape::Split { end.max(own.end - (own.end - start) % stride) } else { end };
        let end = flagged.memory.size.min(start + (end - start).next_multiple_of(stride));

        let mut piece = flagged.piece(start..end, &own, self.unit_of(&used), true);
        piece.variation = variation_of(group, footprint);
        // What was recorded of a memory came from the pointer to its start.
        if range_of(first).start > 0 {
            (piece.name, piece.element) = (None, None);
        }
        if let Some(offered) = used.iter().map(|&it| self.offered[it].clone()).collect::<Option<Vec<_>>>() {
            let latest = flagged.memory.after.clone().unwrap_or_else(|| contents_of(flagged.memory));
            let values = (range_of(first).start..end).step_by(4).map(|at| at..end.min(at + 4));
            let values = values.filter(|word| flagged.flags[word.clone()].iter().any(|&flags| flags != 0));
            let values: Vec<u8> = values.flat_map(|word| &latest[word]).copied().collect();
            piece.element = guess::scalar(&offered.concat(), &values).map(|scalar| scalar.name().to_owned());
        }
        for segment in used {
            let offset = (range_of(segment).start - start) as i64;
            new.pointers.insert(self.pointer_to(segment), Pointer { memory: new.memories.len(), offset });
        }
        new.memories.push(piece);
    }

    /// The kernel may still read through such a pointer and ignore what it finds, so there must be room for that.
    fn give_idle_pointers_memory(&self, shape: Shape, new: &mut Reshaped) {
        let pieces = &new.memories[self.launch.memories.len()..];
        let largest = pieces.iter().map(|piece| piece.size).max().unwrap_or(0);
        let ample = if shape == Shape::Split { usize::MAX } else { 4 * largest };
        for &nth in &new.idle {
            let segment = &self.segments[nth];
            let size = segment.range.len().min(ample).max(1).next_multiple_of(segment.stride);
            let pointer = Pointer { memory: new.memories.len(), offset: 0 };
            new.pointers.insert(self.pointer_to(nth), pointer);
            let element = self.offered[nth].as_ref().and(segment.scalar).map(|scalar| scalar.name().to_owned());
            new.memories.push(Memory { size, before: Some(vec![BLANK; size].into()), element, ..Memory::default() });
        }
    }
}

fn variation_of(segments: &[usize], footprint: &Footprint) -> Variation {
    segments.iter().map(|&segment| footprint.found[segment].variation).fold(Variation::Steady, Variation::or_worse)
}
