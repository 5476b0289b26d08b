//! Declarations of variables, parameters and registers, with their initial values.

pub use super::expression::Literal;
use super::lexer::{Lexer, Token};
use crate::ptx::error::{Error, Result};
use crate::ptx::types::{B64, Space, Type};

/// No device holds a larger variable.
const MAX_BYTES: u64 = 1 << 34;

/// One element of an initializer.
#[derive(Clone, Debug, PartialEq)]
pub enum Initial {
    Bits(u64),
    /// The address of a variable or a function, shifted right by `shift` bits.
    Address {
        name: String,
        offset: i64,
        shift: u32,
    },
}

#[derive(Clone, Debug)]
pub struct Declaration {
    pub name: String,
    pub line: u32,
    /// `None` for a register.
    pub space: Option<Space>,
    pub ty: Type,
    pub size: u64,
    pub align: u64,
    /// `%r<n>` declares `n` registers.
    pub numbered: Option<u64>,
    /// Declared with `[]` and no initializer, as dynamic shared memory is.
    pub is_unsized: bool,
    /// The space that a `.ptr` parameter points into.
    pub points_to: Option<Space>,
    /// Elements by their index. The others are zero.
    pub initial: Vec<(u64, Initial)>,
}

impl Lexer<'_> {
    pub fn at_declaration(&self) -> bool {
        matches!(self.token, Token::Directive(word) if word == "reg" || Space::named(word).is_some())
    }

    /// A declaration of one or more names, up to and including its `;`.
    pub fn declarations(&mut self) -> Result<Vec<Declaration>> {
        let head = self.declaration_head()?;
        self.list(';', |lexer| lexer.declarator(head.clone()))
    }

    pub fn parameter(&mut self) -> Result<Declaration> {
        let head = self.declaration_head()?;
        self.declarator(head)
    }

    fn declaration_head(&mut self) -> Result<Declaration> {
        let line = self.line;
        let (true, Token::Directive(space)) = (self.at_declaration(), self.token) else {
            return Err(self.expected("a state space such as `.param`"));
        };
        self.advance();
        let (mut ty, mut align, mut lanes, mut points_to) = (None, None, 1, None);
        while let Token::Directive(word) = self.token {
            self.advance();
            match word {
                // After `.ptr`, the alignment is that of the memory pointed to.
                "align" if points_to.is_some() => _ = self.count()?,
                "align" => align = Some(self.count()?),
                "v2" => lanes = 2,
                "v4" => lanes = 4,
                "ptr" => points_to = Some(Space::Generic),
                "texref" | "surfref" | "samplerref" if space == "param" => ty = Some(B64),
                "attribute" => {
                    self.expect('(')?;
                    self.list(')', |lexer| match lexer.advance() {
                        Token::Directive("managed") => Ok(()),
                        _ => Err(Error::unsupported(line, ".attribute")),
                    })?;
                }
                _ if points_to.is_some() && Space::named(word).is_some() => points_to = Space::named(word),
                _ => ty = Some(Type::named(word).ok_or_else(|| Error::unsupported(line, format!(".{word}")))?),
            }
        }
        let ty = ty.ok_or_else(|| self.expected("a type"))?;
        let size = u64::from(ty.bytes()) * lanes;
        let align = align.unwrap_or(size);
        if !align.is_power_of_two() || align > 1 << 20 {
            return Err(Error::malformed(line, format!("{align} is not a possible alignment")));
        }
        let (name, initial, space) = (String::new(), Vec::new(), Space::named(space));
        Ok(Declaration { name, line, space, ty, size, align, numbered: None, is_unsized: false, points_to, initial })
    }

    fn declarator(&mut self, mut declared: Declaration) -> Result<Declaration> {
        declared.name = self.name()?.into();
        if self.eat('<') {
            declared.numbered = Some(self.count()?);
            self.expect('>')?;
        }
        let element = u64::from(declared.ty.bytes());
        let mut axes = Vec::new();
        while self.eat('[') {
            let is_open = self.token == Token::Mark(']');
            declared.is_unsized |= is_open;
            axes.push(if is_open { 1 } else { self.integer()? as u64 });
            self.expect(']')?;
        }
        axes.extend((declared.size > element).then_some(declared.size / element));
        let line = declared.line;
        let too_large = || Error::malformed(line, "the variable is too large for any device");
        let grow = |size: u64, &axis| size.checked_mul(axis).filter(|&size| size <= MAX_BYTES);
        declared.size = axes.iter().rev().try_fold(element, grow).ok_or_else(too_large)?;
        if self.eat('=') {
            self.initializer(&mut declared, &axes, 0, 0)?;
            let needed = declared.initial.iter().map(|(index, _)| index.saturating_add(1)).max().unwrap_or(0);
            let needed = grow(element, &needed).ok_or_else(too_large)?;
            if std::mem::take(&mut declared.is_unsized) {
                declared.size = needed.next_multiple_of(declared.size.max(1));
            } else if needed > declared.size {
                return Err(Error::malformed(line, format!("`{}` has too many initial values", declared.name)));
            }
        }
        Ok(declared)
    }

    fn initializer(&mut self, declared: &mut Declaration, axes: &[u64], first: u64, depth: u32) -> Result<()> {
        self.check_depth(depth)?;
        if !self.eat('{') {
            let value = self.initial(declared.ty)?;
            declared.initial.push((first, value));
            return Ok(());
        }
        let inner = axes.get(1..).unwrap_or_default();
        let (mut index, row) = (first, inner.iter().rev().product::<u64>());
        self.list('}', |lexer| {
            let step = if lexer.token == Token::Mark('{') { row } else { 1 };
            lexer.initializer(declared, inner, index, depth + 1)?;
            index = index.saturating_add(step);
            Ok(())
        })?;
        Ok(())
    }

    fn initial(&mut self, ty: Type) -> Result<Initial> {
        if let Token::Name(_) = self.token {
            return self.initial_address(0);
        }
        let bits = self.constant()?.bits(ty);
        // `0xFF00(name)` picks one byte of an address.
        if !self.eat('(') {
            return Ok(Initial::Bits(bits));
        }
        let address = self.initial_address(bits.trailing_zeros() % 64)?;
        self.expect(')').map(|()| address)
    }

    fn initial_address(&mut self, shift: u32) -> Result<Initial> {
        let mut name = self.name()?;
        if name == "generic" && self.eat('(') {
            name = self.name()?;
            self.expect(')')?;
        }
        Ok(Initial::Address { name: name.into(), offset: self.displacement()?, shift })
    }

    /// The `+ 4` that may follow a name.
    pub fn displacement(&mut self) -> Result<i64> {
        if matches!(self.token, Token::Mark('+' | '-')) { self.integer() } else { Ok(0) }
    }
}
