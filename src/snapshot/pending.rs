//! When pending snapshots are written, and how they are accepted or rejected.

use super::disk::{lock_folder, remove_if_present, replace};
use super::format::{Snapshot, data_path, metadata, read, source_for};
use super::origin::Origin;
use crate::manifest::ManifestFile;
use crate::manifest::project::shown;
use crate::os::Bytes;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// The key in a pending file's header that holds its [`Origin`]. insta ignores it, and drops it on accepting.
const MADE_FROM: &str = "made_from";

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

/// Writes the pending files for the snapshot at `path`. The header comes last, so it never names other data.
pub fn write_pending(path: &Path, snapshot: &Snapshot, manifest: &ManifestFile, origin: &Origin) -> io::Result<()> {
    let made_from = format!("{MADE_FROM}: {}\n", serde_json::to_string(origin)?);
    let (text, data) = (snapshot.text(&source_for(manifest), &made_from), snapshot.data()?);
    let pending = pending_path(path);
    let _lock = lock_folder(&pending)?;
    remove(&pending)?;
    if let Some(data) = data {
        replace(&data_path(&pending), &data)?;
    }
    replace(&pending, text.as_bytes())
}

/// A file that has changed since the run that left the `pending` snapshot.
pub fn changed_input(pending: &Path) -> Option<PathBuf> {
    let text = fs::read_to_string(pending).ok()?;
    let origin: Origin = serde_json::from_str(metadata(&text, MADE_FROM)?).ok()?;
    origin.changed_file(pending)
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
    let _lock = lock_folder(pending)?;
    read(pending).map_err(|why| io::Error::other(format!("it {why}")))?;
    if let Some(file) = changed_input(pending) {
        let advice = "run the case again, or reject it";
        return Err(io::Error::other(format!("{} has changed since the run that left it; {advice}", shown(&file))));
    }
    let accepted = pending.with_extension("");
    let text = fs::read_to_string(pending)?;
    let is_binary = metadata(&text, "snapshot_kind") == Some("binary");
    if is_binary {
        replace(&data_path(&accepted), &Bytes::open(&data_path(pending))?)?;
    }
    let is_only_for_pending = |line: &str| ["assertion_line", MADE_FROM].iter().any(|key| line.starts_with(key));
    let kept: String = text.split_inclusive('\n').filter(|line| !is_only_for_pending(line)).collect();
    replace(&accepted, kept.as_bytes())?;
    if !is_binary {
        remove_if_present(&data_path(&accepted))?;
    }
    remove(pending)
}
