//! Turns an entry and the functions that it reaches into a [`Kernel`].
//!
//! This module links: it finds the functions, and lays out constants and shared arrays. `function` resolves the names
//! in one body, and the instruction families give each statement its meaning.

mod frame;
mod function;
mod modifiers;
mod operands;
mod optimize;
mod scratch;

pub use function::{Decoder, Storage};
pub use operands::Address;

use super::address::{self, WINDOW_SLOTS};
use super::builtins::Builtins;
use super::error::{Error, Result};
use super::kernel::{Function, Kernel, Operand, Preset, SharedArray};
use super::machine::limits;
use super::module::Entry;
use super::syntax::declaration::{Declaration, Initial};
use super::syntax::outline::{Outline, Symbol};
use std::collections::HashMap;
use std::sync::Arc;

pub struct Linker<'a> {
    pub kernel: Kernel,
    pub outline: &'a Outline,
    pub builtins: &'a Builtins,
    pub calls_by_pointer: bool,
    /// How many operands the code has so far.
    operands: usize,
    presets: HashMap<(Preset, u32), Operand>,
    /// The shared arrays that are in use, by the line and name of their declaration.
    shared: HashMap<(u32, String), usize>,
}

impl Linker<'_> {
    pub fn preset(&mut self, preset: Preset, bits: u32) -> Operand {
        let kernel = &mut self.kernel;
        let stored = self.presets.entry((preset, bits.div_ceil(32))).or_insert_with(|| {
            let operand = Operand { index: kernel.fixed_columns, bits };
            kernel.fixed_columns += operand.words();
            kernel.presets.push((preset, operand));
            operand
        });
        stored.with_bits(bits)
    }

    /// The index in the kernel of one of the module's functions, which is decoded in its turn.
    pub fn function(&mut self, symbol: usize) -> u32 {
        let functions = &mut self.kernel.functions;
        functions.iter().position(|function| function.symbol == symbol).unwrap_or_else(|| {
            functions.push(Function { symbol, ..Function::default() });
            functions.len() - 1
        }) as u32
    }

    fn shared_address(&mut self, declared: &Declaration) -> Result<u32> {
        let arrays = &mut self.kernel.shared;
        if declared.is_unsized {
            arrays[0].name.clone_from(&declared.name);
            return Ok(address::in_window(0));
        }
        if declared.size > limits::SHARED_BYTES as u64 || arrays.len() >= WINDOW_SLOTS - 1 {
            let message = format!("`{}` does not fit in a block's shared memory", declared.name);
            return Err(Error::malformed(declared.line, message));
        }
        Ok(self.shared_array(declared.line, &declared.name, declared.size as usize))
    }

    /// The address of the array that `line` declares.
    pub fn shared_array(&mut self, line: u32, name: &str, size: usize) -> u32 {
        let arrays = &mut self.kernel.shared;
        address::in_window(*self.shared.entry((line, name.into())).or_insert_with(|| {
            arrays.push(SharedArray { name: name.into(), size });
            arrays.len() - 1
        }))
    }

    /// Any function whose address the module takes may be called through a pointer, whichever kernel made it.
    fn add_pointed_functions(&mut self) {
        let outline = self.outline;
        let initials = outline.variables.iter().flat_map(|variable| &variable.initial);
        let in_tables = initials.filter_map(|(_, initial)| match initial {
            Initial::Address { name, .. } => Some(name.as_str()),
            Initial::Bits(_) => None,
        });
        let moves = outline.text.split(';').filter(|statement| statement.contains("mov."));
        for name in in_tables.chain(moves.filter_map(|statement| statement.rsplit(',').next())) {
            if let Some(&Symbol::Function(symbol)) = outline.symbols.get(name.trim())
                && outline.functions[symbol].body.is_some()
                && !outline.functions[symbol].is_entry
            {
                self.function(symbol);
            }
        }
    }
}

pub fn kernel(outline: &Arc<Outline>, builtins: &Builtins, entry: &Entry, symbol: usize) -> Result<Kernel> {
    let kernel = Kernel {
        entry: entry.clone(),
        code: Vec::new(),
        functions: Vec::new(),
        shared: vec![SharedArray { name: "dynamic shared memory".into(), size: 0 }],
        outline: outline.clone(),
        presets: Vec::new(),
        fixed_columns: 0,
        locations: Vec::new(),
        blocks_communicate: false,
        needs_heap: false,
    };
    let (presets, shared) = Default::default();
    let mut linker = Linker { kernel, outline, builtins, calls_by_pointer: false, operands: 0, presets, shared };
    linker.function(symbol);
    let (mut next, mut has_pointed_functions) = (0, false);
    while next < linker.kernel.functions.len() {
        function::decode(&mut linker, next)?;
        next += 1;
        if linker.calls_by_pointer && !std::mem::replace(&mut has_pointed_functions, true) {
            linker.add_pointed_functions();
        }
    }
    optimize::finish(&mut linker.kernel);
    Ok(linker.kernel)
}
