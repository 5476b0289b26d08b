//! The state of this process's recording, and the wall between our errors and the program.

use crate::os;
use crate::select::{KernelId, Selector};
use crate::shared::journal::Event;
use crate::shared::settings::{self, Settings};
use crate::shared::{checksum::checksum, folder};
use crate::sync::{Set, lock, set};
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::{env, path};

/// Why a launch is not recorded.
#[derive(Clone, Debug)]
pub enum Problem {
    /// Something about this launch; the next may be fine.
    Skip(String),
    /// Something that ends the recording.
    Stop(String),
}

pub type Result<T> = std::result::Result<T, Problem>;

pub fn skip<T>(reason: impl Into<String>) -> Result<T> {
    Err(Problem::Skip(reason.into()))
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        Self::Stop(format!("cannot write the recording: {error}"))
    }
}

pub struct Recorder {
    pub folder: PathBuf,
    pub settings: Settings,
    selector: Mutex<Selector>,
    /// Checksums of the lines in the journal, so that a loop does not repeat them.
    told: Mutex<Set<u64>>,
    stopped: AtomicBool,
}

static RECORDER: LazyLock<Option<Recorder>> = LazyLock::new(|| {
    // The library has a copy of `std` to itself, so this does not touch a Rust program's own hook.
    panic::set_hook(Box::new(|_| {}));
    // Absolute, because the program may change its working folder.
    let folder = path::absolute(env::var_os(settings::OUT)?).ok()?;
    os::check_file_size(1024).and_then(|()| folder::prepare(&folder)).ok()?;
    let settings = Settings::read(|name| env::var_os(name).map(|text| text.to_string_lossy().into_owned()));
    let settings = settings.inspect_err(|reason| append(&folder, &Event::Stopped { reason }.line())).ok()?;
    Some(Recorder { folder, settings, selector: Mutex::default(), told: Mutex::new(set()), stopped: false.into() })
});

/// Runs `work` if recording is on. A panic in it stops the recording.
pub fn guarded<T>(work: impl FnOnce(&'static Recorder) -> T) -> Option<T> {
    let recorder = RECORDER.as_ref().filter(|recorder| !recorder.stopped.load(Relaxed))?;
    let stop = |panic: Box<dyn std::any::Any + Send>| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        recorder.stop(&format!("a bug in kerncase: {}", text.unwrap_or("a panic")));
    };
    panic::catch_unwind(AssertUnwindSafe(|| work(recorder))).map_err(stop).ok()
}

/// Runs `work` on one launch of `kernel`, and puts its problem in the journal.
pub fn attempt<T>(kernel: &str, work: impl FnOnce(&'static Recorder) -> Result<T>) -> Option<T> {
    guarded(|recorder| match work(recorder) {
        Ok(done) => Some(done),
        Err(Problem::Skip(reason)) => {
            recorder.tell(Event::Skipped { kernel, reason: &reason });
            None
        }
        Err(Problem::Stop(reason)) => {
            recorder.stop(&reason);
            None
        }
    })?
}

impl Recorder {
    pub fn selector(&self) -> MutexGuard<'_, Selector> {
        lock(&self.selector)
    }

    /// The id of a kernel, which has one or more `names`. Kernels of one name differ in `code`.
    pub fn kernel(&self, names: &[&str], code: u64) -> KernelId {
        let (id, wanted) = self.selector().kernel(&self.settings, names, code);
        if let Some(wanted) = wanted {
            self.tell(Event::Saw { kernel: names[0], wanted });
        }
        id
    }

    pub fn tell(&self, event: Event) {
        let line = event.line();
        if lock(&self.told).insert(checksum(line.as_bytes())) {
            append(&self.folder, &line);
        }
    }

    fn stop(&self, reason: &str) {
        self.stopped.store(true, Relaxed);
        self.tell(Event::Stopped { reason });
    }
}

fn append(folder: &Path, line: &str) {
    // If even this fails, there is nowhere left to say so.
    let _ = folder::private_file().append(true).open(folder.join(folder::JOURNAL)).and_then(|mut journal| {
        os::check_file_size(journal.metadata()?.len() + line.len() as u64)?;
        journal.write_all(line.as_bytes())
    });
}
