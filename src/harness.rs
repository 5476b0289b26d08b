//! Makes each case a test under `cargo test`, nextest and `cargo insta`.

use crate::library::failures;
use crate::outcome::{Outcome, Status};
use crate::runner::{Plan, Runner, Selection, Settings, ownership};
use libtest_mimic::{Arguments, Completion, Failed, Trial};
use std::collections::{HashMap, HashSet};
use std::env;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc::{Receiver, Sender, channel};

/// The name of the test that fails when there is nothing to run.
const NOTHING_RUNS: &str = "kerncase::some_case_runs";

/// The `main` of a test target with `harness = false`: each case under the package's `cases` is one test.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     kerncase::harness()
/// }
/// ```
///
/// `KERNCASE_DEVICE` chooses the device as `--device` does.
pub fn harness() -> ExitCode {
    let args = Arguments::from_args();
    let root = env::var_os("CARGO_MANIFEST_DIR").map_or_else(crate::runner::discover::current_project, PathBuf::from);
    let mut settings = Settings { device: env::var("KERNCASE_DEVICE").ok(), ..Settings::default() };
    settings.jobs = args.test_threads.filter(|&threads| threads > 0);

    let runner = Runner::default();
    let (mut plan, mut nothing_runs) = match runner.plan(&selection(&args, &root.join("cases"))) {
        Ok(plan) => (plan, None),
        Err(why) => (Plan::default(), Some(why.to_string())),
    };
    let whole = runner.assign(&plan, &settings);
    let running: HashSet<&str> = whole.running().map(|case| case.id.as_str()).collect();
    let mut skips = HashMap::new();
    for outcome in whole.settled.iter().filter(|it| it.status == Status::Skip && !running.contains(it.id.as_str())) {
        skips.insert(outcome.id.clone(), outcome.message.clone());
    }
    if running.is_empty() && !skips.is_empty() {
        let reasons: std::collections::BTreeSet<&str> = skips.values().map(String::as_str).collect();
        nothing_runs = Some(format!("every case is skipped: {}", Vec::from_iter(reasons).join("; ")));
    }
    // Under nextest a skip must be known from the list. Elsewhere a test that ignores itself can give its reason.
    let is_nextest = env::var_os("NEXTEST").is_some();
    let ids = plan.cases.iter().map(|case| &case.id).chain(plan.invalid.iter().map(|outcome| &outcome.id));
    let mut senders: HashMap<String, Sender<Outcome>> = HashMap::new();
    let mut trials = Vec::new();
    for id in ids {
        let (sender, receiver) = channel();
        let trial = Trial::ignorable_test(id, move || judge(&receiver, is_nextest));
        let trial = trial.with_ignored_flag(skips.contains_key(id) && (args.list || args.ignored || is_nextest));
        if !args.is_filtered_out(&trial) && !args.is_ignored(&trial) && !args.list {
            senders.insert(id.clone(), sender);
        }
        trials.push(trial);
    }
    trials.extend(nothing_runs.map(|why| Trial::test(NOTHING_RUNS, || Err(why.into()))));

    plan.retain(|id| senders.contains_key(id));
    let assignment = runner.assign(&plan, &settings);
    let mut awaited = HashMap::<&str, usize>::new();
    let ids = assignment.running().map(|case| &case.id).chain(assignment.settled.iter().map(|outcome| &outcome.id));
    ids.for_each(|id| *awaited.entry(id).or_default() += 1);
    let ended = std::thread::scope(|scope| {
        // The cases run as they would from the command line, and each test only waits for its own.
        scope.spawn(|| {
            let (mut senders, mut awaited) = (senders, awaited);
            runner.run(&assignment, &settings, &mut |outcome| {
                let id = outcome.id.clone();
                let _ = senders[&id].send(outcome);
                if awaited.get_mut(id.as_str()).is_some_and(|left| std::mem::replace(left, *left - 1) == 1) {
                    senders.remove(&id);
                }
            });
        });
        libtest_mimic::run(&Arguments { test_threads: Some(1), ..args.clone() }, trials).exit_code()
    });
    ownership::keep_snapshots([root.as_path()].into_iter());
    ended
}

/// nextest starts a process for each test, so for one exact name only the manifests that could hold it are read.
fn selection(args: &Arguments, cases: &Path) -> Selection {
    let id = args.filter.as_ref().filter(|id| args.exact && !args.list && *id != NOTHING_RUNS);
    let names = id.iter().flat_map(|id| id.match_indices(['/', '[']).map(|(at, _)| &id[..at]).chain([id.as_str()]));
    let paths: Vec<PathBuf> =
        names.map(|name| cases.join(format!("{name}.toml"))).filter(|path| path.is_file()).collect();
    match id {
        Some(id) if !paths.is_empty() => Selection { paths, ids: Some([id.clone()].into()), ..Selection::default() },
        _ => Selection { paths: vec![cases.to_owned()], ..Selection::default() },
    }
}

fn judge(receiver: &Receiver<Outcome>, is_nextest: bool) -> Result<Completion, Failed> {
    let outcomes: Vec<Outcome> = receiver.iter().collect();
    outcomes.iter().flat_map(|outcome| &outcome.warnings).for_each(|warning| eprintln!("warning: {warning}"));
    if let Some(message) = failures(&outcomes) {
        return Err(message.into());
    }
    match outcomes.iter().find(|outcome| outcome.status != Status::Skip).or(outcomes.first()) {
        None => Err("the case was never run".into()),
        // nextest would count it as passed.
        Some(skip) if skip.status == Status::Skip && is_nextest => {
            Err(format!("it is skipped: {}", skip.message).into())
        }
        Some(skip) if skip.status == Status::Skip => Ok(Completion::ignored_with(&skip.message)),
        Some(_) => Ok(Completion::Completed),
    }
}
