//! nvcc, which builds ordinary CUDA files with their host code and standard headers.
//!
//! nvcc hands its arguments to a shell with little quoting. So it runs in a folder of its own, and reaches the user's
//! folders through links with plain names.

use super::Version;
use super::request::{Output, Request};
use super::toolkit::Tool;
use crate::compile::places::LABEL;
use crate::compile::unit::prelude;
use crate::compile::{Cause, Refusal};
use crate::manifest::case::Code;
use crate::manifest::project::shown;
use regex_lite::{Captures, Regex};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::{fs, io};

const LINK: &str = "kerncase-folder-";
/// Its value is an entry's address and its probe's, whose symbols the PTX then spells.
const ADDRESSES: &str = "kerncase_addresses_";

/// The folder that nvcc runs in.
struct Workshop {
    folder: tempfile::TempDir,
    /// Where each link leads.
    linked: Vec<PathBuf>,
}

impl Workshop {
    /// A plain name for `folder`.
    fn link(&mut self, folder: &Path) -> io::Result<String> {
        if let Some(known) = self.linked.iter().position(|linked| linked == folder) {
            return Ok(format!("{LINK}{known}"));
        }
        let name = format!("{LINK}{}", self.linked.len());
        std::os::unix::fs::symlink(folder, self.folder.path().join(&name))?;
        self.linked.push(folder.to_owned());
        Ok(name)
    }

    /// Puts the true folders back into a log or PTX, as `spell` writes them.
    fn unlink(&self, text: &str, spell: impl Fn(&Path) -> String) -> String {
        let link = Regex::new(&format!(r#"(?:[^\s"]*/)?{LINK}(\d+)/"#)).expect("a valid pattern");
        let true_folder = |found: &Captures| match found[1].parse().ok().and_then(|nth: usize| self.linked.get(nth)) {
            Some(folder) => Path::new(&spell(folder)).join("").to_string_lossy().into_owned(),
            None => found[0].to_owned(),
        };
        let relink =
            |line: &str| if line.contains(LINK) { link.replace_all(line, true_folder).into() } else { line.to_owned() };
        text.split_inclusive('\n').map(relink).collect()
    }

    fn read(&self, extension: &str) -> io::Result<Vec<u8>> {
        fs::read(self.folder.path().join(LABEL).with_extension(extension))
    }
}

fn broken(what: impl std::fmt::Display) -> Refusal {
    Refusal::new(Cause::Compiler, format!("nvcc cannot run: {what}"), "")
}

/// The compiler's version, and the architectures that it knows.
fn describe(nvcc: &Tool) -> Result<&'static (Version, Vec<u32>), Refusal> {
    static DESCRIBED: OnceLock<Result<(Version, Vec<u32>), Refusal>> = OnceLock::new();
    let answer = |option| -> Result<String, Refusal> {
        let output = Command::new(&nvcc.path).arg(option).stdin(Stdio::null()).output().map_err(broken)?;
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    };
    let ask = || {
        let (about, listed) = (answer("--version")?, answer("--list-gpu-arch")?);
        let mut release =
            about.split_once("release ").unwrap_or_default().1.split(['.', ',']).map_while(|it| it.parse().ok());
        let version = release.next().zip(release.next()).ok_or_else(|| broken("it does not tell its version"))?;
        let known = listed.lines().filter_map(|line| line.strip_prefix("compute_")?.parse().ok()).collect();
        Ok((Version(version.0, version.1), known))
    };
    DESCRIBED.get_or_init(ask).as_ref().map_err(Refusal::clone)
}

pub fn compile(nvcc: &Tool, request: &Request) -> Result<Output, Refusal> {
    let (version, known) = describe(nvcc)?;
    let options = request.options("nvcc", *version, known)?;
    let mut workshop = Workshop { folder: tempfile::tempdir().map_err(broken)?, linked: Vec::new() };
    let mut command = command(nvcc, request, &mut workshop).map_err(broken)?;
    command.args(&options.words).args(if options.gives_cubin { &["-cubin", "--keep"][..] } else { &["-ptx"] });
    let ended = command.output().map_err(broken)?;
    if !ended.status.success() {
        let log = String::from_utf8_lossy(&[ended.stderr, ended.stdout].concat()).into_owned();
        return Err(refusal(workshop.unlink(&log, shown)));
    }
    let in_ptx = |folder: &Path| folder.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\"");
    let ptx = workshop.unlink(&String::from_utf8_lossy(&workshop.read("ptx").map_err(broken)?), in_ptx);
    let cubin = if options.gives_cubin { workshop.read("cubin").map_err(broken)? } else { Vec::new() };
    let symbols = (0..request.entries.len()).map_while(|nth| symbols_of_entry(&ptx, nth)).collect();
    let headers = workshop.read("d").ok().and_then(|rule| files_read(&String::from_utf8_lossy(&rule), &workshop));
    Ok(Output { named: request.named(symbols), ptx, cubin, headers, version: *version })
}

fn command(nvcc: &Tool, request: &Request, workshop: &mut Workshop) -> io::Result<Command> {
    let kernel = request.kernel;
    let mut text = match &kernel.code {
        Code::Files(paths) if !paths.iter().any(|path| path.to_string_lossy().contains(['"', '\n'])) => {
            // Included where it lies, a file finds its neighbours just as it does in its own project.
            let mut text = prelude(kernel);
            for path in paths {
                let (folder, name) = (workshop.link(&path.with_file_name(""))?, path.file_name().unwrap_or_default());
                text += &format!("#include \"{folder}/{}\"\n", name.display());
            }
            text
        }
        _ => request.unit.text().into_owned(),
    };
    text += &request.epilogue(|nth, [entry, probe]| {
        format!("extern \"C\" {{ __device__ void *{ADDRESSES}{nth}[] = {{ (void *){entry}, (void *){probe} }}; }}")
    });
    let main = format!("{LABEL}.cu");
    fs::write(workshop.folder.path().join(&main), text)?;

    let mut command = Command::new(&nvcc.path);
    command.current_dir(workshop.folder.path()).env("LC_ALL", "C").env("TMPDIR", ".").stdin(Stdio::null());
    command.args([&main, "-MD", "-MF", &format!("{LABEL}.d")]);
    for folder in kernel.include.iter().filter(|folder| folder.path.is_dir()) {
        // A folder that the user did not name must not hide a system header with its own `time.h` or `cuda.h`.
        let flag = if folder.is_named { "-I" } else { "-Xcompiler=-idirafter," };
        command.arg(format!("{flag}{}", workshop.link(&folder.path)?));
    }
    Ok(command)
}

fn refusal(log: String) -> Refusal {
    let has = |words: &[&str]| words.iter().any(|word| log.contains(word));
    if has(&["host compiler properties", "cc1plus'", "gcc: No such file", "gcc: not found", "unsupported GNU version"])
    {
        let headline = "nvcc needs a g++ that it supports (Debian and Ubuntu: g++; conda-forge: gxx)";
        Refusal::new(Cause::Compiler, headline, log)
    } else if has(&["died due to signal", "No space left on device"]) {
        Refusal::new(Cause::Compiler, "nvcc failed for a reason of its own", log)
    } else if has(&["nvcc fatal", "unrecognized command-line option", "Command-line error", "Unknown option"]) {
        Refusal::new(Cause::Options, "nvcc refuses its options", log)
    } else {
        Refusal::new(Cause::of_errors(&log), "the build with nvcc failed", log)
    }
}

/// Reads `kerncase_addresses_0[2] = {entry, probe};`.
fn symbols_of_entry(ptx: &str, nth: usize) -> Option<[String; 2]> {
    let list = ptx.split_once(&format!("{ADDRESSES}{nth}["))?.1.split_once('{')?.1.split_once('}')?.0;
    list.split_once(',').map(|(entry, probe)| [entry.trim().to_owned(), probe.trim().to_owned()])
}

/// The files in the rule that `-MD` writes, one a line, or nothing if one of them cannot be found.
fn files_read(rule: &str, workshop: &Workshop) -> Option<Vec<PathBuf>> {
    let mut files = indexmap::IndexSet::new();
    for line in rule.lines().skip(1).map(|line| line.trim_end_matches('\\').trim()).filter(|line| !line.is_empty()) {
        let name = line.replace("\\ ", " ");
        let path = PathBuf::from(workshop.unlink(&name, |folder| folder.to_string_lossy().into_owned()));
        // The others are our own labels.
        if path.is_absolute() {
            files.insert(path.exists().then_some(path)?);
        }
    }
    Some(files.into_iter().collect())
}
