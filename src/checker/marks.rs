//! Marks on values that the checker cannot trust, in memory and in columns of registers.
//!
//! A value is *unset* if the kernel never gave it one, which is followed bit by bit. It is *unknown* if it may come
//! from a group that the checker did not run. An unknown value never leads to a finding.

use crate::ptx::Lanes;

/// An index into the table of the reads that first met unset values.
pub type OriginId = u32;

/// Of one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    pub bits: u32,
    origin: OriginId,
}

impl Mark {
    pub const SET: Self = Self { bits: 0, origin: u32::MAX };
    /// Never written, and not yet read.
    pub const BLANK: Self = Self { bits: u32::MAX, origin: u32::MAX };
    pub const UNKNOWN: Self = Self { bits: u32::MAX, origin: u32::MAX - 1 };

    pub fn unset(bits: u32, origin: OriginId) -> Self {
        Self { bits: u32::MAX, origin }.with_bits(bits)
    }

    #[inline(always)]
    pub fn is_set(self) -> bool {
        self.bits == 0
    }

    pub fn is_unknown(self) -> bool {
        self == Self::UNKNOWN
    }

    /// Whether it has unset bits that nothing has read.
    pub fn is_unread(self) -> bool {
        !self.is_set() && self.origin == Self::BLANK.origin
    }

    pub fn origin(self) -> Option<OriginId> {
        (self.origin < Self::UNKNOWN.origin).then_some(self.origin)
    }

    /// The same cause, for other bits. A word is unknown only as a whole.
    pub fn with_bits(self, bits: u32) -> Self {
        match bits {
            _ if self.is_unknown() => self,
            0 => Self::SET,
            _ => Self { bits, ..self },
        }
    }

    /// Of a value that depends on both.
    pub fn or(self, other: Self) -> Self {
        let is_better_cause = other.is_unknown() || (!self.is_unknown() && self.origin().is_none());
        if is_better_cause { other } else { self }.with_bits(self.bits | other.bits)
    }

    /// Of the `size` bytes at an offset, moved to the bottom. They lie in this word.
    pub fn field(self, offset: usize, size: usize) -> Self {
        self.with_bits(self.bits >> (offset % 4 * 8) & low_bits(size as u32 * 8))
    }

    #[inline(always)]
    pub fn with_field(self, offset: usize, size: usize, field: Self) -> Self {
        if size >= 4 {
            return field;
        }
        let (shift, mask) = (offset % 4 * 8, low_bits(size as u32 * 8));
        field.with_bits((field.bits & mask) << shift).or(self.with_bits(self.bits & !(mask << shift)))
    }
}

pub fn low_bits(count: u32) -> u32 {
    !u32::MAX.unbounded_shl(count)
}

/// The marks of one column in one warp. Most are told by the masks alone.
#[derive(Clone, Default)]
struct Row {
    unknown: u32,
    unset: u32,
    /// The unset lanes that are wholly blank. The others are in `marks`.
    blank: u32,
    marks: Option<Box<[Mark; 32]>>,
}

/// A mark for each thread of a block in each of some columns.
#[derive(Default)]
pub struct Columns {
    warps: usize,
    /// For each column, the warps in which it has a mark.
    marked_warps: Vec<u32>,
    rows: Vec<Row>,
    marked_columns: usize,
}

impl Columns {
    pub fn new(threads: usize) -> Self {
        Self { warps: threads.div_ceil(32), ..Self::default() }
    }

    #[inline(always)]
    pub fn is_clean(&self) -> bool {
        self.marked_columns == 0
    }

    /// Whether any thread has a mark in a column.
    #[inline(always)]
    pub fn is_marked(&self, column: usize) -> bool {
        self.marked_warps.get(column).is_some_and(|&warps| warps != 0)
    }

    /// The unknown and the unset lanes of a warp.
    #[inline(always)]
    pub fn masks(&self, column: usize, warp: usize) -> (u32, u32) {
        self.rows.get(column * self.warps + warp).map_or((0, 0), |row| (row.unknown, row.unset))
    }

    #[inline(always)]
    pub fn is_marked_for(&self, column: usize, thread: usize) -> bool {
        let (unknown, unset) = self.masks(column, thread / 32);
        (unknown | unset) >> (thread % 32) & 1 == 1
    }

    pub fn get(&self, column: usize, thread: usize) -> Mark {
        let lane = 1 << (thread % 32);
        match self.rows.get(column * self.warps + thread / 32) {
            Some(row) if row.unknown & lane != 0 => Mark::UNKNOWN,
            Some(row) if row.blank & lane != 0 => Mark::BLANK,
            Some(Row { unset, marks: Some(marks), .. }) if unset & lane != 0 => marks[thread % 32],
            _ => Mark::SET,
        }
    }

    /// Gives some lanes of a warp one mark.
    #[inline]
    pub fn fill_warp(&mut self, column: usize, warp: usize, mask: u32, mark: Mark) {
        if mask == 0 || (mark.is_set() && !self.is_marked(column)) {
            return;
        } else if self.marked_warps.len() <= column {
            self.marked_warps.resize(column + 1, 0);
            self.rows.resize((column + 1) * self.warps, Row::default());
        }
        let row = &mut self.rows[column * self.warps + warp];
        (row.unknown, row.unset, row.blank) = (row.unknown & !mask, row.unset & !mask, row.blank & !mask);
        match mark {
            _ if mark.is_set() => {}
            Mark::UNKNOWN => row.unknown |= mask,
            Mark::BLANK => (row.unset, row.blank) = (row.unset | mask, row.blank | mask),
            _ => {
                row.unset |= mask;
                let marks = row.marks.get_or_insert_with(|| Box::new([Mark::SET; 32]));
                crate::ptx::lanes_of(mask).for_each(|lane| marks[lane] = mark);
            }
        }
        let warps = &mut self.marked_warps[column];
        self.marked_columns -= usize::from(*warps != 0);
        *warps = *warps & !(1 << warp) | u32::from(row.unknown | row.unset != 0) << warp;
        self.marked_columns += usize::from(*warps != 0);
    }

    #[inline]
    pub fn fill(&mut self, column: usize, lanes: &Lanes, mark: Mark) {
        if !mark.is_set() || self.is_marked(column) {
            lanes.warps().for_each(|(warp, mask)| self.fill_warp(column, warp, mask, mark));
        }
    }

    pub fn set(&mut self, column: usize, thread: usize, mark: Mark) {
        self.fill_warp(column, thread / 32, 1 << (thread % 32), mark);
    }

    /// Returns how many lanes took work of their own.
    pub fn copy(&mut self, from: usize, to: usize, lanes: &Lanes) -> u64 {
        if !self.is_marked(from) {
            self.fill(to, lanes, Mark::SET);
            return 0;
        }
        let mut singles = 0;
        for (warp, mask) in lanes.warps() {
            let Row { unknown, unset, blank, .. } = self.rows[from * self.warps + warp];
            self.fill_warp(to, warp, mask & !(unknown | unset), Mark::SET);
            self.fill_warp(to, warp, mask & unknown, Mark::UNKNOWN);
            self.fill_warp(to, warp, mask & blank, Mark::BLANK);
            for thread in threads_of(warp, mask & unset & !blank) {
                self.set(to, thread, self.get(from, thread));
                singles += 1;
            }
        }
        singles
    }

    /// Takes all marks away.
    pub fn clear(&mut self) {
        for (column, warps) in self.marked_warps.iter_mut().enumerate().filter(|(_, warps)| **warps != 0) {
            for warp in crate::ptx::lanes_of(std::mem::take(warps)) {
                let row = &mut self.rows[column * self.warps + warp];
                (row.unknown, row.unset, row.blank) = (0, 0, 0);
            }
        }
        self.marked_columns = 0;
    }
}

#[inline(always)]
pub fn threads_of(warp: usize, mask: u32) -> impl Iterator<Item = usize> {
    crate::ptx::lanes_of(mask).map(move |lane| warp * 32 + lane)
}

pub fn only(thread: usize) -> Lanes {
    Lanes::in_warp(thread / 32, 1 << (thread % 32))
}

pub fn insert(lanes: &mut Lanes, thread: usize) {
    lanes.set_warp(thread / 32, lanes.warp(thread / 32) | 1 << (thread % 32));
}
