//! `kerncase new`: writes a commented manifest from a kernel's signature.

mod draft;
mod entry;

use super::Exit;
use super::output::write;
use crate::data::Api;
use crate::declaration::{self, Declarations, Kernel};
use crate::manifest::project::{Project, shown, without_mark};
use crate::report::print_line;
use crate::runner::discover;
use crate::source::Language;
use crate::source::options::{self, CompilerOption};
use anyhow::{Context, Result, anyhow, ensure};
use std::cell::RefCell;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Args {
    /// A .cl, .cu or .cuh file. It is looked for in kernels/ too
    kernel: PathBuf,
    /// The kernel, if the file has several, such as `blur`, `ops::scale<float>` or `fill(int*, int)`
    #[arg(long)]
    entry: Option<String>,
    /// Where to write the manifest [default: cases/ENTRY.toml]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn main(args: &Args) -> Result<Exit> {
    let root = discover::current_project();
    let project = Project::load(&root).map_err(|message| anyhow!("{}", message.trim_start_matches("error: ")))?;
    let in_kernels =
        Some(root.join("kernels").join(&args.kernel)).filter(|path| path.exists() && !args.kernel.exists());
    let path = discover::absolute(&in_kernels.unwrap_or(args.kernel.clone()));
    let source = SourceFile::read(&path, &project)?;
    let entry = entry::choose(&source.declared.kernels, args.entry.as_deref(), &shown(&path))?;

    let output = args.output.clone().unwrap_or(root.join(format!("cases/{}.toml", entry.kernel.name)));
    let output = discover::absolute(&output);
    ensure!(!output.exists(), "{} exists already; name another file with --output", shown(&output));
    let twin = path.with_extension(if source.api == Api::OpenCl { "cu" } else { "cl" });
    let is_alike = SourceFile::read(&twin, &project).is_ok_and(|twin| {
        twin.declared.kernels.iter().any(|it| it.name == entry.text && takes_the_same(it, &entry.kernel))
    });
    let sources = [&path].into_iter().chain(is_alike.then_some(&twin)).map(|source| reference(source, &output, &root));

    write(&output, &draft::manifest(&entry, sources.collect(), &source.text, &source.declared))?;
    let file = shlex::try_quote(&shown(&output))?.into_owned();
    print_line(format!(
        "created {}\nnext: check its shapes and launch sizes, which suit an elementwise kernel; then `kerncase run {file}`",
        shown(&output)
    ));
    Ok(Exit::Success)
}

struct SourceFile {
    api: Api,
    text: String,
    /// Those of its headers too.
    declared: Declarations,
}

impl SourceFile {
    /// Reads it with the include folders and the macros of `kerncase.toml`.
    fn read(path: &Path, project: &Project) -> Result<Self> {
        let text = text_of(path).with_context(|| format!("cannot read {}", shown(path)))?;
        let language = Language::of_file(path).filter(|language| language.is_source());
        let language = language.with_context(|| format!("{} is not a .cl, .cu or .cuh file", shown(path)))?;
        let api = language.api();
        let mut folders = Vec::from_iter(path.parent().map(Path::to_owned));
        let mut macros = Vec::new();
        for option in options::read(&options::words(&project.options[api as usize].join(" "))) {
            match option {
                CompilerOption::Folder(folder) => folders.push(project.root.join(folder)),
                CompilerOption::Other(word) => macros.push(word),
                CompilerOption::File(_) => {}
            }
        }
        folders.push(project.root.join("kernels"));
        folders.extend(project.include.iter().cloned());
        let folders = RefCell::new(folders);
        let header = |name: &str| {
            let found = folders.borrow().iter().map(|folder| folder.join(name)).find(|path| path.is_file())?;
            // A header may include its neighbours by their bare names.
            let own_folder = found.parent()?.to_owned();
            if !folders.borrow().contains(&own_folder) {
                folders.borrow_mut().push(own_folder);
            }
            text_of(&found).ok()
        };
        let declared = declaration::read(&text, language, &macros, &header);
        Ok(Self { api, text, declared })
    }
}

fn text_of(path: &Path) -> std::io::Result<String> {
    std::fs::read(path).map(|bytes| without_mark(&String::from_utf8_lossy(&bytes)).to_owned())
}

fn takes_the_same(a: &Kernel, b: &Kernel) -> bool {
    let is_same = |(a, b): (&declaration::Parameter, &declaration::Parameter)| {
        (&a.name, a.kind, &a.element) == (&b.name, b.kind, &b.element)
    };
    a.parameters.len() == b.parameters.len() && a.parameters.iter().zip(&b.parameters).all(is_same)
}

/// How the manifest at `manifest` names `source`.
fn reference(source: &Path, manifest: &Path, root: &Path) -> String {
    let folder = manifest.parent().unwrap_or(root);
    let from_above = || {
        let (ups, rest) =
            folder.ancestors().enumerate().find_map(|(ups, above)| Some((ups, source.strip_prefix(above).ok()?)))?;
        Some(Path::new(&"../".repeat(ups)).join(rest))
    };
    let path = source.strip_prefix(root.join("kernels")).map(Path::to_owned).ok().or_else(from_above);
    path.unwrap_or(source.to_owned()).to_string_lossy().replace('{', "{{")
}
