//! Questions about ids that one manifest cannot answer alone.

use super::Selection;
use std::path::{Path, PathBuf};

/// The names of all manifests that could hold a case with this id: `a/b[n=1]` may be in `a`, `a/b` or `a/b[n=1]`.
pub fn possible_files(id: &str) -> impl Iterator<Item = &str> {
    id.match_indices(['/', '[']).map(|(at, _)| &id[..at]).chain([id])
}

/// The other manifests whose ids could equal those of the one at `path`, each with its name.
/// Of two such files, only the one with the longer name looks for the other.
pub fn rivals<'a>(path: &'a Path, name: &'a str) -> impl Iterator<Item = (PathBuf, &'a str)> {
    let cases = path.ancestors().nth(1 + name.matches('/').count()).unwrap_or(path);
    let candidates = possible_files(name).map(move |other| (cases.join(format!("{other}.toml")), other));
    // Where file names ignore case, `a.TOML` also answers to `a.toml`.
    candidates.filter(move |(other, _)| other != path && other.is_file() && !is_same_entry(other, path))
}

fn is_same_entry(one: &Path, other: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let inode = |path: &Path| path.symlink_metadata().map(|metadata| metadata.ino()).ok();
    inode(one) == inode(other)
}

impl Selection {
    pub(super) fn takes(&self, id: &str, tags: &[String]) -> bool {
        (self.filters.is_empty() || self.filters.iter().any(|text| id.contains(text)))
            && (self.tags.is_empty() || self.tags.iter().any(|tag| tags.contains(tag)))
            && self.ids.as_ref().is_none_or(|ids| ids.contains(id))
    }

    /// Whether a manifest whose cases are not known, since it is invalid, might hold one that is selected.
    pub fn might_take_from(&self, name: &str, path: &Path) -> bool {
        let has_id = |id: &String| possible_files(id).any(|file| file == name);
        if self.ids.as_ref().is_some_and(|ids| !ids.iter().any(has_id)) {
            return false;
        } else if self.filters.is_empty() {
            return true;
        }
        let Ok(text) = crate::manifest::ManifestFile::read_text(path) else { return true };
        let overrides: String = self.overrides.iter().map(|set| format!(" {}={}", set.name, set.value)).collect();
        self.filters.iter().any(|filter| might_spell(filter, &format!("{name} {text}{overrides}")))
    }
}

/// Whether an id that is made from `text` might contain `filter`. Ids spell numbers and escapes in their own way, so
/// only a word of plain letters that `text` lacks rules it out.
fn might_spell(filter: &str, text: &str) -> bool {
    let has_escapes = ["\\u", "\\U", "\\x"].iter().any(|escape| text.contains(escape));
    let is_plain = |word: &&str| word.bytes().all(|byte| byte.is_ascii_alphabetic());
    has_escapes || filter.split(|c: char| !c.is_alphanumeric()).filter(is_plain).all(|word| text.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_missing_word_rules_a_file_out() {
        let text = "blur [matrix]\nn = [1_000, 0x10]\n[[case]]\nname = 'smoke test'";
        for filter in ["smoke", "blur/smoke", "ur/smo", "n=1000", "[n=16]", "e t", ""] {
            assert!(might_spell(filter, text), "{filter}");
        }
        for filter in ["saxpy", "blur/fire", "rows=1000"] {
            assert!(!might_spell(filter, text), "{filter}");
        }
        assert!(might_spell("smoke", r#"name = "sm\u006fke""#));
    }
}
