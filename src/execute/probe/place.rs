//! Copies any range of a memory to and from the device, with no regard to its elements or guard zones.

use crate::backend::Backend;
use crate::outcome::Stop;
use std::ops::Range;

/// Where a memory lies on the device.
#[derive(Clone, Copy)]
pub struct Place {
    pub index: usize,
    pub front: usize,
    /// An image moves only as a whole.
    pub image_bytes: Option<usize>,
}

impl Place {
    fn windows(self, range: &Range<usize>, most: usize) -> Vec<Range<usize>> {
        let (start, end) = (self.front + range.start, self.front + range.end);
        let most = self.image_bytes.unwrap_or(most).max(1);
        (start..end).step_by(most).map(|start| start..end.min(start + most)).collect()
    }

    /// Copies a `range` of the memory's `contents`.
    pub fn write(self, backend: &mut dyn Backend, range: Range<usize>, contents: &[u8]) -> Result<(), Stop> {
        let windows = self.windows(&self.image_bytes.map_or(range, |all| 0..all), backend.window());
        backend.write(self.index, &windows, &mut |window, bytes| {
            bytes.copy_from_slice(&contents[window.start - self.front..][..window.len()]);
        })
    }

    pub fn fill(self, backend: &mut dyn Backend, range: Range<usize>, byte: u8) -> Result<(), Stop> {
        backend.write(self.index, &self.windows(&range, backend.window()), &mut |_, bytes| bytes.fill(byte))
    }

    pub fn read(self, backend: &mut dyn Backend, range: Range<usize>) -> Result<Vec<u8>, Stop> {
        let moved = self.image_bytes.map_or(range.clone(), |all| 0..all);
        let mut all = Vec::with_capacity(moved.len());
        backend.read(self.index, &self.windows(&moved, backend.window()), &mut |_, bytes| all.extend(bytes))?;
        Ok(if moved == range { all } else { all[range].to_vec() })
    }
}
