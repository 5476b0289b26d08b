//! Replaces files in a project whole, one writer at a time.
//!
//! Each folder has one name for the file that is being written. So what an interrupted writer leaves is known to be
//! ours, and the next writer takes it away.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

const UNFINISHED: &str = ".kerncase-unfinished";

/// Makes the folder of `file`, and waits until no other process writes there. Dropping the result ends our turn.
pub fn lock_folder(file: &Path) -> io::Result<File> {
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    let folder = File::open(folder)?;
    // Some network file systems cannot lock a folder, which is no reason to refuse a lone writer.
    let _ = folder.lock();
    Ok(folder)
}

/// Replaces the file at `path` in one step. The caller holds [`lock_folder`].
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let unfinished = path.with_file_name(UNFINISHED);
    remove_if_present(&unfinished)?;
    let replaced = fs::write(&unfinished, bytes).and_then(|()| fs::rename(&unfinished, path));
    replaced.inspect_err(|_| drop(fs::remove_file(&unfinished)))
}

pub fn remove_if_present(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// What interrupted writers have left under `folder`.
pub fn leftovers(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = walkdir::WalkDir::new(folder).into_iter().flatten();
    let unfinished = entries.filter(|entry| entry.file_name() == UNFINISHED).map(|entry| entry.into_path());
    // Once it is our turn, a writer that is still alive has finished.
    unfinished.filter(|path| lock_folder(path).is_ok_and(|_turn| path.exists()))
}
