//! The tests of piglit's `cl-program-tester`: `.cl` files with a configuration in a comment, and `.program_test` files.
//!
//! What a test states is carried over. The tester's flaws are not: here an expected NaN matches only NaN, and an
//! absolute tolerance is one.

mod arguments;
mod sections;

use super::model::{Access, Argument, Capture, Ending, Geometry, Language, Launch, Memory, Origin, Program, Tolerance};
use crate::os::Bytes;
use crate::source;
use anyhow::{Context, Result, bail, ensure};
use arguments::{Given, MAX_FILE_DATA, boolean, is_null, unsigned};
use sections::{Entry, Section};
use std::collections::BTreeMap;

/// Every device runs a work-group of this size, so only a larger one is a reason to skip.
const SMALL_GROUP: u64 = 64;

pub fn recognises(file: &[u8]) -> bool {
    let text = String::from_utf8_lossy(file);
    let text = text.trim_start_matches('\u{feff}');
    let first = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
    // Either header will do, so that a test with a slip in one is refused and not passed over.
    let has_header =
        |comment: &str| comment.lines().any(|line| matches!(sections::header(line), Some("config" | "test")));
    first.and_then(sections::header) == Some("config")
        || text.split_once("/*!").is_some_and(|(_, rest)| has_header(rest))
}

/// `open` gives the contents of a program's file by the name that the test has for it.
pub fn read(file: &Bytes, file_name: &str, open: &dyn Fn(&str) -> Result<Bytes>) -> Result<Capture> {
    let (stem, extension) = file_name.rsplit_once('.').unwrap_or((file_name, ""));
    let mut reader = Reader {
        capture: Capture {
            name: stem.to_owned(),
            origin: Origin { source: format!("the piglit test {file_name}"), ..Origin::default() },
            ..Capture::default()
        },
        defaults: Settings::default(),
        versions: (10, 0),
        room: MAX_FILE_DATA,
        open,
    };
    let opening = file.windows(3).position(|window| window == b"/*!").filter(|_| extension != "program_test");
    match opening {
        Some(start) => {
            let first_line = 1 + file[..start].iter().filter(|&&byte| byte == b'\n').count();
            let length = (file[start + 3..].windows(3).rposition(|window| window == b"!*/"))
                .with_context(|| format!("line {first_line}: cut short: this `/*!` has no `!*/`"))?;
            let (config, after) = file[start + 3..].split_at(length);
            // The manifest takes the configuration's place, unless the comment ended early and code lies within it.
            let is_one_comment = !config.windows(2).any(|window| window == b"*/");
            let code = if is_one_comment {
                [&file[..start], after[3..].trim_ascii_start()].concat().into()
            } else {
                file.clone()
            };
            reader.program(Language::OpenClC, code, stem)?;
            reader.configuration(&String::from_utf8_lossy(config), first_line)?;
        }
        None if extension == "cl" && !recognises(file) => reader.program(Language::OpenClC, file.clone(), stem)?,
        None => reader.configuration(String::from_utf8_lossy(file).trim_start_matches('\u{feff}'), 1)?,
    }
    Ok(reader.capture)
}

/// The keys that a test inherits from `[config]`.
#[derive(Clone)]
struct Settings {
    kernel: Option<String>,
    must_differ: bool,
    dimensions: usize,
    global: Option<Vec<u64>>,
    local: Option<Vec<u64>>,
    offset: Option<Vec<u64>>,
}

impl Default for Settings {
    fn default() -> Self {
        let one = Some(vec![1; 3]);
        Self { kernel: None, must_differ: false, dimensions: 1, global: one.clone(), local: one, offset: None }
    }
}

impl Settings {
    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let sizes = || {
            let sizes = (!is_null(value)).then(|| value.split_whitespace().map(unsigned).collect::<Result<Vec<_>>>());
            let sizes = sizes.transpose()?;
            ensure!(sizes.as_ref().is_none_or(|sizes| sizes.len() == 3), "it needs three numbers");
            Ok(sizes)
        };
        match key {
            "kernel_name" => self.kernel = Some(value.to_owned()).filter(|name| !is_null(name)),
            "expect_test_fail" => self.must_differ = boolean(value)?,
            "dimensions" => self.dimensions = unsigned(value)? as usize,
            "global_size" => self.global = sizes()?,
            "local_size" => self.local = sizes()?,
            "global_offset" => self.offset = sizes()?,
            _ => bail!("this key is unknown, or does not belong in this section"),
        }
        ensure!((1..=3).contains(&self.dimensions), "it must be 1, 2 or 3");
        Ok(())
    }
}

struct Reader<'a> {
    capture: Capture,
    defaults: Settings,
    /// Ten times the least and the greatest OpenCL C version; 0 is no limit.
    versions: (u64, u64),
    room: usize,
    open: &'a dyn Fn(&str) -> Result<Bytes>,
}

impl Reader<'_> {
    fn program(&mut self, kind: Language, code: Bytes, stem: &str) -> Result<()> {
        ensure!(self.capture.program.is_none(), "the test has more than one program");
        self.capture.program = Some(Program { kind, code, stem: Some(stem.to_owned()), headers: Vec::new() });
        Ok(())
    }

    fn configuration(&mut self, text: &str, first_line: usize) -> Result<()> {
        let sections = sections::parse(text, first_line)?;
        let mut is_configured = false;
        for section in &sections {
            let place = || format!("line {}", section.line);
            match section.name {
                "config" if is_configured => bail!("{}: this is a second [config]", place()),
                "config" => {
                    is_configured = true;
                    // A repeated key replaces the earlier one.
                    let last: BTreeMap<_, _> = section.entries.iter().map(|entry| (entry.key, entry)).collect();
                    for entry in last.values() {
                        self.configure(entry.key, &entry.value).with_context(|| entry.place())?;
                    }
                    self.language_version().with_context(place)?;
                }
                "test" if !is_configured => bail!("{}: [test] stands before [config]", place()),
                "test" if self.capture.build_must_fail => bail!("{}: expect_build_fail rules out a [test]", place()),
                "test" => self.test(section)?,
                name => {
                    let kind = if name == "program source" { Language::OpenClC } else { Language::OpenClBinary };
                    let stem = self.capture.name.clone();
                    self.program(kind, section.text.clone().into_bytes().into(), &stem).with_context(place)?;
                }
            }
        }
        ensure!(is_configured, "line {first_line}: there is no [config]");
        Ok(())
    }

    fn configure(&mut self, key: &str, value: &str) -> Result<()> {
        let Capture { requires, options, .. } = &mut self.capture;
        let words = value.split_whitespace();
        match key {
            "name" => self.capture.description = Some(value.to_owned()),
            "clc_version_min" => self.versions.0 = unsigned(value)?,
            "clc_version_max" => self.versions.1 = unsigned(value)?,
            "platform_regex" => requires.push(format!("platform:{value}")),
            "device_regex" => requires.push(format!("device:{value}")),
            "require_platform_extensions" | "require_device_extensions" => requires.extend(words.map(str::to_owned)),
            "require_device_features" => requires.extend(words.map(|feature| format!("__opencl_c_{feature}"))),
            "need_image_support" => requires.extend(boolean(value)?.then(|| "images".to_owned())),
            "build_options" => *options = source::options::words(value),
            "expect_build_fail" => self.capture.build_must_fail = boolean(value)?,
            "program_source_file" | "program_binary_file" => {
                let kind = if key.contains("source") { Language::OpenClC } else { Language::OpenClBinary };
                let file_name = value.rsplit('/').next().unwrap_or(value);
                self.program(kind, (self.open)(value)?, file_name.split('.').next().unwrap_or(file_name))?;
            }
            _ => self.defaults.set(key, value)?,
        }
        Ok(())
    }

    /// piglit compiles for the device's version. A manifest serves every device, so it takes 1.2, which all have.
    fn language_version(&mut self) -> Result<()> {
        let (least, greatest) = self.versions;
        ensure!(greatest == 0 || least <= greatest, "clc_version_max is below clc_version_min");
        let dotted = |version: u64| format!("{}.{}", version / 10, version % 10);
        let version = least.max(12).min(if greatest == 0 { u64::MAX } else { greatest });
        if least > 12 {
            self.capture.requires.push(format!("opencl_c_{}", dotted(least)));
        }
        if version > 10 && !self.capture.options.iter().any(|option| option.contains("-cl-std")) {
            self.capture.options.push(format!("-cl-std=CL{}", dotted(version)));
        }
        Ok(())
    }

    fn test(&mut self, section: &Section) -> Result<()> {
        let mut settings = self.defaults.clone();
        let mut launch = Launch::default();
        let mut given = BTreeMap::<usize, [Option<Given>; 2]>::new();
        for entry @ Entry { key, value, .. } in &section.entries {
            match *key {
                "name" => launch.name = Some(value.clone()),
                "arg_in" | "arg_out" => {
                    let (position, argument) =
                        arguments::parse(value, &mut self.room).with_context(|| entry.place())?;
                    let slot = &mut given.entry(position).or_default()[usize::from(*key == "arg_out")];
                    ensure!(slot.replace(argument).is_none(), "{}: argument {position} is given twice", entry.place());
                }
                _ => settings.set(key, value).with_context(|| entry.place())?,
            }
        }
        let place = format!("line {}", section.line);
        for (expected, (position, [input, output])) in given.into_iter().enumerate() {
            ensure!(position == expected, "{place}: the test has no argument {expected}");
            let argument = join(input, output, &mut launch.memories);
            launch.arguments.push(argument.with_context(|| format!("{place}: argument {position}"))?);
        }
        let used = |sizes: Option<Vec<u64>>| sizes.map(|sizes| sizes[..settings.dimensions].to_vec());
        launch.geometry = Geometry {
            outer: used(settings.global).with_context(|| format!("{place}: global_size cannot be null"))?,
            inner: used(settings.local),
            offset: used(settings.offset),
            ..Geometry::default()
        };
        let group = launch.geometry.inner.iter().flatten().fold(1, |size: u64, &axis| size.saturating_mul(axis));
        let group = group.min(u32::MAX.into());
        launch.requires.extend((group > SMALL_GROUP).then(|| format!("group:{group}")));
        launch.entry = vec![settings.kernel.with_context(|| format!("{place}: the test has no kernel_name"))?];
        launch.ending = Ending::Stated { must_differ: settings.must_differ };
        self.capture.launches.push(launch);
        Ok(())
    }
}

/// One argument, from what `arg_in` and `arg_out` say of it.
fn join(input: Option<Given>, output: Option<Given>, memories: &mut Vec<Memory>) -> Result<Argument> {
    let input = match (input, &output) {
        (Some(Given::Plain(argument)), None) => return Ok(argument),
        (Some(Given::Plain(_)), Some(_)) => bail!("it is an output, so its input must be a buffer"),
        (Some(Given::Memory(memory)), _) => Some(memory),
        (None, _) => None,
    };
    ensure!(input.as_ref().is_none_or(|input| input.tolerance == Tolerance::Exact), "an input has no tolerance");
    memories.push(match (input, output) {
        (Some(input), None) => input,
        (input, Some(Given::Memory(output))) if output.before.is_some() => {
            let fits = |input: &Memory| input.size == output.size && input.image.is_none() && output.image.is_none();
            ensure!(input.as_ref().is_none_or(fits), "its input and its output must be buffers of one size");
            let access = Some(if input.is_some() { Access::ReadWrite } else { Access::Write });
            Memory { before: input.and_then(|input| input.before), after: output.before.clone(), access, ..output }
        }
        _ => bail!("an output must be a buffer or an image, with its values"),
    });
    Ok(Argument::memory(memories.len() - 1))
}
