//! Which element of a matrix each lane of a warp holds in which register.

use crate::ptx::decode::Decoder;
use crate::ptx::error::Result;
use crate::ptx::float::{BF16, E4M3, E5M2, F16, F32, Format, TF32};
use crate::ptx::machine::Row;
use crate::ptx::types::Type;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Element {
    Float(Format),
    Double,
    Integer(Type),
}

impl Element {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "f16" => Self::Float(F16),
            "bf16" => Self::Float(BF16),
            "tf32" => Self::Float(TF32),
            "f32" => Self::Float(F32),
            "e4m3" => Self::Float(E4M3),
            "e5m2" => Self::Float(E5M2),
            "f64" => Self::Double,
            "b1" => Self::Integer(Type::Unsigned(1)),
            "u4" => Self::Integer(Type::Unsigned(4)),
            "s4" => Self::Integer(Type::Signed(4)),
            "u8" | "s8" | "s32" => Self::Integer(Type::named(name)?),
            _ => return None,
        })
    }

    pub fn bits(self) -> usize {
        match self {
            Self::Float(format) => format.bits().next_power_of_two() as usize,
            Self::Double => 64,
            Self::Integer(ty) => ty.bits() as usize,
        }
    }

    /// The type of the registers that hold it.
    pub fn register(self) -> Type {
        Type::Bits(self.bits().max(32) as u8)
    }

    pub fn per_register(self) -> usize {
        (32 / self.bits()).max(1)
    }
}

/// The product of an `m` by `k` matrix and a `k` by `n` one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Shape {
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

impl Shape {
    pub fn take(it: &mut Decoder) -> Result<Self> {
        let parse = |name: &str| {
            let (m, rest) = name.strip_prefix('m')?.split_once('n')?;
            let (n, k) = rest.split_once('k')?;
            let among = |text: &str, sizes: &[usize]| text.parse().ok().filter(|size| sizes.contains(size));
            Some(Self {
                m: among(m, &[8, 16, 32])?,
                n: among(n, &[8, 16, 32])?,
                k: among(k, &[4, 8, 16, 32, 64, 128, 256])?,
            })
        };
        it.needed(|it| it.take(parse))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    A,
    B,
    /// The accumulator, and the result.
    C,
}

#[derive(Clone, Copy)]
pub struct Fragment {
    pub role: Role,
    pub shape: Shape,
    pub element: Element,
    pub is_row_major: bool,
    /// `mma.m8n8k4` on halves is four products, one for each two quads of lanes. They count here as one product of
    /// 32 rows and columns, of which only the blocks on the diagonal are wanted.
    pub by_quad_pairs: bool,
}

impl Fragment {
    /// Rows and columns.
    pub fn size(self) -> (usize, usize) {
        let (Shape { m, n, k }, copies) = (self.shape, if self.by_quad_pairs { 4 } else { 1 });
        match self.role {
            Role::A => (m * copies, k),
            Role::B => (k, n * copies),
            Role::C => (m * copies, n * copies),
        }
    }

    /// How many different elements a lane holds.
    pub fn len(self) -> usize {
        let (rows, columns) = self.size();
        rows * columns / if self.by_quad_pairs && self.role == Role::C { 128 } else { 32 }
    }

    /// How many registers a statement names. `wmma` repeats halves to fill eight. `None` if PTX has no such fragment.
    pub fn registers(self, is_wmma: bool) -> Option<usize> {
        let (count, per_register) = (self.len() / self.element.per_register(), self.element.per_register());
        let repeats = is_wmma && self.role != Role::C && self.element == Element::Float(F16);
        let is_whole = self.role == Role::C || self.shape.k >= 4 * per_register || self.by_quad_pairs;
        (is_whole && (1..=8).contains(&count)).then_some(if repeats { 8 } else { count })
    }

    /// The row and column of a lane's `nth` element.
    pub fn position(self, lane: usize, nth: usize) -> (usize, usize) {
        if self.by_quad_pairs {
            return self.position_in_quad_pair(lane, nth);
        }
        // A register of all lanes makes a tile of 8 lines, with a quad of lanes along each.
        let (line, per_register) = (lane / 4, self.element.per_register());
        let (register, along) = (nth / per_register, lane % 4 * per_register + nth % per_register);
        let (tiles_down, tiles_deep) = (self.shape.m / 8, self.shape.k / (4 * per_register));
        match self.role {
            Role::A => {
                let stacked = tiles_down.min(2);
                let down = register % stacked + register / (stacked * tiles_deep) * stacked;
                (down * 8 + line, register / stacked % tiles_deep * 4 * per_register + along)
            }
            Role::B => (register % tiles_deep * 4 * per_register + along, register / tiles_deep * 8 + line),
            Role::C => (nth / 2 % tiles_down * 8 + line, nth / 2 / tiles_down * 8 + lane % 4 * 2 + nth % 2),
        }
    }

    /// For a sparse A, of which this holds the half that is stored: how many sets of lanes in a quad could hold its
    /// metadata. It is 0 for a form that the engine lacks.
    pub fn selectors(self) -> usize {
        let registers = self.len() / self.element.per_register();
        match (self.shape.m, self.shape.n, self.element.bits(), registers) {
            (16, 8, 16 | 32, 2 | 4) => 8 / registers,
            (16, 8, 8, 2 | 4) => 4 / registers,
            _ => 0,
        }
    }

    /// The true column of each stored element of a sparse A, row by row. Four bits of metadata place two elements
    /// among four, or one `tf32` among two.
    pub fn sparse_columns(self, metadata: &Row, selector: usize) -> Vec<usize> {
        let ((rows, stored), first_lane) = (self.size(), selector * 4 / self.selectors());
        let column = |index: usize| {
            let (row, nth) = (index / stored, index % stored);
            let at = if self.element.bits() == 32 { nth * 4 } else { nth * 2 };
            let (lane, shift) = match self.element.bits() {
                8 => (at / 32 * 2 + row / 8, at % 32),
                _ => (at / 16, row / 8 * 16 + at % 16),
            };
            let pick = (metadata[row % 8 * 4 + first_lane + lane] >> shift & 3) as usize;
            if self.element.bits() == 32 { nth * 2 + pick / 2 } else { nth / 2 * 4 + pick }
        };
        (0..rows * stored).map(column).collect()
    }

    fn position_in_quad_pair(self, lane: usize, nth: usize) -> (usize, usize) {
        let (product, own) = (lane % 16 / 4 * 8, lane % 4);
        let half = product + lane / 16 * 4;
        match (self.role, self.is_row_major) {
            (Role::A, true) => (half + own, nth),
            (Role::A, false) => (half + nth, own),
            (Role::B, true) => (own, half + nth),
            (Role::B, false) => (nth, half + own),
            (Role::C, _) if self.element.bits() == 16 => (half + own, product + nth),
            (Role::C, _) => (half + (lane & 1) + (nth & 2), product + (nth & 5) + (lane & 2)),
        }
    }
}
