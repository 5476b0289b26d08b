//! The worker process: this same executable, diverted before `main`.
//!
//! So it works alike from the command line and from anyone's test binary, whose own tests it never reaches.

use super::protocol::{Channel, Reply, Request, WORKER_VARIABLE, is_damaging, take_output};
use crate::backend::{self, Backend, Device};
use crate::data::Api;
use crate::execute::{Options, execute};
use crate::manifest::{Document, ManifestFile};
use crate::os;
use crate::outcome::{Outcome, Status};
use clap::ValueEnum;
use rayon::prelude::*;
use rustix::event::{PollFd, PollFlags, poll};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Instant;

os::before_main!(divert);

extern "C" fn divert() {
    if let Ok(role) = std::env::var(WORKER_VARIABLE) {
        // A worker has nobody to tell that its parent has gone.
        let _ = serve(Api::from_str(&role, true).ok());
        os::exit_now(0);
    }
}

/// The parent's end of the socket closes however it dies, and whichever of its threads started us.
fn die_with_parent() {
    std::thread::spawn(|| {
        while poll(&mut [PollFd::new(&io::stdin(), PollFlags::HUP)], None).is_err() {}
        os::exit_now(0);
    });
}

fn serve(api: Option<Api>) -> io::Result<()> {
    let mut channel = Channel::new(io::stdin().as_fd().try_clone_to_owned()?.into());
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    die_with_parent();
    let devices = api.map(backend::devices);
    devices.iter().try_for_each(|devices| channel.send(&Reply::Devices(devices.clone())))?;
    let devices = devices.and_then(Result::ok).unwrap_or_default();
    let mut opened: Option<(Box<dyn Backend>, &Device)> = None;
    let mut document = None;
    loop {
        match (channel.receive()?, &mut opened) {
            (Request::Open(index), _) => {
                let device = devices.get(index).ok_or("the device has gone".to_owned());
                let backend =
                    device.and_then(|device| Ok((backend::open(device).map_err(|it| it.to_string())?, device)));
                channel.send(&Reply::Done(backend.map(|backend| opened = Some(backend))))?;
            }
            (Request::Run { file, cases, options }, Some((backend, device))) => {
                document = file.map(Document::parse).map_or(document, Result::ok);
                let document = document.as_ref().ok_or(io::ErrorKind::InvalidInput)?;
                for index in cases {
                    let mut outcome = run(document, index, backend.as_mut(), device, &options);
                    os::flush_c_output();
                    if !options.sanitized {
                        outcome.output = take_output(&output);
                    }
                    let is_damaged = is_damaging(&outcome);
                    channel.send(&Reply::Outcome { outcome: Box::new(outcome), untidy: backend.is_untidy() })?;
                    if is_damaged || options.sanitized {
                        return Ok(());
                    }
                }
            }
            (Request::Tidy, Some((backend, _))) => {
                backend.tidy();
                take_output(&output);
                channel.send(&Reply::Done(Ok(())))?;
            }
            (Request::Compile { device, run, files }, _) => compile(&device, run, files),
            (_, None) => return Err(io::ErrorKind::InvalidInput.into()),
        }
    }
}

fn run(document: &Document, index: usize, backend: &mut dyn Backend, device: &Device, options: &Options) -> Outcome {
    let started = Instant::now();
    let mut outcome = match document.resolve(index, device.api, Some(device.sizes)) {
        Ok(case) => execute(case, backend, device, options),
        Err(problems) => Outcome::new(Status::Invalid, document.file.render(&problems)),
    };
    outcome.warnings.extend(document.warnings(index));
    outcome.timing.iter_mut().for_each(|timing| timing.matrix = document.axes(index));
    Outcome { seconds: started.elapsed().as_secs_f64(), ..outcome }
}

/// Whatever goes wrong here is met again, and reported, by the worker that runs the case.
fn compile(device: &Device, run: u64, files: Vec<(Arc<ManifestFile>, Vec<usize>)>) {
    let cases = files.into_iter().flat_map(|(file, indices)| {
        let document = Document::parse(file).ok();
        indices
            .into_iter()
            .filter_map(move |index| document.as_ref()?.resolve(index, device.api, Some(device.sizes)).ok())
    });
    // In order, since that is how they will be needed.
    cases.par_bridge().for_each(|case| drop(backend::compile_cuda(&case, device.architecture, run)));
}
