//! The command line: one module per command.

mod exit;
mod import;
mod record;

use clap::Parser;
pub(crate) use exit::Exit;
use std::process::ExitCode;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Turn captured launches into cases
    Import(import::Args),
    /// Record kernel launches from an unmodified program
    Record(record::Args),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let ended = match Command::parse() {
        Command::Import(args) => import::main(args).map(ExitCode::from),
        Command::Record(args) => record::main(args),
    };
    ended.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        Exit::Invalid.into()
    })
}
