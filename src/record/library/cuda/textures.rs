//! Texture and surface objects.

use super::driver::{self, ArrayDescription, Handle, get};
use super::memory::{Memories, Source};
use crate::recorder::{Result, skip};
use crate::sample::Draft;
use crate::shared::launch::{Address, Layout, Sampler, Target};
use crate::sync::{Map, lock, map};
use std::sync::Mutex;

/// The start of `CUDA_RESOURCE_DESC`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Resource {
    kind: u32,
    array_or_address: u64,
    format: u32,
    channels: u32,
    bytes_or_width: u64,
    height: u64,
    pitch: u64,
}

/// The start of `CUDA_TEXTURE_DESC`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TextureDescription {
    address_modes: [u32; 3],
    filter: u32,
    flags: u32,
    anisotropy_and_mipmaps: [u32; 5],
    border: [f32; 4],
}

#[derive(Clone, Copy)]
struct Object {
    resource: Resource,
    /// `None` for a surface.
    texture: Option<TextureDescription>,
    has_view: bool,
}

/// By CUPTI's number of the context, which is never used again, by handle, and whether it is a texture.
static OBJECTS: Mutex<Map<(u32, u64, bool), Object>> = Mutex::new(map());

pub fn create(context: u32, handle: u64, resource: Resource, texture: Option<TextureDescription>, has_view: bool) {
    lock(&OBJECTS).insert((context, handle, texture.is_some()), Object { resource, texture, has_view });
}

pub fn destroy(context: u32, handle: u64, is_texture: bool) {
    lock(&OBJECTS).remove(&(context, handle, is_texture));
}

/// A program may leave an object behind when it frees the array.
pub fn destroy_array(array: Handle) {
    lock(&OBJECTS).retain(|_, object| object.resource.array_or_address != array as u64);
}

/// The texture or surface that has `handle`, if there is one. Its memory is added to the draft.
pub fn target(context: u32, handle: u64, memories: &mut Memories, draft: &mut Draft) -> Result<Option<Target>> {
    const ARRAY: u32 = 0;
    const LINEAR: u32 = 2;
    const PITCHED: u32 = 3;
    let found = [true, false].into_iter().find_map(|kind| lock(&OBJECTS).get(&(context, handle, kind)).copied());
    let Some(Object { resource, texture, has_view }) = found else { return Ok(None) };
    let Resource { array_or_address: address, format, channels, bytes_or_width, height, pitch, .. } = resource;
    let array = match resource.kind {
        ARRAY if !has_view => get(|array| driver::array_description(array, address as Handle))?,
        PITCHED => ArrayDescription { width: bytes_or_width, height, format, channels, ..Default::default() },
        LINEAR => ArrayDescription { format, channels, ..Default::default() },
        _ => return skip("it takes a texture with mipmaps or a resource view"),
    };
    let ArrayDescription { width, height, depth, format, channels, flags } = array;
    let channel_bytes = match format {
        1 | 8 => 1,
        2 | 9 | 16 => 2,
        3 | 10 | 32 => 4,
        _ => return skip(format!("it takes a texture or surface of format {format:#x}")),
    };
    let extent = [width * u64::from(channels) * channel_bytes, height.max(1), depth.max(1)];
    let pixels = Layout::CudaArray { format, channels, width, height, depth, flags };
    let (source, layout) = match resource.kind {
        ARRAY => (Source::Array { array: address as Handle, extent }, pixels),
        PITCHED => (Source::Pitched { address, pitch, extent }, pixels),
        _ => (Source::Texels(address..address + bytes_or_width), Layout::CudaTexels { format, channels }),
    };
    let memory = memories.add(source, layout, draft);
    let Some(texture) = texture else { return Ok(Some(Target::Surface { memory })) };

    const READ_AS_INTEGER: u32 = 1;
    let fractions = texture.flags & READ_AS_INTEGER == 0 && [1, 2, 8, 9].contains(&format);
    let axes = [height, depth].iter().filter(|&&extent| extent > 0).count() + 1;
    Ok(Some(Target::Texture { memory, sampler: sampler(&texture, axes)?, fractions }))
}

fn sampler(texture: &TextureDescription, axes: usize) -> Result<Sampler> {
    const NORMALIZED_COORDINATES: u32 = 2;
    const SRGB: u32 = 0x10;
    let normalized = texture.flags & NORMALIZED_COORDINATES != 0;
    let modes = texture.address_modes.map(|mode| match mode {
        // Without normalized coordinates, wrapping and mirroring clamp.
        0 if normalized => Address::Repeat,
        2 if normalized => Address::MirroredRepeat,
        3 => Address::Clamp,
        _ => Address::ClampToEdge,
    });
    let address = modes[0].clone();
    if modes[..axes].iter().any(|mode| *mode != address) {
        return skip("it takes a texture whose axes have different address modes");
    }
    if texture.flags & SRGB != 0 || (address == Address::Clamp && texture.border != [0.0; 4]) {
        return skip("it takes a texture with sRGB conversion or a border color");
    }
    Ok(Sampler { linear: texture.filter == 1, address, normalized })
}
