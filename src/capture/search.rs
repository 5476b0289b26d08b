//! Finding the captures under a path, and telling their formats apart by content.

use super::model::Capture;
use super::{apex, bullet, intercept, piglit, recording};
use crate::os::Bytes;
use anyhow::{Context, Result, anyhow, ensure};
use std::path::{Path, PathBuf};
use walkdir::WalkDir;

/// Marks a Bullet dump that was taken after the launch, as in `collide.after.bin`.
const SECOND_DUMP: &str = ".after.bin";

/// How much of a text file is searched for a piglit configuration.
const TEXT_SAMPLE: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Apex,
    Bullet,
    Intercept,
    Piglit,
    Recording,
}

pub struct Found {
    pub path: PathBuf,
    /// The folders between the path that was given and this one.
    pub folders: PathBuf,
    pub format: Result<Format>,
}

/// What only the user can say of a Bullet dump.
#[derive(Default)]
pub struct BulletOptions {
    pub after: Option<PathBuf>,
    pub work_items: Option<u64>,
}

/// Everything at or under `root` that is a capture, or that cannot be read. Other files in a folder are passed over.
pub fn find(root: &Path) -> Vec<Found> {
    let mut found = Vec::new();
    let mut add = |path: &Path, format| {
        let folders = path.strip_prefix(root).ok().and_then(Path::parent).unwrap_or(Path::new("")).to_owned();
        found.push(Found { path: path.to_owned(), folders, format });
    };
    let mut walk = WalkDir::new(root).sort_by_file_name().into_iter();
    let mut is_empty = true;
    while let Some(entry) = walk.next() {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => {
                let cause = error.io_error().map_or(error.to_string(), ToString::to_string);
                add(error.path().unwrap_or(root), Err(anyhow!(cause)));
                is_empty = false;
                continue;
            }
        };
        let (path, is_named) = (entry.path(), entry.depth() == 0);
        if !path.is_dir() {
            let format = if is_named || path.is_file() { file_format(path, is_named) } else { Ok(None) };
            let Some(format) = format.transpose() else { continue };
            add(path, format);
        } else if intercept::recognises(path) {
            add(path, Ok(Format::Intercept));
        } else if recording::is_recording(path) {
            match recording::launches(path) {
                Ok(launches) if launches.is_empty() => add(path, Err(anyhow!("the recording has no launch"))),
                Ok(launches) => launches.iter().for_each(|launch| add(launch, Ok(Format::Recording))),
                Err(error) => add(path, Err(error)),
            }
        } else {
            continue;
        }
        is_empty = false;
        if entry.file_type().is_dir() || is_named && path.is_dir() {
            walk.skip_current_dir();
        }
    }
    if is_empty {
        add(root, Err(anyhow!("no capture is there; kerncase reads its own recordings, and those of {}", OTHER_TOOLS)));
    }
    found
}

const OTHER_TOOLS: &str = "NVIDIA APEX, the OpenCL Intercept Layer, Bullet and piglit";

/// A file that the user named is taken by its extension if its content says nothing, so that its reader says why.
fn file_format(path: &Path, is_named: bool) -> Result<Option<Format>> {
    let file = Bytes::open(path)?;
    let extension = path.extension().unwrap_or_default();
    Ok(if file.starts_with(recording::MAGIC.as_slice()) {
        Some(Format::Recording)
    } else if apex::recognises(&file) {
        Some(Format::Apex)
    } else if bullet::recognises(&file) {
        Some(Format::Bullet)
    } else if piglit::recognises(&file[..file.len().min(TEXT_SAMPLE)]) || extension == "program_test" {
        Some(Format::Piglit)
    } else if is_named {
        ensure!(!file.is_empty(), "offset 0: cut short: the file is empty");
        ensure!(extension == "cl", "offset 0: this is not a recording, nor a capture of {OTHER_TOOLS}");
        Some(Format::Piglit)
    } else {
        None
    })
}

fn second_dump(first: &Path, options: &BulletOptions) -> Option<PathBuf> {
    let beside = first.with_extension(&SECOND_DUMP[1..]);
    options.after.clone().or(Some(beside).filter(|path| path.is_file()))
}

/// Drops each Bullet dump that holds another's outputs.
pub fn pair_dumps(found: &mut Vec<Found>, options: &BulletOptions) -> Result<()> {
    let dumps = || found.iter().filter(|found| matches!(found.format, Ok(Format::Bullet)));
    let seconds: std::collections::HashSet<_> =
        dumps().filter_map(|dump| second_dump(&dump.path, options)?.canonicalize().ok()).collect();
    found.retain(|found| seconds.is_empty() || !found.path.canonicalize().is_ok_and(|path| seconds.contains(&path)));
    let firsts = found.iter().filter(|found| matches!(found.format, Ok(Format::Bullet))).count();
    ensure!(options.after.is_none() || firsts == 1, "--after goes with one other Bullet dump, and there are {firsts}");
    Ok(())
}

pub fn read(path: &Path, format: Format, options: &BulletOptions) -> Result<Capture> {
    let file_name = path.file_name().unwrap_or_default().to_string_lossy();
    match format {
        Format::Apex => apex::read(&Bytes::open(path)?, &file_name),
        Format::Bullet => {
            let open = |path: PathBuf| Bytes::open(&path).context(path.display().to_string());
            let after = second_dump(path, options).map(open).transpose()?;
            bullet::read(&Bytes::open(path)?, &file_name, after.as_ref(), options.work_items)
        }
        Format::Intercept => intercept::read(&intercept::load(path)?),
        Format::Piglit => {
            piglit::read(&Bytes::open(path)?, &file_name, &|name| Ok(Bytes::open(&inside(&folder_of(path)?, name)?)?))
        }
        Format::Recording => recording::read(path),
    }
}

/// The real path of the folder that holds a file's neighbours; for a folder, its own.
pub fn folder_of(path: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(path)?;
    Ok(path.parent().filter(|_| !path.is_dir()).unwrap_or(&path).canonicalize()?)
}

/// The file that a capture names. It must not lead out of `folder`, or it could bring any file into the project.
pub fn inside(folder: &Path, name: impl AsRef<Path>) -> Result<PathBuf> {
    let name = name.as_ref();
    let path = folder.join(name).canonicalize().with_context(|| format!("{name:?}"))?;
    ensure!(path.starts_with(folder), "{name:?} leads out of the capture's folder; name the file with --kernel");
    Ok(path)
}
