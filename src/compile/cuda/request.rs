//! What both compilers are asked for, and what they give.

use super::Version;
use crate::compile::refusal::is_error;
use crate::compile::{Cause, Refusal, Unit};
use crate::manifest::case::Kernel;
use crate::source::symbol::Name;
use std::fmt::Write;
use std::path::PathBuf;

/// What the compiler calls the lines that we add for one entry. Its number follows.
const ENTRY_LABEL: &str = "kerncase-entry-";

/// Its instance for a kernel's type has a symbol that spells the parameters, even where the kernel is `extern "C"`.
pub const SIGNATURE_PROBE: &str = "kerncase_signature";

#[derive(Clone, Copy, Hash)]
pub struct Target {
    pub architecture: u32,
    /// It may use what only this very architecture has, as with `sm_90a`.
    pub is_specific: bool,
}

#[derive(Clone, Copy, PartialEq, Hash)]
pub enum Form {
    /// PTX, and a cubin if the compiler knows the architecture.
    Optimized,
    /// Plain PTX with debug information.
    Debug,
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub kernel: &'a Kernel,
    pub unit: &'a Unit,
    pub target: Target,
    pub form: Form,
    /// The kernels to instantiate and to find the symbols of.
    pub entries: &'a [Name],
}

pub struct Output {
    pub ptx: String,
    pub cubin: Vec<u8>,
    pub named: Vec<NamedEntry>,
    /// All the files that the compiler read, if it can list them.
    pub headers: Option<Vec<PathBuf>>,
    pub version: Version,
}

pub struct NamedEntry {
    pub entry: String,
    pub symbol: String,
    /// The symbol of its instance of [`SIGNATURE_PROBE`].
    pub probe: String,
}

/// The options of one build, which both compilers spell alike.
pub struct Options {
    pub words: Vec<String>,
    pub gives_cubin: bool,
}

impl Request<'_> {
    /// `known` are the architectures that the compiler can build for.
    pub fn options(&self, compiler: &str, version: Version, known: &[u32]) -> Result<Options, Refusal> {
        let mut words = self.kernel.options.clone();
        let place_of = |flags: &[&str]| words.iter().position(|word| flags.iter().any(|flag| word.starts_with(flag)));
        let has_debug = place_of(&["-G", "--device-debug"]).is_some();
        let has_lines = place_of(&["-lineinfo", "--generate-line-info"]).is_some();
        let gives_cubin = match place_of(&["-arch", "--gpu-architecture", "-gencode", "--generate-code"]) {
            Some(at) => words[at..].iter().take(2).any(|word| word.contains("sm_") || word.ends_with("native")),
            None => {
                let (architecture, is_real) = self.architecture(compiler, version, known)?;
                words.push(format!("--gpu-architecture={architecture}"));
                is_real
            }
        };
        match self.form {
            Form::Debug if !has_debug => words.push("-G".into()),
            Form::Optimized if !has_debug && !has_lines => words.push("-lineinfo".into()),
            _ => {}
        }
        Ok(Options { words, gives_cubin: gives_cubin && self.form == Form::Optimized })
    }

    /// A compiler that is older than the GPU writes PTX for the newest that it knows, and the driver does the rest.
    fn architecture(&self, compiler: &str, version: Version, known: &[u32]) -> Result<(String, bool), Refusal> {
        let Target { architecture, is_specific } = self.target;
        let suffix = if is_specific { "a" } else { "" };
        let fix = match known.iter().copied().filter(|&it| it <= architecture).max() {
            Some(same) if same == architecture && self.form == Form::Optimized => {
                return Ok((format!("sm_{same}{suffix}"), true));
            }
            Some(older) if older == architecture || !is_specific => {
                return Ok((format!("compute_{older}{suffix}"), false));
            }
            Some(_) => "install a newer toolkit",
            None => "install an older toolkit, such as CUDA 12's",
        };
        let headline = format!("the {compiler} of {version} cannot build for sm_{architecture}{suffix}; {fix}");
        Err(Refusal::new(Cause::Compiler, headline, ""))
    }

    /// C++ for the address of each entry, and for that of its probe.
    pub fn addresses(&self) -> impl Iterator<Item = [String; 2]> {
        self.entries.iter().map(|entry| {
            let address = match &entry.parameters {
                Some(types) => format!("static_cast<void (*)({})>(&{})", types.join(", "), entry.path),
                None => format!("&{}", entry.path),
            };
            let probe = format!("&{SIGNATURE_PROBE}<decltype({address})>");
            [address, probe]
        })
    }

    /// The lines that follow the source. `line` gives those for one entry, from its number and its `addresses`.
    pub fn epilogue(&self, line: impl Fn(usize, [String; 2]) -> String) -> String {
        let mut text = String::new();
        for (nth, addresses) in self.addresses().enumerate() {
            if nth == 0 {
                let _ = writeln!(text, "template <class> __global__ void {SIGNATURE_PROBE}() {{}}");
            }
            let _ = writeln!(text, "#line 1 \"{ENTRY_LABEL}{nth}\"\n{}", line(nth, addresses));
        }
        text
    }

    /// Compiles, leaving out each entry that is no C++ name of one kernel: it may still be a symbol, be overloaded or
    /// lack its namespace. Returns those with their errors.
    pub fn without_unknown_entries(
        &self,
        compile: impl Fn(&Request) -> Result<Output, Refusal>,
    ) -> Result<(Output, Vec<(String, String)>), Refusal> {
        let (mut entries, mut unknown) = (self.entries.to_vec(), Vec::new());
        loop {
            let refusal = match compile(&Request { entries: &entries, ..*self }) {
                Ok(output) => return Ok((output, unknown)),
                Err(refusal) => refusal,
            };
            let first_error = refusal.log.lines().find(|line| is_error(line)).and_then(error_in_entry);
            let Some((nth, error)) = first_error.filter(|(nth, _)| *nth < entries.len()) else {
                return Err(without_errors_in_entries(refusal));
            };
            unknown.push((entries.remove(nth).to_string(), error.to_owned()));
        }
    }

    pub fn named(&self, symbols: Vec<[String; 2]>) -> Vec<NamedEntry> {
        let pairs = self.entries.iter().zip(symbols);
        pairs.map(|(entry, [symbol, probe])| NamedEntry { entry: entry.to_string(), symbol, probe }).collect()
    }
}

/// The entry's number and the error's text, if the error is in a line that we added.
fn error_in_entry(line: &str) -> Option<(usize, &str)> {
    let (place, error) = line.split_once(": ")?;
    Some((place.split_once(ENTRY_LABEL)?.1.split('(').next()?.parse().ok()?, error))
}

/// An error in the source brings others in our own lines, which would only confuse.
fn without_errors_in_entries(refusal: Refusal) -> Refusal {
    let is_ours = |line: &str| error_in_entry(line).is_some() || line.starts_with("__nv_name_map");
    let log = refusal.log.lines().take_while(|line| !is_ours(line)).collect::<Vec<_>>().join("\n");
    if log.trim().is_empty() { refusal } else { Refusal { log, ..refusal } }
}
