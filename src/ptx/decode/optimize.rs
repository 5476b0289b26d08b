//! Passes over decoded code.

use crate::ptx::kernel::{Action, Instruction, Kernel};
use std::collections::HashSet;

pub fn finish(kernel: &mut Kernel) {
    thread_jumps(&mut kernel.code);
    for function in &kernel.functions {
        mark_fusable(&mut kernel.code[function.code.start as usize..function.code.end as usize]);
    }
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
