//! Runs cases for a test. nextest makes each test a process, so there the tests of one run share one host process,
//! which keeps the drivers warm.
//!
//! The host listens on an abstract socket, which leaves no file behind. Whichever test binds the name starts the host.
//! Both ends accept only their own user, and the host ends with nextest.

use super::process::own_program;
use super::protocol::{Channel, HOST_VARIABLE};
use super::{Runner, Selection, Settings};
use crate::os;
use crate::outcome::Outcome;
use rustix::process::{Pid, getppid, getuid, test_kill_process};
use serde::{Deserialize, Serialize};
use std::hash::{Hash, Hasher};
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, io};

/// Some cases, and how to run them.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub selection: Selection,
    pub settings: Settings,
}

#[derive(Serialize, Deserialize)]
pub struct Results {
    pub outcomes: Vec<Outcome>,
    /// Of the cases' projects.
    pub roots: Vec<PathBuf>,
}

/// Tells a new process that it is a host.
#[derive(Serialize, Deserialize)]
struct Summons {
    /// The inode of the listening socket on its standard input. A process that merely inherits the variable has another.
    socket: u64,
    /// The process of nextest.
    owner: i32,
}

impl Order {
    /// An error says why no case could be chosen.
    pub fn run(&self) -> Result<Results, String> {
        // Without a host the cases are only slower.
        self.ask_host().unwrap_or_else(|_| self.run_on(&Runner::default()))
    }

    fn run_on(&self, runner: &Runner) -> Result<Results, String> {
        let plan = runner.plan(&self.selection).map_err(|error| error.to_string())?;
        if let Some(id) = plan.missing_id(&self.selection) {
            return Err(format!("no case has the id `{id}`"));
        }
        let mut outcomes = Vec::new();
        runner.run(&runner.assign(&plan, &self.settings), &self.settings, &mut |outcome| outcomes.push(outcome));
        let mut roots: Vec<PathBuf> = plan.cases.iter().map(|case| case.file.project.root.clone()).collect();
        roots.dedup();
        Ok(Results { outcomes, roots })
    }

    fn ask_host(&self) -> io::Result<Result<Results, String>> {
        let address = address()?;
        if let Ok(listener) = UnixListener::bind_addr(&address) {
            start_host(listener)?;
        }
        let mut channel = Channel::new(of_own_user(UnixStream::connect_addr(&address)?)?);
        channel.send(self)?;
        channel.receive()
    }
}

/// Tests share a host only if it would do just as they would: in one run, as one program, in the same surroundings.
fn address() -> io::Result<SocketAddr> {
    let run = env::var_os("NEXTEST_RUN_ID").ok_or(io::ErrorKind::NotFound)?;
    let mut digest = xxhash_rust::xxh3::Xxh3Default::new();
    (run, getuid().as_raw(), own_program(), env::current_dir()?).hash(&mut digest);
    let is_same_for_all_tests = |name: &std::ffi::OsString| !name.to_string_lossy().contains("NEXTEST");
    env::vars_os().filter(|(name, _)| is_same_for_all_tests(name)).for_each(|variable| variable.hash(&mut digest));
    SocketAddr::from_abstract_name(format!("kerncase-{:016x}", digest.finish()))
}

/// An abstract socket has no permissions, so each end asks who the other is.
fn of_own_user(stream: UnixStream) -> io::Result<UnixStream> {
    let is_own = rustix::net::sockopt::socket_peercred(&stream)?.uid == getuid();
    if is_own { Ok(stream) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}

fn start_host(listener: UnixListener) -> io::Result<()> {
    let owner = getppid().ok_or(io::ErrorKind::NotFound)?.as_raw_nonzero().get();
    let summons = Summons { socket: rustix::fs::fstat(&listener)?.st_ino, owner };
    // It outlives this test, so it is outside the test's process group, and holds none of its pipes.
    let mut host = Command::new(own_program())
        .env(HOST_VARIABLE, serde_json::to_string(&summons)?)
        .process_group(0)
        .stdin(OwnedFd::from(listener))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    std::thread::spawn(move || host.wait());
    Ok(())
}

/// Returns only if this process is no host.
pub fn serve_if_summoned() {
    let summons = env::var(HOST_VARIABLE).ok().and_then(|text| serde_json::from_str::<Summons>(&text).ok());
    let Some(Summons { socket, owner }) = summons else { return };
    if rustix::fs::fstat(io::stdin()).is_ok_and(|stat| stat.st_ino == socket) {
        // A test that gets no answer runs its cases itself.
        let _ = serve(owner);
        os::exit_now(0);
    }
}

fn serve(owner: i32) -> io::Result<()> {
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    std::thread::spawn(move || {
        while Pid::from_raw(owner).is_some_and(|owner| test_kill_process(owner).is_ok()) {
            std::thread::sleep(Duration::from_millis(100));
        }
        // The workers die with us.
        os::exit_now(0);
    });
    let runner = &Runner::default();
    let answer = |stream| -> io::Result<()> {
        let mut channel = Channel::new(of_own_user(stream)?);
        let order: Order = channel.receive()?;
        channel.send(&order.run_on(runner))
    };
    std::thread::scope(|scope| {
        for stream in listener.incoming().flatten() {
            scope.spawn(move || answer(stream));
        }
    });
    Ok(())
}
