//! The command line: one module per command, or per family of small ones.

mod baseline;
mod bench;
mod cache;
mod diff;
mod dump_folder;
mod import;
mod init;
mod inspect;
mod last_failed;
mod merge;
mod new;
mod output;
mod record;
mod run;
mod select;
mod snapshots;
mod watch;

use crate::manifest::json_schema;
use crate::report::{Exit, lost_output, print_bytes, print_error};
use clap::{CommandFactory, Parser};
use std::io::ErrorKind;
use std::process::ExitCode;

#[derive(Parser)]
#[command(name = "kerncase", version, about)]
enum Command {
    /// Run cases
    Run(run::Args),
    /// Check manifests without a device
    Check(inspect::CheckArgs),
    /// List cases
    List(inspect::Args),
    /// List the devices, and say what is missing for an API that has none
    Devices(inspect::DevicesArgs),
    /// Go through the pending snapshots one by one
    Review(snapshots::Args),
    /// Accept pending snapshots
    Accept(snapshots::Args),
    /// Delete pending snapshots
    Reject(snapshots::Args),
    /// List, or delete, the snapshots that no case owns
    Prune(snapshots::PruneArgs),
    /// Time cases that pass
    Bench(bench::Args),
    /// Run cases on two devices, and show how far apart the outputs are
    Diff(diff::Args),
    /// Join the results of shards into one report
    Merge(merge::Args),
    /// Show or clear the cache
    Cache(cache::Args),
    /// Set up a project
    Init(init::Args),
    /// Write a manifest for a kernel
    New(new::Args),
    /// Print the JSON Schema of manifests
    Schema,
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Turn captured launches into cases
    Import(import::Args),
    /// Record kernel launches from an unmodified program
    Record(record::Args),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let code = match Command::try_parse() {
        Ok(command) => dispatch(command),
        // Help and the version are results too.
        Err(text) => (if text.print().is_err() || text.use_stderr() { Exit::Invalid } else { Exit::Success }).into(),
    };
    match lost_output() {
        None => code,
        // A reader that has gone, such as `head`, wants to hear no more.
        Some(error) if error.kind() == ErrorKind::BrokenPipe => Exit::Invalid.into(),
        Some(error) => refuse(&anyhow::anyhow!("cannot write to standard output: {error}")).into(),
    }
}

fn dispatch(command: Command) -> ExitCode {
    if let Err(why) = crate::cache::limit() {
        return refuse(&anyhow::Error::msg(why)).into();
    }
    let ended = match command {
        Command::Run(args) => run::main(&args),
        Command::Check(args) => Ok(inspect::check(&args)),
        Command::List(args) => Ok(inspect::list(&args)),
        Command::Devices(args) => Ok(inspect::devices(&args)),
        Command::Review(args) => snapshots::review(&args),
        Command::Accept(args) => snapshots::settle_all(&args, true),
        Command::Reject(args) => snapshots::settle_all(&args, false),
        Command::Prune(args) => snapshots::prune(&args),
        Command::Bench(args) => bench::main(&args),
        Command::Diff(args) => diff::main(&args),
        Command::Merge(args) => merge::main(&args),
        Command::Cache(args) => cache::main(&args),
        Command::Init(args) => init::main(&args),
        Command::New(args) => new::main(&args),
        Command::Schema => print(json_schema().as_bytes()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "kerncase", &mut script);
            print(&script)
        }
        Command::Import(args) => import::main(args),
        // It ends as the recorded program did.
        Command::Record(args) => return record::main(args).unwrap_or_else(|error| refuse(&error).into()),
    };
    ended.unwrap_or_else(|error| refuse(&error)).into()
}

fn print(text: &[u8]) -> anyhow::Result<Exit> {
    print_bytes(text);
    Ok(Exit::Success)
}

fn refuse(error: &anyhow::Error) -> Exit {
    print_error(format!("error: {error:#}"));
    Exit::Invalid
}

fn nothing_ran(why: &str) -> Exit {
    print_error(format!("error: {why}"));
    Exit::NothingRan
}
