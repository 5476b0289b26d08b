//! What needs `unsafe` from the operating system, behind safe functions.
#![allow(unsafe_code)]

use memmap2::{Advice, Mmap, MmapMut};
use std::fs::File;
use std::io;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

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

/// Read-only bytes in memory or in a mapped file, cheap to clone and to slice.
#[derive(Clone)]
pub struct Bytes {
    owner: Arc<dyn Deref<Target = [u8]> + Send + Sync>,
    range: Range<usize>,
}

impl Bytes {
    pub fn new(owner: impl Deref<Target = [u8]> + Send + Sync + 'static) -> Self {
        Self { range: 0..owner.len(), owner: Arc::new(owner) }
    }

    pub fn map(file: &File) -> io::Result<Self> {
        // SAFETY: the bytes are only read, and any content is valid. Should another process cut the
        // file short meanwhile, the reader dies of a signal, which fails the case that used it.
        Ok(Self::new(unsafe { Mmap::map(file)? }))
    }

    pub fn skip(mut self, count: usize) -> Self {
        self.range.start += count;
        self
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.owner[self.range.clone()]
    }
}

/// Hands over what C's `printf` still holds, since drivers print kernels' output through it.
pub fn flush_c_output() {
    // SAFETY: a null stream means all open streams.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

/// Ends the process without running drivers' exit handlers, which are slow and may hang.
pub fn exit_now(code: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code) }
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
