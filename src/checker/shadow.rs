//! What is known about each word of global and shared memory: who used it last, and whether it holds a value.
//!
//! It is kept in pages that are made when a kernel first touches them, which is also when a buffer's page is filled.

use super::marks::Mark;
use super::sites::SiteId;
use super::spot::Owner;
use crate::contents::layout::field_size;
use crate::contents::{Filling, Inputs};
use crate::manifest::Case;
use crate::manifest::case::Buffer;
use crate::outcome::Stop;
use crate::ptx::{Memory, Object, ObjectId, Space};

pub const PAGE: usize = 1024;
const WORDS: usize = PAGE / 4;

/// One access: from the top, its time, its site, four flags and its thread. The time tells the block.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Record(u64);

impl Record {
    pub const MOST_SITES: usize = 1 << 18;

    /// It is atomic, or counts as such.
    pub const STRONG: u32 = 1 << 10;
    /// It is part of a copy that nobody has waited for.
    pub const PENDING: u32 = 1 << 11;
    /// Of a plain write: other threads have written the same value.
    pub const ECHOED: u32 = 1 << 12;
    /// Of an atomic write: its thread gets the old value, and so knows that those before it are over.
    pub const OBSERVES: u32 = 1 << 12;
    /// It is atomic only within its block.
    pub const BLOCK_SCOPE: u32 = 1 << 13;

    pub fn new(time: u32, site: SiteId, flags: u32) -> Self {
        Self(u64::from(time) << 32 | u64::from(site << 14 | flags))
    }

    #[inline(always)]
    pub fn by(self, thread: usize) -> Self {
        Self(self.0 | thread as u64)
    }

    pub fn with(self, flag: u32) -> Self {
        Self(self.0 | u64::from(flag))
    }

    pub fn completed_at(self, time: u32) -> Self {
        Self(u64::from(time) << 32 | u64::from(self.0 as u32 & !Self::PENDING))
    }

    #[inline(always)]
    pub fn time(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub fn site(self) -> SiteId {
        self.0 as u32 >> 14
    }

    #[inline(always)]
    pub fn thread(self) -> usize {
        self.0 as usize % 1024
    }

    #[inline(always)]
    pub fn has(self, flag: u32) -> bool {
        self.0 as u32 & flag != 0
    }
}

/// The latest access of a kind, and an earlier one that it does not follow.
pub type Pair = [Record; 2];

pub struct Page {
    number: usize,
    /// A record stands for `1 << shift` bytes: a word, until a kernel uses smaller parts.
    pub shift: u32,
    /// Each is empty until it is needed.
    pub writes: Vec<Record>,
    pub reads: Vec<Pair>,
    pub atomics: Vec<Pair>,
    /// By word. If it is empty, every word has the mark `all`.
    marks: Vec<Mark>,
    all: Mark,
    marked_words: usize,
}

impl Page {
    fn new(number: usize, mark: Mark) -> Self {
        let (writes, reads, atomics, marks) = Default::default();
        let mut page = Self { number, shift: 2, writes, reads, atomics, marks, all: mark, marked_words: 0 };
        page.mark_all(mark);
        page
    }

    fn mark_all(&mut self, mark: Mark) {
        self.marks.clear();
        (self.all, self.marked_words) = (mark, if mark.is_set() { 0 } else { WORDS });
    }

    #[inline(always)]
    pub fn has_marks(&self) -> bool {
        self.marked_words > 0
    }

    #[inline(always)]
    pub fn is_marked(&self, offset: usize, size: usize) -> bool {
        self.has_marks() && (0..size).step_by(4).any(|at| !self.mark(offset + at).is_set())
    }

    /// Of the word that holds an offset of the object.
    #[inline(always)]
    pub fn mark(&self, offset: usize) -> Mark {
        self.marks.get(offset % PAGE / 4).copied().unwrap_or(self.all)
    }

    #[inline(always)]
    pub fn set_mark(&mut self, offset: usize, mark: Mark) {
        if self.marks.is_empty() {
            self.marks.resize(WORDS, self.all);
        }
        let old = std::mem::replace(&mut self.marks[offset % PAGE / 4], mark);
        self.marked_words = self.marked_words + usize::from(old.is_set()) - usize::from(mark.is_set());
    }

    /// The records that an aligned access covers.
    #[inline(always)]
    pub fn cells(&mut self, offset: usize, size: usize) -> std::ops::Range<usize> {
        if size < 1 << self.shift {
            self.refine(size.ilog2());
        }
        let first = (offset % PAGE) >> self.shift;
        first..first + (size >> self.shift)
    }

    #[cold]
    fn refine(&mut self, shift: u32) {
        fn repeat<T: Copy>(records: &mut Vec<T>, times: usize) {
            *records = records.iter().flat_map(|&record| std::iter::repeat_n(record, times)).collect();
        }
        let times = 1 << (std::mem::replace(&mut self.shift, shift) - shift);
        repeat(&mut self.writes, times);
        repeat(&mut self.reads, times);
        repeat(&mut self.atomics, times);
    }

    /// The offset in the object at which a record's bytes start.
    pub fn offset_of(&self, cell: usize) -> usize {
        self.number * PAGE + (cell << self.shift)
    }

    /// Makes every word unknown, but for those that were wholly written from `since` on.
    fn forget_all_but_written(&mut self, since: u32) {
        if self.writes.iter().all(|record| record.time() < since) {
            self.writes = Vec::new();
            return self.mark_all(Mark::UNKNOWN);
        }
        let per_word = 4 >> self.shift;
        for word in 0..WORDS {
            let is_plain = |cell: usize| self.atomics.get(cell).is_none_or(|pair| pair[0].time() < since);
            if !(word * per_word..(word + 1) * per_word).all(|cell| self.writes[cell].time() >= since && is_plain(cell))
            {
                self.set_mark(word * 4, Mark::UNKNOWN);
            }
        }
    }
}

/// One record of a page's `writes`, `reads` or `atomics`, which are made on first use.
#[inline(always)]
pub fn cell_of<T: Copy + Default>(records: &mut Vec<T>, shift: u32, cell: usize) -> &mut T {
    if records.is_empty() {
        records.resize(PAGE >> shift, T::default());
    }
    &mut records[cell]
}

/// Of one buffer, variable or shared array.
pub struct Shadow {
    pub owner: Owner,
    pub start: u64,
    /// Whether threads may race in it.
    pub is_watched: bool,
    /// The time of the latest access.
    pub last_use: u32,
    /// What the words of a page that nobody has touched hold.
    untouched: Mark,
    /// For each page, its place in `pages` plus 1, or 0.
    places: Vec<u32>,
    pages: Vec<Page>,
}

impl Shadow {
    pub fn new(owner: Owner, start: u64, len: usize, case: &Case) -> Self {
        let (is_watched, untouched) = match &owner {
            Owner::Buffer(buffer) => (!case.buffers[*buffer].is_input(), Mark::SET),
            Owner::Shared(_) | Owner::Pool(_) => (true, Mark::BLANK),
            Owner::Variable { is_constant, .. } => (!is_constant, Mark::SET),
            _ => (false, Mark::SET),
        };
        Self {
            owner,
            start,
            is_watched,
            last_use: 0,
            untouched,
            places: vec![0; len.div_ceil(PAGE)],
            pages: Vec::new(),
        }
    }

    /// Whether reading it needs no work.
    pub fn is_settled(&self) -> bool {
        !self.is_watched && self.pages.len() == self.places.len()
    }

    /// The page that holds an offset.
    #[inline(always)]
    pub fn page(&mut self, offset: usize, supply: &mut Supply, memory: &Memory) -> &mut Page {
        if self.places[offset / PAGE] == 0 {
            self.make_page(offset / PAGE, supply, memory);
        }
        &mut self.pages[self.places[offset / PAGE] as usize - 1]
    }

    #[cold]
    fn make_page(&mut self, number: usize, supply: &mut Supply, memory: &Memory) {
        let mut page = Page::new(number, self.untouched);
        if let (Owner::Buffer(buffer), true) = (&self.owner, self.untouched.is_set()) {
            supply.fill(*buffer, self.start, &mut page, memory);
        }
        supply.pages += 1;
        self.pages.push(page);
        self.places[number] = self.pages.len() as u32;
    }

    /// Readies a shared array for another block. Its records are too old to matter there.
    pub fn reuse(&mut self) {
        self.pages.iter_mut().for_each(|page| page.mark_all(self.untouched));
    }

    /// After a launch of which some groups did not run. What was written from `kept_since` on is still known.
    /// Returns the number of pages that it visited.
    pub fn forget(&mut self, kept_since: Option<u32>) -> usize {
        let visited = self.pages.len();
        self.untouched = Mark::UNKNOWN;
        match kept_since {
            Some(since) => self.pages.iter_mut().for_each(|page| page.forget_all_but_written(since)),
            None => self.pages.drain(..).for_each(|page| self.places[page.number] = 0),
        }
        visited
    }

    /// Each word to which a kernel gave an unset value, in order: its offset, its mark, and the site that wrote it.
    pub fn tainted_words(&self) -> impl Iterator<Item = (usize, Mark, Option<SiteId>)> {
        let mut pages: Vec<_> = self.pages.iter().filter(|page| page.has_marks()).collect();
        pages.sort_by_key(|page| page.number);
        pages.into_iter().flat_map(|page| {
            let tainted = page.marks.iter().enumerate().filter(|(_, mark)| mark.origin().is_some());
            tainted.map(|(word, &mark)| {
                let write = page.writes.get((word * 4) >> page.shift).filter(|write| write.time() > 0);
                (page.number * PAGE + word * 4, mark, write.map(|write| write.site()))
            })
        })
    }
}

/// Fills pages of buffers with what the case starts them with.
pub struct Supply<'a> {
    pub inputs: &'a Inputs<'a>,
    /// How many pages were made since they were last charged to the budget.
    pub pages: u64,
    pub failure: Option<Stop>,
}

impl Supply<'_> {
    fn fill(&mut self, index: usize, start: u64, page: &mut Page, memory: &Memory) {
        let (case, offset) = (self.inputs.case, page.number * PAGE);
        let buffer = &case.buffers[index];
        let blank_fields = buffer.fields.iter().filter(|field| case.arrays[field.array].init.is_none()).count();
        if blank_fields == buffer.fields.len() {
            return page.mark_all(Mark::BLANK);
        } else if blank_fields > 0 {
            mark_blank_fields(case, buffer, page);
        }
        let bytes = &mut [0; PAGE][..PAGE.min(buffer.bytes() - offset)];
        let read = self.inputs.buffer(index, Filling::First).read(offset, bytes).map_err(Stop::from);
        if let Err(stop) = read.and_then(|()| Ok(memory.write(start + offset as u64, bytes)?)) {
            self.failure = Some(stop);
            page.mark_all(Mark::UNKNOWN);
        }
    }
}

fn mark_blank_fields(case: &Case, buffer: &Buffer, page: &mut Page) {
    for field in buffer.fields.iter().filter(|field| case.arrays[field.array].init.is_none()) {
        let within = field.offset..field.offset + field_size(case, field);
        for offset in (page.number * PAGE..).take(PAGE).filter(|offset| within.contains(&(offset % buffer.stride))) {
            page.set_mark(offset, page.mark(offset).with_field(offset, 1, Mark::BLANK));
        }
    }
}

/// The shadows of objects of one kind, by their number.
#[derive(Default)]
pub struct Shadows(Vec<Option<Shadow>>);

impl Shadows {
    pub fn get_or_make(&mut self, number: usize, make: impl FnOnce() -> Shadow) -> &mut Shadow {
        if self.0.len() <= number {
            self.0.resize_with(number + 1, || None);
        }
        self.0[number].get_or_insert_with(make)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Shadow> {
        self.0.iter_mut().flatten()
    }
}

/// The shadow of an object in global, constant or shared memory.
pub fn shadow_of<'a>(
    object: &Object,
    global: &'a mut Shadows,
    shared: &'a mut Shadows,
    case: &Case,
    owner: impl FnOnce() -> Owner,
) -> &'a mut Shadow {
    let (ObjectId::Allocation(number) | ObjectId::Shared(number)) = object.id else {
        unreachable!("frames and parameters have no shadow");
    };
    let (start, len) = (object.bounds.start, (object.bounds.end - object.bounds.start) as usize);
    let shadows = if object.space == Space::Shared { shared } else { global };
    shadows.get_or_make(number, || Shadow::new(owner(), start, len, case))
}
