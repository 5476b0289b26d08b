//! The code that a case will run: the capture's own, the user's, or a source that lies beside the capture.

use super::headers::{self, Search};
use super::identity::digest;
use super::model::{Api, Argument, Capture, Language, Launch, Program};
use super::project::file_name;
use super::search::inside;
use crate::declaration::{self, Declarations, Kernel, Kind};
use crate::os::Bytes;
use crate::source::options::{self, CompilerOption};
use crate::source::symbol::Name;
use anyhow::{Context, Result, bail, ensure};
use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};

/// What the user says of the code.
#[derive(Default)]
pub struct CodeOptions {
    pub kernel: Option<PathBuf>,
    pub entry: Option<String>,
    /// Real paths of folders with headers.
    pub include: Vec<PathBuf>,
    /// The code files in each folder with captures, which may hold thousands of those.
    pub neighbours: RefCell<HashMap<PathBuf, Vec<PathBuf>>>,
}

#[derive(Clone)]
pub struct Code {
    /// It came with the capture, so it is what was launched.
    pub is_captured: bool,
    pub kind: Language,
    pub stem: String,
    pub main: Bytes,
    /// By their file names beside `main`.
    pub headers: Vec<(String, Vec<u8>)>,
    /// The project's own source, which the case is to follow instead of a copy.
    pub in_project: Option<InProject>,
    /// Without include folders.
    pub options: Vec<String>,
    declarations: Declarations,
}

#[derive(Clone)]
pub struct InProject {
    pub source: PathBuf,
    pub include: Vec<PathBuf>,
}

/// Finds the code, and leaves each launch with the one entry that it has. `folder` is where the capture lies.
pub fn resolve(capture: &mut Capture, folder: &Path, project: &Path, options: &CodeOptions) -> Result<Code> {
    for launch in capture.launches.iter_mut().filter(|_| options.entry.is_some()) {
        launch.entry = Vec::from_iter(options.entry.clone());
    }
    let is_own = options.kernel.is_none() && capture.program.is_some();
    let mut code = match (&options.kernel, capture.program.clone()) {
        (Some(path), _) => from_user(capture, path, folder, project, options)?,
        (None, Some(program)) => from_capture(capture, program, folder, options)?,
        (None, None) => from_neighbour(capture, folder, options)?,
    };
    code.is_captured = is_own;
    // The one name that came with the code needs no search.
    for launch in capture.launches.iter_mut().filter(|launch| !is_own || launch.entry.len() != 1) {
        match code.entry(launch, &capture.name) {
            Ok(entry) => launch.entry = vec![entry],
            // Macros may hide the name from us; the compiler has the last word.
            Err(_) if (is_own || options.entry.is_some()) && !launch.entry.is_empty() => launch.entry.truncate(1),
            Err(error) => return Err(error),
        }
    }
    if code.stem.is_empty() {
        code.stem = capture.launches.first().map_or(capture.name.clone(), |launch| readable(&launch.entry[0]));
    }
    Ok(code)
}

/// A kernel's name without its mangling.
pub fn readable(entry: &str) -> String {
    Name::of_symbol(entry).bare().to_owned()
}

fn load(path: &Path, api: Api) -> Result<Program> {
    let known = Language::EXTENSIONS.iter().filter(|(_, language)| language.api() == api);
    let known = known.map(|&(extension, _)| extension).collect::<Vec<_>>().join(", .");
    let kind = Language::of_file(path)
        .filter(|language| language.api() == api)
        .with_context(|| format!("{} cannot run this capture, which needs one of .{known}", path.display()))?;
    let code = Bytes::open(path).with_context(|| path.display().to_string())?;
    let stem = path.file_stem().map(|stem| stem.to_string_lossy().into_owned()).filter(|stem| stem != "kernel");
    Ok(Program { kind, code, stem, headers: Vec::new() })
}

fn note_missing(capture: &mut Capture, missing: &[String]) {
    let note =
        |name: &String| format!("the header {name:?} was not found; if it is needed, name its folder with --include");
    capture
        .notes
        .extend(missing.iter().map(|name| file_name(name.rsplit('/').next().unwrap_or(name))).map(|name| note(&name)));
}

fn from_capture(capture: &mut Capture, mut program: Program, folder: &Path, options: &CodeOptions) -> Result<Code> {
    if program.headers.is_empty() && program.kind.is_source() {
        let gathered =
            headers::gather(&program.code, &Search { beside: folder, folders: &options.include, confined: true })?;
        note_missing(capture, &gathered.missing);
        program.headers = gathered.headers;
    }
    Ok(Code::new(program, &capture.options))
}

fn from_user(capture: &mut Capture, path: &Path, folder: &Path, project: &Path, options: &CodeOptions) -> Result<Code> {
    let mut program = load(path, capture.api)?;
    let source = path.canonicalize()?;
    let beside = source.with_file_name("");
    let recorded_folders =
        split_options(&capture.options).1.into_iter().filter_map(|folder| folder.canonicalize().ok());
    let folders: Vec<_> = options.include.iter().cloned().chain(recorded_folders).collect();
    let mut gathered = headers::Gathered::default();
    if program.kind.is_source() {
        gathered = headers::gather(&program.code, &Search { beside: &beside, folders: &folders, confined: false })?;
    }
    program.headers = gathered.headers;

    // A header that is nowhere to be found today is taken as it was recorded.
    let recorded = capture.program.as_ref().map_or(&[][..], |program| &program.headers);
    let (stale, missing): (Vec<_>, Vec<_>) =
        gathered.missing.into_iter().partition(|name| recorded.iter().any(|header| header.name == *name));
    if !stale.is_empty() {
        let shift = program.headers.len();
        program.headers.extend(recorded.iter().cloned().map(|mut header| {
            header.included_by = header.included_by.map(|index| index + shift);
            header
        }));
    }
    note_missing(capture, &missing);

    // What lies beside the capture is likely to be deleted with it.
    let is_kept = source.starts_with(project.join("kernels")) || source.starts_with(project) && beside != folder;
    let is_whole = stale.is_empty() && gathered.places.iter().all(|(path, _)| path.starts_with(project));
    let mut include: Vec<_> = folders.clone();
    include.retain(|folder| gathered.places.iter().any(|(_, through)| through.as_ref() == Some(folder)));
    let in_project = (is_kept && is_whole).then_some(InProject { source, include });
    if in_project.is_none() && capture.program.is_some() {
        let cause = if is_kept {
            "one of its headers is outside the project"
        } else {
            "it is not one of the project's sources"
        };
        capture.notes.push(format!("the kernel was copied, since {cause}: the case guards edits to the copy only"));
    }
    Ok(Code { in_project, ..Code::new(program, &capture.options) })
}

fn from_neighbour(capture: &mut Capture, folder: &Path, options: &CodeOptions) -> Result<Code> {
    let mut fitting = Vec::new();
    let mut neighbours = options.neighbours.borrow_mut();
    let names = match neighbours.entry(folder.to_owned()) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(unknown) => {
            let names = folder.read_dir()?.flatten().map(|entry| PathBuf::from(entry.file_name()));
            unknown.insert(names.filter(|name| Language::of_file(name).is_some()).collect())
        }
    };
    for name in names.iter() {
        let Ok(program) = inside(folder, name).and_then(|path| load(&path, capture.api)) else { continue };
        let mut trial = Capture { notes: Vec::new(), ..capture.clone() };
        let code = from_capture(&mut trial, program, folder, options)?;
        if capture.launches.iter().all(|launch| code.entry(launch, &capture.name).is_ok()) {
            fitting.push((code, trial.notes));
        }
    }
    let count = fitting.len();
    let Some((code, notes)) = fitting.pop().filter(|_| count == 1) else {
        let found = if count == 0 { "no file beside it has" } else { "several files beside it have" };
        bail!("the capture holds no code, and {found} its kernel; name the source or module with --kernel");
    };
    capture.notes.extend(notes);
    Ok(code)
}

/// The options that a case keeps, and the include folders.
fn split_options(words: &[String]) -> (Vec<String>, Vec<PathBuf>) {
    let (mut kept, mut folders) = (Vec::new(), Vec::new());
    for option in options::read(words) {
        match option {
            CompilerOption::Folder(folder) => folders.push(folder.into()),
            CompilerOption::File(file) => kept.extend(["-include".to_owned(), file]),
            CompilerOption::Other(word) if word == "-cl-kernel-arg-info" => {}
            CompilerOption::Other(word) => kept.push(word),
        }
    }
    (kept, folders)
}

impl Code {
    fn new(program: Program, options: &[String]) -> Self {
        let Program { kind, code, stem, headers } = program;
        let stem = stem.unwrap_or_default();
        let (main, headers) = headers::flatten(&code, &format!("{}.{}", file_name(&stem), kind.extension()), &headers);
        let options = if kind.takes_options() { split_options(options).0 } else { Vec::new() };
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let include = |name: &str| headers.iter().find(|header| header.0 == name).map(|header| text(&header.1));
        let declarations = kind.is_source().then(|| declaration::read(&text(&main), kind, &options, &include));
        Self {
            is_captured: false,
            kind,
            stem,
            main,
            headers,
            in_project: None,
            options,
            declarations: declarations.unwrap_or_default(),
        }
    }

    pub fn digest(&self) -> u64 {
        digest(self.headers.iter().map(|header| &header.1[..]).chain([&self.main[..]]))
    }

    pub fn variable(&self, name: &str) -> Option<&declaration::Parameter> {
        self.declarations.variables.iter().find(|variable| variable.name == name)
    }

    /// The declaration of a launch's kernel, if one is known and has as many parameters as the launch has arguments.
    pub fn declaration(&self, launch: &Launch) -> Option<Kernel> {
        let entry = launch.entry.first()?;
        let fits = |kernel: &Kernel| kernel.parameters.len() == launch.arguments.len();
        let mangled = declaration::demangle(entry).filter(fits);
        let Some(mut kernel) = self.declarations.kernel(&readable(entry)).cloned().filter(fits) else { return mangled };
        // The source has the names, and the symbol has the types that a template was given.
        for (parameter, exact) in
            kernel.parameters.iter_mut().zip(mangled.into_iter().flat_map(|kernel| kernel.parameters))
        {
            if parameter.element.is_none() && matches!(parameter.kind, Kind::Value | Kind::Buffer) {
                (parameter.kind, parameter.element) = (exact.kind, exact.element);
            }
        }
        Some(kernel)
    }

    pub fn parameter_count(&self, entry: &str) -> Option<usize> {
        self.declarations.kernel(&readable(entry)).map(|kernel| kernel.parameters.len())
    }

    pub fn is_source(&self) -> bool {
        self.kind.is_source()
    }

    pub fn mentions(&self, word: &str) -> bool {
        let is_in_name =
            |byte: Option<&u8>| byte.is_some_and(|byte| byte.is_ascii_alphanumeric() || b"_$".contains(byte));
        let texts = self.headers.iter().map(|header| &header.1[..]).chain([&self.main[..]]);
        !word.is_empty()
            && texts.into_iter().any(|text| {
                let mut starts = (0..text.len()).filter(|&at| text[at..].starts_with(word.as_bytes()));
                starts.any(|at| !is_in_name(text.get(at.wrapping_sub(1))) && !is_in_name(text.get(at + word.len())))
            })
    }

    /// Which of this code's kernels a launch means. With no name recorded, the capture's own name is the clue.
    fn entry(&self, launch: &Launch, capture_name: &str) -> Result<String> {
        let kernels = &self.declarations.kernels;
        let declared = || match kernels.iter().map(|kernel| kernel.name.as_str()).collect::<Vec<_>>() {
            names if names.is_empty() => String::new(),
            names => format!(" (it has {})", names.join(", ")),
        };
        if let [first, ..] = &launch.entry[..] {
            let is_declared = |entry: &&String| kernels.iter().any(|kernel| kernel.name == readable(entry));
            let is_mentioned = |entry: &&String| self.mentions(entry);
            // A fatbin may be compressed, names and all.
            let unseen = (self.kind == Language::Fatbin).then_some(first);
            let entry =
                launch.entry.iter().find(is_declared).or_else(|| launch.entry.iter().find(is_mentioned)).or(unseen);
            return (entry.cloned())
                .with_context(|| format!("the code has no kernel {first:?}{}; name one with --entry", declared()));
        }
        let takes_arguments = |kernel: &&Kernel| {
            let is_value = launch.arguments.iter().map(|argument| matches!(argument, Argument::Value { .. }));
            is_value.eq(kernel.parameters.iter().map(|parameter| parameter.kind == Kind::Value))
        };
        let named = kernels.iter().filter(|kernel| capture_name.starts_with(&kernel.name));
        let candidates: Vec<_> = match named.max_by_key(|kernel| kernel.name.len()) {
            Some(kernel) => vec![kernel],
            None => kernels.iter().filter(takes_arguments).collect(),
        };
        ensure!(candidates.len() == 1, "the capture does not name its kernel{}; name it with --entry", declared());
        Ok(candidates[0].name.clone())
    }
}
