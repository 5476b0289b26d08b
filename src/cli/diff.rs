//! `kerncase diff`: how far apart two devices' outputs are.

use super::select::Select;
use super::{Exit, nothing_ran};
use crate::backend::Device;
use crate::compare::{Rule, details};
use crate::data::Api;
use crate::execute::{differences, read_dump};
use crate::manifest::Document;
use crate::manifest::case::Expect;
use crate::outcome::{Failure, Outcome, Reason, Status};
use crate::python::Python;
use crate::report::{Format, Human, Summary, json_line, print_line};
use crate::runner::{Plan, Planned, Runner, Settings};
use crate::snapshot::Update;
use anyhow::{Result, ensure};
use std::path::Path;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    select: Select,
    /// Text in a device's name; give it twice [default: the first two devices, GPUs first]
    #[arg(long, value_name = "TEXT", help_heading = "Options")]
    device: Vec<String>,
    #[arg(long, value_enum, default_value_t, help_heading = "Options")]
    format: Format,
}

fn choose<'a>(args: &Args, runner: &'a Runner, plan: &Plan) -> Result<[&'a Device; 2], String> {
    let is_used = |&api: &Api| plan.cases.iter().flat_map(|case| &case.builds).any(|build| build.api == api);
    let mut all: Vec<&Device> =
        Api::ALL.into_iter().filter(is_used).flat_map(|api| runner.devices(api).unwrap_or_default()).collect();
    all.sort_by_key(|device| (!device.is_gpu, device.twin));
    let labels = all.iter().map(|device| device.label()).collect::<Vec<_>>().join(", ");
    let mut take = |nth: usize| {
        let at = all.iter().position(|device| args.device.get(nth).is_none_or(|text| device.matches(text)));
        at.map(|at| all.remove(at))
            .ok_or_else(|| format!("`diff` needs two devices that match, and these cases can run on: {labels}"))
    };
    Ok([take(0)?, take(1)?])
}

pub fn main(args: &Args) -> Result<Exit> {
    ensure!(args.device.len() <= 2, "`diff` compares two devices");
    let runner = Runner::default();
    let plan = match args.select.plan(&args.select.selection(), Some(&runner)) {
        Ok(plan) => plan,
        Err(exit) => return Ok(exit),
    };
    let devices = match choose(args, &runner, &plan) {
        Ok(devices) => devices,
        Err(why) => return Ok(nothing_ran(&why)),
    };
    let human = Human::new(plan.len());
    let mut outcomes = Vec::new();
    let mut report = |outcome: Outcome| {
        match args.format {
            Format::Json => print_line(json_line(&outcome)),
            Format::Human => human.outcome(&outcome),
        }
        outcomes.push(outcome);
    };
    plan.invalid.iter().cloned().for_each(&mut report);
    let label = format!("{} against {}", devices[1].label(), devices[0].label());
    // One case at a time, so that no more than one case's outputs lie on the disk.
    for case in plan.cases {
        let (one, folder) = (Plan { cases: vec![case], invalid: Vec::new() }, tempfile::tempdir()?);
        let ran = devices.map(|device| run_on(&runner, &one, device, folder.path()));
        let compared = compare(&one.cases[0], devices, &ran, folder.path()).unwrap_or_else(|unfinished| *unfinished);
        report(
            one.cases[0].label(Outcome { seconds: ran[0].seconds + ran[1].seconds, ..compared }, Some(label.clone())),
        );
    }
    let summary = Summary::of(&outcomes);
    if args.format == Format::Human {
        human.failures(&outcomes, &|_| None);
        human.summary(&summary, &[]);
    }
    Ok(summary.exit())
}

fn run_on(runner: &Runner, plan: &Plan, device: &Device, folder: &Path) -> Outcome {
    let mut settings = Settings { device: Some(device.label()), ..Settings::default() };
    // A race is one reason to compare two devices, so it must not stop the comparison.
    settings.options.checker = Some(crate::manifest::CheckerMode::Off);
    (settings.options.update, settings.options.dump) = (Update::Nothing, Some(folder.to_owned()));
    let mut last = Outcome::default();
    runner.run(&runner.assign(plan, &settings), &settings, &mut |outcome| last = outcome);
    last
}

/// An error is the outcome of a device that left no outputs.
fn compare(
    planned: &Planned,
    devices: [&Device; 2],
    ran: &[Outcome; 2],
    folder: &Path,
) -> Result<Outcome, Box<Outcome>> {
    let document = Document::parse(planned.file.clone()).map_err(|_| ran[0].clone())?;
    let side = |nth: usize| {
        let device = devices[nth];
        let unfinished = || match ran[nth].status {
            Status::Pass => Outcome::new(Status::Skip, "it has no output"),
            _ => Outcome { message: format!("{}: {}", device.label(), ran[nth].message), ..ran[nth].clone() },
        };
        let case = Python::default()
            .resolve(&document, planned.index, device.api, device.sizes, 0, &|| {})
            .ok()
            .filter(|it| it.checks().next().is_some());
        case.and_then(|case| Some((read_dump(folder, &case, &device.label())?, case)))
            .ok_or_else(|| Box::new(unfinished()))
    };
    let ((want, first), (got, case)) = (side(0)?, side(1)?);
    if first
        .arrays
        .iter()
        .zip(&case.arrays)
        .any(|(a, b)| a.shape != b.shape && case.checks().any(|(it, _)| case.arrays[it.array].name == a.name))
    {
        return Ok(Outcome::new(Status::Skip, "its outputs have a shape that depends on the device"));
    }
    let (mut lines, mut first_miss) = (Vec::new(), None);
    for (id, tally, is_within) in
        differences(&case, got, &want).map_err(|stop| crate::execute::outcome_of(stop, &case))?
    {
        let array = &case.arrays[id];
        let (_, check) = case.checks().find(|(field, _)| field.array == id).expect("only outputs are compared");
        let verdict = match check.expect {
            Expect::OnlyAsserts => "which its assertions may allow".into(),
            _ if is_within => format!("within the tolerance {}", check.rule),
            _ => {
                first_miss.get_or_insert((&array.name, tally.first_index()));
                format!("beyond the tolerance {}", check.rule)
            }
        };
        let details = details(&tally, &Rule::default(), &array.name, array.scalar, &array.shape);
        lines.push(match tally.misses {
            0 => format!("`{}`: equal", array.name),
            misses => format!("`{}`: {misses} of {} values differ, {verdict}{details}", array.name, array.len()),
        });
    }
    Ok(match first_miss {
        Some((name, index)) => Failure::new(Reason::Mismatch, lines.join("\n")).at(name, index).into(),
        None => Outcome::new(Status::Pass, lines.join("\n")),
    })
}
