//! Turns a function of one thread's values into a loop over a block.
//!
//! Each use of [`map1`], [`map2`] or [`map3`] compiles vector loops of its own, and suits a common instruction that is
//! cheap and never panics, since it also runs on inactive lanes. [`each_thread`] shares one plain loop among the rest.

use super::lanes::{Active, lanes_of};
use super::registers::{Place, Registers};
use crate::ptx::kernel::{Compute, Instruction, Operand};

/// A value that lives in no, one or two columns.
pub trait Value: Copy + 'static {
    const WORDS: u32;
    fn from_words(low: u32, high: u32) -> Self;
    fn to_words(self) -> [u32; 2];
}

macro_rules! values {
    ($($ty:ty: $words:literal, $from:expr, $to:expr;)*) => {$(
        impl Value for $ty {
            const WORDS: u32 = $words;

            #[inline(always)]
            fn from_words(low: u32, high: u32) -> Self {
                let convert: fn(u64) -> Self = $from;
                convert(u64::from(low) | u64::from(high) << 32)
            }

            #[inline(always)]
            fn to_words(self) -> [u32; 2] {
                let convert: fn(Self) -> u64 = $to;
                [convert(self) as u32, (convert(self) >> 32) as u32]
            }
        }
    )*};
}

values! {
    (): 0, |_| (), |()| 0;
    bool: 1, |bits| bits & 1 == 1, u64::from;
    u32: 1, |bits| bits as u32, u64::from;
    i32: 1, |bits| bits as i32, |value| value as u64;
    f32: 1, |bits| f32::from_bits(bits as u32), |value| value.to_bits().into();
    u64: 2, |bits| bits, |value| value;
    i64: 2, |bits| bits as i64, |value| value as u64;
    f64: 2, f64::from_bits, f64::to_bits;
}

/// The places of the low and high words of a source. A word that it lacks reads as zero.
#[inline(always)]
fn places(registers: &Registers, sources: &[Operand], nth: usize, words: u32) -> [Place; 2] {
    let place = |word| if word < words { registers.place(sources[nth].word(word)) } else { Place::default() };
    [place(0), place(1)]
}

#[inline(always)]
fn reader<T: Value>(registers: &Registers, [low, high]: [Place; 2], warp: usize) -> impl Fn(usize) -> T {
    let low = registers.row_at(low, warp);
    let high = if T::WORDS > 1 { registers.row_at(high, warp) } else { low };
    move |lane| T::from_words(low[lane], high[lane])
}

vectorized! {
    fn sweep<A: Value, B: Value, C: Value, D: Value, F: Fn(A, B, C) -> D>(
        registers: &mut Registers,
        instruction: &Instruction,
        active: Active,
        function: &F,
    ) {
        let a = places(registers, &instruction.sources, 0, A::WORDS);
        let b = places(registers, &instruction.sources, 1, B::WORDS);
        let c = places(registers, &instruction.sources, 2, C::WORDS);
        let column = registers.column(instruction.destinations[0]);
        if active.whole && [a, b, c].as_flattened().iter().all(|place| place.is_uniform()) {
            let value = function(reader(registers, a, 0)(0), reader(registers, b, 0)(0), reader(registers, c, 0)(0));
            for (nth, word) in value.to_words().into_iter().enumerate().take(D::WORDS as usize) {
                registers.set_uniform(column + nth, word);
            }
            return;
        }
        let low_place = registers.open(column, active.whole);
        let high_place = if D::WORDS > 1 { registers.open(column + 1, active.whole) } else { low_place };
        for (warp, mask) in active.lanes.warps() {
            let (mut low, mut high) = ([0; 32], [0; 32]);
            {
                let (a, b, c) = (reader(registers, a, warp), reader(registers, b, warp), reader(registers, c, warp));
                for lane in 0..32 {
                    [low[lane], high[lane]] = function(a(lane), b(lane), c(lane)).to_words();
                }
            }
            registers.write(low_place, warp, active.write_mask(mask), &low);
            if D::WORDS > 1 {
                registers.write(high_place, warp, active.write_mask(mask), &high);
            }
        }
    }
}

pub fn map3<A: Value, B: Value, C: Value, D: Value>(
    function: impl Fn(A, B, C) -> D + Send + Sync + 'static,
) -> Compute {
    Box::new(move |registers, instruction, active| sweep(registers, instruction, active, &function))
}

pub fn map2<A: Value, B: Value, D: Value>(function: impl Fn(A, B) -> D + Send + Sync + 'static) -> Compute {
    map3(
        #[inline(always)]
        move |a, b, ()| function(a, b),
    )
}

pub fn map1<A: Value, D: Value>(function: impl Fn(A) -> D + Send + Sync + 'static) -> Compute {
    map3(
        #[inline(always)]
        move |a, (), ()| function(a),
    )
}

/// `function` gets up to four sources, extended with zeros.
pub fn each_thread(function: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static) -> Compute {
    Box::new(move |registers, instruction, active| sweep_threads(registers, instruction, active, &function))
}

fn sweep_threads(
    registers: &mut Registers,
    instruction: &Instruction,
    active: Active,
    function: &dyn Fn([u64; 4]) -> u64,
) {
    let (sources, destination) = (&instruction.sources, instruction.destinations[0]);
    if sources.iter().all(|&source| registers.is_uniform(source)) {
        let values = std::array::from_fn(|nth| sources.get(nth).map_or(0, |&source| registers.get(source, 0)));
        return registers.fill(destination, active, function(values));
    }
    let from: [_; 4] = std::array::from_fn(|nth| {
        let source = sources.get(nth);
        let used = source.map_or(0, |source| u64::MAX >> (64 - source.bits));
        (places(registers, sources, nth, source.map_or(0, |source| source.words())), used)
    });
    let (column, is_wide) = (registers.column(destination), destination.bits > 32);
    let low_place = registers.open(column, active.whole);
    let high_place = is_wide.then(|| registers.open(column + 1, active.whole));
    for (warp, mask) in active.lanes.warps() {
        let (mut low, mut high) = ([0; 32], [0; 32]);
        {
            let readers = from.map(|(places, used)| (reader::<u64>(registers, places, warp), used));
            for lane in lanes_of(mask) {
                [low[lane], high[lane]] = function(readers.each_ref().map(|(read, used)| read(lane) & used)).to_words();
            }
        }
        registers.write(low_place, warp, active.write_mask(mask), &low);
        if let Some(place) = high_place {
            registers.write(place, warp, active.write_mask(mask), &high);
        }
    }
}
