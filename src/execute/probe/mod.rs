//! Finds which bytes a launch writes and which it depends on, by running it again with other contents.
//!
//! It asks nothing of a device but copies and launches, so it serves compiled modules too. The importer leaves a
//! [`Request`] and the contents in a folder, and has a worker run the case. The worker leaves a [`Footprint`] there.

mod journal;
mod place;
mod rig;
mod search;
mod selection;
mod variation;

pub use journal::was_cut_short;
pub use rig::differences;
pub use variation::{Variation, reals, rounding_of, typical};

use super::buffers::DeviceBuffers;
use crate::data::Scalar;
use crate::manifest::Case;
use crate::manifest::case::Launch;
use crate::os::Bytes;
use crate::outcome::Stop;
use serde::{Deserialize, Serialize};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// Stands in for every byte that a launch does not depend on. In any type it makes a large, finite value.
pub const BLANK: u8 = 0x7b;
/// The same with the other sign.
pub const OTHER_BLANK: u8 = 0xfb;

/// In a byte's flags: the results may depend on what it held.
pub const NEEDED: u8 = 1;
/// In a byte's flags: the launch writes it.
pub const WRITTEN: u8 = 2;

#[derive(Serialize, Deserialize)]
pub struct Request {
    /// The name of each memory's buffer.
    pub buffers: Vec<String>,
    /// They cover each memory, in order.
    pub segments: Vec<Segment>,
    /// Likely lengths of arrays, in values. They only shorten the search.
    pub counts: Vec<usize>,
    /// Look only at what is written, and take all else as needed.
    pub only_outputs: bool,
}

/// The bytes of a memory from one pointer to the next.
#[derive(Clone, Serialize, Deserialize)]
pub struct Segment {
    pub memory: usize,
    pub range: Range<usize>,
    /// Its values' type, if they all have the same and it is known.
    pub scalar: Option<Scalar>,
    /// Bytes from one element to the next.
    pub stride: usize,
    /// Where each field of a struct starts in an element.
    pub fields: Vec<usize>,
    pub is_writable: bool,
    /// A pointer leads to its start, and may be given other memory.
    pub is_movable: bool,
}

impl Segment {
    /// The bytes of one value.
    fn unit(&self) -> usize {
        self.scalar.map_or(if self.stride.is_multiple_of(4) { 4 } else { 1 }, Scalar::size)
    }
}

/// What was found of one segment.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Found {
    /// Where in the memory a buffer with this segment may end. It is the segment's start if nothing is touched.
    pub reach: usize,
    /// Its pointer may lead anywhere.
    pub is_unused: bool,
    /// A new buffer may start here: no pointer reaches across.
    pub starts_apart: bool,
    pub variation: Variation,
}

pub struct Footprint {
    /// For each memory, what to start it with. Only the bytes that are needed count.
    pub contents: Vec<Bytes>,
    /// For each memory, the flags of each byte.
    pub flags: Vec<Bytes>,
    /// For each segment.
    pub found: Vec<Found>,
}

const REQUEST: &str = "request.json";
const FOUND: &str = "found.json";

fn file(folder: &Path, memory: usize, kind: &str) -> PathBuf {
    folder.join(format!("{memory}.{kind}"))
}

impl Request {
    /// `contents` has what each memory holds before the launch.
    pub fn save(&self, folder: &Path, contents: &[Bytes]) -> io::Result<()> {
        for (memory, bytes) in contents.iter().enumerate() {
            fs::write(file(folder, memory, "before"), &**bytes)?;
        }
        fs::write(folder.join(REQUEST), serde_json::to_vec(self)?)
    }
}

impl Footprint {
    /// Nothing if the worker did not finish.
    pub fn load(folder: &Path, memories: usize) -> io::Result<Option<Self>> {
        let Ok(found) = fs::read(folder.join(FOUND)) else { return Ok(None) };
        let all =
            |kind| (0..memories).map(|memory| Bytes::open(&file(folder, memory, kind))).collect::<io::Result<_>>();
        Ok(Some(Self { contents: all("start")?, flags: all("flags")?, found: serde_json::from_slice(&found)? }))
    }
}

pub(super) fn run(folder: &Path, case: &Case, launches: &[Launch], buffers: DeviceBuffers) -> Result<(), Stop> {
    let request: Request = serde_json::from_slice(&fs::read(folder.join(REQUEST))?).map_err(io::Error::from)?;
    let contents = (0..request.buffers.len()).map(|memory| fs::read(file(folder, memory, "before")));
    let contents = contents.collect::<io::Result<_>>()?;
    let mut rig = rig::Rig::new(&request, contents, case, launches, buffers, journal::Journal::open(folder)?)?;
    let found = search::run(&mut rig, &request)?;
    for memory in 0..request.buffers.len() {
        fs::write(file(folder, memory, "flags"), rig.flags(memory))?;
        fs::write(file(folder, memory, "start"), rig.contents(memory))?;
    }
    Ok(fs::write(folder.join(FOUND), serde_json::to_vec(&found).map_err(io::Error::from)?)?)
}
