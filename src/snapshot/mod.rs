//! Snapshots: where they live, how they are stored, and how a pending one becomes accepted.
//!
//! It is the only module that knows insta. Comparing values is left to the caller, under the case's tolerance.

mod claim;
mod disk;
mod format;
mod location;
mod origin;
mod pending;
mod text;

pub use claim::Claim;
pub use disk::{leftovers, lock_folder};
pub use format::{Snapshot, data_path, is_ours, read, source_of};
pub use location::{files_under, folder, owner_of, path, stem};
pub use origin::Origin;
pub use pending::{Update, accept, changed_input, pending_path, remove, write_pending};
