//! Splits an expression into tokens.

use crate::data::Number;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    Number(Number),
    /// It may hold dots, as in `after.particles.mass`.
    Name(&'a str),
    Symbol(&'static str),
    End,
}

/// The longer symbols come first, so that they win.
const SYMBOLS: [&str; 29] = [
    "**", "//", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "+", "-", "*", "/", "%", "<", ">", "&", "|", "^", "!",
    "~", "?", ":", "(", ")", "[", "]", ",",
];

/// One token of lookahead over a text.
pub struct Lexer<'a> {
    pub token: Token<'a>,
    spelling: &'a str,
    rest: &'a str,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Result<Self, String> {
        let mut lexer = Self { token: Token::End, spelling: "", rest: text };
        lexer.advance()?;
        Ok(lexer)
    }

    /// Returns the current token and reads the next.
    pub fn advance(&mut self) -> Result<Token<'a>, String> {
        let text = self.rest.trim_start();
        let in_word = |c: char| c.is_alphanumeric() || c == '_' || c == '.';
        let word_end = |from: usize| text[from..].find(|c| !in_word(c)).map_or(text.len(), |len| from + len);
        let (len, next) = match text.chars().next() {
            None => (0, Token::End),
            Some('0'..='9' | '.') => {
                let mut len = word_end(0);
                let exponent = if text[..len].contains(['x', 'X']) { ['p', 'P'] } else { ['e', 'E'] };
                if text[..len].ends_with(exponent) && text[len..].starts_with(['+', '-']) {
                    len = word_end(len + 1);
                }
                (len, Token::Number(Number::parse(&text[..len]).ok_or_else(|| not_a_number(&text[..len]))?))
            }
            Some(first) if in_word(first) => (word_end(0), Token::Name(&text[..word_end(0)])),
            Some(first) => match SYMBOLS.into_iter().find(|symbol| text.starts_with(symbol)) {
                Some("**") => return Err("there is no `**`; write `pow(a, b)`, or `1 << n` for a power of two".into()),
                Some(symbol) => (symbol.len(), Token::Symbol(symbol)),
                None => return Err(format!("unexpected `{first}`")),
            },
        };
        (self.spelling, self.rest) = text.split_at(len);
        Ok(std::mem::replace(&mut self.token, next))
    }

    /// Steps over `symbol` if it is next.
    pub fn eat(&mut self, symbol: &'static str) -> Result<bool, String> {
        Ok(self.token == Token::Symbol(symbol) && self.advance().map(|_| true)?)
    }

    pub fn expect(&mut self, symbol: &'static str) -> Result<(), String> {
        if self.eat(symbol)? { Ok(()) } else { Err(self.expected(&format!("`{symbol}`"))) }
    }

    pub fn expected(&self, what: &str) -> String {
        match self.token {
            Token::End => format!("expected {what}, but the expression ends"),
            _ => format!("expected {what}, found `{}`", self.spelling),
        }
    }
}

fn not_a_number(text: &str) -> String {
    let hint = if !text.bytes().all(|byte| byte.is_ascii_digit()) {
        "literals take no suffix or unit, and a cast such as `f32(0.1)` rounds one"
    } else if text.starts_with('0') {
        "C would read the leading zero as octal, so leave it out"
    } else {
        "an integer has at most 64 bits"
    };
    format!("`{text}` is not a number: {hint}")
}
