//! Reads of textures, and reads and writes of surfaces. An image has one level of detail.

use super::memory::{cache_hints, vector_length};
use crate::ptx::decode::Decoder;
use crate::ptx::error::{FaultKind, Result};
use crate::ptx::image::{Addressing, Image};
use crate::ptx::kernel::{Flow, Instruction, Operand};
use crate::ptx::machine::{Block, Lanes, Trouble};
use crate::ptx::observer::Event;
use crate::ptx::syntax::body::Argument;
use crate::ptx::types::{B32, B64, S32, Space, Type, little_endian};

#[derive(Clone, Copy)]
struct Geometry {
    axes: usize,
    layered: bool,
}

impl Geometry {
    fn of(it: &mut Decoder) -> Result<Self> {
        let names =
            [("1d", (1, false)), ("2d", (2, false)), ("3d", (3, false)), ("a1d", (1, true)), ("a2d", (2, true))];
        it.needed(|it| it.choice(&names)).map(|(axes, layered)| Self { axes, layered })
    }

    /// The operands of `[handle, {…}]`: the handle, the layer and three coordinates, of which those it lacks are 0.
    fn operands(self, it: &mut Decoder, nth: usize, ty: Type) -> Result<Vec<Operand>> {
        let Argument::Address(parts) = it.argument(nth)? else { return Err(it.malformed("expected `[image, {…}]`")) };
        let [handle, coordinates] = &parts[..] else { return Err(it.unsupported()) };
        let first = usize::from(self.layered);
        let items = it.items(coordinates, (first + self.axes).next_power_of_two())?;
        let mut operands = vec![it.literal(0, 32); 5];
        operands[0] = it.value(handle, B64)?;
        for (nth, item) in items[..first + self.axes].iter().enumerate() {
            operands[2 - first + nth] = it.value(item, if nth < first { S32 } else { ty })?;
        }
        Ok(operands)
    }
}

/// One thread's use of an image.
struct Visit<'v, 'a> {
    block: &'v mut Block<'a>,
    lanes: &'v Lanes,
    thread: usize,
    handle: u64,
    image: Image,
    layer: usize,
    coordinates: [u32; 3],
}

impl<'v, 'a> Visit<'v, 'a> {
    fn new(
        block: &'v mut Block<'a>,
        instruction: &Instruction,
        lanes: &'v Lanes,
        thread: usize,
    ) -> Result<Self, Trouble> {
        let source = |nth: usize| block.registers.get(instruction.sources[nth], thread);
        let (handle, layer, coordinates) = (source(0), source(1) as usize, [2, 3, 4].map(|nth| source(nth) as u32));
        let image = *image_of(block, handle, thread)?;
        Ok(Self { block, lanes, thread, handle, image, layer, coordinates })
    }

    fn locate(&self, texel: [i64; 3], write: bool, defined: bool) -> Option<u64> {
        let Self { thread, handle, image, layer, .. } = *self;
        let (address, size) = (image.address_of(texel, layer), image.texel_bytes() as u32);
        self.block.tell(self.lanes, &Event::Texel { thread, handle, texel, address, size, write, defined });
        address
    }

    /// A channel that the image lacks, and the border, are zero.
    fn fetch(&self, texel: [i64; 3]) -> Result<[u32; 4], Trouble> {
        let Image { sampler, extent, channel, is_linear_memory, .. } = self.image;
        let resolved = [0, 1, 2].map(|axis| sampler.resolve(texel[axis], extent[axis] as i64));
        let defined = sampler.addressing != Addressing::Undefined && !is_linear_memory;
        let address = match self.locate(if defined { resolved } else { texel }, false, defined) {
            None if sampler.addressing == Addressing::Undefined => self.image.address_of(resolved, self.layer),
            address => address,
        };
        let (mut bytes, size) = ([0; 16], channel.bytes());
        if let Some(address) = address {
            self.block.read_bytes(self.thread, address, 1, &mut bytes[..self.image.texel_bytes()])?;
        }
        let stored = |nth: usize| little_endian(&bytes[nth * size..][..size]) as u32;
        Ok([0, 1, 2, 3].map(|nth| channel.decode(stored(nth))))
    }

    /// Integer coordinates ignore the sampler, and give zeros outside the image.
    fn fetch_by_index(&mut self) -> Result<[u32; 4], Trouble> {
        if self.image.sampler.addressing != Addressing::Undefined {
            self.image.sampler.addressing = Addressing::Border;
        }
        self.fetch(self.coordinates.map(|at| (at as i32).into()))
    }

    /// For each axis, the first texel and the weight of the next.
    fn footprint(&self, axes: usize, filters: bool) -> [(i64, i64); 3] {
        let Image { sampler, extent, .. } = self.image;
        let along = |axis: usize| sampler.locate(f32::from_bits(self.coordinates[axis]), extent[axis] as i64, filters);
        [0, 1, 2].map(|axis| if axis < axes { along(axis) } else { (0, 0) })
    }

    fn sample(&mut self, axes: usize) -> Result<[u32; 4], Trouble> {
        let filters = self.image.sampler.linear && self.image.channel.reads_as_float();
        let footprint = self.footprint(axes, filters);
        if !filters {
            return self.fetch(footprint.map(|(first, _)| first));
        }
        self.block.inexact.approximate = true;
        let mut sums = [0.0; 4];
        for corner in 0..1 << axes {
            let share = |axis: usize| if corner >> axis & 1 == 1 { footprint[axis].1 } else { 256 - footprint[axis].1 };
            let weight = (0..3).map(share).product::<i64>() as f64 / f64::from(1 << 24);
            if weight > 0.0 {
                let texel = self.fetch([0, 1, 2].map(|axis| footprint[axis].0 + (corner >> axis & 1)))?;
                sums.iter_mut().zip(texel).for_each(|(sum, bits)| *sum += weight * f64::from(f32::from_bits(bits)));
            }
        }
        Ok(sums.map(|sum| (sum as f32).to_bits()))
    }

    /// One channel of the four texels that a filter would read, counter-clockwise from the lower left.
    fn gather(&self, channel: usize) -> Result<[u32; 4], Trouble> {
        let [(x, _), (y, _), _] = self.footprint(2, true);
        let at = |x, y| self.fetch([x, y, 0]).map(|texel| texel[channel]);
        Ok([at(x, y + 1)?, at(x + 1, y + 1)?, at(x + 1, y)?, at(x, y)?])
    }
}

fn image_of<'a>(block: &Block<'a>, handle: u64, thread: usize) -> Result<&'a Image, Trouble> {
    let unknown = || Trouble::new(thread, FaultKind::Illegal(format!("{handle:#x} is not a texture or a surface")));
    block.world.memory.image(handle).ok_or_else(unknown)
}

/// `tex` and `tld4`.
pub fn read(it: &mut Decoder) -> Result<()> {
    let gathered = if it.name == "tld4" {
        Some(it.needed(|it| it.choice(&[("r", 0), ("g", 1), ("b", 2), ("a", 3)]))?)
    } else {
        None
    };
    let levels = it.choice(&[("base", 0), ("level", 1), ("grad", 2)]).unwrap_or(0);
    let (geometry, count) = (Geometry::of(it)?, vector_length(it));
    let (result, ty) = (it.ty_among("u32 s32 f32")?, it.ty_among("s32 f32")?);
    it.require(count == 4 && it.arguments().len() == 2 + levels && !matches!(it.argument(0)?, Argument::Pair(_)))?;
    let (sources, destinations) = (geometry.operands(it, 1, ty)?, it.vector_destination(0, 4, result)?);
    it.effect(Flow::Effect, &destinations, &sources, move |block, instruction, active| {
        for thread in active.lanes.threads() {
            let mut visit = Visit::new(block, instruction, active.lanes, thread)?;
            if ty == Type::F32 {
                visit.layer = visit.layer.min(visit.image.layers - 1);
            }
            let texel = match gathered {
                Some(channel) => visit.gather(channel),
                // An image of one axis is sampled as one row at height 0, so a filter takes in the border below it.
                None if ty == Type::F32 => visit.sample(geometry.axes.max(if geometry.layered { 1 } else { 2 })),
                None => visit.fetch_by_index(),
            }?;
            instruction
                .destinations
                .iter()
                .zip(texel)
                .for_each(|(&to, bits)| block.registers.set(to, thread, bits.into()));
        }
        Ok(())
    });
    Ok(())
}

/// What a surface access outside the image does.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Outside {
    Trap,
    Clamp,
    Zero,
}

impl Visit<'_, '_> {
    /// A surface's first coordinate counts bytes. `None` stands for an access that is dropped.
    fn surface_address(&mut self, size: usize, outside: Outside, write: bool) -> Result<Option<u64>, Trouble> {
        let (extent, texel_bytes) = (self.image.extent, self.image.texel_bytes() as i64);
        let last = [
            ((extent[0] * texel_bytes as usize / size) as i64 - 1) * size as i64,
            extent[1] as i64 - 1,
            extent[2] as i64 - 1,
        ];
        let mut at = self.coordinates.map(|at| i64::from(at as i32));
        if at[0] % size as i64 != 0 {
            let message = format!("a surface access of {size} bytes at byte {} of a row is misaligned", at[0]);
            return Err(Trouble::new(self.thread, FaultKind::Illegal(message)));
        }
        if outside == Outside::Clamp {
            at = [0, 1, 2].map(|axis| at[axis].min(last[axis]).max(0));
            self.layer = self.layer.min(self.image.layers - 1);
        }
        let start = self.locate([at[0].div_euclid(texel_bytes), at[1], at[2]], write, outside != Outside::Trap);
        match start.filter(|_| at[0] <= last[0]) {
            None if outside == Outside::Trap && !self.block.forgiving => Err(Trouble::new(
                self.thread,
                FaultKind::Illegal(format!("a surface access at {at:?} is outside the image")),
            )),
            start => Ok(start.map(|start| start + (at[0] % texel_bytes) as u64)),
        }
    }
}

/// `suld.b` and `sust.b`.
pub fn transfer(it: &mut Decoder) -> Result<()> {
    let (write, geometry, count) = (it.name == "sust", Geometry::of(it)?, vector_length(it));
    let modes = [("trap", Outside::Trap), ("clamp", Outside::Clamp), ("zero", Outside::Zero)];
    let (outside, ty) = (it.needed(|it| it.choice(&modes))?, it.ty_among("b8 b16 b32 b64")?);
    let (element, is_raw) = (ty.bytes() as usize, it.flag("b"));
    cache_hints(it);
    it.require(is_raw && element * count <= 16)?;
    it.arity(2)?;
    let mut sources = geometry.operands(it, usize::from(!write), S32)?;
    let destinations = if write { Vec::new() } else { it.vector_destination(0, count, ty)? };
    if write {
        sources.extend(it.vector_source(1, count, ty)?);
    }
    it.effect(Flow::Effect, &destinations, &sources, move |block, instruction, active| {
        for thread in active.lanes.threads() {
            let address = Visit::new(block, instruction, active.lanes, thread)?.surface_address(
                element * count,
                outside,
                write,
            )?;
            let bytes = &mut [0; 16][..element * count];
            for (bytes, &source) in bytes.chunks_mut(element).zip(&instruction.sources[5..]) {
                bytes.copy_from_slice(&block.registers.get(source, thread).to_le_bytes()[..element]);
            }
            match address {
                Some(address) if write => block.write_bytes(thread, address, 1, bytes)?,
                Some(address) => block.read_bytes(thread, address, 1, bytes)?,
                None => {}
            }
            for (bytes, &destination) in bytes.chunks(element).zip(&instruction.destinations) {
                block.registers.set(destination, thread, little_endian(bytes));
            }
        }
        Ok(())
    });
    Ok(())
}

/// `txq` and `suq`.
pub fn query(it: &mut Decoder) -> Result<()> {
    let ask: fn(&Image) -> usize = match it.needed(|it| it.one_of(&["width", "height", "depth", "array_size"]))? {
        "width" => |image| image.extent[0],
        "height" => |image| image.extent[1],
        "depth" => |image| image.extent[2],
        _ => |image| image.layers,
    };
    it.ty_among("b32")?;
    let (destination, (handle, ..)) = (it.destination(0, B32)?, it.memory_address(1, Space::Generic)?);
    it.effect(Flow::Effect, &[destination], &[handle], move |block, instruction, active| {
        for (handle, lanes) in block.registers.partition(instruction.sources[0], active.lanes) {
            let answer = ask(image_of(block, handle, lanes.leader())?) as u64;
            lanes.threads().for_each(|thread| block.registers.set(instruction.destinations[0], thread, answer));
        }
        Ok(())
    });
    Ok(())
}
