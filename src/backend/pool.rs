//! Keeps small allocations for later cases: making one costs more than a small case does.

const LARGEST: usize = 16 << 20;
const TOTAL: usize = 64 << 20;

pub struct Pool<T> {
    spare: Vec<(usize, T)>,
}

impl<T> Pool<T> {
    pub fn new() -> Self {
        Self { spare: Vec::new() }
    }

    /// The capacity for `len` bytes, and a spare allocation of it if there is one.
    /// With `exact`, a sanitizer must see the buffer's true end.
    pub fn take(&mut self, len: usize, exact: bool) -> (usize, Option<T>) {
        let capacity = if len <= LARGEST && !exact { len.next_power_of_two() } else { len.max(1) };
        let found = self.spare.iter().rposition(|(spare, _)| *spare == capacity && !exact);
        (capacity, found.map(|at| self.spare.remove(at).1))
    }

    pub fn give_back(&mut self, capacity: usize, allocation: T) {
        if capacity <= LARGEST {
            self.spare.push((capacity, allocation));
        }
        while self.spare.len() > 256 || self.spare.iter().map(|(capacity, _)| capacity).sum::<usize>() > TOTAL {
            self.spare.remove(0);
        }
    }
}
