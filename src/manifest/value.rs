//! The shapes that a TOML value may take in a manifest, each with its place in the file.

use crate::problem::Span;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use std::borrow::{Borrow, Cow};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

/// A value and where it stands. The place takes no part in comparisons.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(transparent)]
pub struct At<T> {
    pub value: T,
    #[serde(skip)]
    pub span: Span,
}

/// A number, text, or a list of them.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Plain {
    Bool(bool),
    #[serde(serialize_with = "narrow")]
    Int(i128),
    Float(f64),
    Text(String),
    List(Vec<At<Plain>>),
}

/// The TOML writers take no 128-bit integer.
fn narrow<S: serde::Serializer>(value: &i128, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_i64(i64::try_from(*value).map_err(serde::ser::Error::custom)?)
}

/// A plain value, or a table of type `T`.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Form<T> {
    Plain(Plain),
    Table(Box<T>),
}

/// One text or table, or a list of them.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Many<T> {
    One(Box<T>),
    List(Vec<At<T>>),
}

/// A list of `L`, or a table of type `T`.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum ListOr<L, T> {
    List(Vec<At<L>>),
    Table(T),
}

impl<T> At<Many<T>> {
    pub fn items(&self) -> Vec<(&T, &Span)> {
        match &self.value {
            Many::One(item) => vec![(item, &self.span)],
            Many::List(items) => items.iter().map(|item| (&item.value, &item.span)).collect(),
        }
    }
}

/// The items of a key that may be absent.
pub fn items<T>(many: &Option<At<Many<T>>>) -> Vec<(&T, &Span)> {
    many.as_ref().map(At::items).unwrap_or_default()
}

/// Whether a flag that may be absent is true.
pub fn is_set(flag: &Option<At<bool>>) -> bool {
    flag.as_ref().is_some_and(|flag| flag.value)
}

impl Plain {
    /// The items of a list, or else the value alone.
    pub fn items<'a>(&'a self, span: &'a Span) -> Vec<(&'a Self, &'a Span)> {
        match self {
            Self::List(items) => items.iter().map(|item| (&item.value, &item.span)).collect(),
            _ => vec![(self, span)],
        }
    }
}

impl<T> From<T> for At<T> {
    fn from(value: T) -> Self {
        Self { value, span: 0..0 }
    }
}

impl<T> Deref for At<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for At<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T: PartialEq> PartialEq for At<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl<T: Eq> Eq for At<T> {}

impl<T: Hash> Hash for At<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.value.hash(state);
    }
}

impl Borrow<str> for At<String> {
    fn borrow(&self) -> &str {
        &self.value
    }
}

impl<T: JsonSchema> JsonSchema for At<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for At<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = toml::Spanned::<T>::deserialize(deserializer)?;
        Ok(Self { span: spanned.span(), value: spanned.into_inner() })
    }
}

// serde's untagged enums buffer their input, which loses both the places and the causes of errors.

/// The table of a place that takes none.
enum NoTable {}

impl<'de> Deserialize<'de> for NoTable {
    fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        Err(D::Error::custom("expected a number, text or a list here, not a table or a date"))
    }
}

impl<'de> Deserialize<'de> for Plain {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Form::<NoTable>::deserialize(deserializer)? {
            Form::Plain(plain) => Ok(plain),
            Form::Table(never) => match *never {},
        }
    }
}

struct Shapes<T>(PhantomData<T>);

/// A visitor's methods for everything but lists and tables. `$wrap` makes its value of a [`Plain`].
macro_rules! plain_visits {
    ($wrap:path) => {
        $crate::manifest::value::plain_visits!($wrap; visit_bool(bool) => Bool, visit_f64(f64) => Float,
            visit_str(&str) => Text, visit_i64(i64) => Int, visit_u64(u64) => Int);
    };
    ($wrap:path; $($method:ident($from:ty) => $variant:ident),*) => {
        $(fn $method<E: Error>(self, value: $from) -> Result<Self::Value, E> {
            let value = value.try_into().map_err(|_| E::custom("the number is too large"))?;
            Ok($wrap(Plain::$variant(value)))
        })*
    };
}
pub(super) use plain_visits;

impl<'de, T: Deserialize<'de>> Visitor<'de> for Shapes<Form<T>> {
    type Value = Form<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a number, text, a list or a table")
    }

    plain_visits!(Form::Plain);

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list)).map(|items| Form::Plain(Plain::List(items)))
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
        Box::deserialize(MapAccessDeserializer::new(table)).map(Form::Table)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Form<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Shapes::<Self>(PhantomData))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Shapes<Many<T>> {
    type Value = Many<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("text or a table, or a list of them")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        Box::deserialize(text.into_deserializer()).map(Many::One)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list)).map(Many::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
        Box::deserialize(MapAccessDeserializer::new(table)).map(Many::One)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Many<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Shapes::<Self>(PhantomData))
    }
}

impl<'de, L: Deserialize<'de>, T: Deserialize<'de>> Visitor<'de> for Shapes<ListOr<L, T>> {
    type Value = ListOr<L, T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list or a table")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list)).map(ListOr::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
        T::deserialize(MapAccessDeserializer::new(table)).map(ListOr::Table)
    }
}

impl<'de, L: Deserialize<'de>, T: Deserialize<'de>> Deserialize<'de> for ListOr<L, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Shapes::<Self>(PhantomData))
    }
}
