//! Standing between a program and whoever started us, without either noticing.

#![allow(unsafe_code)]

use libc::c_int;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

static CHILD: AtomicI32 = AtomicI32::new(0);
/// A signal that has yet to be passed on, which it cannot be until the child's id is known.
static OWED: AtomicI32 = AtomicI32::new(0);

extern "C" fn on_signal(signal: c_int, info: &libc::siginfo_t, _: usize) {
    // What the terminal sends goes to the whole group, so the child already has it.
    let from_a_process = info.si_code <= 0;
    if from_a_process {
        OWED.store(signal, SeqCst);
        pass_on();
    }
}

fn pass_on() {
    let child = CHILD.load(SeqCst);
    if child != 0 {
        // SAFETY: `kill` may be called from a signal handler, and signal 0 does nothing.
        unsafe { libc::kill(child, OWED.swap(0, SeqCst)) };
    }
}

/// Runs a command to its end. Signals that are meant to stop or steer it are passed on.
pub fn run(command: &mut Command) -> io::Result<ExitStatus> {
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2] {
        // SAFETY: zeros are a valid `sigaction`, and the handler has the signature that SA_SIGINFO asks for.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            // The child must inherit an ignored signal, as under `nohup`.
            if action.sa_sigaction != libc::SIG_IGN {
                action.sa_sigaction = on_signal as *const () as usize;
                action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
                libc::sigaction(signal, &action, std::ptr::null_mut());
            }
        }
    }
    let mut child = command.spawn()?;
    CHILD.store(child.id().cast_signed(), SeqCst);
    pass_on();
    let status = child.wait();
    CHILD.store(0, SeqCst);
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
