//! Checks one case of a document, part by part, and gathers every problem.

use super::case::{Bench, Case, Expect, Goal, Xfail};
use super::names::{Checked, DeviceSizes, Names};
use super::schema::{self, Manifest, entries};
use super::value::{At, Plain, items};
use super::{Document, ManifestFile, Requirement, checks, project};
use crate::data::Api;
use crate::outcome::Reason;
use crate::problem::{Problem, Span, closest};
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Resolver<'a> {
    pub file: &'a Arc<ManifestFile>,
    pub manifest: &'a Manifest,
    /// Of the `[[case]]`, or the file's start.
    pub span: &'a Span,
    pub api: Api,
    pub names: Names,
    pub problems: Vec<Problem>,
    /// Buffers whose declaration is at fault. That others cannot find them is no news.
    pub broken: Vec<&'a str>,
}

pub fn apis(document: &Document, index: usize) -> Vec<Api> {
    let resolver = Resolver::new(document, index, Api::OpenCl, None);
    Api::ALL.into_iter().filter(|&api| resolver.has_source_for(api)).collect()
}

pub fn case(document: &Document, index: usize, api: Api, device: Option<DeviceSizes>) -> Result<Case, Vec<Problem>> {
    let mut resolver = Resolver::new(document, index, api, device);
    let manifest = resolver.manifest;
    let timeout = manifest.timeout.as_ref().and_then(|timeout| {
        let text = resolver.names.text_at(timeout).map(|text| At { value: text.into(), span: timeout.span.clone() });
        resolver.keep(text.and_then(|text| project::duration(&text)))
    });
    let requires = resolver.each(items(&manifest.requires), |resolver, (word, span)| {
        Requirement::parse(&resolver.names.text(word, span)?).map_err(|message| Problem::new(span, message))
    });
    let xfail = resolver.each(items(&manifest.xfail), |resolver, (xfail, span)| resolver.xfail(xfail, span));
    let snapshot_per_device =
        resolver.choice(&manifest.snapshot, "snapshot", &[("shared", false), ("per-device", true)]);
    let goal = resolver.goal();
    let buffers = resolver.buffers();
    let globals = resolver.globals(&buffers);
    let launches = resolver.launches(&buffers, goal);
    let bench = manifest.bench.as_ref().and_then(|bench| resolver.keep(resolver.bench(bench))).unwrap_or_default();
    let entries = launches.iter().map(|launch| &launch.entry).chain(&bench.subtract);
    let kernel = resolver.kernel(api, entries.collect::<indexmap::IndexSet<_>>().into_iter().cloned().collect());
    let kernel = resolver.keep(kernel);
    let mut checks = buffers.iter().flat_map(|buffer| &buffer.fields).filter_map(|field| field.check.as_ref());
    let sharing = if checks.any(|check| matches!(check.expect, Expect::Snapshot)) { &Api::ALL[..] } else { &[] };
    let kernels = sharing.iter().filter_map(|&api| resolver.kernel(api, Vec::new()).ok()).collect();

    let Resolver { file, names, mut problems, broken, span, .. } = resolver;
    let is_echo = |problem: &Problem| {
        let unknown = problem.message.strip_prefix("unknown ").and_then(|rest| rest.split(['`', '.']).nth(1));
        unknown.is_some_and(|name| broken.contains(&name))
    };
    let Some(kernel) = kernel.filter(|_| problems.is_empty()) else {
        if !problems.iter().all(is_echo) {
            problems.retain(|problem| !is_echo(problem));
        }
        return Err(problems);
    };
    let case = Case {
        file: file.clone(),
        suffix: document.suffix(index),
        timeout: timeout.or(file.project.timeout).unwrap_or(DEFAULT_TIMEOUT),
        requires,
        xfail,
        snapshot_per_device: snapshot_per_device.unwrap_or(false),
        kernel,
        kernels,
        goal,
        arrays: names.arrays.into_values().collect(),
        buffers,
        globals,
        launches,
        bench,
    };
    let span = manifest.buffers.as_ref().filter(|_| span.is_empty()).map_or(span, |buffers| &buffers.span);
    checks::whole_case(&case, span).map(|()| case)
}

impl<'a> Resolver<'a> {
    fn new(document: &'a Document, index: usize, api: Api, device: Option<DeviceSizes>) -> Self {
        let variant = document.variant(index);
        let combination = document.combination(index);
        let mut problems = Vec::new();
        let mut seen = HashSet::new();
        if let Some((name, ..)) = combination.iter().find(|(name, ..)| combination.len() > 1 && !seen.insert(*name)) {
            problems.push(Problem::new(&name.span, format!("two axes of the matrix set `{}`", name.value)));
        }
        let fixed = entries(&variant.manifest.params).map(|(name, value)| (name, &value.value, &value.span));
        let names = Names::new(
            combination
                .iter()
                .copied()
                .chain(fixed.filter(|(name, ..)| !combination.iter().any(|(set, ..)| set == name))),
            device,
            &mut problems,
        );
        let (file, manifest, span) = (&document.file, &variant.manifest, &variant.span);
        Self { file, manifest, span, api, names, problems, broken: Vec::new() }
    }

    /// Notes a problem, so that the checks go on.
    pub fn keep<T>(&mut self, checked: Checked<T>) -> Option<T> {
        checked.map_err(|problem| self.problems.push(problem)).ok()
    }

    pub fn each<I, T>(&mut self, items: impl IntoIterator<Item = I>, check: impl Fn(&Self, I) -> Checked<T>) -> Vec<T> {
        items.into_iter().filter_map(|item| self.keep(check(self, item))).collect()
    }

    fn choice<T: Copy>(&mut self, word: &Option<At<String>>, what: &str, choices: &[(&str, T)]) -> Option<T> {
        self.keep(self.names.keyword(word.as_ref()?, what, choices))
    }

    /// Finds a file beside the manifest, or else in the project's `kernels`.
    pub fn find(&self, name: &str, span: &Span) -> Checked<PathBuf> {
        let folders = [self.folder().to_owned(), self.file.project.root.join("kernels")];
        let candidates = folders.iter().map(|folder| folder.join(name));
        candidates.clone().find(|path| path.is_file()).ok_or_else(|| {
            let siblings = candidates.filter_map(|path| path.parent()?.read_dir().ok()).flatten().flatten();
            let siblings: Vec<String> = siblings.filter_map(|entry| entry.file_name().into_string().ok()).collect();
            let hint = match closest(name.rsplit('/').next().unwrap_or(name), siblings.iter().map(String::as_str)) {
                _ if name.contains('\\') => "; folders are separated by `/`".into(),
                Some(likely) => format!("; did you mean `{likely}`?"),
                None => String::new(),
            };
            Problem::new(span, format!("there is no file `{name}` beside the manifest or in kernels/{hint}"))
        })
    }

    pub fn folder(&self) -> &Path {
        self.file.path.parent().unwrap_or(&self.file.project.root)
    }

    fn goal(&mut self) -> Goal {
        let Some(kernel) = &self.manifest.kernel else { return Goal::Outputs };
        let build = self.choice(&kernel.build, "`build`", &[("succeeds", Goal::Builds), ("fails", Goal::FailsToBuild)]);
        build.or(self.choice(&kernel.launch, "`launch`", &[("succeeds", Goal::Launches)])).unwrap_or(Goal::Outputs)
    }

    fn xfail(&self, xfail: &schema::Xfail, span: &Span) -> Checked<Xfail> {
        let why = xfail.why.as_ref().filter(|why| !why.trim().is_empty());
        let why = why.ok_or_else(|| Problem::new(span, "an `xfail` needs a `why`"))?;
        let excusable = &Reason::EXCUSABLE.map(|reason| (reason.name(), reason));
        Ok(Xfail {
            why: self.names.text_at(why)?.into(),
            reason: xfail.reason.as_ref().map(|word| self.names.keyword(word, "reason", excusable)).transpose()?,
            device: xfail.device.as_ref().map(|text| self.names.text_at(text).map(Into::into)).transpose()?,
        })
    }

    fn bench(&self, bench: &schema::Bench) -> Checked<Bench> {
        let amount = |value: &Option<At<Plain>>| {
            let Some(value) = value else { return Ok(None) };
            match self.names.number(value, &value.span)?.real() {
                amount if amount >= 0.0 && amount.is_finite() => Ok(Some(amount)),
                _ => Err(Problem::new(&value.span, "an amount of work is finite and not negative")),
            }
        };
        Ok(Bench {
            bytes: amount(&bench.bytes)?,
            flops: amount(&bench.flops)?,
            items: amount(&bench.items)?,
            subtract: bench.subtract.as_ref().map(|entry| self.names.text_at(entry).map(Into::into)).transpose()?,
        })
    }
}

/// The value of a key that `what` cannot do without.
pub fn required<'a, T>(value: &'a Option<At<T>>, key: &str, what: &str, span: &Span) -> Checked<&'a At<T>> {
    value.as_ref().ok_or_else(|| Problem::new(span, format!("{what} needs `{key}`")))
}

/// Fails if a key is present where it would have no effect.
pub fn refuse<T>(value: &Option<At<T>>, message: &str) -> Checked<()> {
    value.as_ref().map_or(Ok(()), |value| Err(Problem::new(&value.span, message)))
}
