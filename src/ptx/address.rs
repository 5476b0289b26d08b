//! The layout of the address space. Every object sits in the middle of a slot of its own, so an address names its
//! object, and even a far overrun lands in nothing.
//!
//! A generic address has 64 bits. Its first slots are windows onto shared, local and parameter memory, whose own
//! addresses have 32 bits, and the later ones hold allocations.

use super::types::Space;

const SLOT_BITS: u32 = 37;
const WINDOW_SLOT_BITS: u32 = 22;
const FIRST_ALLOCATION: u64 = 8;

/// How many shared arrays, or frames of one stack, a window has room for.
pub const WINDOW_SLOTS: usize = (1 << (32 - WINDOW_SLOT_BITS)) - 1;

const fn middle(slot: u64) -> u64 {
    slot << SLOT_BITS | 1 << (SLOT_BITS - 1)
}

const SHARED: u64 = middle(1);
const LOCAL: u64 = middle(2);
const PARAMETERS: u64 = middle(3);
const FUNCTIONS: u64 = middle(4);

/// The object that an address lies in or nearest to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ObjectId {
    /// A buffer or a module variable, numbered in the order of allocation.
    Allocation(usize),
    /// Dynamic shared memory is the first. The kernel's arrays follow, and then the launch's shared arguments.
    Shared(usize),
    /// The local memory of the call at this depth of a thread's stack.
    Frame(usize),
    Parameters,
}

impl ObjectId {
    pub fn at(address: u64) -> Option<Self> {
        let within = || (address as u32 as usize >> WINDOW_SLOT_BITS).checked_sub(1);
        match address >> SLOT_BITS {
            1 => within().map(Self::Shared),
            2 => within().map(Self::Frame),
            3 => Some(Self::Parameters),
            slot => Some(Self::Allocation(slot.checked_sub(FIRST_ALLOCATION)? as usize)),
        }
    }

    /// Its generic address.
    pub fn address(self) -> u64 {
        match self {
            Self::Allocation(nth) => middle(FIRST_ALLOCATION + nth as u64),
            Self::Shared(nth) => SHARED + u64::from(in_window(nth)),
            Self::Frame(depth) => LOCAL + u64::from(in_window(depth)),
            Self::Parameters => PARAMETERS + u64::from(in_window(0)),
        }
    }
}

/// Where an object starts, in the shared or the local space.
pub fn in_window(nth: usize) -> u32 {
    (nth as u32 + 1) << WINDOW_SLOT_BITS | 1 << (WINDOW_SLOT_BITS - 1)
}

/// The generic address of a space's address 0, if its addresses are not generic already.
pub fn window(space: Space) -> Option<u64> {
    match space {
        Space::Shared => Some(SHARED),
        Space::Local => Some(LOCAL),
        Space::Param => Some(PARAMETERS),
        Space::Generic | Space::Global | Space::Const => None,
    }
}

/// The space of a generic address. Constant memory counts as global.
pub fn space_of(address: u64) -> Space {
    match address >> SLOT_BITS {
        1 => Space::Shared,
        2 => Space::Local,
        3 => Space::Param,
        _ => Space::Global,
    }
}

pub fn of_function(symbol: usize) -> u64 {
    FUNCTIONS + symbol as u64 * 16
}
