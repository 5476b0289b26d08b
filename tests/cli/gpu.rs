//! What only an NVIDIA GPU can show. They need `sm_90`, nvcc, compute-sanitizer, and NVIDIA's OpenCL.

use crate::common::{Project, Ran, checkout};
use crate::running::MISSING_BARRIER;
use crate::{EXPECT_DOUBLE, building, doubling, files, manual, project_with, shipped, verdicts};

const DOUBLE: &str = "__global__ void k(const float *x, float *y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }\n";

/// Runs everything, and returns how many passed on CUDA and on OpenCL. Only a requirement may keep one from passing.
fn passes(project: &Project) -> [usize; 2] {
    let ran = project.kerncase("run --format json");
    let results = ran.results();
    let bad: Vec<_> = results
        .iter()
        .filter(|it| it["status"] != "pass" && !it["message"].as_str().unwrap().starts_with("requires"))
        .collect();
    assert!(bad.is_empty(), "{bad:#?}");
    ["cuda:NVIDIA", "opencl:NVIDIA"]
        .map(|api| results.iter().filter(|it| it["status"] == "pass" && it["device"].to_string().contains(api)).count())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_shipped_cases_pass_on_both_apis_against_the_same_snapshots() {
    let project = shipped::project();
    let cases = project.kerncase("list").stdout.lines().count();
    assert_eq!(passes(&project), [cases, cases - 1]);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn each_shipped_case_catches_a_planted_bug_on_both_apis() {
    shipped::each_catches_its_bug("cuda", "cu", &[]);
    shipped::each_catches_its_bug("opencl", "cl", &[]);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_cuda_verdicts_hold_cold_and_warm() {
    let project = verdicts::project("cuda");
    verdicts::hold(&project, "-j 1");
    verdicts::hold(&project, "-j 4");
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_opencl_verdicts_hold_on_a_gpu() {
    let project = verdicts::project("opencl");
    verdicts::hold(&project, "");
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_manuals_examples_pass() {
    assert!(passes(&manual::examples())[0] > 0);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_header_edit_is_never_missed() {
    files::a_header_edit_is_never_missed("cu", DOUBLE);
    files::a_header_edit_is_never_missed("cl", crate::DOUBLE);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn modules_from_nvcc_run_as_they_are() {
    let manifest = doubling("8", EXPECT_DOUBLE).replace("k.cl", "k.{form}");
    let project = project_with(&format!("[matrix]\nform = ['ptx', 'cubin', 'fatbin']\n{manifest}"));
    project.write("k.cu", DOUBLE);
    for form in ["ptx", "cubin", "fatbin"] {
        Ran::of(project.program("nvcc").args([
            "-arch=sm_90",
            &format!("--{form}"),
            "k.cu",
            "-o",
            &format!("kernels/k.{form}"),
        ]))
        .exits(0);
    }
    assert_eq!(passes(&project), [3, 0]);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_sanitizer_finds_a_missing_barrier() {
    let project = project_with(MISSING_BARRIER);
    project.kerncase("run --api cuda --checker off").exits(0);
    project.kerncase("run --api cuda --sanitize").exits(1).says("Race reported").says("cases/a.toml:17");
    project.edit("cases/a.toml", "/* sync */", "__syncthreads();").kerncase("run --api cuda --sanitize").exits(0);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn diff_compares_the_two_apis() {
    shipped::project().kerncase("diff cases/particles cases/sobel").exits(0).says("2 passed");
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn whole_programs_run_as_they_are() {
    assert_eq!(passes(&building::project()), [10, 1]);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_triton_kernel_runs_on_the_gpu_and_in_the_engine() {
    let project = Project::new();
    project.copy(&checkout("tests/programs/triton_kernel"), "cases");
    assert_eq!(passes(&project), [1, 0]);
    project.kerncase("run --device cuda:cpu").exits(0);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn ptx_that_is_newer_than_the_driver_says_so() {
    let project = project_with("[kernel]\nsource = 'k.ptx'\nbuild = 'fails'");
    project.write("kernels/k.ptx", ".version 99.0\n.target sm_90\n.address_size 64\n.entry k() { ret; }");
    project.kerncase("run").exits(1).says("newer than the driver").says("pip install");
}
