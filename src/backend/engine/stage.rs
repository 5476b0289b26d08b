//! Puts a case's buffers, images, variables and arguments into the engine's terms, for `cuda:cpu` and for the checker.

use super::Program;
use crate::backend::Allocation;
use crate::backend::cuda_calls::{Handles, Mirrored, Setting, bytes_of, grid_and_block};
use crate::data::{Scalar, Type};
use crate::manifest::case::{self, Address, Arg, Launch, Sampling};
use crate::outcome::{Failure, Reason, Stop};
use crate::ptx::{self, Addressing, Channel, Image, Memory, Sampler, WorkItems};

#[derive(Default)]
pub struct Stage {
    pub memory: Memory,
    /// In the order of their allocation.
    placed: Vec<Placed>,
}

struct Placed {
    base: u64,
    /// The bytes of guard zone before the data.
    front: usize,
    len: usize,
    /// How a texture sees it, if its elements can be texels.
    as_image: Option<Image>,
    /// OpenCL's code for the order of its channels, if it is an image.
    order: Option<u32>,
}

/// A launch with its arguments laid out.
pub struct Staged {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub parameters: Vec<u8>,
    pub dynamic_shared: usize,
    pub cooperative: bool,
    /// The sizes of OpenCL's `local` arguments.
    pub shared_arguments: Vec<usize>,
    pub work_items: Option<WorkItems>,
}

impl Staged {
    pub fn launch(&self) -> ptx::Launch<'_> {
        let Self { grid, block, dynamic_shared, cooperative, work_items, ref shared_arguments, ref parameters } = *self;
        ptx::Launch { grid, block, parameters, dynamic_shared, shared_arguments, cooperative, work_items }
    }
}

impl Stage {
    pub fn allocate(&mut self, allocation: Allocation) -> Result<(), Stop> {
        let Allocation { front, data, buffer, .. } = allocation;
        let base = self.memory.allocate(buffer.map_or("", |buffer| &buffer.name), allocation.len())?;
        let as_image = buffer.and_then(|buffer| Some(image_of(buffer, buffer.element?, base + front as u64)));
        let order = buffer.and_then(|buffer| Some(buffer.image?.order));
        self.placed.push(Placed { base, front, len: data, as_image, order });
        Ok(())
    }

    /// Where a buffer's allocation starts.
    pub fn base(&self, buffer: usize) -> u64 {
        self.placed[buffer].base
    }

    pub fn copy(&self, from: u64, to: u64, len: usize) -> Result<(), Stop> {
        let mut bytes = vec![0; len];
        self.memory.read(from, &mut bytes)?;
        Ok(self.memory.write(to, &bytes)?)
    }

    /// Gives the module's variables their first values, and then those of `globals`. Returns the buffers that are to
    /// be copied back after the launches.
    pub fn set_variables(&mut self, program: &Program, globals: &[(String, Arg)]) -> Result<Vec<Mirrored>, Stop> {
        self.memory.unload_modules();
        let mut mirrored = Vec::new();
        for (name, arg) in globals {
            let found = self.memory.variable(&program.module, program.interface.variable(name)?)?;
            let (variable, size) = found.expect("the interface lists the module's variables");
            match Setting::of(arg, name, size, self)? {
                Setting::Bytes(bytes) => self.memory.write(variable, &bytes)?,
                Setting::Buffer { address, len } => {
                    self.copy(address, variable, len)?;
                    mirrored.push(Mirrored { buffer: address, variable, len });
                }
            }
        }
        Ok(mirrored)
    }

    /// The launch's arguments were checked against the kernel, and it has a `local`.
    pub fn prepare(&mut self, kernel: &ptx::Kernel, launch: &Launch) -> Result<Staged, Stop> {
        if launch.cluster.is_some() {
            return Err(Stop::Skip("the PTX engine lacks clusters".into()));
        }
        let parameters = lay_out(kernel, &launch.args, |arg| bytes_of(arg, self))?;
        let (grid, block) = grid_and_block(launch);
        let (dynamic_shared, cooperative) = (launch.shared, launch.cooperative);
        Ok(Staged {
            grid,
            block,
            parameters,
            dynamic_shared,
            cooperative,
            shared_arguments: Vec::new(),
            work_items: None,
        })
    }

    pub(super) fn channel_order(&self, buffer: usize) -> Option<u32> {
        self.placed[buffer].order
    }

    fn image(&mut self, buffer: usize, sampler: Sampler) -> Result<u64, Stop> {
        let placed = &self.placed[buffer];
        let Some(image) = placed.as_image.filter(|_| placed.len > 0) else { return Ok(0) };
        Ok(self.memory.create_image(Image { sampler, ..image })?)
    }
}

impl Handles for Stage {
    fn data(&self, buffer: usize) -> (u64, usize) {
        let Placed { base, front, len, .. } = self.placed[buffer];
        (base + front as u64, len)
    }

    fn texture(&mut self, buffer: usize, sampling: &Sampling) -> Result<u64, Stop> {
        self.image(buffer, sampler_of(sampling))
    }

    fn surface(&mut self, buffer: usize) -> Result<u64, Stop> {
        self.image(buffer, Sampler::default())
    }

    fn tensor_map(&self, _: usize, _: &[usize], _: usize) -> Result<Vec<u8>, Stop> {
        Err(Stop::Skip("the PTX engine lacks tensor maps".into()))
    }
}

/// The bytes of a kernel's parameters.
pub(super) fn lay_out(
    kernel: &ptx::Kernel,
    args: &[Arg],
    mut bytes_of: impl FnMut(&Arg) -> Result<Vec<u8>, Stop>,
) -> Result<Vec<u8>, Stop> {
    let mut parameters = vec![0; kernel.entry.parameter_bytes];
    for (arg, parameter) in args.iter().zip(&kernel.entry.parameters) {
        let bytes = bytes_of(arg)?;
        if bytes.len() != parameter.size {
            let message = format!("`{}` has {} bytes, and is given {}", parameter.name, parameter.size, bytes.len());
            return Err(Failure::new(Reason::Signature, message).into());
        }
        parameters[parameter.offset..][..bytes.len()].copy_from_slice(&bytes);
    }
    Ok(parameters)
}

pub(super) fn sampler_of(sampling: &Sampling) -> Sampler {
    let addressing = match sampling.address {
        Address::None => Addressing::Undefined,
        Address::ClampToEdge => Addressing::Clamp,
        Address::Clamp => Addressing::Border,
        Address::Repeat => Addressing::Wrap,
        Address::MirroredRepeat => Addressing::Mirror,
    };
    Sampler { linear: sampling.linear, normalized: sampling.normalized, addressing }
}

fn image_of(buffer: &case::Buffer, element: Type, address: u64) -> Image {
    let bits = 8 * element.scalar.size() as u8;
    let channel = match (element.scalar, buffer.image.is_some_and(|image| image.normalized)) {
        (Scalar::F16, _) => Channel::Half,
        (Scalar::F32, _) => Channel::Float,
        (scalar, true) if scalar.is_signed_integer() => Channel::SignedNormalized(bits),
        (scalar, false) if scalar.is_signed_integer() => Channel::Signed(bits),
        (_, true) => Channel::UnsignedNormalized(bits),
        (_, false) => Channel::Unsigned(bits),
    };
    let (layers, axes) = match buffer.image {
        Some(image) if image.layered => (buffer.shape[0], &buffer.shape[1..]),
        Some(_) => (1, &buffer.shape[..]),
        None => (1, &[buffer.elements()][..]),
    };
    Image {
        address,
        extent: std::array::from_fn(|axis| axes.iter().rev().nth(axis).copied().unwrap_or(1)),
        layers,
        channel,
        channels: element.lanes,
        is_linear_memory: buffer.image.is_none(),
        sampler: Sampler::default(),
    }
}
