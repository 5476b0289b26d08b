//! The program does not notice the recorder, and the user is told what was not recorded.

use super::*;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

#[test]
fn output_and_exit_code_stay_the_same() {
    let project = project();
    let plain = Ran::of(project.program("./app").args(["basic", "refused", "frames", "fail"])).exits(42);
    let recording = project.kerncase("record --out captures --every 1 -- ./app basic refused frames fail").exits(42);
    assert_eq!(recording.stdout, plain.stdout);
    assert!(recording.stderr.lines().all(|line| line.starts_with("kerncase: ")), "{}", recording.stderr);
    recording.says("not recorded: add: the driver refused to launch it");
}

#[test]
fn files_are_private() {
    let project = project();
    project.kerncase("record --out captures -- sh -c 'umask 0; ./app frames fault'");
    project.kerncase("record --out captures --on-failure -- sh -c 'umask 0; ./app fault'");
    assert_eq!(recorded(&project).len(), 5);
    for entry in walkdir::WalkDir::new(project.path("captures")).into_iter().map(Result::unwrap) {
        assert_eq!(entry.path().metadata().unwrap().permissions().mode() & 0o077, 0, "{entry:?}");
    }
}

#[test]
fn a_failed_write_stops_only_the_recording() {
    let project = project();
    project
        .kerncase("record --out captures -- ./app linked small_files")
        .exits(0)
        .says("recording stopped: cannot write");
    assert_eq!(recorded(&project), ["twice"]);
    assert!(project.files("captures").iter().all(|file| !file.starts_with("unfinished")));
}

#[test]
fn what_cannot_be_captured_is_named() {
    let project = project();
    project.kerncase("record --out captures -- ./app shared").exits(0).says("add: it uses shared virtual memory");
    assert!(recorded(&project).is_empty());
    project.kerncase("record --out captures --every 1 -- ./app backlog").exits(0).says("at most 64 launches are held");
    assert_eq!(recorded(&project).len(), 64);
}

#[test]
fn a_launch_that_never_ran_is_not_a_fault() {
    let project = project();
    project.kerncase("record --out captures -- ./app abandoned").exits(0);
    assert_eq!(recorded(&project), ["add"]);
}

#[test]
fn seeing_nothing_is_an_error() {
    let project = project();
    project.kerncase("record --out captures -- true").exits(3).says("the recorder never loaded");
    project.kerncase("record --out captures -- ./app idle").exits(3).says("saw no launch");
    project.kerncase("record --out captures -- ./app fail").exits(42).says("saw no launch");
    project.kerncase("record --out captures --kernel ad -- ./app frames").exits(3).says("launched add, twice");
}

#[test]
fn a_missing_cupti_is_named() {
    let project = Project::new();
    // This is the call that the CUDA driver makes as it starts.
    let start = "import ctypes, os; assert ctypes.CDLL(os.environ['CUDA_INJECTION64_PATH']).InitializeInjection() == 1";
    let mut record = project.command("record --out captures -- python3 -c");
    Ran::of(record.arg(start).env("KERNCASE_RECORD_CUPTI", "./absent.so")).exits(3).says("libcupti was not found");
}

#[test]
fn a_signal_to_the_recorder_reaches_the_program() {
    let project = Project::new();
    let script = "trap 'exit 7' TERM; echo ready; for _ in $(seq 600); do sleep 0.05; done";
    let mut recorder =
        project.command("record --out captures -- sh -c").arg(script).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(recorder.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    rustix::process::kill_process(rustix::process::Pid::from_child(&recorder), rustix::process::Signal::TERM).unwrap();
    assert_eq!(recorder.wait().unwrap().code(), Some(7));
}

#[test]
fn a_signal_reaches_the_program_once_however_it_is_sent() {
    use rustix::process::{Pid, Signal, kill_process, kill_process_group};
    use std::os::unix::process::CommandExt;
    // Four times, it counts the signals that come until there is a pause.
    let script = "import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
print('ready', flush=True)
for _ in range(4):
    count = 0
    while signal.sigtimedwait([signal.SIGUSR1], 0.5 if count else 60): count += 1
    print(count, flush=True)";
    let project = Project::new();
    let mut command = project.command("record --out captures -- python3 -c");
    let mut recorder = command.arg(script).process_group(0).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(recorder.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "ready");
    let id = Pid::from_child(&recorder);
    for to_group in [false, true, true, false] {
        if to_group { kill_process_group(id, Signal::USR1) } else { kill_process(id, Signal::USR1) }.unwrap();
        assert_eq!(lines.next().unwrap(), "1", "to the group: {to_group}");
    }
    recorder.wait().unwrap();
}
