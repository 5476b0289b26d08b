//! What a compiled kernel takes, as far as its driver or compiler tells.

use crate::data::Type;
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
    /// The value is a C++ `bool`, whose `element` is `u8`.
    pub is_bool: bool,
    /// Of a struct by value, if they are known. Those of base classes come first.
    pub members: Vec<Member>,
}

/// A field of a struct.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Member {
    /// Bytes from the start of the struct.
    pub offset: usize,
    /// The length of an array with all its axes together, or else 1.
    pub count: usize,
    /// Its name and type. For an array, `size` is that of one item.
    pub declared: Parameter,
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
