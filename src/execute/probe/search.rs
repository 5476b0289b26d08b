//! Which trials a probe makes: first for the outputs, then for the inputs, then for the pointers.
//!
//! A byte counts as needed until a trial shows otherwise, so a search that stops early only keeps more.

use super::rig::{Rig, Tried};
use super::selection::Selection;
use super::{BLANK, Found, NEEDED, OTHER_BLANK, Request, Segment, WRITTEN};
use crate::outcome::Stop;
use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

/// With more writable segments, one trial looks for the outputs of all.
const MOST_NUDGED_SINGLY: usize = 16;
/// How often outputs that are partly read are divided further.
const DIVISIONS: usize = 3;
/// Each fatal trial costs a new worker, so one search gives up after this many.
const MOST_FATAL: usize = 3;
/// The time for the search for the ends of inputs, and then for that for gaps in them.
const TIME_FOR_ENDS: Duration = Duration::from_secs(20);
const TIME_FOR_GAPS: Duration = Duration::from_secs(3);
/// A shorter stretch that does not matter is more likely masked than never read.
const SHORTEST_GAP: usize = 32;
/// How many places of an input are tried for a gap.
const GAP_SAMPLES: usize = 6;
const MOST_GAP_TRIALS: usize = 2048;

struct Search<'a, 'b> {
    rig: &'a mut Rig<'b>,
    segments: &'a [Segment],
    /// Likely lengths, in values.
    counts: BTreeSet<usize>,
    deadline: Option<Instant>,
    /// The rig's count of fatal trials at which the current search gives up.
    fatal_limit: usize,
}

pub fn run(rig: &mut Rig, request: &Request) -> Result<Vec<Found>, Stop> {
    let segments = &request.segments[..];
    let counts = request.counts.iter().copied().collect();
    let mut search = Search { rig, segments, counts, deadline: None, fatal_limit: 0 };
    let whole =
        |(segment, &variation): (&Segment, _)| Found { reach: segment.range.end, variation, ..Found::default() };
    let mut found: Vec<Found> = segments.iter().zip(&search.rig.variations).map(whole).collect();
    search.outputs()?;
    if request.only_outputs {
        return Ok(found);
    }
    search.deadline = Some(Instant::now() + TIME_FOR_ENDS);
    let ends = (0..segments.len()).map(|nth| search.end_of(nth)).collect::<Result<Vec<_>, _>>()?;
    search.pointers(&mut found)?;
    search.deadline = Some(Instant::now() + TIME_FOR_GAPS);
    for (nth, end) in ends.into_iter().enumerate() {
        // Where only some values matter, more are likely read than the last that does.
        if !(search.gaps(nth, end)? || search.is_sparse(nth, end)?) {
            found[nth].reach = search.reach(nth, end);
        }
    }
    Ok(found)
}

impl Search<'_, '_> {
    fn begin(&mut self) {
        self.fatal_limit = self.rig.fatal_trials + MOST_FATAL;
    }

    fn is_spent(&self) -> bool {
        self.rig.fatal_trials >= self.fatal_limit || self.deadline.is_some_and(|deadline| Instant::now() > deadline)
    }

    fn can_drop(&mut self, segment: usize, range: Range<usize>) -> Result<bool, Stop> {
        Ok(!self.is_spent() && matches!(self.rig.try_without(&Selection::all(segment, range), true)?, Tried::Same))
    }

    /// Finds what is written, and blanks it unless it is read too. From then on a write that is left out shows.
    fn outputs(&mut self) -> Result<(), Stop> {
        let may_be_written = |&nth: &usize| self.segments[nth].is_writable || self.rig.is_written(nth);
        let writable: Vec<usize> = (0..self.segments.len()).filter(may_be_written).collect();
        let mut outputs = Vec::new();
        if writable.len() > MOST_NUDGED_SINGLY {
            outputs = self.rig.likely_outputs(&writable)?;
        }
        if writable.len() <= MOST_NUDGED_SINGLY || self.rig.fatal_trials > 0 {
            outputs.clear();
            for nth in writable {
                outputs.extend(self.rig.likely_outputs(&[nth])?);
            }
        }
        for output in outputs {
            let segment = &self.segments[output.segment];
            self.counts.insert((output.range.end - segment.range.start).div_ceil(segment.unit()));
            // The first trial may have missed the values at either end.
            let margin = 64 * segment.stride;
            let around = output.range.start.saturating_sub(margin).max(segment.range.start)
                ..segment.range.end.min(output.range.end + margin);
            let all = Selection::all(output.segment, around);
            for field in 0..segment.fields.len() {
                self.begin();
                let values = output.of_field(segment, field);
                self.blank_unread(values.clone(), DIVISIONS)?;
                if values.and_then(|values| self.rewritten(&values)).is_some() {
                    self.start_otherwise(all.of_field(segment, field))?;
                }
            }
        }
        Ok(())
    }

    /// Those of the bytes that are written with what they start with.
    fn rewritten(&self, selection: &Selection) -> Option<Selection> {
        let flags = self.rig.flags(self.segments[selection.segment].memory);
        selection.only(|at| flags[at] & WRITTEN != 0 && self.rig.is_unchanged(selection.segment, at))
    }

    fn blank_unread(&mut self, output: Option<Selection>, divisions: usize) -> Result<(), Stop> {
        let Some(output) = output.filter(|_| !self.is_spent()) else { return Ok(()) };
        let Tried::Differs(wrong) = self.rig.try_without(&output, true)? else { return Ok(()) };
        if divisions == 0 {
            return Ok(());
        }
        // A value that is updated in place comes out wrong itself. One that comes out right is worth another trial.
        let is_wrong = |at: usize| wrong.as_ref().is_none_or(|wrong| wrong[at - output.range.start]);
        let parts = match (output.only(|at| !is_wrong(at)), output.only(is_wrong)) {
            (Some(right), Some(wrong)) => [Some(right), Some(wrong)],
            // What is left to gain is only that old values are not kept, which is not worth the trials.
            _ if output.only(|at| self.rig.is_unchanged(output.segment, at)).is_none() => return Ok(()),
            _ => {
                let unit = self.segments[output.segment].unit();
                let middle = output.range.start + output.range.len() / unit / 2 * unit;
                [output.only(|at| at < middle), output.only(|at| at >= middle).filter(|_| middle > output.range.start)]
            }
        };
        parts.into_iter().try_for_each(|part| self.blank_unread(part, divisions - 1))
    }

    /// Values that are read and come out as they were, as from a repeated maximum or a product with zero, may come out
    /// so from some other start too. Only then does it show if they are no longer written.
    fn start_otherwise(&mut self, values: Option<Selection>) -> Result<(), Stop> {
        let unchanged = values.and_then(|values| values.only(|at| self.rig.is_unchanged(values.segment, at)));
        let Some(unchanged) = unchanged else { return Ok(()) };
        for fill in [BLANK, OTHER_BLANK, 0] {
            // A maximum keeps a value that was nudged up, so only this trial shows all that it writes.
            if !self.is_spent() {
                self.rig.try_fills(&unchanged, &[fill], false)?;
            }
            let Some(rewritten) = self.rewritten(&unchanged).filter(|_| !self.is_spent()) else { break };
            if matches!(self.rig.try_fills(&rewritten, &[fill], true)?, Tried::Same) {
                break;
            }
        }
        Ok(())
    }

    /// Blanks the longest tail of a segment that does not matter, and returns where that starts.
    fn end_of(&mut self, nth: usize) -> Result<usize, Stop> {
        let (range, unit) = (self.segments[nth].range.clone(), self.segments[nth].unit());
        let place = |count: usize| range.end.min(range.start + count * unit);
        let all = range.len().div_ceil(unit);
        // So many values are known to be enough, and fewer than `least` are not.
        let (mut least, mut enough) = (0, all);
        self.begin();
        self.rig.distrust_contents();
        while least < enough {
            let likely = self.counts.range(least..=enough).flat_map(|&count| [count.saturating_sub(1), count]);
            let likely: Vec<usize> = likely.filter(|count| (least..enough).contains(count)).collect();
            let count = match likely.get(likely.len() / 2) {
                _ if enough == all && least == 0 => all - 1,
                _ if least == 0 => 0,
                Some(&count) => count,
                None => least.midpoint(enough),
            };
            if self.can_drop(nth, place(count)..place(enough))? {
                enough = count;
            } else {
                least = count + 1;
            }
        }
        Ok(place(enough))
    }

    /// Where a buffer may end, if nothing from `end` on is needed.
    fn reach(&self, nth: usize, end: usize) -> usize {
        let segment = &self.segments[nth];
        let (range, unit) = (&segment.range, segment.unit());
        let touched = self.rig.flags(segment.memory)[range.clone()].iter().rposition(|&flags| flags != 0);
        let Some(last) = touched.map(|at| range.start + at) else { return range.start };
        let count = (last + 1 - range.start).div_ceil(unit);
        // The last few values of an input may be read and then masked.
        let likely = self.counts.range(count..=count + count / 8).next().filter(|_| last < end);
        range.end.min(range.start + likely.unwrap_or(&count) * unit)
    }

    /// Blanks the fields and the stretches before `end` that do not matter, and returns whether it found a stretch.
    fn gaps(&mut self, nth: usize, end: usize) -> Result<bool, Stop> {
        let segment = &self.segments[nth];
        let (start, blocks) = (segment.range.start, (end - segment.range.start) / SHORTEST_GAP);
        let bytes = |blocks: &Range<usize>| start + blocks.start * SHORTEST_GAP..start + blocks.end * SHORTEST_GAP;
        self.begin();
        for field in (0..segment.fields.len()).filter(|_| segment.fields.len() > 1) {
            let values = Selection::all(nth, start..end).of_field(segment, field);
            if let Some(values) = values.filter(|values| self.is_needed(values)) {
                self.rig.try_without(&values, true)?;
            }
        }
        let mut has_gap = false;
        for sample in 0..GAP_SAMPLES.min(blocks) {
            // Steps of the golden ratio fall in with no stride.
            let block = ((sample as f64 * 0.618_034).fract() * blocks as f64) as usize;
            let sample = Selection::all(nth, bytes(&(block..block + 1)));
            has_gap =
                has_gap || self.is_needed(&sample) && matches!(self.rig.try_without(&sample, false)?, Tried::Same);
        }
        let mut waiting = VecDeque::from_iter(has_gap.then_some(0..blocks));
        for _ in 0..MOST_GAP_TRIALS {
            let Some(blocks) = waiting.pop_front() else { break };
            let is_needed = self.is_needed(&Selection::all(nth, bytes(&blocks)));
            if is_needed && !self.can_drop(nth, bytes(&blocks))? && blocks.len() > 1 {
                let middle = blocks.start.midpoint(blocks.end);
                waiting.extend([blocks.start..middle, middle..blocks.end]);
            }
        }
        Ok(has_gap)
    }

    /// Whether neither the first value matters nor the one before the last that does, as in a search for a key.
    fn is_sparse(&mut self, nth: usize, end: usize) -> Result<bool, Stop> {
        let (start, unit) = (self.segments[nth].range.start, self.segments[nth].unit());
        if end < start + 3 * unit || self.segments[nth].fields.len() > 1 {
            return Ok(false);
        }
        for at in [start, end - 2 * unit] {
            let value = Selection::all(nth, at..at + unit);
            if !self.is_needed(&value) || !matches!(self.rig.try_without(&value, false)?, Tried::Same) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether a trial of these bytes could still blank any.
    fn is_needed(&self, selection: &Selection) -> bool {
        let flags = &self.rig.flags(self.segments[selection.segment].memory)[selection.range.clone()];
        !self.is_spent() && flags.iter().any(|flags| flags & NEEDED != 0)
    }

    /// Finds the pointers that are never followed, and those that need nothing of the pointers before them.
    fn pointers(&mut self, found: &mut [Found]) -> Result<(), Stop> {
        let segments = self.segments;
        let numbers: Vec<usize> = (0..segments.len()).filter(|&nth| segments[nth].is_movable).collect();
        for shared in numbers.chunk_by(|&a, &b| segments[a].memory == segments[b].memory).filter(|it| it.len() > 1) {
            let memory = segments[shared[0]].memory;
            let size = self.rig.flags(memory).len();
            self.rig.distrust_contents();
            for &nth in shared {
                self.begin();
                let range = segments[nth].range.clone();
                found[nth].starts_apart =
                    nth != shared[0] && !self.is_spent() && self.rig.try_moving(memory, range.start..size, true)?;
            }
            // A stale word in a struct's padding may look like a pointer into the middle of an array.
            for (place, &nth) in shared.iter().enumerate() {
                let is_joined = |nth: &usize| !found[*nth].starts_apart;
                if (place > 0 && is_joined(&nth) || shared.get(place + 1).is_some_and(is_joined)) && !self.is_spent() {
                    found[nth].is_unused = self.rig.try_moving(memory, segments[nth].range.clone(), false)?;
                }
            }
        }
        Ok(())
    }
}
