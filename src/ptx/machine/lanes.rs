//! Sets of the threads of one block.

/// The set bits of a mask, lowest first.
#[inline]
pub fn lanes_of(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % 32)?;
        mask &= mask - 1;
        Some(lane)
    })
}

/// A mask for each of up to 32 warps.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Lanes {
    /// The warps whose mask is not zero.
    occupied: u32,
    masks: [u32; 32],
}

impl Lanes {
    /// The threads below `threads`.
    pub fn first(threads: usize) -> Self {
        let mut lanes = Self::default();
        for warp in 0..threads.div_ceil(32) {
            lanes.set_warp(warp, u32::MAX >> (32 - (threads - warp * 32).min(32)));
        }
        lanes
    }

    pub fn in_warp(warp: usize, mask: u32) -> Self {
        let mut lanes = Self::default();
        lanes.set_warp(warp, mask);
        lanes
    }

    #[inline]
    pub fn warp(&self, warp: usize) -> u32 {
        self.masks[warp]
    }

    #[inline]
    pub fn set_warp(&mut self, warp: usize, mask: u32) {
        self.masks[warp] = mask;
        self.occupied = self.occupied & !(1 << warp) | u32::from(mask != 0) << warp;
    }

    /// Each warp that has a thread in the set, with its mask.
    #[inline]
    pub fn warps(&self) -> impl Iterator<Item = (usize, u32)> {
        lanes_of(self.occupied).map(|warp| (warp, self.masks[warp]))
    }

    pub fn threads(&self) -> impl Iterator<Item = usize> {
        self.warps().flat_map(|(warp, mask)| lanes_of(mask).map(move |lane| warp * 32 + lane))
    }

    /// The first thread, or 0 if there is none.
    #[inline]
    pub fn leader(&self) -> usize {
        self.warps().next().map_or(0, |(warp, mask)| warp * 32 + mask.trailing_zeros() as usize)
    }

    pub fn contains(&self, thread: usize) -> bool {
        self.masks[thread / 32] >> (thread % 32) & 1 == 1
    }

    pub fn is_empty(&self) -> bool {
        self.occupied == 0
    }

    pub fn count(&self) -> u32 {
        self.warps().map(|(_, mask)| mask.count_ones()).sum()
    }

    pub fn add(&mut self, other: &Self) {
        other.warps().for_each(|(warp, mask)| self.masks[warp] |= mask);
        self.occupied |= other.occupied;
    }

    pub fn remove(&mut self, other: &Self) {
        other.warps().for_each(|(warp, mask)| self.set_warp(warp, self.masks[warp] & !mask));
    }
}

/// The threads that run an instruction. There is at least one.
#[derive(Clone, Copy)]
pub struct Active<'a> {
    pub lanes: &'a Lanes,
    /// No other thread will read the destination, so a write needs no mask.
    pub whole: bool,
}

impl Active<'_> {
    /// The lanes to write in a warp whose active lanes are `mask`.
    #[inline(always)]
    pub fn write_mask(self, mask: u32) -> u32 {
        if self.whole { u32::MAX } else { mask }
    }
}
