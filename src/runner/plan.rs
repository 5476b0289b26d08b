//! Loads and checks manifests on all cores, and keeps of each selected case what scheduling needs.

use super::Settings;
use super::smallest::Ranged;
use super::{discover, ids};
use crate::backend::Device;
use crate::compile::{Origins, cuda};
use crate::data::Api;
use crate::execute;
use crate::manifest::case::{Arg, Code, Compiler, Kernel, Xfail};
use crate::manifest::project::{self, Project};
use crate::manifest::value::Plain;
use crate::manifest::{Case, Document, ManifestFile, Override, Requirement};
use crate::os::Bytes;
use crate::outcome::{Outcome, Status};
use crate::ptx::ptx_of_fatbin;
use crate::snapshot;
use crate::source::Language;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet};
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

/// Which cases to load, and how thoroughly.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Selection {
    pub paths: Vec<PathBuf>,
    /// An id must contain one of these.
    pub filters: Vec<String>,
    /// An id must be one of these.
    pub ids: Option<HashSet<String>>,
    /// A case must have one of these.
    pub tags: Vec<String>,
    pub api: Option<Api>,
    pub overrides: Vec<Override>,
    /// Also evaluate expressions, as a run would.
    pub validate: bool,
    /// Also find every file that each case depends on.
    pub track_inputs: bool,
}

#[derive(Default)]
pub struct Plan {
    pub cases: Vec<Planned>,
    pub invalid: Vec<Outcome>,
}

/// A valid case.
pub struct Planned {
    pub file: Arc<ManifestFile>,
    /// Its number within the file.
    pub index: usize,
    pub id: String,
    pub description: String,
    pub tags: Vec<String>,
    pub timeout: Duration,
    pub requires: Vec<Requirement>,
    pub xfail: Vec<Xfail>,
    pub builds: Vec<Build>,
    /// The stems of its snapshots' names.
    pub snapshots: Vec<String>,
    pub snapshot_per_device: bool,
    pub(super) calls_python: bool,
    /// Present if it has `range` axes.
    pub(super) ranged: Option<Ranged>,
    /// The files that it reads, by the paths that it finds them under. Empty without [`Selection::track_inputs`].
    pub inputs: Vec<PathBuf>,
}

/// A case on one API.
pub struct Build {
    pub api: Api,
    /// Equal for cases that share a program.
    pub program: u64,
    pub device_bytes: usize,
    pub language: Language,
    pub compiler: Option<Compiler>,
    /// It launches clusters or passes tensor maps.
    pub needs_gpu: bool,
    /// Empty if its code is inline, or is made by a command.
    pub(super) files: Vec<PathBuf>,
}

impl Build {
    /// Why the case is sure to be skipped on `device`. nextest must know that before it runs anything.
    pub fn obstacle_on(&self, device: &Device, settings: &Settings) -> Option<String> {
        let has_ptx =
            |path: &PathBuf| Bytes::open(path).is_ok_and(|it| ptx_of_fatbin(&it, device.architecture).is_ok());
        match self.language {
            Language::Cubin if device.is_engine() && !self.files.iter().all(has_ptx) => {
                Some("a cubin without line information is only machine code, which needs a GPU".into())
            }
            _ if self.needs_gpu && device.is_engine() && !settings.options.only_build => {
                Some("the PTX engine lacks clusters and tensor maps".into())
            }
            Language::CudaCpp => cuda::compilers(self.compiler).err(),
            _ => None,
        }
    }
}

impl Plan {
    /// `on_api` hears of each API as soon as a case is seen to have a source for it.
    pub fn load(selection: &Selection, on_api: &(dyn Fn(Api) + Sync)) -> Result<Self, discover::Error> {
        let located: Vec<_> =
            discover::manifests(&selection.paths)?.into_iter().map(|it| (project::locate(&it), it)).collect();
        let mut projects = HashMap::new();
        for ((root, _), _) in &located {
            projects.entry(root.as_path()).or_insert_with(|| Project::load(root));
        }
        let loader = Loader { selection, on_api, rival_ids: Mutex::default() };
        let load = |((root, name), path): &((PathBuf, String), PathBuf)| {
            loader.load(path, name, &projects[root.as_path()]).unwrap_or_else(|message| {
                let whole_file = Box::new(invalid(&project::shown(path), name.clone(), message));
                Vec::from_iter(selection.might_take_from(name, path).then_some(Err(whole_file)))
            })
        };
        let mut plan = Self::default();
        for result in located.par_iter().map(load).collect::<Vec<_>>().into_iter().flatten() {
            match result {
                Ok(planned) => plan.cases.push(planned),
                Err(outcome) => plan.invalid.push(*outcome),
            }
        }
        Ok(plan)
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.cases.retain(|case| keep(&case.id));
        self.invalid.retain(|outcome| keep(&outcome.id));
    }

    /// Two cases with one id, which only those of different projects can have.
    pub fn shared_id(&self) -> Option<(&Planned, &Planned)> {
        let mut seen = HashMap::new();
        self.cases.iter().find_map(|case| Some((seen.insert(&case.id, case)?, case)))
    }

    /// An id that was asked for and led to no case, which is most likely a slip. Other filters may leave one out.
    pub fn missing_id<'a>(&self, selection: &'a Selection) -> Option<&'a String> {
        let is_filtered = selection.api.is_some() || !selection.tags.is_empty() || !selection.filters.is_empty();
        let wanted = selection.ids.as_ref().filter(|_| !is_filtered && self.invalid.is_empty())?;
        let found: HashSet<&String> = self.cases.iter().map(|case| &case.id).collect();
        wanted.iter().filter(|id| !found.contains(id)).min()
    }

    pub fn len(&self) -> usize {
        self.cases.len() + self.invalid.len()
    }
}

fn invalid(file: &str, id: String, message: String) -> Outcome {
    Outcome { file: file.to_owned(), id, ..Outcome::new(Status::Invalid, message) }
}

/// A valid case, or the outcome of an invalid one.
type Loaded = Result<Planned, Box<Outcome>>;

struct Loader<'a> {
    selection: &'a Selection,
    on_api: &'a (dyn Fn(Api) + Sync),
    /// The ids of each manifest that others could share an id with.
    rival_ids: Mutex<HashMap<PathBuf, Arc<HashSet<String>>>>,
}

impl Loader<'_> {
    fn parse(&self, path: &Path, name: &str, project: &Project) -> Result<Document, String> {
        let shown = project::shown(path);
        let text = path.to_str().map_or(Err("its path is not UTF-8".into()), |_| ManifestFile::read_text(path));
        let text = text.map_err(|why| format!("error: cannot read {shown}: {why}"))?;
        let (path, name, overrides) = (path.to_owned(), name.to_owned(), self.selection.overrides.clone());
        let file = Arc::new(ManifestFile { path, shown, name, text, project: project.clone(), overrides });
        Document::parse(file.clone()).map_err(|problems| file.render(&problems))
    }

    fn ids_of_rival(&self, path: &Path, name: &str, project: &Project) -> Arc<HashSet<String>> {
        let known = || self.rival_ids.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(ids) = known().get(path) {
            return ids.clone();
        }
        let ids = self.parse(path, name, project).map(|rival| (0..rival.count()).map(|it| rival.id(it)).collect());
        known().entry(path.to_owned()).or_insert(Arc::new(ids.unwrap_or_default())).clone()
    }

    /// Baselines, reports and tests go by id, so no two cases of a project may share one, selected or not.
    fn check_ids(&self, document: &Document) -> Result<(), String> {
        let file = &document.file;
        for (path, name) in ids::rivals(&file.path, &file.name) {
            let theirs = self.ids_of_rival(&path, name, &file.project);
            if let Some(id) = (0..document.count()).map(|index| document.id(index)).find(|id| theirs.contains(id)) {
                let (ours, rival) = (&file.shown, project::shown(&path));
                return Err(format!("error: {ours} and {rival} both have a case with the id `{id}`; rename one"));
            }
        }
        Ok(())
    }

    /// An error is about the whole file.
    fn load(&self, path: &Path, name: &str, project: &Result<Project, String>) -> Result<Vec<Loaded>, String> {
        let document = self.parse(path, name, project.as_ref()?)?;
        self.check_ids(&document)?;
        let one = |index| self.load_case(&document, index);
        // One fault in a large matrix is told once, and at once.
        if document.count() >= 1000
            && let Some(Err(outcome)) = one(0)
            && matches!(one(document.count() - 1), Some(Err(last)) if last.message == outcome.message)
        {
            return Err(outcome.message);
        }
        Ok((0..document.count()).into_par_iter().with_min_len(32).filter_map(one).collect())
    }

    /// `None` if the case is not selected.
    fn load_case(&self, document: &Document, index: usize) -> Option<Loaded> {
        let (selection, id, tags) = (self.selection, document.id(index), document.tags(index));
        if !selection.takes(&id, &tags) {
            return None;
        }
        let mut apis = document.apis(index);
        let has_no_source = apis.is_empty();
        apis.retain(|&api| selection.api.is_none_or(|wanted| wanted == api));
        apis.iter().copied().for_each(self.on_api);
        if has_no_source {
            // Any API will do, since resolving reports the missing source.
            apis.push(Api::OpenCl);
        }
        match apis.into_iter().map(|api| resolve(document, index, api, selection.validate)).collect() {
            Ok(cases) => Planned::new(document, index, id, tags, cases, selection.track_inputs).map(Ok),
            Err(message) => Some(Err(Box::new(invalid(&document.file.shown, id, message)))),
        }
    }
}

fn resolve(document: &Document, index: usize, api: Api, validate: bool) -> Result<Case, String> {
    let case = document.resolve(index, api, None).map_err(|problems| document.file.render(&problems))?;
    match validate.then(|| execute::validate(&case)) {
        Some(Err(stop)) => Err(execute::outcome_of(stop, &case).message),
        _ => Ok(case),
    }
}

impl Planned {
    fn new(
        document: &Document,
        index: usize,
        id: String,
        tags: Vec<String>,
        mut cases: Vec<Case>,
        track_inputs: bool,
    ) -> Option<Self> {
        let build = |case: &Case| {
            let mut program = xxhash_rust::xxh3::Xxh3Default::new();
            let Kernel { code, defines, options, entries, .. } = &case.kernel;
            (code, defines, options, (case.api() == Api::Cuda).then_some(entries)).hash(&mut program);
            let needs_gpu = case.launches.iter().any(|launch| launch.cluster.is_some())
                || case.args().any(|arg| matches!(arg, Arg::TensorMap { .. }));
            Build {
                api: case.api(),
                program: program.finish(),
                device_bytes: case.device_bytes(),
                language: case.kernel.language,
                compiler: case.kernel.compiler,
                needs_gpu,
                files: if let Code::Files(paths) = code { paths.clone() } else { Vec::new() },
            }
        };
        let builds = cases.iter().map(build).collect();
        let inputs = cases.iter().filter(|_| track_inputs).flat_map(inputs_of).collect();
        let case = cases.pop()?;
        let snapshots = case.snapshots.iter().map(|array| snapshot::stem(&case.suffix, array)).collect();
        let description = document.description(index);
        let Case { file, timeout, requires, xfail, snapshot_per_device, python, .. } = case;
        Some(Self {
            file,
            index,
            id,
            description,
            tags,
            timeout,
            requires,
            xfail,
            builds,
            snapshots,
            snapshot_per_device,
            calls_python: python.is_some(),
            ranged: Ranged::of(document, index),
            inputs,
        })
    }

    pub fn apis(&self) -> impl Iterator<Item = Api> {
        self.builds.iter().map(|build| build.api)
    }

    /// This one case with other values for some parameters. Any runner's warm workers can run it.
    /// An error is the outcome of a case that those values make invalid.
    pub fn with_overrides(&self, overrides: &[Override]) -> Result<Self, Box<Outcome>> {
        let invalid = |message| Box::new(invalid(&self.file.shown, self.id.clone(), message));
        let parse = |file: Arc<ManifestFile>| Document::parse(file).map_err(|it| invalid(self.file.render(&it)));
        let mut file = ManifestFile::clone(&self.file);
        file.overrides.extend_from_slice(overrides);
        let (old, new) = (parse(self.file.clone())?, parse(Arc::new(file))?);
        // An override shortens its axis, so the case has another number. It is known by the values that stay.
        let unchanged = |document: &Document, index: usize| {
            let mut values: Vec<(String, Plain)> =
                document.combination(index).into_iter().map(|(name, it, _)| (name.value.clone(), it.clone())).collect();
            values.retain(|(name, _)| overrides.iter().all(|set| set.name != *name));
            (document.variant(index).span.clone(), values)
        };
        let wanted = unchanged(&old, self.index);
        let index = (0..new.count()).find(|&index| unchanged(&new, index) == wanted);
        let index = index.ok_or_else(|| invalid("no case has these values".into()))?;
        let cases =
            self.apis().map(|api| resolve(&new, index, api, false)).collect::<Result<_, _>>().map_err(invalid)?;
        Ok(Self::new(&new, index, new.id(index), self.tags.clone(), cases, false).expect("a case has an API"))
    }

    /// The case must have a source for `api`.
    pub fn build(&self, api: Api) -> &Build {
        self.builds.iter().find(|build| build.api == api).expect("it has a source for this API")
    }

    pub fn snapshot_folder(&self) -> PathBuf {
        snapshot::folder(&self.file.project.root, &self.file.name)
    }

    /// Says whose outcome it is.
    pub fn label(&self, outcome: Outcome, device: Option<String>) -> Outcome {
        Outcome { file: self.file.shown.clone(), id: self.id.clone(), device, ..outcome }
    }
}

fn inputs_of(case: &Case) -> Vec<PathBuf> {
    Origins::of(&case.kernel).files.iter().chain(case.data_files()).cloned().collect()
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    fn plan(text: &str) -> Plan {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.toml");
        std::fs::write(&path, text).unwrap();
        let plan = Plan::load(&Selection { paths: vec![path], ..Selection::default() }, &|_| {}).unwrap();
        assert!(plan.invalid.is_empty(), "{}", plan.invalid[0].message);
        plan
    }

    /// The first case of a manifest.
    pub fn planned(text: &str) -> Planned {
        plan(text).cases.swap_remove(0)
    }

    #[test]
    fn one_case_takes_other_values_and_keeps_the_rest() {
        let plan = plan(
            r#"
            matrix = { n = [1, 2, 3], step = [4, 5] }
            kernel.opencl = "kernel void k(global int *y, int step) { y[get_global_id(0)] = step; }"
            buffers.y = { type = "i32", shape = "n", intent = "out", expect = "step" }
            launch = { entry = "k", global = "n", args = ["y", { i32 = "step" }] }
            case = [{ name = "one" }, { name = "two" }]
            "#,
        );
        let set = |value: &str| [Override { name: "n".into(), value: value.into() }];
        let case = plan.cases.iter().find(|case| case.id == "a/two[n=3,step=5]").unwrap();
        let other = case.with_overrides(&set("257")).unwrap();
        assert_eq!((other.id.as_str(), other.builds[0].device_bytes), ("a/two[n=257,step=5]", 257 * 4));
        assert_eq!(other.with_overrides(&set("9")).unwrap().id, "a/two[n=9,step=5]");
        assert_eq!(case.with_overrides(&set("-1")).err().map(|outcome| outcome.status), Some(Status::Invalid));
    }
}
