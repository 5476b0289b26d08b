//! The register columns of one block.
//!
//! A column has a row for each warp, and one more for the time when all threads hold one value. Code reads both kinds
//! alike, since a uniform column only has a step of 0 between its rows.

use super::lanes::{Active, Lanes};
use crate::ptx::kernel::{Guard, Operand};
use xxhash_rust::xxh3::Xxh3;

/// One word for each lane of a warp.
pub type Row = [u32; 32];

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Aligned(Row);

/// Where a column's rows are. The default is the first row of all, which stays zero.
#[derive(Clone, Copy, Default)]
pub struct Place {
    first: u32,
    step: u32,
}

impl Place {
    #[inline(always)]
    pub fn is_uniform(self) -> bool {
        self.step == 0
    }

    #[inline(always)]
    fn index(self, warp: usize) -> usize {
        self.first as usize + warp * self.step as usize
    }
}

/// The lanes for which `test` holds.
#[inline(always)]
pub fn mask_where(test: impl Fn(usize) -> bool) -> u32 {
    (0..32).fold(0, |mask, lane| mask | u32::from(test(lane)) << lane)
}

pub struct Registers {
    rows: Vec<Aligned>,
    places: Vec<Place>,
    warps: usize,
    /// The first column of the running function's frame.
    pub base: u32,
}

impl Registers {
    pub fn new(warps: usize) -> Self {
        Self { rows: vec![Aligned([0; 32])], places: Vec::new(), warps, base: 0 }
    }

    /// The bytes that this many columns take.
    pub fn bytes_for(&self, columns: usize) -> usize {
        columns * (self.warps + 1) * size_of::<Row>()
    }

    pub fn reserve(&mut self, columns: usize) {
        if columns > self.places.len() {
            self.places.resize(columns, Place::default());
            self.rows.resize(self.home(columns), Aligned([0; 32]));
        }
    }

    /// Zeroes the columns from `first` on, so that a block sees nothing of the one before.
    pub fn clear_from(&mut self, first: usize) {
        self.places[first..].fill(Place::default());
    }

    #[inline(always)]
    fn home(&self, column: usize) -> usize {
        1 + column * (self.warps + 1)
    }

    #[inline(always)]
    pub fn column(&self, operand: Operand) -> usize {
        operand.column(self.base)
    }

    #[inline(always)]
    pub fn place(&self, operand: Operand) -> Place {
        self.places[self.column(operand)]
    }

    #[inline(always)]
    pub fn row_at(&self, place: Place, warp: usize) -> &Row {
        &self.rows[place.index(warp)].0
    }

    #[inline(always)]
    pub fn row_mut(&mut self, place: Place, warp: usize) -> &mut Row {
        &mut self.rows[place.index(warp)].0
    }

    /// A warp's values of an operand of one or two words.
    pub fn wide_row(&self, operand: Operand, warp: usize) -> [u64; 32] {
        let high = if operand.bits > 32 { self.place(operand.word(1)) } else { Place::default() };
        let (low, high) = (self.row_at(self.place(operand), warp), self.row_at(high, warp));
        std::array::from_fn(|lane| u64::from(low[lane]) | u64::from(high[lane]) << 32)
    }

    pub fn write_wide_row(&mut self, operand: Operand, warp: usize, mask: u32, values: &[u64; 32]) {
        for (word, shift) in operand.each_word().zip([0, 32]) {
            self.write_column(self.column(word), warp, mask, &values.map(|value| (value >> shift) as u32));
        }
    }

    #[inline(always)]
    pub fn row_of(&self, column: usize, warp: usize) -> &Row {
        self.row_at(self.places[column], warp)
    }

    pub fn is_uniform_column(&self, column: usize) -> bool {
        self.places[column].is_uniform()
    }

    pub fn is_uniform(&self, operand: Operand) -> bool {
        operand.each_word().all(|word| self.place(word).is_uniform())
    }

    /// One thread's value of up to 64 bits, extended with zeros.
    #[inline]
    pub fn get(&self, operand: Operand, thread: usize) -> u64 {
        let word = |nth| u64::from(self.row_at(self.place(operand.word(nth)), thread / 32)[thread % 32]);
        if operand.bits > 32 { word(0) | word(1) << 32 } else { word(0) & ((1 << operand.bits) - 1) }
    }

    /// Sets one thread's value of up to 64 bits.
    pub fn set(&mut self, operand: Operand, thread: usize, value: u64) {
        for (word, bits) in operand.each_word().zip([value as u32, (value >> 32) as u32]) {
            let place = self.open(self.column(word), false);
            self.rows[place.index(thread / 32)].0[thread % 32] = bits;
        }
    }

    #[inline(always)]
    pub fn set_uniform(&mut self, column: usize, value: u32) {
        let home = self.home(column);
        self.rows[home].0 = [value; 32];
        self.places[column] = Place { first: home as u32, step: 0 };
    }

    /// Gives all active threads one value of up to 64 bits.
    pub fn fill(&mut self, operand: Operand, active: Active, value: u64) {
        for (word, bits) in operand.each_word().zip([value as u32, (value >> 32) as u32]) {
            self.fill_column(self.column(word), active, bits);
        }
    }

    #[inline(always)]
    pub fn fill_column(&mut self, column: usize, active: Active, value: u32) {
        if active.whole {
            return self.set_uniform(column, value);
        }
        let place = self.open(column, false);
        for (warp, mask) in active.lanes.warps() {
            self.write(place, warp, mask, &[value; 32]);
        }
    }

    /// Makes a column ready for [`Self::write`]. Unless the write is `whole`, the column keeps its values.
    #[inline(always)]
    pub fn open(&mut self, column: usize, whole: bool) -> Place {
        let (old, first) = (self.places[column], self.home(column) + 1);
        if old.is_uniform() && !whole {
            let row = self.rows[old.index(0)];
            self.rows[first..first + self.warps].fill(row);
        }
        self.places[column] = Place { first: first as u32, step: 1 };
        self.places[column]
    }

    #[inline(always)]
    pub fn write(&mut self, place: Place, warp: usize, mask: u32, values: &Row) {
        let row = self.row_mut(place, warp);
        if mask == u32::MAX {
            *row = *values;
        } else {
            for lane in 0..32 {
                let keep = u32::from(mask & 1 << lane == 0).wrapping_neg();
                row[lane] = row[lane] & keep | values[lane] & !keep;
            }
        }
    }

    /// Writes some lanes of one warp, and keeps the rest of the column.
    pub fn write_column(&mut self, column: usize, warp: usize, mask: u32, values: &Row) {
        let place = self.open(column, false);
        self.write(place, warp, mask, values);
    }

    pub fn copy(&mut self, from: usize, to: usize, active: Active) {
        copy(self, from, to, active);
    }

    /// Those of `lanes` for which a guard holds.
    pub fn passing(&self, guard: Guard, lanes: &Lanes) -> Lanes {
        passing(self, guard, lanes)
    }

    /// Splits threads by their value of an operand, in the order of each value's first thread.
    pub fn partition(&self, operand: Operand, lanes: &Lanes) -> Vec<(u64, Lanes)> {
        if self.is_uniform(operand) {
            return vec![(self.get(operand, 0), lanes.clone())];
        }
        let mut parts: Vec<(u64, Lanes)> = Vec::new();
        for thread in lanes.threads() {
            let value = self.get(operand, thread);
            let nth = parts.iter().position(|part| part.0 == value).unwrap_or_else(|| {
                parts.push((value, Lanes::default()));
                parts.len() - 1
            });
            let part = &mut parts[nth].1;
            part.set_warp(thread / 32, part.warp(thread / 32) | 1 << (thread % 32));
        }
        parts
    }

    pub fn hash(&self, hasher: &mut Xxh3) {
        for &place in &self.places {
            let rows = if place.is_uniform() { 1 } else { self.warps };
            (0..rows).for_each(|warp| hasher.update(bytemuck::bytes_of(self.row_at(place, warp))));
        }
    }
}

vectorized! {
    fn copy(registers: &mut Registers, from: usize, to: usize, active: Active) {
        let source = registers.places[from];
        if source.is_uniform() {
            return registers.fill_column(to, active, registers.row_at(source, 0)[0]);
        }
        let target = registers.open(to, active.whole);
        for (warp, mask) in active.lanes.warps() {
            let row = *registers.row_at(source, warp);
            registers.write(target, warp, active.write_mask(mask), &row);
        }
    }
}

vectorized! {
    fn passing(registers: &Registers, guard: Guard, lanes: &Lanes) -> Lanes {
        let (place, flip) = (registers.place(guard.predicate), u32::from(guard.negated).wrapping_neg());
        let mut passed = Lanes::default();
        for (warp, mask) in lanes.warps() {
            let row = registers.row_at(place, warp);
            passed.set_warp(warp, (mask_where(|lane| row[lane] & 1 == 1) ^ flip) & mask);
        }
        passed
    }
}
