//! The parent's handle on a worker process. Dropping it kills the worker.

use super::Unavailable;
use super::protocol::{
    Channel, Job, NO_PHASE, Reply, Request, Role, Summons, WORKER_VARIABLE, take_output, trim_output,
};
use super::settle::Observed;
use crate::backend::{Device, Driver};
use crate::execute::{CHECKER_PATIENCE, Options};
use crate::manifest::ManifestFile;
use crate::outcome::{Failure, Outcome, Phase, Reason};
use crate::{os, snapshot};
use rustix::fs::{OFlags, fcntl_setfl, fstat};
use rustix::process::{Pid, Signal, kill_process_group};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// For what is no case's doing: starting a driver, making a context, saving programs.
const PATIENCE: Duration = Duration::from_secs(120);
/// Drivers leak. A worker that has grown by this much since its first cases is replaced.
const MOST_GROWTH: usize = 192 << 20;
/// A worker has one stream, and half of the time that a context takes goes into the queues for seven more.
const CUDA_QUEUES: &str = "CUDA_DEVICE_MAX_CONNECTIONS";

/// Makes the command that starts the given program under a tool.
pub type Wrapper<'a> = &'a dyn Fn(&Path) -> Command;

pub struct Worker {
    pub role: Role,
    /// The index of the device that it has a context on.
    pub device: Option<usize>,
    /// How many cases it has answered.
    pub cases_run: usize,
    /// It has died, hangs or may be damaged, and takes no more cases.
    pub is_spent: bool,
    has_unsaved_programs: bool,
    child: Option<Child>,
    channel: Channel,
    output: File,
    phase: os::SharedByte,
    devices: Option<Vec<Device>>,
    /// The file of its last job.
    file: Option<Arc<ManifestFile>>,
    first_resident_bytes: Option<usize>,
}

/// Why no reply came.
enum Silence {
    Died(String),
    TimedOut,
}

impl Worker {
    pub fn start(role: Role, wrapper: Option<Wrapper>) -> Result<Self, String> {
        Self::spawn(role, wrapper).map_err(|error| format!("cannot start a worker process: {error}"))
    }

    fn spawn(role: Role, wrapper: Option<Wrapper>) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(Duration::from_millis(50)))?;
        ours.set_write_timeout(Some(PATIENCE))?;
        let output = os::memory_file("kerncase-output")?;
        fcntl_setfl(&output, OFlags::APPEND)?;
        let program = own_program();
        let mut command = wrapper.map_or(Command::new(&program), |wrap| wrap(&program));
        let phase = os::SharedByte::new()?;
        phase.set(NO_PHASE);
        let summons = Summons { role, socket: fstat(&theirs)?.st_ino, phase: phase.path() };
        command.env(WORKER_VARIABLE, serde_json::to_string(&summons)?).process_group(0);
        if role == Role::Run(Driver::Cuda) && std::env::var_os(CUDA_QUEUES).is_none() {
            command.env(CUDA_QUEUES, "1");
        }
        command.stdin(OwnedFd::from(theirs)).stdout(output.try_clone()?).stderr(output.try_clone()?);
        Ok(Self {
            role,
            device: None,
            cases_run: 0,
            is_spent: false,
            has_unsaved_programs: false,
            child: Some(command.spawn()?),
            channel: Channel::new(ours),
            output,
            phase,
            devices: None,
            file: None,
            first_resident_bytes: None,
        })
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
                    return Err(Silence::Died(os::describe_exit(self.wait(Duration::from_secs(5)))));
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

    /// The error for a reply that did not come, or is not the one that was due.
    fn complaint(&self, reply: Result<Reply, Silence>, doing: &str) -> String {
        let how = match reply {
            Ok(_) => "gave a wrong answer".into(),
            Err(Silence::Died(how)) => how,
            Err(Silence::TimedOut) => "hung".into(),
        };
        format!("a worker process {how} while {doing}\n{}", self.take_output()).trim_end().to_owned()
    }

    pub fn devices(&mut self) -> Result<Vec<Device>, Unavailable> {
        if let Some(devices) = &self.devices {
            return Ok(devices.clone());
        }
        match self.receive(PATIENCE) {
            Ok(Reply::Devices(devices)) => Ok(self.devices.insert(devices?).clone()),
            other => Err(Unavailable::Broken(self.complaint(other, "starting the driver"))),
        }
    }

    fn ask(&mut self, request: &Request, doing: &str) -> Result<(), String> {
        self.send(request);
        // The list of devices comes before any answer.
        self.devices().map_err(|why| why.to_string())?;
        match self.receive(PATIENCE) {
            Ok(Reply::Done(done)) => done,
            other => Err(self.complaint(other, doing)),
        }
    }

    pub fn open(&mut self, device: &Device) -> Result<(), String> {
        if self.device.replace(device.index).is_none() {
            self.ask(&Request::Open(device.clone()), "opening the device")
        } else {
            Ok(())
        }
    }

    pub fn save_programs(&mut self) -> Result<(), String> {
        if std::mem::take(&mut self.has_unsaved_programs) {
            self.ask(&Request::SavePrograms, "saving programs")
        } else {
            Ok(())
        }
    }

    /// Starts these cases of one file. Each has an [`Self::outcome`], until the worker [`Self::is_spent`].
    pub fn run(&mut self, file: &Arc<ManifestFile>, cases: Vec<usize>, options: &Options) {
        let is_known = self.file.replace(file.clone()).is_some_and(|last| Arc::ptr_eq(&last, file));
        let mut options = options.clone();
        if !file.overrides.is_empty() {
            // No case would own a snapshot of values that the manifest does not have.
            options.update = snapshot::Update::Nothing;
        }
        self.send(&Request::Run(Job { file: (!is_known).then(|| file.clone()), cases, options }));
    }

    pub fn outcome(&mut self, timeout: Duration) -> Observed {
        let started = Instant::now();
        let too_slow = |phase: Option<Phase>| {
            let limit = humantime::format_duration(timeout);
            let doing = phase.map(|phase| format!(", and was stopped while {phase}")).unwrap_or_default();
            Failure::new(Reason::Timeout, format!("it did not end within its timeout of {limit}{doing}"))
        };
        self.cases_run += 1;
        let mut reply = self.receive(timeout);
        if matches!(reply, Err(Silence::TimedOut)) && Phase::from_byte(self.phase.get()) == Some(Phase::Checking) {
            reply = self.receive(CHECKER_PATIENCE + timeout);
        }
        let failure = match reply {
            Ok(Reply::Outcome { outcome, waited_for_checker, has_unsaved_programs, is_last }) => {
                (self.has_unsaved_programs, self.is_spent) = (has_unsaved_programs, is_last);
                let outranks_timeout = outcome.is_bad() && outcome.reason < Some(Reason::Timeout);
                if outcome.duration().saturating_sub(waited_for_checker) <= timeout || outranks_timeout {
                    return Observed::from(*outcome);
                }
                self.is_spent = true;
                return Outcome { output: outcome.output, seconds: outcome.seconds, ..too_slow(None).into() }.into();
            }
            Err(Silence::TimedOut) => too_slow(Phase::from_byte(self.phase.get())),
            Err(Silence::Died(how)) => Failure::new(Reason::Crash, format!("the process that ran it {how}")),
            wrong => Failure::new(Reason::Error, self.complaint(wrong, "running the case")),
        };
        self.is_spent = true;
        let stopped_in = Phase::from_byte(self.phase.get());
        let is_timeout = failure.reason == Reason::Timeout;
        let outcome =
            Outcome { output: self.take_output(), seconds: started.elapsed().as_secs_f64(), ..failure.into() };
        Observed {
            died_in_kernel: stopped_in == Some(Phase::Running),
            timed_out_in_host_work: is_timeout
                && matches!(stopped_in, Some(Phase::Python | Phase::Filling | Phase::Judging | Phase::Checking)),
            ..outcome.into()
        }
    }

    fn read_proc(&self, name: &str) -> Option<String> {
        std::fs::read_to_string(format!("/proc/{}/{name}", self.child.as_ref()?.id())).ok()
    }

    pub fn has_loaded(&self, library: &Path) -> bool {
        self.read_proc("maps").is_some_and(|maps| maps.contains(&*library.to_string_lossy()))
    }

    pub fn has_grown(&mut self) -> bool {
        let pages = self.read_proc("statm").and_then(|text| text.split(' ').nth(1)?.parse::<usize>().ok());
        let resident = pages.unwrap_or(0) * os::page_size();
        resident > *self.first_resident_bytes.get_or_insert(resident) + MOST_GROWTH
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

/// Once the file has been replaced, only the link in `/proc` leads to the same program.
pub fn own_program() -> PathBuf {
    std::env::current_exe().ok().filter(|path| path.exists()).unwrap_or("/proc/self/exe".into())
}
