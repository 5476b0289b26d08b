//! Decodes one function: gives each declared name its storage, and collects the instructions of its statements.

use super::Linker;
use super::frame;
use crate::ptx::error::{Error, Result};
use crate::ptx::instructions;
use crate::ptx::kernel::{Action, Compute, Flow, Function, Guard, Inexact, Instruction, Operand, Preset};
use crate::ptx::machine::{Active, Block, Trouble};
use crate::ptx::syntax::body::{Argument, Body, Location, Named, Statement};
use crate::ptx::syntax::declaration::Declaration;
use crate::ptx::syntax::outline::{Head, Symbol};
use crate::ptx::types::{Space, Type};
use std::collections::HashMap;
use std::sync::Arc;

/// A thread's local memory on any device.
const MAX_LOCAL_BYTES: u64 = 512 << 10;
/// These lie far beyond real code, and keep a short text from asking for all memory.
const MAX_COLUMNS: u64 = 1 << 22;
const MAX_OPERANDS: usize = 1 << 23;
const MAX_PRESET_COLUMNS: u32 = 1 << 17;

/// Where a name's value lives.
#[derive(Clone, Copy, Debug)]
pub enum Storage {
    Register(Operand),
    /// Bytes that are kept in consecutive columns: the parameters of calls, and promoted stack slots.
    Columns {
        first: Operand,
        size: u32,
    },
    /// Offsets into the kernel's parameters, and into the function's frame.
    KernelParameter(u32),
    Local(u32),
    /// An address in the shared space.
    Shared(u32),
    /// Indices into the module's variables and functions.
    Variable(usize),
    Function(usize),
}

pub struct Decoder<'a, 'l> {
    pub linker: &'a mut Linker<'l>,
    pub statement: &'a Statement<'a>,
    /// The statement's opcode without its modifiers.
    pub name: &'a str,
    /// What is given to each instruction that the statement emits.
    pub guard: Option<Guard>,
    pub inexact: Inexact,
    pub is_entry: bool,
    pub(super) modifiers: Vec<&'a str>,
    pub(super) body: &'a Body<'a>,
    /// The promoted start of the stack frame.
    pub(super) slots: Option<Storage>,
    opcode: Arc<str>,
    function: Function,
    /// By the index of the declaration, and the number within a family of registers.
    storage: HashMap<(usize, u64), Storage>,
    carry: Option<Operand>,
    first_location: u32,
}

impl<'a> Decoder<'a, '_> {
    /// A register that no name refers to.
    pub fn temporary(&mut self, bits: u32) -> Operand {
        let operand = Operand { index: Operand::IN_FRAME + self.function.columns, bits };
        self.function.columns += operand.words();
        operand
    }

    /// The flag of `add.cc` and its kin.
    pub fn carry(&mut self) -> Operand {
        let carry = self.carry.unwrap_or_else(|| self.temporary(1));
        *self.carry.insert(carry)
    }

    pub fn literal(&mut self, value: u64, bits: u32) -> Operand {
        self.linker.preset(Preset::Literal(value), bits)
    }

    pub fn emit(&mut self, flow: Flow, destinations: &[Operand], sources: &[Operand], action: Action) {
        self.linker.operands += destinations.len() + sources.len();
        self.linker.kernel.code.push(Instruction {
            destinations: destinations.into(),
            sources: sources.into(),
            guard: self.guard,
            flow,
            opcode: self.opcode.clone(),
            ptx_line: self.statement.line,
            action,
            location: self.statement.location.map(|location| location + self.first_location),
            inexact: self.inexact,
            needs_no_mask: false,
        });
    }

    pub fn compute(&mut self, flow: Flow, destination: Operand, sources: &[Operand], compute: Compute) {
        self.emit(flow, &[destination], sources, Action::Compute(compute));
    }

    /// Computes into a new register.
    pub fn derive(&mut self, flow: Flow, bits: u32, sources: &[Operand], compute: Compute) -> Operand {
        let result = self.temporary(bits);
        self.compute(flow, result, sources, compute);
        result
    }

    pub fn effect(
        &mut self,
        flow: Flow,
        destinations: &[Operand],
        sources: &[Operand],
        effect: impl Fn(&mut Block, &Instruction, Active) -> Result<(), Trouble> + Send + Sync + 'static,
    ) {
        self.emit(flow, destinations, sources, Action::Effect(Box::new(effect)));
    }

    /// Emits a statement that is one destination and then sources, of these types.
    pub fn simple(&mut self, flow: Flow, result: Type, sources: &[Type], compute: Compute) -> Result<()> {
        let sources = self.sources(sources)?;
        let destination = self.destination(0, result)?;
        self.compute(flow, destination, &sources, compute);
        Ok(())
    }

    /// The index of the statement after a label. It becomes an instruction's id once the function is complete.
    pub fn label(&self, name: &str) -> Result<u32> {
        match self.body.find(self.statement.scope, name) {
            Some((Named::Label(statement), _)) => Ok(statement as u32),
            _ => Err(self.malformed(format!("`{name}` is not a label"))),
        }
    }

    pub fn branch_targets(&self, name: &str) -> Result<Vec<u32>> {
        match self.body.find(self.statement.scope, name) {
            Some((Named::BranchTargets(labels), _)) => labels.into_iter().map(|label| self.label(label)).collect(),
            _ => Err(self.malformed(format!("`{name}` is not a list of branch targets"))),
        }
    }

    /// Storage is given on first use, so a declaration of a billion registers costs nothing.
    pub fn storage(&mut self, name: &str) -> Result<Option<Storage>> {
        let Some((named, number)) = self.body.find(self.statement.scope, name) else {
            return self.module_storage(name);
        };
        let Named::Declared(index) = named else { return Err(self.malformed(format!("`{name}` is a label"))) };
        if let Some(&storage) = self.storage.get(&(index, number)) {
            return Ok(Some(storage));
        }
        let storage = self.allocate(&self.body.declarations[index])?;
        self.storage.insert((index, number), storage);
        Ok(Some(storage))
    }

    fn module_storage(&mut self, name: &str) -> Result<Option<Storage>> {
        let outline = self.linker.outline;
        Ok(Some(match outline.symbols.get(name) {
            None => return Ok(None),
            Some(&Symbol::Function(symbol)) => Storage::Function(symbol),
            Some(&Symbol::Variable(nth)) => match outline.variables[nth].space {
                Some(Space::Global | Space::Const) => Storage::Variable(nth),
                Some(Space::Shared) => Storage::Shared(self.linker.shared_address(&outline.variables[nth])?),
                _ => return Err(Error::unsupported(self.statement.line, format!("the module variable {name}"))),
            },
        }))
    }

    fn allocate(&mut self, declared: &Declaration) -> Result<Storage> {
        let refused = |what: &str| Error::unsupported(declared.line, format!("{what} {}", declared.name));
        match declared.space {
            None if declared.size != u64::from(declared.ty.bytes()) => Err(refused("the vector register")),
            None => Ok(Storage::Register(self.temporary(declared.ty.bits()))),
            Some(Space::Param) => self.columns(declared.size, declared.line),
            Some(Space::Local) => self.local(declared).map(Storage::Local),
            Some(Space::Shared) => self.linker.shared_address(declared).map(Storage::Shared),
            Some(_) => Err(refused("a function's own module variable")),
        }
    }

    fn columns(&mut self, size: u64, line: u32) -> Result<Storage> {
        if size > MAX_LOCAL_BYTES || size / 4 + u64::from(self.function.columns) > MAX_COLUMNS {
            return Err(Error::malformed(line, "the parameter is too large for any device"));
        }
        Ok(Storage::Columns { first: self.temporary(size as u32 * 8).with_bits(32), size: size as u32 })
    }

    fn local(&mut self, declared: &Declaration) -> Result<u32> {
        let offset = u64::from(self.function.local.end).next_multiple_of(declared.align);
        if offset + declared.size > MAX_LOCAL_BYTES {
            return Err(Error::malformed(declared.line, format!("`{}` does not fit in local memory", declared.name)));
        }
        self.function.local.end = (offset + declared.size) as u32;
        if !frame::is_depot(&declared.name) {
            self.function.local_starts.push(offset as u32);
        }
        Ok(offset as u32)
    }

    /// The first columns of a frame are its results and parameters, and its local memory starts with the depot.
    fn lay_out(&mut self, head: &Head) -> Result<()> {
        let signature = head.results.len() + head.parameters.len();
        for (index, declared) in self.body.declarations[..signature].iter().enumerate() {
            let storage = match self.linker.kernel.entry.parameters.get(index).filter(|_| self.is_entry) {
                Some(parameter) => Storage::KernelParameter(parameter.offset as u32),
                None => self.allocate(declared)?,
            };
            self.storage.insert((index, 0), storage);
            if index < head.results.len() {
                self.function.result_words = self.function.columns;
            }
        }
        self.function.parameter_words = self.function.columns - self.function.result_words;
        let is_depot = |it: &&Declaration| frame::is_depot(&it.name) && it.space == Some(Space::Local);
        if let Some(depot) = self.body.declarations.iter().find(is_depot) {
            self.storage(&depot.name)?;
            let used = frame::stack_use(self.body, self.function.local.end.into());
            self.slots = Some(self.columns(used.promoted.into(), depot.line)?);
            (self.function.local.start, self.function.local_starts) = (used.promoted, used.escapes);
        }
        if !self.is_entry {
            (head.results.len()..signature).try_for_each(|index| self.spill_if_addressed(index))?;
        }
        Ok(())
    }

    /// A parameter whose address is taken moves to local memory when the function starts.
    fn spill_if_addressed(&mut self, index: usize) -> Result<()> {
        let declared = &self.body.declarations[index];
        let Some(&Storage::Columns { first, size }) = self.storage.get(&(index, 0)) else { return Ok(()) };
        let is_named = |argument: &Argument| matches!(argument, Argument::Name(name, _) if *name == declared.name);
        let takes_address = |statement: &Statement| matches!(&statement.arguments[..], [_, from] if is_named(from));
        if self.body.statements.iter().any(takes_address) {
            let words =
                Declaration { size: size.next_multiple_of(4).into(), align: declared.align.max(4), ..declared.clone() };
            let offset = self.local(&words)?;
            self.storage.insert((index, 0), Storage::Local(offset));
            instructions::spill(self, first.with_bits(size * 8), offset);
        }
        Ok(())
    }

    fn decode_statement(&mut self, statement: &'a Statement<'a>) -> Result<()> {
        let mut words = statement.opcode.split('.');
        (self.statement, self.name) = (statement, words.next().unwrap_or_default());
        (self.modifiers, self.opcode) = (words.collect(), statement.opcode.as_str().into());
        (self.guard, self.inexact) = (None, Inexact::default());
        if let Some(Argument::Name(name, _) | Argument::Not(name)) = &statement.guard {
            let mut predicate = self.value(&Argument::Name(name, 0), Type::Pred)?;
            // A statement may become several instructions, and the first must not change the guard of the rest.
            if matches!(statement.arguments.first(), Some(Argument::Pair(_))) {
                let original = std::mem::replace(&mut predicate, self.temporary(1));
                instructions::copy(self, predicate, original);
            }
            self.guard = Some(Guard { predicate, negated: matches!(statement.guard, Some(Argument::Not(_))) });
        }
        instructions::decode(self)?;
        if self.linker.operands > MAX_OPERANDS || self.linker.kernel.fixed_columns > MAX_PRESET_COLUMNS {
            return Err(Error::malformed(
                statement.line,
                "the kernel has too many operands or constants for the engine",
            ));
        }
        self.require(self.modifiers.is_empty())
    }
}

/// Decodes the `index`th function of the kernel, and appends its code.
pub fn decode(linker: &mut Linker, index: usize) -> Result<()> {
    let (outline, symbol) = (linker.outline, linker.kernel.functions[index].symbol);
    let head = &outline.functions[symbol];
    let start = head.body.ok_or_else(|| Error::malformed(head.line, format!("`{}` has no body", head.name)))?;
    let body = Body::parse(&outline.text, start, [&head.results[..], &head.parameters].concat())?;
    let (first, first_location) = (linker.kernel.code.len() as u32, linker.kernel.locations.len() as u32);
    let shifted = |it: &Location| Location { inlined_at: it.inlined_at.map(|at| at + first_location), ..*it };
    linker.kernel.locations.extend(body.locations.iter().map(shifted));

    // Control that runs off the end of a function returns.
    let (opcode, arguments) = ("ret".into(), Vec::new());
    let last = Statement { line: head.line, scope: 0, location: None, guard: None, opcode, arguments };
    let mut decoder = Decoder {
        linker,
        statement: &last,
        name: "",
        guard: None,
        inexact: Inexact::default(),
        is_entry: index == 0,
        modifiers: Vec::new(),
        body: &body,
        slots: None,
        opcode: "st.local".into(),
        function: Function { name: head.name.clone(), symbol, ..Function::default() },
        storage: HashMap::new(),
        carry: None,
        first_location,
    };
    decoder.lay_out(head)?;
    let mut starts = Vec::new();
    for statement in body.statements.iter().chain([&last]) {
        starts.push(decoder.linker.kernel.code.len() as u32);
        decoder.decode_statement(statement)?;
    }

    let (function, kernel) = (decoder.function, &mut linker.kernel);
    for instruction in &mut kernel.code[first as usize..] {
        instruction.action.targets_mut().iter_mut().for_each(|target| *target = starts[*target as usize]);
    }
    kernel.functions[index] = Function { code: first..kernel.code.len() as u32, ..function };
    Ok(())
}
