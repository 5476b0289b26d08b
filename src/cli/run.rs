//! `kerncase run`, and the steps of a run that `bench` and `--watch` share.

use super::select::Select;
use super::{Exit, nothing_ran};
use crate::outcome::{Outcome, Status};
use crate::problem::counted;
use crate::report::{Format, Human, Summary, json_line, print_line};
use crate::runner::{CANNOT_SANITIZE, Plan, Runner, Settings};
use crate::snapshot::Update;
use anyhow::{Result, bail};
use std::num::NonZeroUsize;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub select: Select,
    /// Run on the device whose name contains TEXT, or on all [default: one for each API, a GPU first]
    #[arg(long, value_name = "TEXT|all", help_heading = "Running", env = "KERNCASE_DEVICE")]
    device: Option<String>,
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
    /// Run under Oclgrind or compute-sanitizer, and fail a case on any finding
    #[arg(long)]
    sanitize: bool,
    #[arg(long, value_enum, default_value_t, help_heading = "Reporting")]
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
}

pub fn main(args: &Args) -> Result<Exit> {
    let runner = Runner::new(args.sanitize);
    match runner.plan(&args.select.selection()) {
        Ok(plan) if plan.len() == 0 => Ok(nothing_ran("no case matches")),
        Ok(plan) => Ok(Summary::of(&args.run(&runner, &plan)?).exit()),
        Err(why) => Ok(nothing_ran(&why)),
    }
}

impl Args {
    fn settings(&self) -> Settings {
        let mut settings = Settings { device: self.device.clone(), spread: self.spread, ..Settings::default() };
        (settings.jobs, settings.fail_fast) = (self.jobs.map(usize::from), self.fail_fast);
        settings.options.repeat = self.repeat.map_or(1, usize::from);
        settings.options.dump = self.dump.clone();
        if !self.select.set.is_empty() {
            settings.options.update = Update::Nothing;
        }
        settings
    }

    /// The command that runs one case again as this run did.
    fn rerun(&self, outcome: &Outcome) -> Option<String> {
        let mut words = vec!["kerncase".to_owned(), "run".into(), outcome.file.clone()];
        let mut option = |name: &str, value: &str| words.extend([name.to_owned(), value.to_owned()]);
        option("--exact", &outcome.id);
        option("--device", outcome.device.as_ref()?);
        self.select.set.iter().for_each(|it| option("--set", &format!("{}={}", it.name, it.value)));
        self.repeat.iter().for_each(|count| option("--repeat", &count.to_string()));
        words.extend(self.sanitize.then(|| "--sanitize".into()));
        shlex::try_join(words.iter().map(String::as_str)).ok()
    }

    pub fn run(&self, runner: &Runner, plan: &Plan) -> Result<Vec<Outcome>> {
        let settings = self.settings();
        let assignment = runner.assign(plan, &settings);
        let skips = assignment.settled.iter().filter(|it| it.status == Status::Skip).map(|it| &it.message);
        if let Some(why) =
            skips.chain(assignment.absent.values().map(|(why, _)| why)).find(|why| why.contains(CANNOT_SANITIZE))
        {
            bail!("{why}");
        }
        let mut human = Human::new(assignment.len());
        (human.quiet, human.show_output) = (self.quiet, self.show_output);
        let mut outcomes = Vec::new();
        runner.run(&assignment, &settings, &mut |outcome| {
            match self.format {
                Format::Human => human.outcome(&outcome),
                Format::Json => print_line(json_line(&outcome)),
            }
            outcomes.push(outcome);
        });
        let absent = assignment.absent.iter().filter(|_| self.device.is_none());
        let notes: Vec<String> = absent
            .map(|(api, (why, count))| format!("{} did not run on {api}: {why}", counted(*count, "case")))
            .collect();
        if self.format == Format::Human {
            human.failures(&outcomes, &|outcome| self.rerun(outcome));
            human.summary(&Summary::of(&outcomes), &notes);
        }
        Ok(outcomes)
    }
}
