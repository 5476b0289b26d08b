//! Report files, which `run`, `bench` and `merge` all write.

use crate::cache::write_atomically;
use crate::outcome::{Failure, Outcome, Reason};
use crate::report;
use crate::runner::discover;
use anyhow::{Context, Result, ensure};
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Reports {
    /// Write one self-contained page, with pictures of what failed
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Write JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

impl Reports {
    /// Call it before anything else can fail. It refuses a file that is no report of ours, and replaces an earlier
    /// report by one that says that the run has not ended, so that no way of ending leaves old results in place.
    pub fn begin(&self, plot: Option<&Path>) -> Result<()> {
        let mut taken = HashSet::new();
        for path in self.html.as_deref().into_iter().chain(self.junit.as_deref()).chain(plot) {
            let shown = path.display();
            let is_free = is_stream(path)
                || is_replaceable(&link_target(path)).with_context(|| format!("cannot write {shown}"))?;
            ensure!(is_free, "{shown} exists and is no report of kerncase; name another file, or delete it first");
            ensure!(is_stream(path) || taken.insert(link_target(path)), "{shown} is named for two reports");
        }
        let unfinished = Failure::new(Reason::Error, "kerncase ended without results; its own output says why");
        let unfinished = [Outcome { id: "kerncase::run".into(), ..unfinished.into() }];
        let is_file = |path: &&Path| !is_stream(path);
        if let Some(path) = plot.filter(is_file) {
            write(path, &report::plot::svg(&[], None).into_string())?;
        }
        write_reports(self.html.as_deref().filter(is_file), self.junit.as_deref().filter(is_file), &unfinished)
    }

    pub fn are_wanted(&self) -> bool {
        self.html.is_some() || self.junit.is_some()
    }

    pub fn write(&self, outcomes: &[Outcome]) -> Result<()> {
        write_reports(self.html.as_deref(), self.junit.as_deref(), outcomes)
    }
}

/// Writes each, although the other fails.
fn write_reports(html: Option<&Path>, junit: Option<&Path>, outcomes: &[Outcome]) -> Result<()> {
    let html = html.map_or(Ok(()), |path| write(path, &report::html(outcomes)));
    let junit = junit.map_or(Ok(()), |path| write(path, &report::junit(outcomes)?));
    html.and(junit)
}

/// A pipe, a device, or a descriptor that is open already, such as /dev/stdout. It is written to, not replaced.
fn is_stream(path: &Path) -> bool {
    let is_descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|start| path.starts_with(start));
    is_descriptor || path.metadata().is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

/// Whether the file is missing, empty, or an earlier report.
fn is_replaceable(path: &Path) -> io::Result<bool> {
    let mut opening = Vec::new();
    match File::open(path) {
        Ok(file) => file.take(1024).read_to_end(&mut opening)?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
        Err(error) => return Err(error),
    };
    Ok(opening.is_empty() || report::is_ours(&String::from_utf8_lossy(&opening)))
}

/// The absolute path of the file that `path` leads to, which need not exist yet.
fn link_target(path: &Path) -> PathBuf {
    const MOST_LINKS: usize = 40;
    let follow = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    let last =
        std::iter::successors(Some(discover::absolute(path)), follow).take(MOST_LINKS).last().unwrap_or_default();
    last.canonicalize().unwrap_or_else(|_| discover::absolute(&last))
}

/// Replaces a file in one step, and keeps its permissions and the links to it.
pub fn write(path: &Path, text: &str) -> Result<()> {
    let write = || {
        if is_stream(path) {
            return File::options().append(true).open(path)?.write_all(text.as_bytes());
        }
        let target = link_target(path);
        let old = target.metadata();
        write_atomically(&target, text.as_bytes())?;
        old.map_or(Ok(()), |old| fs::set_permissions(&target, old.permissions()))
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
