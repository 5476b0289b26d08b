//! Moves short-lived registers out of the frames, into a few scratch columns that all functions share.
//!
//! A value that is made and used within one straight run of code is never needed by a thread that waits. So it is
//! written with no mask, stays uniform while threads diverge, and leaves its column, still in the cache, to the next.

use super::optimize::{columns, inputs, straight_runs};
use crate::ptx::kernel::{Action, Function, Instruction, Kernel, Operand};
use std::collections::HashMap;
use std::ops::Range;

fn operands(instruction: &mut Instruction) -> impl Iterator<Item = &mut Operand> {
    let Instruction { sources, destinations, guard, .. } = instruction;
    let all = sources.iter_mut().chain(destinations).chain(guard.as_mut().map(|guard| &mut guard.predicate));
    all.filter(|operand| operand.index >= Operand::IN_FRAME)
}

/// The columns of an operand, counted from the start of the frame. A constant has none.
fn in_frame(operand: Operand) -> impl Iterator<Item = usize> {
    columns(operand).filter_map(|column| Some(column.checked_sub(Operand::IN_FRAME)? as usize))
}

/// Columns that must stay side by side, because some operand spans them.
#[derive(Clone)]
struct Bundle {
    columns: Range<usize>,
    /// Where it starts in the new frame, if its value outlives a run.
    kept_at: Option<u32>,
}

/// For each column of a function's frame, whether a value in it may outlive a run.
fn long_lived(function: &Function, code: &mut [Instruction], runs: &[Range<usize>]) -> Vec<bool> {
    let mut lasts = vec![false; function.columns as usize];
    lasts[..(function.result_words + function.parameter_words) as usize].fill(true);
    let mut written_in = vec![usize::MAX; lasts.len()];
    for (nth, run) in runs.iter().enumerate() {
        for instruction in &mut code[run.clone()] {
            let may_wait = matches!(instruction.action, Action::Warp(..) | Action::Barrier { .. });
            let writes_later = may_wait || matches!(instruction.action, Action::Call(_));
            for column in inputs(instruction).flat_map(|input| in_frame(*input)) {
                lasts[column] |= may_wait || written_in[column] != nth;
            }
            for column in instruction.destinations.iter().copied().flat_map(in_frame) {
                lasts[column] |= writes_later;
                if instruction.guard.is_none() {
                    written_in[column] = nth;
                }
            }
        }
    }
    lasts
}

/// The bundle of each column. The function's frame shrinks to those that are kept.
fn bundles(function: &mut Function, code: &mut [Instruction], lasts: &[bool]) -> Vec<Bundle> {
    let mut joins_previous = vec![false; lasts.len()];
    for operand in code.iter_mut().flat_map(operands) {
        in_frame(*operand).skip(1).for_each(|column| joins_previous[column] = true);
    }
    let mut bundles = Vec::new();
    function.columns = 0;
    for joined in joins_previous.chunk_by(|_, &joins| joins) {
        let columns = bundles.len()..bundles.len() + joined.len();
        let kept_at = lasts[columns.clone()].contains(&true).then_some(function.columns);
        function.columns += kept_at.map_or(0, |_| joined.len() as u32);
        bundles.resize(columns.end, Bundle { columns, kept_at });
    }
    bundles
}

struct Pool {
    /// The free places of each width, and the first column that was never handed out.
    free: HashMap<usize, Vec<u32>>,
    end: u32,
}

impl Pool {
    fn take(&mut self, width: usize) -> u32 {
        self.free.entry(width).or_default().pop().unwrap_or_else(|| {
            self.end += width as u32;
            self.end - width as u32
        })
    }

    fn rename(&mut self, run: &mut [Instruction], bundles: &[Bundle]) {
        let bundle_of = |operand: &Operand| &bundles[(operand.index - Operand::IN_FRAME) as usize];
        let mut last_uses = HashMap::new();
        for (nth, instruction) in run.iter_mut().enumerate() {
            last_uses.extend(operands(instruction).map(|operand| (bundle_of(operand).columns.start, nth)));
        }
        let mut places = HashMap::new();
        for (nth, instruction) in run.iter_mut().enumerate() {
            let (is_scratch, mut ending) = (|it| bundle_of(it).kept_at.is_none(), Vec::new());
            let destinations = &instruction.destinations;
            instruction.needs_no_mask = !destinations.is_empty() && destinations.iter().all(is_scratch);
            for operand in operands(instruction) {
                let Bundle { columns, kept_at } = bundle_of(operand);
                let first = match kept_at {
                    Some(kept_at) => Operand::IN_FRAME + kept_at,
                    None => *places.entry(columns.start).or_insert_with(|| self.take(columns.len())),
                };
                operand.index = first + (operand.index - Operand::IN_FRAME - columns.start as u32);
                ending.extend((last_uses[&columns.start] == nth).then_some(columns));
            }
            for columns in ending {
                self.free.entry(columns.len()).or_default().extend(places.remove(&columns.start));
            }
        }
    }
}

pub fn assign(kernel: &mut Kernel) {
    let mut pool = Pool { free: HashMap::new(), end: kernel.fixed_columns };
    for function in &mut kernel.functions {
        let code = &mut kernel.code[function.code.start as usize..function.code.end as usize];
        let runs = straight_runs(code, function.code.start);
        let lasts = long_lived(function, code, &runs);
        let bundles = bundles(function, code, &lasts);
        runs.into_iter().for_each(|run| pool.rename(&mut code[run], &bundles));
    }
    kernel.fixed_columns = pool.end;
}
