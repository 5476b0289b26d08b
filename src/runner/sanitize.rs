//! Runs a case under Oclgrind or compute-sanitizer.
//!
//! Each case gets a process of its own for each tool, since a tool's log is complete only when that has ended.
//! The log is a file apart, so nothing that a kernel prints can crowd out a finding or pass for one.

use super::process::Worker;
use super::protocol::Role;
use super::settle::Observed;
use super::{Planned, Unavailable};
use crate::backend::{Device, Driver};
use crate::compile::relabel;
use crate::data::Api;
use crate::execute::Options;
use crate::manifest::Document;
use crate::manifest::case::Kernel;
use crate::outcome::{Failure, Outcome, Reason};
use crate::snapshot::Update;
use regex_lite::{Captures, Regex};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

/// A sanitizer makes a kernel many times slower.
const SLOWDOWN: u32 = 10;

/// compute-sanitizer's tools, each with an option that only some versions have.
const CUDA_TOOLS: [(&str, Option<[&str; 2]>); 4] = [
    // Without padding, an access past the end of one buffer may land in the next and go unseen.
    ("memcheck", Some(["--padding", "4096"])),
    ("racecheck", None),
    ("initcheck", Some(["--initcheck-address-space", "all"])),
    ("synccheck", None),
];

enum Tool {
    /// Its runtime library, which stands in for OpenCL's. The `oclgrind` command would only preload it,
    /// which misses a program that opens OpenCL by name.
    Oclgrind {
        library: PathBuf,
    },
    ComputeSanitizer {
        program: PathBuf,
        options: Vec<&'static str>,
    },
}

fn on_path(name: &str, more: &[&str]) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut folders = std::env::split_paths(&path).chain(more.iter().map(PathBuf::from));
    folders.find_map(|folder| folder.join(name).canonicalize().ok())
}

fn oclgrind_library() -> Result<PathBuf, String> {
    let program =
        on_path("oclgrind", &[]).ok_or("oclgrind is not on the PATH; install it (Debian and Ubuntu: oclgrind)")?;
    let folders =
        ["../lib/oclgrind", "../lib64/oclgrind", "../lib", "../lib64"].map(|folder| program.with_file_name(folder));
    let library = folders.iter().find_map(|folder| folder.join("liboclgrind-rt.so").canonicalize().ok());
    library.ok_or(format!("there is no liboclgrind-rt.so near {}", program.display()))
}

fn find_compute_sanitizer() -> Result<Vec<Tool>, String> {
    let program = on_path("compute-sanitizer", &["/usr/local/cuda/bin"]);
    let program = program.ok_or("compute-sanitizer is not on the PATH; it comes with the CUDA toolkit")?;
    let help = Command::new(&program).arg("--help").stdin(Stdio::null()).output();
    let help = help.map_err(|error| format!("{} does not start: {error}", program.display()))?;
    let tool = |options| Tool::ComputeSanitizer { program: program.clone(), options };
    Ok(cuda_options(&String::from_utf8_lossy(&help.stdout)).map(tool).into())
}

/// The options for each of compute-sanitizer's tools, as far as its `help` lists them.
fn cuda_options(help: &str) -> [Vec<&'static str>; 4] {
    CUDA_TOOLS.map(|(tool, extra)| {
        let known = extra.filter(|[name, _]| help.split_whitespace().any(|word| word == *name));
        ["--tool", tool].into_iter().chain(known.into_iter().flatten()).collect()
    })
}

impl Tool {
    /// The tools that a case on this API runs under, in order.
    fn all(api: Api) -> Result<&'static [Self], String> {
        type Found = LazyLock<Result<Vec<Tool>, String>>;
        static OPENCL: Found = LazyLock::new(|| Ok(vec![Tool::Oclgrind { library: oclgrind_library()? }]));
        static CUDA: Found = LazyLock::new(find_compute_sanitizer);
        match api {
            Api::OpenCl => &OPENCL,
            Api::Cuda => &CUDA,
        }
        .as_deref()
        .map_err(String::clone)
    }

    fn command(&self, worker: &Path, log: &Path, device: Option<&Device>) -> Command {
        match self {
            Self::Oclgrind { library } => {
                let mut command = Command::new(worker);
                command.env("OPENCL_DYLIB_PATH", library).env("OCLGRIND_LOG", log).env("OCLGRIND_MAX_ERRORS", "120");
                command.env("OCLGRIND_DATA_RACES", "1").env("OCLGRIND_UNINITIALIZED", "1").env_remove("OCLGRIND_QUICK");
                // The optimizer removes some of the very accesses that are at fault.
                command.env("OCLGRIND_BUILD_OPTIONS", "-cl-opt-disable");
                command.env("OCLGRIND_GLOBAL_MEM_SIZE", (2u64 << 30).to_string());
                command.envs(device.map(|device| ("OCLGRIND_LOCAL_MEM_SIZE", device.sizes.local_bytes.to_string())));
                command
            }
            Self::ComputeSanitizer { program, options } => {
                let mut command = Command::new(program);
                command.args(options).args(["--print-limit", "100", "--report-api-errors", "no"]);
                // It expands `%` in the name of the log.
                command.args(["--show-backtrace", "device", "--log-file", &log.to_string_lossy().replace('%', "%%")]);
                command.arg(worker);
                command
            }
        }
    }

    /// Whether its log holds a finding. An error says that the tool did not do its job.
    fn has_findings(&self, log: &str) -> Result<bool, &'static str> {
        match self {
            Self::Oclgrind { .. } if log.contains("OCLGRIND FATAL ERROR") => Err("Oclgrind cannot run this kernel"),
            Self::Oclgrind { .. } => Ok(log.lines().any(|line| line.starts_with("\tKernel: "))),
            Self::ComputeSanitizer { .. } if log.contains("Device not supported") => {
                Err("compute-sanitizer does not support this device")
            }
            Self::ComputeSanitizer { .. } => {
                let summary =
                    log.lines().rev().find_map(|line| line.strip_prefix("=========")?.split_once("SUMMARY: "));
                summary.map(|(_, counts)| !counts.starts_with("0 ")).ok_or("compute-sanitizer gave no summary")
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

fn cannot_sanitize(why: impl std::fmt::Display) -> String {
    format!("cannot sanitize: {why}")
}

pub fn check_installed(api: Api) -> Result<(), Unavailable> {
    Tool::all(api).map(drop).map_err(|why| Unavailable::Broken(cannot_sanitize(why)))
}

/// The device that Oclgrind offers.
pub fn simulator() -> Result<Device, Unavailable> {
    let ask = || -> Result<Device, String> {
        let library = oclgrind_library()?;
        let tool = Tool::Oclgrind { library: library.clone() };
        let wrapper = |worker: &Path| tool.command(worker, "/dev/null".as_ref(), None);
        let mut worker = Worker::start(Role::Run(Driver::OpenCl), Some(&wrapper))?;
        let device = worker.devices().map_err(|why| why.to_string())?.pop();
        // A library that cannot be loaded is silently passed over for the system's OpenCL.
        device.filter(|_| worker.has_loaded(&library)).ok_or_else(|| format!("{} did not load", library.display()))
    };
    ask().map_err(|why| Unavailable::Broken(cannot_sanitize(why)))
}

pub fn run(case: &Planned, device: &Device, options: &Options, timeout: Duration) -> Observed {
    // A simulator's results are no baseline for real devices.
    let options = Options { update: Update::Nothing, ..options.clone() };
    run_under_all(case, device, &options, timeout.saturating_mul(SLOWDOWN))
        .unwrap_or_else(|why| Outcome::from(Failure::new(Reason::Error, cannot_sanitize(why))).into())
}

/// The first finding, or else the first failure, or else a pass.
fn run_under_all(case: &Planned, device: &Device, options: &Options, timeout: Duration) -> Result<Observed, String> {
    let mut runs = Vec::new();
    for tool in Tool::all(device.api)? {
        let observed = run_under(tool, case, device, options, timeout)?;
        let would_recur = matches!(observed.outcome.reason, Some(Reason::Build | Reason::Signature | Reason::Timeout));
        if observed.sanitizer_failure.is_some() || would_recur {
            return Ok(observed);
        }
        runs.push(observed);
    }
    Ok(runs.swap_remove(runs.iter().position(|run| run.outcome.is_bad()).unwrap_or(0)))
}

fn run_under(
    tool: &Tool,
    case: &Planned,
    device: &Device,
    options: &Options,
    timeout: Duration,
) -> Result<Observed, String> {
    let log_file =
        tempfile::NamedTempFile::new().map_err(|error| format!("cannot make a file for the log: {error}"))?;
    let wrapper = |worker: &Path| tool.command(worker, log_file.path(), Some(device));
    let read_log = || std::fs::read(log_file.path()).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let mut worker = Worker::start(Role::Run(device.reached_through), Some(&wrapper))?;
    worker.open(device).map_err(|why| format!("{why}\n{}", read_log().unwrap_or_default()))?;
    worker.run(&case.file, vec![case.index], options);
    let mut observed = worker.outcome(timeout);
    if observed.outcome.reason != Some(Reason::Timeout) {
        worker.wait(Duration::from_secs(60));
    }
    observed.outcome.output += &worker.take_output();
    let log = read_log().map_err(|error| format!("cannot read the log: {error}"))?;
    // A kernel that never ran to its end leaves a tool nothing to sum up.
    let was_stopped = observed.outcome.is_bad() && observed.outcome.reason <= Some(Reason::Timeout);
    match tool.has_findings(&log) {
        Ok(true) => observed.sanitizer_failure = Some(finding(&log, case, device)),
        Ok(false) => {}
        Err(_) if was_stopped => observed.outcome.output += &log,
        Err(why) => return Err(format!("{why}\n{log}{}", observed.outcome.output)),
    }
    Ok(observed)
}

fn finding(log: &str, planned: &Planned, device: &Device) -> Failure {
    let document = Document::parse(planned.file.clone());
    let log = match document.and_then(|document| document.resolve(planned.index, device.api, Some(device.sizes))) {
        Ok(case) => with_true_places(log, &case.kernel),
        Err(_) => log.to_owned(),
    };
    Failure::new(Reason::Sanitizer, one_of_each(&log))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compute_sanitizer_gets_only_the_options_that_it_lists() {
        let [memcheck, _, initcheck, _] = cuda_options("  --tool arg (=memcheck)\n  --padding arg (=0)  Size in bytes");
        assert_eq!(
            (memcheck.join(" "), initcheck.join(" ")),
            ("--tool memcheck --padding 4096".into(), "--tool initcheck".into())
        );
        let [memcheck, _, initcheck, _] = cuda_options("  --initcheck-address-space arg (=global)");
        assert_eq!(memcheck.join(" "), "--tool memcheck");
        assert_eq!(initcheck.join(" "), "--tool initcheck --initcheck-address-space all");
    }
}
