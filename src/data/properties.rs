//! What must hold of every conversion, on random values.

use super::{Number, Scalar};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

/// Settings under which a property test tries the same inputs in every run.
pub fn seeded() -> ProptestConfig {
    ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

fn word_of(scalar: Scalar, bits: u64) -> u64 {
    scalar.to_words(&bits.to_le_bytes()[..scalar.size()])[0]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_value_reads_back_from_its_word_and_its_text(scalar in select(Vec::from_iter(Scalar::all())), bits: u64) {
        let word = word_of(scalar, bits);
        prop_assume!(!scalar.is_float() || !f64::from_bits(word).is_nan());
        assert_eq!(scalar.to_bytes(&[word]), bits.to_le_bytes()[..scalar.size()]);
        let text = scalar.show(word);
        assert_eq!(Number::parse(&text).unwrap().store(scalar, &text), Ok(word), "{text}");
    }

    #[test]
    fn a_literal_at_or_beside_a_tie_goes_to_the_nearest_or_even_value(
        scalar in select(vec![Scalar::F8e4m3, Scalar::F8e5m2, Scalar::F16, Scalar::Bf16, Scalar::F32]),
        bits: u64,
        steps in -3..=3i64,
    ) {
        let bits = bits >> (65 - 8 * scalar.size());
        let [low, high] = [bits, bits + 1].map(|bits| f64::from_bits(word_of(scalar, bits)));
        prop_assume!(low < high && high.is_finite());
        let value = f64::from_bits(low.midpoint(high).to_bits().wrapping_add_signed(steps));
        let want = if steps < 0 || steps == 0 && bits % 2 == 0 { low } else { high };
        // The shortest text of a tie need not be the tie itself.
        let text = if steps == 0 { format!("{value:.200e}") } else { format!("{value:e}") };
        assert_eq!(Number::Real(value).store(scalar, &text).map(f64::from_bits), Ok(want), "{text}");
    }
}
