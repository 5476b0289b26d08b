//! The parameters of a program's kernels: what the driver tells, completed from the source or the SPIR-V.

use super::compiler::Compiler;
use super::{Link, probe, spirv};
use crate::backend::{Parameter, Space};
use crate::data::Api;
use crate::declaration::{self, Declarations, Kind};
use crate::source::Language;
use crate::source::symbol::{bare_type, built_in};
use indexmap::IndexMap;
use opencl3::kernel::{self as cl, Kernel};
use opencl3::program::Program;
use std::cell::LazyCell;

pub type Signatures = IndexMap<String, Vec<Parameter>>;

/// With whether the program has variables that outlive a launch.
pub fn read(link: &Link, program: &Program, compiler: &Compiler) -> (Signatures, bool) {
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
                resolve_handles(&mut signatures, &declared);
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
    (signatures, has_variables)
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

/// A driver calls a sampler or an image by the name of its `typedef`.
fn resolve_handles(signatures: &mut Signatures, declared: &Declarations) {
    for (name, parameters) in signatures {
        let Some(kernel) = declared.kernel(name).filter(|it| it.parameters.len() == parameters.len()) else { continue };
        for (parameter, in_source) in parameters.iter_mut().zip(&kernel.parameters) {
            parameter.space = match in_source.kind {
                Kind::Sampler => Space::Sampler,
                Kind::Image { .. } => Space::Image,
                _ => continue,
            };
            parameter.type_name.clone_from(&in_source.type_name);
        }
    }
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
    Ok(Parameter { name: kernel.get_arg_name(index)?, type_name, space, element, size, ..Parameter::default() })
}
