//! Finds, with no device, the errors that show only when a case's expressions are evaluated.

use super::comparison::mask;
use super::store::{Store, Values};
use super::verdict::empty_mask;
use crate::data::column::{self, BLOCK};
use crate::data::{Column, Positions};
use crate::expr::Program;
use crate::manifest::Case;
use crate::manifest::case::{Check, Expect, Source};
use crate::outcome::Stop;
use crate::problem::Problem;
use rayon::prelude::*;

/// Leaves out what is proven to have no error, and what reads results.
pub fn validate(case: &Case) -> Result<(), Stop> {
    let needs_no_results = |program: &&Program| !program.reads_results();
    let doubtful = |program: &&Program| needs_no_results(program) && program.may_fail();
    let has_mask = case.checks().any(|(_, check)| check.only.is_some());
    if !has_mask && case.data_files().next().is_none() && !case.programs().any(|program| doubtful(&program)) {
        return Ok(());
    }
    let store = Store::new(case)?;
    // Evaluates `programs` at each checked scalar, and counts those.
    let evaluate = |len: usize, check: Option<&Check>, programs: Vec<&Program>| {
        let block = |start: usize| -> Result<usize, Problem> {
            let mut words = Column::new(BLOCK.min(len - start));
            let checked = check.map_or(Ok(None), |check| mask(&store, check, start, words.len()))?;
            programs
                .iter()
                .try_for_each(|it| it.eval(&store, Positions::From(start), checked.as_deref(), &mut words))?;
            Ok(checked.map_or(words.len(), |checked| column::count_set(&checked)))
        };
        if programs.is_empty() && check.is_none_or(|check| check.only.is_none()) {
            return Ok(len);
        }
        let starts = || (0..len.div_ceil(BLOCK)).into_par_iter().map(|nth| nth * BLOCK);
        if let (Some(check), []) = (check, &programs[..]) {
            // Nothing can fail, so the count is needed only until it is enough.
            let mut counts = (0..len).step_by(BLOCK).map(block);
            let enough = |count: usize| count > check.rule.outliers;
            let mut total = 0;
            while !enough(total)
                && let Some(count) = counts.next()
            {
                total += count?;
            }
            return Ok(total);
        }
        let first_problem = |any| starts().find_map_first(|start| block(start).err()).unwrap_or(any);
        starts().map(block).sum::<Result<usize, Problem>>().map_err(first_problem)
    };
    for (array, values) in case.arrays.iter().zip(&store.initial) {
        let is_evaluated = values.as_ref().is_some_and(|values| values.slice(0, array.len()).is_some());
        let programs = array.init.iter().filter_map(Source::program).filter(|it| !is_evaluated && doubtful(it));
        evaluate(array.len(), None, programs.collect())?;
    }
    for (field, check) in case.checks().filter(|(_, check)| check.only.iter().all(|only| needs_no_results(&only))) {
        let array = &case.arrays[field.array];
        if let Expect::Values(source) = &check.expect {
            Values::new(source, array)?;
        }
        let checked = evaluate(array.len(), Some(check), check.programs().filter(doubtful).collect())?;
        empty_mask(array, check, checked).map_or(Ok(()), Err)?;
    }
    Ok(())
}
