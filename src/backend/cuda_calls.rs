//! How a CUDA launch is spelt out for any device: its grid, and its arguments as bytes.

use crate::manifest::case::{Arg, Launch, Sampling};
use crate::outcome::{Failure, Reason, Stop};

/// Where a device keeps a case's buffers, and the objects that it makes on them.
pub trait Handles {
    /// The address of a buffer's data, and its length.
    fn data(&self, buffer: usize) -> (u64, usize);
    fn texture(&mut self, buffer: usize, sampling: &Sampling) -> Result<u64, Stop>;
    fn surface(&mut self, buffer: usize) -> Result<u64, Stop>;
    /// The 128 bytes of a `CUtensorMap`. `tile` has the slowest axis first.
    fn tensor_map(&self, buffer: usize, tile: &[usize], swizzle: usize) -> Result<Vec<u8>, Stop>;
}

pub fn bytes_of(arg: &Arg, handles: &mut impl Handles) -> Result<Vec<u8>, Stop> {
    let handle = match arg {
        Arg::Value(value) => {
            let mut bytes = value.bytes.clone();
            for (offset, handle) in &value.handles {
                bytes[*offset..][..8].copy_from_slice(&bytes_of(handle, handles)?);
            }
            return Ok(bytes);
        }
        Arg::TensorMap { buffer, tile, swizzle } => return handles.tensor_map(*buffer, tile, *swizzle),
        Arg::Pointer(pointer) => handles.data(pointer.buffer).0.wrapping_add_signed(pointer.offset as i64),
        Arg::Texture(buffer, sampling) => handles.texture(*buffer, sampling)?,
        Arg::Surface(buffer) => handles.surface(*buffer)?,
        Arg::Null => 0,
        Arg::Local(_) | Arg::Image(_) | Arg::Sampler(_) => unreachable!("only OpenCL's cases have these"),
    };
    Ok(handle.to_le_bytes().to_vec())
}

/// What a module variable is set to.
pub enum Setting {
    Bytes(Vec<u8>),
    /// It is copied in before the launches, and back after them.
    Buffer {
        address: u64,
        len: usize,
    },
}

impl Setting {
    /// For the variable `name`, which has `size` bytes.
    pub fn of(arg: &Arg, name: &str, size: usize, handles: &mut impl Handles) -> Result<Self, Stop> {
        let given = if let Arg::Pointer(pointer) = arg {
            match handles.data(pointer.buffer) {
                (address, len) if len <= size => return Ok(Self::Buffer { address, len }),
                (_, len) => len,
            }
        } else {
            match bytes_of(arg, handles)? {
                bytes if bytes.len() == size => return Ok(Self::Bytes(bytes)),
                bytes => bytes.len(),
            }
        };
        let message = format!("the variable `{name}` has {size} bytes, and is given {given}");
        Err(Failure::new(Reason::Signature, message).into())
    }
}

/// A buffer whose contents are in a module variable for the time of the launches.
pub struct Mirrored {
    pub buffer: u64,
    pub variable: u64,
    pub len: usize,
}

/// Sizes along three axes, with 1 for those that are missing.
pub fn three_axes(sizes: impl IntoIterator<Item = usize>) -> [u32; 3] {
    let mut sizes = sizes.into_iter();
    [(); 3].map(|()| sizes.next().unwrap_or(1) as u32)
}

/// The launch's sizes were checked, and it has a `local`.
pub fn grid_and_block(launch: &Launch) -> ([u32; 3], [u32; 3]) {
    let local = launch.local.as_deref().unwrap_or_default();
    (
        three_axes(launch.global.iter().zip(local).map(|(all, one)| all.div_ceil(*one))),
        three_axes(local.iter().copied()),
    )
}
