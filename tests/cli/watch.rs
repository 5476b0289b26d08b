//! `run --watch` reruns what a save affects, and nothing else.

use crate::common::{Project, Ran};
use crate::{DOUBLE, EXPECT_DOUBLE, doubling, project_with};
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::mpsc::channel;
use std::time::Duration;

struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// The running watcher, and a function that waits for its next round and gives each id with its status.
fn watch(project: &Project, options: &str) -> (Killed, impl Fn() -> Vec<String>) {
    let (output, writer) = std::io::pipe().unwrap();
    let mut command = project.command(&format!("run --watch --format json {options}"));
    let watcher =
        Killed(command.stdin(Stdio::null()).stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap());
    let (sender, lines) = channel();
    std::thread::spawn(move || BufReader::new(output).lines().try_for_each(|line| sender.send(line.unwrap())));
    let round = move || {
        let lines = std::iter::repeat_with(|| lines.recv_timeout(Duration::from_secs(60)).unwrap());
        let results =
            lines.take_while(|line| !line.starts_with("watching")).filter_map(|line| serde_json::from_str(&line).ok());
        let mut verdicts: Vec<String> =
            results.map(|it: serde_json::Value| format!("{} {}", it["id"], it["status"]).replace('"', "")).collect();
        verdicts.sort();
        verdicts
    };
    (watcher, round)
}

#[test]
fn every_way_to_replace_a_file_is_seen() {
    let project = project_with(&doubling("4", EXPECT_DOUBLE));
    let kernel = format!("#include \"two.h\"\n{}", DOUBLE.replace("2 *", "TWO *"));
    project.write("kernels/k.cl", &kernel).write("kernels/two.h", "#define TWO 2");
    project.write("good/k.cl", &kernel).write("good/two.h", "#define TWO 2").write("bad.h", "#define TWO 3");
    let (_watcher, round) = watch(&project, "");
    assert_eq!(round(), ["a pass"]);
    let steps = [
        ("rm -r kernels; cp -r good kernels; cp bad.h kernels/two.h", "a fail"),
        ("cp good/two.h kernels/two.h", "a pass"),
        ("mv kernels/two.h kernels/two.h~; cp bad.h kernels/two.h; rm kernels/two.h~", "a fail"),
        ("mv kernels old; cp -r good new; mv new kernels", "a pass"),
        ("rm kernels/two.h", "a fail"),
        ("ln -s ../good/two.h kernels/two.h", "a pass"),
        ("ln -sf ../bad.h kernels/two.h", "a fail"),
        ("echo '#define TWO 2' > bad.h", "a pass"),
        ("rm -r kernels", "a invalid"),
        ("ln -s old kernels", "a fail"),
        ("ln -sfn good kernels", "a pass"),
        ("cp -r cases copy; sed -i 's/2 \\*/3 */' copy/a.toml; rm -r cases; mv copy cases", "a fail"),
        ("sed -i 's/3 \\*/2 */' cases/a.toml", "a pass"),
        ("echo 'timeout = 1' > kerncase.toml", "a invalid"),
        ("rm kerncase.toml", "a pass"),
        ("mkdir v1 v2; cp good/two.h v1; ln -s v1 now; echo 'include = [\"now\"]' > kerncase.toml", "a pass"),
        ("echo '#define TWO 3' > v2/two.h; rm good/two.h; ln -sfn v2 now", "a fail"),
        ("ln -sfn v1 now", "a pass"),
        ("cp v2/two.h kernels/two.h", "a fail"),
    ];
    for (step, verdict) in steps {
        Ran::of(project.program("sh").args(["-ec", step])).exits(0);
        // A step of several commands may be seen half done first.
        while round() != [verdict] {}
    }
}

#[test]
fn a_report_keeps_the_cases_that_did_not_run_again() {
    let project = project_with(&doubling("4", EXPECT_DOUBLE));
    project.write("cases/b.toml", doubling("4", "expect = 0"));
    let (_watcher, round) = watch(&project, "--junit junit.xml");
    assert_eq!(round(), ["a pass", "b fail"]);
    project.write("cases/a.toml", doubling("8", EXPECT_DOUBLE));
    assert_eq!(round(), ["a pass"]);
    assert!(project.read("junit.xml").contains(r#"tests="2""#) && project.read("junit.xml").contains("<failure"));
}

#[test]
fn only_affected_cases_run_again() {
    let project = project_with(&doubling("4", EXPECT_DOUBLE));
    let other =
        doubling("1", "expect = 2").replace("k.cl", "other.cl").replace("{ random = [1, 2] }", "{ file = '{data}' }");
    project
        .write("cases/b.toml", format!("[matrix]\ndata = ['one', 'two']\n{other}"))
        .write("kernels/two.h", "#define TWO 2");
    project.write("kernels/other.cl", format!("#include \"two.h\"\n{}", DOUBLE.replace("2 *", "TWO *")));
    project.write("cases/one", 1f32.to_le_bytes()).write("cases/two", 1f32.to_le_bytes());

    let (_watcher, round) = watch(&project, "");
    assert_eq!(round().len(), 3);
    project.write("cases/two", 5f32.to_le_bytes());
    assert_eq!(round(), ["b[data=two] fail"]);
    project.write("kernels/two.h", "#define TWO 0.4f");
    assert_eq!(round(), ["b[data=one] fail", "b[data=two] pass"]);
    // As an editor saves.
    project.write("cases/.a.swp", doubling("4", "expect = 0"));
    std::fs::rename(project.path("cases/.a.swp"), project.path("cases/a.toml")).unwrap();
    assert_eq!(round(), ["a fail"]);
    project.write("cases/c.toml", doubling("4", "").replace("k.cl", "later.cl"));
    assert_eq!(round(), ["c invalid"]);
    project.write("kernels/later.cl", DOUBLE);
    assert_eq!(round(), ["c fail"]);
    project.kerncase("accept").exits(0);
    assert_eq!(round(), ["c pass"]);
}

#[test]
fn a_python_function_is_followed_to_its_helpers() {
    let project = project_with(&doubling("4", "expect = { python = 'ref.py:twice' }"));
    project.write("cases/other.toml", doubling("4", EXPECT_DOUBLE)).write("tools/factor.py", "FACTOR = 2");
    project.write("kernels/ref.py", "from tools.factor import FACTOR\ndef twice(x): return FACTOR * x");
    let (_watcher, round) = watch(&project, "");
    assert_eq!(round(), ["a pass", "other pass"]);
    let steps = [
        ("tools/factor.py", "= 2", "= 3", "a fail"),
        ("tools/factor.py", "= 3", "= (", "a invalid"),
        ("tools/factor.py", "= (", "= 1", "a fail"),
        ("kernels/ref.py", "* x", "* 2 * x", "a pass"),
    ];
    for (file, from, to, verdict) in steps {
        project.edit(file, from, to);
        // A file may be seen while it is still empty.
        while round() != [verdict] {}
    }
}

#[test]
fn what_only_a_run_shows_is_followed_too() {
    let project = project_with(&doubling("4", "expect = { python = 'ref.py:scaled' }"));
    project.write("kernels/ref.py", "import os\ndef scaled(x): return len(os.listdir('../data')) * x");
    project.write("data/one", "").write("data/two", "").write("kernels/two.h", "#define TWO 2");
    project
        .write("cases/k.in", format!("#include \"two.h\"\n{}", project.read("kernels/k.cl").replace("2 *", "TWO *")));
    let make = "make = { run = ['cp', 'k.in', '{out}'], output = 'cl' }";
    project.write("cases/made.toml", doubling("4", EXPECT_DOUBLE).replace("source = \"k.cl\"", make));
    let (_watcher, round) = watch(&project, "");
    assert_eq!(round(), ["a pass", "made pass"]);
    project.write("kernels/two.h", "#define TWO 3");
    while round() != ["made fail"] {}
    std::fs::remove_file(project.path("data/two")).unwrap();
    while round() != ["a fail"] {}
}
