//! `kerncase run`, once or under `--watch`.

use super::output::Reports;
use super::select::Architecture;
use super::select::{Deny, Select};
use super::{Exit, dump_folder, last_failed, nothing_ran, watch};
use crate::manifest::CheckerMode;
use crate::outcome::{Outcome, ShardMark};
use crate::problem::counted;
use crate::report::{Format, Human, Summary, json_line, print_error, print_line};
use crate::runner::shard::Shard;
use crate::runner::{Plan, Runner, Selection, Settings};
use anyhow::{Result, bail};
use clap::ValueEnum;
use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub select: Select,
    /// Only the cases that failed when they last ran
    #[arg(long, conflicts_with = "watch")]
    failed: bool,
    /// Only the Kth of N shards, counted from 1
    #[arg(long, value_name = "K/N", conflicts_with_all = ["watch", "failed"])]
    shard: Option<Shard>,
    #[command(flatten)]
    running: Running,
    #[command(flatten)]
    deny: Deny,
    #[command(flatten)]
    reporting: Reporting,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Running")]
struct Running {
    /// Run on the device whose name contains TEXT, or on all [default: one for each API, a GPU first]
    #[arg(long, value_name = "TEXT|all", env = "KERNCASE_DEVICE")]
    device: Option<String>,
    #[command(flatten)]
    architecture: Architecture,
    /// Share the cases among all devices of the chosen model
    #[arg(long)]
    spread: bool,
    /// Use at most N worker processes for each device
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Stop at the first failure
    #[arg(short = 'x', long)]
    fail_fast: bool,
    /// Run each case N times, and fail it if a result changes
    #[arg(long, value_name = "N")]
    repeat: Option<NonZeroUsize>,
    /// How much of each case is checked for races and stray accesses [default: sample]
    #[arg(long, value_enum, ignore_case = true)]
    checker: Option<CheckerMode>,
    /// Run under Oclgrind or compute-sanitizer, and fail a case on any finding
    #[arg(long)]
    sanitize: bool,
    /// Keep running, and rerun the cases that a saved file affects
    #[arg(short, long)]
    watch: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Reporting")]
struct Reporting {
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Print no line for a case that went well
    #[arg(short, long)]
    quiet: bool,
    /// Show what kernels print even when they pass
    #[arg(long)]
    show_output: bool,
    /// Write each case's inputs, outputs and expectations into DIR as .npy
    #[arg(long, value_name = "DIR")]
    dump: Option<PathBuf>,
    #[command(flatten)]
    reports: Reports,
}

pub fn main(args: &Args) -> Result<Exit> {
    args.reports().begin(None)?;
    let runner = Runner::new(args.running.sanitize);
    let track_inputs = args.running.watch || args.reporting.dump.is_some();
    let selection = Selection { track_inputs, ..args.select.selection() };
    let mut plan = match args.select.plan(&selection, Some(&runner)) {
        Ok(plan) => plan,
        Err(exit) => return Ok(exit),
    };
    if args.running.watch {
        return watch::main(args, &runner, &selection, plan);
    } else if args.failed {
        last_failed::select(&mut plan);
        if plan.len() == 0 {
            return Ok(nothing_ran("no case failed when it last ran"));
        }
    }
    let shard = args.shard.map(|shard| shard.apply(&mut plan));
    if plan.len() == 0 {
        // The suite has cases, and the other shards run them.
        print_error("this shard has no case");
        return args.reports().write(&[]).map(|()| Exit::Success);
    }
    let outcomes = args.run(&runner, &plan, shard)?;
    args.reports().write(&outcomes)?;
    Ok(Summary::of(&outcomes).exit())
}

impl Args {
    pub fn reports(&self) -> &Reports {
        &self.reporting.reports
    }

    fn settings(&self) -> Settings {
        let mut settings =
            Settings { device: self.running.device.clone(), spread: self.running.spread, ..Settings::default() };
        (settings.jobs, settings.fail_fast) = (self.running.jobs.map(usize::from), self.running.fail_fast);
        settings.options.repeat = self.running.repeat.map_or(1, usize::from);
        // A shard's results may be merged into a page.
        settings.options.pictures = self.reporting.reports.html.is_some() || self.shard.is_some();
        settings.options.is_watched = self.running.watch;
        settings.options.dump = self.reporting.dump.clone();
        settings.architecture = self.running.architecture.number;
        settings.options.checker = self.running.checker;
        settings.deny = self.deny.deny.clone();
        settings
    }

    /// The command that runs one case again as this run did, at its smallest failing values if it has ranges.
    fn rerun(&self, outcome: &Outcome) -> Option<String> {
        let mut words = vec!["kerncase".to_owned(), "run".into(), outcome.file.clone()];
        let mut option = |name: &str, value: &str| words.extend([name.to_owned(), value.to_owned()]);
        option("--exact", if outcome.smallest.is_empty() { &outcome.id } else { &outcome.smallest_id });
        option("--device", outcome.device.as_ref()?);
        self.select.set.iter().for_each(|it| option("--set", &format!("{}={}", it.name, it.value)));
        outcome.smallest.iter().for_each(|(name, value)| option("--set", &format!("{name}={value}")));
        if let Some(number) = self.running.architecture.number {
            option("--arch", &format!("sm_{number}"));
        }
        if let Some(mode) = self.running.checker.and_then(|mode| mode.to_possible_value()) {
            option("--checker", mode.get_name());
        }
        if let Some(count) = self.running.repeat {
            option("--repeat", &count.to_string());
        }
        self.deny.deny.iter().for_each(|denial| option("--deny", &denial.to_string()));
        words.extend(self.running.sanitize.then(|| "--sanitize".into()));
        shlex::try_join(words.iter().map(String::as_str)).ok()
    }

    /// Runs the cases and prints their outcomes.
    pub fn run(&self, runner: &Runner, plan: &Plan, shard: Option<ShardMark>) -> Result<Vec<Outcome>> {
        self.reporting.dump.iter().try_for_each(|folder| dump_folder::check(folder, plan))?;
        let settings = self.settings();
        let assignment = runner.assign(plan, &settings);
        if let Some(why) = assignment.broken.as_ref().filter(|_| self.running.sanitize) {
            bail!("{why}");
        }
        let mut human = Human::new(assignment.len());
        (human.quiet, human.show_output) = (self.reporting.quiet, self.reporting.show_output);
        let apis: BTreeSet<String> = assignment.devices().map(|device| device.api.to_string()).collect();
        let shard = shard.map(|mark| ShardMark { results: assignment.len(), apis: apis.into_iter().collect(), ..mark });
        let mut outcomes = Vec::new();
        runner.run(&assignment, &settings, &mut |outcome| {
            let outcome = Outcome { shard: shard.clone(), ..outcome };
            match self.reporting.format {
                Format::Human => human.outcome(&outcome),
                Format::Json => print_line(json_line(&outcome)),
            }
            outcomes.push(outcome);
        });
        if self.reporting.format == Format::Human {
            human.failures(&outcomes, &|outcome| self.rerun(outcome));
            let left = assignment.len() - outcomes.len();
            let stopped = (left > 0).then(|| format!("{} did not run after the first failure", counted(left, "case")));
            let engine = assignment.devices().find(|device| device.is_engine()).map(|engine| {
                format!("CUDA ran on the CPU, as {} (sm_{}), and not on a GPU", engine.label(), engine.architecture)
            });
            human.summary(&Summary::of(&outcomes), &stopped.into_iter().chain(engine).collect::<Vec<_>>());
        }
        last_failed::update(&outcomes);
        Ok(outcomes)
    }
}
