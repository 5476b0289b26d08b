//! CUDA buffers and arrays, the objects that sample them, and copies through two small pinned buffers.

use super::driver::DriverResult;
use super::symbols;
use crate::backend::cuda_calls::Handles;
use crate::backend::pool::Pool;
use crate::backend::{Allocation, Fill, Visit};
use crate::data::{Scalar, Type};
use crate::manifest::case::{Address, Sampling};
use crate::outcome::{Failure, Reason, Stop};
use cust::event::{Event, EventFlags};
use cust::memory::{DeviceBuffer, LockedBuffer};
use cust::stream::Stream;
use cust::sys::{self, CUaddress_mode, CUarray, CUarray_format, CUdeviceptr, CUmemorytype, CUresourcetype};
use std::ops::Range;
use std::rc::Rc;

/// Pinning is slow, so the host works on one small window while the other is copied. A smaller one would be
/// done before all cores have woken.
pub const WINDOW: usize = 32 << 20;

enum Storage {
    Linear { buffer: DeviceBuffer<u8>, front: usize },
    Array(Array),
}

struct Array {
    handle: CUarray,
    /// Bytes in a row, rows, and planes or layers.
    extent: [usize; 3],
    normalized: bool,
}

impl Drop for Array {
    fn drop(&mut self) {
        // SAFETY: it was created, and the objects on it are gone.
        unsafe { sys::cuArrayDestroy(self.handle) };
    }
}

struct Memory {
    storage: Storage,
    element: Option<Type>,
    shape: Vec<usize>,
    data: usize,
}

struct Stage {
    bytes: LockedBuffer<u8>,
    /// The last copy that uses it.
    done: Event,
}

pub struct Memories {
    stream: Rc<Stream>,
    all: Vec<Memory>,
    pool: Pool<DeviceBuffer<u8>>,
    stages: [Option<Stage>; 2],
    turn: usize,
    textures: Vec<u64>,
    surfaces: Vec<u64>,
}

fn format(scalar: Scalar) -> CUarray_format {
    match scalar {
        Scalar::I8 => CUarray_format::CU_AD_FORMAT_SIGNED_INT8,
        Scalar::I16 => CUarray_format::CU_AD_FORMAT_SIGNED_INT16,
        Scalar::I32 => CUarray_format::CU_AD_FORMAT_SIGNED_INT32,
        Scalar::F16 => CUarray_format::CU_AD_FORMAT_HALF,
        Scalar::F32 => CUarray_format::CU_AD_FORMAT_FLOAT,
        Scalar::U32 => CUarray_format::CU_AD_FORMAT_UNSIGNED_INT32,
        _ if scalar.size() == 2 => CUarray_format::CU_AD_FORMAT_UNSIGNED_INT16,
        _ => CUarray_format::CU_AD_FORMAT_UNSIGNED_INT8,
    }
}

impl Memories {
    pub fn new(stream: Rc<Stream>) -> Self {
        let (all, textures, surfaces) = Default::default();
        Self { stream, all, pool: Pool::new(), stages: [None, None], turn: 0, textures, surfaces }
    }

    pub fn allocate(&mut self, allocation: Allocation) -> Result<(), Stop> {
        let Allocation { front, data, back, buffer: described } = allocation;
        let (element, shape) = described.map_or((None, Vec::new()), |buffer| (buffer.element, buffer.shape.clone()));
        let storage = if let (Some(image), Some(element)) = (described.and_then(|buffer| buffer.image), element) {
            let axis = |nth| shape.iter().rev().nth(nth).copied().unwrap_or(0);
            let (height, depth) = if image.layered && shape.len() == 2 { (0, axis(1)) } else { (axis(1), axis(2)) };
            let description = sys::CUDA_ARRAY3D_DESCRIPTOR {
                Width: axis(0),
                Height: height,
                Depth: depth,
                Format: format(element.scalar),
                NumChannels: element.lanes as u32,
                Flags: sys::CUDA_ARRAY3D_SURFACE_LDST | if image.layered { sys::CUDA_ARRAY3D_LAYERED } else { 0 },
            };
            let mut handle = std::ptr::null_mut();
            // SAFETY: it reads the description and stores a handle.
            unsafe { sys::cuArray3DCreate_v2(&mut handle, &description) }
                .or_fail(&format!("make an image of {shape:?}"))?;
            let extent = [axis(0) * element.lanes * element.scalar.size(), height.max(1), depth.max(1)];
            Storage::Array(Array { handle, extent, normalized: image.normalized })
        } else {
            let (capacity, spare) = self.pool.take(allocation.len(), back == 0);
            // SAFETY: any bytes are valid, and the host never reads what it has not written.
            let buffer = spare.map_or_else(|| unsafe { DeviceBuffer::uninitialized(capacity) }, Ok);
            Storage::Linear { buffer: buffer.or_fail(&format!("allocate {capacity} bytes"))?, front }
        };
        self.all.push(Memory { storage, element, shape, data });
        Ok(())
    }

    pub fn drop_objects(&mut self) {
        // SAFETY: each was created here, and the launches that used it have ended.
        unsafe {
            self.textures.drain(..).for_each(|texture| _ = sys::cuTexObjectDestroy(texture));
            self.surfaces.drain(..).for_each(|surface| _ = sys::cuSurfObjectDestroy(surface));
        }
    }

    pub fn release(&mut self) {
        let _ = self.stream.synchronize();
        self.drop_objects();
        for memory in self.all.drain(..) {
            if let Storage::Linear { buffer, .. } = memory.storage {
                self.pool.give_back(buffer.len(), buffer);
            }
        }
    }

    /// Where a buffer's allocation starts.
    pub fn base(&self, memory: usize) -> CUdeviceptr {
        let Storage::Linear { buffer, .. } = &self.all[memory].storage else { unreachable!("an image has no address") };
        buffer.as_device_ptr().as_raw()
    }

    /// The next staging buffer, once it is free.
    fn stage(&mut self, len: usize) -> Result<usize, Stop> {
        self.turn ^= 1;
        let slot = &mut self.stages[self.turn];
        slot.as_ref().map_or(Ok(()), |stage| stage.done.synchronize()).or_fail("wait for a copy")?;
        if slot.as_ref().is_none_or(|stage| stage.bytes.len() < len) {
            // SAFETY: any bytes are valid, and the driver hands out pages that it has cleared.
            let bytes = unsafe { LockedBuffer::uninitialized(len.next_power_of_two().max(256 << 10)) }
                .or_fail("pin host memory")?;
            *slot = Some(Stage { bytes, done: Event::new(EventFlags::DISABLE_TIMING).or_fail("make an event")? });
        }
        Ok(self.turn)
    }

    fn staged(&mut self, stage: usize) -> &mut Stage {
        self.stages[stage].as_mut().expect("`stage` made it")
    }

    /// Starts a copy between a staging buffer and a window of a memory.
    fn transfer(&mut self, memory: usize, window: &Range<usize>, stage: usize, upward: bool) -> Result<(), Stop> {
        let (host, stream) = (self.staged(stage).bytes.as_mut_ptr().cast(), self.stream.clone());
        let device = || self.base(memory) + window.start as u64;
        // SAFETY: the staging buffer holds the window, and is not touched again until its event has passed.
        let started = unsafe {
            match &self.all[memory].storage {
                Storage::Linear { .. } if upward => {
                    sys::cuMemcpyHtoDAsync_v2(device(), host, window.len(), stream.as_inner())
                }
                Storage::Linear { .. } => sys::cuMemcpyDtoHAsync_v2(host, device(), window.len(), stream.as_inner()),
                Storage::Array(array) => sys::cuMemcpy3D_v2(&array.whole_copy(host, upward)),
            }
        };
        started.or_fail("copy a buffer")?;
        self.staged(stage).done.record(&stream).or_fail("copy a buffer")
    }

    pub fn write(&mut self, memory: usize, window: &Range<usize>, fill: Fill) -> Result<(), Stop> {
        let stage = self.stage(window.len())?;
        fill(window.clone(), &mut self.staged(stage).bytes[..window.len()]);
        self.transfer(memory, window, stage, true)
    }

    pub fn read(&mut self, memory: usize, windows: &[Range<usize>], visit: Visit) -> Result<(), Stop> {
        let mut under_way: Option<(usize, &Range<usize>)> = None;
        for next in windows.iter().map(Some).chain([None]) {
            let mut started = None;
            if let Some(window) = next {
                let stage = self.stage(window.len())?;
                self.transfer(memory, window, stage, false)?;
                started = Some((stage, window));
            }
            if let Some((stage, window)) = std::mem::replace(&mut under_way, started) {
                let stage = self.staged(stage);
                stage.done.synchronize().or_fail("wait for a copy")?;
                visit(window.clone(), &stage.bytes[..window.len()]);
            }
        }
        Ok(())
    }

    pub fn copy(&self, from: CUdeviceptr, to: CUdeviceptr, len: usize) -> Result<(), Stop> {
        // SAFETY: both ranges are device memory, and the driver checks them.
        unsafe { sys::cuMemcpyDtoDAsync_v2(to, from, len, self.stream.as_inner()) }.or_fail("copy on the device")
    }

    fn resource(&self, memory: usize) -> sys::CUDA_RESOURCE_DESC {
        // SAFETY: zero is valid in every field, and is what the driver demands of those that are unused.
        let mut resource: sys::CUDA_RESOURCE_DESC = unsafe { std::mem::zeroed() };
        match (&self.all[memory].storage, self.all[memory].element) {
            (Storage::Array(array), _) => resource.res.array.hArray = array.handle,
            (_, element) => {
                let element = element.expect("a texture is on a buffer of a plain type");
                let (address, len) = self.data(memory);
                resource.resType = CUresourcetype::CU_RESOURCE_TYPE_LINEAR;
                resource.res.linear.devPtr = address;
                resource.res.linear.format = format(element.scalar);
                resource.res.linear.numChannels = element.lanes as u32;
                resource.res.linear.sizeInBytes = len;
            }
        }
        resource
    }
}

impl Handles for Memories {
    fn data(&self, memory: usize) -> (CUdeviceptr, usize) {
        let front = if let Storage::Linear { front, .. } = self.all[memory].storage { front } else { 0 };
        (self.base(memory) + front as u64, self.all[memory].data)
    }

    fn texture(&mut self, memory: usize, sampling: &Sampling) -> Result<u64, Stop> {
        if self.all[memory].data == 0 {
            return Ok(0);
        }
        let as_floats = matches!(self.all[memory].storage, Storage::Array(Array { normalized: true, .. }));
        // SAFETY: zero is valid in every field.
        let mut description: sys::CUDA_TEXTURE_DESC = unsafe { std::mem::zeroed() };
        description.addressMode = [match sampling.address {
            Address::None | Address::ClampToEdge => CUaddress_mode::CU_TR_ADDRESS_MODE_CLAMP,
            Address::Clamp => CUaddress_mode::CU_TR_ADDRESS_MODE_BORDER,
            Address::Repeat => CUaddress_mode::CU_TR_ADDRESS_MODE_WRAP,
            Address::MirroredRepeat => CUaddress_mode::CU_TR_ADDRESS_MODE_MIRROR,
        }; 3];
        if sampling.linear {
            description.filterMode = sys::CUfilter_mode::CU_TR_FILTER_MODE_LINEAR;
        }
        let is_integer = self.all[memory].element.is_some_and(|element| !element.scalar.is_float());
        description.flags = if is_integer && !as_floats { sys::CU_TRSF_READ_AS_INTEGER } else { 0 }
            | if sampling.normalized { sys::CU_TRSF_NORMALIZED_COORDINATES } else { 0 };
        let mut texture = 0;
        // SAFETY: it reads the descriptions and stores a handle.
        unsafe { sys::cuTexObjectCreate(&mut texture, &self.resource(memory), &description, std::ptr::null()) }
            .or_fail("make a texture")?;
        self.textures.push(texture);
        Ok(texture)
    }

    fn surface(&mut self, memory: usize) -> Result<u64, Stop> {
        let mut surface = 0;
        // SAFETY: it reads the description and stores a handle.
        unsafe { sys::cuSurfObjectCreate(&mut surface, &self.resource(memory)) }.or_fail("make a surface")?;
        self.surfaces.push(surface);
        Ok(surface)
    }

    fn tensor_map(&self, memory: usize, tile: &[usize], swizzle: usize) -> Result<Vec<u8>, Stop> {
        #[repr(align(128))]
        struct TensorMap([u8; 128]);
        let Memory { element: Some(Type { scalar, .. }), shape, .. } = &self.all[memory] else {
            return Err(Failure::new(Reason::Launch, "a tensor map is of a buffer of scalars").into());
        };
        // `CUtensorMapDataType`
        let data_type = match scalar {
            Scalar::I32 => 3,
            Scalar::I64 => 5,
            Scalar::F16 => 6,
            Scalar::F32 => 7,
            Scalar::F64 => 8,
            Scalar::Bf16 => 9,
            _ => scalar.size() as u32 / 2,
        };
        // The driver wants the slowest axis last.
        let sizes: Vec<u64> = shape.iter().rev().map(|&axis| axis as u64).collect();
        let strides: Vec<u64> =
            (1..=sizes.len()).map(|axes| sizes[..axes].iter().product::<u64>() * scalar.size() as u64).collect();
        let (tile, steps): (Vec<u32>, Vec<u32>) = tile.iter().rev().map(|&size| (size as u32, 1)).unzip();
        let swizzle_mode = [0, 32, 64, 128].iter().position(|&bytes| bytes == swizzle).unwrap_or(0);
        let mut map = TensorMap([0; 128]);
        // SAFETY: each list has an entry for every axis, and the map has the size and alignment of cuda.h.
        let encoded = unsafe {
            symbols::cuTensorMapEncodeTiled(
                map.0.as_mut_ptr(),
                data_type,
                sizes.len() as u32,
                self.data(memory).0,
                sizes.as_ptr(),
                strides.as_ptr(),
                tile.as_ptr(),
                steps.as_ptr(),
                0,
                swizzle_mode as u32,
                0,
                0,
            )
        };
        encoded.or_fail("make a tensor map").map(|()| map.0.to_vec())
    }
}

impl Array {
    fn whole_copy(&self, host: *mut std::ffi::c_void, upward: bool) -> sys::CUDA_MEMCPY3D {
        let sides = [CUmemorytype::CU_MEMORYTYPE_ARRAY, CUmemorytype::CU_MEMORYTYPE_HOST];
        let [row_bytes, rows, planes] = self.extent;
        // Each side heeds only the fields of its type of memory.
        sys::CUDA_MEMCPY3D {
            srcMemoryType: sides[usize::from(upward)],
            dstMemoryType: sides[usize::from(!upward)],
            srcHost: host,
            dstHost: host,
            srcArray: self.handle,
            dstArray: self.handle,
            srcPitch: row_bytes,
            dstPitch: row_bytes,
            srcHeight: rows,
            dstHeight: rows,
            WidthInBytes: row_bytes,
            Height: rows,
            Depth: planes,
            srcXInBytes: 0,
            srcY: 0,
            srcZ: 0,
            srcLOD: 0,
            srcDevice: 0,
            dstXInBytes: 0,
            dstY: 0,
            dstZ: 0,
            dstLOD: 0,
            dstDevice: 0,
            reserved0: std::ptr::null_mut(),
            reserved1: std::ptr::null_mut(),
        }
    }
}
