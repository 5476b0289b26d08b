//! Image and sampler descriptions, from the constants that the two APIs use for them.

pub use crate::manifest::case::{Address, Sampling as Sampler};
use crate::manifest::{ADDRESS_MODES, CHANNEL_ORDERS};
use anyhow::{Context, Result, bail, ensure};

/// The shape and pixel format of an OpenCL image or a CUDA array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    /// Slowest axis first; with `layered`, that axis counts the layers.
    pub shape: Vec<u64>,
    pub layered: bool,
    /// A channel's type in a manifest's spelling.
    pub channel: &'static str,
    pub channel_bytes: u64,
    pub channels: u64,
    /// Integer channels are read as fractions.
    pub normalized: bool,
    /// An OpenCL channel order other than `r`, `rg` and `rgba`.
    pub order: Option<&'static str>,
}

/// OpenCL's unpacked channel types: constant, name, element type, bytes, and whether it is normalized.
pub const CHANNEL_TYPES: [(u32, &str, &str, u64, bool); 12] = [
    (0x10D0, "snorm_int8", "i8", 1, true),
    (0x10D1, "snorm_int16", "i16", 2, true),
    (0x10D2, "unorm_int8", "u8", 1, true),
    (0x10D3, "unorm_int16", "u16", 2, true),
    (0x10D7, "signed_int8", "i8", 1, false),
    (0x10D8, "signed_int16", "i16", 2, false),
    (0x10D9, "signed_int32", "i32", 4, false),
    (0x10DA, "unsigned_int8", "u8", 1, false),
    (0x10DB, "unsigned_int16", "u16", 2, false),
    (0x10DC, "unsigned_int32", "u32", 4, false),
    (0x10DD, "half_float", "f16", 2, false),
    (0x10DE, "float", "f32", 4, false),
];

impl Image {
    /// From a `cl_image_format`, with the shape slowest axis first.
    pub fn opencl(channel_order: u32, channel_type: u32, shape: Vec<u64>, layered: bool) -> Result<Self> {
        let &(order, (_, channels)) = (CHANNEL_ORDERS.iter().find(|(_, known)| known.0 == channel_order))
            .with_context(|| format!("channel order {channel_order:#x} is not supported"))?;
        let &(_, _, channel, channel_bytes, normalized) = (CHANNEL_TYPES.iter().find(|known| known.0 == channel_type))
            .with_context(|| format!("channel type {channel_type:#x} is not supported"))?;
        let order = Some(order).filter(|order| !["r", "rg", "rgba"].contains(order));
        Ok(Self { shape, layered, channel, channel_bytes, channels: channels as u64, normalized, order })
    }

    /// From the fields of a `CUDA_ARRAY3D_DESCRIPTOR`, where an unused extent is 0.
    pub fn cuda(format: u32, channels: u32, [width, height, depth]: [u64; 3], flags: u32) -> Result<Self> {
        const LAYERED: u32 = 1;
        const CUBEMAP: u32 = 4;
        let (channel, channel_bytes) = match format {
            1 => ("u8", 1),
            2 => ("u16", 2),
            3 => ("u32", 4),
            8 => ("i8", 1),
            9 => ("i16", 2),
            10 => ("i32", 4),
            16 => ("f16", 2),
            32 => ("f32", 4),
            _ => bail!("array format {format} is unknown"),
        };
        ensure!([1, 2, 4].contains(&channels), "an array has 1, 2 or 4 channels, not {channels}");
        ensure!(flags & CUBEMAP == 0, "cubemap arrays are not supported");
        ensure!(width > 0, "the array's width is 0");
        let shape = [depth, height, width].into_iter().filter(|&extent| extent > 0).collect();
        let layered = flags & LAYERED != 0;
        Ok(Self { shape, layered, channel, channel_bytes, channels: channels.into(), normalized: false, order: None })
    }

    /// The size with no gaps between rows.
    pub fn bytes(&self) -> Result<usize> {
        (self.shape.iter().try_fold(self.channel_bytes * self.channels, |size, &extent| size.checked_mul(extent)))
            .and_then(|size| usize::try_from(size).ok())
            .with_context(|| format!("an image of shape {:?} is impossibly large", self.shape))
    }
}

impl Address {
    /// By OpenCL's name without its prefix, in either letter case.
    pub fn named(name: &str) -> Option<Self> {
        ADDRESS_MODES.iter().find(|mode| mode.0.eq_ignore_ascii_case(name)).map(|mode| mode.1)
    }
}
