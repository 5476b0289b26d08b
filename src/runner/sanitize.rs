//! Runs a case under Oclgrind or compute-sanitizer.
//!
//! Each case gets a process of its own for each tool, since a tool's log is complete only when that has ended.

use super::Planned;
use super::process::{Role, Worker};
use crate::backend::Device;
use crate::backend::source::relabel;
use crate::data::Api;
use crate::execute::Options;
use crate::manifest::Document;
use crate::manifest::case::Kernel;
use crate::outcome::{Failure, Outcome, Reason};
use crate::snapshot::Update;
use regex_lite::{Captures, Regex};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

/// A sanitizer makes a kernel many times slower.
const SLOWDOWN: u32 = 10;

pub enum Tool {
    /// Its runtime library, which stands in for OpenCL's. The `oclgrind` command would only preload it,
    /// which misses a program that opens OpenCL by name.
    Oclgrind(PathBuf),
    ComputeSanitizer(PathBuf, &'static str),
}

fn on_path(name: &str, more: &[&str]) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut folders = std::env::split_paths(&path).chain(more.iter().map(PathBuf::from));
    folders.find_map(|folder| folder.join(name).canonicalize().ok())
}

impl Tool {
    fn all(api: Api) -> Result<Vec<Self>, String> {
        if api == Api::Cuda {
            let program = on_path("compute-sanitizer", &["/usr/local/cuda/bin"]);
            let program = program.ok_or("compute-sanitizer is not on the PATH; it comes with the CUDA toolkit")?;
            return Ok(["memcheck", "racecheck", "initcheck", "synccheck"]
                .map(|it| Self::ComputeSanitizer(program.clone(), it))
                .into());
        }
        let program =
            on_path("oclgrind", &[]).ok_or("oclgrind is not on the PATH; install it (Debian and Ubuntu: oclgrind)")?;
        let folders =
            ["../lib/oclgrind", "../lib64/oclgrind", "../lib", "../lib64"].map(|folder| program.with_file_name(folder));
        let library = folders.iter().find_map(|folder| folder.join("liboclgrind-rt.so").canonicalize().ok());
        Ok(vec![Self::Oclgrind(library.ok_or(format!("there is no liboclgrind-rt.so near {}", program.display()))?)])
    }

    pub fn command(&self, worker: &Path) -> Command {
        match self {
            Self::Oclgrind(library) => {
                let mut command = Command::new(worker);
                command.env("OPENCL_DYLIB_PATH", library).env_remove("OCLGRIND_LOG").env("OCLGRIND_MAX_ERRORS", "120");
                command.env("OCLGRIND_DATA_RACES", "1").env("OCLGRIND_UNINITIALIZED", "1");
                command.env("OCLGRIND_GLOBAL_MEM_SIZE", (2u64 << 30).to_string());
                command
            }
            Self::ComputeSanitizer(program, tool) => {
                let mut command = Command::new(program);
                command.args([
                    "--tool",
                    tool,
                    "--print-limit",
                    "100",
                    "--report-api-errors",
                    "no",
                    "--show-backtrace",
                    "device",
                ]);
                command.arg(worker);
                command
            }
        }
    }

    /// Whether its log holds a finding. An error says that the tool did not do its job.
    fn has_findings(&self, log: &str) -> Result<bool, String> {
        match self {
            Self::Oclgrind(_) if log.contains("OCLGRIND FATAL ERROR") => Err("Oclgrind cannot run this kernel".into()),
            Self::Oclgrind(_) => {
                Ok(log.lines().any(|line| line.trim_start().starts_with("Kernel: ") && line.starts_with('\t')))
            }
            Self::ComputeSanitizer(..) => {
                let summary =
                    log.lines().rev().find_map(|line| line.strip_prefix("=========")?.split_once("SUMMARY: "));
                let was_cut = log.starts_with("=========") && log.ends_with("left out]\n");
                match summary {
                    _ if log.contains("Device not supported") => {
                        Err("compute-sanitizer does not support this device".into())
                    }
                    Some((_, counts)) => Ok(!counts.starts_with("0 ")),
                    None if was_cut && log.contains("=========     at ") => Ok(true),
                    None => Err("compute-sanitizer gave no summary".into()),
                }
            }
        }
    }
}

/// Oclgrind has its own way to give a place, and then quotes a line that it counts without regard to `#line`.
fn with_true_places(log: &str, kernel: &Kernel) -> String {
    let pattern = |pattern| Regex::new(pattern).expect("a valid pattern");
    let log = relabel(&pattern(r"At line (\d+) \(column \d+\) of (.*):\n.*").replace_all(log, "At $2:$1"), kernel);
    let quoted = pattern(r"\tAt (.*):(\d+)").replace_all(&log, |place: &Captures| {
        let (text, number) =
            (std::fs::read_to_string(&place[1]).unwrap_or_default(), place[2].parse().unwrap_or(1usize));
        format!("{}: {}", &place[0], text.lines().nth(number.wrapping_sub(1)).unwrap_or_default().trim())
    });
    quoted.into_owned()
}

/// A fault in every work-item is reported for each. This keeps the first finding of each kind at each place.
fn one_of_each(log: &str) -> String {
    let lines: Vec<&str> = log.lines().map(|line| line.strip_prefix("========= ").unwrap_or(line)).collect();
    let mut kinds = indexmap::IndexMap::<String, (String, usize)>::new();
    let findings =
        lines.chunk_by(|_, next| next.starts_with([' ', '\t']) || next.is_empty()).filter(|finding| finding.len() > 1);
    for finding in findings.filter(|finding| !finding[0].starts_with("COMPUTE-SANITIZER")) {
        let heading = finding[0]
            .split_whitespace()
            .filter(|word| !word.contains(|c: char| c.is_ascii_digit()) || word.contains(':'));
        let places = finding.iter().copied().filter(|line| line.trim_start().to_lowercase().starts_with("at "));
        kinds
            .entry(heading.chain(places).collect())
            .or_insert_with(|| (finding.join("\n").trim_end().to_owned(), 0))
            .1 += 1;
    }
    let told = |(text, count): &(String, usize)| {
        if *count > 1 { format!("{text}\n(at least {count} times)") } else { text.clone() }
    };
    if kinds.is_empty() { log.to_owned() } else { kinds.values().map(told).collect::<Vec<_>>().join("\n") }
}

/// The devices that the API's sanitizer offers. An error says that it is missing or did not start.
pub fn devices(api: Api) -> Result<Vec<Device>, String> {
    // With no GPU there is nothing to sanitize, and that is the thing to say.
    if api == Api::Cuda {
        let devices = Worker::start(Role::Run(api), None)?.devices()?;
        return Tool::all(api).map(|_| devices).map_err(|why| format!("{CANNOT}: {why}"));
    }
    let start = || {
        let devices = Worker::start(Role::Run(api), Tool::all(api)?.first())?.devices()?;
        // A library that cannot be loaded is silently passed over for the system's OpenCL.
        let is_oclgrind = devices.iter().all(|device| device.name.contains("Oclgrind"));
        if is_oclgrind { Ok(devices) } else { Err("Oclgrind's library did not load".to_owned()) }
    };
    start().map_err(|why| format!("{CANNOT}: {why}"))
}

/// How the message of a missing sanitizer begins.
pub const CANNOT: &str = "cannot sanitize";

pub fn run(case: &Planned, device: &Device, options: &Options, timeout: Duration) -> Outcome {
    // A simulator's results are no baseline for real devices.
    let options = Options { update: Update::Nothing, ..options.clone() };
    let under = |tool: &Tool| -> Result<Outcome, String> {
        let mut worker = Worker::start(Role::Run(device.api), Some(tool))?;
        worker.open(device.index)?;
        worker.run(&case.file, vec![case.index], &options);
        let outcome = worker.outcome(timeout.saturating_mul(SLOWDOWN));
        if outcome.reason != Some(Reason::Timeout) {
            worker.wait(Duration::from_secs(60));
        }
        let log = outcome.output.clone() + &worker.take_output();
        match tool.has_findings(&log) {
            Ok(true) => {
                let document = Document::parse(case.file.clone()).ok();
                let resolved =
                    document.and_then(|document| document.resolve(case.index, device.api, Some(device.sizes)).ok());
                let log = resolved.map_or(log.clone(), |case| with_true_places(&log, &case.kernel));

                Ok(Outcome { seconds: outcome.seconds, ..Failure::new(Reason::Sanitizer, one_of_each(&log)).into() })
            }
            Err(why) if !outcome.is_bad() || outcome.reason >= Some(Reason::OutOfBounds) => {
                Err(format!("{why}\n{log}"))
            }
            _ => Ok(Outcome { output: log, ..outcome }),
        }
    };
    // A tool's finding explains more than the wrong result that an earlier tool saw.
    let all = || {
        let mut outcomes = Vec::new();
        for tool in Tool::all(device.api)? {
            match under(&tool)? {
                found
                    if matches!(
                        found.reason,
                        Some(Reason::Sanitizer | Reason::Build | Reason::Signature | Reason::Timeout)
                    ) =>
                {
                    return Ok(found);
                }
                other => outcomes.push(other),
            }
        }
        Ok(outcomes.swap_remove(outcomes.iter().position(Outcome::is_bad).unwrap_or(0)))
    };
    all().unwrap_or_else(|why: String| Failure::new(Reason::Launch, format!("{CANNOT}: {why}")).into())
}
