//! From a TOML file to checked cases.
//!
//! [`schema`] mirrors the file. A [`Document`] is one parsed file with its named cases and matrix, and
//! [`Document::resolve`] turns one of them into a [`Case`] for one API. Later stages accept only that.
//! `resolve.rs` has the steps in order.

mod args;
mod buffers;
pub mod case;
mod checker;
mod checks;
mod code;
mod declare;
mod denial;
mod document;
mod file;
mod json_schema;
mod kernel;
mod launches;
mod matrix;
mod merge;
pub mod named;
mod names;
mod order;
mod parse;
mod problems;
pub mod project;
pub mod python;
mod range;
mod requirement;
mod resolve;
pub mod schema;
mod settings;
mod sources;
#[cfg(test)]
mod tests;
mod unbound;
mod unread;
pub mod value;
mod whole_case;

pub use args::{ADDRESS_MODES, ArgReader, is_kind_of_argument};
pub use case::Case;
pub use checker::CheckerMode;
pub use declare::CHANNEL_ORDERS;
pub use denial::Denial;
pub use document::Document;
pub use file::{ManifestFile, Override};
pub use json_schema::json_schema;
pub use names::DeviceSizes;
pub use parse::LOOSE_KEYS;
pub use range::Range;
pub use requirement::{Need, Requirement};
pub use unbound::NamedLaunch;
pub use whole_case::init_order;

/// The newest format that this release reads.
pub const VERSION: i64 = 1;
