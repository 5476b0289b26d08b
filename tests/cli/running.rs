//! Choosing cases and devices, exit codes, and the life of worker processes.

use crate::common::{Project, Ran};
use crate::{DOUBLE, EXPECT_DOUBLE, doubling, project_with};
use std::process::Stdio;
use std::time::{Duration, Instant};

/// PoCL then offers two devices with different names.
pub const TWO_DEVICES: (&str, &str) = ("POCL_DEVICES", "pthread basic");

fn ids(ran: &Ran) -> Vec<String> {
    ran.results().iter().map(|result| result["id"].as_str().unwrap().to_owned()).collect()
}

fn suite() -> Project {
    let project =
        project_with(&format!("tags = ['quick']\n[matrix]\nn = [1, 2, 3]\n{}", doubling("'n'", EXPECT_DOUBLE)));
    project
        .write("cases/sub/b.toml", doubling("4", "expect = 0"))
        .write("cases/sub/c.toml", doubling("4", EXPECT_DOUBLE));
    project
}

#[test]
fn exit_codes_follow_the_worst_verdict() {
    let project = suite();
    project.kerncase("run cases/a").exits(0).says("3 passed, 0 failed");
    project.kerncase("run").exits(1).says("4 passed, 1 failed");
    project.write("cases/skipped.toml", format!("requires = 'cl_nothing'\n{}", doubling("4", EXPECT_DOUBLE)));
    project.kerncase("run cases/skipped.toml").exits(3).says("skipped 1: requires cl_nothing");
    project
        .write("cases/bad.toml", "[kernal]")
        .kerncase("run")
        .exits(2)
        .says("4 passed, 1 failed, 1 invalid, 1 skipped");
    for nothing in
        ["-k nowhere", "cases/a.toml cases/typo.toml", "cases/a.toml --device nowhere", "cases/a.toml --api cuda"]
    {
        project.kerncase(&format!("run {nothing}")).exits(3);
    }
    project.kerncase("run --no-such-option").exits(2);
}

#[test]
fn a_missing_driver_is_named_with_its_remedy() {
    let project = suite();
    project.write("cases/cuda.toml", "[kernel]\nbuild = 'succeeds'\ncuda = ''");
    let bare = |args| {
        let mut command = project.command(args);
        command.env("OCL_ICD_VENDORS", project.path("none")).env("CUDA_VISIBLE_DEVICES", "");
        Ran::of(command.env("KERNCASE_NVRTC", project.path("none")).env("KERNCASE_NVCC", project.path("none")))
    };
    bare("run").exits(3).says("pocl-opencl-icd");
    bare("run --api cuda").exits(3).says("pip install");
    bare("devices").exits(0).says("opencl: no OpenCL").says("missing: NVRTC");
    bare("devices --api opencl").exits(3);
}

#[test]
fn cases_are_chosen_by_glob_name_tag_and_last_verdict() {
    let project = suite();
    let listed = |options: &str| ids(&project.kerncase(&format!("list --format json {options}")).exits(0));
    assert_eq!(listed("'cases/*/[bc].toml'"), ["sub/b", "sub/c"]);
    assert_eq!(listed("--tag quick -k n=2"), ["a[n=2]"]);
    assert_eq!(listed("cases/a.toml --set n=2*4"), ["a[n=2*4]"]);
    project.kerncase("list --set m=1").exits(2).says("no selected case has a parameter `m`");
    assert_eq!(ids(&project.kerncase("run -x -j 1 --format json cases/sub")), ["sub/b"]);
    assert_eq!(ids(&project.kerncase("run --failed --format json").exits(1)), ["sub/b"]);
    project.write("cases/sub/b.toml", doubling("4", EXPECT_DOUBLE)).kerncase("run --failed").exits(0);
    project.kerncase("run --failed").exits(3);
}

#[test]
fn the_printed_command_reruns_a_failure_alone() {
    let project = project_with(&format!("[matrix]\nname = [\"it's $HOME\", 'other']\n{}", doubling("4", "expect = 0")));
    let failed = project.kerncase("run").exits(1);
    let command = failed.stdout.lines().find_map(|line| line.split_once("rerun: kerncase ")).unwrap().1;
    assert_eq!(ids(&project.kerncase(&format!("{command} --format json")).exits(1)), ["a[name=it's $HOME]"]);
}

#[test]
fn cases_run_on_all_devices_or_are_shared_among_twins() {
    let project =
        project_with(&format!("[matrix]\nn = {:?}\n{}", Vec::from_iter(1..=400), doubling("64", EXPECT_DOUBLE)));
    let devices = |pocl: &str, options: &str| {
        let results = Ran::of(project.command(&format!("run --format json {options}")).env("POCL_DEVICES", pocl))
            .exits(0)
            .results();
        (
            results.len(),
            results.iter().map(|result| result["device"].to_string()).collect::<std::collections::HashSet<_>>().len(),
        )
    };
    assert_eq!(devices(TWO_DEVICES.1, "--device all"), (800, 2));
    assert_eq!(devices(TWO_DEVICES.1, "--device BASIC"), (400, 1));
    project.edit("cases/a.toml", "shape = 64", "shape = 500000");
    assert_eq!(devices("pthread pthread", "--spread -j 1"), (400, 2));
}

#[test]
fn repeat_finds_a_result_that_changes() {
    // The address of a buffer is steady, but what `out` held is not.
    let project = project_with(&doubling("8", "expect = '2 * x[i]'\ntolerance = { abs = 0.5 }"));
    project.kerncase("run --repeat 4").exits(0);
    project.edit("kernels/k.cl", "2 * x[i]", "2 * x[i] + (as_uint(y[i]) & 255) / 1024.0f");
    project.kerncase("run --checker off").exits(0);
    project.kerncase("run --checker off --repeat 4").exits(1).says("unstable").says("differs from the first");
}

#[test]
fn diff_shows_how_far_apart_two_devices_are() {
    let project = project_with(&doubling("8", "tolerance = { abs = 0.5 }"));
    let diff = || Ran::of(project.command("diff --device pthread --device basic").envs([TWO_DEVICES]));
    diff().exits(0).says("`y`: equal");
    // PoCL's basic device has one unit, and the other as many as there are cores.
    project.edit("cases/a.toml", "{ random = [1, 2] }", "'i == 5 && device_units == 1 ? 1.125 : 1'");
    diff().exits(0).says("1 of 8 values differ, within the tolerance").says("y[5] is 2.25, expected 2.0");
    project.edit("cases/a.toml", "1.125", "2");
    diff().exits(1).says("beyond the tolerance");
    project.kerncase("diff").exits(3).says("two devices");
    assert_eq!(project.files("snapshots"), [""; 0]);
}

pub const MISSING_BARRIER: &str = r#"
[kernel]
opencl = '''
kernel void k(global int *out) {
    local int tile[8];
    size_t i = get_local_id(0);
    tile[i] = i;
    /* barrier */
    out[i] = tile[i / 2];
}'''
cuda = '''
__global__ void k(int *out) {
    __shared__ volatile int tile[8];
    unsigned i = threadIdx.x;
    tile[i] = i;
    /* sync */
    out[i] = tile[i / 2];
}'''

[buffers]
out = { type = "i32", shape = 8, intent = "out", expect = "i // 2" }

[launch]
entry = "k"
global = 8
local = 8
args = ["out"]
"#;

#[test]
fn the_sanitizer_finds_what_right_values_hide() {
    let project = project_with(MISSING_BARRIER);
    let sanitize = || project.kerncase("run --api opencl --sanitize");
    project.kerncase("run --api opencl --checker off").exits(0);
    sanitize().exits(1).says("data race").says("cases/a.toml:9: out[i] = tile[i / 2];");
    project.edit("cases/a.toml", "/* barrier */", "barrier(CLK_LOCAL_MEM_FENCE);");
    sanitize().exits(0);
    let results =
        project.kerncase("run --api opencl --sanitize --deny unchecked --shard 1/1 --format json").exits(0).stdout;
    project.write("results.json", results).kerncase("merge results.json --deny unchecked").exits(0);
    project.edit(
        "cases/a.toml",
        "tile[i / 2];\n}'''\ncuda",
        "tile[i / 2] + (((volatile global int *)out)[8] == 12345);\n}'''\ncuda",
    );
    sanitize().exits(1).says("Invalid read");
    Ran::of(project.command("run --api opencl --sanitize").env("PATH", ""))
        .exits(2)
        .says("oclgrind is not on the PATH");
}

#[test]
fn a_worker_dies_with_its_parent() {
    let project = project_with(&doubling("1", EXPECT_DOUBLE));
    project
        .write("kernels/k.cl", DOUBLE.replace("y[i] =", "while (((volatile global const float *)x)[0] > 0) {} y[i] ="));
    let mut parent = project.command("run").stdout(Stdio::null()).spawn().unwrap();
    let workers = || {
        let in_project =
            |process: &std::fs::DirEntry| process.path().join("cwd").read_link().is_ok_and(|cwd| cwd == project.root);
        std::fs::read_dir("/proc").unwrap().flatten().filter(in_project).count()
    };
    eventually(|| !project.files("../cache/programs").is_empty());
    assert!(workers() >= 2);
    parent.kill().and_then(|()| parent.wait()).unwrap();
    eventually(|| workers() == 0);
}

#[track_caller]
pub fn eventually(holds: impl Fn() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(60), "it never came about");
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn an_ordinary_test_runs_cases_through_the_library() {
    let project = suite();
    kerncase::Cases::new(project.path("cases/a.toml")).id("a[n=2]").api(kerncase::Api::OpenCl).run().assert_passed();
    let failed = kerncase::Cases::new(project.path("cases/sub/b.toml")).run();
    assert_eq!((failed.passed(), failed.outcomes()[0].reason), (false, Some(kerncase::Reason::Mismatch)));
    let none = kerncase::Cases::new(project.path("cases/a.toml")).id("nothing").run();
    assert!(std::panic::catch_unwind(|| none.assert_passed()).is_err());
}
