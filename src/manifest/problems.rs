//! Gathers the problems of a case, so that one run reports them all.

use super::value::At;
use crate::problem::{Problem, Span};
use std::collections::HashSet;

pub type Checked<T> = Result<T, Problem>;

#[derive(Default)]
pub struct Problems {
    found: Vec<Problem>,
    /// Buffers and host arrays whose own declaration is at fault.
    broken: HashSet<String>,
    /// Those whose shape waits for a result from Python. What cannot find one is read again later.
    pub deferred: HashSet<String>,
}

impl Problems {
    pub fn push(&mut self, problem: Problem) {
        if !problem.missing.as_ref().is_some_and(|name| self.deferred.contains(name)) {
            self.found.push(problem);
        }
    }

    pub fn count(&self) -> usize {
        self.found.len()
    }

    /// The value, or else nothing once its problem is noted.
    pub fn keep<T>(&mut self, checked: Checked<T>) -> Option<T> {
        checked.map_err(|problem| self.push(problem)).ok()
    }

    pub fn keep_all<T>(&mut self, checked: impl IntoIterator<Item = Checked<T>>) -> Vec<T> {
        checked.into_iter().filter_map(|item| self.keep(item)).collect()
    }

    pub fn mark_broken(&mut self, name: &str) {
        self.broken.insert(name.to_owned());
    }

    /// The problems to report. Those that only miss a broken declaration are left out, unless there are no others.
    pub fn into_causes(self) -> Vec<Problem> {
        let Self { mut found, broken, .. } = self;
        let is_cause = |problem: &Problem| !problem.missing.as_ref().is_some_and(|name| broken.contains(name));
        if found.iter().any(is_cause) {
            found.retain(is_cause);
        }
        found
    }
}

/// The value of a key that `what` cannot do without.
pub fn required<'a, T>(value: &'a Option<At<T>>, key: &str, what: &str, span: &Span) -> Checked<&'a At<T>> {
    value.as_ref().ok_or_else(|| Problem::new(span, format!("{what} needs `{key}`")))
}

/// Fails if a key is present where it would have no effect.
pub fn refuse<T>(value: &Option<At<T>>, message: &str) -> Checked<()> {
    value.as_ref().map_or(Ok(()), |value| Err(Problem::new(&value.span, message)))
}
