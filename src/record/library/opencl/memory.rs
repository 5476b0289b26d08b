//! The device memory that a launch's buffers and images stand for, and how it is read.

use super::driver::{Driver, Handle, Info, Kind, Owned, QUEUE_DEVICE, check};
use crate::recorder::{Result, skip};
use crate::sample::Save;
use crate::shared::launch::{Blob, CHUNK_BYTES, Layout};
use crate::stage::Stage;
use crate::sync::lock;
use std::ops::Range;
use std::sync::Mutex;

const TYPE: u32 = 0x1100;
const FLAGS: u32 = 0x1101;
const SIZE: u32 = 0x1102;
const HOST_POINTER: u32 = 0x1103;
const CONTEXT: u32 = 0x1106;
const PARENT: u32 = 0x1107;
const OFFSET: u32 = 0x1108;

/// A buffer or an image, as a range of the object that owns its bytes.
#[derive(Clone)]
pub struct Region {
    /// The object to read from, and where in `root` it starts.
    object: Handle,
    object_start: usize,
    root: Handle,
    pub range: Range<usize>,
    pub layout: Layout,
    image_extent: Option<[usize; 3]>,
}

impl Region {
    pub fn of(driver: Driver, object: Handle) -> Result<Self> {
        const BUFFER: u32 = 0x10F0;
        let number = |name| driver.get::<usize>(Info::Memory, object, name);
        let (kind, parent) = (driver.get(Info::Memory, object, TYPE)?, number(PARENT)?);
        if kind != BUFFER {
            return Self::of_image(driver, object, kind, parent);
        }
        let (root, start) = if parent == 0 { (object, 0) } else { (parent, number(OFFSET)?) };
        let range = start..start + number(SIZE)?;
        Ok(Self { object, object_start: start, root, range, layout: Layout::Bytes, image_extent: None })
    }

    fn of_image(driver: Driver, object: Handle, kind: u32, parent: Handle) -> Result<Self> {
        const FORMAT: u32 = 0x1110;
        const MIP_LEVELS: u32 = 0x1119;
        let [pixel_bytes, width, height, depth, layers] =
            [0x1111, 0x1114, 0x1115, 0x1116, 0x1117].map(|name| driver.get::<usize>(Info::Image, object, name));
        let (axes, layered) = match kind {
            0x10F1 => (vec![width?, height?], false),
            0x10F2 => (vec![width?, height?, depth?], false),
            0x10F3 => (vec![width?, height?, layers?], true),
            0x10F4 => (vec![width?], false),
            0x10F5 => (vec![width?, layers?], true),
            _ => return skip("it takes an image1d_buffer_t, which a case cannot pass"),
        };
        if driver.get::<u32>(Info::Image, object, MIP_LEVELS).is_ok_and(|levels| levels > 1) {
            return skip("it takes an image with mipmaps");
        }
        let [order, channel_type] = driver.get(Info::Image, object, FORMAT)?;
        let shape = axes.iter().rev().map(|&axis| axis as u64).collect();
        Ok(Self {
            object,
            object_start: 0,
            root: if parent == 0 { object } else { Self::of(driver, parent)?.root },
            range: 0..pixel_bytes? * axes.iter().product::<usize>(),
            layout: Layout::OpenClImage { order, channel_type, shape, layered },
            image_extent: Some(std::array::from_fn(|axis| axes.get(axis).copied().unwrap_or(1))),
        })
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.root == other.root && overlap(&self.range, &other.range)
    }

    /// The part of the program's own memory that holds it, if any.
    fn host_range(&self, driver: Driver) -> Result<Range<usize>> {
        const USE_HOST_POINTER: u64 = 1 << 3;
        if driver.get::<u64>(Info::Memory, self.root, FLAGS)? & USE_HOST_POINTER == 0 {
            return Ok(0..0);
        }
        let start: usize = driver.get(Info::Memory, self.root, HOST_POINTER)?;
        Ok(start + self.range.start..start + self.range.end)
    }

    /// Enqueues a copy into a new buffer, and gives that buffer and the copy's event.
    pub fn copy(&self, driver: Driver, queue: Handle, after: &[Handle]) -> Result<(Owned, Owned)> {
        let copy = driver.create_buffer(driver.get(Info::Memory, self.object, CONTEXT)?, self.range.len())?;
        let event = match self.image_extent {
            Some(extent) => driver.copy_image(queue, self.object, extent, &copy, after),
            None => {
                driver.copy(queue, self.object, self.range.start - self.object_start, self.range.len(), &copy, after)
            }
        }?;
        Ok((copy, event))
    }

    /// A buffer that the host may read, and the offset of this region in it.
    fn readable(&self, driver: Driver, queue: Handle) -> Result<(Owned, usize)> {
        const HOST_WRITE_ONLY_OR_NO_ACCESS: u64 = 1 << 7 | 1 << 9;
        let flags = |object| driver.get::<u64>(Info::Memory, object, FLAGS);
        if self.image_extent.is_none() && (flags(self.object)? | flags(self.root)?) & HOST_WRITE_ONLY_OR_NO_ACCESS == 0
        {
            return Ok((driver.retain(Kind::Memory, self.object), self.range.start - self.object_start));
        }
        let (copy, event) = self.copy(driver, queue, &[])?;
        check("a copy", driver.wait(&[event.handle])).map(|()| (copy, 0))
    }
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

/// Joins the regions that overlap, so that a replay has the same aliases.
pub fn join(driver: Driver, regions: &[Region]) -> Result<Vec<Region>> {
    let mut joined: Vec<Region> = Vec::new();
    for region in regions {
        for other in regions.iter().filter(|other| other.object != region.object) {
            if other.root == region.root && region.image_extent.is_some() {
                return skip("one of its images shares memory with another argument");
            }
            if other.root != region.root && overlap(&other.host_range(driver)?, &region.host_range(driver)?) {
                return skip("two of its buffers were made on the same host memory");
            }
        }
        let mut region = region.clone();
        let place = joined.iter().position(|earlier| earlier.overlaps(&region)).unwrap_or(joined.len());
        for earlier in joined.extract_if(.., |earlier| earlier.overlaps(&region)).collect::<Vec<_>>() {
            if earlier.object != region.object {
                (region.object, region.object_start) = (region.root, 0);
            }
            region.range = region.range.start.min(earlier.range.start)..region.range.end.max(earlier.range.end);
        }
        joined.insert(place, region);
    }
    Ok(joined)
}

/// Saves regions through a queue that has nothing else to do.
pub fn saver(driver: Driver, queue: Handle, regions: &[Region]) -> impl Save {
    move |index: usize, len: u64, stage: &Stage| {
        let (buffer, start) = regions[index].readable(driver, queue)?;
        save(driver, queue, &buffer, start, len, stage)
    }
}

pub fn save(driver: Driver, queue: Handle, buffer: &Owned, start: usize, len: u64, stage: &Stage) -> Result<Blob> {
    const MAP_COUNT: u32 = 0x1104;
    const HOST_UNIFIED_MEMORY: u32 = 0x1035;
    // Where the device works in the host's memory, mapping spares a copy. A mapping of the program's own would have the
    // same address, and the driver might end that one in place of ours.
    let device = driver.get(Info::Queue, queue, QUEUE_DEVICE)?;
    let in_place = driver.get::<u32>(Info::Device, device, HOST_UNIFIED_MEMORY).is_ok_and(|unified| unified != 0)
        && driver.get::<u32>(Info::Memory, buffer.handle, MAP_COUNT)? == 0;
    let map = || driver.with_mapped(queue, buffer.handle, start, len as usize, |bytes| stage.store_in_place(bytes));
    // NVIDIA's driver is slower when several threads read through one queue at once.
    let queue_in_turn = Mutex::new(queue);
    let read =
        |offset, into: &mut [u8]| driver.read(*lock(&queue_in_turn), buffer.handle, start + offset as usize, into);
    (in_place && len > CHUNK_BYTES as u64).then(map).flatten().unwrap_or_else(|| stage.store(len, read))
}
