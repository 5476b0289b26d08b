//! What a worker and its parent say to each other: lines of JSON over a socket, which is the worker's standard input.
//!
//! A worker that runs cases first says [`Reply::Devices`]. It then answers `Open` and `Tidy` with `Done`, and `Run`
//! with one `Outcome` for each case. After an outcome that may have damaged it, it exits. Its standard output and
//! error are one file in memory, since kernels print there.

use crate::backend::Device;
use crate::execute::Options;
use crate::manifest::ManifestFile;
use crate::outcome::{Outcome, Reason};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

/// Its value is the worker's role.
pub const WORKER_VARIABLE: &str = "KERNCASE_WORKER";

const MOST_OUTPUT: u64 = 64 << 10;

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Makes a context on the device with this index.
    Open(usize),
    /// Without a file, the cases are from the last one.
    Run {
        file: Option<Arc<ManifestFile>>,
        cases: Vec<usize>,
        options: Options,
    },
    Tidy,
    /// Fills the cache with these cases' programs. It has no answer.
    Compile {
        device: Device,
        run: u64,
        files: Vec<(Arc<ManifestFile>, Vec<usize>)>,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Devices(Result<Vec<Device>, String>),
    Done(Result<(), String>),
    Outcome { outcome: Box<Outcome>, untidy: bool },
}

/// Whether a worker can no longer be trusted after this outcome.
pub fn is_damaging(outcome: &Outcome) -> bool {
    matches!(outcome.reason, Some(Reason::Crash | Reason::Timeout | Reason::OutOfBounds))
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
