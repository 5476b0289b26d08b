//! What clang's `-fsanitize=array-bounds` calls for an index that is outside a declared array.

use super::call::Call;
use crate::ptx::kernel::Flow;
use crate::ptx::machine::{Block, Trouble};
use crate::ptx::observer::Event;
use crate::ptx::types::{Type, little_endian};

/// In the record of a check, where the addresses of the descriptions of the array's type and of the index's are.
const ARRAY_TYPE_AT: u64 = 16;
const INDEX_TYPE_AT: u64 = 24;
/// In the description of a type, where its width and sign are, and where its name starts.
const WIDTH_AT: u64 = 2;
const NAME_AT: u64 = 4;
const LONGEST_NAME: u64 = 1000;

struct Check {
    /// Such as `int[8]`.
    array: String,
    index: Type,
}

impl Check {
    fn read(block: &Block, thread: usize, record: u64) -> Result<Self, Trouble> {
        let number = |address: u64, len: usize| {
            let mut bytes = [0; 8];
            block.read_bytes(thread, address, 1, &mut bytes[..len]).map(|()| little_endian(&bytes))
        };
        let name_at = number(record.wrapping_add(ARRAY_TYPE_AT), 8)?.wrapping_add(NAME_AT);
        let letters = (0..LONGEST_NAME).map_while(|nth| block.peek(name_at.wrapping_add(nth), thread));
        let name: String = letters.take_while(|&byte| byte != 0).map(char::from).collect();
        // A `typedef` reads `'Row' (aka 'int[8]')`.
        let spelt = name.split('\'').find(|part| part.contains('[')).unwrap_or_default();
        let array = ["__private ", "__local ", "__global ", "__constant ", "__generic "]
            .iter()
            .fold(spelt.to_owned(), |array, space| array.replace(space, ""));
        let width = number(number(record.wrapping_add(INDEX_TYPE_AT), 8)?.wrapping_add(WIDTH_AT), 2)?;
        let bits = 1 << (width >> 1).clamp(3, 6);
        Ok(Self { array, index: if width & 1 == 1 { Type::Signed(bits) } else { Type::Unsigned(bits) } })
    }

    fn length(&self) -> Option<u64> {
        self.array.split(['[', ']']).nth(1)?.parse().ok()
    }
}

pub fn emit(call: &mut Call) -> Option<()> {
    (call.name == "__ubsan_handle_out_of_bounds").then_some(())?;
    let mut sources = vec![call.whole(0)?, call.whole(1)?];
    // clang also checks `&a[i]` and `a + i`, which do no harm. Only its test tells them apart, by allowing the length
    // itself as an index. For a constant index it has no test.
    let mut earlier = call.it.linker.kernel.code.iter().rev();
    let test = earlier.find(|it| it.opcode.starts_with("setp") || &*it.opcode == "mov.pred");
    sources.extend(test.filter(|it| it.opcode.starts_with("setp.lt.u")).and_then(|it| it.sources.get(1)));
    let is_constant = test.is_some_and(|it| &*it.opcode == "mov.pred");
    call.it.effect(Flow::Effect, &[], &sources, move |block, instruction, active| {
        let value = |nth: usize, thread| Some(block.registers.get(*instruction.sources.get(nth)?, thread));
        let leader = active.lanes.leader();
        let check = Check::read(block, leader, value(0, leader).unwrap_or(0))?;
        let Some(length) = check.length() else { return Ok(()) };
        for thread in active.lanes.threads() {
            let index = check.index.integer(value(1, thread).unwrap_or(0)) as i64;
            if value(2, thread) == Some(length) || index as u64 == length || (is_constant && index > 0) {
                block.tell(active.lanes, &Event::IndexOutside { thread, index, length, array: &check.array });
            }
        }
        Ok(())
    });
    Some(())
}
