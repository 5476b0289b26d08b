//! Finding the headers of an OpenCL source without its compiler. Lines that are switched off count too.

use super::macros::{self, Macros};
use crate::includes;
use crate::options::{self, CompilerOption};
use crate::shared::launch::{Blob, Header};
use crate::sync::Map;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A header that is given to `clCompileProgram` as a program.
pub type Embedded = (String, Arc<[u8]>);

/// A source and all that it includes. Where a macro named a file, the texts have that name written out.
pub struct Sources {
    pub main: Arc<[u8]>,
    pub headers: Vec<(Header, Arc<[u8]>)>,
}

/// For each operand of an `#include` that is a macro, the file's name in quotes or brackets, if it is known.
type Computed = Map<String, Option<String>>;

/// `None` if only the compiler could tell which files are read.
pub fn find(source: &Arc<[u8]>, options: &str, embedded: &[Embedded]) -> Option<Sources> {
    /// A header that a macro names may define the macro that names the next one.
    const MOST_ROUNDS: usize = 8;
    let search = Search { folders: include_folders(options)?, embedded };
    let mut computed = Computed::default();
    for _ in 0..MOST_ROUNDS {
        let sources = search.gather(source, &mut computed);
        if computed.is_empty() {
            return Some(sources);
        }
        let macros = sources.macros(options);
        let names: Computed = computed.keys().map(|operand| (operand.clone(), macros.file_name(operand))).collect();
        if names == computed {
            let is_found = |name: &String| sources.headers.iter().any(|it| it.0.name == name[1..name.len() - 1]);
            return names.values().all(|name| name.as_ref().is_some_and(is_found)).then_some(sources);
        }
        computed = names;
    }
    None
}

impl Sources {
    fn macros(&self, options: &str) -> Macros {
        let mut texts: Vec<_> = self.headers.iter().map(|(_, text)| text).chain([&self.main]).collect();
        texts.sort();
        texts.dedup();
        let mut definitions = macros::defined_by(options);
        definitions.extend(texts.into_iter().flat_map(|text| macros::defined_in(text)));
        Macros::new(&definitions)
    }
}

struct Search<'a> {
    folders: Vec<String>,
    embedded: &'a [Embedded],
}

impl Search<'_> {
    /// Adds the operands that it meets to `computed`.
    fn gather(&self, source: &Arc<[u8]>, computed: &mut Computed) -> Sources {
        let main = spell_out(source, computed);
        let mut headers = Vec::new();
        let mut texts: Map<PathBuf, Arc<[u8]>> = Map::default();
        let mut unscanned = vec![(None, None::<PathBuf>, main.clone())];
        while let Some((included_by, beside, text)) = unscanned.pop() {
            for (name, quoted) in included_names(&text) {
                // A file that is nowhere is either the driver's own or on a line that is switched off.
                let Some((identity, folder, text)) = self.header(&name, beside.as_deref().filter(|_| quoted)) else {
                    continue;
                };
                let text = texts.entry(identity).or_insert_with(|| {
                    let text = spell_out(&text, computed);
                    unscanned.push((Some(headers.len() as u32), folder, text.clone()));
                    text
                });
                headers.push((Header { name, included_by, text: Blob::of(text) }, text.clone()));
            }
        }
        Sources { main, headers }
    }

    /// What tells a header from others, its folder, and its text.
    fn header(&self, name: &str, beside: Option<&Path>) -> Option<(PathBuf, Option<PathBuf>, Arc<[u8]>)> {
        if let Some((_, text)) = self.embedded.iter().find(|header| header.0 == name) {
            return Some((name.into(), None, text.clone()));
        }
        // The main source has no folder, and drivers look in the working folder instead.
        let folders = beside.into_iter().chain(self.folders.iter().map(Path::new)).chain([Path::new("")]);
        let path = folders.map(|folder| folder.join(name)).find(|path| path.is_file())?;
        Some((path.canonicalize().ok()?, path.parent().map(Path::to_owned), fs::read(&path).ok()?.into()))
    }
}

/// Replaces each operand whose file is known with that file's name, and adds the others to `computed`.
fn spell_out(text: &Arc<[u8]>, computed: &mut Computed) -> Arc<[u8]> {
    let (mut spelled, mut done) = (Vec::new(), 0);
    for start in includes::find(text).computed {
        let line = text[start..].split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
        let operand = String::from_utf8_lossy(line);
        // A comment may go on for more lines, so it stays.
        let operand = operand.split("/*").next().unwrap_or_default();
        if let Some(name) = computed.entry(operand.to_owned()).or_default()
            && text[start..].starts_with(operand.as_bytes())
            && start >= done
        {
            spelled.extend([&text[done..start], name.as_bytes()].concat());
            done = start + operand.len();
        }
    }
    if done == 0 { text.clone() } else { [&spelled, &text[done..]].concat().into() }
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

/// Each included name once, and whether it is in quotes.
fn included_names(text: &[u8]) -> Vec<(String, bool)> {
    let mut names: Vec<(String, bool)> = Vec::new();
    for include in includes::find(text).named.into_iter().filter(|include| !include.is_test) {
        if names.iter().all(|(known, _)| *known != include.name) {
            names.push((include.name, include.is_quoted));
        }
    }
    names
}

#[cfg(test)]
mod tests {
    /// The main source as it is stored and the names of its headers, or `None` for a binary.
    fn stored(source: &str, options: &str) -> Option<String> {
        let headers = [("a.h", "#define NEXT <b.h>\n"), ("b.h", ""), ("lib/c.h", "")];
        let embedded = headers.map(|(name, text)| (name.to_owned(), text.as_bytes().into()));
        let sources = super::find(&source.as_bytes().into(), options, &embedded)?;
        let names: Vec<_> = sources.headers.iter().map(|(header, _)| header.name.as_str()).collect();
        Some(format!("{} {names:?}", String::from_utf8_lossy(&sources.main)))
    }

    #[test]
    fn a_name_that_macros_give_is_written_out() {
        assert_eq!(
            stored("#include TEXT(HOME/c.h) /* c */", "-D HOME=lib -DQUOTE(x)=#x -D TEXT(x)=QUOTE(x)").unwrap(),
            r#"#include "lib/c.h"/* c */ ["lib/c.h"]"#
        );
        assert_eq!(
            stored("#include FIRST\r\n#include NEXT", r#"-DFIRST="a.h""#).unwrap(),
            "#include \"a.h\"\r\n#include <b.h> [\"a.h\", \"b.h\"]"
        );
    }

    #[test]
    fn a_name_in_doubt_leaves_no_source() {
        for source in [
            "#include UNDEFINED",
            "#define H \"missing.h\"\n#include H",
            "#if A\n#define H \"a.h\"\n#else\n#define H \"b.h\"\n#endif\n#include H",
            "#define H \"a.h\"\n#if __has_include(H)\n#endif",
        ] {
            assert_eq!(stored(source, ""), None, "{source}");
        }
    }
}
