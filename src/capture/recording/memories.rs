//! A recorded launch's memories, loaded as the arguments ask for them.

use super::Data;
use crate::capture::image::Image;
use crate::capture::model::{Memory, Pointer};
use crate::declaration::Parameter;
use crate::os::Bytes;
use crate::record::shared::launch::{self as stored, Layout, Passed, Target};
use anyhow::{Context, Result, ensure};
use std::collections::HashMap;

pub struct Memories<'a> {
    stored: &'a [stored::Memory],
    data: &'a Data,
    /// For an allocation that must stay right behind another, that other one.
    behind: HashMap<usize, usize>,
    /// Where each stored memory starts among the loaded ones.
    places: HashMap<usize, Pointer>,
    loaded: Vec<Memory>,
}

impl<'a> Memories<'a> {
    pub fn new(launch: &'a stored::Launch, declared: &[Parameter], data: &'a Data) -> Self {
        let behind = possible_end_pointers(launch, declared);
        Self { stored: &launch.memories, data, behind, places: HashMap::new(), loaded: Vec::new() }
    }

    pub fn pointer(&mut self, memory: u32, offset: u64) -> Result<Pointer> {
        let stored = self.stored.get(memory as usize).with_context(|| format!("there is no memory {memory}"))?;
        ensure!(offset <= stored.before.len, "offset {offset} lies outside memory {memory}");
        let start = self.place(memory as usize)?;
        Ok(Pointer { offset: start.offset + offset as i64, ..start })
    }

    pub fn loaded(&mut self, index: usize) -> &mut Memory {
        &mut self.loaded[index]
    }

    pub fn into_loaded(self) -> Vec<Memory> {
        self.loaded
    }

    fn place(&mut self, index: usize) -> Result<Pointer> {
        if let Some(&place) = self.places.get(&index) {
            return Ok(place);
        }
        let memory = load(&self.stored[index], self.data).with_context(|| format!("memory {index}"))?;
        // The one in front has an earlier pointer, so it has its place, unless it was first met as the one behind.
        let front = self.behind.get(&index).and_then(|front| self.places.get(front)).map(|place| place.memory);
        let place = match front {
            Some(front) => Pointer { memory: front, offset: append(&mut self.loaded[front], &memory) },
            None => {
                self.loaded.push(memory);
                Pointer { memory: self.loaded.len() - 1, offset: 0 }
            }
        };
        self.places.insert(index, place);
        Ok(place)
    }
}

fn load(stored: &stored::Memory, data: &Data) -> Result<Memory> {
    let before = data.load(&stored.before)?;
    let after = stored.after.as_ref().map(|after| data.load(after)).transpose()?;
    let size = before.len();
    ensure!(after.as_ref().is_none_or(|after| after.len() == size), "its size changes during the launch");
    let mut memory = Memory { size, before: Some(before), after, ..Memory::default() };
    match stored.layout.clone() {
        Layout::Bytes => {}
        Layout::OpenClImage { order, channel_type, shape, layered } => {
            memory.image = Some(Image::opencl(order, channel_type, shape, layered)?);
        }
        Layout::CudaArray { format, channels, width, height, depth, flags } => {
            memory.image = Some(Image::cuda(format, channels, [width, height, depth], flags)?);
        }
        Layout::CudaTexels { format, channels } => {
            let channel = Image::cuda(format, channels, [1, 0, 0], 0)?.channel;
            memory.element = Some(if channels == 1 { channel.to_owned() } else { format!("{channel}x{channels}") });
        }
    }
    if let Some(image) = &memory.image {
        ensure!(image.bytes()? == size, "an image of shape {:?} does not have {size} bytes", image.shape);
    }
    Ok(memory)
}

/// Gives the offset at which `back` now starts.
fn append(front: &mut Memory, back: &Memory) -> i64 {
    let join = |parts: [Option<&Bytes>; 2]| Some(parts.map(|part| part.map_or(&[][..], |part| part)).concat().into());
    if front.after.is_some() || back.after.is_some() {
        front.after = join([&*front, back].map(|memory| memory.after.as_ref().or(memory.before.as_ref())));
    }
    front.before = join([front.before.as_ref(), back.before.as_ref()]);
    front.size += back.size;
    (front.size - back.size) as i64
}

/// Finds the CUDA allocations whose start may really be the end of the one before, as in `sum(first, last)`.
///
/// One buffer that holds both is right either way. But allocations often touch, and separate buffers make a better
/// case, so they are kept apart if the types differ, or the launch shows or says where its arrays end.
fn possible_end_pointers(launch: &stored::Launch, declared: &[Parameter]) -> HashMap<usize, usize> {
    let (mut pointers, mut counts) = (Vec::new(), vec![1]);
    for (index, argument) in launch.arguments.iter().enumerate() {
        let Passed::Value { bytes, references } = &argument.passed else { continue };
        let element = declared.get(index).and_then(|parameter| parameter.element.as_deref());
        for reference in references {
            if let Target::Pointer { memory, offset } = reference.target {
                pointers.extend(launch.memories.get(memory as usize).map(|to| (memory as usize, to, offset, element)));
            }
        }
        if references.is_empty() && [4, 8].contains(&bytes.len()) && counts.len() < 32 {
            counts.push(bytes.iter().rfold(0, |count, &byte| count << 8 | u64::from(byte)));
        }
    }
    let is_counted = |len: u64| {
        let mut products = counts.iter().flat_map(|a| counts.iter().map(|b| a.saturating_mul(*b)));
        products.any(|count| count > 1 && [1, 2, 4, 8, 16].iter().any(|bytes| count.saturating_mul(*bytes) == len))
    };
    let mut uses = HashMap::<_, usize>::new();
    pointers.iter().for_each(|pointer| *uses.entry(pointer.0).or_default() += 1);
    let mut behind = HashMap::new();
    for (&(first, front, start, element), &(last, back, offset, back_element)) in
        pointers.iter().zip(pointers.iter().skip(1))
    {
        let touches = offset == 0 && first != last && front.address.checked_add(front.before.len) == Some(back.address);
        let written_through_it = back.after.is_some() && uses[&last] == 1;
        if touches
            && element == back_element
            && !written_through_it
            && !is_counted(front.before.len.saturating_sub(start))
        {
            behind.insert(last, first);
        }
    }
    behind
}
