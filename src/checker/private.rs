//! Each thread's own memory: which words of its frames are set, and which variable a pointer came from.
//!
//! The engine keeps a frame's variables side by side, so an address alone cannot tell an overrun into a neighbour.

use super::marks::{Columns, Mark};
use super::values::base_of;
use crate::ptx::{Flow, Lanes, ObjectId, Step};

/// What a pointer into a frame may reach.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Target {
    /// It is the frame's address, from which those of its variables are made.
    Frame,
    /// Generic addresses.
    Variable { start: u64, end: u64 },
}

#[derive(Default)]
pub struct Private {
    threads: usize,
    /// For each depth of the stack, a column for each word of the frame.
    frames: Vec<Columns>,
    /// For the first column of a register, its target and the threads for which that holds.
    targets: Vec<Option<Target>>,
    holders: Vec<Lanes>,
}

impl Private {
    pub fn new(threads: usize) -> Self {
        Self { threads, ..Self::default() }
    }

    pub fn frame(&mut self, depth: usize) -> &mut Columns {
        while self.frames.len() <= depth {
            self.frames.push(Columns::new(self.threads));
        }
        &mut self.frames[depth]
    }

    pub fn enter(&mut self, depth: usize, words: usize, lanes: &Lanes) {
        let frame = self.frame(depth);
        (0..words).for_each(|word| frame.fill(word, lanes, Mark::BLANK));
    }

    pub fn forget_pointers(&mut self) {
        self.targets.fill(None);
    }

    #[inline(always)]
    fn target(&self, column: usize, lanes: &Lanes) -> Option<Target> {
        let holds = |_: &Target| lanes.warps().all(|(warp, mask)| mask & !self.holders[column].warp(warp) == 0);
        self.targets.get(column).copied().flatten().filter(holds)
    }

    /// The addresses that these threads may reach through the pointer in a column, if that is known.
    pub fn reach(&self, column: usize, lanes: &Lanes) -> Option<std::ops::Range<u64>> {
        match self.target(column, lanes)? {
            Target::Variable { start, end } => Some(start..end),
            Target::Frame => None,
        }
    }

    #[inline(always)]
    fn point(&mut self, column: usize, lanes: &Lanes, target: Option<Target>) {
        match (self.targets.get(column).copied().flatten(), target) {
            (None, None) => {}
            (Some(_), None) => self.holders[column].remove(lanes),
            (old, new) if old == new => self.holders[column].add(lanes),
            _ => {
                if self.targets.len() <= column {
                    self.targets.resize(column + 1, None);
                    self.holders.resize(column + 1, Lanes::default());
                }
                (self.targets[column], self.holders[column]) = (target, lanes.clone());
            }
        }
    }

    pub fn copy_pointer(&mut self, from: usize, to: usize, lanes: &Lanes) {
        self.point(to, lanes, self.target(from, lanes));
    }

    pub fn follow_pointers(&mut self, step: &Step) {
        let (instruction, base) = (step.instruction, base_of(step));
        if step.lanes.is_empty() || instruction.destinations.is_empty() {
            return;
        }
        let of_source = |nth: usize| self.target(instruction.sources[nth].column(base), step.lanes);
        let target = match instruction.flow {
            Flow::FrameAddress => Some(Target::Frame),
            Flow::Copy | Flow::Rebase => of_source(0),
            Flow::Add | Flow::Or | Flow::Subtract => match (of_source(0), of_source(1)) {
                (Some(Target::Frame), None) => variable_at(step),
                (Some(variable), None) => Some(variable),
                (None, Some(variable @ Target::Variable { .. })) if instruction.flow == Flow::Add => Some(variable),
                _ => None,
            },
            _ => None,
        };
        for (nth, word) in instruction.destinations.iter().flat_map(|it| it.each_word()).enumerate() {
            self.point(word.column(base), step.lanes, target.filter(|_| nth == 0));
        }
    }
}

/// Compilers take a variable's address with `add.u64` from the frame's. It ends no later than the next such begins.
fn variable_at(step: &Step) -> Option<Target> {
    let depth = step.stack.len() - 1;
    let function = &step.kernel().functions[step.stack[depth].function as usize];
    let offset = step.value(step.instruction.sources[1], step.lanes.leader());
    let starts = function.local_starts.iter().map(|&start| u64::from(start));
    if &*step.instruction.opcode != "add.u64" || !starts.clone().any(|start| start == offset) {
        return None;
    }
    let end = starts.filter(|&start| start > offset).min().unwrap_or(function.local.end.into());
    let frame = ObjectId::Frame(depth).address();
    Some(Target::Variable { start: frame + offset, end: frame + end })
}
