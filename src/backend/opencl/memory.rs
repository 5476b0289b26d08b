//! OpenCL buffers and images, and the way their bytes reach the host.
//!
//! On a CPU the kernel works in our own pages, which stay mapped between launches. Elsewhere bytes go through
//! one pinned staging buffer.

use super::{Link, cannot, faulted};
use crate::backend::pool::Pool;
use crate::backend::{Allocation, Fill, Visit};
use crate::data::Scalar;
use crate::manifest::case;
use crate::os;
use crate::outcome::{Failure, Reason, Stop};
use memmap2::MmapMut;
use opencl3::device::{CL_DEVICE_TYPE_CPU, CL_DEVICE_TYPE_DEFAULT};
use opencl3::event::Event;
use opencl3::memory::{self as cl, Buffer, CL_MEM_READ_WRITE, ClMem, Image};
use opencl3::types::{CL_BLOCKING, CL_NON_BLOCKING, cl_bool, cl_image_desc, cl_image_format, cl_mem};
use std::ops::Range;
use std::ptr;
use std::rc::Rc;

const STAGING: usize = 32 << 20;

struct Block {
    link: Rc<Link>,
    /// Sub-buffers with their ranges, the newest last. None outlives its case.
    views: Vec<(Range<usize>, Buffer<u8>)>,
    buffer: Buffer<u8>,
    capacity: usize,
    /// Null unless the host holds it.
    mapped: *mut u8,
    /// Last, so that they outlive the buffer that uses them.
    pages: Option<MmapMut>,
}

impl Block {
    fn new(link: &Rc<Link>, capacity: usize, flags: u64) -> Result<Self, Stop> {
        let pages = (flags == cl::CL_MEM_USE_HOST_PTR).then(|| os::pages(capacity)).transpose();
        let mut pages = pages?;
        let host = pages.as_mut().map_or(ptr::null_mut(), |pages| pages.as_mut_ptr().cast());
        // SAFETY: `host` is null, or `capacity` bytes that live as long as the buffer.
        let buffer = unsafe { Buffer::create(&link.context, CL_MEM_READ_WRITE | flags, capacity, host) };
        let buffer = buffer.map_err(cannot(&format!("allocate {capacity} bytes")))?;
        Ok(Self { link: link.clone(), views: Vec::new(), buffer, capacity, mapped: ptr::null_mut(), pages })
    }

    fn map(&mut self, blocking: cl_bool) -> opencl3::Result<()> {
        if self.mapped.is_null() {
            let (mut host, access) = (ptr::null_mut(), cl::CL_MAP_READ | cl::CL_MAP_WRITE);
            // SAFETY: the range is the whole buffer.
            unsafe {
                self.link.queue.enqueue_map_buffer(&self.buffer, blocking, access, 0, self.capacity, &mut host, &[])?
            };
            self.mapped = host.cast();
        }
        Ok(())
    }

    fn unmap(&mut self) -> opencl3::Result<()> {
        let host = std::mem::replace(&mut self.mapped, ptr::null_mut());
        if !host.is_null() {
            // SAFETY: `host` came from mapping this buffer, and is forgotten now.
            unsafe { self.link.queue.enqueue_unmap_mem_object(self.buffer.get(), host.cast(), &[])? };
        }
        Ok(())
    }

    fn bytes(&mut self) -> Result<&mut [u8], Stop> {
        // PoCL works in our pages themselves, and a mapping would only cost a trip to its threads.
        if self.link.is_pocl && self.pages.is_some() {
            return Ok(self.pages.as_deref_mut().unwrap_or_default());
        }
        self.map(CL_BLOCKING).map_err(cannot("map a buffer"))?;
        // SAFETY: the whole buffer is mapped, and a mapping that does not block is waited for in `run`.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.mapped, self.capacity) })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let _ = self.unmap().and_then(|()| self.link.queue.finish());
    }
}

enum Memory {
    Linear {
        block: Block,
        front: usize,
        data: usize,
        back: usize,
    },
    /// The buffer holds the pixels of an `image1d_buffer_t`, and outlives it.
    Image {
        image: Image,
        region: [usize; 3],
        _pixels: Option<Buffer<u8>>,
    },
}

pub struct Memories {
    link: Rc<Link>,
    all: Vec<Memory>,
    samplers: Vec<cl::Sampler>,
    pool: Pool<Block>,
    staging: Option<Block>,
    shares_host_memory: bool,
}

impl Memories {
    pub fn new(link: Rc<Link>) -> Self {
        let shares_host_memory =
            link.device.dev_type().is_ok_and(|kind| kind & !CL_DEVICE_TYPE_DEFAULT == CL_DEVICE_TYPE_CPU);
        Self { link, all: Vec::new(), samplers: Vec::new(), pool: Pool::new(), staging: None, shares_host_memory }
    }

    pub fn window(&self) -> usize {
        if self.shares_host_memory { usize::MAX / 2 } else { STAGING }
    }

    pub fn allocate(&mut self, allocation: Allocation) -> Result<(), Stop> {
        let Allocation { front, data, back, buffer } = allocation;
        if let Some(buffer) = buffer.filter(|buffer| buffer.image.is_some()) {
            return make_image(&self.link, buffer).map(|image| self.all.push(image));
        }
        let flags = if self.shares_host_memory { cl::CL_MEM_USE_HOST_PTR } else { 0 };
        let (capacity, spare) = self.pool.take(allocation.len(), back == 0);
        let block = spare.map_or_else(|| Block::new(&self.link, capacity, flags), Ok)?;
        self.all.push(Memory::Linear { block, front, data, back });
        Ok(())
    }

    /// Holds a sampler until the release, and returns its handle.
    pub fn keep_sampler(&mut self, sampler: cl::Sampler) -> cl_mem {
        let handle = sampler.get();
        self.samplers.push(sampler);
        handle
    }

    pub fn release(&mut self) {
        self.samplers.clear();
        for memory in self.all.drain(..) {
            if let Memory::Linear { mut block, .. } = memory {
                // NVIDIA's driver crashes unless overlapping sub-buffers are released newest first.
                while block.views.pop().is_some() {}
                self.pool.give_back(block.capacity, block);
            }
        }
    }

    fn shared_blocks(&mut self) -> impl Iterator<Item = &mut Block> {
        self.all.iter_mut().filter_map(|memory| match memory {
            Memory::Linear { block, .. } if block.pages.is_some() && !block.link.is_pocl => Some(block),
            _ => None,
        })
    }

    pub fn hand_to_device(&mut self) -> Result<(), Stop> {
        self.shared_blocks().try_for_each(Block::unmap).map_err(cannot("unmap a buffer"))
    }

    /// The queue must be finished before the next `read` or `write`.
    pub fn hand_to_host(&mut self) -> Result<(), Stop> {
        self.shared_blocks().try_for_each(|block| block.map(CL_NON_BLOCKING)).map_err(faulted)
    }

    fn staging<'a>(staging: &'a mut Option<Block>, link: &Rc<Link>, len: usize) -> Result<&'a mut [u8], Stop> {
        let kept = staging.take().filter(|block| block.capacity >= len);
        let block = kept.map_or_else(|| Block::new(link, len.next_power_of_two(), cl::CL_MEM_ALLOC_HOST_PTR), Ok)?;
        Ok(&mut staging.insert(block).bytes()?[..len])
    }

    pub fn write(&mut self, memory: usize, window: &Range<usize>, fill: Fill) -> Result<(), Stop> {
        if let Memory::Linear { block: block @ Block { pages: Some(_), .. }, .. } = &mut self.all[memory] {
            return block.bytes().map(|bytes| fill(window.clone(), &mut bytes[window.clone()]));
        }
        let (queue, bytes) = (&self.link.queue, Self::staging(&mut self.staging, &self.link, window.len())?);
        fill(window.clone(), bytes);
        // SAFETY: the copy blocks, and the window of an image is all of its region.
        let written = unsafe {
            match &mut self.all[memory] {
                Memory::Linear { block, .. } => {
                    queue.enqueue_write_buffer(&mut block.buffer, CL_BLOCKING, window.start, bytes, &[])
                }
                Memory::Image { image, region, .. } => queue.enqueue_write_image(
                    image,
                    CL_BLOCKING,
                    [0; 3].as_ptr(),
                    region.as_ptr(),
                    0,
                    0,
                    bytes.as_mut_ptr().cast(),
                    &[],
                ),
            }
        };
        written.map(drop).map_err(cannot("copy a buffer to the device"))
    }

    pub fn read(&mut self, memory: usize, window: &Range<usize>, visit: Visit) -> Result<(), Stop> {
        if let Memory::Linear { block: block @ Block { pages: Some(_), .. }, .. } = &mut self.all[memory] {
            return block.bytes().map(|bytes| visit(window.clone(), &bytes[window.clone()]));
        }
        let (queue, bytes) = (&self.link.queue, Self::staging(&mut self.staging, &self.link, window.len())?);
        // SAFETY: the copy blocks, and the window of an image is all of its region.
        let read = unsafe {
            match &self.all[memory] {
                Memory::Linear { block, .. } => {
                    queue.enqueue_read_buffer(&block.buffer, CL_BLOCKING, window.start, bytes, &[])
                }
                Memory::Image { image, region, .. } => queue.enqueue_read_image(
                    image,
                    CL_BLOCKING,
                    [0; 3].as_ptr(),
                    region.as_ptr(),
                    0,
                    0,
                    bytes.as_mut_ptr().cast(),
                    &[],
                ),
            }
        };
        read.map(|_| visit(window.clone(), bytes)).map_err(faulted)
    }

    pub fn copy(&mut self, from: usize, to: usize, len: usize) -> Result<Event, Stop> {
        self.hand_to_device()?;
        let Ok([Memory::Linear { block: from, .. }, Memory::Linear { block: to, .. }]) =
            self.all.get_disjoint_mut([from, to])
        else {
            unreachable!("a copy is between two buffers")
        };
        // SAFETY: the driver checks the range.
        let event = unsafe { self.link.queue.enqueue_copy_buffer(&from.buffer, &mut to.buffer, 0, 0, len, &[]) };
        event.and_then(|event| event.wait().map(|()| event)).map_err(cannot("copy a buffer on the device"))
    }

    /// The handle of an image, or of a buffer from `offset` bytes into its data.
    /// The view takes in the guard zone, lest the driver clamp a stray write, unless it is for `constant` memory.
    pub fn handle(&mut self, memory: usize, offset: isize, constant: bool) -> Result<cl_mem, Stop> {
        let (block, front, end) = match &mut self.all[memory] {
            Memory::Image { image, .. } => return Ok(image.get()),
            Memory::Linear { block, front: 0, .. } if offset == 0 => return Ok(block.buffer.get()),
            Memory::Linear { block, front, data, .. } if constant && offset < *data as isize => {
                (block, *front, *front + *data)
            }
            Memory::Linear { block, front, data, back } => (block, *front, *front + *data + *back),
        };
        let refuse = |why: String| {
            Stop::from(Failure::new(Reason::Launch, format!("OpenCL cannot move a pointer by {offset} bytes: {why}")))
        };
        let origin = front.checked_add_signed(offset).filter(|&origin| origin < end);
        let origin = origin.ok_or_else(|| refuse("a sub-buffer must start within its allocation".into()))?;
        if let Some((_, view)) = block.views.iter().find(|(range, _)| *range == (origin..end)) {
            return Ok(view.get());
        }
        let align = self.link.device.mem_base_addr_align().map_or(1, |bits| bits as usize / 8);
        if !origin.is_multiple_of(align) {
            return Err(refuse(format!("on this device a sub-buffer starts on a multiple of {align} bytes")));
        }
        // SAFETY: the driver checks the range.
        let view = unsafe { block.buffer.create_sub_buffer(CL_MEM_READ_WRITE, origin, end - origin) };
        let view = view.map_err(cannot("make a sub-buffer"))?;
        let handle = view.get();
        block.views.push((origin..end, view));
        Ok(handle)
    }
}

fn make_image(link: &Link, buffer: &case::Buffer) -> Result<Memory, Stop> {
    let (settings, element) = buffer.image.zip(buffer.element).expect("an image has a format");
    let image_channel_data_type = match (element.scalar, settings.normalized) {
        (Scalar::I8, true) => cl::CL_SNORM_INT8,
        (Scalar::I16, true) => cl::CL_SNORM_INT16,
        (Scalar::U8, true) => cl::CL_UNORM_INT8,
        (Scalar::U16, true) => cl::CL_UNORM_INT16,
        (Scalar::I8, _) => cl::CL_SIGNED_INT8,
        (Scalar::I16, _) => cl::CL_SIGNED_INT16,
        (Scalar::I32, _) => cl::CL_SIGNED_INT32,
        (Scalar::U8, _) => cl::CL_UNSIGNED_INT8,
        (Scalar::U16, _) => cl::CL_UNSIGNED_INT16,
        (Scalar::U32, _) => cl::CL_UNSIGNED_INT32,
        (Scalar::F16, _) => cl::CL_HALF_FLOAT,
        _ => cl::CL_FLOAT,
    };
    let format = cl_image_format { image_channel_order: settings.order, image_channel_data_type };
    let region: [usize; 3] = std::array::from_fn(|axis| buffer.shape.iter().rev().nth(axis).copied().unwrap_or(1));
    let (image_type, image_height, image_depth, image_array_size) = match (buffer.shape.len(), settings.layered) {
        _ if settings.is_on_buffer => (cl::CL_MEM_OBJECT_IMAGE1D_BUFFER, 0, 0, 0),
        (1, _) => (cl::CL_MEM_OBJECT_IMAGE1D, 0, 0, 0),
        (2, true) => (cl::CL_MEM_OBJECT_IMAGE1D_ARRAY, 0, 0, region[1]),
        (2, false) => (cl::CL_MEM_OBJECT_IMAGE2D, region[1], 0, 0),
        (_, true) => (cl::CL_MEM_OBJECT_IMAGE2D_ARRAY, region[1], 0, region[2]),
        (_, false) => (cl::CL_MEM_OBJECT_IMAGE3D, region[1], region[2], 0),
    };
    let what = format!("make the image `{}`, {:?} of {element}", buffer.name, buffer.shape);
    // SAFETY: the driver gets no host memory.
    let allocate =
        || unsafe { Buffer::<u8>::create(&link.context, CL_MEM_READ_WRITE, buffer.bytes(), ptr::null_mut()) };
    let pixels = settings.is_on_buffer.then(allocate).transpose().map_err(cannot(&what))?;
    // SAFETY: zero is the valid "none" of every other field; the driver checks the rest and gets no host memory.
    let image = unsafe {
        let description = cl_image_desc {
            image_type,
            image_width: region[0],
            image_height,
            image_depth,
            image_array_size,
            buffer: pixels.as_ref().map_or(ptr::null_mut(), ClMem::get),
            ..std::mem::zeroed()
        };
        Image::create(&link.context, CL_MEM_READ_WRITE, &format, &description, ptr::null_mut())
    };
    image.map(|image| Memory::Image { image, region, _pixels: pixels }).map_err(cannot(&what))
}
