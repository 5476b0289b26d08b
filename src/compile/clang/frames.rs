//! Lays out each stack frame of clang's PTX anew, with the help of its debug information.
//!
//! Unoptimized code keeps every variable in its frame, and the engine promotes to registers only what lies below the
//! first variable whose address is taken. So the others move to the front. Those whose address is taken keep their
//! distances, and the end of each is marked by taking that address too, which tells the checker its bounds.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;

const DEPOT: &str = "__local_depot";
/// `DW_OP_plus_uconst`
const PLUS_OFFSET: u64 = 35;

/// By the name of a frame, the offsets at which its variables start.
fn variable_starts(debug_sections: &str) -> HashMap<&str, Vec<u64>> {
    let mut starts: HashMap<_, Vec<_>> = HashMap::new();
    let mut words =
        debug_sections.split([' ', '\t', '\n', ',']).filter(|word| !word.is_empty() && !word.starts_with('.'));
    while let Some(depot) = words.find(|word| word.starts_with(DEPOT)) {
        let mut bytes = words.clone().map_while(|word| word.parse::<u64>().ok());
        if bytes.next() != Some(PLUS_OFFSET) {
            continue;
        }
        let mut offset = 0;
        for (byte, shift) in bytes.zip((0..63).step_by(7)) {
            offset |= (byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        starts.entry(depot).or_default().push(offset);
    }
    starts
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
    fn new(size: u64, align: u64, variables: &[u64], addressed: &BTreeSet<u64>) -> Self {
        let starts: BTreeSet<u64> = variables.iter().chain(addressed).copied().chain([0, size]).collect();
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
fn rearrange(function: &str, variables: &HashMap<&str, Vec<u64>>) -> Option<String> {
    let (declaration, body) = function.split_once('\n')?;
    let words: Vec<&str> = declaration.split([' ', '\t', '[', ']']).filter(|word| !word.is_empty()).collect();
    let [align, _, name, size, ..] = words[..] else { return None };
    let (size, align) = (size.parse().ok().filter(|&size| size > 0)?, align.parse().ok().filter(|&align| align > 0)?);
    let uses = body.lines().filter(|line| line.contains("%SP") && !is_prologue(line));
    let mentions: Vec<Mention> = uses.map(Mention::read).collect::<Option<_>>()?;
    let addressed: BTreeSet<u64> = mentions.iter().filter(|it| !it.is_access).map(|it| it.offset).collect();
    addressed.first()?;
    let frame = Frame::new(size, align, variables.get(name)?, &addressed);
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
    let variables = variable_starts(debug_sections);
    // The engine knows the stack pointer by the type that older versions move it with.
    let code = code.replace("mov.b64 \t%SPL,", "mov.u64 \t%SPL,");
    let mut parts = code.split(FRAME);
    let mut text = parts.next().unwrap_or_default().to_owned();
    for function in parts {
        text += FRAME;
        text += &rearrange(function, &variables).unwrap_or_else(|| function.into());
    }
    text.extend(debug_sections.split_inclusive('\n').filter(|line| line.trim_start().starts_with(".file")));
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_scalar_after_an_array_moves_before_it_and_the_array_gets_an_end() {
        let function = |size, end: &str, array, scalar| {
            format!(
                "{{\n\t.local .align 4 .b8 __local_depot0[{size}];\n{}\tcvta.local.u64 \t%SP, %SPL;\n{end}\
                 \tadd.u64 \t%rd1, %SP, {array};\n\tld.u32 \t%r1, [%SP+{}];\n\tst.u32 \t[%SP+{scalar}], %r1;\n}}\n",
                if end.is_empty() { "" } else { "\t.reg .b64 %end;\n" },
                array + 8,
            )
        };
        let debug = "\t.section\t.debug_info\n{\n.b64 __local_depot0\n.b8 35\n.b8 200\n.b8 1\n.b8 97\n}\n";
        let file = "\t.file\t1 \"k.cl\"\n";
        let old = function(204, "", 0, 200).replace(".b8 __", ".b8 \t__") + debug + file;
        assert_eq!(super::prepare(&old), function(208, "\tadd.u64 %end, %SP, 204;\n", 4, 0) + file);
    }
}
