//! What is known of a device without a context on it.

use crate::data::Api;
use crate::manifest::{DeviceSizes, Need, Requirement};
use serde::{Deserialize, Serialize};

/// What runs a device's kernels. CUDA has two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Driver {
    OpenCl,
    Cuda,
    /// Our own, which runs PTX on the CPU.
    Engine,
}

impl Driver {
    /// The one that the machine's owner installs.
    pub fn of(api: Api) -> Self {
        match api {
            Api::OpenCl => Self::OpenCl,
            Api::Cuda => Self::Cuda,
        }
    }
}

/// Why an API offers no device. The text says what is missing and how to get it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Unavailable {
    /// The machine has no such device, so its cases are skipped.
    Absent(String),
    /// A worker, a driver or a sanitizer did not start, so its cases fail.
    Broken(String),
}

impl std::fmt::Display for Unavailable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Self::Absent(why) | Self::Broken(why)) = self;
        f.write_str(why)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Device {
    /// Whose kernels it runs.
    pub api: Api,
    pub reached_through: Driver,
    /// Its place among its driver's devices.
    pub index: usize,
    pub name: String,
    /// How many earlier devices have the same name.
    pub twin: usize,
    pub platform: String,
    pub driver: String,
    pub is_gpu: bool,
    pub sizes: DeviceSizes,
    /// Work-items along each axis of a group, and groups along each axis of a launch.
    pub max_local: [usize; 3],
    pub max_groups: [usize; 3],
    pub uneven_groups: bool,
    pub memory: usize,
    pub max_allocation: usize,
    pub cache_bytes: usize,
    /// `fp16`, `fp64`, `images`, extensions, and features and versions of OpenCL C.
    pub features: Vec<String>,
    /// CUDA's compute capability as in `sm_90`, or else 0.
    pub architecture: u32,
    /// Ten times the version of OpenCL C up to which it has all, or else 0.
    pub opencl_c: u32,
}

impl Device {
    pub fn is_engine(&self) -> bool {
        self.reached_through == Driver::Engine
    }

    /// The API and the name, as results give them and `--device` matches them.
    pub fn label(&self) -> String {
        match self.twin {
            0 => self.model(),
            earlier => format!("{} #{}", self.model(), earlier + 1),
        }
    }

    /// The label that it shares with its twins.
    pub fn model(&self) -> String {
        format!("{}:{}", self.api, self.name)
    }

    pub fn matches(&self, text: &str) -> bool {
        format!("{} {}", self.label(), self.platform).to_lowercase().contains(&text.to_lowercase())
    }

    /// Why a case that `requires` these is skipped here, if it is.
    pub fn lacks(&self, requires: &[Requirement]) -> Option<String> {
        let found = |pattern, text| regex_lite::Regex::new(pattern).is_ok_and(|pattern| pattern.is_match(text));
        let has = |word| self.features.iter().any(|feature| feature.eq_ignore_ascii_case(word));
        let unmet = requires.iter().find(|Requirement { word, need }| match need {
            Need::Feature => !has(word),
            Need::Architecture { number, specific: true } => self.architecture != *number,
            Need::Architecture { number, .. } => self.api != Api::Cuda || self.architecture < *number,
            Need::OpenClC(version) => self.opencl_c < *version && !has(word),
            Need::Group(size) => self.sizes.max_group < *size,
            Need::DeviceName(pattern) => !found(pattern, &self.name),
            Need::PlatformName(pattern) => !found(pattern, &self.platform),
        });
        unmet.map(|requirement| format!("requires {}", requirement.word))
    }
}
