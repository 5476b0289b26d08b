//! Which files under `snapshots` belong to a case. It needs no device, so no filter or missing device can mislead it.

use super::{Plan, Selection, discover};
use crate::manifest::project;
use crate::snapshot;
use std::collections::HashSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// The files under a project's `snapshots`, as those that are owned and those that are not.
/// Whatever an invalid manifest or another user of insta might own counts as owned.
pub fn snapshot_files(root: &Path) -> Result<(Vec<PathBuf>, Vec<PathBuf>), String> {
    let manifests = match discover::manifests(&[root.to_owned()]) {
        Err(discover::Error::NoMatch(_)) if root.join("cases").is_dir() => Vec::new(),
        found => found.map_err(|error| error.to_string())?,
    };
    let files = snapshot::files_under(&root.join("snapshots"), usize::MAX).collect();
    let (mut owned, unowned) = split_by_ownership(files, manifests)?;

    // A manifest beside `cases`, or in a hidden folder, runs only when it is named. Its snapshots lead to it.
    let manifests = unowned.iter().flat_map(|file| possible_owners(root, file)).collect();
    let (also_owned, unowned) = split_by_ownership(unowned, manifests)?;
    owned.extend(also_owned);
    Ok((owned, unowned))
}

/// The manifests that exist where a snapshot's folder or header says.
fn possible_owners(root: &Path, file: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let name = file.parent().and_then(|folder| folder.strip_prefix(root.join("snapshots")).ok());
    let by_folder = name.into_iter().flat_map(|name| [root.join(name), root.join("cases").join(name)]);
    let mut paths: Vec<PathBuf> = by_folder.map(|path| path.with_added_extension("toml")).collect();
    let is_header = file.extension().is_some_and(|extension| extension != "zst");
    paths.extend(is_header.then(|| snapshot::source_of(file)).flatten().map(|source| root.join(source)));
    paths.into_iter().filter(|path| path.is_file())
}

fn split_by_ownership(
    files: Vec<PathBuf>,
    mut manifests: Vec<PathBuf>,
) -> Result<(Vec<PathBuf>, Vec<PathBuf>), String> {
    manifests.sort();
    manifests.dedup();
    let mut plan = Plan::default();
    if !manifests.is_empty() {
        let selection = Selection { paths: manifests, ..Selection::default() };
        plan = Plan::load(&selection, &|_| {}).map_err(|error| error.to_string())?;
    }
    let invalid = plan.invalid.iter().map(|outcome| project::locate(&discover::absolute(outcome.file.as_ref())));
    let unsure: HashSet<PathBuf> = invalid.map(|(root, name)| snapshot::folder(&root, &name)).collect();
    let mut owned = HashSet::new();
    for case in &plan.cases {
        for stem in &case.snapshots {
            owned.insert((case.snapshot_folder(), stem.as_str(), case.snapshot_per_device));
        }
    }
    let is_owned = |path: &PathBuf| {
        let (Some(folder), Some((stem, per_device))) = (path.parent(), snapshot::owner_of(path)) else { return true };
        unsure.contains(folder) || owned.contains(&(folder.to_owned(), stem, per_device)) || !snapshot::is_ours(path)
    };
    Ok(files.into_iter().partition(is_owned))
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
