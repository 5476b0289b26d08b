//! Sets module variables, and launches.

use super::driver::DriverResult;
use super::memory::Memories;
use super::program::Built;
use super::symbols;
use crate::backend::Device;
use crate::backend::cuda_calls::{Mirrored, Setting, bytes_of, grid_and_block, three_axes};
use crate::manifest::case::{Arg, Launch};
use crate::outcome::{Failure, Reason, Stop};
use cust::stream::Stream;
use cust::sys::{self, CUfunction, CUfunction_attribute, CUstream};
use std::ptr;

/// `CUlaunchConfig`, which is newer than cust's bindings.
#[repr(C)]
pub struct LaunchConfig {
    grid: [u32; 3],
    block: [u32; 3],
    shared: u32,
    stream: CUstream,
    attributes: *const Attribute,
    attribute_count: u32,
}

/// `CUlaunchAttribute`
#[repr(C, align(8))]
struct Attribute {
    id: u32,
    padding: u32,
    value: [u32; 16],
}

impl Attribute {
    const COOPERATIVE: u32 = 2;
    const CLUSTER_DIMENSION: u32 = 4;

    fn new(id: u32, words: &[u32]) -> Self {
        Self { id, padding: 0, value: std::array::from_fn(|nth| words.get(nth).copied().unwrap_or(0)) }
    }
}

/// Returns the buffers that are to be copied back after the launches.
pub fn set_variables(built: &Built, memories: &mut Memories, globals: &[(String, Arg)]) -> Result<Vec<Mirrored>, Stop> {
    let mut mirrored = Vec::new();
    for (name, arg) in globals {
        let (variable, size) = built.variable(name)?;
        match Setting::of(arg, name, size, memories)? {
            Setting::Buffer { address, len } => {
                memories.copy(address, variable, len)?;
                mirrored.push(Mirrored { buffer: address, variable, len });
            }
            Setting::Bytes(bytes) => {
                // SAFETY: the variable has as many bytes, and the copy has taken them when it returns.
                unsafe { sys::cuMemcpyHtoD_v2(variable, bytes.as_ptr().cast(), size) }
                    .or_fail("set a module variable")?;
            }
        }
    }
    Ok(mirrored)
}

/// A launch that needs nothing more than to be enqueued, so that a timer sees no other work.
pub struct Prepared<'a> {
    launch: &'a Launch,
    function: CUfunction,
    grid: [u32; 3],
    block: [u32; 3],
    arguments: Vec<Vec<u8>>,
}

impl<'a> Prepared<'a> {
    /// The launch's sizes were checked, and it has a `local`.
    pub fn new(built: &mut Built, memories: &mut Memories, launch: &'a Launch, device: &Device) -> Result<Self, Stop> {
        let (function, entry) = built.function(&launch.entry)?;
        let (grid, block) = grid_and_block(launch);
        if launch.shared + entry.local_bytes > 48 << 10 {
            let attribute = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            let most = (device.sizes.local_bytes - entry.local_bytes) as i32;
            // SAFETY: the function is loaded.
            unsafe { sys::cuFuncSetAttribute(function, attribute, most) }
                .or_fail("allow more than 48 KiB of shared memory")?;
        }
        if launch.cluster.as_ref().is_some_and(|cluster| cluster.iter().product::<usize>() > 8) {
            const NON_PORTABLE_CLUSTER_SIZE_ALLOWED: u32 = 14;
            // SAFETY: the function is loaded.
            unsafe { symbols::cuFuncSetAttribute(function, NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1) }
                .or_fail("allow a cluster of more than 8")?;
        }
        if launch.cooperative {
            let (mut per_unit, threads) = (0, block.iter().product::<u32>() as i32);
            // SAFETY: it stores one integer.
            unsafe {
                sys::cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut per_unit, function, threads, launch.shared)
            }
            .or_fail("ask about the kernel")?;
            let (asked, most) =
                (grid.iter().map(|&size| size as usize).product::<usize>(), per_unit as usize * device.sizes.units);
            if asked > most {
                let message = format!(
                    "a cooperative launch of `{}` can have at most {most} blocks here, not {asked}",
                    launch.entry
                );
                return Err(Failure::new(Reason::Launch, message).into());
            }
        }
        let arguments = launch.args.iter().map(|arg| bytes_of(arg, memories)).collect::<Result<_, _>>()?;
        Ok(Self { launch, function, grid, block, arguments })
    }

    pub fn enqueue(&self, stream: &Stream) -> Result<(), Stop> {
        let Self { launch, function, grid, block, .. } = *self;
        let mut pointers: Vec<_> = self.arguments.iter().map(|bytes| bytes.as_ptr().cast_mut().cast()).collect();
        let cluster = launch
            .cluster
            .iter()
            .map(|it| Attribute::new(Attribute::CLUSTER_DIMENSION, &three_axes(it.iter().copied())));
        let attributes: Vec<_> =
            cluster.chain(launch.cooperative.then(|| Attribute::new(Attribute::COOPERATIVE, &[1]))).collect();
        let (shared, stream) = (launch.shared as u32, stream.as_inner());
        let config = LaunchConfig {
            grid,
            block,
            shared,
            stream,
            attributes: attributes.as_ptr(),
            attribute_count: attributes.len() as u32,
        };
        let ([x, y, z], [block_x, block_y, block_z]) = (grid, block);
        for _ in 0..launch.repeat {
            // SAFETY: the arguments were checked against the kernel's parameters. What it does is confined to this process.
            let code = unsafe {
                if attributes.is_empty() {
                    sys::cuLaunchKernel(
                        function,
                        x,
                        y,
                        z,
                        block_x,
                        block_y,
                        block_z,
                        shared,
                        stream,
                        pointers.as_mut_ptr(),
                        ptr::null_mut(),
                    ) as i32
                } else {
                    symbols::cuLaunchKernelEx(&config, function, pointers.as_mut_ptr(), ptr::null_mut())
                }
            };
            if code != 0 {
                return code.or_fail(&format!("launch `{}`", launch.entry));
            }
        }
        Ok(())
    }
}
