//! Which pointers the body of an OpenCL C kernel plainly only reads.

use super::lexer::{Token, is_word, text_at};
use std::collections::HashMap;

const WRITING_OPERATORS: [&str; 11] = ["=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "++", "--"];

/// For each word in `body`, whether any use of it is more than a read of an element.
///
/// Doubt counts as a write: a pointer that is passed on, moved or cast may be written through.
pub fn possibly_written(body: &[Token]) -> HashMap<&str, bool> {
    let mut partners = vec![usize::MAX - 1; body.len()];
    let mut calls = vec![""; body.len()];
    let mut open = Vec::new();
    for (at, token) in body.iter().enumerate() {
        match &**token {
            "(" | "[" => open.push(at),
            ")" | "]" => open.pop().into_iter().for_each(|start| partners[start] = at),
            _ => calls[at] = open.last().map_or("", |start| text_at(body, start.wrapping_sub(1))),
        }
    }
    let mut written = HashMap::new();
    for (at, word) in body.iter().enumerate().filter(|(_, token)| is_word(token)) {
        let (before, after) = (text_at(body, at.wrapping_sub(1)), text_at(body, at + 1));
        let is_read = match (before, after) {
            (_, "[") => is_only_read(body, at, partners[at + 1] + 1),
            ("*", _) => is_only_read(body, at - 1, at + 1),
            (",", ")" | "+") => calls[at].starts_with("vload"),
            _ => false,
        };
        *written.entry(&**word).or_insert(false) |= !is_read;
    }
    written
}

/// Whether the element spelled by `start..end` is neither assigned to nor has its address taken.
fn is_only_read(body: &[Token], start: usize, mut end: usize) -> bool {
    let before = body[..start].iter().rev().find(|token| &***token != "(").map_or("", |token| token);
    loop {
        match text_at(body, end) {
            ")" => end += 1,
            "." => end += 2,
            _ => break,
        }
    }
    let after = (text_at(body, end), text_at(body, end.saturating_add(1)));
    !matches!(before, "&" | "++" | "--")
        && !WRITING_OPERATORS.contains(&after.0)
        && !matches!(after, ("<", "<=") | (">", ">=") | ("[", _))
}
