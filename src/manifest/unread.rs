//! Finds the parameters that nothing reads.
//!
//! One may be there only to repeat a case, and earns a warning. One that is nearly the name of another is a slip, and
//! leaves that other at its old value.

use super::schema::{Manifest, entries};
use super::value::{At, Form};
use crate::problem::Problem;
use indexmap::IndexSet;
use std::collections::HashSet;

/// Past this many, unread parameters are not searched for slips, which takes time for each pair of names.
const MAX_SEARCHED: usize = 100;

/// A manifest's parameters, by whether its text mentions them.
#[derive(Clone, Default)]
pub struct Usage {
    mentioned: Vec<At<String>>,
    unmentioned: Vec<At<String>>,
    /// Words of the file's other kernels, any of which may be a parameter that takes a value by name.
    pub elsewhere: Elsewhere,
}

#[derive(Clone, Default)]
pub enum Elsewhere {
    #[default]
    Nothing,
    Anything,
}

impl Usage {
    pub fn of(manifest: &Manifest, words: &HashSet<String>) -> Self {
        let mut names: IndexSet<&At<String>> = entries(&manifest.params).map(|(name, _)| name).collect();
        for (axis, choices) in entries(&manifest.matrix) {
            for choice in choices.iter() {
                match &choice.value {
                    Form::Plain(_) => names.extend([axis]),
                    Form::Table(several) => names.extend(several.keys()),
                }
            }
        }
        let is_word = |name: &str| name.chars().all(|c| c.is_alphanumeric() || c == '_');
        let (mentioned, unmentioned) =
            names.into_iter().cloned().partition(|name| words.contains(name.as_str()) || !is_word(name));
        Self { mentioned, unmentioned, elsewhere: Elsewhere::Nothing }
    }

    /// The warnings and the slips, given the parameters that a kernel has `taken` by name.
    pub fn judge(&self, taken: &HashSet<String>) -> (Vec<String>, Vec<Problem>) {
        let (taken, unread): (Vec<_>, Vec<_>) = self.unmentioned.iter().partition(|name| taken.contains(name.as_str()));
        let is_certain = matches!(self.elsewhere, Elsewhere::Nothing);
        let mut slips = Vec::new();
        // Another kernel may well take `N` where this one takes `n`.
        for name in unread.iter().filter(|name| is_certain || name.len() > 1).take(MAX_SEARCHED) {
            if let Some(meant) = self.mentioned.iter().chain(taken.iter().copied()).find(|read| is_slip(name, read)) {
                let message = format!("nothing reads `{}`; did you mean `{}`?", name.value, meant.value);
                slips.push(Problem::new(&name.span, message));
            }
        }
        let warning = |name: &At<String>| format!("nothing reads the parameter `{}`", name.value);
        (unread.into_iter().filter(|_| is_certain).map(warning).collect(), slips)
    }
}

fn is_slip(name: &str, meant: &str) -> bool {
    let is_near =
        || name.len() > 4 && name.len().abs_diff(meant.len()) <= 1 && strsim::damerau_levenshtein(meant, name) == 1;
    !name.ends_with(|c: char| c.is_ascii_digit()) && (meant.eq_ignore_ascii_case(name) || is_near())
}
