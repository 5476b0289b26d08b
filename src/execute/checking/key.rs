//! The cache key of a check, whose result is a pure function of the code, the inputs and the launches.

use crate::backend::Device;
use crate::manifest::case::{Launch, Source};
use crate::manifest::{Case, ManifestFile};
use crate::os::Bytes;
use rayon::prelude::*;
use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};

/// `code` is the key of the PTX, which covers kerncase's own version too.
pub fn of_report(code: u128, case: &Case, launches: &[Launch], device: &Device, is_full: bool) -> u128 {
    let mut digest = Xxh3Default::new();
    let sizes = &device.sizes;
    ("check", code, is_full, sizes.units, sizes.max_group, sizes.local_bytes).hash(&mut digest);
    // These decide every argument, and all contents but those below. A shape may come from a file or from Python.
    (of_manifest(&case.file), &case.file.overrides, &case.suffix).hash(&mut digest);
    case.arrays.iter().for_each(|array| (array.scalar, &array.shape).hash(&mut digest));
    launches.iter().for_each(|launch| launch.local.hash(&mut digest));
    for source in case.arrays.iter().filter_map(|array| array.init.as_ref()) {
        match source {
            Source::File { file, .. } => Bytes::open(&file.path).ok().map(|bytes| of_bytes(&bytes)).hash(&mut digest),
            Source::Held { bytes, stored_as } => (of_bytes(bytes), stored_as).hash(&mut digest),
            _ => {}
        }
    }
    digest.digest128()
}

fn of_bytes(bytes: &[u8]) -> Vec<u128> {
    const PIECE: usize = 4 << 20;
    if bytes.len() <= PIECE { vec![xxh3_128(bytes)] } else { bytes.par_chunks(PIECE).map(xxh3_128).collect() }
}

/// A large manifest has many cases, so the last one's digest is kept.
fn of_manifest(file: &Arc<ManifestFile>) -> u128 {
    static LAST: Mutex<Option<(Arc<ManifestFile>, u128)>> = Mutex::new(None);
    let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
    last.take_if(|(known, _)| !Arc::ptr_eq(known, file));
    last.get_or_insert_with(|| (file.clone(), xxh3_128(file.text.as_bytes()))).1
}
