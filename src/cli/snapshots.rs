//! `accept`, `reject`, `review` and `prune`: snapshot review that needs no cargo.

use super::Exit;
use crate::compare::{Mode, Rule, Tally, details};
use crate::data::shape;
use crate::manifest::project::{self, shown};
use crate::problem::counted;
use crate::report::{plain, print_error, print_line};
use crate::runner::{discover, ownership};
use crate::snapshot::{self, Snapshot};
use anyhow::{Context, Result, anyhow};
use console::{Term, style};
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Args {
    /// Manifests, folders, globs or pending files [default: the whole project]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
}

#[derive(clap::Args)]
pub struct PruneArgs {
    /// The project [default: the current one]
    project: Option<PathBuf>,
    /// Delete them
    #[arg(long)]
    delete: bool,
}

/// The snapshot files that one path on the command line means.
fn files_of(given: &Path) -> Result<Vec<PathBuf>> {
    let path = discover::absolute(given);
    if snapshot::owner_of(&path).is_some() {
        let is_accepted = path.extension().is_some_and(|extension| extension == "snap");
        return Ok(vec![if is_accepted { snapshot::pending_path(&path) } else { path }]);
    } else if path.join("snapshots").is_dir() {
        return Ok(snapshot::files_under(&path.join("snapshots"), usize::MAX).collect());
    }
    let is_snapshot_folder = path.is_dir() && path.ancestors().any(|folder| folder.ends_with("snapshots"));
    match discover::manifests(&[given.to_owned()]) {
        Ok(manifests) => {
            let folders =
                manifests.iter().map(|it| project::locate(it)).map(|(root, name)| snapshot::folder(&root, &name));
            Ok(folders.flat_map(|folder| snapshot::files_under(&folder, 1)).collect())
        }
        Err(_) if is_snapshot_folder => Ok(snapshot::files_under(&path, usize::MAX).collect()),
        Err(why) => Err(anyhow!(why)),
    }
}

fn pending(args: &Args) -> Result<Vec<PathBuf>> {
    let mut found = indexmap::IndexSet::new();
    if args.paths.is_empty() {
        found.extend(snapshot::files_under(&discover::current_project().join("snapshots"), usize::MAX));
    }
    for given in &args.paths {
        found.extend(files_of(given)?);
    }
    found.retain(|path| {
        path.extension().is_some_and(|extension| extension == "new") && path.exists() && snapshot::is_ours(path)
    });
    if found.is_empty() {
        print_line("no snapshot is pending");
    }
    Ok(found.into_iter().collect())
}

/// One that cannot be settled does not stop the others.
fn settle(path: &Path, accept: bool) -> Exit {
    let (done, verb) = if accept { (snapshot::accept(path), "accept") } else { (snapshot::remove(path), "reject") };
    match done {
        Ok(()) => {
            let settled = if accept { &path.with_extension("") } else { path };
            print_line(format!("{verb}ed {}", plain(&shown(settled))));
            Exit::Success
        }
        Err(error) => {
            print_error(format!("error: cannot {verb} {}: {error}", shown(path)));
            Exit::Invalid
        }
    }
}

pub fn settle_all(args: &Args, accept: bool) -> Result<Exit> {
    Ok(pending(args)?.iter().map(|path| settle(path, accept)).max_by_key(|&exit| exit as u8).unwrap_or(Exit::Success))
}

fn difference(old: &Snapshot, new: &Snapshot, name: &str) -> String {
    if (old.scalar, &old.shape) != (new.scalar, &new.shape) {
        return format!("it was {}, and is now {}\n{}", old.heading(), new.heading(), new.preview());
    }
    let under = |mode| {
        let rule = Rule { mode, ..Rule::default() };
        (Tally::of_bytes(&rule, new.scalar, &new.shape, &new.bytes, &old.bytes), rule)
    };
    let (tally, rule) =
        Some(under(Mode::Bounds)).filter(|(tally, _)| tally.misses > 0).unwrap_or_else(|| under(Mode::Bitwise));
    format!(
        "{} of {} values differ{}",
        tally.misses,
        shape::count(&new.shape),
        details(&tally, &rule, name, new.scalar, &new.shape)
    )
}

fn present(pending: &Path) -> String {
    let accepted = pending.with_extension("");
    let name = snapshot::owner_of(pending).and_then(|(stem, _)| stem.rsplit('@').next()).unwrap_or_default();
    match (snapshot::read(&accepted), snapshot::read(pending)) {
        (Ok(Some(old)), Ok(Some(new))) => format!("changed: {}", difference(&old, &new, name)),
        (Ok(None), Ok(Some(new))) => format!("new: {}\n{}", new.heading(), new.preview()),
        (Err(damage), Ok(Some(new))) => format!("the old snapshot {damage}\nnew: {}\n{}", new.heading(), new.preview()),
        (_, Err(damage)) => format!("the pending snapshot {damage}"),
        (_, Ok(None)) => "the pending snapshot has gone".into(),
    }
}

/// One key on a terminal, and otherwise the first letter of a line. The end of the input quits.
fn answer() -> Result<char> {
    if std::io::stdin().is_terminal() && Term::stdout().is_term() {
        return Term::stdout().read_char().context("cannot read the terminal");
    }
    Ok(std::io::stdin().lines().next().transpose()?.map_or('q', |line| line.trim().chars().next().unwrap_or(' ')))
}

pub fn review(args: &Args) -> Result<Exit> {
    let (all, mut exit) = (pending(args)?, Exit::Success);
    for (nth, path) in all.iter().enumerate() {
        print_line(style(format!("\n[{}/{}] {}", nth + 1, all.len(), plain(&shown(&path.with_extension(""))))).bold());
        let width = Term::stdout().size_checked().map_or(usize::MAX, |(_, columns)| columns.into());
        plain(&present(path)).lines().for_each(|line| {
            print_line(console::truncate_str(line, if line.starts_with('[') { width } else { usize::MAX }, "…"))
        });
        if let Some(file) = snapshot::changed_input(path) {
            print_line(format!("it is out of date, since {} has changed", plain(&shown(&file))));
        }
        let settled = loop {
            print_line(style("[a]ccept, [r]eject, [s]kip or [q]uit?").cyan());
            match answer()?.to_ascii_lowercase() {
                choice @ ('a' | 'r') => break settle(path, choice == 'a'),
                's' => break Exit::Success,
                'q' => return Ok(exit),
                _ => {}
            }
        };
        exit = if settled == Exit::Success { exit } else { settled };
    }
    Ok(exit)
}

pub fn prune(args: &PruneArgs) -> Result<Exit> {
    let root = args.project.as_deref().map_or_else(discover::current_project, discover::absolute);
    let (_, mut unowned) = ownership::snapshot_files(&root).map_err(|why| anyhow!(why))?;
    unowned.extend(snapshot::leftovers(&root.join("snapshots")));
    for path in &unowned {
        print_line(plain(&shown(path)));
        if args.delete {
            std::fs::remove_file(path).with_context(|| format!("cannot delete {}", shown(path)))?;
            // Only an empty folder can be removed.
            let _ = path
                .ancestors()
                .skip(1)
                .take_while(|it| *it != root.join("snapshots"))
                .try_for_each(std::fs::remove_dir);
        }
    }
    let files = counted(unowned.len(), "file");
    print_error(match args.delete {
        _ if unowned.is_empty() => "every snapshot belongs to a case".into(),
        true => format!("deleted {files}"),
        false => format!("{files} that no case owns; `--delete` deletes them"),
    });
    Ok(Exit::Success)
}
