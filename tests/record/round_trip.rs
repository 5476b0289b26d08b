//! Recorded launches become cases that pass without the program, and fail with a broken kernel.

use super::*;
use std::fs;

#[track_caller]
fn import_and_pass(project: &Project, cases: usize) {
    project.kerncase("import captures --into .").exits(0);
    fs::remove_dir_all(project.path("captures")).unwrap();
    _ = fs::remove_file(project.path("app"));
    assert_eq!(verdicts(project), vec!["pass"; cases]);
}

#[track_caller]
fn passes_until_broken(project: &Project, cases: usize) {
    import_and_pass(project, cases);
    let kernels = project.files("kernels").into_iter().map(|file| format!("kernels/{file}"));
    Ran::of(project.program("python3").arg(checkout("tests/programs/empty_kernels.py")).args(kernels)).exits(0);
    let verdicts = verdicts(project);
    assert_eq!(verdicts.len(), cases);
    assert!(verdicts.iter().all(|verdict| verdict == "snapshot-changed" || verdict == "unwritten"), "{verdicts:?}");
}

#[track_caller]
fn scenes(scenes: &str, cases: usize) {
    let project = project();
    project.kerncase(&format!("record --out captures --every 1 -- ./app {scenes}")).exits(0);
    passes_until_broken(&project, cases);
}

#[test]
fn headers_options_and_every_kind_of_argument() {
    scenes("basic linked images", 3);
}

#[test]
fn sub_buffers_aliases_and_host_flags() {
    scenes("buffers", 4);
}

#[test]
fn user_events_callbacks_and_queues_out_of_order() {
    scenes("events callback", 3);
}

#[test]
fn every_kind_of_memory_while_a_user_event_is_pending() {
    scenes("pending buffers images", 5);
}

#[test]
fn threads_that_share_a_queue_and_a_buffer() {
    scenes("threads", 20);
}

#[test]
fn a_buffer_of_many_chunks() {
    scenes("medium", 1);
    scenes("pending medium", 1);
}

#[test]
fn units_that_are_linked_keep_their_source() {
    scenes("units", 1);
}

#[test]
fn units_that_would_be_wrong_as_one_source_are_kept_as_a_binary() {
    let project = project();
    project.kerncase("record --out captures -- ./app clashing").exits(0);
    import_and_pass(&project, 2);
}

#[test]
fn a_binary_that_the_process_made_itself_keeps_its_source_and_options() {
    scenes("save load", 1);
}

#[test]
fn a_program_that_exists_only_as_a_binary() {
    let project = project();
    Ran::of(project.program("./app").arg("save")).exits(0);
    project.kerncase("record --out captures -- ./app load").exits(0);
    import_and_pass(&project, 1);
}

#[test]
fn frameworks_are_set_up_for_recording_unless_the_user_has_chosen() {
    let project = Project::new();
    let mut record = project.command("record --out captures --print-env");
    let printed = Ran::of(record.env("XLA_PYTHON_CLIENT_PREALLOCATE", "true").env_remove("PYOPENCL_NO_CACHE"));
    let printed = printed.exits(0).stdout;
    assert!(printed.contains("PYOPENCL_NO_CACHE=") && !printed.contains("XLA_"), "{printed}");
}

#[test]
fn clblast() {
    let project = project_with("gemm.c", &["-lclblast"]);
    project.kerncase("record --out captures -- ./app").exits(0);
    passes_until_broken(&project, 1);
}

#[test]
fn pyopencl() {
    let project = Project::new();
    let mut record = project.command("record --out captures -- python3");
    Ran::of(record.arg(checkout("tests/programs/reduce_and_scan.py"))).exits(0);
    passes_until_broken(&project, 5);
}

#[test]
fn a_program_that_opens_the_loader_at_run_time() {
    // kerncase is such a program, and launches in worker processes.
    let (runner, project) = (Project::new(), Project::new());
    runner.copy(&checkout("tests/record/format-1/opencl"), "captures");
    runner.kerncase("import captures/000001-scale.launch --into .").exits(0);
    let mut record = project.command("record --out captures --kernel scale --");
    Ran::of(record.arg(common::binary()).arg("run").arg(runner.path("cases"))).exits(0);
    passes_until_broken(&project, 1);
}

#[test]
fn the_cuda_toolkits_loader() {
    let project = project();
    let find = "import importlib.metadata as m; \
                print(*[f.locate().parent for f in m.files('nvidia-cuda-opencl') if f.name == 'libOpenCL.so.1'])";
    let folder = Ran::of(project.program("python3").args(["-c", find])).exits(0).stdout;
    let mut record = project.command("record --out captures -- env -u OPENCL_LAYERS ./app basic events");
    Ran::of(record.env("LD_LIBRARY_PATH", folder.trim())).exits(0);
    passes_until_broken(&project, 3);
}

#[test]
fn a_case_guards_todays_source() {
    let project = project();
    project.write("src/twice.cl", "kernel void twice(global int *x) { x[get_global_id(0)] <<= 1; }\n");
    project.kerncase("record --out captures --kernel twice -- ./app unmarked").exits(0);
    project.kerncase("import captures --into . --kernel src/twice.cl").exits(0);
    assert_eq!(verdicts(&project), ["pass"]);
    project.edit("src/twice.cl", "<<= 1", "<<= 2");
    assert_eq!(verdicts(&project), ["snapshot-changed"]);
}

#[test]
fn a_launch_that_kills_the_program_is_kept_alone_and_reproduces() {
    for scenes in ["fault", "pending fault"] {
        let project = project();
        let plain = project.program("./app").arg("fault").status().unwrap();
        let ended = project.command(&format!("record --out captures --on-failure -- ./app {scenes}")).status().unwrap();
        assert!(!plain.success());
        assert_eq!(ended.to_string().replace(" (core dumped)", ""), plain.to_string().replace(" (core dumped)", ""));
        assert_eq!(recorded(&project), ["scatter"]);
        project.kerncase("import captures --into .");
        assert_eq!(verdicts(&project), ["crash"]);
    }
}
