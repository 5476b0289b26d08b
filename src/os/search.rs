//! Looks for installed programs and libraries, and at what folders hold.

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

/// Of the names in a folder, in whatever order they come.
pub fn checksum_of_names(folder: &Path) -> Option<u128> {
    let of_name = |entry: std::fs::DirEntry| xxhash_rust::xxh3::xxh3_128(entry.file_name().as_encoded_bytes());
    Some(folder.read_dir().ok()?.flatten().map(of_name).fold(0, u128::wrapping_add))
}
