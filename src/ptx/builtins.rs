//! Functions that a module calls and does not define: `vprintf`, `__assertfail`, `malloc`, `free`, clang's `printf`,
//! and any that the caller adds.

use super::error::FaultKind;
use super::kernel::Instruction;
use super::machine::{Block, Launch, MAX_OUTPUT, Trouble};
use super::memory::Memory;
use super::printf;
use std::collections::HashMap;
use std::sync::Arc;

const MAX_STRING: u64 = 1 << 16;

type Run = dyn Fn(&mut Call) -> Result<(), Trouble> + Send + Sync;

#[derive(Clone)]
pub(super) struct Builtin {
    pub run: Arc<Run>,
    pub uses_heap: bool,
}

#[derive(Clone)]
pub struct Builtins(HashMap<String, Builtin>);

impl Builtins {
    /// `run` is called once for each thread, and on several cores at once unless the launch has an observer.
    pub fn add(&mut self, name: &str, run: impl Fn(&mut Call) -> Result<(), Trouble> + Send + Sync + 'static) {
        self.0.insert(name.into(), Builtin { run: Arc::new(run), uses_heap: false });
    }

    pub(super) fn find(&self, name: &str) -> Option<Builtin> {
        self.0.get(name).cloned()
    }
}

impl Default for Builtins {
    fn default() -> Self {
        let on_heap = |name: &str, run: Arc<Run>| (name.into(), Builtin { run, uses_heap: true });
        let mut builtins = Self([on_heap("malloc", Arc::new(malloc)), on_heap("free", Arc::new(free))].into());
        builtins.add("vprintf", printf::from_buffer);
        builtins.add("printf", printf::from_arguments);
        builtins.add("__assertfail", assert_fail);
        builtins
    }
}

/// One thread's call of a built-in function. An observer is not told of the memory that it reads or writes.
pub struct Call<'c, 'a> {
    pub(super) block: &'c mut Block<'a>,
    instruction: &'c Instruction,
    /// How many words each argument has.
    lengths: &'c [usize],
    pub thread: usize,
}

impl<'c, 'a> Call<'c, 'a> {
    pub(super) fn new(
        block: &'c mut Block<'a>,
        instruction: &'c Instruction,
        lengths: &'c [usize],
        thread: usize,
    ) -> Self {
        Self { block, instruction, lengths, thread }
    }

    pub fn launch(&self) -> &'a Launch<'a> {
        self.block.world.launch
    }

    pub fn memory(&self) -> &'a Memory {
        self.block.world.memory
    }

    /// The words of an argument, or none if the call has too few.
    pub fn words(&self, nth: usize) -> Vec<u32> {
        let (before, len) = (self.lengths.iter().take(nth).sum(), self.lengths.get(nth).copied().unwrap_or(0));
        let words = self.instruction.sources.iter().skip(before).take(len);
        words.map(|&word| self.block.registers.get(word, self.thread) as u32).collect()
    }

    /// An argument of up to 64 bits.
    pub fn argument(&self, nth: usize) -> u64 {
        self.words(nth).into_iter().take(2).rev().fold(0, |value, word| value << 32 | u64::from(word))
    }

    pub fn set_result_words(&mut self, words: &[u32]) {
        for (&destination, &word) in self.instruction.destinations.iter().zip(words) {
            self.block.registers.set(destination, self.thread, word.into());
        }
    }

    pub fn set_result(&mut self, value: u64) {
        self.set_result_words(&[value as u32, (value >> 32) as u32]);
    }

    /// Addresses are generic.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), Trouble> {
        self.block.read_bytes(self.thread, address, 1, bytes)
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Trouble> {
        self.block.write_bytes(self.thread, address, 1, bytes)
    }

    pub fn string(&self, address: u64) -> Result<String, Trouble> {
        let mut bytes = Vec::new();
        for offset in 0..MAX_STRING {
            let mut byte = [0];
            self.read(address.wrapping_add(offset), &mut byte)?;
            if byte == [0] {
                break;
            }
            bytes.extend(byte);
        }
        Ok(String::from_utf8_lossy(&bytes).into())
    }

    pub fn print(&mut self, text: &str) {
        if self.block.output.len() < MAX_OUTPUT {
            self.block.output += text;
        }
    }

    pub fn fault(&self, kind: FaultKind) -> Trouble {
        Trouble::new(self.thread, kind)
    }
}

fn assert_fail(call: &mut Call) -> Result<(), Trouble> {
    let text = |nth| call.string(call.argument(nth));
    Err(call.fault(FaultKind::Assert {
        condition: text(0)?,
        file: text(1)?,
        line: call.argument(2) as u32,
        function: text(3)?,
    }))
}

fn malloc(call: &mut Call) -> Result<(), Trouble> {
    let address = call.memory().heap.as_ref().and_then(|heap| heap.allocate(call.argument(0)));
    call.set_result(address.unwrap_or(0));
    Ok(())
}

fn free(call: &mut Call) -> Result<(), Trouble> {
    let address = call.argument(0);
    if address == 0 || call.memory().heap.as_ref().is_some_and(|heap| heap.free(address)) {
        return Ok(());
    }
    Err(call.fault(FaultKind::Illegal(format!("`free` of {address:#x}, which `malloc` did not return"))))
}
