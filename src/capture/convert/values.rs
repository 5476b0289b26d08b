//! The shortest way to write an array's values: a constant, a ramp, a pattern or a list.

use super::{at, list};
use crate::data::{Number, Scalar};
use crate::manifest::schema::Values;
use crate::manifest::value::{Form, Plain};

const LONGEST_PATTERN: usize = 16;
/// Fewer values are as clear in a list as in a formula.
const SHORTEST_FORMULA: usize = 8;
/// Below this, whole numbers are exact both as integers and as reals.
const RAMP_LIMIT: f64 = 1e15;

/// `None` if there is no form but a list of more than `longest_list` values. The bits are always kept.
pub fn inline(bytes: &[u8], scalar: Scalar, longest_list: usize) -> Option<Form<Values>> {
    let size = scalar.size();
    let count = bytes.len() / size;
    let has_period = |period: usize| bytes[period * size..] == bytes[..bytes.len() - period * size];
    let table = |values| Form::Table(Box::new(values));
    if count == 0 {
        return Some(Form::Plain(Plain::Int(0)));
    }
    if has_period(1) {
        return Some(match literals(&bytes[..size], scalar) {
            Some(mut one) => Form::Plain(one.remove(0)),
            None => table(Values { bits: at(bit_patterns(&bytes[..size], scalar).remove(0)), ..Values::default() }),
        });
    }
    if count >= SHORTEST_FORMULA {
        if let Some(formula) = ramp(bytes, scalar) {
            return Some(Form::Plain(Plain::Text(formula)));
        }
        let period = (2..=LONGEST_PATTERN.min(count / 2)).find(|&period| has_period(period));
        if let Some(pattern) = period.and_then(|period| literals(&bytes[..period * size], scalar)) {
            return Some(table(Values { repeat: at(list(pattern)), ..Values::default() }));
        }
    }
    (count <= longest_list).then(|| match literals(bytes, scalar) {
        Some(values) => Form::Plain(list(values)),
        None => table(Values { bits: at(list(bit_patterns(bytes, scalar))), ..Values::default() }),
    })
}

/// `None` if one is a NaN with a sign or a payload, which no literal spells.
pub fn literals(bytes: &[u8], scalar: Scalar) -> Option<Vec<Plain>> {
    let words = scalar.to_words(bytes);
    (words.iter().zip(bytes.chunks(scalar.size())))
        .map(|(&word, bits)| match Number::from_word(word, scalar.kind()) {
            Number::Int(value) => Some(integer(value)),
            Number::Real(value) if value.is_nan() => {
                (scalar.to_bytes(&[f64::NAN.to_bits()]) == bits).then_some(Plain::Float(f64::NAN))
            }
            Number::Real(_) => scalar.show(word).parse().ok().map(Plain::Float),
        })
        .collect()
}

/// TOML's integers are signed, so a larger one is text.
pub fn integer(value: impl Into<i128>) -> Plain {
    let value = value.into();
    if i64::try_from(value).is_ok() { Plain::Int(value) } else { Plain::Text(value.to_string()) }
}

fn bit_patterns(bytes: &[u8], scalar: Scalar) -> Vec<Plain> {
    scalar.bits().to_words(bytes).iter().map(|word| Plain::Text(format!("{word:#x}"))).collect()
}

/// An expression in `i` whose unrounded value is each of the values.
fn ramp(bytes: &[u8], scalar: Scalar) -> Option<String> {
    let blocks = bytes.chunks(1024 * scalar.size()).map(|block| scalar.to_words(block));
    let mut values = blocks.flat_map(|words| words.to_vec()).map(|word| Number::from_word(word, scalar.kind()).real());
    let (start, second) = (values.next()?, values.next()?);
    let step = second - start;
    let follows = |(value, index): (f64, u64)| {
        value.abs() < RAMP_LIMIT && value.to_bits() == (start + step * index as f64 + 0.0).to_bits()
    };
    ([start, second].into_iter().chain(values).zip(0..).all(follows)).then_some(())?;
    let spell = |value: f64| if value.fract() == 0.0 { format!("{value}") } else { format!("{value:?}") };
    let slope = if step.abs() == 1.0 { "i".to_owned() } else { format!("{} * i", spell(step.abs())) };
    Some(match (step < 0.0, start) {
        (true, _) => format!("{} - {slope}", spell(start)),
        (false, 0.0) => slope,
        (false, ..0.0) => format!("{slope} - {}", spell(-start)),
        (false, _) => format!("{slope} + {}", spell(start)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written<T: bytemuck::Pod>(values: &[T], scalar: Scalar) -> String {
        inline(bytemuck::cast_slice(values), scalar, 8)
            .map_or("a file".into(), |form| serde_json::to_string(&form).unwrap())
    }

    #[test]
    fn the_shortest_form_is_chosen() {
        let ramp = |start: f32, step: f32| std::array::from_fn::<_, 20, _>(|index| start + step * index as f32);
        let rows = [
            (written(&[0.1f32; 100], Scalar::F32), "0.1"),
            (written(&ramp(0.0, 1.0), Scalar::F32), r#""i""#),
            (written(&ramp(-2.0, 0.25), Scalar::F32), r#""0.25 * i - 2""#),
            (written(&ramp(0.0, -3.0), Scalar::F32), r#""0 - 3 * i""#),
            (written(&ramp(0.0, 0.1), Scalar::F32), "a file"),
            (written(&[-0.0f32, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0], Scalar::F32), "[-0.0,1.0,2.0,3.0,4.0,5.0,6.0,7.0]"),
            (written(&[1u8, 2, 9, 1, 2, 9, 1, 2, 9, 1], Scalar::U8), r#"{"repeat":[1,2,9]}"#),
            (written(&[u64::MAX, 1], Scalar::U64), r#"["18446744073709551615",1]"#),
            (written(&[0x7fc0_0001u32, 0], Scalar::F32), r#"{"bits":["0x7fc00001","0x0"]}"#),
        ];
        rows.iter().for_each(|(written, expected)| assert_eq!(written, expected));
    }
}
