//! `check`, `list` and `devices`: the commands that run no kernel.

use super::Exit;
use super::select::{Architecture, Select};
use crate::compile::{clang, cuda};
use crate::data::Api;
use crate::manifest::case::Compiler;
use crate::problem::counted;
use crate::report::{Format, Human, Summary, json_line, plain, print_error, print_line};
use crate::runner::{Plan, Planned, Runner, Selection, Settings};
use console::style;
use serde_json::json;
use std::path::Path;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    select: Select,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(clap::Args)]
pub struct CheckArgs {
    #[command(flatten)]
    common: Args,
    /// Also compile every kernel, find each entry and check its arguments. CUDA needs no GPU for this
    #[arg(long, help_heading = "Options")]
    build: bool,
    #[command(flatten)]
    architecture: Architecture,
}

#[derive(clap::Args)]
pub struct DevicesArgs {
    /// Only this API's
    #[arg(long, ignore_case = true)]
    api: Option<Api>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

/// Loads the cases, has `show` print the valid ones, and prints the invalid ones.
fn load(args: &Args, validate: bool, show: impl Fn(&Plan)) -> Exit {
    let plan = match args.select.plan(&Selection { validate, ..args.select.selection() }, None) {
        Ok(plan) => plan,
        Err(exit) => return exit,
    };
    match args.format {
        Format::Human => Human::new(0).failures(&plan.invalid, &|_| None),
        Format::Json => plan.invalid.iter().for_each(|outcome| print_line(json_line(outcome))),
    }
    show(&plan);
    if plan.invalid.is_empty() { Exit::Success } else { Exit::Invalid }
}

pub fn check(CheckArgs { common: args, build, architecture }: &CheckArgs) -> Exit {
    if *build {
        return check_builds(args, architecture.number);
    }
    load(args, true, |plan| {
        if args.format == Format::Human {
            print_line(format!("{} valid, {} invalid", counted(plan.cases.len(), "case"), plan.invalid.len()));
        }
    })
}

fn check_builds(args: &Args, architecture: Option<u32>) -> Exit {
    let plan = match args.select.plan(&Selection { validate: true, ..args.select.selection() }, None) {
        Ok(plan) => plan,
        Err(exit) => return exit,
    };
    let mut settings = Settings { architecture, device: std::env::var("KERNCASE_DEVICE").ok(), ..Settings::default() };
    settings.options.only_build = true;
    let runner = Runner::default();
    let assignment = runner.assign(&plan, &settings);
    let mut human = Human::new(assignment.len());
    human.quiet = true;
    let mut outcomes = Vec::new();
    runner.run(&assignment, &settings, &mut |outcome| {
        match args.format {
            Format::Human => human.outcome(&outcome),
            Format::Json => print_line(json_line(&outcome)),
        }
        outcomes.push(outcome);
    });
    let summary = Summary::of(&outcomes);
    if args.format == Format::Human {
        human.failures(&outcomes, &|_| None);
        human.summary(&summary, &["the kernels were built and their arguments checked; nothing was launched".into()]);
    }
    summary.exit()
}

pub fn list(args: &Args) -> Exit {
    let line = |case: &Planned| {
        let Planned { id, description, tags, .. } = case;
        let apis: Vec<String> = case.builds.iter().map(|build| build.api.to_string()).collect();
        if args.format == Format::Json {
            return json_line(
                &json!({ "file": case.file.shown, "id": id, "apis": apis, "tags": tags, "description": description }),
            );
        }
        let tags: String = tags.iter().map(|tag| format!(" #{tag}")).collect();
        let details = format!("({}){tags}  {}", apis.join(", "), description.lines().next().unwrap_or_default());
        format!("{}  {}", plain(id), style(plain(details.trim_end())).dim())
    };
    load(args, false, |plan| {
        plan.cases.chunks(1000).for_each(|some| print_line(some.iter().map(line).collect::<Vec<_>>().join("\n")))
    })
}

pub fn devices(args: &DevicesArgs) -> Exit {
    let runner = Runner::default();
    let apis = || Api::ALL.into_iter().filter(|&api| args.api.is_none_or(|wanted| wanted == api));
    apis().for_each(|api| runner.warm(api));
    for api in apis() {
        match (runner.devices(api), args.format) {
            (Err(why), Format::Human) => print_line(format!("{api}: {why}")),
            (Err(why), Format::Json) => print_error(format!("{api}: {why}")),
            (Ok(devices), _) => devices.iter().for_each(|device| print_line(describe(device, args.format))),
        }
    }
    if args.format == Format::Human {
        print_line("");
        apis().flat_map(tools).for_each(|(purpose, state)| print_line(format!("{purpose:>20}  {}", plain(&state))));
    }
    if apis().any(|api| runner.devices(api).is_ok()) { Exit::Success } else { Exit::NothingRan }
}

/// What building and checking the API's kernels needs beside a driver: where it is, or how to get it.
fn tools(api: Api) -> Vec<(&'static str, String)> {
    let found = |name: &str, path: &Path| format!("{name}, {}", path.display());
    if api == Api::OpenCl {
        let state = clang::program().map_or_else(|why| format!("missing: {why}"), |path| found("clang", path));
        return vec![("checking OpenCL", state)];
    }
    let state = |compiler: Compiler| match cuda::compilers(Some(compiler)) {
        Ok((nvrtc, nvcc)) => found(&compiler.to_string(), &nvrtc.or(nvcc).expect("one was asked for").path),
        Err(why) => format!("missing: {why}"),
    };
    vec![("CUDA kernels", state(Compiler::Nvrtc)), ("whole CUDA programs", state(Compiler::Nvcc))]
}

fn describe(device: &crate::backend::Device, format: Format) -> String {
    if format == Format::Json {
        let mut object = json!(device);
        object["device"] = device.label().into();
        return json_line(&object);
    }
    let mut has: Vec<String> = device.features.iter().filter(|word| !word.contains('_')).cloned().collect();
    has.extend((device.api == Api::Cuda).then(|| format!("sm_{}", device.architecture)));
    let (kind, memory) = (if device.is_gpu { "GPU" } else { "not a GPU" }, bytesize::ByteSize(device.memory as u64));
    let (units, platform, driver) = (device.sizes.units, &device.platform, &device.driver);
    format!(
        "{}\n    {kind}, {units} compute units, {memory}; {}\n    {platform}, {driver}",
        style(device.label()).bold(),
        has.join(", ")
    )
}
