//! Finds the files that C source names, in every spelling that a preprocessor accepts.
//!
//! Missing one would let an edit go unseen, so this errs towards too many: a directive counts even where an `#if` or
//! a comment of several lines switches it off.

use std::ops::Range;

const DIRECTIVES: [&str; 4] = ["include", "include_next", "import", "embed"];
const TESTS: [&str; 3] = ["__has_include", "__has_include_next", "__has_embed"];
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Debug, PartialEq)]
pub struct Include {
    pub name: String,
    /// The name is in quotes, and not in angle brackets.
    pub is_quoted: bool,
    /// The source only asks whether the file exists.
    pub is_test: bool,
    /// The bytes of the name with its quotes or brackets.
    pub place: Range<usize>,
}

#[derive(Default)]
pub struct Includes {
    pub named: Vec<Include>,
    /// Where a macro stands for a file's name. With any, only a compiler can tell all that is read.
    pub computed: Vec<usize>,
}

pub fn find(text: &[u8]) -> Includes {
    let mut found = Includes::default();
    for (at, byte) in text.iter().enumerate() {
        let mut cursor = Cursor { text, at };
        let is_test = match byte {
            b'#' | b'%' | b'?' if may_start_line(&text[..at]) && cursor.directive() => false,
            b'_' if text[at..].starts_with(b"__has_") && cursor.test() => true,
            _ => continue,
        };
        cursor.skip_blanks();
        match cursor.peek() {
            Some(b'"' | b'<') => found.named.extend(cursor.operand(is_test)),
            Some(letter) if is_in_word(letter) => found.computed.push(cursor.at),
            _ => {}
        }
    }
    found
}

/// Whether what follows `before` can be the first token of a line.
fn may_start_line(before: &[u8]) -> bool {
    let blanks = before.iter().rev().take_while(|&&byte| is_blank(byte)).count();
    let before = &before[..before.len() - blanks];
    matches!(before, [] | [.., b'\n' | b'\r'] | [.., b'*', b'/']) || before == BYTE_ORDER_MARK
}

fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | 0x0b | 0x0c | 0)
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// Reads text as the preprocessor does, with a line that ends in a backslash joined to the next.
#[derive(Clone, Copy)]
struct Cursor<'a> {
    text: &'a [u8],
    at: usize,
}

impl Cursor<'_> {
    fn peek(&mut self) -> Option<u8> {
        loop {
            let rest = &self.text[self.at..];
            let Some(after) = rest.strip_prefix(b"\\").or(rest.strip_prefix(b"??/")) else { break };
            let after = &after[after.iter().take_while(|&&byte| is_blank(byte)).count()..];
            let line_ends: [&[u8]; 3] = [b"\r\n", b"\n", b"\r"];
            let Some(next_line) = line_ends.iter().find_map(|end| after.strip_prefix(*end)) else { break };
            self.at = self.text.len() - next_line.len();
        }
        self.text.get(self.at).copied()
    }

    fn next_if(&mut self, wanted: impl Fn(u8) -> bool) -> Option<u8> {
        let byte = self.peek().filter(|&byte| wanted(byte))?;
        self.at += 1;
        Some(byte)
    }

    /// Moves past `text` if it comes next.
    fn eat(&mut self, text: &str) -> bool {
        let mut ahead = *self;
        let matches = text.bytes().all(|wanted| ahead.next_if(|byte| byte == wanted).is_some());
        if matches {
            *self = ahead;
        }
        matches
    }

    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> String {
        let bytes: Vec<u8> = std::iter::from_fn(|| self.next_if(&wanted)).collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    fn skip_blanks(&mut self) {
        loop {
            while self.next_if(is_blank).is_some() {}
            if !self.eat("/*") {
                return;
            }
            while !self.eat("*/") && self.next_if(|_| true).is_some() {}
        }
    }

    fn directive(&mut self) -> bool {
        ["#", "%:", "??="].iter().any(|hash| self.eat(hash)) && {
            self.skip_blanks();
            DIRECTIVES.contains(&self.take_while(is_in_word).as_str())
        }
    }

    fn test(&mut self) -> bool {
        // `#define __has_include(x) 0` is how sources cope with compilers that lack it.
        let is_defined_here = self.text[..self.at].trim_ascii_end().ends_with(b"define");
        !is_defined_here && TESTS.contains(&self.take_while(is_in_word).as_str()) && {
            self.skip_blanks();
            self.eat("(")
        }
    }

    fn operand(&mut self, is_test: bool) -> Option<Include> {
        let start = self.at;
        let is_quoted = self.next_if(|_| true)? == b'"';
        let closing = if is_quoted { b'"' } else { b'>' };
        let name = self.take_while(|byte| byte != closing && byte != b'\n');
        self.next_if(|byte| byte == closing)?;
        Some(Include { name, is_quoted, is_test, place: start..self.at })
    }
}

#[cfg(test)]
mod tests {
    use super::find;

    #[test]
    fn every_spelling_is_found() {
        for text in [
            "#include \"v.h\"",
            "\u{feff}#include<v.h>\r\n",
            "int a;\r  # import \"v.h\"",
            "%:include \"v.h\"",
            "??=include_next <v.h>",
            "#inc\\ \nlude \"v\\\r\n.h\"",
            "#/*\n*/include/**/\"v.h\"",
            "/* a\n b */ #include \"v.h\"",
            "#if __has_include ( \"v.h\" )",
        ] {
            let found = find(text.as_bytes());
            assert_eq!(found.named.iter().map(|it| it.name.as_str()).collect::<Vec<_>>(), ["v.h"], "{text}");
            assert!(found.computed.is_empty(), "{text}");
        }
    }

    #[test]
    fn prose_is_no_directive_and_a_macro_is_noted() {
        for text in ["// Do not #include this.", "/* #include \"v.h\" */", "#define __has_include(x) 0", "#includes x"]
        {
            let found = find(text.as_bytes());
            assert!(found.named.is_empty() && found.computed.is_empty(), "{text}");
        }
        assert_eq!(find(b"#include NAME(v.h)").computed, [9]);
    }
}
