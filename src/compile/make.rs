//! Runs the command that makes a kernel's code.

use super::cached::{self, Built, Dependencies};
use super::{Cause, Refusal};
use crate::cache::PROGRAMS;
use crate::manifest::case::MakeCommand;
use crate::outcome::Stop;
use crate::source::Language;
use std::hash::Hash;
use std::io;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use xxhash_rust::xxh3::Xxh3Default;

/// Covers the command's words and the contents of its inputs.
pub fn key(command: &MakeCommand, language: Language) -> u128 {
    let mut digest = Xxh3Default::new();
    ("make", &command.words, &command.folder, language).hash(&mut digest);
    command.inputs.iter().for_each(|path| (path, std::fs::read(path).ok()).hash(&mut digest));
    digest.digest128()
}

pub fn output(command: &MakeCommand, language: Language, run: u64) -> Result<Vec<u8>, Stop> {
    let key_before = key(command, language);
    let make = || {
        let bytes = make(command, language)?;
        let is_current = key(command, language) == key_before;
        let depends_on = if is_current { Dependencies::NONE } else { Dependencies::Outdated };
        Ok(Built { description: (), bytes, depends_on })
    };
    Ok(cached::get_or_build(PROGRAMS, key_before, run, make)?.1)
}

/// What the command wrote when it last ran on these inputs.
pub fn cached_output(command: &MakeCommand, language: Language) -> Option<Vec<u8>> {
    Some(cached::load::<()>(PROGRAMS, key(command, language), 0)?.ok()?.1)
}

fn make(command: &MakeCommand, language: Language) -> Result<Vec<u8>, Refusal> {
    let words = command.words_with("{out}");
    let spelt = shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default();
    let no_room = |error| Refusal::new(Cause::Compiler, format!("cannot make a temporary folder: {error}"), "");
    let folder = tempfile::tempdir().map_err(no_room)?;
    let (out, log) = (folder.path().join("made").with_extension(language.extension()), folder.path().join("log"));
    // The case's own timeout would end the whole worker, and the command's output would be lost.
    let patience = command.timeout - (command.timeout / 5).min(Duration::from_secs(2));
    let (cause, what) = match run(command, &out, &log, patience) {
        Ok(Some(status)) if status.success() => match std::fs::read(&out) {
            Ok(bytes) if !bytes.is_empty() => return Ok(bytes),
            _ => (Cause::Command, "wrote nothing to {out}".to_owned()),
        },
        Ok(Some(status)) => (Cause::Command, format!("failed ({status})")),
        Ok(None) => (
            Cause::Timeout,
            format!("did not end within the timeout of {}", humantime::format_duration(command.timeout)),
        ),
        Err(error) => (Cause::Command, format!("cannot be started: {error}")),
    };
    let printed = std::fs::read(&log).unwrap_or_default();
    Err(Refusal::new(cause, format!("the `make` command `{spelt}` {what}"), String::from_utf8_lossy(&printed)))
}

/// The exit status, or nothing if the command had to be killed.
fn run(command: &MakeCommand, out: &Path, log: &Path, patience: Duration) -> io::Result<Option<ExitStatus>> {
    let (words, log) = (command.words_with(&out.to_string_lossy()), std::fs::File::create(log)?);
    let program = if words[0].contains('/') { command.folder.join(&words[0]) } else { words[0].clone().into() };
    let mut child = Command::new(program)
        .args(&words[1..])
        .current_dir(&command.folder)
        // Python holds back what it prints to a file, and a script that hangs would lose it.
        .env("PYTHONUNBUFFERED", "1")
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .spawn()?;
    let started = Instant::now();
    while started.elapsed() < patience {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        std::thread::sleep((started.elapsed() / 50).clamp(Duration::from_micros(500), Duration::from_millis(20)));
    }
    // What it has started ends with the worker's process group.
    child.kill()?;
    child.wait().map(|_| None)
}
