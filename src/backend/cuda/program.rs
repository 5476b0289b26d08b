//! Compiles CUDA source through the cache, loads modules, and finds their functions and variables.

use super::driver::{self, DriverResult};
use super::toolkit::{MISSING, TOOLKIT, Toolkit};
use super::{nvrtc, signature};
use crate::backend::signature::no_such_entry;
use crate::backend::source::{Source, relabel};
use crate::backend::{Entry, Parameter};
use crate::cache;
use crate::manifest::case::Kernel;
use crate::manifest::{Case, Need};
use crate::outcome::{Failure, Reason, Stop};
use crate::source::Language;
use cust::sys::{self, CUdeviceptr, CUfunction, CUfunction_attribute, CUjit_option, CUmodule};
use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr;
use std::rc::Rc;

/// For each entry that the compiler knew, its symbol and that of its signature's probe.
type Symbols = HashMap<String, (String, String)>;

/// All that decides a module's bytes.
pub struct Recipe<'a> {
    pub key: u128,
    kernel: &'a Kernel,
    source: Source,
    /// Absent for a module that is compiled already.
    toolkit: Option<&'static Toolkit>,
    target: String,
}

/// Compiles into the cache without loading.
pub fn compile(case: &Case, architecture: u32, run: u64) -> Result<(), Stop> {
    Recipe::new(case, architecture, run)?.module().map(drop)
}

impl<'a> Recipe<'a> {
    pub fn new(case: &'a Case, architecture: u32, run: u64) -> Result<Self, Stop> {
        let kernel = &case.kernel;
        let source = Source::read(kernel)?;
        let toolkit =
            (kernel.language == Language::CudaCpp).then(|| TOOLKIT.as_ref().ok_or(Stop::Skip(MISSING.into())));
        let toolkit = toolkit.transpose()?;
        let specific = case.requires.iter().any(|it| matches!(it.need, Need::Architecture { specific: true, .. }));
        let target = format!("--gpu-architecture=sm_{architecture}{}", if specific { "a" } else { "" });
        let key = source.key(toolkit.map(|toolkit| (toolkit, &target, &kernel.entries)), run);
        Ok(Self { key, kernel, source, toolkit, target })
    }

    fn module(&self) -> Result<(Symbols, Vec<u8>), Stop> {
        let Some(toolkit) = self.toolkit else { return Ok((Symbols::new(), self.source.bytes.clone())) };
        if let Some(cached) = cache::PROGRAMS.load(self.key) {
            return Ok(cached);
        }
        // Another process may be compiling it now. Keys share a few locks, so that lock files do not pile up.
        let _turn = cache::lock(&format!("compile-{:03x}", self.key & 0xfff));
        if let Some(cached) = cache::PROGRAMS.load(self.key) {
            return Ok(cached);
        }
        let (symbols, module) = self.compile(toolkit).map_err(|error| match error {
            nvrtc::Error::Rejected(log) => {
                Failure::new(Reason::Build, format!("the build failed:\n{}", relabel(&log, self.kernel))).into()
            }
            nvrtc::Error::BadOptions(log) => Stop::NotCompiled(Failure::new(Reason::Build, log)),
            nvrtc::Error::Broken(message) => Stop::Error(message),
        })?;
        cache::PROGRAMS.store(self.key, &symbols, &module);
        Ok((symbols, module))
    }

    fn compile(&self, toolkit: &Toolkit) -> Result<(Symbols, Vec<u8>), nvrtc::Error> {
        let split =
            |option: &String| shlex::split(option).filter(|_| option.contains(" -")).unwrap_or(vec![option.clone()]);
        let mut options: Vec<String> = self.kernel.options.iter().flat_map(split).collect();
        let has = |flags: &[&str]| options.iter().any(|option| flags.iter().any(|flag| option.starts_with(flag)));
        let target = (!has(&["-arch", "--gpu-architecture"])).then(|| self.target.clone());
        let lines =
            (!has(&["-G", "--device-debug", "-lineinfo", "--generate-line-info"])).then(|| "-lineinfo".to_owned());
        options.extend(target.into_iter().chain(lines));
        options.extend(
            self.kernel.include.iter().chain(&toolkit.include).map(|it| format!("--include-path={}", it.display())),
        );

        let text = self.source.text();
        let attempt = |entries: &[&String]| {
            let names: Vec<String> =
                entries.iter().flat_map(|&it| [format!("&{it}"), signature::probe_of(it)]).collect();
            let text = if entries.is_empty() { text.to_string() } else { format!("{text}{}", signature::PROBE) };
            let nvrtc::Output { module, symbols } = nvrtc::compile(toolkit, &text, &options, &names)?;
            let pairs = symbols.chunks(2).map(|pair| (pair[0].clone(), pair[1].clone()));
            Ok((entries.iter().map(|&entry| entry.clone()).zip(pairs).collect(), module))
        };
        let entries: Vec<&String> = self.kernel.entries.iter().collect();
        match attempt(&entries) {
            // The compiler's word for the expressions that name the entries.
            Err(nvrtc::Error::Rejected(log))
                if log.lines().filter(|line| line.contains("error:")).all(|line| line.contains("__nv_name_map")) =>
            {
                // An entry is no C++ name of one kernel. It may still be a symbol, or else is reported when it is looked up.
                let known: Vec<&String> =
                    entries.iter().copied().filter(|&it| entries.len() > 1 && attempt(&[it]).is_ok()).collect();
                attempt(&known)
            }
            Err(nvrtc::Error::Rejected(log)) => Err(attempt(&[]).err().unwrap_or(nvrtc::Error::Rejected(log))),
            done => done,
        }
    }
}

struct Module(CUmodule);

impl Module {
    /// `image` ends in a NUL, as PTX must.
    fn load(image: &[u8]) -> Result<Self, Stop> {
        let (mut module, mut log) = (ptr::null_mut(), [0u8; 4096]);
        let mut options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), log.len() as *mut c_void];
        // SAFETY: the log has the stated size. The driver trusts the image; a bad one can only crash this worker.
        let loaded = unsafe {
            sys::cuModuleLoadDataEx(&mut module, image.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr())
        };
        loaded.or_fail("load the module").map(|()| Self(module)).map_err(|stop| {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            Failure::new(Reason::Build, format!("{stop}\n{log}").trim_end()).into()
        })
    }

    fn function(&self, symbol: &str) -> Option<CUfunction> {
        let (mut function, symbol) = (ptr::null_mut(), CString::new(symbol).ok()?);
        // SAFETY: the module is loaded, and the name is a C string.
        unsafe { sys::cuModuleGetFunction(&mut function, self.0, symbol.as_ptr()) }.value().map(|()| function)
    }

    /// Empty on a driver older than CUDA 12.4.
    fn symbols(&self) -> Vec<String> {
        let mut count = 0u32;
        // SAFETY: each call stores no more than it is given room for, and a name is a C string that the module owns.
        unsafe {
            driver::cuModuleGetFunctionCount(&raw mut count as usize, self.0 as usize);
            let mut functions = vec![0usize; count as usize];
            driver::cuModuleEnumerateFunctions(functions.as_mut_ptr() as usize, count as usize, self.0 as usize);
            let name = |function| {
                let mut name: *const c_char = ptr::null();
                driver::cuFuncGetName(&raw mut name as usize, function).value()?;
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

pub struct Built {
    module: Module,
    image: Vec<u8>,
    symbols: Symbols,
    is_ptx: bool,
    functions: HashMap<String, (CUfunction, Rc<Entry>)>,
    has_state: bool,
    has_run: bool,
}

impl Built {
    pub fn new(recipe: Recipe) -> Result<Self, Stop> {
        let (symbols, mut image) = recipe.module()?;
        let is_ptx = recipe.kernel.language == Language::Ptx;
        if is_ptx && image.starts_with("\u{feff}".as_bytes()) {
            image.drain(..3);
        }
        image.push(0);
        // A cubin keeps variables in these sections. So does the math library its tables, hence the test of the source.
        let holds = |section: &[u8]| image.windows(section.len()).any(|window| window == section);
        let is_plain_cubin = || image.starts_with(b"\x7fELF") && !holds(b".nv.global") && !holds(b".nv.constant3");
        let (module, has_state) = (Module::load(&image)?, recipe.source.has_state && !is_plain_cubin());
        Ok(Self { module, image, symbols, is_ptx, functions: HashMap::new(), has_state, has_run: false })
    }

    /// A module's variables would carry one run's results into the next.
    pub fn reset_variables(&mut self) -> Result<(), Stop> {
        if std::mem::replace(&mut self.has_run, true) && self.has_state {
            self.functions.clear();
            self.module = Module::load(&self.image)?;
        }
        Ok(())
    }

    /// The address and size of a module variable.
    pub fn variable(&self, name: &str) -> Result<(CUdeviceptr, usize), Stop> {
        // One in a namespace has a mangled name.
        let mangled =
            format!("_ZN{}E", name.split("::").map(|part| format!("{}{part}", part.len())).collect::<String>());
        let symbol = CString::new(if name.contains("::") { &mangled } else { name }).unwrap_or_default();
        let (mut address, mut size) = (0, 0);
        // SAFETY: the module is loaded, and the name is a C string.
        let found = unsafe { sys::cuModuleGetGlobal_v2(&mut address, &mut size, self.module.0, symbol.as_ptr()) };
        let missing = || Failure::new(Reason::Signature, format!("the module has no variable `{name}`")).into();
        found.value().map(|()| (address, size)).ok_or_else(missing)
    }

    /// The function that a symbol or a C++ name means, and its symbol.
    fn find(&self, name: &str) -> Result<(CUfunction, String), Stop> {
        let symbol = self.symbols.get(name).map_or(name, |(symbol, _)| symbol);
        if let Some(function) = self.module.function(symbol) {
            return Ok((function, symbol.to_owned()));
        }
        let mut symbols = self.module.symbols();
        symbols.retain(|symbol| !symbol.contains("kerncase_signature"));
        let names: Vec<String> =
            symbols.iter().map(|it| signature::demangle(it).map_or(it.clone(), |(name, _)| name)).collect();
        let same = symbols.iter().zip(&names).filter(|(_, known)| known.replace(' ', "") == name.replace(' ', ""));
        match same.map(|(symbol, _)| symbol.as_str()).collect::<Vec<_>>()[..] {
            [symbol] => {
                self.module.function(symbol).map(|it| (it, symbol.to_owned())).ok_or_else(|| no_such_entry(name, []))
            }
            [] => Err(no_such_entry(name, names.iter().map(String::as_str))),
            ref several => {
                Err(Failure::new(Reason::Signature, format!("`{name}` is overloaded; name one of {several:?}")).into())
            }
        }
    }

    pub fn function(&mut self, name: &str) -> Result<(CUfunction, Rc<Entry>), Stop> {
        if let Some(known) = self.functions.get(name) {
            return Ok(known.clone());
        }
        let (function, symbol) = self.find(name)?;
        let types = signature::of_symbol(self.symbols.get(name).map_or(&symbol, |(_, probe)| probe));
        let types =
            types.or_else(|| signature::of_ptx(&String::from_utf8_lossy(self.is_ptx.then_some(&self.image)?), &symbol));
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
            required_group: None,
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
        match unsafe {
            driver::cuFuncGetParamInfo(function as usize, sizes.len(), &raw mut offset as usize, &raw mut size as usize)
        } {
            0 => sizes.push(size),
            INVALID_VALUE => return Some(sizes),
            _ => return None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::Api;
    use crate::manifest::Document;
    use crate::runner::{Plan, Selection};

    /// Each entry's parameter types, or why it does not build. NVRTC needs no GPU.
    fn compiled(path: &str) -> Vec<(String, Result<Vec<String>, String>)> {
        let mut plan =
            Plan::load(&Selection { paths: vec![path.into()], api: Some(Api::Cuda), ..Selection::default() }, &|_| {})
                .unwrap();
        plan.cases.dedup_by_key(|case| case.file.path.clone());
        let compile = |planned: &crate::runner::Planned| {
            let case = Document::parse(planned.file.clone()).unwrap().resolve(planned.index, Api::Cuda, None).unwrap();
            let types = match Recipe::new(&case, 90, 0).unwrap().module() {
                Ok((symbols, _)) => Ok(symbols
                    .values()
                    .flat_map(|(_, probe)| signature::of_symbol(probe).unwrap())
                    .map(|it| it.type_name)
                    .collect()),
                Err(stop) => Err(format!("{stop:?}")),
            };
            (planned.file.name.clone(), types)
        };
        plan.cases.iter().map(compile).collect()
    }

    #[test]
    fn every_shipped_kernel_compiles_and_tells_its_types() {
        for (name, types) in compiled("cases") {
            assert!(types.as_ref().is_ok_and(|types| !types.is_empty()), "{name}: {types:?}");
        }
    }

    #[test]
    fn typedefs_are_resolved_and_only_a_faulty_source_fails_to_build() {
        for (name, types) in compiled("tests/verdicts/cuda") {
            match name.as_str() {
                "int-for-float" => assert_eq!(types.unwrap(), ["int*", "float"]),
                "unknown-entry" => assert_eq!(types.unwrap(), [""; 0]),
                "build-error" => assert!(types.unwrap_err().contains("build-error.toml:9")),
                _ => assert!(types.is_ok(), "{name}: {types:?}"),
            }
        }
    }
}
