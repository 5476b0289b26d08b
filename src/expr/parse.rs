//! Reads an expression into the typed tree, with C's precedence, and resolves its names.

use super::lex::{Lexer, Token};
use super::tree::{Binary, FLAT_INDEX, Load, Node, Reduce, Step, Typed, Unary};
use super::{ArrayRef, Name, Read, Scope, functions};
use crate::data::{Kind, Number, column, shape};
use crate::problem::{counted, unknown};

const MAX_DEPTH: usize = 256;
/// Parameters that name each other twice over would otherwise grow without bound.
const MAX_EXPANSIONS: usize = 100_000;

pub const CARET: &str = "`^` is exclusive or, so `2^10` is 8; write `1 << 10` or `pow(2, 10)` in a parameter or size";

/// Binary operators, from the loosest to the tightest.
const LEVELS: [&[&str]; 10] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", "<=", ">", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "//", "%"],
];
/// The levels of `==` and `<`.
const COMPARISONS: [usize; 2] = [5, 6];

type Parsed = Result<Typed, String>;

pub struct Parser<'a> {
    scope: &'a dyn Scope,
    /// Absent where there is no element, and so no `i`.
    shape: Option<&'a [usize]>,
    bound: Vec<String>,
    expanding: Vec<String>,
    expansions: usize,
    depth: usize,
    pub reads: Vec<Read>,
    pub reduces: bool,
    pub has_caret: bool,
}

impl<'a> Parser<'a> {
    pub fn new(scope: &'a dyn Scope, shape: Option<&'a [usize]>) -> Self {
        let (bound, expanding, reads) = Default::default();
        Self { scope, shape, bound, expanding, expansions: 0, depth: 0, reads, reduces: false, has_caret: false }
    }

    pub fn whole(&mut self, text: &str) -> Parsed {
        let mut lexer = Lexer::new(text)?;
        let typed = self.conditional(&mut lexer)?;
        if lexer.token == Token::End { Ok(typed) } else { Err(lexer.expected("an operator")) }
    }

    fn nested(&mut self, parse: impl FnOnce(&mut Self) -> Parsed) -> Parsed {
        if self.depth == MAX_DEPTH {
            return Err(format!("the expression is nested deeper than the limit of {MAX_DEPTH}"));
        }
        self.depth += 1;
        let typed = parse(self);
        self.depth -= 1;
        typed
    }

    fn inner(&mut self, lexer: &mut Lexer) -> Parsed {
        self.nested(|parser| parser.conditional(lexer))
    }

    fn conditional(&mut self, lexer: &mut Lexer) -> Parsed {
        let condition = self.binary(lexer, 0)?;
        if !lexer.eat("?")? {
            return Ok(condition);
        }
        let then = self.inner(lexer)?;
        lexer.expect(":")?;
        Ok(condition.select(then, self.inner(lexer)?))
    }

    fn binary(&mut self, lexer: &mut Lexer, loosest: usize) -> Parsed {
        let (mut left, mut last_level) = (self.unary(lexer)?, None);
        while let Token::Symbol(symbol) = lexer.token
            && let Some(level) = (loosest..LEVELS.len()).find(|&level| LEVELS[level].contains(&symbol))
        {
            if last_level.replace(level) == Some(level) && COMPARISONS.contains(&level) {
                return Err("comparisons do not chain; write `a < b && b < c`".into());
            }
            lexer.advance()?;
            self.has_caret |= symbol == "^";
            let right = self.binary(lexer, level + 1)?;
            let is_power = || {
                left.kind.max(right.kind) == Kind::Real
                    || is_power_in_comparison(&left, &right)
                    || is_power_in_comparison(&right, &left)
            };
            if symbol == "^" && is_power() {
                return Err("`^` is exclusive or, and takes integers; write `pow(a, b)` for a power".into());
            }
            left = apply(symbol, left, right);
        }
        Ok(left)
    }

    fn unary(&mut self, lexer: &mut Lexer) -> Parsed {
        if matches!(lexer.token, Token::End | Token::Symbol(")" | "]" | "," | ":")) {
            return Err(lexer.expected("a value"));
        }
        match lexer.advance()? {
            Token::Number(number) => Ok(Typed::number(number)),
            Token::Name(name) if lexer.eat("(")? => self.call(lexer, name),
            Token::Name(name) if lexer.eat("[")? => self.element(lexer, name),
            Token::Name(name) => self.variable(name),
            Token::Symbol("(") => self.inner(lexer).and_then(|typed| lexer.expect(")").map(|()| typed)),
            Token::Symbol(sign @ ("-" | "+" | "!" | "~")) => {
                Ok(functions::prefix(sign, self.nested(|parser| parser.unary(lexer))?))
            }
            Token::Symbol(symbol) => Err(format!("expected a value, found `{symbol}`")),
            Token::End => unreachable!("ruled out above"),
        }
    }

    fn list(&mut self, lexer: &mut Lexer, end: &'static str) -> Result<Vec<Typed>, String> {
        let mut items = vec![self.inner(lexer)?];
        while lexer.eat(",")? {
            items.push(self.inner(lexer)?);
        }
        lexer.expect(end).map(|()| items)
    }

    fn first_bound_slot(&self) -> usize {
        1 + self.shape.map_or(0, <[usize]>::len)
    }

    fn variable(&mut self, name: &str) -> Parsed {
        let slot = |slot| Ok(Typed { node: Node::Variable(slot), kind: Kind::Int });
        if let Some(depth) = self.bound.iter().rposition(|bound| bound == name) {
            return slot(self.first_bound_slot() + depth);
        }
        let axis = name.strip_prefix('i').and_then(|digits| digits.parse::<usize>().ok());
        match (self.scope.lookup(name), self.shape, axis) {
            (Some(Name::Number(word, kind)), ..) => Ok(Typed { node: Node::Constant(word), kind }),
            (Some(Name::Text(text)), ..) => self.expand(name, text),
            (Some(Name::Array { .. }), ..) => Err(format!("`{name}` is an array; write `{name}[i]` for an element")),
            (None, Some(_), _) if name == "i" => slot(FLAT_INDEX),
            (None, Some(shape), Some(axis)) if axis < shape.len() => slot(1 + axis),
            (None, Some(shape), Some(_)) => Err(format!("there is no `{name}` in the shape {shape:?}")),
            (None, None, _) if name == "i" || axis.is_some() => {
                Err(format!("there is no element here, so no `{name}`"))
            }
            _ => functions::constant(name).map(Typed::number).ok_or_else(|| {
                let known = self.scope.names().into_iter().chain(self.bound.iter().map(String::as_str));
                unknown("name", name, known)
            }),
        }
    }

    fn expand(&mut self, name: &str, text: &str) -> Parsed {
        self.expansions += 1;
        if self.expanding.iter().any(|outer| outer == name) {
            return Err(format!("the parameter `{name}` is defined by itself"));
        } else if self.expansions > MAX_EXPANSIONS {
            return Err(format!("parameters expand past the limit of {MAX_EXPANSIONS} uses in one expression"));
        }
        self.expanding.push(name.to_owned());
        let had_caret = std::mem::take(&mut self.has_caret);
        let mut typed = self.nested(|parser| parser.whole(text));
        if std::mem::replace(&mut self.has_caret, had_caret) {
            typed = typed.and(Err(CARET.into()));
        }
        self.expanding.pop();
        let outermost = self.expanding.is_empty();
        typed.map_err(|message| if outermost { format!("in the parameter `{name}`: {message}") } else { message })
    }

    fn array(&self, name: &str) -> Result<(ArrayRef, Kind, &'a [usize]), String> {
        let (plain, after) = name.strip_prefix("after.").map_or((name, false), |plain| (plain, true));
        match self.scope.lookup(plain) {
            _ if self.bound.iter().any(|bound| bound == name) => Err(format!("`{name}` is a number, not an array")),
            Some(Name::Array { id, kind, shape }) => Ok((ArrayRef { id, after }, kind, shape)),
            Some(_) => Err(format!("`{plain}` is a parameter, not an array")),
            None => Err(unknown("array", plain, self.scope.names())),
        }
    }

    fn element(&mut self, lexer: &mut Lexer, name: &str) -> Parsed {
        let (array, kind, axes) = self.array(name)?;
        if self.shape.is_none() {
            return Err(format!("the elements of `{name}` cannot be read in a parameter, size or argument"));
        }
        let indices: Vec<Node> = self.list(lexer, "]")?.into_iter().map(|index| index.integer().node).collect();
        if lexer.token == Token::Symbol("[") {
            return Err(format!("write `{name}[a, b]` for several indices"));
        }
        let flat = [shape::count(axes)];
        let axes = if indices.len() == 1 { &flat } else { axes };
        if indices.len() != axes.len() {
            let given = counted(indices.len(), "index value");
            return Err(format!(
                "`{name}` has the shape {axes:?}, so it takes one per axis or a flat one, not {given}"
            ));
        }
        self.reads.push(Read { array, scattered: !matches!(indices[..], [Node::Variable(FLAT_INDEX)]) });
        let load = Load { array, name: name.to_owned(), indices: indices.into_iter().zip(axes.to_vec()).collect() };
        Ok(Typed { node: Node::Load(Box::new(load)), kind })
    }

    fn call(&mut self, lexer: &mut Lexer, name: &str) -> Parsed {
        if self.bound.iter().any(|bound| bound == name) || self.scope.lookup(name).is_some() {
            return Err(format!("`{name}` is one of this case's names, which hides any function called so"));
        }
        match name {
            "sum" => self.reduction(lexer, name, Binary::Add),
            "max_of" => self.reduction(lexer, name, Binary::Max),
            "min_of" => self.reduction(lexer, name, Binary::Min),
            "len" => {
                let Token::Name(array) = lexer.advance()? else { return Err("`len` takes an array's name".into()) };
                lexer.expect(")")?;
                Ok(Typed::number(Number::Int(shape::count(self.array(array)?.2) as i128)))
            }
            _ => functions::call(name, self.list(lexer, ")")?),
        }
    }

    fn reduction(&mut self, lexer: &mut Lexer, name: &str, op: Binary) -> Parsed {
        let (Token::Name(bound), true) = (lexer.advance()?, lexer.eat(",")?) else {
            return Err(format!("write `{name}(k, n, e)` to go over `e` with `k` from 0 to `n - 1`"));
        };
        let count = self.inner(lexer)?.integer().node;
        lexer.expect(",")?;
        let variable = self.first_bound_slot() + self.bound.len();
        self.bound.push(bound.to_owned());
        let Typed { node: body, kind } = keeping_nan(op, self.inner(lexer)?);
        self.bound.pop();
        lexer.expect(")")?;
        self.reduces = true;
        let free = [&count, &body].into_iter().flat_map(Node::free_variables).filter(|&slot| slot < variable).collect();
        let reduce = Reduce { op, kind, variable, count, body, free, known: Default::default() };
        Ok(Typed { node: Node::Reduce(Box::new(reduce)), kind })
    }
}

/// A NaN among a kernel's results becomes the extreme that is looked for, lest it pass as no error at all.
fn keeping_nan(op: Binary, term: Typed) -> Typed {
    fn nan_to(words: &mut [u64], extreme: f64) {
        column::map(words, move |word| if f64::from_bits(word).is_nan() { extreme.to_bits() } else { word });
    }
    match (op, term.kind, term.node.taint().0) {
        (Binary::Max, Kind::Real, true) => term.unary(Unary::Map(|words| nan_to(words, f64::INFINITY)), Kind::Real),
        (Binary::Min, Kind::Real, true) => term.unary(Unary::Map(|words| nan_to(words, -f64::INFINITY)), Kind::Real),
        _ => term,
    }
}

/// Whether `^` joins a comparison to a number, as it does in `error < 10^-5`.
fn is_power_in_comparison(one: &Typed, other: &Typed) -> bool {
    use Binary::*;
    let Node::Chain(_, steps) = &one.node else { return false };
    matches!(steps.last(), Some(Step::Binary(Less | LessOrEqual | Greater | GreaterOrEqual | Equal | NotEqual, ..)))
        && other.node.constant().is_some_and(|word| word > 1)
}

fn apply(symbol: &str, left: Typed, right: Typed) -> Typed {
    let op = match symbol {
        "||" => return left.logical(Step::Or, right),
        "&&" => return left.logical(Step::And, right),
        "/" => return left.real().binary(Binary::Divide, right),
        "//" => return functions::truncate(left.binary(Binary::Divide, right)),
        "|" => Binary::BitOr,
        "^" => Binary::BitXor,
        "&" => Binary::BitAnd,
        "==" => Binary::Equal,
        "!=" => Binary::NotEqual,
        "<" => Binary::Less,
        "<=" => Binary::LessOrEqual,
        ">" => Binary::Greater,
        ">=" => Binary::GreaterOrEqual,
        "<<" => Binary::ShiftLeft,
        ">>" => Binary::ShiftRight,
        "+" => Binary::Add,
        "-" => Binary::Subtract,
        "*" => Binary::Multiply,
        _ => Binary::Remainder,
    };
    left.binary(op, right)
}
