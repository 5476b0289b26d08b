//! The order in which an `unordered` buffer is compared.

use crate::data::{Kind, Scalar};
use rayon::prelude::*;

/// A word that orders as the value does, with every NaN last. [`value`] undoes it.
fn key(word: u64, kind: Kind) -> u64 {
    match kind {
        Kind::Real if f64::from_bits(word).is_nan() => u64::MAX,
        Kind::Real if word >> 63 == 1 => !word,
        Kind::Real | Kind::Int => word ^ 1 << 63,
        Kind::Uint => word,
    }
}

fn value(key: u64, kind: Kind) -> u64 {
    match kind {
        Kind::Real if key >> 63 == 0 => !key,
        Kind::Real | Kind::Int => key ^ 1 << 63,
        Kind::Uint => key,
    }
}

/// Sorts lone scalars, which need no order kept beside them.
pub fn sort_words(words: &mut [u64], kind: Kind) {
    words.iter_mut().for_each(|word| *word = key(*word, kind));
    words.par_sort_unstable();
    words.iter_mut().for_each(|word| *word = value(*word, kind));
}

/// Sorts the `elements` of a buffer by their values. Each field is its type, its scalars per element and its words.
pub fn sorted_order(elements: &[usize], fields: &[(Scalar, usize, &[u64])]) -> Vec<usize> {
    let lanes =
        || fields.iter().flat_map(|&(scalar, lanes, words)| (0..lanes).map(move |lane| (scalar, lanes, words, lane)));
    // Values tie as they would once stored, zeros too, so that the next lane decides alike on both sides.
    let stored = |(scalar, lanes, words, lane): (Scalar, usize, &[u64], usize), element: usize| {
        let word = words[element * lanes + lane];
        key(scalar.float().map_or(word, |format| (format.round(f64::from_bits(word)) + 0.0).to_bits()), scalar.kind())
    };
    let sign =
        |(_, lanes, words, lane): (Scalar, usize, &[u64], usize), element: usize| words[element * lanes + lane] >> 63;
    let leading = lanes().next().expect("a buffer has a field");
    let mut order: Vec<(u64, usize)> = elements.iter().map(|&element| (stored(leading, element), element)).collect();
    order.par_sort_unstable_by(|&(a_key, a), &(b_key, b)| {
        let rest = |element| {
            lanes().skip(1).map(move |lane| stored(lane, element)).chain(lanes().map(move |lane| sign(lane, element)))
        };
        a_key.cmp(&b_key).then_with(|| rest(a).cmp(rest(b)))
    });
    order.into_iter().map(|(_, element)| element).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::Number;

    #[test]
    fn both_sorts_put_the_edge_values_in_one_order() {
        for scalar in Scalar::all() {
            let words = scalar.to_words(&scalar.special_values()).to_vec();
            let mut sorted = words.clone();
            sort_words(&mut sorted, scalar.kind());
            let numbers = |words: &[u64]| {
                words
                    .iter()
                    .map(|&word| (Number::from_word(word, scalar.kind()).real() + 0.0).to_string())
                    .collect::<Vec<_>>()
            };
            let order = sorted_order(&Vec::from_iter(0..words.len()), &[(scalar, 1, &words)]);
            assert_eq!(numbers(&sorted), numbers(&order.iter().map(|&at| words[at]).collect::<Vec<_>>()));
            assert!(
                numbers(&sorted).iter().map(|it| it.parse::<f64>().unwrap()).filter(|it| !it.is_nan()).is_sorted(),
                "{scalar}"
            );
        }
    }
}
