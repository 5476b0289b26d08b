//! What is known of the program's objects. No driver function is called under these locks, since drivers call back.

use super::driver::{Driver, Handle, Kind, Owned};
use super::program::{Build, Program, builds_of};
use crate::select::KernelId;
use crate::sync::{Map, Set, lock, map, set};
use std::sync::{Arc, Mutex};

/// Objects with the number of references that the program holds to each.
pub struct Counted<T>(Map<Handle, (usize, T)>);

impl<T> Counted<T> {
    pub const fn new() -> Self {
        Self(map())
    }

    pub fn insert(&mut self, handle: Handle, object: T) {
        if handle != 0 {
            self.0.insert(handle, (1, object));
        }
    }

    pub fn get(&mut self, handle: Handle) -> Option<&mut T> {
        self.0.get_mut(&handle).map(|(_, object)| object)
    }

    pub fn retain(&mut self, handle: Handle) {
        self.0.entry(handle).and_modify(|(references, _)| *references += 1);
    }

    /// Gives the object back if that was its last reference.
    pub fn release(&mut self, handle: Handle) -> Option<T> {
        let (references, _) = self.0.get_mut(&handle)?;
        *references -= 1;
        if *references == 0 { self.0.remove(&handle).map(|(_, object)| object) } else { None }
    }
}

/// What an argument was last set to.
#[derive(Clone, Default)]
pub enum Setting {
    #[default]
    Unset,
    Value(Vec<u8>),
    /// A size with no value: local memory, or a null buffer.
    Size(usize),
    SharedPointer,
}

#[derive(Clone, Default)]
pub struct Kernel {
    pub program: Handle,
    /// Intel's runtime forgets a program's handle once the program has released it, although its kernels live on.
    _hold: Option<Arc<Owned>>,
    pub builds: Vec<Arc<Build>>,
    pub arguments: Vec<Setting>,
    /// It was told of shared virtual memory that it reaches through other memory.
    pub follows_pointers: bool,
    /// Known from its first launch on.
    pub id: Option<KernelId>,
}

pub static PROGRAMS: Mutex<Counted<Program>> = Mutex::new(Counted::new());
pub static KERNELS: Mutex<Counted<Kernel>> = Mutex::new(Counted::new());
pub static SAMPLERS: Mutex<Counted<()>> = Mutex::new(Counted::new());
pub static MEMORIES: Mutex<Set<Handle>> = Mutex::new(set());

pub fn add_memory(driver: Driver, memory: Handle) {
    extern "C" fn forget(memory: Handle, _: usize) {
        lock(&MEMORIES).remove(&memory);
    }
    if memory != 0 && driver.on_destruction(memory, forget) {
        lock(&MEMORIES).insert(memory);
    }
}

pub fn add_kernel(driver: Driver, handle: Handle, program: Handle) {
    let _hold = (handle != 0).then(|| driver.retain(Kind::Program, program).into());
    let builds = builds_of(program);
    insert_kernel(handle, Kernel { program, _hold, builds, ..Kernel::default() });
}

pub fn clone_kernel(handle: Handle, original: Handle) {
    let kernel = lock(&KERNELS).get(original).cloned();
    kernel.into_iter().for_each(|kernel| insert_kernel(handle, kernel));
}

fn insert_kernel(handle: Handle, kernel: Kernel) {
    if handle != 0 {
        // A kernel keeps its program alive, and the program may be fetched from it again.
        lock(&PROGRAMS).retain(kernel.program);
        lock(&KERNELS).insert(handle, kernel);
    }
}

pub fn release_kernel(handle: Handle) {
    let gone = lock(&KERNELS).release(handle);
    gone.into_iter().for_each(|kernel| drop(lock(&PROGRAMS).release(kernel.program)));
}

pub fn set_argument(kernel: Handle, index: u32, change: impl FnOnce(&mut Setting)) {
    if let Some(Kernel { arguments, .. }) = lock(&KERNELS).get(kernel) {
        let index = index as usize;
        arguments.resize(arguments.len().max(index + 1), Setting::Unset);
        change(&mut arguments[index]);
    }
}

impl Setting {
    /// Reuses the last value's room, since arguments are set before every launch.
    pub fn set_value(&mut self, value: &[u8]) {
        match self {
            Self::Value(bytes) => value.clone_into(bytes),
            _ => *self = Self::Value(value.to_vec()),
        }
    }
}
