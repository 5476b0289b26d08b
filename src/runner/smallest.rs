//! Searches for the smallest values of a case's `range` axes at which it fails.
//!
//! Failing is not monotonic: a kernel may fail at 257 and pass at 512. So after the edges and a bisection have found a
//! small failure, the values below it are tried one by one, for as long as there is time.

use super::Planned;
use crate::manifest::{Document, Override, Range};
use crate::outcome::{Outcome, Reason};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// When trying values one by one stops, and when the whole search does.
const SCAN_TIME: Duration = Duration::from_secs(3);
const TOTAL_TIME: Duration = Duration::from_secs(15);

pub fn may_depend_on_size(reason: Reason) -> bool {
    !matches!(reason, Reason::UnexpectedPass | Reason::Slowdown | Reason::Denied | Reason::Error)
}

/// What has been found on one kind of device, by the manifest and the family of cases.
#[derive(Default)]
pub struct Searches(Mutex<HashMap<(usize, usize), Found>>);

#[derive(Clone)]
struct Found {
    values: Vec<i64>,
    /// Of the case with those values.
    id: String,
}

impl Searches {
    /// Completes the failed `outcome` of a case with ranges. `fails` runs the case with other values.
    pub fn add_smallest(&self, case: &Planned, outcome: &mut Outcome, fails: &mut dyn FnMut(&Planned) -> bool) {
        let ranged = case.ranged.as_ref().expect("it has ranges");
        let names = || ranged.axes.iter().map(|(name, _)| name.clone());
        let with_values = |values: &[i64]| {
            let overrides = names().zip(values).map(|(name, value)| Override { name, value: value.to_string() });
            case.with_overrides(&overrides.collect::<Vec<_>>()).ok()
        };
        let is_below = |known: &Found| {
            ranged.values != known.values && ranged.values.iter().zip(&known.values).all(|(a, b)| a <= b)
        };

        let family = (Arc::as_ptr(&case.file) as usize, ranged.family);
        let mut found = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if found.get(&family).is_none_or(is_below) {
            let values = ranged.search(&mut |values| with_values(values).is_some_and(|smaller| fails(&smaller)));
            let id = with_values(&values).map_or(case.id.clone(), |smallest| smallest.id);
            found.insert(family, Found { values, id });
        }
        let Found { values, id } = found[&family].clone();
        (outcome.smallest, outcome.smallest_id) = (names().zip(values).collect(), id);
        let spelt: Vec<String> = outcome.smallest.iter().map(|(name, value)| format!("{name} = {value}")).collect();
        outcome.message += &format!("\nthe smallest failure found is at {}", spelt.join(", "));
    }
}

/// A case's place within its `range` axes.
#[derive(Clone)]
pub struct Ranged {
    axes: Vec<(String, Range)>,
    values: Vec<i64>,
    /// The same for cases of one file that differ only in those values. They share one search.
    family: usize,
}

impl Ranged {
    pub fn of(document: &Document, index: usize) -> Option<Self> {
        let (axes, values) = document.ranges(index).into_iter().unzip::<_, _, Vec<_>, Vec<_>>();
        (!axes.is_empty()).then(|| Self { axes, values, family: document.family(index) })
    }

    /// The smallest values found, given that the case's own fail.
    fn search(&self, fails: &mut dyn FnMut(&[i64]) -> bool) -> Vec<i64> {
        let mut search = Search { fails, best: self.values.clone(), started: Instant::now() };
        // A smaller value on one axis may let another shrink further.
        for strategy in [Search::close_in, Search::scan] {
            loop {
                let before = search.best.clone();
                for (axis, (_, range)) in self.axes.iter().enumerate() {
                    strategy(&mut search, axis, range);
                }
                if search.best == before || self.axes.len() == 1 {
                    break;
                }
            }
        }
        search.best
    }
}

struct Search<'a> {
    fails: &'a mut dyn FnMut(&[i64]) -> bool,
    /// Values that are known to fail.
    best: Vec<i64>,
    started: Instant,
}

impl Search<'_> {
    /// Tries one axis at `value`, and keeps it if the case fails.
    fn fails_at(&mut self, axis: usize, value: i64) -> bool {
        let mut values = self.best.clone();
        values[axis] = value;
        let fails = self.started.elapsed() < TOTAL_TIME && (self.fails)(&values);
        if fails {
            self.best = values;
        }
        fails
    }

    /// Finds the first edge that fails, and bisects between it and the one before.
    fn close_in(&mut self, axis: usize, range: &Range) {
        let mut edges: Vec<i64> = range.edges().into_iter().filter(|&edge| edge < self.best[axis]).collect();
        edges.sort_unstable();
        let Some(mut passing) = edges.into_iter().take_while(|&edge| !self.fails_at(axis, edge)).last() else { return };
        while self.best[axis] - passing > range.step {
            let middle = passing + (self.best[axis] - passing) / range.step / 2 * range.step;
            if !self.fails_at(axis, middle) {
                passing = middle;
            }
        }
    }

    fn scan(&mut self, axis: usize, range: &Range) {
        for value in (range.low..self.best[axis]).step_by(range.step as usize) {
            if self.started.elapsed() > SCAN_TIME || self.fails_at(axis, value) {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::runner::plan::tests::planned;

    #[test]
    fn the_smallest_failure_is_found_however_the_failures_lie() {
        type Row<'a> = (&'a str, fn(&[i64]) -> bool, &'a [i64]);
        let rows: [Row; 6] = [
            ("n = { range = [1, 5000] }", |_| true, &[1]),
            ("n = { range = [1, 5000] }", |at| at[0] > 256 && at[0] % 64 != 0, &[257]),
            ("n = { range = [1, 5000] }", |at| at[0] == 5000 || at[0] == 777, &[777]),
            ("n = { range = [8, 5000], step = 8 }", |at| at[0] > 1001, &[1008]),
            ("n = { range = [1, '1 << 39'] }", |at| at[0] > 3_000_000_000, &[3_000_000_001]),
            ("m = { range = [1, 300] }\nn = { range = [1, 300] }", |at| at[0] >= at[1] && at[1] > 40, &[41, 41]),
        ];
        for (axes, fails, want) in rows {
            let case = planned(&format!("[kernel]\nopencl = 'a'\nbuild = 'succeeds'\n[matrix]\n{axes}"));
            let mut ranged = case.ranged.unwrap();
            ranged.values = ranged.axes.iter().map(|(_, range)| range.high).collect();
            assert_eq!(ranged.search(&mut |values| fails(values)), want, "{axes}");
        }
    }
}
