//! The names in a folder of dumps, and whether the next `--dump` may replace a file.

use crate::cache::write_atomically;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{fs, io};

/// A file is named `<array>.<role>.npy`.
pub const ROLES: [&str; 3] = ["input", "actual", "expected"];

/// It holds the path of its own folder, by which a copy of that folder is known.
const MARK: &str = ".kerncase-dump";

pub fn has_dump_name(path: &Path) -> bool {
    ROLES.iter().any(|role| path.to_string_lossy().ends_with(&format!(".{role}.npy")))
}

/// Whether the dumps in a folder were written right there. Absent if it has no mark.
pub fn is_original(real_folder: &Path) -> Option<bool> {
    fs::read(real_folder.join(MARK)).ok().map(|path| path == real_folder.as_os_str().as_bytes())
}

pub fn mark(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    write_atomically(&folder.join(MARK), folder.canonicalize()?.as_os_str().as_bytes())
}

/// Whether the file lies where `--dump` has put it.
pub fn is_replaceable(path: &Path) -> bool {
    let is_in_original = |path: &Path| path.ancestors().skip(1).find_map(is_original) == Some(true);
    path.canonicalize().is_ok_and(|path| has_dump_name(&path) && is_in_original(&path))
}
