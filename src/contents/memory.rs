//! Refuses arrays that would not fit in the host's memory, before any is computed.

use crate::manifest::Case;
use crate::manifest::case::{Array, Expect, Source};
use crate::os;
use crate::problem::Problem;
use bytesize::ByteSize;

/// Below this, the machine is not asked what it has.
const SURELY_FITS: usize = 128 << 20;

/// Checks what a case must hold whole: each stage with a `sum` or the like, and a reference that is sorted.
pub fn refuse_oversized_case(case: &Case) -> Result<(), Problem> {
    let reduces = |source: &&Source| source.program().is_some_and(|program| program.reduces);
    let stages = case.arrays.iter().filter_map(|array| Some((array, array.init.as_ref().filter(reduces)?)));
    let sorted = case.checks().filter_map(|(field, check)| match &check.expect {
        Expect::Values(source) if check.rule.unordered && source.program().is_some() => {
            Some((&case.arrays[field.array], source))
        }
        _ => None,
    });
    let held: Vec<(&Array, &Source)> = stages.chain(sorted).collect();
    let Some((largest, source)) = held.iter().max_by_key(|(array, _)| array.bytes()) else { return Ok(()) };
    let total = held.iter().map(|(array, _)| array.bytes()).fold(0, usize::saturating_add);
    let Some(lack) = shortage(largest, total) else { return Ok(()) };
    let advice = "a reference in Python needs no stages: expect = { python = \"ref.py:function\" }";
    Err(Problem::new(&source.program().expect("each of them is an expression").span, format!("{lack}; {advice}")))
}

/// Says that `array` does not fit, if it and the others that are held take `total` bytes, which the machine lacks.
pub fn shortage(array: &Array, total: usize) -> Option<String> {
    let available = (total > SURELY_FITS).then(os::available_memory)?.filter(|&available| total > available)?;
    let [own, total, available] = [array.bytes(), total, available].map(|bytes| ByteSize(bytes as u64));
    let with_others = if total > own { format!(", and {total} with the other stages") } else { String::new() };
    Some(format!("`{}` would take {own} of host memory{with_others}, where {available} are available", array.name))
}
