//! Calls into the OpenCL driver that bypass our hooks.

use crate::recorder::{Result, skip};
use std::ffi::{CString, c_char, c_void};
use std::ptr::{null, null_mut};

/// An OpenCL object. A handle is only ever used while the program or an [`Owned`] keeps it alive.
pub type Handle = usize;

/// The number of functions in `cl_icd_dispatch` as of OpenCL 3.0.
pub const SLOTS: usize = 149;
pub type Table = [usize; SLOTS];

/// The functions behind our hooks.
#[derive(Clone, Copy)]
pub struct Driver(pub &'static Table);

/// Calls the function in a slot, whose type follows from the arguments.
macro_rules! call {
    ($driver:expr, $slot:expr, $($argument:expr => $type:ty),* ; $returns:ty) => {{
        let function = $driver.0[$slot];
        // SAFETY: each use gives the slot's signature from `cl_icd.h`, live handles, and pointers that are valid for
        // the call. Only drivers of OpenCL 1.2 or later are hooked, and they fill every slot that is used here.
        unsafe { std::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> $returns>(function)($($argument),*) }
    }};
}
pub(super) use call;

pub const QUEUE_DEVICE: u32 = 0x1091;
pub const BINARIES: u32 = 0x1166;

/// The slot of a `clGet…Info` function.
#[derive(Clone, Copy)]
pub enum Info {
    Platform = 1,
    Device = 3,
    Queue = 12,
    Memory = 20,
    Image = 21,
    Sampler = 25,
    Program = 32,
    Kernel = 39,
    Event = 42,
}

/// The slot of a `clRetain…` function; the next one releases.
#[derive(Clone, Copy)]
pub enum Kind {
    Queue = 10,
    Memory = 17,
    Program = 28,
    Kernel = 36,
    Event = 43,
}

/// A reference of our own to an object.
pub struct Owned {
    driver: Driver,
    kind: Kind,
    pub handle: Handle,
}

impl Drop for Owned {
    fn drop(&mut self) {
        call!(self.driver, self.kind as usize + 1, self.handle => Handle; i32);
    }
}

pub fn check(function: &str, code: i32) -> Result<()> {
    if code == 0 { Ok(()) } else { skip(format!("{function} failed with error {code}")) }
}

/// An empty list must be null.
pub fn first(events: &[Handle]) -> *const Handle {
    if events.is_empty() { null() } else { events.as_ptr() }
}

/// Asks for a size, then for that many bytes.
fn sized(query: impl Fn(usize, *mut u8, *mut usize) -> i32) -> Result<Vec<u8>> {
    let mut len = 0;
    check("a query", query(0, null_mut(), &mut len))?;
    let mut bytes = vec![0; len];
    check("a query", query(len, bytes.as_mut_ptr(), null_mut())).map(|()| bytes)
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').trim().to_owned()
}

impl Driver {
    pub fn own(self, kind: Kind, handle: Handle) -> Owned {
        Owned { driver: self, kind, handle }
    }

    pub fn retain(self, kind: Kind, handle: Handle) -> Owned {
        call!(self, kind as usize, handle => Handle; i32);
        self.own(kind, handle)
    }

    fn query(self, info: Info, of: Handle, name: u32, len: usize, into: *mut u8, full_len: *mut usize) -> i32 {
        call!(self, info as usize, of => Handle, name => u32, len => usize, into => *mut u8, full_len => *mut usize; i32)
    }

    /// `T` is an integer or an array of them, with the size that the specification gives.
    pub fn get<T: Copy + Default>(self, info: Info, of: Handle, name: u32) -> Result<T> {
        let mut value = T::default();
        let code = self.query(info, of, name, size_of::<T>(), (&raw mut value).cast(), null_mut());
        if code == 0 { Ok(value) } else { skip(format!("query {name:#x} failed with error {code}")) }
    }

    pub fn words(self, info: Info, of: Handle, name: u32) -> Result<Vec<usize>> {
        let bytes = sized(|len, into, full_len| self.query(info, of, name, len, into, full_len))?;
        Ok(bytes.as_chunks().0.iter().map(|word| usize::from_ne_bytes(*word)).collect())
    }

    pub fn text(self, info: Info, of: Handle, name: u32) -> Result<String> {
        sized(|len, into, full_len| self.query(info, of, name, len, into, full_len)).map(|bytes| text(&bytes))
    }

    /// Each device of `program`, and the size of its binary.
    pub fn binary_sizes(self, program: Handle) -> Result<(Vec<Handle>, Vec<usize>)> {
        const DEVICES: u32 = 0x1163;
        const BINARY_SIZES: u32 = 0x1165;
        Ok((self.words(Info::Program, program, DEVICES)?, self.words(Info::Program, program, BINARY_SIZES)?))
    }

    /// The binary that `program` has for each of its devices.
    pub fn binaries(self, program: Handle) -> Result<Vec<(Handle, Vec<u8>)>> {
        let (devices, sizes) = self.binary_sizes(program)?;
        let mut binaries: Vec<_> = sizes.into_iter().map(|len| vec![0u8; len]).collect();
        let mut places: Vec<_> = binaries.iter_mut().map(Vec::as_mut_ptr).collect();
        let len = size_of_val(&places[..]);
        check(
            "clGetProgramInfo",
            self.query(Info::Program, program, BINARIES, len, places.as_mut_ptr().cast(), null_mut()),
        )?;
        Ok(devices.into_iter().zip(binaries).collect())
    }

    /// The size of the program's global variables, or 0 if the driver has none.
    pub fn global_variable_bytes(self, program: Handle, device: Handle) -> usize {
        const GLOBAL_VARIABLE_TOTAL_SIZE: u32 = 0x1185;
        let mut bytes = 0;
        call!(self, 33, program => Handle, device => Handle, GLOBAL_VARIABLE_TOTAL_SIZE => u32,
            size_of::<usize>() => usize, &mut bytes => *mut usize, null_mut() => *mut usize; i32);
        bytes
    }

    /// `None` unless the program was built to keep its arguments' descriptions.
    pub fn argument_info(self, kernel: Handle, index: u32, name: u32) -> Option<Vec<u8>> {
        let query = |len, into, full_len| {
            call!(self, 101, kernel => Handle, index => u32, name => u32, len => usize, into => *mut u8,
                full_len => *mut usize; i32)
        };
        sized(query).ok()
    }

    pub fn argument_text(self, kernel: Handle, index: u32, name: u32) -> String {
        text(&self.argument_info(kernel, index, name).unwrap_or_default())
    }

    /// Whether the argument takes a size with no value.
    pub fn accepts_no_value(self, kernel: &Owned, index: u32, len: usize) -> bool {
        call!(self, 38, kernel.handle => Handle, index => u32, len => usize, null() => *const c_void; i32) == 0
    }

    fn create(self, function: &str, kind: Kind, create: impl FnOnce(*mut i32) -> Handle) -> Result<Owned> {
        let mut code = 0;
        let handle = create(&mut code);
        check(function, code).map(|()| self.own(kind, handle))
    }

    pub fn create_kernel(self, program: Handle, name: &str) -> Result<Owned> {
        let name = CString::new(name).unwrap_or_default();
        self.create(
            "clCreateKernel",
            Kind::Kernel,
            |code| call!(self, 34, program => Handle, name.as_ptr() => *const c_char, code => *mut i32; Handle),
        )
    }

    pub fn create_program(self, context: Handle, source: &[u8]) -> Result<Owned> {
        let source = CString::new(source).unwrap_or_default();
        self.create("clCreateProgramWithSource", Kind::Program, |code| {
            call!(self, 26, context => Handle, 1 => u32, &source.as_ptr() => &*const c_char, null() => *const usize,
                code => *mut i32; Handle)
        })
    }

    pub fn compile(self, program: &Owned, device: Handle, options: &str, headers: &[(CString, Owned)]) -> Result<()> {
        let options = CString::new(options).unwrap_or_default();
        let (names, headers): (Vec<_>, Vec<_>) =
            headers.iter().map(|(name, header)| (name.as_ptr() as usize, header.handle)).unzip();
        let code = call!(self, 98, program.handle => Handle, 1 => u32, &device => &Handle,
            options.as_ptr() => *const c_char, headers.len() as u32 => u32, first(&headers) => *const Handle,
            first(&names) => *const usize, 0 => usize, 0 => usize; i32);
        check("clCompileProgram", code)
    }

    pub fn create_queue(self, context: Handle, device: Handle) -> Result<Owned> {
        self.create(
            "clCreateCommandQueue",
            Kind::Queue,
            |code| call!(self, 9, context => Handle, device => Handle, 0 => u64, code => *mut i32; Handle),
        )
    }

    pub fn create_buffer(self, context: Handle, len: usize) -> Result<Owned> {
        const READ_WRITE: u64 = 1;
        self.create("clCreateBuffer", Kind::Memory, |code| {
            call!(self, 14, context => Handle, READ_WRITE => u64, len => usize, 0 => usize, code => *mut i32; Handle)
        })
    }

    pub fn create_user_event(self, context: Handle) -> Result<Owned> {
        self.create(
            "clCreateUserEvent",
            Kind::Event,
            |code| call!(self, 84, context => Handle, code => *mut i32; Handle),
        )
    }

    pub fn complete(self, user_event: &Owned) {
        call!(self, 85, user_event.handle => Handle, 0 => i32; i32);
    }

    pub fn on_destruction(self, memory: Handle, callback: extern "C" fn(Handle, usize)) -> bool {
        call!(self, 83, memory => Handle, callback => extern "C" fn(Handle, usize), 0 => usize; i32) == 0
    }

    pub fn flush(self, queue: Handle) {
        call!(self, 46, queue => Handle; i32);
    }

    pub fn finish(self, queue: Handle) -> i32 {
        call!(self, 47, queue => Handle; i32)
    }

    /// Waits for the events to end, and gives the first error among them, or 0.
    pub fn wait(self, events: &[Handle]) -> i32 {
        const EXECUTION_STATUS: u32 = 0x11D3;
        if events.is_empty() {
            return 0;
        }
        let code = call!(self, 41, events.len() as u32 => u32, events.as_ptr() => *const Handle; i32);
        // A list that the driver rejects may hold handles that are no events.
        if [-30, -34, -58].contains(&code) {
            return code;
        }
        let mut statuses = events.iter().filter_map(|&event| self.get(Info::Event, event, EXECUTION_STATUS).ok());
        statuses.find(|&status: &i32| status < 0).unwrap_or(code)
    }

    pub fn read(self, queue: Handle, buffer: Handle, offset: usize, into: &mut [u8]) -> Result<()> {
        let code = call!(self, 48, queue => Handle, buffer => Handle, 1 => u32, offset => usize, into.len() => usize,
            into.as_mut_ptr() => *mut u8, 0 => u32, null() => *const Handle, null_mut() => *mut Handle; i32);
        check("clEnqueueReadBuffer", code)
    }

    /// Lets `work` see part of a buffer, which must not change meanwhile. `None` if it cannot be mapped.
    pub fn with_mapped<T>(
        self,
        queue: Handle,
        buffer: Handle,
        offset: usize,
        len: usize,
        work: impl FnOnce(&[u8]) -> T,
    ) -> Option<T> {
        const READ: u64 = 1;
        struct Mapping(Driver, Handle, Handle, *const u8);
        impl Drop for Mapping {
            fn drop(&mut self) {
                let Self(driver, queue, buffer, start) = *self;
                call!(driver, 58, queue => Handle, buffer => Handle, start => *const u8, 0 => u32,
                    null() => *const Handle, null_mut() => *mut Handle; i32);
                driver.finish(queue);
            }
        }
        let start = call!(self, 56, queue => Handle, buffer => Handle, 1 => u32, READ => u64, offset => usize,
            len => usize, 0 => u32, null() => *const Handle, null_mut() => *mut Handle, null_mut() => *mut i32; *const u8);
        let _mapping = (!start.is_null()).then(|| Mapping(self, queue, buffer, start))?;
        // SAFETY: that many bytes stay mapped until after the call.
        Some(work(unsafe { std::slice::from_raw_parts(start, len) }))
    }

    fn enqueue(self, function: &str, enqueue: impl FnOnce(*mut Handle) -> i32) -> Result<Owned> {
        let mut event = 0;
        check(function, enqueue(&mut event)).map(|()| self.own(Kind::Event, event))
    }

    pub fn copy(
        self,
        queue: Handle,
        from: Handle,
        offset: usize,
        len: usize,
        to: &Owned,
        after: &[Handle],
    ) -> Result<Owned> {
        self.enqueue("clEnqueueCopyBuffer", |event| {
            call!(self, 50, queue => Handle, from => Handle, to.handle => Handle, offset => usize, 0 => usize,
                len => usize, after.len() as u32 => u32, first(after) => *const Handle, event => *mut Handle; i32)
        })
    }

    pub fn copy_image(
        self,
        queue: Handle,
        from: Handle,
        extent: [usize; 3],
        to: &Owned,
        after: &[Handle],
    ) -> Result<Owned> {
        self.enqueue("clEnqueueCopyImageToBuffer", |event| {
            call!(self, 54, queue => Handle, from => Handle, to.handle => Handle, &[0; 3] => &[usize; 3],
                &extent => &[usize; 3], 0 => usize, after.len() as u32 => u32, first(after) => *const Handle,
                event => *mut Handle; i32)
        })
    }

    pub fn marker(self, queue: Handle, after: &[Handle]) -> Result<Owned> {
        self.enqueue("clEnqueueMarkerWithWaitList", |event| {
            call!(self, 105, queue => Handle, after.len() as u32 => u32, first(after) => *const Handle,
                event => *mut Handle; i32)
        })
    }
}
