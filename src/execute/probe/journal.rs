//! Lets a probe outlive its trials. Other contents may make a kernel fault or hang, which ends the worker. The next
//! worker starts over, and leaves that trial out.

use crate::os;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

/// Holds the key of the trial that is running, and is empty otherwise.
const RUNNING: &str = "running";
/// Holds the key of each trial that ended a worker.
const FATAL: &str = "fatal";

pub struct Journal {
    running: File,
    fatal: Vec<u64>,
    /// Tells the watchdog how long it may wait for the next message.
    watchdog: Sender<Duration>,
}

/// Whether a trial ended the latest worker, so that another would get further.
pub fn was_cut_short(folder: &Path) -> bool {
    folder.join(RUNNING).metadata().is_ok_and(|file| file.len() > 0)
}

impl Journal {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let interrupted = fs::read(folder.join(RUNNING)).unwrap_or_default();
        File::options().create(true).append(true).open(folder.join(FATAL))?.write_all(&interrupted)?;
        let fatal = fs::read(folder.join(FATAL))?.as_chunks().0.iter().map(|key| u64::from_le_bytes(*key)).collect();
        let (watchdog, limits) = channel();
        std::thread::spawn(move || {
            let mut limit = Duration::MAX;
            loop {
                limit = match limits.recv_timeout(limit) {
                    Ok(next) => next,
                    Err(RecvTimeoutError::Timeout) => os::exit_now(1),
                    Err(RecvTimeoutError::Disconnected) => return,
                };
            }
        });
        Ok(Self { running: File::create(folder.join(RUNNING))?, fatal, watchdog })
    }

    pub fn is_fatal(&self, key: u64) -> bool {
        self.fatal.contains(&key)
    }

    /// Ends the process unless [`Self::end`] follows within the `limit`.
    pub fn begin(&self, key: u64, limit: Duration) -> io::Result<()> {
        self.running.write_all_at(&key.to_le_bytes(), 0)?;
        self.watchdog.send(limit).map_err(io::Error::other)
    }

    pub fn end(&self) -> io::Result<()> {
        self.watchdog.send(Duration::MAX).map_err(io::Error::other)?;
        self.running.set_len(0)
    }
}
