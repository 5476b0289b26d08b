//! Adding files to a project: each stored once, none overwritten unasked, and none left behind by a failure.

use super::identity::Identity;
use super::program::Code;
use crate::data::zst;
use crate::runner::discover;
use crate::snapshot;
use anyhow::{Context, Result, bail};
use std::collections::HashMap;
use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use walkdir::WalkDir;
use xxhash_rust::xxh3::xxh3_128;

const CASES: &str = "cases";
const KERNELS: &str = "kernels";
/// Within `cases`.
const DATA: &str = "data";

const LONGEST_NAME: usize = 80;
/// How much of a manifest is searched for its identity.
const OPENING_BYTES: u64 = 4096;

pub struct Project {
    /// Absolute, with links resolved as far as it exists.
    pub root: PathBuf,
    /// The manifests that imports wrote, wherever they have been moved since, by their capture's digest.
    imported: HashMap<u64, Vec<(Identity, PathBuf)>>,
    /// The files in `kernels` by their size.
    kernels: HashMap<u64, Vec<PathBuf>>,
    /// The files and folders made since the last `commit`, in order.
    made: Vec<PathBuf>,
}

/// `text` as one harmless file name.
pub fn file_name(text: &str) -> String {
    let words = text.split(|letter: char| !(letter.is_ascii_alphanumeric() || "._+-".contains(letter)));
    let mut name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_");
    name.truncate(LONGEST_NAME);
    match name.trim_matches(['.', '-', '_']) {
        "" => "unnamed".to_owned(),
        name => name.to_owned(),
    }
}

/// The way from `folder` to `target`. Both are absolute, or both relative to the same place.
pub fn relative(folder: &Path, target: &Path) -> PathBuf {
    let shared = folder.components().zip(target.components()).take_while(|(a, b)| a == b).count();
    let up = folder.components().skip(shared).map(|_| std::path::Component::ParentDir);
    up.chain(target.components().skip(shared)).collect()
}

fn files_under(folder: PathBuf) -> impl Iterator<Item = walkdir::DirEntry> {
    WalkDir::new(folder).sort_by_file_name().into_iter().flatten().filter(|entry| entry.file_type().is_file())
}

fn snapshots_of(manifest: &Path) -> impl Iterator<Item = PathBuf> {
    let (root, name) = crate::manifest::project::locate(manifest);
    snapshot::files_under(&snapshot::folder(&root, &name), 1)
}

fn is_taken(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// `stem`, `stem-DIGEST`, `stem-DIGEST-2`, …
fn names(stem: &str, digest: u64) -> impl Iterator<Item = String> {
    let marked = format!("{stem}-{:06x}", digest >> 40);
    [stem.to_owned(), marked.clone()].into_iter().chain((2..).map(move |number| format!("{marked}-{number}")))
}

/// The place of the first of the [`names`] that is free.
fn free_place(stem: &str, digest: u64, place: impl Fn(&str) -> PathBuf) -> PathBuf {
    names(stem, digest).map(|name| place(&name)).find(|path| !is_taken(path)).expect("the names have no end")
}

impl Project {
    pub fn open(root: &Path) -> Result<Self> {
        let root = discover::absolute(root);
        let root = root.canonicalize().unwrap_or(root);
        let mut project = Self { root, imported: HashMap::new(), kernels: HashMap::new(), made: Vec::new() };
        for entry in files_under(project.cases()).filter(|entry| entry.path().extension() == Some("toml".as_ref())) {
            let mut opening = Vec::new();
            (fs::File::open(entry.path()).and_then(|file| file.take(OPENING_BYTES).read_to_end(&mut opening)))
                .with_context(|| entry.path().display().to_string())?;
            if let Some(identity) = Identity::find(&String::from_utf8_lossy(&opening)) {
                project.imported.entry(identity.capture).or_default().push((identity, entry.into_path()));
            }
        }
        for entry in files_under(project.kernels()) {
            project.kernels.entry(entry.metadata()?.len()).or_default().push(entry.into_path());
        }
        Ok(project)
    }

    pub fn cases(&self) -> PathBuf {
        self.root.join(CASES)
    }

    pub fn kernels(&self) -> PathBuf {
        self.root.join(KERNELS)
    }

    /// The manifests made from the same capture and, if `same_kernel`, given the same kernel too.
    fn earlier_imports(&self, identity: Identity, same_kernel: bool) -> Vec<&(Identity, PathBuf)> {
        let earlier = self.imported.get(&identity.capture).into_iter().flatten();
        earlier.filter(|(known, _)| !same_kernel || *known == identity).collect()
    }

    pub fn imported_already(&self, identity: Identity) -> Option<&Path> {
        self.earlier_imports(identity, true).first().map(|(_, path)| path.as_path())
    }

    /// The manifest that an earlier import of the capture wrote, if any. A copy of it has the same id, so among several
    /// it is the one that still has the name that the import gave. If that does not tell, none may be overwritten.
    pub fn manifest_to_rewrite(&self, folders: &Path, name: &str, identity: Identity) -> Result<Option<PathBuf>> {
        let earlier = self.earlier_imports(identity, self.imported_already(identity).is_some());
        let has_given_name = |(known, path): &&&(Identity, PathBuf)| {
            names(&file_name(name), known.capture ^ known.kernel)
                .take(2)
                .any(|it| *path == self.manifest_path(folders, &it))
        };
        let unmoved: Vec<_> = earlier.iter().filter(has_given_name).copied().collect();
        match (&earlier[..], &unmoved[..]) {
            ([], _) => Ok(None),
            ([(_, path)], _) | (_, [(_, path)]) => Ok(Some(path.clone())),
            _ => {
                let paths: Vec<String> =
                    earlier.iter().map(|(_, it)| relative(&self.root, it).display().to_string()).collect();
                bail!("{} all come from it; remove the `Import id` line from those that are to stay", paths.join(", "))
            }
        }
    }

    fn manifest_path(&self, folders: &Path, stem: &str) -> PathBuf {
        // An inner folder of that name would be taken for another project's.
        let names = folders.iter().map(|folder| file_name(&folder.to_string_lossy()));
        let folders: PathBuf = names.filter(|name| name != CASES).collect();
        self.cases().join(folders).join(format!("{stem}.toml"))
    }

    /// Snapshots that some earlier manifest has left behind take a name too.
    pub fn place_for_manifest(&self, folders: &Path, name: &str, identity: Identity) -> PathBuf {
        let stem = file_name(name);
        let mut places = names(&stem, identity.capture ^ identity.kernel).map(|it| self.manifest_path(folders, &it));
        places.find(|path| !is_taken(path) && snapshots_of(path).next().is_none()).expect("the names have no end")
    }

    pub fn store_data(&mut self, bytes: &[u8]) -> Result<PathBuf> {
        let path = self.cases().join(DATA).join(format!("{:024x}.bin.zst", xxh3_128(bytes) >> 32));
        if !is_taken(&path) {
            self.write(&path, &zst::compress(&[bytes])?, false)?;
        }
        Ok(path)
    }

    /// Returns the main file. A source with headers gets a folder of its own, so that their names cannot collide.
    pub fn store_code(&mut self, code: &Code) -> Result<PathBuf> {
        let holds = |path: &Path, bytes: &[u8]| fs::read(path).is_ok_and(|found| found == bytes);
        let is_copy = |main: &&PathBuf| {
            main.extension() == Some(code.kind.extension().as_ref())
                && holds(main, &code.main)
                && code.headers.iter().all(|(name, text)| holds(&main.with_file_name(name), text))
        };
        let size = code.main.len() as u64;
        if let Some(copy) = self.kernels.get(&size).into_iter().flatten().find(is_copy) {
            return Ok(copy.clone());
        }
        let (stem, extension) = (file_name(&code.stem), code.kind.extension());
        let main = if code.headers.is_empty() {
            free_place(&stem, code.digest(), |stem| self.kernels().join(format!("{stem}.{extension}")))
        } else {
            free_place(&stem, code.digest(), |stem| self.kernels().join(stem)).join(format!("{stem}.{extension}"))
        };
        for (name, text) in &code.headers {
            self.write(&main.with_file_name(name), text, false)?;
        }
        self.write(&main, &code.main, false)?;
        self.kernels.entry(size).or_default().push(main.clone());
        Ok(main)
    }

    /// The manifest comes last, and keeps all that was stored for it. To `replace` it is to replace its `snapshots` too.
    pub fn commit(
        &mut self,
        manifest: &Path,
        text: &str,
        snapshots: &[(PathBuf, Vec<u8>)],
        identity: Identity,
        replace: bool,
    ) -> Result<()> {
        for (path, bytes) in snapshots {
            self.write(path, bytes, replace)?;
        }
        self.write(manifest, text.as_bytes(), replace)?;
        self.made.clear();
        // With no recorded outputs, the snapshots are the user's own.
        if replace && !snapshots.is_empty() {
            let is_outdated = |path: &PathBuf| snapshot::is_ours(path) && snapshots.iter().all(|(new, _)| new != path);
            snapshots_of(manifest).filter(is_outdated).try_for_each(fs::remove_file)?;
        }
        let earlier = self.imported.entry(identity.capture).or_default();
        earlier.retain(|(_, path)| path != manifest);
        earlier.push((identity, manifest.to_owned()));
        Ok(())
    }

    /// Removes what was stored since the last `commit`.
    pub fn roll_back(&mut self) {
        for path in self.made.drain(..).rev() {
            // The error that led here is the one to report.
            let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir(&path));
        }
    }

    /// Makes the folder that `path` is to be in, and returns it.
    pub fn make_folder_for<'a>(&mut self, path: &'a Path) -> Result<&'a Path> {
        let folder = path.parent().unwrap_or(path);
        let missing: Vec<_> = folder.ancestors().take_while(|folder| !is_taken(folder)).collect();
        self.made.extend(missing.into_iter().rev().map(Path::to_owned));
        fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", folder.display()))?;
        Ok(folder)
    }

    fn write(&mut self, path: &Path, bytes: &[u8], replace: bool) -> Result<()> {
        let folder = self.make_folder_for(path)?;
        let mut write = || {
            let mut file =
                tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o666)).tempfile_in(folder)?;
            file.write_all(bytes)?;
            let is_new = !is_taken(path);
            if replace { file.persist(path) } else { file.persist_noclobber(path) }?;
            self.made.extend(is_new.then(|| path.to_owned()));
            std::io::Result::Ok(())
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }
}
