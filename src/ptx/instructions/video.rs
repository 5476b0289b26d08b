//! The video instructions: integer arithmetic on selected bytes and half-words, one at a time or several at once.
//!
//! Today's GPUs emulate the scalar ones, and depart from the manual where an intermediate result needs more than 32
//! bits. The forms in which that shows are refused: most with `.min`, `.max` or a scale, and some with `.sat`.

use super::compare::Comparison;
use crate::ptx::decode::Decoder;
use crate::ptx::error::Result;
use crate::ptx::kernel::{Flow, Operand};
use crate::ptx::machine::each_thread;
use crate::ptx::syntax::body::Argument;
use crate::ptx::types::{B32, Type, U32};

/// The parts of a register that a suffix such as `.b0`, `.h1` or `.b3210` names, lowest first.
#[derive(Clone)]
struct Selector {
    bits: u32,
    parts: Vec<u32>,
}

impl Selector {
    fn parse(suffix: &str) -> Option<Self> {
        let (size, digits) = suffix.split_at_checked(1)?;
        let bits = [("b", 8), ("h", 16)].into_iter().find(|(name, _)| *name == size)?.1;
        let parts = digits.chars().rev().map(|digit| digit.to_digit(64 / bits)).collect::<Option<Vec<_>>>()?;
        (!parts.is_empty()).then_some(Self { bits, parts })
    }

    fn ty(&self, signed: bool) -> Type {
        if signed { Type::Signed(self.bits as u8) } else { Type::Unsigned(self.bits as u8) }
    }

    fn read(&self, nth: usize, word: u64, signed: bool) -> i128 {
        self.ty(signed).integer(word >> (self.parts[nth] * self.bits))
    }

    /// Replaces the `part`th part of a word.
    fn merge(&self, part: u32, word: u64, value: i128) -> u64 {
        let mask = super::bits::ones(self.bits.into()) << (part * self.bits);
        word & !mask | (value as u64) << (part * self.bits) & mask
    }
}

struct Selected {
    register: Operand,
    selector: Selector,
    negated: bool,
}

/// The `nth` argument. An instruction on several parts at once has `lanes` of them.
fn selected(it: &mut Decoder, nth: usize, lanes: u32) -> Result<Selected> {
    let argument = it.argument(nth)?;
    let (plain, suffix) = match *argument {
        Argument::Name(name, 0) | Argument::Minus(name) => match name.split_once('.') {
            Some((name, suffix)) => (Argument::Name(name, 0), Some(suffix)),
            None => (Argument::Name(name, 0), None),
        },
        _ => (argument.clone(), None),
    };
    // With several lanes, parts are counted through both sources.
    let first = if nth == 2 && lanes > 1 { lanes } else { 0 };
    let selector = match suffix {
        None => Some(Selector { bits: 32 / lanes, parts: (first..first + lanes).collect() }),
        Some(suffix) => Selector::parse(suffix).filter(|it| match (lanes, nth) {
            (1, _) => it.parts.len() == 1 && it.parts[0] * it.bits < 32,
            (_, 0) => it.bits == 32 / lanes && it.parts.iter().all(|&part| part < lanes),
            _ => it.bits == 32 / lanes && it.parts.len() == lanes as usize,
        }),
    };
    let (selector, negated) =
        (selector.ok_or_else(|| it.malformed("a selector is wrong"))?, matches!(argument, Argument::Minus(_)));
    it.require(!negated || it.name == "vmad")?;
    Ok(Selected {
        register: if nth == 0 { it.target(&plain, B32)? } else { it.value(&plain, B32)? },
        selector,
        negated,
    })
}

type Binary = Box<dyn Fn(i128, i128) -> i128 + Send + Sync>;

fn operation(it: &mut Decoder, name: &str) -> Result<Binary> {
    Ok(match name {
        "vadd" => Box::new(|a, b| a + b),
        "vsub" => Box::new(|a, b| a - b),
        "vabsdiff" => Box::new(|a, b| (a - b).abs()),
        "vmin" => Box::new(i128::min),
        "vmax" => Box::new(i128::max),
        "vavrg" => Box::new(|a, b| (a + b + i128::from(a + b >= 0)) >> 1),
        "vset" => {
            let comparison = it.needed(|it| it.take(Comparison::named))?;
            Box::new(move |a, b| comparison.holds(a, b).into())
        }
        "vshl" | "vshr" => {
            let (clamps, is_left) = (super::bits::clamps(it)?, name == "vshl");
            Box::new(move |a, count| {
                let count = if clamps { count.clamp(0, 32) } else { count & 31 };
                // The intermediate result has 34 bits.
                Type::Signed(34).integer(if is_left { a << count } else { a >> count } as u64)
            })
        }
        _ => return Err(it.unsupported()),
    })
}

pub fn video(it: &mut Decoder) -> Result<()> {
    let name = it.name.trim_end_matches(['2', '4']);
    let lanes = match &it.name[name.len()..] {
        "" => 1,
        "2" => 2,
        "4" => 4,
        _ => return Err(it.unsupported()),
    };
    let result = if name == "vset" { U32 } else { it.ty_among("u32 s32")? };
    let (a_signed, b_signed) = (it.ty_among("u32 s32")?.is_signed(), it.ty_among("u32 s32")?.is_signed());
    let (d, a, b) = (selected(it, 0, lanes)?, selected(it, 1, lanes)?, selected(it, 2, lanes)?);
    let c = if it.arguments().len() > 3 { Some(selected(it, 3, 1)?) } else { None };
    let sources = [a.register, b.register, c.as_ref().map_or(a.register, |c| c.register)];
    let (destination, saturates) = (d.register, it.flag("sat"));
    let is_overflow_sure =
        it.name != "vmad" && d.selector.bits == 32 && (result.is_signed() || !matches!(name, "vadd" | "vabsdiff"));
    it.require(!saturates || lanes > 1 || is_overflow_sure)?;
    let compute = if it.name == "vmad" {
        let (plus_one, minus_product, minus_c) = (it.flag("po"), a.negated != b.negated, c.is_some_and(|c| c.negated));
        each_thread(move |[x, y, z, _]| {
            let (product, term) = (a.selector.read(0, x, a_signed) * b.selector.read(0, y, b_signed), i128::from(z));
            let sum = if minus_product { -product } else { product } + if minus_c { -term } else { term };
            (sum + i128::from(plus_one)) as u64
        })
    } else {
        let (first, second) = (operation(it, name)?, it.choice(&[("add", "vadd"), ("min", "vmin"), ("max", "vmax")]));
        let is_order_sure = matches!(name, "vmin" | "vmax") && [a_signed, b_signed] == [result.is_signed(); 2];
        it.require(matches!(second, None | Some("vadd")) || is_order_sure)?;
        let second = second.map(|name| operation(it, name)).transpose()?;
        each_thread(move |[x, y, z, _]| {
            let both = x | y << 32;
            d.selector.parts.iter().fold(z, |word, &part| {
                let (lane, other) = if lanes == 1 { (0, y) } else { (part as usize, both) };
                let value = first(a.selector.read(lane, both, a_signed), b.selector.read(lane, other, b_signed));
                let value = if saturates { d.selector.ty(result.is_signed()).saturate(value) } else { value };
                match &second {
                    Some(second) => second(value, result.integer(word)) as u64,
                    None => d.selector.merge(part, word, value),
                }
            })
        })
    };
    it.compute(Flow::Arithmetic, destination, &sources, compute);
    Ok(())
}
