//! The file that an `#include` names through a macro.
//!
//! Which `#define` lines count depends on the device. So all are taken, and a name is trusted only if it is the same
//! whether the first or the last definition of each macro wins.

#![allow(dead_code, reason = "the binary uses the rest of the preprocessor")]

#[path = "../../../declaration/condition.rs"]
mod condition;
#[path = "../../../declaration/lexer.rs"]
mod lexer;
#[path = "../../../declaration/preprocessor.rs"]
mod preprocessor;

use crate::options::{self, CompilerOption};
use crate::sync::set;
use lexer::{TIGHT_PARENTHESIS, text_at};

/// Chooses the preprocessor's built-in macros.
#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    OpenClC,
    CudaCpp,
}

pub struct Definition {
    pub name: String,
    line: String,
}

pub fn defined_in(text: &[u8]) -> Vec<Definition> {
    let lines = lexer::lines(&String::from_utf8_lossy(text)).into_iter();
    let definitions = lines.filter(|line| text_at(line, 0) == "#" && text_at(line, 1) == "define");
    let spell = |line: &[_]| line.join(" ").replace(&format!(" {TIGHT_PARENTHESIS}"), "(") + "\n";
    definitions.map(|line| Definition { name: text_at(&line, 2).to_owned(), line: spell(&line) }).collect()
}

pub fn defined_by(options: &str) -> Vec<Definition> {
    let define = |option| {
        let CompilerOption::Other(word) = option else { return None };
        let definition = word.strip_prefix("-D")?;
        let (name, value) = definition.split_once('=').unwrap_or((definition, "1"));
        Some(defined_in(format!("#define {name} {value}").as_bytes()))
    };
    options::read(&options::words(options)).into_iter().filter_map(define).flatten().collect()
}

/// The definitions in both orders.
pub struct Macros([String; 2]);

impl Macros {
    pub fn new(definitions: &[Definition]) -> Self {
        let mut seen = set();
        let lines: Vec<_> = definitions.iter().map(|it| it.line.as_str()).filter(|&line| seen.insert(line)).collect();
        Self([lines.concat(), lines.into_iter().rev().collect()])
    }

    /// What `operand` expands to, if that is a name in quotes or brackets beyond doubt.
    pub fn file_name(&self, operand: &str) -> Option<String> {
        let expand =
            |lines| preprocessor::run(&format!("{lines}{operand}"), Language::OpenClC, &[], &|_| None).concat();
        let [name, other] = self.0.each_ref().map(expand);
        let inner = |open, close| name.strip_prefix(open)?.strip_suffix(close);
        let is_plain = inner('"', '"').or(inner('<', '>')).is_some_and(|inner| !inner.contains(['"', '\\']));
        (is_plain && name == other).then_some(name)
    }
}
