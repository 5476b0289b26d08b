//! Another crate, outside the checkout, under `cargo test`, nextest and the real `cargo insta`.

use crate::common::{Project, Ran, checkout};
use crate::{DOUBLE, EXPECT_DOUBLE, doubling};
use std::fs;

#[test]
fn another_crate_goes_through_the_whole_story() {
    let project = Project::new();
    project
        .write("Cargo.toml", "[package]\nname = 'user'\nversion = '0.1.0'\nedition = '2021'\n")
        .write("src/lib.rs", "");
    project.write("Cargo.lock", fs::read(checkout("Cargo.lock")).unwrap());
    Ran::of(project.command("init --from").arg(checkout(""))).exits(0).says("updated Cargo.toml");
    // With the checkout's profile and target folder, it finds the dependencies built.
    project.edit("Cargo.toml", "opt-level = 3", "opt-level = 0\n[profile.dev]\nopt-level = 2\ndebug = false");
    let command = |args: &str| {
        let mut cargo = project.program("cargo");
        cargo.args(shlex::split(args).unwrap()).env("CARGO_TARGET_DIR", format!("{}/..", env!("CARGO_TARGET_TMPDIR")));
        cargo
    };
    let cargo = |args: &str| Ran::of(&mut command(args));
    cargo("test").exits(0).says("example[n=1000] ... ok");
    let absent = ["OCL_ICD_VENDORS", "KERNCASE_NVRTC", "KERNCASE_NVCC"].map(|name| (name, project.path("none")));
    Ran::of(command("test").envs(absent)).exits(101).says("pocl-opencl-icd");
    fs::remove_file(project.path("cases/example.toml")).unwrap();
    cargo("test").exits(101).says("no manifest");

    project.write("kernels/k.cl", DOUBLE).write("cases/plain.toml", doubling("4", EXPECT_DOUBLE));
    project.write("cases/deep/a.toml", format!("[matrix]\nn = [6, 3000]\n{}", doubling("'n'", "")));
    let new = cargo("test").exits(101).says("snapshot-new").says("1 passed; 2 failed");
    assert!(!new.stderr.contains("Compiling"), "a new manifest needs no rebuild");
    cargo("insta accept").exits(0);
    cargo("test").exits(0).says("3 passed");
    cargo("test -- --exact deep/a[n=6]").exits(0).says("1 passed");
    cargo("test -- --no-capture plain n=6").exits(0).says("2 passed; 0 failed; 0 ignored; 0 measured; 1 filtered out");
    project.write("cases/broken.toml", "[[case]]\nname = 'smoke'\nkernal = 1");
    cargo("test smoke").exits(101).says("kernal");
    cargo("test plain").exits(0);
    fs::remove_file(project.path("cases/broken.toml")).unwrap();

    project.edit("kernels/k.cl", "2 * x[i]", "i == 5 ? 0 : 2 * x[i]");
    cargo("test").exits(101).says("snapshot-changed").says("y[5] is 0.0");
    cargo("insta reject").exits(0);
    assert_eq!(project.files("snapshots").len(), 3);
    // The review reads keys from a terminal, which `script` gives it.
    let review = "(while sleep 0.5; do printf a; done) | script -qec 'cargo insta test --review' /dev/null";
    let mut shell = project.program("sh");
    shell.args(["-c", review]).envs(command("").get_envs().filter_map(|(name, value)| Some((name, value?))));
    Ran::of(&mut shell).exits(0).says("accepted");
    cargo("test").exits(0);
    cargo("nextest run").exits(0).says("3 passed");
    the_tests_of_a_nextest_run_share_a_worker_that_ends_with_it(&project, &cargo);
    // The library's calls share those workers too, and each sees the files as they are then.
    let test = "#[test] fn edits() {
        let run = || kerncase::Cases::new(\"cases/plain.toml\").run().passed();
        let (right, passed) = (std::fs::read_to_string(\"kernels/k.cl\").unwrap(), run());
        std::fs::write(\"kernels/k.cl\", right.replace(\"2 *\", \"3 *\")).unwrap();
        assert_eq!((passed, run()), (true, false));
        std::fs::write(\"kernels/k.cl\", right).unwrap();
    }";
    project.write("src/lib.rs", test);
    cargo("nextest run --lib").exits(0).says("1 passed");
    project.write("src/lib.rs", "");

    project.edit("cases/deep/a.toml", "[matrix]\nn = [6, 3000]", "requires = 'cl_nothing'\n[matrix]\nn = [3000]");
    cargo("test").exits(0).says("ignored (requires cl_nothing)");
    Ran::of(command("test").env("KERNCASE_DENY", "skip")).exits(101).says("`skip` is denied: requires cl_nothing");
    cargo("nextest run").exits(0).says("1 passed, 1 skipped");
    cargo("insta test --unreferenced=delete").exits(0);
    assert_eq!(project.files("snapshots"), ["deep/a/[n=3000]@y.snap", "deep/a/[n=3000]@y.snap.npy.zst"]);

    project.edit("kernels/k.cl", "i == 5", "i == 1");
    cargo("insta test").exits(1).says("mismatch");
}

/// Each case's `make` command notes the process that started it, which is the worker.
fn the_tests_of_a_nextest_run_share_a_worker_that_ends_with_it(project: &Project, cargo: &dyn Fn(&str) -> Ran) {
    let make = r#"make = { run = ['sh', '-c', 'echo $PPID >>../workers; cp ../kernels/k.cl "$0"', '{out}', '{n}'], output = 'cl' }"#;
    let manifest = doubling("4", EXPECT_DOUBLE).replace("source = \"k.cl\"", make);
    project.write("cases/made.toml", format!("[matrix]\nn = [1, 2, 3]\n{manifest}"));
    cargo("nextest run -j 1 made").exits(0).says("3 passed");
    fs::remove_file(project.path("cases/made.toml")).unwrap();
    let noted = project.read("workers");
    let workers: std::collections::HashSet<&str> = noted.lines().collect();
    assert_eq!((noted.lines().count(), workers.len()), (3, 1));
    // A process that has ended, and that nobody has reaped, has no command line.
    let is_alive =
        || fs::read(format!("/proc/{}/cmdline", noted.lines().next().unwrap())).is_ok_and(|it| !it.is_empty());
    let has_ended = (0..600).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(100));
        !is_alive()
    });
    assert!(has_ended);
}
