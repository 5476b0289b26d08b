//! The top level of a module: its variables, source files and the heads of its functions. Bodies are only located.

use super::declaration::Declaration;
use super::lexer::{Lexer, Token};
use crate::ptx::error::{Error, Result};
use std::collections::HashMap;
use std::sync::Arc;

#[derive(Debug, Default)]
pub struct Head {
    pub name: String,
    pub line: u32,
    pub is_entry: bool,
    pub results: Vec<Declaration>,
    pub parameters: Vec<Declaration>,
    /// Directives such as `.maxntid`, with their numbers.
    pub tuning: Vec<(String, Vec<u64>)>,
    /// The offset and line just after the body's `{`.
    pub body: Option<(usize, u32)>,
}

#[derive(Clone, Copy, Debug)]
pub enum Symbol {
    Variable(usize),
    Function(usize),
}

#[derive(Debug, Default)]
pub struct Outline {
    pub text: String,
    pub target: String,
    /// It was compiled from OpenCL C, and may call that language's built-in functions.
    pub is_opencl: bool,
    pub variables: Vec<Declaration>,
    pub functions: Vec<Head>,
    pub symbols: HashMap<String, Symbol>,
    pub files: HashMap<u64, Arc<str>>,
}

impl Outline {
    pub fn parse(text: &str) -> Result<Self> {
        let mut outline = Self { text: text.into(), ..Self::default() };
        let mut lexer = Lexer::new(text, 0, 1);
        if lexer.token != Token::Directive("version") {
            return Err(lexer.expected("`.version`, with which PTX starts"));
        }
        while lexer.token != Token::End {
            outline.item(&mut lexer)?;
        }
        Ok(outline)
    }

    fn item(&mut self, lexer: &mut Lexer) -> Result<()> {
        if lexer.at_declaration() {
            return self.declare_variables(lexer);
        }
        let (line, Token::Directive(word)) = (lexer.line, lexer.token) else {
            return Err(lexer.expected("a directive"));
        };
        lexer.advance();
        match word {
            "version" => _ = lexer.constant()?,
            "target" => {
                self.target = lexer.name()?.into();
                while lexer.eat(',') {
                    self.is_opencl |= lexer.name()? == "texmode_independent";
                }
            }
            "address_size" if lexer.count()? == 64 => {}
            "address_size" => return Err(Error::unsupported(line, ".address_size 32")),
            "visible" | "extern" | "weak" | "common" => {}
            "file" => self.file(lexer)?,
            "pragma" => lexer.skip_statement()?,
            "section" => {
                lexer.advance();
                lexer.skip_braces()?;
            }
            "alias" => {
                let alias = lexer.name()?;
                lexer.expect(',')?;
                let target = self.symbols.get(lexer.name()?).copied();
                self.symbols.insert(alias.into(), target.ok_or_else(|| Error::malformed(line, "unknown aliasee"))?);
                lexer.expect(';')?;
            }
            "entry" | "func" => self.declare_function(lexer.head(word == "entry")?)?,
            _ => return Err(Error::malformed(line, format!("unknown directive `.{word}`"))),
        }
        Ok(())
    }

    fn declare_variables(&mut self, lexer: &mut Lexer) -> Result<()> {
        let declared = match lexer.declarations() {
            // A texture reference, say, harms only the kernels that name it.
            Err(Error::Unsupported { .. }) => return lexer.skip_statement(),
            other => other?,
        };
        for variable in declared {
            if let Some(&Symbol::Variable(earlier)) = self.symbols.get(&variable.name) {
                self.variables[earlier] = variable;
            } else {
                self.symbols.insert(variable.name.clone(), Symbol::Variable(self.variables.len()));
                self.variables.push(variable);
            }
        }
        Ok(())
    }

    fn declare_function(&mut self, head: Head) -> Result<()> {
        match self.symbols.get(&head.name) {
            Some(Symbol::Function(_)) if head.body.is_none() => {}
            Some(&Symbol::Function(earlier)) if self.functions[earlier].body.is_none() => {
                self.functions[earlier] = head
            }
            Some(_) => return Err(Error::malformed(head.line, format!("`{}` is defined twice", head.name))),
            None => {
                self.symbols.insert(head.name.clone(), Symbol::Function(self.functions.len()));
                self.functions.push(head);
            }
        }
        Ok(())
    }

    /// NVIDIA's compilers give a path, a time and a size, and clang gives a folder and a name.
    fn file(&mut self, lexer: &mut Lexer) -> Result<()> {
        let index = lexer.count()?;
        let mut path = std::path::PathBuf::new();
        while let Token::Text(part) = lexer.token {
            path.push(part);
            lexer.advance();
        }
        while lexer.eat(',') {
            lexer.count()?;
        }
        self.files.insert(index, path.to_string_lossy().into());
        Ok(())
    }
}

impl Lexer<'_> {
    fn parameters(&mut self) -> Result<Vec<Declaration>> {
        if self.eat('(') { self.list(')', Self::parameter) } else { Ok(Vec::new()) }
    }

    fn head(&mut self, is_entry: bool) -> Result<Head> {
        let (line, results) = (self.line, self.parameters()?);
        let (name, parameters) = (self.name()?.into(), self.parameters()?);
        let mut head = Head { name, line, is_entry, results, parameters, ..Head::default() };
        while let Token::Directive(word) = self.token {
            self.advance();
            if word == "pragma" {
                self.skip_statement()?;
            }
            let mut numbers = Vec::new();
            while matches!(self.token, Token::Number(_)) || self.eat(',') {
                numbers.push(self.count()?);
            }
            head.tuning.push((word.into(), numbers));
        }
        if self.token == Token::Mark('{') {
            head.body = Some((self.offset(), self.line));
            self.skip_braces()?;
        } else {
            self.expect(';')?;
        }
        Ok(head)
    }
}
