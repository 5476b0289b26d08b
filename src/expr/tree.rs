//! The typed tree. Constructors insert conversions and fold constants.

use super::{ArrayRef, Target, eval};
use crate::data::{Kind, Number, Scalar};
use std::collections::HashMap;
use std::sync::Mutex;

/// The variable that holds `i`. The axes follow it, and then the variables that reductions bind.
pub const FLAT_INDEX: usize = 0;

pub enum Node {
    Constant(u64),
    Variable(usize),
    /// A first value and what is done to it. A long sum stays flat, so it needs no deep stack.
    Chain(Box<Node>, Vec<Step>),
    Select(Box<[Node; 3]>),
    Load(Box<Load>),
    Reduce(Box<Reduce>),
}

pub enum Step {
    Unary(Unary),
    /// Both operands are of the given kind.
    Binary(Binary, Kind, Node),
    /// Evaluates the node only where the value so far is true.
    And(Node),
    Or(Node),
    /// Multiplies by the first and adds the second, with one rounding.
    MultiplyAdd(Box<[Node; 2]>),
}

#[derive(Clone, Copy)]
pub enum Unary {
    /// Any operation that cannot fail.
    Map(fn(&mut [u64])),
    ToReal(Kind),
    /// From a real, which must be whole unless it is to be truncated.
    ToInteger {
        truncate: bool,
    },
    Truth(Kind),
    Round(Scalar),
}

#[derive(Clone, Copy)]
pub enum Binary {
    Add,
    Subtract,
    Multiply,
    /// Real division on reals, C's on integers.
    Divide,
    CeilDivide,
    RoundUp,
    Remainder,
    ShiftLeft,
    ShiftRight,
    BitAnd,
    BitOr,
    BitXor,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Equal,
    NotEqual,
    Min,
    Max,
    Power,
    Function(fn(f64, f64) -> f64),
}

impl Binary {
    /// Whether, on integers, some right operands are errors.
    fn can_fail(self) -> bool {
        use Binary::*;
        matches!(self, Divide | CeilDivide | RoundUp | Remainder | ShiftLeft | ShiftRight)
    }
}

pub struct Load {
    pub array: ArrayRef,
    pub name: String,
    /// Each index with the length of its axis.
    pub indices: Vec<(Node, usize)>,
}

pub struct Reduce {
    pub op: Binary,
    pub kind: Kind,
    pub variable: usize,
    pub count: Node,
    pub body: Node,
    /// The outer variables that it reads.
    pub free: Vec<usize>,
    /// Recent results by the arrays' epoch and the values of `free`, so that a long row is not reduced for each block.
    pub known: Mutex<HashMap<Vec<u64>, u64>>,
}

impl Node {
    pub fn constant(&self) -> Option<u64> {
        if let Self::Constant(word) = self { Some(*word) } else { None }
    }

    pub fn free_variables(&self) -> Vec<usize> {
        let mut free: Vec<usize> = match self {
            Self::Constant(_) => Vec::new(),
            Self::Variable(slot) => vec![*slot],
            Self::Chain(first, steps) => {
                steps.iter().flat_map(Step::operands).chain([&**first]).flat_map(Self::free_variables).collect()
            }
            Self::Select(parts) => parts.iter().flat_map(Self::free_variables).collect(),
            Self::Load(load) => load.indices.iter().flat_map(|(index, _)| index.free_variables()).collect(),
            Self::Reduce(reduce) => reduce.free.clone(),
        };
        free.sort_unstable();
        free.dedup();
        free
    }

    /// Whether its value depends on a kernel's results, and whether its having an error could.
    pub fn taint(&self) -> (bool, bool) {
        let of_all = |nodes: &mut dyn Iterator<Item = &Self>| {
            nodes.map(Self::taint).fold((false, false), |a, b| (a.0 | b.0, a.1 | b.1))
        };
        match self {
            Self::Constant(_) | Self::Variable(_) => (false, false),
            Self::Chain(first, steps) => steps.iter().fold(first.taint(), |(value, error), step| {
                let (operand, inner) = of_all(&mut step.operands().iter());
                let steers = match step {
                    Step::And(_) | Step::Or(_) | Step::Unary(Unary::ToInteger { .. }) => value,
                    Step::Binary(op, kind, _) => operand && *kind != Kind::Real && op.can_fail(),
                    _ => false,
                };
                (value | operand, error | inner | steers)
            }),
            Self::Select(parts) => {
                let ((condition, _), (value, error)) = (parts[0].taint(), of_all(&mut parts[1..].iter()));
                (condition | value, condition | error)
            }
            Self::Load(load) => {
                let (index, _) = of_all(&mut load.indices.iter().map(|(index, _)| index));
                (index | load.array.after, index)
            }
            Self::Reduce(reduce) => {
                let ((count, _), (body, error)) = (reduce.count.taint(), reduce.body.taint());
                (count | body, count | error)
            }
        }
    }

    fn then(self, step: Step) -> Self {
        match self {
            Self::Chain(first, mut steps) => {
                steps.push(step);
                Self::Chain(first, steps)
            }
            first => {
                let constant = step.operands().iter().chain([&first]).all(|node| node.constant().is_some());
                let chain = Self::Chain(Box::new(first), vec![step]);
                // An error is kept for later, since this may be a branch that is never taken.
                constant.then(|| eval::once(&chain).ok()).flatten().map_or(chain, Self::Constant)
            }
        }
    }
}

impl Step {
    pub fn operands(&self) -> &[Node] {
        match self {
            Self::Unary(_) => &[],
            Self::Binary(_, _, node) | Self::And(node) | Self::Or(node) => std::slice::from_ref(node),
            Self::MultiplyAdd(nodes) => &nodes[..],
        }
    }
}

/// A node with the kind of its values.
pub struct Typed {
    pub node: Node,
    pub kind: Kind,
}

impl Typed {
    pub fn number(number: Number) -> Self {
        let (word, kind) = number.to_word();
        Self { node: Node::Constant(word), kind }
    }

    pub fn unary(self, op: Unary, kind: Kind) -> Self {
        Self { node: self.node.then(Step::Unary(op)), kind }
    }

    pub fn then(self, step: Step) -> Self {
        Self { node: self.node.then(step), ..self }
    }

    pub fn real(self) -> Self {
        match self.kind {
            Kind::Real => self,
            kind => self.unary(Unary::ToReal(kind), Kind::Real),
        }
    }

    pub fn integer(self) -> Self {
        match self.kind {
            Kind::Real => self.unary(Unary::ToInteger { truncate: false }, Kind::Int),
            _ => self,
        }
    }

    pub fn convert(self, target: Target) -> Node {
        match (target, self.kind) {
            (Target::Real, _) => self.real().node,
            (Target::Integer, _) => self.integer().node,
            (Target::Truth, kind) => self.unary(Unary::Truth(kind), Kind::Int).node,
        }
    }

    /// Both in the kind that C's usual conversions give them.
    fn unify(self, other: Self) -> (Node, Node, Kind) {
        match self.kind.max(other.kind) {
            Kind::Real => (self.real().node, other.real().node, Kind::Real),
            kind => (self.node, other.node, kind),
        }
    }

    pub fn binary(self, op: Binary, right: Self) -> Self {
        use Binary::*;
        let (left, right, kind) = match op {
            ShiftLeft | ShiftRight => {
                let left = self.integer();
                (left.node, right.integer().node, left.kind)
            }
            BitAnd | BitOr | BitXor | CeilDivide | RoundUp => self.integer().unify(right.integer()),
            Power | Function(_) => self.real().unify(right),
            _ => self.unify(right),
        };
        let compares = matches!(op, Less | LessOrEqual | Greater | GreaterOrEqual | Equal | NotEqual);
        Self { node: left.then(Step::Binary(op, kind, right)), kind: if compares { Kind::Int } else { kind } }
    }

    pub fn logical(self, step: fn(Node) -> Step, right: Self) -> Self {
        Self { node: self.convert(Target::Truth).then(step(right.convert(Target::Truth))), kind: Kind::Int }
    }

    pub fn select(self, then: Self, otherwise: Self) -> Self {
        let (then, otherwise, kind) = then.unify(otherwise);
        let node = match self.convert(Target::Truth) {
            Node::Constant(0) => otherwise,
            Node::Constant(_) => then,
            condition => Node::Select(Box::new([condition, then, otherwise])),
        };
        Self { node, kind }
    }
}
