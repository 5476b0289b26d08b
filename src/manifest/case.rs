//! A checked case for one API: paths found, parameters applied, expressions compiled, bytes laid out.

use super::checker::Allow;
use super::python::{Call, FileRead, Needs};
use super::unbound::Unbound;
use super::{ManifestFile, Requirement};
use crate::compare::Rule;
use crate::data::file::DataFile;
use crate::data::random::Random;
use crate::data::{Api, Scalar, Type, shape};
use crate::expr::Program;
use crate::os::Bytes;
use crate::outcome::Reason;
use crate::problem::Span;
use crate::source::Language;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub struct Case {
    pub file: Arc<ManifestFile>,
    /// What follows the file's name in the id.
    pub suffix: String,
    pub is_in_matrix: bool,
    pub timeout: Duration,
    pub requires: Vec<Requirement>,
    pub xfail: Vec<Xfail>,
    pub allow: Vec<Allow>,
    pub snapshot_per_device: bool,
    pub kernel: Kernel,
    /// If it has snapshots, the kernel of each API, all of which must agree on them.
    pub kernels: Vec<Kernel>,
    pub goal: Goal,
    /// What expressions can read: host arrays, plain buffers, and the fields of structs.
    pub arrays: Vec<Array>,
    /// Images too.
    pub buffers: Vec<Buffer>,
    pub globals: Vec<(String, Arg)>,
    /// With loops unrolled.
    pub launches: Vec<Launch>,
    pub launch_span: Span,
    pub bench: Bench,
    /// The names of the arrays that are snapshot-tested.
    pub snapshots: Vec<String>,
    /// Present while it has calls of Python functions that have not been made.
    pub python: Option<Box<Needs>>,
    /// If it has snapshots, the user's files behind the results of those calls.
    pub read_by_python: Vec<FileRead>,
    /// Present until [`Case::bind_arguments`] has run, if some launch goes by name. Such a launch has no `args` so far.
    pub unbound: Option<Box<Unbound>>,
    /// Doubts about the manifest that show only once the arguments are bound.
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Outputs,
    /// There is no output: the launches must only end without harm.
    Launches,
    Builds,
    FailsToBuild,
}

pub struct Xfail {
    pub why: String,
    pub reason: Option<Reason>,
    pub device: Option<String>,
}

impl Xfail {
    pub fn applies_to(&self, device: &str) -> bool {
        self.device.as_ref().is_none_or(|text| device.to_lowercase().contains(&text.to_lowercase()))
    }

    /// Without a `reason` it covers only what a kernel did wrong in a launch that ran to its end.
    pub fn excuses(&self, device: &str, reason: Reason) -> bool {
        use Reason::{InputModified, Mismatch, Sanitizer, SnapshotChanged, Unstable, Unwritten};
        let is_wrong_result =
            matches!(reason, InputModified | Unwritten | Mismatch | Sanitizer | Unstable | SnapshotChanged)
                || Reason::FINDINGS.contains(&reason);
        self.applies_to(device) && self.reason.map_or(is_wrong_result, |named| named == reason)
    }
}

/// What to build.
#[derive(Clone, Hash)]
pub struct Kernel {
    pub code: Code,
    pub language: Language,
    /// Absent unless the manifest insists on one.
    pub compiler: Option<Compiler>,
    pub defines: Vec<(String, String)>,
    /// The files of options such as `-include`.
    pub included_first: Vec<String>,
    pub options: Vec<String>,
    /// Where headers are looked for, in order.
    pub include: Vec<HeaderFolder>,
    /// Each entry that the case uses, once.
    pub entries: Vec<String>,
    /// Some launch gives its arguments by name, so the entries must tell their parameters' names and structs' fields.
    pub needs_names: bool,
}

impl Kernel {
    /// Only then may OpenCL C have program-scope variables, or groups that do not divide the launch.
    pub fn is_opencl_2_or_later(&self) -> bool {
        let asks = |option: &String| ["CL2", "CL3", "CLC++"].iter().any(|it| option.contains(&format!("-cl-std={it}")));
        self.options.iter().any(asks)
    }
}

#[derive(Clone)]
pub enum Code {
    /// Joined in this order.
    Files(Vec<PathBuf>),
    Inline {
        text: String,
        file: Arc<ManifestFile>,
        span: Span,
    },
    Made(MakeCommand),
}

/// Where inline text stands does not change what is built.
impl std::hash::Hash for Code {
    fn hash<H: std::hash::Hasher>(&self, digest: &mut H) {
        match self {
            Self::Files(paths) => paths.hash(digest),
            Self::Inline { text, .. } => text.hash(digest),
            Self::Made(command) => command.hash(digest),
        }
    }
}

/// A command that writes a kernel's code.
#[derive(Clone, Hash)]
pub struct MakeCommand {
    /// The program and its arguments, each cut where the name of the output goes.
    pub words: Vec<Vec<String>>,
    pub folder: PathBuf,
    pub inputs: Vec<PathBuf>,
    pub timeout: Duration,
}

impl MakeCommand {
    pub fn words_with(&self, output: &str) -> Vec<String> {
        self.words.iter().map(|pieces| pieces.join(output)).collect()
    }
}

#[derive(Clone, PartialEq, Hash)]
pub struct HeaderFolder {
    pub path: PathBuf,
    /// The user named it, as with `-I`, so it may hide the system's headers.
    pub is_named: bool,
}

#[derive(Clone, Copy, PartialEq, Hash)]
pub enum Compiler {
    Nvrtc,
    Nvcc,
}

impl std::fmt::Display for Compiler {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self {
            Self::Nvrtc => "NVRTC",
            Self::Nvcc => "nvcc",
        })
    }
}

pub struct Array {
    pub name: String,
    pub scalar: Scalar,
    /// With the lanes as the last axis, if there are several.
    pub shape: Vec<usize>,
    pub init: Option<Source>,
}

impl Array {
    pub fn len(&self) -> usize {
        shape::count(&self.shape)
    }

    pub fn bytes(&self) -> usize {
        self.len() * self.scalar.size()
    }
}

/// Where an array's values come from.
pub enum Source {
    /// Dense bytes, repeated as often as it takes.
    Cycle(Vec<u8>),
    Random(Random),
    Expression(Program),
    /// An integer expression that gives bit patterns.
    Bits(Program),
    File {
        file: DataFile,
        stored_as: Scalar,
        span: Span,
    },
    /// It becomes `Held` before the case runs.
    Python(Call),
    /// Dense bytes of every value.
    Held {
        bytes: Bytes,
        stored_as: Scalar,
    },
}

impl Source {
    pub fn program(&self) -> Option<&Program> {
        match self {
            Self::Expression(program) | Self::Bits(program) => Some(program),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Intent {
    In,
    Out,
    InOut,
    Scratch,
}

pub struct Buffer {
    pub name: String,
    /// Absent for a struct.
    pub element: Option<Type>,
    /// In elements, without lanes.
    pub shape: Vec<usize>,
    /// Bytes from one element to the next on the device.
    pub stride: usize,
    /// A buffer that is no struct has one.
    pub fields: Vec<Field>,
    pub image: Option<Image>,
}

impl Buffer {
    pub fn elements(&self) -> usize {
        shape::count(&self.shape)
    }

    pub fn bytes(&self) -> usize {
        self.elements() * self.stride
    }

    pub fn is_input(&self) -> bool {
        self.fields.iter().all(|field| field.intent == Intent::In)
    }
}

pub struct Field {
    /// Its place in [`Case::arrays`].
    pub array: usize,
    /// Bytes from the start of an element.
    pub offset: usize,
    /// Scalars in each element.
    pub lanes: usize,
    pub intent: Intent,
    /// Present for an output.
    pub check: Option<Check>,
}

pub struct Check {
    pub expect: Expect,
    pub rule: Rule,
    pub tolerance_span: Span,
    /// The `abs` and `rel` bounds, if either varies by element.
    pub varying: Option<[Program; 2]>,
    pub only: Option<Program>,
    pub asserts: Vec<Program>,
}

pub enum Expect {
    Values(Source),
    /// What this array holds after the launches.
    SameAs(usize),
    Snapshot,
    OnlyAsserts,
}

impl Check {
    /// Every expression in it.
    pub fn programs(&self) -> impl Iterator<Item = &Program> {
        self.value_programs().chain(&self.only).chain(&self.asserts)
    }

    /// The expressions for the expected values and their bounds.
    pub fn value_programs(&self) -> impl Iterator<Item = &Program> {
        let expected = if let Expect::Values(source) = &self.expect { source.program() } else { None };
        expected.into_iter().chain(self.varying.iter().flatten())
    }
}

#[derive(Clone, Copy)]
pub struct Image {
    pub normalized: bool,
    pub layered: bool,
    /// One of OpenCL's `CL_RGBA` and the like.
    pub order: u32,
    /// A kernel takes it as an `image1d_buffer_t`, which only its signature tells.
    pub is_on_buffer: bool,
}

#[derive(Clone)]
#[cfg_attr(not(feature = "cuda"), allow(dead_code))]
pub struct Launch {
    pub entry: String,
    /// In work-items, x first.
    pub global: Vec<usize>,
    pub local: Option<Vec<usize>>,
    pub offset: Option<Vec<usize>>,
    pub shared: usize,
    pub cluster: Option<Vec<usize>>,
    pub cooperative: bool,
    pub repeat: usize,
    /// One for each of the kernel's parameters.
    pub args: Vec<Arg>,
}

/// Buffers and images go by their place in [`Case::buffers`].
#[derive(Clone)]
#[cfg_attr(not(feature = "cuda"), allow(dead_code))]
pub enum Arg {
    Pointer(Pointer),
    Null,
    Local(usize),
    Value(Value),
    Image(usize),
    Sampler(Sampling),
    Texture(usize, Sampling),
    Surface(usize),
    TensorMap { buffer: usize, tile: Vec<usize>, swizzle: usize },
}

#[derive(Clone, Copy)]
pub struct Pointer {
    pub buffer: usize,
    /// In bytes.
    pub offset: isize,
    pub cast: bool,
}

#[derive(Clone)]
pub struct Value {
    pub bytes: Vec<u8>,
    pub form: ValueForm,
    /// The pointers, textures and surfaces in a struct, each with the offset of its 8 bytes.
    pub handles: Vec<(usize, Arg)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ValueForm {
    Typed(Type),
    Struct,
    Raw,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    pub linear: bool,
    pub address: Address,
    pub normalized: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Address {
    None,
    ClampToEdge,
    Clamp,
    Repeat,
    MirroredRepeat,
}

impl Value {
    /// Writes `part` at `offset`, and grows to hold it.
    pub fn place(&mut self, offset: usize, part: Self) {
        let end = offset + part.bytes.len();
        self.bytes.resize(self.bytes.len().max(end), 0);
        self.bytes[offset..end].copy_from_slice(&part.bytes);
        self.handles.extend(part.handles.into_iter().map(|(at, handle)| (offset + at, handle)));
    }
}

impl Arg {
    /// What it is as a field of a struct, if it can be one.
    pub fn into_field(self, api: Api) -> Option<Value> {
        let handle = |handles| Value { bytes: vec![0; 8], form: ValueForm::Raw, handles };
        match self {
            Self::Value(value) => Some(value),
            Self::Null => Some(handle(Vec::new())),
            Self::Pointer(_) | Self::Texture(..) | Self::Surface(_) if api == Api::Cuda => {
                Some(handle(vec![(0, self)]))
            }
            _ => None,
        }
    }

    /// Calls `visit` for each buffer that it gives the kernel, with the pointer's offset.
    pub fn each_buffer(&self, visit: &mut impl FnMut(usize, isize)) {
        match self {
            Self::Pointer(pointer) => visit(pointer.buffer, pointer.offset),
            Self::Value(value) => value.handles.iter().for_each(|(_, handle)| handle.each_buffer(visit)),
            Self::Image(buffer) | Self::Texture(buffer, _) | Self::Surface(buffer) | Self::TensorMap { buffer, .. } => {
                visit(*buffer, 0);
            }
            Self::Null | Self::Local(_) | Self::Sampler(_) => {}
        }
    }
}

#[derive(Default)]
pub struct Bench {
    pub bytes: Option<f64>,
    pub flops: Option<f64>,
    pub items: Option<f64>,
    pub subtract: Option<String>,
}

impl Case {
    pub fn api(&self) -> Api {
        self.kernel.language.api()
    }

    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        self.buffers.iter().flat_map(|buffer| &buffer.fields)
    }

    pub fn checks(&self) -> impl Iterator<Item = (&Field, &Check)> {
        self.fields().filter_map(|field| Some((field, field.check.as_ref()?)))
    }

    /// The arguments of every launch, and what module variables are set to.
    pub fn args(&self) -> impl Iterator<Item = &Arg> {
        self.launches.iter().flat_map(|launch| &launch.args).chain(self.globals.iter().map(|(_, arg)| arg))
    }

    /// The sources of all initial and expected values.
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        let expected = self.checks().filter_map(|(_, check)| match &check.expect {
            Expect::Values(source) => Some(source),
            _ => None,
        });
        self.arrays.iter().filter_map(|array| array.init.as_ref()).chain(expected)
    }

    /// Files of data, and those of Python functions.
    pub fn data_files(&self) -> impl Iterator<Item = &PathBuf> {
        let of_sources = self.sources().filter_map(|source| match source {
            Source::File { file, .. } => Some(&file.path),
            Source::Python(call) => Some(&call.file),
            _ => None,
        });
        of_sources.chain(self.python.iter().flat_map(|needs| &needs.awaited).map(|(_, call)| &call.file))
    }

    /// Whether it is only partly read, since Python has yet to give some shape.
    pub fn awaits_shapes(&self) -> bool {
        self.python.as_ref().is_some_and(|needs| !needs.awaited.is_empty())
    }

    /// Every expression that has a value at each element.
    pub fn programs(&self) -> impl Iterator<Item = &Program> {
        let inits = self.arrays.iter().filter_map(|array| array.init.as_ref()?.program());
        inits.chain(self.checks().flat_map(|(_, check)| check.programs()))
    }

    pub fn device_bytes(&self) -> usize {
        self.buffers.iter().map(Buffer::bytes).sum()
    }
}
