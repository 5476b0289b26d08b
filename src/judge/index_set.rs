//! A set of indices into an array that costs at most two bits for each value of the array.

/// The groups of 64 indices that have a member, in order: each group's number, and a bit for each index.
#[derive(Clone, Default)]
pub struct IndexSet(Vec<(usize, u64)>);

impl IndexSet {
    /// Adds an index that is beyond all earlier ones.
    pub fn push(&mut self, index: usize) {
        self.push_group(index / 64, 1 << (index % 64));
    }

    fn push_group(&mut self, group: usize, bits: u64) {
        match self.0.last_mut() {
            Some((last, members)) if *last == group => *members |= bits,
            _ if bits != 0 => self.0.push((group, bits)),
            _ => {}
        }
    }

    /// Adds a set whose indices are beyond all earlier ones.
    pub fn append(&mut self, later: Self) {
        later.0.into_iter().for_each(|(group, bits)| self.push_group(group, bits));
    }

    fn bits(&self, group: usize) -> u64 {
        self.0.binary_search_by_key(&group, |&(group, _)| group).map_or(0, |at| self.0[at].1)
    }

    pub fn contains(&self, index: usize) -> bool {
        self.bits(index / 64) >> (index % 64) & 1 == 1
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let mut common = Self::default();
        self.0.iter().for_each(|&(group, bits)| common.push_group(group, bits & other.bits(group)));
        common
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|(_, bits)| bits.count_ones() as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The least and the greatest index.
    pub fn ends(&self) -> Option<(usize, usize)> {
        let ((first, low), (last, high)) = (self.0.first()?, self.0.last()?);
        Some((first * 64 + low.trailing_zeros() as usize, last * 64 + high.ilog2() as usize))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::seeded;
    use proptest::collection::btree_set;

    proptest::proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn it_agrees_with_an_ordinary_set(a in btree_set(0..400usize, 0..80), b in btree_set(0..400usize, 0..80)) {
            let build = |indices: &std::collections::BTreeSet<usize>| {
                let mut halves = [IndexSet::default(), IndexSet::default()];
                indices.iter().for_each(|&index| halves[usize::from(index > 100)].push(index));
                let [mut set, later] = halves;
                set.append(later);
                set
            };
            let (got, want) = (build(&a).intersection(&build(&b)), &a & &b);
            assert_eq!((got.len(), got.ends()), (want.len(), want.first().copied().zip(want.last().copied())));
            assert!((0..400).all(|index| got.contains(index) == want.contains(&index)));
        }
    }
}
