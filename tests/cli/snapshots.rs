//! The life of a snapshot, with no cargo.

use crate::common::{Project, Ran};
use crate::running::{TWO_DEVICES, eventually};
use crate::{doubling, project_with};
use std::fs;
use std::process::Stdio;

fn accepted(shape: &str, output: &str) -> Project {
    let project = project_with(&doubling(shape, output));
    project.kerncase("run").exits(1).says("snapshot-new");
    project.kerncase("accept").exits(0);
    project
}

fn contents(project: &Project) -> Vec<(String, Vec<u8>)> {
    let read = |name: String| (name.clone(), fs::read(project.path(&format!("snapshots/{name}"))).unwrap());
    project.files("snapshots").into_iter().map(read).collect()
}

fn review(project: &Project, keys: &str) -> Ran {
    project.write("keys", keys);
    Ran::of(project.command("review").stdin(fs::File::open(project.path("keys")).unwrap())).exits(0)
}

#[test]
fn new_accept_pass_change_fail_review_pass_with_no_cargo() {
    for shape in ["[2, 3]", "[50, 60]"] {
        let project = project_with(&doubling(shape, ""));
        // PoCL needs its linker.
        let kerncase = |args| Ran::of(project.command(args).env("PATH", "/usr/bin:/bin"));
        kerncase("run").exits(1).says("snapshot-new");
        kerncase("accept").exits(0);
        kerncase("run").exits(0);
        let before = contents(&project);
        project.edit("kernels/k.cl", "2 * x[i]", "i == 4 ? 9 : 2 * x[i]");
        kerncase("run").exits(1).says("snapshot-changed");
        review(&project, "s\n").says("changed: 1 of").says("is 9.0, expected");
        review(&project, "r\n");
        assert_eq!(contents(&project), before);
        kerncase("run").exits(1);
        review(&project, "?\na\n");
        kerncase("run").exits(0);
        assert_eq!(contents(&project).len(), before.len());
    }
}

#[test]
fn one_change_in_16_million_is_found_and_noise_changes_no_file() {
    let project = accepted("[4096, 4096]", "tolerance = { ulp = 2 }");
    let before = contents(&project);
    project.edit("kernels/k.cl", "2 * x[i]", "as_float(as_int(2 * x[i]) + 1)").kerncase("run").exits(0);
    assert!(contents(&project) == before);
    project.edit("kernels/k.cl", "+ 1)", "+ (i == 3000 * 4096 + 77) * 9)");
    project.kerncase("run").exits(1).says("1 of 16777216").says("y[3000, 77]");
}

#[test]
fn nothing_is_written_under_ci_or_by_a_run_that_fails_otherwise() {
    let project = project_with(&doubling("8", ""));
    Ran::of(project.command("run").env("CI", "true")).exits(1).says("snapshot-new");
    project.edit("kernels/k.cl", "y[i] =", "y[8] = y[i] =").kerncase("run").exits(1).says("out-of-bounds");
    assert_eq!(project.files("snapshots"), [""; 0]);
}

#[test]
fn a_pending_snapshot_goes_once_it_is_outdated() {
    let project = accepted("8", "");
    project.edit("kernels/k.cl", "2 *", "3 *").kerncase("run").exits(1);
    assert_eq!(project.files("snapshots"), ["a/y.snap", "a/y.snap.new"]);
    project.edit("kernels/k.cl", "3 *", "2 *").kerncase("run").exits(0);
    assert_eq!(project.files("snapshots"), ["a/y.snap"]);
}

#[test]
fn each_kind_of_damage_has_its_own_message() {
    let project = accepted("[2, 3]", "");
    let text = project.read("snapshots/a/y.snap");
    let with = |text: String| project.write("snapshots/a/y.snap", text).kerncase("run");
    with(text.replace('\n', "\r\n")).exits(0);
    with(text.replace("---\n[", "---\n<<<<<<< ours\n[")).exits(1).says("merge conflict at line 5");
    with(text.replace("f32", "f64")).exits(1).says("holds f64, and the type is now f32");
    with(text.replace("[2, 3]", "[3, 2]")).exits(1).says("has the shape [3, 2], and the shape is now [2, 3]");
    with(text[..text.rfind('[').unwrap()].to_owned()).exits(1).says("has 3 values, where its shape needs 6");

    let project = accepted("2000", "");
    let mut data = fs::read(project.path("snapshots/a/y.snap.npy.zst")).unwrap();
    data[3000] ^= 1;
    project.write("snapshots/a/y.snap.npy.zst", data).kerncase("run").exits(1).says("damaged data file");
    fs::remove_file(project.path("snapshots/a/y.snap.npy.zst")).unwrap();
    project.kerncase("run").exits(1).says("missing its data file");
    project.kerncase("accept cases/a.toml").exits(0);
    project.kerncase("run").exits(0);
}

#[test]
fn devices_share_a_snapshot_or_disagree_or_have_one_each() {
    let project = project_with(&doubling("8", ""));
    let run = |options: &str| Ran::of(project.command(&format!("run {options}")).envs([TWO_DEVICES]));
    run("--device all").exits(1);
    assert_eq!(project.files("snapshots"), ["a/y.snap.new"]);
    project.edit("cases/a.toml", "{ random = [1, 2] }", "'device_units == 1'");
    run("--device all").exits(1).says("devices disagree");
    assert_eq!(project.files("snapshots"), [""; 0]);
    run("--device basic").exits(1).says("awaits");
    run("--device pthread").exits(1).says("devices disagree");

    project.edit("cases/a.toml", "[kernel]", "snapshot = 'per-device'\n[kernel]");
    run("--device all").exits(1);
    project.kerncase("accept").exits(0);
    run("--device all").exits(0);
    project.kerncase("prune --delete").exits(0);
    assert_eq!(project.files("snapshots").len(), 2);
}

#[test]
fn the_fields_of_an_unordered_struct_are_renewed_together() {
    let manifest = "[kernel]\nsource = 'k.cl'\n[launch]\nentry = 'k'\nglobal = 4\nargs = ['p']\n[buffers.p]\nshape = 4\n\
        intent = 'out'\ntolerance = { unordered = true }\nfields = { id = { type = 'i32' }, weight = { type = 'i32' } }";
    let project = project_with(manifest);
    project.write("kernels/k.cl", "typedef struct { int id, weight; } P;\nkernel void k(global P *p) { int i = get_global_id(0); p[i] = (P){ i, 2 * i }; }");
    for (from, to) in [("2 * i", "3 * i"), ("p[i] = (P){ i, 3", "p[3 - i] = (P){ i, 4")] {
        project.edit("kernels/k.cl", from, to).kerncase("run").exits(1);
        project.kerncase("accept").exits(0);
        project.kerncase("run").exits(0);
    }
}

#[test]
fn prune_deletes_only_what_no_case_can_own() {
    let project = project_with(&format!("[matrix]\nn = [2, 2000]\n{}", doubling("'n'", "")));
    project.write("cases/broken.toml", doubling("2", "")).write("cases/gone.toml", doubling("2", ""));
    project.write("snapshots/other__test.snap", "---\nsource: tests/other.rs\n---\ntext\n").kerncase("run").exits(1);
    project.kerncase("accept").exits(0);
    project
        .edit("cases/a.toml", "[matrix]\nn = [2, 2000]", "requires = 'cl_nothing'\n[matrix]\nn = [2]")
        .write("cases/broken.toml", "[");
    fs::remove_file(project.path("cases/gone.toml")).unwrap();
    let before = project.files("snapshots");
    assert_eq!(project.kerncase("prune").exits(0).stdout.lines().count(), 3);
    assert_eq!(project.files("snapshots"), before);
    std::os::unix::fs::symlink("/absent/cases", project.path("cases/gone")).unwrap();
    project.kerncase("prune --delete").exits(2).says("cases/gone");
    fs::remove_file(project.path("cases/gone")).unwrap();
    project.kerncase("prune --delete").exits(0);
    assert_eq!(project.files("snapshots"), ["a/[n=2]@y.snap", "broken/y.snap", "other__test.snap"]);
}

#[test]
fn killing_accept_loses_no_snapshot() {
    let project = project_with(&format!("[matrix]\nturn = {:?}\n{}", Vec::from_iter(0..200), doubling("20000", "")));
    project.kerncase("run").exits(1);
    project.kerncase("accept").exits(0);
    project.edit("kernels/k.cl", "2 *", "3 *").kerncase("run").exits(1);
    let pending = || project.files("snapshots").iter().filter(|name| name.ends_with(".new")).count();
    for _ in 0..10 {
        let before = pending();
        let mut accept = project.command("accept").stdout(Stdio::null()).spawn().unwrap();
        eventually(|| before == 0 || pending() < before);
        accept.kill().and_then(|()| accept.wait()).unwrap();
    }
    project.kerncase("accept").exits(0);
    project.kerncase("run").exits(0).says("200 passed");
    assert_eq!(project.files("snapshots").len(), 400);
}

#[test]
fn a_pending_snapshot_is_refused_once_any_of_its_inputs_has_changed() {
    let project = accepted("8", "");
    let good = project.read("snapshots/a/y.snap");
    project.write("kernels/factor.h", "#define FACTOR 3\n");
    project.edit("kernels/k.cl", "2 *", "FACTOR *").edit("kernels/k.cl", "kernel", "#include \"factor.h\"\nkernel");
    project.write("kerncase.toml", "timeout = '50s'");
    project.kerncase("run").exits(1).says("snapshot-changed");
    for (file, from, to) in [
        ("kernels/factor.h", "3", "2"),
        ("kernels/k.cl", "x[i]", "-x[i]"),
        ("cases/a.toml", "[1, 2]", "[1, 3]"),
        ("kerncase.toml", "50s", "51s"),
    ] {
        project.edit(file, from, to).kerncase("accept").exits(2).says(&format!("{file} has changed"));
        assert_eq!(project.read("snapshots/a/y.snap"), good);
        project.edit(file, to, from);
    }
    // The project may move between the run and the review.
    let moved = crate::common::Project::new();
    moved.copy(&project.root, ".").kerncase("accept").exits(0);
    assert!(!moved.read("snapshots/a/y.snap").contains("made_from"));

    project.edit("kernels/k.cl", "FACTOR", "oops").kerncase("run").exits(1).says("build");
    assert_eq!(project.files("snapshots"), ["a/y.snap"]);
}

#[test]
fn a_pending_snapshot_that_was_cut_anywhere_is_never_accepted() {
    let project = project_with(&doubling("2", ""));
    project.kerncase("run").exits(1);
    let text = project.read("snapshots/a/y.snap.new");
    for len in (0..text.len() - 1).rev().step_by(3) {
        project.write("snapshots/a/y.snap.new", &text[..len]).kerncase("accept");
        assert_eq!(project.files("snapshots"), ["a/y.snap.new"], "cut at {len}");
    }
    project.write("snapshots/a/y.snap.new", &text[..text.len() - 4]).kerncase("accept").exits(2).says("is damaged");
}

#[test]
fn prune_keeps_the_snapshots_of_manifests_that_run_only_by_name_and_takes_unfinished_files() {
    let project = project_with(&doubling("2", ""));
    project.write("quick.toml", doubling("2000", "")).write("cases/.draft/b.toml", doubling("2", ""));
    project.kerncase("run quick.toml cases/.draft/b.toml").exits(1);
    project.kerncase("accept").exits(0);
    let before = project.files("snapshots");
    assert_eq!(before.len(), 3);
    project.write("snapshots/quick/.kerncase-unfinished", "").kerncase("prune --delete").exits(0);
    assert_eq!(project.files("snapshots"), before);
}

#[test]
fn a_mask_of_the_results_cannot_shrink_what_a_snapshot_checks() {
    for tolerance in ["'exact'", "{ unordered = true }"] {
        let project = project_with(&doubling("16", &format!("only = 'after.y[i] != -1'\ntolerance = {tolerance}")));
        project.edit("kernels/k.cl", "2 * x[i]", "i < 8 ? 7.0f - i : -1").kerncase("run").exits(1);
        project.kerncase("accept").exits(0);
        project.kerncase("run").exits(0);
        // The value that goes is 0, as are those that a snapshot leaves out.
        project.edit("kernels/k.cl", "i < 8", "i < 7").kerncase("run").exits(1).says("7 values, and it selected 8");
        project.edit("snapshots/a/y.snap", "info:\n  selected: 8\n", "").edit("kernels/k.cl", "i < 7", "i < 1");
        project.kerncase("run").exits(1).says("6 of 16 values are no longer selected");
    }
}
