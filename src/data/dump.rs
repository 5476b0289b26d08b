//! The names in a folder of dumps, and whether the next `--dump` may replace a file.

use crate::cache::write_atomically;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// A file is named `<array>.<role>.npy`.
pub const ROLES: [&str; 3] = ["input", "actual", "expected"];

/// It holds the path of its own folder, by which a copy of that folder is known.
const MARK: &str = ".kerncase-dump";

pub fn has_dump_name(path: &Path) -> bool {
    ROLES.iter().any(|role| path.to_string_lossy().ends_with(&format!(".{role}.npy")))
}

/// Whether the dumps in the folder of one case were written right there.
fn is_original(folder: &Path) -> bool {
    let marked = |real: PathBuf| fs::read(real.join(MARK)).is_ok_and(|path| path == real.as_os_str().as_bytes());
    folder.canonicalize().is_ok_and(marked)
}

/// Makes the folder for the dumps of one case. Any that were moved or copied there are the user's.
pub fn take_folder(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    if is_original(folder) {
        return Ok(());
    }
    if fs::read_dir(folder)?.flatten().any(|entry| has_dump_name(&entry.path())) {
        return Err(io::Error::other("its dumps may have been moved or copied there; remove them, or dump elsewhere"));
    }
    write_atomically(&folder.join(MARK), folder.canonicalize()?.as_os_str().as_bytes())
}

/// Whether the file lies where `--dump` has put it.
pub fn is_replaceable(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|path| has_dump_name(&path) && path.parent().is_some_and(is_original))
}
