//! The layout of a recording's folder, and the totals that its processes share.

use super::journal;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;

pub const JOURNAL: &str = "kerncase.journal";
pub const TOTALS: &str = "kerncase.totals";
pub const DATA: &str = "data";
pub const LAUNCH_EXTENSION: &str = "launch";
/// Starts the name of a folder that holds one launch, and its new data, until that launch has ended.
pub const STAGE_PREFIX: &str = "unfinished-";

pub fn chunk_name(checksum: u64, len: usize) -> String {
    format!("{checksum:016x}-{len}")
}

/// Creates files that only their owner can read, since they hold production data.
pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).create(true).mode(0o600);
    options
}

pub fn private_folder() -> DirBuilder {
    let mut builder = DirBuilder::new();
    builder.mode(0o700);
    builder
}

/// Makes `folder` a recording, unless it is one. Several processes may do so at once.
pub fn prepare(folder: &Path) -> io::Result<()> {
    private_folder().recursive(true).create(folder)?;
    let journal = folder.join(JOURNAL);
    if fs::read_dir(folder)?.next().is_some() && !journal.exists() {
        return Err(io::Error::other("it holds other files; name a new or empty folder, or an earlier recording"));
    }
    let mut journal = private_file().append(true).open(journal)?;
    journal.lock()?;
    if journal.metadata()?.len() == 0 {
        // This also takes a block of the disk, so that there is room to say later that the disk is full.
        writeln!(journal, "{}", journal::FIRST_LINE)?;
    }
    private_folder().recursive(true).create(folder.join(DATA))
}

/// What has been recorded, for the caps that hold across processes.
pub struct Totals {
    /// The last number that was given to a launch.
    pub serial: u64,
    pub samples: u64,
    pub bytes: u64,
}

impl Totals {
    /// Reads, changes and writes the totals, under a lock.
    pub fn update<T>(folder: &Path, change: impl FnOnce(&mut Self) -> T) -> io::Result<T> {
        let mut file: File = private_file().read(true).open(folder.join(TOTALS))?;
        file.lock()?;
        let mut text = String::new();
        file.read_to_string(&mut text)?;
        let mut numbers = text.split_whitespace().map(|number| number.parse().unwrap_or(0));
        let [serial, samples, bytes] = [(); 3].map(|()| numbers.next().unwrap_or(0));
        let mut totals = Self { serial, samples, bytes };
        let result = change(&mut totals);
        file.write_all_at(format!("{:20} {:20} {:20}\n", totals.serial, totals.samples, totals.bytes).as_bytes(), 0)?;
        // A child that another thread forked meanwhile would keep the lock past our closing the file.
        file.unlock()?;
        Ok(result)
    }
}
