//! Which launches are recorded. The scenes make six rounds of: add, add, add on half as many, twice.

use super::*;

#[test]
fn options_choose_launches() {
    let project = project();
    let round = "add add add twice ";
    for (options, scene, expected) in [
        ("", "unmarked", "add add twice".to_owned()),
        ("", "frames", "add add twice".into()),
        ("--kernel 'tw?c*'", "frames", "twice".into()),
        ("--kernel twice --kernel add", "frames", "add add twice".into()),
        ("--frames 2,5-9", "frames", round.repeat(3)),
        ("--every 3", "frames", round.repeat(2)),
        ("--every 6 --frames 1", "frames", round.repeat(2)),
        ("--per-kernel 1", "frames", "add twice ".repeat(6)),
        ("--every 2 --per-frame 2", "frames", "add add ".repeat(3)),
        ("--every 1 --max-samples 5", "frames", format!("{round} add")),
        ("--every 6", "unmarked", "add add add twice".into()),
        ("--frames 2", "unmarked", "add twice".into()),
        ("--per-kernel 2", "unmarked", "add add twice twice".into()),
        ("--per-frame 1", "unmarked", "add".into()),
        ("--frames 7", "frames", String::new()),
        ("--on-failure", "frames", String::new()),
    ] {
        project.kerncase(&format!("record --out captures {options} -- ./app {scene}")).exits(0).says("sum 378");
        assert_eq!(recorded(&project), expected.split_whitespace().collect::<Vec<_>>(), "{options} on {scene}");
        assert_eq!(project.files("captures/data").is_empty(), expected.is_empty(), "{options} on {scene}");
        std::fs::remove_dir_all(project.path("captures")).unwrap();
    }
}

#[test]
fn the_cap_on_samples_holds_across_processes() {
    let project = project();
    let ran = project.kerncase("record --out captures --max-samples 4 -- sh -c './app frames & ./app frames; wait'");
    ran.exits(0).says("reached the cap of 4 (--max-samples)").says("recorded 4 launches");
    assert_eq!(recorded(&project).len(), 4);
}

#[test]
fn a_launch_past_the_cap_on_bytes_leaves_nothing_and_later_ones_fit() {
    let project = project();
    // The first cap is less than the inputs, and the second is passed while the outputs are written.
    for (cap, reason) in [("1MiB", "more than the cap"), ("8MiB", "does not fit")] {
        project
            .kerncase(&format!("record --out captures --max-bytes {cap} -- ./app medium linked"))
            .exits(0)
            .says(reason);
        assert_eq!(recorded(&project), ["twice"]);
        assert_eq!(project.files("captures/data").len(), 4, "the source, its header, the input and the output");
        std::fs::remove_dir_all(project.path("captures")).unwrap();
    }
}

#[test]
fn a_second_run_adds_launches_but_no_equal_data() {
    let project = project();
    project.kerncase("record --out captures -- ./app frames").exits(0);
    let data = project.files("captures/data");
    project.kerncase("record --out captures -- ./app frames").exits(0).says("recorded 3 launches");
    assert_eq!((recorded(&project).len(), project.files("captures/data")), (6, data));
}

#[test]
fn the_environment_alone_switches_recording_on() {
    let project = project();
    project.write("record.env", project.kerncase("record --out captures --kernel twice --print-env").exits(0).stdout);
    let service = |more: &str| {
        let ran = Ran::of(project.program("sh").args(["-c", &format!("set -a; . ./record.env; {more} ./app frames")]));
        assert_eq!((ran.code, ran.stdout.as_str(), ran.stderr.as_str()), (0, "sum 378\n", ""));
    };
    service("");
    assert_eq!(recorded(&project), ["twice"]);
    service("KERNCASE_RECORD_EVERY=often");
    assert!(project.read("captures/kerncase.journal").contains("KERNCASE_RECORD_EVERY: `often` is not a whole number"));
}

#[test]
fn bad_options_are_refused_before_the_program_runs() {
    let project = Project::new();
    project.write("mine/notes.txt", "keep");
    for (options, cause) in [
        ("--out c --frames 5-2", "runs backwards"),
        ("--out c --every 0", "above 0"),
        ("--out c --max-bytes 0", "nothing fits"),
        ("--out mine", "holds other files"),
        ("--out mine/notes.txt", "cannot record into mine/notes.txt"),
    ] {
        project.kerncase(&format!("record {options} -- touch ran")).exits(2).says(cause);
    }
    assert_eq!(project.files("."), ["mine/notes.txt"]);
    project.kerncase("record --out c -- ./absent").exits(2).says("cannot run ./absent");
}
