//! What must hold of every tolerance, on random values.

use super::{Mode, Pairs, Rule, Tally};
use crate::data::{Scalar, seeded};
use proptest::prelude::*;
use proptest::sample::select;

fn passes(rule: &Rule, scalar: Scalar, got: u64, want: u64) -> bool {
    rule.misses(scalar, Pairs { got: &[got], want: &[want], linear: None, checked: None }).is_none()
}

/// A type, and the words of two of its values whose bits are at most 40 apart.
fn neighbours() -> impl Strategy<Value = (Scalar, u64, u64)> {
    (select(Vec::from_iter(Scalar::all())), any::<u64>(), 0..40u64).prop_map(|(scalar, bits, step)| {
        let word = |bits: u64| scalar.to_words(&bits.to_le_bytes()[..scalar.size()])[0];
        (scalar, word(bits), word(bits.wrapping_add(step)))
    })
}

fn rules() -> impl Strategy<Value = Rule> {
    let bound = |greatest: f64| prop_oneof![Just(0.0), 0.0..greatest];
    (bound(20.0), bound(0.1), bound(20.0), any::<bool>(), any::<bool>())
        .prop_map(|(abs, rel, ulp, ftz, signed_zero)| Rule { abs, rel, ulp, ftz, signed_zero, ..Rule::default() })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_value_passes_for_itself(rule in rules(), (scalar, word, _) in neighbours()) {
        assert!(passes(&rule, scalar, word, word));
    }

    #[test]
    fn a_wider_bound_admits_no_less(rule in rules(), more in rules(), (scalar, got, want) in neighbours()) {
        let (abs, rel, ulp) = (rule.abs + more.abs, rule.rel + more.rel, rule.ulp + more.ulp);
        assert!(!passes(&rule, scalar, got, want) || passes(&Rule { abs, rel, ulp, ..rule }, scalar, got, want));
    }

    #[test]
    fn nothing_finite_matches_a_nan_or_an_infinity(rule in rules(), x in -1e38..1e38f32) {
        for odd in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY].map(f64::to_bits) {
            let x = f64::from(x).to_bits();
            assert!(!passes(&rule, Scalar::F32, x, odd) && !passes(&rule, Scalar::F32, odd, x));
        }
    }

    #[test]
    fn ulps_count_the_values_between(first in 1..0x7f_0000u32, exponent in 0..254u32, steps in 0..20u32, ulp in 0..20u32) {
        let word = |fraction: u32| f64::from(f32::from_bits(exponent << 23 | fraction)).to_bits();
        let rule = Rule { ulp: ulp.into(), ..Rule::default() };
        assert_eq!(passes(&rule, Scalar::F32, word(first + steps), word(first)), steps <= ulp);
    }

    #[test]
    fn a_bitwise_tally_counts_the_changed_values(
        scalar in select(Vec::from_iter(Scalar::all())),
        changed in proptest::collection::btree_set(0..2100usize, 0..5),
    ) {
        let want = vec![0; 2100 * scalar.size()];
        let mut got = want.clone();
        changed.iter().for_each(|index| got[(index + 1) * scalar.size() - 1] = 0x80);
        let tally = Tally::of_bytes(&Rule { mode: Mode::Bitwise, ..Rule::default() }, scalar, &[2100], &got, &want);
        assert_eq!((tally.misses, tally.first_index()), (changed.len(), changed.first().copied()));
    }
}
