//! Checks `[kernel]`.

use super::case::{Code, Compiler, HeaderFolder, Kernel};
use super::matrix::spell;
use super::names::Names;
use super::problems::{Checked, refuse, required};
use super::schema::{self, entries};
use super::value::{At, Plain};
use super::{ManifestFile, code, project};
use crate::data::Api;
use crate::problem::{Problem, Span};
use crate::source::Language;
use crate::source::options::{self, CompilerOption};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

/// What to build for `api`. The caller adds what follows from the launches: `entries` and `needs_names`.
pub fn read(
    table: &Option<At<schema::Kernel>>,
    case_span: &Span,
    file: &Arc<ManifestFile>,
    names: &Names,
    api: Api,
    timeout: Duration,
) -> Checked<Kernel> {
    let keys = required(table, "[kernel]", "a case", case_span)?;
    let (code, language) = code::read(keys, file, names, api, timeout)?;
    let defines = entries(&keys.defines).map(|(name, value)| define(name, value, names));
    let defines: Vec<_> = defines.collect::<Checked<_>>()?;
    if !language.is_source() && !defines.is_empty() {
        refuse(&keys.defines, "`defines` have no effect on a module that is compiled already")?;
    }
    if !code::exists(table, names, Api::Cuda) || (api == Api::Cuda && language != Language::CudaCpp) {
        refuse(&keys.compiler, "`compiler` is for CUDA source, and the case has none")?;
    }
    let compilers = [("nvrtc", Compiler::Nvrtc), ("nvcc", Compiler::Nvcc)];
    let compiler = keys.compiler.as_ref().map(|word| names.keyword(word, "compiler", &compilers)).transpose()?;

    let (included_first, options, include, entries) = Default::default();
    let mut kernel =
        Kernel { code, language, compiler, defines, included_first, options, include, entries, needs_names: false };
    match kernel.code.clone() {
        Code::Files(paths) => paths.iter().for_each(|path| kernel.add_folder(&path.with_file_name(""), false)),
        _ => kernel.add_folder(file.folder(), false),
    }
    let project = &file.project;
    if language.is_source() {
        kernel.add_options(&project.options[api as usize], &project.root);
    }
    let own = keys.options.as_ref().map_or(Ok(Vec::new()), |form| project::options(form, api))?;
    if let Some(option) = own.first().filter(|_| !language.takes_options()) {
        return Err(Problem::new(&option.span, "`options` have no effect on a module that is compiled already"));
    }
    let own = own.iter().map(|option| names.text_at(option).map(String::from)).collect::<Checked<Vec<_>>>()?;
    kernel.add_options(&own, file.folder());
    kernel.add_folder(&project.root.join("kernels"), false);
    project.include.iter().for_each(|folder| kernel.add_folder(folder, true));
    kernel.add_folder(&project.root, false);
    Ok(kernel)
}

impl Kernel {
    fn add_folder(&mut self, path: &Path, is_named: bool) {
        match self.include.iter_mut().find(|folder| folder.path == path) {
            Some(known) => known.is_named |= is_named,
            None => self.include.push(HeaderFolder { path: path.components().collect(), is_named }),
        }
    }

    /// Takes folders and files out of the options. They start at `base`, and are watched for edits like the others.
    fn add_options(&mut self, written: &[String], base: &Path) {
        let words: Vec<String> = written.iter().flat_map(|it| words_of(it.trim(), base, self.language.api())).collect();
        for option in options::read(&words) {
            match option {
                CompilerOption::Folder(folder) => self.add_folder(&base.join(folder), true),
                CompilerOption::File(name) => {
                    let beside = Some(base.join(&name)).filter(|path| path.is_file());
                    self.included_first.push(beside.map_or(name, |path| path.to_string_lossy().into_owned()));
                }
                CompilerOption::Other(word) => self.options.push(word),
            }
        }
    }
}

/// People write one option in each text, or several, or a flag with its operand.
fn words_of(text: &str, base: &Path, api: Api) -> Vec<String> {
    let whole = vec![text.to_owned()];
    let is_other = |option: &CompilerOption| matches!(option, CompilerOption::Other(_));
    let is_one_folder = matches!(&options::read(&whole)[..], [CompilerOption::Folder(it)] if base.join(it).is_dir());
    match (api, text.split_once(' ')) {
        _ if text.is_empty() => Vec::new(),
        (_, None) => whole,
        _ if is_one_folder => whole,
        // The driver gets one line, and splits it itself.
        (Api::OpenCl, _) if options::read(&options::words(text)).iter().all(is_other) => whole,
        (Api::OpenCl, _) if text.contains(" -") => options::words(text),
        (Api::Cuda, _) if text.contains(" -") => shlex::split(text).unwrap_or(whole),
        (_, Some((flag @ ("-D" | "-U"), operand))) => vec![flag.to_owned(), operand.trim().to_owned()],
        (Api::Cuda, Some((flag, operand)))
            if flag.starts_with('-') && !flag.contains('=') && !flag.starts_with("-I") =>
        {
            vec![format!("{flag}={}", operand.trim())]
        }
        _ => whole,
    }
}

fn define(name: &At<String>, value: &At<Plain>, names: &Names) -> Checked<(String, String)> {
    let text = match &value.value {
        Plain::Bool(value) => u8::from(*value).to_string(),
        Plain::Text(text) => names.text(text, &value.span)?.into(),
        Plain::List(_) => return Err(Problem::new(&value.span, "a define is a number or text")),
        number => spell(number),
    };
    let macro_name = names.text_at(name)?;
    let is_name = macro_name.split('(').next().is_some_and(|name| {
        name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_alphanumeric() || c == '_')
    });
    if !is_name || macro_name.contains(['\n', '\r', '\0']) {
        return Err(Problem::new(&name.span, "this is no name for a macro"));
    }
    Ok((macro_name.into(), text))
}
