//! A `range` axis: the few sizes in it at which kernels break, and how several ranges are combined.
//!
//! Ids, and so users' filters and baselines, depend on these choices.

use super::names::Names;
use super::problems::{Checked, required};
use super::schema;
use super::value::{At, Plain};
use crate::problem::Problem;
use indexmap::IndexSet;

const USUAL_COUNT: usize = 32;
const MAX_COUNT: usize = 100_000;
const MAX_END: i128 = 1 << 40;
const WARP: i64 = 32;
/// Ranges are combined in this many groups of values each. It is a prime, as the table of pairs needs.
const GROUPS: usize = 11;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Range {
    pub low: i64,
    /// The last value, which is a whole number of steps from `low`.
    pub high: i64,
    pub step: i64,
    /// How many values to try, if the manifest says.
    count: Option<usize>,
}

impl Range {
    pub(super) fn read(table: &At<&schema::Range>, names: &Names) -> Checked<Self> {
        let ends = required(&table.range, "range", "an axis that is a table", &table.span)?;
        let integer = |(value, span): (&Plain, _)| names.integer(value, span);
        let given = ends.value.items(&ends.span).into_iter().map(integer).collect::<Checked<Vec<_>>>()?;
        let (low, high) = match given[..] {
            [low, high] if low <= high && low.abs().max(high.abs()) <= MAX_END => (low as i64, high as i64),
            _ => return Err(Problem::new(&ends.span, "expected [least, greatest], two whole numbers of up to 2^40")),
        };
        let within = |key: &Option<At<Plain>>, least: usize, most: usize| match (names.optional_size(key)?, key) {
            (Some(value), Some(key)) if !(least..=most).contains(&value) => {
                Err(Problem::new(&key.span, format!("this must be from {least} to {most}")))
            }
            (value, _) => Ok(value),
        };
        let step = within(&table.step, 1, MAX_END as usize)?.unwrap_or(1) as i64;
        Ok(Self { low, high: high - (high - low) % step, step, count: within(&table.count, 2, MAX_COUNT)? })
    }

    /// Its values where kernels most often break, the likeliest first.
    pub fn edges(&self) -> IndexSet<i64> {
        let Self { low, high, step, .. } = *self;
        // The values of the range that are nearest to `size`: above it, below it, and itself.
        let around = |size: i64| {
            let at_or_below = size - (size - low).rem_euclid(step);
            [at_or_below + step, if at_or_below == size { size - step } else { at_or_below }, at_or_below]
        };
        let powers: Vec<i64> =
            (0..=40).rev().map(|exponent| 1 << exponent).filter(|&power| power <= high + 1).collect();
        // A warp, the usual groups, and the largest that fits.
        let main_powers = [WARP, 256, 1024].into_iter().chain(powers.first().copied()).chain([64, 128]);
        let primes = [high, low + (high - low) / 3].map(|size| around(prime_up_to(size))[2]);
        let warps = [3, high / WARP - 1 + high / WARP % 2].map(|count| count * WARP);

        let mut sizes = vec![low, high];
        sizes.extend(around(WARP));
        sizes.extend(main_powers.clone().take(4).map(|power| around(power)[0]));
        sizes.extend([primes[0], around(256)[1], around(256)[2]]);
        sizes.extend(main_powers.flat_map(around));
        sizes.extend([low + step, primes[1]]);
        sizes.extend(around(warps[0]));
        sizes.extend(powers.iter().map(|&power| around(power)[0]));
        sizes.extend(powers.iter().copied().chain(warps).chain(primes).flat_map(around));
        sizes.into_iter().filter(|size| (low..=high).contains(size)).collect()
    }

    /// The values to try, the likeliest to fail first. If there are too few edges, the rest are spread evenly.
    fn values(&self, usual_count: usize) -> Vec<i64> {
        let steps = (self.high - self.low) / self.step;
        let count = self.count.unwrap_or(usual_count).min(steps as usize + 1);
        let mut values = self.edges();
        let even = |nth: usize| self.low + self.step * (nth as i64 * steps / (count as i64 - 1).max(1));
        values.extend((0..count).map(even));
        values.into_iter().take(count).collect()
    }
}

fn is_prime(number: i64) -> bool {
    number > 1 && (2..=number.isqrt()).all(|divisor| number % divisor != 0)
}

fn prime_up_to(most: i64) -> i64 {
    (2..=most).rev().find(|&number| is_prime(number)).unwrap_or(most)
}

/// One value of each range for each case, in ascending order.
///
/// A range's values are dealt into groups, and every two groups of any two ranges meet in some case. With no more
/// values than groups, as is usual for three ranges or more, so do every two values.
pub(super) fn combinations(ranges: &[Range]) -> Vec<Vec<i64>> {
    let usual_count = if ranges.len() <= 2 { USUAL_COUNT } else { GROUPS };
    let values: Vec<Vec<i64>> = ranges.iter().map(|range| range.values(usual_count)).collect();
    let most = values.iter().map(Vec::len).max().unwrap_or(0);
    let least_groups = most.min(GROUPS).max(ranges.len().saturating_sub(1)).max(2);
    let groups = (least_groups..).find(|&groups| is_prime(groups as i64)).expect("there is always another prime");
    let mut dealt: Vec<Vec<_>> = values.iter().map(|values| deal(values, groups)).collect();

    // Each group appears in `groups` rows of a round, and gives its next value each time.
    let rounds = dealt.iter().flatten().map(|group| group.values.len().div_ceil(groups)).max().unwrap_or(0);
    let mut rows = Vec::new();
    for row in 0..rounds * groups * groups {
        let (first, stride) = (row % groups, row / groups % groups);
        let group_of = |axis: usize| if axis == groups { stride } else { (first + axis * stride) % groups };
        rows.push(dealt.iter_mut().enumerate().map(|(axis, groups)| groups[group_of(axis)].next()).collect::<Vec<_>>());
    }
    rows.sort_unstable();
    rows.dedup();
    rows
}

#[derive(Default)]
struct Group {
    values: Vec<i64>,
    used: usize,
}

impl Group {
    fn next(&mut self) -> i64 {
        self.used += 1;
        self.values[(self.used - 1) % self.values.len()]
    }
}

/// The two ends come first, and each has a group to itself so that all corners are tried.
fn deal(values: &[i64], count: usize) -> Vec<Group> {
    let mut groups: Vec<Group> = (0..count).map(|_| Group::default()).collect();
    for nth in 0..values.len().max(count) {
        let group = if nth < count { nth } else { 2 + (nth - count) % (count - 2) };
        groups[group].values.push(values[nth % values.len()]);
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    fn range(low: i64, high: i64, step: i64, count: Option<usize>) -> Range {
        Range { low, high, step, count }
    }

    fn alone(range: Range) -> Vec<i64> {
        combinations(&[range]).concat()
    }

    #[test]
    fn the_values_are_the_edges() {
        let usual = [
            1, 2, 3, 5, 9, 17, 31, 32, 33, 63, 64, 65, 95, 96, 97, 127, 128, 129, 255, 256, 257, 513, 1023, 1024, 1025,
            1667, 2049, 4095, 4096, 4097, 4999, 5000,
        ];
        assert_eq!(alone(range(1, 5000, 1, None)), usual);
        assert_eq!(alone(range(4, 4000, 4, Some(6))), [4, 28, 32, 36, 260, 4000]);
        assert_eq!(alone(range(-2, 3, 1, None)), [-2, -1, 0, 1, 2, 3]);
        assert_eq!(alone(range(7, 7, 1, None)), [7]);
    }

    #[test]
    fn any_range_gives_its_count_of_its_own_values() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..300 {
            let (low, step, steps, count) =
                (random.i64(-50..3000), random.i64(1..70), random.i64(0..400), random.usize(2..300));
            let values = alone(range(low, low + step * steps, step, Some(count)));
            assert_eq!(values.len(), count.min(steps as usize + 1));
            assert_eq!((values[0], values[values.len() - 1]), (low, low + step * steps));
            assert!(values.iter().all(|value| (value - low) % step == 0));
        }
    }

    #[test]
    fn several_ranges_meet_in_every_pair() {
        for (axes, count) in [(3, None), (12, None), (15, None), (4, Some(3)), (3, Some(2))] {
            let rows = combinations(&vec![range(1, 5000, 1, count); axes]);
            let values = count.unwrap_or(GROUPS);
            assert!(rows.len() <= values.max(axes + 2).pow(2));
            for (a, b) in (0..axes).flat_map(|a| (0..a).map(move |b| (a, b))) {
                assert_eq!(rows.iter().map(|row| (row[a], row[b])).collect::<HashSet<_>>().len(), values * values);
            }
        }
    }

    #[test]
    fn two_ranges_keep_all_their_values_and_corners() {
        let rows = combinations(&[range(1, 5000, 1, None), range(1, 300, 1, None)]);
        assert!(rows.len() <= GROUPS * GROUPS);
        assert!(
            [0, 1].iter().all(|&axis| rows.iter().map(|row| row[axis]).collect::<HashSet<_>>().len() == USUAL_COUNT)
        );
        assert!([[1, 1], [1, 300], [5000, 1], [5000, 300]].iter().all(|corner| rows.contains(&corner.to_vec())));
    }
}
