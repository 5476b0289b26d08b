//! What every reader produces and the conversion consumes.
//!
//! A reader fills in what its format records and leaves the rest at its default. The conversion takes names, types
//! and intents from the kernel's declaration and from what changed.

use super::image::{Image, Sampler};
pub use crate::data::Api;
use crate::execute::probe::Variation;
use crate::os::Bytes;
pub use crate::source::Language;
use indexmap::IndexSet;

/// One program and launches of it. It becomes one manifest.
#[derive(Clone, Debug, Default)]
pub struct Capture {
    /// What to call the manifest. Any text will do: the conversion makes a file name of it.
    pub name: String,
    pub description: Option<String>,
    pub origin: Origin,
    pub api: Api,
    /// `None` where the format holds no code, so that the user must name it.
    pub program: Option<Program>,
    /// Compiler options, one word each. The conversion drops include folders.
    pub options: Vec<String>,
    /// Words for the manifest's `requires`.
    pub requires: Vec<String>,
    pub build_must_fail: bool,
    /// Each is a case of its own. With none, the case only builds.
    pub launches: Vec<Launch>,
    /// What the case cannot carry over, for the user and for the manifest's opening comment.
    pub notes: Vec<String>,
}

/// Where a capture came from.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// Completes "Imported from …", as in "a kerncase recording of app". It holds no absolute path.
    pub source: String,
    pub device: Option<String>,
    pub driver: Option<String>,
}

#[expect(clippy::derivable_impls, reason = "only a capture has a default API")]
impl Default for Api {
    fn default() -> Self {
        Self::OpenCl
    }
}

#[derive(Clone, Debug)]
pub struct Program {
    pub kind: Language,
    pub code: Bytes,
    /// The file's name without its extension, where the code came from a file.
    pub stem: Option<String>,
    /// Every file that the source includes, directly or not.
    pub headers: Vec<Header>,
}

#[derive(Clone, Debug)]
pub struct Header {
    /// The name as the `#include` line spells it, between the quotes or brackets.
    pub name: String,
    /// The index in `Program::headers` of the file with that line; `None` for the main source.
    pub included_by: Option<usize>,
    pub text: Bytes,
}

#[derive(Clone, Debug, Default)]
pub struct Launch {
    /// The case's name, where the capture has several launches.
    pub name: Option<String>,
    /// Spellings of the kernel's name to try, the likeliest first. Empty if the format does not record it.
    pub entry: Vec<String>,
    /// What this launch needs beyond `Capture::requires`.
    pub requires: Vec<String>,
    pub geometry: Geometry,
    pub arguments: Vec<Argument>,
    /// Each allocation once, however many arguments point into it.
    pub memories: Vec<Memory>,
    /// CUDA module variables by name: a `Pointer` to the memory with their contents, a `Texture` or a `Surface`.
    pub globals: Vec<(String, Argument)>,
    pub ending: Ending,
}

impl Launch {
    /// The memories that the kernel gets, in the order of its arguments and then of its module variables.
    pub fn passed_memories(&self) -> IndexSet<usize> {
        self.arguments.iter().chain(self.globals.iter().map(|(_, bound)| bound)).flat_map(Argument::memories).collect()
    }
}

/// Sizes are given x first, with one to three entries.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Geometry {
    /// Work-items in all on OpenCL; blocks on CUDA. Empty if the format does not record it.
    pub outer: Vec<u64>,
    /// Work-items in a group or block; `None` where the driver chose.
    pub inner: Option<Vec<u64>>,
    pub offset: Option<Vec<u64>>,
    /// CUDA's dynamic shared memory.
    pub shared_bytes: u64,
    pub cluster: Option<Vec<u64>>,
    pub cooperative: bool,
}

/// What is known of a launch's results.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    /// It ran to its end. A memory with no `after` did not change.
    #[default]
    Completed,
    /// It failed, for the reason given, and left no outputs.
    Faulted(String),
    /// The format records no outputs.
    Unrecorded,
    /// A test's author stated the outputs. They are never masked, and a memory with no `after` is not an output.
    Stated { must_differ: bool },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Argument {
    /// A scalar, vector or struct, with the place of each pointer inside it.
    Value {
        bytes: Vec<u8>,
        element: Option<String>,
        pointers: Vec<(usize, Pointer)>,
    },
    /// A buffer, a sub-buffer or an OpenCL image.
    Pointer(Pointer),
    Null,
    /// OpenCL's size with no value: local memory, or a null buffer if the declaration says so.
    Local(u64),
    Sampler(Sampler),
    /// A CUDA texture object, on an image or on linear memory. No sampler means that none was recorded.
    Texture {
        memory: usize,
        sampler: Option<Sampler>,
    },
    Surface {
        memory: usize,
    },
}

impl Argument {
    /// A value of unknown type that holds no pointer.
    pub fn value(bytes: &[u8]) -> Self {
        Self::Value { bytes: bytes.to_vec(), element: None, pointers: Vec::new() }
    }

    /// A pointer to the start of `Launch::memories[memory]`.
    pub fn memory(memory: usize) -> Self {
        Self::Pointer(Pointer { memory, offset: 0 })
    }

    /// The memories that it leads to.
    pub fn memories(&self) -> impl Iterator<Item = usize> {
        let (direct, inside) = match self {
            Self::Pointer(Pointer { memory, .. }) | Self::Texture { memory, .. } | Self::Surface { memory } => {
                (Some(*memory), &[][..])
            }
            Self::Value { pointers, .. } => (None, &pointers[..]),
            Self::Null | Self::Local(_) | Self::Sampler(_) => (None, &[][..]),
        };
        direct.into_iter().chain(inside.iter().map(|(_, pointer)| pointer.memory))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pointer {
    /// An index into `Launch::memories`.
    pub memory: usize,
    /// Bytes from the memory's start.
    pub offset: i64,
}

/// A buffer, an image or a module variable. `before` and `after` have `size` bytes, with no gaps between rows.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    pub name: Option<String>,
    pub size: usize,
    /// `None` if it was not recorded.
    pub before: Option<Bytes>,
    pub after: Option<Bytes>,
    /// What the program declared, where the format records it.
    pub access: Option<Access>,
    /// The element type in a manifest's spelling (`f32`, `uchar4`), where the format records it.
    pub element: Option<String>,
    pub image: Option<Image>,
    pub tolerance: Tolerance,
    /// After a probe: 1 for each byte of `before` that the launch may depend on, and 0 for each that is blank.
    pub needed: Option<Bytes>,
    /// How its results differed between a probe's runs.
    pub variation: Variation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    ReadWrite,
}

/// How the capture's own tool compares an output.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Tolerance {
    #[default]
    Exact,
    Apex,
    Ulp(u64),
    Absolute(f64),
}
