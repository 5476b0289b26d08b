//! What a compiled kernel takes, as far as its driver or compiler tells.

use crate::data::Type;
use crate::outcome::{Failure, Reason};
use crate::problem::unknown;
use serde::{Deserialize, Serialize};

pub struct Entry {
    /// Absent if the driver cannot even count them.
    pub parameters: Option<Vec<Parameter>>,
    pub max_group: usize,
    /// The group size that the source demands.
    pub required_group: Option<[usize; 3]>,
    /// Local memory that the kernel declares itself.
    pub local_bytes: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Parameter {
    /// Either may be empty.
    pub name: String,
    pub type_name: String,
    pub space: Space,
    /// The type of the value, or of what is pointed to, if it is a built-in one.
    pub element: Option<Type>,
    /// The bytes of the value itself.
    pub size: Option<usize>,
    /// The bytes of what is pointed to.
    pub pointee_size: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Space {
    #[default]
    Unknown,
    Value,
    Global,
    Constant,
    Local,
    Image,
    Sampler,
}

/// A type's name without qualifiers and without its last `*`.
pub fn bare_type(name: &str) -> String {
    const QUALIFIERS: [&str; 5] = ["const", "volatile", "restrict", "__restrict", "__restrict__"];
    let name = name.rsplit_once('*').filter(|_| !name.ends_with('>')).map_or(name, |(pointee, _)| pointee);
    name.split_whitespace().filter(|word| !QUALIFIERS.contains(word)).collect::<Vec<_>>().join(" ")
}

/// The built-in type of a bare C name. Our own names do not count: a source may `typedef` them to anything.
pub fn built_in(bare: &str) -> Option<Type> {
    Type::parse(bare).filter(|it| !bare.starts_with(it.scalar.name()) && !bare.contains(char::is_uppercase))
}

pub fn no_such_entry<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Failure {
    Failure::new(Reason::Signature, unknown("entry", name, known))
}
