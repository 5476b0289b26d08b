//! Loads modules into the driver, and finds their functions and variables.

use super::driver::DriverResult;
use super::symbols;
use crate::backend::{Entry, Parameter};
use crate::compile::cuda::{self, Interface, Version};
use crate::compile::{Cause, Refusal};
use crate::outcome::{Failure, Reason, Stop};
use cust::sys::{self, CUdeviceptr, CUfunction, CUfunction_attribute, CUjit_option, CUmodule};
use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr;
use std::rc::Rc;

const UNSUPPORTED_PTX_VERSION: i32 = 222;

struct Module(CUmodule);

impl Module {
    /// `image` ends in a NUL, as PTX must.
    fn load(image: &[u8], compiled_by: Option<Version>) -> Result<Self, Stop> {
        let (mut module, mut log) = (ptr::null_mut(), [0u8; 4096]);
        let mut options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), log.len() as *mut c_void];
        // SAFETY: the log has the stated size. The driver trusts the image; a bad one can only crash this worker.
        let loaded = unsafe {
            sys::cuModuleLoadDataEx(&mut module, image.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr())
        };
        loaded.or_fail("load the module").map(|()| Self(module)).map_err(|stop| {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            refusal_to_load(&stop, &log, compiled_by).into()
        })
    }

    fn function(&self, symbol: &str) -> Result<CUfunction, Stop> {
        let (mut function, symbol) = (ptr::null_mut(), CString::new(symbol).unwrap_or_default());
        // SAFETY: the module is loaded, and the name is a C string.
        unsafe { sys::cuModuleGetFunction(&mut function, self.0, symbol.as_ptr()) }
            .or_fail("load the kernel")
            .map(|()| function)
    }

    /// Empty on a driver older than CUDA 12.4.
    fn symbols(&self) -> Vec<String> {
        let mut count = 0u32;
        // SAFETY: each call stores no more than it is given room for, and a name is a C string that the module owns.
        unsafe {
            symbols::cuModuleGetFunctionCount(&mut count, self.0);
            let mut functions = vec![ptr::null_mut(); count as usize];
            symbols::cuModuleEnumerateFunctions(functions.as_mut_ptr(), count, self.0);
            let name = |function| {
                let mut name: *const c_char = ptr::null();
                symbols::cuFuncGetName(&mut name, function).value()?;
                Some(CStr::from_ptr(name).to_string_lossy().into_owned())
            };
            functions.into_iter().filter_map(name).collect()
        }
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: it is loaded, and no launch of it is under way.
        unsafe { sys::cuModuleUnload(self.0) };
    }
}

/// A driver cannot read what a later major version of CUDA has compiled, nor any later PTX.
fn refusal_to_load(error: &Stop, log: &str, compiled_by: Option<Version>) -> Refusal {
    let driver = cust::CudaApiVersion::get().map_or(Version(0, 0), |it| Version(it.major() as u32, it.minor() as u32));
    let made_by = match compiled_by {
        Some(compiler) if compiler > driver => format!("the compiler ({compiler})"),
        None if super::driver::last_code() == UNSUPPORTED_PTX_VERSION => "the module's compiler".to_owned(),
        _ => return Refusal::new(Cause::Source, error.to_string(), log),
    };
    let advice = format!("Update the driver, or use a compiler of {driver}: {}", cuda::install_line_for(driver));
    let headline = format!("{made_by} is newer than the driver ({driver}), so it {error}");
    Refusal { advice: Some(advice), ..Refusal::new(Cause::Compiler, headline, log) }
}

pub struct Built {
    pub interface: Interface,
    module: Module,
    /// Kept where the module has variables, which only loading it again resets.
    image: Option<Vec<u8>>,
    functions: HashMap<String, (CUfunction, Rc<Entry>)>,
    has_run: bool,
}

impl Built {
    pub fn load(compiled: cuda::Module) -> Result<Self, Stop> {
        let cuda::Module { binary, ptx, mut interface, compiled_by } = compiled;
        let is_opaque = interface.kernels().is_empty();
        let has_variables = if is_opaque { may_have_variables(&binary) } else { interface.has_variables() };
        let mut image = if binary.is_empty() { ptx.into_bytes() } else { binary };
        image.push(0);
        let module = Module::load(&image, compiled_by)?;
        if is_opaque {
            interface = Interface::of_symbols(&module.symbols());
        }
        Ok(Self { interface, module, image: has_variables.then_some(image), functions: HashMap::new(), has_run: false })
    }

    /// A module's variables would carry one run's results into the next.
    pub fn reset_variables(&mut self) -> Result<(), Stop> {
        if std::mem::replace(&mut self.has_run, true)
            && let Some(image) = &self.image
        {
            self.functions.clear();
            self.module = Module::load(image, None)?;
        }
        Ok(())
    }

    /// The address and size of a module variable.
    pub fn variable(&self, name: &str) -> Result<(CUdeviceptr, usize), Stop> {
        let listed = self.interface.variable(name);
        // No driver lists the variables of a binary module, so the symbol of one in a namespace is worked out.
        let parts: String = name.split("::").map(|part| format!("{}{part}", part.len())).collect();
        let guessed = if name.contains("::") { format!("_ZN{parts}E") } else { name.to_owned() };
        let symbol = CString::new(listed.as_deref().unwrap_or(&guessed)).unwrap_or_default();
        let (mut address, mut size) = (0, 0);
        // SAFETY: the module is loaded, and the name is a C string.
        let found = unsafe { sys::cuModuleGetGlobal_v2(&mut address, &mut size, self.module.0, symbol.as_ptr()) };
        if found.value().is_some() {
            return Ok((address, size));
        }
        listed?;
        Err(Failure::new(Reason::Signature, format!("the compiler has removed the unused variable `{name}`")).into())
    }

    pub fn function(&mut self, name: &str) -> Result<(CUfunction, Rc<Entry>), Stop> {
        if let Some(known) = self.functions.get(name) {
            return Ok(known.clone());
        }
        let required_group = self.interface.kernel(name).ok().and_then(|kernel| kernel.required_block);
        let (function, types) = match self.interface.kernel(name) {
            Ok(kernel) => (self.module.function(&kernel.symbol)?, kernel.parameters.clone()),
            // A driver older than CUDA 12.4 lists no kernels, but still finds one by its symbol.
            Err(failure) => (self.module.function(name).map_err(|_| failure)?, None),
        };
        let parameters = match parameter_sizes(function) {
            Some(sizes) => {
                let types =
                    types.filter(|types| types.len() == sizes.len()).unwrap_or(vec![Parameter::default(); sizes.len()]);
                Some(types.into_iter().zip(sizes).map(|(it, size)| Parameter { size: Some(size), ..it }).collect())
            }
            None => types,
        };
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: it stores one integer.
            unsafe { sys::cuFuncGetAttribute(&mut value, attribute, function) }
                .or_fail("ask about the kernel")
                .map(|()| value as usize)
        };
        let entry = Entry {
            parameters,
            max_group: attribute(CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            required_group,
            local_bytes: attribute(CUfunction_attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?,
        };
        Ok(self.functions.entry(name.to_owned()).or_insert((function, Rc::new(entry))).clone())
    }
}

/// Absent on a driver older than CUDA 12.4.
fn parameter_sizes(function: CUfunction) -> Option<Vec<usize>> {
    const INVALID_VALUE: i32 = 1;
    let mut sizes = Vec::new();
    loop {
        let (mut offset, mut size) = (0usize, 0usize);
        // SAFETY: it stores two sizes.
        match unsafe { symbols::cuFuncGetParamInfo(function, sizes.len(), &mut offset, &mut size) } {
            0 => sizes.push(size),
            INVALID_VALUE => return Some(sizes),
            _ => return None,
        }
    }
}

/// A cubin keeps variables in these sections, and a fatbin may hide anything.
fn may_have_variables(binary: &[u8]) -> bool {
    let holds = |section: &[u8]| memchr::memmem::find(binary, section).is_some();
    !binary.starts_with(b"\x7fELF") || holds(b".nv.global") || holds(b".nv.constant3")
}
