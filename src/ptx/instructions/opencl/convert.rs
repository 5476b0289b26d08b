//! `convert_T`, with its saturation and rounding, and the conversions of generic pointers.

use super::call::{Call, read_float};
use crate::ptx::address;
use crate::ptx::float::{self, Format, Rounding};
use crate::ptx::kernel::Compute;
use crate::ptx::machine::each_thread;
use crate::ptx::types::{B64, Space, Type, U32};
use rustc_apfloat::{Float, ieee::Double};

const TYPES: [(&str, Type); 11] = [
    ("char", Type::Signed(8)),
    ("uchar", Type::Unsigned(8)),
    ("short", Type::Signed(16)),
    ("ushort", Type::Unsigned(16)),
    ("int", Type::Signed(32)),
    ("uint", Type::Unsigned(32)),
    ("long", Type::Signed(64)),
    ("ulong", Type::Unsigned(64)),
    ("half", Type::F16),
    ("float", Type::F32),
    ("double", Type::F64),
];

/// A name without its rounding suffix, and the rounding.
pub fn split_rounding(name: &str) -> (&str, Option<Rounding>) {
    let suffixes =
        [("_rte", Rounding::Nearest), ("_rtz", Rounding::Zero), ("_rtp", Rounding::Up), ("_rtn", Rounding::Down)];
    let mut found = suffixes.into_iter().filter_map(|(suffix, mode)| Some((name.strip_suffix(suffix)?, Some(mode))));
    found.next().unwrap_or((name, None))
}

/// A float that an integer cannot hold saturates even without `_sat`, as on a GPU.
pub fn conversion(to: Type, from: Type, saturates: bool, rounding: Option<Rounding>) -> Compute {
    let rounding = rounding.unwrap_or(if to.is_float() { Rounding::Nearest } else { Rounding::Zero });
    match (to.is_float(), Format::of(to), from.is_float()) {
        (false, _, true) => {
            each_thread(move |[a, ..]| to.saturate(rounding.to_integer(read_float(from, a)) as i128) as u64)
        }
        (false, _, false) if saturates => each_thread(move |[a, ..]| to.saturate(from.integer(a)) as u64),
        (false, _, false) => each_thread(move |[a, ..]| from.integer(a) as u64),
        (true, Some(format), true) => each_thread(move |[a, ..]| format.round(read_float(from, a), rounding)),
        (true, Some(format), false) => {
            each_thread(move |[a, ..]| format.round(float::sticky_integer(from.integer(a)), rounding))
        }
        (true, None, true) => each_thread(move |[a, ..]| read_float(from, a).to_bits()),
        (true, None, false) => each_thread(move |[a, ..]| {
            float::hard(Double::from_i128_r(from.integer(a), rounding.soft()).value).to_bits()
        }),
    }
}

/// The pointer in a space, or null if it points elsewhere.
fn narrow_pointer(call: &mut Call, space: Space) -> Option<()> {
    let kept = if space == Space::Shared { u32::MAX.into() } else { u64::MAX };
    let generic = call.whole(0)?;
    let result =
        call.apply(B64, &[generic], move |[at, ..]| if address::space_of(at) == space { at & kept } else { 0 });
    call.give(B64, &[result])
}

pub fn emit(call: &mut Call) -> Option<()> {
    match call.name {
        "__to_global" => narrow_pointer(call, Space::Global),
        "__to_local" => narrow_pointer(call, Space::Shared),
        "__to_private" => narrow_pointer(call, Space::Local),
        "get_fence" => {
            let pointer = call.whole(0)?;
            let flags =
                call.apply(U32, &[pointer], |[at, ..]| if address::space_of(at) == Space::Shared { 1 } else { 2 });
            call.give(U32, &[flags])
        }
        name => {
            let (name, rounding) = split_rounding(name.strip_prefix("convert_")?);
            let type_name = name.trim_end_matches("_sat").trim_end_matches(|letter: char| letter.is_ascii_digit());
            let (&(_, to), from) = (TYPES.iter().find(|(known, _)| *known == type_name)?, call.shape(0)?.ty);
            call.map(to, 1, || conversion(to, from, name.ends_with("_sat"), rounding))
        }
    }
}
