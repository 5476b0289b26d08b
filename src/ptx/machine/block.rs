//! The state of one running block, and how it tells an observer what it does.

use super::barrier::Barrier;
use super::lanes::Lanes;
use super::launch::{Launch, World};
use super::registers::Registers;
use super::schedule::{Group, Patience};
use super::spaces::Spaces;
use super::warp::{Exchange, Waiter};
use crate::ptx::error::{Fault, FaultKind, Position};
use crate::ptx::instructions::opencl::GroupState;
use crate::ptx::kernel::{Frame, Inexact};
use crate::ptx::observer::{Event, Observer, Step};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

/// A fault, and the thread of the running block that met it.
pub struct Trouble(Box<(usize, FaultKind)>);

impl Trouble {
    pub fn new(thread: usize, kind: FaultKind) -> Self {
        Self(Box::new((thread, kind)))
    }
}

/// An observer that several blocks share.
pub trait Watch {
    fn with(&self, visit: &mut dyn FnMut(&mut dyn Observer));
}

impl Watch for RefCell<&mut dyn Observer> {
    fn with(&self, visit: &mut dyn FnMut(&mut dyn Observer)) {
        visit(*self.borrow_mut());
    }
}

pub struct Block<'a> {
    pub world: &'a World<'a>,
    pub watch: Option<&'a dyn Watch>,
    pub forgiving: bool,
    /// Its place in the grid, x fastest.
    pub index: u64,
    pub registers: Registers,
    pub(super) spaces: Spaces<'a>,
    /// The threads that have not exited.
    pub(super) live: Lanes,

    /// The running instruction, the calls that led to it, and, for an observer, the threads that reached it.
    pub(super) id: u32,
    pub stack: Rc<Vec<Frame>>,
    pub(super) reached: Lanes,

    /// Sorted so that the group that is furthest behind is last.
    pub(super) ready: Vec<Group>,
    /// Groups that stay aside until no other is ready.
    pub(super) yielded: Vec<Group>,
    pub(super) barriers: [Barrier; 16],
    pub(super) warp_waiters: Vec<Waiter>,
    pub(super) exchange: Exchange,
    pub patience: Patience,
    /// How many phases the `mbarrier` at each address has completed.
    pub phases: BTreeMap<u64, u32>,
    pub group: GroupState,

    pub output: String,
    pub inexact: Inexact,
    /// Thread-instructions run, by this block and those that used this state before it.
    pub(super) executed: u64,
    /// The count when this block started, when the launch was last told of it, and when it is to be told next.
    started_at: u64,
    pub(super) reported: u64,
    pub(super) next_pulse: u64,
    /// How many blocks have ended in this state since the launch was last told.
    pub(super) unreported_ends: u64,
    pub(super) on_pulse: Option<&'a dyn Fn()>,
    /// Room for the addresses that an observer is shown.
    pub(super) addresses: Vec<[u64; 32]>,
}

/// The coordinates of the `index`th of `sizes`, x fastest.
pub fn coordinates(index: u64, sizes: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = sizes.map(u64::from);
    [index % x, index / x % y, index / x / y].map(|it| it as u32)
}

impl<'a> Block<'a> {
    pub(super) fn new(world: &'a World<'a>, watch: Option<&'a dyn Watch>) -> Self {
        let mut forgiving = false;
        watch.inspect(|watch| watch.with(&mut |observer| forgiving = observer.forgives()));
        let mut block = Self {
            world,
            watch,
            forgiving,
            index: 0,
            registers: Registers::new(world.threads.div_ceil(32)),
            spaces: Spaces::new(world),
            live: Lanes::default(),
            id: 0,
            stack: Rc::default(),
            reached: Lanes::default(),
            ready: Vec::new(),
            yielded: Vec::new(),
            barriers: Default::default(),
            warp_waiters: Vec::new(),
            exchange: Exchange::default(),
            patience: Patience::default(),
            phases: BTreeMap::new(),
            group: GroupState::default(),
            output: String::new(),
            inexact: Inexact::default(),
            executed: 0,
            started_at: 0,
            reported: 0,
            next_pulse: 0,
            unreported_ends: 0,
            on_pulse: None,
            addresses: Vec::new(),
        };
        block.registers.reserve(world.kernel.fixed_columns as usize);
        block.preset_launch();
        block
    }

    /// Makes this the `index`th block of the grid, at its first instruction. The one before must have ended.
    pub(super) fn start(&mut self, index: u64) -> Result<(), Trouble> {
        let frame = Frame { function: 0, call: 0, base: self.world.kernel.fixed_columns };
        (self.index, self.id, self.started_at) = (index, 0, self.executed);
        self.live = Lanes::first(self.world.threads);
        if let Launch { work_items: Some(items), grid, block, .. } = *self.world.launch {
            self.live.remove(&items.absent(coordinates(index, grid), block));
            self.group = GroupState::default();
        }
        self.patience = Patience::default();
        self.barriers.iter_mut().for_each(Barrier::clear);
        self.phases.clear();
        self.spaces.clear();
        self.registers.clear_from(frame.base as usize);
        self.preset_block();
        self.reserve_frame(frame, 0)?;
        self.ready.push(Group { id: 0, stack: Rc::new(vec![frame]), lanes: self.live.clone() });
        self.watch.inspect(|watch| watch.with(&mut |observer| observer.block_started(index)));
        Ok(())
    }

    /// Time as the kernel sees it, which is the same in every run.
    pub fn clock(&self) -> u64 {
        self.executed - self.started_at
    }

    pub(super) fn step<'s>(&'s self, lanes: &'s Lanes) -> Step<'s> {
        let Self { index: block, id, reached, live, stack, world, .. } = self;
        let instruction = &world.kernel.code[*id as usize];
        Step { state: self, block: *block, id: *id, instruction, lanes, reached, live, stack }
    }

    #[inline]
    pub fn tell(&self, lanes: &Lanes, event: &Event) {
        if let Some(watch) = self.watch {
            watch.with(&mut |observer| observer.event(&self.step(lanes), event));
        }
    }

    pub(super) fn fault(&self, trouble: Trouble) -> Box<Fault> {
        let ((thread, kind), World { kernel, launch, .. }) = (*trouble.0, self.world);
        let position = Position {
            block: coordinates(self.index, launch.grid),
            thread: coordinates(thread as u64, launch.block),
            ptx_line: kernel.code[self.id as usize].ptx_line,
            backtrace: kernel.backtrace(self.id, &self.stack),
        };
        Box::new(Fault { kind, position: Some(position), output: String::new(), instructions: 0 })
    }
}
