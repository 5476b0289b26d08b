//! Splits PTX text into tokens, one at a time.

use crate::ptx::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    /// A name with any dotted suffixes, such as `ld.global.f32` or `%tid.x`.
    Name(&'a str),
    /// A word that starts with a dot, without the dot.
    Directive(&'a str),
    Number(&'a str),
    Text(&'a str),
    Mark(char),
    End,
}

#[derive(Clone)]
pub struct Lexer<'a> {
    text: &'a str,
    /// Where the text after `token` starts, and its line.
    offset: usize,
    next_line: u32,
    pub token: Token<'a>,
    pub line: u32,
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$'
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str, offset: usize, line: u32) -> Self {
        let mut lexer = Self { text, offset, next_line: line, token: Token::End, line };
        lexer.advance();
        lexer
    }

    /// Where the text after the current token starts.
    pub fn offset(&self) -> usize {
        self.offset
    }

    fn byte(&self, ahead: usize) -> Option<u8> {
        self.text.as_bytes().get(self.offset + ahead).copied()
    }

    fn skip_past(&mut self, end: &str) {
        let rest = &self.text[self.offset..];
        let skipped = rest.find(end).map_or(rest, |at| &rest[..at + end.len()]);
        self.next_line += skipped.bytes().filter(|&byte| byte == b'\n').count() as u32;
        self.offset += skipped.len();
    }

    fn skip_blanks(&mut self) {
        loop {
            match (self.byte(0), self.byte(1)) {
                (Some(b'\n'), _) => (self.offset, self.next_line) = (self.offset + 1, self.next_line + 1),
                (Some(b' ' | b'\t' | b'\r' | 0), _) => self.offset += 1,
                (Some(b'/'), Some(b'/')) => self.skip_past("\n"),
                (Some(b'/'), Some(b'*')) => self.skip_past("*/"),
                _ => return,
            }
        }
    }

    fn word(&mut self, dots: bool) -> &'a str {
        let start = self.offset;
        self.offset += 1;
        loop {
            match (self.byte(0), self.byte(1)) {
                (Some(b':'), Some(b':')) => self.offset += 2,
                (Some(byte), _) if is_word(byte) || (dots && byte == b'.') => self.offset += 1,
                _ => return &self.text[start..self.offset],
            }
        }
    }

    fn number(&mut self) -> &'a str {
        let start = self.offset;
        let digits = self.word(true);
        let is_decimal = digits.bytes().all(|byte| byte.is_ascii_digit() || b".eE".contains(&byte));
        if is_decimal && digits.ends_with(['e', 'E']) && matches!(self.byte(0), Some(b'+' | b'-')) {
            self.word(false);
        }
        &self.text[start..self.offset]
    }

    /// Returns the current token and moves to the next.
    pub fn advance(&mut self) -> Token<'a> {
        self.skip_blanks();
        self.line = self.next_line;
        let next = match self.text[self.offset..].chars().next() {
            None => Token::End,
            Some('0'..='9') => Token::Number(self.number()),
            Some('.') => Token::Directive(&self.word(false)[1..]),
            Some('a'..='z' | 'A'..='Z' | '_' | '$' | '%') => Token::Name(self.word(true)),
            Some('"') => {
                self.offset += 1;
                let start = self.offset;
                self.skip_past("\"");
                Token::Text(self.text[start..self.offset].trim_end_matches('"'))
            }
            Some(mark) => {
                self.offset += mark.len_utf8();
                Token::Mark(mark)
            }
        };
        std::mem::replace(&mut self.token, next)
    }

    /// Moves past a `{ … }` that starts at the current token, without making tokens of it.
    pub fn skip_braces(&mut self) -> Result<()> {
        if self.token != Token::Mark('{') {
            return Err(self.expected("`{`"));
        }
        let mut depth = 1;
        while depth > 0 {
            self.skip_blanks();
            let byte = self.byte(0).ok_or_else(|| Error::malformed(self.line, "this `{` is never closed"))?;
            self.offset += 1;
            match byte {
                b'{' => depth += 1,
                b'}' => depth -= 1,
                b'"' => self.skip_past("\""),
                _ => {}
            }
        }
        self.advance();
        Ok(())
    }

    pub fn eat_token(&mut self, token: Token) -> bool {
        let found = self.token == token;
        if found {
            self.advance();
        }
        found
    }

    pub fn eat(&mut self, mark: char) -> bool {
        self.eat_token(Token::Mark(mark))
    }

    pub fn expect(&mut self, mark: char) -> Result<()> {
        if self.eat(mark) { Ok(()) } else { Err(self.expected(&format!("`{mark}`"))) }
    }

    pub fn name(&mut self) -> Result<&'a str> {
        let Token::Name(name) = self.token else { return Err(self.expected("a name")) };
        self.advance();
        Ok(name)
    }

    /// Items with commas between them, up to and including `close`.
    pub fn list<T>(&mut self, close: char, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(',') {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn skip_statement(&mut self) -> Result<()> {
        while !matches!(self.token, Token::Mark(';') | Token::End) {
            self.advance();
        }
        self.expect(';')
    }

    pub fn expected(&self, what: &str) -> Error {
        let found = match self.token {
            Token::Name(word) | Token::Number(word) => format!("`{word}`"),
            Token::Directive(word) => format!("`.{word}`"),
            Token::Text(_) => "a string".into(),
            Token::Mark(mark) => format!("`{}`", mark.escape_debug()),
            Token::End => "the end of the text".into(),
        };
        Error::malformed(self.line, format!("expected {what}, found {found}"))
    }
}
