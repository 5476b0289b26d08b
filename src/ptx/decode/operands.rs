//! Turns a statement's arguments into operands and addresses, and checks their sizes.

use super::frame;
use super::function::{Decoder, Storage};
use crate::ptx::address;
use crate::ptx::error::{Error, Result};
use crate::ptx::instructions;
use crate::ptx::kernel::{Operand, Preset};
use crate::ptx::syntax::body::Argument;
use crate::ptx::syntax::declaration::Literal;
use crate::ptx::types::{B64, Space, Type};

/// What `[a + 4]` stands for.
pub enum Address {
    Memory {
        base: Operand,
        offset: i64,
        space: Space,
    },
    /// Bytes that are kept in columns, from `first` on.
    Columns {
        first: Operand,
        size: u32,
        offset: i64,
    },
    /// An offset into the kernel's parameters.
    KernelParameter(i64),
}

impl<'a> Decoder<'a, '_> {
    pub fn arguments(&self) -> &'a [Argument<'a>] {
        &self.statement.arguments
    }

    pub fn argument(&self, nth: usize) -> Result<&'a Argument<'a>> {
        self.arguments().get(nth).ok_or_else(|| self.malformed("too few operands"))
    }

    pub fn arity(&self, count: usize) -> Result<()> {
        let found = self.arguments().len();
        if found == count { Ok(()) } else { Err(self.malformed(format!("expected {count} operands, found {found}"))) }
    }

    pub fn source(&mut self, nth: usize, ty: Type) -> Result<Operand> {
        self.value(self.argument(nth)?, ty)
    }

    /// All the arguments after the first.
    pub fn sources(&mut self, types: &[Type]) -> Result<Vec<Operand>> {
        self.arity(types.len() + 1)?;
        types.iter().enumerate().map(|(nth, &ty)| self.source(nth + 1, ty)).collect()
    }

    pub fn destination(&mut self, nth: usize, ty: Type) -> Result<Operand> {
        self.target(self.argument(nth)?, ty)
    }

    /// The first argument, which may be `d|p`.
    pub fn destination_pair(&mut self, ty: Type) -> Result<(Operand, Option<Operand>)> {
        match self.argument(0)? {
            Argument::Pair(pair) => Ok((self.target(&pair[0], ty)?, Some(self.target(&pair[1], Type::Pred)?))),
            single => Ok((self.target(single, ty)?, None)),
        }
    }

    pub fn immediate(&self, nth: usize) -> Result<i64> {
        match self.argument(nth)? {
            Argument::Literal(Literal::Integer(value)) => Ok(*value),
            _ => Err(self.malformed(format!("operand {} must be a whole number", nth + 1))),
        }
    }

    /// The `count` items of `{a, b}`. One item needs no braces.
    pub fn items(&self, argument: &'a Argument<'a>, count: usize) -> Result<&'a [Argument<'a>]> {
        let items = if let Argument::Vector(items) = argument { items } else { std::slice::from_ref(argument) };
        if items.len() == count { Ok(items) } else { Err(self.malformed(format!("expected a vector of {count}"))) }
    }

    pub fn vector_source(&mut self, nth: usize, count: usize, ty: Type) -> Result<Vec<Operand>> {
        self.items(self.argument(nth)?, count)?.iter().map(|item| self.value(item, ty)).collect()
    }

    pub fn vector_destination(&mut self, nth: usize, count: usize, ty: Type) -> Result<Vec<Operand>> {
        self.items(self.argument(nth)?, count)?.iter().map(|item| self.target(item, ty)).collect()
    }

    /// A register that takes exactly the columns of `ty`.
    pub fn target(&mut self, argument: &Argument, ty: Type) -> Result<Operand> {
        let register = self.wide_target(argument, ty)?;
        let fits = register.words() == ty.bits().div_ceil(32);
        if fits { Ok(register) } else { Err(self.malformed("the destination is too wide")) }
    }

    /// A register that may be wider than `ty`, as for a load or a conversion.
    pub fn wide_target(&mut self, argument: &Argument, ty: Type) -> Result<Operand> {
        let Argument::Name(name, 0) = *argument else {
            return Err(self.malformed("the destination is not a register"));
        };
        if name == "_" {
            return Ok(self.temporary(ty.bits()));
        }
        match self.storage(name)? {
            Some(Storage::Register(register)) => self.check_width(name, register, ty).map(|()| register),
            _ => Err(self.malformed(format!("`{name}` is not a declared register"))),
        }
    }

    fn check_width(&self, name: &str, register: Operand, ty: Type) -> Result<()> {
        let fits = register.bits >= ty.bits() && (register.bits > 64) == (ty.bits() > 64);
        if fits { Ok(()) } else { Err(self.malformed(format!("`{name}` has the wrong size"))) }
    }

    /// The value of an argument, as an operand with the bits of `ty`.
    pub fn value(&mut self, argument: &Argument, ty: Type) -> Result<Operand> {
        let bits = ty.bits();
        let (name, offset) = match *argument {
            Argument::Literal(literal) if bits <= 64 => return Ok(self.literal(literal.bits(ty), bits)),
            Argument::Not(name) if ty == Type::Pred => {
                let predicate = self.value(&Argument::Name(name, 0), ty)?;
                return Ok(instructions::not(self, predicate));
            }
            Argument::Name(name, offset) => (name, offset),
            _ => return Err(self.malformed("an operand has the wrong form")),
        };
        let address = match self.storage(name)? {
            Some(Storage::Register(register)) if offset == 0 => {
                return self.check_width(name, register, ty).map(|()| register.with_bits(bits));
            }
            _ if bits > 64 => return Err(self.malformed(format!("`{name}` has the wrong size"))),
            None if offset == 0 && name.starts_with('%') => return instructions::special_register(self, name, bits),
            None => return Err(self.malformed(format!("`{name}` is not declared"))),
            Some(Storage::Register(_) | Storage::Columns { .. }) => {
                return Err(Error::unsupported(self.statement.line, format!("the address of {name}")));
            }
            Some(Storage::Local(start)) => {
                return Ok(instructions::frame_address(self, start.wrapping_add(offset as u32)).with_bits(bits));
            }
            Some(Storage::Variable(nth)) => return Ok(self.linker.preset(Preset::Variable(nth, offset), bits)),
            Some(Storage::KernelParameter(start)) => (address::in_window(0) + start).into(),
            Some(Storage::Shared(start)) => start.into(),
            Some(Storage::Function(symbol)) => address::of_function(symbol),
        };
        Ok(self.literal(address.wrapping_add_signed(offset), bits))
    }

    /// The `nth` argument as an address for an instruction that names `space`.
    pub fn address(&mut self, nth: usize, space: Space) -> Result<Address> {
        let inner = match self.argument(nth)? {
            Argument::Address(inner) if inner.len() == 1 => &inner[0],
            _ => return Err(self.malformed(format!("operand {} must be an address", nth + 1))),
        };
        let Argument::Name(name, offset) = *inner else {
            return Ok(Address::Memory { base: self.value(inner, B64)?, offset: 0, space });
        };
        if let Some(Storage::Columns { first, size }) = self.slots
            && frame::is_stack_pointer(name)
            && (0..size.into()).contains(&offset)
        {
            return Ok(Address::Columns { first, size, offset });
        }
        let space = match self.storage(name)? {
            Some(Storage::Register(base)) if base.bits == 32 || base.bits == 64 => {
                // A function's parameter is in local memory once its address is taken.
                let space = if space == Space::Param && !self.is_entry { Space::Local } else { space };
                return Ok(Address::Memory { base, offset, space });
            }
            Some(Storage::Columns { first, size }) => return Ok(Address::Columns { first, size, offset }),
            Some(Storage::KernelParameter(start)) => {
                return Ok(Address::KernelParameter(offset.wrapping_add(start.into())));
            }
            Some(Storage::Local(_)) => Space::Local,
            Some(Storage::Shared(_)) => Space::Shared,
            _ => space,
        };
        Ok(Address::Memory { base: self.value(&Argument::Name(name, 0), B64)?, offset, space })
    }

    /// An address for an instruction that works on real memory only.
    pub fn memory_address(&mut self, nth: usize, space: Space) -> Result<(Operand, i64, Space)> {
        match self.address(nth, space)? {
            Address::Memory { base, offset, space } => Ok((base, offset, space)),
            _ => Err(self.malformed("a parameter cannot be used")),
        }
    }
}
