//! OpenCL C to unoptimized PTX with source lines, for the checker.
//!
//! clang compiles only the kernel's own code. The engine has the built-in functions, so no library is linked.

mod arguments;
mod frames;
mod tool;

pub use arguments::Target;
pub use tool::install_command;

use super::cached::{self, Built, Dependencies};
use super::refusal::is_error;
use super::{Cause, Refusal, Unit, relabel};
use crate::cache::CHECKER;
use crate::manifest::case::Kernel;
use crate::source::Language;
use std::io::{self, Seek, Write};
use std::path::PathBuf;
use std::process::{Command, Output};
use tool::{CHOICE, CLANG, Clang};

/// Why a kernel has no PTX. None of these is a fault of the kernel, which its own driver may well build.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NoPtx {
    #[error("the kernel is binary code")]
    NotSource,
    #[error("clang was not found; install it with `{}`", install_command())]
    NoClang,
    #[error("{CHOICE} names `{0}`, which is no program")]
    WrongChoice(String),
    /// With the first error, at its true place.
    #[error("clang does not compile the kernel: {0}")]
    Refused(String),
}

/// Where clang is.
pub fn program() -> Result<&'static std::path::Path, NoPtx> {
    CLANG.as_ref().map(|clang| clang.path.as_path()).ok_or(NoPtx::NoClang)
}

/// A compilation that is planned, and need not take place if all that is wanted is its key.
pub struct Build<'a> {
    /// Covers all that the PTX depends on.
    pub key: u128,
    clang: &'static Clang,
    kernel: &'a Kernel,
    unit: &'a Unit,
    arguments: Vec<String>,
    folders: Vec<PathBuf>,
    run: u64,
}

impl<'a> Build<'a> {
    /// Starts no process, and reads nothing from the cache. `run` tells runs apart.
    pub fn plan(kernel: &'a Kernel, unit: &'a Unit, target: &Target, run: u64) -> Result<Self, NoPtx> {
        if kernel.language != Language::OpenClC {
            return Err(NoPtx::NotSource);
        }
        let clang = CLANG.as_ref().ok_or_else(|| std::env::var(CHOICE).map_or(NoPtx::NoClang, NoPtx::WrongChoice))?;
        let arguments = arguments::arguments(kernel, target, clang.version);
        let searched = kernel.include.iter().filter(|folder| unit.headers.is_any_included() && folder.path.is_dir());
        let folders: Vec<_> = searched.filter_map(|folder| std::path::absolute(&folder.path).ok()).collect();
        // The PTX names each header by its whole path, so the folders count.
        let key = unit.key((clang, &arguments, &folders, unit.headers.may_be_incomplete.then_some(run)));
        Ok(Self { key, clang, kernel, unit, arguments, folders, run })
    }

    /// The source's own lines are under the names that [`relabel`] knows.
    pub fn ptx(&self) -> Result<String, NoPtx> {
        let reason = match cached::get_or_build(CHECKER, self.key, self.run, || self.compile()) {
            Ok((None, ptx)) => return Ok(String::from_utf8_lossy(&ptx).into_owned()),
            Ok((Some(error), _)) => error,
            Err(refusal) => refusal.headline,
        };
        Err(NoPtx::Refused(relabel(&reason, self.kernel)))
    }

    /// An error in the source is a result like any other, so that a warm run does not ask again.
    fn compile(&self) -> Result<Built<Option<String>>, Refusal> {
        let broken = |what: String| Refusal::new(Cause::Compiler, format!("{} {what}", self.clang.path.display()), "");
        let Output { status, stdout, stderr } = self.start().map_err(|error| broken(format!("cannot run: {error}")))?;
        let log = String::from_utf8_lossy(&stderr);
        let error = log.lines().find(|line| is_error(line)).map(str::to_owned);
        let (description, bytes) = match error {
            _ if status.success() => (None, frames::prepare(&String::from_utf8_lossy(&stdout)).into_bytes()),
            Some(error) => (Some(error), Vec::new()),
            None => return Err(broken(format!("failed ({status})"))),
        };
        let is_current = self.unit.is_current(self.kernel, self.run);
        let depends_on = if is_current { Dependencies::NONE } else { Dependencies::Outdated };
        Ok(Built { description, bytes, depends_on })
    }

    fn start(&self) -> io::Result<Output> {
        let mut source = tempfile::tempfile()?;
        source.write_all(&self.unit.bytes)?;
        source.rewind()?;
        let mut command = Command::new(&self.clang.path);
        command.args(&self.arguments).arg("-").stdin(source);
        for folder in &self.folders {
            command.arg("-I").arg(folder);
        }
        for variable in ["CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "CCC_OVERRIDE_OPTIONS"] {
            command.env_remove(variable);
        }
        // clang looks in the current folder first, and this one has no headers.
        let empty = tempfile::tempdir()?;
        command.current_dir(&empty).output()
    }
}
