//! Report files, which `run`, `bench` and `merge` all write.

use crate::cache::write_atomically;
use crate::outcome::Outcome;
use crate::report;
use anyhow::{Context, Result};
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
    pub fn write(&self, outcomes: &[Outcome]) -> Result<()> {
        self.html.iter().try_for_each(|path| write(path, &report::html(outcomes)))?;
        self.junit.iter().try_for_each(|path| write(path, &report::junit(outcomes)?))
    }
}

pub fn write(path: &Path, text: &str) -> Result<()> {
    // A device such as /dev/stdout must be written to, not replaced.
    let is_special = path.symlink_metadata().is_ok_and(|metadata| !metadata.is_file());
    let written = if is_special { std::fs::write(path, text) } else { write_atomically(path, text.as_bytes()) };
    written.with_context(|| format!("cannot write {}", path.display()))
}
