//! The command line: one module per command, or per family of small ones.

mod exit;
mod import;
mod inspect;
mod record;
mod run;
mod select;
mod snapshots;

use clap::Parser;
pub(crate) use exit::Exit;
use std::process::ExitCode;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Run cases
    Run(run::Args),
    /// Check manifests without a device
    Check(inspect::Args),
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
    /// Turn captured launches into cases
    Import(import::Args),
    /// Record kernel launches from an unmodified program
    Record(record::Args),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let ended = match Command::parse() {
        Command::Run(args) => run::main(&args),
        Command::Check(args) => Ok(inspect::check(&args)),
        Command::List(args) => Ok(inspect::list(&args)),
        Command::Devices(args) => Ok(inspect::devices(&args)),
        Command::Review(args) => snapshots::review(&args),
        Command::Accept(args) => snapshots::settle_all(&args, true),
        Command::Reject(args) => snapshots::settle_all(&args, false),
        Command::Prune(args) => snapshots::prune(&args),
        Command::Import(args) => import::main(args),
        // It ends as the recorded program did.
        Command::Record(args) => return record::main(args).unwrap_or_else(|error| refuse(&error).into()),
    };
    ended.unwrap_or_else(|error| refuse(&error)).into()
}

fn refuse(error: &anyhow::Error) -> Exit {
    eprintln!("error: {error:#}");
    Exit::Invalid
}

fn nothing_ran(why: &str) -> Exit {
    eprintln!("error: {why}");
    Exit::NothingRan
}
