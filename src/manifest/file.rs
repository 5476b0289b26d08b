//! A manifest's text and surroundings, before it is parsed.

use super::problems::Checked;
use super::project::{self, Project};
use crate::problem::{Problem, Span, closest};
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::io::Read;
use std::path::{Path, PathBuf};

const MAX_BYTES: u64 = 64 << 20;

/// All that a worker needs to resolve the same cases again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ManifestFile {
    /// Absolute.
    pub path: PathBuf,
    /// The path as messages give it.
    pub shown: String,
    /// The path under `cases` without `.toml`, with which its ids begin.
    pub name: String,
    pub text: String,
    pub project: Project,
    pub overrides: Vec<Override>,
}

/// A parameter's value from the command line.
#[derive(Clone, Debug, Hash, Serialize, Deserialize)]
pub struct Override {
    pub name: String,
    pub value: String,
}

impl ManifestFile {
    pub fn read_text(path: &Path) -> Result<String, String> {
        let file = std::fs::File::open(path).map_err(|error| error.to_string())?;
        let len = file.metadata().map_err(|error| error.to_string())?.len();
        if len > MAX_BYTES {
            return Err(format!("it has {len} bytes, past the limit of 64 MiB of TOML; put large data in a .npy file"));
        }
        let mut text = String::with_capacity(len as usize + 1);
        file.take(MAX_BYTES)
            .read_to_string(&mut text)
            .map_err(|error| format!("{error}; TOML must be saved as UTF-8"))?;
        text.drain(..text.len() - project::without_mark(&text).len());
        Ok(text)
    }

    #[cfg(test)]
    pub fn for_tests(text: String) -> Self {
        let (path, shown, name) = ("/test.toml".into(), "test.toml".into(), "test".into());
        Self { path, shown, name, text, project: Project::default(), overrides: Vec::new() }
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.project.root)
    }

    /// Finds a file beside the manifest, or else in the project's `kernels`.
    pub fn find(&self, name: &str, span: &Span) -> Checked<PathBuf> {
        let candidates = [self.folder().join(name), self.project.root.join("kernels").join(name)];
        if let Some(path) = candidates.iter().find(|path| path.is_file()) {
            return Ok(path.clone());
        }
        let listings = candidates.iter().filter_map(|path| path.parent()?.read_dir().ok());
        let siblings: Vec<String> =
            listings.flatten().filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect();
        let hint = match closest(name.rsplit('/').next().unwrap_or(name), siblings.iter().map(String::as_str)) {
            _ if name.contains('\\') => "; folders are separated by `/`".into(),
            Some(likely) => format!("; did you mean `{likely}`?"),
            None => String::new(),
        };
        Err(Problem::new(span, format!("there is no file `{name}` beside the manifest or in kernels/{hint}")))
    }

    pub fn render(&self, problems: &[Problem]) -> String {
        let mut problems: Vec<&Problem> = problems.iter().collect::<HashSet<_>>().into_iter().collect();
        problems.sort_by_key(|problem| (problem.span.start, &problem.message));
        problems.iter().take(50).map(|problem| problem.render(&self.shown, &self.text)).collect::<Vec<_>>().join("\n")
    }
}
