//! Lists the OpenCL devices.

use crate::backend::{Device, Driver};
use crate::data::Api;
use crate::manifest::DeviceSizes;
use opencl3::device::{CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_GPU, Device as ClDevice};
use opencl3::platform::{Platform, get_platforms};

const INSTALL: &str = "install your GPU's OpenCL driver, or PoCL to run on the CPU \
    (Debian and Ubuntu: pocl-opencl-icd; Fedora, Arch and conda-forge: pocl)";

pub fn all() -> Result<Vec<(Platform, ClDevice)>, String> {
    let platforms = get_platforms().map_err(|error| match error.0 {
        -2000 => format!("no OpenCL library (libOpenCL.so.1) was found; {INSTALL}"),
        -1001 => format!("no OpenCL driver was found; {INSTALL}"),
        _ => format!("OpenCL does not start: {error}"),
    })?;
    let of_platform = |platform: Platform| {
        let ids = platform.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default();
        ids.into_iter().map(move |id| (platform, ClDevice::new(id)))
    };
    Ok(platforms.into_iter().flat_map(of_platform).collect())
}

pub fn devices() -> Result<Vec<Device>, String> {
    let all = all()?;
    if all.is_empty() {
        return Err(format!("no OpenCL device was found; {INSTALL}"));
    }
    let described = all.iter().enumerate().map(|(index, (platform, device))| describe(index, platform, device));
    described.collect::<Result<_, _>>().map_err(|error| format!("an OpenCL device does not describe itself: {error}"))
}

fn describe(index: usize, platform: &Platform, device: &ClDevice) -> opencl3::Result<Device> {
    let extensions = format!("{} {}", device.extensions()?, platform.extensions()?);
    let mut features: Vec<String> = extensions.split_whitespace().map(str::to_owned).collect();
    let has = |extension: &str| features.iter().any(|feature| feature == extension);
    let plain = [("fp16", has("cl_khr_fp16")), ("fp64", has("cl_khr_fp64")), ("images", device.image_support()?)];
    features.extend(plain.into_iter().filter(|(_, present)| *present).map(|(word, _)| word.to_owned()));
    for feature in device.opencl_c_features().unwrap_or_default() {
        features.push(String::from_utf8_lossy(&feature.name).split('\0').next().unwrap_or_default().to_owned());
    }
    // "OpenCL C 1.2 …", up to which every version is there. 3.0 is listed apart, since it does not take in 2.0.
    let stated = device.opencl_c_version()?.split(' ').nth(2).and_then(|version| version.replace('.', "").parse().ok());
    let listed = device.opencl_c_all_versions().unwrap_or_default().into_iter();
    features.extend(listed.map(|it| format!("opencl_c_{}.{}", it.version >> 22, it.version >> 12 & 0x3ff)));
    let max_local = device.max_work_item_sizes()?;
    Ok(Device {
        api: Api::OpenCl,
        reached_through: Driver::OpenCl,
        index,
        name: device.name()?.trim().to_owned(),
        twin: 0,
        platform: platform.name()?,
        driver: format!("{}, {}", device.driver_version()?, platform.version()?),
        is_gpu: device.dev_type()? & CL_DEVICE_TYPE_GPU != 0,
        sizes: DeviceSizes {
            units: device.max_compute_units()? as usize,
            max_group: device.max_work_group_size()?,
            local_bytes: device.local_mem_size()? as usize,
        },
        max_local: std::array::from_fn(|axis| max_local.get(axis).copied().unwrap_or(1)),
        max_groups: [u32::MAX as usize; 3],
        uneven_groups: device.non_uniform_work_group_support().unwrap_or(stated.is_some_and(|it: u32| it / 10 == 2)),
        memory: device.global_mem_size()? as usize,
        max_allocation: device.max_mem_alloc_size()? as usize,
        cache_bytes: device.global_mem_cache_size()? as usize,
        features,
        architecture: 0,
        opencl_c: stated.unwrap_or(10),
    })
}
