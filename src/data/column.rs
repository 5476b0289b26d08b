//! Short runs of values, and the loops over them that use the processor's vector instructions.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

/// How many scalars are handled at a time: few enough that several columns stay in the nearest cache.
pub const BLOCK: usize = 1024;

/// Calls `work`, compiled for the widest vector instructions that this processor has.
#[multiversion::multiversion(targets(
    "x86_64+avx512f+avx512dq+avx512vl+avx512bw+avx2+fma+bmi2+popcnt",
    "x86_64+avx2+fma+bmi2+popcnt"
))]
pub fn dispatch<R>(work: impl FnOnce() -> R) -> R {
    work()
}

/// Evaluates an expression under [`dispatch`]. Only what is inlined into it is vectorized, and only if it captures
/// by value: what lies behind a reference might be changed by the loop's own stores.
macro_rules! vectorized {
    ($work:expr) => {
        $crate::data::column::dispatch(
            #[inline(always)]
            move || $work,
        )
    };
}
pub(crate) use vectorized;

thread_local! {
    static SPARE: RefCell<Vec<Vec<u64>>> = const { RefCell::new(Vec::new()) };
}

/// Scratch words from a per-thread pool. The contents start out unspecified.
pub struct Column {
    words: Vec<u64>,
    start: usize,
    len: usize,
}

impl Column {
    pub fn new(len: usize) -> Self {
        const PER_LINE: usize = 8;
        let mut words = SPARE.with_borrow_mut(Vec::pop).unwrap_or_default();
        if words.len() < len + PER_LINE {
            words = vec![0; len.max(BLOCK) + PER_LINE];
        }
        // A vector that straddles two cache lines costs twice as much.
        let start = words.as_ptr().align_offset(8 * PER_LINE).min(PER_LINE);
        Self { words, start, len }
    }

    pub fn filled(len: usize, word: u64) -> Self {
        let mut column = Self::new(len);
        column.fill(word);
        column
    }

    pub fn copy_of(words: &[u64]) -> Self {
        let mut column = Self::new(words.len());
        column.copy_from_slice(words);
        column
    }

    /// The first `len` bytes, of the eight for each word.
    pub fn bytes(&mut self, len: usize) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(self)[..len]
    }
}

impl Drop for Column {
    fn drop(&mut self) {
        if self.words.len() <= 16 * BLOCK {
            let _ = SPARE.try_with(|spare| spare.borrow_mut().push(std::mem::take(&mut self.words)));
        }
    }
}

impl Deref for Column {
    type Target = [u64];

    #[inline]
    fn deref(&self) -> &[u64] {
        &self.words[self.start..self.start + self.len]
    }
}

impl DerefMut for Column {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u64] {
        &mut self.words[self.start..self.start + self.len]
    }
}

/// Which scalars of an array are wanted. The output's length says how many.
#[derive(Clone, Copy)]
pub enum Positions<'a> {
    From(usize),
    Listed(&'a [u64]),
}

impl Positions<'_> {
    /// The `len` positions that follow the first `skip`.
    pub fn part(self, skip: usize, len: usize) -> Self {
        match self {
            Self::From(start) => Self::From(start + skip),
            Self::Listed(list) => Self::Listed(&list[skip..skip + len]),
        }
    }

    pub fn get(self, nth: usize) -> usize {
        match self {
            Self::From(start) => start + nth,
            Self::Listed(list) => list[nth] as usize,
        }
    }
}

/// Replaces each word with `f` of it.
#[inline(always)]
pub fn map(words: &mut [u64], f: impl Fn(u64) -> u64) {
    vectorized!(for word in words {
        *word = f(*word);
    })
}

/// Replaces each word with `f` of it and its counterpart in `others`.
#[inline(always)]
pub fn zip(words: &mut [u64], others: &[u64], f: impl Fn(u64, u64) -> u64) {
    vectorized!(for (word, &other) in words.iter_mut().zip(others) {
        *word = f(*word, other);
    })
}

/// Whether `test` holds for any word. It looks at all of them, which vectorizes where stopping early does not.
#[inline(always)]
pub fn any(words: &[u64], test: impl Fn(u64) -> bool) -> bool {
    vectorized!({
        let mut found = 0;
        for &word in words {
            found |= u64::from(test(word)).wrapping_neg();
        }
        found != 0
    })
}

/// How many words are not zero.
pub fn count_set(words: &[u64]) -> usize {
    vectorized!(words.iter().map(|&word| usize::from(word != 0)).sum())
}
