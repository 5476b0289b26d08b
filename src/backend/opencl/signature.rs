//! The parameters of a program's kernels: what the driver tells, completed from the source or the SPIR-V.

use super::compiler::Compiler;
use super::{Link, probe, spirv};
use crate::backend::{Parameter, Space};
use crate::data::Api;
use crate::declaration::{self, Declarations, Kind, Usage};
use crate::source::Language;
use crate::source::symbol::{bare_type, built_in};
use indexmap::IndexMap;
use opencl3::kernel::{self as cl, Kernel};
use opencl3::program::Program;
use serde::{Deserialize, Serialize};
use std::cell::LazyCell;

pub type Signatures = IndexMap<String, Vec<Parameter>>;

/// What a program takes and keeps.
#[derive(Serialize, Deserialize)]
pub struct Interface {
    pub signatures: Signatures,
    /// Program-scope variables would carry one run's results into the next.
    pub has_variables: bool,
    /// Macros to build the source with, if the driver cannot launch it as it is.
    pub preamble: String,
}

pub fn read(link: &Link, program: &Program, compiler: &Compiler) -> Interface {
    let mut preamble = String::new();
    let mut signatures = Signatures::new();
    for name in program.kernel_names().split(';').filter(|name| !name.is_empty()) {
        if let Ok(kernel) = Kernel::create(program, name) {
            let parameters = (0..kernel.num_args().unwrap_or(0)).map(|at| parameter(&kernel, at).unwrap_or_default());
            signatures.insert(name.to_owned(), parameters.collect());
        }
    }
    let driver_has_variables =
        program.get_build_global_variable_total_size(link.device.id()).is_ok_and(|size| size > 0);
    let has_variables = match compiler.kernel.language {
        Language::OpenClC => {
            let declared = LazyCell::new(|| declarations(compiler));
            if signatures.values().flatten().any(probe::is_opaque) {
                let spelt_out = resolve_handles(&mut signatures, &declared);
                // PoCL tells a handle by the name of its type, and crashes on a `typedef` of one.
                preamble = if link.is_pocl { spelt_out } else { String::new() };
                probe::complete(&mut signatures, &declared, link, compiler);
            }
            // PoCL reports no variables, and Intel's runtime counts constant tables too.
            compiler.kernel.is_opencl_2_or_later()
                && (declared.has_program_variables || (driver_has_variables && !declared.has_constants))
        }
        Language::Spirv => {
            let module = spirv::Module::read(&compiler.unit.bytes);
            for (name, parameters) in &mut signatures {
                module
                    .parameters(name)
                    .filter(|it| it.len() == parameters.len())
                    .into_iter()
                    .for_each(|it| *parameters = it);
            }
            module.has_variables
        }
        _ => driver_has_variables,
    };
    Interface { signatures, has_variables, preamble }
}

fn declarations(compiler: &Compiler) -> Declarations {
    let Compiler { kernel, unit, .. } = compiler;
    let header = |name: &str| {
        let in_folders = kernel.include.iter().map(|folder| folder.path.join(name)).find(|path| path.is_file());
        let path = in_folders.or_else(|| unit.headers.files.iter().find(|path| path.ends_with(name)).cloned())?;
        Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).into_owned())
    };
    let mut options: Vec<String> = kernel.options.iter().flat_map(|it| crate::source::options::words(it)).collect();
    if kernel.is_opencl_2_or_later() {
        options.extend(["-D__OPENCL_C_VERSION__=200", "-D__OPENCL_VERSION__=200"].map(String::from));
    }
    declaration::read(&unit.text(), Language::OpenClC, &options, &header)
}

/// A driver calls a sampler or an image by the name of its `typedef`. This gives each its true type, and returns a
/// macro for each such kernel that rewrites its parameters likewise.
fn resolve_handles(signatures: &mut Signatures, declared: &Declarations) -> String {
    let mut macros = String::new();
    for (name, parameters) in signatures {
        let Some(kernel) = declared.kernel(name).filter(|it| it.parameters.len() == parameters.len()) else { continue };
        let written: Vec<String> = (0..parameters.len()).map(|nth| format!("kerncase_{nth}")).collect();
        let mut rewritten = written.clone();
        for ((parameter, in_source), text) in parameters.iter_mut().zip(&kernel.parameters).zip(&mut rewritten) {
            let (space, access) = match (in_source.kind, in_source.usage) {
                (Kind::Sampler, _) => (Space::Sampler, ""),
                (Kind::Image { .. }, Usage::Read) => (Space::Image, "__read_only"),
                (Kind::Image { .. }, Usage::Write) => (Space::Image, "__write_only"),
                (Kind::Image { .. }, Usage::Any) => (Space::Image, "__read_write"),
                _ => continue,
            };
            if parameter.space != space {
                (parameter.space, parameter.type_name) = (space, in_source.type_name.clone());
                *text = format!("{access} {} {}", in_source.type_name, in_source.name);
            }
        }
        if rewritten != written {
            macros += &format!("#define {name}({}) {name}({})\n", written.join(", "), rewritten.join(", "));
        }
    }
    macros
}

fn parameter(kernel: &Kernel, index: u32) -> opencl3::Result<Parameter> {
    let type_name = kernel.get_arg_type_name(index)?;
    let has_access = kernel.get_arg_access_qualifier(index)? != cl::CL_KERNEL_ARG_ACCESS_NONE;
    let space = match kernel.get_arg_address_qualifier(index)? {
        _ if has_access && type_name.starts_with("image") => Space::Image,
        _ if type_name == "sampler_t" => Space::Sampler,
        cl::CL_KERNEL_ARG_ADDRESS_GLOBAL if has_access && !type_name.contains('*') => Space::Unknown,
        cl::CL_KERNEL_ARG_ADDRESS_GLOBAL => Space::Global,
        cl::CL_KERNEL_ARG_ADDRESS_CONSTANT => Space::Constant,
        cl::CL_KERNEL_ARG_ADDRESS_LOCAL => Space::Local,
        _ => Space::Value,
    };
    let element = built_in(&bare_type(&type_name));
    let size = element.filter(|_| space == Space::Value).map(|element| element.layout(Api::OpenCl).size);
    // PoCL's macros rename a parameter that is called like a built-in function, such as `step` or `length`.
    let name = kernel.get_arg_name(index)?;
    let name = name.strip_prefix("_cl_").unwrap_or(&name).to_owned();
    Ok(Parameter { name, type_name, space, element, size, ..Parameter::default() })
}
