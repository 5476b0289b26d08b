//! OpenCL's side of a launch on the engine, for the checker. The engine is no OpenCL device of its own.

use super::stage::{Stage, Staged, lay_out, sampler_of};
use crate::backend::Device;
use crate::backend::cuda_calls::{Handles, bytes_of, three_axes};
use crate::compile::clang::Target;
use crate::manifest::case::{Arg, Launch};
use crate::outcome::Stop;
use crate::ptx::{self, ChannelOrder, WorkItems};

/// The most work-items in a group whose size the manifest leaves open. Drivers for GPUs choose about this many.
const CHOSEN_GROUP: usize = 256;

/// What clang must know of the real device to compile the same branches as its driver.
pub fn target(device: &Device) -> Target<'_> {
    let version = device.driver.rsplit("OpenCL ").next().and_then(|rest| rest.get(..3)?.replace('.', "").parse().ok());
    // The standard's default is the last version 1 that the device has. PoCL takes its newest.
    let takes_c3 =
        device.platform == crate::backend::opencl::POCL && device.features.iter().any(|it| it == "opencl_c_3.0");
    let default_c = if takes_c3 { 30 } else { device.opencl_c.clamp(10, 12) };
    Target { features: &device.features, opencl: version.unwrap_or(device.opencl_c), default_c }
}

/// The largest group that divides the launch, x first.
fn choose_group(global: &[usize]) -> Vec<usize> {
    let mut room = CHOSEN_GROUP;
    let along = |(&size, most): (&usize, u32)| {
        let group = (1..=room.min(most as usize)).rfind(|group| size % group == 0).unwrap_or(1);
        room /= group;
        group
    };
    global.iter().zip(ptx::limits::BLOCK).map(along).collect()
}

impl Stage {
    /// The launch was checked against the real device. What the engine cannot do is a [`Stop::Skip`].
    pub fn prepare_opencl(&mut self, kernel: &ptx::Kernel, launch: &Launch) -> Result<Staged, Stop> {
        let (global, offset) = (&launch.global, launch.offset.as_deref().unwrap_or_default());
        if global.iter().chain(offset).any(|&size| u32::try_from(size).is_err()) {
            return Err(Stop::Skip("the PTX engine counts work-items in 32 bits".into()));
        } else if launch.args.len() != kernel.entry.parameters.len() {
            return Err(Stop::Skip(format!("under clang `{}` has other parameters", launch.entry)));
        }
        let mut shared_arguments = Vec::new();
        let parameters = lay_out(kernel, &launch.args, |arg| {
            let handle = match arg {
                Arg::Local(bytes) => {
                    shared_arguments.push(*bytes);
                    kernel.shared_argument_address(shared_arguments.len() - 1)
                }
                Arg::Image(buffer) => {
                    let unknown = || Stop::Skip("the PTX engine lacks the image's channel order".into());
                    let order = self.channel_order(*buffer).and_then(ChannelOrder::new).ok_or_else(unknown)?;
                    ptx::image_argument(self.surface(*buffer)?, order)
                }
                Arg::Sampler(sampling) => ptx::sampler_argument(sampler_of(sampling)),
                _ => return bytes_of(arg, self),
            };
            Ok(handle.to_le_bytes().to_vec())
        })?;
        let local = launch.local.clone().unwrap_or_else(|| choose_group(global));
        let work_items = WorkItems {
            dimensions: global.len() as u32,
            offset: [0, 1, 2].map(|axis| offset.get(axis).map_or(0, |&first| first as u32)),
            size: three_axes(global.iter().copied()),
        };
        Ok(Staged {
            grid: three_axes(global.iter().zip(&local).map(|(all, one)| all.div_ceil(*one))),
            block: three_axes(local),
            parameters,
            dynamic_shared: 0,
            cooperative: false,
            shared_arguments,
            work_items: Some(work_items),
        })
    }
}

#[cfg(test)]
mod tests;
