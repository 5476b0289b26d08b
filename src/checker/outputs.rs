//! After the last launch, finds checked outputs that were computed from unset values.

use super::faults::{Fault, Use};
use super::spot::{Owner, Spot};
use super::watcher::State;
use crate::contents::layout::field_size;
use crate::manifest::Case;
use crate::manifest::case::{Buffer, Expect, Field};

/// Whether every element of a field is compared. With `only` or asserts alone, an unset one may be meant.
fn is_compared(field: &Field) -> bool {
    field.check.as_ref().is_some_and(|check| check.only.is_none() && !matches!(check.expect, Expect::OnlyAsserts))
}

fn is_compared_byte(case: &Case, buffer: &Buffer, offset: usize) -> bool {
    let holds =
        |field: &Field| (field.offset..field.offset + field_size(case, field)).contains(&(offset % buffer.stride));
    offset < buffer.bytes() && buffer.fields.iter().any(|field| is_compared(field) && holds(field))
}

/// Elements that nothing wrote are left to the device's run, which reports them as unwritten.
pub fn find_unset(state: &mut State) {
    let State { case, global, faults, .. } = state;
    for shadow in global.iter_mut() {
        let Owner::Buffer(index) = shadow.owner else { continue };
        let buffer = &case.buffers[index];
        for (word, mark, writer) in shadow.tainted_words() {
            let is_bad = |&offset: &usize| !mark.field(offset, 1).is_set() && is_compared_byte(case, buffer, offset);
            let (Some(offset), Some(origin)) = ((word..word + 4).find(is_bad), mark.origin()) else { continue };
            let origin = faults.origin(origin).clone();
            let spot = Spot { owner: Owner::Buffer(index), offset: offset as i64, size: 1, len: buffer.bytes() as u64 };
            faults.add([origin.site(); 2], u64::MAX, || Fault::Unset { origin, used: Use::Output(spot, writer) });
        }
    }
}
