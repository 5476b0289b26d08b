//! A kernel's text as the compiler gets it, the headers that it reaches, and the key that covers both.

use crate::manifest::case::{Code, Kernel};
use crate::manifest::project::without_mark;
use crate::outcome::{Failure, Reason};
use indexmap::IndexSet;
use regex_lite::{Captures, Regex};
use std::fmt::Write;
use std::hash::Hash;
use std::path::{Path, PathBuf};
use xxhash_rust::xxh3::Xxh3Default;

/// What the compiler calls the source. A fixed name lets a kernel move, or appear twice, and still be cached.
pub const LABEL: &str = "kerncase-source";

pub struct Source {
    /// Text with its defines in front, or a module as it is.
    pub bytes: Vec<u8>,
    pub headers: IndexSet<PathBuf>,
    /// It includes anything at all, so the compiler needs the folders.
    pub includes: bool,
    /// It may have variables that outlive a launch.
    pub has_state: bool,
    /// An `#include` names a macro, so the headers found may not be all.
    incomplete: bool,
    digest: Xxh3Default,
}

/// What goes before a source: its defines, which no option could carry whatever their text, and its name.
fn prelude(kernel: &Kernel) -> String {
    let mut text = String::new();
    for (name, value) in &kernel.defines {
        let _ = writeln!(text, "#define {name} {}\n", value.trim_end().replace('\r', "").replace('\n', "\\\n"));
    }
    format!("{text}#line 1 \"{LABEL}\"\n")
}

impl Source {
    pub fn read(kernel: &Kernel) -> Result<Self, Failure> {
        let bytes = match &kernel.code {
            Code::Inline { text, .. } => text.clone().into_bytes(),
            Code::File(path) => std::fs::read(path)
                .map_err(|error| Failure::new(Reason::Launch, format!("cannot read {}: {error}", path.display())))?,
        };
        let (headers, digest) = Default::default();
        let mut source = Self { bytes, headers, includes: false, has_state: true, incomplete: false, digest };
        if kernel.language.is_source() {
            let text = format!("{}{}\n\n", prelude(kernel), without_mark(&String::from_utf8_lossy(&source.bytes)));
            source.has_state = false;
            source.follow_includes(&text, kernel);
            source.bytes = text.into_bytes();
        }
        (&source.bytes, kernel.language, &kernel.options).hash(&mut source.digest);
        Ok(source)
    }

    /// Hashes every file that an `#include` could mean, whether or not its `#if` holds.
    fn follow_includes(&mut self, text: &str, kernel: &Kernel) {
        let forced =
            kernel.options.iter().any(|it| ["-include", "-pre-include", "-isystem"].iter().any(|f| it.contains(f)));
        (self.includes, self.incomplete) = (forced, forced);
        self.scan(text, None, &kernel.include);
        let mut next = 0;
        while let Some(header) = self.headers.get_index(next).cloned() {
            let bytes = std::fs::read(&header).unwrap_or_default();
            bytes.hash(&mut self.digest);
            self.scan(&String::from_utf8_lossy(&bytes), header.parent(), &kernel.include);
            next += 1;
        }
    }

    fn scan(&mut self, text: &str, own_folder: Option<&Path>, folders: &[PathBuf]) {
        self.has_state |=
            ["__device__", "__constant__", "__managed__", "static"].iter().any(|word| text.contains(word));
        let text = text.replace("\\\r\n", "").replace("\\\n", "");
        for (at, word) in text.match_indices("include") {
            let line = text[..at].rsplit('\n').next().unwrap_or_default().trim_end();
            let is_directive = line.ends_with('#') || (line.contains('#') && line.ends_with("*/"));
            if !is_directive && !line.ends_with("__has_") {
                continue;
            }
            self.includes = true;
            let rest = text[at + word.len()..].trim_start_matches("_next").trim_start_matches([' ', '\t', '(']);
            let Some(name) = rest.strip_prefix(['"', '<']).and_then(|rest| rest.split(['"', '>', '\n']).next()) else {
                self.incomplete = true;
                continue;
            };
            // Compilers also look in the current folder.
            for folder in own_folder.into_iter().chain(folders.iter().map(PathBuf::as_path)).chain([Path::new(".")]) {
                // A header that is a link finds its own includes beside the link, so only the folder is resolved.
                let path = Some(folder.join(name)).filter(|path| path.is_file());
                let found = path.and_then(|path| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?)));
                // Where it was found matters too: the same text may be reached under another name.
                found.map(|path| self.headers.insert_full(path).0).hash(&mut self.digest);
            }
        }
    }

    /// The cache key under a compiler and device. Where headers may be missing from it, it holds for one `run`.
    pub fn key(&self, toolchain: impl Hash, run: u64) -> u128 {
        let mut digest = self.digest.clone();
        (env!("CARGO_PKG_VERSION"), toolchain, self.incomplete.then_some(run)).hash(&mut digest);
        digest.digest128()
    }

    pub fn digest(&self) -> u128 {
        self.digest.digest128()
    }

    pub fn text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.bytes)
    }
}

/// Rewrites each place in a compiler's or sanitizer's log to the true file and line.
pub fn relabel(log: &str, kernel: &Kernel) -> String {
    let (path, lines) = match &kernel.code {
        Code::File(path) => (crate::manifest::project::shown(path), Vec::new()),
        Code::Inline { file, span, .. } => (file.shown.clone(), manifest_lines(&file.text, span)),
    };
    // NVIDIA's OpenCL pays no heed to `#line`.
    let place = format!(r"(?:[^\s=]*/)?{LABEL}(?::(\d+)|\((\d+)\))?|<kernel>:(\d+)");
    let relabelled = Regex::new(&place).expect("a valid pattern").replace_all(log, |found: &Captures| {
        let number = |group| found.get(group)?.as_str().parse::<usize>().ok();
        let line = number(1)
            .or(number(2))
            .or_else(|| number(3)?.checked_sub(prelude(kernel).lines().count()).filter(|&it| it > 0));
        let line = line.map(|line| lines.get(line.wrapping_sub(1)).or(lines.last()).copied().unwrap_or(line));

        line.map_or(path.clone(), |line| format!("{path}:{line}"))
    });
    relabelled.trim_end_matches(['\0', '\n']).to_owned()
}

/// For each line of an inline source, the line of the manifest on which it starts.
fn manifest_lines(text: &str, span: &std::ops::Range<usize>) -> Vec<usize> {
    let written = &text[span.clone()];
    let mut line = 1 + text[..span.start].matches('\n').count();
    let mut rest = written.trim_start_matches(&written[..1]);
    if let Some(after) = rest.strip_prefix('\n').or(rest.strip_prefix("\r\n")) {
        (rest, line) = (after, line + 1);
    }
    let (mut lines, mut characters) = (vec![line], rest.chars().peekable());
    while let Some(character) = characters.next() {
        match character {
            '\n' => {
                line += 1;
                lines.push(line);
            }
            '\\' if written.starts_with('"') => match characters.next_if(|next| !next.is_whitespace()) {
                Some('n') => lines.push(line),
                Some(_) => {}
                // A backslash at the end of a line joins it to the next.
                None => {
                    while let Some(space) = characters.next_if(|next| next.is_whitespace()) {
                        line += usize::from(space == '\n');
                    }
                }
            },
            _ => {}
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::manifest_lines;

    #[test]
    fn inline_lines_follow_the_escapes() {
        let lines = |string: &str| manifest_lines(&format!("a = 1\nk = {string}"), &(10..10 + string.len()));
        assert_eq!(lines("'''\r\none \\\r\ntwo\r\n'''"), [3, 4, 5]);
        assert_eq!(lines("\"\"\"one\\ntwo \\\n  still two \\\\n\nthree\"\"\""), [2, 2, 4]);
    }
}
