//! `kerncase record`.

use super::Exit;
use crate::capture::recording;
use crate::record::shared::folder::{self, Totals};
use crate::record::shared::settings;
use crate::record::{self, process, summary};
use crate::report::{print_bytes, print_error};
use anyhow::{Context, Result};
use bytesize::ByteSize;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};
use std::{fs, time::Duration};

#[derive(clap::Args)]
#[command(after_help = "By default, each kernel's first launch of each distinct shape is recorded.")]
pub struct Args {
    /// The folder to record into: new, empty, or an earlier recording
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Only kernels with this name, in which * and ? are wildcards; may be repeated
    #[arg(long, value_name = "GLOB", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    kernel: Vec<String>,
    /// Every launch in these frames, such as 3,10-12. If the program marks none, a kernel's nth launch is frame n
    #[arg(long, value_name = "LIST", value_parser = |list: &str| settings::frames(list).map(|_| list.to_owned()))]
    frames: Option<String>,
    /// Every launch in every Nth frame
    #[arg(long, value_name = "N", value_parser = settings::count)]
    every: Option<u64>,
    /// The first N launches of each kernel in a frame, whatever their shapes
    #[arg(long, value_name = "N", value_parser = settings::count)]
    per_kernel: Option<u64>,
    /// At most N launches in a frame
    #[arg(long, value_name = "N", value_parser = settings::count)]
    per_frame: Option<u64>,
    /// At most N launches in all [default: 256]
    #[arg(long, value_name = "N", value_parser = settings::count)]
    max_samples: Option<u64>,
    /// At most this much data in all, such as 500MiB [default: 2GiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_bytes: Option<u64>,
    /// Watch every launch, and keep only those that fault
    #[arg(long)]
    on_failure: bool,
    /// How long to wait for a CUDA device to fall idle before giving a launch up [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
    /// Run nothing; print the environment variables that switch this recording on
    #[arg(long, conflicts_with = "command")]
    print_env: bool,
    /// The program and its arguments
    #[arg(trailing_var_arg = true, required_unless_present = "print_env")]
    command: Vec<OsString>,
}

fn size(text: &str) -> Result<u64, String> {
    Some(text.parse::<ByteSize>()?.0).filter(|&bytes| bytes > 0).ok_or("nothing fits in 0 bytes".into())
}

impl Args {
    /// The variables that choose launches, each with its value if it has one.
    fn choices(&self) -> [(&'static str, Option<String>); 9] {
        let number = |number: Option<u64>| number.map(|number| number.to_string());
        [
            (settings::KERNELS, Some(self.kernel.join(",")).filter(|list| !list.is_empty())),
            (settings::FRAMES, self.frames.clone()),
            (settings::EVERY, number(self.every)),
            (settings::PER_KERNEL, number(self.per_kernel)),
            (settings::PER_FRAME, number(self.per_frame)),
            (settings::MAX_SAMPLES, number(self.max_samples)),
            (settings::MAX_BYTES, number(self.max_bytes)),
            (settings::ON_FAILURE, self.on_failure.then(|| "1".to_owned())),
            (settings::WAIT_MS, number(self.wait.map(|wait| wait.as_millis().clamp(1, u32::MAX.into()) as u64))),
        ]
    }

    /// Makes the folder and the library ready, and gives the variables that switch the recording on.
    fn prepare(&self) -> Result<Vec<(&'static str, OsString)>> {
        let mut variables = record::loading_variables(&record::install_library()?)?;
        // A service makes the folder itself, so that its own user owns it.
        if !self.print_env {
            folder::prepare(&self.out)
                .and_then(|()| Totals::update(&self.out, |totals| (totals.samples, totals.bytes) = (0, 0)))
                .with_context(|| format!("cannot record into {}", self.out.display()))?;
        }
        variables.extend(record::framework_variables());
        variables.push((settings::OUT, path::absolute(&self.out)?.into()));
        variables.extend(self.choices().into_iter().filter_map(|(name, value)| Some((name, value?.into()))));
        Ok(variables)
    }

    fn run(&self, variables: Vec<(&str, OsString)>) -> Result<ExitStatus> {
        let mut command = Command::new(&self.command[0]);
        for (name, _) in self.choices() {
            command.env_remove(name);
        }
        process::run(command.args(&self.command[1..]).envs(variables))
            .with_context(|| format!("cannot run {}", self.command[0].display()))
    }
}

pub fn main(args: Args) -> Result<ExitCode> {
    let variables = match args.prepare() {
        Err(error) if disk_is_full(&error) && !args.print_env => {
            tell(&format!("error: the program runs without the recorder: {error:#}"));
            return Ok(end(args.run(Vec::new())?, true));
        }
        prepared => prepared?,
    };
    if args.print_env {
        for (name, value) in variables {
            let value = shlex::bytes::try_quote(value.as_bytes())?;
            print_bytes(&[name.as_bytes(), b"=", &value, b"\n"].concat());
        }
        return Ok(ExitCode::SUCCESS);
    }

    let journal = || fs::read(args.out.join(folder::JOURNAL)).unwrap_or_default();
    let unfinished = || recording::unfinished(&args.out).map_or(0, |launches| launches.len());
    let (journal_before, unfinished_before) = (journal().len(), unfinished());
    let status = args.run(variables)?;
    let added = String::from_utf8_lossy(journal().get(journal_before..).unwrap_or_default()).into_owned();
    let summary =
        summary::summarize(&args.out, &added, unfinished().saturating_sub(unfinished_before), args.on_failure);
    summary.lines.iter().for_each(|line| tell(line));
    Ok(end(status, summary.saw_nothing))
}

fn disk_is_full(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref().map(io::Error::kind);
    matches!(kind, Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
}

fn tell(line: &str) {
    print_error(format_args!("kerncase: {line}"));
}

fn end(status: ExitStatus, saw_nothing: bool) -> ExitCode {
    if saw_nothing && status.success() { Exit::NothingRan.into() } else { process::end_like(status) }
}
