//! One call of a built-in function: takes its arguments apart into lanes, and puts its result together.

use super::mangling::{Parameter, Shape};
use crate::ptx::decode::Decoder;
use crate::ptx::float::{F16, Rounding};
use crate::ptx::instructions::{compare, memory, moves};
use crate::ptx::kernel::{Compute, Flow, Operand};
use crate::ptx::machine::each_thread;
use crate::ptx::observer::{Access, AccessKind};
use crate::ptx::types::{Space, Type};

/// A lane is a register of 32 or 64 bits. A narrower number is extended as its type says.
pub struct Call<'c, 'a, 'l> {
    pub it: &'c mut Decoder<'a, 'l>,
    pub name: &'c str,
    pub parameters: Vec<Parameter<'c>>,
    arguments: &'c [Vec<Operand>],
    results: &'c [Operand],
}

#[derive(Clone, Copy)]
pub struct Pointer {
    pub address: Operand,
    pub space: Space,
    pub shape: Shape,
}

impl Pointer {
    /// A plain access to one lane of what it points to.
    pub fn access(self, kind: AccessKind, lane: u32) -> Access {
        let bytes = self.shape.ty.bytes();
        Access { signed: self.shape.ty.is_signed(), ..memory::plain(kind, self.space, (lane * bytes).into(), bytes, 1) }
    }
}

pub fn register_bits(ty: Type) -> u32 {
    ty.bits().max(32)
}

pub fn read_float(ty: Type, bits: u64) -> f64 {
    match ty {
        Type::F32 => f32::from_bits(bits as u32).into(),
        Type::F16 => F16.widen(bits),
        _ => f64::from_bits(bits),
    }
}

pub fn write_float(ty: Type, value: f64) -> u64 {
    match ty {
        Type::F32 => (value as f32).to_bits().into(),
        Type::F16 => F16.round(value, Rounding::Nearest),
        _ => value.to_bits(),
    }
}

impl<'c, 'a, 'l> Call<'c, 'a, 'l> {
    /// Absent if the arguments are not what the symbol says.
    pub fn new(
        it: &'c mut Decoder<'a, 'l>,
        name: &'c str,
        parameters: Vec<Parameter<'c>>,
        arguments: &'c [Vec<Operand>],
        results: &'c [Operand],
    ) -> Option<Self> {
        let fits = |(parameter, words): (&Parameter, &Vec<Operand>)| match parameter {
            Parameter::Value(shape) => words.len() == shape.bytes().div_ceil(4) as usize,
            _ => matches!(words.len(), 1 | 2),
        };
        let is_sound = parameters.len() <= arguments.len() && parameters.iter().zip(arguments).all(fits);
        is_sound.then_some(Self { it, name, parameters, arguments, results })
    }

    pub fn shape(&self, nth: usize) -> Option<Shape> {
        if let Parameter::Value(shape) = self.parameters.get(nth)? { Some(*shape) } else { None }
    }

    /// An argument of up to 64 bits, as it is.
    pub fn whole(&self, nth: usize) -> Option<Operand> {
        let words = self.arguments.get(nth).filter(|words| words.len() <= 2)?;
        Some(words.first()?.with_bits(words.len() as u32 * 32))
    }

    pub fn pointer(&self, nth: usize) -> Option<Pointer> {
        let &Parameter::Pointer(space, Some(shape)) = self.parameters.get(nth)? else { return None };
        Some(Pointer { address: self.whole(nth)?, space, shape })
    }

    /// A scalar stands for every lane.
    pub fn lane(&mut self, nth: usize, lane: u32) -> Option<Operand> {
        let Shape { ty, lanes } = self.shape(nth)?;
        let at = Some(if lanes == 1 { 0 } else { lane }).filter(|&lane| lane < lanes)? * ty.bits();
        let word = self.arguments[nth][at as usize / 32];
        if ty.bits() >= 32 {
            return Some(word.with_bits(ty.bits()));
        }
        let extended = self.it.temporary(32);
        moves::extract(self.it, extended, word, at % 32, ty.bits(), ty.is_signed());
        Some(extended)
    }

    pub fn lanes(&mut self, nth: usize) -> Option<Vec<Operand>> {
        (0..self.shape(nth)?.lanes).map(|lane| self.lane(nth, lane)).collect()
    }

    /// Returns these lanes. Absent if the caller expects another size.
    pub fn give(&mut self, ty: Type, lanes: &[Operand]) -> Option<()> {
        let (bits, results) = (ty.bits(), self.results);
        if results.len() != (Shape { ty, lanes: lanes.len() as u32 }).bytes().div_ceil(4) as usize {
            return None;
        }
        for (lane, at) in lanes.iter().zip((0..).step_by(bits as usize)) {
            let (word, lane) = (results[at as usize / 32], lane.with_bits(bits));
            if bits >= 32 {
                moves::copy(self.it, word, lane);
            } else if at % 32 == 0 {
                moves::extract(self.it, word, lane, 0, bits, ty.is_signed());
            } else {
                moves::insert(self.it, word, word, lane, at % 32);
            }
        }
        Some(())
    }

    /// Returns, for each lane, what `make` makes of that lane of the first `count` arguments.
    pub fn give_each(
        &mut self,
        ty: Type,
        count: usize,
        mut make: impl FnMut(&mut Self, &[Operand]) -> Operand,
    ) -> Option<()> {
        let width = (0..count).filter_map(|nth| self.shape(nth)).map(|shape| shape.lanes).max()?;
        let mut lanes = Vec::new();
        for lane in 0..width {
            let sources: Vec<_> = (0..count).map(|nth| self.lane(nth, lane)).collect::<Option<_>>()?;
            lanes.push(make(self, &sources));
        }
        self.give(ty, &lanes)
    }

    /// The whole of a function whose `count` arguments are combined lane by lane.
    pub fn map(&mut self, ty: Type, count: usize, compute: impl Fn() -> Compute) -> Option<()> {
        (count == self.parameters.len()).then_some(())?;
        self.give_each(ty, count, |call, sources| call.compute(ty, sources, compute()))
    }

    pub fn compute(&mut self, ty: Type, sources: &[Operand], compute: Compute) -> Operand {
        self.it.derive(Flow::Arithmetic, register_bits(ty), sources, compute)
    }

    pub fn apply(
        &mut self,
        ty: Type,
        sources: &[Operand],
        function: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static,
    ) -> Operand {
        self.compute(ty, sources, each_thread(function))
    }

    pub fn predicate(
        &mut self,
        sources: &[Operand],
        test: impl Fn([u64; 4]) -> bool + Send + Sync + 'static,
    ) -> Operand {
        self.it.derive(Flow::Arithmetic, 1, sources, each_thread(move |values| test(values).into()))
    }

    pub fn select(&mut self, predicate: Operand, if_true: Operand, if_false: Operand) -> Operand {
        self.it.derive(Flow::Select, if_true.bits, &[if_true, if_false, predicate], compare::selection(if_true.bits))
    }

    pub fn load(&mut self, pointer: Pointer, lane: u32) -> Operand {
        let value = self.it.temporary(register_bits(pointer.shape.ty));
        memory::emit_access(self.it, pointer.access(AccessKind::Read, lane), pointer.address, &[value]);
        value
    }

    pub fn store(&mut self, pointer: Pointer, lane: u32, value: Operand) {
        let value = value.with_bits(pointer.shape.ty.bits());
        memory::emit_access(self.it, pointer.access(AccessKind::Write, lane), pointer.address, &[value]);
    }
}
