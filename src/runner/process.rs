//! The parent's handle on a worker process. Dropping it kills the worker.

use super::protocol::{Channel, Reply, Request, WORKER_VARIABLE, take_output, trim_output};
use super::sanitize::Tool;
use crate::backend::Device;
use crate::data::Api;
use crate::execute::Options;
use crate::manifest::ManifestFile;
use crate::outcome::{Failure, Outcome, Reason};
use crate::{os, snapshot};
use rustix::fs::{MemfdFlags, OFlags, fcntl_setfl, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// For what is no case's doing: starting a driver, making a context, tidying.
const PATIENCE: Duration = Duration::from_secs(120);
/// Drivers leak. A worker that has grown by this much since its first cases is replaced.
const MOST_GROWTH: usize = 192 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Run(Api),
    /// Needs no driver.
    Compile,
}

pub struct Worker {
    pub role: Role,
    /// The index of the device that it has a context on.
    pub device: Option<usize>,
    /// How many cases it has answered.
    pub cases_run: usize,
    pub untidy: bool,
    child: Option<Child>,
    channel: Channel,
    output: File,
    devices: Option<Vec<Device>>,
    file: Option<Arc<ManifestFile>>,
    first_size: Option<usize>,
}

enum Silence {
    Died(String),
    TimedOut,
}

impl Worker {
    pub fn start(role: Role, tool: Option<&Tool>) -> Result<Self, String> {
        let start = || -> io::Result<Self> {
            let (ours, theirs) = UnixStream::pair()?;
            ours.set_read_timeout(Some(Duration::from_millis(50)))?;
            ours.set_write_timeout(Some(PATIENCE))?;
            let output = File::from(memfd_create("kerncase-output", MemfdFlags::CLOEXEC)?);
            fcntl_setfl(&output, OFlags::APPEND)?;
            // Once the file has been replaced, only this link leads to the same program.
            let program = std::env::current_exe().ok().filter(|path| path.exists()).unwrap_or("/proc/self/exe".into());
            let mut command = tool.map_or(Command::new(&program), |tool| tool.command(&program));
            for (name, value) in snapshot::WORKER_ENVIRONMENT {
                match value {
                    Some(value) => command.env(name, value),
                    None => command.env_remove(name),
                };
            }
            command.env(WORKER_VARIABLE, if let Role::Run(api) = role { api.to_string() } else { "compile".into() });
            command
                .stdin(OwnedFd::from(theirs))
                .stdout(output.try_clone()?)
                .stderr(output.try_clone()?)
                .process_group(0);
            let (child, channel) = (Some(command.spawn()?), Channel::new(ours));
            Ok(Self {
                role,
                device: None,
                cases_run: 0,
                untidy: false,
                child,
                channel,
                output,
                devices: None,
                file: None,
                first_size: None,
            })
        };
        start().map_err(|error| format!("cannot start a worker process: {error}"))
    }

    /// A worker that cannot be written to has died, which the next read reports.
    pub fn send(&self, request: &Request) {
        let _ = self.channel.send(request);
    }

    fn receive(&mut self, patience: Duration) -> Result<Reply, Silence> {
        let started = Instant::now();
        loop {
            match self.channel.receive() {
                Ok(reply) => return Ok(reply),
                Err(error) if error.kind() != ErrorKind::WouldBlock => {
                    return Err(Silence::Died(describe(self.wait(Duration::from_secs(5)))));
                }
                Err(_) if started.elapsed() >= patience => return Err(Silence::TimedOut),
                Err(_) => trim_output(&self.output),
            }
        }
    }

    /// Its exit status, if it ends in time.
    pub fn wait(&mut self, patience: Duration) -> Option<ExitStatus> {
        let (started, child) = (Instant::now(), self.child.as_mut()?);
        while started.elapsed() < patience {
            if let Some(status) = child.try_wait().ok()? {
                self.child = None;
                return Some(status);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        None
    }

    pub fn take_output(&self) -> String {
        take_output(&self.output)
    }

    fn expect<T>(&mut self, doing: &str, pick: impl Fn(Reply) -> Option<Result<T, String>>) -> Result<T, String> {
        let how = match self.receive(PATIENCE).map(pick) {
            Ok(Some(answer)) => return answer,
            Ok(None) => "gave a wrong answer".into(),
            Err(Silence::Died(how)) => how,
            Err(Silence::TimedOut) => "hung".into(),
        };
        Err(format!("a worker process {how} while {doing}\n{}", self.take_output()).trim_end().to_owned())
    }

    pub fn devices(&mut self) -> Result<Vec<Device>, String> {
        if self.devices.is_none() {
            self.devices =
                Some(self.expect("starting the driver", |reply| {
                    if let Reply::Devices(it) = reply { Some(it) } else { None }
                })?);
        }
        Ok(self.devices.clone().unwrap_or_default())
    }

    fn ask(&mut self, request: &Request, doing: &str) -> Result<(), String> {
        self.send(request);
        if self.devices.is_none() {
            self.devices()?;
        }
        self.expect(doing, |reply| if let Reply::Done(done) = reply { Some(done) } else { None })
    }

    pub fn open(&mut self, device: usize) -> Result<(), String> {
        if self.device.replace(device).is_none() {
            self.ask(&Request::Open(device), "opening the device")
        } else {
            Ok(())
        }
    }

    pub fn tidy(&mut self) -> Result<(), String> {
        if std::mem::take(&mut self.untidy) { self.ask(&Request::Tidy, "saving programs") } else { Ok(()) }
    }

    /// Starts these cases of one file. Each has an [`Self::outcome`], up to the first that is damaging.
    pub fn run(&mut self, file: &Arc<ManifestFile>, cases: Vec<usize>, options: &Options) {
        let is_known = self.file.replace(file.clone()).is_some_and(|last| Arc::ptr_eq(&last, file));
        self.send(&Request::Run { file: (!is_known).then(|| file.clone()), cases, options: options.clone() });
    }

    pub fn outcome(&mut self, timeout: Duration) -> Outcome {
        let started = Instant::now();
        let too_slow = || {
            Failure::new(
                Reason::Timeout,
                format!("it did not end within its timeout of {}", humantime::format_duration(timeout)),
            )
        };
        let failure = match self.receive(timeout) {
            Ok(Reply::Outcome { outcome, untidy })
                if outcome.duration() <= timeout || outcome.reason < Some(Reason::Timeout) && outcome.is_bad() =>
            {
                (self.untidy, self.cases_run) = (untidy, self.cases_run + 1);
                return *outcome;
            }
            Ok(_) | Err(Silence::TimedOut) => too_slow(),
            Err(Silence::Died(how)) => Failure::new(Reason::Crash, format!("the process that ran it {how}")),
        };
        self.cases_run += 1;
        Outcome { output: self.take_output(), seconds: started.elapsed().as_secs_f64(), ..failure.into() }
    }

    pub fn has_grown(&mut self) -> bool {
        let statm =
            self.child.as_ref().and_then(|child| std::fs::read_to_string(format!("/proc/{}/statm", child.id())).ok());
        let resident = statm.and_then(|text| text.split(' ').nth(1)?.parse::<usize>().ok()).unwrap_or(0) * 4096;
        resident > *self.first_size.get_or_insert(resident) + MOST_GROWTH
    }
}

fn describe(status: Option<ExitStatus>) -> String {
    match (status.and_then(|status| status.signal()), status.and_then(|status| status.code())) {
        (Some(signal), _) => format!("died of signal {signal} ({})", os::signal_name(signal)),
        (_, Some(code)) => format!("exited with code {code}"),
        _ => "stopped answering".into(),
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            // The group takes in a compiler or linker that the driver has started.
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
            // Taking a GPU context down is slow, and nothing needs to wait for it.
            std::thread::spawn(move || child.wait());
        }
    }
}
