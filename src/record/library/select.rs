//! Which launches are recorded. The caps on the whole recording are the stage's business.

use crate::shared::checksum::checksum;
use crate::shared::settings::Settings;
use crate::sync::{Map, Set};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelId(usize);

/// Every size of a launch, with zeros for those that it lacks.
pub type Shape = [u64; 10];

#[derive(Default)]
struct Tally {
    wanted: bool,
    launches: u64,
    shapes: Set<Shape>,
    /// How many launches were taken in the frame `taken_in`.
    taken: u64,
    taken_in: u64,
}

#[derive(Default)]
pub struct Selector {
    ids: Map<(u64, u64), KernelId>,
    kernels: Vec<Tally>,
    /// 0 until the program marks a frame.
    frame: u64,
    taken_in_frame: u64,
}

impl Selector {
    pub fn next_frame(&mut self) {
        self.frame += 1;
        self.taken_in_frame = 0;
    }

    /// The kernel's id and, if it is new, whether it is wanted.
    pub fn kernel(&mut self, settings: &Settings, names: &[&str], code: u64) -> (KernelId, Option<bool>) {
        let new = KernelId(self.kernels.len());
        let id = *self.ids.entry((checksum(names[0].as_bytes()), code)).or_insert(new);
        if id != new {
            return (id, None);
        }
        let named = |glob: &String| names.iter().any(|name| matches(glob.as_bytes(), name.as_bytes()));
        let wanted = settings.kernels.is_empty() || settings.kernels.iter().any(named);
        self.kernels.push(Tally { wanted, ..Tally::default() });
        (id, Some(wanted))
    }

    pub fn wants(&self, kernel: KernelId) -> bool {
        self.kernels[kernel.0].wanted
    }

    /// False if no such launch can be admitted any more.
    pub fn may_admit(&self, kernel: KernelId, shape: &Shape) -> bool {
        self.wants(kernel) && !self.kernels[kernel.0].shapes.contains(shape)
    }

    /// Counts a launch, and gives its frame if it is to be recorded.
    pub fn admit(&mut self, settings: &Settings, kernel: KernelId, shape: &Shape) -> Option<u64> {
        let tally = &mut self.kernels[kernel.0];
        tally.launches += 1;
        // With no marks a kernel's nth launch stands for frame n, and the caps on a frame hold for the whole run.
        let frame = if self.frame == 0 { tally.launches } else { self.frame };
        if tally.taken_in != self.frame {
            (tally.taken, tally.taken_in) = (0, self.frame);
        }
        let by_frame = !settings.frames.is_empty() || settings.every.is_some();
        let in_chosen_frame = settings.frames.iter().any(|range| range.contains(&frame))
            || settings.every.is_some_and(|every| frame.is_multiple_of(every));
        let by_shape = !by_frame && settings.per_kernel.is_none() && !settings.on_failure;

        let admitted = tally.wanted
            && (!by_frame || in_chosen_frame)
            && settings.per_kernel.is_none_or(|cap| tally.taken < cap)
            && settings.per_frame.is_none_or(|cap| self.taken_in_frame < cap)
            && (!by_shape || tally.shapes.insert(*shape));
        admitted.then(|| {
            tally.taken += 1;
            self.taken_in_frame += 1;
            frame
        })
    }
}

/// Whether `name` fits a glob of `*` and `?`.
fn matches(glob: &[u8], name: &[u8]) -> bool {
    let (mut in_glob, mut in_name) = (0, 0);
    let mut last_star = None;
    while in_name < name.len() {
        match glob.get(in_glob) {
            Some(b'*') => {
                in_glob += 1;
                last_star = Some((in_glob, in_name));
            }
            Some(&byte) if byte == b'?' || byte == name[in_name] => (in_glob, in_name) = (in_glob + 1, in_name + 1),
            _ => {
                let Some((after_star, swallowed)) = last_star else { return false };
                (in_glob, in_name) = (after_star, swallowed + 1);
                last_star = Some((in_glob, in_name));
            }
        }
    }
    glob[in_glob..].iter().all(|&byte| byte == b'*')
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn globs_match_whole_names() {
        for (glob, name, expected) in [
            ("scan", "scan", true),
            ("scan", "scan_final", false),
            ("scan*", "scan", true),
            ("*ax*y", "saxaxpy", true),
            ("*ax", "saxpy", false),
            ("s?xpy", "saxpy", true),
            ("s?xpy", "sxpy", false),
            ("", "saxpy", false),
        ] {
            assert_eq!(matches(glob.as_bytes(), name.as_bytes()), expected, "{glob} on {name}");
        }
    }
}
