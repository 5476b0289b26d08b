//! What a check gives back.

use crate::outcome::Reason;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub coverage: Coverage,
    /// In the order in which they were met.
    pub findings: Vec<Finding>,
}

impl Report {
    pub fn unchecked(why: impl ToString) -> Self {
        Self { coverage: Coverage::None(why.to_string()), findings: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Coverage {
    /// Every thread of every launch ran to its end under the checker.
    All,
    Part,
    None(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub reason: Reason,
    /// Several lines, in which a place is `file:line`.
    pub message: String,
    /// Files, as the PTX names them, with lines. The main one is first. Empty for code without line information.
    pub places: Vec<(String, u32)>,
    /// The buffer, image or variable at fault.
    pub name: Option<String>,
    /// The flat index in it, in scalars.
    pub index: Option<usize>,
}

impl Finding {
    /// One fault often shows on several lines, as when an array is too short for both its writer and its reader.
    /// Each is kept, since an `allow` may accept only one of them.
    pub fn repeats(&self, other: &Self) -> bool {
        let is_same_subject =
            self.name == other.name && (self.name.is_some() || self.places.first() == other.places.first());
        self.reason == other.reason && is_same_subject
    }
}
