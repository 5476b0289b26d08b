//! Reading the parameters of the driver calls that CUPTI reports. Layouts are those of `generated_cuda_meta.h`.

use super::driver::{Handle, OURS, PER_THREAD_STREAM};
use super::graphs::{self, Replay, Update};
use super::launch::{self, CLUSTER, COOPERATIVE, Request, Running};
use super::modules;
use super::textures::{self, Resource, TextureDescription};
use crate::os::c_slice;
use crate::recorder::{attempt, guarded, skip};
use crate::sync::{Pass, Turn, lock};
use std::cell::Cell;
use std::ffi::{CStr, c_char};

/// The start of `CUpti_CallbackData`.
#[repr(C)]
pub struct CallbackData {
    /// 0 before the call, 1 after it.
    site: u32,
    function_name: *const c_char,
    parameters: *const (),
    result: *const Cell<u32>,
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
    Instantiate,
    LaunchGraph,
    UpdateGraph,
    UpdateChild,
    UpdateNode,
    EnableNode,
    DestroyExecutable,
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
            "cuGraphLaunch" => Self::LaunchGraph,
            "cuGraphExecUpdate" => Self::UpdateGraph,
            "cuGraphExecChildGraphNodeSetParams" => Self::UpdateChild,
            "cuGraphNodeSetEnabled" => Self::EnableNode,
            "cuGraphExecDestroy" => Self::DestroyExecutable,
            name if name.starts_with("cuGraphExec") && name.contains("NodeSet") => Self::UpdateNode,
            name if name.starts_with("cuGraphInstantiate") => Self::Instantiate,
            "cuLaunch" | "cuLaunchGrid" | "cuLaunchGridAsync" | "cuLaunchCooperativeKernelMultiDevice" => {
                Self::Unrecordable("a kernel", "it was launched through a deprecated function")
            }
            "cuStreamBeginCapture" | "cuStreamBeginCaptureToGraph" | "cuStreamBeginRecaptureToGraph" => {
                Self::BeginGraph
            }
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

/// What lasts from before a recorded call to after it.
enum Recording {
    Kernel(Box<Running>, Turn),
    Graph(Replay),
}

/// Carried values other than the address of a [`Recording`].
const NOTHING: u64 = 0;
const PASS: u64 = 1;

pub fn on_call(call: Call, data: &CallbackData) {
    if OURS.replace(true) {
        if let (Call::LaunchGraph, Some(graph)) = (call, graphs::answer_probe()) {
            data.redirect(graph);
        }
        return;
    }
    // SAFETY: CUPTI gives the same place before and after a call.
    let carried = unsafe { &*data.carried };
    if data.site == 0 {
        carried.set(before(call, data));
    } else {
        // SAFETY: after a call, this points to its `CUresult`.
        let result = unsafe { &*data.result };
        guarded(|_| after(call, data, result.get()));
        match carried.replace(NOTHING) {
            NOTHING => {}
            PASS => drop(Pass::resume()),
            // SAFETY: `before` made the box for this call.
            recording => unsafe { Box::from_raw(recording as *mut Recording) }.finish(result),
        }
    }
    OURS.set(false);
}

fn before(call: Call, data: &CallbackData) -> u64 {
    let recording = match call {
        Call::Launch | Call::LaunchCooperative | Call::LaunchWithAttributes => {
            // SAFETY: the call is a launch.
            let started = unsafe { request(call, data) }.and_then(|request| launch::start(&request));
            started.map(|(running, turn)| Recording::Kernel(running.into(), turn))
        }
        Call::LaunchGraph => {
            // SAFETY: these are the parameters of `cuGraphLaunch`.
            let &Fields(executable, stream, (), ()) = unsafe { data.parameters::<Fields<Handle, Handle>>() };
            let replay = graphs::launch(executable, data.stream(stream), data.context, data.context_id);
            replay.inspect(|replay| data.redirect(replay.stand_in())).map(Recording::Graph)
        }
        Call::DestroyExecutable => {
            // A shadow keeps the graph's user objects alive, so it must go even if the recording has stopped.
            // SAFETY: the executable graph is the only parameter.
            graphs::destroy(unsafe { *data.parameters() });
            return NOTHING;
        }
        Call::Unrecordable(what, why) => attempt(what, |_| skip(why)),
        Call::Transfer | Call::BeginGraph => None,
        _ => return NOTHING,
    };
    if let Some(recording) = recording {
        return Box::into_raw(Box::new(recording)) as u64;
    }
    std::mem::forget(Pass::take());
    PASS
}

impl Recording {
    fn finish(self, result: &Cell<u32>) {
        match self {
            Self::Kernel(running, _turn) => _ = running.finish(result.get()),
            Self::Graph(_) if result.get() != 0 => {}
            Self::Graph(replay) => {
                if let Err(error) = replay.run() {
                    // The graph has not run to its end, which the program must not miss.
                    result.set(error.code);
                    attempt::<()>(graphs::LABEL, |_| Err(error.into()));
                }
            }
        }
    }
}

/// # Safety
/// `call` must be the launch function that `data` describes.
unsafe fn request(call: Call, data: &CallbackData) -> Option<Request> {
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
        stream: data.stream(sizes.stream),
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
        let third = || data.parameters::<Fields<Handle, Handle, Handle>>().2;
        match call {
            Call::BeginGraph => lock(&launch::CAPTURING_STREAMS).push(first()),
            Call::EndGraph => {
                let mut streams = lock(&launch::CAPTURING_STREAMS);
                streams.iter().position(|&stream| stream == first()).map(|index| streams.swap_remove(index));
            }
            Call::Instantiate => graphs::instantiate(made(), second()),
            Call::UpdateGraph => graphs::update(first(), Update::Whole { graph: second() }),
            Call::UpdateChild => graphs::update(first(), Update::Child { node: second(), graph: third() }),
            Call::EnableNode => {
                let enabled = data.parameters::<Fields<Handle, Handle, u32>>().2 != 0;
                graphs::update(first(), Update::Enable { node: second(), enabled });
            }
            Call::UpdateNode => {
                const CHILD: u32 = 4;
                let (node, function, value) = (second(), data.function(), third());
                // `CUgraphNodeParams` has the node's type, and 16 bytes in, the parameters for that type.
                let general = (function == "cuGraphExecNodeSetParams").then(|| &*(value as *const Fields<[u32; 4], _>));
                let update = match general {
                    Some(&Fields([CHILD, ..], graph, (), ())) => Update::Child { node, graph },
                    _ => Update::Node { node, function, value },
                };
                graphs::update(first(), update);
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
    fn function(&self) -> &str {
        // SAFETY: CUPTI names the function with a constant that ends in a zero.
        unsafe { CStr::from_ptr(self.function_name) }.to_str().unwrap_or_default()
    }

    /// The handle that means to our calls what `stream` means to this one.
    fn stream(&self, stream: Handle) -> Handle {
        if stream == 0 && self.function().ends_with("_ptsz") { PER_THREAD_STREAM } else { stream }
    }

    /// Makes a call of `cuGraphLaunch` launch another graph.
    fn redirect(&self, executable: Handle) {
        // SAFETY: the graph is the first parameter, and the parameters lie on the calling thread's stack.
        unsafe { self.parameters.cast::<Handle>().cast_mut().write(executable) };
    }

    /// # Safety
    /// `T` must have the layout of the call's first parameters.
    unsafe fn parameters<T>(&self) -> &T {
        // SAFETY: the caller's promise.
        unsafe { &*self.parameters.cast() }
    }
}
