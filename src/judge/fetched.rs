//! Comparisons that need whole outputs on the host: unordered ones, and one run or device against another.

use super::comparison::{Comparison, mask};
use crate::compare::{Pairs, Rule, Tally, sort_words, sorted_order};
use crate::contents::{Inputs, Results, Values, in_pieces};
use crate::data::Column;
use crate::data::column::{self, BLOCK};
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

impl Side<'_> {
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

    /// The results, the expected values, and if there are any the varying bounds and the mask, each whole.
    /// What is not checked is zero.
    fn columns(&self) -> Result<[Vec<u64>; 4], Problem> {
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
        Ok(columns)
    }

    /// The commonest unordered output, and the quickest to sort.
    fn as_lone_scalars(&self) -> Result<Tally, Problem> {
        let [mut got, mut want, _, mask] = self.columns()?;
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
    let columns: Vec<[Vec<u64>; 4]> = sides.iter().map(Side::columns).collect::<Result<_, _>>()?;
    let is_checked = |&element: &usize| {
        let mut masks = sides.iter().zip(&columns).map(|(side, [.., mask])| (side.field.lanes, mask));
        masks.any(|(lanes, mask)| mask.is_empty() || mask[element * lanes..][..lanes].contains(&1))
    };
    let chosen: Vec<usize> = (0..elements).filter(is_checked).collect();
    let [got_order, want_order] = [0, 1].map(|which| {
        let keys = sides.iter().zip(&columns).map(|(Side { field, comparison, .. }, columns)| {
            (comparison.rule.compared_as(comparison.array.scalar), field.lanes, &columns[which][..])
        });
        sorted_order(&chosen, &keys.collect::<Vec<_>>())
    });
    let of_side = |(side, [got, want, linear, _]): (&Side, &[Vec<u64>; 4])| {
        let lanes = side.field.lanes;
        let arrange = |words: &[u64], order: &[usize]| {
            order.iter().flat_map(|at| &words[at * lanes..][..lanes]).copied().collect::<Vec<_>>()
        };
        let blocks =
            got_order.par_chunks(BLOCK).zip(want_order.par_chunks(BLOCK)).enumerate().map(|(nth, (ours, theirs))| {
                let linear = (!linear.is_empty()).then(|| arrange(linear, theirs));
                let pairs = Pairs {
                    got: &arrange(got, ours),
                    want: &arrange(want, theirs),
                    linear: linear.as_deref(),
                    checked: None,
                };
                side.comparison.tally(nth * BLOCK * lanes, pairs)
            });
        total(blocks.collect())
    };
    Ok(sides.iter().zip(&columns).map(of_side).collect())
}

/// Compares each fetched output of `buffer` that has a counterpart in `want`, under `rule_for` its own rule.
/// Returns the array, that rule and the tally.
pub fn compare<'a>(
    arrays: &'a Results<'a>,
    want: &'a [Option<Values<'a>>],
    buffer: &'a Buffer,
    rule_for: impl Fn(&Rule) -> Rule,
) -> Result<Vec<(usize, Rule, Tally)>, Problem> {
    let parts = |field: &'a Field| {
        Some((field, field.check.as_ref()?, want[field.array].as_ref()?, arrays.fetched[field.array].as_ref()?))
    };
    let parts: Vec<_> = buffer.fields.iter().filter_map(parts).collect();
    let rules: Vec<Rule> = parts.iter().map(|(_, check, ..)| rule_for(&check.rule)).collect();
    let sides = parts.iter().zip(&rules).map(|(&(field, check, want, got), rule)| Side {
        field,
        comparison: Comparison { arrays, array: &arrays.inputs.case.arrays[field.array], check, rule, want },
        got,
    });
    let tallies = tallies(buffer.elements(), &sides.collect::<Vec<_>>())?;
    Ok(parts.iter().zip(rules).zip(tallies).map(|(((field, ..), rule), tally)| (field.array, rule, tally)).collect())
}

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
