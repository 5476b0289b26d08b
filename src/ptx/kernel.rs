//! A decoded kernel: flat code over register columns, with its functions, shared arrays and source lines.
//!
//! A column holds 32 bits for each thread of a block. A wider register takes consecutive columns, low word first. Of a
//! narrower one only the low bits mean anything. One PTX statement becomes one or a few [`Instruction`]s.

use super::machine::{Active, Block, Exchange, Registers, Trouble};
use super::module::Entry;
use super::syntax::body::Location;
use super::syntax::outline::Outline;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// A register, or a constant, which is a column that nothing writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    pub(super) index: u32,
    pub bits: u32,
}

impl Operand {
    /// Marks an index that counts from the start of the running function's frame.
    pub(super) const IN_FRAME: u32 = 1 << 31;

    /// How many columns it takes.
    pub fn words(self) -> u32 {
        self.bits.div_ceil(32)
    }

    pub fn word(self, nth: u32) -> Self {
        Self { index: self.index + nth, bits: self.bits.min(32) }
    }

    pub fn each_word(self) -> impl Iterator<Item = Self> {
        (0..self.words()).map(move |nth| self.word(nth))
    }

    /// Of a 128-bit register.
    pub(super) fn halves(self) -> [Self; 2] {
        [0, 2].map(|nth| self.word(nth).with_bits(64))
    }

    pub(super) fn with_bits(self, bits: u32) -> Self {
        Self { bits, ..self }
    }

    /// Its first column, in a frame that starts at `base`.
    pub fn column(self, base: u32) -> usize {
        (if self.index >= Self::IN_FRAME { self.index - Self::IN_FRAME + base } else { self.index }) as usize
    }
}

/// How an instruction's destination depends on its sources, for an observer that tracks where values come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// The one source, word for word.
    Copy,
    /// The first source if the third is true, or else the second.
    Select,
    And,
    Or,
    /// An integer sum of two sources, so a pointer stays in its object.
    Add,
    Subtract,
    /// The product of the first two sources, added to the third.
    MultiplyAdd,
    /// The one source is a pointer, and this is the same pointer in another state space.
    Rebase,
    /// A field of the one source, extended with its sign or with zeros. Conversions between integers are such.
    Extract {
        at: u32,
        bits: u32,
        signed: bool,
    },
    /// The first source, with a field replaced by the low bits of the second.
    Insert {
        at: u32,
        bits: u32,
    },
    ShiftLeft,
    ShiftRight {
        signed: bool,
    },
    /// `prmt`: bytes of the first two sources, chosen by the four low nibbles of the third.
    Permute,
    /// Any bit of a destination may depend on any bit of a source. With no sources, the value is simply set.
    Arithmetic,
    /// The address of the running function's frame in local memory.
    FrameAddress,
    /// The first source is an address. An `Access` event follows and describes the rest.
    Memory,
    /// The sources, if any, and the guard decide where a thread goes.
    Branch,
    /// A `Call` or `Return` event follows with the columns that are copied.
    Call,
    /// The destinations are written when the `Warp` or `Barrier` event comes, which may be later.
    Collective,
    /// A built-in function, a texture read or the like: it uses all its sources and sets all its destinations.
    Effect,
}

/// What a thread does at a warp operation. The first source of each is its mask.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WarpKind {
    /// `bar.warp.sync`, the only one that orders memory.
    Barrier,
    /// The second source is moved from another lane to the first destination.
    Shuffle,
    /// `vote`, `match`, `redux` and `elect`: each result depends on all lanes that take part.
    Reduce,
    /// `mma`, `ldmatrix` and the like, which need the whole warp.
    Matrix,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reduction {
    Count,
    All,
    Any,
}

pub(super) type Compute = Box<dyn Fn(&mut Registers, &Instruction, Active) + Send + Sync>;
pub(super) type Effect = Box<dyn Fn(&mut Block, &Instruction, Active) -> Result<(), Trouble> + Send + Sync>;
pub(super) type Collective = Box<dyn Fn(&mut Exchange) + Send + Sync>;

pub(super) enum Action {
    /// A pure function of each thread's own registers.
    Compute(Compute),
    Effect(Effect),
    Jump(u32),
    /// Jumps to the target that the first source picks.
    JumpTable(Vec<u32>),
    /// The sources are the words of the arguments. With no function, the last source is a pointer to one.
    Call(Option<u32>),
    Return,
    Exit,
    /// The sources are the barrier's number, its count of threads or 0 for all, and any predicate to reduce.
    Barrier {
        waits: bool,
        reduction: Option<Reduction>,
    },
    Warp(WarpKind, Collective),
}

impl Action {
    pub fn targets_mut(&mut self) -> &mut [u32] {
        match self {
            Self::Jump(target) => std::slice::from_mut(target),
            Self::JumpTable(targets) => targets,
            _ => &mut [],
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Guard {
    pub predicate: Operand,
    pub negated: bool,
}

pub struct Instruction {
    pub destinations: Vec<Operand>,
    pub sources: Vec<Operand>,
    pub guard: Option<Guard>,
    pub flow: Flow,
    /// Of the statement that it came from, with the modifiers.
    pub opcode: Arc<str>,
    pub ptx_line: u32,
    pub(super) action: Action,
    pub(super) location: Option<u32>,
    pub(super) inexact: Inexact,
    /// Its destinations are scratch columns, which no waiting thread has a value in.
    pub(super) needs_no_mask: bool,
}

/// Where the threads that run an instruction go next. Those that fail its guard go on to the next one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control<'a> {
    Next,
    Jump(&'a [u32]),
    /// With no function, the call is through a pointer.
    Call(Option<u32>),
    /// A return or an exit.
    Leave,
}

impl Instruction {
    pub fn control(&self) -> Control<'_> {
        match &self.action {
            Action::Jump(target) => Control::Jump(std::slice::from_ref(target)),
            Action::JumpTable(targets) => Control::Jump(targets),
            Action::Call(function) => Control::Call(*function),
            Action::Return | Action::Exit => Control::Leave,
            _ => Control::Next,
        }
    }
}

/// The reasons why a GPU may give other bits than the engine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Inexact {
    /// An instruction whose result PTX only bounds, such as `ex2.approx`, a texture filter or a float `mma`.
    pub approximate: bool,
    /// A `mul` and an `add` with no rounding mode, which the GPU's assembler may fuse. The engine never does.
    pub fusable: bool,
}

impl std::ops::BitOrAssign for Inexact {
    fn bitor_assign(&mut self, other: Self) {
        self.approximate |= other.approximate;
        self.fusable |= other.fusable;
    }
}

#[derive(Clone, Debug, Default)]
pub struct Function {
    pub name: String,
    pub code: Range<u32>,
    /// How many columns its frame takes: first those of its results, then those of its parameters, then the rest.
    pub columns: u32,
    pub(super) result_words: u32,
    pub(super) parameter_words: u32,
    /// The offsets of its frame that are in local memory. Those before were promoted to registers.
    pub local: Range<u32>,
    /// The offsets in its frame whose address is taken, in order. Each starts a variable or lies within one.
    pub local_starts: Vec<u32>,
    /// Its place among the module's functions, which is what a pointer to it holds.
    pub(super) symbol: usize,
}

#[derive(Clone, Debug)]
pub struct SharedArray {
    pub name: String,
    pub size: usize,
}

/// A value that is the same throughout a launch or a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Preset {
    Literal(u64),
    /// The launch's parameter bytes from an offset.
    Parameter(usize),
    /// The address of a module variable, plus an offset.
    Variable(usize, i64),
    Special(Special),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Special {
    Thread(usize),
    BlockSize(usize),
    Block(usize),
    GridSize(usize),
    Lane,
    Warp,
    /// The lanes below, at and above a thread's own that a `%lanemask_*` has.
    LaneMask([bool; 3]),
    Multiprocessor,
    DynamicShared,
    TotalShared,
    Environment(usize),
}

/// A line of the source that the PTX was compiled from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Source {
    pub file: Arc<str>,
    pub line: u32,
    pub column: u32,
}

impl fmt::Display for Source {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.file, self.line)
    }
}

/// One call on a thread's stack. The first is the kernel itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// An index into [`Kernel::functions`].
    pub function: u32,
    /// The instruction that called it, or 0 for the kernel.
    pub call: u32,
    /// Its first column.
    pub base: u32,
}

pub struct Kernel {
    pub entry: Entry,
    /// An instruction's id is its index here.
    pub code: Vec<Instruction>,
    /// The entry is the first.
    pub functions: Vec<Function>,
    /// The first stands for dynamic shared memory, and has size 0 here.
    pub shared: Vec<SharedArray>,
    pub(super) outline: Arc<Outline>,
    pub(super) presets: Vec<(Preset, Operand)>,
    /// How many columns come before the first frame: the presets, and then the scratch columns.
    pub(super) fixed_columns: u32,
    pub(super) locations: Vec<Location>,
    /// Whether one block may see what another does, so that their order matters.
    pub(super) blocks_communicate: bool,
    pub(super) needs_heap: bool,
}

impl Kernel {
    pub fn static_shared_bytes(&self) -> usize {
        self.shared.iter().map(|array| array.size).sum()
    }

    /// The address, in the shared space, of one of a launch's `shared_arguments`.
    pub fn shared_argument_address(&self, nth: usize) -> u64 {
        super::address::in_window(self.shared.len() + nth).into()
    }

    /// The source line of an instruction, and then the lines that it was inlined at.
    pub fn sources(&self, instruction: u32) -> impl Iterator<Item = Source> {
        let at = |index: Option<u32>| self.locations.get(index? as usize);
        let chain = std::iter::successors(at(self.code[instruction as usize].location), move |it| at(it.inlined_at));
        chain.filter_map(|&Location { place: [file, line, column], .. }| {
            let file = self.outline.files.get(&file).filter(|_| line > 0)?.clone();
            Some(Source { file, line: line as u32, column: column as u32 })
        })
    }

    /// The source lines of an instruction and of the calls that led to it, innermost first.
    pub fn backtrace(&self, instruction: u32, stack: &[Frame]) -> Vec<Source> {
        let calls = stack.iter().skip(1).rev().map(|frame| frame.call);
        std::iter::once(instruction).chain(calls).flat_map(|id| self.sources(id)).collect()
    }
}
