//! A case's buffers on the device: laid out between guard zones, filled, and read back in windows.

use crate::backend::{Allocation, Backend, Device};
use crate::contents::{Filler, Filling, Inputs};
use crate::judge::{Part, Readback, Window};
use crate::manifest::Case;
use crate::manifest::case::{Buffer, Expect, Field, Intent};
use crate::outcome::{Failure, Reason, Stop};
use std::ops::Range;

const WIDEST_GUARD: usize = 1 << 20;
/// The most room in front of a buffer for a pointer with a negative offset.
const FARTHEST_REACH_BACK: usize = 64 << 20;

pub struct DeviceBuffers<'a> {
    case: &'a Case,
    pub backend: &'a mut dyn Backend,
    /// By buffer.
    zones: Vec<Zones>,
    /// A sanitizer watches, so there are no guard zones.
    sanitized: bool,
    holds_inputs: bool,
}

impl<'a> DeviceBuffers<'a> {
    pub fn allocate(
        case: &'a Case,
        backend: &'a mut dyn Backend,
        device: &Device,
        sanitized: bool,
    ) -> Result<Self, Stop> {
        check_sizes(case, device)?;
        let mut reach_back = vec![0; case.buffers.len()];
        for arg in case.args() {
            arg.each_buffer(&mut |at, offset| reach_back[at] = offset.min(0).unsigned_abs().max(reach_back[at]));
        }
        let mut zones = Vec::new();
        for (buffer, reach_back) in case.buffers.iter().zip(reach_back) {
            let (data, is_guarded) = (buffer.bytes(), buffer.image.is_none() && !sanitized);
            let room = device.max_allocation - data;
            let (front, back) = margins(data, reach_back, is_guarded, room, rustix::param::page_size());
            let allocation = Allocation { front, data, back, buffer: Some(buffer) };
            backend.allocate(allocation).map_err(|stop| stop.about(&buffer.name))?;
            zones.push(Zones { data: front..front + data, len: allocation.len() });
        }
        Ok(Self { case, backend, zones, sanitized, holds_inputs: false })
    }

    /// The bytes of a buffer with its guard zones.
    pub fn allocated_bytes(&self, index: usize) -> usize {
        self.zones[index].len
    }

    /// The bytes of guard zone in front of a buffer.
    pub fn data_start(&self, index: usize) -> usize {
        self.zones[index].data.start
    }

    /// Gives every buffer what it holds at the start of a pass.
    pub fn fill(&mut self, inputs: &Inputs, filling: Filling) -> Result<(), Stop> {
        for (index, buffer) in self.case.buffers.iter().enumerate() {
            // The last pass showed that an input is still as it was.
            let part = if self.holds_inputs && buffer.is_input() { Part::GuardZones } else { Part::All };
            self.upload(inputs, index, part, filling)?;
        }
        self.holds_inputs = true;
        Ok(())
    }

    pub fn upload(&mut self, inputs: &Inputs, index: usize, part: Part, filling: Filling) -> Result<(), Stop> {
        let (case, buffer, zones) = (self.case, &self.case.buffers[index], &self.zones[index]);
        let windows = zones.windows(buffer, part, self.backend.window());
        // Scratch memory that is left alone lets a sanitizer see a read of what was never written.
        if windows.is_empty() || self.sanitized && buffer.fields.iter().all(|field| is_blank_scratch(case, field)) {
            return Ok(());
        }
        let (guard, contents) = (Filler::guard(case, buffer, filling), inputs.buffer(index, filling));
        let mut written = Ok(());
        self.backend.write(index, &windows, &mut |window, bytes| {
            let (data, offset) = zones.data_in(&window);
            guard.write_before(&mut bytes[..data.start]);
            guard.write(0, &mut bytes[data.end..]);
            if written.is_ok() {
                written = contents.read(offset, &mut bytes[data]);
            }
        })?;
        Ok(written?)
    }
}

impl Readback for DeviceBuffers<'_> {
    fn read(&mut self, index: usize, part: Part, visit: &mut dyn FnMut(Window)) -> Result<(), Stop> {
        let (buffer, zones) = (&self.case.buffers[index], &self.zones[index]);
        self.backend.read(index, &zones.windows(buffer, part, self.backend.window()), &mut |window, bytes| {
            let (data, offset) = zones.data_in(&window);
            let (guard_before, guard_after) = (&bytes[..data.start], &bytes[data.end..]);
            visit(Window { guard_before, first: offset / buffer.stride, elements: &bytes[data], guard_after });
        })
    }
}

/// Whether the field has no initial values, and nothing is compared with it.
fn is_blank_scratch(case: &Case, field: &Field) -> bool {
    let is_reference = case.checks().any(|(_, check)| matches!(check.expect, Expect::SameAs(it) if it == field.array));
    field.intent == Intent::Scratch && case.arrays[field.array].init.is_none() && !is_reference
}

fn check_sizes(case: &Case, device: &Device) -> Result<(), Stop> {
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
    Ok(())
}

/// The bytes in front of and behind `data` bytes. Guard zones shrink to fit the `room` that one allocation has left.
/// The front is a number of pages, so that the data starts on one.
fn margins(data: usize, reach_back: usize, is_guarded: bool, room: usize, page: usize) -> (usize, usize) {
    let reach_back = reach_back.min(FARTHEST_REACH_BACK).next_multiple_of(page);
    if !is_guarded {
        return (reach_back, 0);
    }
    let room = room.saturating_sub(reach_back);
    // Writes past the end are the commoner, so that zone is the last to go.
    let front = if room >= 2 * page { page } else { 0 };
    // A wrong stride first strays by about a row, so a larger buffer gets a wider zone.
    let back = (data / 4).min(WIDEST_GUARD).next_multiple_of(page).max(page);
    (reach_back + front, back.min((room - front) / 8 * 8))
}

/// The byte ranges of one buffer's allocation.
struct Zones {
    data: Range<usize>,
    len: usize,
}

impl Zones {
    /// Ranges of about `most` bytes that cover the `part`, and cut no element and no guard zone.
    fn windows(&self, buffer: &Buffer, part: Part, most: usize) -> Vec<Range<usize>> {
        let mut windows = match part {
            Part::GuardZones => vec![0..self.data.start, self.data.end..self.len],
            Part::All => {
                let room = most.saturating_sub(self.len - self.data.len()).max(most / 2);
                let elements = if buffer.image.is_some() { buffer.elements() } else { room / buffer.stride };
                let cuts = self.data.clone().step_by(elements.max(1) * buffer.stride).skip(1);
                let ends = cuts.clone().chain([self.len]);
                [0].into_iter().chain(cuts).zip(ends).map(|(start, end)| start..end).collect()
            }
        };
        windows.retain(|window| !window.is_empty());
        windows
    }

    /// Where the data lies within a window, and how many bytes of it come before the window.
    fn data_in(&self, window: &Range<usize>) -> (Range<usize>, usize) {
        let [start, end] = [self.data.start, self.data.end].map(|at| at.clamp(window.start, window.end) - window.start);
        (start..end, window.start.saturating_sub(self.data.start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guard_zones_are_whole_pages_and_give_way_to_the_data() {
        const MUCH: usize = 1 << 40;
        let rows = [
            ("a small buffer", (100, 0, true, MUCH, 4096), (4096, 4096)),
            ("larger pages", (100, 0, true, MUCH, 65536), (65536, 65536)),
            ("a quarter of the data", (1 << 20, 0, true, MUCH, 4096), (4096, 1 << 18)),
            ("no wider than a limit", (1 << 30, 0, true, MUCH, 4096), (4096, 1 << 20)),
            ("a negative offset", (100, 5000, true, MUCH, 4096), (3 * 4096, 4096)),
            ("under a sanitizer", (100, 0, false, MUCH, 4096), (0, 0)),
            ("little room", (1 << 30, 0, true, 3 * 4096, 4096), (4096, 2 * 4096)),
            ("room for a few values", (1 << 30, 0, true, 100, 4096), (0, 96)),
            ("the largest buffer", (1 << 30, 0, true, 0, 4096), (0, 0)),
        ];
        for (name, (data, reach_back, is_guarded, room, page), want) in rows {
            assert_eq!(margins(data, reach_back, is_guarded, room, page), want, "{name}");
        }
    }
}
