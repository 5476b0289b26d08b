//! Code as people have it: whole programs, joined files, headers in any spelling, and commands that make it.

use crate::common::{Project, Ran, checkout};
use crate::{DOUBLE, EXPECT_DOUBLE, doubling, project_with};

pub fn project() -> Project {
    let project = Project::new();
    project.copy(&checkout("tests/building"), "cases");
    project
}

/// A manifest whose kernel `k` must fill `y` with 1.
fn filling(kernel: &str) -> String {
    format!(
        "[kernel]\n{kernel}\n[buffers]\ny = {{ type = 'i32', shape = 4, intent = 'out', expect = 1 }}\n\
         [launch]\nentry = 'k'\nglobal = 4\nargs = ['y']\n"
    )
}

#[test]
fn whole_programs_build_and_a_warm_run_starts_no_compiler() {
    let project = project();
    project.kerncase("check --build").exits(0).says("11 passed");
    project.kerncase("run --deny skip").exits(0).says("11 passed");
    // nvcc cannot work without a host compiler on the PATH.
    Ran::of(project.command("run program").env("PATH", "")).exits(0);
    project.edit("cases/program/shapes.cuh", "Add, Multiply", "Multiply, Add");
    project.kerncase("run program -k struct").exits(1).says("mismatch");
}

#[test]
fn an_entry_that_names_no_one_kernel_says_what_would() {
    let project = project();
    project.edit("cases/program.toml", "ops::scale<T, 3>", "ops::scale");
    project.edit("cases/program.toml", "{ u32 = 5 }", "{ f64 = 5 }");
    let ran = project.kerncase("check --build program -k template -k by-list").exits(1);
    ran.says("a template needs its arguments").says("ops::fill(unsigned int*, unsigned int)");
}

#[test]
fn a_failed_build_shows_nvccs_first_errors_once_and_keeps_the_log() {
    let faults: String = (0..40).map(|nth| format!("__device__ int f{nth}() {{ return absent{nth}; }}\n")).collect();
    let project = project_with(&format!("[matrix]\nn = [1, 2, 3]\n{}", filling("source = 'k.cu'")));
    project.write("kernels/k.cu", format!("#include <vector>\n{faults}"));
    let ran = project.kerncase("check --build --format json").exits(1);
    let message = ran.results()[0]["message"].as_str().unwrap().to_owned();
    assert!(
        message.contains("nvcc") && message.contains("kernels/k.cu(2)") && !message.contains("absent3"),
        "{message}"
    );
    assert!(std::fs::read_to_string(ran.results()[0]["log"].as_str().unwrap()).unwrap().contains("absent39"));
    assert_eq!(project.kerncase("run").exits(1).stdout.matches("\"absent0\"").count(), 1);
}

#[test]
fn a_compiler_that_is_older_than_the_device_goes_through_ptx() {
    let project = project_with(&filling("cuda = '__global__ void k(int *y) { y[threadIdx.x] = 1; }'"));
    project.kerncase("run --device cuda:cpu --arch sm_990").exits(0);
    project.kerncase("run --device cuda:cpu --arch sm_35").exits(1).says("install an older toolkit");
}

#[test]
fn errors_in_joined_files_name_their_own_lines() {
    let project = project();
    project.edit("cases/joined/amplify.ocl", "GAIN", "GIAN").edit("cases/joined/amplify.cuh", "GAIN", "GIAN");
    project.kerncase("run joined").exits(1).says("joined/amplify.ocl:2").says("joined/amplify.cuh(3)");
}

#[test]
fn each_joined_file_finds_the_header_beside_it() {
    let project = project_with(&filling("source = ['a/first.h', 'b/k.cl', 'b/k.cu']"));
    project.write("kernels/a/first.h", "").write("kernels/a/v.h", "#define V 2").write("kernels/b/v.h", "#define V 1");
    project.write("kernels/b/k.cl", "#include \"v.h\"\nkernel void k(global int *y) { y[get_global_id(0)] = V; }");
    project.write("kernels/b/k.cu", "#include \"v.h\"\n__global__ void k(int *y) { y[threadIdx.x] = V; }");
    project.kerncase("run").exits(0).says("2 passed");
}

#[test]
fn a_new_header_hides_one_that_a_macro_names() {
    let project = project_with(&filling("source = 'a/k.cu'\ncompiler = 'nvcc'\ndefines = { CONFIG = '\"v.h\"' }"));
    project.write("kernels/a/k.cu", "#include CONFIG\n__global__ void k(int *y) { y[threadIdx.x] = V; }");
    project.write("kernels/v.h", "#define V 1").kerncase("run").exits(0);
    project.write("kernels/a/v.h", "#define V 2").kerncase("run").exits(1).says("mismatch");
}

#[test]
fn a_value_by_name_does_not_choose_between_overloads() {
    let overloads = "__global__ void k(int *y, int v) { y[threadIdx.x] = v; } __global__ void k(int *y, float v) {}";
    let manifest = filling(&format!("cuda = '{overloads}'")).replace("['y']", "{ v = 1 }");
    project_with(&manifest).kerncase("run").exits(1).says("k(int*, float)");
}

#[test]
fn what_no_compiler_has_judged_neither_builds_nor_fails_to() {
    let project = project_with("[kernel]\nbuild = 'fails'\noptions = '-cl-std=CL12'\nopencl = 'kernel void k() {}'");
    project.kerncase("run").exits(1);
    project.write("kernels/k.ptx", ".version 8.0\n.target sm_80\n.address_size 64\n.entry k() { bogus; ret; }");
    project.write("cases/a.toml", "[kernel]\nbuild = 'succeeds'\nsource = 'k.ptx'");
    project.kerncase("run --device cuda:cpu --deny skip").exits(1).says("bogus");
}

#[test]
fn a_header_in_the_current_folder_never_wins() {
    let project = project_with(&filling("source = ['k.cl', 'k.cu']"));
    project.write("kernels/k.cl", "#include \"v.h\"\nkernel void k(global int *y) { y[get_global_id(0)] = V; }");
    project.write("kernels/k.cu", "%:include \"v.h\"\n__global__ void k(int *y) { y[threadIdx.x] = V; }");
    project.write("v.h", "#define V 1").kerncase("run").exits(0).says("2 passed");
    project.write("kernels/v.h", "#define V 2").kerncase("run").exits(1).says("2 failed");
}

#[test]
fn program_variables_start_afresh_in_every_case() {
    let source = "global int turns; kernel void k(global int *y) { if (!get_global_id(0)) y[0] = y[1] = y[2] = y[3] = ++turns; }";
    let kernel = format!("opencl = '{source}'\noptions = '-cl-std=CL2.0'");
    project_with(&format!("[matrix]\nn = [1, 2, 3]\n{}", filling(&kernel))).kerncase("run -j 1").exits(0);
}

fn made_by(script: &str) -> Project {
    let make = "make = { run = ['sh', 'emit.sh', '{out}'], inputs = '../kernels/*.cl', output = 'cl' }";
    let made = doubling("8", EXPECT_DOUBLE).replace("source = \"k.cl\"", make);
    let project = project_with(&format!("[matrix]\nn = [1, 2, 3]\n{made}"));
    project.write("cases/emit.sh", format!("echo ran >> ../runs\n{script}"));
    project
}

#[test]
fn a_command_runs_again_only_when_an_input_changes() {
    let project = made_by("cp ../kernels/k.cl \"$1\"");
    let runs_after = |code| {
        project.kerncase("run").exits(code);
        project.read("runs").lines().count()
    };
    assert_eq!([runs_after(0), runs_after(0)], [1, 1]);
    project.write("kernels/k.cl", DOUBLE.replace("2 *", "3 *"));
    assert_eq!(runs_after(1), 2);
    project.edit("cases/emit.sh", "cp ../kernels/k.cl", "sed s/3/2/ ../kernels/k.cl >");
    assert_eq!(runs_after(0), 3);
}

#[test]
fn a_command_depends_on_the_files_that_its_words_name_in_any_way() {
    for make in ["['dd', 'if=../kernels/k.cl', 'of={out}']", "['cp', 'linked/in/k.cl', '{out}'], inputs = 'linked'"] {
        let make = format!("make = {{ run = {make}, output = 'cl' }}");
        let project = project_with(&doubling("8", EXPECT_DOUBLE).replace("source = \"k.cl\"", &make));
        project.write("cases/linked/empty", "");
        std::os::unix::fs::symlink(project.path("kernels"), project.path("cases/linked/in")).unwrap();
        project.kerncase("run").exits(0);
        project.edit("kernels/k.cl", "2 *", "3 *").kerncase("run").exits(1);
    }
}

#[test]
fn a_command_that_fails_or_hangs_shows_its_output_and_costs_only_its_cases() {
    for (script, reason) in
        [("echo no luck; exit 3", "build"), ("echo no luck", "build"), ("echo no luck; sleep 99", "timeout")]
    {
        let project = made_by(script);
        project
            .edit("cases/a.toml", "[matrix]", "timeout = '5s'\n[matrix]")
            .write("cases/b.toml", doubling("8", EXPECT_DOUBLE));
        let results = project.kerncase("run --format json").exits(1).results();
        let is_told = |it: &serde_json::Value| it["reason"] == reason && it["message"].to_string().contains("no luck");
        assert!(results[..3].iter().all(is_told) && results[3]["status"] == "pass", "{results:#?}");
        assert_eq!(project.read("runs"), "ran\n");
    }
}

#[test]
fn an_edit_to_a_file_of_options_is_never_missed() {
    let project = Project::new();
    let kernel = "cuda = '__global__ void k(int *y) { y[threadIdx.x] = V; }'";
    let options = format!("options = ['--options-file', '{}']", project.path("flags").display());
    project.write("cases/a.toml", filling(&format!("{kernel}\n{options}")));
    project.write("flags", "-DV=1").kerncase("run --checker off").exits(0);
    project.write("flags", "-DV=2").kerncase("run --checker off").exits(1).says("mismatch");
}
