//! A snapshot as files in insta's format: a header, and the values as text or in a data file.
//!
//! insta's public interface reads such files, but writes them only from its macros. Those name the calling Rust file
//! as the source, panic on a full disk, and leave half a file when interrupted. So they are written here.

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

/// The values of one output.
#[derive(Clone)]
pub struct Snapshot {
    pub scalar: Scalar,
    pub shape: Vec<usize>,
    pub bytes: Bytes,
    /// How many values `only` selected, if it reads results.
    pub selected: Option<usize>,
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

    /// The text of its file, with `extra` lines in the header. `source` is the manifest's path in the project.
    pub(super) fn text(&self, source: &str, extra: &str) -> String {
        // A JSON string is a YAML string too.
        let quoted = |text: &str| serde_json::Value::from(text).to_string();
        let is_plain =
            source.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c)) && !source.starts_with(['-', '.']);
        let mut text = format!("---\nsource: {}\n{extra}", if is_plain { source.into() } else { quoted(source) });
        if !self.is_text() {
            text += &format!("description: {}\n", quoted(&self.preview()));
        }
        text += &format!("expression: {}\n", quoted(&self.heading()));
        if let Some(selected) = self.selected {
            text += &format!("info:\n  selected: {selected}\n");
        }
        match self.is_text() {
            true => format!("{text}---\n{}\n", self.preview()),
            false => format!("{text}extension: {DATA_EXTENSION}\nsnapshot_kind: binary\n---\n"),
        }
    }

    /// The paths and contents of the files that make it the accepted snapshot at `path`. The header comes last.
    pub fn accepted_files(&self, path: &Path, manifest: &ManifestFile) -> io::Result<Vec<(PathBuf, Vec<u8>)>> {
        let header = (path.to_owned(), self.text(&source_for(manifest), "").into_bytes());
        Ok(self.data()?.map(|data| (data_path(path), data)).into_iter().chain([header]).collect())
    }

    /// The contents of its data file, if it needs one.
    pub(super) fn data(&self) -> io::Result<Option<Vec<u8>>> {
        (!self.is_text()).then(|| zst::compress(&[&npy::header(self.scalar, &self.shape), &self.bytes])).transpose()
    }
}

/// The manifest's path in its project.
pub(super) fn source_for(manifest: &ManifestFile) -> String {
    manifest.path.strip_prefix(&manifest.project.root).unwrap_or(&manifest.path).to_string_lossy().into_owned()
}

/// Where a snapshot, accepted or pending, keeps its values if it is large.
pub fn data_path(path: &Path) -> PathBuf {
    let mut data = path.as_os_str().to_owned();
    data.push(format!(".{DATA_EXTENSION}"));
    data.into()
}

pub(super) fn metadata<'a>(head: &'a str, key: &str) -> Option<&'a str> {
    let value = head.lines().find_map(|line| line.trim_start().strip_prefix(key)?.strip_prefix(':'))?;
    Some(value.trim().trim_matches(['"', '\'']))
}

/// Whether the file belongs to a manifest, and not to some other user of insta.
pub fn is_ours(path: &Path) -> bool {
    let described_by = path.to_str().and_then(|path| path.strip_suffix(".npy.zst")).map_or(path, Path::new);
    let of_manifest = |text: String| metadata(&text, "source").is_some_and(|it| it.to_lowercase().ends_with(".toml"));
    !described_by.exists() || fs::read_to_string(described_by).is_ok_and(of_manifest)
}

/// The manifest that a snapshot says it belongs to, by its path in the project.
pub fn source_of(path: &Path) -> Option<PathBuf> {
    insta::Snapshot::from_file(path).ok()?.metadata().source().map(PathBuf::from)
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
    } else if !body.trim_end().ends_with(']') {
        // Its last number may have lost digits, and still be a number.
        return Err(damaged("it ends in the middle of its values"));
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
    let selected = metadata(head, "selected").map(str::parse).transpose();
    let selected = selected.map_err(|_| damaged("its `selected` is not a count"))?;
    Ok(Some(Snapshot { scalar, shape, bytes, selected }))
}

fn read_data(path: &Path, header: &[u8], len: usize) -> io::Result<Bytes> {
    let bytes = zst::decompress(&Bytes::open(path)?, len.saturating_add(header.len()))?;
    if !bytes.starts_with(header) {
        return Err(io::Error::other("it holds another type or shape"));
    }
    Ok(bytes.skip(header.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shipped_snapshots_would_be_written_as_insta_wrote_them() {
        let files = crate::snapshot::files_under(Path::new("snapshots"), usize::MAX);
        let headers: Vec<PathBuf> = files.filter(|path| path.extension().is_some_and(|it| it == "snap")).collect();
        assert!(headers.len() > 5);
        for path in headers {
            let (snapshot, source) = (read(&path).unwrap().unwrap(), source_of(&path).unwrap());
            assert_eq!(snapshot.text(source.to_str().unwrap(), ""), fs::read_to_string(&path).unwrap());
        }
    }

    #[test]
    fn insta_and_we_read_back_any_source_and_the_selection() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("y.snap");
        let snapshot = Snapshot { scalar: Scalar::U8, shape: vec![2], bytes: vec![1, 2].into(), selected: Some(1) };
        for source in ["cases/a.toml", "cases/a: #b \"é\"\n---\n.toml", "-.toml"] {
            fs::write(&path, snapshot.text(source, "made_from: {}\n")).unwrap();
            assert_eq!(source_of(&path), Some(source.into()));
            assert!(is_ours(&path));
            assert_eq!(read(&path).unwrap().unwrap().selected, Some(1));
        }
    }
}
