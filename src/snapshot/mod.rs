//! Snapshots: where they live, how they are stored, and how a pending one becomes accepted.
//!
//! It is the only module that knows insta. Comparing values is left to the caller, under the case's tolerance.

mod claim;
mod location;
mod pending;
mod store;
mod text;

pub use claim::Claim;
pub use location::{files_under, folder, owner_of, path, stem};
pub use pending::{Update, accept, pending_path, remove};
pub use store::{Snapshot, WORKER_ENVIRONMENT, is_ours, read, write_pending};
