//! Checks a launch's sizes against the compiled kernel and the device, and chooses a group size where one is needed.

use crate::backend::{Device, Entry};
use crate::data::{Api, shape};
use crate::manifest::Case;
use crate::manifest::case::{Arg, Launch};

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

pub fn group_size(case: &Case, launch: &Launch, entry: &Entry, device: &Device) -> Result<Option<Vec<usize>>, String> {
    let (global, most) = (&launch.global, entry.max_group.min(device.sizes.max_group));
    let dynamic = launch.args.iter().map(|arg| if let Arg::Local(bytes) = arg { *bytes } else { 0 });
    let local_bytes = dynamic.chain([launch.shared, entry.local_bytes]).fold(0, usize::saturating_add);
    if local_bytes > device.sizes.local_bytes {
        return Err(format!(
            "it needs {local_bytes} bytes of local memory, and the device has {}",
            device.sizes.local_bytes
        ));
    }
    // Axes that the launch lacks have one work-item, which the kernel may not allow.
    let required = entry.required_group.map(|sizes| {
        let axes = sizes.iter().rposition(|&size| size != 1).map_or(0, |last| last + 1);
        sizes[..axes.max(global.len())].to_vec()
    });
    if let Some(required) = required.as_ref().filter(|required| required.len() > global.len()) {
        return Err(format!("the kernel requires groups of {required:?}, and `global` is only {global:?}"));
    }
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
    let may_be_uneven =
        device.uneven_groups && (!case.kernel.language.is_source() || case.kernel.is_opencl_2_or_later());
    // OpenCL's drivers run larger groups than they report for a kernel.
    let limit = if case.api() == Api::OpenCl { device.sizes.max_group } else { most };
    if let Some(required) = required.filter(|required| *required != local) {
        return Err(format!("the kernel requires groups of {required:?}, not {local:?}"));
    } else if shape::count(&local) > limit {
        return Err(format!(
            "a group of {local:?} is more than the {limit} work-items that it can have here; {}",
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
        } else if all % group != 0 && !may_be_uneven {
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
