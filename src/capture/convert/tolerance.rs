//! The tolerance of an imported output: the user's, the format's, or one that fits its type and its values.

use super::at;
use super::plan::{Buffer, Field};
use super::values::integer;
use crate::capture::model::{Ending, Tolerance};
use crate::execute::probe::{Variation, reals, rounding_of, typical};
use crate::manifest::case::Intent;
use crate::manifest::schema;
use crate::manifest::value::{Form, Plain};

/// A tolerance is this many times the largest difference that was seen between replays.
const NOISE_MARGIN: f64 = 4.0;

/// `user` is for floats only.
pub fn of(
    field: &Field,
    buffer: &Buffer,
    ending: &Ending,
    user: Option<&Form<schema::Tolerance>>,
) -> Option<Form<schema::Tolerance>> {
    let scalar = field.member.element.scalar;
    let table = |bounds| Some(Form::Table(Box::new(bounds)));
    let tolerance = match buffer.tolerance {
        _ if matches!(field.intent, Intent::In | Intent::Scratch) => return None,
        _ if scalar.is_float() && user.is_some() => user.cloned(),
        Tolerance::Apex if buffer.variation == Variation::Steady => Some(Form::Plain(Plain::Text("apex".into()))),
        Tolerance::Ulp(ulp) => table(schema::Tolerance { ulp: at(integer(ulp)), ..Default::default() }),
        Tolerance::Absolute(abs) => {
            let abs = if scalar.is_float() { Plain::Float(abs) } else { integer(abs as u64) };
            table(schema::Tolerance { abs: at(abs), ..Default::default() })
        }
        _ if matches!(ending, Ending::Stated { .. }) => None,
        _ => fitting(field, buffer.variation).and_then(|(abs, rel)| {
            let abs = at(Plain::Float(abs)).filter(|_| abs > 0.0);
            table(schema::Tolerance { abs, rel: at(Plain::Float(rel)), ..Default::default() })
        }),
    };
    match tolerance {
        _ if buffer.variation != Variation::Unordered => tolerance,
        Some(Form::Table(bounds)) => table(schema::Tolerance { unordered: at(true), ..*bounds }),
        _ => table(schema::Tolerance { unordered: at(true), ..Default::default() }),
    }
}

/// The `abs` and `rel` bounds that let an honest edit pass, or nothing if the output should be exact.
fn fitting(field: &Field, variation: Variation) -> Option<(f64, f64)> {
    let scalar = field.member.element.scalar;
    let rounding = rounding_of(scalar)?;
    let noise = if let Variation::Noisy(noise) = variation { NOISE_MARGIN * noise } else { 0.0 };
    let Some(expect) = &field.expect else { return (noise > 0.0).then(|| (0.0, two_digits(noise.max(rounding)))) };
    let after = reals(expect, scalar);
    let before = field.init.as_ref().map_or_else(|| vec![f64::NAN; after.len()], |init| reals(init, scalar));
    let changed = || after.iter().zip(&before).filter(|(new, old)| new != old && new.is_finite());
    let results = || changed().map(|(new, _)| *new);

    // Counts and indices are exact in any order, and a subnormal is likely an integer's bits.
    let is_subnormal = |value: f64| value != 0.0 && scalar.size() > 2 && value.abs() < f64::from(f32::MIN_POSITIVE);
    let is_whole = |value: f64| {
        value.fract() == 0.0 && value.abs() < 2f64.powi(scalar.float().map_or(0, |it| it.fraction_bits as i32))
    };
    if noise == 0.0
        && (results().all(is_whole) || 100 * results().filter(|&it| is_subnormal(it)).count() > results().count())
    {
        return None;
    }

    // An update in place may be smaller than the usual bound, and leaving it out must still fail.
    let scale = typical(results());
    let mut steps: Vec<f64> = changed().map(|(new, old)| (new - old).abs() / (scale + new.abs())).collect();
    steps.retain(|step| step.is_finite());
    let small = steps.len() / 1000;
    let small_step = if steps.is_empty() { f64::MAX } else { *steps.select_nth_unstable_by(small, f64::total_cmp).1 };
    let rel = two_digits(rounding.min(small_step / 2.0).max(noise));
    (rel > 0.0).then(|| (two_digits(rel * scale), rel))
}

fn two_digits(value: f64) -> f64 {
    format!("{value:.1e}").parse().unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::super::plan::Member;
    use super::*;
    use crate::data::{Scalar, Type};

    fn bounds(before: Option<[f32; 3]>, after: [f32; 3], variation: Variation) -> Option<(f64, f64)> {
        let member = Member { name: None, element: Type { scalar: Scalar::F32, lanes: 1 }, length: 1, offset: 0 };
        let bytes = |values: [f32; 3]| bytemuck::cast_slice::<_, u8>(&values).to_vec().into();
        fitting(
            &Field { member, intent: Intent::InOut, init: before.map(bytes), expect: Some(bytes(after)) },
            variation,
        )
    }

    #[test]
    fn the_bounds_follow_the_values_the_update_and_the_noise() {
        let (values, steady) = ([0.0, 0.5, 1e30], Variation::Steady);
        assert_eq!(bounds(None, [0.25, -0.5, 1e30], steady), Some((1e-5, 2e-5)), "an outlier loosens nothing");
        assert_eq!(bounds(None, [0.25, -0.5, 1e30], Variation::Noisy(1e-4)), Some((2e-4, 4e-4)));
        assert_eq!(bounds(None, [0.0, 100_000.0, -3.0], steady), None, "whole numbers");
        assert_eq!(bounds(None, [0.5, 0.25, f32::from_bits(7)], steady), None, "an integer's bits");
        let (abs, rel) = bounds(Some(values), [0.0, 0.500_001, 1e30], steady).unwrap();
        assert!(abs + rel * 0.5 < 1e-6, "leaving out a small update must fail");
    }
}
