//! Compiles CUDA source with NVRTC, or with nvcc where NVRTC cannot. Neither needs a GPU.

pub(super) mod debug_info;
mod interface;
mod nvcc;
mod nvrtc;
mod request;
mod toolkit;

pub use interface::Interface;
pub use toolkit::INSTALL;
#[cfg(feature = "cuda")]
pub use toolkit::install_line_for;

use super::cached::{self, Built, Dependencies};
use super::{Cause, Refusal, Unit};
use crate::cache::PROGRAMS;
use crate::manifest::case::{Compiler, Kernel};
use crate::manifest::{Case, Need};
use crate::outcome::Stop;
use crate::source::Language;
use crate::source::symbol::Name;
use request::{Form, Output, Request, Target};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use toolkit::{TOOLKIT, Tool};

/// The version of CUDA that a compiler or a driver belongs to.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Version(pub u32, pub u32);

impl std::fmt::Display for Version {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "CUDA {}.{}", self.0, self.1)
    }
}

/// Code that a device can load.
#[derive(Default)]
pub struct Module {
    /// A cubin or a fatbin. Empty where there is only PTX.
    pub binary: Vec<u8>,
    /// Empty for a binary that the user gave.
    pub ptx: String,
    /// Empty for a binary that the user gave.
    pub interface: Interface,
    #[cfg_attr(not(feature = "cuda"), allow(dead_code))]
    pub compiled_by: Option<Version>,
}

/// What the cache holds beside a module's bytes, which are its PTX and then its binary.
#[derive(Serialize, Deserialize)]
struct Description {
    interface: Interface,
    ptx_length: usize,
    compiled_by: Version,
}

/// All that decides a module.
pub struct Recipe<'a> {
    kernel: &'a Kernel,
    unit: Arc<Unit>,
    target: Target,
    run: u64,
}

impl<'a> Recipe<'a> {
    /// `architecture` is as in `sm_90`, and `run` tells runs apart.
    pub fn new(case: &'a Case, architecture: u32, run: u64) -> Result<Self, Stop> {
        let is_specific = case.requires.iter().any(|it| matches!(it.need, Need::Architecture { specific: true, .. }));
        let (kernel, target) = (&case.kernel, Target { architecture, is_specific });
        Ok(Self { kernel, unit: Unit::read(kernel, run)?, target, run })
    }

    /// Equal for recipes of one run that give the same module.
    pub fn identity(&self) -> u128 {
        let Kernel { entries, compiler, needs_names, .. } = self.kernel;
        self.unit.key((self.target, entries, compiler, needs_names, self.run))
    }

    pub fn unit(&self) -> &Unit {
        &self.unit
    }

    /// Equal for recipes that give the same [`Self::debug_module`], unless only the compiler knows the headers.
    pub fn debug_key(&self) -> Result<u128, String> {
        let compilers = compilers(self.kernel.compiler)?;
        Ok(self.unit.key((compilers, self.target, &self.kernel.entries, self.folders_that_matter())))
    }

    /// Of source: its plain PTX, with lines.
    pub fn debug_module(&self) -> Result<Module, Stop> {
        self.build(Form::Debug)
    }

    /// The module that is launched.
    pub fn module(&self) -> Result<Module, Stop> {
        match self.kernel.language {
            Language::CudaCpp if self.kernel.needs_names => self.module_with_names(),
            Language::CudaCpp => self.build(Form::Optimized),
            Language::Ptx => {
                let ptx = crate::manifest::project::without_mark(&self.unit.text()).to_owned();
                Ok(Module { interface: Interface::of_ptx(&ptx), ptx, ..Module::default() })
            }
            _ => Ok(Module { binary: self.unit.bytes.clone(), ..Module::default() }),
        }
    }

    /// Only a debug build tells the names of parameters and fields.
    fn module_with_names(&self) -> Result<Module, Stop> {
        let (module, debug) = std::thread::scope(|scope| {
            let debug = scope.spawn(|| self.debug_module());
            (self.build(Form::Optimized), debug.join().expect("compiling does not panic"))
        });
        let mut module = module?;
        module.interface.take_parameters_from(debug?.interface);
        Ok(module)
    }

    /// The compiler is told of as few entries as will do, so that cases on other kernels of the file share the build.
    fn build(&self, form: Form) -> Result<Module, Stop> {
        let all: Vec<Name> = self.kernel.entries.iter().map(|entry| Name::parse(entry)).collect();
        let must_be_named = |entry: &&Name| entry.is_template() || self.unit.headers.has_c_linkage;
        let few: Vec<Name> = all.iter().filter(must_be_named).cloned().collect();
        let module = self.build_naming(form, &few)?;
        let has_all = self.kernel.entries.iter().all(|entry| !module.interface.kernels_called(entry).is_empty());
        if has_all || few.len() == all.len() { Ok(module) } else { self.build_naming(form, &all) }
    }

    fn build_naming(&self, form: Form, entries: &[Name]) -> Result<Module, Stop> {
        let (nvrtc, nvcc) = compilers(self.kernel.compiler).map_err(Stop::Skip)?;
        let request = Request { kernel: self.kernel, unit: &self.unit, target: self.target, form, entries };
        let spelt: Vec<String> = entries.iter().map(Name::to_string).collect();
        let key = self.unit.key((nvrtc, nvcc, self.target, form, spelt, self.folders_that_matter()));
        let found = cached::get_or_build(PROGRAMS, key, self.run, || {
            let (output, unnamed) = compile(&request, nvrtc, nvcc)?;
            Ok(self.for_the_cache(form, output, unnamed))
        });
        let (Description { interface, ptx_length, compiled_by }, mut bytes) =
            found.map_err(|it| it.about(self.kernel))?;
        let binary = bytes.split_off(ptx_length);
        let ptx =
            String::from_utf8(bytes).map_err(|error| Stop::Error(format!("the compiler's PTX is no text: {error}")))?;
        Ok(Module { binary, ptx, interface, compiled_by: Some(compiled_by) })
    }

    /// PTX holds the paths of the headers that it came from, and nvcc may find others than those that were hashed.
    fn folders_that_matter(&self) -> Option<impl std::hash::Hash> {
        let headers = &self.unit.headers;
        (headers.may_be_incomplete || !headers.files.is_empty()).then_some(&self.kernel.include)
    }

    fn for_the_cache(&self, form: Form, output: Output, unnamed: Vec<(String, String)>) -> Built<Description> {
        let Output { ptx, cubin, named, headers, version } = output;
        let mut interface = Interface::of_ptx(&ptx);
        interface.add_named(named, unnamed);
        if form == Form::Debug {
            interface.add_parameters(debug_info::parameters(&ptx, &interface));
        }
        let depends_on = match headers {
            _ if !self.unit.is_current(self.kernel, self.run) => Dependencies::Outdated,
            _ if self.unit.headers.has_options_file => Dependencies::Unknown,
            Some(read) => Dependencies::Files { absent: self.unit.headers.that_would_hide(&read, self.kernel), read },
            None if self.unit.headers.may_be_incomplete => Dependencies::Unknown,
            None => Dependencies::NONE,
        };
        let description = Description { interface, ptx_length: ptx.len(), compiled_by: version };
        Built { description, bytes: [ptx.as_bytes(), &cubin].concat(), depends_on }
    }
}

/// NVRTC and nvcc, as far as they are installed and `chosen`. An error says how to get them.
pub fn compilers(chosen: Option<Compiler>) -> Result<(Option<&'static Tool>, Option<&'static Tool>), String> {
    let if_wanted =
        |compiler, tool: &'static Option<Tool>| tool.as_ref().filter(|_| chosen.is_none_or(|it| it == compiler));
    match (if_wanted(Compiler::Nvrtc, &TOOLKIT.nvrtc), if_wanted(Compiler::Nvcc, &TOOLKIT.nvcc), chosen) {
        (None, None, Some(compiler)) => Err(format!("{compiler} was not found; {INSTALL}")),
        (None, None, None) => Err(format!("no CUDA compiler was found; {INSTALL}")),
        (nvrtc, nvcc, _) => Ok((nvrtc, nvcc)),
    }
}

/// With the entries that the compiler did not know, and its error for each.
type Compiled = Result<(Output, Vec<(String, String)>), Refusal>;

/// NVRTC goes first, since it is some 50 times faster.
fn compile(request: &Request, nvrtc: Option<&Tool>, nvcc: Option<&Tool>) -> Compiled {
    let with_nvcc = |tool| request.without_unknown_entries(|request| nvcc::compile(tool, request));
    let Some(nvrtc) = nvrtc else { return with_nvcc(nvcc.expect("there is one of the two")) };
    let first = match request.without_unknown_entries(|request| nvrtc::compile(nvrtc, request)) {
        Ok(compiled) => return Ok(compiled),
        Err(refusal) => refusal,
    };
    let advice = match nvcc.map(with_nvcc) {
        // An option that only NVRTC has must not hide the error in the source.
        Some(Err(second)) if second.cause == Cause::Options && first.cause != Cause::Options => None,
        Some(Err(second)) if second.cause == Cause::Compiler && first.cause == Cause::Source => {
            Some(format!("nvcc was tried too, but {}", second.headline))
        }
        Some(second) => return second,
        None if first.cause == Cause::Source => None,
        None if request.kernel.compiler.is_some() => Some("Without `compiler`, nvcc builds what NVRTC cannot.".into()),
        None => Some(format!("nvcc builds what NVRTC cannot, but was not found; {INSTALL}")),
    };
    Err(Refusal { advice, ..first })
}
