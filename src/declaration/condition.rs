//! Integer constant expressions, as in `#if` and in array lengths.

use super::lexer::{Token, is_word, text_at};

const MAX_DEPTH: usize = 200;

/// Loosest first.
const PRECEDENCE: [&[&str]; 10] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", ">", "<=", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];

/// A word counts as 0, as in `#if`.
pub fn evaluate(tokens: &[Token]) -> Option<i64> {
    let mut reader = Reader { tokens, at: 0 };
    reader.choice(0).filter(|_| reader.at == tokens.len())
}

struct Reader<'a> {
    tokens: &'a [Token],
    at: usize,
}

impl<'a> Reader<'a> {
    fn take(&mut self, text: &str) -> Option<()> {
        (text_at(self.tokens, self.at) == text).then(|| self.at += 1)
    }

    fn choice(&mut self, depth: usize) -> Option<i64> {
        let condition = self.binary(0, depth)?;
        if self.take("?").is_none() {
            return Some(condition);
        }
        let chosen = self.choice(depth + 1)?;
        self.take(":")?;
        let otherwise = self.choice(depth + 1)?;
        Some(if condition != 0 { chosen } else { otherwise })
    }

    /// The next operator, and how many tokens spell it.
    fn operator(&self) -> (&'a str, usize) {
        match (text_at(self.tokens, self.at), text_at(self.tokens, self.at + 1)) {
            ("<", "<") => ("<<", 2),
            (">", ">") => (">>", 2),
            (operator, _) => (operator, 1),
        }
    }

    fn binary(&mut self, loosest: usize, depth: usize) -> Option<i64> {
        let mut left = self.unary(depth)?;
        loop {
            let (operator, length) = self.operator();
            let Some(level) = (loosest..PRECEDENCE.len()).find(|&level| PRECEDENCE[level].contains(&operator)) else {
                return Some(left);
            };
            self.at += length;
            let right = self.binary(level + 1, depth + 1)?;
            left = match operator {
                "||" => (left != 0 || right != 0).into(),
                "&&" => (left != 0 && right != 0).into(),
                "|" => left | right,
                "^" => left ^ right,
                "&" => left & right,
                "==" => (left == right).into(),
                "!=" => (left != right).into(),
                "<" => (left < right).into(),
                ">" => (left > right).into(),
                "<=" => (left <= right).into(),
                ">=" => (left >= right).into(),
                "<<" => left.wrapping_shl(right as u32),
                ">>" => left.wrapping_shr(right as u32),
                "+" => left.wrapping_add(right),
                "-" => left.wrapping_sub(right),
                "*" => left.wrapping_mul(right),
                // The division may stand in a branch that is not taken.
                "/" => left.checked_div(right).unwrap_or(0),
                _ => left.checked_rem(right).unwrap_or(0),
            };
        }
    }

    fn unary(&mut self, depth: usize) -> Option<i64> {
        let token = self.tokens.get(self.at).filter(|_| depth < MAX_DEPTH)?;
        self.at += 1;
        match &**token {
            "!" => Some((self.unary(depth + 1)? == 0).into()),
            "~" => Some(!self.unary(depth + 1)?),
            "-" => Some(self.unary(depth + 1)?.wrapping_neg()),
            "+" => self.unary(depth + 1),
            "(" => self.choice(depth + 1).filter(|_| self.take(")").is_some()),
            word if is_word(word) => Some((word == "true").into()),
            number => integer_literal(number.trim_end_matches(['u', 'U', 'l', 'L'])).map(|value| value as i64),
        }
    }
}

/// A C integer literal with no sign or suffix: decimal, hexadecimal or octal.
pub fn integer_literal(text: &str) -> Option<u64> {
    let (digits, radix) = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => (digits, 16),
        None => (text, if text.starts_with('0') { 8 } else { 10 }),
    };
    u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))
}
