//! Has each build made once, by whichever process needs it first, and keeps it for as long as it holds.

use super::Refusal;
use crate::cache::{self, Shelf};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use xxhash_rust::xxh3::xxh3_64;

/// What a compiler or a command made.
pub struct Built<T> {
    pub description: T,
    pub bytes: Vec<u8>,
    pub depends_on: Dependencies,
}

/// What else decides a build, beside what its key covers.
pub enum Dependencies {
    /// The files that the compiler listed, and those that it would have taken in their place.
    Files { read: Vec<PathBuf>, absent: Vec<PathBuf> },
    /// Nobody can tell, so it holds only for this run.
    Unknown,
    /// A file changed while it was made, so it holds only for the case that asked.
    Outdated,
}

impl Dependencies {
    pub const NONE: Self = Self::Files { read: Vec::new(), absent: Vec::new() };
}

#[derive(Serialize, Deserialize)]
struct Record<T> {
    /// A failure holds only for its run, since anything that is installed or created may mend it.
    result: Result<T, Refusal>,
    only_in_run: Option<u64>,
    files: Vec<FileState>,
    absent: Vec<PathBuf>,
}

/// A file as it was. Its stamp spares reading it, and its checksum outlives a fresh checkout.
#[derive(Serialize, Deserialize)]
struct FileState(PathBuf, Stamp, u64);

#[derive(PartialEq, Serialize, Deserialize)]
struct Stamp(u64, u64, Duration);

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        let changed = Duration::new(metadata.ctime().try_into().ok()?, metadata.ctime_nsec().try_into().ok()?);
        Some(Self(metadata.ino(), metadata.len(), changed))
    }
}

impl FileState {
    /// Absent if the file has changed since the build `started`.
    fn of(path: PathBuf, started: SystemTime) -> Option<Self> {
        let checksum = xxh3_64(&std::fs::read(&path).ok()?);
        let stamp = Stamp::of(&path).filter(|Stamp(.., changed)| SystemTime::UNIX_EPOCH + *changed < started)?;
        Some(Self(path, stamp, checksum))
    }

    fn is_unchanged(&self) -> bool {
        let Self(path, stamp, checksum) = self;
        Stamp::of(path).as_ref() == Some(stamp) || std::fs::read(path).is_ok_and(|bytes| xxh3_64(&bytes) == *checksum)
    }
}

type Found<T> = Result<(T, Vec<u8>), Refusal>;

pub fn load<T: DeserializeOwned>(shelf: Shelf, key: u128, run: u64) -> Option<Found<T>> {
    let (record, bytes) = shelf.load::<Record<T>>(key)?;
    let holds = record.only_in_run.is_none_or(|only| only == run)
        && record.files.iter().all(FileState::is_unchanged)
        && !record.absent.iter().any(|path| path.exists());
    holds.then(|| record.result.map(|description| (description, bytes)))
}

pub fn get_or_build<T: Serialize + DeserializeOwned>(
    shelf: Shelf,
    key: u128,
    run: u64,
    build: impl FnOnce() -> Result<Built<T>, Refusal>,
) -> Found<T> {
    if let Some(found) = load(shelf, key, run) {
        return found;
    }
    // Another process may be building it now. Keys share a few locks, so that lock files do not pile up.
    let _turn = cache::lock(&format!("compile-{:03x}", key & 0xfff));
    if let Some(found) = load(shelf, key, run) {
        return found;
    }
    let started = SystemTime::now();
    let (result, bytes, depends_on) = match build() {
        Ok(Built { description, bytes, depends_on }) => (Ok(description), bytes, depends_on),
        Err(refusal) => (Err(refusal), Vec::new(), Dependencies::Unknown),
    };
    let (files, absent) = match depends_on {
        Dependencies::Files { read, absent } => {
            (read.into_iter().map(|path| FileState::of(path, started)).collect(), absent)
        }
        Dependencies::Unknown => (None, Vec::new()),
        Dependencies::Outdated => return result.map(|description| (description, bytes)),
    };
    let only_in_run = Option::is_none(&files).then_some(run);
    let record = Record { result, only_in_run, files: files.unwrap_or_default(), absent };
    shelf.store(key, &record, &bytes);
    record.result.map(|description| (description, bytes))
}
