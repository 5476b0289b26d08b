//! Looks for installed programs and libraries.

use std::env;
use std::path::{Path, PathBuf};

/// The paths under `folder` that match, in order.
pub fn matching(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let pattern = format!("{}/{pattern}", glob::Pattern::escape(&folder.to_string_lossy()));
    glob::glob(&pattern).into_iter().flatten().flatten().collect()
}

/// The absolute paths in a variable such as `PATH`.
pub fn listed(variable: &str) -> Vec<PathBuf> {
    env::split_paths(&env::var_os(variable).unwrap_or_default()).filter(|path| path.is_absolute()).collect()
}
