//! Standing between a program and whoever started us, without either noticing.

#![allow(unsafe_code)]

use libc::c_int;
use rustix::process::{Pid, Resource, Rlimit, Signal, getpgid, getpgrp, kill_process, prlimit};
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::time::Duration;

/// `timeout` and systemd signal us first, and the rest of our group a moment later.
const MOMENT: Duration = Duration::from_millis(20);

/// The program's id while it runs, and otherwise 0.
static PROGRAM: AtomicI32 = AtomicI32::new(0);
/// The pipe to which the handler writes the number of each signal.
static ARRIVALS: AtomicI32 = AtomicI32::new(-1);

extern "C" fn on_signal(signal: c_int) {
    let number = signal as u8;
    // SAFETY: `write` may be called from a signal handler, and reads one byte. The interrupted code gets its `errno` back.
    unsafe {
        let errno = *libc::__errno_location();
        libc::write(ARRIVALS.load(SeqCst), (&raw const number).cast(), 1);
        *libc::__errno_location() = errno;
    }
}

/// An idle process in our group. Nothing in a signal says whether it went to the whole group, where the program has
/// it already, or to us alone. If it went to the group, this process dies of it.
struct Witness(Child);

impl Witness {
    fn start() -> Option<Self> {
        let mut command = Command::new("/bin/cat");
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
        let _ = prlimit(Some(Pid::from_child(&child)), Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
        Some(Self(child))
    }

    /// The signal that it has got, if any. A process with a deadly signal pending echoes nothing more.
    fn deadly_signal(&mut self) -> Option<c_int> {
        let (input, output) = (self.0.stdin.as_mut()?, self.0.stdout.as_mut()?);
        let echoes = input.write_all(b"?").and_then(|()| output.read_exact(&mut [0])).is_ok();
        if echoes { None } else { self.0.wait().ok()?.signal() }
    }
}

/// Gives the program each signal that we get and it does not.
fn pass_on(mut arrivals: PipeReader, mut witness: Option<Witness>) -> io::Result<()> {
    loop {
        let mut signals = vec![0];
        arrivals.read_exact(&mut signals)?;
        std::thread::sleep(MOMENT);
        let sent_to_group = witness.as_mut().and_then(Witness::deadly_signal);
        if sent_to_group.is_some() {
            witness = Witness::start();
        }
        signals.resize(1 + rustix::io::ioctl_fionread(&arrivals)? as usize, 0);
        arrivals.read_exact(&mut signals[1..])?;
        let Some(program) = Pid::from_raw(PROGRAM.load(SeqCst)) else { return Ok(()) };
        let is_in_our_group = getpgid(Some(program)) == Ok(getpgrp());
        let missed = signals.into_iter().map(c_int::from).filter(|&it| !is_in_our_group || Some(it) != sent_to_group);
        for signal in missed.filter_map(Signal::from_named_raw) {
            // It may have ended this instant.
            let _ = kill_process(program, signal);
        }
    }
}

/// Runs a command to its end. Signals that are meant to stop or steer it reach it once.
pub fn run(command: &mut Command) -> io::Result<ExitStatus> {
    let (arrivals, writer) = io::pipe()?;
    ARRIVALS.store(writer.into_raw_fd(), SeqCst);
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2] {
        // SAFETY: zeros are a valid `sigaction`, and the handler has the signature that it asks for.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            // The program must inherit an ignored signal, as under `nohup`.
            if action.sa_sigaction != libc::SIG_IGN {
                action.sa_sigaction = on_signal as *const () as usize;
                action.sa_flags = libc::SA_RESTART;
                libc::sigaction(signal, &action, std::ptr::null_mut());
            }
        }
    }
    let mut program = command.spawn()?;
    PROGRAM.store(program.id().cast_signed(), SeqCst);
    // It starts second, so that it never witnesses a signal that came too early for the program.
    let witness = Witness::start();
    std::thread::spawn(move || pass_on(arrivals, witness));
    let status = program.wait();
    PROGRAM.store(0, SeqCst);
    status
}

/// Ends as the program did: with its code, or by its signal.
pub fn end_like(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else { return ExitCode::from(status.code().unwrap_or(1) as u8) };
    // SAFETY: these calls take plain numbers. The first keeps a core dump of ours from replacing the program's.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    ExitCode::from(128 + signal as u8)
}
