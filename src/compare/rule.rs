//! When a result passes for an expected value.

use crate::data::column::{self, vectorized};
use crate::data::{Column, FloatFormat, Kind, Number, Scalar};
use std::fmt;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    /// Equal once rounded, or within one of the rule's bounds.
    #[default]
    Bounds,
    Bitwise,
    /// With the type's factor.
    Apex(f64),
}

/// A tolerance. The default is `"exact"`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rule {
    pub mode: Mode,
    pub abs: f64,
    pub rel: f64,
    pub ulp: f64,
    /// A bound on the whole array, which must hold besides any for each element.
    pub nmse: Option<f64>,
    /// The manifest gives `nmse` and no bound for each element, not even 0.
    pub has_only_nmse: bool,
    /// How the bounds that vary by element are written. Their values come with the [`Pairs`].
    pub varying: Vec<String>,
    pub ftz: bool,
    pub signed_zero: bool,
    pub outliers: usize,
    pub unordered: bool,
}

/// Results beside their expected values, as words of [`Rule::compared_as`].
#[derive(Clone, Copy)]
pub struct Pairs<'a> {
    pub got: &'a [u64],
    /// Unrounded.
    pub want: &'a [u64],
    /// `abs + rel * |want|` for each pair, where that varies.
    pub linear: Option<&'a [u64]>,
    /// Zero for a pair that is not checked.
    pub checked: Option<&'a [u64]>,
}

/// Whether a zero stands for an expected subnormal, as `ftz` allows.
#[inline(always)]
pub(super) fn is_flushed(format: FloatFormat, got: f64, want: f64) -> bool {
    (got == 0.0) & (want != 0.0) & (want.abs() < format.least_normal())
}

impl Rule {
    pub fn apex(scalar: Scalar) -> Option<Self> {
        let mode = match scalar {
            Scalar::F16 => Mode::Apex(2.5e-3),
            Scalar::F32 => Mode::Apex(2.5e-7),
            Scalar::F64 => Mode::Apex(2.5e-14),
            _ if scalar.is_float() => return None,
            _ => Mode::Bounds,
        };
        Some(Self { mode, ..Self::default() })
    }

    /// The type whose words this rule compares.
    pub fn compared_as(&self, scalar: Scalar) -> Scalar {
        if self.mode == Mode::Bitwise && scalar.is_float() { scalar.bits() } else { scalar }
    }

    /// Whether it admits values that differ from the expected ones.
    pub fn is_loose(&self) -> bool {
        self.abs + self.rel + self.ulp > 0.0
            || !self.varying.is_empty()
            || self.outliers > 0
            || self.nmse.is_some()
            || matches!(self.mode, Mode::Apex(_))
    }

    /// 1 for each checked pair that misses, or nothing if none does.
    pub fn misses(&self, scalar: Scalar, pairs: Pairs) -> Option<Column> {
        let scalar = self.compared_as(scalar);
        let mut flags = match scalar.float() {
            // Under `nmse` alone, one element can miss only by not being finite or by the sign of its zero.
            Some(format) if self.has_only_nmse => Self { abs: f64::MAX, ..self.clone() }.float_misses(format, pairs)?,
            None if self.has_only_nmse => return None,
            Some(format) => self.float_misses(format, pairs)?,
            None => self.integer_misses(scalar.kind(), pairs)?,
        };
        if let Some(checked) = pairs.checked {
            column::zip(&mut flags, checked, move |miss, checked| if checked != 0 { miss } else { 0 });
        }
        column::any(&flags, |miss| miss != 0).then_some(flags)
    }

    fn integer_misses(&self, kind: Kind, Pairs { got, want, linear, .. }: Pairs) -> Option<Column> {
        if got == want {
            return None;
        }
        let mut flags = Column::copy_of(got);
        if self.abs + self.rel == 0.0 && linear.is_none() {
            column::zip(&mut flags, want, move |got, want| (got != want).into());
            return Some(flags);
        }
        for (nth, (flag, &want)) in flags.iter_mut().zip(want).enumerate() {
            let size = Number::from_word(want, kind).real().abs();
            let allowed = linear.map_or(self.abs + self.rel * size, |linear| f64::from_bits(linear[nth]));
            *flag = (integer_error(*flag, want, kind) > allowed as u64).into();
        }
        Some(flags)
    }

    fn float_misses(&self, format: FloatFormat, Pairs { got, want, linear, .. }: Pairs) -> Option<Column> {
        let Self { abs, rel, ulp, ftz, signed_zero, .. } = *self;
        let real = f64::from_bits;
        let mut flags = Column::new(got.len());
        let either = |a: f64, b: f64| if a > b { a } else { b };
        let beyond_bounds = match (self.mode, linear) {
            (Mode::Apex(factor), _) => mark(&mut flags, got, want, want, move |got, want, _| {
                2.0 * factor * either(1.0, (0.5 * got + 0.5 * want).abs())
            }),
            (_, Some(linear)) => {
                mark(&mut flags, got, want, linear, move |_, want, it| either(it, ulp * format.ulp(want)))
            }
            _ if ulp == 0.0 => mark(&mut flags, got, want, want, move |_, want, _| abs + rel * want.abs()),
            _ => mark(&mut flags, got, want, want, move |_, want, _| {
                either(abs + rel * want.abs(), ulp * format.ulp(want))
            }),
        };
        if !beyond_bounds && !signed_zero {
            return None;
        }
        let slots = &mut *flags;
        vectorized!(for ((flag, &got), &want) in slots.iter_mut().zip(got).zip(want) {
            let (got, want, rounded) = (real(got), real(want), format.round(real(want)));
            let equal = (got == rounded) | (got.is_nan() & rounded.is_nan());
            let flushed = ftz & is_flushed(format, got, want);
            let wrong_zero = signed_zero & (got == 0.0) & (rounded == 0.0) & (got.to_bits() != rounded.to_bits());
            *flag = (((*flag != 0) & !equal | wrong_zero) & !flushed).into();
        });
        Some(flags)
    }
}

/// Flags each pair whose error is not finite and within `allowed(got, want, extra)`, and says whether any is.
#[inline(always)]
fn mark(flags: &mut [u64], got: &[u64], want: &[u64], extra: &[u64], allowed: impl Fn(f64, f64, f64) -> f64) -> bool {
    vectorized!({
        let mut any = 0;
        for (((flag, &got), &want), &extra) in flags.iter_mut().zip(got).zip(want).zip(extra) {
            let (got, want) = (f64::from_bits(got), f64::from_bits(want));
            let error = (got - want).abs();
            let within = (error <= allowed(got, want, f64::from_bits(extra))) & (error < f64::INFINITY);
            *flag = u64::from(!within);
            any |= *flag;
        }
        any != 0
    })
}

pub fn integer_error(got: u64, want: u64, kind: Kind) -> u64 {
    if kind == Kind::Int { (got as i64).abs_diff(want as i64) } else { got.abs_diff(want) }
}

/// As it would be written in a manifest.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bounds = [("ulp", self.ulp), ("abs", self.abs), ("rel", self.rel), ("outliers", self.outliers as f64)];
        let mut keys = self.varying.clone();
        keys.extend(bounds.iter().filter(|(_, bound)| *bound > 0.0).map(|(key, bound)| match bound {
            1e-3..1e9 => format!("{key} = {bound}"),
            _ => format!("{key} = {bound:e}"),
        }));
        keys.extend(self.nmse.map(|bound| format!("nmse = {bound:e}")));
        let flags = [("ftz", self.ftz), ("signed_zero", self.signed_zero), ("unordered", self.unordered)];
        keys.extend(flags.iter().filter(|(_, set)| *set).map(|(key, _)| format!("{key} = true")));
        match self.mode {
            Mode::Bitwise => f.write_str("\"bitwise\""),
            Mode::Apex(_) => f.write_str("\"apex\""),
            Mode::Bounds if keys.is_empty() => f.write_str("\"exact\""),
            Mode::Bounds => write!(f, "{{ {} }}", keys.join(", ")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(rule: &Rule, scalar: Scalar, got: u64, want: u64) -> bool {
        rule.misses(scalar, Pairs { got: &[got], want: &[want], linear: None, checked: None }).is_none()
    }

    #[test]
    fn floats_pass_and_miss_at_the_edges() {
        let exact = Rule::default;
        let (inf, nan, step) = (f64::INFINITY, f64::NAN, 2f64.powi(-23));
        let huge = || Rule { abs: 1e300, rel: 1e300, ulp: 1e300, ..exact() };
        let rows = [
            ("exact rounds the expectation", exact(), f64::from(0.1f32), 0.1, true),
            ("an overflow expects infinity", exact(), inf, 1e39, true),
            ("a tiny bound still admits exact", Rule { ulp: 0.01, ..exact() }, f64::from(0.1f32), 0.1, true),
            ("ulp is from the unrounded value", Rule { ulp: 1.0, ..exact() }, 1.5 + step, 1.5 - step / 4.0, false),
            ("two steps below one", Rule { ulp: 1.0, ..exact() }, 1.0 - step, 1.0, false),
            ("no bound admits NaN", huge(), nan, 1.0, false),
            ("NaN is no wildcard", huge(), 1.0, nan, false),
            ("no bound admits infinity", huge(), inf, 1e38, false),
            ("infinity is no wildcard", huge(), 1e38, inf, false),
            ("ftz spares no normal", Rule { ftz: true, ..exact() }, 0.0, 1.2e-38, false),
            ("ftz goes one way", Rule { ftz: true, ..exact() }, 2f64.powi(-140), 0.0, false),
            ("a flushed zero has any sign", Rule { ftz: true, signed_zero: true, ..exact() }, -0.0, 1e-40, true),
            ("a bound does not excuse a sign", Rule { abs: 1.0, signed_zero: true, ..exact() }, -0.0, 0.0, false),
        ];
        for (name, rule, got, want, verdict) in rows {
            assert_eq!(passes(&rule, Scalar::F32, got.to_bits(), want.to_bits()), verdict, "{name}");
        }
    }

    #[test]
    fn integers_never_pass_through_floats() {
        let rule = Rule { abs: 1.0, ..Rule::default() };
        assert!(passes(&rule, Scalar::U64, u64::MAX, u64::MAX - 1));
        assert!(!passes(&rule, Scalar::U64, u64::MAX, u64::MAX - 2));
        assert!(!passes(&rule, Scalar::U64, u64::MAX, 0));
        assert!(!passes(&rule, Scalar::I64, i64::MAX as u64, i64::MIN as u64));
    }
}
