//! Numbers the places in the code at which something happens, and finds the user's source lines for them.

use super::shadow::Record;
use crate::compile::LABEL;
use crate::manifest::Case;
use crate::ptx::{Frame, Kernel, Source, Step};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub type SiteId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verb {
    Read,
    Write,
    Atomic,
    CopyFrom,
    CopyTo,
    /// It does not access memory.
    Other,
}

/// An instruction, with the calls that led to it.
pub struct Site {
    pub kernel: Arc<Kernel>,
    pub id: u32,
    stack: Vec<Frame>,
    pub verb: Verb,
}

pub struct Sites {
    all: Vec<Site>,
    numbers: HashMap<u64, SiteId>,
    /// Where the case looks for its own headers.
    own_folders: Vec<PathBuf>,
}

/// Compilers put the current folder before the label of the case's own source. A report is to hold in any folder.
fn without_folder(source: Source) -> Source {
    match source.file.rsplit_once('/') {
        Some((_, name)) if name.starts_with(LABEL) => Source { file: name.into(), ..source },
        _ => source,
    }
}

impl Sites {
    pub fn new(case: &Case) -> Self {
        let own_folders = case.kernel.include.iter().filter_map(|it| std::path::absolute(&it.path).ok()).collect();
        Self { all: Vec::new(), numbers: HashMap::new(), own_folders }
    }

    pub fn get(&self, site: SiteId) -> &Site {
        &self.all[site as usize]
    }

    pub fn is_full(&self) -> bool {
        // One step may need a few.
        self.all.len() + 1024 > Record::MOST_SITES
    }

    pub fn of_step(&mut self, kernel: &Arc<Kernel>, step: &Step, verb: Verb) -> SiteId {
        self.number(kernel, step.id, step.stack, verb)
    }

    pub fn number(&mut self, kernel: &Arc<Kernel>, id: u32, stack: &[Frame], verb: Verb) -> SiteId {
        let words = stack.iter().map(|frame| frame.call).chain([id, verb as u32]);
        let mix = |digest: u64, word: u32| xxhash_rust::xxh3::xxh3_64_with_seed(&word.to_le_bytes(), digest);
        *self.numbers.entry(words.fold(Arc::as_ptr(kernel) as u64, mix)).or_insert_with(|| {
            self.all.push(Site { kernel: kernel.clone(), id, stack: stack.to_vec(), verb });
            self.all.len() as u32 - 1
        })
    }

    /// The toolkit's headers lie in a folder `include` that the case does not name.
    fn is_users(&self, source: &Source) -> bool {
        let (name, path) = (&*source.file, Path::new(&*source.file));
        let is_own = self.own_folders.iter().any(|folder| path.starts_with(folder)) && !name.contains("site-packages");
        let is_built_in = name.contains("nvrtc_builtin") || name.starts_with('<');
        !is_built_in && (is_own || !name.contains("/include/"))
    }

    /// The user's line, and then those of the calls that led to it.
    pub fn lines(&self, site: SiteId) -> Vec<Source> {
        let Site { kernel, id, stack, .. } = self.get(site);
        let mut lines: Vec<_> = kernel.backtrace(*id, stack).into_iter().map(without_folder).collect();
        if lines.iter().any(|line| self.is_users(line)) {
            lines.retain(|line| self.is_users(line));
        }
        lines.dedup_by(|a, b| (&a.file, a.line) == (&b.file, b.line));
        lines
    }

    /// Whether the instruction itself belongs to a toolkit's header or math library.
    pub fn is_in_library(&self, site: SiteId) -> bool {
        let Site { kernel, id, stack, .. } = self.get(site);
        match kernel.sources(*id).next() {
            Some(source) => !self.is_users(&without_folder(source)),
            None => stack.len() > 1,
        }
    }
}
