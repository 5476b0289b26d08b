//! Between dense bytes and words.

use super::Number;
use super::column::BLOCK;
use super::column::{self, Positions, vectorized};
use super::{Column, Scalar};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use rayon::prelude::*;
use std::sync::LazyLock;

#[inline(always)]
fn decode<const N: usize>(bytes: &[u8], words: &mut [u64], f: impl Fn([u8; N]) -> u64) {
    vectorized!(for (word, &scalar) in words.iter_mut().zip(bytes.as_chunks().0) {
        *word = f(scalar);
    })
}

#[inline(always)]
fn encode<const N: usize>(words: &[u64], bytes: &mut [u8], f: impl Fn(u64) -> [u8; N]) {
    vectorized!(for (scalar, &word) in bytes.as_chunks_mut().0.iter_mut().zip(words) {
        *scalar = f(word);
    })
}

fn copy_listed<const N: usize>(bytes: &[u8], list: &[u64], out: &mut [u8]) {
    let scalars = bytes.as_chunks::<N>().0;
    for (to, &index) in out.as_chunks_mut().0.iter_mut().zip(list) {
        *to = scalars[index as usize];
    }
}

static BYTE_FLOATS: LazyLock<[[u64; 256]; 2]> = LazyLock::new(|| {
    [Scalar::F8e4m3, Scalar::F8e5m2].map(|scalar| {
        let format = scalar.float().expect("an 8-bit float");
        std::array::from_fn(|byte| format.decode_byte(byte as u8).to_bits())
    })
});

impl Scalar {
    /// The first of these dense integers that the type `to` cannot hold, with its place.
    pub fn first_misfit(self, bytes: &[u8], to: Self) -> Option<(usize, i128)> {
        if self == to || to.is_float() {
            return None;
        }
        let (least, greatest) = to.integer_range();
        bytes.par_chunks(BLOCK * self.size()).enumerate().find_map_first(|(block, bytes)| {
            let words = self.to_words(bytes);
            let values = words.iter().filter_map(|&word| Number::from_word(word, self.kind()).whole());
            (block * BLOCK..).zip(values).find(|(_, value)| !(least..=greatest).contains(value))
        })
    }

    /// Reads dense bytes into words. No value changes.
    pub fn widen(self, bytes: &[u8], words: &mut [u64]) {
        match self {
            Self::I8 => decode(bytes, words, move |b| i8::from_le_bytes(b) as u64),
            Self::I16 => decode(bytes, words, move |b| i16::from_le_bytes(b) as u64),
            Self::I32 => decode(bytes, words, move |b| i32::from_le_bytes(b) as u64),
            Self::U8 => decode(bytes, words, move |b| u8::from_le_bytes(b).into()),
            Self::U16 => decode(bytes, words, move |b| u16::from_le_bytes(b).into()),
            Self::U32 => decode(bytes, words, move |b| u32::from_le_bytes(b).into()),
            Self::I64 | Self::U64 | Self::F64 => decode(bytes, words, u64::from_le_bytes),
            Self::F32 => decode(bytes, words, move |b| f64::from(f32::from_le_bytes(b)).to_bits()),
            Self::Bf16 => decode(bytes, words, move |b| f64::from(bf16::from_le_bytes(b).to_f32()).to_bits()),
            Self::F16 => {
                let (mut halves, mut singles) = (Column::new(words.len()), Column::new(words.len()));
                let halves = halves.bytes(2 * words.len());
                let singles = singles.bytes(4 * words.len());
                halves.copy_from_slice(&bytes[..halves.len()]);
                bytemuck::cast_slice::<u8, f16>(halves).convert_to_f32_slice(bytemuck::cast_slice_mut(singles));
                Self::F32.widen(singles, words);
            }
            Self::F8e4m3 | Self::F8e5m2 => {
                let table = &BYTE_FLOATS[usize::from(self == Self::F8e5m2)];
                decode(bytes, words, move |[byte]| table[usize::from(byte)]);
            }
        }
    }

    /// Writes words as dense bytes: floats round to nearest even, and integers wrap.
    pub fn narrow(self, words: &[u64], bytes: &mut [u8]) {
        let real = f64::from_bits;
        match (self, self.float()) {
            (Self::F32, _) => encode(words, bytes, move |word| (real(word) as f32).to_le_bytes()),
            (Self::Bf16, Some(format)) => {
                encode(words, bytes, move |word| bf16::from_f32(format.round(real(word)) as f32).to_le_bytes());
            }
            (Self::F16, Some(format)) => {
                let (mut halves, mut singles) = (Column::new(words.len()), Column::new(words.len()));
                let halves = halves.bytes(2 * words.len());
                let singles = singles.bytes(4 * words.len());
                encode(words, singles, move |word| (format.round(real(word)) as f32).to_le_bytes());
                bytemuck::cast_slice_mut::<u8, f16>(halves).convert_from_f32_slice(bytemuck::cast_slice(singles));
                bytes[..halves.len()].copy_from_slice(halves);
            }
            (Self::F8e4m3 | Self::F8e5m2, Some(format)) => {
                encode(words, bytes, move |word| [format.encode_byte(format.round(real(word)))]);
            }
            (Self::I8 | Self::U8, _) => encode(words, bytes, move |word| [word as u8]),
            (Self::I16 | Self::U16, _) => encode(words, bytes, move |word| (word as u16).to_le_bytes()),
            (Self::I32 | Self::U32, _) => encode(words, bytes, move |word| (word as u32).to_le_bytes()),
            _ => encode(words, bytes, u64::to_le_bytes),
        }
    }

    /// Gives each word the value that it would have after being stored in this type.
    pub fn round(self, words: &mut [u64]) {
        let spare = 64 - 8 * self.size() as u32;
        match self.float() {
            _ if spare == 0 => {}
            Some(_) if self == Self::F32 => {
                column::map(words, move |word| f64::from(f64::from_bits(word) as f32).to_bits())
            }
            Some(format) => column::map(words, move |word| format.round(f64::from_bits(word)).to_bits()),
            None if self.is_signed_integer() => {
                column::map(words, move |word| ((word << spare) as i64 >> spare) as u64)
            }
            None => column::map(words, move |word| word << spare >> spare),
        }
    }

    /// Copies the scalars of `bytes` at `positions`. A range that passes the end starts over.
    pub fn pick(self, bytes: &[u8], positions: Positions, out: &mut [u8]) {
        match (positions, self.size()) {
            (Positions::From(start), size) => copy_cycled(bytes, start * size, out),
            (Positions::Listed(list), 1) => copy_listed::<1>(bytes, list, out),
            (Positions::Listed(list), 2) => copy_listed::<2>(bytes, list, out),
            (Positions::Listed(list), 4) => copy_listed::<4>(bytes, list, out),
            (Positions::Listed(list), _) => copy_listed::<8>(bytes, list, out),
        }
    }

    pub fn to_bytes(self, words: &[u64]) -> Vec<u8> {
        let mut bytes = vec![0; words.len() * self.size()];
        self.narrow(words, &mut bytes);
        bytes
    }

    pub fn to_words(self, bytes: &[u8]) -> Column {
        let mut words = Column::new(bytes.len() / self.size());
        self.widen(bytes, &mut words);
        words
    }
}

/// Fills `out` from the endless repetition of `pattern`, starting at byte `start` of it.
pub fn copy_cycled(pattern: &[u8], start: usize, out: &mut [u8]) {
    if out.is_empty() {
        return;
    }
    let (before, after) = pattern.split_at(start % pattern.len());
    let mut done = 0;
    for part in [after, before] {
        let len = part.len().min(out.len() - done);
        out[done..done + len].copy_from_slice(&part[..len]);
        done += len;
    }
    while done < out.len() {
        let len = done.min(out.len() - done);
        out.copy_within(..len, done);
        done += len;
    }
}
