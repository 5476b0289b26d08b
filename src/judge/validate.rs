//! Finds, with no device, the errors that show only when a case's expressions are evaluated.

use super::comparison::mask;
use super::verdict::empty_mask;
use crate::contents::{Inputs, Results, Values, refuse_oversized_case};
use crate::data::column::{self, BLOCK};
use crate::data::{Column, Positions};
use crate::expr::Program;
use crate::manifest::Case;
use crate::manifest::case::{Check, Expect, Source};
use crate::outcome::Stop;
use crate::problem::Problem;
use rayon::prelude::*;

/// Leaves out what is proven to have no error, what reads results, and a case whose values come from Python.
pub fn validate(case: &Case) -> Result<(), Stop> {
    refuse_oversized_case(case)?;
    if case.python.is_some() {
        return Ok(());
    }
    let needs_no_results = |program: &&Program| !program.reads_results();
    let doubtful = |program: &&Program| needs_no_results(program) && program.may_fail();
    let has_mask = case.checks().any(|(_, check)| check.only.is_some());
    if !has_mask && case.data_files().next().is_none() && !case.programs().any(|program| doubtful(&program)) {
        return Ok(());
    }
    let inputs = Inputs::new(case)?;
    let arrays = Results::new(&inputs);
    for (id, array) in case.arrays.iter().enumerate() {
        let is_evaluated = inputs.values(id).is_some_and(|values| values.slice(0, array.len()).is_some());
        let programs = array.init.iter().filter_map(Source::program).filter(|it| !is_evaluated && doubtful(it));
        evaluate(&arrays, array.len(), None, programs.collect())?;
    }
    for (field, check) in case.checks().filter(|(_, check)| check.only.iter().all(|only| needs_no_results(&only))) {
        let array = &case.arrays[field.array];
        if let Expect::Values(source) = &check.expect {
            Values::new(source, array)?;
        }
        let checked = evaluate(&arrays, array.len(), Some(check), check.programs().filter(doubtful).collect())?;
        empty_mask(array, check, checked).map_or(Ok(()), Err)?;
    }
    Ok(())
}

/// Evaluates `programs` at each checked one of `len` values, and counts those.
fn evaluate(arrays: &Results, len: usize, check: Option<&Check>, programs: Vec<&Program>) -> Result<usize, Problem> {
    let block = |start: usize| -> Result<usize, Problem> {
        let mut words = Column::new(BLOCK.min(len - start));
        let checked = check.map_or(Ok(None), |check| mask(arrays, check, start, words.len()))?;
        for program in &programs {
            program.eval(arrays, Positions::From(start), checked.as_deref(), &mut words)?;
        }
        Ok(checked.map_or(words.len(), |checked| column::count_set(&checked)))
    };
    if programs.is_empty() {
        let Some(check) = check.filter(|check| check.only.is_some()) else { return Ok(len) };
        // Nothing can fail, so the count is needed only until it is enough.
        let mut total = 0;
        for start in (0..len).step_by(BLOCK) {
            total += block(start)?;
            if total > check.rule.outliers {
                break;
            }
        }
        return Ok(total);
    }
    let starts = || (0..len.div_ceil(BLOCK)).into_par_iter().map(|nth| nth * BLOCK);
    let first_problem = |any| starts().find_map_first(|start| block(start).err()).unwrap_or(any);
    starts().map(block).sum::<Result<usize, Problem>>().map_err(first_problem)
}
