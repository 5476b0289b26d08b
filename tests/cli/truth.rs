//! Exit codes and reports agree with what happened, also when writing them fails.

use crate::common::{Project, Ran, binary};
use crate::running::MISSING_BARRIER;
use crate::{EXPECT_DOUBLE, doubling, project_with};

/// `kerncase` with the shell's redirections.
fn in_shell(project: &Project, args: &str) -> Ran {
    Ran::of(project.program("sh").args(["-c", &format!("exec \"$0\" {args}")]).arg(binary()))
}

#[test]
fn lost_output_is_never_a_success_and_never_a_panic() {
    let project = project_with(&doubling("4", EXPECT_DOUBLE));
    for command in ["run", "run --format json", "run --watch", "list", "check", "schema", "devices", "cache"] {
        for redirection in ["> /dev/full", ">&-", "1< /dev/null"] {
            in_shell(&project, &format!("{command} {redirection}")).exits(2).says("cannot write to standard output");
        }
        let (_, closed_pipe) = std::io::pipe().unwrap();
        assert!(!Ran::of(project.command(command).stdout(closed_pipe)).exits(2).stderr.contains("error"));
    }
    in_shell(&project, "--help > /dev/full").exits(2);
    for (command, code) in [("run", 0), ("run nothing", 3), ("prune", 0), ("import nothing", 2), ("merge nothing", 2)] {
        in_shell(&project, &format!("{command} 2> /dev/full")).exits(code);
    }
    project.kerncase("run --junit /dev/full").exits(2).says("cannot write /dev/full");
}

#[test]
fn no_way_of_ending_leaves_an_old_green_report() {
    let project = project_with(&doubling("4", EXPECT_DOUBLE));
    for ending in ["run nothing", "run --failed", "run --set m=1", "bench --compare", "merge nothing.json"] {
        project.kerncase("run --junit junit.xml --html page.html").exits(0);
        assert_ne!(project.kerncase(&format!("{ending} --junit junit.xml --html page.html")).code, 0);
        assert!(project.read("junit.xml").contains(r#"errors="1""#), "{ending}");
        assert!(project.read("page.html").contains("ended without results"), "{ending}");
    }
}

#[test]
fn an_empty_shard_passes_and_one_with_no_device_fails_the_merge() {
    let project = project_with(&doubling("4", EXPECT_DOUBLE));
    let shard = |number| project.command(&format!("run --format json --shard {number}/2"));
    for number in [1, 2] {
        project.write(&format!("{number}.json"), Ran::of(&mut shard(number)).exits(0).stdout);
    }
    project.kerncase("merge 1.json 2.json").exits(0).says("1 passed");

    project.write("cases/a.toml", format!("[matrix]\nn = [1, 2, 3, 4, 5, 6]\n{}", doubling("'n'", EXPECT_DOUBLE)));
    project.write("1.json", Ran::of(&mut shard(1)).exits(0).stdout);
    project.write("2.json", Ran::of(shard(2).env("OCL_ICD_VENDORS", project.path("none"))).exits(3).stdout);
    project.kerncase("merge 1.json 2.json").exits(2).says("shard 2/2 did not run on opencl, as other shards did");
}

#[test]
fn a_source_that_did_not_run_is_in_every_report() {
    let project = project_with(&doubling("4", EXPECT_DOUBLE));
    // The results of a machine on which the case had a source for CUDA, and no device.
    let line = project.kerncase("run --shard 1/1 --format json").exits(0).stdout;
    project.write("1.json", line.replacen('{', r#"{"not_run":{"cuda":"no driver"},"#, 1));
    project.kerncase("merge 1.json --junit junit.xml --html page.html").exits(0).says("1 case did not run on cuda");
    assert!(project.read("junit.xml").contains(r#"<testsuite name="cuda" tests="1""#));
    assert!(project.read("page.html").contains("1 case did not run on cuda: no driver"));
    project.kerncase("merge 1.json --deny skip").exits(1).says("it did not run on cuda");

    project.write(
        "cases/a.toml",
        "[kernel]\nbuild = 'succeeds'\nopencl = 'kernel void k() {}'\ncuda = '__global__ void k() {}'",
    );
    let ran = Ran::of(project.command("run --format json").env("OCL_ICD_VENDORS", project.path("none")));
    assert!(ran.results()[0]["not_run"]["opencl"].as_str().unwrap().contains("no OpenCL"), "{ran:?}");
}

#[test]
fn a_failed_build_is_shown_once_for_all_cases_that_share_it() {
    let project = project_with(&format!("[matrix]\nn = [1, 2, 3]\n{}", doubling("'n'", EXPECT_DOUBLE)));
    project.write("cases/b.toml", doubling("4", EXPECT_DOUBLE));
    let ran = project.edit("kernels/k.cl", "2 *", "zork *").kerncase("run --html page.html").exits(1);
    for report in [ran.says("(and 3 more alike)").stdout, project.read("page.html")] {
        let counts = ["undeclared identifier", "cache/logs/"].map(|text| report.matches(text).count());
        assert_eq!(counts, [1, 1], "{report}");
    }
    assert!(project.read("page.html").contains("a[n=3]"));
}

#[test]
fn a_variable_left_in_the_environment_makes_no_worker() {
    let project = project_with(&doubling("4", "expect = 0"));
    for value in ["4", "opencl", r#"{"role":"Compile","socket":1,"phase":""}"#] {
        Ran::of(project.command("run").env("KERNCASE_WORKER", value)).exits(1).says("1 failed");
    }
}

#[test]
fn what_a_kernel_prints_neither_hides_a_finding_nor_makes_one() {
    let printing = "for (int line = 0; line < 400; line++) printf(\"\\tKernel: no finding, but a line %d\\n\", line);";
    let project = project_with(&MISSING_BARRIER.replace("/* barrier */", &format!("{printing} /* barrier */")));
    project.kerncase("run --api opencl --sanitize").exits(1).says("data race");
    project.edit("cases/a.toml", "/* barrier */", "barrier(CLK_LOCAL_MEM_FENCE);");
    project.kerncase("run --api opencl --sanitize").exits(0);
}

#[test]
fn the_simulator_has_the_devices_local_memory_and_optimizes_nothing_away() {
    let sound = MISSING_BARRIER.replace("/* barrier */", "barrier(CLK_LOCAL_MEM_FENCE); /* more */");
    // Oclgrind by itself has 32 KiB.
    let project = project_with(&sound.replacen("tile[8]", "tile[12000]", 1));
    project.kerncase("run --api opencl --sanitize").exits(0);
    project.edit("cases/a.toml", "/* more */", "int unused = out[i + 8];");
    project.kerncase("run --api opencl --sanitize").exits(1).says("Invalid read");
}
