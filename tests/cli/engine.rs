//! CUDA with no GPU: the device `cuda:cpu`.

use crate::common::{Project, Ran, checkout};
use crate::{project_with, shipped, verdicts};
use std::fs;

const ON_CPU: &str = "--api cuda --device cuda:cpu";

/// A manifest in which the CUDA kernel `k` must fill `y` with `expected`.
fn filling(body: &str, expected: &str) -> String {
    format!(
        "[kernel]\ncuda = '''\n__global__ void k(float *y) {{\n{body}\n}}\n'''\n\
         [buffers]\ny = {{ type = 'f32', shape = 32, intent = 'out', expect = {expected} }}\n\
         [launch]\nentry = 'k'\nglobal = 32\n"
    )
}

#[test]
fn the_shipped_cases_pass_against_the_snapshots_of_the_gpu() {
    let project = shipped::project();
    let ran = project.kerncase(&format!("run {ON_CPU} --format json")).exits(0);
    let others: Vec<_> = ran.results().into_iter().filter(|result| result["status"] != "pass").collect();
    assert!(others.len() == 1 && others[0]["id"] == "tensor-map", "{others:#?}");
    project.kerncase("check --build tensor-map").exits(0).says("1 passed");
}

#[test]
fn each_shipped_case_catches_a_planted_bug() {
    shipped::each_catches_its_bug("cuda --device cuda:cpu", "cu", &["tensor-map"]);
}

#[test]
fn the_cuda_verdicts_hold() {
    let project = verdicts::project("cuda");
    project.kerncase(&format!("run {ON_CPU} cluster")).exits(3).says("lacks clusters");
    fs::remove_file(project.path("cases/cluster.toml")).unwrap();
    verdicts::hold(&project, ON_CPU);
}

#[test]
fn single_instructions_give_the_values_of_an_h100() {
    let project = Project::new();
    project.copy(&checkout("tests/values"), "cases");
    project.kerncase(&format!("run {ON_CPU} --deny skip")).exits(0);
}

#[test]
fn a_fault_names_its_line_and_an_inexact_result_says_why() {
    let project = project_with(&filling("y[threadIdx.x + (1ull << 30)] = 1;", "1"));
    let run = || project.kerncase(&format!("run {ON_CPU} --checker off")).exits(1);
    run().says("crash").says("illegal address").says("cases/a.toml:4").says("CUDA ran on the CPU");
    project.write("cases/a.toml", filling("y[threadIdx.x] = __sinf(threadIdx.x + 0.5f);", "1"));
    run().says("mismatch").says("approximate instructions");
    project.write("cases/a.toml", filling("asm(\"cp.async.bulk.commit_group;\"); y[threadIdx.x] = 1;", "1"));
    project.kerncase(&format!("run {ON_CPU}")).exits(3).says("lacks `cp.async.bulk");
}

#[test]
fn a_cubin_runs_if_it_keeps_its_ptx() {
    let manifest = "kernel.source = 'k.cubin'
        buffers.y = { type = 'i32', shape = 3, intent = 'out', expect = [5, 6, 9] }
        launch = { entry = 'k', global = 3, args = ['y'] }";
    let project = project_with(manifest);
    let source =
        "__device__ int table[] = {5, 6, 9}; __global__ void k(int *y) { y[threadIdx.x] = table[threadIdx.x]; }";
    let devices = project.write("k.cu", source).kerncase("devices --api cuda").stdout;
    let nvcc = devices.lines().find_map(|line| line.split_once("nvcc, ")).unwrap().1;
    for (option, code) in [("-lineinfo", 0), ("-O3", 3)] {
        Ran::of(project.program(nvcc).args(["-cubin", "-arch=sm_90", option, "k.cu", "-o", "kernels/k.cubin"]))
            .exits(0);
        project.kerncase(&format!("run {ON_CPU}")).exits(code);
    }
}

#[test]
fn it_never_stands_in_for_a_broken_driver_or_in_a_benchmark() {
    let project = project_with(&filling("y[threadIdx.x] = 1;", "1"));
    project.kerncase("bench --device cuda:cpu").exits(3).says("need a GPU");
    project.write("driver.c", "int cuInit(unsigned flags) { return 803; }");
    Ran::of(project.program("cc").args(["-shared", "-o", "libcuda.so.1", "driver.c"])).exits(0);
    let run = |args: &str| Ran::of(project.command(args).env("LD_LIBRARY_PATH", &project.root));
    run("run").exits(if cfg!(feature = "cuda") { 1 } else { 3 }).says("--device cuda:cpu");
    run("run --device cuda:cpu").exits(0);
}
