//! The names that compilers know a kernel's parts by, and the way back from those to true files and lines.

use super::unit::prelude;
use crate::manifest::case::{Code, Kernel};
use crate::manifest::project::shown;
use regex_lite::{Captures, Regex};

/// What a compiler calls the source. A fixed name lets a kernel move, or appear twice, and still be cached.
pub const LABEL: &str = "kerncase-source";

/// The name of one of the files that are joined.
pub fn label(nth: usize) -> String {
    if nth == 0 { LABEL.into() } else { format!("{LABEL}-{nth}") }
}

/// Rewrites each place in a compiler's or sanitizer's log to the true file and line.
pub fn relabel(log: &str, kernel: &Kernel) -> String {
    let place = format!(r"(?:[^\s=]*/)?{LABEL}(?:-(\d+))?(?:\.cu)?(?::(\d+)|\((\d+)\))?|<kernel>:(\d+)");
    let true_place = |found: &Captures| {
        let number = |group| found.get(group)?.as_str().parse::<usize>().ok();
        match number(4) {
            Some(line) => place_in_joined_text(kernel, line),
            None => place_in_part(kernel, number(1).unwrap_or(0), number(2).or(number(3))),
        }
    };
    let mut relabelled = Regex::new(&place).expect("a valid pattern").replace_all(log, true_place).into_owned();
    // nvcc reads the files where they lie.
    if let Code::Files(paths) = &kernel.code {
        paths.iter().for_each(|path| relabelled = relabelled.replace(&*path.to_string_lossy(), &shown(path)));
    }
    relabelled.trim_end_matches(['\0', '\n']).to_owned()
}

fn place_in_part(kernel: &Kernel, nth: usize, line: Option<usize>) -> String {
    let (path, line) = match &kernel.code {
        Code::Files(paths) => (shown(paths.get(nth).unwrap_or(&paths[0])), line),
        Code::Made(_) => (format!("<made>.{}", kernel.language.extension()), line),
        Code::Inline { file, span, .. } => {
            let lines = manifest_lines(&file.text, span);
            (file.shown.clone(), line.and_then(|line| lines.get(line.wrapping_sub(1)).or(lines.last()).copied()))
        }
    };
    line.map_or(path.clone(), |line| format!("{path}:{line}"))
}

/// NVIDIA's OpenCL pays no heed to `#line`, and counts the lines of the whole unit.
fn place_in_joined_text(kernel: &Kernel, line: usize) -> String {
    let mut line = line.saturating_sub(prelude(kernel).lines().count() + 1);
    let mut nth = 0;
    if let Code::Files(paths) = &kernel.code {
        for path in &paths[..paths.len() - 1] {
            // Each file is followed by two line ends, and by the `#line` of the next.
            let length = std::fs::read(path).map_or(0, |text| memchr::memchr_iter(b'\n', &text).count()) + 3;
            if line <= length {
                break;
            }
            (line, nth) = (line - length, nth + 1);
        }
    }
    place_in_part(kernel, nth, Some(line).filter(|&line| line > 0))
}

/// For each line of an inline source, the line of the manifest on which it starts.
fn manifest_lines(text: &str, span: &std::ops::Range<usize>) -> Vec<usize> {
    let written = &text[span.clone()];
    let mut line = 1 + text[..span.start].matches('\n').count();
    let mut rest = written.trim_start_matches(&written[..1]);
    if let Some(after) = rest.strip_prefix('\n').or(rest.strip_prefix("\r\n")) {
        (rest, line) = (after, line + 1);
    }
    let (mut lines, mut characters) = (vec![line], rest.chars().peekable());
    while let Some(character) = characters.next() {
        match character {
            '\n' => {
                line += 1;
                lines.push(line);
            }
            '\\' if written.starts_with('"') => match characters.next_if(|next| !next.is_whitespace()) {
                Some('n') => lines.push(line),
                Some(_) => {}
                // A backslash at the end of a line joins it to the next.
                None => {
                    while let Some(space) = characters.next_if(|next| next.is_whitespace()) {
                        line += usize::from(space == '\n');
                    }
                }
            },
            _ => {}
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::manifest_lines;

    #[test]
    fn inline_lines_follow_the_escapes() {
        let lines = |string: &str| manifest_lines(&format!("a = 1\nk = {string}"), &(10..10 + string.len()));
        assert_eq!(lines("'''\r\none \\\r\ntwo\r\n'''"), [3, 4, 5]);
        assert_eq!(lines("\"\"\"one\\ntwo \\\n  still two \\\\n\nthree\"\"\""), [2, 2, 4]);
    }
}
