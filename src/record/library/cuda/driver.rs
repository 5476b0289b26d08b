//! Calls into `libcuda`.

use crate::os::{Library, c_text};
use crate::recorder::{Problem, Result, skip};
use std::cell::Cell;
use std::ffi::c_char;
use std::sync::LazyLock;

/// A context, stream, module, library, function, kernel, array, graph, node or executable graph.
pub type Handle = usize;

/// A `CUresult` other than success.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Error {
    function: &'static str,
    pub code: u32,
}

pub const PER_THREAD_STREAM: Handle = 2;

const NOT_SUPPORTED: u32 = 801;

/// Declares driver functions. One that this driver lacks fails with `CUDA_ERROR_NOT_SUPPORTED`.
macro_rules! functions {
    ($($name:ident = $symbol:literal ($($argument:ident: $type:ty),*);)*) => {$(
        pub fn $name($($argument: $type),*) -> std::result::Result<(), Error> {
            type Function = unsafe extern "C" fn($($type),*) -> u32;
            // SAFETY: the signature is the one in `cuda.h`.
            static FUNCTION: LazyLock<Option<Function>> = LazyLock::new(|| unsafe { (*LIBRARY)?.function($symbol) });
            // SAFETY: handles come from the program's calls or from the driver, and raw pointers from live buffers.
            let code = FUNCTION.map_or(NOT_SUPPORTED, |function| unsafe { function($($argument),*) });
            if code == 0 { Ok(()) } else { Err(Error { function: $symbol, code }) }
        }
    )*};
}

static LIBRARY: LazyLock<Option<Library>> = LazyLock::new(|| Library::open("libcuda.so.1"));

functions! {
    error_name = "cuGetErrorName"(code: u32, name: &mut *const c_char);
    driver_version = "cuDriverGetVersion"(version: &mut i32);
    context_device = "cuCtxGetDevice"(device: &mut i32);
    device_name = "cuDeviceGetName"(name: &mut [c_char; 256], len: i32, device: i32);
    device_attribute = "cuDeviceGetAttribute"(value: &mut i32, attribute: u32, device: i32);
    push_context = "cuCtxPushCurrent_v2"(context: Handle);
    pop_context = "cuCtxPopCurrent_v2"(context: &mut Handle);
    synchronize = "cuCtxSynchronize"();
    stream_context = "cuStreamGetCtx"(stream: Handle, context: &mut Handle);
    function_name = "cuFuncGetName"(name: &mut *const c_char, function: Handle);
    function_module = "cuFuncGetModule"(module: &mut Handle, function: Handle);
    function_parameter = "cuFuncGetParamInfo"(function: Handle, index: usize, offset: &mut usize, len: &mut usize);
    kernel_name = "cuKernelGetName"(name: &mut *const c_char, kernel: Handle);
    kernel_function = "cuKernelGetFunction"(function: &mut Handle, kernel: Handle);
    kernel_library = "cuKernelGetLibrary"(library: &mut Handle, kernel: Handle);
    module_variable = "cuModuleGetGlobal_v2"(address: &mut u64, len: &mut usize, module: Handle, name: *const c_char);
    managed_variable = "cuLibraryGetManaged"(address: &mut u64, len: &mut usize, library: Handle, name: *const c_char);
    address_range = "cuMemGetAddressRange_v2"(start: &mut u64, len: &mut usize, address: u64);
    pointer_attribute = "cuPointerGetAttribute"(value: &mut u64, attribute: u32, address: u64);
    copy = "cuMemcpy"(to: *mut u8, from: u64, len: usize);
    copy_3d = "cuMemcpy3D_v2"(copy: &Copy3d);
    array_description = "cuArray3DGetDescriptor_v2"(description: &mut ArrayDescription, array: Handle);
    query_stream = "cuStreamQuery"(stream: Handle);
    capture_status = "cuStreamIsCapturing"(stream: Handle, status: &mut u32);

    create_graph = "cuGraphCreate"(graph: &mut Handle, flags: u32);
    clone_graph = "cuGraphClone"(copy: &mut Handle, original: Handle);
    destroy_graph = "cuGraphDestroy"(graph: Handle);
    graph_nodes = "cuGraphGetNodes"(graph: Handle, nodes: *mut Handle, count: &mut usize);
    child_graph = "cuGraphChildGraphNodeGetGraph"(node: Handle, graph: &mut Handle);
    node_in_clone = "cuGraphNodeFindInClone"(node: &mut Handle, original: Handle, copy: Handle);
    node_type = "cuGraphNodeGetType"(node: Handle, kind: &mut u32);
    node_dependencies = "cuGraphNodeGetDependencies_v2"(node: Handle, on: *mut Handle, edges: *mut u64, count: &mut usize);
    node_attribute = "cuGraphKernelNodeGetAttribute"(node: Handle, id: u32, value: &mut [u64; 8]);
    kernel_node = "cuGraphKernelNodeGetParams_v2"(node: Handle, description: &mut KernelNode);
    destroy_node = "cuGraphDestroyNode"(node: Handle);
    instantiate = "cuGraphInstantiateWithFlags"(executable: &mut Handle, graph: Handle, flags: u64);
    executable_flags = "cuGraphExecGetFlags"(executable: Handle, flags: &mut u64);
    upload = "cuGraphUpload"(executable: Handle, stream: Handle);
    launch_graph = "cuGraphLaunch"(executable: Handle, stream: Handle);
    destroy_executable = "cuGraphExecDestroy"(executable: Handle);

    set_node = "cuGraphNodeSetParams"(node: Handle, value: usize);
    set_old_kernel = "cuGraphKernelNodeSetParams"(node: Handle, value: usize);
    set_kernel = "cuGraphKernelNodeSetParams_v2"(node: Handle, value: usize);
    set_copy = "cuGraphMemcpyNodeSetParams"(node: Handle, value: usize);
    set_fill = "cuGraphMemsetNodeSetParams"(node: Handle, value: usize);
    set_host = "cuGraphHostNodeSetParams"(node: Handle, value: usize);
    set_batch = "cuGraphBatchMemOpNodeSetParams"(node: Handle, value: usize);
    set_recorded_event = "cuGraphEventRecordNodeSetEvent"(node: Handle, value: usize);
    set_awaited_event = "cuGraphEventWaitNodeSetEvent"(node: Handle, value: usize);
}

type NodeSetter = fn(Handle, usize) -> std::result::Result<(), Error>;

/// The function that does to a graph's node what `function` does to a node of an executable graph.
pub fn node_setter(function: &str) -> Option<NodeSetter> {
    Some(match function {
        "cuGraphExecNodeSetParams" => set_node,
        "cuGraphExecKernelNodeSetParams" => set_old_kernel,
        "cuGraphExecKernelNodeSetParams_v2" => set_kernel,
        "cuGraphExecMemcpyNodeSetParams" => set_copy,
        "cuGraphExecMemsetNodeSetParams" => set_fill,
        "cuGraphExecHostNodeSetParams" => set_host,
        "cuGraphExecBatchMemOpNodeSetParams" => set_batch,
        "cuGraphExecEventRecordNodeSetEvent" => set_recorded_event,
        "cuGraphExecEventWaitNodeSetEvent" => set_awaited_event,
        _ => return None,
    })
}

/// `CUDA_KERNEL_NODE_PARAMS_v2`.
#[repr(C)]
#[derive(Default)]
pub struct KernelNode {
    pub function: Handle,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub parameters: *const *const u8,
    pub extra: *const *const u8,
    pub kernel: Handle,
    pub context: Handle,
}

/// `CUDA_ARRAY3D_DESCRIPTOR`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ArrayDescription {
    pub width: u64,
    pub height: u64,
    pub depth: u64,
    pub format: u32,
    pub channels: u32,
    pub flags: u32,
}

/// One side of a `CUDA_MEMCPY3D`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Side {
    pub origin_and_level: [usize; 4],
    pub memory_type: u32,
    pub host: usize,
    pub device: u64,
    pub array: Handle,
    pub reserved: usize,
    pub pitch: u64,
    pub height: u64,
}

/// `CUDA_MEMCPY3D`.
#[repr(C)]
pub struct Copy3d {
    pub from: Side,
    pub to: Side,
    pub row_bytes_rows_and_slices: [u64; 3],
}

/// The value that a driver function writes.
pub fn get<T: Default>(call: impl FnOnce(&mut T) -> std::result::Result<(), Error>) -> std::result::Result<T, Error> {
    let mut value = T::default();
    call(&mut value).map(|()| value)
}

/// The text that a driver function points to.
pub fn text(call: impl FnOnce(&mut *const c_char) -> std::result::Result<(), Error>) -> Option<String> {
    // SAFETY: the driver gives text that ends in a zero.
    get(call).ok().map(|text| unsafe { c_text(text) })
}

impl Error {
    pub fn name(self) -> String {
        format!("{} ({})", text(|name| error_name(self.code, name)).unwrap_or("a CUDA error".into()), self.code)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self::Skip(format!("{} failed with {}", error.function, error.name()))
    }
}

thread_local! {
    /// Set while this thread's driver calls are ours, not the program's.
    pub static OURS: Cell<bool> = const { Cell::new(false) };
}

/// Makes a context current, for calls of our own, until it is dropped.
pub struct Current {
    pub context: Handle,
    was_ours: bool,
}

impl Current {
    pub fn push(context: Handle) -> std::result::Result<Self, Error> {
        push_context(context).map(|()| Self { context, was_ours: OURS.replace(true) })
    }

    /// Waits for all work in the context, and gives its error if it failed.
    ///
    /// The wait has a limit, because a kernel may be waiting for something that the program has yet to do.
    pub fn settle(&self, limit: std::time::Duration) -> Result<Option<Error>> {
        let (send, ended) = std::sync::mpsc::channel();
        let context = self.context;
        std::thread::Builder::new().spawn(move || send.send(Self::push(context).and_then(|_current| synchronize())))?;
        match ended.recv_timeout(limit) {
            Ok(ended) => Ok(ended.err()),
            Err(_) => skip(format!("the device was still busy after {limit:?} (--wait)")),
        }
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        _ = get(pop_context);
        OURS.set(self.was_ours);
    }
}
