//! Keeps the cache within its limit, by deleting what was used longest ago.
//!
//! An entry's time of modification is the time of its last use. The cache's size is kept as the length of a ledger
//! file, a byte for each block, to which any process can append without a lock. So a run that stores nothing pays
//! nothing, and the folder is listed only when the ledger passes the limit.

use super::{SHELVES, TEMPORARY_PREFIX};
use bytesize::ByteSize;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

const LIMIT_VARIABLE: &str = "KERNCASE_CACHE_SIZE";
pub const DEFAULT_LIMIT: u64 = 2 << 30;
const LEDGER: &str = "kerncase.ledger";
const BLOCK: u64 = 4096;
/// A running process may still need a file that it knows by path, or is writing, for this long after its last use.
const GRACE: Duration = Duration::from_secs(15 * 60);

/// The most bytes that the cache may hold.
pub fn limit() -> Result<u64, String> {
    match std::env::var_os(LIMIT_VARIABLE).filter(|text| !text.is_empty()) {
        None => Ok(DEFAULT_LIMIT),
        Some(text) => match text.to_string_lossy().parse::<ByteSize>() {
            Ok(size) => Ok(size.0),
            Err(_) => Err(format!("{LIMIT_VARIABLE} is `{}`, which is no size such as 500MiB", text.display())),
        },
    }
}

/// A file or folder that kerncase has put on a shelf.
pub struct Entry {
    pub shelf: &'static str,
    /// Rounded up to whole blocks.
    pub bytes: u64,
    path: PathBuf,
    last_used: SystemTime,
    /// A plain entry is read in one go. A folder, or a file with a dot in its name, is handed on by its path.
    is_known_by_path: bool,
}

impl Entry {
    fn read(shelf: &'static str, found: &fs::DirEntry) -> Option<Self> {
        let (name, metadata) = (found.file_name().into_string().ok()?, found.metadata().ok()?);
        let key = name.split('.').next()?;
        let is_key = matches!(key.len(), 16 | 32) && key.bytes().all(|digit| digit.is_ascii_hexdigit());
        if metadata.is_symlink() || !(is_key || name.starts_with(TEMPORARY_PREFIX)) {
            return None;
        }
        let bytes = if metadata.is_dir() { folder_bytes(&found.path()) } else { metadata.len() };
        Some(Self {
            shelf,
            bytes: blocks(bytes) * BLOCK,
            path: found.path(),
            last_used: metadata.modified().ok()?,
            is_known_by_path: metadata.is_dir() || name.contains('.'),
        })
    }

    fn may_be_in_use(&self) -> bool {
        self.is_known_by_path && !self.last_used.elapsed().is_ok_and(|idle| idle > GRACE)
    }

    fn remove(&self) -> io::Result<()> {
        let removed = if self.path.is_dir() { fs::remove_dir_all(&self.path) } else { fs::remove_file(&self.path) };
        match removed {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(io::Error::new(error.kind(), format!("cannot delete {}: {error}", self.path.display())))
            }
            _ => Ok(()),
        }
    }
}

fn blocks(bytes: u64) -> u64 {
    bytes.div_ceil(BLOCK).max(1)
}

fn folder_bytes(folder: &Path) -> u64 {
    walkdir::WalkDir::new(folder).into_iter().flatten().filter_map(|it| it.metadata().ok()).map(|it| it.len()).sum()
}

/// What kerncase owns in `root`: on a known shelf, and named as it names things. The folder may hold others' files.
pub fn entries(root: &Path) -> Vec<Entry> {
    let mut entries = Vec::new();
    for shelf in SHELVES {
        let files = fs::read_dir(root.join(shelf)).into_iter().flatten().flatten();
        entries.extend(files.filter_map(|found| Entry::read(shelf, &found)));
    }
    entries
}

/// Notes that `bytes` were added, and makes room if the cache has passed `limit`.
pub fn grow(root: &Path, bytes: u64, limit: u64) -> io::Result<()> {
    let mut ledger = File::options().append(true).create(true).open(root.join(LEDGER))?;
    // A cache that has no ledger yet may hold anything.
    let is_unmeasured = ledger.metadata()?.len() == 0;
    ledger.write_all(&vec![0; blocks(bytes) as usize])?;
    let is_due = is_unmeasured || ledger.metadata()?.len() * BLOCK > limit;
    // Whoever holds the lock is making room already.
    if is_due && !matches!(ledger.try_lock(), Err(fs::TryLockError::WouldBlock)) {
        let counted = ledger.metadata()?.len();
        let left = evict(entries(root), limit);
        let added_meanwhile = ledger.metadata()?.len().saturating_sub(counted);
        ledger.set_len(blocks(left) + added_meanwhile)?;
        // A child that another thread forked meanwhile would keep the lock past our closing the file.
        ledger.unlock()?;
    }
    Ok(())
}

/// Returns how many bytes are left. It goes a fifth below the limit, so that the next listing is far off.
fn evict(mut entries: Vec<Entry>, limit: u64) -> u64 {
    let mut total: u64 = entries.iter().map(|entry| entry.bytes).sum();
    entries.sort_unstable_by_key(|entry| entry.last_used);
    for entry in entries.iter().filter(|entry| !entry.may_be_in_use()) {
        if total <= limit / 5 * 4 {
            break;
        } else if entry.remove().is_ok() {
            total -= entry.bytes;
        }
    }
    total
}

/// Deletes every entry.
pub fn clear(root: &Path) -> io::Result<()> {
    entries(root).iter().try_for_each(Entry::remove)?;
    // With no ledger, the next store measures the cache anew.
    let _ = fs::remove_file(root.join(LEDGER));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Writes a file of one block, last used so many minutes ago.
    fn put(root: &Path, name: &str, minutes: u64) -> PathBuf {
        let path = root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, [0; BLOCK as usize]).unwrap();
        File::open(&path).unwrap().set_modified(SystemTime::now() - Duration::from_secs(60 * minutes)).unwrap();
        path
    }

    #[test]
    fn what_was_used_longest_ago_goes_first_from_any_shelf() {
        let root = tempfile::tempdir().unwrap();
        let name = |age: u64| {
            if age.is_multiple_of(2) { format!("programs/{age:032x}") } else { format!("logs/{age:032x}.log") }
        };
        let files: Vec<PathBuf> = (1..=12).map(|age| put(root.path(), &name(age), 60 * age)).collect();
        super::super::mark_used(&files[11]);
        grow(root.path(), BLOCK, 10 * BLOCK).unwrap();
        let left: Vec<usize> = (0..12).filter(|&nth| files[nth].exists()).collect();
        assert_eq!(left, [0, 1, 2, 3, 4, 5, 6, 11]);
    }

    #[test]
    fn the_limit_holds_over_many_stores() {
        let root = tempfile::tempdir().unwrap();
        for nth in 0..100 {
            put(root.path(), &format!("programs/{nth:032x}"), 100 - nth);
            grow(root.path(), BLOCK, 20 * BLOCK).unwrap();
            assert!((16.min(nth as usize + 1)..=20).contains(&entries(root.path()).len()), "after {nth}");
        }
    }

    #[test]
    fn files_of_others_and_files_in_use_stay() {
        let root = tempfile::tempdir().unwrap();
        let key = "0123456789abcdef0123456789abcdef";
        let foreign =
            ["notes.txt".into(), "logs/server.log".into(), format!("blobs/{key}"), "locks/compile-001".into()];
        let foreign = foreign.map(|name: String| put(root.path(), &name, 9000));
        let fresh_log = put(root.path(), &format!("logs/{key}.log"), 1);
        let abandoned = put(root.path(), &format!("programs/{TEMPORARY_PREFIX}a1b2c3"), 60);
        grow(root.path(), BLOCK, 0).unwrap();
        assert!(fresh_log.exists() && !abandoned.exists());
        clear(root.path()).unwrap();
        assert!(!fresh_log.exists() && foreign.iter().all(|path| path.exists()));
    }
}
