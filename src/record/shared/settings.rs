//! The environment variables that steer the library.

use std::ops::RangeInclusive;
use std::time::Duration;

pub const OUT: &str = "KERNCASE_RECORD_OUT";
pub const LIBRARY: &str = "KERNCASE_RECORD_LIBRARY";
pub const CUPTI: &str = "KERNCASE_RECORD_CUPTI";
pub const KERNELS: &str = "KERNCASE_RECORD_KERNELS";
pub const FRAMES: &str = "KERNCASE_RECORD_FRAMES";
pub const EVERY: &str = "KERNCASE_RECORD_EVERY";
pub const PER_KERNEL: &str = "KERNCASE_RECORD_PER_KERNEL";
pub const PER_FRAME: &str = "KERNCASE_RECORD_PER_FRAME";
pub const MAX_SAMPLES: &str = "KERNCASE_RECORD_MAX_SAMPLES";
pub const MAX_BYTES: &str = "KERNCASE_RECORD_MAX_BYTES";
pub const ON_FAILURE: &str = "KERNCASE_RECORD_ON_FAILURE";
pub const WAIT_MS: &str = "KERNCASE_RECORD_WAIT_MS";

#[derive(Debug)]
pub struct Settings {
    /// Globs; with none, every kernel is wanted.
    pub kernels: Vec<String>,
    pub frames: Vec<RangeInclusive<u64>>,
    pub every: Option<u64>,
    pub per_kernel: Option<u64>,
    pub per_frame: Option<u64>,
    pub max_samples: u64,
    pub max_bytes: u64,
    pub on_failure: bool,
    /// How long the program may be held up for a CUDA device to fall idle, or at its exit for a launch to be saved.
    pub wait: Duration,
}

impl Settings {
    /// An empty variable counts as unset.
    pub fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let text = |name| variable(name).filter(|text| !text.is_empty());
        let number = |name| text(name).map(|text| count(&text).map_err(|error| format!("{name}: {error}"))).transpose();
        Ok(Self {
            kernels: text(KERNELS).iter().flat_map(|list| list.split(',')).map(|glob| glob.trim().to_owned()).collect(),
            frames: text(FRAMES).map_or(Ok(Vec::new()), |list| frames(&list)).map_err(|e| format!("{FRAMES}: {e}"))?,
            every: number(EVERY)?,
            per_kernel: number(PER_KERNEL)?,
            per_frame: number(PER_FRAME)?,
            max_samples: number(MAX_SAMPLES)?.unwrap_or(256),
            max_bytes: number(MAX_BYTES)?.unwrap_or(2 << 30),
            on_failure: match text(ON_FAILURE).as_deref() {
                None | Some("0") => false,
                Some("1") => true,
                Some(other) => return Err(format!("{ON_FAILURE}: `{other}` is neither 0 nor 1")),
            },
            wait: Duration::from_millis(number(WAIT_MS)?.unwrap_or(10_000)),
        })
    }
}

pub fn count(text: &str) -> Result<u64, String> {
    text.trim().parse().ok().filter(|&count| count > 0).ok_or_else(|| format!("`{text}` is not a whole number above 0"))
}

/// Reads a list such as `3,10-12`.
pub fn frames(list: &str) -> Result<Vec<RangeInclusive<u64>>, String> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(count(first)?..=count(last)?).filter(|range| !range.is_empty()).ok_or(format!("`{item}` runs backwards"))
    };
    list.split(',').map(range).collect()
}
