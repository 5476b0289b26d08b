//! C's tokens.

use std::rc::Rc;

pub type Token = Rc<str>;

/// Stands for a `(` that touches the word before it, which in a `#define` opens a parameter list.
pub const TIGHT_PARENTHESIS: &str = "\0(";

/// `<<` and `>>` are left out, so that `>>` can close two template argument lists.
const OPERATORS: [&str; 20] = [
    "...", "##", "::", "->", "++", "--", "&&", "||", "==", "!=", "<=", ">=", "+=", "-=", "*=", "/=", "%=", "&=", "|=",
    "^=",
];

pub fn is_word(token: &str) -> bool {
    token.starts_with(|first: char| is_word_character(first) && !first.is_ascii_digit())
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_' || character == '$'
}

pub fn tokens(text: &str) -> Vec<Token> {
    lines(text).concat()
}

/// The tokens of each logical line, without comments.
pub fn lines(text: &str) -> Vec<Vec<Token>> {
    let spliced = text.replace("\\\r\n", "").replace("\\\n", "");
    let mut rest = spliced.trim_start_matches('\u{feff}');
    let (mut lines, mut line) = (Vec::new(), Vec::<Token>::new());
    while let Some(first) = rest.chars().next() {
        let length = if first == '\n' {
            lines.push(std::mem::take(&mut line));
            1
        } else if first.is_whitespace() {
            first.len_utf8()
        } else if rest.starts_with("//") {
            rest.find('\n').unwrap_or(rest.len())
        } else if let Some(comment) = rest.strip_prefix("/*") {
            comment.find("*/").map_or(rest.len(), |end| end + 4)
        } else {
            let length = token_length(rest, first);
            line.push(rest[..length].into());
            if matches!(&line[..], [hash, define, _] if &**hash == "#" && &**define == "define")
                && rest[length..].starts_with('(')
            {
                line.push(TIGHT_PARENTHESIS.into());
                length + 1
            } else {
                length
            }
        };
        rest = &rest[length..];
    }
    lines.push(line);
    lines
}

fn token_length(text: &str, first: char) -> usize {
    if is_word_character(first) {
        let is_number = first.is_ascii_digit();
        return text.find(|next| !(is_word_character(next) || is_number && next == '.')).unwrap_or(text.len());
    }
    if first == '"' || first == '\'' {
        let mut escaped = false;
        for (at, next) in text.char_indices().skip(1) {
            match next {
                '\n' => return at,
                _ if next == first && !escaped => return at + 1,
                _ => escaped = next == '\\' && !escaped,
            }
        }
        return text.len();
    }
    OPERATORS.iter().find(|operator| text.starts_with(*operator)).map_or(first.len_utf8(), |operator| operator.len())
}

/// The index of the bracket that closes the one at `open`, or the last index if none does.
pub fn closing(tokens: &[Token], open: usize) -> usize {
    let mut depth = 0;
    for (at, token) in tokens.iter().enumerate().skip(open) {
        match &**token {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth -= 1,
            _ => {}
        }
        if depth <= 0 {
            return at;
        }
    }
    tokens.len() - 1
}

/// What lies between the bracket at `open` and its partner.
pub fn enclosed(tokens: &[Token], open: usize) -> &[Token] {
    tokens.get(open + 1..closing(tokens, open)).unwrap_or_default()
}

pub fn find(tokens: &[Token], text: &str) -> Option<usize> {
    tokens.iter().position(|token| &**token == text)
}

/// The text of a token, or nothing past the end.
pub fn text_at(tokens: &[Token], at: usize) -> &str {
    tokens.get(at).map_or("", |token| token)
}
