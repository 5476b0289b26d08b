//! Recording launches from an unmodified program.
//!
//! The work is done by a library that the drivers load into the program. Its source is in `library/`, a crate of its
//! own. This side puts it on disk, switches it on through the environment, and tells what it did.

pub mod process;
pub mod shared;
pub mod summary;

use crate::cache;
use anyhow::{Context, Result, ensure};
use shared::checksum::checksum;
use shared::settings;
use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::{env, fs};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libkerncase_record.so"));
const LIBRARY_FILE: &str = "libkerncase_record.so";

/// Puts the library into the cache, under a name of its contents, so that a new release disturbs no running program.
pub fn install_library() -> Result<PathBuf> {
    let path = path::absolute(cache::dir().join(format!("recorder/{:016x}/{LIBRARY_FILE}", checksum(LIBRARY))))?;
    if !fs::read(&path).is_ok_and(|installed| installed == LIBRARY) {
        cache::write_atomically(&path, LIBRARY)
            .with_context(|| format!("cannot write {}; KERNCASE_CACHE_DIR moves it", path.display()))?;
    }
    Ok(path)
}

/// The variables that make the drivers load `library`, beside the layers and drivers that are already named.
pub fn loading_variables(library: &Path) -> Result<Vec<(&'static str, OsString)>> {
    const CUDA: &str = "CUDA_INJECTION64_PATH";
    let others = |name| {
        let list = env::var_os(name).unwrap_or_default();
        env::split_paths(&list)
            .filter(|path| path != Path::new("") && !path.ends_with(LIBRARY_FILE))
            .collect::<Vec<_>>()
    };
    ensure!(others(CUDA).is_empty(), "{CUDA} is set for another tool, and CUDA loads only one; unset it to record");
    let mut variables = vec![(settings::LIBRARY, library.into()), (CUDA, library.into())];
    for name in ["OPENCL_LAYERS", "OCL_ICD_FILENAMES"] {
        let list = env::join_paths(others(name).into_iter().chain([library.to_owned()]));
        let why =
            || format!("OpenCL cannot load {}, whose path has a colon; set KERNCASE_CACHE_DIR", library.display());
        variables.push((name, list.with_context(why)?));
    }
    Ok(variables)
}

/// Settings without which a framework's launches make poor cases or none. The user's own values stay.
pub fn framework_variables() -> impl Iterator<Item = (&'static str, OsString)> {
    let wanted = [
        // A binary from an earlier run's cache has no source.
        ("PYOPENCL_NO_CACHE", "1"),
        // JAX would take most of the device's memory as one allocation, which no recording could hold.
        ("XLA_PYTHON_CLIENT_PREALLOCATE", "false"),
    ];
    wanted.into_iter().filter(|(name, _)| env::var_os(name).is_none()).map(|(name, value)| (name, value.into()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_checksum_is_xxh64() {
        let mut random = fastrand::Rng::with_seed(1);
        let bytes: Vec<u8> = (0..300).map(|_| random.u8(..)).collect();
        for len in 0..=bytes.len() {
            assert_eq!(super::checksum(&bytes[..len]), xxhash_rust::xxh64::xxh64(&bytes[..len], 0), "{len} bytes");
        }
    }
}
