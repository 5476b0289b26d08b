//! What the recorder library and the `kerncase` binary must agree on. Both compile it, so it uses only `std`.

// The library never reads a launch, and the binary never writes one.
#![allow(dead_code)]

pub mod checksum;
pub mod folder;
pub mod journal;
pub mod launch;
pub mod settings;
pub mod wire;
pub mod words;
