//! Finds NVRTC and the toolkit's headers without loading anything, so that a warm run never pays for the compiler.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;

pub const MISSING: &str = "NVRTC (libnvrtc.so) was not found; install the CUDA toolkit, or activate a Python \
    environment with `pip install nvidia-cuda-nvrtc nvidia-cuda-runtime`, or set KERNCASE_NVRTC to the library";

/// It stands for the compiler's version in cache keys.
#[derive(Hash)]
pub struct Toolkit {
    pub nvrtc: PathBuf,
    pub include: Vec<PathBuf>,
    stamp: (u64, Option<SystemTime>),
}

pub static TOOLKIT: LazyLock<Option<Toolkit>> = LazyLock::new(|| {
    let chosen = env::var_os("KERNCASE_NVRTC").map(PathBuf::from);
    let nvrtc = chosen.or_else(|| library_folders().find_map(|folder| matching(&folder, "libnvrtc.so.*").pop()))?;
    let nvrtc = nvrtc.canonicalize().ok()?;
    let metadata = nvrtc.metadata().ok()?;
    let folder = nvrtc.parent()?;
    // A toolkit, conda's layout, the wheels of CUDA 12, and Debian's packages.
    let roots = ["../include", "../targets/*/include", "../../cuda_runtime/include", "../../include"];
    let root = roots.iter().flat_map(|root| matching(folder, root)).find(|root| root.join("cuda_fp16.h").is_file());
    let cccl =
        root.iter().flat_map(|root| [matching(root, "cccl"), matching(root, "../../cuda_cccl/include")]).flatten();
    let include = root.iter().cloned().chain(cccl).collect();
    Some(Toolkit { include, stamp: (metadata.len(), metadata.modified().ok()), nvrtc })
});

/// The paths under `folder` that match, in order.
pub fn matching(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let pattern = format!("{}/{pattern}", glob::Pattern::escape(&folder.to_string_lossy()));
    glob::glob(&pattern).into_iter().flatten().flatten().collect()
}

fn library_folders() -> impl Iterator<Item = PathBuf> {
    let list = |name| {
        env::split_paths(&env::var_os(name).unwrap_or_default()).filter(|it| it.is_absolute()).collect::<Vec<_>>()
    };
    let named = ["CUDA_PATH", "CUDA_HOME", "CUDA_ROOT", "CONDA_PREFIX", "VIRTUAL_ENV"].into_iter().flat_map(list);
    let of_nvcc = list("PATH").into_iter().filter(|folder| folder.join("nvcc").is_file()).map(|bin| bin.join(".."));
    let usual = ["/usr/local/cuda".into(), "/opt/cuda".into(), PathBuf::from("/usr")];
    let within = ["lib64", "lib", "lib/*-linux-gnu", "nvidia/cu*/lib", "lib/python3*/site-packages/nvidia/cu*/lib"];
    let roots = named.chain(of_nvcc).chain(usual);
    let folders = roots.flat_map(move |root| within.into_iter().flat_map(move |pattern| matching(&root, pattern)));
    folders.chain(list("LD_LIBRARY_PATH"))
}
