//! The expression language: parsed once into a typed tree, then evaluated over columns of elements.
//!
//! It knows arrays only by number. [`Scope`] gives names their meaning, and [`Arrays`] supplies the values.

mod bounds;
mod eval;
mod functions;
mod lex;
mod ops;
mod parse;
mod reduce;
#[cfg(test)]
mod tests;
mod tree;

use crate::data::{Kind, Positions};
use crate::problem::{Problem, Span};
use tree::Node;

/// What a name in an expression stands for.
pub enum Name<'a> {
    /// A word, and how it is read.
    Number(u64, Kind),
    /// A parameter's text, which is read as an expression where the name stands.
    Text(&'a str),
    Array {
        id: usize,
        kind: Kind,
        shape: &'a [usize],
    },
}

/// The user's names.
pub trait Scope {
    fn lookup(&self, name: &str) -> Option<Name<'_>>;
    /// Every name, for "did you mean".
    fn names(&self) -> Vec<&str>;
}

/// An array before the first launch, or after the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ArrayRef {
    pub id: usize,
    pub after: bool,
}

/// The values of the arrays that expressions read.
pub trait Arrays {
    /// Writes the words at `positions`, which lie within the array.
    fn load(&self, array: ArrayRef, positions: Positions, out: &mut [u64]) -> Result<(), Problem>;

    /// A number that changes whenever any value may have.
    fn epoch(&self) -> u64 {
        0
    }

    /// Is called before reductions run, with the number of terms in each. An error says which limit they would pass.
    fn spend(&self, _terms: &mut dyn Iterator<Item = u64>) -> Result<(), String> {
        Ok(())
    }
}

/// What an expression's values are needed as.
#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Real,
    /// A fraction is an error.
    Integer,
    /// 1 or 0.
    Truth,
}

/// One place where an expression reads an array.
pub struct Read {
    pub array: ArrayRef,
    /// It is not plainly `x[i]`, so it may read an element many times or out of order.
    pub scattered: bool,
}

/// An expression with a value at each scalar of a shape.
pub struct Program {
    root: Node,
    shape: Vec<usize>,
    /// The variables that it reads, one bit each for the flat index and the axes.
    indices: u64,
    pub text: String,
    pub span: Span,
    pub reads: Vec<Read>,
    /// It has a `sum` or the like, so each value may cost any amount of work.
    pub reduces: bool,
}

impl Program {
    pub fn compile(text: &str, span: &Span, scope: &dyn Scope, shape: &[usize], to: Target) -> Result<Self, Problem> {
        let mut parser = parse::Parser::new(scope, Some(shape));
        let root = parser.whole(text).map_err(|message| Problem::new(span, message))?.convert(to);
        let indices = root.free_variables().iter().fold(0, |set, slot| set | 1 << slot);
        let (text, span) = (text.to_owned(), span.clone());
        Ok(Self { root, shape: shape.to_vec(), indices, text, span, reads: parser.reads, reduces: parser.reduces })
    }

    /// The same real at every element of any shape.
    pub fn of_real(value: f64, span: Span) -> Self {
        let (root, text) = (Node::Constant(value.to_bits()), value.to_string());
        Self { root, shape: Vec::new(), indices: 0, text, span, reads: Vec::new(), reduces: false }
    }

    pub fn reads_results(&self) -> bool {
        self.root.taint().0
    }

    /// Whether a kernel's results can decide if it has an error, as they do when one serves as an index.
    pub fn is_steered_by_results(&self) -> bool {
        self.root.taint().1
    }

    /// Its word, if that is the same everywhere and known without data.
    pub fn constant(&self) -> Option<u64> {
        self.root.constant()
    }
}

/// Why an expression that reads no element has no value.
#[derive(Debug)]
pub enum ConstantError {
    /// It cannot be read as arithmetic on known names, so it may be meant as text.
    Unreadable(String),
    Wrong(String),
}

impl ConstantError {
    pub fn message(self) -> String {
        let (Self::Unreadable(message) | Self::Wrong(message)) = self;
        message
    }
}

/// The value of an expression that reads no element. In a `size`, `^` is refused.
pub fn constant(text: &str, scope: &dyn Scope, size: bool) -> Result<(u64, Kind), ConstantError> {
    let mut parser = parse::Parser::new(scope, None);
    let typed = parser.whole(text).map_err(ConstantError::Unreadable)?;
    if size && parser.has_caret {
        return Err(ConstantError::Wrong(parse::CARET.into()));
    }
    let word = eval::once(&typed.node).map_err(ConstantError::Wrong)?;
    Ok((word, typed.kind))
}
