//! Checks `[kernel]`.

use super::case::{Code, Kernel};
use super::matrix::spell;
use super::names::Names;
use super::problems::{Checked, required};
use super::schema::{self, entries};
use super::value::{At, Plain, items};
use super::{ManifestFile, project};
use crate::data::Api;
use crate::problem::{Problem, Span};
use crate::source::Language;
use std::path::{Path, PathBuf};
use std::sync::Arc;

fn inline(kernel: &schema::Kernel, api: Api) -> Option<(&At<String>, Language)> {
    match api {
        Api::OpenCl => kernel.opencl.as_ref().map(|text| (text, Language::OpenClC)),
        Api::Cuda => kernel.cuda.as_ref().map(|text| (text, Language::CudaCpp)),
    }
}

fn source_file(name: &str, span: &Span, names: &Names) -> Checked<(String, Language)> {
    let name = names.text(name, span)?.into_owned();
    let known = || Language::EXTENSIONS.map(|(extension, _)| extension).join(", .");
    let unknown = || Problem::new(span, format!("the name of a source ends in one of .{}", known()));
    Language::of_file(name.as_ref()).ok_or_else(unknown).map(|language| (name, language))
}

pub fn has_source_for(table: &Option<At<schema::Kernel>>, names: &Names, api: Api) -> bool {
    table.as_ref().is_some_and(|kernel| {
        let mut files = items(&kernel.source).into_iter().filter_map(|(name, at)| source_file(name, at, names).ok());
        inline(kernel, api).is_some() || files.any(|(_, language)| language.api() == api)
    })
}

/// What to build for `api`. The caller adds what follows from the launches: `entries` and `needs_names`.
pub fn read(
    table: &Option<At<schema::Kernel>>,
    case_span: &Span,
    file: &Arc<ManifestFile>,
    names: &Names,
    api: Api,
) -> Checked<Kernel> {
    let kernel = required(table, "[kernel]", "a case", case_span)?;
    let mut found = inline(kernel, api).map(|(text, language)| {
        (Code::Inline { text: text.value.clone(), file: file.clone(), span: text.span.clone() }, language)
    });
    for (name, span) in items(&kernel.source) {
        let (name, language) = source_file(name, span, names)?;
        if language.api() == api && found.replace((Code::File(file.find(&name, span)?), language)).is_some() {
            let hint = "`#include` the other, or make the choice an axis of the matrix";
            return Err(Problem::new(span, format!("this is a second source for {}; {hint}", api)));
        }
    }
    let missing = || Problem::new(&kernel.span, "[kernel] needs `source`, or inline `opencl` or `cuda` text");
    let (code, language) = found.ok_or_else(missing)?;

    let defines = entries(&kernel.defines).map(|(name, value)| define(name, value, names));
    let defines: Vec<_> = defines.collect::<Checked<_>>()?;
    if let Some(table) = kernel.defines.as_ref().filter(|_| !language.is_source() && !defines.is_empty()) {
        return Err(Problem::new(&table.span, "`defines` have no effect on a module that is compiled already"));
    }
    let project = &file.project;
    let own_folder = if let Code::File(path) = &code { path.parent() } else { None };
    let mut include = vec![own_folder.unwrap_or(file.folder()).to_owned()];
    let mut options = Vec::new();
    if language.is_source() {
        project.options[api as usize].iter().for_each(|it| sort_option(it, &project.root, &mut options, &mut include));
    }
    for option in kernel.options.as_ref().map_or(Ok(Vec::new()), |form| project::options(form, api))? {
        if !language.takes_options() {
            return Err(Problem::new(&option.span, "`options` have no effect on a module that is compiled already"));
        }
        sort_option(&names.text_at(&option)?, file.folder(), &mut options, &mut include);
    }
    include.push(project.root.join("kernels"));
    include.extend(project.include.iter().cloned());
    include.dedup();
    Ok(Kernel { code, language, defines, options, include, entries: Vec::new(), needs_names: false })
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

/// Takes `-I` out of the options: its folder is relative to `base`, and is searched for edits like the others.
fn sort_option(option: &str, base: &Path, options: &mut Vec<String>, include: &mut Vec<PathBuf>) {
    let option = option.trim();
    let pending = options.pop_if(|last| last == "-I").map(|_| option);
    let folder = pending.or(["-I", "--include-path="].iter().find_map(|flag| option.strip_prefix(flag)));
    if let Some(folder) = folder.map(|folder| folder.trim().trim_matches('"')).filter(|folder| !folder.is_empty())
        && (base.join(folder).is_dir() || !folder.contains(" -"))
    {
        return include.push(base.join(folder));
    }
    match shlex::split(option).filter(|words| words.len() > 1 && words.iter().any(|word| word.starts_with("-I"))) {
        Some(words) => words.iter().for_each(|word| sort_option(word, base, options, include)),
        None if option.is_empty() => {}
        None => options.push(option.to_owned()),
    }
}
