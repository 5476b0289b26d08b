//! `kerncase bench`. Nothing here depends on how fast the machine is.

use crate::{EXPECT_DOUBLE, doubling, project_with};
use std::process::Stdio;

const WORK: &str = "[bench]\nbytes = '8 * len(y)'\nflops = 'len(y)'\nitems = 'len(y)'\n";

#[test]
fn rates_follow_from_the_median_and_a_wrong_kernel_gets_none() {
    let project = project_with(&(doubling("100000", EXPECT_DOUBLE) + WORK));
    let result = &project.kerncase("bench --budget 50ms --flush-cache --format json").exits(0).results()[0];
    let figure = |key: &str| result[key].as_f64().unwrap();
    assert!(figure("best_ns") <= figure("median_ns") && figure("samples") >= 5.0 && figure("share_of_copy") > 0.0);
    for (rate, want) in [
        ("gb_per_s", 8e5 / figure("median_ns")),
        ("gflop_per_s", 1e5 / figure("median_ns")),
        ("ns_per_item", figure("median_ns") / 1e5),
    ] {
        assert!((figure(rate) / want - 1.0).abs() < 1e-9, "{rate}");
    }
    project.kerncase("bench --budget 10ms --format csv").exits(0).says("file,id,device,status,reason,median_ns");
    project.edit("kernels/k.cl", "2 *", "3 *");
    assert!(project.kerncase("bench --format json").exits(1).results()[0]["median_ns"].is_null());
}

#[test]
fn an_inout_buffer_is_restored_before_each_timed_run() {
    let manifest = "timeout = '1s'\n[kernel]\nsource = 'k.cl'\n[launch]\nentry = 'k'\nglobal = 1\nargs = ['x']\n\
        [buffers]\nx = { type = 'i32', intent = 'inout', init = [0], expect = [1] }\n[bench]\nsubtract = 'k'";
    let project = project_with(manifest);
    project.write("kernels/k.cl", "kernel void k(volatile global int *x) { while (*x) {} *x = 1; }");
    assert!(project.kerncase("bench --budget 20ms --format json").exits(0).results()[0]["subtracted_ns"].is_number());
}

#[test]
fn a_slowdown_against_the_baseline_fails() {
    let project = project_with(&doubling("10000", EXPECT_DOUBLE));
    let bench = |options: &str| project.kerncase(&format!("bench --budget 20ms {options}"));
    bench("--compare").exits(2).says("there is no baseline");
    bench("--save").exits(0);
    let file = format!("baselines/{}", project.files("baselines")[0]);
    let set_baseline = |low: f64, median: f64, high: f64| {
        let mut baseline: serde_json::Value = serde_json::from_str(&project.read(&file)).unwrap();
        let case = &mut baseline["cases"]["a"];
        (case["best_ns"], case["median_ns"], case["median_interval_ns"]) =
            (low.into(), median.into(), [low, high].into());
        project.write(&file, baseline.to_string());
    };
    set_baseline(1e12, 1e12, 1e12);
    bench("--compare").exits(0).says("-100.0%");
    // No noise makes a run faster, so even the quickest of these is far above the baseline.
    project.edit("cases/a.toml", "entry", "repeat = 200\nentry");
    set_baseline(1.0, 1.0, 1.0);
    let saved = project.read(&file);
    bench("--compare").exits(1).says("slowdown");
    assert_eq!(project.read(&file), saved);
    set_baseline(1.0, 1e6, 1e12);
    let undecided = bench("--compare --format json").exits(3).says("cannot tell whether `a` is slower");
    assert_eq!(undecided.results()[0]["status"], "skip");
}

#[test]
fn saves_at_the_same_time_keep_each_others_timings() {
    let project = project_with(&doubling("100", EXPECT_DOUBLE));
    project.write("cases/b.toml", doubling("100", EXPECT_DOUBLE));
    let save = |case| project.command(&format!("bench {case} --save --budget 500ms")).stdout(Stdio::null()).spawn();
    for saving in ["a", "b"].map(save) {
        assert!(saving.unwrap().wait().unwrap().success());
    }
    let saved = project.read(&format!("baselines/{}", project.files("baselines")[0]));
    assert!(saved.contains("\"a\"") && saved.contains("\"b\""), "{saved}");
}
