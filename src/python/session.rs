//! Answers a question about a function from the cache, or else from an interpreter that it starts.

use super::SHELF;
use super::dependencies::{Chain, Chains, Read};
use super::interpreter::{self, Answer, Argument, Interpreter, Request, SERVER};
use crate::data::dump;
use crate::manifest::project::{Project, shown};
use crate::manifest::python::Call;
use crate::os::Bytes;
use crate::outcome::Stop;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::path::{Path, PathBuf};
use xxhash_rust::xxh3::Xxh3Default;

/// Variables that decide which modules an interpreter finds.
const SEARCH_VARIABLES: [&str; 4] = ["PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PYENV_VERSION"];

/// The arguments of a call. They are made only if the cache has no result.
pub struct Arguments<'a> {
    pub seed: u64,
    /// Stands for all their names and values.
    pub fingerprint: u128,
    pub make: MakeArguments<'a>,
}

type MakeArguments<'a> = &'a dyn Fn(&mut Interpreter) -> Result<IndexMap<String, Argument>, Stop>;

#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    answer: Answer,
    /// What installed modules, the folder's modules and the function's own file had read by then.
    chains: [Chain; 3],
}

/// An interpreter, with the chains of what it has read.
struct Running {
    interpreter: Interpreter,
    shared: Chain,
    /// By the project's root and the folder of the references.
    folders: HashMap<(PathBuf, PathBuf), Folder>,
}

#[derive(Default)]
struct Folder {
    chain: Chain,
    files: HashMap<PathBuf, Chain>,
}

/// What lasts only for one run, within which no file is taken to change.
#[derive(Default)]
struct Run {
    number: u64,
    chains: Chains,
    /// By the project's root: its interpreter, and the part of every key that stands for that.
    programs: HashMap<PathBuf, (PathBuf, u128)>,
    signatures: HashMap<u128, Entry>,
}

#[derive(Default)]
pub struct Session {
    run: Run,
    /// By the path of the program.
    running: HashMap<PathBuf, Running>,
    /// The chains of every answer since [`Self::begin`].
    used: HashSet<Chain>,
}

impl Session {
    /// Begins a case of the run with this number.
    pub fn begin(&mut self, run: u64) {
        if self.run.number != run {
            self.run = Run { number: run, ..Run::default() };
        }
        self.used.clear();
    }

    /// The user's files and folders on which the case's answers, or its errors, depend.
    pub fn users_reads(&self) -> impl Iterator<Item = &Read> {
        self.used.iter().flat_map(|&chain| self.run.chains.users_reads(chain))
    }

    /// What the function returns for `arguments`, or with none, what its parameters are.
    pub fn ask(
        &mut self,
        project: &Project,
        call: &Call,
        arguments: Option<Arguments>,
    ) -> Result<(Answer, Bytes), Stop> {
        let (program, identity) =
            self.run.programs.entry(project.root.clone()).or_insert_with(|| identify(project)).clone();
        let question = arguments.as_ref().map(|arguments| (arguments.seed, arguments.fingerprint));
        let key = hash((identity, &project.root, &call.file, &call.function, question));

        let remembered = self.run.signatures.get(&key).map(|entry| (entry.clone(), Bytes::from(Vec::new())));
        let cached = remembered.or_else(|| SHELF.map::<Entry>(key));
        let (entry, bytes) = match cached {
            Some((entry, bytes)) if entry.chains.iter().all(|&it| self.run.chains.is_unchanged(it)) => (entry, bytes),
            _ => {
                let (entry, bytes) = self.ask_python(program, &project.root, call, arguments)?;
                SHELF.store(key, &entry, &bytes);
                (entry, bytes)
            }
        };
        self.used.extend(entry.chains);
        if question.is_none() {
            self.run.signatures.insert(key, entry.clone());
        }
        Ok((entry.answer, bytes))
    }

    fn ask_python(
        &mut self,
        program: PathBuf,
        root: &Path,
        call: &Call,
        arguments: Option<Arguments>,
    ) -> Result<(Entry, Bytes), Stop> {
        let chains = &mut self.run.chains;
        // It is put back only once it has answered. An installed module cannot be loaded anew, so a change ends it too.
        let mut running = match self.running.remove(&program).filter(|running| chains.is_unchanged(running.shared)) {
            Some(running) => running,
            None => Running {
                interpreter: Interpreter::start(&program).map_err(Stop::Error)?,
                shared: None,
                folders: HashMap::new(),
            },
        };
        let Running { interpreter, shared, folders } = &mut running;
        let folder = folders.entry((root.to_owned(), call.file.parent().unwrap_or(root).to_owned())).or_default();
        let own = folder.files.get(&call.file).copied().flatten();
        let forget = !chains.is_unchanged(folder.chain) || !chains.is_unchanged(own);
        if forget {
            *folder = Folder::default();
        }

        let seed = arguments.as_ref().map_or(0, |arguments| arguments.seed);
        let arguments = arguments.map(|arguments| (arguments.make)(interpreter)).transpose()?;
        let request = Request { file: &call.file, root, function: &call.function, forget, seed, arguments };
        let reply =
            interpreter.ask(&request).map_err(|how| call.problem(format!("Python {how}{}", interpreter.printed())))?;

        // `--dump` spares the files that manifests name, but cannot know beforehand what a function will open.
        let reads = reply.shared.iter().chain(&reply.folder).chain(&reply.own);
        if let Some(path) = reads.filter_map(Read::users_path).find(|path| dump::is_replaceable(path)) {
            let advice = "which the next `--dump` would replace; read a copy of it outside the dump's folder";
            return Err(call.problem(format!("it reads {}, {advice}", shown(path))).into());
        }

        let own = folder.files.entry(call.file.clone()).or_default();
        *shared = chains.extend(*shared, reply.shared);
        folder.chain = chains.extend(folder.chain, reply.folder);
        *own = chains.extend(*own, reply.own);
        let entry = Entry { answer: reply.answer, chains: [*shared, folder.chain, *own] };
        self.used.extend(entry.chains);
        let bytes = interpreter.take_bytes(&entry.answer.arrays)?;
        let error = reply.error.map(|error| call.problem(error + &interpreter.printed()));
        self.running.insert(program, running);
        error.map_or(Ok((entry, bytes)), |problem| Err(problem.into()))
    }
}

fn identify(project: &Project) -> (PathBuf, u128) {
    let program = interpreter::program(project);
    let identity = hash((&program, program.canonicalize().ok(), SEARCH_VARIABLES.map(std::env::var_os), SERVER));
    (program, identity)
}

pub fn hash(value: impl Hash) -> u128 {
    let mut hasher = Xxh3Default::new();
    value.hash(&mut hasher);
    hasher.digest128()
}
