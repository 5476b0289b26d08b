//! Asynchronous copies: `cp.async`, and OpenCL's copies by a whole group. Their bytes are in use until a wait.

use super::access::{Parts, held_byte, may_be_equal};
use super::faults::Origin;
use super::marks::Mark;
use super::sampling::cost;
use super::shadow::{Page, Record};
use super::sites::Verb;
use super::spot::Spot;
use super::watcher::Watcher;
use crate::ptx::{Lanes, MbarrierKind, Scope, Step};

/// One side of a copy.
struct Span {
    address: u64,
    size: u32,
    record: Record,
    /// How many groups its thread had committed when it started.
    group: u32,
}

#[derive(Default)]
struct Queue {
    spans: Vec<Span>,
    committed: u32,
}

/// The copies that each thread of a block has under way.
#[derive(Default)]
pub struct Copies(Vec<Queue>);

impl Copies {
    fn queue(&mut self, thread: usize) -> &mut Queue {
        if self.0.len() <= thread {
            self.0.resize_with(thread + 1, Queue::default);
        }
        &mut self.0[thread]
    }

    pub fn commit(&mut self, lanes: &Lanes) {
        lanes.threads().for_each(|thread| self.queue(thread).committed += 1);
    }
}

/// The size of the pieces of a copy, each of which is aligned and lies in one word.
fn piece_size(numbers: u64) -> u32 {
    1 << (numbers | 4).trailing_zeros()
}

impl Watcher<'_, '_> {
    /// `read` bytes come from the first address, and zeros fill the rest of the `size` bytes at the second.
    pub fn start_copy(&mut self, step: &Step, thread: usize, (from, read): (u64, u32), (to, size): (u64, u32)) {
        let piece = piece_size(from | to | u64::from(read | size));
        let alignment = if self.is_opencl() { piece } else { size };
        let is_anonymous = self.is_opencl() && self.geometry.threads() > 1;
        let mut marks = vec![Mark::SET; (size / piece) as usize];
        self.meter.spent += (4 + marks.len() as u64) * cost::SINGLE;

        let site = self.site(step, Verb::CopyFrom);
        if let Some(object) = (read > 0).then(|| self.locate(step, site, thread, from, read, alignment)).flatten() {
            let record = Record::new(self.state.timeline.tick(), site, Record::PENDING);
            let Parts { mut pages, mut detector, .. } = self.parts(&object, step.memory(), record, piece);
            for (mark, address) in marks.iter_mut().zip((from..from + u64::from(read)).step_by(piece as usize)) {
                let (page, offset) = pages.at(address);
                *mark = page.mark(offset).field(offset, piece as usize);
                if let Some(detector) = &mut detector {
                    detector.is_anonymous = is_anonymous;
                    detector.read(page, offset, thread);
                }
            }
            if detector.is_some() {
                self.add_span(thread, from, read, record);
            }
            for (nth, mark) in marks.iter_mut().enumerate().filter(|(_, mark)| mark.is_unread()) {
                let offset = (from - object.bounds.start) as i64 + nth as i64 * i64::from(piece);
                let len = object.bounds.end - object.bounds.start;
                let origin = Origin::Memory(
                    self.act(site, thread),
                    Spot { owner: self.owner(&object), offset, size: piece, len },
                );
                *mark = self.state.faults.trace(*mark, origin);
            }
        }

        let site = self.site(step, Verb::CopyTo);
        let Some(object) = self.locate(step, site, thread, to, size, alignment) else { return };
        let record = Record::new(self.state.timeline.tick(), site, Record::PENDING);
        let Parts { mut pages, mut detector, .. } = self.parts(&object, step.memory(), record, piece);
        for (nth, mark) in marks.into_iter().enumerate() {
            let (page, offset) = pages.at(to + nth as u64 * u64::from(piece));
            let Some(detector) = &mut detector else { continue };
            let new_byte = |at: usize| {
                let within = object.bounds.start + at as u64 - to;
                let value = if within < read.into() { step.byte_at(from + within, thread).unwrap_or(0) } else { 0 };
                (value, if mark.is_set() { u8::MAX } else { 0 })
            };
            let is_same = |page: &Page, first: usize, _| {
                let mut offsets = first..first + (1 << page.shift);
                offsets.all(|at| may_be_equal(held_byte(step, page, object.bounds.start, at), new_byte(at)))
            };
            detector.is_anonymous = is_anonymous;
            detector.write(page, offset, thread, &is_same);
            page.set_mark(offset, page.mark(offset).with_field(offset, piece as usize, mark));
        }
        self.add_span(thread, to, size, record);
    }

    fn add_span(&mut self, thread: usize, address: u64, size: u32, record: Record) {
        let queue = self.block.copies.queue(thread);
        queue.spans.push(Span { address, size, record: record.by(thread), group: queue.committed });
    }

    pub fn wait_for_copies(&mut self, step: &Step, pending: u32) {
        for thread in step.lanes.threads() {
            let groups = self.block.copies.queue(thread).committed.saturating_sub(pending);
            self.complete_copies(step, thread, groups);
        }
    }

    /// From now on, the copies of a thread's first `groups` groups count as its own plain accesses.
    fn complete_copies(&mut self, step: &Step, thread: usize, groups: u32) {
        let spans = &mut self.block.copies.queue(thread).spans;
        let done = Vec::from_iter(spans.drain(..spans.partition_point(|span| span.group < groups)));
        let now = if done.is_empty() { 0 } else { self.state.timeline.tick() };
        for Span { address, size, record, .. } in done {
            let Some(object) = step.object_at(address) else { continue };
            let piece = piece_size(address | u64::from(size));
            let mut pages = self.parts(&object, step.memory(), record, piece).pages;
            for address in (address..address + u64::from(size)).step_by(piece as usize) {
                let (page, offset) = pages.at(address);
                for cell in page.cells(offset, piece as usize) {
                    let reads = page.reads.get_mut(cell).into_iter().flatten();
                    for held in reads.chain(page.writes.get_mut(cell)).filter(|held| held.time() == record.time()) {
                        *held = held.completed_at(now);
                    }
                }
            }
            self.meter.spent += 2 * cost::SINGLE;
        }
    }

    /// An arrival at an `mbarrier` releases, and a wait that passes acquires.
    pub fn mbarrier(&mut self, step: &Step, thread: usize, address: u64, kind: MbarrierKind) {
        self.meter.spent += cost::SINGLE;
        if matches!(kind, MbarrierKind::ArriveAfterCopies { .. }) {
            self.complete_copies(step, thread, u32::MAX);
        }
        let (order, timeline) = (&mut self.block.order, &mut self.state.timeline);
        match kind {
            MbarrierKind::Wait { passed: true } => order.acquire(thread, address, false, timeline),
            MbarrierKind::Init | MbarrierKind::Invalidate | MbarrierKind::Wait { .. } => {}
            _ => {
                order.fence(&super::marks::only(thread), Scope::Block, timeline);
                order.release(thread, address, Scope::Block, timeline);
            }
        }
    }
}
