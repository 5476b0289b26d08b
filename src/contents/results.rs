//! The arrays of one pass, as expressions read them: the inputs, and the results that were fetched whole.

use super::inputs::Inputs;
use super::values::Values;
use crate::data::Positions;
use crate::expr::{ArrayRef, Arrays};
use crate::os::Bytes;
use crate::problem::Problem;

pub struct Results<'a> {
    pub inputs: &'a Inputs<'a>,
    /// By array: its dense contents after the last launch. Most are judged as they stream by, and never kept.
    pub fetched: Vec<Option<Bytes>>,
    epoch: u64,
}

impl<'a> Results<'a> {
    pub fn new(inputs: &'a Inputs<'a>) -> Self {
        Self { inputs, fetched: vec![None; inputs.case.arrays.len()], epoch: fastrand::u64(..) }
    }
}

impl Arrays for Results<'_> {
    fn epoch(&self) -> u64 {
        self.epoch
    }

    fn load(&self, array: ArrayRef, positions: Positions, out: &mut [u64]) -> Result<(), Problem> {
        if !array.after {
            let values = self.inputs.values(array.id).expect("an array that is read has an `init`");
            return values.rounded_words(self, positions, out);
        }
        let scalar = self.inputs.case.arrays[array.id].scalar;
        let bytes = self.fetched[array.id].clone().expect("results are fetched before they are read");
        Values::held(bytes, scalar, scalar).words(self, positions, None, out)
    }
}
