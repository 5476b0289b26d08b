//! The headers that a source can reach in the project's folders, for compilers that do not list what they read.

use crate::manifest::case::Kernel;
use crate::source::includes;
use indexmap::IndexSet;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Headers {
    /// Every file that some `#include` could mean, whether or not its `#if` holds.
    pub files: IndexSet<PathBuf>,
    /// Every name that is included, found or not.
    pub names: IndexSet<String>,
    /// A macro or a file of options may bring in others.
    pub may_be_incomplete: bool,
    /// No compiler lists such a file among those that it read.
    pub has_options_file: bool,
    /// Some of the text asks for C linkage, under which a kernel's symbol does not spell its types.
    pub has_c_linkage: bool,
}

impl Headers {
    /// Adds to `digest` the contents of each header, and where each name was and was not found.
    pub fn reached_from(text: &[u8], kernel: &Kernel, digest: &mut impl Hasher) -> Self {
        let reads_options = |option: &String| ["@", "--options-file", "-optf"].iter().any(|it| option.starts_with(it));
        let has_options_file = kernel.options.iter().any(reads_options);
        let mut headers = Self { may_be_incomplete: has_options_file, has_options_file, ..Self::default() };
        headers.scan(text, None, kernel, digest);
        let mut next = 0;
        while let Some(header) = headers.files.get_index(next).cloned() {
            let text = std::fs::read(&header).unwrap_or_default();
            text.hash(digest);
            headers.scan(&text, header.parent(), kernel, digest);
            next += 1;
        }
        headers
    }

    fn scan(&mut self, text: &[u8], own_folder: Option<&Path>, kernel: &Kernel, digest: &mut impl Hasher) {
        let found = includes::find(text);
        self.may_be_incomplete |= !found.computed.is_empty();
        self.has_c_linkage |= memchr::memmem::find(text, b"\"C\"").is_some();
        for include in found.named {
            // The kernel's folders give the same answer for a name wherever it stands.
            let is_new = self.names.insert(include.name.clone());
            let searched = kernel.include.iter().filter(|_| is_new).map(|folder| folder.path.as_path());
            for folder in own_folder.into_iter().chain(searched) {
                locate(&folder.join(&include.name)).map(|path| self.files.insert_full(path).0).hash(digest);
            }
        }
    }

    /// Where a macro names headers: the places at which a new file could hide one of those that were `read`.
    pub fn that_would_hide(&self, read: &[PathBuf], kernel: &Kernel) -> Vec<PathBuf> {
        let folders = || kernel.include.iter().filter(|_| self.may_be_incomplete).map(|folder| folder.path.as_path());
        let own: Vec<&PathBuf> = read.iter().filter(|file| folders().any(|folder| file.starts_with(folder))).collect();
        let searched: IndexSet<&Path> = folders().chain(own.iter().filter_map(|file| file.parent())).collect();
        let names = own.iter().flat_map(|file| folders().filter_map(|folder| file.strip_prefix(folder).ok()));
        names.flat_map(|name| searched.iter().map(move |folder| folder.join(name))).filter(|it| !it.exists()).collect()
    }

    pub fn is_any_included(&self) -> bool {
        self.may_be_incomplete || !self.names.is_empty()
    }
}

/// A header that is a link finds its own includes beside the link, so only its folder is resolved.
fn locate(path: &Path) -> Option<PathBuf> {
    path.is_file().then_some(())?;
    Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
}
