//! How an import knows a capture that it has seen before: by two digests in the manifest's opening comment.

use super::model::Capture;
use std::fmt;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

const MARK: &str = "Import id: ";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub capture: u64,
    /// Of the code that the manifest was pointed at.
    pub kernel: u64,
}

impl Identity {
    pub fn find(manifest: &str) -> Option<Self> {
        let (capture, kernel) = manifest.split_once(MARK)?.1.get(..25)?.split_once('-')?;
        let digest = |digits| Some(u64::from_str_radix(digits, 16).ok()? << 16);
        Some(Self { capture: digest(capture)?, kernel: digest(kernel)? })
    }

    /// Only the 48 bits of each that are written count.
    pub fn new(capture: u64, kernel: u64) -> Self {
        Self { capture: capture & !0xffff, kernel: kernel & !0xffff }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{MARK}{:012x}-{:012x}", self.capture >> 16, self.kernel >> 16)
    }
}

/// One digest of several parts, which does not depend on where one ends and the next begins.
pub fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u64 {
    let mut hasher = Xxh3::new();
    parts.into_iter().for_each(|part| hasher.update(&xxh3_64(part).to_le_bytes()));
    hasher.digest()
}

impl Capture {
    /// Of what was launched, and with what. The file's name and the device are left out.
    pub fn digest(&self) -> u64 {
        let settings = super::spelling::settings(self);
        let code = self
            .program
            .iter()
            .flat_map(|program| program.headers.iter().map(|header| &header.text).chain([&program.code]));
        let memories = self.launches.iter().flat_map(|launch| &launch.memories);
        let contents = memories.flat_map(|memory| memory.before.iter().chain(&memory.after));
        digest(code.chain(contents).map(|bytes| &bytes[..]).chain([settings.as_bytes()]))
    }
}
