//! Builds OpenCL programs, from the cache's binary where there is one.

use super::signature::{self, Signatures};
use super::{Link, cannot};
use crate::backend::source::{Source, relabel};
use crate::backend::{Entry, signature::no_such_entry};
use crate::cache;
use crate::manifest::case::Kernel as KernelSpec;
use crate::outcome::{Failure, Reason, Stop};
use crate::source::Language;
use opencl3::error_codes::{CL_BUILD_PROGRAM_FAILURE, CL_INVALID_BINARY, CL_INVALID_BUILD_OPTIONS, ClError};
use opencl3::kernel::Kernel;
use opencl3::program::Program;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::rc::Rc;

/// What the cache holds beside a binary. A program made from one may have lost its signatures.
#[derive(Clone, Serialize, Deserialize)]
struct Description {
    signatures: Signatures,
    /// Asking for a binary can cost more than the build, so only a program that a later run uses again gets one.
    /// Absent once that was tried.
    first_run: Option<u64>,
}

pub struct Unsaved {
    key: u128,
    program: Rc<Program>,
    signatures: Signatures,
}

impl Unsaved {
    pub fn save(self) {
        let description = Description { signatures: self.signatures, first_run: None };
        // Should the driver crash or hang now, it is not asked again.
        cache::PROGRAMS.store(self.key, &description, &[]);
        if let Ok([binary]) = self.program.get_binaries().as_deref() {
            cache::PROGRAMS.store(self.key, &description, binary);
        }
    }
}

pub struct Built {
    kernels: HashMap<String, (Kernel, Rc<Entry>)>,
    program: Rc<Program>,
    signatures: Signatures,
    options: String,
    has_variables: bool,
}

/// Build options, with the folders that they name through an open handle.
pub struct Options {
    pub text: String,
    folders: Vec<(File, String)>,
}

impl Options {
    fn new(spec: &KernelSpec, source: &Source, key: u128) -> Self {
        let mut options = Self { text: spec.options.join(" "), folders: Vec::new() };
        if spec.language != Language::OpenClC {
            return options;
        }
        options.text += " -cl-kernel-arg-info";
        if source.includes {
            // A driver's own cache can miss an edit to a header.
            options.text += &format!(" -DKERNCASE_KEY_{key:032x}");
            for folder in spec.include.iter().filter(|folder| folder.is_dir()) {
                let mut name = folder.to_string_lossy().into_owned();
                // Drivers split options at spaces, and do not agree on quoting.
                if name.contains(|c: char| !c.is_ascii_alphanumeric() && !"/._-".contains(c))
                    && let Ok(handle) = File::open(folder)
                {
                    let alias = format!("/proc/self/fd/{}", handle.as_raw_fd());
                    options.folders.push((handle, std::mem::replace(&mut name, alias)));
                }
                options.text += &format!(" -I {name}");
            }
        }
        options
    }

    fn unalias(&self, log: String) -> String {
        let alias = |handle: &File| format!("/proc/self/fd/{}/", handle.as_raw_fd());
        self.folders.iter().fold(log, |log, (handle, name)| log.replace(&alias(handle), &format!("{name}/")))
    }
}

fn from_binary(link: &Link, binary: &[u8]) -> Result<Program, ClError> {
    // SAFETY: the device is the context's own.
    unsafe { Program::create_from_binary(&link.context, &[link.device.id()], &[binary]) }
}

/// Some options act at launch and are not in the binary, such as `-cl-denorms-are-zero` on PoCL.
fn build_binary(link: &Link, binary: &[u8], options: &str) -> Result<Program, ClError> {
    let mut program = from_binary(link, binary)?;
    program.build(&[link.device.id()], options).map(|()| program)
}

fn compile(link: &Link, spec: &KernelSpec, source: &Source, options: &Options) -> Result<Program, Stop> {
    let takes_spirv = || link.device.il_version().is_ok_and(|versions| versions.contains("SPIR-V"));
    let created = match spec.language {
        Language::Spirv if !takes_spirv() => return Err(Stop::Skip("the driver does not take SPIR-V".into())),
        Language::Spirv => Program::create_from_il(&link.context, &source.bytes),
        Language::OpenClBinary => from_binary(link, &source.bytes),
        _ => Program::create_from_source(&link.context, &source.text()),
    };
    let mut program =
        created.map_err(|error| Failure::new(Reason::Build, format!("the driver refuses it: {error}")))?;
    match program.build(&[link.device.id()], &options.text) {
        Ok(()) => Ok(program),
        Err(error @ ClError(CL_BUILD_PROGRAM_FAILURE | CL_INVALID_BUILD_OPTIONS | CL_INVALID_BINARY)) => {
            let log = options.unalias(program.get_build_log(link.device.id()).unwrap_or_default());
            let failure = Failure::new(Reason::Build, format!("the build failed ({error}):\n{}", relabel(&log, spec)));
            // NVIDIA's driver has no code of its own for this.
            let is_options = error.0 == CL_INVALID_BUILD_OPTIONS || log.contains("Error in processing command line");
            // A version of the language that it lacks is a true refusal of the source.
            Err(if is_options && !log.contains("-cl-std") { Stop::NotCompiled(failure) } else { failure.into() })
        }
        Err(error) => Err(cannot("run the compiler")(error)),
    }
}

impl Built {
    pub fn new(
        link: &Link,
        spec: &KernelSpec,
        source: &Source,
        key: u128,
        run: u64,
        unsaved: &mut Vec<Unsaved>,
    ) -> Result<Self, Stop> {
        let (known, binary) = cache::PROGRAMS.load::<Description>(key).unzip();
        let options = Options::new(spec, source, key);
        let cached = binary
            .filter(|binary| !binary.is_empty())
            .and_then(|binary| build_binary(link, &binary, &options.text).ok());
        let program = Rc::new(cached.map_or_else(|| compile(link, spec, source, &options), Ok)?);
        let signatures = match known {
            Some(Description { signatures, first_run }) => {
                if first_run.is_some_and(|first| first != run) {
                    unsaved.push(Unsaved { key, program: program.clone(), signatures: signatures.clone() });
                }
                signatures
            }
            None => {
                let text = (spec.language == Language::OpenClC).then(|| source.text());
                let signatures = signature::read(link, &program, text.as_deref(), &options);
                let description = Description { signatures, first_run: text.map(|_| run) };
                cache::PROGRAMS.store(key, &description, &[]);
                description.signatures
            }
        };
        let has_variables = program.get_build_global_variable_total_size(link.device.id()).is_ok_and(|size| size > 0);
        Ok(Self { kernels: HashMap::new(), program, signatures, options: options.text, has_variables })
    }

    /// Program-scope variables would carry one run's results into the next.
    pub fn reset_variables(&mut self, link: &Link) -> Result<(), Stop> {
        if self.has_variables {
            let fresh =
                self.program.get_binaries().and_then(|binaries| build_binary(link, &binaries.concat(), &self.options));
            self.kernels.clear();
            self.program = Rc::new(fresh.map_err(cannot("reset the program's variables"))?);
        }
        Ok(())
    }

    pub fn kernel(&mut self, link: &Link, name: &str) -> Result<&(Kernel, Rc<Entry>), Stop> {
        if !self.kernels.contains_key(name) {
            let kernel = Kernel::create(&self.program, name)
                .map_err(|_| no_such_entry(name, self.signatures.keys().map(String::as_str)))?;
            let device = link.device.id();
            let required = kernel.get_compile_work_group_size(device).ok().and_then(|sizes| sizes.try_into().ok());
            let entry = Entry {
                parameters: self.signatures.get(name).cloned(),
                max_group: kernel.get_work_group_size(device).map_err(cannot("ask about the kernel"))?,
                required_group: required.filter(|sizes: &[usize; 3]| !sizes.contains(&0)),
                local_bytes: kernel.get_local_mem_size(device).unwrap_or(0) as usize,
            };
            self.kernels.insert(name.to_owned(), (kernel, Rc::new(entry)));
        }
        Ok(&self.kernels[name])
    }
}
