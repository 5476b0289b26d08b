//! The cache folder, and files that other processes must never see half written.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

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
