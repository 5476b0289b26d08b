//! The worker process: this same executable, diverted before `main`.
//!
//! So it works alike from the command line and from anyone's test binary, whose own tests it never reaches.

use super::protocol::{
    Channel, Compilation, Job, NO_PHASE, Reply, Request, Role, Summons, WORKER_VARIABLE, take_output,
};
use crate::backend::{self, Backend, Device};
use crate::compile::Origins;
use crate::compile::cuda::Recipe;
use crate::execute::{Options, execute};
use crate::manifest::case::Code;
use crate::manifest::{Case, CheckerMode, Document};
use crate::os;
use crate::outcome::{Failure, Outcome, Phase, Reason, Status};
use crate::python::Python;
use rustix::event::{PollFd, PollFlags, poll};
use std::fs::File;
use std::io;
use std::ops::ControlFlow;
use std::os::fd::{AsFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

os::before_main!(divert);

extern "C" fn divert() {
    super::host::serve_if_summoned();
    if let Some(summons) = summons() {
        // It fails when the parent has gone, and then there is nobody to tell.
        let _ = serve(&summons);
        os::exit_now(0);
    }
}

/// Present only in the very process that a parent started as its worker.
fn summons() -> Option<Summons> {
    let summons: Summons = serde_json::from_str(&std::env::var(WORKER_VARIABLE).ok()?).ok()?;
    (rustix::fs::fstat(io::stdin()).ok()?.st_ino == summons.socket).then_some(summons)
}

/// The parent's end of the socket closes however it dies, and whichever of its threads started us.
fn die_with_parent(socket: OwnedFd) {
    std::thread::spawn(move || {
        while poll(&mut [PollFd::new(&socket, PollFlags::HUP)], None).is_err() {}
        os::exit_now(0);
    });
}

/// What a worker keeps from one request to the next.
struct Session {
    channel: Channel,
    output: File,
    phase: os::SharedByte,
    opened: Option<(Box<dyn Backend>, Device)>,
    /// The manifest of the last job.
    document: Option<Document>,
    python: Python,
}

fn serve(summons: &Summons) -> io::Result<()> {
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    // A compiler or another child must not read our requests, nor take itself for a worker.
    os::replace_stdin(&File::open("/dev/null")?)?;
    die_with_parent(socket.try_clone()?);
    let (channel, output) = (Channel::new(socket.into()), io::stdout().as_fd().try_clone_to_owned()?.into());
    // Where the parent's byte is out of reach, a timeout only goes without its phase.
    let phase = os::SharedByte::open(&summons.phase).or_else(|_| os::SharedByte::new())?;
    let mut session = Session { channel, output, phase, opened: None, document: None, python: Python::default() };
    if let Role::Run(driver) = summons.role {
        session.channel.send(&Reply::Devices(backend::devices(driver)))?;
    }
    loop {
        match session.channel.receive()? {
            Request::Open(device) => {
                let opened = session.open(device);
                session.channel.send(&Reply::Done(opened))?;
            }
            Request::Run(job) => {
                if session.run_job(job)?.is_break() {
                    return Ok(());
                }
            }
            Request::SavePrograms => session.save_programs()?,
            Request::Compile { device, options, builds } => compile(&device, &options, builds),
        }
    }
}

impl Session {
    fn open(&mut self, device: Device) -> Result<(), String> {
        self.opened = Some((backend::open(&device).map_err(|stop| stop.to_string())?, device));
        Ok(())
    }

    fn save_programs(&mut self) -> io::Result<()> {
        let (backend, _) = self.opened.as_mut().ok_or(io::ErrorKind::InvalidInput)?;
        backend.save_programs();
        // What the compiler prints now belongs to no case.
        take_output(&self.output);
        self.channel.send(&Reply::Done(Ok(())))
    }

    /// Breaks when this process must run no more cases.
    fn run_job(&mut self, Job { file, cases, options }: Job) -> io::Result<ControlFlow<()>> {
        if let Some(file) = file {
            self.document = Document::parse(file).ok();
        }
        let document = self.document.as_ref().ok_or(io::ErrorKind::InvalidInput)?;
        let (backend, device) = self.opened.as_mut().ok_or(io::ErrorKind::InvalidInput)?;
        let enter = |phase: Phase| self.phase.set(phase as u8);
        for index in cases {
            self.phase.set(NO_PHASE);
            let ran = catch_unwind(AssertUnwindSafe(|| {
                run(document, index, &mut self.python, backend.as_mut(), device, &options, &enter)
            }));
            let has_panicked = ran.is_err();
            let mut outcome = ran.unwrap_or_else(|_| Failure::new(Reason::Error, "kerncase itself panicked").into());
            os::flush_c_output();
            outcome.output = take_output(&self.output);
            let may_be_damaged =
                has_panicked || matches!(outcome.reason, Some(Reason::Crash | Reason::Timeout | Reason::OutOfBounds));
            // A sanitizer's log is whole only when its process has ended.
            let is_last = may_be_damaged || options.sanitized;
            self.channel.send(&Reply::Outcome {
                waited_for_checker: outcome.waited_for_checker,
                outcome: Box::new(outcome),
                has_unsaved_programs: backend.has_unsaved_programs(),
                is_last,
            })?;
            if is_last {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

fn run(
    document: &Document,
    index: usize,
    python: &mut Python,
    backend: &mut dyn Backend,
    device: &Device,
    options: &Options,
    enter: &dyn Fn(Phase),
) -> Outcome {
    let started = Instant::now();
    // Python starts only if the manifest calls it, and a build needs none of its values.
    let case = match options.only_build {
        true => document
            .resolve(index, device.api, Some(device.sizes))
            .map_err(|problems| Box::new(Outcome::new(Status::Invalid, document.file.render(&problems)))),
        false => python.resolve(document, index, device.api, device.sizes, options.run, &|| enter(Phase::Python)),
    };
    let is_made = |case: &&Case| options.is_watched && matches!(case.kernel.code, Code::Made(_));
    let made = case.as_ref().ok().filter(is_made).map(|case| case.kernel.clone());
    let mut outcome = case.map_or_else(|outcome| *outcome, |case| execute(case, backend, device, options, enter));
    if options.is_watched {
        outcome.files_read = python.paths_read();
        outcome.files_read.extend(made.iter().flat_map(|kernel| Origins::of(kernel).files));
    }
    outcome.warnings.extend(document.warnings(index));
    outcome.timing.iter_mut().for_each(|timing| timing.matrix = document.axes(index));
    Outcome { seconds: started.elapsed().as_secs_f64(), ..outcome }
}

/// Whatever goes wrong here is met again, and reported, by the worker that runs the case.
fn compile(device: &Device, options: &Options, builds: Vec<Compilation>) {
    let mut document = None;
    for Compilation { file, case, is_for_checker } in builds {
        if let Some(file) = file {
            document = Document::parse(file).ok();
        }
        let Some(Ok(case)) = document.as_ref().map(|it| it.resolve(case, device.api, Some(device.sizes))) else {
            continue;
        };
        let Ok(recipe) = Recipe::new(&case, device.architecture, options.run) else { continue };
        if !is_for_checker {
            drop(recipe.module());
        } else if case.kernel.language.is_source() && options.checker_mode(&case) != CheckerMode::Off {
            drop(recipe.debug_module());
        }
    }
}
