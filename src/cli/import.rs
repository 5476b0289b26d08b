//! `kerncase import`.

use super::Exit;
use crate::capture::import::{Added, Imported, Options, import};
use crate::capture::replay::{Replayer, Verdict};
use crate::capture::{BulletOptions, CodeOptions, Project, search};
use crate::manifest::schema::{Buffer, Tolerance};
use crate::manifest::value::{Form, Plain};
use crate::outcome::Checked;
use crate::report::{plain, print_error, print_line};
use anyhow::{Context, Result, anyhow};
use indexmap::{IndexMap, IndexSet};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Args {
    /// Captures, or folders with captures in them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The project that gets the cases
    #[arg(long, value_name = "PROJECT", default_value = ".")]
    into: PathBuf,
    /// The source or module to run, in place of the captured one
    #[arg(long, value_name = "SOURCE")]
    kernel: Option<PathBuf>,
    /// The kernel's name, where the capture lacks it or it has changed
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,
    /// A folder with headers that the source includes
    #[arg(long, short = 'I', value_name = "DIR")]
    include: Vec<PathBuf>,
    /// For every floating-point output, as in a manifest: '{ ulp = 4 }'
    #[arg(long, value_parser = tolerance)]
    tolerance: Option<Form<Tolerance>>,
    /// Bullet: a second dump, taken after the launch [default: NAME.after.bin beside NAME.bin]
    #[arg(long, value_name = "DUMP")]
    after: Option<PathBuf>,
    /// Bullet: the work-item count, for a dump that has none
    #[arg(long, value_name = "N")]
    work_items: Option<u64>,
    /// Write a capture's manifest again, discarding edits to it
    #[arg(long)]
    force: bool,
    /// Replay on the device whose name contains this text
    #[arg(long, value_name = "TEXT", env = "KERNCASE_DEVICE")]
    device: Option<String>,
    /// Run nothing on a device
    #[arg(long)]
    no_replay: bool,
}

fn tolerance(text: &str) -> Result<Form<Tolerance>, String> {
    if !text.trim_start().starts_with('{') {
        return Ok(Form::Plain(Plain::Text(text.to_owned())));
    }
    let buffer: Buffer = toml::from_str(&format!("tolerance = {text}")).map_err(|error| error.message().to_owned())?;
    buffer.tolerance.map(|tolerance| tolerance.value).ok_or("this is no tolerance".into())
}

pub fn main(args: Args) -> Result<Exit> {
    let real = |path: &PathBuf| path.canonicalize().with_context(|| path.display().to_string());
    args.kernel.iter().chain(&args.after).try_for_each(|path| real(path).map(drop))?;
    let mut project = Project::open(&args.into)?;
    let config = crate::manifest::project::Project::load(&project.root);
    let config = config.map_err(|error| anyhow!("{}", error.trim_start_matches("error: ")))?;
    let include = args.include.iter().chain(&config.include).map(real).collect::<Result<_>>()?;
    let options = Options {
        code: CodeOptions { kernel: args.kernel, entry: args.entry, include, ..CodeOptions::default() },
        bullet: BulletOptions { after: args.after, work_items: args.work_items },
        tolerance: args.tolerance,
        force: args.force,
        replayer: (!args.no_replay).then(|| Replayer::new(args.device.or(config.device))),
    };
    let mut found: Vec<_> = args.paths.iter().flat_map(|path| search::find(path)).collect();
    search::pair_dumps(&mut found, &options.bullet)?;
    let root = project.root.clone();
    let into = args.into.strip_prefix(".").unwrap_or(&args.into);
    let shown = |manifest: &Path| into.join(manifest.strip_prefix(&root).unwrap_or(manifest)).display().to_string();

    let (mut added, mut already, mut skipped, mut refused) = (Vec::new(), 0, 0, 0);
    for search::Found { path, folders, format } in found {
        let source = printable(&path.display().to_string());
        match format.and_then(|format| import(&path, &folders, format, &mut project, &options)) {
            Ok(Imported::Added(case)) => {
                print_line(format_args!("added {} from {source}", shown(&case.manifest)));
                case.notes.iter().for_each(|note| print_line(format_args!("  note: {}", printable(note))));
                added.push(case);
            }
            Ok(Imported::Already(manifest)) => {
                print_line(format_args!("kept {}: {source} is imported already", shown(&manifest)));
                already += 1;
            }
            Ok(Imported::Skipped(why)) => {
                print_line(format_args!("skipped {source}: {why}"));
                skipped += 1;
            }
            Err(error) => {
                print_error(format!("error: {source}: {}", printable(&format!("{error:#}"))));
                refused += 1;
            }
        }
    }
    let differing = report_replays(options.replayer.as_ref(), &added, &shown)?;
    let counts =
        [(already, "imported already"), (skipped, "skipped"), (refused, "refused"), (differing, "not reproduced")];
    let others = counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}"));
    print_line(format_args!("{} added{}", added.len(), others.collect::<String>()));
    Ok(match () {
        () if refused > 0 => Exit::Invalid,
        () if differing > 0 => Exit::Failed,
        () if added.len() + already == 0 => Exit::NothingRan,
        () => Exit::Success,
    })
}

/// A name from a capture must not steer the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// Returns how many cases do not do what their captures did.
fn report_replays(replayer: Option<&Replayer>, added: &[Added], shown: &dyn Fn(&Path) -> String) -> Result<usize> {
    let launched: Vec<&Added> = added.iter().filter(|case| case.recorded.is_some()).collect();
    let manifests: Vec<_> = added.iter().filter_map(|case| Some((case.manifest.as_path(), case.recorded?))).collect();
    let verdicts = replayer.map_or(Ok(Vec::new()), |replayer| replayer.judge(&manifests))?;
    for ((manifest, _), verdict) in manifests.iter().zip(&verdicts) {
        print_line(format_args!("{}: {}", shown(manifest), plain(&verdict.text).trim_end().replace('\n', "\n  ")));
    }
    if !launched.is_empty() {
        print_table(&launched, &verdicts);
    }
    Ok(verdicts.iter().filter(|verdict| verdict.differs).count())
}

fn checker_cell(case: &Added, verdict: Option<&Verdict>) -> String {
    let found = case.allowed.iter().chain(verdict.into_iter().flat_map(|verdict| &verdict.found));
    let names = Vec::from_iter(found.map(|reason| reason.name()).collect::<IndexSet<_>>());
    match verdict.and_then(|verdict| verdict.checked) {
        _ if !names.is_empty() => names.join(", "),
        Some(Checked::All) => "nothing".into(),
        Some(Checked::Part) => "nothing in a sample".into(),
        _ => "not run".into(),
    }
}

/// There are no `verdicts` without replay.
fn print_table(cases: &[&Added], verdicts: &[Verdict]) {
    const LONGEST_KERNEL: usize = 44;
    let mut rows = vec![["kernel", "buffers", "size", "reproduces", "checker"].map(str::to_owned)];
    for (nth, case) in cases.iter().enumerate() {
        let mut counts: IndexMap<&str, usize> = IndexMap::new();
        case.buffers.iter().for_each(|name| *counts.entry(name).or_default() += 1);
        let buffers: Vec<String> = counts.iter().map(|(name, count)| format!("{count} {name}")).collect();
        rows.push([
            console::truncate_str(&printable(&case.kernel), LONGEST_KERNEL, "…").into_owned(),
            buffers.join(", "),
            bytesize::ByteSize(case.stored_bytes).to_string(),
            verdicts.get(nth).map_or("not replayed", |verdict| verdict.reproduces).to_owned(),
            checker_cell(case, verdicts.get(nth)),
        ]);
    }
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows[0].len()).map(width).collect();
    print_line("");
    for row in &rows {
        let cells: Vec<String> = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        print_line(cells.join("  ").trim_end());
    }
}
