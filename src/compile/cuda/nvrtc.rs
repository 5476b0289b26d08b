//! NVRTC, the compiler in a library, loaded by name.
#![allow(unsafe_code)]

use super::Version;
use super::request::{Output, Request};
use super::toolkit::Tool;
use crate::compile::places::LABEL;
use crate::compile::refusal::is_error;
use crate::compile::{Cause, Refusal};
use crate::os::matching;
use libloading::Library;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;
use std::sync::OnceLock;

const INVALID_OPTION: c_int = 5;
const COMPILATION_FAILED: c_int = 6;

/// NVRTC has no C library. These stand in for the headers of it that kernels include out of habit, and what they lack
/// sends a file to nvcc. The integer types are the toolkit's own where it has them, so that the two never clash.
const HEADERS: [(&[&CStr], &CStr); 3] = [
    (
        &[c"stdint.h", c"cstdint"],
        c"#pragma once
        typedef signed char int8_t; typedef short int16_t; typedef int int32_t; typedef long long int64_t;
        typedef unsigned char uint8_t; typedef unsigned short uint16_t; typedef unsigned uint32_t;
        typedef unsigned long long uint64_t; typedef int64_t intptr_t; typedef uint64_t uintptr_t;
        namespace std { using ::int8_t; using ::int16_t; using ::int32_t; using ::int64_t;
            using ::uint8_t; using ::uint16_t; using ::uint32_t; using ::uint64_t; }\n",
    ),
    (
        &[c"math.h", c"cmath", c"float.h", c"cfloat"],
        c"#ifndef INFINITY
        #define INFINITY __int_as_float(0x7f800000)
        #define NAN __int_as_float(0x7fffffff)
        #endif
        #ifndef FLT_MAX
        #define FLT_MAX 0x1.fffffep127f
        #define FLT_MIN 0x1p-126f
        #define FLT_EPSILON 0x1p-23f
        #define DBL_MAX 0x1.fffffffffffffp1023
        #define DBL_MIN 0x1p-1022
        #define DBL_EPSILON 0x1p-52
        #endif\n",
    ),
    (&[c"stdio.h", c"cstdio", c"stddef.h", c"cstddef", c"assert.h", c"cassert"], c"\n"),
];

/// How NVRTC says that it takes no host code.
const HOST_CODE: [&str; 3] = ["in JIT mode", "host functions are not allowed", "host variables are not allowed"];

type Handle = *mut c_void;
type Text = *const c_char;

fn broken(what: impl Into<String>) -> Refusal {
    Refusal::new(Cause::Compiler, what, "")
}

fn library(nvrtc: &Tool) -> Result<&'static Library, Refusal> {
    static LOADED: OnceLock<Result<Vec<Library>, String>> = OnceLock::new();
    let loaded = LOADED.get_or_init(|| {
        // NVRTC opens its built-ins by bare name, which finds them only if they are loaded already.
        let builtins = matching(&nvrtc.path.with_file_name(""), "libnvrtc-builtins.so.*").pop();
        // SAFETY: these are NVIDIA's libraries, whose initializers are made to run when they are loaded.
        let load = |path| unsafe { Library::new(path) }.map_err(|error| format!("cannot load NVRTC: {error}"));
        builtins.iter().chain([&nvrtc.path]).map(load).collect()
    });
    loaded.as_ref().map(|libraries| &libraries[libraries.len() - 1]).map_err(broken)
}

/// Calls a function of NVRTC by name, and evaluates to its code.
macro_rules! call {
    ($library:expr, $name:expr, $($argument:expr => $type:ty),*) => {{
        let function = $library.get::<unsafe extern "C" fn($($type),*) -> c_int>($name);
        function.map_err(|_| broken(format!("this NVRTC is too old to have {:?}", $name)))?($($argument),*)
    }};
}

fn succeeded(code: c_int) -> Result<(), Refusal> {
    if code == 0 { Ok(()) } else { Err(broken(format!("NVRTC fails with error {code}"))) }
}

fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).expect("no NUL is left")
}

/// The compiler's version, and the architectures that it knows.
fn describe(nvrtc: &Library) -> Result<(Version, Vec<u32>), Refusal> {
    let (mut major, mut minor, mut count) = (0, 0, 0);
    // SAFETY: each call has the types of nvrtc.h, and the list has the length that NVRTC gave for it.
    unsafe {
        succeeded(call!(nvrtc, "nvrtcVersion", &mut major => *mut u32, &mut minor => *mut u32))?;
        succeeded(call!(nvrtc, "nvrtcGetNumSupportedArchs", &mut count => *mut u32))?;
        let mut known = vec![0; count as usize];
        succeeded(call!(nvrtc, "nvrtcGetSupportedArchs", known.as_mut_ptr() => *mut u32))?;
        Ok((Version(major, minor), known))
    }
}

pub fn compile(tool: &Tool, request: &Request) -> Result<Output, Refusal> {
    let nvrtc = library(tool)?;
    let (version, known) = describe(nvrtc)?;
    let mut options = request.options("NVRTC", version, &known)?.words;
    let folders = request.kernel.include.iter().map(|folder| folder.path.clone()).chain(tool.header_folders());
    options.extend(folders.map(|folder| format!("--include-path={}", folder.display())));

    // NVRTC does not say which of the names that it is given is at fault, so the text uses each too.
    let epilogue = request.epilogue(|nth, [entry, _]| format!("typedef decltype({entry}) kerncase_entry_{nth};"));
    let program = Program::new(nvrtc, &(request.unit.text().into_owned() + &epilogue))?;
    let names: Vec<[CString; 2]> = request.addresses().map(|pair| pair.map(|name| c_string(&name))).collect();
    program.compile(&options, names.as_flattened())?;
    let mut symbols = Vec::new();
    for [entry, probe] in &names {
        symbols.push([program.symbol(entry)?, program.symbol(probe)?]);
    }
    let ptx = program.text(c"nvrtcGetPTXSize", c"nvrtcGetPTX")?;
    let cubin = program.fetch(c"nvrtcGetCUBINSize", c"nvrtcGetCUBIN")?;
    Ok(Output { ptx, cubin, named: request.named(symbols), headers: None, version })
}

struct Program {
    nvrtc: &'static Library,
    handle: Handle,
}

impl Program {
    fn new(nvrtc: &'static Library, text: &str) -> Result<Self, Refusal> {
        // Headers are first looked for beside the source, and no file of the current folder may win.
        let (text, label) = (c_string(text), c_string(&format!("/dev/null/{LABEL}")));
        let headers = HEADERS.iter().flat_map(|(names, text)| names.iter().map(|name| (name.as_ptr(), text.as_ptr())));
        let (header_names, header_texts): (Vec<_>, Vec<_>) = headers.unzip();
        let mut handle: Handle = ptr::null_mut();
        // SAFETY: the call has the types of nvrtc.h, and NVRTC copies the strings.
        succeeded(unsafe {
            call!(nvrtc, "nvrtcCreateProgram", &mut handle => *mut Handle, text.as_ptr() => Text, label.as_ptr() => Text,
                header_names.len() as c_int => c_int, header_texts.as_ptr() => *const Text,
                header_names.as_ptr() => *const Text)
        })?;
        Ok(Self { nvrtc, handle })
    }

    fn compile(&self, options: &[String], names: &[CString]) -> Result<(), Refusal> {
        let options: Vec<CString> = options.iter().map(|option| c_string(option)).collect();
        let options: Vec<Text> = options.iter().map(|option| option.as_ptr()).collect();
        // SAFETY: each call has the types of nvrtc.h, and every string outlives it.
        let code = unsafe {
            for name in names {
                succeeded(call!(self.nvrtc, "nvrtcAddNameExpression", self.handle => Handle, name.as_ptr() => Text))?;
            }
            call!(self.nvrtc, "nvrtcCompileProgram", self.handle => Handle, options.len() as c_int => c_int,
                options.as_ptr() => *const Text)
        };
        if code == 0 {
            return Ok(());
        }
        let log = self.text(c"nvrtcGetProgramLogSize", c"nvrtcGetProgramLog")?;
        let is_about_host = |line: &str| is_error(line) && HOST_CODE.iter().any(|words| line.contains(words));
        let cause = match code {
            COMPILATION_FAILED if log.lines().any(is_about_host) => Cause::Surroundings,
            COMPILATION_FAILED => Cause::of_errors(&log),
            INVALID_OPTION => Cause::Options,
            _ => Cause::Compiler,
        };
        Err(Refusal::new(cause, "the build with NVRTC failed", log))
    }

    /// The symbol of a name that the compilation was given.
    fn symbol(&self, name: &CStr) -> Result<String, Refusal> {
        let mut symbol = ptr::null();
        // SAFETY: the call has the types of nvrtc.h, and on success stores a C string that the program owns.
        unsafe {
            succeeded(call!(self.nvrtc, "nvrtcGetLoweredName", self.handle => Handle, name.as_ptr() => Text,
                &mut symbol => *mut Text))?;
            Ok(CStr::from_ptr(symbol).to_string_lossy().into_owned())
        }
    }

    /// The bytes that a pair of NVRTC's functions measure and copy out.
    fn fetch(&self, measure: &CStr, copy: &CStr) -> Result<Vec<u8>, Refusal> {
        let mut size = 0;
        // SAFETY: every such pair in nvrtc.h has these types, and the buffer has the size that the first gave.
        unsafe {
            succeeded(call!(self.nvrtc, measure, self.handle => Handle, &mut size => *mut usize))?;
            let mut bytes = vec![0u8; size];
            if size > 0 {
                succeeded(call!(self.nvrtc, copy, self.handle => Handle, bytes.as_mut_ptr() => *mut u8))?;
            }
            Ok(bytes)
        }
    }

    fn text(&self, measure: &CStr, copy: &CStr) -> Result<String, Refusal> {
        Ok(String::from_utf8_lossy(&self.fetch(measure, copy)?).replace('\0', ""))
    }

    fn destroy(&mut self) -> Result<(), Refusal> {
        // SAFETY: the call has the types of nvrtc.h, and the handle is not used again.
        succeeded(unsafe { call!(self.nvrtc, "nvrtcDestroyProgram", &mut self.handle => *mut Handle) })
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.destroy();
    }
}
