//! The two ways into a program.
//!
//! A loader that knows layers takes us from `OPENCL_LAYERS`. The CUDA toolkit's loader does not, but it opens each
//! library in `OCL_ICD_FILENAMES` as a driver. Asked for our platforms, we have none, and put the hooks into the real
//! drivers' dispatch tables, through which the loader makes every call.

use super::driver::{Driver, Handle, Info, SLOTS, Table};
use super::hooks;
use crate::os::{self, Library};
use crate::recorder::guarded;
use crate::shared::journal::Event;
use std::ffi::{OsString, c_char};
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::{env, fs};

const INVALID_VALUE: i32 = -30;
const PLATFORM_NOT_FOUND: i32 = -1001;
/// The slots of OpenCL 1.2.
const REQUIRED_SLOTS: usize = 109;

/// A driver's table that has our hooks, and what it held before.
struct Patched {
    address: usize,
    original: Table,
}

static BEHIND_LAYER: OnceLock<Table> = OnceLock::new();
static PATCHED: OnceLock<Vec<Patched>> = OnceLock::new();

/// The driver of an object that the loader passed to a hook.
pub fn driver_of(object: Handle) -> Driver {
    if let Some(table) = BEHIND_LAYER.get() {
        return Driver(table);
    }
    let patched = PATCHED.wait();
    // SAFETY: an object starts with the address of its table, which the loader has just read to get here.
    let address = unsafe { *(object as *const usize) };
    Driver(&patched.iter().find(|table| table.address == address).unwrap_or(&patched[0]).original)
}

fn copy_table(slots: &[usize]) -> Table {
    std::array::from_fn(|slot| slots.get(slot).copied().unwrap_or(0))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clGetLayerInfo(
    name: u32,
    len: usize,
    into: Option<&mut u32>,
    full_len: Option<&mut usize>,
) -> i32 {
    const LAYER_API_VERSION: u32 = 0x4240;
    if name != LAYER_API_VERSION || (into.is_some() && len < size_of::<u32>()) {
        return INVALID_VALUE;
    }
    into.into_iter().for_each(|version| *version = 100);
    full_len.into_iter().for_each(|len| *len = size_of::<u32>());
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clInitLayer(len: u32, next: *const usize, our_len: &mut u32, ours: &mut *const usize) -> i32 {
    // SAFETY: the loader passes a table of `len` functions.
    let mut table = unsafe { os::c_slice(next, len as usize) }.to_vec();
    guarded(|recorder| {
        if table.len() < REQUIRED_SLOTS {
            return;
        }
        // Some loaders take both ways in, and a call must not be seen twice.
        for patched in PATCHED.get_or_init(Vec::new) {
            // SAFETY: the table was made writable when it was patched.
            unsafe { patched.write(|slot, _| patched.original[slot]) };
        }
        BEHIND_LAYER.get_or_init(|| copy_table(&table));
        for (slot, hook) in hooks::all() {
            table.get_mut(slot).into_iter().filter(|next| **next != 0).for_each(|next| *next = hook);
        }
        recorder.tell(Event::Loaded { api: "OpenCL" });
    });
    (*our_len, *ours) = (len, table.leak().as_ptr());
    0
}

/// Loaders that can unload layers reject one that lacks this function or the next.
#[unsafe(no_mangle)]
unsafe extern "C" fn clInitLayerWithProperties(
    len: u32,
    next: *const usize,
    our_len: &mut u32,
    ours: &mut *const usize,
    _properties: usize,
) -> i32 {
    // SAFETY: the arguments mean the same.
    unsafe { clInitLayer(len, next, our_len, ours) }
}

#[unsafe(no_mangle)]
extern "C" fn clDeinitLayer() -> i32 {
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clGetExtensionFunctionAddress(name: *const c_char) -> Option<ListPlatforms> {
    // SAFETY: the loader passes a function's name.
    (unsafe { os::c_text(name) } == "clIcdGetPlatformIDsKHR").then_some(patch_drivers)
}

type ListPlatforms = unsafe extern "C" fn(u32, *mut Handle, Option<&mut u32>) -> i32;

unsafe extern "C" fn patch_drivers(_: u32, _: *mut Handle, count: Option<&mut u32>) -> i32 {
    thread_local!(static LISTING: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });
    // This library is among those that are asked for their platforms.
    if !LISTING.replace(true) && PATCHED.get().is_none() {
        guarded(|recorder| {
            let mut tables: Vec<_> = driver_libraries().iter().flat_map(platforms).filter_map(Patched::new).collect();
            tables.sort_by_key(|table| table.address);
            tables.dedup_by_key(|table| table.address);
            for table in PATCHED.get_or_init(|| tables) {
                // SAFETY: `Patched::new` made it writable.
                unsafe { table.write(|_, hook| hook) };
                recorder.tell(Event::Loaded { api: "OpenCL" });
            }
        });
    }
    count.into_iter().for_each(|count| *count = 0);
    PLATFORM_NOT_FOUND
}

/// The libraries that the loader opens, in its order.
fn driver_libraries() -> Vec<OsString> {
    let mut names: Vec<_> =
        env::var_os("OCL_ICD_FILENAMES").iter().flat_map(env::split_paths).map(Into::into).collect();
    let vendors = env::var_os("OCL_ICD_VENDORS").map_or("/etc/OpenCL/vendors".into(), PathBuf::from);
    let files = fs::read_dir(vendors).into_iter().flatten().flatten().map(|entry| entry.path());
    let files = files.filter(|file| file.extension().is_some_and(|extension| extension == "icd"));
    names.extend(files.filter_map(|file| fs::read_to_string(file).ok()).map(|name| name.trim_end().into()));
    names.retain(|name: &OsString| !name.is_empty());
    names
}

fn platforms(library: &OsString) -> Vec<Handle> {
    type Find = unsafe extern "C" fn(*const c_char) -> Option<ListPlatforms>;
    // SAFETY: these are the two functions that `cl_khr_icd` requires of a driver, called as it says.
    let list = || unsafe {
        let find: Find = Library::open(library)?.function("clGetExtensionFunctionAddress")?;
        let list = find(c"clIcdGetPlatformIDsKHR".as_ptr())?;
        let mut count = 0;
        (list(0, null_mut(), Some(&mut count)) == 0).then_some(())?;
        let mut platforms = vec![0; count as usize];
        (list(count, platforms.as_mut_ptr(), None) == 0).then_some(platforms)
    };
    list().unwrap_or_default().into_iter().filter(|&platform| platform != 0).collect()
}

impl Patched {
    fn new(platform: Handle) -> Option<Self> {
        const VERSION: u32 = 0x0901;
        // SAFETY: a platform starts with the address of its table.
        let address = unsafe { *(platform as *const usize) };
        // SAFETY: only as many slots are read as the table is known to have.
        let slots = |len| copy_table(unsafe { os::c_slice(address as *const usize, len) });
        // A driver that has only `cl_khr_icd` 2.0 leaves its table empty, and the loader keeps one of its own.
        let start = Some(slots(2)).filter(|start| start[Info::Platform as usize] != 0)?;
        let version = Driver(Box::leak(Box::new(start))).text(Info::Platform, platform, VERSION).ok()?;
        let len = match version.strip_prefix("OpenCL ")?.get(..3)? {
            "1.0" | "1.1" => return None,
            "1.2" => REQUIRED_SLOTS,
            "2.0" => 136,
            "2.1" => 144,
            "2.2" => 146,
            _ => SLOTS,
        };
        // SAFETY: a table of relocated addresses lies among a library's data.
        unsafe { os::make_writable(address..address + len * size_of::<usize>()) }.ok()?;
        Some(Self { address, original: slots(len) })
    }

    /// Sets each hooked slot that the driver fills to what `function` makes of that slot and its hook.
    ///
    /// # Safety
    /// The table must be writable.
    unsafe fn write(&self, function: impl Fn(usize, usize) -> usize) {
        for (slot, hook) in hooks::all().filter(|&(slot, _)| self.original[slot] != 0) {
            // SAFETY: a slot that was read lies within the table.
            unsafe { (self.address as *mut usize).add(slot).write_volatile(function(slot, hook)) };
        }
    }
}
