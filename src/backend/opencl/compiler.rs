//! Has the driver build a program, with the kernel's own folders and no others.

use super::{Link, cannot};
use crate::compile::{Cause, Refusal, Unit};
use crate::manifest::case::Kernel;
use crate::outcome::Stop;
use crate::source::Language;
use opencl3::error_codes::{CL_BUILD_PROGRAM_FAILURE, CL_INVALID_BINARY, CL_INVALID_BUILD_OPTIONS, ClError};
use opencl3::program::Program;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;

const VERSIONS: [&str; 8] = ["CL1.0", "CL1.1", "CL1.2", "CL2.0", "CL3.0", "CLC++", "CLC++1.0", "CLC++2021"];
const ARGUMENT_INFORMATION: &str = " -cl-kernel-arg-info";

/// One kernel's code with its build options.
pub struct Compiler {
    pub kernel: Kernel,
    pub unit: Arc<Unit>,
    options: String,
    /// The folders that the options name through an open handle, with their true names.
    aliased: Vec<(File, String)>,
}

fn alias(handle: &File) -> String {
    format!("/proc/self/fd/{}", handle.as_raw_fd())
}

impl Compiler {
    pub fn new(kernel: &Kernel, unit: Arc<Unit>, key: u128) -> Self {
        let (mut options, mut aliased) = (kernel.options.join(" "), Vec::new());
        if kernel.language == Language::OpenClC {
            options += ARGUMENT_INFORMATION;
        }
        if unit.headers.is_any_included() {
            // A driver's own cache can miss an edit to a header.
            options += &format!(" -DKERNCASE_KEY_{key:032x}");
            for folder in kernel.include.iter().map(|folder| &folder.path).filter(|folder| folder.is_dir()) {
                let mut name = folder.to_string_lossy().into_owned();
                // Drivers split options at spaces, and do not agree on quoting.
                if name.contains(|c: char| !c.is_ascii_alphanumeric() && !"/._-".contains(c))
                    && let Ok(handle) = File::open(folder)
                {
                    let true_name = std::mem::replace(&mut name, alias(&handle));
                    aliased.push((handle, true_name));
                }
                options += &format!(" -I {name}");
            }
        }
        Self { kernel: kernel.clone(), unit, options, aliased }
    }

    /// Some options act at launch and are not in a binary, such as `-cl-denorms-are-zero` on PoCL.
    pub fn build_binary(&self, link: &Link, binary: &[u8]) -> Result<Program, ClError> {
        let mut program = from_binary(link, binary)?;
        program.build(&[link.device.id()], &self.options).map(|()| program)
    }

    /// Builds the kernel's code. Source goes between the texts `before` and `after`.
    pub fn build(&self, link: &Link, before: &str, after: &str) -> Result<Program, Stop> {
        let takes_spirv = || link.device.il_version().is_ok_and(|versions| versions.contains("SPIR-V"));
        let created = match self.kernel.language {
            Language::Spirv if !takes_spirv() => return Err(Stop::Skip("the driver does not take SPIR-V".into())),
            Language::Spirv => Program::create_from_il(&link.context, &self.unit.bytes),
            Language::OpenClBinary => from_binary(link, &self.unit.bytes),
            _ => Program::create_from_source(&link.context, &[before, &self.unit.text(), after].concat()),
        };
        let mut program =
            created.map_err(|error| Refusal::new(Cause::Source, format!("the driver refuses it: {error}"), ""))?;
        let build = |program: &mut Program, options: &str| {
            self.away_from_stray_headers(|| program.build(&[link.device.id()], options))
        };
        let log = |program: &Program| program.get_build_log(link.device.id()).unwrap_or_default();
        let mut built = build(&mut program, &self.options)?;
        // For a kernel with no parameters, NVIDIA's driver writes argument information that it cannot read.
        if built.is_err() && log(&program).contains("Parsing error near '}'") {
            built = build(&mut program, &self.options.replace(ARGUMENT_INFORMATION, ""))?;
        }
        match built {
            Ok(()) => Ok(program),
            Err(error @ ClError(CL_BUILD_PROGRAM_FAILURE | CL_INVALID_BUILD_OPTIONS | CL_INVALID_BINARY)) => {
                Err(self.refusal(&error, log(&program)))
            }
            Err(error) => Err(Stop::Error(cannot("run the compiler")(error).to_string())),
        }
    }

    /// Drivers look in the current folder before any other, and a verdict must not depend on where kerncase is started.
    fn away_from_stray_headers<T>(&self, build: impl FnOnce() -> T) -> std::io::Result<T> {
        let headers = &self.unit.headers;
        if !headers.may_be_incomplete && !headers.names.iter().any(|name| Path::new(name).is_file()) {
            return Ok(build());
        }
        let current = std::env::current_dir()?;
        std::env::set_current_dir("/")?;
        let built = build();
        std::env::set_current_dir(current).map(|()| built)
    }

    fn refusal(&self, error: &ClError, mut log: String) -> Stop {
        for (handle, name) in &self.aliased {
            log = log.replace(&format!("{}/", alias(handle)), &format!("{name}/"));
        }
        // NVIDIA's driver has no code of its own for a bad option.
        let is_options = error.0 == CL_INVALID_BUILD_OPTIONS || log.contains("Error in processing command line");
        // A version of the language that the driver lacks is a true refusal of the source.
        let mut versions = self.kernel.options.iter().filter_map(|option| option.strip_prefix("-cl-std="));
        let lacks_version = log.contains("-cl-std") && versions.all(|version| VERSIONS.contains(&version));
        let cause = if is_options && !lacks_version { Cause::Options } else { Cause::of_errors(&log) };
        Refusal::new(cause, format!("the build failed ({error})"), log).about(&self.kernel)
    }
}

fn from_binary(link: &Link, binary: &[u8]) -> Result<Program, ClError> {
    // SAFETY: the device is the context's own.
    unsafe { Program::create_from_binary(&link.context, &[link.device.id()], &[binary]) }
}
