//! The containers that CUDA code comes in: PTX text, a cubin (which is ELF), or a fatbin that holds several of both.

use crate::os::Library;
use crate::shared::launch::CodeKind;
use std::borrow::Cow;

const FATBIN_MAGIC: [u8; 4] = 0xBA55_ED50_u32.to_le_bytes();
const ELF_MAGIC: [u8; 4] = *b"\x7fELF";
pub const SECTION_HEADER_BYTES: usize = 64;
pub const NO_BITS: usize = 8;

/// The little-endian number of `len` bytes at `offset`.
pub fn number(bytes: &[u8], offset: usize, len: usize) -> Option<usize> {
    Some(bytes.get(offset..)?.get(..len)?.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
}

pub fn kind(image: &[u8]) -> CodeKind {
    match image.first_chunk() {
        Some(&FATBIN_MAGIC) => CodeKind::Fatbin,
        Some(&ELF_MAGIC) => CodeKind::Cubin,
        _ => CodeKind::Ptx,
    }
}

/// The length of the cubin or fatbin that `read` gives pieces of, by offset and length. `None` for text.
pub fn binary_len<'a>(read: impl Fn(usize, usize) -> &'a [u8]) -> Option<usize> {
    let field = |offset, len| number(read(offset, len), 0, len);
    match kind(read(0, 4)) {
        CodeKind::Fatbin => Some(field(6, 2)? + field(8, 8)?),
        CodeKind::Cubin => {
            let (sections, count) = (field(0x28, 8)?, field(0x3C, 2)?);
            let mut end =
                (sections + count * SECTION_HEADER_BYTES).max(field(0x20, 8)? + field(0x36, 2)? * field(0x38, 2)?);
            for header in (0..count).map(|index| sections + index * SECTION_HEADER_BYTES) {
                // NVIDIA's own section types, from this one up, include some that take no room in the file.
                const PROCESSOR_SPECIFIC: usize = 0x7000_0000;
                let kind = field(header + 4, 4)?;
                if kind != NO_BITS && kind < PROCESSOR_SPECIFIC {
                    end = end.max(field(header + 0x18, 8)? + field(header + 0x20, 8)?);
                }
            }
            Some(end)
        }
        _ => None,
    }
}

/// The cubin or PTX in an image that is nearest to what a device of `architecture` (90 for sm_90) runs.
pub fn code_for(image: &[u8], architecture: usize) -> Option<Cow<'_, [u8]>> {
    const PTX: usize = 1;
    const CUBIN: usize = 2;
    const LZ4: usize = 0x2000;
    const ZSTD: usize = 0x8000;
    if kind(image) != CodeKind::Fatbin {
        return Some(image.into());
    }
    let mut entries = Vec::new();
    let mut rest = image.get(number(image, 6, 2)?..)?;
    while !rest.is_empty() {
        let (header, after) = rest.split_at_checked(number(rest, 4, 4)?)?;
        let (payload, after) = after.split_at_checked(number(header, 8, 8)?)?;
        let (kind, built_for) = (number(header, 0, 2)?, number(header, 28, 4)?);
        if [PTX, CUBIN].contains(&kind) {
            let runs_as_is = kind == CUBIN && built_for / 10 == architecture / 10;
            entries.push(((built_for <= architecture, runs_as_is, built_for, kind), header, payload));
        }
        rest = after;
    }
    let (_, header, payload) = entries.into_iter().max_by_key(|entry| entry.0)?;
    let flags = number(header, 40, 8)?;
    if flags & (LZ4 | ZSTD) == 0 {
        return Some(payload.into());
    }
    let (packed, len) = (payload.get(..number(header, 16, 4)?)?, number(header, 56, 8)?);
    if flags & LZ4 != 0 { lz4(packed) } else { zstd(packed, len) }.filter(|code| code.len() == len).map(Cow::from)
}

/// Expands an LZ4 block: runs of literal bytes, each followed by a copy of earlier output.
fn lz4(mut packed: &[u8]) -> Option<Vec<u8>> {
    fn length(nibble: u8, packed: &mut &[u8]) -> Option<usize> {
        let (mut len, mut more) = (usize::from(nibble), nibble == 15);
        while more {
            let byte = *packed.split_off_first()?;
            (len, more) = (len + usize::from(byte), byte == 255);
        }
        Some(len)
    }
    let mut out = Vec::new();
    loop {
        let token = *packed.split_off_first()?;
        let literals = length(token >> 4, &mut packed)?;
        out.extend(packed.split_off(..literals)?);
        if packed.is_empty() {
            return Some(out);
        }
        let from = out.len().checked_sub(number(packed.split_off(..2)?, 0, 2)?)?;
        for index in from..from + 4 + length(token & 15, &mut packed)? {
            out.push(*out.get(index)?);
        }
    }
}

/// Uses the system's library, which the package managers of all common distributions need too.
fn zstd(packed: &[u8], len: usize) -> Option<Vec<u8>> {
    let mut out = vec![0; len];
    // SAFETY: the signature is that of `zstd.h`, and each pointer comes with its length.
    let written = unsafe {
        let expand: unsafe extern "C" fn(*mut u8, usize, *const u8, usize) -> usize =
            Library::open("libzstd.so.1")?.function("ZSTD_decompress")?;
        expand(out.as_mut_ptr(), len, packed.as_ptr(), packed.len())
    };
    (written == len).then_some(out)
}
