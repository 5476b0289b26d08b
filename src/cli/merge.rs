//! `kerncase merge`: one report from the results of shards.

use super::Exit;
use super::output::Reports;
use super::select::Deny;
use crate::manifest::project::{Project, without_mark};
use crate::outcome::Outcome;
use crate::report::{Format, Human, Summary, json_line, print_line};
use crate::runner::shard::check_complete;
use crate::runner::{deny, discover};
use anyhow::{Context, Result, anyhow};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The output of `run --shard K/N --format json`, for every K
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    deny: Deny,
    #[command(flatten)]
    reports: Reports,
}

pub fn main(args: &Args) -> Result<Exit> {
    args.reports.begin(None)?;
    let mut outcomes: Vec<Outcome> = Vec::new();
    for path in &args.files {
        let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        for (line, number) in without_mark(&text).lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
            outcomes.push(
                serde_json::from_str(line).with_context(|| format!("{}:{number} is not a result", path.display()))?,
            );
        }
    }
    check_complete(&outcomes).map_err(|why| anyhow!(why))?;
    outcomes.sort_by(|a, b| (&a.file, &a.id).cmp(&(&b.file, &b.id)));
    let project = Project::load(&discover::current_project()).map_err(|why| anyhow!(why))?;
    let denied = [&args.deny.deny[..], &project.deny].concat();
    outcomes.iter_mut().for_each(|outcome| deny(outcome, &denied));
    let summary = Summary::of(&outcomes);
    if args.format == Format::Json {
        outcomes.iter().for_each(|outcome| print_line(json_line(outcome)));
    } else {
        let human = Human::new(0);
        human.failures(&outcomes, &|_| None);
        human.summary(&summary, &[]);
    }
    args.reports.write(&outcomes).map(|()| summary.exit())
}
