//! Walks the tree once per column of elements. A branch is evaluated only for the lanes that take it.

use super::ops::{self, Evaluated, Fault, Lanes, Value};
use super::tree::{Binary, FLAT_INDEX, Load, Node, Step};
use super::{ArrayRef, Arrays, Program};
use crate::data::column::{self, BLOCK};
use crate::data::{Column, Kind, Positions, shape};
use crate::problem::Problem;
use std::cell::Cell;

/// From this length on, a row is worth a column of its own, in which the other axes do not vary.
const LONG_ROW: usize = 24;

pub struct Machine<'a> {
    pub arrays: &'a dyn Arrays,
    pub variables: Vec<Value>,
}

/// Stands in for the arrays when a parameter or size is evaluated. No timeout covers that, so it counts down the
/// terms that sums and other reductions may still take.
struct NoArrays(Cell<u64>);

impl Arrays for NoArrays {
    fn load(&self, _: ArrayRef, _: Positions, _: &mut [u64]) -> Result<(), Problem> {
        unreachable!("the parser refuses an element where there is no shape")
    }

    fn spend(&self, terms: &mut dyn Iterator<Item = u64>) -> Result<(), String> {
        let left = self.0.get().checked_sub(terms.fold(0, u64::saturating_add));
        left.map(|left| self.0.set(left)).ok_or("a parameter, size or argument is past the limit of 2^30 terms".into())
    }
}

/// The word of a node that reads no array and no outer variable.
pub fn once(node: &Node) -> Result<u64, String> {
    let mut machine = Machine { arrays: &NoArrays(Cell::new(1 << 30)), variables: Vec::new() };
    machine.eval(node, Lanes::ONE).map(|value| value.get(0)).map_err(|fault| match *fault {
        Fault::InLane(_, message) | Fault::Elsewhere(Problem { message, .. }) => message,
    })
}

impl Program {
    /// Writes the words at `positions`. Where `active` has a zero, the word is unspecified and has no error.
    pub fn eval(
        &self,
        arrays: &dyn Arrays,
        positions: Positions,
        active: Option<&[u64]>,
        out: &mut [u64],
    ) -> Result<(), Problem> {
        let row = self.shape.last().copied().filter(|&row| row >= LONG_ROW && self.indices > 1);
        let mut machine = Machine { arrays, variables: Vec::new() };
        let mut done = 0;
        while done < out.len() {
            let mut len = BLOCK.min(out.len() - done);
            if let (Positions::From(start), Some(row)) = (positions, row) {
                len = len.min(row - (start + done) % row);
            }
            let (part, out) = (positions.part(done, len), &mut out[done..done + len]);
            let lanes = Lanes { len, active: active.map(|active| &active[done..done + len]) };
            done += len;
            if lanes.active.is_some_and(|active| !column::any(active, |word| word != 0)) {
                continue;
            }
            self.set_indices(&mut machine.variables, part, len);
            let value = machine.eval(&self.root, lanes).map_err(|fault| match *fault {
                Fault::InLane(lane, message) => {
                    let at = shape::coordinates(&self.shape, part.get(lane));
                    let problem = Problem::new(&self.span, format!("at element {at:?}: {message}"));
                    Problem { index: Some(part.get(lane)), ..problem }
                }
                Fault::Elsewhere(problem) => problem,
            })?;
            out.copy_from_slice(&value.into_column(len));
        }
        Ok(())
    }

    fn set_indices(&self, variables: &mut Vec<Value>, positions: Positions, len: usize) {
        variables.resize_with(1 + self.shape.len(), || Value::Same(0));
        variables[FLAT_INDEX] = match positions {
            _ if len == 1 => Value::Same(positions.get(0) as u64),
            Positions::From(start) => Value::ramp(start as u64, 1),
            Positions::Listed(list) => Value::Column(Column::copy_of(list)),
        };
        let lanes = Lanes { len, active: None };
        let mut stride = 1;
        for (axis, &length) in self.shape.iter().enumerate().rev() {
            if self.indices >> (1 + axis) & 1 == 1 {
                let mut index = variables[FLAT_INDEX].duplicate();
                for (op, by, needed) in [(Binary::Divide, stride, stride > 1), (Binary::Remainder, length, axis > 0)] {
                    if needed {
                        let divided = ops::binary(op, Kind::Uint, index, Value::Same(by as u64), lanes);
                        index = divided.unwrap_or_else(|_| unreachable!("a shape with elements has no empty axis"));
                    }
                }
                variables[1 + axis] = index;
            }
            stride *= length;
        }
    }
}

impl Machine<'_> {
    pub fn eval(&mut self, node: &Node, lanes: Lanes) -> Evaluated {
        match node {
            Node::Constant(word) => Ok(Value::Same(*word)),
            Node::Variable(slot) => Ok(self.variables[*slot].duplicate()),
            Node::Chain(first, steps) => self.chain(first, steps, lanes),
            Node::Select(parts) => {
                let condition = self.eval(&parts[0], lanes)?;
                self.branch(condition, &parts[1], &parts[2], lanes)
            }
            Node::Load(load) => self.load(load, lanes),
            Node::Reduce(reduce) => self.reduce(reduce, lanes),
        }
    }

    pub fn chain(&mut self, first: &Node, steps: &[Step], lanes: Lanes) -> Evaluated {
        let first = self.eval(first, lanes)?;
        steps.iter().try_fold(first, |value, step| self.step(value, step, lanes))
    }

    fn step(&mut self, value: Value, step: &Step, lanes: Lanes) -> Evaluated {
        match step {
            Step::Unary(op) => ops::unary(*op, value, lanes),
            Step::Binary(op, kind, right) => ops::binary(*op, *kind, value, self.eval(right, lanes)?, lanes),
            Step::And(right) => self.branch(value, right, &Node::Constant(0), lanes),
            Step::Or(right) => self.branch(value, &Node::Constant(1), right, lanes),
            Step::MultiplyAdd(rest) => {
                Ok(ops::multiply_add([value, self.eval(&rest[0], lanes)?, self.eval(&rest[1], lanes)?], lanes.len))
            }
        }
    }

    /// `condition` holds 0 or 1 in every lane.
    fn branch(&mut self, condition: Value, then: &Node, otherwise: &Node, lanes: Lanes) -> Evaluated {
        if let Value::Same(holds) = condition {
            return self.eval(if holds != 0 { then } else { otherwise }, lanes);
        }
        let mut taken = condition.into_column(lanes.len);
        let mut others = Column::copy_of(&taken);
        column::map(&mut others, |holds| holds ^ 1);
        if let Some(active) = lanes.active {
            for mask in [&mut taken, &mut others] {
                column::zip(mask, active, |holds, active| if active != 0 { holds } else { 0 });
            }
        }
        match [&taken, &others].map(|mask| column::any(mask, |word| word != 0)) {
            [_, false] => self.eval(then, lanes),
            [false, _] => self.eval(otherwise, lanes),
            _ => {
                let then = self.eval(then, Lanes { active: Some(&taken), ..lanes })?;
                let otherwise = self.eval(otherwise, Lanes { active: Some(&others), ..lanes })?;
                Ok(ops::select(&taken, then, otherwise))
            }
        }
    }

    fn load(&mut self, load: &Load, lanes: Lanes) -> Evaluated {
        let mut flat = Value::Same(0);
        for (axis, &(ref index, length)) in load.indices.iter().enumerate() {
            let mut index = self.eval(index, lanes)?;
            if index.ramp_ends(lanes.len).is_none_or(|(_, greatest)| greatest >= length as u64) {
                let message = |word| {
                    let on_axis = if load.indices.len() > 1 { format!(" on axis {axis}") } else { String::new() };
                    format!(
                        "index {} is out of range for `{}`, whose length{on_axis} is {length}",
                        word as i64, load.name
                    )
                };
                lanes.refuse(&mut index, |word| word >= length as u64, 0, message)?;
            }
            flat = match (axis, flat, index) {
                (0, _, index) => index,
                (_, Value::Same(flat), Value::Same(index)) => Value::Same(flat * length as u64 + index),
                (_, flat, index) => {
                    let rows = ops::binary(Binary::Multiply, Kind::Int, flat, Value::Same(length as u64), lanes)?;
                    ops::binary(Binary::Add, Kind::Int, rows, index, lanes)?
                }
            };
        }
        if let Value::Same(position) = flat {
            let mut word = [0];
            self.arrays.load(load.array, Positions::From(position as usize), &mut word).map_err(Fault::Elsewhere)?;
            return Ok(Value::Same(word[0]));
        }
        let (mut words, mut list) = (Column::new(lanes.len), None);
        let positions = match flat {
            Value::Ramp { start, step: 1 } => Positions::From(start as usize),
            _ => Positions::Listed(list.insert(flat.into_column(lanes.len))),
        };
        self.arrays.load(load.array, positions, &mut words).map_err(Fault::Elsewhere)?;
        Ok(Value::Column(words))
    }
}
