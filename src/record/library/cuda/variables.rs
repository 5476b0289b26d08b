//! The `__device__` and `__constant__` variables that a module declares. The driver cannot list them.

use super::unpack::{self, NO_BITS, SECTION_HEADER_BYTES, number};
use crate::shared::launch::CodeKind;
use std::ffi::CStr;

#[derive(Debug, PartialEq)]
pub struct Declared {
    pub name: String,
    pub initial: Initial,
}

/// What loading the module puts into a variable.
#[derive(Debug, PartialEq)]
pub enum Initial {
    Zeros,
    Bytes(Vec<u8>),
    /// The address of a function or of another variable.
    Address,
    Unknown,
}

/// `None` if the image cannot be read.
pub fn declared(image: &[u8], architecture: usize) -> Option<Vec<Declared>> {
    // Strings, tables and virtual tables, which no program changes.
    const COMPILERS_OWN: [&str; 6] = ["$", "__unnamed", "__const", "__cudart", "__nv", "_ZTV"];
    let code = unpack::code_for(image, architecture)?;
    let mut variables = if unpack::kind(&code) == CodeKind::Cubin { in_cubin(&code)? } else { in_ptx(&code) };
    variables.retain(|variable| !COMPILERS_OWN.iter().any(|start| variable.name.starts_with(start)));
    Some(variables)
}

fn in_ptx(text: &[u8]) -> Vec<Declared> {
    let declaration = |line: &str| {
        let (declarator, _) = line.split_once(['[', '=', ';'])?;
        let mut words =
            declarator.split_whitespace().skip_while(|word| [".visible", ".weak", ".common"].contains(word));
        words.next().filter(|space| [".global", ".const"].contains(space))?;
        let initial = if line.contains('=') { Initial::Unknown } else { Initial::Zeros };
        Some(Declared { name: words.last()?.to_owned(), initial })
    };
    String::from_utf8_lossy(text).lines().filter_map(declaration).collect()
}

struct Section<'a> {
    name_offset: usize,
    kind: usize,
    link: usize,
    info: usize,
    entry_bytes: usize,
    bytes: &'a [u8],
}

fn in_cubin(elf: &[u8]) -> Option<Vec<Declared>> {
    const SYMBOL_TABLE: usize = 2;
    const RELOCATIONS: [usize; 2] = [4, 9];
    const OBJECTS: [usize; 2] = [1, 13];
    let section = |header: &[u8]| {
        let field = |offset, len| number(header, offset, len);
        let bytes = elf.get(field(0x18, 8)?..)?.get(..field(0x20, 8)?).unwrap_or_default();
        let (name_offset, kind, link, info) = (field(0, 4)?, field(4, 4)?, field(0x28, 4)?, field(0x2C, 4)?);
        Some(Section { name_offset, kind, link, info, entry_bytes: field(0x38, 8)?.max(1), bytes })
    };
    let headers = elf.get(number(elf, 0x28, 8)?..)?.chunks(SECTION_HEADER_BYTES).take(number(elf, 0x3C, 2)?);
    let sections = headers.map(section).collect::<Option<Vec<_>>>()?;
    let text = |table: usize, offset| {
        CStr::from_bytes_until_nul(sections.get(table)?.bytes.get(offset..)?).ok()?.to_str().ok()
    };

    let symbols = sections.iter().find(|section| section.kind == SYMBOL_TABLE)?;
    let mut variables = Vec::new();
    for symbol in symbols.bytes.chunks(symbols.entry_bytes) {
        let (home, start, len) = (number(symbol, 6, 2)?, number(symbol, 8, 8)?, number(symbol, 16, 8)?);
        let Some(section) = sections.get(home).filter(|_| len > 0 && OBJECTS.contains(&usize::from(symbol[4] & 15)))
        else {
            continue;
        };
        let space = text(number(elf, 0x3E, 2)?, section.name_offset)?;
        if ![".nv.global", ".nv.global.init", ".nv.constant3"].contains(&space) {
            continue;
        }
        let tables = sections.iter().filter(|table| RELOCATIONS.contains(&table.kind) && table.info == home);
        let mut relocated =
            tables.flat_map(|table| table.bytes.chunks(table.entry_bytes)).filter_map(|r| number(r, 0, 8));
        let initial = if relocated.any(|offset| (start..start + len).contains(&offset)) {
            Initial::Address
        } else if section.kind == NO_BITS || space == ".nv.global" {
            Initial::Zeros
        } else {
            section.bytes.get(start..start + len).map_or(Initial::Unknown, |bytes| Initial::Bytes(bytes.to_vec()))
        };
        variables.push(Declared { name: text(symbols.link, number(symbol, 0, 4)?)?.to_owned(), initial });
    }
    Some(variables)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(name: &str) -> Vec<u8> {
        std::fs::read(format!("{}/tests/programs/modules/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
    }

    #[test]
    fn every_container_gives_its_length_and_variables() {
        for file in ["plain.cubin", "lz4.fatbin", "zstd.fatbin"] {
            let image = stored(file);
            assert_eq!(unpack::binary_len(|offset, len| &image[offset..][..len]), Some(image.len()), "{file}");
            let mut found: Vec<_> = declared(&image, 90).unwrap().into_iter().map(|v| (v.name, v.initial)).collect();
            found.sort_by_key(|(name, _)| name.clone());
            let factor = Initial::Bytes(3_i32.to_le_bytes().to_vec());
            let expected = [("counter", Initial::Zeros), ("factor", factor), ("pointer", Initial::Address)];
            assert_eq!(found, expected.map(|(name, initial)| (name.to_owned(), initial)), "{file}");
        }
    }

    #[test]
    fn a_newer_device_gets_the_variables_from_ptx() {
        let names = declared(&stored("zstd.fatbin"), 120).unwrap().into_iter().map(|variable| variable.name);
        assert_eq!(names.collect::<Vec<_>>(), ["factor", "counter", "pointer"]);
    }
}
