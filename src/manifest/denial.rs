//! What `--deny`, and `deny` in `kerncase.toml`, can turn into a failure.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
pub enum Denial {
    /// A case is skipped, or has no device on one of its APIs
    Skip,
    /// A case has a warning
    Warning,
    /// The checker ran none of a case
    Unchecked,
}

impl Denial {
    pub fn parse(word: &str) -> Result<Self, String> {
        Self::from_str(word.trim(), true).map_err(|_| {
            let known: Vec<String> = Self::value_variants().iter().map(Self::to_string).collect();
            crate::problem::unknown("thing to deny", word, known.iter().map(String::as_str))
        })
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("no value is hidden").get_name())
    }
}
