//! The compile cache: in memory the last few programs, and on disk a description and a binary for each.

use crate::cache;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::path::PathBuf;
use xxhash_rust::xxh3::xxh3_64;

const KEPT: usize = 8;

/// Loaded programs by key. The last is the current one.
pub struct Recent<T> {
    programs: Vec<(u128, T)>,
}

impl<T> Recent<T> {
    pub fn new() -> Self {
        Self { programs: Vec::new() }
    }

    /// Makes the program with this key the current one, and makes it first if it is not here.
    pub fn select<E>(&mut self, key: u128, make: impl FnOnce() -> Result<T, E>) -> Result<(), E> {
        let program = match self.programs.iter().position(|(known, _)| *known == key) {
            Some(at) => self.programs.remove(at).1,
            None => make()?,
        };
        if self.programs.len() == KEPT {
            self.programs.remove(0);
        }
        self.programs.push((key, program));
        Ok(())
    }

    pub fn current(&mut self) -> &mut T {
        &mut self.programs.last_mut().expect("a program is built before it is used").1
    }
}

fn path(key: u128) -> PathBuf {
    cache::dir().join("programs").join(format!("{key:032x}"))
}

/// A missing or damaged entry is only a miss.
pub fn load<T: DeserializeOwned>(key: u128) -> Option<(T, Vec<u8>)> {
    let file = std::fs::read(path(key)).ok()?;
    let (checksum, body) = file.split_first_chunk()?;
    let end = body.iter().position(|&byte| byte == b'\n').filter(|_| xxh3_64(body).to_le_bytes() == *checksum)?;
    Some((serde_json::from_slice(&body[..end]).ok()?, body[end + 1..].to_vec()))
}

/// A cache that cannot be written costs time and nothing else.
pub fn store(key: u128, description: &impl Serialize, binary: &[u8]) {
    let Ok(description) = serde_json::to_vec(description) else { return };
    let body = [&description, &b"\n"[..], binary].concat();
    let _ = cache::write_atomically(&path(key), &[&xxh3_64(&body).to_le_bytes(), &body[..]].concat());
}
