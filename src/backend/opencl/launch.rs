//! Sets a kernel's arguments and enqueues it.

use super::memory::Memories;
use super::{Link, cannot};
use crate::backend::{Entry, Space};
use crate::data::shape;
use crate::manifest::case::{Address, Arg, Launch, Sampling};
use crate::outcome::{Failure, Reason, Stop};
use opencl3::error_codes::ClError;
use opencl3::event::Event;
use opencl3::kernel::{Kernel, set_kernel_arg};
use opencl3::memory::{self as cl, Sampler};
use opencl3::types::cl_mem;
use std::ptr;

pub fn enqueue(
    link: &Link,
    kernel: &Kernel,
    entry: &Entry,
    memories: &mut Memories,
    launch: &Launch,
    mut events: Option<&mut Vec<Event>>,
) -> Result<(), Stop> {
    for (index, arg) in launch.args.iter().enumerate() {
        let space = entry.parameters.as_ref().map_or(Space::Unknown, |parameters| parameters[index].space);
        let handle: cl_mem;
        let (size, value) = match arg {
            Arg::Value(value) => (value.bytes.len(), value.bytes.as_ptr().cast()),
            Arg::Local(bytes) => (*bytes, ptr::null()),
            _ => {
                handle = match arg {
                    Arg::Pointer(pointer) => {
                        memories.handle(pointer.buffer, pointer.offset, space == Space::Constant)?
                    }
                    Arg::Image(image) => memories.handle(*image, 0, false)?,
                    Arg::Sampler(sampling) => memories.keep_sampler(sampler(link, sampling)?),
                    _ => ptr::null_mut(),
                };
                (size_of::<cl_mem>(), (&raw const handle).cast())
            }
        };
        // SAFETY: `value` is null or `size` bytes, and the signature was checked, so no bytes pass for a handle.
        unsafe { set_kernel_arg(kernel.get(), index as u32, size, value) }.map_err(|code| {
            let message = format!("the driver refuses argument {} of `{}`: {}", index + 1, launch.entry, ClError(code));
            Failure::new(Reason::Signature, message)
        })?;
    }
    let or_null = |sizes: &Option<Vec<usize>>| sizes.as_ref().map_or(ptr::null(), |sizes| sizes.as_ptr());
    let (dimensions, global) = (launch.global.len() as u32, launch.global.as_ptr());
    for turn in 1..=launch.repeat {
        // SAFETY: each list of sizes has `dimensions` entries. What the kernel does is confined to this process.
        let event = unsafe {
            link.queue.enqueue_nd_range_kernel(
                kernel.get(),
                dimensions,
                or_null(&launch.offset),
                global,
                or_null(&launch.local),
                &[],
            )
        };
        let event = event.map_err(|error| refused(error, launch, entry))?;
        // A queue takes memory for every command that waits in it.
        if turn % 1024 == 0 {
            event.wait().map_err(super::faulted)?;
        }
        if let Some(events) = &mut events {
            events.push(event);
        }
    }
    Ok(())
}

/// Drivers run larger groups than they report for a kernel, so that limit only explains a real refusal.
fn refused(error: ClError, launch: &Launch, entry: &Entry) -> Stop {
    let mut message = format!("cannot launch `{}`: {error}", launch.entry);
    if let Some(local) = launch.local.as_ref().filter(|local| shape::count(local) > entry.max_group) {
        let most = entry.max_group;
        message += &format!("; a group of {local:?} is more than the {most} work-items that it can have here");
    }
    Failure::new(Reason::Launch, message).into()
}

fn sampler(link: &Link, sampling: &Sampling) -> Result<Sampler, Stop> {
    let address = match sampling.address {
        Address::None => cl::CL_ADDRESS_NONE,
        Address::ClampToEdge => cl::CL_ADDRESS_CLAMP_TO_EDGE,
        Address::Clamp => cl::CL_ADDRESS_CLAMP,
        Address::Repeat => cl::CL_ADDRESS_REPEAT,
        Address::MirroredRepeat => cl::CL_ADDRESS_MIRRORED_REPEAT,
    };
    let filter = if sampling.linear { cl::CL_FILTER_LINEAR } else { cl::CL_FILTER_NEAREST };
    Sampler::create(&link.context, sampling.normalized.into(), address, filter).map_err(cannot("make a sampler"))
}
