//! From paths and globs to manifest files.

use crate::manifest::project::CONFIG;
use glob::{MatchOptions, Pattern};
use indexmap::IndexSet;
use std::path::{Component, Path, PathBuf};

/// Why paths gave no list of manifests.
#[derive(Debug)]
pub enum Error {
    /// No path was given, and the current project has no `cases`.
    NoCasesFolder,
    NoMatch(PathBuf),
    Unreadable(String),
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::NoCasesFolder => f.write_str("there is no `cases` folder here; `kerncase init` makes one"),
            Self::NoMatch(path) => write!(f, "no manifest matches {}", path.display()),
            Self::Unreadable(why) => f.write_str(why),
        }
    }
}

impl std::error::Error for Error {}

/// The nearest folder, from the current one up, that has `cases`; or else the current one.
pub fn current_project() -> PathBuf {
    let current = std::env::current_dir().unwrap_or_default();
    current.ancestors().find(|folder| folder.join("cases").is_dir()).unwrap_or(&current).to_owned()
}

/// Without `..`, so that a manifest has one name however it is reached. Links are followed only where that needs it.
pub fn absolute(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for part in std::path::absolute(path).unwrap_or(path.to_owned()).components() {
        if part == Component::ParentDir {
            // A folder that is missing may be made before the path is used.
            resolved = resolved.canonicalize().unwrap_or(resolved);
            resolved.pop();
        } else {
            resolved.push(part);
        }
    }
    resolved
}

pub fn is_manifest(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_toml = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"));
    is_toml && !name.starts_with('.') && name != CONFIG && name != "Cargo.toml"
}

/// A folder that cannot be read is an error, or its cases would go missing unseen.
fn under(folder: &Path, found: &mut IndexSet<PathBuf>) -> Result<(), Error> {
    let may_be_folder =
        |error: &walkdir::Error| error.path().is_some_and(|it| it.is_symlink() && it.extension().is_none());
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
            // One without an extension may have led to a folder of cases.
            Err(error)
                if error
                    .io_error()
                    .is_some_and(|it| it.kind() != std::io::ErrorKind::NotFound || may_be_folder(&error)) =>
            {
                return Err(Error::Unreadable(error.to_string()));
            }
            _ => {}
        }
    }
    Ok(())
}

/// The manifests in the folder, or the one file, that `path` names. A file's `.toml` may be left out.
fn named_by(path: &Path) -> Result<IndexSet<PathBuf>, Error> {
    let mut found = IndexSet::new();
    let is_toml = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"));
    let file = if is_toml && path.exists() { path.to_owned() } else { path.with_added_extension("toml") };
    if path.is_dir() {
        under(&absolute(path), &mut found)?;
    }
    if found.is_empty() && file.exists() && !file.is_dir() {
        found.insert(absolute(&file));
    }
    Ok(found)
}

fn matched_by(pattern: &str) -> Result<IndexSet<PathBuf>, Error> {
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    let mut found = IndexSet::new();
    // Text that is no valid glob matches nothing.
    let patterns = [pattern.to_owned(), format!("{pattern}.toml")];
    for matched in patterns.iter().filter_map(|pattern| glob::glob_with(pattern, options).ok()).flatten() {
        let path = absolute(&matched.map_err(|error| Error::Unreadable(error.to_string()))?);
        if path.is_dir() {
            under(&path, &mut found)?;
        } else if is_manifest(&path) {
            found.insert(path);
        }
    }
    Ok(found)
}

/// What `path` leads to from the current folder, or else from `cases`. A name goes before a glob.
fn find(path: &Path, cases: &Path) -> Result<IndexSet<PathBuf>, Error> {
    let pattern = path.to_string_lossy();
    let pattern_in_cases = Path::new(&Pattern::escape(&cases.to_string_lossy())).join(&*pattern);
    let ways: [&dyn Fn() -> Result<IndexSet<PathBuf>, Error>; 4] =
        [&|| named_by(path), &|| named_by(&cases.join(path)), &|| matched_by(&pattern), &|| {
            matched_by(&pattern_in_cases.to_string_lossy())
        }];
    for way in ways {
        let found = way()?;
        if !found.is_empty() {
            return Ok(found);
        }
    }
    Err(Error::NoMatch(path.to_owned()))
}

/// The manifests that `paths` name, each once; with none, those of the current project.
/// A path that leads to no manifest is an error, since it is most likely a slip.
pub fn manifests(paths: &[PathBuf]) -> Result<Vec<PathBuf>, Error> {
    let cases = current_project().join("cases");
    if paths.is_empty() {
        return if cases.is_dir() { manifests(&[cases]) } else { Err(Error::NoCasesFolder) };
    }
    let mut all = IndexSet::new();
    for path in paths {
        all.extend(find(path, &cases)?);
    }
    Ok(all.into_iter().collect())
}
