//! The bytes that a trial changes.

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
}
