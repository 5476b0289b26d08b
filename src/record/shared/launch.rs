//! A launch file, in capture format 1.
//!
//! Stored captures must open in every later release: a change to any type here is a new version, read beside this one.

use super::checksum::checksum;
use super::wire::{Input, Malformed, Wire, wire};

pub const MAGIC: &[u8; 8] = b"KCLAUNCH";
pub const VERSION: u32 = 1;
/// Data is stored in pieces of this size, so that what a launch leaves alone is not stored again.
pub const CHUNK_BYTES: usize = 1 << 20;

wire! {
    struct Launch {
        /// The executable's file name.
        program: String,
        device: String,
        driver: String,
        entry: String,
        frame: u64,
        code: Code,
        geometry: Geometry,
        arguments: Vec<Argument>,
        memories: Vec<Memory>,
        variables: Vec<Variable>,
        ending: Ending,
    }

    /// Bytes that are kept in the data folder.
    struct Blob {
        len: u64,
        /// The checksum of each chunk.
        chunks: Vec<u64>,
    }

    struct Code {
        kind: CodeKind,
        data: Blob,
        options: String,
        headers: Vec<Header>,
    }

    enum CodeKind {
        0 => OpenClSource,
        1 => SpirV,
        2 => OpenClBinary,
        3 => Ptx,
        4 => Cubin,
        5 => Fatbin,
    }

    /// One `#include` line and the file that it found.
    struct Header {
        name: String,
        /// The header that has the line, or else the main source.
        included_by: Option<u32>,
        text: Blob,
    }

    /// Sizes are given x first. An empty list was not given.
    #[derive(Default)]
    struct Geometry {
        /// Work-items on OpenCL, blocks on CUDA.
        outer: Vec<u64>,
        inner: Vec<u64>,
        offset: Vec<u64>,
        cluster: Vec<u64>,
        shared_bytes: u64,
        cooperative: bool,
    }

    struct Argument {
        /// Like `type_name`, empty unless the driver knows it.
        name: String,
        type_name: String,
        passed: Passed,
    }

    enum Passed {
        0 => Value { bytes: Vec<u8>, references: Vec<Reference> },
        /// An OpenCL buffer, sub-buffer or image.
        1 => Memory { memory: u32, offset: u64 },
        2 => Null,
        3 => Local { bytes: u64 },
        4 => Sampler { sampler: Sampler },
    }

    /// Eight bytes of a CUDA argument that equal an address in an allocation, or a live handle.
    struct Reference {
        at: u32,
        target: Target,
    }

    enum Target {
        0 => Pointer { memory: u32, offset: u64 },
        /// With `fractions`, integer channels are read as numbers up to 1.
        1 => Texture { memory: u32, sampler: Sampler, fractions: bool },
        2 => Surface { memory: u32 },
    }

    struct Sampler {
        linear: bool,
        address: Address,
        normalized: bool,
    }

    enum Address {
        0 => None,
        1 => ClampToEdge,
        2 => Clamp,
        3 => Repeat,
        4 => MirroredRepeat,
    }

    struct Memory {
        /// Where it lay on a CUDA device, else 0.
        address: u64,
        layout: Layout,
        before: Blob,
        /// Present if the launch completed and changed it.
        after: Option<Blob>,
    }

    /// Formats are the APIs' own constants. Rows have no gaps.
    enum Layout {
        0 => Bytes,
        /// The shape has the slowest axis first; with `layered`, that axis counts the layers.
        1 => OpenClImage { order: u32, channel_type: u32, shape: Vec<u64>, layered: bool },
        2 => CudaArray { format: u32, channels: u32, width: u64, height: u64, depth: u64, flags: u32 },
        /// Linear memory behind a texture.
        3 => CudaTexels { format: u32, channels: u32 },
    }

    /// A CUDA module variable: a pointer to its contents, or the texture or surface whose handle it holds.
    struct Variable {
        name: String,
        target: Target,
        /// Before the launch it held what loading the module puts there.
        pristine: bool,
    }

    enum Ending {
        0 => Completed,
        1 => Faulted { cause: String },
        /// The process ended while the launch ran.
        2 => Unfinished,
    }
}

impl Blob {
    pub fn of(bytes: &[u8]) -> Self {
        Self { len: bytes.len() as u64, chunks: bytes.chunks(CHUNK_BYTES).map(checksum).collect() }
    }
}

impl Launch {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = MAGIC.to_vec();
        VERSION.write(&mut out);
        self.write(&mut out);
        checksum(&out).write(&mut out);
        out
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let malformed = |offset, cause: &str| Err(Malformed { offset, cause: cause.to_owned() });
        if !bytes.starts_with(MAGIC) {
            return malformed(0, "not a launch file of kerncase");
        }
        let mut input = Input { bytes, offset: MAGIC.len() };
        let version = u32::read(&mut input)?;
        if version != VERSION {
            return malformed(
                MAGIC.len(),
                &format!("capture format {version} is unknown; this release reads {VERSION}"),
            );
        }
        let launch = Self::read(&mut input)?;
        let end = input.offset;
        if u64::read(&mut input)? != checksum(&bytes[..end]) {
            return malformed(end, "the checksum does not match, so the file is damaged");
        }
        if input.left() > 0 {
            return malformed(input.offset, "the file goes on after its checksum");
        }
        Ok(launch)
    }
}
