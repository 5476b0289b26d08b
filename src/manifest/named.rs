//! `args` as a list or as a table, and the values of the table.
//!
//! An inner table is a struct's fields or a form such as `{ buffer = "x" }`. Only the kernel's signature tells which,
//! so it is kept as it was written, and becomes a form on demand.

use super::problems::Checked;
use super::schema::{Arg, Sampler, Table};
use super::value::{At, Form, ListOr, Plain};
use crate::problem::{Problem, unknown};
use schemars::JsonSchema;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use std::fmt;

/// A table by the kernel's parameter names, or a list in their order.
pub type Args = ListOr<Form<Arg>, Table<Named>>;

/// A buffer's name, a number or expression, a list, a struct's fields, or any form that a list of `args` takes.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Named {
    /// Never a list.
    Single(Plain),
    List(Vec<At<Named>>),
    Table(Table<Named>),
}

impl At<Named> {
    /// The items of a list, however it is nested, or else the value alone.
    pub fn leaves(&self) -> Vec<&Self> {
        match &self.value {
            Named::List(items) => items.iter().flat_map(Self::leaves).collect(),
            _ => vec![self],
        }
    }

    pub fn read<T: FromNamed>(&self) -> Checked<At<T>> {
        Ok(At { value: T::from_named(self)?, span: self.span.clone() })
    }

    fn expected<T>(&self, what: &str) -> Checked<T> {
        Err(Problem::new(&self.span, format!("expected {what} here")))
    }
}

/// A type of the schema that a value in the table of `args` can turn out to be.
pub trait FromNamed: Sized {
    fn from_named(named: &At<Named>) -> Checked<Self>;
}

impl FromNamed for Plain {
    fn from_named(named: &At<Named>) -> Checked<Self> {
        match &named.value {
            Named::Single(plain) => Ok(plain.clone()),
            Named::List(_) => Vec::from_named(named).map(Self::List),
            Named::Table(_) => named.expected("a number, text or a list"),
        }
    }
}

impl FromNamed for String {
    fn from_named(named: &At<Named>) -> Checked<Self> {
        if let Named::Single(Plain::Text(text)) = &named.value { Ok(text.clone()) } else { named.expected("text") }
    }
}

impl FromNamed for bool {
    fn from_named(named: &At<Named>) -> Checked<Self> {
        if let Named::Single(Plain::Bool(flag)) = named.value { Ok(flag) } else { named.expected("true or false") }
    }
}

impl<T: FromNamed> FromNamed for Vec<At<T>> {
    fn from_named(named: &At<Named>) -> Checked<Self> {
        let Named::List(items) = &named.value else { return named.expected("a list") };
        items.iter().map(At::read).collect()
    }
}

impl FromNamed for Form<Arg> {
    fn from_named(named: &At<Named>) -> Checked<Self> {
        match &named.value {
            Named::Table(table) => Ok(Self::Table(Box::new(Arg::from_table(table)?))),
            _ => Plain::from_named(named).map(Self::Plain),
        }
    }
}

impl FromNamed for Sampler {
    fn from_named(named: &At<Named>) -> Checked<Self> {
        let Named::Table(table) = &named.value else {
            return named.expected("a table such as { filter = \"linear\" }");
        };
        let mut sampler = Self::default();
        for (key, value) in table {
            match key.as_str() {
                "filter" => sampler.filter = Some(value.read()?),
                "address" => sampler.address = Some(value.read()?),
                "normalized" => sampler.normalized = Some(value.read()?),
                _ => return Err(Problem::new(&key.span, unknown("key", key, ["filter", "address", "normalized"]))),
            }
        }
        Ok(sampler)
    }
}

struct NamedVisitor;

impl<'de> Visitor<'de> for NamedVisitor {
    type Value = Named;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a buffer's name, a number, a list or a table")
    }

    super::value::plain_visits!(Named::Single);

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Named, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list)).map(Named::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Named, A::Error> {
        Table::deserialize(MapAccessDeserializer::new(table)).map(Named::Table)
    }
}

impl<'de> Deserialize<'de> for Named {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NamedVisitor)
    }
}
