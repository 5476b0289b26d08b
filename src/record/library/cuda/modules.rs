//! The code that the program has loaded, and which of it a launched function comes from.

use super::driver::{self, Handle, get};
use super::{tuner, unpack};
use crate::os::c_slice;
use crate::recorder::{Recorder, Result, skip};
use crate::select::KernelId;
use crate::shared::{checksum::checksum, words};
use crate::sync::{Map, lock, map};
use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, Mutex};

/// Starts the record through which compiled programs hand over a fatbin.
const WRAPPER_MAGIC: [u8; 4] = 0x4662_43B1_u32.to_le_bytes();

#[derive(Clone)]
enum Image {
    /// Stays where it is until it is unloaded. Large libraries load hundreds, so these are not copied.
    InPlace(&'static [u8]),
    Copied(Arc<[u8]>),
}

/// A handle that has been launched.
#[derive(Clone)]
pub struct Function {
    pub id: KernelId,
    pub helps_tuner: bool,
    pub entry: Arc<str>,
    pub label: Arc<str>,
    /// It is a `CUkernel`, which belongs to no context, not a `CUfunction`.
    is_kernel: bool,
    /// The module or library that it was loaded with.
    owner: Handle,
}

struct Modules {
    /// By module or library, with a number that is never used again.
    images: Map<Handle, (u64, Image)>,
    loads: u64,
    /// The library behind a function or a module that was fetched from one.
    libraries: Map<Handle, Handle>,
    functions: Map<Handle, Function>,
}

static MODULES: Mutex<Modules> = Mutex::new(Modules { images: map(), loads: 0, libraries: map(), functions: map() });

fn add(handle: Handle, image: Image) {
    let mut modules = lock(&MODULES);
    modules.loads += 1;
    let serial = modules.loads;
    modules.images.insert(handle, (serial, image));
    modules.libraries.remove(&handle);
}

/// # Safety
/// The driver must have accepted `start` as an image. If it is `preserved`, it must stay until it is unloaded.
pub unsafe fn load(handle: Handle, start: *const u8, preserved: bool) {
    // SAFETY: an image says how long it is, and no more is read than the part that says so, until that is known.
    unsafe {
        let wrapped = c_slice(start, 4) == WRAPPER_MAGIC;
        let start = if wrapped { start.add(8).cast::<*const u8>().read_unaligned() } else { start };
        let image = match unpack::binary_len(|offset, len| c_slice(start.add(offset), len)) {
            Some(len) => c_slice(start, len),
            None => CStr::from_ptr(start.cast()).to_bytes(),
        };
        add(handle, if wrapped || preserved { Image::InPlace(image) } else { Image::Copied(image.into()) });
    }
}

/// # Safety
/// `path` must end in a zero.
pub unsafe fn load_file(handle: Handle, path: *const c_char) {
    // SAFETY: the caller's promise.
    if let Ok(image) = std::fs::read(OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes())) {
        add(handle, Image::Copied(image.into()));
    }
}

pub fn unload(handle: Handle) {
    let mut modules = lock(&MODULES);
    modules.images.remove(&handle);
    modules.libraries.retain(|_, library| *library != handle);
    modules.functions.retain(|_, function| function.owner != handle);
}

/// Handles may be given out again once their context is gone.
pub fn forget_functions() {
    lock(&MODULES).functions.clear();
}

pub fn function_of_kernel(function: Handle, kernel: Handle) {
    if let Ok(library) = get(|library| driver::kernel_library(library, kernel)) {
        module_of_library(function, library);
    }
}

pub fn module_of_library(module: Handle, library: Handle) {
    lock(&MODULES).libraries.insert(module, library);
}

/// Only `id` and `helps_tuner`, for the launches that are not recorded.
pub fn id(recorder: &Recorder, handle: Handle) -> Result<(KernelId, bool)> {
    let brief = |function: &Function| (function.id, function.helps_tuner);
    let known = lock(&MODULES).functions.get(&handle).map(brief);
    known.map_or_else(|| function(recorder, handle).map(|function| brief(&function)), Ok)
}

pub fn function(recorder: &Recorder, handle: Handle) -> Result<Function> {
    if let Some(known) = lock(&MODULES).functions.get(&handle) {
        return Ok(known.clone());
    }
    let (entry, is_kernel, owner) = if let Some(entry) = driver::text(|name| driver::function_name(name, handle)) {
        let module = get(|module| driver::function_module(module, handle))?;
        let modules = lock(&MODULES);
        let library = [module, handle].iter().find_map(|part| modules.libraries.get(part));
        (entry, false, *library.filter(|_| !modules.images.contains_key(&module)).unwrap_or(&module))
    } else if let Some(entry) = driver::text(|name| driver::kernel_name(name, handle)) {
        (entry, true, get(|library| driver::kernel_library(library, handle))?)
    } else {
        return skip("the driver cannot name it; recording needs the driver of CUDA 12.5 or later");
    };
    let path = words::name_path(&entry);
    let label = path.join("::");
    let serial = lock(&MODULES).images.get(&owner).map_or(0, |(serial, _)| *serial);
    let code = checksum(entry.as_bytes()) ^ serial;
    let id = recorder.kernel(&[&label, path.last().unwrap_or(&""), &entry], code);
    let helps_tuner = tuner::is_helper(&label);
    let function = Function { id, helps_tuner, entry: entry.as_str().into(), label: label.into(), is_kernel, owner };
    lock(&MODULES).functions.insert(handle, function.clone());
    Ok(function)
}

impl Function {
    /// The `CUfunction` that `handle` is or has in the current context.
    pub fn in_context(&self, handle: Handle) -> Result<Handle> {
        Ok(if self.is_kernel { get(|function| driver::kernel_function(function, handle))? } else { handle })
    }

    /// The library that it belongs to, unless it was loaded as a plain module.
    pub fn library(&self, module: Handle) -> Option<Handle> {
        Some(self.owner).filter(|&owner| owner != module)
    }

    pub fn image(&self) -> Result<Arc<[u8]>> {
        match lock(&MODULES).images.get(&self.owner) {
            Some((_, Image::InPlace(image))) => Ok((*image).into()),
            Some((_, Image::Copied(image))) => Ok(image.clone()),
            None => skip("its module was loaded in a way that CUPTI does not report"),
        }
    }
}
