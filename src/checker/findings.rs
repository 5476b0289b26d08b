//! Picks the faults that are worth telling: one for each set of lines, and none that only follows from another.

use super::faults::{Fault, Faults, Origin};
use super::report::Finding;
use super::sites::{SiteId, Sites, Verb};
use super::wording::Words;
use crate::manifest::Case;
use std::collections::{BTreeSet, HashSet};

/// A read that races with atomic operations, and that its thread goes on to verify with one.
fn is_guess(fault: &Fault, faults: &Faults, sites: &Sites) -> bool {
    let Fault::Race { earlier, later, .. } = fault else { return false };
    let is_excused =
        |read: SiteId, other: SiteId| faults.guesses.contains(&read) && sites.get(other).verb == Verb::Atomic;
    is_excused(earlier.site, later.site) || is_excused(later.site, earlier.site)
}

/// In the engine's schedule, a read that races may come before the write, and so find nothing.
fn follows_from_race(fault: &Fault, faults: &[&Fault]) -> bool {
    let Fault::Unset { origin: Origin::Memory(_, read), .. } = fault else { return false };
    faults.iter().any(|other| matches!(other, Fault::Race { spot, .. } if spot.owner == read.owner))
}

pub fn findings(faults: &Faults, sites: &Sites, case: &Case) -> Vec<Finding> {
    let real: Vec<_> = faults.all.iter().filter(|fault| !is_guess(fault, faults, sites)).collect();
    let has_wrong_mask = real.iter().any(|it| matches!(it, Fault::NotInOwnMask { .. } | Fault::AbsentLane { .. }));
    let (mut seen, mut findings) = (HashSet::new(), Vec::new());
    for fault in real.iter().filter(|fault| !follows_from_race(fault, &real)) {
        if has_wrong_mask && matches!(fault, Fault::Unset { origin: Origin::Shuffle(_), .. }) {
            continue;
        }
        let finding = Words { sites, case }.finding(fault);
        if seen.insert((finding.reason.name(), BTreeSet::from_iter(finding.places.clone()), finding.name.clone())) {
            findings.push(finding);
        }
    }
    findings
}
