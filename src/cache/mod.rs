//! The cache folder, and files that other processes must never see half written.

mod bound;

pub use bound::{clear, entries, limit};

use crate::os::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs, io};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

/// The folders of the cache that are kept within its limit. An entry's name is a key of 16 or 32 hex digits, with
/// any extension. `locks` and `recorder` are not among them, since other processes rely on their files.
pub const SHELVES: [&str; 6] = ["programs", "logs", "checker", "python", "failed", "pending"];

/// Starts the name of a file that is still being written.
const TEMPORARY_PREFIX: &str = ".kerncase-";

/// `KERNCASE_CACHE_DIR`, else `kerncase` in the user's cache folder.
pub fn dir() -> PathBuf {
    let set = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    // Absolute, since an OpenCL build may change the current folder while another thread uses the cache.
    static DIR: OnceLock<PathBuf> = OnceLock::new();
    let named = || {
        set("KERNCASE_CACHE_DIR").unwrap_or_else(|| {
            let home = || env::home_dir().unwrap_or_default().join(".cache");
            set("XDG_CACHE_HOME").unwrap_or_else(home).join("kerncase")
        })
    };
    DIR.get_or_init(|| std::path::absolute(named()).unwrap_or_else(|_| named())).clone()
}

/// Replaces the file at `path` in one step, and makes its folder if need be.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    write_parts_atomically(path, &[bytes])
}

/// As [`write_atomically`], for contents that are too large to join first.
pub fn write_parts_atomically(path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new()
        .prefix(TEMPORARY_PREFIX)
        .permissions(fs::Permissions::from_mode(0o666))
        .tempfile_in(folder)?;
    parts.iter().try_for_each(|part| file.write_all(part))?;
    file.persist(path)?;
    if path.starts_with(dir()) {
        note_added(parts.iter().map(|part| part.len() as u64).sum());
    }
    Ok(())
}

/// Counts bytes that were put on a shelf, and makes room if need be. [`write_atomically`] does so itself.
pub fn note_added(bytes: u64) {
    // A cache that cannot be trimmed must not fail a case.
    let _ = bound::grow(&dir(), bytes, limit().unwrap_or(bound::DEFAULT_LIMIT));
}

/// Keeps an entry from being evicted soon. [`Shelf::load`] does so itself.
pub fn mark_used(path: &Path) {
    let now = rustix::fs::Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_NOW };
    let times = rustix::fs::Timestamps { last_access: now, last_modification: now };
    // A cache that is only readable still serves.
    let _ = rustix::fs::utimensat(rustix::fs::CWD, path, &times, rustix::fs::AtFlags::empty());
}

/// Waits until no other process holds the lock called `name`. It is released on drop.
pub fn lock(name: &str) -> io::Result<fs::File> {
    let folder = dir().join("locks");
    fs::create_dir_all(&folder)?;
    let file = fs::File::create(folder.join(name))?;
    file.lock()?;
    Ok(file)
}

/// A folder of the cache. Each entry is one file with a description and some bytes.
#[derive(Clone, Copy)]
pub struct Shelf(pub &'static str);

/// Compiled programs.
pub const PROGRAMS: Shelf = Shelf("programs");
/// The checker's reports, and the OpenCL C that was compiled for it.
pub const CHECKER: Shelf = Shelf("checker");

impl Shelf {
    pub fn path(self, key: u128) -> PathBuf {
        debug_assert!(SHELVES.contains(&self.0), "a shelf that is not listed would grow without bound");
        dir().join(self.0).join(format!("{key:032x}"))
    }

    /// A missing or damaged entry is only a miss.
    pub fn load<T: DeserializeOwned>(self, key: u128) -> Option<(T, Vec<u8>)> {
        self.map(key).map(|(description, bytes)| (description, bytes.to_vec()))
    }

    /// As [`Self::load`], with no copy of a large entry.
    pub fn map<T: DeserializeOwned>(self, key: u128) -> Option<(T, Bytes)> {
        let path = self.path(key);
        let file = Bytes::open(&path).ok()?;
        mark_used(&path);
        let (checksum, body) = file.split_first_chunk()?;
        let end = body.iter().position(|&byte| byte == b'\n').filter(|_| xxh3_64(body).to_le_bytes() == *checksum)?;
        Some((serde_json::from_slice(&body[..end]).ok()?, file.clone().skip(checksum.len() + end + 1)))
    }

    /// A cache that cannot be written costs time and nothing else.
    pub fn store(self, key: u128, description: &impl Serialize, binary: &[u8]) {
        let Ok(description) = serde_json::to_vec(description) else { return };
        let body = [&description, &b"\n"[..], binary];
        let mut checksum = Xxh3Default::new();
        body.iter().for_each(|part| checksum.update(part));
        let _ = write_parts_atomically(&self.path(key), &[&[&checksum.digest().to_le_bytes()[..]], &body[..]].concat());
    }
}
