//! Recordings in capture format 1, which every release must read. Never record them again.

use super::*;
use std::fs;

fn with_stored(api: &str) -> Project {
    let project = Project::new();
    project.copy(&checkout("tests/record/format-1").join(api), "captures");
    project
}

#[test]
fn opencl_launches_import_and_give_their_verdicts() {
    let project = with_stored("opencl");
    project.kerncase("import captures --into .");
    // By name: alias, scale, scatter, shift.
    assert_eq!(verdicts(&project), ["pass", "pass", "crash", "pass"]);
}

#[test]
fn cuda_launches_import_as_valid_cases() {
    let project = with_stored("cuda");
    project.kerncase("import captures --into .");
    assert_eq!(project.files("cases").iter().filter(|file| file.ends_with(".toml")).count(), 7);
    project.kerncase("check").exits(0);
}

#[test]
fn damage_is_refused_with_its_cause() {
    const LAUNCH: &str = "captures/000001-scale.launch";
    let project = with_stored("opencl");
    let good = fs::read(project.path(LAUNCH)).unwrap();
    let refused = |cause| {
        project.kerncase(&format!("import {LAUNCH} --into .")).exits(2).says("000001-scale.launch").says(cause);
        assert!(project.files("cases").is_empty() && project.files("kernels").is_empty());
    };
    let changed = |at: usize| [&good[..at], &[good[at] ^ 3], &good[at + 1..]].concat();
    for (bytes, cause) in [
        (changed(8), "offset 8: capture format 2 is unknown"),
        (changed(20), "the checksum does not match"),
        (changed(19), "cannot fit"),
        (good[..good.len() - 1].to_vec(), "cut short"),
    ] {
        project.write(LAUNCH, bytes);
        refused(cause);
    }
    project.write(LAUNCH, &good);
    for file in project.files("captures/data").iter().map(|file| format!("captures/data/{file}")) {
        project.write(&file, fs::read(project.path(&file)).unwrap().iter().map(|byte| !byte).collect::<Vec<_>>());
    }
    refused("is damaged");
    fs::remove_dir_all(project.path("captures/data")).unwrap();
    refused("is missing");
}
