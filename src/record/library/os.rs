//! The few calls of the C library that `std` does not offer.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_ulong, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{fs, io};

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    safe fn dlerror() -> *const c_char;
    fn mprotect(start: usize, len: usize, protection: c_int) -> c_int;
    safe fn getpagesize() -> c_int;
    safe fn getrlimit(resource: c_int, limits: &mut [c_ulong; 2]) -> c_int;
    pub safe fn atexit(handler: extern "C" fn()) -> c_int;
}

pub fn is_main_thread() -> bool {
    // The link is `PROCESS/task/THREAD`.
    fs::read_link("/proc/thread-self").map_or(true, |link| link.iter().next() == link.iter().next_back())
}

/// A shared library, which is never closed.
#[derive(Clone, Copy)]
pub struct Library(usize);

impl Library {
    pub fn open(name: impl AsRef<OsStr>) -> Option<Self> {
        const RTLD_NOW: c_int = 2;
        let name = CString::new(name.as_ref().as_bytes()).ok()?;
        // SAFETY: the name ends in a zero, and only drivers and system libraries are opened.
        found(unsafe { dlopen(name.as_ptr(), RTLD_NOW) }).map(Self)
    }

    /// # Safety
    /// `F` must be the type of a pointer to the named function.
    pub unsafe fn function<F: Copy>(self, name: &str) -> Option<F> {
        let name = CString::new(name).ok()?;
        // SAFETY: the library is open, and the name ends in a zero.
        let address = found(unsafe { dlsym(self.0 as *mut c_void, name.as_ptr()) })?;
        // SAFETY: by the caller's promise, `F` is a function pointer.
        Some(unsafe { std::mem::transmute_copy(&address) })
    }
}

/// Clears the loader's error, which the program might take for its own.
fn found(address: *mut c_void) -> Option<usize> {
    if address.is_null() {
        dlerror();
    }
    Some(address as usize).filter(|&address| address != 0)
}

/// # Safety
/// `text` must be null, or end in a zero.
pub unsafe fn c_text(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned() }
}

/// A C array, which may be null.
///
/// # Safety
/// `start` must be null, or point to `len` items that outlive the slice.
pub unsafe fn c_slice<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
}

/// # Safety
/// The pages of `range` must hold data, not code.
pub unsafe fn make_writable(range: Range<usize>) -> io::Result<()> {
    const READ_AND_WRITE: c_int = 3;
    let start = range.start - range.start % getpagesize() as usize;
    // SAFETY: data pages lose no right that they had.
    if unsafe { mprotect(start, range.end - start, READ_AND_WRITE) } == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}

/// Fails if a file may not grow to `len`. Writing past that limit would kill the program with a signal.
pub fn check_file_size(len: u64) -> io::Result<()> {
    const RLIMIT_FSIZE: c_int = 1;
    let mut limits = [c_ulong::MAX; 2];
    getrlimit(RLIMIT_FSIZE, &mut limits);
    if u128::from(len) > u128::from(limits[0]) { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(()) }
}

/// The address ranges of this process in rising order, each with its file if it has one.
pub fn mappings() -> io::Result<Vec<(Range<u64>, Option<PathBuf>)>> {
    let parse = |line: &[u8]| {
        let (start, end) = str::from_utf8(line.split(|&byte| byte == b' ').next()?).ok()?.split_once('-')?;
        let file = line.iter().position(|&byte| byte == b'/').map(|at| OsStr::from_bytes(&line[at..]).into());
        Some((u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?, file))
    };
    Ok(fs::read("/proc/self/maps")?.split(|&byte| byte == b'\n').filter_map(parse).collect())
}
