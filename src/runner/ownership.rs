//! Which files under `snapshots` belong to a case. It needs no device, so no filter or missing device can mislead it.

use super::{Plan, Selection};
use crate::manifest::project;
use crate::snapshot;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

/// The files under a project's `snapshots`, as those that are owned and those that are not.
/// Whatever an invalid manifest or another user of insta might own counts as owned.
pub fn snapshot_files(root: &Path) -> Result<(Vec<PathBuf>, Vec<PathBuf>), String> {
    let plan = match Plan::load(&Selection { paths: vec![root.to_owned()], ..Selection::default() }, &|_| {}) {
        Err(why) if why.starts_with(super::discover::NO_MATCH) && root.join("cases").is_dir() => Plan::default(),
        loaded => loaded?,
    };
    let unsure: HashSet<PathBuf> =
        (plan.invalid.iter().map(|outcome| project::locate(&super::discover::absolute(outcome.file.as_ref()))))
            .map(|(root, name)| snapshot::folder(&root, &name))
            .collect();
    let mut owned = HashSet::new();
    for case in &plan.cases {
        owned.extend(
            case.snapshots.iter().map(|stem| (case.snapshot_folder(), stem.as_str(), case.snapshot_per_device)),
        );
    }
    let is_owned = |path: &PathBuf| {
        let (folder, (stem, per_device)) =
            (path.parent().unwrap_or(root), snapshot::owner_of(path).unwrap_or_default());
        unsure.contains(folder) || owned.contains(&(folder.to_owned(), stem, per_device)) || !snapshot::is_ours(path)
    };
    Ok(snapshot::files_under(&root.join("snapshots"), usize::MAX).partition(is_owned))
}
