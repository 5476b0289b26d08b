//! The axes of a matrix, and the parameters that each of its combinations sets.

use super::Override;
use super::parse::LOOSE_KEYS;
use super::schema::{Manifest, Table, entries};
use super::value::{At, Form, Plain};
use crate::data::Number;
use crate::problem::{Problem, Span};
use indexmap::{IndexMap, IndexSet};
use std::collections::HashSet;

/// One value of an axis, or several parameters that are set together.
pub type Choice = At<Form<Table<Plain>>>;

/// A parameter of the matrix, with its value and that value's place.
pub type Setting<'a> = (&'a At<String>, &'a Plain, &'a Span);

pub struct Matrix {
    axes: IndexMap<At<String>, Vec<Choice>>,
    names: IndexSet<At<String>>,
    pub span: Span,
}

impl Matrix {
    /// From the `[matrix]` and `[params]` of `manifest`.
    pub fn new(manifest: &Manifest, overrides: &[Override], problems: &mut Vec<Problem>) -> Self {
        let is_fixed = |name: &str| manifest.params.as_ref().is_some_and(|params| params.contains_key(name));
        let names = entries(&manifest.params).map(|(name, _)| (name, "params"));
        for (name, table) in names.chain(entries(&manifest.matrix).map(|(name, _)| (name, "matrix"))) {
            if LOOSE_KEYS.contains(&name.as_str()) {
                let message = format!("`{}` has slipped under [{table}]; move it above the first table", name.value);
                problems.push(Problem::new(&name.span, message));
            }
        }
        let span = manifest.matrix.as_ref().map_or(0..0, |matrix| matrix.span.clone());
        let mut matrix = Self { axes: IndexMap::new(), names: IndexSet::new(), span };
        for (name, axis) in entries(&manifest.matrix) {
            if axis.is_empty() {
                let message = format!("the axis `{}` is empty, so nothing would run", name.value);
                problems.push(Problem::new(&axis.span, message));
            } else if is_fixed(name) {
                problems.push(Problem::new(&name.span, format!("`{}` is in both [params] and [matrix]", name.value)));
            }
            matrix.axes.insert(name.clone(), axis.value.clone());
        }
        for new in overrides {
            matrix.apply(new, is_fixed(&new.name));
        }
        for (axis, choices) in &matrix.axes {
            matrix
                .names
                .extend(choices.iter().flat_map(|choice| settings(axis, choice)).map(|(name, ..)| name.clone()));
        }
        matrix
    }

    /// Makes the parameter an axis with one value, so that the id, and with it the snapshot, is another.
    fn apply(&mut self, new: &Override, is_fixed: bool) {
        let value = Plain::Text(new.value.clone());
        let is_plain = |axis: &Vec<Choice>| axis.iter().all(|choice| matches!(choice.value, Form::Plain(_)));
        if is_fixed || self.axes.get(new.name.as_str()).is_some_and(is_plain) {
            self.axes.insert(new.name.clone().into(), vec![Form::Plain(value).into()]);
            return;
        }
        // It is one of several that an axis sets together. Choices that then become equal count once.
        for (name, axis) in &mut self.axes {
            let mut seen = HashSet::new();
            axis.retain_mut(|choice| {
                let Form::Table(several) = &mut choice.value else { return true };
                let Some(old) = several.get_mut(new.name.as_str()) else { return true };
                old.value = value.clone();
                seen.insert(spell_all(&settings(name, choice)))
            });
        }
    }

    pub fn count(&self) -> usize {
        self.axes.values().fold(1, |count, axis| count.saturating_mul(axis.len()))
    }

    /// Each axis with the parameters that it sets in combination `number`. The last axis varies fastest.
    pub fn choices(&self, number: usize) -> impl Iterator<Item = (&At<String>, Vec<Setting<'_>>)> {
        let mut stride = self.count();
        self.axes.iter().map(move |(name, axis)| {
            stride /= axis.len();
            (name, settings(name, &axis[number / stride % axis.len()]))
        })
    }

    /// The parameters that any choice sets.
    pub fn names(&self) -> impl Iterator<Item = &At<String>> {
        self.names.iter()
    }

    /// About how many bytes the combinations add to all their ids together.
    pub fn id_bytes(&self) -> usize {
        let count = self.count();
        let of_axis = |(name, axis): (&At<String>, &Vec<Choice>)| {
            let spelt: usize = axis.iter().map(|choice| spell_all(&settings(name, choice)).len()).sum();
            spelt.saturating_mul(count / axis.len().max(1))
        };
        self.axes.iter().map(of_axis).fold(0, usize::saturating_add)
    }
}

fn settings<'a>(axis: &'a At<String>, choice: &'a Choice) -> Vec<Setting<'a>> {
    match &choice.value {
        Form::Plain(value) => vec![(axis, value, &choice.span)],
        Form::Table(several) => several.iter().map(|(name, value)| (name, &value.value, &value.span)).collect(),
    }
}

pub fn spell_all(settings: &[Setting]) -> String {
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
