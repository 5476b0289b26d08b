//! Shapes: lengths of axes, the slowest first.

/// The number of scalars, or `usize::MAX` if there are more.
pub fn count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, &axis| count.saturating_mul(axis))
}

/// The index on each axis of the scalar at `flat`.
pub fn coordinates(shape: &[usize], mut flat: usize) -> Vec<usize> {
    let mut coordinates = vec![0; shape.len()];
    for (coordinate, &axis) in coordinates.iter_mut().zip(shape).rev() {
        (*coordinate, flat) = (flat % axis.max(1), flat / axis.max(1));
    }
    coordinates
}

/// Whether values of one shape may fill the other: one may be a flattening of the other, but no transposition.
pub fn compatible(a: &[usize], b: &[usize]) -> bool {
    let row_lengths = |shape: &[usize]| (0..shape.len()).map(|axis| count(&shape[axis..])).collect::<Vec<_>>();
    let (a_rows, b_rows) = (row_lengths(a), row_lengths(b));
    let within = |few: &[usize], many: &[usize]| few.iter().all(|row| *row == 1 || many.contains(row));
    count(a) == count(b) && (count(a) == 0 || within(&a_rows, &b_rows) || within(&b_rows, &a_rows))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flattening_fits_and_a_transposition_does_not() {
        assert!(compatible(&[6], &[2, 3]) && compatible(&[2, 3, 4], &[6, 4]) && compatible(&[], &[1]));
        assert!(!compatible(&[3, 2], &[2, 3]) && !compatible(&[5], &[2, 3]));
    }
}
