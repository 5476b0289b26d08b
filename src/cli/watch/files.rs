//! Tells when files may have changed, and whether they have.
//!
//! An event only wakes us. What changed is found by looking at the files, so it does not matter how one was replaced:
//! in place, by a rename, through a link, or with its whole folder.

use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

/// One save is several events, and an editor may save several files.
const SETTLING: Duration = Duration::from_millis(10);
/// How often to look without an event. None comes for a link that is moved far above a file, or from another machine.
const POLLING: Duration = Duration::from_secs(1);

/// Differs whenever the file that a path leads to has been written or replaced.
#[derive(PartialEq)]
struct Stamp {
    inode: u64,
    len: u64,
    times: [i64; 4],
}

fn stamp(path: &Path) -> Option<Stamp> {
    let it = path.metadata().ok()?;
    Some(Stamp { inode: it.ino(), len: it.len(), times: [it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec()] })
}

/// A folder goes by the names in it, since writing a report there changes its times.
#[derive(PartialEq)]
enum Seen {
    File(Option<Stamp>),
    Folder(Listing),
}

fn look(path: &Path) -> Seen {
    if path.is_dir() { Seen::Folder(files_in(path)) } else { Seen::File(stamp(path)) }
}

/// Files and folders as they were when last looked at.
#[derive(Default)]
pub struct Stamps(HashMap<PathBuf, Seen>);

impl Stamps {
    /// Starts to follow a path, which need not exist.
    pub fn follow(&mut self, path: &Path) {
        if !self.0.contains_key(path) {
            self.0.insert(path.to_owned(), look(path));
        }
    }

    /// Looks at every path again, and returns those that differ.
    pub fn changed(&mut self) -> HashSet<PathBuf> {
        let mut changed = HashSet::new();
        for (path, old) in &mut self.0 {
            let new = look(path);
            if *old != new {
                *old = new;
                changed.insert(path.clone());
            }
        }
        changed
    }
}

/// A folder's files, each with its target if it is a link.
type Listing = HashSet<(PathBuf, Option<PathBuf>)>;

/// Some folders, each with the files that it held when last looked at.
pub struct Folders {
    /// Absent where the system has no watch left to give. Polling then does it all.
    watcher: Option<RecommendedWatcher>,
    wakes: Receiver<()>,
    /// Keeps the channel open if there is no watcher.
    _sender: Sender<()>,
    known: HashMap<PathBuf, (Option<Stamp>, Listing)>,
}

/// Reading a file is no change, and one that is being written is not ready until it is closed.
fn is_finished_change(event: &Event) -> bool {
    match event.kind {
        EventKind::Access(access) => access == AccessKind::Close(AccessMode::Write),
        kind => !matches!(kind, EventKind::Modify(ModifyKind::Data(_))),
    }
}

/// Without editors' swap files and backups.
fn files_in(folder: &Path) -> Listing {
    let mut listing = Listing::new();
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name().into_encoded_bytes();
        if !name.starts_with(b".") && !name.ends_with(b"~") {
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            listing.insert((entry.path(), is_link.then(|| entry.path().read_link().unwrap_or_default())));
        }
    }
    listing
}

impl Folders {
    pub fn new() -> Self {
        let (sender, wakes) = channel();
        let waker = sender.clone();
        let watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
            if event.as_ref().map_or(true, is_finished_change) {
                let _ = waker.send(());
            }
        });
        Self { watcher: watcher.ok(), wakes, _sender: sender, known: HashMap::new() }
    }

    /// Starts to follow a folder, which need not exist.
    pub fn follow(&mut self, folder: &Path) {
        if !self.known.contains_key(folder) {
            self.look_at(folder);
        }
    }

    /// Watches the folder anew, since a watch ends with the folder that it was on. Returns its files.
    fn look_at(&mut self, folder: &Path) -> &Listing {
        if let Some(watcher) = &mut self.watcher {
            let _ = watcher.watch(folder, RecursiveMode::NonRecursive);
        }
        &self.known.entry(folder.to_owned()).insert_entry((stamp(folder), files_in(folder))).into_mut().1
    }

    /// The files and folders that have appeared since the last look. A link with a new target counts.
    pub fn created(&mut self) -> Vec<PathBuf> {
        let changed: Vec<_> = self.known.extract_if(|folder, (old, _)| *old != stamp(folder)).collect();
        let mut created = Vec::new();
        for (folder, (_, before)) in changed {
            created.extend(self.look_at(&folder).difference(&before).map(|(path, _)| path.clone()));
        }
        created
    }

    /// Returns when it is time to look again.
    pub fn wait(&self) {
        if self.wakes.recv_timeout(POLLING).is_ok() {
            let started = Instant::now();
            while self.wakes.recv_timeout(SETTLING).is_ok() && started.elapsed() < POLLING {}
        }
    }
}
