//! The words of `requires`.
//!
//! What no device has is a skip, and a skip is green. So a word that is plainly a slip is an error instead.

use crate::problem::unknown;
use serde::{Deserialize, Serialize};

/// In lower case, the extensions and OpenCL C features that Khronos, clang and the common drivers name.
const EXTENSIONS: &str = include_str!("extensions.txt");

/// In lower case, common words in the names of devices and platforms, and real ones that are close to those.
const DEVICE_WORDS: &str = "nvidia geforce quadro tesla titan jetson radeon instinct ryzen intel apple qualcomm \
    snapdragon adreno imagination powervr portable computing pthread oclgrind rusticl llvmpipe clover cuda opencl \
    graphics threads quad titanx ryzen3 ryzen5 ryzen7 ryzen9 radeonsi intelr opengl opencl1 opencl2 opencl3 cudart";

/// Ten times each version of OpenCL C.
const OPENCL_C_VERSIONS: [u32; 6] = [10, 11, 12, 20, 30, 31];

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
        let text = text.trim();
        let word = text.to_lowercase();
        let (kind, operand) = text.split_once(':').unwrap_or_default();
        let need = match kind.to_lowercase().as_str() {
            "extension" => return identifier(operand.trim()).map(|word| Self { word, need: Need::Feature }),
            "device" => Need::DeviceName(name_pattern(operand)?),
            "platform" => Need::PlatformName(name_pattern(operand)?),
            "group" if let Ok(size) = operand.trim().parse() => Need::Group(size),
            _ if matches!(word.as_str(), "fp16" | "fp64" | "images") => Need::Feature,
            _ if let Some(version) = word.strip_prefix("opencl_c_") => opencl_c(version)?,
            _ if let Some(number) = word.strip_prefix("sm_") => architecture(number)?,
            _ if ["cl_", "cles_", "__opencl_c_"].iter().any(|prefix| word.starts_with(prefix)) => extension(&word)?,
            _ => {
                let known = ["fp16", "fp64", "images", "cl_…", "sm_90", "sm_90a", "opencl_c_1.2", "group:1024"];
                return Err(unknown("requirement", text, known));
            }
        };
        Ok(Self { word: text.to_owned(), need })
    }
}

fn identifier(word: &str) -> Result<String, String> {
    if word.is_empty() || word.contains(|c: char| !c.is_ascii_alphanumeric() && c != '_') {
        return Err(format!("`{word}` is not the name of one extension; several go in a list"));
    }
    Ok(word.to_owned())
}

fn extension(word: &str) -> Result<Need, String> {
    identifier(word)?;
    match extension_meant_by(word) {
        None => Ok(Need::Feature),
        Some(meant) => Err(format!(
            "unknown extension `{word}`; did you mean `{meant}`? If it does exist, write \"extension:{word}\""
        )),
    }
}

/// The known extension that an unknown one is a slip for.
fn extension_meant_by(word: &str) -> Option<&'static str> {
    if EXTENSIONS.split_whitespace().any(|known| known == word) {
        return None;
    }
    let without_vendor = |known: &str| known.splitn(3, '_').nth(2).map(|rest| format!("cl_{rest}"));
    let vendor = |name: &str| name.split('_').nth(1).map(str::to_owned);
    let has_known_vendor = EXTENSIONS.split_whitespace().any(|known| vendor(known) == vendor(word));
    let distance = |known: &str| {
        // Vendors often give their own name to the same ability, as with cl_amd_printf and cl_arm_printf.
        let most = match vendor(known) == vendor(word) {
            true => 2,
            false if has_known_vendor => 0,
            false => 1,
        };
        let is_comparable = known.len().abs_diff(word.len()) <= most;
        is_comparable.then(|| strsim::damerau_levenshtein(word, known)).filter(|&distance| distance <= most)
    };
    // Of two that are as near, one with the same letters is the likelier.
    let has_other_letters = |known: &str| known.chars().any(|letter| !word.contains(letter));
    let ranked =
        EXTENSIONS.split_whitespace().filter_map(|known| Some(((distance(known)?, has_other_letters(known)), known)));
    let lacks_vendor = || {
        let mut of_khronos = EXTENSIONS.split_whitespace().filter(|known| known.starts_with("cl_khr_"));
        of_khronos.find(|known| without_vendor(known).as_deref() == Some(word))
    };
    ranked.min().map(|(_, known)| known).or_else(lacks_vendor)
}

fn opencl_c(version: &str) -> Result<Need, String> {
    let tenfold = version.parse::<f32>().ok().map(|version| (version * 10.0).round() as u32);
    let known = tenfold.filter(|tenfold| OPENCL_C_VERSIONS.contains(tenfold));
    known.map(Need::OpenClC).ok_or_else(|| format!("there is no OpenCL C `{version}`; write one such as opencl_c_1.2"))
}

fn architecture(text: &str) -> Result<Need, String> {
    let (digits, specific) = text.strip_suffix('a').map_or((text, false), |digits| (digits, true));
    match digits.parse() {
        Ok(number @ 10..200) => Ok(Need::Architecture { number, specific }),
        _ => Err(format!("there is no architecture `sm_{text}`; write one such as sm_80, sm_90a or sm_120")),
    }
}

/// A regular expression that matches in any letter case.
fn name_pattern(pattern: &str) -> Result<String, String> {
    check_device_words(pattern)?;
    // PoCL's platform does not go by that name.
    let alias = if pattern.eq_ignore_ascii_case("pocl") { "|Portable Computing Language" } else { "" };
    let pattern = format!("(?i){pattern}{alias}");
    regex_lite::Regex::new(&pattern).map_err(|error| error.to_string())?;
    Ok(pattern)
}

/// Refuses text for a device's name in which a well-known word is one letter off.
pub fn check_device_words(text: &str) -> Result<(), String> {
    let text = text.to_lowercase();
    let words = text.split(|c: char| !c.is_ascii_alphanumeric());
    for word in words.filter(|word| word.len() >= 5 && !DEVICE_WORDS.contains(word)) {
        let is_near =
            |known: &&str| known.len().abs_diff(word.len()) <= 1 && strsim::damerau_levenshtein(word, known) == 1;
        // In a regular expression a letter may belong to an escape, as in `\bintel`.
        if let Some(meant) = DEVICE_WORDS.split(' ').find(is_near).filter(|_| !text.contains(&format!("\\{word}"))) {
            return Err(format!("no known device has `{word}` in its name; did you mean `{meant}`?"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_is_refused_with_the_word_that_was_meant() {
        let rows = [
            ("cl_khr_fp46", "`cl_khr_fp64`"),
            ("cl_kh_fp16", "`cl_khr_fp16`"),
            ("cl_fp64", "`cl_khr_fp64`"),
            ("cl_khr_subgroup", "`cl_khr_subgroups`"),
            ("cl_khr_int64_base_atomic", "`cl_khr_int64_base_atomics`"),
            ("cl_intel_subgruops", "`cl_intel_subgroups`"),
            ("__opencl_c_image", "`__opencl_c_images`"),
            ("cl_khr_fp16 cl_khr_fp64", "several go in a list"),
            ("opencl_c_12", "opencl_c_1.2"),
            ("sm_900", "sm_90a"),
            ("device:NVIDAI H100", "`nvidia`"),
            ("platform:^Intle", "`intel`"),
        ];
        for (word, want) in rows {
            let message = Requirement::parse(word).unwrap_err();
            assert!(message.contains(want), "{word}: {message}");
        }
    }

    #[test]
    fn real_and_unheard_of_words_are_taken() {
        let others = "cl_APPLE_gl_sharing cl_nv_fp64 cl_img_printf cl_acme_fp64 cl_intel_subgroups_int4 \
            cl_example_no_such_extension extension:cl_amd_media_ops3 sm_120a opencl_c_3.0 device:GeForc \
            device:\\bIntel device:gfx90a|Radeon";
        for word in EXTENSIONS.split_whitespace().chain(others.split(' ')) {
            assert_eq!(Requirement::parse(word).err(), None, "{word}");
        }
    }
}
