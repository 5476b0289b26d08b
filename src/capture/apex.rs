//! NVIDIA APEX's CUDA kernel context files.
//!
//! Where APEX's reader and its writer disagree about padding, this follows the writer.

use super::cursor::{Cursor, word};
use super::image::Image;
use super::model::{Access, Api, Argument, Capture, Ending, Geometry, Launch, Memory, Origin, Pointer, Tolerance};
use crate::os::Bytes;
use anyhow::Result;

const VERSION: u32 = 103;
const HEADER_OFFSET: u32 = 32;
const MAX_PARAMETER_BYTES: usize = 256;

/// There is no magic number. Any two of the first three fields will do, so that damage to one can be named.
pub fn recognises(file: &[u8]) -> bool {
    let expected = [VERSION, file.len() as u32, HEADER_OFFSET];
    let matches = (0..3).filter(|&index| word(file, index) == Some(expected[index])).count();
    matches >= 2 || file.len() < 12 && word(file, 0) == Some(VERSION)
}

pub fn read(file: &Bytes, file_name: &str) -> Result<Capture> {
    let ending = error_code(file_name).map_or(Ending::Completed, |code| Ending::Faulted(format!("CUDA error {code}")));
    let mut reader = Reader { cursor: Cursor::new(file), launch: Launch { ending, ..Launch::default() } };

    let version = reader.u32("the version")?;
    reader
        .cursor
        .require(version == VERSION, format_args!("APEX version {version} is unknown; only {VERSION} is read"))?;
    let (size, length) = (reader.u32("the file size")? as usize, file.len());
    let damage = if length < size { "cut short" } else { "inconsistent" };
    reader
        .cursor
        .require(size == length, format_args!("{damage}: the file should have {size} bytes, and has {length}"))?;
    let header = reader.u32("the header offset")?;
    reader
        .cursor
        .require(header == HEADER_OFFSET, format_args!("the header offset is {header}, not {HEADER_OFFSET}"))?;
    let objects = reader.u32("the object block offset")?;
    let parameters = reader.u32("the parameter block offset")?;
    reader.cursor.bytes(12, "the preamble")?;

    let kernel = reader.name("the kernel's name")?;
    reader.name("the module's name")?;
    let (frame, call) = (reader.u32("the frame")?, reader.u32("the call")?);
    let instance = reader.u32("the instance")?;
    reader.cursor.require(instance < 2, format_args!("the instance is {instance}, not 0 or 1"))?;
    let hidden_bytes = reader.geometry()?;
    for _ in 0..reader.block_count(objects, "object")? {
        reader.object()?;
    }
    let mut packed_bytes = hidden_bytes;
    for _ in 0..reader.block_count(parameters, "parameter")? {
        packed_bytes = reader.parameter(packed_bytes)?;
    }
    let surplus = reader.cursor.remaining();
    reader.cursor.bytes(0, "the last parameter's padding")?;
    reader.cursor.require(surplus == 0, format_args!("inconsistent: {surplus} bytes follow the last parameter"))?;

    // NVRTC takes no `$` in a name, so ported sources spell it `_`.
    let instances = ['$', '_'].map(|mark| format!("{kernel}_templ{mark}{instance}"));
    reader.launch.entry = (instance == 0).then(|| kernel.clone()).into_iter().chain(instances).collect();
    Ok(Capture {
        name: file_name.to_owned(),
        description: Some(format!("{kernel}, call {call} of frame {frame}")),
        origin: Origin { source: format!("the NVIDIA APEX kernel context {file_name}"), ..Origin::default() },
        api: Api::Cuda,
        launches: vec![reader.launch],
        notes: Vec::from_iter((instance == 1).then(|| {
            "APEX does not record the storage texture of a second instance; bind it in [globals] if it is read".into()
        })),
        ..Capture::default()
    })
}

/// Only the name marks a failed launch: it ends in the call and the frame, `E`, and the `CUresult`.
fn error_code(file_name: &str) -> Option<u32> {
    let (before, after) = file_name.rsplit_once('_')?.1.split_once('E')?;
    (before.len() == 8 && before.bytes().all(|digit| digit.is_ascii_digit())).then_some(())?;
    after.get(..3)?.parse().ok()
}

struct Reader<'a> {
    cursor: Cursor<'a>,
    launch: Launch,
}

impl Reader<'_> {
    fn u32(&mut self, what: &str) -> Result<u32> {
        self.cursor.align(4).u32(what)
    }

    fn name(&mut self, what: &str) -> Result<String> {
        let length = self.u32(what)?;
        let bytes = self.cursor.bytes(length as usize, what)?;
        String::from_utf8(bytes.to_vec()).map_err(|_| self.cursor.error(format_args!("{what} is not text")))
    }

    /// Reads the launch sizes and adds the hidden parameters. Returns the room that those take.
    fn geometry(&mut self) -> Result<usize> {
        let shared_bytes = self.u32("the shared memory size")?.into();
        let mut sizes = |count, what| (0..count).map(|_| self.u32(what).map(u64::from)).collect::<Result<Vec<_>>>();
        let (block, grid) = (sizes(3, "the block size")?, sizes(2, "the grid size")?);
        self.cursor.require(!block.contains(&0), format_args!("the block size is {block:?}"))?;
        self.launch.geometry = Geometry { outer: grid, inner: Some(block), shared_bytes, ..Geometry::default() };

        let counts = match self.u32("the kernel type")? {
            0 => 0,
            1 | 4 => 1,
            2 => 2,
            3 => 4,
            other => return Err(self.cursor.error(format_args!("kernel type {other} is unknown"))),
        };
        let typed = |bytes: &[u8], element: &str| Argument::Value {
            bytes: bytes.to_vec(),
            element: Some(element.to_owned()),
            pointers: Vec::new(),
        };
        self.launch.arguments = vec![Argument::Null, typed(&[0, 0], "u16")];
        let thread_counts = self.cursor.bytes(16, "the thread counts")?;
        self.launch.arguments.extend(thread_counts.chunks(4).take(counts).map(|count| typed(count, "u32")));
        // A program with 4-byte pointers needs the least.
        Ok(6 + 4 * counts)
    }

    /// The count that opens a block, which is not padded.
    fn block_count(&mut self, stated_offset: u32, block: &str) -> Result<u32> {
        let is_in_place = self.cursor.offset == stated_offset as usize;
        let count = self.cursor.u32(&format!("the {block} count"))?;
        let cause =
            format_args!("inconsistent: the {block} block starts here, but the preamble says at {stated_offset}");
        self.cursor.require(is_in_place, cause)?;
        Ok(count)
    }

    fn object(&mut self) -> Result<()> {
        let kind = self.u32("an object's type")?;
        self.cursor.require(matches!(kind, 1 | 2 | 4 | 5), format_args!("object type {kind} is unknown"))?;
        let name = self.name("an object's name")?;
        let mode = if kind == 4 { self.u32("a surface's mode")? } else { 1 };
        self.cursor.require((1..=3).contains(&mode), format_args!("surface mode {mode} is unknown"))?;
        let image = if kind >= 4 { Some(self.array()?) } else { None };
        let size = match &image {
            Some(image) => image.bytes().map_err(|cause| self.cursor.error(cause))?,
            None => self.u32("an object's size")? as usize,
        };
        // An empty texture was never bound, and CUDA cannot make one.
        if size == 0 {
            return Ok(());
        }
        let is_float = image.as_ref().is_some_and(|image| image.channel.starts_with('f'));
        let tolerance = if is_float { Tolerance::Apex } else { Tolerance::Exact };
        let memory = self.memory(&name, mode, 4, Memory { size, image, tolerance, ..Memory::default() })?;
        let bound = match kind {
            2 => Argument::memory(memory),
            4 => Argument::Surface { memory },
            _ => Argument::Texture { memory, sampler: None },
        };
        self.launch.globals.push((name, bound));
        Ok(())
    }

    fn array(&mut self) -> Result<Image> {
        let descriptor = self.cursor.align(4).bytes(24, "an array's descriptor")?;
        let [format, channels, width, height, depth, flags] =
            std::array::from_fn(|index| word(&descriptor, index).unwrap_or_default());
        Image::cuda(format, channels, [width, height, depth].map(u64::from), flags)
            .map_err(|cause| self.cursor.error(cause))
    }

    /// Returns the room that the parameters take with this one, given what they took before.
    fn parameter(&mut self, packed_bytes: usize) -> Result<usize> {
        let name = self.name("a parameter's name")?;
        let alignment = self.u32("a parameter's alignment")? as usize;
        let is_possible = alignment.is_power_of_two() && alignment <= MAX_PARAMETER_BYTES;
        self.cursor.require(is_possible, format_args!("parameter {name:?} has an alignment of {alignment}"))?;
        let intent = self.u32("a parameter's intent")?;
        let (element, element_bytes) = match intent >> 2 {
            0 => (None, 1),
            4 => (Some("f32".to_owned()), 4),
            8 => (Some("f64".to_owned()), 8),
            other => {
                return Err(self.cursor.error(format_args!("parameter {name:?} has the unknown float type {other}")));
            }
        };
        let data_offset = i64::from(self.u32("a parameter's data offset")? as i32);
        let size = self.u32("a parameter's size")? as usize;
        let cause = format_args!("inconsistent: parameter {name:?} has {size} bytes of {element_bytes}-byte floats");
        self.cursor.require(size.is_multiple_of(element_bytes), cause)?;

        let mode = intent & 3;
        let packed_bytes = packed_bytes + if mode == 0 && size > 0 { size } else { alignment };
        let cause = format_args!("inconsistent: with {name:?}, the parameters pass APEX's {MAX_PARAMETER_BYTES} bytes");
        self.cursor.require(packed_bytes <= MAX_PARAMETER_BYTES, cause)?;
        let argument = match (mode, size) {
            (0, _) => {
                let value = self.cursor.align(alignment).bytes(size, &format!("the value of {name:?}"))?;
                if size == 0 { Argument::Null } else { Argument::value(&value) }
            }
            (_, 0) => Argument::Null,
            _ => {
                let tolerance = if element.is_some() { Tolerance::Apex } else { Tolerance::Exact };
                let described = Memory { size, element, tolerance, ..Memory::default() };
                Argument::Pointer(Pointer {
                    memory: self.memory(&name, mode, alignment, described)?,
                    offset: -data_offset,
                })
            }
        };
        self.launch.arguments.push(argument);
        Ok(packed_bytes)
    }

    /// Reads the contents that `mode` announces, and returns the new memory's index.
    fn memory(&mut self, name: &str, mode: u32, alignment: usize, described: Memory) -> Result<usize> {
        let mut contents = |bit: u32, when: &str| {
            let what = format!("{name:?} {when} the launch");
            (mode & bit != 0).then(|| self.cursor.align(alignment).bytes(described.size, &what)).transpose()
        };
        let (before, after) = (contents(1, "before")?, contents(2, "after")?);
        self.launch.memories.push(Memory {
            name: Some(name.to_owned()),
            before,
            // After a failed launch, the slot is there but was never filled.
            after: after.filter(|_| self.launch.ending == Ending::Completed),
            access: Some([Access::Read, Access::Write, Access::ReadWrite][mode as usize - 1]),
            ..described
        });
        Ok(self.launch.memories.len() - 1)
    }
}
