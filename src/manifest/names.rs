//! The names that a case defines, and the reading of values that may use them.

use super::case::Array;
use super::matrix::spell;
use super::order;
use super::problems::{Checked, Problems};
use super::value::{At, Plain};
use crate::data::{Kind, Number, Type};
use crate::expr::{self, ConstantError, Name, Program, Scope, Target};
use crate::problem::{Problem, Span, unknown};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering};

const MAX_SEARCHES: usize = 50;

/// What `device_units`, `device_max_group` and `device_local_bytes` stand for.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct DeviceSizes {
    pub units: usize,
    pub max_group: usize,
    pub local_bytes: usize,
}

#[derive(Clone)]
pub struct Parameter {
    /// Absent if it is only text, or an expression that needs an element.
    pub number: Option<(u64, Kind)>,
    /// What `{name}` gives.
    pub text: String,
}

pub struct Names {
    pub parameters: IndexMap<String, Parameter>,
    pub arrays: IndexMap<String, Array>,
    /// How many more errors may look for the name that was meant. Each search takes time for every name.
    searches_left: AtomicUsize,
    device: DeviceSizes,
}

impl Scope for Names {
    fn lookup(&self, name: &str) -> Option<Name<'_>> {
        if let Some(parameter) = self.parameters.get(name) {
            return Some(parameter.number.map_or(Name::Text(&parameter.text), |(word, kind)| Name::Number(word, kind)));
        } else if let Some((id, _, array)) = self.arrays.get_full(name) {
            return Some(Name::Array { id, kind: array.scalar.kind(), shape: &array.shape });
        }
        let size = match name {
            "device_units" => self.device.units,
            "device_max_group" => self.device.max_group,
            "device_local_bytes" => self.device.local_bytes,
            _ => return None,
        };
        Some(Name::Number(size as u64, Kind::Int))
    }

    fn names(&self) -> Vec<&str> {
        self.candidates(self.parameters.keys().chain(self.arrays.keys()).map(String::as_str))
    }
}

/// Reads one expression's names, and remembers the last that was not found: an error is then about that one.
struct Lookups<'a> {
    names: &'a Names,
    last_miss: RefCell<String>,
}

impl Scope for Lookups<'_> {
    fn lookup(&self, name: &str) -> Option<Name<'_>> {
        let found = self.names.lookup(name);
        if found.is_none() {
            name.clone_into(&mut self.last_miss.borrow_mut());
        }
        found
    }

    fn names(&self) -> Vec<&str> {
        self.names.names()
    }
}

impl Names {
    pub fn new<'a>(
        parameters: impl Iterator<Item = (&'a At<String>, &'a Plain, &'a Span)>,
        device: Option<DeviceSizes>,
        problems: &mut Problems,
    ) -> Self {
        let device = device.unwrap_or(DeviceSizes { units: 16, max_group: 1024, local_bytes: 64 << 10 });
        let mut names =
            Self { parameters: IndexMap::new(), arrays: IndexMap::new(), searches_left: AtomicUsize::new(0), device };
        let mut spans = IndexMap::new();
        for (name, value, span) in parameters {
            let number = match value {
                Plain::Bool(value) => Some(Number::Int((*value).into())),
                Plain::Int(value) => Some(Number::Int(*value)),
                Plain::Float(value) => Some(Number::Real(*value)),
                Plain::Text(text) => Number::parse(text),
                Plain::List(_) => {
                    problems.push(Problem::new(span, "a parameter is one value; a list of values belongs in [matrix]"));
                    continue;
                }
            };
            names
                .parameters
                .insert(name.value.clone(), Parameter { number: number.map(Number::to_word), text: spell(value) });
            spans.insert(name.as_str(), span);
        }
        for index in names.evaluation_order() {
            problems.keep(names.evaluate(index, spans[index]));
        }
        names.allow_searches(true);
        names
    }

    /// Searches for the name that was meant are off while errors are only dropped or tried again.
    pub fn allow_searches(&mut self, allowed: bool) {
        self.searches_left = AtomicUsize::new(if allowed { MAX_SEARCHES } else { 0 });
    }

    /// The names that an error may suggest: `known`, or none once many errors have searched.
    pub fn candidates<'a>(&self, known: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
        let spent = self.searches_left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1));
        if spent.is_ok() { known.collect() } else { Vec::new() }
    }

    /// The parameters that are no plain numbers. One that quotes another as `{name}` comes after that one.
    fn evaluation_order(&self) -> Vec<usize> {
        let is_pending = |&index: &usize| self.parameters[index].number.is_none();
        let quoted = |index: usize| {
            let names = self.parameters[index].text.split('{').skip(1).filter_map(|rest| rest.split_once('}'));
            names.filter_map(|(name, _)| self.parameters.get_index_of(name)).filter(is_pending).collect()
        };
        let (order, cyclic) = order::by_needs(self.parameters.len(), quoted);
        order.into_iter().chain(cyclic).filter(is_pending).collect()
    }

    fn evaluate(&mut self, index: usize, span: &Span) -> Checked<()> {
        // Text that is not arithmetic may be C, where a brace is just a brace.
        let text = &self.parameters[index].text;
        let text = self.text(text, span).map_or_else(|_| text.clone(), Cow::into_owned);
        self.parameters[index] = match expr::constant(&text, self, true) {
            Ok((word, kind)) => {
                let number = Number::from_word(word, kind);
                // "n / 2" must give 500 where a define needs an array's size, not 500.0.
                let whole = number.whole().filter(|whole| !text.contains('.') && whole.abs() < 1 << 53);
                Parameter { number: Some((word, kind)), text: whole.map_or(number, Number::Int).to_string() }
            }
            Err(ConstantError::Unreadable(_)) => Parameter { number: None, text },
            Err(ConstantError::Wrong(message)) => {
                // Any value will do to keep its users from repeating the error.
                self.parameters[index].number = Some((1, Kind::Int));
                return Err(Problem::new(span, message));
            }
        };
        Ok(())
    }

    /// Replaces `{name}` with the parameter's value, and `{{` with a brace.
    pub fn text<'a>(&self, text: &'a str, span: &Span) -> Checked<Cow<'a, str>> {
        if !text.contains(['{', '}']) {
            return Ok(text.into());
        }
        let (mut done, mut rest) = (String::new(), text);
        let (mut open, mut closers_left) = (0usize, text.matches('}').count());
        while let Some(at) = rest.find(['{', '}']) {
            done += &rest[..at];
            rest = &rest[at..];
            if let Some(after) = rest.strip_prefix("{{") {
                (done, rest, open) = (done + "{", after, open + 1);
            } else if let Some(after) = rest.strip_prefix('}') {
                // A closing brace may be doubled or not. Two are two only where two are open.
                let doubled = open < 2 || closers_left >= 2 * open;
                let before = rest.len();
                rest = after.strip_prefix('}').filter(|_| doubled).unwrap_or(after);
                closers_left -= before - rest.len();
                (done, open) = (done + "}", open.saturating_sub(1));
            } else {
                let (name, after) = rest[1..].split_once('}').unwrap_or((&rest[1..], ""));
                let Some(parameter) = self.parameters.get(name).filter(|_| rest.contains('}')) else {
                    let message =
                        unknown("parameter", name, self.candidates(self.parameters.keys().map(String::as_str)));
                    return Err(Problem::new(span, message + " (write `{{` for a brace)"));
                };
                (done, rest, closers_left) = (done + &parameter.text, after, closers_left - 1);
            }
            if done.len() > 1 << 20 {
                return Err(Problem::new(span, "parameters expand this text past the limit of 1 MiB"));
            }
        }
        Ok((done + rest).into())
    }

    pub fn text_at<'a>(&self, text: &'a At<String>) -> Checked<Cow<'a, str>> {
        self.text(text, &text.span)
    }

    pub fn optional_text(&self, text: &Option<At<String>>) -> Checked<Option<String>> {
        text.as_ref().map(|text| self.text_at(text).map(Cow::into_owned)).transpose()
    }

    pub fn element_type(&self, name: &At<String>) -> Checked<Type> {
        let text = self.text_at(name)?;
        Type::parse(text.trim()).ok_or_else(|| Problem::new(&name.span, Type::unknown(&text)))
    }

    pub fn optional_keyword<T: Copy>(
        &self,
        word: &Option<At<String>>,
        what: &str,
        choices: &[(&str, T)],
    ) -> Checked<Option<T>> {
        word.as_ref().map(|word| self.keyword(word, what, choices)).transpose()
    }

    /// The choice that `word` names, in any letter case.
    pub fn keyword<T: Copy>(&self, word: &At<String>, what: &str, choices: &[(&str, T)]) -> Checked<T> {
        let text = self.text_at(word)?;
        let choice = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        let error = || Problem::new(&word.span, unknown(what, &text, choices.iter().map(|(name, _)| *name)));
        choice.map(|&(_, choice)| choice).ok_or_else(error)
    }

    /// Runs `read` over these names. Its error tells which name it missed.
    fn with_scope<T>(&self, read: impl FnOnce(&dyn Scope) -> Checked<T>) -> Checked<T> {
        let scope = Lookups { names: self, last_miss: RefCell::default() };
        read(&scope).map_err(|problem| problem.for_lack_of(&scope.last_miss.borrow()))
    }

    fn constant(&self, value: &Plain, span: &Span, size: bool) -> Checked<Number> {
        match value {
            Plain::Int(value) => Ok(Number::Int(*value)),
            Plain::Float(value) => Ok(Number::Real(*value)),
            Plain::Bool(value) if !size => Ok(Number::Int((*value).into())),
            Plain::Text(text) => self.with_scope(|scope| match expr::constant(&self.text(text, span)?, scope, size) {
                Ok((word, kind)) => Ok(Number::from_word(word, kind)),
                Err(error) => Err(Problem::new(span, error.message())),
            }),
            _ => Err(Problem::new(span, "expected one number or expression")),
        }
    }

    pub fn number(&self, value: &Plain, span: &Span) -> Checked<Number> {
        self.constant(value, span, false)
    }

    /// A whole number that may be negative.
    pub fn integer(&self, value: &Plain, span: &Span) -> Checked<i128> {
        let number = self.constant(value, span, true)?;
        let hint = "is not a whole number; `//` divides integers, and `ceil_div` rounds up";
        number.whole().ok_or_else(|| Problem::new(span, format!("{number} {hint}")))
    }

    pub fn size(&self, value: &Plain, span: &Span) -> Checked<usize> {
        match self.integer(value, span)? {
            size if size < 0 => Err(Problem::new(span, format!("a size cannot be negative, and this is {size}"))),
            size => Ok(size.try_into().unwrap_or(usize::MAX)),
        }
    }

    pub fn optional_size(&self, value: &Option<At<Plain>>) -> Checked<Option<usize>> {
        value.as_ref().map(|value| self.size(value, &value.span)).transpose()
    }

    /// One size or a list of at most `most`.
    pub fn sizes(&self, value: &At<Plain>, most: usize) -> Checked<Vec<usize>> {
        let items = value.value.items(&value.span);
        if items.is_empty() || items.len() > most {
            return Err(Problem::new(&value.span, format!("expected 1 to {most} sizes, found {}", items.len())));
        }
        items.into_iter().map(|(item, span)| self.size(item, span)).collect()
    }

    pub fn program(&self, text: &str, span: &Span, shape: &[usize], target: Target) -> Checked<Program> {
        self.with_scope(|scope| Program::compile(&self.text(text, span)?, span, scope, shape, target))
    }
}
