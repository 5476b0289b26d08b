//! Remembers which device wrote a case's pending snapshots, so that another cannot overwrite them unseen.
//!
//! Devices may run in different processes, even in different runs, so this is a locked file in the cache.

use crate::cache;
use serde::{Deserialize, Serialize};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

#[derive(Serialize, Deserialize)]
struct Record {
    /// A digest of all that the results depend on.
    case: String,
    device: String,
    run: u64,
    disputed: bool,
}

/// The sole right to a case's pending snapshots, until it is dropped.
pub struct Claim {
    _lock: Option<fs::File>,
    path: PathBuf,
    ours: Record,
    theirs: Option<Record>,
}

impl Claim {
    /// `snapshot` is the case's first.
    pub fn new(snapshot: &Path, case: u128, device: String, run: u64) -> Self {
        let key = xxhash_rust::xxh3::xxh3_64(snapshot.as_os_str().as_bytes());
        let _lock = cache::lock(&format!("pending-{:02x}", key & 0xff)).ok();
        let path = cache::dir().join("pending").join(format!("{key:016x}"));
        let ours = Record { case: format!("{case:x}"), device, run, disputed: false };
        let theirs = fs::read(&path).ok().and_then(|bytes| serde_json::from_slice::<Record>(&bytes).ok());
        let theirs =
            theirs.filter(|it| it.case == ours.case && it.device != ours.device && (!it.disputed || it.run == run));
        Self { _lock, path, ours, theirs }
    }

    /// The other device that wrote the pending snapshots, for the case as it is now.
    pub fn rival(&self) -> Option<&str> {
        self.theirs.as_ref().map(|record| record.device.as_str())
    }

    /// Whether two other devices have disagreed in this run.
    pub fn is_disputed(&self) -> bool {
        self.theirs.as_ref().is_some_and(|record| record.disputed)
    }

    pub fn record(mut self, disputed: bool) -> io::Result<()> {
        self.ours.disputed = disputed;
        cache::write_atomically(&self.path, &serde_json::to_vec(&self.ours)?)
    }
}
