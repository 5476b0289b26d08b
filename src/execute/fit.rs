//! Checks each launch against the compiled kernel and the device before anything is launched.

use crate::backend::{Backend, Device, Entry, Parameter, Space};
use crate::data::{Api, Scalar, Type, shape};
use crate::manifest::Case;
use crate::manifest::case::{Arg, Launch, Pointer, Value, ValueForm};
use crate::outcome::{Failure, Reason};
use crate::problem::counted;

/// The launches that have work to do, each with a group size if the API needs one.
pub fn launches(
    case: &Case,
    launches: &[Launch],
    backend: &mut dyn Backend,
    device: &Device,
) -> Result<Vec<Launch>, Failure> {
    for launch in launches {
        signature(case, launch, &*backend.entry(&launch.entry)?)
            .map_err(|message| Failure::new(Reason::Signature, message))?;
    }
    let mut fitted = Vec::new();
    for launch in launches.iter().filter(|launch| !launch.global.contains(&0)) {
        let local = sizes(case, launch, &*backend.entry(&launch.entry)?, device);
        let local =
            local.map_err(|why| Failure::new(Reason::Launch, format!("cannot launch `{}`: {why}", launch.entry)))?;
        fitted.push(Launch { local, ..launch.clone() });
    }
    Ok(fitted)
}

fn declaration(parameter: &Parameter) -> String {
    let space = if parameter.space == Space::Local { "local" } else { "" };
    match (format!("{space} {} {}", parameter.type_name, parameter.name).trim(), parameter.size) {
        ("", Some(size)) => counted(size, "byte"),
        ("", None) => "?".into(),
        (text, _) => text.into(),
    }
}

fn signature(case: &Case, launch: &Launch, entry: &Entry) -> Result<(), String> {
    let Some(parameters) = &entry.parameters else { return Ok(()) };
    let name = &launch.entry;
    if parameters.len() != launch.args.len() {
        let list = parameters.iter().map(declaration).collect::<Vec<_>>().join(", ");
        return Err(format!(
            "`{name}({list})` takes {}, and is given {}",
            counted(parameters.len(), "argument"),
            launch.args.len()
        ));
    }
    for (nth, (arg, parameter)) in launch.args.iter().zip(parameters).enumerate() {
        let misfit = |given: String| {
            format!("argument {} of `{name}` is `{}`, and is given {given}", nth + 1, declaration(parameter))
        };
        argument(case, arg, parameter).map_err(misfit)?;
    }
    Ok(())
}

/// Signedness may differ. OpenCL C has no bfloat16 or 8-bit float, so there an integer of the width stands for one.
fn same_scalar(given: Scalar, declared: Scalar, api: Api) -> bool {
    let unnamed = api == Api::OpenCl && matches!(given, Scalar::Bf16 | Scalar::F8e4m3 | Scalar::F8e5m2);
    given == declared || (given.size() == declared.size() && !declared.is_float() && (!given.is_float() || unnamed))
}

/// An error describes what was given.
fn argument(case: &Case, arg: &Arg, parameter: &Parameter) -> Result<(), String> {
    let (api, space) = (case.api(), parameter.space);
    let takes = |spaces: &[Space]| space == Space::Unknown || spaces.contains(&space);
    let has_size = |size: usize| parameter.size.is_none_or(|declared| declared == size);
    let holds = |given: Type| parameter.element.is_none_or(|declared| same_scalar(given.scalar, declared.scalar, api));
    let is_pointer = takes(&[Space::Global, Space::Constant]) && has_size(8);
    let is_handle = takes(&[Space::Value]) && has_size(8) && holds(Type { scalar: Scalar::U64, lanes: 1 });
    let (fits, given) = match arg {
        Arg::Pointer(Pointer { buffer, cast, .. }) => {
            let buffer = &case.buffers[*buffer];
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
            let buffer = &case.buffers[*image];
            let layered = buffer.image.is_some_and(|image| image.layered);
            let name =
                format!("image{}d{}_t", buffer.shape.len() - usize::from(layered), if layered { "_array" } else { "" });
            let fits = space == Space::Unknown || (space == Space::Image && parameter.type_name.contains(&name));
            return if fits { Ok(()) } else { Err(format!("`{}`, an {name}", buffer.name)) };
        }
        Arg::Sampler(_) => (takes(&[Space::Sampler]), "a sampler"),
        Arg::Texture(..) => (is_handle, "a texture object"),
        Arg::Surface(_) => (is_handle, "a surface object"),
        Arg::TensorMap { .. } => (takes(&[Space::Value]) && has_size(128), "a tensor map"),
    };
    if fits { Ok(()) } else { Err(given.into()) }
}

/// The group size closest to `wish` on each axis that divides `global` and is within every limit.
fn nearest_group(global: &[usize], wish: impl Fn(usize) -> usize, mut room: usize, device: &Device) -> Vec<usize> {
    let along = |(axis, &size): (usize, &usize)| {
        let fitting = (1..=room.min(device.max_local[axis])).filter(|group| size % group == 0);
        let group = fitting.min_by_key(|group| group.abs_diff(wish(axis))).unwrap_or(1);
        room /= group;
        group
    };
    global.iter().enumerate().map(along).collect()
}

fn sizes(case: &Case, launch: &Launch, entry: &Entry, device: &Device) -> Result<Option<Vec<usize>>, String> {
    let (global, most) = (&launch.global, entry.max_group.min(device.sizes.max_group));
    let dynamic = launch.args.iter().map(|arg| if let Arg::Local(bytes) = arg { *bytes } else { 0 });
    let local_bytes = dynamic.chain([launch.shared, entry.local_bytes]).fold(0, usize::saturating_add);
    if local_bytes > device.sizes.local_bytes {
        return Err(format!(
            "it needs {local_bytes} bytes of local memory, and the device has {}",
            device.sizes.local_bytes
        ));
    }
    let required = entry.required_group.map(|sizes| sizes[..global.len()].to_vec());
    let local = match (launch.local.clone().or(required.clone()), case.api()) {
        (Some(local), _) => local,
        (None, Api::Cuda) => nearest_group(global, |_| usize::MAX, most, device),
        (None, Api::OpenCl) if shape::count(global) == usize::MAX => {
            return Err(format!("{global:?} is too many work-items"));
        }
        (None, Api::OpenCl) => return Ok(None),
    };
    let nearest = || match entry.required_group {
        Some(_) => "give the number of groups as `grid`".into(),
        None => {
            format!("the nearest `local` that works is {:?}", nearest_group(global, |axis| local[axis], most, device))
        }
    };
    let asks_uneven =
        || case.kernel.options.iter().any(|option| option.contains("-cl-std=CL2") || option.contains("-cl-std=CL3"));
    if let Some(required) = required.filter(|required| *required != local) {
        return Err(format!("the kernel requires groups of {required:?}, not {local:?}"));
    } else if shape::count(&local) > most {
        return Err(format!(
            "a group of {local:?} is more than the {most} work-items that it can have here; {}",
            nearest()
        ));
    }
    for (axis, (&all, &group)) in global.iter().zip(&local).enumerate() {
        let (name, most_local, most_groups) = (["x", "y", "z"][axis], device.max_local[axis], device.max_groups[axis]);
        let cluster = launch.cluster.as_ref().and_then(|cluster| cluster.get(axis)).copied().unwrap_or(1);
        if group > most_local {
            return Err(format!(
                "a group has at most {most_local} work-items along {name}, not {group}; {}",
                nearest()
            ));
        } else if all.div_ceil(group) > most_groups {
            let limit = most_groups.saturating_mul(group);
            return Err(format!(
                "there can be at most {most_groups} groups along {name}, so `global` is at most {limit}, not {all}"
            ));
        } else if all % group != 0 && !(device.uneven_groups && asks_uneven()) {
            let up = all.next_multiple_of(group);
            return Err(format!(
                "the group size {group} does not divide {all} along {name}; round `global` up to {up}, or {}",
                nearest()
            ));
        } else if all.div_ceil(group) % cluster != 0 {
            let groups = all / group;
            return Err(format!(
                "clusters of {cluster} do not divide {groups} blocks along {name}; {} would do",
                groups.next_multiple_of(cluster)
            ));
        }
    }
    Ok(Some(local))
}
