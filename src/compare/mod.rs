//! Tolerance rules and summaries of mismatches, over plain slices of words. It never sees a device.

mod explain;
mod norms;
#[cfg(test)]
mod properties;
mod rule;
mod sort;
mod tally;

pub use explain::{describe_misses, details, place};
pub use norms::Norms;
pub use rule::{Mode, Pairs, Rule};
pub use sort::{sort_words, sorted_order};
pub use tally::Tally;
