//! Takes a load, a store, an atomic operation or a texel through the analyses: bounds, then races, then marks.

use super::faults::Origin;
use super::marks::{Columns, Mark, low_bits, only, threads_of};
use super::races::Detector;
use super::sampling::cost;
use super::shadow::{Page, Record, Shadow, Supply, shadow_of};
use super::sites::{SiteId, Verb};
use super::spot::{Owner, Spot};
use super::values::{any_marked, base_of, word_mark};
use super::watcher::{Block, State, Watcher};
use crate::ptx::{Access, AccessKind, AtomicKind, Lanes, Memory, Object, ObjectId, Order, Scope, Space, Step};

/// One instruction's way into the shadow of one object.
pub struct Pages<'a, 'i> {
    shadow: &'a mut Shadow,
    supply: &'a mut Supply<'i>,
    memory: &'a Memory,
}

impl Pages<'_, '_> {
    /// The page of an address, and the address's offset in the object.
    #[inline(always)]
    pub fn at(&mut self, address: u64) -> (&mut Page, usize) {
        let offset = (address - self.shadow.start) as usize;
        (self.shadow.page(offset, self.supply, self.memory), offset)
    }
}

/// What an access works on. There is no detector for an object in which no race can be.
pub struct Parts<'a, 'i> {
    pub pages: Pages<'a, 'i>,
    pub detector: Option<Detector<'a>>,
    registers: &'a mut Columns,
}

/// Each piece of an access that lies in one word and one register: the register, its word, and the offset.
fn pieces(access: &Access) -> impl Iterator<Item = (usize, u32, usize)> {
    let (element, piece) = (access.element as usize, access.element.min(4) as usize);
    (0..access.size as usize).step_by(piece).map(move |at| (at / element, (at % element / 4) as u32, at))
}

/// The byte that a thread stores at an offset of its access, and the bits of it that mean something.
fn stored_byte(step: &Step, registers: &Columns, access: &Access, thread: usize, at: usize) -> (u8, u8) {
    let (source, within) = (step.instruction.sources[1 + at / access.element as usize], at % access.element as usize);
    let mark = word_mark(registers, source.word(within as u32 / 4), base_of(step), thread);
    ((step.value(source, thread) >> (within * 8)) as u8, !(mark.field(within, 1).bits as u8))
}

/// The byte at an offset of an object, and the bits of it that mean something.
pub fn held_byte(step: &Step, page: &Page, start: u64, offset: usize) -> (u8, u8) {
    (step.byte_at(start + offset as u64, 0).unwrap_or(0), !(page.mark(offset).field(offset, 1).bits as u8))
}

pub fn may_be_equal(a: (u8, u8), b: (u8, u8)) -> bool {
    (a.0 ^ b.0) & a.1 & b.1 == 0
}

/// Whether some warp's lanes use different addresses.
fn is_spread(lanes: &Lanes, addresses: &[u64]) -> bool {
    lanes.warps().any(|(warp, mask)| {
        let first = addresses[warp * 32 + mask.trailing_zeros() as usize];
        threads_of(warp, mask).any(|thread| addresses[thread] != first)
    })
}

impl<'i> Watcher<'_, 'i> {
    pub fn parts<'a>(&'a mut self, object: &Object, memory: &'a Memory, record: Record, size: u32) -> Parts<'a, 'i> {
        let (has_warps, kernel, arguments) = (!self.is_opencl(), &self.code.kernel, &self.shared_arguments);
        let State { case, supply, global, timeline, faults, .. } = &mut *self.state;
        let Block { index, order, registers, shared, echoes, last_barrier, .. } = &mut *self.block;
        let shadow = shadow_of(object, global, shared, case, || Owner::of(object, case, kernel, arguments));
        shadow.last_use = timeline.now;
        let detector = shadow.is_watched.then(|| Detector {
            view: order.view(object.space == Space::Shared, timeline),
            record,
            is_anonymous: false,
            size: size as usize,
            echoes,
            faults,
            spent: &mut self.meter.spent,
            owner: shadow.owner.clone(),
            bounds: object.bounds.clone(),
            block: *index,
            geometry: self.geometry,
            has_warps,
            last_barrier: *last_barrier,
        });
        Parts { pages: Pages { shadow, supply, memory }, detector, registers }
    }

    pub fn access(&mut self, step: &Step, access: &Access, addresses: &[u64]) {
        let verb = match access.kind {
            AccessKind::Read => Verb::Read,
            AccessKind::Write => Verb::Write,
            AccessKind::Atomic(_) => Verb::Atomic,
        };
        let site = self.site(step, verb);
        if !self.block.overruns.is_empty() {
            self.judge_overruns(step, site, access, addresses);
        }
        let mut lanes = step.lanes.clone();
        lanes.remove(&self.block.unjudged);
        self.meter.spent += 2 * cost::STEP + u64::from(lanes.count() * access.size.div_ceil(4)) * cost::ACCESS;
        if matches!(access.order, Order::Release | Order::AcquireRelease) {
            self.fence(&lanes, access.scope);
        }
        if verb == Verb::Read && !self.block.registers.is_clean() {
            self.set_results_of(step, &lanes);
        }
        while !lanes.is_empty() {
            let Some((object, sound)) = self.take_sound(step, site, addresses, access.size, &mut lanes) else {
                continue;
            };
            let transfer = Transfer { step, access, addresses, site, object: &object, lanes: &sound };
            match (object.id, access.kind) {
                (ObjectId::Parameters, _) => {}
                (ObjectId::Frame(depth), AccessKind::Read) => self.load_private(&transfer, depth),
                (ObjectId::Frame(depth), _) => self.store_private(&transfer, depth),
                (_, AccessKind::Read) => self.load(&transfer),
                (_, AccessKind::Write) => self.store(&transfer),
                (_, AccessKind::Atomic(kind)) => self.atomic(&transfer, kind),
            }
        }
    }

    /// Gives a thread's destinations the marks of the words that it loads.
    fn mark_loaded(&mut self, transfer: &Transfer, thread: usize, marks: &[Mark; 8]) {
        let (Transfer { step, access, .. }, base) = (*transfer, base_of(transfer.step));
        let (address, size) = (transfer.addresses[thread] as usize, access.element.min(4));
        self.meter.spent += cost::SINGLE;
        for (nth, word, at) in pieces(access) {
            let mut mark = marks[(address % 4 + at) / 4].field(address + at, size as usize);
            let Some(&destination) = step.instruction.destinations.get(nth).filter(|_| !mark.is_set()) else {
                continue;
            };
            if mark.is_unread() {
                mark = self.trace_read(transfer, thread, at, mark);
            }
            let above =
                u32::from(mark.is_unknown() || (access.signed && mark.bits >> (size * 8 - 1) != 0)).wrapping_neg();
            let column = destination.word(word).column(base);
            self.block.registers.set(column, thread, mark.with_bits(mark.bits | above & !low_bits(size * 8)));
            if destination.bits > 32 && access.element < 8 {
                self.block.registers.set(column + 1, thread, mark.with_bits(above));
            }
        }
    }

    fn trace_read(&mut self, transfer: &Transfer, thread: usize, at: usize, mark: Mark) -> Mark {
        let Transfer { object, site, access, .. } = *transfer;
        if object.space == Space::Local || !self.state.faults.has_room_for_origins() {
            return self.state.faults.trace(mark, Origin::Variable(site));
        }
        let State { global, case, .. } = &mut *self.state;
        let owner = shadow_of(object, global, &mut self.block.shared, case, || Owner::Nothing).owner.clone();
        let offset = (transfer.addresses[thread] - object.bounds.start) as i64
            + (at as u32 / access.element * access.element) as i64;
        let spot = Spot { owner, offset, size: access.element, len: object.bounds.end - object.bounds.start };
        let origin = Origin::Memory(self.act(site, thread), spot);
        self.state.faults.trace(mark, origin)
    }

    fn load_private(&mut self, transfer: &Transfer, depth: usize) {
        let Transfer { access, addresses, lanes, .. } = *transfer;
        let (start, words) = (transfer.object.bounds.start, access.size.div_ceil(4) as usize);
        for thread in lanes.threads() {
            let (frame, first) = (self.block.private.frame(depth), (addresses[thread] - start) as usize / 4);
            if (first..first + words).any(|word| frame.is_marked_for(word, thread)) {
                let marks =
                    std::array::from_fn(|nth| if nth < words { frame.get(first + nth, thread) } else { Mark::SET });
                self.mark_loaded(transfer, thread, &marks);
            }
        }
    }

    fn store_private(&mut self, transfer: &Transfer, depth: usize) {
        let (Transfer { step, access, addresses, lanes, .. }, base) = (*transfer, base_of(transfer.step));
        let (start, size) = (transfer.object.bounds.start, access.element.min(4) as usize);
        let Block { private, registers, .. } = &mut *self.block;
        let (frame, values) = (private.frame(depth), &step.instruction.sources[1..]);
        let first = addresses[lanes.leader()];
        if size == 4 && !any_marked(registers, values, base) && lanes.threads().all(|it| addresses[it] == first) {
            let first = (first - start) as usize / 4;
            return (first..first + access.size as usize / 4).for_each(|word| frame.fill(word, lanes, Mark::SET));
        }
        for thread in lanes.threads() {
            for (nth, word, at) in pieces(access) {
                let offset = (addresses[thread] - start) as usize + at;
                let mark = word_mark(registers, values[nth].word(word), base, thread);
                frame.set(offset / 4, thread, frame.get(offset / 4, thread).with_field(offset, size, mark));
            }
        }
        self.meter.spent += u64::from(lanes.count()) * cost::ACCESS * 2;
    }

    fn load(&mut self, transfer: &Transfer) {
        let Transfer { step, access, addresses, site, object, lanes } = *transfer;
        let is_strong = access.order != Order::Weak;
        let record = Record::new(self.state.timeline.tick(), site, if is_strong { Record::STRONG } else { 0 });
        let Parts { mut pages, detector, .. } = self.parts(object, step.memory(), record, access.size);
        let (is_watched, mut marked) = (detector.is_some(), Lanes::default());
        match detector {
            None if pages.shadow.is_settled() => {}
            None => lanes.threads().for_each(|thread| _ = pages.at(addresses[thread])),
            Some(mut detector) => {
                for (warp, mask) in lanes.warps() {
                    let mut with_marks = 0;
                    for thread in threads_of(warp, mask) {
                        let (page, offset) = pages.at(addresses[thread]);
                        detector.read(page, offset, thread);
                        with_marks |= u32::from(page.is_marked(offset, access.size as usize)) << (thread % 32);
                    }
                    marked.set_warp(warp, with_marks);
                }
            }
        }
        for thread in marked.threads() {
            let marks = self.marks_at(transfer, record, thread);
            self.mark_loaded(transfer, thread, &marks);
        }
        if is_strong {
            self.acquire(transfer, access.order == Order::Relaxed);
        } else if is_watched && self.code.has_atomics {
            self.block.recent_reads.add(site, lanes, addresses);
        }
    }

    /// Of the words that a thread accesses.
    fn marks_at(&mut self, transfer: &Transfer, record: Record, thread: usize) -> [Mark; 8] {
        let Transfer { step, access, object, .. } = *transfer;
        let mut pages = self.parts(object, step.memory(), record, access.size).pages;
        let (page, offset) = pages.at(transfer.addresses[thread]);
        std::array::from_fn(|nth| if nth * 4 < access.size as usize { page.mark(offset + nth * 4) } else { Mark::SET })
    }

    fn acquire(&mut self, transfer: &Transfer, needs_fence: bool) {
        for thread in transfer.lanes.threads() {
            self.block.order.acquire(thread, transfer.addresses[thread] & !3, needs_fence, &mut self.state.timeline);
        }
    }

    fn release(&mut self, transfer: &Transfer, thread: usize) {
        let scope = if transfer.object.space == Space::Shared { Scope::Block } else { transfer.access.scope };
        self.block.order.release(thread, transfer.addresses[thread] & !3, scope, &mut self.state.timeline);
    }

    fn store(&mut self, transfer: &Transfer) {
        let Transfer { step, access, addresses, site, object, lanes } = *transfer;
        let (fenced, base) = (self.block.order.fenced.clone(), base_of(step));
        // A `volatile` array in shared memory of which each lane has its own cell holds data, and not flags.
        let holds_data = || object.space == Space::Shared && fenced.is_empty() && is_spread(lanes, addresses);
        let is_strong = access.order != Order::Weak && !(access.order == Order::Volatile && holds_data());
        let record = Record::new(self.state.timeline.tick(), site, 0);
        let values = &step.instruction.sources[1..];
        let has_marks = any_marked(&self.block.registers, values, base);
        if has_marks {
            self.trace_sources(step, lanes);
        }
        let Parts { mut pages, mut detector, registers } = self.parts(object, step.memory(), record, access.size);
        let (start, piece, mut releasers) = (object.bounds.start, access.element.min(4) as usize, Vec::new());
        let byte = |thread: usize, offset: usize| {
            stored_byte(step, registers, access, thread, offset - (addresses[thread] - start) as usize)
        };
        for thread in lanes.threads() {
            let (page, offset) = pages.at(addresses[thread]);
            let is_same = |page: &Page, first: usize, earlier: Record| {
                // Memory does not yet hold what other lanes of this instruction store.
                let old = |at| {
                    if earlier.time() == record.time() {
                        byte(earlier.thread(), at)
                    } else {
                        held_byte(step, page, start, at)
                    }
                };
                (first..first + (1 << page.shift)).all(|at| may_be_equal(old(at), byte(thread, at)))
            };
            match &mut detector {
                // A lock is often freed with a fence and a plain store.
                Some(it) if is_strong || (fenced.contains(thread) && it.is_flag(page, offset)) => {
                    it.record = record.with(Record::STRONG | scope_flag(access));
                    it.atomic(page, offset, thread);
                    it.record = record;
                    releasers.push(thread);
                }
                Some(detector) => detector.write(page, offset, thread, &is_same),
                None if is_strong => releasers.push(thread),
                None => continue,
            }
            if has_marks || page.has_marks() {
                for (nth, word, at) in pieces(access) {
                    let mark =
                        if has_marks { word_mark(registers, values[nth].word(word), base, thread) } else { Mark::SET };
                    page.set_mark(offset + at, page.mark(offset + at).with_field(offset + at, piece, mark));
                }
            }
        }
        releasers.into_iter().for_each(|thread| self.release(transfer, thread));
        self.meter.spent += u64::from(lanes.count()) * if has_marks { cost::SINGLE } else { cost::ACCESS };
    }

    fn atomic(&mut self, transfer: &Transfer, kind: AtomicKind) {
        let Transfer { step, access, addresses, site, object, lanes } = *transfer;
        let observes = self.code.is_result_used(step.stack[step.stack.len() - 1].function, step.id);
        let flags = Record::STRONG | scope_flag(access) | if observes { Record::OBSERVES } else { 0 };
        let record = Record::new(self.state.timeline.tick(), site, flags);
        if !matches!(kind, AtomicKind::Add | AtomicKind::Increment | AtomicKind::Decrement) {
            self.block.recent_reads.find_guesses(lanes, addresses, &mut self.state.faults.guesses);
        }
        let has_marked_operands = any_marked(&self.block.registers, &step.instruction.sources[1..], base_of(step));
        if has_marked_operands {
            self.trace_sources(step, lanes);
        }
        for thread in lanes.threads() {
            let Parts { mut pages, detector, .. } = self.parts(object, step.memory(), record, access.size);
            let (page, offset) = pages.at(addresses[thread]);
            if let Some(mut detector) = detector {
                detector.atomic(page, offset, thread);
                if has_marked_operands || page.is_marked(offset, access.size as usize) {
                    self.update_marks(transfer, record, kind, thread);
                } else if !self.block.registers.is_clean() {
                    self.set_results_of(step, &only(thread));
                }
            }
            if observes {
                self.block.order.acquire(thread, addresses[thread] & !3, false, &mut self.state.timeline);
            }
            self.release(transfer, thread);
        }
        self.meter.spent += u64::from(lanes.count()) * cost::SINGLE;
    }

    /// The marks that an atomic operation leaves in memory and in its result.
    fn update_marks(&mut self, transfer: &Transfer, record: Record, kind: AtomicKind, thread: usize) {
        let (Transfer { step, access, object, .. }, base) = (*transfer, base_of(transfer.step));
        let (operands, size) = (&step.instruction.sources[1..], access.element.min(4) as usize);
        let (mut old, address) = (self.marks_at(transfer, record, thread), transfer.addresses[thread] as usize);
        let mut new = old;
        for (nth, word, at) in pieces(access) {
            let (place, operand) = ((address % 4 + at) / 4, operands[nth].word(word));
            let mut before = old[place].field(address + at, size);
            if before.is_unread() {
                before = self.trace_read(transfer, thread, at, before);
                old[place] = old[place].with_field(address + at, size, before);
            }
            let mut given = word_mark(&self.block.registers, operand, base, thread);
            if kind == AtomicKind::CompareAndSwap {
                given = given.or(word_mark(&self.block.registers, operands[1].word(word), base, thread));
            }
            let (both, value) = (before.or(given), step.value(operand, thread) as u32);
            let after = match kind {
                AtomicKind::Exchange => given,
                AtomicKind::And => both.with_bits(before.bits & value | given.bits),
                AtomicKind::Or => both.with_bits(before.bits & !value | given.bits),
                _ if kind == AtomicKind::Xor || both.is_set() => both,
                _ => both.with_bits(u32::MAX),
            };
            new[place] = new[place].with_field(address + at, size, after);
        }
        self.set_results_of(step, &only(thread));
        self.mark_loaded(transfer, thread, &old);
        let mut pages = self.parts(object, step.memory(), record, access.size).pages;
        let (page, offset) = pages.at(address as u64);
        (0..access.size.div_ceil(4) as usize).for_each(|nth| page.set_mark(offset + nth * 4, new[nth]));
    }

    /// One thread's read or write of a texel that lies in its image.
    pub fn texel(&mut self, step: &Step, thread: usize, handle: u64, address: u64, size: u32, writes: bool) {
        let Some(object) = step.object_at(address).filter(|_| !self.block.unjudged.contains(thread)) else { return };
        let site = self.site(step, if writes { Verb::Write } else { Verb::Read });
        let record = Record::new(self.state.timeline.tick(), site, 0);
        let piece = 1 << (size | 4).trailing_zeros();
        let Parts { mut pages, mut detector, .. } = self.parts(&object, step.memory(), record, piece);
        let mut mark = Mark::SET;
        for address in (address..address + u64::from(size)).step_by(piece as usize) {
            let (page, offset) = pages.at(address);
            let Some(detector) = &mut detector else { continue };
            if writes {
                // The bytes of the texel are not known here, so any two writes may be equal.
                detector.write(page, offset, thread, &|_, _, _| true);
                page.set_mark(offset, page.mark(offset).with_field(offset, piece as usize, Mark::SET));
            } else {
                detector.read(page, offset, thread);
                mark = mark.or(page.mark(offset).field(offset, piece as usize));
            }
        }
        self.meter.spent += 2 * cost::SINGLE;
        // A filter may give an unset texel no weight.
        let is_filtered = step.memory().image(handle).is_some_and(|image| image.sampler.linear);
        if mark.is_unread() && !is_filtered {
            let (offset, len) = ((address - object.bounds.start) as i64, object.bounds.end - object.bounds.start);
            let origin = Origin::Memory(self.act(site, thread), Spot { owner: self.owner(&object), offset, size, len });
            mark = self.state.faults.trace(Mark::BLANK, origin);
        }
        if mark.is_unknown() || (!mark.is_set() && !is_filtered) {
            for word in step.instruction.destinations.iter().flat_map(|it| it.each_word()) {
                self.block.registers.set(step.column(word), thread, mark);
            }
        }
    }
}

fn scope_flag(access: &Access) -> u32 {
    if access.scope == Scope::Block { Record::BLOCK_SCOPE } else { 0 }
}

/// The sound accesses of one instruction to one object.
#[derive(Clone, Copy)]
struct Transfer<'a> {
    step: &'a Step<'a>,
    access: &'a Access,
    addresses: &'a [u64],
    site: SiteId,
    object: &'a Object<'a>,
    lanes: &'a Lanes,
}
