//! What the checker has seen go wrong, before it is put into words.

use super::marks::{Mark, OriginId};
use super::sites::SiteId;
use super::spot::{Owner, Spot};
use std::collections::{HashMap, HashSet};

/// Past this many reads of unset memory, only their lines are kept.
const MOST_ORIGINS: usize = 1 << 18;
/// A kernel with more faults than this has nothing more to learn from the rest.
const MOST_FAULTS: usize = 1 << 12;

#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub grid: [u32; 3],
    pub block: [u32; 3],
}

/// A thread at a site.
#[derive(Clone, Copy, Debug)]
pub struct Act {
    pub site: SiteId,
    pub block: u64,
    pub thread: usize,
    pub geometry: Geometry,
}

/// Where an unset value first turned up.
#[derive(Clone, Debug)]
pub enum Origin {
    Memory(Act, Spot),
    /// A register, a private variable, or memory whose address was not kept.
    Variable(SiteId),
    /// A shuffle read a lane that takes no part in it.
    Shuffle(SiteId),
}

impl Origin {
    pub fn site(&self) -> SiteId {
        match *self {
            Self::Memory(Act { site, .. }, _) | Self::Variable(site) | Self::Shuffle(site) => site,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Use {
    Branch(Act),
    Address(Act),
    /// With the site of the write, if that is known.
    Output(Spot, Option<SiteId>),
}

/// What would have ordered two accesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    WithinWarp,
    WithinBlock,
    /// A barrier lies between them, without the flag for this memory.
    BarrierFlags,
    BetweenBlocks,
    /// The earlier one is a copy that nobody has waited for.
    Copy,
    /// Both are atomic, and one only within its block.
    Scope,
}

#[derive(Clone, Debug)]
pub enum Fault {
    Race {
        spot: Spot,
        earlier: Act,
        later: Act,
        gap: Gap,
    },
    Outside {
        spot: Spot,
        act: Act,
    },
    OutsideImage {
        buffer: Option<usize>,
        texel: [i64; 3],
        extent: [usize; 3],
        act: Act,
    },
    /// The array, which is known by its type, may be a part of the owner.
    OutsideArray {
        owner: Owner,
        array: String,
        index: i64,
        act: Act,
    },
    Misaligned {
        spot: Spot,
        act: Act,
    },
    Unset {
        origin: Origin,
        used: Use,
    },
    /// Two threads that should be at one barrier are not.
    SplitBarrier {
        one: Act,
        other: Act,
    },
    ExitBeforeBarrier {
        waiter: Act,
        leaver: Act,
    },
    /// Too few threads reach a barrier for it to open.
    StuckBarrier {
        waiter: Act,
    },
    NotInOwnMask {
        act: Act,
        mask: u32,
    },
    AbsentLane {
        act: Act,
        mask: u32,
        lane: u32,
    },
}

#[derive(Default)]
pub struct Faults {
    pub all: Vec<Fault>,
    seen: HashSet<[u64; 3]>,
    origins: Vec<Origin>,
    by_site: HashMap<(SiteId, bool), OriginId>,
    /// The reads whose value a thread goes on to verify with an atomic operation.
    pub guesses: HashSet<SiteId>,
}

impl Faults {
    /// Keeps one fault for two sites and an object, which is known by its address. The many repeats cost little.
    pub fn add(&mut self, sites: [SiteId; 2], object: u64, fault: impl FnOnce() -> Fault) {
        if self.all.len() < MOST_FAULTS && self.seen.insert([sites[0].into(), sites[1].into(), object]) {
            self.all.push(fault());
        }
    }

    pub fn origin(&self, id: OriginId) -> &Origin {
        &self.origins[id as usize]
    }

    /// Gives a mark that has just been read for the first time its origin.
    pub fn trace(&mut self, mark: Mark, origin: Origin) -> Mark {
        let mut add = |origin| {
            self.origins.push(origin);
            self.origins.len() as OriginId - 1
        };
        let id = match origin {
            Origin::Memory(..) => add(origin),
            Origin::Variable(site) => *self.by_site.entry((site, false)).or_insert_with(|| add(origin)),
            Origin::Shuffle(site) => *self.by_site.entry((site, true)).or_insert_with(|| add(origin)),
        };
        Mark::unset(mark.bits, id)
    }

    pub fn has_room_for_origins(&self) -> bool {
        self.origins.len() < MOST_ORIGINS
    }
}

impl Geometry {
    pub fn threads(self) -> usize {
        self.block.iter().product::<u32>() as usize
    }
}
