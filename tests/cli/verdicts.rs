//! Manifests with a known verdict. The first line of each is `# want: STATUS [REASON [BUFFER [INDEX]]]`,
//! and each `# says: TEXT` must be in its message, warnings or output. An invalid case must have one, or any
//! error would pass for the one that it is about.

use crate::common::{Project, checkout};

pub fn hold(project: &Project, options: &str) {
    let results = project.kerncase(&format!("run --format json {options}")).results();
    let manifests: Vec<String> = project.files("cases").into_iter().filter(|name| name.ends_with(".toml")).collect();
    let mut wrong = Vec::new();
    for name in &manifests {
        let text = project.read(&format!("cases/{name}"));
        let want: Vec<&str> =
            text.lines().next().unwrap().split_once("# want:").unwrap().1.split_whitespace().collect();
        assert!(want[0] != "invalid" || text.contains("\n# says: "), "{name} needs a `# says:` line");
        let own: Vec<_> = results.iter().filter(|result| result["file"] == format!("cases/{name}")).collect();
        assert!(!own.is_empty(), "{name} has no result");
        for result in own {
            let got = ["status", "reason", "buffer", "index"].map(|key| result[key].to_string().replace('"', ""));
            let told = format!("{} {} {}", result["message"].as_str().unwrap(), result["warnings"], result["output"]);
            if got[..want.len()] != want
                || text.lines().filter_map(|line| line.strip_prefix("# says: ")).any(|it| !told.contains(it))
            {
                wrong.push(format!("{name}: want {want:?}, got {got:?}: {told}"));
            }
        }
    }
    assert!(manifests.len() > 10 && wrong.is_empty(), "{}", wrong.join("\n"));
    assert_eq!(project.files("snapshots"), [""; 0]);
}

pub fn project(api: &str) -> Project {
    let project = Project::new();
    project.copy(&checkout(&format!("tests/verdicts/{api}")), "cases");
    project
}

#[test]
fn hold_from_source_and_from_cached_binaries_with_one_worker_and_with_eight() {
    let project = project("opencl");
    for jobs in [8, 1, 8] {
        hold(&project, &format!("-j {jobs}"));
    }
}

#[test]
fn check_finds_every_invalid_manifest_with_no_driver() {
    let project = project("opencl");
    let mut check = project.command("check --format json");
    let found = crate::common::Ran::of(check.env("OCL_ICD_VENDORS", project.path("none"))).exits(2).results();
    let mut found: Vec<&str> = found.iter().map(|result| &result["file"].as_str().unwrap()["cases/".len()..]).collect();
    found.sort_unstable();
    let is_invalid = |name: &String| {
        let text = if name.ends_with(".toml") { project.read(&format!("cases/{name}")) } else { String::new() };
        text.contains("# want: invalid") && !text.contains("Only a run shows it.")
    };
    assert_eq!(found, project.files("cases").into_iter().filter(is_invalid).collect::<Vec<_>>());
}

#[test]
fn the_cuda_manifests_are_valid() {
    project("cuda").kerncase("check").exits(0);
}
