//! The files that a pending snapshot was made from, so that one from an earlier kernel is never accepted.

use crate::manifest::ManifestFile;
use crate::manifest::project::{CONFIG, without_mark};
use crate::os::{Bytes, checksum_of_names};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use xxhash_rust::xxh3::xxh3_64;

#[derive(Hash, Serialize, Deserialize)]
pub struct Origin {
    /// How many folders lie between the project's root and the snapshot.
    depth: usize,
    /// The digest of each file, or nothing if it is missing. Paths start at the root, so the project may move.
    files: BTreeMap<String, Option<u64>>,
}

impl Origin {
    /// The manifest as it was read, the project's settings, and `inputs` as they are now.
    pub fn of(manifest: &ManifestFile, inputs: impl Iterator<Item = PathBuf>) -> Self {
        let root = &manifest.project.root;
        let real_root = root.canonicalize().unwrap_or(root.clone());
        let name = |path: &Path| {
            let within = path.strip_prefix(root).or_else(|_| path.strip_prefix(&real_root));
            within.unwrap_or(path).to_string_lossy().into_owned()
        };
        let mut files = BTreeMap::from([(name(&manifest.path), Some(xxh3_64(manifest.text.as_bytes())))]);
        for input in inputs.chain([root.join(CONFIG)]) {
            files.entry(name(&input)).or_insert_with_key(|name| digest_of(&root.join(name)));
        }
        Self { depth: 1 + Path::new(&manifest.name).components().count(), files }
    }

    /// The first file that is no longer as it was, in the project of the `pending` snapshot.
    pub(super) fn changed_file(&self, pending: &Path) -> Option<PathBuf> {
        let root = pending.ancestors().nth(1 + self.depth)?;
        let mut files = self.files.iter().map(|(name, digest)| (root.join(name), digest));
        files.find(|(path, digest)| digest_of(path) != **digest).map(|(path, _)| path)
    }
}

/// Text is taken without its byte order mark, as a manifest is when it is read.
fn digest_of(path: &Path) -> Option<u64> {
    let Ok(bytes) = Bytes::open(path) else { return checksum_of_names(path).map(|sum| sum as u64) };
    Some(xxh3_64(str::from_utf8(&bytes).map_or(&bytes[..], |text| without_mark(text).as_bytes())))
}
