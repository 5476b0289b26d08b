//! Checks a launch's arguments against the compiled kernel's parameters.

mod binding;
#[cfg(test)]
mod tests;

pub use binding::bind;

use crate::backend::{Entry, Parameter, Space};
use crate::data::{Api, Scalar, Type};
use crate::manifest::Case;
use crate::manifest::case::{Arg, Buffer, Launch, Pointer, Value, ValueForm};
use crate::problem::counted;
use std::rc::Rc;

fn declaration(parameter: &Parameter) -> String {
    let space = if parameter.space == Space::Local { "local" } else { "" };
    match (format!("{space} {} {}", parameter.type_name, parameter.name).trim(), parameter.size) {
        ("", Some(size)) => counted(size, "byte"),
        ("", None) => "?".into(),
        (text, _) => text.into(),
    }
}

/// The kernel's name with its parameters.
fn heading(entry: &str, parameters: &[Parameter]) -> String {
    format!("{entry}({})", parameters.iter().map(declaration).collect::<Vec<_>>().join(", "))
}

pub fn check(case: &Case, launch: &Launch, entry: &Entry) -> Result<(), String> {
    let Some(parameters) = &entry.parameters else { return Ok(()) };
    let name = &launch.entry;
    if parameters.len() != launch.args.len() {
        return Err(format!(
            "`{}` takes {}, and is given {}",
            heading(name, parameters),
            counted(parameters.len(), "argument"),
            launch.args.len()
        ));
    }
    for (nth, (arg, parameter)) in launch.args.iter().zip(parameters).enumerate() {
        let misfit = |given: String| {
            format!("argument {} of `{name}` is `{}`, and is given {given}", nth + 1, declaration(parameter))
        };
        argument(&case.buffers, case.api(), arg, parameter).map_err(misfit)?;
    }
    Ok(())
}

/// The place of the one overload that the arguments fit, or that alone has their very types.
pub fn best_fit(case: &Case, launch: &Launch, overloads: &[Rc<Entry>]) -> Option<usize> {
    let fitting = overloads.iter().enumerate().filter(|(_, entry)| check(case, launch, entry).is_ok());
    only_fit(fitting.map(|(at, entry)| (at, has_very_types(&case.buffers, &launch.args, entry))).collect())
}

/// Of the overloads that fit, each with whether it has the very types.
pub fn only_fit<T: Copy>(mut fitting: Vec<(T, bool)>) -> Option<T> {
    if fitting.len() > 1 {
        fitting.retain(|&(_, is_exact)| is_exact);
    }
    if let [(only, _)] = fitting[..] { Some(only) } else { None }
}

pub fn has_very_types(buffers: &[Buffer], args: &[Arg], entry: &Entry) -> bool {
    let type_of = |arg: &Arg| match arg {
        Arg::Pointer(pointer) => buffers[pointer.buffer].element,
        Arg::Value(Value { form: ValueForm::Typed(given), .. }) => Some(*given),
        _ => None,
    };
    let mut pairs = args.iter().zip(entry.parameters.iter().flatten());
    pairs.all(|(arg, parameter)| type_of(arg).is_none_or(|given| parameter.element == Some(given)))
}

/// Signedness may differ. OpenCL C has no bfloat16 or 8-bit float, so there an integer of the width stands for one.
fn same_scalar(given: Scalar, declared: Scalar, api: Api) -> bool {
    let unnamed = api == Api::OpenCl && matches!(given, Scalar::Bf16 | Scalar::F8e4m3 | Scalar::F8e5m2);
    given == declared || (given.size() == declared.size() && !declared.is_float() && (!given.is_float() || unnamed))
}

/// An error describes what was given.
fn argument(buffers: &[Buffer], api: Api, arg: &Arg, parameter: &Parameter) -> Result<(), String> {
    let space = parameter.space;
    let takes = |spaces: &[Space]| space == Space::Unknown || spaces.contains(&space);
    let has_size = |size: usize| parameter.size.is_none_or(|declared| declared == size);
    let holds = |given: Type| parameter.element.is_none_or(|declared| same_scalar(given.scalar, declared.scalar, api));
    let is_pointer = takes(&[Space::Global, Space::Constant]) && has_size(8);
    let is_handle = takes(&[Space::Value]) && has_size(8) && holds(Type { scalar: Scalar::U64, lanes: 1 });
    let (fits, given) = match arg {
        Arg::Pointer(Pointer { buffer, cast, .. }) => {
            let buffer = &buffers[*buffer];
            let right_type = match buffer.element {
                Some(element) => holds(element),
                None => parameter.element.is_none() && parameter.pointee_size.is_none_or(|size| size == buffer.stride),
            };
            if (is_pointer && (right_type || *cast)) || (is_handle && *cast && api == Api::Cuda) {
                return Ok(());
            }
            let element =
                buffer.element.map_or(format!("structs of {}", counted(buffer.stride, "byte")), |it| it.to_string());
            let theirs = parameter
                .pointee_size
                .map(|size| format!(", where the kernel's have {size}"))
                .filter(|_| buffer.element.is_none());
            let hint = match buffer.element {
                _ if space == Space::Local => "; pass { local = BYTES }".into(),
                _ if !is_pointer => String::new(),
                Some(Type { lanes: 8.., .. }) => {
                    "; names such as `uint8` and `float16` are C's vectors, and not `u8` or `f16`".into()
                }
                _ => format!("; {{ buffer = {:?}, cast = true }} waives this check", buffer.name),
            };
            return Err(format!("the buffer `{}` of {element}{}{hint}", buffer.name, theirs.unwrap_or_default()));
        }
        Arg::Value(Value { bytes, form, .. }) => {
            let fits = has_size(bytes.len())
                && match form {
                    // PTX marks some parameters as pointers, and a recording has a null one as a number.
                    ValueForm::Typed(Type { scalar: Scalar::U64, .. })
                        if api == Api::Cuda && parameter.type_name.is_empty() =>
                    {
                        true
                    }
                    ValueForm::Typed(given) => takes(&[Space::Value]) && holds(*given),
                    // To OpenCL a pointer's bytes are a handle, which it would follow.
                    ValueForm::Raw if api == Api::Cuda => true,
                    ValueForm::Raw | ValueForm::Struct => takes(&[Space::Value]),
                };
            if fits {
                return Ok(());
            }
            let what = if let ValueForm::Typed(given) = form { given.to_string() } else { "value".into() };
            let theirs =
                parameter.size.filter(|&size| size != bytes.len()).map(|size| format!(", where it takes {size}"));
            return Err(format!("one {what} of {}{}", counted(bytes.len(), "byte"), theirs.unwrap_or_default()));
        }
        Arg::Null => (is_pointer || (is_handle && api == Api::Cuda), "a null pointer"),
        Arg::Local(_) => (takes(&[Space::Local]), "local memory"),
        Arg::Image(image) => {
            let buffer = &buffers[*image];
            let layered = buffer.image.is_some_and(|image| image.layered);
            let name =
                format!("image{}d{}_t", buffer.shape.len() - usize::from(layered), if layered { "_array" } else { "" });
            let declared = parameter.type_name.replace("_buffer", "");
            let fits = space == Space::Unknown || (space == Space::Image && declared.contains(&name));
            return if fits { Ok(()) } else { Err(format!("`{}`, an {name}", buffer.name)) };
        }
        Arg::Sampler(_) => (takes(&[Space::Sampler]), "a sampler"),
        Arg::Texture(..) => (is_handle, "a texture object"),
        Arg::Surface(_) => (is_handle, "a surface object"),
        Arg::TensorMap { .. } => (takes(&[Space::Value]) && has_size(128), "a tensor map"),
    };
    if fits { Ok(()) } else { Err(given.into()) }
}
