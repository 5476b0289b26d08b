//! Names of snapshot files: `snapshots/<manifest>/[<case>@]<buffer>[~<device>].snap`.
//!
//! The separators are escaped within each part, so no two outputs share a file.

use crate::manifest::ManifestFile;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use std::path::{Path, PathBuf};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'_')
    .remove(b'-')
    .remove(b'+')
    .remove(b'=')
    .remove(b',')
    .remove(b'.')
    .remove(b'[')
    .remove(b']');

/// A file name has 255 bytes, of which the device and the extensions need some.
const LONGEST_STEM: usize = 160;
const LONGEST_DEVICE: usize = 72;

fn escape(text: &str) -> String {
    let escaped = utf8_percent_encode(text, ESCAPED).to_string().replace(".snap", "%2Esnap");
    match escaped.strip_prefix('.') {
        Some(hidden) => format!("%2E{hidden}"),
        None if escaped.is_empty() => "%".into(),
        None => escaped,
    }
}

fn shorten(name: String, longest: usize) -> String {
    if name.len() <= longest {
        return name;
    }
    format!("{}%%{:016x}", &name[..longest - 18], xxhash_rust::xxh3::xxh3_64(name.as_bytes()))
}

/// The folder of one manifest's snapshots.
pub fn folder(root: &Path, manifest_name: &str) -> PathBuf {
    root.join("snapshots").join(manifest_name)
}

/// The part of a file's name that tells the case, by the `suffix` of its id, and the output.
pub fn stem(suffix: &str, array: &str) -> String {
    let case =
        Some(suffix).filter(|suffix| !suffix.is_empty()).map(|it| escape(it.strip_prefix('/').unwrap_or(it)) + "@");
    shorten(case.unwrap_or_default() + &escape(array), LONGEST_STEM)
}

pub fn path(file: &ManifestFile, stem: &str, device: Option<&str>) -> PathBuf {
    let device = device.map(|device| format!("~{}", shorten(escape(device), LONGEST_DEVICE))).unwrap_or_default();
    folder(&file.project.root, &file.name).join(format!("{stem}{device}.snap"))
}

/// For a snapshot, a pending one or the data of either: its stem, and whether it is for one device.
pub fn owner_of(path: &Path) -> Option<(&str, bool)> {
    let name = path.file_name()?.to_str()?;
    let name =
        [".snap", ".snap.new", ".snap.npy.zst", ".snap.new.npy.zst"].iter().find_map(|end| name.strip_suffix(end))?;
    Some(name.split_once('~').map_or((name, false), |(stem, _)| (stem, true)))
}

/// Every file of a snapshot in `folder`, to the given depth, in order.
pub fn files_under(folder: &Path, depth: usize) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = walkdir::WalkDir::new(folder).max_depth(depth).sort_by_file_name().into_iter().flatten();
    entries
        .filter(|entry| !entry.file_type().is_dir() && owner_of(entry.path()).is_some())
        .map(|entry| entry.into_path())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    #[test]
    fn awkward_names_never_collide() {
        let long = "x".repeat(300);
        let names =
            ["a", "a/b", "a__b", "a@b", "a.b", "a%2Fb", "a~b", "..", "a.snap", "", "é", &long, &(long.clone() + "y")];
        let suffixes = || names.iter().map(|name| format!("/{name}")).chain([String::new()]);
        let stems: Vec<String> = suffixes().flat_map(|suffix| names.map(|array| stem(&suffix, array))).collect();
        assert_eq!(stems.iter().collect::<HashSet<_>>().len(), stems.len());
        for stem in &stems {
            assert!(stem.len() <= LONGEST_STEM && !stem.contains('/') && !stem.starts_with('.'));
            assert_eq!(owner_of(format!("{stem}~gpu.snap.new").as_ref()), Some((stem.as_str(), true)));
        }
    }
}
