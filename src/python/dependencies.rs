//! What a result depends on, and whether all of that is still as it was.
//!
//! An interpreter's reads only grow, and PyTorch alone is a thousand files. So they are kept as a chain, each link with
//! what was new at the time, which many results share and a run checks once.

use super::SHELF;
use crate::manifest::python::FileRead;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{env, fs};
use xxhash_rust::xxh3::xxh3_128;

/// Up to this size a user's file is always compared by its contents, since an edit may leave its times as they were.
const SMALL: i64 = 1 << 20;

/// A file's size, and the times of its last modification and change. Absent if there is no such file.
type Stamp = Option<[i64; 3]>;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    File,
    Folder,
    Variable,
}

/// One thing that Python has read.
#[derive(Clone, Serialize, Deserialize)]
pub struct Read {
    kind: Kind,
    name: String,
    /// From just before it was read.
    stamp: Stamp,
    is_installed: bool,
    /// It was written during the call that read it, so it is no input.
    is_scratch: bool,
    /// Of its contents. An installed file has none, and goes by its stamp.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    hash: Option<u128>,
}

fn stamp(path: &str) -> Stamp {
    let found = fs::metadata(path).ok()?;
    let nanoseconds = |seconds: i64, part: i64| seconds.saturating_mul(1_000_000_000).saturating_add(part);
    Some([
        found.len() as i64,
        nanoseconds(found.mtime(), found.mtime_nsec()),
        nanoseconds(found.ctime(), found.ctime_nsec()),
    ])
}

impl Read {
    fn present_hash(&self) -> Option<u128> {
        match self.kind {
            Kind::File | Kind::Folder => FileRead::checksum_of(Path::new(&self.name)),
            Kind::Variable => env::var_os(&self.name).map(|value| xxh3_128(value.as_bytes())),
        }
    }

    fn remember_contents(&mut self) {
        if self.kind != Kind::File {
            self.hash = self.present_hash();
        } else if !self.is_installed {
            // A file that was saved while Python ran keeps its old stamp and no hash, and so counts as changed.
            self.hash = self.present_hash().filter(|_| stamp(&self.name) == self.stamp);
        }
    }

    fn is_unchanged(&self) -> bool {
        match (self.kind, self.hash) {
            (Kind::File, None) => stamp(&self.name) == self.stamp,
            (Kind::File, _) if self.stamp.is_some_and(|[size, ..]| size > SMALL) && stamp(&self.name) == self.stamp => {
                true
            }
            _ => self.present_hash() == self.hash,
        }
    }

    /// Present for a file or a folder that the user may edit.
    pub fn users_path(&self) -> Option<&Path> {
        (self.kind != Kind::Variable && !self.is_installed).then(|| Path::new(&self.name))
    }

    pub fn users_input(&self) -> Option<FileRead> {
        let path = self.users_path().filter(|_| !self.is_scratch)?;
        Some(FileRead { path: path.to_owned(), checksum: self.hash })
    }
}

/// The key of a chain's last link.
pub type Chain = Option<u128>;

#[derive(Serialize, Deserialize)]
struct Link {
    earlier: Chain,
    reads: Vec<Read>,
}

struct Checked {
    earlier: Chain,
    /// The earlier links too.
    is_unchanged: bool,
    users_reads: Vec<Read>,
}

/// The links that this run has checked or made.
#[derive(Default)]
pub struct Chains(HashMap<u128, Checked>);

impl Chains {
    /// Lengthens a chain that is unchanged.
    pub fn extend(&mut self, earlier: Chain, mut reads: Vec<Read>) -> Chain {
        if reads.is_empty() {
            return earlier;
        }
        reads.iter_mut().for_each(Read::remember_contents);
        let link = Link { earlier, reads };
        let key = xxh3_128(&serde_json::to_vec(&link).expect("it is plain data"));
        SHELF.store(key, &link, &[]);
        self.note(key, &link, true);
        Some(key)
    }

    fn note(&mut self, key: u128, link: &Link, is_unchanged: bool) {
        let users_reads = link.reads.iter().filter(|read| read.users_path().is_some()).cloned().collect();
        self.0.insert(key, Checked { earlier: link.earlier, is_unchanged, users_reads });
    }

    /// A link that the cache has lost counts as changed.
    pub fn is_unchanged(&mut self, chain: Chain) -> bool {
        let (mut unchecked, mut next) = (Vec::new(), chain);
        while let Some(key) = next.filter(|key| !self.0.contains_key(key)) {
            let Some((link, _)) = SHELF.load::<Link>(key) else { return false };
            next = link.earlier;
            unchecked.push((key, link));
        }
        let mut is_unchanged = next.is_none_or(|key| self.0[&key].is_unchanged);
        for (key, link) in unchecked.iter().rev() {
            is_unchanged = is_unchanged && link.reads.iter().all(Read::is_unchanged);
            self.note(*key, link, is_unchanged);
        }
        is_unchanged
    }

    /// What the user may edit, in a chain that has been checked.
    pub fn users_reads(&self, chain: Chain) -> impl Iterator<Item = &Read> {
        let links = std::iter::successors(chain.and_then(|key| self.0.get(&key)), |link| self.0.get(&link.earlier?));
        links.flat_map(|link| &link.users_reads)
    }
}
