//! `kerncase record`, on real programs and a real OpenCL driver. CUDA's turn is in `scripts/gpu/record.sh`.

#[path = "../common/mod.rs"]
mod common;
mod harmless;
mod round_trip;
mod selection;
mod stored;
mod worth;

use common::{Project, Ran, checkout};

/// A project with a program of `tests/programs` in it, built as `./app`.
fn project_with(source: &str, libraries: &[&str]) -> Project {
    let project = Project::new();
    let mut compile = project.program("cc");
    compile.args(["-Wall", "-Wextra", "-Werror", "-o", "app"]).arg(checkout("tests/programs").join(source));
    Ran::of(compile.args(libraries).args(["-lOpenCL", "-lpthread", "-ldl"])).exits(0);
    project
}

fn project() -> Project {
    project_with("opencl.c", &[])
}

/// The kernel of each launch in `captures`, in order.
fn recorded(project: &Project) -> Vec<String> {
    let kernel = |file: &String| Some(file.strip_suffix(".launch")?.rsplit_once('-')?.1.to_owned());
    project.files("captures").iter().filter_map(kernel).collect()
}

/// Runs the cases, and gives the reason of each that fails and the status of the others.
fn verdicts(project: &Project) -> Vec<String> {
    let results = project.kerncase("run --format json").results();
    results.iter().map(|it| it["reason"].as_str().or(it["status"].as_str()).unwrap().to_owned()).collect()
}
