//! Literals and constant expressions.

use super::lexer::{Lexer, Token};
use crate::ptx::error::{Error, Result};
use crate::ptx::types::Type;

/// How deep brackets may nest, so that no text overflows the parser's stack.
pub const MAX_DEPTH: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Literal {
    Integer(i64),
    /// Floats are kept as bits, so that a NaN keeps its payload.
    Single(u32),
    Double(u64),
}

impl Literal {
    /// The literal's bits as an operand of type `ty`.
    pub fn bits(self, ty: Type) -> u64 {
        match (self, ty) {
            (Self::Integer(value), Type::Pred) => (value != 0).into(),
            (Self::Integer(value), _) => value as u64,
            (Self::Single(bits), Type::F64) => f64::from(f32::from_bits(bits)).to_bits(),
            (Self::Single(bits), _) => bits.into(),
            (Self::Double(bits), _) if ty.bits() == 64 => bits,
            (Self::Double(bits), _) => (f64::from_bits(bits) as f32).to_bits().into(),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let integer = |digits: &str, radix| {
            u64::from_str_radix(digits.trim_end_matches('U'), radix).ok().map(|value| Self::Integer(value as i64))
        };
        match text.get(..2) {
            Some("0f" | "0F") => u32::from_str_radix(&text[2..], 16).ok().map(Self::Single),
            Some("0d" | "0D") => u64::from_str_radix(&text[2..], 16).ok().map(Self::Double),
            Some("0x" | "0X") => integer(&text[2..], 16),
            Some("0b" | "0B") => integer(&text[2..], 2),
            _ if text.contains(['.', 'e', 'E']) => text.parse().ok().map(|value: f64| Self::Double(value.to_bits())),
            _ => integer(text, if text.starts_with('0') { 8 } else { 10 }),
        }
    }
}

/// The binary operators, loosest first. `<` and `>` stand for the shifts.
const PRECEDENCE: [&str; 6] = ["|", "^", "&", "<>", "+-", "*/"];

impl Lexer<'_> {
    /// One number with no sign or operator.
    pub fn count(&mut self) -> Result<u64> {
        if let Token::Number(text) = self.token
            && let Some(Literal::Integer(value)) = Literal::parse(text)
        {
            self.advance();
            return Ok(value as u64);
        }
        Err(self.expected("a whole number"))
    }

    pub fn integer(&mut self) -> Result<i64> {
        match self.constant()? {
            Literal::Integer(value) => Ok(value),
            _ => Err(Error::malformed(self.line, "expected a whole number, found a float")),
        }
    }

    pub fn constant(&mut self) -> Result<Literal> {
        self.binary(0, 0)
    }

    pub fn check_depth(&self, depth: u32) -> Result<()> {
        if depth > MAX_DEPTH { Err(Error::malformed(self.line, "brackets nest too deeply")) } else { Ok(()) }
    }

    fn binary(&mut self, loosest: usize, depth: u32) -> Result<Literal> {
        let mut left = self.unary(depth)?;
        while let Token::Mark(mark) = self.token
            && let Some(level) = PRECEDENCE.iter().position(|marks| marks.contains(mark))
            && level >= loosest
        {
            self.advance();
            if "<>".contains(mark) {
                self.expect(mark)?;
            }
            let (Literal::Integer(a), Literal::Integer(b)) = (left, self.binary(level + 1, depth)?) else {
                return Err(Error::unsupported(self.line, "arithmetic on float literals"));
            };
            left = Literal::Integer(match mark {
                '|' => a | b,
                '^' => a ^ b,
                '&' => a & b,
                '<' => a.wrapping_shl(b as u32),
                '>' => a.wrapping_shr(b as u32),
                '+' => a.wrapping_add(b),
                '-' => a.wrapping_sub(b),
                '*' => a.wrapping_mul(b),
                _ => a.checked_div(b).ok_or_else(|| Error::malformed(self.line, "a constant is divided by zero"))?,
            });
        }
        Ok(left)
    }

    fn unary(&mut self, depth: u32) -> Result<Literal> {
        self.check_depth(depth)?;
        let (line, unexpected) = (self.line, self.clone());
        match self.advance() {
            Token::Number(text) => {
                Literal::parse(text).ok_or_else(|| Error::malformed(line, format!("`{text}` is not a number")))
            }
            Token::Name("WARP_SZ") => Ok(Literal::Integer(32)),
            Token::Mark('(') => {
                let inner = self.binary(0, depth + 1)?;
                self.expect(')').map(|()| inner)
            }
            Token::Mark(mark @ ('+' | '-' | '~' | '!')) => Ok(match (mark, self.unary(depth + 1)?) {
                ('+', value) => value,
                ('-', Literal::Integer(value)) => Literal::Integer(value.wrapping_neg()),
                ('-', Literal::Single(bits)) => Literal::Single(bits ^ 1 << 31),
                ('-', Literal::Double(bits)) => Literal::Double(bits ^ 1 << 63),
                ('~', Literal::Integer(value)) => Literal::Integer(!value),
                (_, Literal::Integer(value)) => Literal::Integer((value == 0).into()),
                _ => return Err(Error::malformed(line, format!("`{mark}` takes a whole number"))),
            }),
            _ => Err(unexpected.expected("an operand")),
        }
    }
}
