//! What a worker and its parent say to each other: lines of JSON over a socket, which is the worker's standard input.
//!
//! A worker that runs cases first says [`Reply::Devices`]. It then answers `Open` and `SavePrograms` with `Done`, and `Run`
//! with one `Outcome` for each case. After an outcome that may have damaged it, it exits. Its standard output and
//! error are one file in memory, since kernels print there.

use super::Unavailable;
use crate::backend::{Device, Driver};
use crate::execute::Options;
use crate::manifest::ManifestFile;
use crate::outcome::Outcome;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// Its value is a [`Summons`] in JSON.
pub const WORKER_VARIABLE: &str = "KERNCASE_WORKER";

/// The same for the [host](super::host) of a run of nextest.
pub const HOST_VARIABLE: &str = "KERNCASE_HOST";

pub const NO_PHASE: u8 = u8::MAX;

const MOST_OUTPUT: u64 = 64 << 10;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Role {
    Run(Driver),
    /// Needs no driver.
    Compile,
}

/// Tells a new process that it is a worker.
#[derive(Serialize, Deserialize)]
pub struct Summons {
    pub role: Role,
    /// The inode of the socket on its standard input. A process that merely inherits the variable has another.
    pub socket: u64,
    /// The path of the shared byte in which it keeps the phase of its case, or [`NO_PHASE`].
    pub phase: PathBuf,
}

/// Some cases of one manifest, and how to run them.
#[derive(Serialize, Deserialize)]
pub struct Job {
    /// The text, the project's defaults and the parameters' overrides. Left out if the worker's last job had the same.
    pub file: Option<Arc<ManifestFile>>,
    /// The cases' numbers within the file.
    pub cases: Vec<usize>,
    pub options: Options,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Makes a context on this device.
    Open(Device),
    Run(Job),
    SavePrograms,
    /// Fills the cache with these cases' programs, one after another. It has no answer.
    Compile {
        device: Device,
        options: Options,
        builds: Vec<Compilation>,
    },
}

/// One build of a case's program.
#[derive(Serialize, Deserialize)]
pub struct Compilation {
    /// Left out if the build before has the same.
    pub file: Option<Arc<ManifestFile>>,
    pub case: usize,
    pub is_for_checker: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Devices(Result<Vec<Device>, Unavailable>),
    Done(Result<(), String>),
    Outcome {
        outcome: Box<Outcome>,
        /// This much of its time does not count towards its timeout.
        waited_for_checker: Duration,
        /// The worker has something to do on [`Request::SavePrograms`].
        has_unsaved_programs: bool,
        /// The worker exits now, and leaves the rest of the job undone.
        is_last: bool,
    },
}

pub struct Channel {
    reader: BufReader<UnixStream>,
    line: Vec<u8>,
}

impl Channel {
    pub fn new(socket: UnixStream) -> Self {
        Self { reader: BufReader::with_capacity(64 << 10, socket), line: Vec::new() }
    }

    pub fn socket(&self) -> &UnixStream {
        self.reader.get_ref()
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.socket().write_all(&line)
    }

    /// After a read timeout, calling it again goes on with the same message.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        self.reader.read_until(b'\n', &mut self.line)?;
        Ok(serde_json::from_slice(&std::mem::take(&mut self.line))?)
    }
}

/// Empties a worker's output file, and returns its start.
pub fn take_output(file: &File) -> String {
    let len = file.metadata().map_or(0, |metadata| metadata.len());
    let mut bytes = vec![0; len.min(MOST_OUTPUT) as usize];
    if len > 0 {
        let _ = file.read_exact_at(&mut bytes, 0).and_then(|()| file.set_len(0));
    }
    String::from_utf8_lossy(&bytes).into_owned() + if len > MOST_OUTPUT { "\n[the rest is left out]\n" } else { "" }
}

/// Keeps a kernel that prints without end from filling the memory.
pub fn trim_output(file: &File) {
    if file.metadata().is_ok_and(|metadata| metadata.len() > MOST_OUTPUT) {
        let _ = file.set_len(MOST_OUTPUT + 1);
    }
}
