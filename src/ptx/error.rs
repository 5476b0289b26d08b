//! What can go wrong: an [`Error`] in a module's text, or a [`Fault`] while a kernel runs.

use super::kernel::Source;
use super::types::Space;
use std::fmt;
use std::time::Duration;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a module or one of its kernels cannot be loaded. Lines are those of the PTX text, from 1.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("line {line} of the PTX: {message}")]
    Malformed { line: u32, message: String },
    /// The PTX may be right, and the engine lacks this instruction, modifier, register or function.
    #[error("the PTX engine lacks `{instruction}` (line {line} of the PTX)")]
    Unsupported { line: u32, instruction: String },
    #[error("the module has no entry `{0}`")]
    NoEntry(String),
}

impl Error {
    pub(super) fn malformed(line: u32, message: impl Into<String>) -> Self {
        Self::Malformed { line, message: message.into() }
    }

    pub(super) fn unsupported(line: u32, instruction: impl Into<String>) -> Self {
        Self::Unsupported { line, instruction: instruction.into() }
    }
}

/// What the threads of a deadlocked launch wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Barrier,
    Warp,
    /// They poll memory that no running thread will change.
    Memory,
}

impl fmt::Display for Wait {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Barrier => "at a barrier for threads that cannot reach it",
            Self::Warp => "at a warp operation for lanes of its mask that cannot reach it",
            Self::Memory => "in a loop for memory that no thread will change",
        })
    }
}

fn verb(write: &bool) -> &'static str {
    if *write { "write" } else { "read" }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FaultKind {
    /// The launch did not start: its sizes or parameters do not fit the kernel or the device.
    #[error("{0}")]
    Launch(String),
    #[error("cannot allocate {0} bytes")]
    OutOfMemory(u64),
    #[error("illegal address: a {} of {size} bytes at {address:#x} in {space} memory", verb(.write))]
    WildAddress { space: Space, address: u64, size: u32, write: bool },
    #[error("misaligned address: a {} of {size} bytes at {address:#x} in {space} memory", verb(.write))]
    Misaligned { space: Space, address: u64, size: u32, write: bool },
    /// An operand that the hardware refuses, such as a texture handle or a function pointer that stands for nothing.
    #[error("{0}")]
    Illegal(String),
    #[error("the kernel ran a `trap` instruction")]
    Trap,
    #[error("{file}:{line}: {function}: assertion `{condition}` failed")]
    Assert { condition: String, file: String, line: u32, function: String },
    #[error("the call stack overflowed")]
    StackOverflow,
    #[error("deadlock: threads wait {0}")]
    Deadlock(Wait),
    #[error("the launch used up its budget of instructions")]
    Budget,
    #[error("the launch passed its deadline")]
    Deadline,
    #[error("the launch would take about {:.0} s on the CPU", .estimate.as_secs_f64().ceil())]
    TooSlow { estimate: Duration },
    /// The cancel flag was set, or the observer asked to stop.
    #[error("the launch was cancelled")]
    Cancelled,
}

/// The thread that faulted, and where it was.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    pub block: [u32; 3],
    pub thread: [u32; 3],
    pub ptx_line: u32,
    /// The source line and then its callers, inlined or not. Empty for PTX without line information.
    pub backtrace: Vec<Source>,
}

/// Why a launch ended early.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: FaultKind,
    pub position: Option<Position>,
    /// What the kernel had printed by then.
    pub output: String,
    /// How many thread-instructions had run by then.
    pub instructions: u64,
}

impl From<FaultKind> for Box<Fault> {
    fn from(kind: FaultKind) -> Self {
        Box::new(Fault { kind, position: None, output: String::new(), instructions: 0 })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.kind)?;
        let Some(Position { block, thread, ptx_line, backtrace }) = &self.position else { return Ok(()) };
        write!(out, ", in thread {thread:?} of block {block:?}, at ")?;
        let Some((innermost, callers)) = backtrace.split_first() else {
            return write!(out, "line {ptx_line} of the PTX");
        };
        write!(out, "{innermost}")?;
        callers.iter().try_for_each(|caller| write!(out, ", called from {caller}"))
    }
}

impl std::error::Error for Fault {}
