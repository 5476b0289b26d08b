//! One manifest file, and the cases that its `[[case]]` entries and its matrix make.

use super::matrix::{Matrix, Setting, spell, spell_all};
use super::merge::{Merge, overlay_key};
use super::names::DeviceSizes;
use super::parse::{self, Damage};
use super::python::{self, Shapes};
use super::schema::Manifest;
use super::unread::Usage;
use super::value::{At, Plain, items};
use super::{Case, ManifestFile, Range, launches, resolve};
use crate::data::Api;
use crate::problem::{Problem, Span};
use indexmap::IndexMap;
use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

const MAX_CASES: usize = 100_000;
/// A run keeps the id, the description and the like of every case.
const MAX_LABEL_BYTES: usize = 128 << 20;

/// One `[[case]]`, or the whole file if it has none.
pub struct Variant {
    /// Only the keys that the `[[case]]` itself gives. A merged copy of the file for each would not fit in memory.
    own: Option<Box<Manifest>>,
    /// Of the `[[case]]`, or the file's start.
    pub span: Span,
    matrix: Matrix,
    /// The number of its first case within the file.
    first: usize,
}

/// A parsed manifest. Its cases are numbered from 0.
pub struct Document {
    pub file: Arc<ManifestFile>,
    /// The file without its `[[case]]` entries.
    base: Manifest,
    base_uses_python: bool,
    variants: Vec<Variant>,
    count: usize,
    /// Every word that could be the use of a parameter.
    words: HashSet<String>,
    unread_is_certain: OnceLock<bool>,
}

impl Document {
    pub fn parse(file: Arc<ManifestFile>) -> Result<Self, Vec<Problem>> {
        let (mut damage, mut words) = (Damage::default(), HashSet::new());
        let Some((base, cases)) = parse::manifest(&file.text, &mut damage, &mut words) else {
            return Err(damage.problems);
        };
        let mut document = Self {
            file,
            base_uses_python: python::is_used_in(&base),
            base,
            variants: Vec::new(),
            count: 0,
            words,
            unread_is_certain: OnceLock::new(),
        };
        document.add_variants(cases, &mut damage.problems);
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

    /// Stops at the first limit that is passed.
    fn add_variants(&mut self, cases: Vec<At<Manifest>>, problems: &mut Vec<Problem>) {
        let whole_file = cases.is_empty().then_some((None, 0..0));
        let mut label_bytes = 0usize;
        for (own, span) in cases.into_iter().map(|case| (Some(Box::new(case.value)), case.span)).chain(whole_file) {
            let own_keys = own.as_deref();
            let parameters = Manifest {
                params: self.key_of(own_keys, |manifest| &manifest.params).into_owned(),
                matrix: self.key_of(own_keys, |manifest| &manifest.matrix).into_owned(),
                ..Manifest::default()
            };
            let matrix = Matrix::new(&parameters, &self.file.overrides, problems);
            let count = matrix.count();
            let labels = count.saturating_mul(self.label_bytes(own_keys)).saturating_add(matrix.id_bytes());
            label_bytes = label_bytes.saturating_add(labels);
            let blamed = if count > MAX_CASES || span.is_empty() { &matrix.span } else { &span };
            if count > MAX_CASES - self.count {
                return problems
                    .push(Problem::new(blamed, "this makes more cases than the limit of 100,000 in one file"));
            } else if label_bytes > MAX_LABEL_BYTES {
                let message = "the ids, descriptions and tags of this file's cases are past the limit of 128 MiB";
                return problems.push(Problem::new(blamed, message));
            }
            if !self.takes_by_name(own_keys) {
                problems.extend(Usage::of(&parameters.params, &matrix, &self.words, true).slips(&HashSet::new()));
            }
            self.variants.push(Variant { own, span, matrix, first: self.count });
            self.count += count;
            if problems.len() > parse::MAX_PROBLEMS {
                return;
            }
        }
    }

    /// The text that a run keeps for each case of a variant, apart from the values of its axes.
    fn label_bytes(&self, own: Option<&Manifest>) -> usize {
        let of = |manifest: &Manifest| {
            let texts = items(&manifest.tags).into_iter().chain(items(&manifest.requires)).map(|(text, _)| text);
            let whys = items(&manifest.xfail).into_iter().filter_map(|(xfail, _)| xfail.why.as_deref());
            let all = texts.chain(whys).chain(manifest.name.as_deref()).chain(manifest.description.as_deref());
            all.map(|text| size_of::<String>() + text.len()).sum::<usize>()
        };
        of(&self.base) + own.map_or(0, of)
    }

    fn check_ids(&self, problems: &mut Vec<Problem>) {
        let mut seen = HashSet::new();
        if let Some(twice) = (0..self.count).find(|&index| self.count > 1 && !seen.insert(self.suffix(index))) {
            let span = self.name(twice).map_or(&self.variant(twice).matrix.span, |name| &name.span);
            problems.push(Problem::new(span, format!("two cases have the id `{}`", self.id(twice))));
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn variant(&self, index: usize) -> &Variant {
        &self.variants[self.variants.partition_point(|variant| variant.first <= index) - 1]
    }

    /// The file as one case sees it.
    pub fn manifest(&self, index: usize) -> Cow<'_, Manifest> {
        let mut manifest = Cow::Borrowed(&self.base);
        if let Some(own) = &self.variant(index).own {
            manifest.to_mut().merge(own);
        }
        manifest
    }

    /// One top-level key as a case sees it, which costs less than the whole [`Self::manifest`].
    pub fn key<T: Merge>(&self, index: usize, key: fn(&Manifest) -> &Option<At<T>>) -> Cow<'_, Option<At<T>>> {
        self.key_of(self.variant(index).own.as_deref(), key)
    }

    fn key_of<T: Merge>(&self, own: Option<&Manifest>, key: fn(&Manifest) -> &Option<At<T>>) -> Cow<'_, Option<At<T>>> {
        let mut value = Cow::Borrowed(key(&self.base));
        if let Some(own) = own.map(key).filter(|own| own.is_some()) {
            overlay_key("", value.to_mut(), own);
        }
        value
    }

    fn name(&self, index: usize) -> Option<&At<String>> {
        self.variant(index).own.as_ref()?.name.as_ref()
    }

    fn choices(&self, index: usize) -> impl Iterator<Item = (&At<String>, Vec<Setting<'_>>)> {
        let variant = self.variant(index);
        variant.matrix.choices(index - variant.first)
    }

    /// The parameters that the matrix sets in this case.
    pub fn combination(&self, index: usize) -> Vec<Setting<'_>> {
        self.choices(index).flat_map(|(_, settings)| settings).collect()
    }

    /// Each `range` axis that no override has fixed, with its value in this case.
    pub fn ranges(&self, index: usize) -> Vec<((String, Range), i64)> {
        let value_of = |name: &At<String>| match self.combination(index).into_iter().find(|(set, ..)| *set == name) {
            Some((_, Plain::Int(value), _)) => *value as i64,
            _ => unreachable!("a range gives each case a whole number"),
        };
        let ranges = self.variant(index).matrix.ranges.iter();
        ranges.map(|(name, range)| ((name.value.clone(), *range), value_of(name))).collect()
    }

    /// For a case with ranges: the first case that differs from it only in those.
    pub fn family(&self, index: usize) -> usize {
        let variant = self.variant(index);
        variant.first + variant.matrix.family(index - variant.first)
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
        let pairs = spell_all(&self.combination(index));
        let pairs = if pairs.is_empty() { pairs } else { format!("[{pairs}]") };
        self.name(index).map_or_else(String::new, |name| format!("/{}", name.value)) + &pairs
    }

    pub fn id(&self, index: usize) -> String {
        self.file.name.clone() + &self.suffix(index)
    }

    pub fn description(&self, index: usize) -> String {
        self.key(index, |manifest| &manifest.description).into_owned().unwrap_or_default().value
    }

    pub fn tags(&self, index: usize) -> Vec<String> {
        items(&self.key(index, |manifest| &manifest.tags)).into_iter().map(|(tag, _)| tag.clone()).collect()
    }

    /// Warnings are told only with the first case of a matrix.
    pub fn is_first_of_variant(&self, index: usize) -> bool {
        self.variant(index).first == index
    }

    /// Doubts about the manifest. A case that takes parameters by name finds its own as it runs.
    pub fn warnings(&self, index: usize) -> Vec<String> {
        if !self.is_first_of_variant(index) || self.takes_by_name(self.variant(index).own.as_deref()) {
            return Vec::new();
        }
        self.usage(index).warnings(&HashSet::new())
    }

    /// Whether a kernel or a Python function may take parameters that the manifest's text does not mention.
    fn takes_by_name(&self, own: Option<&Manifest>) -> bool {
        self.goes_by_name(own) || self.base_uses_python || own.is_some_and(python::is_used_in)
    }

    fn goes_by_name(&self, own: Option<&Manifest>) -> bool {
        launches::any_goes_by_name(&self.key_of(own, |manifest| &manifest.launch))
    }

    pub(super) fn usage(&self, index: usize) -> Usage {
        let is_certain = *self.unread_is_certain.get_or_init(|| self.others_take_no_more());
        let params = self.key(index, |manifest| &manifest.params);
        Usage::of(&params, &self.variant(index).matrix, &self.words, is_certain)
    }

    /// Whether what one case's kernels and functions leave unread is read by no other's either.
    fn others_take_no_more(&self) -> bool {
        let own_keys = || self.variants.iter().map(|variant| variant.own.as_deref());
        let may_change_function =
            |own: &Manifest| python::is_used_in(own) || (self.base_uses_python && own.buffers.is_some());
        let may_change_kernel =
            |own: &Manifest| own.kernel.is_some() || launches::written(&own.launch).iter().any(|it| it.entry.is_some());
        // A parameter among a template's arguments leaves the names of the kernel's own as they are.
        let is_chosen = |entry: &At<String>| entry.split('<').next().is_some_and(|name| name.contains('{'));
        let launches = self.key(0, |manifest| &manifest.launch);
        let has_several_kernels = own_keys().flatten().any(may_change_kernel)
            || launches::written(&launches).iter().filter_map(|launch| launch.entry.as_ref()).any(is_chosen);
        let others_may_take_more = own_keys().flatten().any(may_change_function)
            || (has_several_kernels && own_keys().any(|own| self.goes_by_name(own)));
        !others_may_take_more
    }

    /// The APIs that a case has a source for.
    pub fn apis(&self, index: usize) -> Vec<Api> {
        resolve::apis(self, index)
    }

    /// Without a `device`, sizes that depend on one take typical values.
    pub fn resolve(&self, index: usize, api: Api, device: Option<DeviceSizes>) -> Result<Case, Vec<Problem>> {
        self.resolve_with_shapes(index, api, device, &Shapes::new())
    }

    /// With the `shapes` that Python functions have given so far.
    pub fn resolve_with_shapes(
        &self,
        index: usize,
        api: Api,
        device: Option<DeviceSizes>,
        shapes: &Shapes,
    ) -> Result<Case, Vec<Problem>> {
        resolve::case(self, index, api, device, shapes)
    }
}
