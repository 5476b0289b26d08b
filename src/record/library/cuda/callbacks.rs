//! Reading the parameters of the driver calls that CUPTI reports. Layouts are those of `generated_cuda_meta.h`.

use super::driver::{Handle, OURS};
use super::launch::{self, Request, Running};
use super::modules;
use super::textures::{self, Resource, TextureDescription};
use crate::os::c_slice;
use crate::recorder::{attempt, guarded, skip};
use crate::sync::{Pass, lock};
use std::cell::Cell;
use std::ffi::c_char;

/// The start of `CUpti_CallbackData`.
#[repr(C)]
pub struct CallbackData {
    /// 0 before the call, 1 after it.
    site: u32,
    function_name: *const c_char,
    parameters: *const (),
    result: *const u32,
    symbol_name: *const c_char,
    context: Handle,
    context_id: u32,
    /// Ours to use from before a call to after it.
    carried: *const Cell<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    Launch,
    LaunchCooperative,
    LaunchWithAttributes,
    /// A launch that is never recorded: what to call it, and why.
    Unrecordable(&'static str, &'static str),
    Transfer,
    BeginGraph,
    EndGraph,
    LoadImage,
    LoadLibrary,
    LoadFile,
    Unload,
    FunctionOfKernel,
    ModuleOfLibrary,
    CreateTexture,
    CreateSurface,
    DestroyTexture,
    DestroySurface,
    DestroyArray,
    EndContext,
}

impl Call {
    pub fn named(function: &str) -> Option<Self> {
        // Suffixes mark versions and the per-thread default stream; they do not move the parameters that are read here.
        Some(match function.split('_').next()? {
            "cuLaunchKernel" => Self::Launch,
            "cuLaunchCooperativeKernel" => Self::LaunchCooperative,
            "cuLaunchKernelEx" => Self::LaunchWithAttributes,
            "cuGraphLaunch" => {
                Self::Unrecordable("a CUDA graph", "the kernels of a graph replay cannot be seen one by one")
            }
            "cuLaunch" | "cuLaunchGrid" | "cuLaunchGridAsync" | "cuLaunchCooperativeKernelMultiDevice" => {
                Self::Unrecordable("a kernel", "it was launched through a deprecated function")
            }
            "cuStreamBeginCapture" | "cuStreamBeginCaptureToGraph" => Self::BeginGraph,
            "cuStreamEndCapture" => Self::EndGraph,
            "cuModuleLoadData" | "cuModuleLoadDataEx" | "cuModuleLoadFatBinary" => Self::LoadImage,
            "cuLibraryLoadData" => Self::LoadLibrary,
            "cuModuleLoad" | "cuLibraryLoadFromFile" => Self::LoadFile,
            "cuModuleUnload" | "cuLibraryUnload" => Self::Unload,
            "cuKernelGetFunction" => Self::FunctionOfKernel,
            "cuLibraryGetModule" => Self::ModuleOfLibrary,
            "cuTexObjectCreate" => Self::CreateTexture,
            "cuSurfObjectCreate" => Self::CreateSurface,
            "cuTexObjectDestroy" => Self::DestroyTexture,
            "cuSurfObjectDestroy" => Self::DestroySurface,
            "cuArrayDestroy" => Self::DestroyArray,
            "cuCtxDestroy" | "cuDevicePrimaryCtxReset" | "cuDevicePrimaryCtxRelease" => Self::EndContext,
            name if ["cuMemcpy", "cuMemset", "cuMemFree"].iter().any(|start| name.starts_with(start)) => Self::Transfer,
            _ => return None,
        })
    }
}

/// What the launch functions and `CUlaunchConfig` have in common.
#[repr(C)]
struct Sizes {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    stream: Handle,
}

#[repr(C)]
struct Attribute {
    id: u32,
    padding: u32,
    value: [u32; 16],
}

/// A C struct of up to four fields.
#[repr(C)]
struct Fields<A, B, C = (), D = ()>(A, B, C, D);

type Pointers = *const *const u8;

/// Carried values other than the address of a [`Running`] launch.
const NOTHING: u64 = 0;
const PASS: u64 = 1;

pub fn on_call(call: Call, data: &CallbackData) {
    if OURS.replace(true) {
        return;
    }
    // SAFETY: CUPTI gives the same place before and after a call.
    let carried = unsafe { &*data.carried };
    if data.site == 0 {
        carried.set(before(call, data));
    } else {
        // SAFETY: after a call, this points to its `CUresult`.
        let result = unsafe { *data.result };
        guarded(|_| after(call, data, result));
        match carried.replace(NOTHING) {
            NOTHING => {}
            PASS => drop(Pass::resume()),
            // SAFETY: `before` made the box for this call.
            running => unsafe { Box::from_raw(running as *mut Running) }.finish(result),
        }
    }
    OURS.set(false);
}

fn before(call: Call, data: &CallbackData) -> u64 {
    match call {
        Call::Launch | Call::LaunchCooperative | Call::LaunchWithAttributes => {
            // SAFETY: the call is a launch.
            if let Some(running) = unsafe { request(call, data) }.and_then(|request| launch::start(&request)) {
                return Box::into_raw(Box::new(running)) as u64;
            }
        }
        Call::Unrecordable(what, why) => _ = attempt(what, |_| skip::<()>(why)),
        Call::Transfer | Call::BeginGraph => {}
        _ => return NOTHING,
    }
    std::mem::forget(Pass::take());
    PASS
}

/// # Safety
/// `call` must be the launch function that `data` describes.
unsafe fn request(call: Call, data: &CallbackData) -> Option<Request> {
    const COOPERATIVE: u32 = 2;
    const CLUSTER: u32 = 4;
    type Config = Fields<Sizes, *const Attribute, u32>;
    // SAFETY: the parameters are the launch function's, in order. The cooperative one has no `extra`.
    let (function, sizes, attributes, parameters, extra) = unsafe {
        if call == Call::LaunchWithAttributes {
            let &Fields(config, function, parameters, extra) = data.parameters::<Fields<Option<&Config>, _, _, _>>();
            let Fields(sizes, attributes, count, ()) = config?;
            (function, sizes, c_slice(*attributes, *count as usize), parameters, extra)
        } else {
            let Fields(function, sizes, parameters, ()) = data.parameters::<Fields<Handle, Sizes, Pointers>>();
            let extra = || data.parameters::<Fields<Handle, Sizes, Pointers, Pointers>>().3;
            (*function, sizes, &[][..], *parameters, if call == Call::Launch { extra() } else { std::ptr::null() })
        }
    };
    let attribute = |id| attributes.iter().find(|attribute| attribute.id == id).map_or([0; 16], |found| found.value);
    (function != 0).then(|| Request {
        context: data.context,
        context_id: data.context_id,
        stream: sizes.stream,
        function,
        grid: sizes.grid,
        block: sizes.block,
        shared_bytes: sizes.shared_bytes,
        cluster: std::array::from_fn(|axis| attribute(CLUSTER)[axis]),
        cooperative: call == Call::LaunchCooperative || attribute(COOPERATIVE)[0] != 0,
        parameters,
        extra,
    })
}

fn after(call: Call, data: &CallbackData, result: u32) {
    const WRONG_THREAD: u32 = 908;
    // Ending a capture fails if the graph is spoilt, but still ends it.
    if result != 0 && (call != Call::EndGraph || result == WRONG_THREAD) {
        return;
    }
    // SAFETY: each arm reads the leading parameters of its functions, which the driver has just accepted.
    unsafe {
        let first = || *data.parameters::<Handle>();
        let made = || **data.parameters::<&Handle>();
        let second = || data.parameters::<Fields<Handle, Handle>>().1;
        match call {
            Call::BeginGraph => lock(&launch::CAPTURING_STREAMS).push(first()),
            Call::EndGraph => {
                let mut streams = lock(&launch::CAPTURING_STREAMS);
                streams.iter().position(|&stream| stream == first()).map(|index| streams.swap_remove(index));
            }
            Call::LoadImage => modules::load(made(), second() as *const u8, false),
            Call::LoadLibrary => {
                const BINARY_IS_PRESERVED: u32 = 1;
                type Options = Fields<*const u32, *const usize, u32>;
                let Fields(_, _, Fields(options, values, count, ()), ()) =
                    data.parameters::<Fields<[usize; 4], u32, Options>>();
                let mut options = c_slice(*options, *count as usize).iter().zip(c_slice(*values, *count as usize));
                let preserved = options.any(|(&option, &value)| option == BINARY_IS_PRESERVED && value != 0);
                modules::load(made(), second() as *const u8, preserved);
            }
            Call::LoadFile => modules::load_file(made(), second() as *const c_char),
            Call::Unload => modules::unload(first()),
            Call::FunctionOfKernel => modules::function_of_kernel(made(), second()),
            Call::ModuleOfLibrary => modules::module_of_library(made(), second()),
            Call::CreateTexture => {
                let &Fields(&handle, resource, description, view) =
                    data.parameters::<Fields<&u64, &Resource, &TextureDescription, usize>>();
                textures::create(data.context_id, handle, *resource, Some(*description), view != 0);
            }
            Call::CreateSurface => {
                let &Fields(&handle, resource, (), ()) = data.parameters::<Fields<&u64, &Resource>>();
                textures::create(data.context_id, handle, *resource, None, false);
            }
            Call::DestroyTexture => textures::destroy(data.context_id, first() as u64, true),
            Call::DestroySurface => textures::destroy(data.context_id, first() as u64, false),
            Call::DestroyArray => textures::destroy_array(first()),
            Call::EndContext => modules::forget_functions(),
            _ => {}
        }
    }
}

impl CallbackData {
    /// # Safety
    /// `T` must have the layout of the call's first parameters.
    unsafe fn parameters<T>(&self) -> &T {
        // SAFETY: the caller's promise.
        unsafe { &*self.parameters.cast() }
    }
}
