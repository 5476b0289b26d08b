//! Comparisons that need whole outputs on the host: unordered ones, and one run or device against another.

use super::comparison::{Comparison, mask};
use crate::compare::{Pairs, Rule, Tally, sort_words, sorted_order};
use crate::contents::{Inputs, Results, Values, in_pieces};
use crate::data::column::{self, BLOCK};
use crate::data::{Column, Scalar};
use crate::manifest::Case;
use crate::manifest::case::{Buffer, Field};
use crate::os::{Bytes, Memory};
use crate::outcome::Stop;
use crate::problem::Problem;
use rayon::prelude::*;
use std::sync::Mutex;

/// The dense values of an array, by its number.
pub type Held = (usize, Bytes);

/// One field's results, with what they are compared to.
struct Side<'a> {
    field: &'a Field,
    comparison: Comparison<'a>,
    got: &'a [u8],
}

/// The words of one whole field. A value that is not checked is zero.
struct Columns {
    got: Vec<u64>,
    want: Vec<u64>,
    /// Empty unless the bounds vary.
    linear: Vec<u64>,
    /// Empty if every value is checked.
    mask: Vec<u64>,
}

impl Side<'_> {
    /// Calls `work` with each block's start, results and mask, on all cores if there are many.
    fn blocks<T: Send>(
        &self,
        work: impl Fn(usize, &[u8], Option<Column>) -> Result<T, Problem> + Sync,
    ) -> Result<Vec<T>, Problem> {
        let Comparison { arrays, array, check, .. } = self.comparison;
        let one = |(nth, got): (usize, &[u8])| {
            work(nth * BLOCK, got, mask(arrays, check, nth * BLOCK, got.len() / array.scalar.size())?)
        };
        let block = BLOCK * array.scalar.size();
        if self.got.len() <= 16 * block {
            return self.got.chunks(block).enumerate().map(one).collect();
        }
        self.got.par_chunks(block).enumerate().map(one).collect()
    }

    fn in_order(&self) -> Result<Tally, Problem> {
        Ok(total(self.blocks(|start, got, checked| self.comparison.block(start, got, checked.as_deref()))?))
    }

    fn columns(&self) -> Result<Columns, Problem> {
        let Comparison { array, check, rule, .. } = self.comparison;
        let is_present = [true, true, !rule.varying.is_empty(), check.only.is_some()];
        let mut columns = is_present.map(|present| vec![0; if present { array.len() } else { 0 }]);
        let mut parts = columns.each_mut().map(|column| column.chunks_mut(BLOCK));
        let parts: Vec<_> =
            (0..array.len().div_ceil(BLOCK)).map(|_| Mutex::new(parts.each_mut().map(Iterator::next))).collect();
        self.blocks(|start, got, checked| {
            let mut got = self.comparison.words(got);
            let mut wanted = self.comparison.wanted(start, got.len(), checked.as_deref())?;
            for (words, checked) in [&mut got, &mut wanted.words].into_iter().zip(checked.iter().cycle()) {
                column::zip(words, checked, |word, checked| if checked != 0 { word } else { 0 });
            }
            let mut parts = parts[start / BLOCK].lock().expect("each block is taken once");
            let made = [Some(got), Some(wanted.words), wanted.linear, checked];
            parts.iter_mut().flatten().zip(made.iter().flatten()).for_each(|(part, words)| part.copy_from_slice(words));
            Ok(())
        })?;
        drop(parts);
        let [got, want, linear, mask] = columns;
        Ok(Columns { got, want, linear, mask })
    }

    /// The commonest unordered output, and the quickest to sort.
    fn as_lone_scalars(&self) -> Result<Tally, Problem> {
        let Columns { mut got, mut want, mask, .. } = self.columns()?;
        for words in [&mut got, &mut want] {
            let mut checked = mask.iter();
            words.retain(|_| checked.next() != Some(&0));
            sort_words(words, self.comparison.rule.compared_as(self.comparison.array.scalar).kind());
        }
        let blocks = got.par_chunks(BLOCK).zip(want.par_chunks(BLOCK)).enumerate();
        let tally =
            |(nth, (got, want))| self.comparison.tally(nth * BLOCK, Pairs { got, want, linear: None, checked: None });
        Ok(total(blocks.map(tally).collect()))
    }

    /// Compares the elements of the results in one order with those of the expected values in another.
    fn in_orders(&self, columns: &Columns, got_order: &[usize], want_order: &[usize]) -> Tally {
        let lanes = self.field.lanes;
        let arrange = |words: &[u64], order: &[usize]| -> Vec<u64> {
            order.iter().flat_map(|at| &words[at * lanes..][..lanes]).copied().collect()
        };
        let blocks = got_order.par_chunks(BLOCK).zip(want_order.par_chunks(BLOCK)).enumerate();
        let tallies = blocks.map(|(nth, (ours, theirs))| {
            let (got, want) = (arrange(&columns.got, ours), arrange(&columns.want, theirs));
            let linear = (!columns.linear.is_empty()).then(|| arrange(&columns.linear, theirs));
            let pairs = Pairs { got: &got, want: &want, linear: linear.as_deref(), checked: None };
            self.comparison.tally(nth * BLOCK * lanes, pairs)
        });
        total(tallies.collect())
    }

    fn checks(&self, columns: &Columns, element: usize) -> bool {
        columns.mask.is_empty() || columns.mask[element * self.field.lanes..][..self.field.lanes].contains(&1)
    }

    fn sort_key<'w>(&self, words: &'w [u64]) -> (Scalar, usize, &'w [u64]) {
        (self.comparison.rule.compared_as(self.comparison.array.scalar), self.field.lanes, words)
    }
}

fn total(tallies: Vec<Tally>) -> Tally {
    let mut total = Tally::default();
    tallies.into_iter().for_each(|tally| total.merge(tally));
    total
}

/// One tally for each of `sides`, which are fields of one buffer.
fn tallies(elements: usize, sides: &[Side]) -> Result<Vec<Tally>, Problem> {
    if !sides.iter().any(|side| side.comparison.rule.unordered) {
        return sides.iter().map(Side::in_order).collect();
    } else if let [side] = sides
        && side.field.lanes == 1
        && side.comparison.rule.varying.is_empty()
    {
        return Ok(vec![side.as_lone_scalars()?]);
    }
    let columns: Vec<Columns> = sides.iter().map(Side::columns).collect::<Result<_, _>>()?;
    let fields = || sides.iter().zip(&columns);
    let checked: Vec<usize> = (0..elements).filter(|&at| fields().any(|(side, it)| side.checks(it, at))).collect();
    let got_order = sorted_order(&checked, &Vec::from_iter(fields().map(|(side, it)| side.sort_key(&it.got))));
    let want_order = sorted_order(&checked, &Vec::from_iter(fields().map(|(side, it)| side.sort_key(&it.want))));
    Ok(fields().map(|(side, columns)| side.in_orders(columns, &got_order, &want_order)).collect())
}

/// Compares each fetched output of `buffer` that has a counterpart in `want`, under `rule_for` its own rule.
/// Returns the array, that rule and the tally.
pub fn compare<'a>(
    arrays: &'a Results<'a>,
    want: &'a [Option<Values<'a>>],
    buffer: &'a Buffer,
    rule_for: impl Fn(&Rule) -> Rule,
) -> Result<Vec<(usize, Rule, Tally)>, Problem> {
    let mut compared = Vec::new();
    for field in &buffer.fields {
        if let (Some(check), Some(want), Some(got)) = (&field.check, &want[field.array], &arrays.fetched[field.array]) {
            compared.push((field, check, rule_for(&check.rule), want, got));
        }
    }
    let mut sides = Vec::new();
    for (field, check, rule, want, got) in &compared {
        let array = &arrays.inputs.case.arrays[field.array];
        sides.push(Side { field, comparison: Comparison { arrays, array, check, rule, want }, got });
    }
    let tallies = tallies(buffer.elements(), &sides)?;
    Ok(sides.iter().zip(tallies).map(|(side, tally)| (side.field.array, side.comparison.rule.clone(), tally)).collect())
}

/// Compares the fetched results with those that are `want`ed, in every buffer.
pub fn compare_held(
    arrays: &Results,
    want: &[Held],
    rule_for: impl Fn(&Rule) -> Rule,
) -> Result<Vec<(usize, Rule, Tally)>, Problem> {
    let case = arrays.inputs.case;
    let mut values = vec![None; case.arrays.len()];
    for (array, bytes) in want {
        let scalar = case.arrays[*array].scalar;
        values[*array] = Some(Values::held(bytes.clone(), scalar, scalar));
    }
    let of_buffer = case.buffers.iter().map(|buffer| compare(arrays, &values, buffer, &rule_for));
    Ok(of_buffer.collect::<Result<Vec<_>, _>>()?.concat())
}

/// For each output, how the results `got` differ from `want`: under no tolerance, and whether under its own.
/// Both hold every array on the device.
pub fn differences(case: &Case, got: Vec<Held>, want: &[Held]) -> Result<Vec<(usize, Tally, bool)>, Stop> {
    let inputs = Inputs::new(case)?;
    let mut arrays = Results::new(&inputs);
    got.into_iter().for_each(|(array, bytes)| arrays.fetched[array] = Some(bytes));
    let exact = compare_held(&arrays, want, |rule| Rule { unordered: rule.unordered, ..Rule::default() })?;
    let tolerant = compare_held(&arrays, want, Rule::clone)?;
    Ok(exact
        .into_iter()
        .zip(tolerant)
        .map(|((array, _, exact), (_, rule, tally))| (array, exact, tally.passes(&rule)))
        .collect())
}

/// An output's `bytes`, with zero for each value that its mask leaves out.
pub fn zero_unchecked(arrays: &Results, field: &Field, bytes: Bytes) -> Result<Bytes, Stop> {
    let Some(check) = field.check.as_ref().filter(|check| check.only.is_some()) else { return Ok(bytes) };
    let size = arrays.inputs.case.arrays[field.array].scalar.size();
    let mut kept = Memory::zeroed(bytes.len())?;
    in_pieces(&mut kept, 16 * BLOCK * size, |nth, out| {
        let start = nth * 16 * BLOCK;
        let checked = mask(arrays, check, start, out.len() / size)?.expect("it has a mask");
        let values = out.chunks_mut(size).zip(bytes[start * size..].chunks(size)).zip(checked.iter());
        values.filter(|(_, checked)| **checked != 0).for_each(|((out, value), _)| out.copy_from_slice(value));
        Ok(())
    })?;
    Ok(Bytes::new(kept))
}
