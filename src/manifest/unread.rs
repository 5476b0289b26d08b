//! Finds the parameters that nothing reads.
//!
//! One may be there only to repeat a case, and earns a warning. One that is nearly the name of another is a slip, and
//! leaves that other at its old value.

use super::case::Code;
use super::matrix::Matrix;
use super::parse::words;
use super::schema::{Table, entries};
use super::value::{At, Plain};
use crate::problem::Problem;
use crate::source::includes;
use indexmap::IndexSet;
use std::collections::HashSet;

/// Past this many, unread parameters are not searched for slips, which takes time for each pair of names.
const MAX_SEARCHED: usize = 100;

/// A manifest's parameters, by whether its text mentions them.
pub struct Usage {
    mentioned: Vec<At<String>>,
    unmentioned: Vec<At<String>>,
    /// No other kernel of the file could take a parameter by name.
    is_certain: bool,
}

impl Usage {
    pub fn of(params: &Option<At<Table<Plain>>>, matrix: &Matrix, words: &HashSet<String>, is_certain: bool) -> Self {
        let fixed = entries(params).map(|(name, _)| name);
        let names: IndexSet<&At<String>> = fixed.chain(matrix.names()).collect();
        let is_word = |name: &str| name.chars().all(|c| c.is_alphanumeric() || c == '_');
        let (mentioned, unmentioned) =
            names.into_iter().cloned().partition(|name| words.contains(name.as_str()) || !is_word(name));
        Self { mentioned, unmentioned, is_certain }
    }

    /// Spares what the kernel of the case's other API may take. Its text is read only if something is left over.
    pub fn allow_for(&mut self, other: &Code, taken: &HashSet<String>) {
        if self.unmentioned.iter().all(|name| taken.contains(name.as_str())) {
            return;
        }
        let text = match other {
            Code::Inline { text, .. } => Some(text.clone()),
            Code::Files(paths) => paths.iter().map(|path| std::fs::read_to_string(path).ok()).collect(),
            Code::Made(_) => None,
        };
        // A header of the user's may declare the kernel, or the fields of a struct.
        let stands_alone = |text: &String| {
            let includes = includes::find(text.as_bytes());
            includes.computed.is_empty() && includes.named.iter().all(|include| !include.is_quoted)
        };
        match text.filter(stands_alone) {
            Some(text) => {
                let in_other: HashSet<&str> = words(&text).collect();
                self.mentioned.extend(self.unmentioned.extract_if(.., |name| in_other.contains(name.as_str())));
            }
            None => self.is_certain = false,
        }
    }

    /// `taken` are the parameters that a kernel has taken by name.
    pub fn warnings(&self, taken: &HashSet<String>) -> Vec<String> {
        let unread = self.unmentioned.iter().filter(|name| self.is_certain && !taken.contains(name.as_str()));
        unread.map(|name| format!("nothing reads the parameter `{}`", name.value)).collect()
    }

    pub fn slips(&self, taken: &HashSet<String>) -> Vec<Problem> {
        let (taken, unread): (Vec<_>, Vec<_>) = self.unmentioned.iter().partition(|name| taken.contains(name.as_str()));
        let mut slips = Vec::new();
        // Another kernel may well take `N` where this one takes `n`.
        for name in unread.iter().filter(|name| self.is_certain || name.len() > 1).take(MAX_SEARCHED) {
            if let Some(meant) = self.mentioned.iter().chain(taken.iter().copied()).find(|read| is_slip(name, read)) {
                let message = format!("nothing reads `{}`; did you mean `{}`?", name.value, meant.value);
                slips.push(Problem::new(&name.span, message));
            }
        }
        slips
    }
}

fn is_slip(name: &str, meant: &str) -> bool {
    let is_near =
        || name.len() > 4 && name.len().abs_diff(meant.len()) <= 1 && strsim::damerau_levenshtein(meant, name) == 1;
    !name.ends_with(|c: char| c.is_ascii_digit()) && (meant.eq_ignore_ascii_case(name) || is_near())
}
