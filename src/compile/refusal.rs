//! A build that failed: its cause, its first errors for the report, and its whole log in a file.

use super::places::relabel;
use crate::cache;
use crate::manifest::case::Kernel;
use crate::outcome::{Failure, Reason, Stop};
use crate::problem::counted;
use serde::{Deserialize, Serialize};

const ERRORS_SHOWN: usize = 3;
const LINES_SHOWN: usize = 30;
const COLUMNS_SHOWN: usize = 400;

/// How compilers say that they cannot find or read a header.
const MISSING_HEADER: [&str; 5] = [
    "file not found",
    "No such file or directory",
    "cannot open source file",
    "could not open source file",
    "cannot open file",
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cause {
    /// The compiler read all of the source, and found a fault in it.
    Source,
    /// The source needs what this compiler does not have, such as a header.
    Surroundings,
    Options,
    /// The compiler cannot be started, or fails for a reason of its own.
    Compiler,
    /// A `make` command failed.
    Command,
    /// A `make` command did not end in time.
    Timeout,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refusal {
    pub cause: Cause,
    /// One line on what failed.
    pub headline: String,
    pub log: String,
    /// What the user can do, if that is known.
    pub advice: Option<String>,
}

impl Cause {
    /// The cause of a failure in which a compiler blames the source.
    pub fn of_errors(log: &str) -> Self {
        let is_missing = |line: &str| is_error(line) && MISSING_HEADER.iter().any(|words| line.contains(words));
        if log.lines().any(is_missing) { Self::Surroundings } else { Self::Source }
    }
}

impl Refusal {
    pub fn new(cause: Cause, headline: impl Into<String>, log: impl Into<String>) -> Self {
        Self { cause, headline: headline.into(), log: log.into(), advice: None }
    }

    /// With the compiler's names for the source changed to `kernel`'s own.
    pub fn about(self, kernel: &Kernel) -> Stop {
        Self { log: relabel(&self.log, kernel), ..self }.into()
    }
}

impl From<Refusal> for Stop {
    fn from(Refusal { cause, headline, log, advice }: Refusal) -> Self {
        let lines: Vec<&str> = log.trim().lines().collect();
        // A command's last words say why it failed, and a compiler's first.
        let shown = match cause {
            Cause::Command | Cause::Timeout => &lines[lines.len().saturating_sub(LINES_SHOWN)..],
            _ => first_errors(&lines),
        };
        let mut message = if shown.is_empty() { headline.clone() } else { format!("{headline}:") };
        shown.iter().for_each(|line| message += &format!("\n{}", console::truncate_str(line, COLUMNS_SHOWN, "…")));
        let file = (!lines.is_empty()).then(|| save(&format!("{headline}:\n{log}\n"))).flatten();
        if let Some(file) = &file {
            message += &format!("\nThe whole log ({}) is in {}", counted(lines.len(), "line"), file.display());
        }
        advice.into_iter().for_each(|advice| message += &format!("\n{advice}"));
        let failure = |reason| Failure { log: file, ..Failure::new(reason, &message) };
        match cause {
            Cause::Source => Self::Fail(failure(Reason::Build)),
            Cause::Surroundings | Cause::Options | Cause::Command => Self::NotCompiled(failure(Reason::Build)),
            Cause::Timeout => Self::Fail(failure(Reason::Timeout)),
            Cause::Compiler => Self::Error(message),
        }
    }
}

pub fn is_error(line: &str) -> bool {
    let marks = ["error:", "error #", "error   :", "fatal   :", "Error:"];
    !line.starts_with([' ', '\t']) && marks.iter().any(|mark| line.contains(mark))
}

/// From the first error to the last that is shown, with the lines that explain them.
fn first_errors<'a>(lines: &'a [&'a str]) -> &'a [&'a str] {
    let mut errors = (0..lines.len()).filter(|&at| is_error(lines[at]));
    let start = errors.next().unwrap_or(0);
    let end = errors.nth(ERRORS_SHOWN - 1).unwrap_or(lines.len());
    &lines[start..end.min(start + LINES_SHOWN)]
}

/// A log is named by its contents, so cases that share a build share its file.
fn save(log: &str) -> Option<std::path::PathBuf> {
    let path = cache::dir().join("logs").join(format!("{:016x}.log", xxhash_rust::xxh3::xxh3_64(log.as_bytes())));
    cache::mark_used(&path);
    (path.exists() || cache::write_atomically(&path, log.as_bytes()).is_ok()).then_some(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warnings_before_the_first_errors_and_all_later_ones_are_left_out() {
        let log = "k.cu(1): warning: a\nk.cu(2): error: b\n  x error: y\nk.cu(3): error: c\nk.cu(4): error: d\nk.cu(5): error: e";
        let lines: Vec<&str> = log.lines().collect();
        assert_eq!(first_errors(&lines), &lines[1..5]);
    }

    #[test]
    fn a_missing_header_is_no_fault_of_the_source() {
        assert_eq!(Cause::of_errors("error: k.cl:1:10: 'v.h' file not found"), Cause::Surroundings);
        assert_eq!(Cause::of_errors("k.cu:1:10: fatal error: v.h: No such file or directory"), Cause::Surroundings);
        assert_eq!(
            Cause::of_errors("k.cu(1): error: expected a \";\"\n  puts(\"error: file not found\")"),
            Cause::Source
        );
    }
}
