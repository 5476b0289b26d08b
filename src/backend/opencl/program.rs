//! An OpenCL program with its kernels, loaded from the cache's binary where there is one.

use super::compiler::Compiler;
use super::signature::{self, Interface};
use super::{Link, cannot};
use crate::backend::Entry;
use crate::cache;
use crate::compile::Unit;
use crate::manifest::case::Kernel as KernelSpec;
use crate::outcome::{Failure, Reason, Stop};
use crate::problem::unknown;
use crate::source::Language;
use opencl3::kernel::Kernel;
use opencl3::program::Program;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Asked for a binary, PoCL compiles every kernel of the program. This many that no case uses are worth the wait.
const MOST_UNUSED_KERNELS: usize = 2;

/// What the cache holds beside a binary. A program made from one may have lost its signatures.
#[derive(Serialize, Deserialize)]
struct Description {
    interface: Interface,
    /// Asking for a binary can cost more than the build, so only a program that a later run uses again gets one.
    /// Absent once that was tried.
    first_run: Option<u64>,
}

pub struct Built {
    kernels: HashMap<String, (Kernel, Rc<Entry>)>,
    program: Program,
    description: Description,
    compiler: Compiler,
    key: u128,
    run: u64,
}

impl Built {
    pub fn new(link: &Link, spec: &KernelSpec, unit: Arc<Unit>, key: u128, run: u64) -> Result<Self, Stop> {
        let (known, binary) = cache::PROGRAMS.load::<Description>(key).unzip();
        let compiler = Compiler::new(spec, unit, key);
        let cached = binary.filter(|it| !it.is_empty()).and_then(|binary| compiler.build_binary(link, &binary).ok());
        let is_from_source = cached.is_none();
        let preamble = known.as_ref().map_or("", |known| &known.interface.preamble);
        let mut program = cached.map_or_else(|| compiler.build(link, preamble, ""), Ok)?;
        let is_new = known.is_none();
        let description = known.unwrap_or_else(|| {
            let interface = signature::read(link, &program, &compiler);
            let first_run = Some(run).filter(|_| spec.language == Language::OpenClC && !interface.has_variables);
            Description { interface, first_run }
        });
        if is_new && !description.interface.preamble.is_empty() {
            program = compiler.build(link, &description.interface.preamble, "")?;
        }
        let mut built = Self { kernels: HashMap::new(), program, description, compiler, key, run };
        let Compiler { unit, .. } = &built.compiler;
        if unit.headers.may_be_incomplete || (is_from_source && !unit.is_current(spec, run)) {
            built.description.first_run = None;
        } else if is_new {
            cache::PROGRAMS.store(key, &built.description, &[]);
        }
        Ok(built)
    }

    pub fn wants_saving(&self, link: &Link) -> bool {
        let unused = self.description.interface.signatures.len().saturating_sub(self.kernels.len());
        self.description.first_run.is_some_and(|first| first != self.run)
            && (!link.is_pocl || unused <= MOST_UNUSED_KERNELS)
    }

    pub fn save(&mut self) {
        self.description.first_run = None;
        // Should the driver crash or hang now, it is not asked again.
        cache::PROGRAMS.store(self.key, &self.description, &[]);
        if let Ok([binary]) = self.program.get_binaries().as_deref() {
            cache::PROGRAMS.store(self.key, &self.description, binary);
        }
    }

    /// Builds the program again if it has variables.
    pub fn reset_variables(&mut self, link: &Link) -> Result<(), Stop> {
        /// PoCL keeps one copy of the variables for all programs with the same text, so each build gets its own.
        static INSTANCES: AtomicUsize = AtomicUsize::new(0);
        let Interface { has_variables, preamble, .. } = &self.description.interface;
        if *has_variables {
            let instance = INSTANCES.fetch_add(1, Ordering::Relaxed);
            let program =
                self.compiler.build(link, preamble, &format!("typedef int kerncase_instance_{instance};\n"))?;
            self.kernels.clear();
            self.program = program;
        }
        Ok(())
    }

    pub fn kernel(&mut self, link: &Link, name: &str) -> Result<&(Kernel, Rc<Entry>), Stop> {
        if !self.kernels.contains_key(name) {
            let signatures = &self.description.interface.signatures;
            let no_such =
                |_| Failure::new(Reason::Signature, unknown("entry", name, signatures.keys().map(String::as_str)));
            let kernel = Kernel::create(&self.program, name).map_err(no_such)?;
            let device = link.device.id();
            let required = kernel.get_compile_work_group_size(device).ok().and_then(|sizes| sizes.try_into().ok());
            let entry = Entry {
                parameters: signatures.get(name).cloned(),
                max_group: kernel.get_work_group_size(device).map_err(cannot("ask about the kernel"))?,
                required_group: required.filter(|sizes: &[usize; 3]| !sizes.contains(&0)),
                local_bytes: kernel.get_local_mem_size(device).unwrap_or(0) as usize,
            };
            self.kernels.insert(name.to_owned(), (kernel, Rc::new(entry)));
        }
        Ok(&self.kernels[name])
    }
}
