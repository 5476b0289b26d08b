//! Shares out the budget: which launches run, which of their groups, and for how long.
//!
//! Work is counted in thread-instructions, and what takes longer than one counts as several. No clock is read, so a
//! verdict is the same on every machine.

use crate::manifest::case::Launch;
use std::collections::{BTreeSet, HashMap};

/// For a whole case.
const BUDGET: u64 = 400_000_000;

/// What things cost, in thread-instructions.
pub mod cost {
    /// An instruction, however few threads run it.
    pub const STEP: u64 = 200;
    /// One thread's use of one word of shared or global memory.
    pub const ACCESS: u64 = 16;
    /// One thread's work that is not done for a whole warp at a time.
    pub const SINGLE: u64 = 150;
    pub const CLOCK_NODE: u64 = 150;
    pub const PAGE: u64 = 12_000;
    pub const BLOCK: u64 = 10_000;
    pub const LAUNCH: u64 = 100_000;
}

/// Gives each launch of a case its allowance.
pub struct Budget {
    /// Half of the budget goes to whichever launches come first. Absent if there is no limit.
    pool: Option<u64>,
    /// The other half is kept for the first and the last launch of each kernel.
    favoured: BTreeSet<usize>,
    share: u64,
}

impl Budget {
    pub fn new(launches: &[Launch], is_full: bool) -> Self {
        let mut ends = HashMap::new();
        for (nth, launch) in launches.iter().enumerate() {
            ends.entry(&launch.entry).or_insert([nth; 2])[1] = nth;
        }
        let favoured: BTreeSet<_> = ends.into_values().flatten().collect();
        Self { pool: (!is_full).then_some(BUDGET / 2), share: BUDGET / 2 / favoured.len().max(1) as u64, favoured }
    }

    /// For the next run of the `nth` launch, if it is to run.
    pub fn allowance(&mut self, nth: usize) -> Option<u64> {
        let Some(pool) = &mut self.pool else { return Some(u64::MAX) };
        if self.favoured.remove(&nth) {
            *pool += self.share;
        }
        Some(*pool).filter(|&pool| pool > cost::LAUNCH)
    }

    pub fn charge(&mut self, spent: u64) {
        self.pool = self.pool.map(|pool| pool.saturating_sub(spent));
    }
}

/// The groups that are most likely to go wrong: the first, the last, their neighbours along each axis, the corners
/// and two in the middle.
fn telling_groups(grid: [u32; 3]) -> Vec<u64> {
    let [x, y, z] = grid.map(u64::from);
    let (last, strides) = (x * y * z - 1, [1, x, x * y]);
    let [right, bottom, back] = [x - 1, (y - 1) * x, (z - 1) * x * y];
    let middle = x / 2 + y / 2 * x + z / 2 * x * y;
    let mut groups = vec![0, last];
    groups.extend(strides);
    groups.extend([right, bottom, back, right + bottom, right + back, bottom + back]);
    groups.extend(strides.iter().filter_map(|&stride| last.checked_sub(stride)));
    groups.extend([middle, middle + 1]);
    let mut seen = BTreeSet::new();
    groups.retain(|&group| group <= last && seen.insert(group));
    groups
}

/// Counts the work of one launch, and says when it has had enough.
pub struct Meter {
    pub spent: u64,
    /// The part of it that went into making pages, which later groups may not need to repeat.
    pub on_pages: u64,
    allowance: u64,
    groups: u64,
    telling: u64,
    pub started: u64,
    pub ended: u64,
}

impl Meter {
    /// Also gives the order of the groups, unless there are too many to list. The telling ones come first.
    pub fn new(grid: [u32; 3], allowance: u64) -> (Self, Option<Vec<u64>>) {
        let (telling, groups) = (telling_groups(grid), grid.map(u64::from).iter().product::<u64>());
        let meter = Self {
            spent: cost::LAUNCH,
            on_pages: 0,
            allowance,
            groups,
            telling: telling.len() as u64,
            started: 0,
            ended: 0,
        };
        let affordable = groups.min(allowance / cost::BLOCK);
        let rest = (0..affordable).filter(|group| !telling.contains(group));
        (meter, (affordable < 1 << 24).then(|| telling.iter().copied().chain(rest).collect()))
    }

    /// Whether another group should start. If the rest will not fit, the telling ones are all that is worth having.
    pub fn admits_group(&mut self) -> bool {
        let is_awaited = self.started > self.ended;
        let each = (self.spent - self.on_pages - cost::LAUNCH) / self.ended.max(1);
        let fits = each.saturating_mul(self.groups - self.started) <= self.allowance.saturating_sub(self.spent);
        let admits = self.started < self.telling || is_awaited || fits;
        self.started += 1;
        self.spent += cost::BLOCK;
        admits
    }

    /// What may have been spent when the running group is cut off. The first leaves something for the last.
    pub fn limit(&self) -> u64 {
        if self.started == 1 && self.groups > 1 { self.allowance / 5 * 3 } else { self.allowance }
    }

    pub fn is_used_up(&self) -> bool {
        self.spent > self.allowance
    }

    pub fn has_run_all(&self) -> bool {
        self.ended == self.groups
    }
}

#[cfg(test)]
mod tests {
    use super::telling_groups;

    #[test]
    fn telling_groups_lie_in_the_grid_and_start_with_its_ends() {
        assert_eq!(telling_groups([1, 1, 1]), [0]);
        assert_eq!(telling_groups([100, 1, 1]), [0, 99, 1, 98, 50, 51]);
        assert_eq!(telling_groups([10, 10, 1]), [0, 99, 1, 10, 9, 90, 98, 89, 55, 56]);
    }
}
