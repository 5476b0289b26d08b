//! `--dump`: the inputs, results and expected values of a case as `.npy` files.

use super::passes::Passes;
use crate::cache;
use crate::data::dump::{ROLES, take_folder};
use crate::data::file::DataFile;
use crate::data::npy;
use crate::judge::Held;
use crate::manifest::Case;
use crate::manifest::case::Array;
use crate::outcome::Stop;
use crate::snapshot::stem;
use std::path::{Path, PathBuf};

/// Where `--dump` puts a case's files, which are named `<array>.<input|actual|expected>.npy`.
fn dump_folder(root: &Path, case: &Case, device: &str) -> PathBuf {
    root.join(&case.file.name).join(stem(&case.suffix, device))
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
    take_folder(&folder).map_err(cannot)?;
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
