//! What can be told about a kernel from its code alone.

use crate::ptx::{Control, Flow, Instruction, Kernel, Operand};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

/// The most instructions in a [`Region`].
const LONGEST_REGION: usize = 1 << 13;

/// The code that a branch decides on, if all that it does is compute values.
pub struct Region {
    /// Where the paths meet again.
    pub join: u32,
    /// The columns that some path writes, counted from the start of the frame.
    pub written: Vec<usize>,
}

pub struct Code {
    pub kernel: Arc<Kernel>,
    pub has_atomics: bool,
    /// Some frame holds several variables whose address is taken.
    pub has_neighbours_in_frames: bool,
    /// The rest is worked out on first use.
    read_first: Vec<Option<Rc<[usize]>>>,
    purity: HashMap<u32, bool>,
    regions: HashMap<u32, Option<Rc<Region>>>,
    used_results: HashMap<u32, bool>,
}

fn is_in_frame(operand: &Operand) -> bool {
    operand.column(0) != operand.column(1)
}

/// Tells an operand's first column from all others in its function.
fn key(operand: &Operand) -> usize {
    operand.column(1 << 30)
}

fn inputs(instruction: &Instruction) -> impl Iterator<Item = &Operand> {
    instruction.sources.iter().chain(instruction.guard.as_ref().map(|guard| &guard.predicate))
}

/// The columns of the running function's frame that these operands take.
fn frame_columns<'a>(operands: impl IntoIterator<Item = &'a Operand>) -> impl Iterator<Item = usize> {
    operands.into_iter().flat_map(|operand| operand.each_word()).filter(is_in_frame).map(|word| word.column(0))
}

fn read_columns(instruction: &Instruction) -> impl Iterator<Item = usize> {
    frame_columns(inputs(instruction))
}

/// Whether an instruction of [`Flow::Memory`] leaves memory as it is.
pub fn is_load(instruction: &Instruction) -> bool {
    instruction.sources.len() == 1
}

fn is_atomic(instruction: &Instruction) -> bool {
    instruction.flow == Flow::Memory && !is_load(instruction) && !instruction.destinations.is_empty()
}

impl Code {
    pub fn new(kernel: Arc<Kernel>) -> Self {
        Self {
            has_atomics: kernel.code.iter().any(is_atomic),
            has_neighbours_in_frames: kernel.functions.iter().any(|function| function.local_starts.len() > 1),
            read_first: vec![None; kernel.functions.len()],
            purity: HashMap::new(),
            regions: HashMap::new(),
            used_results: HashMap::new(),
            kernel,
        }
    }

    /// The columns that some path through a function reads before it writes them. Only these start out unset.
    pub fn read_before_written(&mut self, function: u32) -> Rc<[usize]> {
        self.read_first[function as usize].get_or_insert_with(|| live_at_entry(&self.kernel, function)).clone()
    }

    /// Whether anything reads what an instruction of this function gives.
    pub fn is_result_used(&mut self, function: u32, id: u32) -> bool {
        *self.used_results.entry(id).or_insert_with(|| {
            let (kernel, ids) = (&*self.kernel, &self.kernel.functions[function as usize].code);
            let Some(&result) = kernel.code[id as usize].destinations.first() else { return false };
            let reads = |it: &Instruction| inputs(it).any(|input| key(input) == key(&result));
            if is_in_frame(&result) {
                return result.column(0) < result_words(kernel, function)
                    || instructions(kernel, ids).iter().any(reads);
            }
            // Other columns hold a value only for a moment.
            let writes = |it: &Instruction| it.destinations.iter().any(|written| key(written) == key(&result));
            instructions(kernel, &(id + 1..ids.end)).iter().find(|it| reads(it) || writes(it)).is_some_and(reads)
        })
    }

    pub fn region(&mut self, branch: u32) -> Option<Rc<Region>> {
        if !self.regions.contains_key(&branch) {
            let region = self.find_region(branch).map(Rc::new);
            self.regions.insert(branch, region);
        }
        self.regions[&branch].clone()
    }

    fn find_region(&mut self, branch: u32) -> Option<Region> {
        let kernel = self.kernel.clone();
        let (mut span, mut scanned) = (branch..branch + 1, 0..0);
        while span != scanned && span.len() <= LONGEST_REGION {
            scanned = span.clone();
            for instruction in instructions(&kernel, &scanned) {
                match instruction.control() {
                    Control::Jump(targets) => {
                        targets.iter().for_each(|&target| span = span.start.min(target)..span.end.max(target));
                    }
                    Control::Leave => return None,
                    _ if !self.only_computes(instruction) => return None,
                    _ => {}
                }
            }
        }
        let written = instructions(&kernel, &span).iter().flat_map(|it| frame_columns(&it.destinations));
        (span == scanned).then(|| Region { join: span.end, written: Vec::from_iter(BTreeSet::from_iter(written)) })
    }

    fn only_computes(&mut self, instruction: &Instruction) -> bool {
        match (instruction.control(), instruction.flow) {
            (Control::Call(function), _) => function.is_some_and(|function| self.is_pure(function)),
            (Control::Jump(_), _) | (Control::Leave, Flow::Call) => true,
            (_, Flow::Memory) => is_load(instruction),
            (_, Flow::Branch | Flow::Collective | Flow::Effect) => false,
            _ => true,
        }
    }

    /// Whether a function changes nothing but its own frame.
    fn is_pure(&mut self, function: u32) -> bool {
        if let Some(&is_pure) = self.purity.get(&function) {
            return is_pure;
        }
        // A recursive call finds this.
        self.purity.insert(function, false);
        let (kernel, mut own_pointers) = (self.kernel.clone(), HashSet::new());
        let is_pure = instructions(&kernel, &kernel.functions[function as usize].code).iter().all(|instruction| {
            let is_own = instruction.sources.first().is_some_and(|first| own_pointers.contains(&key(first)));
            let keeps_pointer = matches!(instruction.flow, Flow::Copy | Flow::Rebase | Flow::Add | Flow::Or);
            for destination in &instruction.destinations {
                match instruction.flow == Flow::FrameAddress || (is_own && keeps_pointer) {
                    true => own_pointers.insert(key(destination)),
                    false => own_pointers.remove(&key(destination)),
                };
            }
            (is_own && instruction.flow == Flow::Memory) || self.only_computes(instruction)
        });
        self.purity.insert(function, is_pure);
        is_pure
    }
}

fn instructions<'a>(kernel: &'a Kernel, ids: &Range<u32>) -> &'a [Instruction] {
    &kernel.code[ids.start as usize..ids.end as usize]
}

/// A function's results are the first columns of its frame.
fn result_words(kernel: &Kernel, function: u32) -> usize {
    let calls =
        kernel.code.iter().filter(|it| [Control::Call(Some(function)), Control::Call(None)].contains(&it.control()));
    let most = calls.map(|call| call.destinations.len()).max().unwrap_or(0);
    most.min(kernel.functions[function as usize].columns as usize)
}

/// A run of instructions with one way in.
#[derive(Default)]
struct Stretch {
    read_first: Vec<usize>,
    written: HashSet<usize>,
    predecessors: Vec<usize>,
}

fn stretches(kernel: &Kernel, function: u32) -> Vec<Stretch> {
    let (ids, results) = (kernel.functions[function as usize].code.clone(), result_words(kernel, function));
    let mut starts = BTreeSet::from([ids.start, ids.end]);
    for (id, instruction) in ids.clone().zip(instructions(kernel, &ids)) {
        match instruction.control() {
            Control::Jump(targets) => starts.extend(targets.iter().copied().chain([id + 1])),
            Control::Leave => starts.extend([id + 1]),
            _ => {}
        }
    }
    let starts = Vec::from_iter(starts);
    let mut all: Vec<_> = starts.iter().map(|_| Stretch::default()).collect();
    for (nth, bounds) in starts.windows(2).enumerate() {
        let (code, Stretch { read_first, written, .. }) =
            (instructions(kernel, &(bounds[0]..bounds[1])), &mut all[nth]);
        for instruction in code {
            let returned = if instruction.control() == Control::Leave { 0..results } else { 0..0 };
            read_first.extend(read_columns(instruction).chain(returned).filter(|column| !written.contains(column)));
            if instruction.guard.is_none() {
                written.extend(frame_columns(&instruction.destinations));
            }
        }
        let last = &code[code.len() - 1];
        if let Control::Jump(targets) = last.control() {
            targets.iter().for_each(|to| all[starts.partition_point(|start| start < to)].predecessors.push(nth));
        }
        if last.guard.is_some() || matches!(last.control(), Control::Next | Control::Call(_)) {
            all[nth + 1].predecessors.push(nth);
        }
    }
    all
}

fn live_at_entry(kernel: &Kernel, function: u32) -> Rc<[usize]> {
    let stretches = stretches(kernel, function);
    let mut reads: Vec<_> = stretches
        .iter()
        .zip(0..)
        .flat_map(|(it, nth)| it.read_first.iter().map(move |&column| (column, nth)))
        .collect();
    reads.sort_unstable();
    // For each stretch, the latest column that was found to be live at its start.
    let (mut live, mut at_entry) = (vec![usize::MAX; stretches.len()], Vec::new());
    for (column, nth) in reads {
        let mut waiting: Vec<usize> = vec![nth];
        while let Some(nth) = waiting.pop() {
            if std::mem::replace(&mut live[nth], column) == column {
                continue;
            } else if nth == 0 {
                at_entry.push(column);
            }
            waiting.extend(stretches[nth].predecessors.iter().filter(|&&it| !stretches[it].written.contains(&column)));
        }
    }
    at_entry.into()
}
