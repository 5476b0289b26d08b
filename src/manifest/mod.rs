//! From a TOML file to checked cases.
//!
//! [`schema`] mirrors the file. A [`Document`] is one parsed file with its named cases and matrix, and
//! [`Document::resolve`] turns one of them into a [`Case`] for one API. Later stages accept only that.

mod args;
mod buffers;
pub mod case;
mod checks;
mod document;
mod json_schema;
mod kernel;
mod launches;
mod names;
mod parse;
pub mod project;
mod requirement;
mod resolve;
pub mod schema;
mod sources;
pub mod value;

pub use args::ADDRESS_MODES;
pub use buffers::CHANNEL_ORDERS;
pub use case::Case;
pub use checks::init_order;
pub use document::{Document, ManifestFile, Override};
pub use json_schema::json_schema;
pub use names::DeviceSizes;
pub use requirement::{Need, Requirement};

/// The newest format that this release reads.
pub const VERSION: i64 = 1;
