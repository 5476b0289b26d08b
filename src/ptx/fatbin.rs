//! Finds the PTX in a fatbin, the container that holds a module's code for several architectures, or in a cubin.

use super::types::little_endian;

const MAGIC: u64 = 0xba55_ed50;
const KIND_PTX: u64 = 1;
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
const MAX_TEXT: u64 = 1 << 28;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FatbinError {
    #[error("it is machine code for a GPU, and holds no PTX")]
    NoPtx,
    #[error("the fatbin is damaged")]
    Damaged,
}

fn slice(bytes: &[u8], start: u64, len: u64) -> Result<&[u8], FatbinError> {
    bytes.get(start as usize..).and_then(|rest| rest.get(..len as usize)).ok_or(FatbinError::Damaged)
}

fn number(bytes: &[u8], start: u64, len: u64) -> Result<u64, FatbinError> {
    slice(bytes, start, len).map(little_endian)
}

struct Member<'a> {
    header: &'a [u8],
    payload: &'a [u8],
    arch: u32,
}

impl Member<'_> {
    fn text(&self) -> Result<String, FatbinError> {
        let (flags, mut bytes) = (number(self.header, 40, 8)?, self.payload.to_vec());
        if flags & (LZ4 | ZSTD) != 0 {
            let (packed, len) = (slice(self.payload, 0, number(self.header, 16, 4)?)?, number(self.header, 56, 8)?);
            let unpacked = match len {
                MAX_TEXT.. => None,
                _ if flags & ZSTD != 0 => zstd::bulk::decompress(packed, len as usize).ok(),
                _ => lz4_flex::block::decompress(packed, len as usize).ok(),
            };
            bytes = unpacked.ok_or(FatbinError::Damaged)?;
        }
        Ok(String::from_utf8_lossy(&bytes).trim_end_matches('\0').into())
    }
}

/// A cubin that was built with line information, as Triton's are, keeps its PTX in a section, with a NUL after each line.
fn ptx_of_cubin(elf: &[u8]) -> Result<String, FatbinError> {
    let (size, count) = (number(elf, 0x3a, 2)?, number(elf, 0x3c, 2)?);
    let headers = slice(elf, number(elf, 0x28, 8)?, size * count)?;
    let contents = |nth: u64| slice(elf, number(headers, nth * size + 24, 8)?, number(headers, nth * size + 32, 8)?);
    let names = contents(number(elf, 0x3e, 2)?)?;
    let name = |nth: u64| names.get(number(headers, nth * size, 4).ok()? as usize..);
    let section = (0..count).find(|&nth| name(nth).is_some_and(|name| name.starts_with(b".nv_debug_ptx_txt\0")));
    Ok(String::from_utf8_lossy(contents(section.ok_or(FatbinError::NoPtx)?)?).replace('\0', "\n"))
}

/// The PTX that a device of architecture `arch`, such as 90, would take: the newest that is not too new for it. If all
/// are too new, it is the oldest.
pub fn ptx_of_fatbin(bytes: &[u8], arch: u32) -> Result<String, FatbinError> {
    if bytes.starts_with(b"\x7fELF") {
        return ptx_of_cubin(bytes).or(Err(FatbinError::NoPtx));
    }
    if number(bytes, 0, 4)? != MAGIC {
        return Err(FatbinError::Damaged);
    }
    let (mut rest, mut members) = (slice(bytes, number(bytes, 6, 2)?, number(bytes, 8, 8)?)?, Vec::new());
    while !rest.is_empty() {
        let header = slice(rest, 0, number(rest, 4, 4)?)?;
        let payload = slice(rest, header.len() as u64, number(header, 8, 8)?)?;
        if number(header, 0, 2)? == KIND_PTX {
            members.push(Member { header, payload, arch: number(header, 28, 4)? as u32 });
        }
        rest = &rest[header.len() + payload.len()..];
    }
    members
        .iter()
        .min_by_key(|member| (member.arch > arch, member.arch.abs_diff(arch)))
        .ok_or(FatbinError::NoPtx)?
        .text()
}
