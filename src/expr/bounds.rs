//! Proves from the ranges of its indices that an expression has no error, so that checking need not evaluate it.

use super::Program;
use super::tree::{Binary, Node, Step, Unary};
use crate::data::{Kind, shape};

/// The least and greatest value of an integer, where they are known.
type Range = Option<(i64, i64)>;

/// An error could not be ruled out.
struct Unproven;

impl Program {
    pub fn may_fail(&self) -> bool {
        let lengths = [shape::count(&self.shape)].into_iter().chain(self.shape.iter().copied());
        range(&self.root, &mut lengths.map(|length| Some((0, length as i64 - 1))).collect()).is_err()
    }
}

fn require(range: Range, holds: impl Fn(i64, i64) -> bool) -> Result<(), Unproven> {
    range.filter(|&(least, greatest)| holds(least, greatest)).map(drop).ok_or(Unproven)
}

fn range(node: &Node, variables: &mut Vec<Range>) -> Result<Range, Unproven> {
    match node {
        Node::Constant(word) => Ok(Some((*word as i64, *word as i64))),
        Node::Variable(slot) => Ok(variables[*slot]),
        Node::Chain(first, steps) => {
            let first = range(first, variables)?;
            steps.iter().try_fold(first, |left, step| match step {
                Step::Unary(Unary::ToInteger { .. }) => Err(Unproven),
                Step::Binary(op, Kind::Int | Kind::Uint, right) => on_integers(*op, left, range(right, variables)?),
                _ => unknown(step.operands(), variables),
            })
        }
        Node::Select(parts) => unknown(&parts[..], variables),
        Node::Load(load) => {
            for (index, length) in &load.indices {
                require(range(index, variables)?, |least, greatest| least >= 0 && greatest < *length as i64)?;
            }
            Ok(None)
        }
        Node::Reduce(reduce) => {
            let count = range(&reduce.count, variables)?;
            if reduce.kind != Kind::Real && !matches!(reduce.op, Binary::Add) {
                require(count, |least, _| least > 0)?;
            }
            variables.resize(reduce.variable + 1, None);
            variables[reduce.variable] = count.map(|(_, greatest)| (0, greatest.max(1) - 1));
            range(&reduce.body, variables).map(|_| None)
        }
    }
}

fn unknown(nodes: &[Node], variables: &mut Vec<Range>) -> Result<Range, Unproven> {
    nodes.iter().try_for_each(|node| range(node, variables).map(drop)).map(|()| None)
}

fn on_integers(op: Binary, left: Range, right: Range) -> Result<Range, Unproven> {
    match op {
        Binary::Divide | Binary::CeilDivide | Binary::RoundUp | Binary::Remainder => {
            require(right, |least, greatest| least > 0 || greatest < 0)?;
        }
        Binary::ShiftLeft | Binary::ShiftRight => require(right, |least, greatest| least >= 0 && greatest < 64)?,
        _ => {}
    }
    let Some(((a, b), (c, d))) = left.zip(right) else { return Ok(None) };
    let corners = |f: fn(i64, i64) -> Option<i64>| {
        let corners = [f(a, c)?, f(a, d)?, f(b, c)?, f(b, d)?];
        corners.into_iter().min().zip(corners.into_iter().max())
    };
    // Signed and unsigned arithmetic agree only while nothing is negative.
    let natural = a >= 0 && c >= 0;
    Ok(match op {
        Binary::Add => corners(i64::checked_add),
        Binary::Subtract => corners(i64::checked_sub),
        Binary::Multiply => corners(i64::checked_mul),
        Binary::Divide if natural => corners(i64::checked_div),
        Binary::Remainder if natural => Some((0, d - 1)),
        Binary::Min if natural => Some((a.min(c), b.min(d))),
        Binary::Max if natural => Some((a.max(c), b.max(d))),
        _ => None,
    })
}
