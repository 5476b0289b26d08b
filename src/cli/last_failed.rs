//! Remembers which of a project's cases failed when they last ran, for `run --failed`.

use crate::cache;
use crate::outcome::Outcome;
use crate::runner::discover;
use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

fn path() -> PathBuf {
    let project = xxhash_rust::xxh3::xxh3_64(discover::current_project().as_os_str().as_bytes());
    cache::dir().join("failed").join(format!("{project:016x}"))
}

pub fn load() -> HashSet<String> {
    std::fs::read(path()).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}

/// A case that did not run keeps its last verdict.
pub fn update(outcomes: &[Outcome]) {
    let before = load();
    let mut failed = before.clone();
    for outcome in outcomes.iter().filter(|_| !before.is_empty()) {
        failed.remove(&outcome.id);
        failed.remove(file_of(&outcome.id, &before));
    }
    failed.extend(outcomes.iter().filter(|outcome| outcome.is_bad()).map(|outcome| outcome.id.clone()));
    if failed != before {
        // Losing this costs a convenience, and must not fail the run.
        let _ = serde_json::to_vec(&failed).map(|bytes| cache::write_atomically(&path(), &bytes));
    }
}

/// The entry of `failed` for the whole file that `id` is in, which an invalid manifest leaves; or else `id`.
pub fn file_of<'a>(id: &'a str, failed: &HashSet<String>) -> &'a str {
    id.match_indices(['/', '[']).map(|(at, _)| &id[..at]).find(|file| failed.contains(*file)).unwrap_or(id)
}
