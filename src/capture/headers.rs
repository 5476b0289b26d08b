//! The headers of a source: finding them on disk, and laying them out side by side.

use super::model::Header;
use super::project::file_name;
use crate::os::Bytes;
use crate::source::includes::{self, Include};
use anyhow::{Context, Result};
use std::collections::HashSet;
use std::path::{Path, PathBuf};

/// The files that `text` includes.
fn included(text: &[u8]) -> impl Iterator<Item = Include> {
    includes::find(text).named.into_iter().filter(|include| !include.is_test)
}

/// Where to look for headers.
pub struct Search<'a> {
    /// The folder of the main source.
    pub beside: &'a Path,
    /// Real paths.
    pub folders: &'a [PathBuf],
    /// The source is a capture's, so a name in it must not lead out of these folders.
    pub confined: bool,
}

#[derive(Default)]
pub struct Gathered {
    pub headers: Vec<Header>,
    /// Where each header is, and which of `Search::folders` it was found through.
    pub places: Vec<(PathBuf, Option<PathBuf>)>,
    /// Quoted names that were not found. A name in brackets is taken to be the compiler's.
    pub missing: Vec<String>,
}

/// Follows every `#include`, whatever condition it is under.
pub fn gather(main: &Bytes, search: &Search) -> Result<Gathered> {
    let mut gathered = Gathered::default();
    let mut seen = HashSet::new();
    let mut pending = vec![(None, main.clone(), search.beside.to_owned())];
    let roots = || search.folders.iter().map(PathBuf::as_path).chain([search.beside]);
    while let Some((included_by, text, folder)) = pending.pop() {
        for Include { name, is_quoted, .. } in included(&text) {
            let through = std::iter::once(None).chain(search.folders.iter().map(Some));
            let found = through
                .filter_map(|through| {
                    Some((through.unwrap_or(&folder).join(&name).canonicalize().ok()?, through.cloned()))
                })
                .find(|(path, _)| path.is_file() && (!search.confined || roots().any(|root| path.starts_with(root))));
            let Some((path, through)) = found else {
                gathered.missing.extend(is_quoted.then_some(name));
                continue;
            };
            let text = Bytes::open(&path).with_context(|| path.display().to_string())?;
            if seen.insert(path.clone()) {
                pending.push((Some(gathered.headers.len()), text.clone(), path.with_file_name("")));
            }
            gathered.headers.push(Header { name, included_by, text });
            gathered.places.push((path, through));
        }
    }
    Ok(gathered)
}

/// Gives each header a plain file name other than `main_name`, and rewrites the `#include` lines to match.
///
/// Returns the main source and the named headers.
pub fn flatten(main: &Bytes, main_name: &str, headers: &[Header]) -> (Bytes, Vec<(String, Vec<u8>)>) {
    let mut taken = HashSet::from([main_name.to_owned()]);
    let mut names: Vec<String> = Vec::new();
    let mut distinct = Vec::new();
    for (index, header) in headers.iter().enumerate() {
        if let Some(&same) = distinct.iter().find(|&&earlier: &&usize| headers[earlier].text == header.text) {
            names.push(names[same].clone());
            continue;
        }
        let plain = file_name(header.name.rsplit(['/', '\\']).next().unwrap_or_default());
        let mut spellings = std::iter::once(plain.clone()).chain((2..).map(|number| format!("{number}-{plain}")));
        names.extend(spellings.find(|name| taken.insert(name.clone())));
        distinct.push(index);
    }
    let rewrite = |text: &[u8], includer: Option<usize>| {
        let (mut rewritten, mut copied) = (Vec::new(), 0);
        for Include { name, place, .. } in included(text) {
            if place.start < copied {
                continue;
            }
            let named = || (0..headers.len()).filter(|&index| headers[index].name == name);
            if let Some(index) = named().find(|&index| headers[index].included_by == includer).or(named().next()) {
                rewritten.extend([&text[copied..place.start], b"\"", names[index].as_bytes(), b"\""].concat());
                copied = place.end;
            }
        }
        [&rewritten, &text[copied..]].concat()
    };
    let files = distinct.into_iter().map(|index| (names[index].clone(), rewrite(&headers[index].text, Some(index))));
    (if headers.is_empty() { main.clone() } else { rewrite(main, None).into() }, files.collect())
}
