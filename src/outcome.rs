//! What became of a case on a device.

use crate::problem::Problem;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

/// The one reason for going unchecked that `--deny unchecked` accepts.
pub(crate) const SANITIZED_INSTEAD: &str = "a sanitizer ran in the checker's place";

/// Why a case failed. Where several hold on the device, the earliest is given, so their order matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Reason {
    /// The kernel did not compile, or compiled where it must not.
    Build,
    /// The entry is missing, or the arguments do not fit its parameters.
    Signature,
    /// The device cannot make this launch or hold these buffers.
    Launch,
    /// The kernel faulted, or the process that ran it died.
    Crash,
    /// The case outlasted its timeout.
    Timeout,
    /// The kernel read or wrote outside a buffer, an image or an array.
    OutOfBounds,
    /// An address is not a multiple of the size of its access.
    Misaligned,
    /// Threads disagree on a barrier, or on the mask of a warp operation.
    Barrier,
    /// Two threads use the same memory, one of them writes, and nothing orders them.
    Race,
    /// A value that was never set decides a branch, an address or a checked output.
    Uninitialized,
    /// An `in` buffer changed.
    InputModified,
    /// A checked element of an `out` buffer was never written.
    Unwritten,
    /// A result is wrong.
    Mismatch,
    /// A sanitizer found a race, a stray access or an uninitialized value.
    Sanitizer,
    /// A result changed from one run to the next.
    Unstable,
    /// An output has no snapshot yet.
    SnapshotNew,
    /// An output differs from its snapshot, or the snapshot cannot be read.
    SnapshotChanged,
    /// A case with `xfail` passed.
    UnexpectedPass,
    /// A benchmark is slower than its baseline.
    Slowdown,
    /// It was skipped or has a warning, and `--deny` forbids that.
    Denied,
    /// kerncase could not do its own work, as with a full disk or a missing tool. It says nothing of the kernel.
    Error,
}

impl Reason {
    /// Those that the checker finds.
    pub(crate) const FINDINGS: [Self; 5] =
        [Self::Race, Self::OutOfBounds, Self::Uninitialized, Self::Misaligned, Self::Barrier];

    /// Those that an `xfail` can name.
    pub(crate) const EXCUSABLE: [Self; 17] = [
        Self::Build,
        Self::Signature,
        Self::Launch,
        Self::Crash,
        Self::Timeout,
        Self::OutOfBounds,
        Self::Misaligned,
        Self::Barrier,
        Self::Race,
        Self::Uninitialized,
        Self::InputModified,
        Self::Unwritten,
        Self::Mismatch,
        Self::Sanitizer,
        Self::Unstable,
        Self::SnapshotNew,
        Self::SnapshotChanged,
    ];

    /// The word that JSON results and `xfail` use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Build => "build",
            Self::Signature => "signature",
            Self::Launch => "launch",
            Self::Crash => "crash",
            Self::Timeout => "timeout",
            Self::OutOfBounds => "out-of-bounds",
            Self::Misaligned => "misaligned",
            Self::Barrier => "barrier",
            Self::Race => "race",
            Self::Uninitialized => "uninitialized",
            Self::InputModified => "input-modified",
            Self::Unwritten => "unwritten",
            Self::Mismatch => "mismatch",
            Self::Sanitizer => "sanitizer",
            Self::Unstable => "unstable",
            Self::SnapshotNew => "snapshot-new",
            Self::SnapshotChanged => "snapshot-changed",
            Self::UnexpectedPass => "unexpected-pass",
            Self::Slowdown => "slowdown",
            Self::Denied => "denied",
            Self::Error => "error",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The verdict on a case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// Every check held.
    Pass,
    /// See the [`Reason`].
    Fail,
    /// The device lacks what the case requires, or there is no device for it.
    Skip,
    /// It failed as its `xfail` says it does.
    Xfail,
    /// The manifest is at fault.
    #[default]
    Invalid,
}

/// How much of a case the checker ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Checked {
    /// Every thread of every launch.
    All,
    /// Chosen groups, or the first launches.
    Part,
    /// See [`Outcome::unchecked`].
    None,
}

/// A fault that the checker saw.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub reason: Reason,
    pub message: String,
    pub location: Option<String>,
    pub buffer: Option<String>,
    pub index: Option<usize>,
}

/// The result of one case on one device. It is also a line of `--format json`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outcome {
    /// The manifest's path.
    pub file: String,
    /// The case's id, such as `saxpy[n=1000]`.
    pub id: String,
    /// The API and the device's name; absent if the case reached no device.
    pub device: Option<String>,
    /// The verdict.
    pub status: Status,
    /// What went wrong, or why the case was skipped.
    pub message: String,
    /// Present for a failure, an expected one too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// The buffer at fault.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub buffer: Option<String>,
    /// Its first bad flat index.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub index: Option<usize>,
    /// The smallest values of the case's `range` axes at which it was seen to fail.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub(crate) smallest: IndexMap<String, i64>,
    /// The id that the case has with those values.
    #[serde(skip)]
    pub(crate) smallest_id: String,
    /// The `file:line` of the checker's first finding.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    /// How much of the case the checker ran. Absent if there was no launch to check.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checked: Option<Checked>,
    /// Why the checker ran none of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unchecked: Option<String>,
    /// What the checker found that no `allow` accepts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) findings: Vec<Finding>,
    /// The part of `seconds` that does not count towards the timeout.
    #[serde(skip)]
    pub(crate) waited_for_checker: Duration,
    /// The file that holds the whole log of a failed build. Cases that share the build name the same one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<PathBuf>,
    /// Doubts about a case that passed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The APIs that the case has a source for but no device, each with the reason.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub(crate) not_run: IndexMap<String, String>,
    /// What the kernel and the driver printed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
    /// How long the case took.
    #[serde(default)]
    pub seconds: f64,
    /// Its only fault is a snapshot that now awaits review.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) pending: bool,
    /// Under `--watch`, the files and folders that only running it shows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) files_read: Vec<PathBuf>,
    #[serde(flatten)]
    pub(crate) timing: Option<Timing>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) pictures: Vec<Picture>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) shard: Option<ShardMark>,
}

impl Outcome {
    /// Whether the case failed or is invalid.
    pub fn is_bad(&self) -> bool {
        matches!(self.status, Status::Fail | Status::Invalid)
    }

    pub(crate) fn new(status: Status, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), ..Self::default() }
    }

    /// The earliest reason among `failures`, of which there is at least one, with the messages of all.
    pub(crate) fn of_failures(mut failures: Vec<Failure>) -> Self {
        failures.sort_by_key(|failure| failure.reason);
        let message = failures.iter().map(|failure| failure.message.as_str()).collect::<Vec<_>>().join("\n");
        let alike = failures.iter().filter(|it| (it.reason, &it.buffer) == (failures[0].reason, &failures[0].buffer));
        let index = alike.filter_map(|failure| failure.index).min();
        Failure { message, index, ..failures.swap_remove(0) }.into()
    }

    pub(crate) fn duration(&self) -> Duration {
        Duration::try_from_secs_f64(self.seconds).unwrap_or_default()
    }
}

/// What a case is doing, so that a timeout can say where the time went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[repr(u8)]
pub enum Phase {
    Python,
    Building,
    Filling,
    Running,
    Judging,
    Checking,
    Timing,
}

impl Phase {
    /// The phase whose `as u8` is `byte`.
    pub fn from_byte(byte: u8) -> Option<Self> {
        [Self::Python, Self::Building, Self::Filling, Self::Running, Self::Judging, Self::Checking, Self::Timing]
            .into_iter()
            .find(|&it| it as u8 == byte)
    }
}

/// It completes "while …".
impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Python => "waiting for a Python function",
            Self::Building => "building the kernel",
            Self::Filling => "filling the buffers",
            Self::Running => "running the kernel",
            Self::Judging => "judging the results",
            Self::Checking => "waiting for the checker",
            Self::Timing => "timing the kernel",
        })
    }
}

/// One way in which a case failed.
#[derive(Clone, Debug)]
pub struct Failure {
    pub reason: Reason,
    pub message: String,
    pub buffer: Option<String>,
    pub index: Option<usize>,
    pub log: Option<PathBuf>,
}

impl Failure {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), buffer: None, index: None, log: None }
    }

    pub fn at(self, buffer: &str, index: Option<usize>) -> Self {
        Self { buffer: Some(buffer.to_owned()), index, ..self }
    }
}

/// Why a case went no further.
#[derive(Debug)]
pub enum Stop {
    /// The kernel is at fault.
    Fail(Failure),
    /// The compiler never judged the source, since it refused an option or could not find a header.
    /// That is a failed build, but not the one that `build = "fails"` asks for.
    NotCompiled(Failure),
    /// The manifest is at fault.
    Invalid(Problem),
    /// The device lacks an ability that the case needs.
    Skip(String),
    /// kerncase could not do its own work.
    Error(String),
}

impl Stop {
    /// Names the buffer that a failure is about.
    pub fn about(self, buffer: &str) -> Self {
        match self {
            Self::Fail(failure) => failure.at(buffer, None).into(),
            other => other,
        }
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fail(failure) | Self::NotCompiled(failure) => f.write_str(&failure.message),
            Self::Invalid(problem) => f.write_str(&problem.message),
            Self::Skip(why) | Self::Error(why) => f.write_str(why),
        }
    }
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Fail(failure)
    }
}

impl From<Problem> for Stop {
    fn from(problem: Problem) -> Self {
        Self::Invalid(problem)
    }
}

/// The host ran out of memory or disk.
impl From<std::io::Error> for Stop {
    fn from(error: std::io::Error) -> Self {
        Self::Error(error.to_string())
    }
}

impl From<Failure> for Outcome {
    fn from(Failure { reason, message, buffer, index, log }: Failure) -> Self {
        Self { reason: Some(reason), buffer, index, log, ..Self::new(Status::Fail, message) }
    }
}

/// Device time for one run of a case's launches.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Timing {
    pub median_ns: f64,
    pub best_ns: f64,
    pub mean_ns: f64,
    /// The distance between the quartiles.
    pub spread_ns: f64,
    pub samples: usize,
    /// The samples between which the true median lies, with 99% confidence if there are more than seven.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub median_interval_ns: Option<(f64, f64)>,
    pub cache_flushed: bool,
    /// The value on each axis of the case's matrix.
    #[serde(default)]
    pub matrix: IndexMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline_ns: Option<f64>,
    /// The median of the `subtract` kernel, which the rates below leave out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subtracted_ns: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gb_per_s: Option<f64>,
    /// `gb_per_s` over that of a plain copy that moves as many bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share_of_copy: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gflop_per_s: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ns_per_item: Option<f64>,
}

/// What a result says of the shard that it came from, so that a merge can tell if anything is missing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShardMark {
    /// From 1.
    pub number: usize,
    /// How many cases each shard has.
    pub cases: Vec<usize>,
    /// How many results this shard has.
    pub results: usize,
    /// A digest of the ids of all shards.
    pub suite: String,
    /// The APIs that this shard ran cases on.
    #[serde(default)]
    pub apis: Vec<String>,
}

/// Where and how far one buffer is wrong, small enough for a page.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Picture {
    pub buffer: String,
    /// The buffer as rows and columns; a long vector is wrapped.
    pub rows: usize,
    pub columns: usize,
    /// Titled PNG files in Base64: the misses, and for an image also its expected and actual contents.
    pub images: Vec<(String, String)>,
    /// How many misses have each size of error.
    pub histogram: Vec<(String, usize)>,
}
