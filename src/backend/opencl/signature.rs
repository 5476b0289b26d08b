//! Reads the parameters of a program's kernels, and asks the compiler what their `typedef`s and structs are.

use super::Link;
use super::program::Options;
use crate::backend::{Parameter, Space};
use crate::data::{Api, Type};
use crate::source::symbol::{bare_type, built_in};
use indexmap::{IndexMap, IndexSet};
use opencl3::kernel::{self as cl, Kernel};
use opencl3::memory::{Buffer, CL_MEM_WRITE_ONLY, ClMem};
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;
use std::fmt::Write;
use std::ptr;

pub type Signatures = IndexMap<String, Vec<Parameter>>;

const SCALARS: [&str; 11] =
    ["char", "uchar", "short", "ushort", "int", "uint", "long", "ulong", "float", "double", "half"];

pub fn read(link: &Link, program: &Program, source: Option<&str>, options: &Options) -> Signatures {
    let mut signatures = Signatures::new();
    for name in program.kernel_names().split(';').filter(|name| !name.is_empty()) {
        if let Ok(kernel) = Kernel::create(program, name) {
            let parameters = (0..kernel.num_args().unwrap_or(0)).map(|at| parameter(&kernel, at).unwrap_or_default());
            signatures.insert(name.to_owned(), parameters.collect());
        }
    }
    let is_opaque = |parameter: &Parameter| {
        let has_type = matches!(parameter.space, Space::Value | Space::Global | Space::Constant);
        has_type && parameter.element.is_none() && bare_type(&parameter.type_name) != "void"
    };
    let opaque = signatures.values().flatten().filter(|parameter| is_opaque(parameter));
    let names: IndexSet<String> = opaque.map(|parameter| bare_type(&parameter.type_name)).collect();
    let ask = |names: &[String]| probe(link, source?, options, names).ok();
    let names = Vec::from_iter(names);
    let answers: Vec<Option<_>> = match names.len() {
        0 => Vec::new(),
        _ if let Some(all) = ask(&names) => all.into_iter().map(Some).collect(),
        1 => vec![None],
        // An incomplete type spoils the probe, and must not take the others' checks with it.
        _ => names.chunks(1).map(|one| ask(one)?.pop()).collect(),
    };
    for parameter in signatures.values_mut().flatten().filter(|parameter| is_opaque(parameter)) {
        let at = names.iter().position(|name| *name == bare_type(&parameter.type_name));
        if let Some((size, element)) = at.and_then(|at| answers[at]) {
            parameter.element = element;
            *(if parameter.space == Space::Value { &mut parameter.size } else { &mut parameter.pointee_size }) =
                Some(size);
        }
    }
    signatures
}

fn parameter(kernel: &Kernel, index: u32) -> opencl3::Result<Parameter> {
    let type_name = kernel.get_arg_type_name(index)?;
    let space = match kernel.get_arg_address_qualifier(index)? {
        _ if kernel.get_arg_access_qualifier(index)? != cl::CL_KERNEL_ARG_ACCESS_NONE
            && type_name.starts_with("image") =>
        {
            Space::Image
        }
        _ if type_name == "sampler_t" => Space::Sampler,
        cl::CL_KERNEL_ARG_ADDRESS_GLOBAL if !type_name.contains('*') => Space::Unknown,
        cl::CL_KERNEL_ARG_ADDRESS_GLOBAL => Space::Global,
        cl::CL_KERNEL_ARG_ADDRESS_CONSTANT => Space::Constant,
        cl::CL_KERNEL_ARG_ADDRESS_LOCAL => Space::Local,
        _ => Space::Value,
    };
    let element = built_in(&bare_type(&type_name));
    let size = element.filter(|_| space == Space::Value).map(|element| element.layout(Api::OpenCl).size);
    Ok(Parameter { name: kernel.get_arg_name(index)?, type_name, space, element, size, ..Parameter::default() })
}

/// The size of each named type and the built-in type that it is, from a kernel added to the source.
fn probe(
    link: &Link,
    source: &str,
    options: &Options,
    names: &[String],
) -> opencl3::Result<Vec<(usize, Option<Type>)>> {
    let spell = |scalar: &str, lanes| if lanes == 1 { scalar.to_owned() } else { format!("{scalar}{lanes}") };
    let candidates: Vec<String> = SCALARS.iter().flat_map(|it| Type::LANES.map(|lanes| spell(it, lanes))).collect();
    let mut text = format!("{source}\n__kernel void kerncase_probe(__global ulong *kerncase_answers) {{\n");
    for (nth, name) in names.iter().enumerate() {
        let _ =
            writeln!(text, "kerncase_answers[{}] = sizeof({name});\nkerncase_answers[{}] = 0", 2 * nth, 2 * nth + 1);
        for (code, candidate) in candidates.iter().enumerate() {
            let is_declared = match candidate {
                vector if vector.starts_with("half") && vector != "half" => "defined(cl_khr_fp16)",
                wide if wide.starts_with("double") => "defined(cl_khr_fp64)",
                _ => "1",
            };
            let test = format!("{} * __builtin_types_compatible_p({name}, {candidate})", code + 1);
            let _ = writeln!(text, "#if defined(__clang__) && {is_declared}\n+ {test}\n#endif");
        }
        text += ";\n";
    }
    let mut program = Program::create_from_source(&link.context, &(text + "}\n"))?;
    program.build(&[link.device.id()], &options.text)?;
    let kernel = Kernel::create(&program, "kerncase_probe")?;
    let mut answers = vec![0u64; 2 * names.len()];
    // SAFETY: the kernel is the one above: it takes this buffer, and one work-item fills exactly its length.
    unsafe {
        let buffer = Buffer::<u64>::create(&link.context, CL_MEM_WRITE_ONLY, answers.len(), ptr::null_mut())?;
        kernel.set_arg(0, &buffer.get())?;
        link.queue.enqueue_nd_range_kernel(kernel.get(), 1, ptr::null(), &1, ptr::null(), &[])?;
        link.queue.enqueue_read_buffer(&buffer, CL_BLOCKING, 0, &mut answers, &[])?;
    }
    let element = |code: u64| candidates.get((code as usize).wrapping_sub(1)).and_then(|name| Type::parse(name));
    Ok(answers.chunks(2).map(|answer| (answer[0] as usize, element(answer[1]))).collect())
}
