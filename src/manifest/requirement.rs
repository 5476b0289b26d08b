//! The words of `requires`.

use crate::problem::unknown;
use serde::{Deserialize, Serialize};

/// Something that a device must have, with the word that asked for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Requirement {
    pub word: String,
    pub need: Need,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Need {
    /// `fp16`, `fp64`, `images`, an extension or an OpenCL C feature.
    Feature,
    /// Exactly this compute capability if `specific`, and the build then targets it.
    Architecture {
        number: u32,
        specific: bool,
    },
    /// Ten times the version.
    OpenClC(u32),
    Group(usize),
    DeviceName(String),
    PlatformName(String),
}

impl Requirement {
    pub fn parse(text: &str) -> Result<Self, String> {
        let word = text.to_lowercase();
        let pattern =
            |pattern: &str| regex_lite::Regex::new(pattern).map(|_| pattern.into()).map_err(|e| e.to_string());
        let number = |prefix: &str, suffix: &str| word.strip_prefix(prefix)?.strip_suffix(suffix)?.parse::<u32>().ok();
        let version = word.strip_prefix("opencl_c_").and_then(|version| version.parse::<f32>().ok());
        let need = match (text.split_once(':'), number("sm_", ""), number("sm_", "a")) {
            (Some(("device", name)), ..) => Need::DeviceName(pattern(name)?),
            (Some(("platform", name)), ..) => Need::PlatformName(pattern(name)?),
            (_, Some(number), _) => Need::Architecture { number, specific: false },
            (.., Some(number)) => Need::Architecture { number, specific: true },
            _ if matches!(word.as_str(), "fp16" | "fp64" | "images") => Need::Feature,
            _ if ["cl_", "cles_", "__opencl_c_"].iter().any(|prefix| word.starts_with(prefix)) => Need::Feature,
            _ => match (version, number("group:", "")) {
                (Some(version), _) => Need::OpenClC((version * 10.0).round() as u32),
                (_, Some(size)) => Need::Group(size as usize),
                _ => {
                    let known = ["fp16", "fp64", "images", "cl_…", "sm_90", "sm_90a", "opencl_c_1.2", "group:1024"];
                    return Err(unknown("requirement", text, known));
                }
            },
        };
        Ok(Self { word: text.to_owned(), need })
    }
}
