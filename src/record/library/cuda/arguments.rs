//! What a CUDA kernel can reach: through the pointers and handles among its arguments, and its module's variables.

use super::driver::{self, Handle};
use super::launch::Request;
use super::memory::{self, Memories, Source};
use super::textures;
use super::variables::{Declared, Initial};
use crate::os::c_slice;
use crate::recorder::{Result, skip};
use crate::sample::Draft;
use crate::shared::launch::{Argument, Layout, Passed, Reference, Target, Variable};
use std::ffi::CString;

const WORD: usize = size_of::<u64>();

/// Each argument's offset in the parameter block, and its bytes.
fn values(request: &Request, function: Handle) -> Result<Vec<(usize, Vec<u8>)>> {
    const INVALID_VALUE: u32 = 1;
    let mut values = Vec::new();
    loop {
        let (mut offset, mut len) = (0, 0);
        match driver::function_parameter(function, values.len(), &mut offset, &mut len) {
            Err(error) if error.code == INVALID_VALUE => return Ok(values),
            other => other?,
        }
        // SAFETY: the program passes a pointer to each of the kernel's arguments, or else all of them in one block.
        let bytes = unsafe {
            match c_slice(request.parameters, values.len() + 1).last() {
                Some(&value) => c_slice(value, len),
                None => packed(request.extra).get(offset..offset + len).unwrap_or_default(),
            }
        };
        if bytes.len() != len {
            return skip(format!("argument {} is missing", values.len()));
        }
        values.push((offset, bytes.to_vec()));
    }
}

/// # Safety
/// `extra` must be null, or the list of keys and values that `cuLaunchKernel` takes.
unsafe fn packed<'a>(mut extra: *const *const u8) -> &'a [u8] {
    const BUFFER_POINTER: usize = 1;
    const BUFFER_SIZE: usize = 2;
    let (mut start, mut len) = (std::ptr::null(), 0);
    // SAFETY: each key is followed by its value, and a null key ends the list.
    unsafe {
        while let Some(&key) = extra.as_ref().filter(|key| !key.is_null()) {
            match key as usize {
                BUFFER_POINTER => start = *extra.add(1),
                BUFFER_SIZE => len = (*extra.add(1)).cast::<usize>().as_ref().map_or(0, |&len| len),
                _ => {}
            }
            extra = extra.add(2);
        }
        c_slice(start, len)
    }
}

pub fn describe(request: &Request, function: Handle, memories: &mut Memories, draft: &mut Draft) -> Result<()> {
    for (offset, bytes) in values(request, function)? {
        let mut references = Vec::new();
        for at in (0..bytes.len().saturating_sub(WORD - 1)).filter(|at| (offset + at) % WORD == 0) {
            let word = u64::from_ne_bytes(*bytes[at..].first_chunk().expect("a word fits"));
            // A pointer may lie just past the end of its array.
            let target = match [word, word.wrapping_sub(1)].into_iter().find_map(memory::allocation) {
                Some(range) => {
                    let offset = word - range.start;
                    Some(Target::Pointer {
                        memory: memories.add(Source::Allocation(range), Layout::Bytes, draft),
                        offset,
                    })
                }
                None => textures::target(request.context_id, word, memories, draft)?,
            };
            references.extend(target.map(|target| Reference { at: at as u32, target }));
        }
        let passed = Passed::Value { bytes, references };
        draft.launch.arguments.push(Argument { name: String::new(), type_name: String::new(), passed });
    }
    Ok(())
}

/// Where a module's variables are looked up.
pub struct Home {
    pub context_id: u32,
    pub module: Handle,
    pub library: Option<Handle>,
}

/// Adds a variable to the draft. The device must be idle.
pub fn describe_variable(home: &Home, declared: Declared, memories: &mut Memories, draft: &mut Draft) -> Result<()> {
    /// A larger variable is always stored, which spares reading it twice.
    const MOST_COMPARED: usize = 1 << 20;
    let Declared { name, initial } = declared;
    let symbol = CString::new(name.as_str()).unwrap_or_default();
    let (mut address, mut len) = (0, 0);
    let managed =
        home.library.map(|library| driver::managed_variable(&mut address, &mut len, library, symbol.as_ptr()));
    if managed != Some(Ok(())) && driver::module_variable(&mut address, &mut len, home.module, symbol.as_ptr()).is_err()
    {
        // The driver's compiler drops variables that nothing uses.
        return Ok(());
    }
    let mut bytes = vec![0; len.min(MOST_COMPARED)];
    driver::copy(bytes.as_mut_ptr(), address, bytes.len())?;
    let pristine = match initial {
        Initial::Address => return skip(format!("the variable {name} of its module holds a pointer")),
        Initial::Zeros => len <= MOST_COMPARED && bytes.iter().all(|&byte| byte == 0),
        Initial::Bytes(initial) => len <= MOST_COMPARED && bytes == initial,
        Initial::Unknown => false,
    };
    let handle = bytes.try_into().ok().map(u64::from_ne_bytes).filter(|_| !pristine);
    let object = handle.map(|handle| textures::target(home.context_id, handle, memories, draft)).transpose()?.flatten();
    let target = object.unwrap_or_else(|| {
        let memory = memories.add(Source::Variable(address..address + len as u64), Layout::Bytes, draft);
        Target::Pointer { memory, offset: 0 }
    });
    draft.launch.variables.push(Variable { name, target, pristine });
    Ok(())
}
