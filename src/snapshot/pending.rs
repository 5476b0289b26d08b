//! When pending snapshots are written, and how they are accepted or rejected.

use super::store::{data_path, read};
use crate::cache::write_atomically;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// What to do with a result that has no snapshot or differs from it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Update {
    #[default]
    Nothing,
    Pending,
    AcceptNew,
    AcceptAll,
}

impl Update {
    /// As insta reads `INSTA_UPDATE` and `CI`.
    pub fn from_environment() -> Self {
        let in_ci = match env::var("CI").as_deref() {
            Ok("false" | "0" | "") => false,
            Ok(_) => true,
            Err(_) => env::var_os("TF_BUILD").is_some(),
        };
        match env::var("INSTA_UPDATE").as_deref() {
            Ok("always" | "1" | "force") => Self::AcceptAll,
            Ok("unseen") => Self::AcceptNew,
            Ok("new") => Self::Pending,
            Ok("no") => Self::Nothing,
            _ if in_ci => Self::Nothing,
            _ => Self::Pending,
        }
    }
}

pub fn pending_path(snapshot: &Path) -> PathBuf {
    snapshot.with_extension("snap.new")
}

fn remove_if_present(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Removes a snapshot, pending or not, and its data.
pub fn remove(path: &Path) -> io::Result<()> {
    remove_if_present(path).and_then(|()| remove_if_present(&data_path(path)))
}

/// Replaces the snapshot with the `pending` one.
///
/// Each file is replaced in one step, and the pending ones go only when that is done. So wherever this is
/// interrupted, doing it again completes it.
pub fn accept(pending: &Path) -> io::Result<()> {
    read(pending).map_err(|why| io::Error::other(format!("it {why}")))?;
    let accepted = pending.with_extension("");
    let text = fs::read_to_string(pending)?;
    let is_binary = text.lines().any(|line| line == "snapshot_kind: binary");
    if is_binary {
        write_atomically(&data_path(&accepted), &crate::os::Bytes::open(&data_path(pending))?)?;
    }
    // insta keeps this line only while a snapshot is pending.
    let kept: String = text.split_inclusive('\n').filter(|line| !line.starts_with("assertion_line:")).collect();
    write_atomically(&accepted, kept.as_bytes())?;
    if !is_binary {
        remove_if_present(&data_path(&accepted))?;
    }
    remove(pending)
}
