//! Lists the CUDA devices.

use super::driver;
use crate::backend::Device;
use crate::data::Api;
use crate::manifest::DeviceSizes;
use cust::device::{Device as CudaDevice, DeviceAttribute as Attribute};
use cust::error::CudaResult;
use cust::sys::{self, CUdevice_attribute};

pub fn devices() -> Result<Vec<Device>, String> {
    if driver::library().is_none() {
        return Err("no CUDA driver (libcuda.so.1) was found; it comes with NVIDIA's GPU driver \
            (Debian: nvidia-driver; Ubuntu: `ubuntu-drivers install`), and a container needs `--gpus all`"
            .into());
    }
    let list = || {
        cust::init(cust::CudaFlags::empty())?;
        CudaDevice::devices()?
            .enumerate()
            .map(|(index, device)| describe(index, device?))
            .collect::<CudaResult<Vec<_>>>()
    };
    match list() {
        Ok(devices) if devices.is_empty() => Err("the CUDA driver sees no GPU".into()),
        Ok(devices) => Ok(devices),
        Err(_) => Err(format!("CUDA does not start: {}", driver::last_error())),
    }
}

fn describe(index: usize, device: CudaDevice) -> CudaResult<Device> {
    let get = |attribute| device.get_attribute(attribute).map(|value| value as usize);
    let (version, memory) = (cust::CudaApiVersion::get()?, device.total_memory()?);
    let mut opt_in = 0;
    let attribute = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN;
    // SAFETY: it stores one integer. cust has no name for this attribute.
    unsafe { sys::cuDeviceGetAttribute(&mut opt_in, attribute, device.as_raw()) };
    Ok(Device {
        api: Api::Cuda,
        index,
        name: device.name()?,
        twin: 0,
        platform: "NVIDIA CUDA".into(),
        driver: format!("CUDA {}.{}", version.major(), version.minor()),
        is_gpu: true,
        sizes: DeviceSizes {
            units: get(Attribute::MultiprocessorCount)?,
            max_group: get(Attribute::MaxThreadsPerBlock)?,
            local_bytes: get(Attribute::MaxSharedMemoryPerBlock)?.max(opt_in as usize),
        },
        max_local: [get(Attribute::MaxBlockDimX)?, get(Attribute::MaxBlockDimY)?, get(Attribute::MaxBlockDimZ)?],
        max_groups: [get(Attribute::MaxGridDimX)?, get(Attribute::MaxGridDimY)?, get(Attribute::MaxGridDimZ)?],
        uneven_groups: false,
        memory,
        max_allocation: memory,
        cache_bytes: get(Attribute::L2CacheSize)?,
        features: ["fp16", "fp64", "images"].map(str::to_owned).to_vec(),
        architecture: (10 * get(Attribute::ComputeCapabilityMajor)? + get(Attribute::ComputeCapabilityMinor)?) as u32,
        opencl_c: 0,
    })
}
