//! One manifest file, and the cases that its `[[case]]` entries and its matrix make.

use super::names::DeviceSizes;
use super::parse::{self, Damage, LOOSE_KEYS};
use super::problems::Checked;
use super::project::{self, Project};
use super::schema::{Manifest, entries};
use super::unread::{Elsewhere, Usage};
use super::value::{At, Form, Plain, items};
use super::{Case, launches, resolve};
use crate::data::{Api, Number};
use crate::problem::{Problem, Span, closest};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const MAX_BYTES: u64 = 64 << 20;
const MAX_CASES: usize = 100_000;

/// A manifest's text and surroundings: all that a worker needs to resolve the same cases again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ManifestFile {
    /// Absolute.
    pub path: PathBuf,
    /// The path as messages give it.
    pub shown: String,
    /// The path under `cases` without `.toml`, with which its ids begin.
    pub name: String,
    pub text: String,
    pub project: Project,
    pub overrides: Vec<Override>,
}

/// A parameter's value from the command line.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Override {
    pub name: String,
    pub value: String,
}

impl ManifestFile {
    pub fn read_text(path: &Path) -> Result<String, String> {
        let file = std::fs::File::open(path).map_err(|error| error.to_string())?;
        let len = file.metadata().map_err(|error| error.to_string())?.len();
        if len > MAX_BYTES {
            return Err(format!("it has {len} bytes, past the limit of 64 MiB of TOML; put large data in a .npy file"));
        }
        let mut text = String::with_capacity(len as usize + 1);
        file.take(MAX_BYTES)
            .read_to_string(&mut text)
            .map_err(|error| format!("{error}; TOML must be saved as UTF-8"))?;
        text.drain(..text.len() - project::without_mark(&text).len());
        Ok(text)
    }

    #[cfg(test)]
    pub fn for_tests(text: String) -> Self {
        let (path, shown, name) = ("/test.toml".into(), "test.toml".into(), "test".into());
        Self { path, shown, name, text, project: Project::default(), overrides: Vec::new() }
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.project.root)
    }

    /// Finds a file beside the manifest, or else in the project's `kernels`.
    pub fn find(&self, name: &str, span: &Span) -> Checked<PathBuf> {
        let candidates = [self.folder().join(name), self.project.root.join("kernels").join(name)];
        if let Some(path) = candidates.iter().find(|path| path.is_file()) {
            return Ok(path.clone());
        }
        let listings = candidates.iter().filter_map(|path| path.parent()?.read_dir().ok());
        let siblings: Vec<String> =
            listings.flatten().filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect();
        let hint = match closest(name.rsplit('/').next().unwrap_or(name), siblings.iter().map(String::as_str)) {
            _ if name.contains('\\') => "; folders are separated by `/`".into(),
            Some(likely) => format!("; did you mean `{likely}`?"),
            None => String::new(),
        };
        Err(Problem::new(span, format!("there is no file `{name}` beside the manifest or in kernels/{hint}")))
    }

    pub fn render(&self, problems: &[Problem]) -> String {
        let mut problems: Vec<&Problem> = problems.iter().collect::<HashSet<_>>().into_iter().collect();
        problems.sort_by_key(|problem| (problem.span.start, &problem.message));
        problems.iter().take(50).map(|problem| problem.render(&self.shown, &self.text)).collect::<Vec<_>>().join("\n")
    }
}

/// The file as one `[[case]]` sees it, or the whole file if it has none.
pub struct Variant {
    pub manifest: Manifest,
    pub span: Span,
    /// The number of its first case within the file.
    first: usize,
    /// Some launch has its arguments by name, so only its kernel tells which parameters are read.
    pub goes_by_name: bool,
    pub usage: Usage,
    warnings: Vec<String>,
}

/// A parsed manifest. Its cases are numbered from 0.
pub struct Document {
    pub file: Arc<ManifestFile>,
    variants: Vec<Variant>,
    count: usize,
}

impl Document {
    pub fn parse(file: Arc<ManifestFile>) -> Result<Self, Vec<Problem>> {
        let mut damage = Damage::default();
        let mut document = Self { file: file.clone(), variants: Vec::new(), count: 0 };
        let mut mentioned = HashSet::new();
        for (mut manifest, span) in parse::manifests(&file.text, &mut damage, &mut mentioned) {
            file.overrides.iter().for_each(|new| apply(new, &mut manifest));
            let count = check_parameters(&manifest, &mut damage.problems);
            let (usage, goes_by_name) =
                (Usage::of(&manifest, &mentioned), launches::any_goes_by_name(&manifest.launch));
            document.variants.push(Variant {
                manifest,
                span,
                first: document.count,
                goes_by_name,
                usage,
                warnings: Vec::new(),
            });
            document.count += count;
        }
        document.judge_parameters(&mut damage.problems);
        if damage.problems.is_empty() {
            document.check_ids(&mut damage.problems);
        }
        if damage.problems.is_empty() {
            return Ok(document);
        }
        if document.count > 0 {
            let more = document.apis(0).into_iter().filter_map(|api| document.resolve(0, api, None).err()).flatten();
            damage.problems.extend(more.filter(|problem| !damage.emptied.contains(&problem.span)));
        }
        Err(damage.problems)
    }

    /// Settles which parameters nothing reads, as far as that can be told without a kernel.
    fn judge_parameters(&mut self, problems: &mut Vec<Problem>) {
        let any_goes_by_name = self.variants.iter().any(|variant| variant.goes_by_name);
        let is_uncertain = any_goes_by_name && !self.has_one_signature();
        for variant in &mut self.variants {
            if is_uncertain {
                variant.usage.elsewhere = Elsewhere::Anything;
            }
            if !variant.goes_by_name {
                let (warnings, slips) = variant.usage.judge(&HashSet::new());
                variant.warnings = warnings;
                problems.extend(slips);
            }
        }
    }

    /// Whether all cases launch the same kernels, so that one's parameters are everyone's.
    fn has_one_signature(&self) -> bool {
        let first = &self.variants[0].manifest;
        let is_chosen = |entry: &At<String>| entry.split('<').next().is_some_and(|name| name.contains('{'));
        self.count > 0
            && self.apis(0).len() == 1
            && !launches::written(&first.launch).iter().filter_map(|launch| launch.entry.as_ref()).any(is_chosen)
            && self
                .variants
                .iter()
                .all(|other| other.manifest.kernel == first.kernel && other.manifest.launch == first.launch)
    }

    fn check_ids(&self, problems: &mut Vec<Problem>) {
        let mut seen = HashSet::new();
        if let Some(twice) = (0..self.count).find(|&index| self.count > 1 && !seen.insert(self.suffix(index))) {
            let Variant { manifest, .. } = self.variant(twice);
            let span = manifest.name.as_ref().map(|name| &name.span).or(manifest.matrix.as_ref().map(|it| &it.span));
            problems.push(Problem::new(span.unwrap_or(&(0..0)), format!("two cases have the id `{}`", self.id(twice))));
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn variant(&self, index: usize) -> &Variant {
        &self.variants[self.variants.partition_point(|variant| variant.first <= index) - 1]
    }

    /// Each axis of the matrix with the parameters that it sets in this case. The last axis varies fastest.
    fn choices(&self, index: usize) -> impl Iterator<Item = (&At<String>, Vec<Setting<'_>>)> {
        let variant = self.variant(index);
        let (mut stride, number) = (combinations(&variant.manifest), index - variant.first);
        entries(&variant.manifest.matrix).map(move |(name, axis)| {
            stride /= axis.len();
            let choice = &axis[number / stride % axis.len()];
            match &choice.value {
                Form::Plain(value) => (name, vec![(name, value, &choice.span)]),
                Form::Table(several) => (name, several.iter().map(|(name, it)| (name, &it.value, &it.span)).collect()),
            }
        })
    }

    pub fn combination(&self, index: usize) -> Vec<Setting<'_>> {
        self.choices(index).flat_map(|(_, settings)| settings).collect()
    }

    /// Each axis with its value in this case, as tables and plots give it.
    pub fn axes(&self, index: usize) -> IndexMap<String, String> {
        let value = |axis: &At<String>, settings: &[Setting]| match settings {
            [(name, value, _)] if *name == axis => spell(value),
            _ => spell_all(settings),
        };
        self.choices(index).map(|(axis, settings)| (axis.value.clone(), value(axis, &settings))).collect()
    }

    /// What follows the file's name in a case's id.
    pub fn suffix(&self, index: usize) -> String {
        let name = self.variant(index).manifest.name.as_ref();
        let pairs = spell_all(&self.combination(index));
        let pairs = if pairs.is_empty() { pairs } else { format!("[{pairs}]") };
        name.map_or_else(String::new, |name| format!("/{}", name.value)) + &pairs
    }

    pub fn id(&self, index: usize) -> String {
        self.file.name.clone() + &self.suffix(index)
    }

    /// Doubts about the manifest, which are told with the first case that they concern.
    pub fn warnings(&self, index: usize) -> impl Iterator<Item = String> {
        self.variant(index).warnings.iter().filter(move |_| self.is_first_of_variant(index)).cloned()
    }

    pub fn is_first_of_variant(&self, index: usize) -> bool {
        self.variant(index).first == index
    }

    pub fn tags(&self, index: usize) -> Vec<String> {
        items(&self.variant(index).manifest.tags).into_iter().map(|(tag, _)| tag.clone()).collect()
    }

    /// The APIs that a case has a source for.
    pub fn apis(&self, index: usize) -> Vec<Api> {
        resolve::apis(self, index)
    }

    /// Without a `device`, sizes that depend on one take typical values.
    pub fn resolve(&self, index: usize, api: Api, device: Option<DeviceSizes>) -> Result<Case, Vec<Problem>> {
        resolve::case(self, index, api, device)
    }
}

/// A parameter of the matrix, with its value and that value's place.
type Setting<'a> = (&'a At<String>, &'a Plain, &'a Span);

fn spell_all(settings: &[Setting]) -> String {
    settings.iter().map(|(name, value, _)| format!("{}={}", name.value, spell(value))).collect::<Vec<_>>().join(",")
}

/// A plain value as ids and `{name}` give it.
pub fn spell(value: &Plain) -> String {
    match value {
        Plain::Bool(value) => value.to_string(),
        Plain::Int(value) => value.to_string(),
        Plain::Float(value) => Number::Real(*value).to_string(),
        Plain::Text(text) => text.clone(),
        Plain::List(_) => "…".into(),
    }
}

/// Makes the parameter an axis with one value, so that the id, and with it the snapshot, is another.
fn apply(new: &Override, manifest: &mut Manifest) {
    let value = At::from(Form::Plain(Plain::Text(new.value.clone())));
    let was_parameter = manifest.params.as_mut().and_then(|params| params.shift_remove(new.name.as_str())).is_some();
    let matrix = manifest.matrix.get_or_insert_default();
    let is_plain = |axis: &At<Vec<At<Form<_>>>>| axis.iter().all(|choice| matches!(choice.value, Form::Plain(_)));
    if was_parameter || matrix.get(new.name.as_str()).is_some_and(is_plain) {
        matrix.insert(new.name.clone().into(), vec![value].into());
        return;
    }
    // It is one of several that an axis sets together.
    for axis in matrix.values_mut() {
        let mut seen = Vec::new();
        axis.retain_mut(|choice| {
            if let Form::Table(several) = &mut choice.value
                && let Some(old) = several.get_mut(new.name.as_str())
            {
                old.value = Plain::Text(new.value.clone());
                let is_new = !seen.contains(several);
                seen.push(several.clone());
                return is_new;
            }
            true
        });
    }
}

fn combinations(manifest: &Manifest) -> usize {
    entries(&manifest.matrix).fold(1, |count, (_, axis)| count.saturating_mul(axis.len()))
}

/// The number of cases that the matrix makes, or 0 if it is at fault.
fn check_parameters(manifest: &Manifest, problems: &mut Vec<Problem>) -> usize {
    let names = entries(&manifest.params).map(|(name, _)| (name, "params"));
    for (name, table) in names.chain(entries(&manifest.matrix).map(|(name, _)| (name, "matrix"))) {
        if LOOSE_KEYS.contains(&name.as_str()) {
            let message = format!("`{}` has slipped under [{table}]; move it above the first table", name.value);
            problems.push(Problem::new(&name.span, message));
        }
    }
    for (name, axis) in entries(&manifest.matrix) {
        if axis.is_empty() {
            problems
                .push(Problem::new(&axis.span, format!("the axis `{}` is empty, so nothing would run", name.value)));
        } else if manifest.params.as_ref().is_some_and(|params| params.contains_key(name)) {
            problems.push(Problem::new(&name.span, format!("`{}` is in both [params] and [matrix]", name.value)));
        }
    }
    match (combinations(manifest), &manifest.matrix) {
        (count, Some(matrix)) if count > MAX_CASES => {
            problems.push(Problem::new(&matrix.span, "the matrix makes more cases than the limit of 100,000"));
            0
        }
        (count, _) => count,
    }
}
