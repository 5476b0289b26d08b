//! `kerncase bench`. Nothing here depends on how fast the machine is.

use crate::{EXPECT_DOUBLE, doubling, project_with};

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
    let set_baseline = |nanoseconds: f64| {
        let mut baseline: serde_json::Value = serde_json::from_str(&project.read(&file)).unwrap();
        for (key, value) in [("median_ns", nanoseconds), ("best_ns", nanoseconds), ("spread_ns", 0.0)] {
            baseline["cases"]["a"][key] = value.into();
        }
        project.write(&file, baseline.to_string());
    };
    set_baseline(1e12);
    bench("--compare").exits(0).says("-100.0%");
    set_baseline(1.0);
    project.edit("cases/a.toml", "entry", "repeat = 200\nentry");
    let saved = project.read(&file);
    bench("--compare").exits(1).says("slowdown");
    assert_eq!(project.read(&file), saved);
}
