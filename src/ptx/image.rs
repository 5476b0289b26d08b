//! Texture and surface objects: how texels are laid out, addressed and filtered.

use super::error::FaultKind;
use super::float::F16;
use super::types::Type;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    /// Integers of 8, 16 or 32 bits.
    Unsigned(u8),
    Signed(u8),
    /// Integers of 8 or 16 bits that read as floats from 0, or from -1, to 1.
    UnsignedNormalized(u8),
    SignedNormalized(u8),
    Half,
    Float,
}

impl Channel {
    pub fn bytes(self) -> usize {
        match self {
            Self::Unsigned(bits)
            | Self::Signed(bits)
            | Self::UnsignedNormalized(bits)
            | Self::SignedNormalized(bits) => usize::from(bits) / 8,
            Self::Half => 2,
            Self::Float => 4,
        }
    }

    pub(super) fn reads_as_float(self) -> bool {
        !matches!(self, Self::Unsigned(_) | Self::Signed(_))
    }

    /// What a register gets for the stored bits.
    pub(super) fn decode(self, stored: u32) -> u32 {
        let fraction =
            |ty: Type| (ty.integer(stored.into()) as f32 / ty.saturate(i128::MAX) as f32).max(-1.0).to_bits();
        match self {
            Self::Unsigned(_) | Self::Float => stored,
            Self::Signed(bits) => Type::Signed(bits).integer(stored.into()) as u32,
            Self::UnsignedNormalized(bits) => fraction(Type::Unsigned(bits)),
            Self::SignedNormalized(bits) => fraction(Type::Signed(bits)),
            Self::Half => (F16.widen(stored.into()) as f32).to_bits(),
        }
    }
}

/// What a coordinate outside the image stands for. As in CUDA, `Wrap` and `Mirror` need normalized coordinates, and
/// are `Clamp` without them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Addressing {
    #[default]
    Clamp,
    /// Zeros.
    Border,
    Wrap,
    Mirror,
    /// It clamps, and an observer is told that the read has no meaning.
    Undefined,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sampler {
    pub linear: bool,
    pub normalized: bool,
    pub addressing: Addressing,
}

impl Sampler {
    /// The texel that an index along an axis of `len` stands for. One outside the image is the border.
    pub(super) fn resolve(self, index: i64, len: i64) -> i64 {
        match self.addressing {
            Addressing::Border => index,
            Addressing::Wrap if self.normalized => index.rem_euclid(len),
            Addressing::Mirror if self.normalized => {
                index.rem_euclid(2 * len).min(2 * len - 1 - index.rem_euclid(2 * len))
            }
            _ => index.clamp(0, len - 1),
        }
    }

    /// The first texel that a coordinate reads, and the weight of the next one in 256ths.
    pub(super) fn locate(self, coordinate: f32, len: i64, filters: bool) -> (i64, i64) {
        let texels = f64::from(coordinate) * if self.normalized { len as f64 } else { 1.0 };
        let texels = texels.clamp(-1e12, 1e12);
        let fixed = if filters { (texels * 256.0 - 127.5).floor() } else { texels.floor() * 256.0 } as i64;
        (fixed >> 8, fixed & 255)
    }
}

/// Texels in a [`Memory`](super::Memory), with rows and planes packed tightly, and a way to sample them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Image {
    pub address: u64,
    /// Width, height and depth, with 1 for an axis that it lacks.
    pub extent: [usize; 3],
    /// 1, unless it is layered.
    pub layers: usize,
    pub channel: Channel,
    /// From 1 to 4.
    pub channels: usize,
    /// It is a plain buffer and not an array, so a fetch outside it gives zeros.
    pub is_linear_memory: bool,
    /// A surface ignores it.
    pub sampler: Sampler,
}

impl Image {
    pub fn texel_bytes(&self) -> usize {
        self.channel.bytes() * self.channels
    }

    pub(super) fn checked_bytes(&self) -> Result<usize, FaultKind> {
        let is_valid = matches!(self.channel.bytes(), 1 | 2 | 4) && (1..=4).contains(&self.channels);
        let bytes = self.extent.into_iter().chain([self.layers]).try_fold(self.texel_bytes(), usize::checked_mul);
        bytes
            .filter(|&bytes| is_valid && bytes > 0)
            .ok_or_else(|| FaultKind::Launch(format!("{self:?} is not a possible image")))
    }

    /// `None` if the texel is outside the image.
    pub fn address_of(&self, texel: [i64; 3], layer: usize) -> Option<u64> {
        let mut index = (layer < self.layers).then_some(layer)?;
        for (at, len) in texel.into_iter().zip(self.extent).rev() {
            index = index * len + usize::try_from(at).ok().filter(|&at| at < len)?;
        }
        Some(self.address + (index * self.texel_bytes()) as u64)
    }
}
