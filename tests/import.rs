//! `kerncase import`, on a real OpenCL driver.

mod common;

use common::{Project, checkout};
use std::fs;

const BLEND: &str = "in/01-buffers-scalars/Enqueue_0_blend";

/// A project with one format's samples in `in`.
fn with_samples(format: &str) -> Project {
    let project = Project::new();
    project.copy(&checkout(&format!("tests/captures/{format}")), "in");
    project
}

fn statuses(project: &Project) -> Vec<String> {
    let results = project.kerncase("run --format json").results();
    results
        .iter()
        .map(|result| result.get("reason").unwrap_or(&result["status"]).as_str().unwrap().to_owned())
        .collect()
}

fn everything(project: &Project) -> Vec<(String, Vec<u8>)> {
    project.files("").into_iter().map(|name| (name.clone(), fs::read(project.path(&name)).unwrap())).collect()
}

fn empty_the_kernels(project: &Project) {
    for kernel in project.files("kernels") {
        project.edit(&format!("kernels/{kernel}"), "\n{\n", "\n{\n    return;\n");
    }
}

#[test]
fn intercept_captures_pass_without_the_capture_and_fail_with_an_empty_kernel() {
    let project = with_samples("intercept-layer");
    let imported = project.kerncase("import in --into .").exits(0);
    assert_eq!(imported.stdout.matches("reproduces the recording").count(), 4);
    fs::remove_dir_all(project.path("in")).unwrap();
    assert_eq!(statuses(&project), ["pass"; 4]);
    let root = project.root.parent().unwrap().to_str().unwrap();
    assert!(everything(&project).iter().all(|(_, bytes)| !String::from_utf8_lossy(bytes).contains(root)));
    empty_the_kernels(&project);
    assert_eq!(statuses(&project), ["snapshot-changed", "snapshot-changed", "unwritten", "unwritten"]);
}

#[test]
fn a_manifest_reads_as_if_written() {
    let project = with_samples("intercept-layer/02-local-offset-options");
    project.kerncase("import in").exits(0).says("kernel    buffers  size");
    // The id must not change between releases, or a capture would be imported a second time.
    let expected = r#"# Imported from the OpenCL Intercept Layer capture Enqueue_0_tile_sum.
# Import id: ba62e28b3ef6-4ac2174f1e3c

[kernel]
source = "tile_sum.cl"
defines = { SCALE = 3, BIAS = 100 }
options = ["-cl-std=CL1.2"]

[buffers.src]
type = "i32"
shape = 96
intent = "in"
init = { file = "data/797bf0b8713b12f1f2b36f2e.bin.zst" }

[buffers.sums]
type = "i32"
shape = 4
intent = "out"

[launch]
entry = "tile_sum"
global = [8, 4]
local = [4, 2]
offset = [4, 3]
args = { tile = { local = 32 }, width = 12 }
"#;
    assert_eq!(project.read("cases/tile_sum-0.toml"), expected);
    assert!(project.read("snapshots/tile_sum-0/sums.snap").replace(' ', "").ends_with("[100,25,10,79]\n"));
}

#[test]
fn bullet_dumps_take_outputs_from_a_second_dump_or_from_snapshots() {
    let project = with_samples("bullet");
    project
        .kerncase("import in")
        .exits(2)
        .says("03-blank/advance.bin: offset 0: the dump is blank")
        .says("2 added, 1 refused");
    assert_eq!(statuses(&project), ["snapshot-new", "pass"]);
    project.kerncase("accept").exits(0);
    assert_eq!(statuses(&project), ["pass", "pass"]);
    empty_the_kernels(&project);
    assert_eq!(statuses(&project), ["snapshot-changed", "unwritten"]);
}

#[test]
fn a_bullet_dump_can_be_told_what_it_lacks() {
    let project = with_samples("bullet/02-arguments-only");
    let rename = |from: &str, to: &str| fs::rename(project.path(from), project.path(to)).unwrap();
    rename("in/count_above.bin", "in/first");
    rename("in/count_above.after.bin", "in/second");
    rename("in/kernel.cl", "two.cl");
    project.write("two.cl", project.read("two.cl") + &project.read("two.cl").replace("count_above", "twin"));
    project.kerncase("import in/first").exits(2).says("name the source or module with --kernel");
    project
        .kerncase("import in/first --kernel two.cl")
        .exits(2)
        .says("(it has count_above, twin); name it with --entry");
    project
        .kerncase("import in --kernel two.cl --entry twin --after in/second --work-items 100")
        .exits(0)
        .says("reproduces");
    assert!(project.read("cases/first.toml").contains("global = [128, 1]"));
}

#[test]
fn apex_files_import_and_check_with_no_device() {
    let project = with_samples("apex");
    project.kerncase("import in --device none-such").exits(0).says("12 added").says("it was not probed");
    project.kerncase("check").exits(0).says("12 cases valid");
    let partial = project.read("cases/Demo_markWindow_00100016.toml");
    assert!(partial.contains("[buffers.hits]\ntype = \"i32\"\nshape = 24\nintent = \"out\"\n"), "{partial}");
    assert!(partial.contains("{ buffer = \"samples\", offset = -40 }") && partial.contains("tolerance = \"apex\""));
    assert_eq!(project.files("snapshots/Demo_markWindow_00100016"), ["history.snap", "hits.snap"]);
    assert!(!project.path("snapshots/Demo_gather_00000077E700").exists());
    assert!(project.read("cases/Field_rescale_00100300.toml").contains("entry = \"Field_rescale_templ_1\""));
    let wrong = "import in/01-free-saxpy --kernel in/02-free2d-transpose/kernel.cu";
    project.kerncase(wrong).exits(2).says("no kernel \"Demo_saxpy\" (it has Grid_transpose)");
}

#[test]
fn piglit_tests_keep_their_meaning() {
    let project = with_samples("piglit");
    project.kerncase("import in").exits(0).says("4 added");
    fs::remove_dir_all(project.path("in")).unwrap();
    project.kerncase("run").exits(0).says("9 passed, 0 failed, 1 failed as expected");
    // piglit would let both of these pass.
    project.edit("cases/features.toml", "expect = [nan, -inf, 0.1001]", "expect = [nan, -inf, 0.2]");
    project.edit("cases/features.toml", "expect = [3.0, -0.5,", "expect = [nan, -0.5,");
    project.kerncase("run").exits(1).says("7 passed, 2 failed");
}

#[test]
fn a_piglit_test_saved_on_windows_gives_the_same_case() {
    let project = with_samples("piglit");
    let body = |project: &Project| project.read("cases/image.toml").split_once("\n\n").unwrap().1.to_owned();
    project.kerncase("import in/image.program_test").exits(0);
    let windows = Project::new();
    windows.write(
        "image.program_test",
        "\u{feff}".to_owned() + &project.read("in/image.program_test").replace('\n', "\r\n"),
    );
    windows.kerncase("import .").exits(0);
    assert_eq!(body(&windows), body(&project));
}

#[test]
fn a_faulty_piglit_test_is_refused_with_its_line() {
    let project = Project::new();
    project.write("secret.cl", "kernel void k() {}");
    let rows = [
        ("[test]\narg_ot: 0 int 1", "line 4: arg_ot: this key is unknown"),
        ("[test]\narg_out: 0 buffer int[2] 1", "line 4: arg_out: it has 1 values, but needs 2"),
        ("[test]\narg_in: 0 buffer int[99999999999] repeat 0", "the limit of 256 MiB"),
        ("[test]\narg_in: 1 int 1", "line 3: the test has no argument 0"),
        ("program_source_file: ../secret.cl", "line 3: program_source_file: \"../secret.cl\" leads out"),
    ];
    for (lines, cause) in rows {
        project.write("in/bad.program_test", format!("[config]\nkernel_name: k\n{lines}\n"));
        project.kerncase("import in").exits(2).says(cause);
    }
    project.write("in/slip.cl", "/*!\n[confg]\n[test]\n!*/");
    project.kerncase("import in").exits(2).says("slip.cl: line 2: the section [confg] is unknown");
    assert_eq!(project.files(""), ["in/bad.program_test", "in/slip.cl", "secret.cl"]);
}

#[test]
fn a_second_import_adds_nothing_and_edits_are_kept() {
    let project = with_samples("intercept-layer/01-buffers-scalars");
    project.write("cases/blend-0.toml", "# mine").write("kernels/blend.cl", "// mine");
    project.kerncase("import in --no-replay").exits(0);
    assert_eq!(
        (project.read("cases/blend-0.toml"), project.read("kernels/blend.cl")),
        ("# mine".into(), "// mine".into())
    );
    let name = project.files("cases").into_iter().find(|name| name.starts_with("blend-0-")).unwrap();
    let original = project.read(&format!("cases/{name}"));
    fs::rename(project.path(&format!("cases/{name}")), project.path("cases/renamed.toml")).unwrap();
    let snapshots = format!("snapshots/{}", name.trim_end_matches(".toml"));
    fs::rename(project.path(&snapshots), project.path("snapshots/renamed")).unwrap();
    project.edit("cases/renamed.toml", "[kernel]", "tags = \"edited\"\n[kernel]");

    let before = everything(&project);
    project.kerncase("import in in").exits(0).says("0 added, 2 imported already");
    assert_eq!(everything(&project), before);
    project.kerncase("import in --force --no-replay").exits(0);
    assert_eq!(project.read("cases/renamed.toml"), original);
    assert_eq!(everything(&project).len(), before.len());
}

#[test]
fn a_damaged_capture_leaves_nothing_and_stops_no_other() {
    let project = with_samples("apex/01-free-saxpy");
    let file = fs::read(project.path("in/Demo_saxpy_00100001")).unwrap();
    project.write("in/cut", &file[..700]).write("in/newer", [&[104], &file[1..]].concat());
    project
        .kerncase("import in --into out --no-replay")
        .exits(2)
        .says("in/cut: offset 4: cut short: the file should have 1400 bytes, and has 700")
        .says("in/newer: offset 0: APEX version 104 is unknown")
        .says("1 added, 2 refused");
    project.kerncase("import in/cut in/expected.json absent --into none").exits(2).says("0 added, 3 refused");
    assert!(!project.path("none").exists());
}

#[test]
fn a_name_in_a_capture_leads_nowhere() {
    let project = with_samples("intercept-layer");
    project.write("secret.h", "// the secret");
    project.write(&format!("{BLEND}/kernelName.txt"), "../../x/\"{y}\u{1b}");
    project.edit(&format!("{BLEND}/kernel.cl"), "__kernel", "#include \"../../../secret.h\"\n__kernel");
    let imported = project.kerncase(&format!("import {BLEND} --into deep/out --no-replay")).exits(0);
    imported.says("the header \"secret.h\" was not found");
    let written = project.files("deep");
    assert!(
        written.contains(&"out/cases/x_y_-0.toml".to_owned()) && written.contains(&"out/kernels/x_y.cl".to_owned()),
        "{written:?}"
    );
    assert!(written.iter().all(|name| name.starts_with("out/") && !name.contains("secret")), "{written:?}");
    project.kerncase("check deep/out/cases").exits(0);
}

#[test]
fn a_replay_that_differs_says_by_how_much_and_loosens_nothing() {
    let project = with_samples("intercept-layer");
    project.edit(&format!("{BLEND}/kernel.cl"), "flip ? -v : v", "(flip ? -v : v) + 0.25f");
    project
        .kerncase(&format!("import {BLEND}"))
        .exits(1)
        .says("does not reproduce the recording")
        .says("off by 2.50e-1");
    assert!(project.read("cases/blend-0.toml").contains("rel = 2e-5 }"));
    project.kerncase(&format!("import {BLEND} --force --tolerance '{{ abs = 0.25 }}'")).exits(0).says(": reproduces");
}

#[test]
fn a_case_can_follow_the_projects_own_source() {
    let project = with_samples("intercept-layer");
    let source = project.read(&format!("{BLEND}/kernel.cl")).replace('\0', "").replace("flip ? -v : v", "SIGNED(v)");
    project.write("src/blend.cl", format!("#include <sign.h>\n{source}"));
    fs::remove_dir(project.path("cases")).unwrap();
    project.write("include/sign.h", "#define SIGNED(v) (flip ? -v : v)\n");
    project.kerncase(&format!("import {BLEND} --kernel src/blend.cl -I include")).exits(0).says(": reproduces");
    assert!(project.files("kernels").is_empty());
    project
        .kerncase(&format!("import {BLEND} --kernel src/blend.cl -I include --into elsewhere"))
        .exits(0)
        .says("was copied");
    project.edit("include/sign.h", "-v : v", "v : -v");
    assert_eq!(statuses(&project), ["snapshot-changed"]);
    project.kerncase("run elsewhere/cases").exits(0);
}

#[test]
fn a_launch_that_changed_nothing_never_becomes_a_case_that_an_empty_kernel_passes() {
    let project = with_samples("intercept-layer/02-local-offset-options");
    let capture = "in/Enqueue_0_tile_sum";
    // As when the program launches the kernel a second time.
    for name in project.files(&format!("{capture}/Post")) {
        project.write(
            &format!("{capture}/Pre/{name}"),
            fs::read(project.path(&format!("{capture}/Post/{name}"))).unwrap(),
        );
    }
    project.kerncase("import in --no-replay").exits(3).says("the launch changed nothing");
    project.kerncase("import in").exits(0).says(": reproduces");
    empty_the_kernels(&project);
    assert_eq!(statuses(&project), ["unwritten"]);
    project.kerncase("import in --kernel kernels/tile_sum.cl").exits(3).says("it writes no values at all");
}

#[test]
fn a_capture_with_no_results_is_a_reproducer_and_then_a_snapshot_test() {
    let project = with_samples("intercept-layer");
    fs::remove_dir_all(project.path(&format!("{BLEND}/Post"))).unwrap();
    project.edit(&format!("{BLEND}/kernel.cl"), "y[i] = flip", "y[i + 1] = flip");
    project.edit(&format!("{BLEND}/kernel.cl"), "if (i >= limit) return;", "");
    project.kerncase(&format!("import {BLEND}")).exits(0).says("reproduces a fault");
    assert_eq!(statuses(&project), ["out-of-bounds"]);
    project.edit("kernels/blend.cl", "y[i + 1]", "y[i]");
    assert_eq!(statuses(&project), ["snapshot-new"]);
}

#[test]
fn what_the_checker_finds_in_captured_code_is_allowed_and_told() {
    let project = with_samples("intercept-layer");
    let racy = "local int last; last = i; if (last < 0) return; if (i >= limit) return;";
    project.edit(&format!("{BLEND}/kernel.cl"), "if (i >= limit) return;", racy);
    project.kerncase(&format!("import {BLEND}")).exits(0).says("the checker found `race`").says("yes         race");
    assert_eq!(statuses(&project), ["pass"]);
    project.edit("cases/blend-0.toml", "reason = \"race\"", "reason = \"barrier\"");
    assert_eq!(statuses(&project), ["race"]);
}

#[test]
fn the_ids_that_the_first_release_wrote_are_still_given() {
    let stored = fs::read_to_string(checkout("tests/captures/import-ids.txt")).unwrap();
    let rows: Vec<(&str, &str)> = stored.lines().skip(1).map(|line| line.split_once(' ').unwrap()).collect();
    assert!(rows.len() > 30);
    for same_import in rows.chunk_by(|one, next| one.1 == next.1) {
        let (samples, options) = same_import[0].1.split_once(' ').unwrap_or((same_import[0].1, ""));
        let project = Project::new();
        project.copy(&checkout(&format!("tests/{samples}")), "in");
        for (id, _) in same_import {
            project.write(&format!("cases/{id}.toml"), format!("# Import id: {id}\n"));
        }
        let imported = project.kerncase(&format!("import in --no-replay {options}")).exits(0);
        imported.says(&format!("0 added, {} imported already", same_import.len()));
    }
}

#[test]
fn force_rewrites_the_imported_manifest_and_never_a_copy() {
    let project = with_samples("intercept-layer/01-buffers-scalars");
    project.kerncase("import in --no-replay").exits(0);
    let original = project.read("cases/blend-0.toml");
    let edited = original.clone() + "# a day of edits\n";
    project.write("cases/blend-0.toml", &edited).write("cases/a-copy.toml", &edited);
    project.kerncase("import in --no-replay --force").exits(0);
    assert_eq!([project.read("cases/blend-0.toml"), project.read("cases/a-copy.toml")], [original, edited]);

    fs::rename(project.path("cases/blend-0.toml"), project.path("cases/moved.toml")).unwrap();
    let before = everything(&project);
    project.kerncase("import in --no-replay --force").exits(2).says("cases/a-copy.toml, cases/moved.toml all come");
    assert_eq!(everything(&project), before);
}

#[test]
fn a_replay_that_cannot_run_is_no_failure_although_the_project_denies_skips() {
    let project = with_samples("intercept-layer/01-buffers-scalars");
    project.write("kerncase.toml", "deny = ['skip']");
    project.kerncase("import in --device none-such").exits(0).says("not replayed");
}
