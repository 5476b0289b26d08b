//! Decides which threads of a block run next, and runs them: branches, calls and exits.
//!
//! Threads at one instruction with one call stack form a group. The group that is furthest behind runs first, so
//! threads that diverged meet again where their paths join. A group that loops without progress steps aside.

use super::block::{Block, Trouble};
use super::lanes::{Active, Lanes};
use crate::ptx::address::{self, WINDOW_SLOTS};
use crate::ptx::error::{FaultKind, Wait};
use crate::ptx::kernel::{Action, Frame, Instruction, Operand};
use crate::ptx::observer::{Arrival, Course, Event};
use std::cmp::Ordering;
use std::hash::Hash;
use std::rc::Rc;
use xxhash_rust::xxh3::Xxh3;

pub type Group = Arrival;

/// The most memory that one block's registers, or its local memory, may take.
const MAX_STACK_BYTES: usize = 1 << 30;

/// How many thread-instructions run between looks at the clock and the budget.
const PULSE: u64 = 1 << 18;

fn progress(a: &Group, b: &Group) -> Ordering {
    if Rc::ptr_eq(&a.stack, &b.stack) {
        return a.id.cmp(&b.id);
    }
    // The function is part of the path, since one indirect call may enter several.
    fn path(group: &Group) -> impl Iterator<Item = (u32, u32)> {
        group.stack.iter().map(|frame| (frame.call, frame.function)).chain([(group.id, 0)])
    }
    path(a).cmp(path(b))
}

/// Watches the loops of a block, to tell when one waits for another thread.
#[derive(Default)]
pub struct Patience {
    /// Counts the writes that other threads could see.
    pub changes: u64,
    /// A digest of the addresses that this turn of a loop has polled, or 0.
    polls: u64,
    /// `polls` and `changes` at the turn before.
    last_turn: (u64, u64),
    spent: u32,
    /// Whether a group polled since the block last paused.
    pub(super) waited: bool,
}

impl Patience {
    const FULL: u32 = 1 << 16;

    pub fn polled(&mut self, address: u64) {
        self.polls = (self.polls.rotate_left(7) ^ address) | 1 << 63;
    }

    /// Called at a backward jump. A turn that polls the same addresses as the last, and changes nothing, yields at
    /// once. Any other loop yields in the end too, since it may be waiting in a way that is harder to see.
    fn runs_out(&mut self) -> bool {
        let turn = (std::mem::take(&mut self.polls), self.changes);
        let is_repeat = std::mem::replace(&mut self.last_turn, turn) == turn;
        self.spent += match (turn.0, is_repeat) {
            (0, _) => 1,
            (_, false) => 16,
            (_, true) => Self::FULL,
        };
        let runs_out = self.spent >= Self::FULL;
        if runs_out {
            self.spent = 0;
            self.waited |= turn.0 != 0;
        }
        runs_out
    }
}

/// What an instruction did with the threads that ran it.
enum Next {
    Continue,
    /// They go on elsewhere.
    Moved,
    /// They wait, have exited, or are in the ready list.
    Gone,
}

impl Block<'_> {
    /// Runs until the block ends, which gives true, or until it should let other blocks run.
    pub(super) fn run(&mut self) -> Result<bool, Trouble> {
        let mut rounds = 0;
        loop {
            let changes = self.patience.changes;
            while let Some(group) = self.ready.pop() {
                self.run_group(group)?;
            }
            if self.live.is_empty() {
                return Ok(true);
            }
            if self.yielded.is_empty() {
                self.break_deadlock()?;
                continue;
            }
            for group in std::mem::take(&mut self.yielded) {
                self.make_ready(group);
            }
            rounds += 1;
            if self.patience.changes == changes || rounds == 16 {
                return self.pulse().map(|()| false);
            }
        }
    }

    pub(super) fn make_ready(&mut self, group: Group) {
        match self.ready.binary_search_by(|other| progress(&group, other)) {
            Ok(same) => self.ready[same].lanes.add(&group.lanes),
            Err(place) => self.ready.insert(place, group),
        }
    }

    fn enter(&mut self, group: &Group) {
        if !Rc::ptr_eq(&self.stack, &group.stack) {
            self.stack = group.stack.clone();
        }
        (self.id, self.registers.base) = (group.id, group.base());
    }

    /// Runs a group until it splits, waits, or is no longer the furthest behind.
    fn run_group(&mut self, mut group: Group) -> Result<(), Trouble> {
        let code = &self.world.kernel.code;
        let (count, whole) = (u64::from(group.lanes.count()), group.lanes == self.live);
        self.enter(&group);
        if self.watch.is_some() {
            self.reached = group.lanes.clone();
        }
        loop {
            let instruction = &code[group.id as usize];
            self.id = group.id;
            self.executed += count;
            let passed;
            let active = match instruction.guard {
                None => Some(Active { lanes: &group.lanes, whole: whole | instruction.needs_no_mask }),
                Some(guard) if self.registers.is_uniform(guard.predicate) => {
                    let holds = self.registers.get(guard.predicate, 0) != u64::from(guard.negated);
                    holds.then_some(Active { lanes: &group.lanes, whole })
                }
                Some(guard) => {
                    passed = self.registers.passing(guard, &group.lanes);
                    (!passed.is_empty()).then(|| Active { lanes: &passed, whole: whole && passed == group.lanes })
                }
            };
            if let Some(watch) = self.watch {
                let none = Lanes::default();
                let lanes = active.map_or(&none, |active| active.lanes);
                let mut course = Course::Continue;
                watch.with(&mut |observer| course = observer.step(&self.step(lanes)));
                if course != Course::Continue {
                    return self.leave(course);
                }
            }
            let mut target = group.id + 1;
            match active.map_or(Ok(Next::Continue), |active| self.execute(instruction, active, &mut target))? {
                Next::Continue => {
                    group.id = target;
                    if self.ready.last().is_none_or(|other| other.id != target) {
                        continue;
                    }
                }
                next => {
                    let lanes = active.map_or(&group.lanes, |active| active.lanes);
                    let is_split = !std::ptr::eq(lanes, &group.lanes) && *lanes != group.lanes;
                    if is_split {
                        let mut rest = Group { id: group.id + 1, ..group.clone() };
                        rest.lanes.remove(lanes);
                        self.make_ready(rest);
                        group.lanes = lanes.clone();
                    }
                    if matches!(next, Next::Gone) {
                        return Ok(());
                    }
                    let is_loop = matches!(instruction.action, Action::Jump(_)) && target <= group.id;
                    if !Rc::ptr_eq(&group.stack, &self.stack) {
                        group.stack = self.stack.clone();
                        self.registers.base = group.base();
                    }
                    group.id = target;
                    self.pulse()?;
                    if is_loop && self.patience.runs_out() {
                        self.yielded.push(group);
                        return Ok(());
                    }
                    if !is_split && self.ready.last().is_none_or(|other| progress(&group, other).is_lt()) {
                        continue;
                    }
                }
            }
            self.make_ready(group);
            return Ok(());
        }
    }

    /// Forgets all threads of the block, at an observer's wish.
    #[cold]
    fn leave(&mut self, course: Course) -> Result<(), Trouble> {
        self.live = Lanes::default();
        self.ready.clear();
        self.yielded.clear();
        self.warp_waiters.clear();
        if course == Course::EndLaunch { Err(Trouble::new(0, FaultKind::Cancelled)) } else { Ok(()) }
    }

    #[inline(always)]
    fn execute(&mut self, instruction: &Instruction, active: Active, target: &mut u32) -> Result<Next, Trouble> {
        self.inexact |= instruction.inexact;
        let waits = |go_on| if go_on { Next::Continue } else { Next::Gone };
        Ok(match &instruction.action {
            Action::Compute(compute) => {
                compute(&mut self.registers, instruction, active);
                Next::Continue
            }
            Action::Effect(effect) => effect(self, instruction, active).map(|()| Next::Continue)?,
            Action::Jump(to) => {
                *target = *to;
                Next::Moved
            }
            Action::JumpTable(targets) => self.jump_by_table(targets, instruction.sources[0], active.lanes)?,
            Action::Call(Some(function)) => {
                *target = self.call(*function, &instruction.sources, active)?;
                Next::Moved
            }
            Action::Call(None) => self.call_by_pointer(instruction, active.lanes)?,
            Action::Return => {
                *target = self.return_from_call(active);
                Next::Moved
            }
            Action::Exit => {
                self.exit(active.lanes);
                Next::Gone
            }
            Action::Barrier { .. } => waits(self.arrive(instruction, active.lanes)?),
            Action::Warp(..) => waits(self.join_warps(instruction, active)),
        })
    }

    /// These threads at the running instruction.
    pub(super) fn here(&self, lanes: Lanes) -> Group {
        Group { id: self.id, stack: self.stack.clone(), lanes }
    }

    fn jump_by_table(&mut self, targets: &[u32], index: Operand, lanes: &Lanes) -> Result<Next, Trouble> {
        for (nth, lanes) in self.registers.partition(index, lanes) {
            let beyond =
                || Trouble::new(lanes.leader(), FaultKind::Illegal(format!("a jump table has no target {nth}")));
            let id = *targets.get(nth as usize).ok_or_else(beyond)?;
            let group = Group { id, ..self.here(lanes) };
            if id <= self.id && self.patience.runs_out() { self.yielded.push(group) } else { self.make_ready(group) }
        }
        Ok(Next::Gone)
    }

    pub(super) fn reserve_frame(&mut self, frame: Frame, depth: usize) -> Result<(), Trouble> {
        let functions = &self.world.kernel.functions;
        let function = &functions[frame.function as usize];
        let columns = (frame.base + function.columns) as usize;
        let local_bytes = function.local.len() * (depth + 1) * self.world.threads;
        if depth >= WINDOW_SLOTS || self.registers.bytes_for(columns).max(local_bytes) > MAX_STACK_BYTES {
            return Err(Trouble::new(0, FaultKind::StackOverflow));
        }
        self.registers.reserve(columns);
        self.spaces.reserve_frame(depth, function.local.len() as u32);
        Ok(())
    }

    /// Pushes a frame on the running stack, and returns the function's first instruction.
    fn call(&mut self, function: u32, arguments: &[Operand], active: Active) -> Result<u32, Trouble> {
        let (functions, caller) = (&self.world.kernel.functions, self.stack[self.stack.len() - 1]);
        let (callee, base) = (&functions[function as usize], caller.base + functions[caller.function as usize].columns);
        let frame = Frame { function, call: self.id, base };
        self.reserve_frame(frame, self.stack.len())?;
        let parameters = ((base + callee.result_words) as usize..).take(callee.parameter_words as usize);
        let copies = arguments.iter().map(|argument| argument.column(caller.base)).zip(parameters);
        if self.watch.is_some() {
            let (columns, copies) = (base as usize..(base + callee.columns) as usize, Vec::from_iter(copies.clone()));
            self.tell(active.lanes, &Event::Call { frame, columns, copies: &copies });
        }
        copies.for_each(|(from, to)| self.registers.copy(from, to, active));
        self.stack = Rc::new([&self.stack[..], &[frame]].concat());
        Ok(callee.code.start)
    }

    fn call_by_pointer(&mut self, instruction: &Instruction, lanes: &Lanes) -> Result<Next, Trouble> {
        let (arguments, pointer) = instruction.sources.split_at(instruction.sources.len() - 1);
        for (address, lanes) in self.registers.partition(pointer[0], lanes) {
            let mut functions = self.world.kernel.functions.iter();
            let Some(function) =
                functions.position(|it| address::of_function(it.symbol) == address).filter(|&it| it > 0)
            else {
                let message = format!("a call through {address:#x}, which is the address of no function");
                return Err(Trouble::new(lanes.leader(), FaultKind::Illegal(message)));
            };
            let caller = self.stack.clone();
            let id = self.call(function as u32, arguments, Active { lanes: &lanes, whole: false })?;
            let stack = std::mem::replace(&mut self.stack, caller);
            self.make_ready(Group { id, stack, lanes });
        }
        Ok(Next::Gone)
    }

    fn return_from_call(&mut self, active: Active) -> u32 {
        let (kernel, callers) = (self.world.kernel, self.stack[..self.stack.len() - 1].to_vec());
        let (frame, caller) = (self.stack[callers.len()], callers[callers.len() - 1]);
        let results = (frame.base as usize..).take(kernel.functions[frame.function as usize].result_words as usize);
        let copies = results.zip(kernel.code[frame.call as usize].destinations.iter().map(|it| it.column(caller.base)));
        if self.watch.is_some() {
            self.tell(active.lanes, &Event::Return { copies: &Vec::from_iter(copies.clone()) });
        }
        copies.for_each(|(from, to)| self.registers.copy(from, to, active));
        self.stack = Rc::new(callers);
        frame.call + 1
    }

    /// Threads that have exited count as arrived, wherever others wait for them.
    fn exit(&mut self, lanes: &Lanes) {
        self.tell(lanes, &Event::Exit);
        self.live.remove(lanes);
        if !self.live.is_empty() {
            (0..self.barriers.len()).for_each(|number| self.open_if_complete(number));
            self.release_warps();
        }
    }

    /// Every live thread waits. That is a fault, unless an observer wants them to go on.
    fn break_deadlock(&mut self) -> Result<(), Trouble> {
        let barrier = (0..self.barriers.len()).find_map(|number| Some((number, self.first_waiter(number)?)));
        let (wait, group) = match (self.warp_waiters.first(), &barrier) {
            (Some(waiter), _) => (Wait::Warp, waiter.group.clone()),
            (None, Some((_, group))) => (Wait::Barrier, group.clone()),
            (None, None) => unreachable!("a live thread is ready, has yielded or waits"),
        };
        self.enter(&group);
        self.reached = group.lanes.clone();
        match (self.forgiving, wait, barrier) {
            (false, ..) => return Err(Trouble::new(group.lanes.leader(), FaultKind::Deadlock(wait))),
            (true, Wait::Barrier, Some((number, _))) => self.open(number, true),
            _ => self.force_warp(),
        }
        Ok(())
    }

    /// The fault of a paused block that will never go on.
    pub(super) fn starved(&mut self) -> Trouble {
        let group = self.ready[self.ready.len() - 1].clone();
        self.enter(&group);
        Trouble::new(group.lanes.leader(), FaultKind::Deadlock(Wait::Memory))
    }

    /// A digest of all that decides what a paused block does next, apart from the memory that it shares.
    pub(super) fn fingerprint(&self) -> u64 {
        let mut hasher = Xxh3::new();
        self.registers.hash(&mut hasher);
        self.spaces.hash_local(&mut hasher);
        self.ready.iter().for_each(|group| (group.id, &group.stack, &group.lanes).hash(&mut hasher));
        hasher.digest()
    }

    /// Now and then, asks whether the launch may go on.
    #[inline(always)]
    pub(super) fn pulse(&mut self) -> Result<(), Trouble> {
        if self.executed < self.next_pulse { Ok(()) } else { self.account() }
    }

    #[cold]
    fn account(&mut self) -> Result<(), Trouble> {
        let fresh = self.executed - std::mem::replace(&mut self.reported, self.executed);
        self.on_pulse.inspect(|on_pulse| on_pulse());
        let left = self.world.account(fresh, std::mem::take(&mut self.unreported_ends), self.index);
        let left = left.map_err(|kind| Trouble::new(self.live.leader(), kind))?;
        self.next_pulse = self.executed + left.min(PULSE) + 1;
        Ok(())
    }
}
