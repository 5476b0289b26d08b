//! The text that an import id hashes. Users have stored those ids, so this spelling never changes.
//!
//! Its words are literals, and stay as they are when a type or field is renamed. Each type is taken apart in full,
//! so that a new field must be dealt with here: spell it only where it differs from its default.

use super::image::{Address, Image, Sampler};
use super::model::{Access, Argument, Capture, Ending, Geometry, Launch, Memory, Pointer, Tolerance};
use crate::os::Bytes;

trait Spell {
    fn spell(&self) -> String;
}

/// All of a capture that counts, but for its code and the contents of its memories.
pub fn settings(capture: &Capture) -> String {
    tuple("", &[&capture.description, &capture.options, &capture.requires, &capture.launches])
}

fn joined(parts: impl Iterator<Item = String>) -> String {
    parts.collect::<Vec<_>>().join(", ")
}

/// `name(a, b)`
fn tuple(name: &str, values: &[&dyn Spell]) -> String {
    format!("{name}({})", joined(values.iter().map(|value| value.spell())))
}

/// `name { key: a, other: b }`
fn record(name: &str, fields: &[(&str, &dyn Spell)]) -> String {
    format!("{name} {{ {} }}", joined(fields.iter().map(|(key, value)| format!("{key}: {}", value.spell()))))
}

/// These are spelt as Rust's literals.
macro_rules! as_literals {
    ($($kind:ty),*) => {$(
        impl Spell for $kind {
            fn spell(&self) -> String {
                format!("{self:?}")
            }
        }
    )*};
}
as_literals!(bool, u8, u64, usize, i64, f64, String, &str);

impl<T: Spell> Spell for Option<T> {
    fn spell(&self) -> String {
        self.as_ref().map_or("None".into(), |value| tuple("Some", &[value]))
    }
}

impl<T: Spell> Spell for Vec<T> {
    fn spell(&self) -> String {
        format!("[{}]", joined(self.iter().map(T::spell)))
    }
}

impl<A: Spell, B: Spell> Spell for (A, B) {
    fn spell(&self) -> String {
        tuple("", &[&self.0, &self.1])
    }
}

impl Spell for Bytes {
    fn spell(&self) -> String {
        format!("{} bytes", self.len())
    }
}

impl Spell for Launch {
    fn spell(&self) -> String {
        let Self { name, entry, requires, geometry, arguments, memories, globals, ending } = self;
        record(
            "Launch",
            &[
                ("name", name),
                ("entry", entry),
                ("requires", requires),
                ("geometry", geometry),
                ("arguments", arguments),
                ("memories", memories),
                ("globals", globals),
                ("ending", ending),
            ],
        )
    }
}

impl Spell for Geometry {
    fn spell(&self) -> String {
        let Self { outer, inner, offset, shared_bytes, cluster, cooperative } = self;
        record(
            "Geometry",
            &[
                ("outer", outer),
                ("inner", inner),
                ("offset", offset),
                ("shared_bytes", shared_bytes),
                ("cluster", cluster),
                ("cooperative", cooperative),
            ],
        )
    }
}

impl Spell for Ending {
    fn spell(&self) -> String {
        match self {
            Self::Completed => "Completed".into(),
            Self::Faulted(why) => tuple("Faulted", &[why]),
            Self::Unrecorded => "Unrecorded".into(),
            Self::Stated { must_differ } => record("Stated", &[("must_differ", must_differ)]),
        }
    }
}

impl Spell for Argument {
    fn spell(&self) -> String {
        match self {
            Self::Value { bytes, element, pointers } => {
                record("Value", &[("bytes", bytes), ("element", element), ("pointers", pointers)])
            }
            Self::Pointer(pointer) => tuple("Pointer", &[pointer]),
            Self::Null => "Null".into(),
            Self::Local(bytes) => tuple("Local", &[bytes]),
            Self::Sampler(sampler) => tuple("Sampler", &[sampler]),
            Self::Texture { memory, sampler } => record("Texture", &[("memory", memory), ("sampler", sampler)]),
            Self::Surface { memory } => record("Surface", &[("memory", memory)]),
        }
    }
}

impl Spell for Pointer {
    fn spell(&self) -> String {
        let Self { memory, offset } = self;
        record("Pointer", &[("memory", memory), ("offset", offset)])
    }
}

impl Spell for Memory {
    fn spell(&self) -> String {
        // What a probe finds is no part of a capture.
        let Self { name, size, before, after, access, element, image, tolerance, needed: _, variation: _ } = self;
        record(
            "Memory",
            &[
                ("name", name),
                ("size", size),
                ("before", before),
                ("after", after),
                ("access", access),
                ("element", element),
                ("image", image),
                ("tolerance", tolerance),
            ],
        )
    }
}

impl Spell for Access {
    fn spell(&self) -> String {
        let word = match self {
            Self::Read => "Read",
            Self::Write => "Write",
            Self::ReadWrite => "ReadWrite",
        };
        word.into()
    }
}

impl Spell for Tolerance {
    fn spell(&self) -> String {
        match self {
            Self::Exact => "Exact".into(),
            Self::Apex => "Apex".into(),
            Self::Ulp(steps) => tuple("Ulp", &[steps]),
            Self::Absolute(bound) => tuple("Absolute", &[bound]),
        }
    }
}

impl Spell for Image {
    fn spell(&self) -> String {
        let Self { shape, layered, channel, channel_bytes, channels, normalized, order } = self;
        record(
            "Image",
            &[
                ("shape", shape),
                ("layered", layered),
                ("channel", channel),
                ("channel_bytes", channel_bytes),
                ("channels", channels),
                ("normalized", normalized),
                ("order", order),
            ],
        )
    }
}

impl Spell for Sampler {
    fn spell(&self) -> String {
        let Self { linear, address, normalized } = self;
        record("Sampling", &[("linear", linear), ("address", address), ("normalized", normalized)])
    }
}

impl Spell for Address {
    fn spell(&self) -> String {
        let word = match self {
            Self::None => "None",
            Self::ClampToEdge => "ClampToEdge",
            Self::Clamp => "Clamp",
            Self::Repeat => "Repeat",
            Self::MirroredRepeat => "MirroredRepeat",
        };
        word.into()
    }
}
