//! Passes that make decoded code shorter. None changes which memory is accessed, or hides a read of an unset register.

use super::scratch;
use crate::ptx::kernel::{Action, Flow, Instruction, Kernel, Operand};
use std::collections::{HashMap, HashSet};
use std::ops::Range;

pub fn finish(kernel: &mut Kernel) {
    thread_jumps(&mut kernel.code);
    let goes_on = |(id, it): (usize, &Instruction)| {
        it.guard.is_none() && matches!(it.action, Action::Jump(to) if to as usize == id + 1)
    };
    let idle_jumps: Vec<_> = kernel.code.iter().enumerate().map(goes_on).collect();
    remove(kernel, &idle_jumps);

    let mut unread = Vec::new();
    for function in &kernel.functions {
        let code = &mut kernel.code[function.code.start as usize..function.code.end as usize];
        let runs = straight_runs(code, function.code.start);
        runs.iter().for_each(|run| propagate_copies(&mut code[run.clone()]));
        mark_fusable(code);
        unread.extend(unread_copies(code, function.result_words));
    }
    remove(kernel, &unread);
    scratch::assign(kernel);
}

/// Splits a function's code into the parts that a group of threads runs from start to end with no other in between.
pub fn straight_runs(code: &mut [Instruction], first_id: u32) -> Vec<Range<usize>> {
    let mut starts = vec![0, code.len()];
    for (nth, instruction) in code.iter_mut().enumerate() {
        starts.extend(instruction.action.targets_mut().iter().map(|target| (target - first_id) as usize));
        starts.extend((!matches!(instruction.action, Action::Compute(_) | Action::Effect(_))).then_some(nth + 1));
    }
    starts.sort_unstable();
    starts.dedup();
    starts.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

/// The sources of an instruction, and its guard.
pub fn inputs(instruction: &mut Instruction) -> impl Iterator<Item = &mut Operand> {
    instruction.sources.iter_mut().chain(instruction.guard.as_mut().map(|guard| &mut guard.predicate))
}

pub fn columns(operand: Operand) -> Range<u32> {
    operand.index..operand.index + operand.words()
}

fn remove(kernel: &mut Kernel, is_removed: &[bool]) {
    let mut new_ids = vec![0];
    is_removed.iter().for_each(|&removed| new_ids.push(new_ids[new_ids.len() - 1] + u32::from(!removed)));
    let mut is_removed = is_removed.iter();
    kernel.code.retain(|_| is_removed.next() == Some(&false));
    let targets = kernel.code.iter_mut().flat_map(|instruction| instruction.action.targets_mut());
    let bounds = kernel.functions.iter_mut().flat_map(|function| [&mut function.code.start, &mut function.code.end]);
    targets.chain(bounds).for_each(|id| *id = new_ids[*id as usize]);
}

/// Makes the readers of a copy read the original, as long as both stay as they are.
fn propagate_copies(run: &mut [Instruction]) {
    // For each column that is a copy, its original and how often that had been written.
    let (mut originals, mut writes) = (HashMap::new(), HashMap::<u32, u32>::new());
    for instruction in run {
        let original = |column| {
            originals.get(&column).filter(|(from, count)| writes.get(from).copied() == *count).map(|it: &(u32, _)| it.0)
        };
        // An instruction with several destinations may write one before it has read all its sources.
        if instruction.destinations.len() <= 1 {
            for input in inputs(instruction) {
                let is_whole =
                    |&first: &u32| columns(*input).zip(first..).all(|(column, from)| original(column) == Some(from));
                input.index = original(input.index).filter(is_whole).unwrap_or(input.index);
            }
        }
        let copied = (instruction.flow == Flow::Copy && instruction.guard.is_none()).then(|| instruction.sources[0]);
        let before: Vec<_> =
            copied.into_iter().flat_map(columns).map(|from| (from, writes.get(&from).copied())).collect();
        for column in instruction.destinations.iter().copied().flat_map(columns) {
            originals.remove(&column);
            *writes.entry(column).or_default() += 1;
        }
        originals.extend(instruction.destinations.iter().copied().flat_map(columns).zip(before));
    }
}

fn unread_copies(code: &mut [Instruction], result_words: u32) -> Vec<bool> {
    let results = Operand::IN_FRAME..Operand::IN_FRAME + result_words;
    let read: HashSet<_> = code.iter_mut().flat_map(inputs).flat_map(|input| columns(*input)).chain(results).collect();
    code.iter()
        .map(|it| it.flow == Flow::Copy && !columns(it.destinations[0]).any(|column| read.contains(&column)))
        .collect()
}

/// A jump to an exit becomes an exit. Threads that leave early then do not keep the others under a mask.
fn thread_jumps(code: &mut [Instruction]) {
    for id in (0..code.len()).rev() {
        if let Action::Jump(target) = code[id].action
            && let Instruction { action: Action::Exit, guard: None, .. } = code[target as usize]
        {
            code[id].action = Action::Exit;
        }
    }
}

/// Decoding marks every product and sum that has no rounding mode. Only a sum of such a product keeps the mark.
fn mark_fusable(code: &mut [Instruction]) {
    let mut products = HashSet::new();
    for instruction in code.iter_mut().filter(|instruction| instruction.inexact.fusable) {
        instruction.inexact.fusable = if instruction.opcode.starts_with("mul") {
            products.insert(instruction.destinations[0]);
            false
        } else {
            instruction.sources.iter().any(|source| products.contains(source))
        };
    }
}
