//! Finding the headers of an OpenCL source without a preprocessor. Lines that are switched off count too.

use crate::includes;
use crate::options::{self, CompilerOption};
use crate::shared::launch::{Blob, Header};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A header that is given to `clCompileProgram` as a program.
pub type Embedded = (String, Arc<[u8]>);

/// Every header with its text, or `None` if only a preprocessor could tell which files are read.
pub fn find(source: &Arc<[u8]>, options: &str, embedded: &[Embedded]) -> Option<Vec<(Header, Arc<[u8]>)>> {
    let folders = include_folders(options)?;
    let mut headers = Vec::new();
    let mut scanned: Vec<PathBuf> = Vec::new();
    let mut unscanned = vec![(None, None::<PathBuf>, source.clone())];
    while let Some((included_by, beside, text)) = unscanned.pop() {
        for (name, quoted) in included_names(&text)? {
            let on_disk = || {
                // The main source has no folder, and drivers look in the working folder instead.
                let beside = beside.as_deref().filter(|_| quoted);
                let folders = beside.into_iter().chain(folders.iter().map(Path::new)).chain([Path::new("")]);
                let path = folders.map(|folder| folder.join(&name)).find(|path| path.is_file())?;
                Some((path.canonicalize().ok()?, path.parent().map(Path::to_owned), fs::read(&path).ok()?.into()))
            };
            let given = embedded.iter().find(|header| header.0 == name);
            // A file that is nowhere is either the driver's own or on a line that is switched off.
            let Some((identity, folder, text)) =
                given.map(|h| (name.clone().into(), None, h.1.clone())).or_else(on_disk)
            else {
                continue;
            };
            if !scanned.contains(&identity) {
                scanned.push(identity);
                unscanned.push((Some(headers.len() as u32), folder, text.clone()));
            }
            headers.push((Header { name, included_by, text: Blob::of(&text) }, text));
        }
    }
    Some(headers)
}

/// The `-I` folders, or `None` if an option includes files in some other way.
fn include_folders(options: &str) -> Option<Vec<String>> {
    let mut folders = Vec::new();
    for option in options::read(&options::words(options)) {
        match option {
            CompilerOption::Folder(folder) => folders.push(folder),
            CompilerOption::File(_) => return None,
            CompilerOption::Other(_) => {}
        }
    }
    Some(folders)
}

/// Each included name once, and whether it is in quotes; `None` if a macro gives a name.
fn included_names(text: &[u8]) -> Option<Vec<(String, bool)>> {
    let found = includes::find(text);
    let mut names: Vec<(String, bool)> = Vec::new();
    for include in found.named.into_iter().filter(|include| !include.is_test) {
        if names.iter().all(|(known, _)| *known != include.name) {
            names.push((include.name, include.is_quoted));
        }
    }
    (!found.has_computed).then_some(names)
}
