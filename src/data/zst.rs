//! Zstandard files, written as independent frames so that all cores can pack and unpack them.

use crate::os::{Bytes, Memory};
use rayon::prelude::*;
use std::io::{self, Read};
use zstd::zstd_safe;

const FRAME: usize = 2 << 20;

/// Packs `parts` one after the other into one file.
pub fn compress(parts: &[&[u8]]) -> io::Result<Vec<u8>> {
    let frames = parts.par_iter().flat_map(|part| part.par_chunks(FRAME)).map(|frame| {
        let pack = |level| {
            let mut compressor = zstd::bulk::Compressor::new(level)?;
            compressor.include_checksum(true)?;
            compressor.compress(frame)
        };
        // Entropy coding saves little on noisy floats, and undoing it would be most of a passing run's time.
        // A negative level does without.
        pack(1).and_then(|packed| if packed.len() > frame.len() / 5 * 4 { pack(-1) } else { Ok(packed) })
    });
    Ok(frames.collect::<io::Result<Vec<_>>>()?.concat())
}

/// Unpacks a file that must hold exactly `len` bytes.
pub fn decompress(packed: &[u8], len: usize) -> io::Result<Bytes> {
    let wrong_length = |found: &str| io::Error::other(format!("it unpacks to {found} than the {len} bytes needed"));
    let mut memory = Memory::zeroed(len)?;
    match sized_frames(packed).filter(|frames| frames.len() > 2) {
        Some(frames) => {
            let mut rest = &mut memory[..];
            let mut jobs = Vec::new();
            for (frame, size) in frames {
                jobs.push((frame, rest.split_off_mut(..size).ok_or_else(|| wrong_length("more"))?));
            }
            if !rest.is_empty() {
                return Err(wrong_length("less"));
            }
            jobs.into_par_iter().try_for_each(|(frame, out)| zstd::bulk::decompress_to_buffer(frame, out).map(drop))?;
        }
        None => {
            let mut decoder = zstd::Decoder::with_buffer(packed)?;
            decoder.read_exact(&mut memory).map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => wrong_length("less"),
                _ => error,
            })?;
            if decoder.read(&mut [0])? != 0 {
                return Err(wrong_length("more"));
            }
        }
    }
    Ok(Bytes::new(memory))
}

/// Each frame with its unpacked size, if all of them state it.
fn sized_frames(mut packed: &[u8]) -> Option<Vec<(&[u8], usize)>> {
    let mut frames = Vec::new();
    while !packed.is_empty() {
        let frame = packed.split_off(..zstd_safe::find_frame_compressed_size(packed).ok()?)?;
        frames.push((frame, zstd_safe::get_frame_content_size(frame).ok()?? as usize));
    }
    Some(frames)
}
