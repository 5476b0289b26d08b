//! Saved timings, one file for each model of device, and when a new one counts as slower.

use super::output;
use crate::manifest::project::without_mark;
use crate::outcome::Timing;
use crate::snapshot::{lock_folder, stem};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const VERSION: u32 = 1;
/// Device timers tick no finer than this.
const RESOLUTION_NS: f64 = 1000.0;

#[derive(Serialize, Deserialize)]
pub struct Baseline {
    version: u32,
    /// By id.
    pub cases: BTreeMap<String, Timing>,
}

/// Timings with and without a flushed cache have nothing to say of each other.
pub fn path(folder: &Path, device: &str, cache_flushed: bool) -> PathBuf {
    let model = device.rsplit_once(" #").map_or(device, |(model, _)| model).replace([':', ' '], "-");
    folder.join(format!("{}{}.json", stem("", &model), if cache_flushed { ".flushed" } else { "" }))
}

impl Baseline {
    /// Empty if there is no such file.
    pub fn load(path: &Path) -> Result<Self> {
        if !path.exists() {
            return Ok(Self { version: VERSION, cases: BTreeMap::new() });
        }
        let read = || -> Result<Self> {
            let baseline: Self = serde_json::from_str(without_mark(&std::fs::read_to_string(path)?))?;
            ensure!(
                baseline.version == VERSION,
                "it is of version {}, and this kerncase reads {VERSION}",
                baseline.version
            );
            Ok(baseline)
        };
        read().with_context(|| format!("cannot read the baseline {}", path.display()))
    }

    /// Puts `timings` into the file as it is now, since another run may have saved others meanwhile.
    pub fn save(path: &Path, timings: impl Iterator<Item = (String, Timing)>) -> Result<()> {
        let _lock = lock_folder(path).with_context(|| format!("cannot write {}", path.display()))?;
        let mut baseline = Self::load(path)?;
        baseline.cases.extend(timings);
        output::write(path, &(serde_json::to_string_pretty(&baseline)? + "\n"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    NotSlower,
    Slower,
    /// The samples fit both a slowdown and none.
    CannotTell,
}

/// The least and the greatest value that the true median may have.
pub fn median_interval(timing: &Timing) -> (f64, f64) {
    let Timing { median_ns: median, best_ns: best, .. } = *timing;
    let by_ranks = timing.median_interval_ns.filter(|&(low, high)| low <= median && median <= high);
    // A baseline may have only its quartiles.
    let error = 3.0 * timing.error_ns();
    by_ranks.unwrap_or(((median - error).max(best).min(median), median + error))
}

/// Whether the median has grown by more than the `threshold` share.
pub fn change(old: &Timing, new: &Timing, threshold: f64) -> Change {
    let ((old_low, old_high), (new_low, new_high)) = (median_interval(old), median_interval(new));
    let grew = |old: f64, new: f64, share: f64| new - old > (share * old).max(RESOLUTION_NS);
    // Other work on the machine slows some runs, where a slower kernel slows even the best.
    let best_grew = new.best_ns > old.best_ns * (1.0 + threshold / 2.0);
    if !grew(old_low, new_high, threshold) {
        Change::NotSlower
    } else if grew(old.median_ns, new.median_ns, threshold) && grew(old_high, new_low, 0.0) && best_grew {
        Change::Slower
    } else {
        Change::CannotTell
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In microseconds.
    fn timing(best: f64, low: f64, median: f64, high: f64) -> Timing {
        let median_interval_ns = Some((low * 1e3, high * 1e3));
        Timing { best_ns: best * 1e3, median_ns: median * 1e3, median_interval_ns, samples: 25, ..Timing::default() }
    }

    #[test]
    fn noise_is_neither_a_slowdown_nor_a_pass() {
        let steady = timing(99.0, 99.5, 100.0, 100.5);
        let rows = [
            ("a tenth slower", timing(109.0, 109.5, 110.0, 110.5), Change::Slower),
            ("far slower, and as far spread", timing(1e5, 1e5, 2.45e7, 1e9), Change::Slower),
            ("under the threshold", timing(103.0, 103.5, 104.0, 104.4), Change::NotSlower),
            ("faster, with noise", timing(10.0, 10.0, 30.0, 90.0), Change::NotSlower),
            ("within the noise", timing(100.0, 100.0, 110.0, 140.0), Change::CannotTell),
            ("only some runs", timing(99.0, 109.5, 110.0, 110.5), Change::CannotTell),
        ];
        for (name, new, want) in rows {
            assert_eq!(change(&steady, &new, 0.05), want, "{name}");
        }
        assert_eq!(change(&timing(10.0, 10.0, 500.0, 900.0), &steady, 0.05), Change::CannotTell);
        assert_eq!(change(&timing(2.0, 2.0, 2.0, 2.0), &timing(2.5, 2.5, 2.5, 2.5), 0.05), Change::NotSlower);
    }

    #[test]
    fn a_baseline_of_the_first_release_opens_and_compares() {
        let stored = r#"{ "version": 1, "cases": { "a": { "median_ns": 100000.0, "best_ns": 99000.0,
            "mean_ns": 100200.0, "spread_ns": 1000.0, "samples": 25, "cache_flushed": false, "matrix": {} } } }"#;
        let old = &serde_json::from_str::<Baseline>(stored).unwrap().cases["a"];
        assert_eq!(change(old, &timing(109.0, 109.5, 110.0, 110.5), 0.05), Change::Slower);
        assert_eq!(change(old, &timing(99.0, 100.0, 101.0, 102.0), 0.05), Change::NotSlower);
    }
}
