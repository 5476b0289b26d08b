//! The body of one function: its statements, and the names that each `{ … }` scope declares.

use super::declaration::{Declaration, Literal};
use super::lexer::{Lexer, Token};
use crate::ptx::error::{Error, Result};
use std::collections::HashMap;

#[derive(Clone, Debug, PartialEq)]
pub enum Argument<'a> {
    /// A register, variable, function or label, and what is added to it.
    Name(&'a str, i64),
    /// `!p`
    Not(&'a str),
    /// `-a`, which only `vmad` takes.
    Minus(&'a str),
    Literal(Literal),
    /// `{a, b}`
    Vector(Vec<Self>),
    /// `(a, b)`
    List(Vec<Self>),
    /// `[a + 4]`, or `[texture, {x, y}]`
    Address(Vec<Self>),
    /// `d|p`
    Pair(Box<[Self; 2]>),
}

#[derive(Debug)]
pub struct Statement<'a> {
    pub line: u32,
    pub scope: usize,
    /// An index into [`Body::locations`].
    pub location: Option<u32>,
    pub guard: Option<Argument<'a>>,
    /// With its modifiers, such as `ld.global.f32`.
    pub opcode: String,
    pub arguments: Vec<Argument<'a>>,
}

/// A `.loc` directive.
#[derive(Clone, Copy, Debug)]
pub struct Location {
    /// File, line and column.
    pub place: [u64; 3],
    /// An earlier location.
    pub inlined_at: Option<u32>,
}

#[derive(Clone, Debug)]
pub enum Named<'a> {
    /// An index into [`Body::declarations`].
    Declared(usize),
    /// The statement that follows a label.
    Label(usize),
    BranchTargets(Vec<&'a str>),
}

#[derive(Debug, Default)]
pub struct Body<'a> {
    pub statements: Vec<Statement<'a>>,
    pub declarations: Vec<Declaration>,
    pub locations: Vec<Location>,
    scopes: Vec<Scope<'a>>,
    latest_at: HashMap<[u64; 3], u32>,
}

#[derive(Debug, Default)]
struct Scope<'a> {
    parent: Option<usize>,
    names: HashMap<String, Named<'a>>,
    /// The prefixes of numbered registers.
    families: HashMap<String, usize>,
}

impl<'a> Body<'a> {
    /// Reads from just after a function's `{`. The parameters become its first declarations.
    pub fn parse(text: &'a str, (offset, line): (usize, u32), parameters: Vec<Declaration>) -> Result<Self> {
        let mut lexer = Lexer::new(text, offset, line);
        let mut body = Self { scopes: vec![Scope::default()], ..Self::default() };
        body.declare(0, parameters);
        let (mut open, mut location) = (vec![0], None);
        while let Some(&scope) = open.last() {
            match lexer.token {
                Token::Mark('{') => {
                    lexer.check_depth(open.len() as u32)?;
                    lexer.advance();
                    open.push(body.scopes.len());
                    body.scopes.push(Scope { parent: Some(scope), ..Scope::default() });
                }
                Token::Mark('}') => _ = (lexer.advance(), open.pop()),
                Token::Mark(';') => _ = lexer.advance(),
                Token::Directive("loc") => location = Some(body.location(&mut lexer)?),
                Token::Directive("pragma") => lexer.skip_statement()?,
                _ if lexer.at_declaration() => body.declare(scope, lexer.declarations()?),
                _ => body.statement(&mut lexer, scope, location)?,
            }
        }
        Ok(body)
    }

    /// What `name` stands for in a scope, and its number if it is one of a family of registers.
    pub fn find(&self, scope: usize, name: &str) -> Option<(Named<'a>, u64)> {
        let stem = name.trim_end_matches(|it: char| it.is_ascii_digit()).len();
        std::iter::successors(self.scopes.get(scope), |it| self.scopes.get(it.parent?)).find_map(|scope| {
            let in_family = |split: usize| {
                let (&family, number) = (scope.families.get(&name[..split])?, name[split..].parse().ok()?);
                (Some(number) < self.declarations[family].numbered).then_some((Named::Declared(family), number))
            };
            (stem..name.len()).find_map(in_family).or_else(|| Some((scope.names.get(name)?.clone(), 0)))
        })
    }

    fn declare(&mut self, scope: usize, declarations: Vec<Declaration>) {
        for declared in declarations {
            let (scope, name, index) = (&mut self.scopes[scope], declared.name.clone(), self.declarations.len());
            if declared.numbered.is_some() {
                scope.families.insert(name, index);
            } else {
                scope.names.insert(name, Named::Declared(index));
            }
            self.declarations.push(declared);
        }
    }

    fn location(&mut self, lexer: &mut Lexer) -> Result<u32> {
        lexer.advance();
        let place = [lexer.count()?, lexer.count()?, lexer.count()?];
        let mut inlined_at = None;
        while lexer.eat(',') {
            if lexer.name()? == "inlined_at" {
                let caller = [lexer.count()?, lexer.count()?, lexer.count()?];
                inlined_at = self.latest_at.get(&caller).copied().or_else(|| Some(self.add_location(caller, None)));
            } else {
                lexer.advance();
                lexer.displacement()?;
            }
        }
        Ok(self.add_location(place, inlined_at))
    }

    fn add_location(&mut self, place: [u64; 3], inlined_at: Option<u32>) -> u32 {
        let index = self.locations.len() as u32;
        self.locations.push(Location { place, inlined_at });
        self.latest_at.insert(place, index);
        index
    }

    fn statement(&mut self, lexer: &mut Lexer<'a>, scope: usize, location: Option<u32>) -> Result<()> {
        let line = lexer.line;
        let guard = if lexer.eat('@') { Some(lexer.predicate()?) } else { None };
        let mut opcode = lexer.name().map_err(|_| lexer.expected("an instruction"))?.to_owned();
        if guard.is_none() && lexer.eat(':') {
            return self.label(lexer, scope, opcode);
        }
        while let Token::Directive(modifier) = lexer.token {
            opcode = format!("{opcode}.{modifier}");
            lexer.advance();
        }
        let is_call = opcode.starts_with("call");
        let arguments = lexer.list(';', |lexer| {
            if is_call && lexer.eat('(') { lexer.arguments(')', 0).map(Argument::List) } else { lexer.argument(0) }
        })?;
        self.statements.push(Statement { line, scope, location, guard, opcode, arguments });
        Ok(())
    }

    fn label(&mut self, lexer: &mut Lexer<'a>, scope: usize, name: String) -> Result<()> {
        let named = match lexer.token {
            Token::Directive("callprototype" | "calltargets") => return lexer.skip_statement(),
            Token::Directive("branchtargets") => {
                lexer.advance();
                Named::BranchTargets(lexer.list(';', Lexer::name)?)
            }
            _ => Named::Label(self.statements.len()),
        };
        match self.scopes[scope].names.insert(name.clone(), named) {
            Some(_) => Err(Error::malformed(lexer.line, format!("`{name}` is defined twice"))),
            None => Ok(()),
        }
    }
}

impl<'a> Lexer<'a> {
    fn predicate(&mut self) -> Result<Argument<'a>> {
        Ok(if self.eat('!') { Argument::Not(self.name()?) } else { Argument::Name(self.name()?, 0) })
    }

    fn arguments(&mut self, close: char, depth: u32) -> Result<Vec<Argument<'a>>> {
        self.check_depth(depth)?;
        self.list(close, |lexer| lexer.argument(depth + 1))
    }

    fn argument(&mut self, depth: u32) -> Result<Argument<'a>> {
        let mut ahead = self.clone();
        let first = match (ahead.advance(), ahead.token) {
            (Token::Mark(open @ ('{' | '[')), _) => {
                *self = ahead;
                match open {
                    '{' => Argument::Vector(self.arguments('}', depth)?),
                    _ => Argument::Address(self.arguments(']', depth)?),
                }
            }
            (Token::Mark('!'), Token::Name(_)) => self.predicate()?,
            (Token::Mark('-'), Token::Name(_)) => {
                self.advance();
                Argument::Minus(self.name()?)
            }
            (Token::Name(name), _) if name != "WARP_SZ" => {
                *self = ahead;
                Argument::Name(name, self.displacement()?)
            }
            _ => Argument::Literal(self.constant()?),
        };
        Ok(if self.eat('|') { Argument::Pair(Box::new([first, self.predicate()?])) } else { first })
    }
}
