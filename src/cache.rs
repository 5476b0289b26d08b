//! The cache folder, and files that other processes must never see half written.

use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};
use xxhash_rust::xxh3::xxh3_64;

/// `KERNCASE_CACHE_DIR`, else `kerncase` in the user's cache folder.
pub fn dir() -> PathBuf {
    let set = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    set("KERNCASE_CACHE_DIR").unwrap_or_else(|| {
        let home = || env::home_dir().unwrap_or_default().join(".cache");
        set("XDG_CACHE_HOME").unwrap_or_else(home).join("kerncase")
    })
}

/// Replaces the file at `path` in one step, and makes its folder if need be.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o666)).tempfile_in(folder)?;
    file.write_all(bytes)?;
    file.persist(path)?;
    Ok(())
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

impl Shelf {
    pub fn path(self, key: u128) -> PathBuf {
        dir().join(self.0).join(format!("{key:032x}"))
    }

    /// A missing or damaged entry is only a miss.
    pub fn load<T: DeserializeOwned>(self, key: u128) -> Option<(T, Vec<u8>)> {
        let file = std::fs::read(self.path(key)).ok()?;
        let (checksum, body) = file.split_first_chunk()?;
        let end = body.iter().position(|&byte| byte == b'\n').filter(|_| xxh3_64(body).to_le_bytes() == *checksum)?;
        Some((serde_json::from_slice(&body[..end]).ok()?, body[end + 1..].to_vec()))
    }

    /// A cache that cannot be written costs time and nothing else.
    pub fn store(self, key: u128, description: &impl Serialize, binary: &[u8]) {
        let Ok(description) = serde_json::to_vec(description) else { return };
        let body = [&description, &b"\n"[..], binary].concat();
        let _ = write_atomically(&self.path(key), &[&xxh3_64(&body).to_le_bytes(), &body[..]].concat());
    }
}
