//! `sum`, `max_of` and `min_of`.
//!
//! A column runs either across the elements or along the bound variable, whichever is cheaper.
//! Terms are combined in the order of that variable in both, so the result does not depend on the choice.

use super::eval::Machine;
use super::ops::{self, Evaluated, Fault, Lanes, Value};
use super::tree::{Binary, Node, Reduce, Step};
use crate::data::column::{self, BLOCK};
use crate::data::{Column, Kind};
use std::sync::PoisonError;

/// One walk of the tree costs about as much as this many lanes of arithmetic.
const WALK_COST: u64 = 64;
const WORTH_REMEMBERING: u64 = 256;
const MOST_REMEMBERED: usize = 4096;

impl Machine<'_> {
    pub fn reduce(&mut self, reduce: &Reduce, lanes: Lanes) -> Evaluated {
        let mut counts = self.eval(&reduce.count, lanes)?;
        column::map(counts.words(lanes.len), move |count| (count as i64).max(0) as u64);
        if reduce.kind != Kind::Real && !matches!(reduce.op, Binary::Add) {
            lanes.refuse(
                &mut counts,
                |count| count == 0,
                0,
                |_| "no integer is the greatest or least of none".into(),
            )?;
        }
        let distinct = if reduce.free.is_empty() { 1 } else { lanes.len };
        self.arrays
            .spend(&mut (0..distinct).map(|lane| counts.get(lane)))
            .map_err(|limit| Fault::InLane(lanes.first_active(), limit))?;
        if self.variables.len() <= reduce.variable {
            self.variables.resize_with(reduce.variable + 1, || Value::Same(0));
        }
        if reduce.free.iter().all(|&slot| matches!(self.variables[slot], Value::Same(_))) {
            let lane = lanes.first_active();
            return self.remembered(reduce, counts.get(lane), lane).map(Value::Same);
        }
        let active_counts = || (0..lanes.len).filter(|&lane| lanes.is_active(lane)).map(|lane| counts.get(lane));
        let longest = active_counts().max().unwrap_or(0);
        let lane_by_lane = active_counts().fold(0u64, |cost, count| cost.saturating_add(2 * (count + WALK_COST)));
        if lane_by_lane < longest.saturating_mul(lanes.len as u64 + WALK_COST) {
            self.lane_by_lane(reduce, &counts, lanes)
        } else {
            let shortest = active_counts().min().unwrap_or(0);
            self.across_lanes(reduce, counts, shortest..longest, lanes)
        }
    }

    fn remembered(&mut self, reduce: &Reduce, count: u64, lane: usize) -> Evaluated<u64> {
        if count < WORTH_REMEMBERING && !reduce.free.is_empty() {
            return self.along_variable(reduce, count, lane);
        }
        let key: Vec<u64> =
            reduce.free.iter().map(|&slot| self.variables[slot].get(0)).chain([self.arrays.epoch()]).collect();
        let known = || reduce.known.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&word) = known().get(&key) {
            return Ok(word);
        }
        let word = self.along_variable(reduce, count, lane)?;
        let mut known = known();
        if known.len() == MOST_REMEMBERED {
            known.clear();
        }
        known.insert(key, word);
        Ok(word)
    }

    /// One column of all lanes for each value of the variable. Past `uneven.start`, some lanes are finished.
    fn across_lanes(
        &mut self,
        reduce: &Reduce,
        counts: Value,
        uneven: std::ops::Range<u64>,
        lanes: Lanes,
    ) -> Evaluated {
        let mut total = Value::Same(identity(reduce));
        for k in 0..uneven.end {
            self.variables[reduce.variable] = Value::Same(k);
            if k < uneven.start {
                total = self.with_term(reduce, total, lanes)?;
                continue;
            }
            let mut going = counts.duplicate().into_column(lanes.len);
            column::map(&mut going, move |count| (k < count).into());
            if let Some(active) = lanes.active {
                column::zip(&mut going, active, move |going, active| if active != 0 { going } else { 0 });
            }
            let terms = self.eval(&reduce.body, Lanes { active: Some(&going), ..lanes })?;
            let terms = ops::select(&going, terms, Value::Same(identity(reduce)));
            total = ops::binary(reduce.op, reduce.kind, total, terms, lanes)?;
        }
        Ok(total)
    }

    /// Most sums are of products, which are added as they are made.
    fn with_term(&mut self, reduce: &Reduce, total: Value, lanes: Lanes) -> Evaluated {
        if let (Binary::Add, Node::Chain(first, steps)) = (reduce.op, &reduce.body)
            && let [earlier @ .., Step::Binary(Binary::Multiply, Kind::Real, last)] = &steps[..]
        {
            let factors = [self.chain(first, earlier, lanes)?, self.eval(last, lanes)?];
            return Ok(ops::add_product(total, factors, lanes.len));
        }
        ops::binary(reduce.op, reduce.kind, total, self.eval(&reduce.body, lanes)?, lanes)
    }

    fn lane_by_lane(&mut self, reduce: &Reduce, counts: &Value, lanes: Lanes) -> Evaluated {
        let mut totals = Column::filled(lanes.len, 0);
        let mut one_lane = Machine { arrays: self.arrays, variables: Vec::new() };
        for lane in (0..lanes.len).filter(|&lane| lanes.is_active(lane)) {
            one_lane.variables.resize_with(reduce.variable + 1, || Value::Same(0));
            for &slot in &reduce.free {
                one_lane.variables[slot] = Value::Same(self.variables[slot].get(lane));
            }
            totals[lane] = one_lane.along_variable(reduce, counts.get(lane), lane)?;
        }
        Ok(Value::Column(totals))
    }

    /// The result for the outer `lane`, while every variable that it reads is the same in all lanes.
    fn along_variable(&mut self, reduce: &Reduce, count: u64, lane: usize) -> Evaluated<u64> {
        let mut total = identity(reduce);
        for start in (0..count).step_by(BLOCK) {
            let len = BLOCK.min((count - start) as usize);
            self.variables[reduce.variable] = Value::ramp(start, 1);
            let terms = self.eval(&reduce.body, Lanes { len, active: None }).map_err(|mut fault| {
                if let Fault::InLane(inner, _) = &mut *fault {
                    *inner = lane;
                }
                fault
            })?;
            total = fold(reduce, total, &terms.into_column(len));
        }
        Ok(total)
    }
}

fn identity(reduce: &Reduce) -> u64 {
    match (reduce.op, reduce.kind) {
        (Binary::Max, Kind::Real) => f64::NEG_INFINITY.to_bits(),
        (Binary::Min, Kind::Real) => f64::INFINITY.to_bits(),
        (Binary::Max, Kind::Int) => i64::MIN as u64,
        (Binary::Min, Kind::Int) => i64::MAX as u64,
        (Binary::Min, Kind::Uint) => u64::MAX,
        _ => 0,
    }
}

fn fold(reduce: &Reduce, total: u64, terms: &[u64]) -> u64 {
    let reals = terms.iter().map(|&term| f64::from_bits(term));
    let signed = terms.iter().map(|&term| term as i64);
    match (reduce.op, reduce.kind) {
        (Binary::Max, Kind::Real) => reals.fold(f64::from_bits(total), ops::greatest).to_bits(),
        (Binary::Min, Kind::Real) => reals.fold(f64::from_bits(total), ops::least).to_bits(),
        (_, Kind::Real) => reals.fold(f64::from_bits(total), |sum, term| sum + term).to_bits(),
        (Binary::Max, Kind::Int) => signed.fold(total as i64, i64::max) as u64,
        (Binary::Min, Kind::Int) => signed.fold(total as i64, i64::min) as u64,
        (Binary::Max, _) => terms.iter().copied().fold(total, u64::max),
        (Binary::Min, _) => terms.iter().copied().fold(total, u64::min),
        _ => terms.iter().copied().fold(total, u64::wrapping_add),
    }
}
