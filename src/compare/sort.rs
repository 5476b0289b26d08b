//! The order in which an `unordered` buffer is compared.

use crate::data::{Kind, Scalar};
use rayon::prelude::*;

/// A word that orders as the value does once stored. NaNs tie with each other, and so do the zeros.
fn key(word: u64, scalar: Scalar) -> u64 {
    match (scalar.float(), scalar.kind()) {
        (Some(format), _) => match format.round(f64::from_bits(word)) + 0.0 {
            value if value.is_nan() => u64::MAX,
            value if value < 0.0 => !value.to_bits(),
            value => value.to_bits() | 1 << 63,
        },
        (_, Kind::Int) => word ^ 1 << 63,
        _ => word,
    }
}

/// Sorts the `elements` of a buffer by their values. Each field is its type, its scalars per element and its words.
pub fn sorted_order(elements: &[usize], fields: &[(Scalar, usize, &[u64])]) -> Vec<usize> {
    let words = |element: usize| {
        let of_field = move |&(scalar, lanes, words): &(Scalar, usize, &[u64])| {
            words[element * lanes..][..lanes].iter().map(move |&word| (word, scalar)).collect::<Vec<_>>()
        };
        fields.iter().flat_map(of_field)
    };
    let (scalar, lanes, leading) = fields[0];
    let mut order: Vec<(u64, usize)> = elements.iter().map(|&at| (key(leading[at * lanes], scalar), at)).collect();
    order.par_sort_unstable_by_key(|&(leading, _)| leading);
    let single = fields.len() == 1 && lanes == 1;
    order.par_chunk_by_mut(|a, b| a.0 == b.0).filter(|tied| tied.len() > 1).for_each(|tied| {
        // Signs of zeros break what ties remain, so that `signed_zero` compares like with like.
        if single {
            tied.sort_unstable_by_key(|&(_, at)| leading[at] >> 63);
        } else {
            tied.sort_by_cached_key(|&(_, at)| {
                let keys = words(at).map(|(word, scalar)| key(word, scalar));
                keys.chain(words(at).map(|(word, _)| word >> 63)).collect::<Vec<_>>()
            });
        }
    });
    order.into_iter().map(|(_, at)| at).collect()
}
