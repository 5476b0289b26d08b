//! What needs `unsafe` from the operating system, behind safe functions.
#![allow(unsafe_code)]

mod bytes;
mod capacity;
mod search;
mod shared_byte;

pub use bytes::Bytes;
pub use capacity::available_memory;
pub use search::{checksum_of_names, listed, matching};
pub use shared_byte::SharedByte;

use memmap2::{Advice, MmapMut};
use rustix::fs::{MemfdFlags, memfd_create};
use std::io;
use std::ops::{Deref, DerefMut};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::LazyLock;

/// The size of a huge page. First touch of ordinary pages costs more than filling them.
pub const HUGE_PAGE: usize = 2 << 20;

/// Zeroed host memory, on huge pages when it is large.
pub enum Memory {
    Heap(Vec<u8>),
    Pages(MmapMut),
}

impl Memory {
    pub fn zeroed(len: usize) -> io::Result<Self> {
        if len < HUGE_PAGE { Ok(Self::Heap(vec![0; len])) } else { pages(len).map(Self::Pages) }
    }
}

/// Zeroed memory that starts on a page.
pub fn pages(len: usize) -> io::Result<MmapMut> {
    let pages = MmapMut::map_anon(len)
        .map_err(|error| io::Error::other(format!("cannot allocate {len} bytes of host memory: {error}")))?;
    // Only a hint: the kernel may have no huge pages.
    let _ = pages.advise(Advice::HugePage);
    Ok(pages)
}

impl Deref for Memory {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Heap(bytes) => bytes,
            Self::Pages(pages) => pages,
        }
    }
}

impl DerefMut for Memory {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Heap(bytes) => bytes,
            Self::Pages(pages) => pages,
        }
    }
}

/// NVIDIA's driver, opened on first use, if it is installed.
pub fn cuda_driver() -> Option<&'static libloading::Library> {
    // SAFETY: the driver's initializers are made to run when it is loaded.
    static DRIVER: LazyLock<Option<libloading::Library>> =
        LazyLock::new(|| unsafe { libloading::Library::new("libcuda.so.1") }.ok());
    DRIVER.as_ref()
}

/// Hands over what C's `printf` still holds, since drivers print kernels' output through it.
pub fn flush_c_output() {
    // SAFETY: a null stream means all open streams.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

/// The size of an ordinary page.
pub fn page_size() -> usize {
    // SAFETY: `sysconf` has no preconditions, and Linux always knows this value.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Makes `file` the standard input of this process, and so of its children.
pub fn replace_stdin(file: &std::fs::File) -> io::Result<()> {
    // SAFETY: both descriptors are open, and descriptor 0 stays open for whoever borrows it.
    let result = unsafe { libc::dup2(std::os::fd::AsRawFd::as_raw_fd(file), libc::STDIN_FILENO) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Ends the process without running drivers' exit handlers, which are slow and may hang.
pub fn exit_now(code: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code) }
}

/// An empty file that has no path and lies in memory.
pub fn memory_file(name: &str) -> io::Result<std::fs::File> {
    Ok(memfd_create(name, MemfdFlags::CLOEXEC)?.into())
}

/// How a process ended, to follow its name in a message.
pub fn describe_exit(status: Option<ExitStatus>) -> String {
    match (status.and_then(|status| status.signal()), status.and_then(|status| status.code())) {
        (Some(signal), _) => format!("died of signal {signal} ({})", signal_name(signal)),
        (_, Some(code)) => format!("exited with code {code}"),
        _ => "stopped answering".into(),
    }
}

/// What a signal means, such as "Segmentation fault".
pub fn signal_name(signal: i32) -> String {
    // SAFETY: `strsignal` returns a valid C string for any number, and it is copied at once.
    unsafe { std::ffi::CStr::from_ptr(libc::strsignal(signal)) }.to_string_lossy().into_owned()
}

/// Runs `$function` before `main` in every executable that links this crate.
macro_rules! before_main {
    ($function:path) => {
        // SAFETY: `.init_array` holds pointers to C functions, which the C runtime calls once it is ready.
        #[allow(unsafe_code)]
        #[used]
        #[unsafe(link_section = ".init_array")]
        static BEFORE_MAIN: extern "C" fn() = $function;
    };
}
pub(crate) use before_main;
