//! `run --watch`: keeps the workers warm, and reruns only the cases that a saved file affects.

use super::{Exit, run};
use crate::manifest::project::{CONFIG, locate};
use crate::outcome::{Outcome, Reason, Status};
use crate::runner::{Plan, Runner, Selection, discover};
use crate::snapshot;
use anyhow::{Context, Result};
use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{Event, EventKind, RecursiveMode, Watcher};
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

/// One save is several events, and an editor may save several files.
const SETTLING: Duration = Duration::from_millis(10);

/// What is known of one manifest.
#[derive(Default)]
struct Watched {
    inputs: HashSet<PathBuf>,
    /// It is invalid or does not build, which a file that does not exist yet may mend.
    lacks_something: bool,
}

fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

pub fn main(args: &run::Args, runner: &Runner, selection: &Selection, mut plan: Plan) -> Result<Exit> {
    let (sender, events) = channel();
    let mut watcher = notify::recommended_watcher(sender).context("cannot watch files")?;
    let mut manifests = HashMap::<PathBuf, Watched>::new();
    let (mut folders, mut failing) = (HashSet::new(), HashSet::<String>::new());
    loop {
        learn(&mut manifests, &plan);
        watch_folders(&mut watcher, &mut folders, &manifests)?;
        if plan.len() > 0 {
            let outcomes = args.run(runner, &plan, None)?;
            note_faults(&mut manifests, &outcomes);
            outcomes.iter().for_each(|outcome| _ = failing.remove(&outcome.id));
            let others = if failing.is_empty() {
                String::new()
            } else {
                format!(" ({} more failed when last run)", failing.len())
            };
            failing.extend(
                outcomes.into_iter().filter(|outcome| outcome.status == Status::Fail).map(|outcome| outcome.id),
            );
            // The run may have made `snapshots`.
            watch_folders(&mut watcher, &mut folders, &manifests)?;
            eprintln!("\nwatching for changes{others}; Ctrl-C ends");
        }
        plan = affected(runner, selection, &mut manifests, &changes(&events)?);
    }
}

/// Folders and not files, since an editor saves by replacing the file. `watched` has each with whether it goes deep.
fn watch_folders(
    watcher: &mut impl Watcher,
    watched: &mut HashSet<(PathBuf, bool)>,
    manifests: &HashMap<PathBuf, Watched>,
) -> Result<()> {
    let roots: HashSet<PathBuf> = manifests.keys().map(|path| locate(path).0).collect();
    let inputs: HashSet<&Path> =
        manifests.values().flat_map(|it| &it.inputs).filter_map(|input| input.parent()).collect();
    let deep =
        roots.iter().flat_map(|root| ["cases", "kernels", "snapshots"].map(|name| (real(&root.join(name)), true)));
    for (folder, is_deep) in
        deep.chain(roots.iter().map(PathBuf::as_path).chain(inputs).map(|folder| (real(folder), false)))
    {
        let is_covered = folder.ancestors().any(|above| watched.contains(&(above.to_owned(), true)));
        if folder.is_dir() && !is_covered && watched.insert((folder.clone(), is_deep)) {
            let mode = if is_deep { RecursiveMode::Recursive } else { RecursiveMode::NonRecursive };
            watcher.watch(&folder, mode).with_context(|| format!("cannot watch {}", folder.display()))?;
        }
    }
    Ok(())
}

fn learn(manifests: &mut HashMap<PathBuf, Watched>, plan: &Plan) {
    for case in &plan.cases {
        manifests.entry(case.file.path.clone()).or_default().inputs.extend(case.inputs.iter().cloned());
    }
    note_faults(manifests, &plan.invalid);
}

fn note_faults(manifests: &mut HashMap<PathBuf, Watched>, outcomes: &[Outcome]) {
    for outcome in
        outcomes.iter().filter(|it| it.status == Status::Invalid || (it.is_bad() && it.reason == Some(Reason::Build)))
    {
        manifests.entry(discover::absolute(outcome.file.as_ref())).or_default().lacks_something = true;
    }
}

/// Waits for a save, and returns every file that it touched.
fn changes(events: &Receiver<notify::Result<Event>>) -> Result<HashSet<PathBuf>> {
    let mut changed = HashSet::new();
    loop {
        let event = if changed.is_empty() { Some(events.recv()?) } else { events.recv_timeout(SETTLING).ok() };
        let Some(event) = event.transpose()? else { return Ok(changed) };
        let is_saved = matches!(
            event.kind,
            EventKind::Access(AccessKind::Close(AccessMode::Write))
                | EventKind::Modify(ModifyKind::Name(_))
                | EventKind::Remove(_)
        );
        if is_saved || event.kind == EventKind::Create(notify::event::CreateKind::Folder) {
            changed.extend(event.paths);
        }
    }
}

fn affected(
    runner: &Runner,
    selection: &Selection,
    manifests: &mut HashMap<PathBuf, Watched>,
    changed: &HashSet<PathBuf>,
) -> Plan {
    let is_config = changed.iter().any(|path| path.ends_with(CONFIG));
    // Pending snapshots are our own doing, but an accepted one changes a verdict.
    let snapshots: HashSet<&Path> = changed
        .iter()
        .filter(|it| it.extension().is_some_and(|it| it == "snap"))
        .filter_map(|it| it.parent())
        .collect();
    let may_be_input = |path: &PathBuf| {
        let is_report = path
            .extension()
            .is_none_or(|it| ["html", "xml", "toml", "json", "log", "swp"].iter().any(|known| it == *known));
        path.is_file() && !is_report && snapshot::owner_of(path).is_none()
    };
    let is_known_input = |path: &PathBuf| manifests.values().any(|watched| watched.inputs.contains(path));
    // A header that has gone is no longer among a case's inputs.
    let has_gone = changed.iter().any(|path| !path.exists() && is_known_input(path));
    let has_new_file = changed.iter().any(|path| may_be_input(path) && !is_known_input(path));
    let has_new_manifest =
        changed.iter().any(|path| path.is_dir() || (discover::is_manifest(path) && !manifests.contains_key(path)));
    let known: Vec<PathBuf> = match has_new_manifest {
        true => discover::manifests(&selection.paths).unwrap_or_default(),
        false => manifests.keys().cloned().collect(),
    };
    let wholly = |path: &PathBuf| {
        let (root, name) = locate(path);
        let has_snapshot = !snapshots.is_empty() && snapshots.contains(real(&snapshot::folder(&root, &name)).as_path());
        let is_saved = changed.iter().any(|it| it.file_name() == path.file_name() && real(it) == real(path));
        is_config
            || is_saved
            || has_snapshot
            || manifests.get(path).is_none_or(|watched| watched.lacks_something && has_new_file)
    };
    let (whole, others): (Vec<PathBuf>, Vec<PathBuf>) = known.into_iter().partition(wholly);
    let partly = others.into_iter().filter(|path| !manifests[path].inputs.is_disjoint(changed));
    let mut paths: Vec<PathBuf> = whole.iter().cloned().chain(partly).collect();
    paths.iter().for_each(|path| drop(manifests.insert(path.clone(), Watched::default())));
    paths.retain(|path| path.exists());
    paths.sort();
    if paths.is_empty() {
        return Plan::default();
    }
    let mut plan = runner.plan(&Selection { paths, ..selection.clone() }).unwrap_or_default();
    learn(manifests, &plan);
    let whole: HashSet<PathBuf> = whole.into_iter().collect();
    plan.cases.retain(|case| {
        has_gone || whole.contains(&case.file.path) || case.inputs.iter().any(|input| changed.contains(input))
    });
    plan
}
