//! Which files under `snapshots` belong to a case. It needs no device, so no filter or missing device can mislead it.

use super::{Plan, Selection};
use crate::manifest::project;
use crate::snapshot;
use std::collections::HashSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// The files under a project's `snapshots`, as those that are owned and those that are not.
/// Whatever an invalid manifest or another user of insta might own counts as owned.
pub fn snapshot_files(root: &Path) -> Result<(Vec<PathBuf>, Vec<PathBuf>), String> {
    let plan = match Plan::load(&Selection { paths: vec![root.to_owned()], ..Selection::default() }, &|_| {}) {
        Err(super::discover::Error::NoMatch(_)) if root.join("cases").is_dir() => Plan::default(),
        loaded => loaded.map_err(|error| error.to_string())?,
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

/// Tells `cargo insta test --unreferenced` of every snapshot that a case owns, whether or not it runs here.
pub fn keep_snapshots<'a>(roots: impl Iterator<Item = &'a Path>) {
    let Some(references) = env::var_os("INSTA_SNAPSHOT_REFERENCES_FILE") else { return };
    for root in roots.collect::<HashSet<_>>() {
        let everything = || snapshot::files_under(&root.join("snapshots"), usize::MAX).collect();
        let (owned, _) = snapshot_files(root).unwrap_or_else(|_| (everything(), Vec::new()));
        // A pending snapshot goes by the name that it will have.
        let accepted = owned.iter().map(|path| {
            if path.extension().is_some_and(|it| it == "new") { path.with_extension("") } else { path.clone() }
        });
        let lines: String = accepted.map(|path| format!("{}\n", path.display())).collect();
        let file = fs::OpenOptions::new().append(true).create(true).open(&references);
        file.and_then(|mut file| file.write_all(lines.as_bytes()))
            .expect("cargo-insta's list of snapshots can be written");
    }
}
