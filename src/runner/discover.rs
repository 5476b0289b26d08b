//! From paths and globs to manifest files.

use crate::manifest::project::CONFIG;
use glob::{MatchOptions, Pattern};
use indexmap::IndexSet;
use std::path::{Component, Path, PathBuf};

/// How the error for a path that leads to no manifest begins.
pub const NO_MATCH: &str = "no manifest matches";

/// The nearest folder, from the current one up, that has `cases`; or else the current one.
pub fn current_project() -> PathBuf {
    let current = std::env::current_dir().unwrap_or_default();
    current.ancestors().find(|folder| folder.join("cases").is_dir()).unwrap_or(&current).to_owned()
}

/// Without `..`, so that a manifest has one name however it is reached. Links are followed only where that needs it.
pub fn absolute(path: &Path) -> PathBuf {
    let resolved =
        path.components().any(|part| part == Component::ParentDir).then(|| path.canonicalize().ok()).flatten();
    resolved.or_else(|| std::path::absolute(path).ok()).unwrap_or(path.to_owned()).components().collect()
}

pub fn is_manifest(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_toml = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"));
    is_toml && !name.starts_with('.') && name != CONFIG && name != "Cargo.toml"
}

/// A folder that cannot be read is an error, or its cases would go missing unseen.
fn under(folder: &Path, found: &mut IndexSet<PathBuf>) -> Result<(), String> {
    let cases = folder.join("cases");
    let is_project = cases.is_dir() && !folder.ancestors().any(|above| above.ends_with("cases"));
    let walk = walkdir::WalkDir::new(if is_project { &cases } else { folder }).follow_links(true).sort_by_file_name();
    for entry in
        walk.into_iter().filter_entry(|it| it.depth() == 0 || !it.file_name().as_encoded_bytes().starts_with(b"."))
    {
        match entry {
            Ok(entry) if !entry.file_type().is_dir() && is_manifest(entry.path()) => found.extend([entry.into_path()]),
            // A dangling link to a manifest is reported when it is read.
            Err(error) if error.path().is_some_and(is_manifest) => found.extend(error.path().map(Path::to_owned)),
            Err(error) if error.io_error().is_some_and(|it| it.kind() != std::io::ErrorKind::NotFound) => {
                return Err(error.to_string());
            }
            _ => {}
        }
    }
    Ok(())
}

/// The manifest at `path`, which may lack its `.toml`, or be the start of an id.
fn named_file(path: &Path) -> Option<PathBuf> {
    let named =
        || [path.to_owned(), current_project().join("cases").join(path)].map(|it| it.with_added_extension("toml"));
    let is_toml = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"));
    if is_toml && path.exists() { Some(path.to_owned()) } else { named().into_iter().find(|file| file.exists()) }
}

/// The manifests that `paths` name, each once; with none, those of the current project.
/// A path that leads to no manifest is an error, since it is most likely a slip.
pub fn manifests(paths: &[PathBuf]) -> Result<Vec<PathBuf>, String> {
    if paths.is_empty() {
        let cases = current_project().join("cases");
        return if cases.is_dir() {
            manifests(&[cases])
        } else {
            Err("there is no `cases` folder here; `kerncase init` makes one".into())
        };
    }
    let mut all = IndexSet::new();
    for path in paths {
        let mut found = IndexSet::new();
        if path.is_dir() {
            under(&absolute(path), &mut found)?;
        } else if let Some(file) = named_file(path) {
            found.insert(absolute(&file));
        } else {
            let (pattern, options) =
                (path.to_string_lossy(), MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() });
            let matches = glob::glob_with(&pattern, options).or_else(|_| glob::glob(&Pattern::escape(&pattern)));
            for matched in matches.map_err(|error| error.to_string())? {
                match absolute(&matched.map_err(|error| error.to_string())?) {
                    folder if folder.is_dir() => under(&folder, &mut found)?,
                    file => found.extend(is_manifest(&file).then_some(file)),
                }
            }
        }
        if found.is_empty() {
            return Err(format!("{NO_MATCH} {}", path.display()));
        }
        all.extend(found);
    }
    Ok(all.into_iter().collect())
}
