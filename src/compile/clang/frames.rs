//! Lays out each stack frame of clang's PTX anew, with the help of its debug information.
//!
//! Unoptimized code keeps every variable in its frame, and the engine promotes to registers only what lies below the
//! first variable whose address is taken. So the others move to the front. Those whose address is taken keep their
//! distances, and the end of each is marked by taking that address too, which tells the checker its bounds.

use crate::compile::cuda::debug_info;
use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;

const DEPOT: &str = "__local_depot";

/// By the name of a frame, the offsets at which its variables start and end.
type Borders = HashMap<String, Vec<u64>>;

fn borders(debug_sections: &str) -> Borders {
    /// `DW_OP_addr` and `DW_OP_plus_uconst`
    const ADDRESS: u8 = 3;
    const PLUS: u8 = 35;
    let mut borders = Borders::new();
    // A variable's place is its frame's name plus an offset. The name becomes a number: a 1, and then the frame's own.
    debug_info::each_entry(&debug_sections.replace(DEPOT, "1"), |unit, entry| {
        let Some(place) = entry.attr_value(gimli::DW_AT_location).and_then(|it| it.exprloc_value()) else { return };
        let Some((address, [PLUS, offset @ ..])) = place.0.strip_prefix(&[ADDRESS]).and_then(<[u8]>::split_first_chunk)
        else {
            return;
        };
        let mut offset = gimli::EndianSlice::new(offset, gimli::LittleEndian);
        let Some(start) = gimli::leb128::read::unsigned(&mut offset).ok().filter(|_| offset.is_empty()) else { return };
        let frame = u64::from_le_bytes(*address).to_string().replacen('1', DEPOT, 1);
        let end = start.saturating_add(unit.size_of(entry).unwrap_or(0) as u64);
        borders.entry(frame).or_default().extend([start, end]);
    });
    borders
}

/// Whether a constant index is outside its array, which shows as a check that is simply false.
fn has_constant_overrun(body: &str) -> bool {
    let statements: Vec<&str> = body.lines().map(str::trim).filter(|line| !line.starts_with(['.', '$'])).collect();
    statements.windows(2).any(|pair| {
        let falsehood = pair[0].strip_prefix("mov.pred").and_then(|rest| rest.trim().strip_suffix(", 0;"));
        falsehood.is_some_and(|predicate| pair[1].starts_with(&format!("@{predicate} bra")))
    })
}

/// A line that names a place in the frame: `[%SP+8]` accesses it, and `%SP, 8;` takes its address.
struct Mention<'a> {
    before: &'a str,
    offset: u64,
    after: &'a str,
    is_access: bool,
}

impl<'a> Mention<'a> {
    fn read(line: &'a str) -> Option<Self> {
        let at = line.find("%SP")?;
        let (before, rest) = line.split_at(at + if line[at..].starts_with("%SPL") { 4 } else { 3 });
        let is_access = line[..at].ends_with('[');
        if is_access && rest.starts_with(']') {
            return Some(Self { before, offset: 0, after: rest, is_access });
        }
        let rest = if is_access {
            rest.strip_prefix('+')?
        } else {
            rest.strip_prefix(", ").filter(|_| line.contains("add."))?
        };
        let (digits, after) = rest.split_at(rest.find([']', ';'])?);
        Some(Self { before, offset: digits.parse().ok()?, after, is_access })
    }
}

/// The lines that declare and set the stack pointers.
fn is_prologue(line: &str) -> bool {
    line.trim_start().starts_with(".reg") || line.contains(DEPOT) || line.ends_with("%SP, %SPL;")
}

struct Frame {
    /// For the old start of each run of variables, its new start.
    moves: Vec<(u64, u64)>,
    /// New offsets at which a variable whose address is taken ends.
    ends: Vec<u64>,
    size: u64,
}

impl Frame {
    fn new(size: u64, align: u64, borders: &[u64], addressed: &BTreeSet<u64>) -> Self {
        let starts: BTreeSet<u64> = borders.iter().chain(addressed).copied().chain([0, size]).collect();
        let starts: Vec<u64> = starts.into_iter().filter(|&start| start <= size).collect();
        let (mut moves, mut ends, mut front) = (Vec::new(), Vec::new(), 0);
        for pair in starts.windows(2) {
            let (start, end) = (pair[0], pair[1]);
            if addressed.contains(&start) {
                moves.push((start, None));
                ends.extend((end < size && !addressed.contains(&end)).then_some(end));
            } else {
                // A run may hold nameless values of any alignment.
                front += (start + align - front % align) % align;
                moves.push((start, Some(front)));
                front += end - start;
            }
        }
        let shift = front.next_multiple_of(align);
        Self {
            moves: moves.into_iter().map(|(old, new)| (old, new.unwrap_or(old + shift))).collect(),
            ends: ends.into_iter().map(|end| end + shift).collect(),
            size: size + shift,
        }
    }

    fn moved(&self, offset: u64) -> u64 {
        let (old, new) = self.moves[self.moves.partition_point(|&(old, _)| old <= offset) - 1];
        new + offset - old
    }
}

/// `function` starts with the declaration of its frame. Absent if there is nothing to gain, or a line is not understood.
fn rearrange(function: &str, borders: &Borders) -> Option<String> {
    let (declaration, body) = function.split_once('\n')?;
    let words: Vec<&str> = declaration.split([' ', '\t', '[', ']']).filter(|word| !word.is_empty()).collect();
    let [align, _, name, size, ..] = words[..] else { return None };
    let (size, align) = (size.parse().ok().filter(|&size| size > 0)?, align.parse().ok().filter(|&align| align > 0)?);
    let uses = body.lines().filter(|line| line.contains("%SP") && !is_prologue(line));
    let mentions: Vec<Mention> = uses.map(Mention::read).collect::<Option<_>>()?;
    let addressed: BTreeSet<u64> = mentions.iter().filter(|it| !it.is_access).map(|it| it.offset).collect();
    let frame = if has_constant_overrun(body) {
        // All stays in memory, so that the checker sees the access.
        Frame { moves: vec![(0, 0)], ends: vec![0], size }
    } else {
        Frame::new(size, align, borders.get(name).filter(|_| !addressed.is_empty())?, &addressed)
    };
    let mut text = format!(" {align} .b8 {name}[{}];\n\t.reg .b64 %end;\n", frame.size);
    for line in body.lines() {
        let _ = match Mention::read(line) {
            Some(Mention { before, offset, after, is_access }) => {
                writeln!(text, "{before}{}{}{after}", if is_access { "+" } else { ", " }, frame.moved(offset))
            }
            None => writeln!(text, "{line}"),
        };
        if line.ends_with("%SP, %SPL;") {
            frame.ends.iter().for_each(|end| text += &format!("\tadd.u64 %end, %SP, {end};\n"));
        }
    }
    Some(text)
}

/// The debug sections are dropped, and the source lines stay.
pub fn prepare(ptx: &str) -> String {
    const FRAME: &str = "\n\t.local .align";
    let (code, debug_sections) = ptx.split_at(ptx.find("\t.section\t.debug").unwrap_or(ptx.len()));
    let borders = borders(debug_sections);
    // The engine knows the stack pointer by the type that older versions move it with.
    let code = code.replace("mov.b64 \t%SPL,", "mov.u64 \t%SPL,");
    let mut parts = code.split(FRAME);
    let mut text = parts.next().unwrap_or_default().to_owned();
    for function in parts {
        text += FRAME;
        text += &rearrange(function, &borders).unwrap_or_else(|| function.into());
    }
    text.extend(debug_sections.split_inclusive('\n').filter(|line| line.trim_start().starts_with(".file")));
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_scalar_after_an_array_moves_before_it_and_the_array_gets_an_end() {
        let old = " 4 .b8 \t__local_depot0[28];\ncvta.local.u64 %SP, %SPL;\n\
                   add.u64 %rd1, %SP, 0;\nld.u32 %r1, [%SP+8];\nst.u32 [%SP+24], %r1;\n";
        let new = " 4 .b8 __local_depot0[36];\n\t.reg .b64 %end;\ncvta.local.u64 %SP, %SPL;\n\tadd.u64 %end, %SP, 28;\n\
                   add.u64 %rd1, %SP, 8;\nld.u32 %r1, [%SP+16];\nst.u32 [%SP+4], %r1;\n";
        let borders = [("__local_depot0".into(), vec![0, 20, 24, 28])].into();
        assert_eq!(super::rearrange(old, &borders).unwrap(), new);
    }
}
