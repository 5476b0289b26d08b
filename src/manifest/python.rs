//! The manifest's side of `{ python = "file.py:function" }`. Nothing here runs Python.
//!
//! An array with no `shape` takes that of its result. Until that is known the case is only partly read: it has the
//! arrays that do not depend on the shape, and no launches.

use super::ManifestFile;
use super::case::{Array, Source};
use super::names::Names;
use super::problems::Checked;
use super::schema::{Buffer, Manifest, Values, entries};
use super::sources::{Destination, fits};
use super::value::{At, Form, Plain};
use crate::data::{Number, Scalar, shape};
use crate::os::{Bytes, checksum_of_names};
use crate::problem::{Problem, Span};
use indexmap::IndexMap;
use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::path::{Path, PathBuf};

/// The shapes of results, by the name of the array that each is for.
pub type Shapes = HashMap<String, Vec<usize>>;

/// A function that gives an array its values.
#[derive(Clone)]
pub struct Call {
    pub file: PathBuf,
    pub function: String,
    pub is_init: bool,
    /// The result's bits are taken as they are.
    as_bits: bool,
    /// As the manifest names it.
    text: String,
    pub span: Span,
}

/// What a case with calls hands to whoever makes them.
pub struct Needs {
    pub parameters: IndexMap<String, Value>,
    /// The calls whose results give a shape, each with the name of its array.
    pub awaited: Vec<(String, Call)>,
    /// The arrays and parameters that wait for those shapes.
    pub unknown_so_far: HashSet<String>,
}

/// A parameter as a function gets it.
#[derive(Clone)]
pub enum Value {
    Bool(bool),
    Number(Number),
    Text(String),
}

impl Call {
    pub(super) fn read(
        name: &At<String>,
        as_bits: bool,
        is_init: bool,
        file: &ManifestFile,
        names: &Names,
    ) -> Checked<Self> {
        let text = names.text_at(name)?.trim().to_owned();
        let is_name = |function: &str| {
            function.split('.').all(|part| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || c == '_'))
        };
        let Some((path, function)) = text.rsplit_once(':').filter(|(_, function)| is_name(function)) else {
            return Err(Problem::new(&name.span, "name a file and a function in it, as in \"ref.py:smooth\""));
        };
        let found = file.find(path, &name.span)?;
        let (file, function) = (found.canonicalize().unwrap_or(found), function.to_owned());
        Ok(Self { file, function, is_init, as_bits, text, span: name.span.clone() })
    }

    pub fn problem(&self, message: impl Display) -> Problem {
        Problem::new(&self.span, format!("{}: {message}", self.text))
    }

    /// Takes a result of this `scalar` and `shape` as the values of `array`, if it fits.
    pub fn values_for(&self, array: &Array, scalar: Scalar, shape: &[usize], bytes: Bytes) -> Checked<Source> {
        let (name, ours) = (&array.name, array.scalar);
        let given = if shape.is_empty() { &[1] } else { shape };
        fits(given, "its result", &self.span, Destination::of(array)).map_err(|misfit| self.problem(misfit.message))?;
        let stored_as = match self.as_bits {
            // numpy takes an empty list for one of floats.
            _ if shape::count(shape) == 0 => ours,
            true if scalar.size() == ours.size() => ours,
            true => return Err(self.problem(format!("it returned {scalar}, which has not the size of {ours}"))),
            false if scalar.is_float() == ours.is_float() => scalar,
            false => {
                let advice = "convert it, or take its bits as they are with `bits = true`";
                return Err(self.problem(format!("it returned {scalar}, but `{name}` holds {ours}; {advice}")));
            }
        };
        match stored_as.first_misfit(&bytes, ours) {
            Some((at, value)) => Err(self.problem(format!("value {at} of its result is {value}, which is no {ours}"))),
            None => Ok(Source::Held { bytes, stored_as }),
        }
    }
}

impl Needs {
    /// `unknown_so_far` are the arrays that wait for the `awaited` shapes.
    pub(super) fn new(names: &Names, awaited: Vec<(String, Call)>, mut unknown_so_far: HashSet<String>) -> Self {
        let mut parameters = IndexMap::new();
        for (name, parameter) in &names.parameters {
            let value = match (parameter.text.parse(), parameter.number) {
                (Ok(flag), _) => Value::Bool(flag),
                // Its text is a whole number where it is one, even as the result of `n / 2`.
                (_, Some((word, kind))) => {
                    Value::Number(Number::parse(&parameter.text).unwrap_or(Number::from_word(word, kind)))
                }
                // It may be an expression such as `len(x)`, which has a value only now.
                _ => match names.number(&Plain::Text(name.clone()), &(0..0)) {
                    Ok(number) => Value::Number(number),
                    Err(problem)
                        if parameter.text.contains('(')
                            && problem.missing.as_ref().is_some_and(|it| unknown_so_far.contains(it)) =>
                    {
                        unknown_so_far.insert(name.clone());
                        continue;
                    }
                    Err(_) => Value::Text(parameter.text.clone()),
                },
            };
            parameters.insert(name.clone(), value);
        }
        Self { parameters, awaited, unknown_so_far }
    }
}

pub(super) fn is_call(values: &Option<At<Form<Values>>>) -> bool {
    matches!(values.as_deref(), Some(Form::Table(table)) if table.python.is_some())
}

/// Whether any `init` or `expect` in it names a function.
pub(super) fn is_used_in(manifest: &Manifest) -> bool {
    let has_call = |keys: &Buffer| is_call(&keys.init) || is_call(&keys.expect);
    let mut buffers = entries(&manifest.buffers).chain(entries(&manifest.images));
    entries(&manifest.host).any(|(_, host)| is_call(&host.init))
        || buffers.any(|(_, buffer)| has_call(buffer) || entries(&buffer.fields).any(|(_, field)| has_call(field)))
}

/// A file or a folder as a function has read it.
pub struct FileRead {
    pub path: PathBuf,
    /// Absent if there was no such file.
    pub checksum: Option<u128>,
}

impl FileRead {
    pub fn checksum_of(path: &Path) -> Option<u128> {
        Bytes::open(path).ok().map(|bytes| xxhash_rust::xxh3::xxh3_128(&bytes)).or_else(|| checksum_of_names(path))
    }

    pub fn is_current(&self) -> bool {
        Self::checksum_of(&self.path) == self.checksum
    }
}
