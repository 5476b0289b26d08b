//! What a run leaves for people to look at: `.npy` dumps, and pictures of what failed.

use super::Execution;
use super::comparison::Comparison;
use super::picture;
use super::verdict::Verdict;
use super::whole::Held;
use crate::data::file::DataFile;
use crate::data::npy;
use crate::manifest::Case;
use crate::manifest::case::Array;
use crate::outcome::{Picture, Reason, Stop};
use crate::snapshot::stem;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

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

impl Execution<'_> {
    pub(super) fn gather_evidence(&mut self, verdict: &Verdict) -> Result<Vec<Picture>, Stop> {
        if let Some(root) = &self.options.dump {
            self.dump(&dump_folder(root, self.case, &self.device.label()))?;
        }
        let mut pictures = Vec::new();
        let failures = || verdict.failures.iter().chain(verdict.changed.iter().map(|(_, failure)| failure));
        for buffer in self.case.buffers.iter().filter(|_| self.options.pictures) {
            for field in &buffer.fields {
                let array = &self.case.arrays[field.array];
                let missed =
                    failures().any(|it| it.reason == Reason::Mismatch && it.buffer.as_ref() == Some(&array.name));
                let Some(check) = field.check.as_ref().filter(|check| missed && !check.rule.unordered) else {
                    continue;
                };
                let got = self.fetch(field.array)?;
                if let Some(want) = &self.expected[field.array] {
                    let comparison = Comparison { store: &self.store, array, check, rule: &check.rule, want };
                    // An expression that cannot be evaluated on these results is in the verdict already.
                    pictures.extend(picture::draw(comparison, buffer, field.lanes, &got).ok());
                }
            }
        }
        Ok(pictures)
    }

    fn dump(&mut self, folder: &Path) -> Result<(), Stop> {
        let cannot = |error| io::Error::other(format!("cannot write to {}: {error}", folder.display()));
        fs::create_dir_all(folder).map_err(cannot)?;
        self.case.fields().try_for_each(|field| self.fetch(field.array).map(drop))?;
        for (id, array) in self.case.arrays.iter().enumerate() {
            // An expectation need not be defined where its mask excludes it.
            let whole = |values: &Option<super::Values>| values.as_ref()?.collect(&self.store, array.len()).ok();
            let roles = [
                ("input", whole(&self.store.initial[id])),
                ("actual", self.store.after[id].clone()),
                ("expected", whole(&self.expected[id])),
            ];
            for (role, bytes) in roles {
                let Some(bytes) = bytes else { continue };
                let mut file = fs::File::create(folder.join(file_name(array, role))).map_err(cannot)?;
                file.write_all(&npy::header(array.scalar, &array.shape))
                    .and_then(|()| file.write_all(&bytes))
                    .map_err(cannot)?;
            }
        }
        Ok(())
    }
}
