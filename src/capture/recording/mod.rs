//! The captures that `kerncase record` writes.

mod memories;

use super::image::{Address, Sampler};
use super::model::{Argument, Capture, Ending, Geometry, Header, Language, Launch, Origin, Program};
use crate::declaration::{self, Kind, Parameter};
use crate::os::Bytes;
use crate::record::shared::checksum::checksum;
use crate::record::shared::launch::{self as stored, Blob, CHUNK_BYTES, CodeKind, Passed, Target};
use crate::record::shared::{folder, words};
use crate::source::{self};
use anyhow::{Context, Result, anyhow, bail, ensure};
use memories::Memories;
use rayon::prelude::*;
use std::fs::{self, File, TryLockError};
use std::io::Read;
use std::path::{Path, PathBuf};

pub const MAGIC: &[u8; 8] = stored::MAGIC;

pub fn is_recording(path: &Path) -> bool {
    path.join(folder::JOURNAL).is_file()
}

/// The launch files of a recording, in order, with those that a process died in last.
pub fn launches(recording: &Path) -> Result<Vec<PathBuf>> {
    Ok([launch_files(recording)?, unfinished(recording)?].concat())
}

/// The launches that a process died in.
pub fn unfinished(recording: &Path) -> Result<Vec<PathBuf>> {
    let is_stage =
        |path: &Path| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(folder::STAGE_PREFIX));
    let is_running = |stage: &Path| {
        File::open(stage).is_ok_and(|stage| matches!(stage.try_lock_shared(), Err(TryLockError::WouldBlock)))
    };
    let stages = entries(recording, |path| is_stage(path) && path.is_dir() && !is_running(path))?;
    // A stage may vanish meanwhile, if the program is still running.
    Ok(stages.iter().flat_map(|stage| launch_files(stage).unwrap_or_default()).collect())
}

fn launch_files(folder: &Path) -> Result<Vec<PathBuf>> {
    entries(folder, |path| path.extension().is_some_and(|extension| extension == folder::LAUNCH_EXTENSION))
}

fn entries(folder: &Path, wanted: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| wanted(path));
    paths.sort();
    Ok(paths)
}

/// The data folders of a launch file: its own and, if it is unfinished, the recording's.
struct Data(Vec<PathBuf>);

impl Data {
    fn load(&self, blob: &Blob) -> Result<Bytes> {
        let (len, count) = (blob.len, blob.chunks.len());
        ensure!(len.div_ceil(CHUNK_BYTES as u64) == count as u64, "{len} bytes cannot be in {count} data files");
        let mut bytes =
            bytemuck::try_zeroed_vec(len as usize).map_err(|()| anyhow!("{len} bytes do not fit in memory"))?;
        bytes.par_chunks_mut(CHUNK_BYTES).zip(&blob.chunks).try_for_each(|(chunk, &sum)| {
            let name = folder::chunk_name(sum, chunk.len());
            let path = self.0.iter().map(|folder| folder.join(&name)).find(|path| path.is_file());
            let mut file = File::open(path.with_context(|| format!("{}/{name} is missing", folder::DATA))?)?;
            let whole = file.metadata()?.len() == chunk.len() as u64 && file.read_exact(chunk).is_ok();
            ensure!(whole && checksum(chunk) == sum, "{}/{name} is damaged: its checksum does not match", folder::DATA);
            Ok(())
        })?;
        Ok(bytes.into())
    }
}

/// Reads one launch file.
pub fn read(path: &Path) -> Result<Capture> {
    let launch = stored::Launch::decode(&Bytes::open(path)?)?;
    let data = Data(path.canonicalize()?.ancestors().skip(1).take(2).map(|above| above.join(folder::DATA)).collect());
    let kind = match launch.code.kind {
        CodeKind::OpenClSource => Language::OpenClC,
        CodeKind::SpirV => Language::Spirv,
        CodeKind::OpenClBinary => Language::OpenClBinary,
        CodeKind::Ptx => Language::Ptx,
        CodeKind::Cubin => Language::Cubin,
        CodeKind::Fatbin => Language::Fatbin,
    };
    let header = |(index, header): (usize, &stored::Header)| {
        let included_by = header.included_by.map(|by| by as usize);
        ensure!(included_by.is_none_or(|by| by < index), "the header {} comes before what includes it", header.name);
        Ok(Header { name: header.name.clone(), included_by, text: data.load(&header.text)? })
    };
    let headers = launch.code.headers.iter().enumerate().map(header).collect::<Result<_>>()?;
    let signature = declaration::demangle(&launch.entry);
    Ok(Capture {
        name: words::name_path(&launch.entry).last().copied().unwrap_or_default().to_owned(),
        origin: Origin {
            source: format!("a kerncase recording of {}, frame {}", launch.program, launch.frame),
            device: Some(launch.device.clone()),
            driver: Some(launch.driver.clone()),
        },
        api: kind.api(),
        program: Some(Program { kind, code: data.load(&launch.code.data)?, stem: None, headers }),
        options: source::options::words(&launch.code.options),
        launches: vec![convert(&launch, &signature.map(|kernel| kernel.parameters).unwrap_or_default(), &data)?],
        ..Capture::default()
    })
}

/// `declared` is what a mangled name says of the parameters, if anything.
fn convert(launch: &stored::Launch, declared: &[Parameter], data: &Data) -> Result<Launch> {
    let mut memories = Memories::new(launch, declared, data);
    let argument = |(index, stored)| {
        argument(stored, declared.get(index), &mut memories)
            .with_context(|| format!("argument {index} of {}", launch.entry))
    };
    let arguments = launch.arguments.iter().enumerate().map(argument).collect::<Result<_>>()?;
    let mut globals = Vec::new();
    for variable in &launch.variables {
        let unchanged = |memory| launch.memories.get(memory as usize).is_some_and(|memory| memory.after.is_none());
        // Loading the module sets such a variable up again.
        if !matches!(variable.target, Target::Pointer { memory, .. } if variable.pristine && unchanged(memory)) {
            globals.push((variable.name.clone(), whole(&variable.target, &mut memories)?));
        }
    }

    let stored::Geometry { outer, inner, offset, cluster, shared_bytes, cooperative } = launch.geometry.clone();
    ensure!(
        !outer.is_empty() && [&outer, &inner, &offset, &cluster].iter().all(|s| s.len() <= 3),
        "a launch has 1 to 3 axes"
    );
    let given = |sizes: Vec<u64>| Some(sizes).filter(|sizes| sizes.iter().any(|&size| size > 0));
    let (inner, offset, cluster) = (given(inner), given(offset), given(cluster));
    Ok(Launch {
        entry: vec![launch.entry.clone()],
        geometry: Geometry { outer, inner, offset, shared_bytes, cluster, cooperative },
        arguments,
        memories: memories.into_loaded(),
        globals,
        ending: match &launch.ending {
            stored::Ending::Completed => Ending::Completed,
            stored::Ending::Faulted { cause } => Ending::Faulted(cause.clone()),
            stored::Ending::Unfinished => Ending::Faulted("the program died while it ran".to_owned()),
        },
        ..Launch::default()
    })
}

fn argument(stored: &stored::Argument, declared: Option<&Parameter>, memories: &mut Memories) -> Result<Argument> {
    let element = element(&stored.type_name);
    let (bytes, references) = match &stored.passed {
        Passed::Null => return Ok(Argument::Null),
        Passed::Local { bytes } => return Ok(Argument::Local(*bytes)),
        Passed::Sampler { sampler: stored } => return Ok(Argument::Sampler(sampler(stored))),
        &Passed::Memory { memory, offset } => {
            let pointer = memories.pointer(memory, offset)?;
            let memory = memories.loaded(pointer.memory);
            memory.name = memory.name.take().or(Some(stored.name.clone()).filter(|name| !name.is_empty()));
            memory.element = memory.element.take().or(element);
            return Ok(Argument::Pointer(pointer));
        }
        Passed::Value { bytes, references } => (bytes, references),
    };
    // A handle is a small number, so it is one only where the parameter's type allows it.
    let may_be_handle = declared.is_none_or(|parameter| {
        parameter.kind != Kind::Buffer && parameter.element.as_deref().is_none_or(|element| element == "u64")
    });
    let mut pointers = Vec::new();
    for reference in references {
        let at = reference.at as usize;
        ensure!(at + size_of::<u64>() <= bytes.len(), "a pointer at byte {at} does not fit in {} bytes", bytes.len());
        match reference.target {
            Target::Texture { .. } | Target::Surface { .. } if !may_be_handle => {}
            _ if bytes.len() == size_of::<u64>() => return whole(&reference.target, memories),
            Target::Pointer { memory, offset } => pointers.push((at, memories.pointer(memory, offset)?)),
            _ => bail!("byte {at} of this struct may be a texture or surface, which a case cannot put there"),
        }
    }
    if declared.is_some_and(|parameter| parameter.kind == Kind::Buffer) && *bytes == [0; 8] {
        return Ok(Argument::Null);
    }
    Ok(Argument::Value { bytes: bytes.clone(), element, pointers })
}

/// An argument that is nothing but a pointer or a handle.
fn whole(target: &Target, memories: &mut Memories) -> Result<Argument> {
    Ok(match *target {
        Target::Pointer { memory, offset } => Argument::Pointer(memories.pointer(memory, offset)?),
        Target::Surface { memory } => Argument::Surface { memory: memories.pointer(memory, 0)?.memory },
        Target::Texture { memory, sampler: ref stored, fractions } => {
            let memory = memories.pointer(memory, 0)?.memory;
            match &mut memories.loaded(memory).image {
                Some(image) => image.normalized = fractions,
                None => ensure!(!fractions, "a case cannot read linear memory as normalized integers"),
            }
            Argument::Texture { memory, sampler: Some(sampler(stored)) }
        }
    })
}

/// The built-in type in what an OpenCL driver calls a parameter's type, such as `float4*`.
fn element(type_name: &str) -> Option<String> {
    let source = format!("kernel void probe({} parameter) {{}}", type_name.trim_end_matches('*'));
    declaration::read(&source, Language::OpenClC, &[], &|_| None).kernels.pop()?.parameters.pop()?.element
}

fn sampler(stored: &stored::Sampler) -> Sampler {
    let address = match stored.address {
        stored::Address::None => Address::None,
        stored::Address::ClampToEdge => Address::ClampToEdge,
        stored::Address::Clamp => Address::Clamp,
        stored::Address::Repeat => Address::Repeat,
        stored::Address::MirroredRepeat => Address::MirroredRepeat,
    };
    Sampler { linear: stored.linear, address, normalized: stored.normalized }
}

#[cfg(test)]
mod tests;
