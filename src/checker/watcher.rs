//! The observer: keeps the state of each running block, and hands each step and event to the analysis that it concerns.

use super::bounds::Overrun;
use super::code::Code;
use super::copies::Copies;
use super::faults::{Act, Faults, Geometry};
use super::marks::Columns;
use super::order::{BlockOrder, Timeline};
use super::private::Private;
use super::races::{Echoes, RecentReads};
use super::sampling::{Meter, cost};
use super::shadow::{Shadow, Shadows, Supply};
use super::sites::{SiteId, Sites, Verb};
use super::spot::Owner;
use super::values::Sway;
use crate::data::Api;
use crate::manifest::Case;
use crate::ptx::{Course, Event, Lanes, Object, Observer, Step};
use std::collections::HashMap;

/// Time has 32 bits, and one step may take a few thousand ticks.
const END_OF_TIME: u32 = u32::MAX - (1 << 20);

/// What lasts from one launch to the next.
pub struct State<'a> {
    pub case: &'a Case,
    pub supply: Supply<'a>,
    pub global: Shadows,
    pub timeline: Timeline,
    pub sites: Sites,
    pub faults: Faults,
}

/// Why a launch was not checked whole.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shortfall {
    Budget,
    Unknown,
    /// After a finding, the rest of a block meant nothing.
    Finding,
}

#[derive(Default)]
pub struct Block {
    pub index: u64,
    pub is_new: bool,
    pub order: BlockOrder,
    pub registers: Columns,
    pub private: Private,
    pub shared: Shadows,
    pub sways: Vec<Sway>,
    /// The threads whose access at this step is not to be judged, since its address means nothing.
    pub unjudged: Lanes,
    pub overruns: Vec<Overrun>,
    /// When the latest barrier was, whatever it ordered.
    pub last_barrier: u32,
    pub copies: Copies,
    pub echoes: Echoes,
    pub recent_reads: RecentReads,
    /// The first thread that exited.
    pub leaver: Option<Act>,
}

pub struct Watcher<'w, 'a> {
    pub state: &'w mut State<'a>,
    pub code: &'w mut Code,
    pub geometry: Geometry,
    pub shared_arguments: Vec<String>,
    pub meter: Meter,
    pub block: Box<Block>,
    /// Blocks that wait while another runs.
    parked: HashMap<u64, Box<Block>>,
    is_running: bool,
    /// What the engine is told at the next step.
    course: Course,
    /// When to look at the budget again.
    limit: u64,
    pub shortfall: Option<Shortfall>,
    /// No block was cut off, and none handed data to another, so no plain write would have been overwritten.
    pub are_writes_final: bool,
}

impl<'w, 'a> Watcher<'w, 'a> {
    pub fn new(state: &'w mut State<'a>, code: &'w mut Code, geometry: Geometry, meter: Meter) -> Self {
        state.timeline.start_launch();
        let block = Box::new(Block::new(geometry));
        Self {
            state,
            code,
            geometry,
            shared_arguments: Vec::new(),
            meter,
            block,
            parked: HashMap::new(),
            is_running: false,
            course: Course::Continue,
            limit: 0,
            shortfall: None,
            are_writes_final: true,
        }
    }

    pub fn is_opencl(&self) -> bool {
        self.state.case.api() == Api::OpenCl
    }

    pub fn site(&mut self, step: &Step, verb: Verb) -> SiteId {
        self.state.sites.of_step(&self.code.kernel, step, verb)
    }

    pub fn act(&self, site: SiteId, thread: usize) -> Act {
        Act { site, block: self.block.index, thread, geometry: self.geometry }
    }

    pub fn owner(&self, object: &Object) -> Owner {
        Owner::of(object, self.state.case, &self.code.kernel, &self.shared_arguments)
    }

    /// Stops the running block. What has run so far is the start of a schedule that a device might follow.
    pub fn drop_block(&mut self, why: Shortfall) {
        self.shortfall.get_or_insert(why);
        self.are_writes_final = false;
        self.course = Course::DropBlock;
    }

    fn end_launch(&mut self) {
        self.shortfall.get_or_insert(Shortfall::Budget);
        self.course = Course::EndLaunch;
    }

    /// Charges the work that the other analyses have counted for themselves.
    pub fn settle_costs(&mut self) {
        let on_pages = std::mem::take(&mut self.state.supply.pages) * cost::PAGE;
        self.meter.spent += on_pages + std::mem::take(&mut self.state.timeline.visits) * cost::CLOCK_NODE;
        self.meter.on_pages += on_pages;
    }

    #[cold]
    fn look_at_budget(&mut self) {
        if self.meter.is_used_up() || self.state.timeline.now > END_OF_TIME || self.state.sites.is_full() {
            self.are_writes_final = false;
            self.end_launch();
        } else if self.meter.spent > self.meter.limit() {
            self.drop_block(Shortfall::Budget);
        }
        self.limit = self.meter.limit().min(self.meter.spent + (1 << 16));
    }

    fn park(&mut self, next: Box<Block>) {
        let previous = std::mem::replace(&mut self.block, next);
        if std::mem::replace(&mut self.is_running, true) {
            self.are_writes_final = false;
            self.parked.insert(previous.index, previous);
        }
    }

    #[cold]
    fn resume(&mut self, index: u64) {
        let block = self.parked.remove(&index).expect("a block that runs has started");
        self.park(block);
        self.block.order.resume(&mut self.state.timeline);
    }
}

impl Block {
    fn new(geometry: Geometry) -> Self {
        let threads = geometry.threads();
        Self { registers: Columns::new(threads), private: Private::new(threads), ..Self::default() }
    }

    /// Makes it the state of a block that starts. Only its storage is kept.
    fn restart(&mut self, index: u64, order: BlockOrder) {
        let Self { mut registers, mut private, mut shared, .. } = std::mem::take(self);
        registers.clear();
        private.forget_pointers();
        shared.iter_mut().for_each(Shadow::reuse);
        *self = Self { index, is_new: true, order, registers, private, shared, ..Self::default() };
    }
}

impl Observer for Watcher<'_, '_> {
    fn block_started(&mut self, index: u64) {
        if self.is_running {
            self.park(Box::new(Block::new(self.geometry)));
        }
        self.is_running = true;
        self.block.restart(index, BlockOrder::new(index, self.geometry.threads(), &mut self.state.timeline));
        if !self.meter.admits_group() {
            self.end_launch();
        }
    }

    fn block_ended(&mut self, _: u64) {
        self.is_running = false;
        self.meter.ended += 1;
    }

    fn step(&mut self, step: &Step) -> Course {
        if step.block != self.block.index {
            self.resume(step.block);
        }
        self.meter.spent += cost::STEP + 32 * step.reached.warps().count() as u64;
        if self.meter.spent > self.limit && self.course == Course::Continue {
            self.look_at_budget();
        }
        if self.course == Course::Continue {
            self.follow_values(step);
        }
        std::mem::replace(&mut self.course, Course::Continue)
    }

    fn event(&mut self, step: &Step, event: &Event) {
        match *event {
            Event::Access { access, addresses } => self.access(step, access, addresses),
            Event::Fence { scope, .. } => self.fence(step.lanes, scope),
            Event::Arrive { barrier, lanes, .. } => self.arrive(step, barrier, lanes),
            Event::Barrier { barrier, count, arrivals, forced } => self.barrier(step, barrier, count, arrivals, forced),
            Event::Warp { kind, warp, mask, present, arrivals, sources, forced } => {
                self.warp_operation(step, kind, mask, arrivals, forced);
                self.exchange_marks(kind, warp, present, arrivals, sources);
            }
            Event::Exit => self.exit(step),
            Event::Call { frame, copies, .. } => {
                self.enter_frame(frame, step.stack.len(), step.lanes);
                self.copy_columns(copies, step.lanes);
            }
            Event::Return { copies } => self.copy_columns(copies, step.lanes),
            Event::AsyncCopy { thread, from, to, read, size } => {
                self.start_copy(step, thread, (from, read), (to, size))
            }
            Event::AsyncCommit => self.block.copies.commit(step.lanes),
            Event::AsyncWait { pending } => self.wait_for_copies(step, pending),
            Event::Mbarrier { thread, address, kind, .. } => self.mbarrier(step, thread, address, kind),
            Event::IndexOutside { thread, index, array, .. } => {
                self.block.overruns.push(Overrun { thread, index, array: array.into() });
            }
            Event::Texel { thread, handle, texel, address, size, write, defined } => match address {
                Some(address) => self.texel(step, thread, handle, address, size, write),
                None if defined => {}
                None => self.outside_image(step, thread, handle, texel, write),
            },
        }
        self.settle_costs();
    }
}
