//! The initial or expected values of one array, at any positions and from any source.

use crate::data::column::BLOCK;
use crate::data::random::Random;
use crate::data::{Column, Positions, Scalar};
use crate::expr::{Arrays, Program};
use crate::manifest::case::{Array, Source};
use crate::os::{Bytes, Memory};
use crate::outcome::Stop;
use crate::problem::Problem;
use rayon::prelude::*;

/// Initial or expected values of one array.
#[derive(Clone)]
pub struct Values<'a> {
    scalar: Scalar,
    form: Form<'a>,
}

#[derive(Clone)]
enum Form<'a> {
    /// Cycled if there are fewer than the array has.
    Dense {
        bytes: Bytes,
        stored_as: Scalar,
    },
    Random(&'a Random),
    Expression(&'a Program),
    Bits(&'a Program),
}

/// How many scalars make a piece of work worth handing to another thread.
pub fn grain(len: usize, reduces: bool) -> usize {
    if reduces && len > 1 { (len / (4 * rayon::current_num_threads())).clamp(1, BLOCK) } else { 128 * BLOCK }
}

/// Calls `work` with each piece of `bytes` and its number, on all cores if there are several pieces.
pub fn in_pieces(
    bytes: &mut [u8],
    piece: usize,
    work: impl Fn(usize, &mut [u8]) -> Result<(), Problem> + Sync,
) -> Result<(), Problem> {
    if bytes.len() <= piece {
        return work(0, bytes);
    }
    bytes.par_chunks_mut(piece).enumerate().find_map_first(|(nth, bytes)| work(nth, bytes).err()).map_or(Ok(()), Err)
}

impl<'a> Values<'a> {
    pub fn new(source: &'a Source, array: &Array) -> Result<Self, Problem> {
        let scalar = array.scalar;
        let form = match source {
            Source::Cycle(bytes) => Form::Dense { bytes: Bytes::new(bytes.clone()), stored_as: scalar },
            Source::Random(random) => Form::Random(random),
            Source::Expression(program) => Form::Expression(program),
            Source::Bits(program) => Form::Bits(program),
            Source::Held { bytes, stored_as } => Form::Dense { bytes: bytes.clone(), stored_as: *stored_as },
            Source::Python(call) => return Err(call.problem("it has not been called")),
            Source::File { file, stored_as, span } => {
                let unreadable = |error| Problem::new(span, format!("cannot read {}: {error}", file.path.display()));
                let bytes = file.load(*stored_as, array.len()).map_err(unreadable)?;
                if let Some((at, value)) = stored_as.first_misfit(&bytes, scalar) {
                    return Err(Problem::new(span, format!("value {at} of the file is {value}, which is no {scalar}")));
                }
                Form::Dense { bytes, stored_as: *stored_as }
            }
        };
        Ok(Self { scalar, form })
    }

    /// Dense bytes of `stored_as`, standing for values of `scalar`.
    pub fn held(bytes: Bytes, stored_as: Scalar, scalar: Scalar) -> Self {
        Self { scalar, form: Form::Dense { bytes, stored_as } }
    }

    fn reduces(&self) -> bool {
        matches!(self.form, Form::Expression(program) | Form::Bits(program) if program.reduces)
    }

    /// The dense bytes of `len` values from `start` on, if they lie ready.
    pub fn slice(&self, start: usize, len: usize) -> Option<&[u8]> {
        match &self.form {
            Form::Dense { bytes, stored_as } if *stored_as == self.scalar => {
                bytes.get(start * stored_as.size()..(start + len) * stored_as.size())
            }
            _ => None,
        }
    }

    /// Writes the values at `positions`, rounded to the type.
    pub fn dense(
        &self,
        arrays: &dyn Arrays,
        positions: Positions,
        active: Option<&[u64]>,
        out: &mut [u8],
    ) -> Result<(), Problem> {
        let len = out.len() / self.scalar.size();
        match &self.form {
            Form::Dense { bytes, stored_as } if *stored_as == self.scalar => pick(bytes, *stored_as, positions, out),
            Form::Random(random) => random.fill(positions, out),
            Form::Bits(program) | Form::Expression(program) => {
                let mut words = Column::new(len);
                program.eval(arrays, positions, active, &mut words)?;
                (if let Form::Bits(_) = self.form { self.scalar.bits() } else { self.scalar }).narrow(&words, out);
            }
            Form::Dense { .. } => {
                let mut words = Column::new(len);
                self.words(arrays, positions, active, &mut words)?;
                self.scalar.narrow(&words, out);
            }
        }
        Ok(())
    }

    /// Writes the values at `positions`. A float keeps whatever precision it has beyond the type.
    pub fn words(
        &self,
        arrays: &dyn Arrays,
        positions: Positions,
        active: Option<&[u64]>,
        out: &mut [u64],
    ) -> Result<(), Problem> {
        match (&self.form, positions) {
            (Form::Expression(program), _) => {
                program.eval(arrays, positions, active, out)?;
                if !self.scalar.is_float() {
                    self.scalar.round(out);
                }
            }
            (Form::Dense { bytes, stored_as }, Positions::From(start))
                if (start + out.len()) * stored_as.size() <= bytes.len() =>
            {
                stored_as.widen(&bytes[start * stored_as.size()..], out);
            }
            (form, _) => {
                let scalar = if let Form::Dense { stored_as, .. } = form { *stored_as } else { self.scalar };
                let mut scratch = Column::new(out.len());
                let bytes = scratch.bytes(out.len() * scalar.size());
                match form {
                    Form::Dense { bytes: all, .. } => pick(all, scalar, positions, bytes),
                    _ => self.dense(arrays, positions, active, bytes)?,
                }
                scalar.widen(bytes, out);
            }
        }
        Ok(())
    }

    /// Writes the values at `positions` as the device holds them.
    pub fn rounded_words(&self, arrays: &dyn Arrays, positions: Positions, out: &mut [u64]) -> Result<(), Problem> {
        self.words(arrays, positions, None, out)?;
        if let Form::Expression(_) = self.form {
            self.scalar.round(out);
        }
        Ok(())
    }

    /// All `len` values, rounded to the type.
    pub fn collect(&self, arrays: &(dyn Arrays + Sync), len: usize) -> Result<Bytes, Stop> {
        let (size, grain) = (self.scalar.size(), grain(len, self.reduces()));
        let mut memory = Memory::zeroed(len * size)?;
        in_pieces(&mut memory, grain * size, |piece, bytes| {
            let mut blocks = bytes.chunks_mut(BLOCK * size).zip((piece * grain..).step_by(BLOCK));
            blocks.try_for_each(|(block, start)| self.dense(arrays, Positions::From(start), None, block))
        })?;
        Ok(Bytes::new(memory))
    }
}

fn pick(bytes: &[u8], scalar: Scalar, positions: Positions, out: &mut [u8]) {
    let period = (bytes.len() / scalar.size()) as u64;
    match positions {
        Positions::Listed(list) if crate::data::column::any(list, |position| position >= period) => {
            let mut wrapped = Column::copy_of(list);
            wrapped.iter_mut().for_each(|position| *position %= period);
            scalar.pick(bytes, Positions::Listed(&wrapped), out);
        }
        _ => scalar.pick(bytes, positions, out),
    }
}
