//! Checks the keys that say how a case is run and what counts as its pass, and `[bench]`.

use super::Requirement;
use super::case::{Bench, Goal, Xfail};
use super::checker::Allow;
use super::matrix::Axis;
use super::names::Names;
use super::problems::{Checked, Problems};
use super::project::{self, Project};
use super::requirement::check_device_words;
use super::schema::{self, Manifest, entries};
use super::value::{At, Many, Plain, items};
use crate::outcome::Reason;
use crate::problem::{Problem, Span};
use std::time::Duration;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Settings {
    pub timeout: Duration,
    pub requires: Vec<Requirement>,
    pub xfail: Vec<Xfail>,
    pub allow: Vec<Allow>,
    pub snapshot_per_device: bool,
    pub goal: Goal,
}

pub fn read(manifest: &Manifest, names: &Names, project: &Project, problems: &mut Problems) -> Settings {
    let own_timeout = manifest.timeout.as_ref().and_then(|text| problems.keep(timeout(text, names)));
    let requires = items(&manifest.requires).into_iter().map(|(word, span)| requirement(word, span, names));
    let xfails = items(&manifest.xfail).into_iter().map(|(table, span)| xfail(table, span, names));
    let per_device = names.optional_keyword(&manifest.snapshot, "snapshot", &[("shared", false), ("per-device", true)]);
    Settings {
        timeout: own_timeout.or(project.timeout).unwrap_or(DEFAULT_TIMEOUT),
        requires: problems.keep_all(requires),
        xfail: problems.keep_all(xfails),
        allow: problems
            .keep_all(items(&manifest.allow).into_iter().map(|(table, span)| Allow::read(table, span, names))),
        snapshot_per_device: problems.keep(per_device).flatten().unwrap_or(false),
        goal: manifest.kernel.as_ref().map_or(Goal::Outputs, |kernel| goal(kernel, names, problems)),
    }
}

fn timeout(text: &At<String>, names: &Names) -> Checked<Duration> {
    project::duration(&At { value: names.text_at(text)?.into(), span: text.span.clone() })
}

fn requirement(word: &str, span: &Span, names: &Names) -> Checked<Requirement> {
    Requirement::parse(&names.text(word, span)?).map_err(|message| Problem::new(span, message))
}

fn xfail(table: &schema::Xfail, span: &Span, names: &Names) -> Checked<Xfail> {
    let why = table.why.as_ref().filter(|why| !why.trim().is_empty());
    let why = why.ok_or_else(|| Problem::new(span, "an `xfail` needs a `why`"))?;
    let excusable = Reason::EXCUSABLE.map(|reason| (reason.name(), reason));
    let device = names.optional_text(&table.device)?;
    if let (Some(text), Some(key)) = (&device, &table.device) {
        check_device_words(text).map_err(|message| Problem::new(&key.span, message))?;
    }
    Ok(Xfail {
        why: names.text_at(why)?.into(),
        reason: names.optional_keyword(&table.reason, "reason", &excusable)?,
        device,
    })
}

fn goal(kernel: &schema::Kernel, names: &Names, problems: &mut Problems) -> Goal {
    let builds = [("succeeds", Goal::Builds), ("fails", Goal::FailsToBuild)];
    let build = problems.keep(names.optional_keyword(&kernel.build, "`build`", &builds));
    let launch = problems.keep(names.optional_keyword(&kernel.launch, "`launch`", &[("succeeds", Goal::Launches)]));
    build.flatten().or(launch.flatten()).unwrap_or(Goal::Outputs)
}

/// A case that only builds has no launch, and every other case has one.
pub fn launches_suit(goal: Goal, launches: &Option<At<Many<schema::Launch>>>, case_span: &Span) -> Checked<()> {
    match (goal, items(launches).first()) {
        (Goal::Builds | Goal::FailsToBuild, Some((_, span))) => {
            Err(Problem::new(span, "a case with `build` launches nothing"))
        }
        (Goal::Outputs | Goal::Launches, None) => {
            Err(Problem::new(case_span, "a case needs a [launch], or `build = \"succeeds\"` under [kernel]"))
        }
        _ => Ok(()),
    }
}

/// A snapshot would tie the manifest to the sizes that a range happens to stand for.
pub fn ranges_suit(manifest: &Manifest, snapshots: &[String]) -> Checked<()> {
    let range = entries(&manifest.matrix).find(|(_, axis)| matches!(axis.value, Axis::Table(_)));
    let Some(((_, range), output)) = range.zip(snapshots.first()) else { return Ok(()) };
    let message = format!("with a `range` no output is snapshot-tested; give `{output}` an `expect` or an `assert`");
    Err(Problem::new(&range.span, message))
}

pub fn bench(table: &Option<At<schema::Bench>>, names: &Names) -> Checked<Bench> {
    let Some(table) = table else { return Ok(Bench::default()) };
    Ok(Bench {
        bytes: amount_of_work(&table.bytes, names)?,
        flops: amount_of_work(&table.flops, names)?,
        items: amount_of_work(&table.items, names)?,
        subtract: names.optional_text(&table.subtract)?,
    })
}

fn amount_of_work(value: &Option<At<Plain>>, names: &Names) -> Checked<Option<f64>> {
    let Some(value) = value else { return Ok(None) };
    match names.number(value, &value.span)?.real() {
        amount if amount >= 0.0 && amount.is_finite() => Ok(Some(amount)),
        _ => Err(Problem::new(&value.span, "an amount of work is finite and not negative")),
    }
}
