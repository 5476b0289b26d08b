//! Checks where a kernel's code comes from: `source`, inline text, or `make`.

use super::ManifestFile;
use super::case::{Code, MakeCommand};
use super::names::Names;
use super::problems::{Checked, required};
use super::schema::{self, Make};
use super::value::{At, Form, Plain, items};
use crate::data::Api;
use crate::problem::{Problem, Span};
use crate::source::Language;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

fn inline(kernel: &schema::Kernel, api: Api) -> &Option<At<String>> {
    match api {
        Api::OpenCl => &kernel.opencl,
        Api::Cuda => &kernel.cuda,
    }
}

/// One text or a list of them, with parameters applied.
fn texts(value: &Plain, span: &Span, names: &Names) -> Checked<Vec<At<String>>> {
    let text = |(item, span): (&Plain, &Span)| match item {
        Plain::Text(text) => Ok(At { value: names.text(text, span)?.into_owned(), span: span.clone() }),
        _ => Err(Problem::new(span, "expected the name of a file")),
    };
    value.items(span).into_iter().map(text).collect()
}

fn language_of(name: &At<String>) -> Option<Language> {
    Language::of_file(name.value.as_ref())
}

/// The names in `source` that are for `api`.
fn file_names(kernel: &schema::Kernel, names: &Names, api: Api) -> Checked<Vec<At<String>>> {
    let Some(source) = &kernel.source else { return Ok(Vec::new()) };
    let mut listed = match &source.value {
        Form::Plain(list) => texts(list, &source.span, names)?,
        Form::Table(each) => return each.of(api).as_ref().map_or(Ok(Vec::new()), |it| texts(it, &it.span, names)),
    };
    if let Some(first) = listed.first().filter(|_| listed.iter().all(|name| language_of(name).is_none())) {
        let known = Language::EXTENSIONS.map(|(extension, _)| extension).join(", .");
        let hint = format!("for another, say whose it is, as in source = {{ opencl = {:?} }}", first.value);
        return Err(Problem::new(&first.span, format!("the name of a source ends in one of .{known}; {hint}")));
    }
    // A file such as `common.h` goes with each API that has a source in the list.
    listed.retain(|name| language_of(name).is_none_or(|language| language.api() == api));
    Ok(if listed.iter().any(|name| language_of(name).is_some()) { listed } else { Vec::new() })
}

fn made_language(make: &At<Make>, names: &Names) -> Checked<Language> {
    let output = required(&make.output, "output", "`make`", &make.span)?;
    let without_dot = At { value: output.trim_start_matches('.').to_owned(), span: output.span.clone() };
    names.keyword(&without_dot, "`output`", &Language::EXTENSIONS)
}

/// Whether the case has code for `api`. One that is at fault has none, and [`read`] says why.
pub fn exists(table: &Option<At<schema::Kernel>>, names: &Names, api: Api) -> bool {
    table.as_ref().is_some_and(|kernel| {
        inline(kernel, api).is_some()
            || file_names(kernel, names, api).is_ok_and(|files| !files.is_empty())
            || kernel.make.iter().any(|make| made_language(make, names).is_ok_and(|it| it.api() == api))
    })
}

/// `timeout` is the case's, within which a command must end.
pub fn read(
    kernel: &At<schema::Kernel>,
    file: &Arc<ManifestFile>,
    names: &Names,
    api: Api,
    timeout: Duration,
) -> Checked<(Code, Language)> {
    let mut found = Vec::new();
    if let Some(text) = inline(kernel, api) {
        let code = Code::Inline { text: text.value.clone(), file: file.clone(), span: text.span.clone() };
        found.push((code, Language::source_of(api), text.span.clone()));
    }
    let files = file_names(kernel, names, api)?;
    if let Some(first) = files.first() {
        let paths = files.iter().map(|name| file.find(name, &name.span)).collect::<Checked<_>>()?;
        found.push((Code::Files(paths), language_of_files(&files, api)?, first.span.clone()));
    }
    if let Some(make) = &kernel.make
        && let Some(language) = Some(made_language(make, names)?).filter(|language| language.api() == api)
    {
        found.push((Code::Made(command(make, file, names, timeout)?), language, make.span.clone()));
    }
    if let Some((.., span)) = found.get(1) {
        let hint = "`#include` the other, or make the choice an axis of the matrix";
        return Err(Problem::new(span, format!("this is a second source for {api}; {hint}")));
    }
    let missing =
        || Problem::new(&kernel.span, "[kernel] needs `source`, or inline `opencl` or `cuda` text, or `make`");
    found.pop().map(|(code, language, _)| (code, language)).ok_or_else(missing)
}

/// Any file is source, unless its extension is that of a compiled module.
fn language_of_files(files: &[At<String>], api: Api) -> Checked<Language> {
    let mut modules = files.iter().filter_map(|name| Some((name, language_of(name).filter(|it| !it.is_source())?)));
    match modules.next() {
        None => Ok(Language::source_of(api)),
        Some((name, language)) if language.api() != api => {
            Err(Problem::new(&name.span, format!("this is a module for {}, not {api}", language.api())))
        }
        Some((name, _)) if files.len() > 1 => {
            let hint = "to test each, make the choice an axis of the matrix";
            Err(Problem::new(&name.span, format!("a compiled module cannot be joined to other files; {hint}")))
        }
        Some((_, language)) => Ok(language),
    }
}

fn command(make: &At<Make>, file: &ManifestFile, names: &Names, timeout: Duration) -> Checked<MakeCommand> {
    let run = required(&make.run, "run", "`make`", &make.span)?;
    let Plain::List(list) = &run.value else {
        let example = r#"["python3", "emit.py", "{out}"]"#;
        return Err(Problem::new(&run.span, format!("`run` has no shell, so it is a list of words, as in {example}")));
    };
    let words: Vec<Vec<String>> = list.iter().map(|word| pieces(word, names)).collect::<Checked<_>>()?;
    if words.iter().all(|pieces| pieces.len() == 1) {
        return Err(Problem::new(&run.span, "no word of `run` has `{out}`, the file that the command must write"));
    }
    let folder = file.folder().to_owned();
    // A file that the command names, as in `emit.py` or `--table=sizes.csv`, is an input whether or not it is listed.
    let whole = words.iter().filter(|pieces| pieces.len() == 1).map(|pieces| pieces[0].as_str());
    let named = whole.flat_map(|word| [word, word.split_once('=').unwrap_or_default().1]).map(|name| folder.join(name));
    let mut inputs: Vec<PathBuf> = named.filter(|path| path.is_file()).collect();
    for (pattern, span) in items(&make.inputs) {
        inputs.extend(files_matching(&folder, &names.text(pattern, span)?, span)?);
    }
    inputs.sort();
    inputs.dedup();
    Ok(MakeCommand { words, folder, inputs, timeout })
}

/// A word of `run` with parameters applied, cut at each `{out}`.
fn pieces(word: &At<Plain>, names: &Names) -> Checked<Vec<String>> {
    let text = match &word.value {
        Plain::Text(text) if !text.contains('\0') => text.clone(),
        Plain::Int(number) => number.to_string(),
        _ => return Err(Problem::new(&word.span, "a word of `run` is text")),
    };
    // No argument can hold a NUL, so one marks the place. A doubled brace opens no name.
    let marked = text.split("{{").map(|part| part.replace("{out}", "\0")).collect::<Vec<_>>().join("{{");
    Ok(names.text(&marked, &word.span)?.split('\0').map(str::to_owned).collect())
}

/// A folder stands for all the files in it.
fn files_matching(folder: &std::path::Path, pattern: &str, span: &Span) -> Checked<Vec<PathBuf>> {
    let matched = match folder.join(pattern) {
        plain if plain.exists() => vec![plain],
        _ => {
            let whole = std::path::Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
            let paths = glob::glob(&whole.to_string_lossy()).map_err(|error| Problem::new(span, error.msg))?;
            paths.flatten().collect()
        }
    };
    // Python writes these beside a module whenever it runs one.
    let is_kept = |entry: &walkdir::DirEntry| entry.file_name() != "__pycache__";
    let entries = matched
        .into_iter()
        .flat_map(|path| walkdir::WalkDir::new(path).follow_links(true).into_iter().filter_entry(is_kept));
    let files: Vec<PathBuf> =
        entries.flatten().map(walkdir::DirEntry::into_path).filter(|path| path.is_file()).collect();
    if files.is_empty() {
        return Err(Problem::new(span, format!("no file matches `{pattern}`, starting from the manifest's folder")));
    }
    Ok(files)
}
