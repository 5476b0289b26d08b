//! The axes of a matrix, and the parameters that each of its combinations sets.

use super::Override;
use super::names::Names;
use super::parse::LOOSE_KEYS;
use super::problems::Problems;
use super::range::{self, Range};
use super::schema::{self, Manifest, Table, entries};
use super::value::{At, Form, ListOr, Plain};
use crate::data::Number;
use crate::problem::{Problem, Span};
use indexmap::{IndexMap, IndexSet};
use std::collections::HashSet;

const MAX_RANGES: usize = 16;

/// One value of an axis, or several parameters that are set together.
type Choice = At<Form<Table<Plain>>>;

/// A list of choices, or a range.
pub type Axis = ListOr<Form<Table<Plain>>, schema::Range>;

/// A parameter of the matrix, with its value and that value's place.
pub type Setting<'a> = (&'a At<String>, &'a Plain, &'a Span);

pub struct Matrix {
    axes: IndexMap<At<String>, Vec<Choice>>,
    names: IndexSet<At<String>>,
    /// The ranges that no override has fixed. Together they are the one axis at `range_axis`.
    pub ranges: Vec<(At<String>, Range)>,
    range_axis: usize,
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
        let mut matrix =
            Self { axes: IndexMap::new(), names: IndexSet::new(), ranges: Vec::new(), range_axis: 0, span };
        for (name, axis) in entries(&manifest.matrix) {
            if is_fixed(name) {
                problems.push(Problem::new(&name.span, format!("`{}` is in both [params] and [matrix]", name.value)));
            }
            match &axis.value {
                Axis::List(choices) => {
                    if choices.is_empty() {
                        let message = format!("the axis `{}` is empty, so nothing would run", name.value);
                        problems.push(Problem::new(&axis.span, message));
                    }
                    matrix.axes.insert(name.clone(), choices.clone());
                }
                // It keeps its place for the override's value.
                Axis::Table(_) if overrides.iter().any(|new| new.name == name.value) => {
                    drop(matrix.axes.insert(name.clone(), Vec::new()))
                }
                Axis::Table(table) => {
                    let fixed = entries(&manifest.params).map(|(name, value)| (name, &value.value, &value.span));
                    let names = Names::new(fixed, None, &mut Problems::default());
                    if matrix.ranges.is_empty() {
                        matrix.range_axis = matrix.axes.len();
                    }
                    match Range::read(&At { value: table, span: axis.span.clone() }, &names) {
                        Ok(range) if matrix.ranges.len() < MAX_RANGES => matrix.ranges.push((name.clone(), range)),
                        Ok(_) => problems.push(Problem::new(&name.span, "this is past the limit of 16 ranges")),
                        Err(problem) => {
                            problems.push(problem);
                            // With no value the matrix has no case, which would only miss this name.
                            matrix.axes.insert(name.clone(), Vec::new());
                        }
                    }
                }
            }
        }
        matrix.add_range_axis();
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

    fn add_range_axis(&mut self) {
        let Some((first, _)) = self.ranges.first() else { return };
        let (names, ranges): (Vec<&At<String>>, Vec<Range>) =
            self.ranges.iter().map(|(name, range)| (name, *range)).unzip();
        let choice = |values: Vec<i64>| {
            let setting = |(name, value): (&&At<String>, i64)| {
                ((*name).clone(), At { value: Plain::Int(value.into()), span: name.span.clone() })
            };
            At::from(Form::Table(Box::new(names.iter().zip(values).map(setting).collect())))
        };
        let choices = range::combinations(&ranges).into_iter().map(choice).collect();
        let joined = names.iter().map(|name| name.as_str()).collect::<Vec<_>>().join(",");
        self.axes.shift_insert(self.range_axis, At { value: joined, span: first.span.clone() }, choices);
    }

    /// The number of the first combination that differs from this one only in its ranges.
    pub fn family(&self, number: usize) -> usize {
        let stride: usize = self.axes.values().skip(self.range_axis + 1).map(Vec::len).product();
        number - number / stride % self.axes[self.range_axis].len() * stride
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
