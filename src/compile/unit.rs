//! A kernel's code as its compiler gets it, and a digest of all that it depends on.

use super::headers::Headers;
use super::{make, places};
use crate::manifest::case::{Code, Kernel};
use crate::manifest::project::{shown, without_mark};
use crate::outcome::Stop;
use crate::source::includes;
use std::borrow::Cow;
use std::fmt::Write;
use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use xxhash_rust::xxh3::Xxh3Default;

pub struct Unit {
    /// Source with its defines in front and its files joined, or a module as it is.
    pub bytes: Vec<u8>,
    pub headers: Headers,
    digest: u128,
}

/// What a kernel is made from, found without running its `make` command.
pub struct Origins {
    pub files: Vec<PathBuf>,
    pub digest: u128,
}

/// What goes before a source. Defines go here, since no option could carry every text.
pub fn prelude(kernel: &Kernel) -> String {
    let mut text = String::new();
    for (name, value) in &kernel.defines {
        let _ = writeln!(text, "#define {name} {}\n", value.trim_end().replace('\r', "").replace('\n', "\\\n"));
    }
    for file in &kernel.included_first {
        let _ = writeln!(text, "#include \"{file}\"");
    }
    text
}

fn read_file(path: &PathBuf) -> Result<Vec<u8>, Stop> {
    std::fs::read(path).map_err(|error| Stop::Error(format!("cannot read {}: {error}", shown(path))))
}

impl Unit {
    /// Runs the kernel's `make` command, if it has one and the cache lacks its output. `run` tells runs apart.
    pub fn read(kernel: &Kernel, run: u64) -> Result<Arc<Self>, Stop> {
        /// Cases that share a program come one after another, and the device and the checker both ask for it.
        static LAST: Mutex<Option<(u128, Arc<Unit>)>> = Mutex::new(None);
        let last = || LAST.lock().unwrap_or_else(PoisonError::into_inner);
        let mut digest = Xxh3Default::new();
        (kernel, run).hash(&mut digest);
        let key = digest.digest128();
        if let Some((_, unit)) = last().as_ref().filter(|(known, _)| *known == key) {
            return Ok(unit.clone());
        }
        let unit = Arc::new(Self::read_anew(kernel, run)?);
        *last() = Some((key, unit.clone()));
        Ok(unit)
    }

    fn read_anew(kernel: &Kernel, run: u64) -> Result<Self, Stop> {
        let mut parts = match &kernel.code {
            Code::Inline { text, .. } => vec![text.clone().into_bytes()],
            Code::Files(paths) => paths.iter().map(read_file).collect::<Result<_, _>>()?,
            Code::Made(command) => vec![make::output(command, kernel.language, run)?],
        };
        let mut digest = Xxh3Default::new();
        let (bytes, headers) = if kernel.language.is_source() {
            let text = join(kernel, &parts).into_bytes();
            let headers = Headers::reached_from(&text, kernel, &mut digest);
            (text, headers)
        } else {
            (parts.remove(0), Headers::default())
        };
        (&bytes, kernel.language, &kernel.options).hash(&mut digest);
        Ok(Self { bytes, headers, digest: digest.digest128() })
    }

    /// The cache key under one compiler with its settings, and under this very kerncase.
    pub fn key(&self, compiler: impl Hash) -> u128 {
        let mut digest = Xxh3Default::new();
        (self.digest, env!("KERNCASE_SOURCE_DIGEST"), compiler).hash(&mut digest);
        digest.digest128()
    }

    /// Whether the headers are still as they were read. If not, a compiler may have seen others than the key covers.
    pub fn is_current(&self, kernel: &Kernel, run: u64) -> bool {
        self.headers.names.is_empty() || self.is_on_disk(kernel, run)
    }

    /// Whether reading it now would give the same.
    pub fn is_on_disk(&self, kernel: &Kernel, run: u64) -> bool {
        Self::read_anew(kernel, run).is_ok_and(|now| now.digest == self.digest)
    }

    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.bytes)
    }
}

fn join(kernel: &Kernel, parts: &[Vec<u8>]) -> String {
    let paths = if let Code::Files(paths) = &kernel.code { &paths[..] } else { &[] };
    let mut text = prelude(kernel);
    for (nth, part) in parts.iter().enumerate() {
        let mut part = without_mark(&String::from_utf8_lossy(part)).to_owned();
        if let Some(folder) = paths.get(nth).and_then(|path| path.parent()).filter(|&it| Some(it) != paths[0].parent())
        {
            point_at_neighbours(&mut part, folder);
        }
        // The empty line ends a last line that has a backslash.
        let _ = write!(text, "#line 1 \"{}\"\n{part}\n\n", places::label(nth));
    }
    text
}

/// Once joined, a file would look for its headers beside the first file. So it gets the whole paths of its own.
fn point_at_neighbours(text: &mut String, folder: &Path) {
    for include in includes::find(text.as_bytes()).named.into_iter().rev().filter(|include| include.is_quoted) {
        let header = folder.join(&include.name);
        if header.is_file() {
            text.replace_range(include.place, &format!("\"{}\"", header.display()));
        }
    }
}

impl Origins {
    /// A file that cannot be read is left for the build to report.
    pub fn of(kernel: &Kernel) -> Self {
        let mut files = match &kernel.code {
            Code::Made(command) => {
                let mut digest = Xxh3Default::new();
                (make::key(command, kernel.language), prelude(kernel), &kernel.options).hash(&mut digest);
                let source = make::cached_output(command, kernel.language).filter(|_| kernel.language.is_source());
                let headers =
                    source.map(|it| Headers::reached_from(join(kernel, &[it]).as_bytes(), kernel, &mut digest));
                let files = command.inputs.iter().cloned().chain(headers.unwrap_or_default().files).collect();
                return Self { files, digest: digest.digest128() };
            }
            Code::Files(paths) => paths.clone(),
            Code::Inline { .. } => Vec::new(),
        };
        let Ok(unit) = Unit::read_anew(kernel, 0) else { return Self { files, digest: 0 } };
        files.extend(unit.headers.files);
        Self { files, digest: unit.digest }
    }
}
