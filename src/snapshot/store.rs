//! Reads snapshot files, and has insta write pending ones.

use super::text;
use crate::data::{Scalar, npy, shape, zst};
use crate::manifest::ManifestFile;
use crate::manifest::project::without_mark;
use crate::os::Bytes;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// Up to this many values are text. More go into a compressed `.npy` file beside the snapshot.
const MOST_AS_TEXT: usize = 1024;
const DATA_EXTENSION: &str = "npy.zst";

/// insta must write a pending file and nothing else. Whether to ask for one is our decision.
pub const WORKER_ENVIRONMENT: [(&str, Option<&str>); 7] = [
    ("INSTA_UPDATE", Some("new")),
    ("INSTA_FORCE_PASS", Some("1")),
    ("INSTA_OUTPUT", Some("none")),
    ("INSTA_FORCE_UPDATE", None),
    ("INSTA_FORCE_UPDATE_SNAPSHOTS", None),
    ("INSTA_PENDING_DIR", None),
    ("INSTA_SNAPSHOT_REFERENCES_FILE", None),
];

/// The values of one output.
#[derive(Clone)]
pub struct Snapshot {
    pub scalar: Scalar,
    pub shape: Vec<usize>,
    pub bytes: Bytes,
}

impl Snapshot {
    /// Its type and shape, as its `expression` gives them.
    pub fn heading(&self) -> String {
        format!("{} {:?}", self.scalar, self.shape)
    }

    fn is_text(&self) -> bool {
        shape::count(&self.shape) <= MOST_AS_TEXT
    }

    /// Its values if they are few, or else their summary.
    pub fn preview(&self) -> String {
        if self.is_text() { text::body(self) } else { text::summary(self) }
    }
}

/// Where a snapshot, accepted or pending, keeps its values if it is large.
pub fn data_path(path: &Path) -> PathBuf {
    let mut data = path.as_os_str().to_owned();
    data.push(format!(".{DATA_EXTENSION}"));
    data.into()
}

fn metadata<'a>(head: &'a str, key: &str) -> Option<&'a str> {
    let value = head.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    Some(value.trim().trim_matches(['"', '\'']))
}

/// Whether the file belongs to a manifest, and not to some other user of insta.
pub fn is_ours(path: &Path) -> bool {
    let described_by = path.to_str().and_then(|path| path.strip_suffix(".npy.zst")).map_or(path, Path::new);
    let of_manifest = |text: String| metadata(&text, "source").is_some_and(|it| it.to_lowercase().ends_with(".toml"));
    !described_by.exists() || fs::read_to_string(described_by).is_ok_and(of_manifest)
}

/// Nothing if there is no such snapshot. An error says what is wrong with it.
///
/// insta's own reader would copy a large snapshot's data, and reports every kind of damage alike.
pub fn read(path: &Path) -> Result<Option<Snapshot>, String> {
    let file = match fs::read_to_string(path) {
        Ok(file) => file.replace("\r\n", "\n"),
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(format!("cannot be read: {error}")),
    };
    let is_marker = |line: &str| ["<<<<<<<", "=======", ">>>>>>>"].iter().any(|marker| line.starts_with(marker));
    if let Some(line) = file.lines().position(is_marker) {
        return Err(format!("has a merge conflict at line {}", line + 1));
    }
    let damaged = |why: &str| format!("is damaged: {why}");
    let parts = without_mark(&file).strip_prefix("---\n").and_then(|rest| rest.split_once("\n---"));
    let (head, body) = parts.ok_or_else(|| damaged("it has no header between two lines of `---`"))?;
    let heading = metadata(head, "expression").and_then(|heading| heading.split_once(' '));
    let parsed =
        heading.and_then(|(scalar, shape)| Scalar::parse(scalar).zip(serde_json::from_str::<Vec<usize>>(shape).ok()));
    let (scalar, shape) = parsed.ok_or_else(|| damaged("its `expression` is not a type and a shape"))?;
    let len = shape::count(&shape).saturating_mul(scalar.size());
    let bytes = if metadata(head, "snapshot_kind") == Some("binary") {
        let data = data_path(path);
        let name = data.file_name().unwrap_or_default().display();
        read_data(&data, &npy::header(scalar, &shape), len).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => format!("is missing its data file, {name}"),
            _ => format!("has a damaged data file, {name}: {error}"),
        })?
    } else {
        Bytes::new(text::parse_body(body, scalar).map_err(|why| damaged(&why))?)
    };
    if bytes.len() != len {
        return Err(damaged(&format!(
            "it has {} values, where its shape needs {}",
            bytes.len() / scalar.size(),
            len / scalar.size()
        )));
    }
    Ok(Some(Snapshot { scalar, shape, bytes }))
}

fn read_data(path: &Path, header: &[u8], len: usize) -> io::Result<Bytes> {
    let bytes = zst::decompress(&Bytes::open(path)?, len.saturating_add(header.len()))?;
    if !bytes.starts_with(header) {
        return Err(io::Error::other("it holds another type or shape"));
    }
    Ok(bytes.skip(header.len()))
}

/// We have compared the values already, under the case's tolerance.
#[derive(Clone)]
struct KnownToDiffer;

impl insta::Comparator for KnownToDiffer {
    fn matches(&self, _: &insta::Snapshot, _: &insta::Snapshot) -> bool {
        false
    }

    fn dyn_clone(&self) -> Box<dyn insta::Comparator> {
        Box::new(self.clone())
    }
}

/// Writes the pending file for the snapshot at `path`. It needs the [`WORKER_ENVIRONMENT`].
pub fn write_pending(path: &Path, snapshot: &Snapshot, manifest: &ManifestFile) -> io::Result<()> {
    use insta::_macro_support::{SnapshotValue, assert_snapshot};
    let mut settings = insta::Settings::new();
    settings.set_prepend_module_to_snapshot(false);
    settings.set_snapshot_path(path.parent().unwrap_or(path));
    settings.set_comparator(Box::new(KnownToDiffer));
    let (name, preview) = (path.file_stem().map(|stem| stem.to_string_lossy()), snapshot.preview());
    let value = if snapshot.is_text() {
        SnapshotValue::FileText { name, content: &preview }
    } else {
        settings.set_description(&preview);
        let content = zst::compress(&[&npy::header(snapshot.scalar, &snapshot.shape), &snapshot.bytes])?;
        SnapshotValue::Binary { name, content, extension: DATA_EXTENSION }
    };
    let (root, source) = (&manifest.project.root, manifest.path.to_string_lossy());
    let written = settings.bind(|| assert_snapshot(value, root, "case", "kerncase", &source, 1, &snapshot.heading()));
    written.map_err(|error| io::Error::other(error.to_string()))
}
