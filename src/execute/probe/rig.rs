//! The trials of a probe: each changes some contents or pointers, launches, and compares with the first results.
//!
//! Only what a trial may have changed is copied, so most take little longer than the launch.

use super::journal::Journal;
use super::place::Place;
use super::selection::Selection;
use super::{BLANK, NEEDED, OTHER_BLANK, Request, Segment, Variation, WRITTEN};
use crate::backend::{Allocation, Backend};
use crate::contents::{Filling, Inputs};
use crate::execute::buffers::DeviceBuffers;
use crate::manifest::Case;
use crate::manifest::case::{Arg, Launch};
use crate::outcome::{Failure, Reason, Stop};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::time::{Duration, Instant};

/// What bytes are tried with: zeros, NaN or -1, and large values of both signs. Zeros come first, since they show
/// that an index matters without a fault.
const FILLS: [u8; 4] = [0, 0xff, OTHER_BLANK, BLANK];
/// A launch is repeated this often to see whether its results vary, or only three times if it is slow.
const REPEATS: usize = 8;
/// How far behind an output, besides its own length, a trial looks for writes that are new.
const NEAR: usize = 64 << 10;
/// Equal stretches are passed over in blocks of this size.
const BLOCK: usize = 4096;

struct Memory {
    place: Place,
    /// What a trial starts with, apart from its own change.
    start: Vec<u8>,
    /// What the first run left.
    result: Vec<u8>,
    flags: Vec<u8>,
}

pub enum Tried {
    Same,
    /// With the bytes of the selection's range that came out wrong, if that is known.
    Differs(Option<Vec<bool>>),
}

pub struct Rig<'a> {
    backend: &'a mut dyn Backend,
    case: &'a Case,
    launches: &'a [Launch],
    journal: Journal,
    segments: &'a [Segment],
    memories: Vec<Memory>,
    /// A second home for the pointers into any memory.
    spare: Option<Place>,
    /// By segment.
    pub variations: Vec<Variation>,
    /// By segment: the whole elements that the launch may write.
    watched: Vec<Range<usize>>,
    /// The ranges of memories that may not hold their `start` on the device.
    dirty: Vec<(usize, Range<usize>)>,
    /// How long a trial may take before it counts as hung.
    patience: Duration,
    /// How many trials were left out because they had ended a worker.
    pub fatal_trials: usize,
}

fn hull(one: &Range<usize>, other: &Range<usize>) -> Range<usize> {
    match (one.is_empty(), other.is_empty()) {
        (true, _) => other.clone(),
        (_, true) => one.clone(),
        _ => one.start.min(other.start)..one.end.max(other.end),
    }
}

/// The places at which two slices differ.
pub fn differences<'a>(one: &'a [u8], other: &'a [u8]) -> impl Iterator<Item = usize> {
    let blocks = one.chunks(BLOCK).zip(other.chunks(BLOCK)).enumerate().filter(|(_, (one, other))| one != other);
    blocks.flat_map(|(nth, (one, other))| {
        (0..one.len()).filter(|&at| one[at] != other[at]).map(move |at| nth * BLOCK + at)
    })
}

fn key_of(trial: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    trial.hash(&mut hasher);
    hasher.finish()
}

impl<'a> Rig<'a> {
    /// Also makes the first runs, with the `contents` as they are.
    pub fn new<'device: 'a>(
        request: &'a Request,
        contents: Vec<Vec<u8>>,
        case: &'a Case,
        launches: &'a [Launch],
        mut buffers: DeviceBuffers<'device>,
        journal: Journal,
    ) -> Result<Self, Stop> {
        buffers.fill(&Inputs::new(case)?, Filling::First)?;
        let mut memories = Vec::new();
        for (name, start) in request.buffers.iter().zip(contents) {
            let index = case.buffers.iter().position(|buffer| buffer.name == *name && buffer.bytes() == start.len());
            let index = index.ok_or_else(|| Stop::Error(format!("the probe's case has no buffer `{name}`")))?;
            let image_bytes = case.buffers[index].image.map(|_| start.len());
            let place = Place { index, front: buffers.data_start(index), image_bytes };
            memories.push(Memory { place, result: Vec::new(), flags: vec![NEEDED; start.len()], start });
        }
        let segments = &request.segments[..];
        let mut rig = Self {
            backend: buffers.backend,
            case,
            launches,
            journal,
            segments,
            memories,
            spare: None,
            variations: vec![Variation::Steady; segments.len()],
            watched: vec![0..0; segments.len()],
            dirty: Vec::new(),
            patience: case.timeout,
            fatal_trials: 0,
        };
        rig.run_unchanged()?;
        Ok(rig)
    }

    pub fn flags(&self, memory: usize) -> &[u8] {
        &self.memories[memory].flags
    }

    pub fn contents(&self, memory: usize) -> &[u8] {
        &self.memories[memory].start
    }

    pub fn is_written(&self, segment: usize) -> bool {
        !self.watched[segment].is_empty()
    }

    fn run_unchanged(&mut self) -> Result<(), Stop> {
        let mut took = Duration::ZERO;
        for run in 0..REPEATS {
            self.distrust_contents();
            self.restore()?;
            let started = Instant::now();
            if !self.launch(key_of("unchanged"), self.launches)? {
                return Err(Failure::new(Reason::Crash, "it faults or hangs with the captured contents").into());
            }
            took = started.elapsed();
            for (nth, segment) in self.segments.iter().enumerate() {
                let memory = &mut self.memories[segment.memory];
                let got = memory.place.read(self.backend, segment.range.clone())?;
                if run == 0 {
                    memory.result.extend(&got);
                } else if got == memory.result[segment.range.clone()] {
                    continue;
                }
                let changed: Vec<usize> = differences(&got, &memory.start[segment.range.clone()]).collect();
                if let [first, .., last] | [first @ last] = changed[..] {
                    self.watch(nth, &(segment.range.start + first..segment.range.start + last + 1));
                }
                let (watched, result) = (self.watched[nth].clone(), &self.memories[segment.memory].result);
                let got = &got[watched.start.saturating_sub(segment.range.start)..][..watched.len()];
                self.variations[nth] =
                    self.variations[nth].or_worse(Variation::between(got, &result[watched], segment));
                self.mark_written(nth, changed.into_iter().map(|at| segment.range.start + at));
            }
            if run >= 2 && took > Duration::from_millis(200) {
                break;
            }
        }
        self.patience = Duration::from_secs(3) + 20 * took;
        self.distrust_contents();
        Ok(())
    }

    /// From now on these bytes, which come in order, must get their first results.
    fn mark_written(&mut self, nth: usize, bytes: impl Iterator<Item = usize>) {
        let segment = &self.segments[nth];
        // Words of an unknown type may be bytes, of which only some are written.
        let is_whole = segment.scalar.is_some() || self.variations[nth] != Variation::Steady;
        let (unit, mut marked) = (if is_whole { segment.unit() } else { 1 }, 0..0);
        for at in bytes {
            if at >= marked.end {
                let start = at - (at - segment.range.start) % unit;
                let value = start..segment.range.end.min(start + unit);
                self.memories[segment.memory].flags[value.clone()].iter_mut().for_each(|flags| *flags |= WRITTEN);
                marked = hull(&marked, &value);
            }
        }
        self.watch(nth, &marked);
    }

    fn watch(&mut self, nth: usize, range: &Range<usize>) {
        self.watched[nth] = hull(&self.watched[nth], &self.whole_elements(nth, range));
    }

    fn whole_elements(&self, nth: usize, range: &Range<usize>) -> Range<usize> {
        let Segment { range: all, stride, .. } = &self.segments[nth];
        if range.is_empty() {
            return 0..0;
        }
        let end = all.start + (range.end - all.start).next_multiple_of(*stride);
        range.start - (range.start - all.start) % stride..end.min(all.end)
    }

    /// A trial with wrong indices may have written anywhere.
    pub fn distrust_contents(&mut self) {
        self.dirty = self.memories.iter().enumerate().map(|(index, memory)| (index, 0..memory.start.len())).collect();
    }

    fn restore(&mut self) -> Result<(), Stop> {
        let mut dirty = std::mem::take(&mut self.dirty);
        dirty.retain(|(_, range)| !range.is_empty());
        dirty.sort_unstable_by_key(|(memory, range)| (*memory, range.start));
        // One longer copy is quicker than two short ones.
        dirty.dedup_by(|(memory, range), (earlier_memory, earlier)| {
            let is_near = memory == earlier_memory && range.start <= earlier.end + NEAR;
            if is_near {
                earlier.end = earlier.end.max(range.end);
            }
            is_near
        });
        for (memory, range) in dirty {
            self.memories[memory].place.write(self.backend, range, &self.memories[memory].start)?;
        }
        Ok(())
    }

    /// Returns whether it ran: a trial that once ended a worker does not.
    fn launch(&mut self, key: u64, launches: &[Launch]) -> Result<bool, Stop> {
        if self.journal.is_fatal(key) {
            self.fatal_trials += 1;
            return Ok(false);
        }
        self.journal.begin(key, self.patience)?;
        self.backend.run(&self.case.globals, launches, false)?;
        self.journal.end()?;
        self.dirty.extend(self.segments.iter().map(|segment| segment.memory).zip(self.watched.iter().cloned()));
        Ok(true)
    }

    /// The values of these segments that the launch writes when each starts out a little different. That is the least
    /// change, since a value may be an index or a count. Values that were written with what they held show only so.
    pub fn likely_outputs(&mut self, segments: &[usize]) -> Result<Vec<Selection>, Stop> {
        self.nudge(segments);
        self.distrust_contents();
        self.restore()?;
        let has_run = self.launch(key_of(("nudge", segments)), self.launches)?;
        let mut outputs = Vec::new();
        for &nth in segments {
            let (segment, memory) = (&self.segments[nth], &self.memories[self.segments[nth].memory]);
            let (all, unit) = (segment.range.clone(), segment.unit());
            let got = if has_run { memory.place.read(self.backend, all.clone())? } else { Vec::new() };
            let mut chosen = vec![false; all.len()];
            let mut range = self.watched[nth].clone();
            let known = range.clone().filter(|&at| memory.flags[at] & WRITTEN != 0).map(|at| at - all.start);
            for at in differences(&got, &memory.start[all.start..][..got.len()]).chain(known) {
                if !chosen[at] {
                    let value = at - at % unit..all.len().min(at - at % unit + unit);
                    range = hull(&range, &(all.start + value.start..all.start + value.end));
                    chosen[value].fill(true);
                }
            }
            if !range.is_empty() {
                self.watch(nth, &range);
                let chosen = chosen[range.start - all.start..range.end - all.start].to_vec();
                outputs.push(Selection { segment: nth, range, chosen: Some(chosen) });
            }
        }
        self.nudge(segments);
        self.distrust_contents();
        Ok(outputs)
    }

    /// Flips the lowest bit of each value, so a second call undoes the first.
    fn nudge(&mut self, segments: &[usize]) {
        for segment in segments.iter().map(|&nth| &self.segments[nth]) {
            let values = self.memories[segment.memory].start[segment.range.clone()].chunks_mut(segment.unit());
            values.for_each(|value| value[0] ^= 1);
        }
    }

    /// Whether the results stay the same whatever the selected bytes hold. If so, and if they are to `stay_blank`,
    /// they are no longer needed.
    pub fn try_without(&mut self, selection: &Selection, stay_blank: bool) -> Result<Tried, Stop> {
        let tried = self.try_fills(selection, &FILLS, stay_blank)?;
        if matches!(tried, Tried::Same) && stay_blank {
            let memory = &mut self.memories[self.segments[selection.segment].memory];
            selection.each_run(&mut memory.flags, |run| run.chunks_mut(BLOCK).for_each(clear_needed));
        }
        Ok(tried)
    }

    /// Whether the results stay the same with each of the `fills` in the selected bytes. If so, the last may `stay`.
    pub fn try_fills(&mut self, selection: &Selection, fills: &[u8], stay: bool) -> Result<Tried, Stop> {
        let (memory, range) = (self.segments[selection.segment].memory, selection.range.clone());
        let original = self.memories[memory].start[range.clone()].to_vec();
        let mut tried = self.run_fills(selection, fills)?;
        if matches!(tried, Tried::Same) && self.has_strays()? {
            // They may be left from an earlier trial.
            self.distrust_contents();
            tried = self.run_fills(selection, fills)?;
            if self.has_strays()? {
                self.distrust_contents();
                tried = Tried::Differs(None);
            }
        }
        if !(matches!(tried, Tried::Same) && stay) {
            self.memories[memory].start[range].copy_from_slice(&original);
        }
        Ok(tried)
    }

    /// Whether anything was written near the outputs that the first run did not write, as when a flag now says yes.
    fn has_strays(&mut self) -> Result<bool, Stop> {
        for (segment, watched) in self.segments.iter().zip(&self.watched).filter(|(it, _)| it.is_writable) {
            let (all, memory) = (&segment.range, &self.memories[segment.memory]);
            let watched = if watched.is_empty() { all.start..all.start } else { watched.clone() };
            for near in [all.start..watched.start, watched.end..all.end.min(watched.end + watched.len() + NEAR)] {
                if !near.is_empty() && memory.place.read(self.backend, near.clone())? != memory.start[near] {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn run_fills(&mut self, selection: &Selection, fills: &[u8]) -> Result<Tried, Stop> {
        let (memory, range) = (self.segments[selection.segment].memory, selection.range.clone());
        let (mut tried, mut next) = (Tried::Same, 0);
        while next < fills.len() && matches!(tried, Tried::Same) {
            selection.each_run(&mut self.memories[memory].start, |bytes| bytes.fill(fills[next]));
            self.dirty.push((memory, range.clone()));
            self.restore()?;
            let mut written = Vec::new();
            tried = match self.launch(key_of((selection, fills[next])), self.launches)? {
                true => self.compare(Some(selection), &mut written, None)?,
                false => Tried::Differs(None),
            };
            // A value that this fill shows to be written may have been left alone under an earlier one, as by a maximum.
            let is_news = matches!(tried, Tried::Same) && !written.is_empty();
            next = if is_news && next > 0 { 0 } else { next + 1 };
            if is_news {
                self.mark_written(selection.segment, written.into_iter());
            }
        }
        self.dirty.push((memory, range));
        Ok(tried)
    }

    /// Whether a byte belongs to a value that is needed, and comes out as it starts.
    pub fn is_unchanged(&self, nth: usize, at: usize) -> bool {
        let (segment, memory) = (&self.segments[nth], &self.memories[self.segments[nth].memory]);
        let start = at - (at - segment.range.start) % segment.unit();
        let value = start..segment.range.end.min(start + segment.unit());
        memory.flags[at] & NEEDED != 0 && memory.start[value.clone()] == memory.result[value]
    }

    /// Compares the latest results with the first. `written` gets the selected bytes that are newly seen to be
    /// written. The segments of `moved`, a memory and a range, are in the spare memory.
    fn compare(
        &mut self,
        selection: Option<&Selection>,
        written: &mut Vec<usize>,
        moved: Option<(usize, &Range<usize>)>,
    ) -> Result<Tried, Stop> {
        let own = selection.map(|selection| selection.segment);
        for nth in own.into_iter().chain((0..self.segments.len()).filter(|&nth| Some(nth) != own)) {
            let (segment, selected) = (&self.segments[nth], selection.filter(|_| Some(nth) == own));
            let edited = selected.map_or(0..0, |selection| self.whole_elements(nth, &selection.range));
            let window = hull(&self.watched[nth], &edited);
            if window.is_empty() {
                continue;
            }
            let memory = &self.memories[segment.memory];
            let is_moved = moved.is_some_and(|(it, range)| it == segment.memory && range.contains(&window.start));
            let got = self.spare.filter(|_| is_moved).unwrap_or(memory.place).read(self.backend, window.clone())?;
            if selected.is_none() && got == memory.result[window.clone()] {
                continue;
            }
            // Most trials that differ do so plainly, and only the search for outputs asks where.
            let first = differences(&got, &memory.result[window.clone()]).next().map_or(0, |at| at - at % BLOCK);
            let sample = window.start + first..window.end.min(window.start + first + BLOCK);
            let sampled = &got[first..][..sample.len()];
            if selected.is_none_or(|it| it.chosen.is_none())
                && self.variations[nth] == Variation::Steady
                && Variation::Steady
                    .misses(sampled, &memory.due(sampled, &sample, &self.watched[nth]), segment)
                    .is_some()
            {
                return Ok(Tried::Differs(None));
            }
            let want = memory.due(&got, &window, &self.watched[nth]);
            if let Some(wrong) = self.variations[nth].misses(&got, &want, segment) {
                let within = |it: &Selection| wrong[it.range.start - window.start..][..it.range.len()].to_vec();
                return Ok(Tried::Differs(selected.map(within)));
            }
            if let Some(Selection { range, .. }) = selected {
                let got = &got[range.start - window.start..][..range.len()];
                let changed = differences(got, &memory.start[range.clone()]).map(|at| range.start + at);
                written.extend(changed.filter(|&at| memory.flags[at] & WRITTEN == 0));
            }
        }
        Ok(Tried::Same)
    }

    /// Whether the results stay the same when the pointers into a `range` of a memory lead into the spare one instead.
    /// `with_contents`, the range's bytes go along and leave nothing behind; otherwise the pointers find nothing.
    pub fn try_moving(&mut self, memory: usize, range: Range<usize>, with_contents: bool) -> Result<bool, Stop> {
        let (spare, home) = (self.spare()?, self.memories[memory].place);
        let mut launches = self.launches.to_vec();
        for arg in launches.iter_mut().flat_map(|launch| &mut launch.args) {
            redirect(arg, home.index, &range, spare.index);
        }
        for fill in &[0, BLANK] {
            self.restore()?;
            spare.fill(self.backend, 0..self.memories[memory].start.len(), *fill)?;
            if with_contents {
                spare.write(self.backend, range.clone(), &self.memories[memory].start)?;
                home.fill(self.backend, range.clone(), *fill)?;
                self.dirty.push((memory, range.clone()));
            }
            let moved = with_contents.then_some((memory, &range));
            // Where no pointer should lead now.
            let (left, near) =
                (if with_contents { home } else { spare }, range.start..range.end.min(range.start + NEAR));
            let is_same = self.launch(key_of((memory, &range, with_contents, fill)), &launches)?
                && matches!(self.compare(None, &mut Vec::new(), moved)?, Tried::Same)
                && left.read(self.backend, near)?.iter().all(|byte| byte == fill);
            // A pointer that is never followed may still tell where an array ends.
            if !is_same || !with_contents && self.has_strays()? {
                self.distrust_contents();
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn spare(&mut self) -> Result<Place, Stop> {
        if let Some(spare) = self.spare {
            return Ok(spare);
        }
        let plain = self.case.buffers.iter().filter(|buffer| buffer.image.is_none());
        let largest = plain.max_by_key(|buffer| buffer.bytes());
        let (margin, data) = (crate::os::page_size(), largest.map_or(0, |buffer| buffer.bytes()));
        self.backend.allocate(Allocation { front: margin, data, back: margin, buffer: largest })?;
        Ok(*self.spare.insert(Place { index: self.case.buffers.len(), front: margin, image_bytes: None }))
    }
}

impl Memory {
    /// What a `window` should hold, given that it `got` this: the first results, but where a byte that is not known
    /// to be written still holds what it started with.
    fn due(&self, got: &[u8], window: &Range<usize>, watched: &Range<usize>) -> Vec<u8> {
        let mut due = self.result[window.clone()].to_vec();
        for ((due, got), first) in due.chunks_mut(BLOCK).zip(got.chunks(BLOCK)).zip(window.clone().step_by(BLOCK)) {
            let (start, flags) = (&self.start[first..][..got.len()], &self.flags[first..][..got.len()]);
            if got == start && (first >= watched.end || first + got.len() <= watched.start) {
                due.copy_from_slice(got);
            } else if got != due {
                for at in (0..got.len()).filter(|&at| flags[at] & WRITTEN == 0 && got[at] == start[at]) {
                    due[at] = got[at];
                }
            }
        }
        due
    }
}

/// Takes at most a block.
fn clear_needed(flags: &mut [u8]) {
    if *flags == [NEEDED; BLOCK][..flags.len()] {
        flags.fill(0);
    } else if *flags != [0; BLOCK][..flags.len()] {
        flags.iter_mut().for_each(|flags| *flags &= !NEEDED);
    }
}

/// Gives the pointers into a `range` of the buffer `from` the same offsets in the buffer `to`.
fn redirect(arg: &mut Arg, from: usize, range: &Range<usize>, to: usize) {
    match arg {
        Arg::Pointer(pointer) if pointer.buffer == from && range.contains(&pointer.offset.unsigned_abs()) => {
            pointer.buffer = to;
        }
        Arg::Value(value) => value.handles.iter_mut().for_each(|(_, handle)| redirect(handle, from, range, to)),
        _ => {}
    }
}
