//! The interface through which a checker watches a launch.
//!
//! A thread is numbered within its block, x fastest, and its warp is that number divided by 32. With an observer, all
//! blocks run on the calling thread. They run one after another, unless one waits for another.

use super::address::ObjectId;
use super::kernel::{Frame, Instruction, Kernel, Operand, WarpKind};
use super::machine::{Block, Lanes, Row};
use super::memory::Memory;
use super::types::Space;
use std::ops::Range;

pub trait Observer {
    /// `block` counts through the grid, x fastest. The kernel's frame and all shared memory are unset at this point.
    fn block_started(&mut self, _block: u64) {}

    fn block_ended(&mut self, _block: u64) {}

    /// Called before each instruction takes effect, also when its guard leaves no lane.
    fn step(&mut self, _step: &Step) -> Course {
        Course::Continue
    }

    /// Called after [`Self::step`] for the same instruction, and before the event changes memory or registers.
    fn event(&mut self, step: &Step, event: &Event);

    /// If true, a stray or misaligned access reads zeros or writes nothing, and threads that would wait for ever at a
    /// barrier or a warp operation go on. If false, these are faults.
    fn forgives(&self) -> bool {
        true
    }
}

/// What an observer wants to happen in place of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Course {
    Continue,
    /// The block ends here, as if it were never scheduled again. Other blocks go on.
    DropBlock,
    /// The launch ends as cancelled.
    EndLaunch,
}

/// Some threads of one block at one instruction.
pub struct Step<'a> {
    pub(super) state: &'a Block<'a>,
    pub block: u64,
    /// An index into [`Kernel::code`].
    pub id: u32,
    pub instruction: &'a Instruction,
    /// The threads that run it.
    pub lanes: &'a Lanes,
    /// The threads that reached it, whatever its guard said.
    pub reached: &'a Lanes,
    /// The threads of the block that have not exited.
    pub live: &'a Lanes,
    pub stack: &'a [Frame],
}

/// A buffer, a module variable, a shared array, a frame, or the kernel's parameters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object<'a> {
    pub id: ObjectId,
    /// As the PTX spells it. A frame has its function's name.
    pub name: &'a str,
    pub space: Space,
    /// Its generic addresses.
    pub bounds: Range<u64>,
}

impl<'a> Step<'a> {
    pub fn kernel(&self) -> &'a Kernel {
        self.state.world.kernel
    }

    pub fn memory(&self) -> &'a Memory {
        self.state.world.memory
    }

    /// The first column of an operand. Constants have columns too, which no instruction writes.
    pub fn column(&self, operand: Operand) -> usize {
        self.state.registers.column(operand)
    }

    /// The columns of the running function's frame.
    pub fn frame_columns(&self) -> Range<usize> {
        let frame = self.stack[self.stack.len() - 1];
        frame.base as usize..(frame.base + self.kernel().functions[frame.function as usize].columns) as usize
    }

    /// What a column holds for the lanes of a warp.
    pub fn row(&self, column: usize, warp: usize) -> &'a Row {
        self.state.registers.row_of(column, warp)
    }

    /// Whether a column is known to hold one value for all live threads.
    pub fn is_uniform(&self, column: usize) -> bool {
        self.state.registers.is_uniform_column(column)
    }

    /// An operand of up to 64 bits, extended with zeros.
    pub fn value(&self, operand: Operand, thread: usize) -> u64 {
        self.state.registers.get(operand, thread)
    }

    /// The object that a generic address lies in or nearest to.
    pub fn object_at(&self, address: u64) -> Option<Object<'a>> {
        self.state.object(ObjectId::at(address)?)
    }

    /// The byte that a thread would read at a generic address.
    pub fn byte_at(&self, address: u64, thread: usize) -> Option<u8> {
        self.state.peek(address, thread)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// A plain access.
    Weak,
    Volatile,
    Relaxed,
    Acquire,
    Release,
    AcquireRelease,
    /// `fence.sc` and `membar`.
    Sequential,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Block,
    Cluster,
    Device,
    System,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicKind {
    Add,
    And,
    Or,
    Xor,
    Min,
    Max,
    Increment,
    Decrement,
    Exchange,
    /// The sources after the address are the expected value and the new one.
    CompareAndSwap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessKind {
    /// The instruction's destinations get consecutive elements, each extended to its register.
    Read,
    /// The instruction's sources after the address are stored as consecutive elements.
    Write,
    /// Lanes take their turns in order. The destinations, if any, get the old elements.
    Atomic(AtomicKind),
}

/// How an instruction accesses memory.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub kind: AccessKind,
    /// The space that the instruction names.
    pub space: Space,
    /// Bytes for each thread. The address must be a multiple of this.
    pub size: u32,
    /// Bytes for each register.
    pub element: u32,
    /// Whether a read extends an element with its sign.
    pub signed: bool,
    pub order: Order,
    pub scope: Scope,
    /// What is added to the first source.
    pub offset: i64,
}

/// Threads that wait, or only arrived, at one instruction with one call stack.
#[derive(Clone, Debug)]
pub struct Arrival {
    pub id: u32,
    pub stack: std::rc::Rc<Vec<Frame>>,
    pub lanes: Lanes,
}

impl Arrival {
    /// The base for [`Operand::column`].
    pub fn base(&self) -> u32 {
        self.stack[self.stack.len() - 1].base
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MbarrierKind {
    Init,
    Invalidate,
    /// It releases, and may complete the phase.
    Arrive {
        completes: bool,
    },
    /// The thread's earlier `cp.async` copies are complete for whoever sees this phase end.
    ArriveAfterCopies {
        completes: bool,
    },
    /// A change to the count of expected bytes.
    Transaction {
        completes: bool,
    },
    /// A test of a phase, which acquires if it passes.
    Wait {
        passed: bool,
    },
}

pub enum Event<'a> {
    /// `addresses` are generic and indexed by thread. Only those of the step's lanes mean anything.
    Access {
        access: &'a Access,
        addresses: &'a [u64],
    },
    Fence {
        order: Order,
        scope: Scope,
    },
    /// These threads reach a block barrier. With `bar.arrive` they do not wait.
    Arrive {
        barrier: u32,
        lanes: &'a Lanes,
        waits: bool,
    },
    /// A block barrier lets its threads go. `count` is `None` if it is for the whole block, of which the threads that
    /// are not live have exited. `forced` means that it would never have opened. In OpenCL, `barrier` is the flags
    /// that say what it orders: 1 for local memory, 2 for global memory and 4 for images.
    Barrier {
        barrier: u32,
        count: Option<u32>,
        arrivals: &'a [Arrival],
        forced: bool,
    },
    /// A warp operation takes place. Lanes of `mask` that are not `present` have exited, never existed, or, if
    /// `forced`, cannot come. `sources` has the lane that each lane of a shuffle reads.
    Warp {
        kind: WarpKind,
        warp: usize,
        mask: u32,
        present: u32,
        arrivals: &'a [Arrival],
        sources: Option<&'a Row>,
        forced: bool,
    },
    /// The step's lanes exit.
    Exit,
    /// The step's lanes enter `frame`, whose `columns` and local memory are unset. Then each pair of columns is copied.
    Call {
        frame: Frame,
        columns: Range<usize>,
        copies: &'a [(usize, usize)],
    },
    /// The step's lanes leave the last frame of its stack, and each pair of columns is copied from first to second.
    Return {
        copies: &'a [(usize, usize)],
    },
    /// One thread starts a `cp.async` between generic addresses: `read` bytes and then zeros, `size` in all. The
    /// engine copies at once.
    AsyncCopy {
        thread: usize,
        from: u64,
        to: u64,
        read: u32,
        size: u32,
    },
    AsyncCommit,
    /// The step's lanes wait until at most `pending` of their committed groups are under way.
    AsyncWait {
        pending: u32,
    },
    /// `phase` counts from 0, and is the one that was current before the operation.
    Mbarrier {
        thread: usize,
        address: u64,
        kind: MbarrierKind,
        phase: u32,
    },
    /// One thread of an OpenCL kernel is about to access a declared array, whose type is `array`, outside its bounds.
    IndexOutside {
        thread: usize,
        index: i64,
        length: u64,
        array: &'a str,
    },
    /// One thread reads or writes a texel. `address` is `None` if `texel` is outside the image. `defined` says that
    /// the sampler or the instruction gives that a meaning, as clamping does.
    Texel {
        thread: usize,
        handle: u64,
        texel: [i64; 3],
        address: Option<u64>,
        size: u32,
        write: bool,
        defined: bool,
    },
}
