//! The capture folders of Intel's OpenCL Intercept Layer.

use super::image::{Address, Image, Sampler};
use super::model::{Argument, Capture, Ending, Geometry, Language, Launch, Memory, Origin, Pointer, Program};
use crate::os::Bytes;
use crate::source;
use anyhow::{Context, Result, bail, ensure};
use std::collections::{BTreeMap, HashMap};
use std::path::Path;

/// A folder's files by their path in it, as in `Pre/….bin`.
pub type Files = BTreeMap<String, Bytes>;

/// Any two will do, so that a missing one can be named.
pub fn recognises(folder: &Path) -> bool {
    let marks = ["kernelName.txt", "worksizes.txt", "enqueueNumber.txt", "buildOptions.txt"];
    marks.iter().filter(|mark| folder.join(mark).is_file()).count() >= 2
}

pub fn load(folder: &Path) -> Result<Files> {
    let mut files = Files::new();
    for prefix in ["", "Pre/", "Post/"].into_iter().filter(|prefix| folder.join(prefix).is_dir()) {
        for entry in folder.join(prefix).read_dir()? {
            let entry = entry?;
            let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
            // A link could bring any of the user's files into the project.
            ensure!(!entry.file_type()?.is_symlink(), "{name} is a link, which the Intercept Layer never writes");
            if entry.file_type()?.is_file() {
                files.insert(name.clone(), Bytes::open(&entry.path()).context(name)?);
            }
        }
    }
    Ok(files)
}

pub fn read(files: &Files) -> Result<Capture> {
    let kernel = required(files, "kernelName.txt")?;
    ensure!(!kernel.is_empty(), "kernelName.txt is empty");
    let enqueue: u64 = number(required(files, "enqueueNumber.txt")?).context("enqueueNumber.txt")?;
    let options = source::options::words(required(files, "buildOptions.txt")?);
    let mut reader = Reader {
        files,
        before: dumps(files, "Pre/")?,
        after: dumps(files, "Post/")?,
        allocations: HashMap::new(),
        launch: Launch {
            entry: vec![kernel.to_owned()],
            geometry: geometry(required(files, "worksizes.txt")?).context("worksizes.txt")?,
            ..Launch::default()
        },
    };
    if reader.after.is_empty() && !reader.before.is_empty() {
        reader.launch.ending = Ending::Faulted("the program died before the results were saved".into());
    }
    let types: Vec<_> = text(files, "ArgumentDataTypes.txt")?.unwrap_or_default().lines().collect();
    let numbered = files.keys().filter_map(|name| argument_index(name)).chain(reader.before.keys().copied());
    let count = numbered.map(|index| index.saturating_add(1)).max().unwrap_or(0).max(types.len());
    for index in 0..count {
        let argument = reader.argument(index, types.get(index).map(|name| name.trim()))?;
        reader.launch.arguments.push(argument);
    }
    let source = format!("the OpenCL Intercept Layer capture Enqueue_{enqueue}_{kernel}");
    Ok(Capture {
        name: format!("{kernel}-{enqueue}"),
        origin: Origin { source, ..Origin::default() },
        program: program(files)?,
        options,
        launches: vec![reader.launch],
        ..Capture::default()
    })
}

fn text<'a>(files: &'a Files, name: &str) -> Result<Option<&'a str>> {
    let text = files.get(name).map(|bytes| str::from_utf8(bytes).with_context(|| format!("{name} is not text")));
    Ok(text.transpose()?.map(|text| text.trim_start_matches('\u{feff}').trim()))
}

fn required<'a>(files: &'a Files, name: &str) -> Result<&'a str> {
    text(files, name)?.with_context(|| format!("{name} is missing"))
}

fn number(text: &str) -> Result<u64> {
    text.parse().ok().with_context(|| format!("{text:?} is not a whole number"))
}

fn numbers(text: &str) -> Result<Vec<u64>> {
    text.split_whitespace().map(number).collect()
}

fn program(files: &Files) -> Result<Option<Program>> {
    let kinds = [
        ("kernel.cl", Language::OpenClC),
        ("kernel.spv", Language::Spirv),
        ("DeviceBinary0.bin", Language::OpenClBinary),
    ];
    let found = kinds.into_iter().find_map(|(name, kind)| Some((files.get(name)?.clone(), kind)));
    let Some((mut code, kind)) = found else { return Ok(None) };
    if kind == Language::OpenClC {
        // One who edits the file may have removed the NUL, or added to the text after it.
        code = code.iter().copied().filter(|&byte| byte != 0).collect::<Vec<_>>().into();
    }
    ensure!(!code.is_empty(), "the program's file is empty");
    Ok(Some(Program { kind, code, stem: None, headers: Vec::new() }))
}

fn geometry(text: &str) -> Result<Geometry> {
    let lines = text.lines().zip(1..).map(|(line, at)| numbers(line).with_context(|| format!("line {at}")));
    let lines = lines.collect::<Result<Vec<_>>>()?;
    let [global, local, offset] = &lines[..] else { bail!("it has {} lines, not 3", lines.len()) };
    ensure!(
        (1..=3).contains(&global.len()) && local.len() == global.len() && offset.len() == global.len(),
        "inconsistent: its lines must each have the same 1 to 3 numbers"
    );
    let given = |sizes: &Vec<u64>| sizes.iter().any(|&size| size > 0).then(|| sizes.clone());
    Ok(Geometry { outer: global.clone(), inner: given(local), offset: given(offset), ..Geometry::default() })
}

fn argument_index(file_name: &str) -> Option<usize> {
    let prefixes = ["Argument", "Local", "Sampler", "Image_MetaData_", "SVM_Arg_Offset_"];
    prefixes.iter().find_map(|prefix| file_name.strip_prefix(prefix)?.split_once('.')?.0.parse().ok())
}

#[derive(Clone, Copy)]
struct Dump<'a> {
    file_name: &'a str,
    /// As in `Buffer_0001.bin`; it is the same for every argument that shares the memory.
    allocation: &'a str,
    contents: &'a Bytes,
}

/// The dumps in one folder, by argument.
fn dumps<'a>(files: &'a Files, folder: &str) -> Result<BTreeMap<usize, Dump<'a>>> {
    let mut dumps = BTreeMap::new();
    for (file_name, contents) in files.iter().filter(|(name, _)| name.starts_with(folder)) {
        // From the right, since a kernel's name may contain `_Arg_`.
        let Some((index, allocation)) = file_name.rsplit_once("_Arg_").and_then(|(_, rest)| rest.split_once('_'))
        else {
            continue;
        };
        let index = number(index).context(file_name.clone())? as usize;
        if let Some(other) = dumps.insert(index, Dump { file_name, allocation, contents }) {
            bail!("inconsistent: {} and {file_name} are both of argument {index}", other.file_name);
        }
    }
    Ok(dumps)
}

struct Reader<'a> {
    files: &'a Files,
    before: BTreeMap<usize, Dump<'a>>,
    after: BTreeMap<usize, Dump<'a>>,
    allocations: HashMap<&'a str, usize>,
    launch: Launch,
}

impl Reader<'_> {
    fn parse<T>(&self, file_name: String, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        text(self.files, &file_name)?.map(parse).transpose().context(file_name)
    }

    fn argument(&mut self, index: usize, type_name: Option<&str>) -> Result<Argument> {
        let value = self.files.get(&format!("Argument{index}.bin"));
        let image = self.parse(format!("Image_MetaData_{index}.txt"), |text| image(text, type_name))?;
        let offset = self.parse(format!("SVM_Arg_Offset_{index}.txt"), number)?;
        let is_memory = image.is_some() || offset.is_some() || self.before.contains_key(&index);
        // A buffer that was later replaced by NULL still has its dumps.
        if is_memory && value.is_some_and(|handle| !handle.is_empty() && handle.iter().all(|&byte| byte == 0)) {
            return Ok(Argument::Null);
        }
        if is_memory {
            let memory = self.memory(index, image, type_name)?;
            let offset = offset.unwrap_or(0);
            let size = self.launch.memories[memory].size;
            ensure!(offset <= size as u64, "inconsistent: argument {index} is at offset {offset} of {size} bytes");
            return Ok(Argument::Pointer(Pointer { memory, offset: offset as i64 }));
        }
        if let Some(sampler) = self.parse(format!("Sampler{index}.txt"), sampler)? {
            return Ok(Argument::Sampler(sampler));
        }
        let is_pointer = type_name.is_some_and(|name| name.ends_with('*'));
        match (self.parse(format!("Local{index}.txt"), number)?, value) {
            (Some(size), _) => Ok(Argument::Local(size)),
            (_, Some(value)) if value.is_empty() => bail!("Argument{index}.bin is cut short at offset 0"),
            (_, Some(value)) if is_pointer && value.iter().all(|&byte| byte == 0) => Ok(Argument::Null),
            (_, Some(value)) => Ok(Argument::Value {
                bytes: value.to_vec(),
                element: type_name.map(str::to_owned),
                pointers: Vec::new(),
            }),
            (None, None) => bail!("inconsistent: no file describes argument {index}"),
        }
    }

    fn memory(&mut self, index: usize, image: Option<Image>, type_name: Option<&str>) -> Result<usize> {
        let before = *self.before.get(&index).with_context(|| format!("Pre/ has no dump of argument {index}"))?;
        let after = self.after.get(&index).copied();
        let is_complete = after.is_some() || self.launch.ending != Ending::Completed;
        ensure!(is_complete, "Post/ has no dump of argument {index}");
        let is_described = image.is_some() || !before.allocation.starts_with("Image");
        ensure!(is_described, "Image_MetaData_{index}.txt is missing");
        let size = match &image {
            Some(image) => image.bytes()?,
            None => before.contents.len().max(after.map_or(1, |after| after.contents.len())),
        };
        for Dump { file_name, contents, .. } in [Some(before), after].into_iter().flatten() {
            let length = contents.len();
            ensure!(length >= size, "{file_name} is cut short at offset {length}: it should have {size} bytes");
            ensure!(length == size, "inconsistent: {file_name} goes on past offset {size}, where the image ends");
        }
        let memory = Memory {
            size,
            before: Some(before.contents.clone()),
            after: after.map(|after| after.contents.clone()).filter(|after| after != before.contents),
            element: type_name.and_then(|name| name.strip_suffix('*')).map(str::to_owned),
            image,
            ..Memory::default()
        };
        let position = *self.allocations.entry(before.allocation).or_insert(self.launch.memories.len());
        match self.launch.memories.get(position) {
            None => self.launch.memories.push(memory),
            Some(known) => ensure!(
                known.before == memory.before && known.after == memory.after,
                "inconsistent: argument {index} shares {} with an earlier one, but their dumps differ",
                before.allocation
            ),
        }
        Ok(position)
    }
}

fn image(text: &str, type_name: Option<&str>) -> Result<Image> {
    let fields = numbers(text)?;
    let [width, height, depth, pixel_bytes, _, _, channel_type, channel_order, image_type] = fields[..] else {
        bail!("it has {} lines, not 9", fields.len());
    };
    // The layer records both kinds of 1D image as 2D.
    let (shape, layered) = match (image_type, type_name) {
        (0x10F1, Some("image1d_t")) | (0x10F4, _) => (vec![width], false),
        (0x10F1, Some("image1d_array_t")) | (0x10F5, _) => (vec![height, width], true),
        (0x10F1, _) => (vec![height, width], false),
        (0x10F2, _) => (vec![depth, height, width], false),
        (0x10F3, _) => (vec![depth, height, width], true),
        _ => bail!("line 9: image type {image_type} is not supported"),
    };
    ensure!(!shape.contains(&0), "inconsistent: the image's shape is {shape:?}");
    let image = Image::opencl(channel_order.try_into()?, channel_type.try_into()?, shape, layered)?;
    let expected = image.channels * image.channel_bytes;
    ensure!(
        pixel_bytes == expected,
        "line 4: inconsistent: a pixel of this format has {expected} bytes, not {pixel_bytes}"
    );
    Ok(image)
}

fn sampler(text: &str) -> Result<Sampler> {
    // OpenCL's defaults, for a sampler made from a property list.
    let mut sampler = Sampler { linear: false, address: Address::Clamp, normalized: true };
    for pair in text.split(',').map(str::trim).filter(|pair| *pair != "NULL") {
        let address = pair.strip_prefix("CL_SAMPLER_ADDRESSING_MODE = CL_ADDRESS_").and_then(Address::named);
        match (pair, address) {
            (_, Some(address)) => sampler.address = address,
            ("CL_SAMPLER_NORMALIZED_COORDS = CL_TRUE", _) => sampler.normalized = true,
            ("CL_SAMPLER_NORMALIZED_COORDS = CL_FALSE", _) => sampler.normalized = false,
            ("CL_SAMPLER_FILTER_MODE = CL_FILTER_LINEAR", _) => sampler.linear = true,
            ("CL_SAMPLER_FILTER_MODE = CL_FILTER_NEAREST", _) => sampler.linear = false,
            _ => bail!("the sampler property {pair:?} is not supported"),
        }
    }
    Ok(sampler)
}
