//! `kerncase bench`: times the cases that pass, and holds them against a baseline.

use super::baseline::{self, Baseline, Change};
use super::output::{self, Reports};
use super::select::Select;
use super::{Exit, nothing_ran};
use crate::execute::BenchOptions;
use crate::outcome::{Outcome, Reason, Status, Timing};
use crate::report::bench::{csv, duration, groups, table};
use crate::report::{Human, Summary, json_line, plot, print_line};
use crate::runner::{Plan, Runner, Settings, discover};
use crate::snapshot::Update;
use anyhow::{Result, bail, ensure};
use indexmap::IndexMap;
use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

/// A case that may be slower is timed up to this many times more, each time for twice as long.
const SECOND_CHANCES: usize = 2;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Format {
    #[default]
    Human,
    Json,
    Csv,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    select: Select,
    #[command(flatten)]
    timing: Measuring,
    #[command(flatten)]
    reporting: Reporting,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Timing")]
struct Measuring {
    /// Run on the device whose name contains TEXT, or on all [default: one for each API, a GPU first]
    #[arg(long, value_name = "TEXT|all", env = "KERNCASE_DEVICE")]
    device: Option<String>,
    /// The time to spend on each case, unless its figure is stable sooner
    #[arg(long, default_value = "1s", value_parser = humantime::parse_duration)]
    budget: Duration,
    /// Empty the device's cache before each timed run
    #[arg(long)]
    flush_cache: bool,
    /// Save the timings as the device's baseline
    #[arg(long)]
    save: bool,
    /// Fail a case that is slower than the device's baseline
    #[arg(long)]
    compare: bool,
    /// The slowdown that `--compare` lets pass
    #[arg(long, value_name = "PERCENT", default_value_t = 5.0, value_parser = |text: &str| text.trim_end_matches('%').parse::<f64>())]
    threshold: f64,
    /// Where baselines are kept [default: baselines, in the project]
    #[arg(long, value_name = "DIR")]
    baselines: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Reporting")]
struct Reporting {
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Write an SVG plot of each matrix
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// The axis of the matrix to plot along [default: the longest]
    #[arg(long, value_name = "NAME")]
    axis: Option<String>,
    #[command(flatten)]
    reports: Reports,
}

pub fn main(Args { select, timing, reporting }: &Args) -> Result<Exit> {
    ensure!(timing.threshold >= 0.0, "the threshold is a percentage of 0 or more");
    reporting.reports.begin(reporting.plot.as_deref())?;
    let runner = Runner::default();
    let mut plan = match select.plan(&select.selection(), Some(&runner)) {
        Ok(plan) => plan,
        Err(exit) => return Ok(exit),
    };
    if let Some((one, other)) = plan.shared_id().filter(|_| timing.save || timing.compare) {
        bail!("{} and {} both have the id `{}`; give each its own baseline", one.file.shown, other.file.shown, one.id);
    }
    let mut settings = Settings { device: timing.device.clone(), ..Settings::default() };
    settings.options.bench = Some(BenchOptions { budget: timing.budget, flush_cache: timing.flush_cache });
    (settings.options.update, settings.options.pictures) = (Update::Nothing, reporting.reports.html.is_some());
    let root = plan.cases.first().map_or_else(discover::current_project, |case| case.file.project.root.clone());
    let folder = timing.baselines.as_deref().map(discover::absolute).unwrap_or(root.join("baselines"));

    let assignment = runner.assign(&plan, &settings);
    let mut baselines = IndexMap::new();
    for device in assignment.devices().filter(|_| timing.save || timing.compare) {
        let path = baseline::path(&folder, &device.label(), timing.flush_cache);
        ensure!(path.exists() || !timing.compare, "there is no baseline {}; `--save` makes one", path.display());
        baselines.insert(device.label(), (Baseline::load(&path)?, path));
    }
    let mut human = Human::new(assignment.len());
    human.quiet = true;
    let mut outcomes = Vec::new();
    runner.run(&assignment, &settings, &mut |outcome| {
        if reporting.format == Format::Human {
            human.outcome(&outcome);
        }
        outcomes.push(outcome);
    });
    let mut undecided = 0;
    if timing.compare {
        let old = |outcome: &Outcome| baselines.get(outcome.device.as_ref()?)?.0.cases.get(&outcome.id).cloned();
        let change = |outcome: &Outcome| {
            Some(baseline::change(&old(outcome)?, outcome.timing.as_ref()?, timing.threshold / 100.0))
        };
        time_again(&mut outcomes, &change, &runner, &mut plan, settings);
        for outcome in &mut outcomes {
            if let (Some(change), Some(old)) = (change(outcome), old(outcome)) {
                undecided += usize::from(change == Change::CannotTell);
                apply(change, &old, outcome);
            }
        }
    }
    for (device, (_, path)) in baselines.iter().filter(|_| timing.save) {
        let sound = outcomes.iter().filter(|it| it.status == Status::Pass && it.device.as_ref() == Some(device));
        let to_store = |it: &Outcome| Some((it.id.clone(), Timing { baseline_ns: None, ..it.timing.clone()? }));
        Baseline::save(path, sound.filter_map(to_store))?;
    }
    Ok(match report(&outcomes, reporting, &human, timing.compare)? {
        Exit::Success | Exit::NothingRan if undecided > 0 => nothing_ran(&format!(
            "cannot tell whether {} slower; use a longer --budget or a quieter machine, for the baseline too",
            if undecided == 1 { "1 case is".into() } else { format!("{undecided} cases are") }
        )),
        exit => exit,
    })
}

/// Gives each case that may be slower more chances, since other work on the machine comes and goes.
fn time_again(
    outcomes: &mut [Outcome],
    change: &dyn Fn(&Outcome) -> Option<Change>,
    runner: &Runner,
    plan: &mut Plan,
    mut settings: Settings,
) {
    let may_be_slower = |outcome: &Outcome| change(outcome).is_some_and(|change| change != Change::NotSlower);
    let median = |outcome: &Outcome| outcome.timing.as_ref().map(|timing| timing.median_ns);
    for _ in 0..SECOND_CHANCES {
        let ids: HashSet<String> = outcomes.iter().filter(|it| may_be_slower(it)).map(|it| it.id.clone()).collect();
        plan.retain(|id| ids.contains(id));
        settings.options.bench.iter_mut().for_each(|bench| bench.budget = bench.budget.saturating_mul(2));
        runner.run(&runner.assign(plan, &settings), &settings, &mut |again| {
            let is_same = |it: &&mut Outcome| (&it.id, &it.device) == (&again.id, &again.device);
            let Some(earlier) = outcomes.iter_mut().find(is_same) else { return };
            let replaces = match (change(earlier), change(&again)) {
                _ if again.is_bad() => true,
                (None | Some(Change::NotSlower), _) | (_, None) => false,
                (_, Some(Change::NotSlower)) | (Some(Change::CannotTell), Some(Change::CannotTell)) => true,
                _ => median(&again) < median(earlier),
            };
            if replaces {
                *earlier = again;
            }
        });
    }
}

fn apply(change: Change, old: &Timing, outcome: &mut Outcome) {
    let Some(new) = &mut outcome.timing else { return };
    new.baseline_ns = Some(old.median_ns);
    match change {
        Change::NotSlower => {}
        Change::Slower => {
            let percent = 100.0 * (new.median_ns / old.median_ns - 1.0);
            let [new, old] = [new.median_ns, old.median_ns].map(duration);
            outcome.message = format!("{percent:.1}% slower: {new}, where the baseline is {old}");
            (outcome.status, outcome.reason) = (Status::Fail, Some(Reason::Slowdown));
        }
        Change::CannotTell => {
            let [new, old] =
                [new, old].map(baseline::median_interval).map(|(low, high)| [low, high].map(duration).join(" to "));
            outcome.message = format!(
                "cannot tell whether `{}` is slower: its median is {new}, and the baseline's {old}",
                outcome.id
            );
            outcome.status = Status::Skip;
        }
    }
}

fn report(outcomes: &[Outcome], reporting: &Reporting, human: &Human, compared: bool) -> Result<Exit> {
    let (summary, groups) = (Summary::of(outcomes), groups(outcomes));
    let timings = || outcomes.iter().filter_map(|outcome| outcome.timing.as_ref());
    let unmatched = timings().filter(|timing| compared && timing.baseline_ns.is_none()).count();
    match reporting.format {
        Format::Json => outcomes.iter().for_each(|outcome| print_line(json_line(outcome))),
        Format::Csv => print_line(csv(outcomes)?.trim_end()),
        Format::Human => {
            human.clear();
            groups.iter().for_each(|group| print_line(table(group)));
            human.failures(outcomes, &|_| None);
            human.summary(
                &summary,
                &Vec::from_iter((unmatched > 0).then(|| format!("{unmatched} not in the baseline"))),
            );
        }
    }
    if let Some(path) = &reporting.plot {
        let known = |axis: &String| timings().any(|timing| timing.matrix.contains_key(axis));
        ensure!(reporting.axis.as_ref().is_none_or(known), "no timed case has that axis in its matrix");
        output::write(path, &plot::svg(&groups, reporting.axis.as_deref()).into_string())?;
    }
    reporting.reports.write(outcomes)?;
    Ok(match summary.exit() {
        Exit::Success if timings().count() == unmatched => {
            nothing_ran(if compared { "no case is in the baseline" } else { "no case launches anything" })
        }
        exit => exit,
    })
}
