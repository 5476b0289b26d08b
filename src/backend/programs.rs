//! The last few programs that a back end has loaded.

const KEPT: usize = 8;

/// Loaded programs by key. The last is the current one.
pub struct Recent<T> {
    programs: Vec<(u128, T)>,
}

impl<T> Recent<T> {
    pub fn new() -> Self {
        Self { programs: Vec::new() }
    }

    /// Makes the program with this key the current one, and makes it first if it is not here.
    pub fn select<E>(&mut self, key: u128, make: impl FnOnce() -> Result<T, E>) -> Result<(), E> {
        let program = match self.programs.iter().position(|(known, _)| *known == key) {
            Some(at) => self.programs.remove(at).1,
            None => make()?,
        };
        if self.programs.len() == KEPT {
            self.programs.remove(0);
        }
        self.programs.push((key, program));
        Ok(())
    }

    pub fn all(&self) -> impl Iterator<Item = &T> {
        self.programs.iter().map(|(_, program)| program)
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.programs.iter_mut().map(|(_, program)| program)
    }

    pub fn current(&mut self) -> &mut T {
        &mut self.programs.last_mut().expect("a program is built before it is used").1
    }
}
