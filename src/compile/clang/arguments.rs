//! clang's command line: the language as the real device has it, and those of the kernel's options that shape the code.

use crate::manifest::case::Kernel;
use crate::source::options::{self, CompilerOption};

/// What a source can tell of its real device while it is compiled.
pub struct Target<'a> {
    /// Extensions, and features and versions of OpenCL C, as the device lists them.
    pub features: &'a [String],
    /// Ten times the version of OpenCL, and of the OpenCL C that is compiled if no option names one.
    pub opencl: u32,
    pub default_c: u32,
}

/// The optimizer deletes faults and invents loads, so it stays off. The target `nvidiacl` crashes clang 15.
const FIXED: &str = "-x cl -S -o - -target nvptx64-nvidia-nvcl -march=sm_70 -O0 -w -nostdlibinc -fno-builtin \
    -g -fdebug-compilation-dir=. -fno-crash-diagnostics -fno-caret-diagnostics -ferror-limit=1 \
    -Xclang -fsanitize=array-bounds -Xclang -fsanitize-recover=array-bounds \
    -U__NVPTX__ -U__PTX__ -U__CUDA_ARCH__ -Wno-error=implicit-function-declaration -Wno-error=int-conversion";

/// What OpenCL C 2.0 always has. Newer versions of clang must be told so.
const FEATURES_OF_C2: &str = "__opencl_c_generic_address_space __opencl_c_program_scope_global_variables \
    __opencl_c_work_group_collective_functions __opencl_c_atomic_order_acq_rel __opencl_c_atomic_order_seq_cst \
    __opencl_c_atomic_scope_device __opencl_c_atomic_scope_all_devices __opencl_c_images __opencl_c_read_write_images";

fn device_macros(target: &Target, standard: &str) -> Vec<String> {
    let listed = |prefix| target.features.iter().map(String::as_str).filter(move |name| name.starts_with(prefix));
    let mut offered: Vec<&str> = listed("cl_").collect();
    match standard {
        "CL3.0" | "CLC++2021" => offered.extend(listed("__opencl_c_")),
        "CL2.0" | "CLC++" | "CLC++1.0" => offered.extend(FEATURES_OF_C2.split_whitespace()),
        _ => {}
    }
    let switches: String = offered.iter().map(|name| format!(",+{name}")).collect();
    let mut words = vec!["-Xclang".into(), format!("-cl-ext=-all{switches}")];
    // clang defines only the ones that it knows.
    words.extend(offered.iter().map(|name| format!("-D{name}=1")));
    words.push(format!("-D__OPENCL_VERSION__={}0", target.opencl));
    words.extend(target.features.iter().any(|name| name == "images").then(|| "-D__IMAGE_SUPPORT__=1".into()));
    words
}

/// Options that only allow optimizations, steer warnings or belong to a vendor are left out.
fn passed_on(option: String) -> Vec<String> {
    match option.as_str() {
        "-cl-fast-relaxed-math" => vec!["-D__FAST_RELAXED_MATH__=1".into()],
        "-cl-denorms-are-zero" => vec!["-Xclang".into(), "-fdenormal-fp-math-f32=preserve-sign".into()],
        // Quotes around spaces only keep the word together.
        _ if option.starts_with("-D") && option.contains(' ') => vec![option.replace('"', "")],
        _ if ["-D", "-U", "-cl-std=", "-cl-single-precision-constant"].iter().any(|it| option.starts_with(it)) => {
            vec![option]
        }
        _ => Vec::new(),
    }
}

fn for_version(version: Option<u32>) -> &'static str {
    match version {
        // Its quick table of built-in functions has gaps, so it reads the whole header.
        Some(..=14) => "-cl-no-stdinc -Xclang -finclude-default-header",
        // Or else an array at the end of a struct has no bounds.
        _ => "-fstrict-flex-arrays=1",
    }
}

pub fn arguments(kernel: &Kernel, target: &Target, version: Option<u32>) -> Vec<String> {
    let read = options::read(&options::words(&kernel.options.join(" ")));
    let others = read.into_iter().filter_map(|it| if let CompilerOption::Other(word) = it { Some(word) } else { None });
    let mut own: Vec<String> = others.flat_map(passed_on).collect();
    own.insert(0, format!("-cl-std=CL{}.{}", target.default_c / 10, target.default_c % 10));
    let standard = own.iter().rev().find_map(|word| word.strip_prefix("-cl-std=")).unwrap_or_default().to_uppercase();
    let mut words: Vec<String> =
        [FIXED, for_version(version)].join(" ").split_whitespace().map(str::to_owned).collect();
    if !standard.contains("++") {
        // Under C99's rule a plain `inline` function has no body unless it is inlined.
        words.push("-fgnu89-inline".into());
    }
    words.extend(device_macros(target, &standard));
    words.extend(own);
    words
}
