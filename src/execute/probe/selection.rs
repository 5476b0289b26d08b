//! The bytes that a trial changes.

use super::Segment;
use std::ops::Range;

/// Some bytes of one segment.
#[derive(Clone, Hash)]
pub struct Selection {
    pub segment: usize,
    pub range: Range<usize>,
    /// For each byte of the range; all of them if absent.
    pub chosen: Option<Vec<bool>>,
}

impl Selection {
    pub fn all(segment: usize, range: Range<usize>) -> Self {
        Self { segment, range, chosen: None }
    }

    /// Calls `change` for each stretch of selected bytes.
    pub fn each_run(&self, memory: &mut [u8], change: impl Fn(&mut [u8])) {
        let Some(chosen) = &self.chosen else { return change(&mut memory[self.range.clone()]) };
        let mut start = self.range.start;
        for run in chosen.chunk_by(bool::eq) {
            if run[0] {
                change(&mut memory[start..start + run.len()]);
            }
            start += run.len();
        }
    }

    /// Those of its bytes that belong to one field of the segment's elements, with the padding behind it.
    pub fn of_field(&self, segment: &Segment, field: usize) -> Option<Self> {
        if segment.fields.len() == 1 {
            return Some(self.clone());
        }
        let bytes = segment.fields[field]..segment.fields.get(field + 1).copied().unwrap_or(segment.stride);
        self.only(|at| bytes.contains(&((at - segment.range.start) % segment.stride)))
    }

    /// Those of its bytes whose places are `wanted`, if any are.
    pub fn only(&self, wanted: impl Fn(usize) -> bool) -> Option<Self> {
        let is_chosen =
            |at: usize| self.chosen.as_ref().is_none_or(|chosen| chosen[at - self.range.start]) && wanted(at);
        let (first, last) =
            (self.range.clone().find(|&at| is_chosen(at))?, self.range.clone().rfind(|&at| is_chosen(at))?);
        Some(Self {
            segment: self.segment,
            range: first..last + 1,
            chosen: Some((first..=last).map(is_chosen).collect()),
        })
    }
}
