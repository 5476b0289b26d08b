//! The exit codes of every command.

/// How a command ended. Scripts rely on the numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// Something ran, and nothing failed.
    Success = 0,
    /// A case failed; a new or changed snapshot counts.
    Failed = 1,
    /// A manifest, capture or command line is invalid, or results could not be written. Takes precedence over `Failed`.
    Invalid = 2,
    /// Nothing ran: no such device, no match, or all skipped. Also a `bench --compare` that cannot tell.
    NothingRan = 3,
}

impl From<Exit> for std::process::ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}
