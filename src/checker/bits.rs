//! Which bits of an instruction's result are unset, given those of its sources.

use crate::ptx::{Flow, Instruction};

/// One source of up to 64 bits, in one thread.
#[derive(Clone, Copy, Default)]
pub struct Source {
    pub value: u64,
    pub unset: u64,
}

impl Source {
    fn is_zero(self) -> bool {
        self.value | self.unset == 0
    }
}

fn ones(count: u64) -> u64 {
    !u64::MAX.unbounded_shl(count.min(64) as u32)
}

fn all_if(condition: bool) -> u64 {
    u64::from(condition).wrapping_neg()
}

/// A carry takes doubt to the higher bits only.
fn upwards(unset: u64) -> u64 {
    unset | unset.wrapping_neg()
}

fn extend(field: u64, bits: u64, signed: bool) -> u64 {
    let field = field & ones(bits);
    field | all_if(signed && bits > 0 && field >> (bits.min(64) - 1) == 1) & !ones(bits)
}

fn insert(word: u64, field: u64, at: u64, bits: u64) -> u64 {
    let mask = ones(bits).unbounded_shl(at as u32);
    word & !mask | field.unbounded_shl(at as u32) & mask
}

fn permute(pair: u64, selectors: u64) -> u64 {
    let byte = |nth: u64| {
        let selector = selectors >> (4 * nth);
        let byte = pair >> (selector % 8 * 8) & 0xff;
        if selector & 8 == 0 { byte } else { all_if(byte > 0x7f) & 0xff }
    };
    (0..4).fold(0, |word, nth| word | byte(nth) << (8 * nth))
}

/// Bits beyond the destination's width mean nothing.
pub fn unset_result(instruction: &Instruction, sources: [Source; 4]) -> u64 {
    let [a, b, c, _] = sources;
    let width = u64::from(instruction.sources[0].bits);
    match instruction.flow {
        Flow::Select if c.unset == 0 => [b.unset, a.unset][c.value as usize & 1],
        Flow::Select => a.unset | b.unset | a.value ^ b.value,
        Flow::And => (a.unset | b.unset) & (a.value | a.unset) & (b.value | b.unset),
        Flow::Or => (a.unset | b.unset) & (!a.value | a.unset) & (!b.value | b.unset),
        Flow::Add | Flow::Subtract => upwards(a.unset | b.unset),
        Flow::MultiplyAdd if a.is_zero() || b.is_zero() => upwards(c.unset),
        Flow::Extract { at, bits, signed } => extend(a.unset >> at, bits.into(), signed),
        Flow::Insert { at, bits } => insert(a.unset, b.unset, at.into(), bits.into()),
        Flow::ShiftLeft if b.unset == 0 => a.unset.unbounded_shl(b.value as u32),
        Flow::ShiftRight { signed } if b.unset == 0 => {
            let shift = b.value.min(width - u64::from(signed));
            extend(a.unset.unbounded_shr(shift as u32), width - shift, signed)
        }
        Flow::Permute if c.unset == 0 => permute(a.unset | b.unset << 32, c.value),
        Flow::Arithmetic => by_opcode(instruction, sources),
        _ => u64::MAX,
    }
}

/// The instructions that have no flow of their own and yet keep their bits or halves apart.
fn by_opcode(instruction: &Instruction, sources: [Source; 4]) -> u64 {
    let ([a, b, c, d], opcode) = (sources, &*instruction.opcode);
    let any = a.unset | b.unset | c.unset | d.unset;
    let halves = |low: u64, high: u64| all_if(low != 0) & 0xffff | all_if(high != 0) << 16;
    let is_pair = opcode.contains("16x2") && instruction.destinations[0].bits == 32;
    match opcode.split('.').next().unwrap_or_default() {
        "xor" | "not" | "lop3" if instruction.destinations[0].bits == instruction.sources[0].bits => any,
        "bfe" if b.unset | c.unset == 0 => {
            extend(a.unset.unbounded_shr(b.value as u32 & 0xff), c.value & 0xff, opcode.contains(".s"))
        }
        "bfi" if c.unset | d.unset == 0 => insert(b.unset, a.unset, c.value & 0xff, d.value & 0xff),
        "cvt" if is_pair && instruction.sources.len() == 2 => halves(b.unset, a.unset),
        name if is_pair && name != "cvt" => halves(any & 0xffff, any >> 16),
        _ => u64::MAX,
    }
}
