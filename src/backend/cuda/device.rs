//! Lists the CUDA devices.

use super::driver;
use crate::backend::{Device, Driver, Unavailable, WITHOUT_GPU};
use crate::data::Api;
use crate::manifest::DeviceSizes;
use cust::device::{Device as CudaDevice, DeviceAttribute as Attribute};
use cust::error::CudaResult;
use cust::sys::{self, CUdevice_attribute};

const NO_DEVICE: i32 = 100;
const STUB_LIBRARY: i32 = 34;

/// Empty if the library is only the toolkit's stub, which is no driver.
pub fn devices() -> Result<Vec<Device>, Unavailable> {
    let list = || {
        cust::init(cust::CudaFlags::empty())?;
        CudaDevice::devices()?
            .enumerate()
            .map(|(index, device)| describe(index, device?))
            .collect::<CudaResult<Vec<_>>>()
    };
    match list() {
        Ok(devices) if !devices.is_empty() => Ok(devices),
        Err(_) if driver::last_code() == STUB_LIBRARY => Ok(Vec::new()),
        Err(_) if driver::last_code() != NO_DEVICE => {
            Err(Unavailable::Broken(format!("CUDA does not start: {}; {WITHOUT_GPU}", driver::last_error())))
        }
        _ => Err(Unavailable::Absent(format!("the CUDA driver sees no GPU; {WITHOUT_GPU}"))),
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
        reached_through: Driver::Cuda,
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
