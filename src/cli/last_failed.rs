//! Remembers which of a project's cases failed when they last ran, for `run --failed`.

use crate::cache;
use crate::manifest::project::locate;
use crate::outcome::{Outcome, Status};
use crate::runner::{Plan, discover, possible_files};
use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

fn path() -> PathBuf {
    let project = xxhash_rust::xxh3::xxh3_64(discover::current_project().as_os_str().as_bytes());
    cache::dir().join("failed").join(format!("{project:016x}"))
}

/// The ids of the cases that failed, and the names of the manifests that were invalid as a whole.
fn load() -> HashSet<String> {
    std::fs::read(path()).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}

/// Keeps the cases that failed, and the manifests that held such a case and have since become invalid.
pub fn select(plan: &mut Plan) {
    let failed = load();
    let files: HashSet<&str> = failed.iter().flat_map(|id| possible_files(id)).collect();
    let has_failed = |id: &str, file: &str| failed.contains(id) || failed.contains(file);
    plan.cases.retain(|case| has_failed(&case.id, &case.file.name));
    plan.invalid
        .retain(|it| files.contains(it.id.as_str()) || possible_files(&it.id).any(|file| failed.contains(file)));
}

/// A case that did not run, or was skipped, keeps its last verdict.
pub fn update(outcomes: &[Outcome]) {
    let before = load();
    let mut failed = before.clone();
    for outcome in outcomes.iter().filter(|outcome| !before.is_empty() && outcome.status != Status::Skip) {
        failed.remove(&outcome.id);
        failed.remove(&locate(&discover::absolute(outcome.file.as_ref())).1);
    }
    failed.extend(outcomes.iter().filter(|outcome| outcome.is_bad()).map(|outcome| outcome.id.clone()));
    if failed != before {
        // Losing this costs a convenience, and must not fail the run.
        let _ = serde_json::to_vec(&failed).map(|bytes| cache::write_atomically(&path(), &bytes));
    }
}
