//! The drivers, behind one small trait. The steps of a case are written once, above it.

#[cfg(feature = "cuda")]
mod cuda;
mod cuda_calls;
mod device;
pub mod engine;
mod opencl;
mod pool;
mod programs;

pub use crate::compile::signature::{Entry, Member, Parameter, Space};
pub use device::{Device, Driver, Unavailable};

use crate::manifest::Case;
use crate::manifest::case::{Arg, Buffer, Launch};
use crate::outcome::Stop;
use std::ops::Range;
use std::rc::Rc;

/// Device memory for one buffer: `front` bytes of guard zone, its data, and `back` bytes more.
#[derive(Clone, Copy)]
pub struct Allocation<'a> {
    pub front: usize,
    pub data: usize,
    pub back: usize,
    /// Absent for memory that no kernel gets. An image has no guard zones, and moves as a whole.
    pub buffer: Option<&'a Buffer>,
}

impl Allocation<'_> {
    pub fn len(&self) -> usize {
        self.front + self.data + self.back
    }
}

/// One device with its context.
///
/// A case calls `build`, `entry`, `allocate` for each buffer, and then `write`, `run` and `read` as often as it
/// needs, and ends with `release`. Memories are numbered in the order of their allocation.
pub trait Backend {
    /// Makes the case's program the current one. `run` tells runs apart, for what is cached only within one.
    fn build(&mut self, case: &Case, run: u64) -> Result<(), Stop>;
    fn entry(&mut self, name: &str) -> Result<Rc<Entry>, Stop>;
    /// The symbols of the kernels that `name` may mean, if the language has overloads.
    fn overloads(&mut self, _name: &str) -> Vec<String> {
        Vec::new()
    }
    fn allocate(&mut self, allocation: Allocation) -> Result<(), Stop>;
    /// The most bytes that `write` and `read` move well at a time.
    fn window(&self) -> usize;
    /// Has `fill` make every byte of each window, in order.
    fn write(&mut self, memory: usize, windows: &[Range<usize>], fill: Fill) -> Result<(), Stop>;
    fn read(&mut self, memory: usize, windows: &[Range<usize>], visit: Visit) -> Result<(), Stop>;
    /// Copies the first `len` bytes, waits, and returns the device's time in nanoseconds.
    fn copy(&mut self, from: usize, to: usize, len: usize) -> Result<f64, Stop>;
    /// Sets the module's variables, launches in order, and waits. If `timed`, returns the device's nanoseconds.
    fn run(&mut self, globals: &[(String, Arg)], launches: &[Launch], timed: bool) -> Result<f64, Stop>;
    /// Why a real device may give other bits than the launches since `build` did.
    fn inexactness(&self) -> Option<&'static str> {
        None
    }
    /// Frees every memory.
    fn release(&mut self);
    fn has_unsaved_programs(&self) -> bool {
        false
    }
    /// Caches the binaries of programs, which is too slow to be charged to a case.
    fn save_programs(&mut self) {}
}

pub type Fill<'a> = &'a mut dyn FnMut(Range<usize>, &mut [u8]);
pub type Visit<'a> = &'a mut dyn FnMut(Range<usize>, &[u8]);

const WITHOUT_GPU: &str = "`--device cuda:cpu` runs CUDA on the CPU";

#[cfg(not(feature = "cuda"))]
const NO_CUDA: &str = "this kerncase was built without CUDA; install it with `--features cuda`";

/// Starts the driver. The list is empty only for NVIDIA's, where that is not installed.
pub fn devices(driver: Driver) -> Result<Vec<Device>, Unavailable> {
    let mut devices = match driver {
        Driver::OpenCl => opencl::devices().map_err(Unavailable::Absent)?,
        Driver::Engine => vec![engine::device()],
        Driver::Cuda if crate::os::cuda_driver().is_none() => Vec::new(),
        #[cfg(feature = "cuda")]
        Driver::Cuda => cuda::devices()?,
        #[cfg(not(feature = "cuda"))]
        Driver::Cuda => return Err(Unavailable::Absent(format!("{NO_CUDA}; {WITHOUT_GPU}"))),
    };
    for later in (1..devices.len()).rev() {
        let twins = devices[..later].iter().filter(|earlier| earlier.name == devices[later].name).count();
        devices[later].twin = twins;
    }
    Ok(devices)
}

pub fn open(device: &Device) -> Result<Box<dyn Backend>, Stop> {
    match device.reached_through {
        Driver::OpenCl => Ok(Box::new(opencl::OpenCl::open(device)?)),
        Driver::Engine => Ok(Box::new(engine::Engine::new(device))),
        #[cfg(feature = "cuda")]
        Driver::Cuda => Ok(Box::new(cuda::Cuda::open(device)?)),
        #[cfg(not(feature = "cuda"))]
        Driver::Cuda => Err(Stop::Skip(NO_CUDA.into())),
    }
}
