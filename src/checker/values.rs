//! Follows marks through registers, and reports an unset value that decides a branch or an address.

use super::bits::{Source, unset_result};
use super::code::{Region, is_load};
use super::faults::{Fault, Origin, Use};
use super::marks::{Columns, Mark, insert, low_bits, threads_of};
use super::sampling::cost;
use super::sites::Verb;
use super::watcher::{Shortfall, Watcher};
use crate::ptx::{Arrival, Control, Flow, Frame, Lanes, Operand, Row, Step, WarpKind};
use std::rc::Rc;

/// Threads that branched on a marked value, into code that only computes. Such a branch is like a select: where the
/// paths join, all that they might have written takes the mark.
pub struct Sway {
    region: Rc<Region>,
    depth: usize,
    lanes: Lanes,
    mark: Mark,
}

/// The threads for which some operands are marked.
#[derive(Default)]
struct Doubts {
    unknown: Lanes,
    unset: Lanes,
    /// Of the first unset thread.
    mark: Option<Mark>,
}

fn words(operands: &[Operand]) -> impl Iterator<Item = Operand> {
    operands.iter().flat_map(|operand| operand.each_word())
}

/// The mark of one word of an operand, without the bits that a narrow one does not have.
pub fn word_mark(registers: &Columns, word: Operand, base: u32, thread: usize) -> Mark {
    let mark = registers.get(word.column(base), thread);
    mark.with_bits(mark.bits & low_bits(word.bits))
}

fn joint_mark(registers: &Columns, operands: &[Operand], base: u32, thread: usize) -> Mark {
    words(operands).fold(Mark::SET, |all, word| all.or(word_mark(registers, word, base, thread)))
}

fn joint_masks(registers: &Columns, operands: &[Operand], base: u32, warp: usize) -> (u32, u32) {
    let masks = words(operands).map(|word| registers.masks(word.column(base), warp));
    masks.fold((0, 0), |all, (unknown, unset)| (all.0 | unknown, all.1 | unset))
}

#[inline(always)]
pub fn any_marked(registers: &Columns, operands: &[Operand], base: u32) -> bool {
    operands.iter().any(|it| (0..it.words() as usize).any(|nth| registers.is_marked(it.column(base) + nth)))
}

#[inline(always)]
pub fn base_of(step: &Step) -> u32 {
    step.stack[step.stack.len() - 1].base
}

fn intersection(a: &Lanes, b: &Lanes) -> Lanes {
    let mut both = Lanes::default();
    a.warps().for_each(|(warp, mask)| both.set_warp(warp, mask & b.warp(warp)));
    both
}

impl Watcher<'_, '_> {
    /// Readies the frame at `depth`, whose function some threads enter.
    pub fn enter_frame(&mut self, frame: Frame, depth: usize, lanes: &Lanes) {
        let columns = self.code.read_before_written(frame.function);
        columns.iter().for_each(|column| self.block.registers.fill(frame.base as usize + column, lanes, Mark::BLANK));
        let words = self.code.kernel.functions[frame.function as usize].local.len().div_ceil(4);
        self.block.private.enter(depth, words, lanes);
        self.meter.spent += ((columns.len() + words) * lanes.warps().count()) as u64 * cost::ACCESS;
    }

    pub fn copy_columns(&mut self, copies: &[(usize, usize)], lanes: &Lanes) {
        for &(from, to) in copies {
            self.meter.spent += cost::STEP / 2 + self.block.registers.copy(from, to, lanes) * cost::ACCESS;
            self.block.private.copy_pointer(from, to, lanes);
        }
    }

    #[inline(always)]
    pub fn follow_values(&mut self, step: &Step) {
        if std::mem::take(&mut self.block.is_new) {
            self.enter_frame(step.stack[0], 0, step.live);
        }
        if self.code.has_neighbours_in_frames {
            self.block.private.follow_pointers(step);
        }
        if !self.block.unjudged.is_empty() {
            self.block.unjudged = Lanes::default();
        }
        if !self.block.sways.is_empty() {
            self.join_sways(step);
        }
        if !self.block.registers.is_clean() {
            self.follow_marks(step);
        }
    }

    fn follow_marks(&mut self, step: &Step) {
        let (instruction, base) = (step.instruction, base_of(step));
        let guard = instruction.guard.map(|guard| guard.predicate);
        let guard_doubts = self.doubts(step, guard.as_slice(), step.reached);
        let sources = &instruction.sources[..];
        match instruction.flow {
            Flow::Memory => self.follow_address(step),
            Flow::Branch => self.decide(step, sources),
            Flow::Call if instruction.control() == Control::Call(None) => {
                self.decide(step, &sources[sources.len() - 1..]);
            }
            Flow::Call => {}
            Flow::Collective => self.decide(step, &sources[..1]),
            Flow::Copy => {
                let (from, to) = (sources[0].column(base), instruction.destinations[0].column(base));
                for nth in 0..sources[0].words() as usize {
                    self.meter.spent += self.block.registers.copy(from + nth, to + nth, step.lanes) * cost::ACCESS;
                }
            }
            _ if !any_marked(&self.block.registers, sources, base) => self.set_results_of(step, step.lanes),
            Flow::Effect => self.follow_effect(step),
            _ => self.compute_marks(step),
        }
        let Some(doubts) = guard_doubts else { return };
        if matches!(instruction.flow, Flow::Memory | Flow::Branch | Flow::Call | Flow::Collective | Flow::Effect) {
            self.branch_on(step, doubts);
        } else {
            self.taint_results(step, &doubts);
        }
    }

    #[inline(always)]
    pub fn set_results_of(&mut self, step: &Step, lanes: &Lanes) {
        for word in words(&step.instruction.destinations) {
            self.block.registers.fill(word.column(base_of(step)), lanes, Mark::SET);
        }
    }

    /// Gives the marks of the values that are stored an origin, so that in memory they differ from unwritten words.
    pub fn trace_sources(&mut self, step: &Step, lanes: &Lanes) {
        for column in words(&step.instruction.sources[1..]).map(|word| word.column(base_of(step))) {
            for (warp, mask) in lanes.warps() {
                for thread in threads_of(warp, mask & self.block.registers.masks(column, warp).1) {
                    let mark = self.traced(step, self.block.registers.get(column, thread));
                    self.block.registers.set(column, thread, mark);
                }
            }
        }
    }

    fn taint_results(&mut self, step: &Step, doubts: &Doubts) {
        for column in words(&step.instruction.destinations).map(|word| word.column(base_of(step))) {
            doubts.mark.inspect(|&mark| self.block.registers.fill(column, &doubts.unset, mark));
            self.block.registers.fill(column, &doubts.unknown, Mark::UNKNOWN);
        }
    }

    /// Gives a mark an origin at this step, if it has none.
    fn traced(&mut self, step: &Step, mark: Mark) -> Mark {
        if !mark.is_unread() {
            return mark;
        }
        let site = self.site(step, Verb::Other);
        self.state.faults.trace(mark, Origin::Variable(site))
    }

    #[inline(always)]
    fn doubts(&mut self, step: &Step, operands: &[Operand], lanes: &Lanes) -> Option<Doubts> {
        any_marked(&self.block.registers, operands, base_of(step)).then(|| self.find_doubts(step, operands, lanes))?
    }

    fn find_doubts(&mut self, step: &Step, operands: &[Operand], lanes: &Lanes) -> Option<Doubts> {
        let (registers, base, mut doubts) = (&self.block.registers, base_of(step), Doubts::default());
        for (warp, mask) in lanes.warps() {
            let (unknown, unset) = joint_masks(registers, operands, base, warp);
            doubts.unknown.set_warp(warp, mask & unknown);
            for thread in threads_of(warp, mask & unset & !unknown) {
                let mark = joint_mark(registers, operands, base, thread);
                if !mark.is_set() {
                    insert(&mut doubts.unset, thread);
                    doubts.mark.get_or_insert(mark.with_bits(u32::MAX));
                }
            }
        }
        self.meter.spent += u64::from(doubts.unset.count()) * cost::SINGLE;
        doubts.mark = doubts.mark.map(|mark| self.traced(step, mark));
        (doubts.mark.is_some() || !doubts.unknown.is_empty()).then_some(doubts)
    }

    fn compute_marks(&mut self, step: &Step) {
        let (instruction, base) = (step.instruction, base_of(step));
        let columns = || words(&instruction.destinations).map(|word| word.column(base));
        for (warp, mask) in step.lanes.warps() {
            let (unknown, unset) = joint_masks(&self.block.registers, &instruction.sources, base, warp);
            threads_of(warp, mask & unset & !unknown).for_each(|thread| self.compute_bits(step, thread));
            for column in columns() {
                self.block.registers.fill_warp(column, warp, mask & !(unknown | unset), Mark::SET);
                self.block.registers.fill_warp(column, warp, mask & unknown, Mark::UNKNOWN);
            }
            self.meter.spent += cost::SINGLE / 2;
        }
    }

    fn compute_bits(&mut self, step: &Step, thread: usize) {
        let (instruction, base, registers) = (step.instruction, base_of(step), &self.block.registers);
        let mut sources = [Source::default(); 4];
        for (source, &operand) in sources.iter_mut().zip(&instruction.sources) {
            let bits = operand.each_word().take(2).map(|word| word_mark(registers, word, base, thread).bits);
            let unset = bits.zip([0, 32]).fold(0, |all, (bits, shift)| all | u64::from(bits) << shift);
            *source = Source { value: step.value(operand, thread), unset };
        }
        let cause = joint_mark(registers, &instruction.sources, base, thread);
        let is_simple = instruction.destinations.len() == 1 && instruction.destinations[0].bits <= 64;
        let unset = match is_simple {
            _ if cause.is_set() => 0,
            true if instruction.sources.len() <= 4 => unset_result(instruction, sources),
            _ => u64::MAX,
        };
        // Moving a field about is not yet a use of it.
        let only_moves = matches!(instruction.flow, Flow::Insert { .. } | Flow::Extract { .. });
        let cause = if unset == 0 || only_moves { cause } else { self.traced(step, cause) };
        for (word, shift) in words(&instruction.destinations).zip([0, 32].into_iter().cycle()) {
            let mark = cause.with_bits((unset >> shift) as u32 & low_bits(word.bits));
            self.block.registers.set(word.column(base), thread, mark);
        }
        self.meter.spent += cost::SINGLE;
    }

    /// A texture read or the like gives marked results for marked sources. Other effects cannot be followed.
    fn follow_effect(&mut self, step: &Step) {
        let doubts = self.doubts(step, &step.instruction.sources, step.lanes);
        self.set_results_of(step, step.lanes);
        let Some(doubts) = doubts else { return };
        if step.instruction.destinations.is_empty() || step.instruction.opcode.starts_with("mbarrier") {
            if !doubts.unknown.is_empty() {
                self.drop_block(Shortfall::Unknown);
            }
            return;
        }
        self.taint_results(step, &doubts);
        self.block.unjudged.add(&doubts.unknown);
        self.block.unjudged.add(&doubts.unset);
    }

    fn follow_address(&mut self, step: &Step) {
        let Some(mut doubts) = self.doubts(step, &step.instruction.sources[..1], step.lanes) else { return };
        let all = [doubts.unknown.clone(), doubts.unset.clone()];
        if is_load(step.instruction) {
            self.taint_results(step, &doubts);
        }
        self.leave_out_swayed(&mut doubts);
        all.iter().for_each(|lanes| self.block.unjudged.add(lanes));
        if !doubts.unknown.is_empty() {
            self.shortfall.get_or_insert(Shortfall::Unknown);
            if !is_load(step.instruction) {
                return self.drop_block(Shortfall::Unknown);
            }
        }
        let site = self.site(step, Verb::Other);
        // A math function looks its argument up in a table, and its result may yet be dropped.
        if doubts.unset.is_empty() || (is_load(step.instruction) && self.state.sites.is_in_library(site)) {
            return;
        }
        self.report_use(&doubts, Use::Address(self.act(site, doubts.unset.leader())));
        if !is_load(step.instruction) {
            self.drop_block(Shortfall::Finding);
        }
    }

    fn decide(&mut self, step: &Step, operands: &[Operand]) {
        if let Some(doubts) = self.doubts(step, operands, step.lanes) {
            self.branch_on(step, doubts);
        }
    }

    /// Threads that are already swayed need no second sway, unless the first is only by an unset value.
    fn leave_out_swayed(&mut self, doubts: &mut Doubts) {
        for sway in &mut self.block.sways {
            if !intersection(&sway.lanes, &doubts.unknown).is_empty() {
                sway.mark = Mark::UNKNOWN;
                self.shortfall.get_or_insert(Shortfall::Unknown);
            }
            doubts.unknown.remove(&sway.lanes);
            doubts.unset.remove(&sway.lanes);
        }
    }

    fn branch_on(&mut self, step: &Step, mut doubts: Doubts) {
        self.leave_out_swayed(&mut doubts);
        let region =
            matches!(step.instruction.control(), Control::Jump(_)).then(|| self.code.region(step.id)).flatten();
        if let Some(region) = region {
            for (lanes, mark) in [(doubts.unknown, Some(Mark::UNKNOWN)), (doubts.unset, doubts.mark)] {
                let sway = |mark| Sway { region: region.clone(), depth: step.stack.len(), lanes: lanes.clone(), mark };
                self.block.sways.extend(mark.filter(|_| !lanes.is_empty()).map(sway));
            }
        } else if !doubts.unknown.is_empty() {
            self.drop_block(Shortfall::Unknown);
        } else if !doubts.unset.is_empty() {
            let site = self.site(step, Verb::Other);
            if !self.state.sites.is_in_library(site) {
                self.report_use(&doubts, Use::Branch(self.act(site, doubts.unset.leader())));
            }
        }
    }

    fn report_use(&mut self, doubts: &Doubts, used: Use) {
        let Some(origin) = doubts.mark.and_then(Mark::origin) else { return };
        let origin = self.state.faults.origin(origin).clone();
        self.state.faults.add([origin.site(); 2], u64::MAX, || Fault::Unset { origin, used });
    }

    fn join_sways(&mut self, step: &Step) {
        let block = &mut *self.block;
        for sway in &mut block.sways {
            if (sway.region.join, sway.depth) == (step.id, step.stack.len()) {
                let arrived = intersection(&sway.lanes, step.reached);
                sway.lanes.remove(&arrived);
                for column in sway.region.written.iter().map(|column| base_of(step) as usize + column) {
                    for (warp, mask) in arrived.warps() {
                        let (unknown, _) = block.registers.masks(column, warp);
                        block.registers.fill_warp(column, warp, mask & !unknown, sway.mark);
                        self.meter.spent += cost::ACCESS * 4;
                    }
                }
            }
            if sway.mark.is_unknown() && step.instruction.flow == Flow::Memory {
                block.unjudged.add(&sway.lanes);
            }
        }
        block.sways.retain(|sway| !sway.lanes.is_empty());
    }

    /// The results of `bar.red` depend on every thread's vote.
    pub fn pool_votes(&mut self, arrivals: &[Arrival]) {
        let (kernel, registers) = (&self.code.kernel, &mut self.block.registers);
        let mut pooled = Mark::SET;
        for arrival in arrivals {
            let (vote, base) = (kernel.code[arrival.id as usize].sources.get(2..).unwrap_or_default(), arrival.base());
            if any_marked(registers, vote, base) {
                pooled = arrival.lanes.threads().fold(pooled, |all, it| all.or(joint_mark(registers, vote, base, it)));
            }
        }
        let pooled = if pooled.is_set() { pooled } else { pooled.with_bits(u32::MAX) };
        for arrival in arrivals {
            for word in words(&kernel.code[arrival.id as usize].destinations) {
                registers.fill(word.column(arrival.base()), &arrival.lanes, pooled);
            }
        }
    }

    /// Gives the results of a warp operation their marks. `from` has the lane that each lane of a shuffle reads.
    pub fn exchange_marks(&mut self, kind: WarpKind, warp: usize, present: u32, sites: &[Arrival], from: Option<&Row>) {
        let (kernel, registers) = (self.code.kernel.clone(), &self.block.registers);
        let instruction = |site: &Arrival| &kernel.code[site.id as usize];
        let reads_absent =
            from.is_some_and(|from| crate::ptx::lanes_of(present).any(|lane| present >> from[lane] & 1 == 0));
        let has_marks = sites.iter().any(|site| any_marked(registers, &instruction(site).sources, site.base()));
        let marks = (reads_absent || has_marks).then(|| self.exchanged(kind, present, sites, from));
        for site in sites {
            for (nth, word) in words(&instruction(site).destinations).enumerate() {
                let (column, mask) = (word.column(site.base()), site.lanes.warp(warp));
                self.block.registers.fill_warp(column, warp, mask, Mark::SET);
                // The second result of a shuffle only tells whether the lane is in range.
                let Some(marks) = marks.filter(|_| kind != WarpKind::Shuffle || nth == 0) else { continue };
                threads_of(warp, mask).for_each(|thread| self.block.registers.set(column, thread, marks[thread % 32]));
            }
        }
    }

    fn exchanged(&mut self, kind: WarpKind, present: u32, sites: &[Arrival], from: Option<&Row>) -> [Mark; 32] {
        self.meter.spent += 16 * cost::SINGLE;
        let (kernel, registers) = (&self.code.kernel, &self.block.registers);
        // What each lane gives, and what picks the lane that it reads.
        let (mut given, mut picks) = ([Mark::SET; 32], [Mark::SET; 32]);
        for site in sites {
            let sources = &kernel.code[site.id as usize].sources[1..];
            let (values, pickers) = sources.split_at(if from.is_some() { 1 } else { sources.len() });
            for thread in site.lanes.threads() {
                given[thread % 32] = joint_mark(registers, values, site.base(), thread);
                picks[thread % 32] = joint_mark(registers, pickers, site.base(), thread);
            }
        }
        let whole = |mark: Mark| if mark.is_set() { mark } else { mark.with_bits(u32::MAX) };
        let pooled = given.into_iter().fold(Mark::SET, Mark::or);
        match from {
            Some(from) => {
                let site = self.state.sites.number(kernel, sites[0].id, &sites[0].stack, Verb::Other);
                let absent = self.state.faults.trace(Mark::BLANK, Origin::Shuffle(site));
                let of_lane = |lane: u32| if present >> lane & 1 == 1 { given[lane as usize % 32] } else { absent };
                std::array::from_fn(|lane| of_lane(from[lane]).or(whole(picks[lane])))
            }
            // Which elements of a matrix are unset is not followed, so none counts as such.
            None if kind == WarpKind::Matrix && !pooled.is_unknown() => [Mark::SET; 32],
            None if kernel.code[sites[0].id as usize].opcode.contains("ballot") => {
                [pooled.with_bits((0..32).fold(0, |bits, lane| bits | (given[lane].bits & 1) << lane)); 32]
            }
            None => [whole(pooled); 32],
        }
    }
}
