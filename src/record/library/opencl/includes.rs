//! Finding the headers of an OpenCL source without a preprocessor. Lines that are switched off count too.

use crate::shared::launch::{Blob, Header};
use crate::shared::words::option_words;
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
    let mut words = option_words(options).into_iter();
    let mut folders = Vec::new();
    while let Some(word) = words.next() {
        match word.strip_prefix("-I") {
            Some("") => folders.extend(words.next()),
            Some(folder) => folders.push(folder.to_owned()),
            None if ["-include", "-imacros", "-isystem", "-iquote"].iter().any(|o| word.starts_with(o)) => return None,
            None => {}
        }
    }
    Some(folders)
}

/// Each included name once, and whether it is in quotes; `None` if a macro gives a name.
fn included_names(text: &[u8]) -> Option<Vec<(String, bool)>> {
    let mut names = Vec::new();
    for line in String::from_utf8_lossy(text).trim_start_matches('\u{feff}').lines() {
        let directive = line.trim_start().strip_prefix('#').and_then(|rest| rest.trim_start().strip_prefix("include"));
        let Some(operand) = directive.map(str::trim_start) else { continue };
        let quoted = operand.starts_with('"');
        let (name, _) = operand.strip_prefix(['"', '<'])?.split_once(if quoted { '"' } else { '>' })?;
        if names.iter().all(|(known, _)| known != name) {
            names.push((name.to_owned(), quoted));
        }
    }
    Some(names)
}
