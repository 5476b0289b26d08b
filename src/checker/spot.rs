//! A place in memory, in the terms of the kernel's author.

use crate::manifest::Case;
use crate::ptx::{Kernel, Object, ObjectId, Space};
use crate::source::symbol::Name;
use std::rc::Rc;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    /// Its place in [`Case::buffers`].
    Buffer(usize),
    Variable {
        name: Rc<str>,
        is_constant: bool,
    },
    Shared(Rc<str>),
    /// Shared memory whose size the launch gives. Kernels carve it into arrays of several types.
    Pool(Rc<str>),
    /// A variable of the function with this name.
    Private(Rc<str>),
    Parameters,
    /// What the engine provides, such as the heap. Only its bounds are checked.
    Provided(Rc<str>),
    /// The address is near no object.
    Nothing,
}

#[derive(Clone, Debug)]
pub struct Spot {
    pub owner: Owner,
    /// In bytes: where an access starts, how long it is, and how long its owner is.
    pub offset: i64,
    pub size: u32,
    pub len: u64,
}

/// A name as the source spells it. Compilers put the function's name before that of its arrays.
pub fn source_name(symbol: &str) -> Rc<str> {
    let name = Name::of_symbol(symbol);
    name.bare().rsplit("_$_").next().unwrap_or_default().into()
}

impl Owner {
    /// `shared_arguments` names the launch's `local` arguments.
    pub fn of(object: &Object, case: &Case, kernel: &Kernel, shared_arguments: &[String]) -> Self {
        let is_provided = object.name.contains(' ');
        match object.id {
            ObjectId::Allocation(nth) if nth < case.buffers.len() => Self::Buffer(nth),
            ObjectId::Shared(nth) if nth >= kernel.shared.len() => {
                Self::Pool(shared_arguments.get(nth - kernel.shared.len()).map_or(object.name, |it| it).into())
            }
            ObjectId::Shared(0) => Self::Pool(source_name(object.name)),
            _ if is_provided => Self::Provided(object.name.into()),
            ObjectId::Allocation(_) => Self::variable(object),
            ObjectId::Shared(_) => Self::Shared(source_name(object.name)),
            ObjectId::Frame(_) => Self::Private(source_name(object.name)),
            ObjectId::Parameters => Self::Parameters,
        }
    }

    pub fn variable(object: &Object) -> Self {
        Self::Variable { name: source_name(object.name), is_constant: object.space == Space::Const }
    }

    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Shared(_) | Self::Pool(_))
    }

    /// What an `allow` calls it.
    pub fn name<'a>(&'a self, case: &'a Case) -> Option<&'a str> {
        match self {
            Self::Buffer(buffer) => Some(&case.buffers[*buffer].name),
            Self::Variable { name, .. } | Self::Shared(name) | Self::Pool(name) => Some(name),
            _ => None,
        }
    }
}

impl Spot {
    /// The flat index in a buffer, in scalars or in structs. Elsewhere it is in units of the access.
    pub fn index(&self, case: &Case) -> Option<usize> {
        let offset = usize::try_from(self.offset).ok()?;
        let Owner::Buffer(buffer) = self.owner else {
            return self.owner.name(case).map(|_| offset / self.size as usize);
        };
        let buffer = &case.buffers[buffer];
        let (element, within) = (offset / buffer.stride, offset % buffer.stride);
        Some(buffer.element.map_or(element, |it| element * it.lanes + (within / it.scalar.size()).min(it.lanes - 1)))
    }
}
