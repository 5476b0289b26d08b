//! Defines the `cu*` symbols that cust links against, and forwards them to a driver opened on first use.
//!
//! So one binary starts on any machine. Functions newer than cust's bindings are called through here too.

use crate::outcome::{Failure, Reason, Stop};
use cust::sys::CUresult;
use libloading::Library;
use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::sync::{LazyLock, OnceLock};

// SAFETY: the driver's initializers are made to run when it is loaded.
static DRIVER: LazyLock<Option<Library>> = LazyLock::new(|| unsafe { Library::new("libcuda.so.1") }.ok());

const NOT_SUPPORTED: i32 = 801;
const UNKNOWN: i32 = 999;

thread_local! {
    /// The driver's own code for the last call that failed, which cust's types may be unable to hold.
    static LAST_ERROR: Cell<i32> = const { Cell::new(0) };
}

pub fn is_installed() -> bool {
    DRIVER.is_some()
}

/// Maps a code to one that cust's enum, from CUDA 11.4, has a variant for.
fn known(code: i32) -> i32 {
    if code != 0 {
        LAST_ERROR.set(code);
    }
    match code {
        0..=8 | 34 | 100..=102 | 200..=202 | 205..=224 | 300..=304 | 400 | 401 | 500 | 600 => code,
        700..=705 | 708..=720 | 800..=809 | 900..=911 => code,
        _ => UNKNOWN,
    }
}

/// Every parameter of these functions is an integer or a pointer, so only their number matters to the ABI.
macro_rules! forward {
    ($parameters:tt: $($name:ident)*) => { $(forward!(@one $name $parameters);)* };
    (@one $name:ident ($($parameter:ident),*)) => {
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($parameter: usize),*) -> i32 {
            type Function = unsafe extern "C" fn($($parameter: usize),*) -> i32;
            static FUNCTION: OnceLock<Option<Function>> = OnceLock::new();
            // SAFETY: the driver exports this name with these parameters, and is never unloaded.
            let find = || DRIVER.as_ref().and_then(|it| unsafe { it.get(stringify!($name)) }.ok()).map(|it| *it);
            // SAFETY: the caller upholds the contract of the driver's function.
            known(FUNCTION.get_or_init(find).map_or(NOT_SUPPORTED, |function| unsafe { function($($parameter),*) }))
        }
    };
}

forward!(():
    cuCtxSynchronize);
forward!((a):
    cuArrayDestroy cuCtxDestroy_v2 cuCtxGetCacheConfig cuCtxGetCurrent cuCtxGetDevice cuCtxGetFlags
    cuCtxGetSharedMemConfig cuCtxPopCurrent_v2 cuCtxPushCurrent_v2 cuCtxSetCacheConfig cuCtxSetCurrent
    cuCtxSetSharedMemConfig cuDestroyExternalMemory cuDeviceGetCount cuDevicePrimaryCtxRelease_v2
    cuDevicePrimaryCtxReset_v2 cuDriverGetVersion cuEventDestroy_v2 cuEventQuery cuEventSynchronize cuGraphDestroy
    cuInit cuLinkDestroy cuMemFreeHost cuMemFree_v2 cuMemcpy2D_v2 cuMemcpy3D_v2 cuModuleUnload cuStreamDestroy_v2
    cuStreamSynchronize cuSurfObjectDestroy cuTexObjectDestroy);
forward!((a, b):
    cuArray3DCreate_v2 cuArray3DGetDescriptor_v2 cuCtxGetApiVersion cuCtxGetLimit cuCtxGetStreamPriorityRange
    cuCtxSetLimit cuDeviceGet cuDevicePrimaryCtxRetain cuDevicePrimaryCtxSetFlags_v2 cuDeviceTotalMem_v2
    cuEventCreate cuEventRecord cuFuncGetName cuFuncSetCacheConfig cuFuncSetSharedMemConfig cuGetErrorName
    cuGetErrorString cuGraphCreate cuGraphKernelNodeGetParams cuGraphNodeGetType cuImportExternalMemory
    cuMemAllocHost_v2 cuMemAlloc_v2 cuMemFreeAsync cuMemGetInfo_v2 cuModuleGetFunctionCount cuModuleLoad
    cuModuleLoadData cuStreamGetFlags cuStreamGetPriority cuSurfObjectCreate cuSurfObjectGetResourceDesc
    cuTexObjectGetResourceDesc cuTexObjectGetResourceViewDesc);
forward!((a, b, c):
    cuCtxCreate_v2 cuDeviceGetAttribute cuDeviceGetName cuEventElapsedTime cuExternalMemoryGetMappedBuffer
    cuFuncGetAttribute cuFuncSetAttribute cuGraphDebugDotPrint cuGraphGetNodes cuLaunchHostFunc cuLinkComplete
    cuMemAllocAsync cuMemAllocManaged cuMemcpyDtoD_v2 cuMemcpyDtoH_v2 cuMemcpyHtoD_v2 cuMemsetD16_v2 cuMemsetD32_v2
    cuMemsetD8_v2 cuModuleEnumerateFunctions cuModuleGetFunction cuStreamCreateWithPriority cuStreamWaitEvent);
forward!((a, b, c, d):
    cuFuncGetParamInfo cuGraphGetEdges cuLaunchKernelEx cuLinkCreate_v2 cuMemAdvise cuMemPrefetchAsync
    cuMemcpyAtoH_v2 cuMemcpyDtoDAsync_v2 cuMemcpyDtoHAsync_v2 cuMemcpyHtoA_v2 cuMemcpyHtoDAsync_v2 cuMemsetD16Async
    cuMemsetD32Async cuMemsetD8Async cuModuleGetGlobal_v2 cuOccupancyAvailableDynamicSMemPerBlock
    cuOccupancyMaxActiveBlocksPerMultiprocessor cuTexObjectCreate);
forward!((a, b, c, d, e):
    cuGraphAddKernelNode cuModuleLoadDataEx);
forward!((a, b, c, d, e, f):
    cuOccupancyMaxPotentialBlockSize);
forward!((a, b, c, d, e, f, g, h):
    cuLinkAddData_v2);
forward!((a, b, c, d, e, f, g, h, i, j, k):
    cuLaunchKernel);
forward!((a, b, c, d, e, f, g, h, i, j, k, l):
    cuTensorMapEncodeTiled);

/// The name and meaning of the last error.
pub fn last_error() -> String {
    let code = LAST_ERROR.get();
    let text = |lookup: unsafe extern "C" fn(usize, usize) -> i32| {
        let mut text: *const c_char = std::ptr::null();
        // SAFETY: on success the driver stores a pointer to a static C string.
        unsafe { (lookup(code as usize, &raw mut text as usize) == 0).then(|| CStr::from_ptr(text).to_string_lossy()) }
    };
    let described = text(cuGetErrorString).zip(text(cuGetErrorName));
    described.map_or(format!("CUDA error {code}"), |(meaning, name)| format!("{meaning} ({name})"))
}

/// The results of driver calls, whether through cust, its bindings, or this module.
pub trait DriverResult: Sized {
    type Value;

    fn value(self) -> Option<Self::Value>;

    /// Fails the case, saying that it could not do `what`.
    fn or_fail(self, what: &str) -> Result<Self::Value, Stop> {
        self.value().ok_or_else(|| {
            Stop::from(match LAST_ERROR.get() {
                // A kernel's fault sticks to the context, and shows in whichever call comes next.
                700 | 702 | 709 | 710 | 714..=719 | 721 => {
                    Failure::new(Reason::Crash, format!("the kernel faulted: {}", last_error()))
                }
                _ => Failure::new(Reason::Launch, format!("cannot {what}: {}", last_error())),
            })
        })
    }
}

impl<T> DriverResult for cust::error::CudaResult<T> {
    type Value = T;

    fn value(self) -> Option<T> {
        self.ok()
    }
}

impl DriverResult for CUresult {
    type Value = ();

    fn value(self) -> Option<()> {
        (self as i32).value()
    }
}

impl DriverResult for i32 {
    type Value = ();

    fn value(self) -> Option<()> {
        (self == 0).then_some(())
    }
}
