//! Compares each access with the earlier ones to the same bytes, and reports two that conflict with nothing to order them.

use super::faults::{Act, Fault, Faults, Gap, Geometry};
use super::order::{NO_THREAD, View};
use super::sampling::cost;
use super::shadow::{Page, Pair, Record, cell_of};
use super::sites::SiteId;
use super::spot::{Owner, Spot};
use crate::ptx::Lanes;
use std::collections::{HashMap, HashSet, VecDeque};

/// For each address that several threads of a block wrote one value to, their writes, in the order of the threads.
#[derive(Default)]
pub struct Echoes(HashMap<u64, Vec<Record>>);

/// A block's latest plain reads, with their addresses by thread.
#[derive(Default)]
pub struct RecentReads(VecDeque<(SiteId, Lanes, Vec<u64>)>);

impl RecentReads {
    const KEPT: usize = 8;

    pub fn add(&mut self, site: SiteId, lanes: &Lanes, addresses: &[u64]) {
        let spare = if self.0.len() == Self::KEPT { self.0.pop_back() } else { None };
        let mut kept = spare.map(|read| read.2).unwrap_or_default();
        addresses.clone_into(&mut kept);
        self.0.push_front((site, lanes.clone(), kept));
    }

    /// A read is only a guess if its thread goes on to test the same address atomically.
    pub fn find_guesses(&self, lanes: &Lanes, addresses: &[u64], guesses: &mut HashSet<SiteId>) {
        for (site, readers, read) in &self.0 {
            let is_same = |thread: usize| readers.contains(thread) && read[thread] >> 3 == addresses[thread] >> 3;
            if !guesses.contains(site) && lanes.threads().any(is_same) {
                guesses.insert(*site);
            }
        }
    }
}

/// Tells whether a write would leave the bytes at an offset as an earlier one, by its record, left them.
pub type IsSame<'a> = &'a dyn Fn(&Page, usize, Record) -> bool;

/// One instruction's accesses to one object.
pub struct Detector<'a> {
    pub view: View<'a>,
    /// Of the access, without a thread.
    pub record: Record,
    /// The access is a group's, so it does not follow the earlier ones of the thread that makes it.
    pub is_anonymous: bool,
    pub size: usize,
    pub echoes: &'a mut Echoes,
    pub faults: &'a mut Faults,
    /// The launch's work so far, to which the slow paths add theirs.
    pub spent: &'a mut u64,
    /// For the report.
    pub owner: Owner,
    pub bounds: std::ops::Range<u64>,
    pub block: u64,
    pub geometry: Geometry,
    pub has_warps: bool,
    pub last_barrier: u32,
}

impl Detector<'_> {
    #[inline(always)]
    fn viewer(&self, thread: usize) -> usize {
        if self.is_anonymous { NO_THREAD } else { thread }
    }

    /// Adds an access to a pair. Of the two earlier ones that it does not follow, the one further from it is kept,
    /// since a later thread is least likely to follow both.
    #[inline(always)]
    fn remember(&self, pair: &mut Pair, record: Record) {
        let ([latest, kept], thread) = (*pair, record.thread());
        let distance = |it: Record| if it.time() < self.view.own_from { usize::MAX } else { it.thread() ^ thread };
        if !self.view.sees_read(latest, thread)
            && (distance(latest) >= distance(kept) || self.view.sees_read(kept, thread))
        {
            pair[1] = latest;
        }
        pair[0] = record;
    }

    #[inline(always)]
    pub fn read(&mut self, page: &mut Page, offset: usize, thread: usize) {
        for cell in page.cells(offset, self.size) {
            if let Some(&write) = page.writes.get(cell)
                && !self.view.sees(write, self.viewer(thread))
            {
                self.read_after_unordered_write(write, page.offset_of(cell), thread);
            }
            if !page.atomics.is_empty() && !self.record.has(Record::STRONG) {
                self.check_atomics(page, cell, thread);
            }
            self.remember(cell_of(&mut page.reads, page.shift, cell), self.record.by(thread));
        }
    }

    /// Where several threads wrote one value, it is enough to follow one of them.
    #[cold]
    fn read_after_unordered_write(&mut self, write: Record, offset: usize, thread: usize) {
        if write.has(Record::ECHOED) {
            let echoes = self.echoes.0.get(&(self.bounds.start + offset as u64)).map_or(&[][..], Vec::as_slice);
            let (before, after) = echoes.split_at(echoes.partition_point(|echo| echo.thread() < thread));
            let is_seen = |&echo: &Record| echo.time() >= write.time() && self.view.sees(echo, self.viewer(thread));
            let tried = after.iter().take(32).chain(before.iter().rev()).chain(after.iter().skip(32)).position(is_seen);
            *self.spent += cost::SINGLE + tried.unwrap_or(echoes.len()) as u64 * cost::ACCESS;
            // Other blocks' echoes are not kept.
            if tried.is_some() || self.view.has_acquired(thread) {
                return;
            }
        }
        self.report(write, offset, thread);
    }

    fn check_atomics(&mut self, page: &Page, cell: usize, thread: usize) {
        let ([latest, kept], viewer) = (page.atomics[cell], self.viewer(thread));
        if !self.view.sees(latest, viewer) {
            self.report(latest, page.offset_of(cell), thread);
        } else if !latest.has(Record::OBSERVES) && !self.view.sees(kept, viewer) {
            self.report(kept, page.offset_of(cell), thread);
        }
    }

    #[inline(always)]
    pub fn write(&mut self, page: &mut Page, offset: usize, thread: usize, is_same: IsSame) {
        for cell in page.cells(offset, self.size) {
            let earlier = *cell_of(&mut page.writes, page.shift, cell);
            let is_ordered = self.view.sees(earlier, self.viewer(thread));
            if !is_ordered || (earlier.has(Record::ECHOED) && earlier.time() >= self.view.floor) {
                if is_same(page, page.offset_of(cell), earlier) {
                    self.echo(page, cell, thread);
                    continue;
                } else if !is_ordered {
                    self.report(earlier, page.offset_of(cell), thread);
                }
            }
            if let Some(reads) = page.reads.get_mut(cell) {
                for read in std::mem::take(reads) {
                    if !self.view.sees_read(read, self.viewer(thread)) {
                        self.report(read, page.offset_of(cell), thread);
                    }
                }
            }
            if !page.atomics.is_empty() {
                self.check_atomics(page, cell, thread);
                page.atomics[cell] = Pair::default();
            }
            page.writes[cell] = self.record.by(thread);
        }
    }

    /// A write of the value that another thread wrote. Like a read, it conflicts only with writes of other values.
    #[cold]
    fn echo(&mut self, page: &mut Page, cell: usize, thread: usize) {
        let record = self.record.by(thread);
        *self.spent += 2 * cost::SINGLE;
        page.writes[cell] = page.writes[cell].with(Record::ECHOED);
        self.remember(cell_of(&mut page.reads, page.shift, cell), record);
        let echoes = self.echoes.0.entry(self.bounds.start + page.offset_of(cell) as u64).or_default();
        let record = record.completed_at(record.time());
        match echoes.binary_search_by_key(&thread, |echo| echo.thread()) {
            Ok(own) => echoes[own] = record,
            Err(place) => echoes.insert(place, record),
        }
    }

    /// An atomic operation, or a store that counts as one.
    pub fn atomic(&mut self, page: &mut Page, offset: usize, thread: usize) {
        for cell in page.cells(offset, self.size) {
            let offset = page.offset_of(cell);
            if let Some(&write) = page.writes.get(cell)
                && !self.view.sees(write, thread)
            {
                self.report(write, offset, thread);
            }
            for &read in page.reads.get(cell).into_iter().flatten() {
                if !read.has(Record::STRONG) && !self.view.sees_read(read, thread) {
                    self.report(read, offset, thread);
                }
            }
            let pair = cell_of(&mut page.atomics, page.shift, cell);
            for other in *pair {
                let is_narrow = self.record.has(Record::BLOCK_SCOPE) || other.has(Record::BLOCK_SCOPE);
                if is_narrow && !self.view.sees(other, thread) && !self.view.is_own(other) {
                    self.report(other, offset, thread);
                }
            }
            self.remember(pair, self.record.by(thread));
        }
    }

    /// Whether atomic operations of this launch have used the word at an offset.
    pub fn is_flag(&self, page: &mut Page, offset: usize) -> bool {
        let cell = page.cells(offset, self.size).start;
        page.atomics.get(cell).is_some_and(|pair| pair[0].time() >= self.view.floor)
    }

    #[cold]
    fn report(&mut self, earlier: Record, offset: usize, thread: usize) {
        let Self { view, record, geometry, block, .. } = *self;
        *self.spent += cost::SINGLE;
        self.faults.add([earlier.site(), record.site()], self.bounds.start, || {
            let gap = if earlier.has(Record::PENDING) {
                Gap::Copy
            } else if earlier.has(Record::STRONG) && record.has(Record::STRONG) {
                Gap::Scope
            } else if !view.is_own(earlier) {
                Gap::BetweenBlocks
            } else if earlier.time() < self.last_barrier {
                Gap::BarrierFlags
            } else if self.has_warps && earlier.thread() / 32 == thread / 32 {
                Gap::WithinWarp
            } else {
                Gap::WithinBlock
            };
            let (offset, len) = ((offset / self.size * self.size) as i64, self.bounds.end - self.bounds.start);
            Fault::Race {
                spot: Spot { owner: self.owner.clone(), offset, size: self.size as u32, len },
                earlier: Act {
                    site: earlier.site(),
                    block: view.block_of(earlier),
                    thread: earlier.thread(),
                    geometry,
                },
                later: Act { site: record.site(), block, thread, geometry },
                gap,
            }
        });
    }
}
