//! A parsed module: its entries and variables, and the kernels that have been decoded from it.

use super::builtins::Builtins;
use super::decode;
use super::error::{Error, Result};
use super::kernel::Kernel;
use super::syntax::outline::{Head, Outline, Symbol};
use super::types::{Space, Type};
use std::sync::{Arc, OnceLock};

/// The most bytes that a kernel's parameters take on any device.
const MAX_PARAMETER_BYTES: u64 = 32764;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub name: String,
    /// Its place in the bytes that a launch is given.
    pub offset: usize,
    pub size: usize,
    /// For a struct, this is `b8`.
    pub ty: Type,
    /// The space that a pointer points into, if the PTX says.
    pub points_to: Option<Space>,
}

/// What is known of a kernel without reading its body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub name: String,
    pub parameters: Vec<Parameter>,
    pub parameter_bytes: usize,
    /// The product of `.maxntid`.
    pub max_threads: Option<u64>,
    /// `.reqntid`
    pub required_block: Option<[u64; 3]>,
}

impl Entry {
    fn new(head: &Head) -> Result<Self> {
        let (mut parameters, mut end) = (Vec::new(), 0u64);
        for declared in &head.parameters {
            let offset = end.next_multiple_of(declared.align);
            end = offset + declared.size;
            if end > MAX_PARAMETER_BYTES {
                let message = format!("the parameters of `{}` take more than {MAX_PARAMETER_BYTES} bytes", head.name);
                return Err(Error::malformed(declared.line, message));
            }
            let (name, ty, points_to) = (declared.name.clone(), declared.ty, declared.points_to);
            parameters.push(Parameter { name, offset: offset as usize, size: declared.size as usize, ty, points_to });
        }
        let sizes = |directive: &str| {
            let (_, numbers) = head.tuning.iter().find(|(name, _)| name == directive)?;
            Some([0, 1, 2].map(|axis| numbers.get(axis).copied().unwrap_or(1)))
        };
        Ok(Self {
            name: head.name.clone(),
            parameters,
            parameter_bytes: end as usize,
            max_threads: sizes("maxntid").map(|sizes| sizes.into_iter().fold(1, u64::saturating_mul)),
            required_block: sizes("reqntid"),
        })
    }
}

/// A `__device__` or `__constant__` variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variable<'a> {
    pub name: &'a str,
    pub space: Space,
    pub size: usize,
}

pub struct Module {
    pub(super) outline: Arc<Outline>,
    builtins: Builtins,
    entries: Vec<(Entry, OnceLock<Result<Arc<Kernel>>>)>,
}

impl Module {
    /// Reads the top level only. A function's body is read when a kernel first reaches it.
    pub fn parse(text: &str) -> Result<Self> {
        Self::with_builtins(text, Builtins::default())
    }

    /// Like [`Self::parse`], with a choice of what stands in for the functions that the text does not define.
    pub fn with_builtins(text: &str, builtins: Builtins) -> Result<Self> {
        let outline = Arc::new(Outline::parse(text)?);
        let heads = outline.functions.iter().filter(|head| head.is_entry && head.body.is_some());
        let entries = heads.map(|head| Ok((Entry::new(head)?, OnceLock::new()))).collect::<Result<_>>()?;
        Ok(Self { outline, builtins, entries })
    }

    /// The architecture in `.target`, such as `sm_90`.
    pub fn target(&self) -> &str {
        &self.outline.target
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().map(|(entry, _)| entry)
    }

    pub fn variables(&self) -> impl Iterator<Item = Variable<'_>> {
        self.outline.variables.iter().filter_map(|declared| {
            let space = declared.space.filter(|space| matches!(space, Space::Global | Space::Const))?;
            Some(Variable { name: &declared.name, space, size: declared.size as usize })
        })
    }

    /// Decodes an entry and the functions that it reaches, once.
    pub fn kernel(&self, name: &str) -> Result<Arc<Kernel>> {
        let found = self.entries.iter().find(|(entry, _)| entry.name == name);
        let (Some((entry, kernel)), Some(&Symbol::Function(index))) = (found, self.outline.symbols.get(name)) else {
            return Err(Error::NoEntry(name.into()));
        };
        kernel.get_or_init(|| decode::kernel(&self.outline, &self.builtins, entry, index).map(Arc::new)).clone()
    }
}
