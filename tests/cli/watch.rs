//! `run --watch` reruns what a save affects, and nothing else.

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

    let (output, writer) = std::io::pipe().unwrap();
    let mut command = project.command("run --watch --format json");
    let _watcher =
        Killed(command.stdin(Stdio::null()).stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap());
    let (sender, lines) = channel();
    std::thread::spawn(move || BufReader::new(output).lines().try_for_each(|line| sender.send(line.unwrap())));
    let round = || {
        let lines = std::iter::repeat_with(|| lines.recv_timeout(Duration::from_secs(60)).unwrap());
        let results =
            lines.take_while(|line| !line.starts_with("watching")).filter_map(|line| serde_json::from_str(&line).ok());
        let mut verdicts: Vec<String> =
            results.map(|it: serde_json::Value| format!("{} {}", it["id"], it["status"]).replace('"', "")).collect();
        verdicts.sort();
        verdicts
    };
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
