//! A throwaway project, and the `kerncase` binary run inside it on a real driver.
#![allow(dead_code, reason = "each test binary uses a part of this")]

use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// `KERNCASE` names another binary, for tests that were built on one machine and run on another.
pub fn binary() -> PathBuf {
    env::var_os("KERNCASE").map_or(env!("CARGO_BIN_EXE_kerncase").into(), PathBuf::from)
}

/// A path in the checkout, which is where tests start.
pub fn checkout(path: &str) -> PathBuf {
    env::current_dir().unwrap().join(path)
}

pub struct Project {
    _folder: tempfile::TempDir,
    pub root: PathBuf,
}

/// What a command did.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Project {
    /// Its path has a space and an accent, so every test also shows that those do no harm.
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("my projét");
        fs::create_dir_all(root.join("cases")).unwrap();
        Self { _folder: folder, root }
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), contents).unwrap();
        self
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    /// Replaces text that must be there.
    pub fn edit(&self, path: &str, from: &str, to: &str) -> &Self {
        let text = self.read(path);
        assert!(text.contains(from), "{path} has no `{from}`");
        self.write(path, text.replace(from, to))
    }

    /// Copies a folder into the project as `to`.
    pub fn copy(&self, from: &Path, to: &str) -> &Self {
        for entry in walkdir::WalkDir::new(from).into_iter().map(Result::unwrap).filter(|it| it.file_type().is_file()) {
            let name = entry.path().strip_prefix(from).unwrap().to_str().unwrap();
            self.write(&format!("{to}/{name}"), fs::read(entry.path()).unwrap());
        }
        self
    }

    /// The files under a folder, by their paths from it, in order.
    pub fn files(&self, folder: &str) -> Vec<String> {
        let entries = walkdir::WalkDir::new(self.path(folder)).sort_by_file_name().into_iter().flatten();
        let files = entries.filter(|entry| entry.file_type().is_file());
        files.map(|entry| entry.path().strip_prefix(self.path(folder)).unwrap().display().to_string()).collect()
    }

    /// A program run in the project as a developer would: outside CI, and with a cache of the project's own.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.root).env("KERNCASE_CACHE_DIR", self.root.with_file_name("cache"));
        let inherited = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        for name in inherited.filter(|name| name == "CI" || name.starts_with("INSTA_") || name.starts_with("NEXTEST")) {
            command.env_remove(name);
        }
        command
    }

    /// `kerncase` with arguments that are split as a shell would.
    pub fn command(&self, args: &str) -> Command {
        let mut command = self.program(binary());
        command.args(shlex::split(args).unwrap());
        command
    }

    pub fn kerncase(&self, args: &str) -> Ran {
        Ran::of(&mut self.command(args))
    }
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code().unwrap_or(-1), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that `text` is in the output or the errors.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no `{text}` in:\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    /// The lines of `--format json`, by id.
    pub fn results(&self) -> Vec<Value> {
        let mut results: Vec<Value> = self.stdout.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
        results.sort_by_key(|result| result["id"].to_string());
        results
    }
}
