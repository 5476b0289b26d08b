//! Finds NVRTC, nvcc and the toolkit's headers without starting anything, so that a warm run never pays for a compiler.

use crate::os::{listed, matching};
use std::env;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;

/// How to get both compilers with all their headers. `scripts/check-install` tests it.
pub const INSTALL: &str = "install the CUDA toolkit, or run \
    `pip install nvidia-cuda-nvrtc nvidia-cuda-nvcc nvidia-cuda-runtime nvidia-cuda-cccl` (nvcc also needs g++)";

/// The same for a driver that the newest compilers are too new for. Only from CUDA 13 on is there a wheel of nvcc.
#[cfg(feature = "cuda")]
pub fn install_line_for(super::Version(major, minor): super::Version) -> String {
    let wheels = |names: &[&str], suffix| {
        names.iter().map(|name| format!(" 'nvidia-{name}{suffix}=={major}.{minor}.*'")).collect()
    };
    let wheels: String = match major {
        ..=12 => wheels(&["cuda-nvrtc", "cuda-nvcc", "cuda-runtime", "cuda-cccl"], format!("-cu{major}")),
        _ => wheels(&["cuda-nvrtc", "cuda-nvcc", "cuda-runtime", "cuda-cccl", "cuda-crt", "nvvm"], String::new()),
    };
    format!("that toolkit, or `pip install{wheels}`")
}

pub struct Toolkit {
    pub nvrtc: Option<Tool>,
    pub nvcc: Option<Tool>,
}

/// A compiler's file. Its size and time stand for its version in cache keys.
#[derive(Hash)]
pub struct Tool {
    pub path: PathBuf,
    stamp: (u64, Option<SystemTime>),
    /// The variables that nvcc and its host compiler add to their options.
    flags: [Option<std::ffi::OsString>; 5],
}

pub static TOOLKIT: LazyLock<Toolkit> = LazyLock::new(|| {
    let chosen = |name| env::var_os(name).map(PathBuf::from);
    let library = |folder: PathBuf| matching(&folder, "libnvrtc.so.*").pop();
    let library_folders =
        roots().flat_map(|root| ["lib64", "lib", "lib/*-linux-gnu"].map(|it| matching(&root, it))).flatten();
    let nvrtc = chosen("KERNCASE_NVRTC").or_else(|| library_folders.chain(listed("LD_LIBRARY_PATH")).find_map(library));
    let nvcc =
        chosen("KERNCASE_NVCC").or_else(|| roots().map(|root| root.join("bin/nvcc")).find(|path| path.is_file()));
    Toolkit { nvrtc: nvrtc.and_then(Tool::at), nvcc: nvcc.and_then(Tool::at) }
});

impl Tool {
    fn at(path: PathBuf) -> Option<Self> {
        let path = path.canonicalize().ok()?;
        let metadata = path.metadata().ok()?;
        let flags =
            ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CPATH", "CPLUS_INCLUDE_PATH"].map(env::var_os);
        Some(Self { stamp: (metadata.len(), metadata.modified().ok()), path, flags })
    }

    /// The folders of the headers that belong to NVRTC, which does not find them itself.
    pub fn header_folders(&self) -> Vec<PathBuf> {
        let folder = self.path.with_file_name("");
        // A toolkit, conda's layout, the wheels of CUDA 12, and Debian's packages.
        let places = ["../include", "../targets/*/include", "../../cuda_runtime/include", "../../include"];
        let mut candidates = places.iter().flat_map(|place| matching(&folder, place));
        let Some(main) = candidates.find(|folder| folder.join("cuda_fp16.h").is_file()) else { return Vec::new() };
        let others = ["cccl", "../../cuda_cccl/include", "../../cuda_nvcc/include"].map(|it| matching(&main, it));
        [vec![main], others.concat()].concat()
    }
}

/// The parents of the folders on the `PATH` that hold `program`.
fn prefixes_of(program: &'static str) -> impl Iterator<Item = PathBuf> {
    let folders = listed("PATH").into_iter().filter(move |folder| folder.join(program).is_file());
    folders.filter_map(|folder| folder.parent().map(Path::to_owned))
}

/// The folders that may hold a toolkit's `bin` and `lib`, the most deliberate choice first.
fn roots() -> impl Iterator<Item = PathBuf> {
    let named = ["CUDA_PATH", "CUDA_HOME", "CUDA_ROOT", "CONDA_PREFIX", "VIRTUAL_ENV"].into_iter().flat_map(listed);
    let own = env::current_exe().ok().and_then(|program| Some(program.parent()?.parent()?.to_owned()));
    let usual = ["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from);
    // pyenv puts only stand-ins on the `PATH`.
    let pythons = prefixes_of("python3").flat_map(|prefix| [matching(&prefix, "versions/*"), vec![prefix]].concat());
    let for_all =
        env::home_dir().map(|home| home.join(".local")).into_iter().chain(["/usr/local".into(), "/usr".into()]);
    let prefixes = named.chain(prefixes_of("nvcc")).chain(own).chain(usual).chain(pythons).chain(for_all);
    prefixes.flat_map(|prefix| {
        // The wheels of CUDA 13 share a folder, which goes before those of CUDA 12.
        let wheels = ["nvidia/cu*", "lib/python3*/*-packages/nvidia/cu*"].map(|pattern| matching(&prefix, pattern));
        [vec![prefix], wheels.concat()].concat()
    })
}
