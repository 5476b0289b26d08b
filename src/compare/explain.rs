//! Puts a tally into words: how many, where, how far, and what would pass.

use super::rule::{Mode, Rule, integer_error};
use super::tally::{Miss, Tally};
use crate::data::{Scalar, shape};
use std::fmt::Write;

/// An element with its coordinates, such as `y[2, 5]`.
pub fn place(name: &str, shape: &[usize], index: usize) -> String {
    format!("{name}{:?}", shape::coordinates(shape, index))
}

/// Describes the misses among the `checked` scalars of the array `name`: what is wrong, and what would pass.
pub fn describe_misses(
    tally: &Tally,
    rule: &Rule,
    name: &str,
    scalar: Scalar,
    shape: &[usize],
    checked: usize,
) -> (String, String) {
    let sorted = if rule.unordered { ", once sorted," } else { "" };
    let nmse = format!("an nmse of {:.2e}", tally.norms.nmse());
    if let (0, Some(worst)) = (tally.misses, tally.norms.worst) {
        let heading = format!("`{name}`: its {checked} values{sorted} have {nmse}, which misses the tolerance {rule}");
        let example = format!("\n  worst: {} {}", place(name, shape, worst.index), values(worst, rule, scalar));
        return (heading + &example, advice(tally, rule, scalar));
    }
    let whole = if tally.norms.meets(rule) { String::new() } else { format!(", and together they have {nmse}") };
    let heading = format!("`{name}`: {} of {checked} values{sorted} miss the tolerance {rule}{whole}", tally.misses);
    (heading + &examples(tally, rule, name, scalar, shape), advice(tally, rule, scalar))
}

/// The indented lines that follow a count of misses.
pub fn details(tally: &Tally, rule: &Rule, name: &str, scalar: Scalar, shape: &[usize]) -> String {
    examples(tally, rule, name, scalar, shape) + &advice(tally, rule, scalar)
}

fn examples(tally: &Tally, rule: &Rule, name: &str, scalar: Scalar, shape: &[usize]) -> String {
    let mut text = String::new();
    for (label, miss) in [("first", tally.first), ("worst", tally.worst)] {
        if let Some(miss) = miss {
            let _ = write!(text, "\n  {label}: {} {}", place(name, shape, miss.index), values(miss, rule, scalar));
        }
    }
    for pattern in [kind_of_miss(tally), region(tally, shape).filter(|_| !rule.unordered)].into_iter().flatten() {
        let _ = write!(text, "\n  pattern: {pattern}");
    }
    text
}

fn advice(tally: &Tally, rule: &Rule, scalar: Scalar) -> String {
    if tally.not_finite > 0 {
        return "\n  no tolerance would pass: a NaN or an infinity matches only its like".into();
    }
    let rules: Vec<String> = passing_rules(tally, rule, scalar).iter().map(Rule::to_string).collect();
    if rules.is_empty() { String::new() } else { format!("\n  tightest that would pass: {}", rules.join(" or ")) }
}

fn values(Miss { got, want, .. }: Miss, rule: &Rule, scalar: Scalar) -> String {
    if rule.mode == Mode::Bitwise {
        let show = |bits: u64| {
            let bytes = scalar.bits().to_bytes(&[bits]);
            let digits = 2 * scalar.size();
            format!("{} (0x{:0digits$x})", scalar.show(scalar.to_words(&bytes)[0]), scalar.bits().to_words(&bytes)[0])
        };
        return format!("is {}, expected {}", show(got), show(want));
    }
    let error = (f64::from_bits(got) - f64::from_bits(want)).abs();
    let distance = match scalar.float() {
        None => format!(" (off by {})", integer_error(got, want, scalar.kind())),
        Some(_) if !error.is_finite() || error == 0.0 => String::new(),
        Some(format) => match error / format.ulp(f64::from_bits(want)) {
            ulps @ ..1e6 => format!(" (off by {error:.2e}, {ulps:.2} ulp)"),
            ulps => format!(" (off by {error:.2e}, {ulps:.1e} ulp)"),
        },
    };
    format!("is {}, expected {}{distance}", scalar.show(got), scalar.show(want))
}

fn kind_of_miss(tally: &Tally) -> Option<String> {
    let kinds = [
        (tally.zero_signs, "only the sign of zero differs"),
        (tally.flushed, "only subnormals that were flushed to zero"),
        (
            tally.not_finite_results,
            "every miss is a NaN or an infinity, as from a read of unwritten memory or past an end",
        ),
    ];
    kinds.into_iter().find(|&(count, _)| count == tally.misses).map(|(_, text)| text.to_owned())
}

fn region(tally: &Tally, shape: &[usize]) -> Option<String> {
    let (first, last, count) = (tally.first_index()?, tally.last_index, shape::count(shape));
    let row = *shape.last()?;
    let span = |noun: &str, from: usize, to: usize, of: usize| match to - from + 1 {
        len if 2 * len > of => None,
        1 if from == 0 => Some(format!("only the first {noun}")),
        1 if to + 1 == of => Some(format!("only the last {noun}")),
        1 => Some(format!("only {noun} {from}")),
        len if to + 1 == of => Some(format!("only the last {len} {noun}s")),
        _ => Some(format!("only {noun}s {from} to {to}")),
    };
    if row == count {
        return span("element", first, last, count);
    }
    let (left, right) = tally.columns?;
    match (span("row", first / row, last / row, count / row), span("column", left, right, row)) {
        (Some(rows), Some(columns)) => Some(format!("{rows}, and {columns}")),
        (rows, columns) => rows.or(columns),
    }
}

/// The rule with one setting loosened just enough, for each setting that can do it.
fn passing_rules(tally: &Tally, rule: &Rule, scalar: Scalar) -> Vec<Rule> {
    let (abs, rel) = rule.linear_cover();
    let needed_nmse = round_up(tally.norms.nmse());
    let nmse = if tally.norms.meets(rule) { rule.nmse } else { Some(needed_nmse) };
    let base = Rule { mode: Mode::Bounds, abs, rel, nmse, ..rule.clone() };
    // From 1 on, all zeros would pass.
    if rule.mode == Mode::Bitwise || nmse.is_some_and(|nmse| nmse >= 1.0) {
        return Vec::new();
    } else if tally.misses == 0 {
        return vec![base];
    } else if tally.zero_signs > 0 {
        return Vec::from_iter((tally.zero_signs == tally.misses).then_some(Rule { signed_zero: false, ..base }));
    } else if tally.flushed == tally.misses {
        return vec![Rule { ftz: true, ..base }];
    }
    let [abs, rel, ulp] = tally.needs.map(round_up);
    let Rule { signed_zero, unordered, .. } = *rule;
    let only_nmse = Rule { nmse: Some(needed_nmse), has_only_nmse: true, signed_zero, unordered, ..Rule::default() };
    let candidates = [
        (scalar.is_float() && ulp < 1e6, Rule { ulp, ..base.clone() }),
        (rule.varying.is_empty() && abs.is_finite(), Rule { abs, ..base.clone() }),
        (rule.varying.is_empty() && scalar.is_float() && rel < 1.0, Rule { rel, ..base }),
        (needed_nmse > 0.0 && needed_nmse < 1.0, only_nmse),
    ];
    candidates.into_iter().filter(|(useful, _)| *useful).map(|(_, rule)| rule).collect()
}

/// The least number of three digits that is not below `x`.
fn round_up(x: f64) -> f64 {
    let three_digits = |x: f64| format!("{x:.2e}").parse().unwrap_or(x);
    (0..).map(|step| three_digits(x * (1.0 + 0.0005 * f64::from(step)))).find(|&up| up >= x || x.is_nan()).unwrap_or(x)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compare::Pairs;

    fn tally(rule: &Rule, got: &[f64], want: &[f64], row: usize) -> Tally {
        let (got, want) = (bytemuck::cast_slice(got), bytemuck::cast_slice(want));
        Tally::of(rule, Scalar::F32, 0, row, Pairs { got, want, linear: None, checked: None })
    }

    #[test]
    fn a_message_has_the_count_the_places_the_values_and_the_rule() {
        let rule = Rule { abs: 0.125, ..Rule::default() };
        let tally = tally(&rule, &[1.0, 2.0, 3.25, 4.5], &[1.0, 2.0, 3.0, 4.0], 2);
        let want = "`y`: 2 of 4 values miss the tolerance { abs = 0.125 }
  first: y[1, 0] is 3.25, expected 3.0 (off by 2.50e-1, 1.0e6 ulp)
  worst: y[1, 1] is 4.5, expected 4.0 (off by 5.00e-1, 2.1e6 ulp)
  pattern: only the last row
  tightest that would pass: { abs = 0.5 } or { abs = 0.125, rel = 0.0938 } or { nmse = 1.05e-2 }";
        let (misses, advice) = describe_misses(&tally, &rule, "y", Scalar::F32, &[2, 2], 4);
        assert_eq!(misses + &advice, want);
    }

    #[test]
    fn every_suggested_tolerance_passes() {
        let mut random = fastrand::Rng::with_seed(4);
        let apex = Rule::apex(Scalar::F32).unwrap();
        for rule in [Rule::default(), Rule { abs: 1e-6, rel: 1e-6, ..Rule::default() }, apex] {
            for _ in 0..100 {
                let want: Vec<f64> = (0..50).map(|_| (random.f64() - 0.5) * 10f64.powi(random.i32(-3..3))).collect();
                let got: Vec<f64> = want.iter().map(|x| f64::from((x * (1.0 + random.f64() * 1e-4)) as f32)).collect();
                let suggested = passing_rules(&tally(&rule, &got, &want, 50), &rule, Scalar::F32);
                assert_eq!(suggested.len(), 4);
                assert!(suggested.iter().all(|rule| tally(rule, &got, &want, 50).passes(rule)));
            }
        }
    }
}
