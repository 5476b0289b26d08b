//! NVRTC, which cust does not wrap, loaded by name. It needs no GPU.

use super::toolkit::{self, Toolkit};
use libloading::Library;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;
use std::sync::OnceLock;

const INVALID_OPTION: c_int = 5;
const COMPILATION_FAILED: c_int = 6;

/// NVRTC has no C library. These are the headers of it that kernels include out of habit.
const HEADERS: [(&[&CStr], &CStr); 3] = [
    (
        &[c"stdint.h", c"cstdint"],
        c"#pragma once
        typedef signed char int8_t; typedef short int16_t; typedef int int32_t; typedef long long int64_t;
        typedef unsigned char uint8_t; typedef unsigned short uint16_t; typedef unsigned uint32_t;
        typedef unsigned long long uint64_t; typedef long intptr_t; typedef unsigned long uintptr_t;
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

type Handle = *mut c_void;

pub enum Error {
    /// The source is at fault. It holds the log.
    Rejected(String),
    BadOptions(String),
    /// The compiler cannot be loaded, or fails for a reason of its own.
    Broken(String),
}

pub struct Output {
    /// A cubin, or PTX if the options ask for a virtual architecture.
    pub module: Vec<u8>,
    /// The symbol of each name expression.
    pub symbols: Vec<String>,
}

fn library(toolkit: &Toolkit) -> Result<&'static Library, Error> {
    static LOADED: OnceLock<Result<Vec<Library>, String>> = OnceLock::new();
    let loaded = LOADED.get_or_init(|| {
        // NVRTC opens its built-ins by bare name, which finds them only if they are loaded already.
        let builtins =
            toolkit.nvrtc.parent().and_then(|folder| toolkit::matching(folder, "libnvrtc-builtins.so.*").pop());
        // SAFETY: these are NVIDIA's libraries, whose initializers are made to run when they are loaded.
        let load = |path| unsafe { Library::new(path) }.map_err(|error| format!("cannot load NVRTC: {error}"));
        builtins.iter().chain([&toolkit.nvrtc]).map(load).collect()
    });
    loaded.as_ref().map(|libraries| &libraries[libraries.len() - 1]).map_err(|message| Error::Broken(message.clone()))
}

/// Calls a function of NVRTC by name, and evaluates to its code.
macro_rules! call {
    ($library:expr, $name:literal, $($argument:expr => $type:ty),*) => {{
        let function = $library.get::<unsafe extern "C" fn($($type),*) -> c_int>($name);
        function.map_err(|_| Error::Broken(format!("this NVRTC is too old to have {}", $name)))?($($argument),*)
    }};
}

fn succeeded(code: c_int) -> Result<(), Error> {
    if code == 0 { Ok(()) } else { Err(Error::Broken(format!("NVRTC fails with error {code}"))) }
}

pub fn compile(toolkit: &Toolkit, text: &str, options: &[String], names: &[String]) -> Result<Output, Error> {
    let nvrtc = library(toolkit)?;
    let c_string = |text: &str| CString::new(text.replace('\0', " ")).expect("no NUL is left");
    let (text, label) = (c_string(text), c_string(crate::backend::source::LABEL));
    let [options, names] = [options, names].map(|list| list.iter().map(|text| c_string(text)).collect::<Vec<_>>());
    let headers = HEADERS.iter().flat_map(|(names, text)| names.iter().map(|name| (name.as_ptr(), text.as_ptr())));
    let (header_names, header_texts): (Vec<_>, Vec<_>) = headers.unzip();
    let mut program: Handle = ptr::null_mut();
    type Text = *const c_char;
    // SAFETY: each call has the types of nvrtc.h, every string outlives it, and the program is destroyed once.
    unsafe {
        succeeded(
            call!(nvrtc, "nvrtcCreateProgram", &mut program => *mut Handle, text.as_ptr() => Text, label.as_ptr() => Text,
            header_names.len() as c_int => c_int, header_texts.as_ptr() => *const Text, header_names.as_ptr() => *const Text),
        )?;
        let output = run(nvrtc, program, &options, &names);
        call!(nvrtc, "nvrtcDestroyProgram", &mut program => *mut Handle);
        output
    }
}

/// # Safety
/// `program` must be a live program of `nvrtc` that has not been compiled.
unsafe fn run(nvrtc: &Library, program: Handle, options: &[CString], names: &[CString]) -> Result<Output, Error> {
    /// Evaluates to the bytes that a pair of functions measure and fetch.
    macro_rules! fetch {
        ($size:literal, $get:literal) => {{
            let mut size = 0;
            succeeded(call!(nvrtc, $size, program => Handle, &mut size => *mut usize))?;
            let mut bytes = vec![0u8; size];
            if size > 0 {
                succeeded(call!(nvrtc, $get, program => Handle, bytes.as_mut_ptr() => *mut u8))?;
            }
            bytes
        }};
    }
    let options: Vec<*const c_char> = options.iter().map(|option| option.as_ptr()).collect();
    // SAFETY: each call has the types of nvrtc.h, and each buffer the size that NVRTC gave for it.
    unsafe {
        for name in names {
            succeeded(call!(nvrtc, "nvrtcAddNameExpression", program => Handle, name.as_ptr() => *const c_char))?;
        }
        let count = options.len() as c_int;
        let code = call!(nvrtc, "nvrtcCompileProgram", program => Handle, count => c_int, options.as_ptr() => *const *const c_char);
        if code != 0 {
            let log =
                String::from_utf8_lossy(&fetch!("nvrtcGetProgramLogSize", "nvrtcGetProgramLog")).replace('\0', "");
            return Err(match code {
                COMPILATION_FAILED => Error::Rejected(log),
                INVALID_OPTION => Error::BadOptions(log),
                _ => Error::Broken(format!("NVRTC fails with error {code}: {log}")),
            });
        }
        let mut module = fetch!("nvrtcGetCUBINSize", "nvrtcGetCUBIN");
        if module.is_empty() {
            module = fetch!("nvrtcGetPTXSize", "nvrtcGetPTX");
        }
        let mut symbols = Vec::new();
        for name in names {
            let mut symbol = ptr::null();
            succeeded(
                call!(nvrtc, "nvrtcGetLoweredName", program => Handle, name.as_ptr() => *const c_char, &mut symbol => *mut *const c_char),
            )?;
            symbols.push(CStr::from_ptr(symbol).to_string_lossy().into_owned());
        }
        Ok(Output { module, symbols })
    }
}
