//! Images and samplers. A sampler is its `CLK_` bits, and an image is its handle with its channel order above that.

use super::call::Call;
use super::convert::conversion;
use super::mangling::Parameter;
use crate::ptx::error::FaultKind;
use crate::ptx::float::{F16, Rounding};
use crate::ptx::image::{Addressing, Channel, Image, Sampler};
use crate::ptx::kernel::{Flow, Operand};
use crate::ptx::machine::{Block, Lanes, Trouble};
use crate::ptx::observer::Event;
use crate::ptx::types::{B64, S32, Type, little_endian};

const NORMALIZED: u64 = 1;
const NEAREST: u64 = 0x10;
const LINEAR: u64 = 0x20;
/// In the order of their codes, which are the three bits above the lowest.
const ADDRESSING: [Addressing; 5] =
    [Addressing::Undefined, Addressing::Clamp, Addressing::Border, Addressing::Wrap, Addressing::Mirror];

/// What a kernel takes for a `sampler_t`.
pub fn sampler_argument(sampler: Sampler) -> u64 {
    let addressing = ADDRESSING.iter().position(|&known| known == sampler.addressing).unwrap_or(0) as u64;
    u64::from(sampler.normalized) | addressing << 1 | if sampler.linear { LINEAR } else { NEAREST }
}

fn sampler_of(bits: u64) -> Sampler {
    let addressing = ADDRESSING.get(bits as usize >> 1 & 7).copied().unwrap_or(Addressing::Undefined);
    Sampler { linear: bits & LINEAR != 0, normalized: bits & NORMALIZED != 0, addressing }
}

/// What a kernel takes for an image that [`Memory::create_image`](crate::ptx::Memory::create_image) made.
pub fn image_argument(handle: u64, order: ChannelOrder) -> u64 {
    handle | u64::from(order.code) << 32
}

#[derive(Clone, Copy)]
pub struct ChannelOrder {
    code: u32,
    /// The stored channel that each of red, green, blue and alpha comes from.
    sources: [Option<usize>; 4],
}

impl ChannelOrder {
    const SRGBA: u32 = 0x10C1;

    /// From `CL_RGBA` or the like.
    pub fn new(code: u32) -> Option<Self> {
        let spelling = match code {
            0x10B0 => "0---",
            0x10B1 => "---0",
            0x10B2 => "01--",
            0x10B3 => "0--1",
            0x10B5 | Self::SRGBA => "0123",
            0x10B6 => "2103",
            0x10B7 => "1230",
            0x10B8 => "0000",
            0x10B9 => "000-",
            0x10C3 => "3210",
            _ => return None,
        };
        let source = |nth: usize| spelling[nth..=nth].parse().ok();
        Some(Self { code, sources: [0, 1, 2, 3].map(source) })
    }

    fn is_gamma_encoded(self, component: usize) -> bool {
        self.code == Self::SRGBA && component < 3
    }
}

fn to_linear(value: f32) -> f32 {
    if value <= 0.04045 { value / 12.92 } else { libm::powf((value + 0.055) / 1.055, 2.4) }
}

fn from_linear(value: f32) -> f32 {
    if value <= 0.003_130_8 { value * 12.92 } else { 1.055 * libm::powf(value, 1.0 / 2.4) - 0.055 }
}

fn encode(channel: Channel, bits: u32) -> u64 {
    let float = f64::from(f32::from_bits(bits));
    let scaled =
        |ty: Type| ty.saturate((float as f32 * ty.saturate(i128::MAX) as f32).round_ties_even() as i128) as u64;
    match channel {
        Channel::Unsigned(width) => Type::Unsigned(width).saturate(bits.into()) as u64,
        Channel::Signed(width) => Type::Signed(width).saturate((bits as i32).into()) as u64,
        Channel::UnsignedNormalized(width) => scaled(Type::Unsigned(width)),
        Channel::SignedNormalized(width) => scaled(Type::Signed(width)),
        Channel::Half => F16.round(float, Rounding::Nearest),
        Channel::Float => bits.into(),
    }
}

/// One work-item's use of an image.
struct Visit<'v> {
    lanes: &'v Lanes,
    thread: usize,
    handle: u64,
    image: Image,
    order: ChannelOrder,
}

impl<'v> Visit<'v> {
    fn new(block: &Block, lanes: &'v Lanes, thread: usize, argument: Operand) -> Result<Self, Trouble> {
        let argument = block.registers.get(argument, thread);
        let handle = argument & u64::from(u32::MAX);
        match block.world.memory.image(handle).zip(ChannelOrder::new((argument >> 32) as u32)) {
            Some((&image, order)) => Ok(Self { lanes, thread, handle, image, order }),
            None => Err(Trouble::new(thread, FaultKind::Illegal(format!("{argument:#x} is not an image")))),
        }
    }

    fn locate(&self, block: &Block, texel: [i64; 3], layer: usize, write: bool, defined: bool) -> Option<u64> {
        let Self { thread, handle, image, .. } = *self;
        let (address, size) = (image.address_of(texel, layer), image.texel_bytes() as u32);
        block.tell(self.lanes, &Event::Texel { thread, handle, texel, address, size, write, defined });
        address
    }

    /// The border is zero in every stored channel.
    fn fetch(&self, block: &Block, texel: [i64; 3], layer: usize, defined: bool) -> Result<[u32; 4], Trouble> {
        let (channel, mut bytes) = (self.image.channel, [0; 16]);
        if let Some(address) = self.locate(block, texel, layer, false, defined) {
            block.read_bytes(self.thread, address, 1, &mut bytes[..self.image.texel_bytes()])?;
        }
        let stored =
            |nth: usize| channel.decode(little_endian(&bytes[nth * channel.bytes()..][..channel.bytes()]) as u32);
        Ok([0, 1, 2, 3].map(|component| match self.order.sources[component] {
            Some(nth) if self.order.is_gamma_encoded(component) => to_linear(f32::from_bits(stored(nth))).to_bits(),
            Some(nth) => stored(nth),
            None if component < 3 => 0,
            None if channel.reads_as_float() => 1.0_f32.to_bits(),
            None => 1,
        }))
    }

    /// `place` counts texels, and has a coordinate for each axis that the image has.
    fn sample(&self, block: &Block, mut sampler: Sampler, place: &[f64], layer: usize) -> Result<[u32; 4], Trouble> {
        let extent = self.image.extent.map(|len| len as i64);
        // Without addressing, the place must lie in the image. A filter may still reach over the edge.
        let is_inside = place.iter().zip(extent).all(|(&at, len)| (0.0..len as f64).contains(&at));
        let defined = is_inside || sampler.addressing != Addressing::Undefined;
        if !defined {
            sampler = Sampler { linear: false, addressing: Addressing::Border, ..sampler };
        }
        let fetch = |index: &dyn Fn(usize) -> i64| {
            let along = |axis: usize| if axis < place.len() { sampler.resolve(index(axis), extent[axis]) } else { 0 };
            self.fetch(block, [0, 1, 2].map(along), layer, defined)
        };
        if !sampler.linear || !self.image.channel.reads_as_float() {
            return fetch(&|axis| place[axis].floor() as i64);
        }
        let mut sums = [0.0; 4];
        for corner in 0..1 << place.len() {
            let index = |axis: usize| (place[axis] - 0.5).floor() as i64 + (corner >> axis & 1);
            let weight: f64 =
                (0..place.len()).map(|axis| 1.0 - (place[axis] - 0.5 - index(axis) as f64).abs()).product();
            if weight > 0.0 {
                sums.iter_mut()
                    .zip(fetch(&index)?)
                    .for_each(|(sum, bits)| *sum += weight * f64::from(f32::from_bits(bits)));
            }
        }
        Ok(sums.map(|sum| (sum as f32).to_bits()))
    }

    fn store(&self, block: &mut Block, texel: [i64; 3], layer: usize, colour: [u32; 4]) -> Result<(), Trouble> {
        let Some(address) = self.locate(block, texel, layer, true, false) else { return Ok(()) };
        let (channel, mut bytes) = (self.image.channel, [0; 16]);
        // Where components share a channel, red is the one that is stored.
        for (component, mut bits) in colour.into_iter().enumerate().rev() {
            if self.order.is_gamma_encoded(component) {
                bits = from_linear(f32::from_bits(bits)).to_bits();
            }
            if let Some(nth) = self.order.sources[component] {
                let size = channel.bytes();
                bytes[nth * size..][..size].copy_from_slice(&encode(channel, bits).to_le_bytes()[..size]);
            }
        }
        block.write_bytes(self.thread, address, 1, &bytes[..self.image.texel_bytes()])
    }
}

#[derive(Clone, Copy)]
struct Geometry {
    axes: usize,
    is_layered: bool,
}

impl Geometry {
    fn of(call: &Call) -> Option<Self> {
        let Parameter::Named(name) = call.parameters.first()? else { return None };
        let (axes, is_layered) = match name.strip_prefix("ocl_image")?.rsplit_once('_')?.0 {
            "1d" | "1d_buffer" => (1, false),
            "1d_array" => (1, true),
            "2d" => (2, false),
            "2d_array" => (2, true),
            "3d" => (3, false),
            _ => return None,
        };
        Some(Self { axes, is_layered })
    }

    /// The three coordinates and the layer, of which those that the image lacks are 0.
    fn coordinates(self, call: &mut Call, nth: usize) -> Option<[Operand; 4]> {
        let mut coordinates = [call.it.literal(0, 32); 4];
        for (lane, coordinate) in (0..).zip(&mut coordinates[..self.axes]) {
            *coordinate = call.lane(nth, lane)?;
        }
        if self.is_layered {
            coordinates[3] = call.lane(nth, self.axes as u32)?;
        }
        Some(coordinates)
    }
}

fn read(call: &mut Call, geometry: Geometry, is_half: bool) -> Option<()> {
    let (sampler, nth) = match call.parameters[1..] {
        [Parameter::Named("ocl_sampler"), _] => (call.whole(1)?, 2),
        [_] => (call.it.literal(NEAREST, 64), 1),
        _ => return None,
    };
    let is_float = call.shape(nth)?.ty.is_float();
    let sources = [&[call.whole(0)?, sampler][..], &geometry.coordinates(call, nth)?].concat();
    let colour = [(); 4].map(|()| call.it.temporary(32));
    call.it.effect(Flow::Effect, &colour, &sources, move |block, instruction, active| {
        for thread in active.lanes.threads() {
            let visit = Visit::new(block, active.lanes, thread, instruction.sources[0])?;
            let bits = |nth: usize| block.registers.get(instruction.sources[nth], thread);
            let sampler = sampler_of(bits(1));
            let sampler =
                Sampler { linear: sampler.linear && is_float, normalized: sampler.normalized && is_float, ..sampler };
            let number =
                |nth| if is_float { f32::from_bits(bits(nth) as u32).into() } else { f64::from(bits(nth) as i32) };
            let place = [0, 1, 2].map(|axis| match number(2 + axis) {
                at if sampler.normalized => f64::from(at as f32 * visit.image.extent[axis] as f32).clamp(-1e12, 1e12),
                at => at.clamp(-1e12, 1e12),
            });
            let layer = (number(5).round_ties_even() as usize).min(visit.image.layers - 1);
            let colour = visit.sample(block, sampler, &place[..geometry.axes], layer)?;
            for (&destination, bits) in instruction.destinations.iter().zip(colour) {
                block.registers.set(destination, thread, bits.into());
            }
        }
        Ok(())
    });
    if is_half {
        let halves = colour.map(|lane| call.compute(Type::F16, &[lane], conversion(Type::F16, Type::F32, false, None)));
        return call.give(Type::F16, &halves);
    }
    call.give(S32, &colour)
}

fn write(call: &mut Call, geometry: Geometry) -> Option<()> {
    let ty = call.shape(2).filter(|shape| shape.lanes == 4 && call.parameters.len() == 3)?.ty;
    let mut sources = [&[call.whole(0)?][..], &geometry.coordinates(call, 1)?].concat();
    // The place must be set. The colour need not be in the components that the image lacks, so it only flows.
    call.it.effect(Flow::Effect, &[], &sources, |_, _, _| Ok(()));
    for lane in call.lanes(2)? {
        let widen = || conversion(Type::F32, Type::F16, false, None);
        sources.push(if ty == Type::F16 { call.compute(Type::F32, &[lane], widen()) } else { lane });
    }
    call.it.effect(Flow::Arithmetic, &[], &sources, |block, instruction, active| {
        for thread in active.lanes.threads() {
            let visit = Visit::new(block, active.lanes, thread, instruction.sources[0])?;
            let bits = |nth: usize| block.registers.get(instruction.sources[nth], thread) as u32;
            let (texel, layer, colour) =
                ([1, 2, 3].map(|nth| (bits(nth) as i32).into()), bits(4), [5, 6, 7, 8].map(bits));
            visit.store(block, texel, layer as usize, colour)?;
        }
        Ok(())
    });
    Some(())
}

/// `CLK_UNORM_INT8` and the like.
fn data_type(channel: Channel) -> usize {
    let first = match channel {
        Channel::SignedNormalized(_) => 0x10D0,
        Channel::UnsignedNormalized(_) => 0x10D2,
        Channel::Signed(_) => 0x10D7,
        Channel::Unsigned(_) => 0x10DA,
        Channel::Half => return 0x10DD,
        Channel::Float => return 0x10DE,
    };
    first + channel.bytes().ilog2() as usize
}

type Question = fn(&Visit) -> usize;

fn query(call: &mut Call, geometry: Geometry, name: &str) -> Option<()> {
    let sizes: [Question; 4] = [|it| it.image.extent[0], |it| it.image.extent[1], |it| it.image.extent[2], |_| 0];
    let (ty, questions): (_, Vec<Question>) = match name {
        "width" => (S32, vec![sizes[0]]),
        "height" => (S32, vec![sizes[1]]),
        "depth" => (S32, vec![sizes[2]]),
        "dim" => (S32, sizes[..geometry.axes.next_power_of_two()].to_vec()),
        "array_size" => (B64, vec![|it| it.image.layers]),
        "channel_order" => (S32, vec![|it| it.order.code as usize]),
        "channel_data_type" => (S32, vec![|it| data_type(it.image.channel)]),
        _ => return None,
    };
    let (image, answers): (_, Vec<_>) =
        (call.whole(0)?, questions.iter().map(|_| call.it.temporary(ty.bits())).collect());
    call.it.effect(Flow::Effect, &answers, &[image], move |block, instruction, active| {
        for thread in active.lanes.threads() {
            let visit = Visit::new(block, active.lanes, thread, instruction.sources[0])?;
            for (&answer, question) in instruction.destinations.iter().zip(&questions) {
                block.registers.set(answer, thread, question(&visit) as u64);
            }
        }
        Ok(())
    });
    call.give(ty, &answers)
}

pub fn emit(call: &mut Call) -> Option<()> {
    if call.name == "__translate_sampler_initializer" {
        let bits = call.whole(0)?;
        let sampler = call.apply(B64, &[bits], |[bits, ..]| bits);
        return call.give(B64, &[sampler]);
    }
    let geometry = Geometry::of(call)?;
    match call.name {
        "read_imagef" | "read_imagei" | "read_imageui" => read(call, geometry, false),
        "read_imageh" => read(call, geometry, true),
        "write_imagef" | "write_imagei" | "write_imageui" | "write_imageh" => write(call, geometry),
        name => query(call, geometry, name.strip_prefix("get_image_")?),
    }
}
