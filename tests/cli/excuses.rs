//! An `xfail`, a filter or a skip covers only what it names, and `--deny` takes skips and warnings away.

use crate::common::Ran;
use crate::{DOUBLE, EXPECT_DOUBLE, doubling, project_with};

#[test]
fn a_bare_xfail_excuses_neither_a_refused_launch_nor_a_missing_snapshot_nor_our_own_failure() {
    let known = |output| format!("xfail = {{ why = 'wrong results' }}\n{}", doubling("4", output));
    let project = project_with(&known("expect = 0"));
    project.kerncase("run").exits(0).says("1 failed as expected");
    project.write("file", "").kerncase("run --dump file").exits(1).says(": error");
    project.write("cases/a.toml", known("expect = 0") + "local = 3").kerncase("run").exits(1).says(": launch");
    project.write("cases/a.toml", known("")).kerncase("run").exits(1).says(": snapshot-new");
}

#[test]
fn a_timeout_names_its_phase_and_only_the_kernels_is_excused() {
    let slow = "timeout = '3s'\nxfail = { why = 'hangs', reason = 'timeout' }\n";
    let project = project_with(&doubling("1", EXPECT_DOUBLE));
    project
        .write("kernels/k.cl", DOUBLE.replace("y[i] =", "while (((volatile global const float *)x)[0] > 9) {} y[i] ="));
    // The first run builds the kernel, which may take long on a busy machine.
    project.kerncase("run").exits(0);
    project.write("cases/a.toml", slow.to_owned() + &doubling("1", EXPECT_DOUBLE).replace("[1, 2]", "[10, 11]"));
    project.kerncase("run --format json").exits(0).says("was stopped while running the kernel");
    project.write(
        "cases/a.toml",
        slow.to_owned() + &doubling("1", "expect = 'sum(a, 1 << 19, sum(b, 1 << 19, sin(a + b + x[i])))'"),
    );
    project.kerncase("run").exits(1).says(": timeout").says("was stopped while judging the results");
}

#[test]
fn no_filter_hides_an_invalid_manifest_that_might_hold_a_chosen_case() {
    let smoke = |output| format!("{}\n[[case]]\nname = 'smoke'", doubling("4", output));
    let project = project_with(&smoke(EXPECT_DOUBLE));
    project.write("cases/b.toml", smoke("expect = 0")).kerncase("run").exits(1);
    project.write("cases/b.toml", smoke("expcet = 0"));
    for hiding in ["-k smoke", "--exact b/smoke", "--failed", "--api opencl"] {
        project.kerncase(&format!("run {hiding}")).exits(2).says("expcet");
    }
    project.write("cases/other.toml", doubling("4", EXPECT_DOUBLE)).kerncase("run -k other").exits(0);
    project.kerncase("run --exact a/smoke").exits(0);
    project.kerncase("run --exact a/smoke --exact a/smoek").exits(3).says("no selected case has the id `a/smoek`");
}

#[test]
fn denied_skips_and_warnings_fail_a_run_and_a_merge() {
    let project = project_with(&format!("[params]\nspare = 1\n{}", doubling("4", EXPECT_DOUBLE)));
    project.write("cases/b.toml", format!("requires = 'cl_khr_gl_msaa_sharing'\n{}", doubling("4", EXPECT_DOUBLE)));
    project.write("all.json", project.kerncase("run --shard 1/1 --format json").exits(0).stdout);
    for command in ["run", "merge all.json"] {
        project
            .kerncase(&format!("{command} --deny skip"))
            .exits(1)
            .says("`skip` is denied")
            .says("1 passed, 1 failed");
        project.kerncase(&format!("{command} --deny warning")).exits(1).says("`warning` is denied: nothing reads");
        project.write("kerncase.toml", "deny = ['skip']");
        project.kerncase(&format!("{command} --deny warning")).exits(1).says("0 passed, 2 failed");
        project.write("kerncase.toml", "deny = ['skips']").kerncase(command).exits(2).says("did you mean `skip`?");
        project.write("kerncase.toml", "");
    }
    Ran::of(project.command("run").env("KERNCASE_DENY", "skip,warning")).exits(1).says("2 failed");
}
