//! The Python child, which runs `server.py`, and what is said to it.

use super::dependencies::Read;
use crate::data::Scalar;
use crate::manifest::project::Project;
use crate::os::{self, Bytes, Memory, matching};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use std::env;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

pub const SERVER: &str = include_str!("server.py");
const VARIABLE: &str = "KERNCASE_PYTHON";
/// How much of what a function printed is shown with its error.
const MOST_OUTPUT: u64 = 4 << 10;

/// The interpreter of the environment that pip put kerncase in, active or not, if that has numpy.
fn beside_kerncase() -> Option<PathBuf> {
    let folder = env::current_exe().ok()?.parent()?.to_owned();
    let has_numpy = !matching(folder.parent()?, "lib/python3*/site-packages/numpy").is_empty();
    Some(folder.join("python3")).filter(|python| has_numpy && python.is_file())
}

/// `KERNCASE_PYTHON`, else the project's `python`, else the one beside kerncase, else `python3`. A link is not
/// followed, since a virtual environment is known by it.
pub fn program(project: &Project) -> PathBuf {
    let from_variable = env::var_os(VARIABLE).filter(|value| !value.is_empty()).map(PathBuf::from);
    let name = from_variable.or(project.python.clone()).or_else(beside_kerncase).unwrap_or("python3".into());
    if name.components().count() > 1 {
        return std::path::absolute(&name).unwrap_or(name);
    }
    let folders = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&folders).map(|folder| folder.join(&name)).find(|path| path.is_file()).unwrap_or(name)
}

#[derive(Serialize)]
pub struct Request<'a> {
    pub file: &'a Path,
    pub root: &'a Path,
    pub function: &'a str,
    /// Load the folder's modules anew, since one has changed.
    pub forget: bool,
    pub seed: u64,
    /// Absent to ask only for the function's parameters.
    pub arguments: Option<IndexMap<String, Argument>>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Argument {
    /// Numbers go as text, since JSON has no NaN.
    Int(String),
    Float(String),
    Bool(bool),
    Text(String),
    Array(Placed),
    Fields(IndexMap<String, Argument>),
}

/// A dense array among the bytes that go with a message.
#[derive(Clone, Serialize, Deserialize)]
pub struct Placed {
    /// Empty unless it is one of a dict.
    pub name: String,
    scalar: String,
    pub shape: Vec<usize>,
    pub offset: usize,
}

impl Placed {
    pub fn scalar(&self) -> Scalar {
        Scalar::parse(&self.scalar).expect("the server sends only known types")
    }

    pub fn byte_len(&self) -> usize {
        crate::data::shape::count(&self.shape) * self.scalar().size()
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Parameter {
    pub name: String,
    pub has_default: bool,
}

/// What the cache keeps of a reply.
#[derive(Clone, Serialize, Deserialize)]
pub struct Answer {
    pub parameters: Vec<Parameter>,
    /// The function has `**kwargs`.
    pub takes_rest: bool,
    pub arrays: Vec<Placed>,
}

#[derive(Deserialize)]
pub struct Reply {
    #[serde(flatten)]
    pub answer: Answer,
    pub error: Option<String>,
    /// What has been read since the last reply: by installed modules, by the folder's, and the function's own file.
    pub shared: Vec<Read>,
    pub folder: Vec<Read>,
    pub own: Vec<Read>,
}

/// Dropping it ends the process.
pub struct Interpreter {
    child: Child,
    channel: BufReader<UnixStream>,
    exchange: File,
    exchanged: usize,
    output: File,
}

impl Interpreter {
    /// An error says what is missing and how to get it.
    pub fn start(program: &Path) -> Result<Self, String> {
        let advice =
            format!("name a Python 3.9 or later that has numpy in {VARIABLE}, or as `python` in kerncase.toml");
        let shown = program.display();
        let mut started = Self::spawn(program).map_err(|error| format!("cannot start {shown}: {error}; {advice}"))?;
        match started.receive::<()>() {
            Ok(()) => Ok(started),
            Err(how) => Err(format!("{shown} {how} as it started; {advice}{}", started.printed())),
        }
    }

    fn spawn(program: &Path) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(Duration::from_millis(100)))?;
        let (exchange, output) = (os::memory_file("kerncase-arrays")?, os::memory_file("kerncase-python-output")?);
        rustix::fs::fcntl_setfl(&output, rustix::fs::OFlags::APPEND)?;
        let mut command = Command::new(program);
        command.args(["-u", "-c", SERVER]).env("PYTHONHASHSEED", "0");
        command.stdin(OwnedFd::from(theirs)).stdout(exchange.try_clone()?).stderr(output.try_clone()?);
        Ok(Self { child: command.spawn()?, channel: BufReader::new(ours), exchange, exchanged: 0, output })
    }

    /// Puts an array where the next request can name it.
    pub fn place(&mut self, bytes: &[u8], scalar: Scalar, shape: &[usize]) -> io::Result<Placed> {
        let offset = self.exchanged;
        self.exchange.write_all_at(bytes, offset as u64)?;
        self.exchanged += bytes.len();
        Ok(Placed { name: String::new(), scalar: scalar.name().into(), shape: shape.to_vec(), offset })
    }

    /// An error says how the process ended.
    pub fn ask(&mut self, request: &Request) -> Result<Reply, String> {
        let line = serde_json::to_string(request).map_err(|error| format!("cannot be given this path: {error}"))?;
        let _ = self.output.set_len(0);
        // A process that cannot be written to has died, which reading reports.
        let _ = self.channel.get_ref().write_all((line + "\n").as_bytes());
        self.receive()
    }

    /// The bytes of the arrays in the last reply. It makes room for the next request.
    pub fn take_bytes(&mut self, arrays: &[Placed]) -> io::Result<Bytes> {
        let mut bytes = Memory::zeroed(arrays.iter().map(Placed::byte_len).sum())?;
        self.exchange.read_exact_at(&mut bytes, 0)?;
        self.exchange.set_len(0)?;
        self.exchanged = 0;
        Ok(Bytes::new(bytes))
    }

    /// It waits for as long as it takes: the case's timeout ends the worker, and this process with it.
    fn receive<T: serde::de::DeserializeOwned>(&mut self) -> Result<T, String> {
        let mut line = Vec::new();
        while self.channel.read_until(b'\n', &mut line).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            // A child of its own may hold the socket open after it has died.
            if !matches!(self.child.try_wait(), Ok(None)) {
                break;
            } else if self.output.metadata().is_ok_and(|output| output.len() > 1 << 20) {
                let _ = self.output.set_len(0);
            }
        }
        serde_json::from_slice(&line).map_err(|_| {
            if !line.is_empty() {
                let _ = self.child.kill();
            }
            os::describe_exit(self.child.wait().ok())
        })
    }

    /// The end of what it has printed since the last request, as lines to add to a message.
    pub fn printed(&self) -> String {
        let len = self.output.metadata().map_or(0, |output| output.len());
        let mut bytes = vec![0; len.min(MOST_OUTPUT) as usize];
        match self.output.read_exact_at(&mut bytes, len.saturating_sub(MOST_OUTPUT)) {
            Ok(()) if len > 0 => format!("\nIt printed:\n{}", String::from_utf8_lossy(&bytes).trim_end()),
            _ => String::new(),
        }
    }
}

impl Drop for Interpreter {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
