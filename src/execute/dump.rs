//! `--dump`: the inputs, results and expected values of a case as `.npy` files.

use super::passes::Passes;
use crate::cache;
use crate::data::file::DataFile;
use crate::data::{Api, npy};
use crate::judge::Held;
use crate::manifest::Case;
use crate::manifest::case::Array;
use crate::outcome::Stop;
use crate::snapshot::stem;
use std::fs;
use std::path::{Path, PathBuf};

/// Where `--dump` puts a case's files, which are named `<array>.<input|actual|expected>.npy`.
fn dump_folder(root: &Path, case: &Case, device: &str) -> PathBuf {
    root.join(&case.file.name).join(stem(&case.suffix, device))
}

const ROLES: [&str; 3] = ["input", "actual", "expected"];

/// Whether the file lies where `--dump` has put it, so that the next dump may replace it.
pub fn is_dumped(path: &Path) -> bool {
    let Ok(path) = path.canonicalize() else { return false };
    let folder = path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
    // A name that was shortened may have lost its device.
    let names_device = |api: &Api| folder.contains(&stem("", &format!("{api}:"))) || folder.contains("%%");
    ROLES.iter().any(|role| path.to_string_lossy().ends_with(&format!(".{role}.npy")))
        && [Api::OpenCl, Api::Cuda].iter().any(names_device)
}

fn file_name(array: &Array, role: &str) -> String {
    format!("{}.{role}.npy", stem("", &array.name))
}

/// What a dump says that every array on the device held after the launches.
pub fn read_dump(root: &Path, case: &Case, device: &str) -> Option<Vec<Held>> {
    let read = |id: usize| {
        let array = &case.arrays[id];
        let file = DataFile::open(&dump_folder(root, case, device).join(file_name(array, "actual"))).ok()?;
        Some((id, file.load(array.scalar, array.len()).ok()?))
    };
    case.fields().map(|field| read(field.array)).collect()
}

/// Dumps the latest pass.
pub fn write(root: &Path, device: &str, passes: &mut Passes) -> Result<(), Stop> {
    let (inputs, case) = (passes.inputs, passes.inputs.case);
    let folder = dump_folder(root, case, device);
    let cannot = |error| Stop::Error(format!("cannot write to {}: {error}", folder.display()));
    fs::create_dir_all(&folder).map_err(cannot)?;
    let mut actual = vec![None; case.arrays.len()];
    for field in case.fields() {
        actual[field.array] = Some(passes.judge.fetch(&mut passes.buffers, field.array)?);
    }
    for (id, (array, actual)) in case.arrays.iter().zip(actual).enumerate() {
        let input = inputs.values(id).and_then(|values| values.collect(inputs, array.len()).ok());
        for (role, bytes) in ROLES.into_iter().zip([input, actual, passes.judge.expected_bytes(id)]) {
            let Some(bytes) = bytes else { continue };
            let parts = [&npy::header(array.scalar, &array.shape)[..], &bytes];
            cache::write_parts_atomically(&folder.join(file_name(array, role)), &parts).map_err(cannot)?;
        }
    }
    Ok(())
}
