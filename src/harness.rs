//! Makes each case a test under `cargo test`, nextest and `cargo insta`.

use crate::library::{denied_by_environment, failures};
use crate::outcome::{Outcome, Status};
use crate::report::print_error;
use crate::runner::{Assignment, Order, Plan, Runner, Selection, Settings, discover, ownership, possible_files};
use clap::{ArgAction, CommandFactory, FromArgMatches};
use libtest_mimic::{Arguments, Completion, Failed, Trial};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::env;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc::{Sender, channel};

/// The name of the test that fails when there is nothing to run.
const NOTHING_RUNS: &str = "kerncase::some_case_runs";
/// libtest-mimic knows only one filter. So we filter, and give it a test of this name to count for each that we drop.
const FILTERED_OUT: &str = "\0";

/// The `main` of a test target with `harness = false`: each case under the package's `cases` is one test.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     kerncase::harness()
/// }
/// ```
///
/// `KERNCASE_DEVICE` chooses the device as `--device` does, and `KERNCASE_DENY` stands for `--deny`.
pub fn harness() -> ExitCode {
    let (mut args, filters) = parse_arguments();
    let deny = match denied_by_environment() {
        Ok(deny) => deny,
        Err(why) => {
            print_error(format!("error: {why}"));
            return ExitCode::FAILURE;
        }
    };
    let root = env::var_os("CARGO_MANIFEST_DIR").map_or_else(discover::current_project, PathBuf::from);
    let jobs = args.test_threads.filter(|&threads| threads > 0);
    let run = env::var("NEXTEST_RUN_ID").ok().map(|id| xxhash_rust::xxh3::xxh3_64(id.as_bytes()));
    let settings = Settings { device: env::var("KERNCASE_DEVICE").ok(), jobs, deny, run, ..Settings::default() };

    let selection = selection(&args, &filters, &root.join("cases"));
    let is_nextest = env::var_os("NEXTEST").is_some();
    let ended = match &selection.ids {
        Some(_) if is_nextest && !args.ignored => run_one(&args, &filters.texts[0], Order { selection, settings }),
        _ => {
            args.skip.push(FILTERED_OUT.into());
            run_all(args, &filters, &selection, &settings, is_nextest)
        }
    };
    ownership::keep_snapshots([root.as_path()].into_iter());
    ended
}

/// nextest has the list of tests already, and asks for one.
fn run_one(args: &Arguments, id: &str, order: Order) -> ExitCode {
    let trial = Trial::ignorable_test(id, move || judge(&order.run()?.outcomes, true));
    libtest_mimic::run(&Arguments { test_threads: Some(1), ..args.clone() }, vec![trial]).exit_code()
}

fn run_all(
    args: Arguments,
    filters: &Filters,
    selection: &Selection,
    settings: &Settings,
    is_nextest: bool,
) -> ExitCode {
    let runner = Runner::default();
    let loaded = runner.plan(selection);
    let load_error = loaded.as_ref().err().map(ToString::to_string);
    let mut plan = loaded.unwrap_or_default();
    let skips = wholly_skipped(&runner.assign(&plan, settings));
    let nothing_runs = load_error.or_else(|| why_nothing_runs(&plan, &skips));

    // Under nextest a skip must be known from the list. Elsewhere a test that ignores itself can give its reason.
    let lists_skips = args.list || args.ignored || is_nextest;
    let filtered_out = || Trial::test(FILTERED_OUT, || Ok(()));
    let valid = plan.cases.iter().map(|case| (&case.id, filters.take(&case.id)));
    let invalid = plan.invalid.iter().map(|outcome| (&outcome.id, filters.take_invalid(outcome)));
    let (mut trials, mut senders) = (Vec::new(), HashMap::new());
    for (id, is_taken) in valid.chain(invalid) {
        let (sender, receiver) = channel();
        let trial = Trial::ignorable_test(id, move || judge(&Vec::from_iter(receiver), is_nextest));
        let trial =
            if is_taken { trial.with_ignored_flag(lists_skips && skips.contains_key(id)) } else { filtered_out() };
        if !args.is_filtered_out(&trial) && !args.is_ignored(&trial) && !args.list {
            senders.insert(id.clone(), sender);
        }
        trials.push(trial);
    }
    if let Some(why) = nothing_runs {
        trials.push(if filters.take(NOTHING_RUNS) {
            Trial::test(NOTHING_RUNS, || Err(why.into()))
        } else {
            filtered_out()
        });
    }

    plan.retain(|id| senders.contains_key(id));
    std::thread::scope(|scope| {
        // The cases run as they would from the command line, and each test only waits for its own.
        scope.spawn(|| run_cases(&runner, &plan, settings, senders));
        libtest_mimic::run(&Arguments { test_threads: Some(1), ..args }, trials).exit_code()
    })
}

/// The names on the command line, of which a test must match one.
struct Filters {
    texts: Vec<String>,
    exact: bool,
}

impl Filters {
    fn take(&self, name: &str) -> bool {
        let matches = |text: &String| if self.exact { name == text } else { name.contains(text) };
        self.texts.is_empty() || self.texts.iter().any(matches)
    }

    /// A manifest that is invalid as a whole is one test, which stands for any case that it might hold.
    fn take_invalid(&self, outcome: &Outcome) -> bool {
        let path = discover::absolute(outcome.file.as_ref());
        let selection = match self.exact {
            true => Selection { ids: Some(self.texts.iter().cloned().collect()), ..Selection::default() },
            false => Selection { filters: self.texts.clone(), ..Selection::default() },
        };
        let is_whole_file = crate::manifest::project::locate(&path).1 == outcome.id;
        self.take(&outcome.id) || (is_whole_file && selection.might_take_from(&outcome.id, &path))
    }
}

/// Adds what libtest takes and libtest-mimic does not: `--no-capture`, and several filters.
fn parse_arguments() -> (Arguments, Filters) {
    let command = Arguments::command().mut_args(|arg| match arg.get_id().as_str() {
        "nocapture" => arg.alias("no-capture"),
        "filter" => arg.action(ArgAction::Append),
        _ => arg,
    });
    let mut matches = command.args_override_self(true).get_matches();
    let texts = matches.remove_many("filter").into_iter().flatten().collect();
    let args = Arguments::from_arg_matches_mut(&mut matches).unwrap_or_else(|error| error.exit());
    let filters = Filters { texts, exact: args.exact };
    (args, filters)
}

/// nextest starts a process for each test, so for one exact name only the manifests that could hold it are read.
fn selection(args: &Arguments, filters: &Filters, cases: &Path) -> Selection {
    if let ([id], true) = (&filters.texts[..], filters.exact && !args.list) {
        let files = possible_files(id).map(|name| cases.join(format!("{name}.toml")));
        let paths: Vec<PathBuf> = files.filter(|path| path.is_file()).collect();
        if !paths.is_empty() {
            return Selection { paths, ids: Some([id.clone()].into()), ..Selection::default() };
        }
    }
    Selection { paths: vec![cases.to_owned()], ..Selection::default() }
}

/// By id, the reasons of each case that is skipped on every device.
fn wholly_skipped(assignment: &Assignment) -> HashMap<String, String> {
    let (skips, others): (Vec<_>, Vec<_>) = assignment.settled.iter().partition(|it| it.status == Status::Skip);
    let judged: HashSet<&String> =
        assignment.running().map(|it| &it.id).chain(others.iter().map(|it| &it.id)).collect();
    let reasons = |skip: &Outcome| {
        let untold = skip.not_run.values().filter(|why| !skip.message.contains(*why));
        untold.fold(skip.message.clone(), |told, why| format!("{told}; {why}"))
    };
    skips.into_iter().filter(|skip| !judged.contains(&skip.id)).map(|it| (it.id.clone(), reasons(it))).collect()
}

fn why_nothing_runs(plan: &Plan, skips: &HashMap<String, String>) -> Option<String> {
    let reasons: BTreeSet<&str> = skips.values().map(String::as_str).collect();
    let is_all = !skips.is_empty() && skips.len() == plan.cases.len();
    is_all.then(|| format!("every case is skipped: {}", Vec::from_iter(reasons).join("; ")))
}

/// Sends each outcome to its test, and closes the test's channel after its last.
fn run_cases(runner: &Runner, plan: &Plan, settings: &Settings, mut senders: HashMap<String, Sender<Outcome>>) {
    let assignment = runner.assign(plan, settings);
    let mut awaited = HashMap::<&str, usize>::new();
    for id in assignment.running().map(|case| &case.id).chain(assignment.settled.iter().map(|outcome| &outcome.id)) {
        *awaited.entry(id).or_default() += 1;
    }
    runner.run(&assignment, settings, &mut |outcome| {
        let id = outcome.id.clone();
        let _ = senders[&id].send(outcome);
        let left = awaited.get_mut(id.as_str()).expect("each outcome is of an assigned case");
        *left -= 1;
        if *left == 0 {
            senders.remove(&id);
        }
    });
}

fn judge(outcomes: &[Outcome], is_nextest: bool) -> Result<Completion, Failed> {
    for warning in outcomes.iter().flat_map(|outcome| &outcome.warnings) {
        print_error(format!("warning: {warning}"));
    }
    if let Some(message) = failures(outcomes) {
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
