//! What a scan of one buffer counts. It keeps only what a message needs, so a failure costs no more than a pass.

use super::index_set::IndexSet;
use crate::compare::{Tally, place};
use crate::manifest::case::{Array, Buffer};
use crate::outcome::{Failure, Reason};
use crate::problem::{Problem, counted};

/// What one field showed in one pass.
#[derive(Clone, Default)]
pub struct Findings {
    /// How many of its values are checked.
    pub checked: usize,
    pub tally: Tally,
    /// The values of an input that changed.
    pub modified: Count,
    /// Where the field, and what it must be the same as, still holds its filler; each with its array.
    pub untouched: [(usize, IndexSet); 2],
    /// The values that fail each assertion.
    pub asserts: Vec<Count>,
    /// The values of a snapshot that a mask of the results no longer selects.
    pub deselected: Count,
    /// How many checked values are a NaN or an infinity.
    pub not_finite: usize,
    /// The lazy kernels that would have met the tolerance too, each with whether its results are wrong.
    pub also_met_by: Vec<(Lazy, bool)>,
    /// The first expression that could not be evaluated.
    pub problem: Option<Problem>,
}

impl Findings {
    /// Takes in the findings of later elements.
    pub fn merge(&mut self, later: Self) {
        self.checked += later.checked;
        self.tally.merge(later.tally);
        self.modified.merge(later.modified);
        self.deselected.merge(later.deselected);
        self.not_finite += later.not_finite;
        for (ours, (array, indices)) in self.untouched.iter_mut().zip(later.untouched) {
            if !indices.is_empty() {
                ours.0 = array;
                ours.1.append(indices);
            }
        }
        self.asserts.resize_with(self.asserts.len().max(later.asserts.len()), Count::default);
        self.asserts.iter_mut().zip(later.asserts).for_each(|(ours, later)| ours.merge(later));
        self.problem = self.problem.take().or(later.problem);
    }
}

/// A kernel that computes nothing. A tolerance that it meets tests nothing.
#[derive(Clone, Copy, PartialEq)]
pub enum Lazy {
    WritesZeros,
    DoesNothing,
}

impl Lazy {
    pub const ALL: [Self; 2] = [Self::WritesZeros, Self::DoesNothing];

    /// What it leaves in a buffer.
    pub fn leaves(self) -> &'static str {
        match self {
            Self::WritesZeros => "all zeros",
            Self::DoesNothing => "its initial contents",
        }
    }
}

/// How many values did something, and a word on the first.
#[derive(Clone, Default)]
pub struct Count {
    count: usize,
    first: Option<(usize, String)>,
}

impl Count {
    pub fn add(&mut self, index: usize, describe: impl FnOnce() -> String) {
        self.count += 1;
        self.first.get_or_insert_with(|| (index, describe()));
    }

    fn merge(&mut self, later: Self) {
        self.count += later.count;
        self.first = self.first.take().or(later.first);
    }

    /// Says that so many values of `array` did `what`, if any did.
    pub fn failure(self, reason: Reason, array: &Array, what: &str) -> Option<Failure> {
        let (index, description) = self.first?;
        let (name, first) = (&array.name, place(&array.name, &array.shape, index));
        let message =
            format!("`{name}`: {} of {} values {what}\n  first: {first} {description}", self.count, array.len());
        Some(Failure::new(reason, message).at(name, Some(index)))
    }
}

/// The changed values of one guard zone, by their distance in bytes from the data.
#[derive(Clone, Copy)]
pub struct StrayWrites {
    count: usize,
    nearest: usize,
    farthest: usize,
}

impl StrayWrites {
    pub fn of(distances: impl Iterator<Item = usize>) -> Option<Self> {
        distances.map(|distance| Self { count: 1, nearest: distance, farthest: distance }).reduce(|a, b| Self {
            count: a.count + b.count,
            nearest: a.nearest.min(b.nearest),
            farthest: a.farthest.max(b.farthest),
        })
    }
}

/// What the kernel wrote outside a buffer.
#[derive(Default)]
pub struct Strays {
    pub before: Option<StrayWrites>,
    pub past: Option<StrayWrites>,
}

impl Strays {
    pub fn failure(&self, buffer: &Buffer) -> Option<Failure> {
        let (name, stride, elements) = (&buffer.name, buffer.stride, buffer.elements());
        let (mut places, mut index) = (Vec::new(), None);
        if let Some(StrayWrites { count, nearest, farthest }) = self.before {
            let [from, to] = [farthest, nearest].map(|bytes| bytes.div_ceil(stride));
            places.push(format!("{} before its start, at elements -{from} to -{to}", counted(count, "value")));
        }
        if let Some(StrayWrites { count, nearest, farthest }) = self.past {
            let [from, to] = [nearest, farthest].map(|bytes| elements + bytes / stride);
            places.push(format!("{} past its end, at elements {from} to {to}", counted(count, "value")));
            if let (None, Some(element)) = (self.before, buffer.element) {
                index = Some(from * element.lanes + nearest % stride / element.scalar.size());
            }
        }
        if places.is_empty() {
            return None;
        }
        let (size, places) = (counted(elements, "element"), places.join(", and "));
        let message = format!("`{name}` has {size}, and the kernel wrote {places}");
        Some(Failure::new(Reason::OutOfBounds, message).at(name, index))
    }
}
