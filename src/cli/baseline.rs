//! Saved timings, one file for each model of device, and when a new one counts as slower.

use super::output;
use crate::manifest::project::without_mark;
use crate::outcome::Timing;
use crate::snapshot::stem;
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

    pub fn save(&self, path: &Path) -> Result<()> {
        output::write(path, &(serde_json::to_string_pretty(self)? + "\n"))
    }
}

/// Whether the median has grown by more than the `threshold` share, and by more than noise explains.
pub fn is_slower(old: &Timing, new: &Timing, threshold: f64) -> bool {
    let noise = (3.0 * old.error_ns().hypot(new.error_ns())).max(RESOLUTION_NS);
    // Other work on the machine slows some runs, where a slower kernel slows even the best.
    let best_too = new.best_ns > old.best_ns * (1.0 + threshold / 2.0);
    new.median_ns - old.median_ns > noise.max(threshold * old.median_ns) && best_too
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_noise_does_not_explain_is_slower() {
        let timing = |median: f64, best: f64, spread: f64| Timing {
            median_ns: median * 1e3,
            best_ns: best * 1e3,
            spread_ns: spread * 1e3,
            samples: 25,
            ..Timing::default()
        };
        let rows = [
            ("a tenth slower", timing(110.0, 109.0, 1.0), true),
            ("under the threshold", timing(104.0, 103.0, 1.0), false),
            ("within the spread", timing(110.0, 105.0, 40.0), false),
            ("only some runs", timing(110.0, 99.0, 1.0), false),
        ];
        for (name, new, verdict) in rows {
            assert_eq!(is_slower(&timing(100.0, 99.0, 1.0), &new, 0.05), verdict, "{name}");
        }
        assert!(!is_slower(&timing(2.0, 2.0, 0.0), &timing(2.5, 2.5, 0.0), 0.05));
    }
}
