//! `run --watch`: keeps the workers warm, and reruns only the cases that a saved file affects.

mod files;

use super::{Exit, run};
use crate::manifest::project::{CONFIG, locate};
use crate::outcome::{Outcome, Reason, Status};
use crate::report::{lost_output, print_error};
use crate::runner::{Plan, Runner, Selection, discover};
use crate::snapshot;
use anyhow::Result;
use files::{Folders, Stamps};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

/// What is known of one manifest.
#[derive(Default)]
struct Watched {
    /// The files that concern all its cases: itself, its project's defaults and its accepted snapshots.
    own_files: HashSet<PathBuf>,
    /// Every file that one of its cases has read since the manifest last changed.
    inputs: HashSet<PathBuf>,
    /// By id: the files that the case reads, or why it is invalid.
    cases: HashMap<String, Result<Vec<PathBuf>, String>>,
    /// By id: the latest outcomes.
    outcomes: BTreeMap<String, Vec<Outcome>>,
}

struct Watch<'a> {
    runner: &'a Runner,
    selection: Selection,
    manifests: BTreeMap<PathBuf, Watched>,
    stamps: Stamps,
    folders: Folders,
}

pub fn main(args: &run::Args, runner: &Runner, selection: &Selection, mut plan: Plan) -> Result<Exit> {
    let mut selection = selection.clone();
    if selection.paths.is_empty() {
        // While `cases` is being replaced, the nearest one may be another project's.
        selection.paths.push(discover::current_project().join("cases"));
    }
    let (stamps, folders) = (Stamps::default(), Folders::new());
    let mut watch = Watch { runner, selection, manifests: BTreeMap::new(), stamps, folders };
    watch.find_manifests();
    watch.learn(&plan);
    while lost_output().is_none() {
        if plan.len() > 0 {
            let outcomes = args.run(runner, &plan, None)?;
            let failed_now = outcomes.iter().filter(|outcome| outcome.is_bad()).count();
            watch.remember(outcomes);
            if args.reports().are_wanted() {
                args.reports().write(&watch.outcomes().cloned().collect::<Vec<_>>())?;
            }
            let others = match watch.outcomes().filter(|outcome| outcome.is_bad()).count().saturating_sub(failed_now) {
                0 => String::new(),
                count => format!(" ({count} more failed when last run)"),
            };
            print_error(format!("\nwatching for changes{others}; Ctrl-C ends"));
        }
        watch.folders.wait();
        plan = watch.affected();
    }
    Ok(Exit::Invalid)
}

fn manifest_of(outcome: &Outcome) -> PathBuf {
    discover::absolute(outcome.file.as_ref())
}

fn snapshot_folder(manifest: &Path) -> PathBuf {
    let (root, name) = locate(manifest);
    snapshot::folder(&root, &name)
}

/// Pending snapshots are our own doing, but an accepted one changes a verdict.
fn is_accepted_snapshot(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "snap")
}

impl Watched {
    fn has_invalid_case(&self) -> bool {
        self.cases.values().any(Result::is_err)
    }

    fn has_read(&self, id: &str, files: &HashSet<PathBuf>) -> bool {
        self.outcomes.get(id).into_iter().flatten().flat_map(|it| &it.files_read).any(|file| files.contains(file))
    }

    /// It did not build, or its Python function raised an exception, as it does for a missing module.
    fn may_lack_a_file(&self, id: &str) -> bool {
        self.outcomes.get(id).into_iter().flatten().any(|it| {
            (it.is_bad() && it.reason == Some(Reason::Build))
                || (it.status == Status::Invalid && !it.files_read.is_empty())
        })
    }
}

impl Watch<'_> {
    fn outcomes(&self) -> impl Iterator<Item = &Outcome> {
        self.manifests.values().flat_map(|watched| watched.outcomes.values().flatten())
    }

    fn remember(&mut self, outcomes: Vec<Outcome>) {
        let mut by_case = HashMap::<(PathBuf, String), Vec<Outcome>>::new();
        for outcome in outcomes {
            // Only a run shows what a Python function reads, and the headers of a source that a command makes.
            let watched = self.manifests.entry(manifest_of(&outcome)).or_default();
            let new_files: Vec<&PathBuf> =
                outcome.files_read.iter().filter(|&file| watched.inputs.insert(file.clone())).collect();
            new_files.into_iter().for_each(|file| self.follow(file));
            by_case.entry((manifest_of(&outcome), outcome.id.clone())).or_default().push(outcome);
        }
        for ((manifest, id), outcomes) in by_case {
            self.manifests.entry(manifest).or_default().outcomes.insert(id, outcomes);
        }
    }

    /// Forgets the manifests that have gone, and returns those that are new.
    fn find_manifests(&mut self) -> HashSet<PathBuf> {
        // One path that matches nothing for now must not hide the others.
        let of_path = |path| discover::manifests(std::slice::from_ref(path)).unwrap_or_default();
        let mut found: HashSet<PathBuf> = self.selection.paths.iter().flat_map(of_path).collect();
        self.manifests.retain(|path, _| found.contains(path));
        found.retain(|path| !self.manifests.contains_key(path));
        let mut roots = HashSet::new();
        for path in &found {
            let (root, snapshots) = (locate(path).0, snapshot_folder(path));
            self.folders.follow(&snapshots);
            let accepted = snapshot::files_under(&snapshots, 1).filter(|file| is_accepted_snapshot(file));
            let own_files: HashSet<PathBuf> = accepted.chain([path.clone(), root.join(CONFIG)]).collect();
            own_files.iter().for_each(|file| self.follow(file));
            self.manifests.insert(path.clone(), Watched { own_files, ..Watched::default() });
            roots.insert(root);
        }
        for root in roots {
            self.folders.follow(&root.join("kernels"));
        }
        found
    }

    fn follow(&mut self, file: &Path) {
        self.stamps.follow(file);
        if file.is_dir() {
            self.folders.follow(file);
        }
        // A link may be replaced in its own folder, or its target in another.
        for path in [file, &file.canonicalize().unwrap_or_default()] {
            path.parent().into_iter().for_each(|folder| self.folders.follow(folder));
        }
    }

    /// Notes what each case reads, before it runs, so that a save during the run is not missed.
    fn learn(&mut self, plan: &Plan) {
        let mut new_inputs = HashSet::new();
        for case in &plan.cases {
            let watched = self.manifests.entry(case.file.path.clone()).or_default();
            new_inputs.extend(case.inputs.iter().filter(|&input| watched.inputs.insert(input.clone())));
            watched.cases.insert(case.id.clone(), Ok(case.inputs.clone()));
            case.file.project.include.iter().for_each(|folder| self.folders.follow(folder));
        }
        new_inputs.into_iter().for_each(|input| self.follow(input));
        for outcome in &plan.invalid {
            let watched = self.manifests.entry(manifest_of(outcome)).or_default();
            watched.cases.insert(outcome.id.clone(), Err(outcome.message.clone()));
        }
    }

    /// Returns the manifests that have got a newly accepted snapshot.
    fn adopt_snapshots(&mut self, created: &[PathBuf]) -> Vec<PathBuf> {
        let mut by_folder = HashMap::<&Path, Vec<PathBuf>>::new();
        for file in created.iter().filter(|file| is_accepted_snapshot(file)) {
            self.stamps.follow(file);
            by_folder.entry(file.parent().unwrap_or(file)).or_default().push(file.clone());
        }
        let mut owners = Vec::new();
        for (path, watched) in self.manifests.iter_mut().filter(|_| !created.is_empty()) {
            if let Some(files) = by_folder.remove(snapshot_folder(path).as_path()) {
                watched.own_files.extend(files);
                owners.push(path.clone());
            }
        }
        owners
    }

    /// The cases to run again, in view of all that has changed since the last call.
    fn affected(&mut self) -> Plan {
        let (created, changed) = (self.folders.created(), self.stamps.changed());
        let mut wholly = self.find_manifests();
        wholly.extend(self.adopt_snapshots(&created));
        // A new file may be a header that was missing, or one that hides another. A new link may lead to such files.
        let may_be_header = |file: &PathBuf| {
            !changed.contains(file) && !discover::is_manifest(file) && snapshot::owner_of(file).is_none()
        };
        let has_new_file = created.iter().any(|file| (file.is_file() || file.is_symlink()) && may_be_header(file));

        let mut before = HashMap::new();
        for (path, watched) in &mut self.manifests {
            if !watched.own_files.is_disjoint(&changed) || wholly.contains(path) {
                // With nothing known of its cases, each of them counts as changed.
                *watched = Watched { own_files: std::mem::take(&mut watched.own_files), ..Watched::default() };
            } else if !has_new_file && !watched.has_invalid_case() && watched.inputs.is_disjoint(&changed) {
                continue;
            }
            before.insert(path.clone(), std::mem::take(&mut watched.cases));
        }
        let mut paths: Vec<PathBuf> = before.keys().filter(|path| path.exists()).cloned().collect();
        paths.sort();
        if paths.is_empty() {
            return Plan::default();
        }
        let Ok(mut plan) = self.runner.plan(&Selection { paths, ..self.selection.clone() }) else {
            // One has gone this instant. The next look finds the others as if they were new.
            self.manifests.retain(|path, _| !before.contains_key(path));
            return Plan::default();
        };
        self.learn(&plan);
        for Watched { cases, outcomes, .. } in self.manifests.values_mut() {
            outcomes.retain(|id, _| cases.contains_key(id));
        }

        let is_as_before = |path: &Path, id: &str| {
            before.get(path).and_then(|cases| cases.get(id)) == self.manifests[path].cases.get(id)
        };
        plan.invalid.retain(|outcome| !is_as_before(&manifest_of(outcome), &outcome.id));
        plan.cases.retain(|case| {
            !is_as_before(&case.file.path, &case.id)
                || case.inputs.iter().any(|input| changed.contains(input))
                || self.manifests[&case.file.path].has_read(&case.id, &changed)
                || (has_new_file && self.manifests[&case.file.path].may_lack_a_file(&case.id))
        });
        plan
    }
}
