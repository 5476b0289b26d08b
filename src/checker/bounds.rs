//! Finds the object of each access, and reports those that are outside it or misaligned.

use super::faults::Fault;
use super::marks::insert;
use super::sampling::cost;
use super::sites::{SiteId, Verb};
use super::spot::{Owner, Spot};
use super::watcher::Watcher;
use crate::ptx::{Access, Lanes, Object, ObjectId, Step};
use std::ops::Range;

/// Addresses that agree above this bit have one nearest object.
const NEAR_BITS: u32 = 22;

/// The lanes of a warp whose access is aligned and within bounds.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn fitting(addresses: &[u64; 32], size: u64, bounds: &Range<u64>) -> u32 {
    let starts = (bounds.end - bounds.start + 1).saturating_sub(size);
    let fits = |address: u64| (address.wrapping_sub(bounds.start) < starts) & (address & (size - 1) == 0);
    (0..32).fold(0, |mask, lane| mask | u32::from(fits(addresses[lane])) << lane)
}

/// An index outside a declared array, of which the compiler tells just before the access.
pub struct Overrun {
    pub thread: usize,
    pub index: i64,
    /// The array's type.
    pub array: String,
}

impl Watcher<'_, '_> {
    /// Reports the overruns that stay within their object, or are private. The others are found with a name.
    pub fn judge_overruns(&mut self, step: &Step, site: SiteId, access: &Access, addresses: &[u64]) {
        for Overrun { thread, index, array } in std::mem::take(&mut self.block.overruns) {
            self.meter.spent += cost::SINGLE;
            let is_judged = step.lanes.contains(thread) && !self.block.unjudged.contains(thread);
            let Some(object) = step.object_at(addresses[thread]).filter(|_| is_judged) else { continue };
            let array_start = addresses[thread].wrapping_add_signed(index.wrapping_mul(-i64::from(access.size)));
            // Right kernels walk a whole matrix as `tile[0][k]`.
            let is_flat = array_start == object.bounds.start;
            if matches!(object.id, ObjectId::Frame(_)) || (object.bounds.contains(&addresses[thread]) && !is_flat) {
                let (act, owner) = (self.act(site, thread), self.owner(&object));
                self.state.faults.add([site; 2], 0, || Fault::OutsideArray { owner, array, index, act });
            }
        }
    }

    /// Takes from `lanes` its first thread, and others that access the same object. Returns the object, with those of
    /// them whose access is sound.
    pub fn take_sound<'s>(
        &mut self,
        step: &Step<'s>,
        site: SiteId,
        addresses: &[u64],
        size: u32,
        lanes: &mut Lanes,
    ) -> Option<(Object<'s>, Lanes)> {
        let first = addresses[lanes.leader()];
        let object = step.object_at(first);
        let mut bounds = object.as_ref().map_or(0..0, |object| object.bounds.clone());
        if let Some(Object { id: id @ ObjectId::Frame(_), .. }) = object {
            let reach = self.block.private.reach(step.column(step.instruction.sources[0]), lanes);
            bounds = reach.filter(|reach| ObjectId::at(reach.start) == Some(id)).unwrap_or(bounds);
        }
        let mut sound = Lanes::default();
        for (warp, mask) in lanes.warps() {
            sound.set_warp(warp, mask & fitting(&addresses.as_chunks().0[warp], size.into(), &bounds));
        }
        lanes.remove(&sound);
        if !lanes.is_empty() {
            let mut strays = Lanes::default();
            for thread in lanes.threads().filter(|&thread| (addresses[thread] ^ first) >> NEAR_BITS == 0) {
                insert(&mut strays, thread);
            }
            if let Some(thread) = strays.threads().next() {
                self.report_stray(site, thread, addresses[thread], size, object.as_ref(), bounds);
            }
            self.meter.spent += u64::from(lanes.count()) * cost::ACCESS;
            lanes.remove(&strays);
        }
        Some((object?, sound))
    }

    /// The object of one thread's access of `size` bytes, if that is sound.
    pub fn locate<'s>(
        &mut self,
        step: &Step<'s>,
        site: SiteId,
        thread: usize,
        address: u64,
        size: u32,
        alignment: u32,
    ) -> Option<Object<'s>> {
        let object = step.object_at(address);
        let bounds = object.as_ref().map_or(0..0, |object| object.bounds.clone());
        let is_aligned = address.is_multiple_of(alignment.into());
        if is_aligned && bounds.contains(&address) && address + u64::from(size) <= bounds.end {
            return object;
        }
        self.report_stray(site, thread, address, if is_aligned { size } else { alignment }, object.as_ref(), bounds);
        None
    }

    #[cold]
    fn report_stray(
        &mut self,
        site: SiteId,
        thread: usize,
        address: u64,
        size: u32,
        object: Option<&Object>,
        bounds: Range<u64>,
    ) {
        let (act, len) = (self.act(site, thread), bounds.end - bounds.start);
        let (case, kernel, arguments) = (self.state.case, &self.code.kernel, &self.shared_arguments);
        self.state.faults.add([site; 2], bounds.start, || {
            let owner = object.map_or(Owner::Nothing, |object| Owner::of(object, case, kernel, arguments));
            let spot = Spot { owner, offset: address.wrapping_sub(bounds.start) as i64, size, len };
            let is_inside = bounds.contains(&address) && address + u64::from(size) <= bounds.end;
            if is_inside { Fault::Misaligned { spot, act } } else { Fault::Outside { spot, act } }
        });
    }

    pub fn outside_image(&mut self, step: &Step, thread: usize, handle: u64, texel: [i64; 3], writes: bool) {
        let Some(image) = step.memory().image(handle).filter(|_| !self.block.unjudged.contains(thread)) else { return };
        let site = self.site(step, if writes { Verb::Write } else { Verb::Read });
        let buffer = match ObjectId::at(image.address) {
            Some(ObjectId::Allocation(nth)) => Some(nth),
            _ => None,
        };
        let (act, extent) = (self.act(site, thread), image.extent);
        self.state.faults.add([site; 2], image.address, || Fault::OutsideImage { buffer, texel, extent, act });
    }
}
