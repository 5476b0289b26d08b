//! Values as text: the body of a small snapshot, and the summary of a large one.

use super::Snapshot;
use crate::data::column::BLOCK;
use crate::data::{Number, Scalar};
use rayon::prelude::*;

const VALUES_IN_A_LINE: usize = 8;

/// Text that reads back as these very bytes. A NaN gives its bits unless they are the usual ones.
fn spell(scalar: Scalar, bytes: &[u8]) -> String {
    let word = scalar.to_words(bytes)[0];
    if scalar.is_float() && f64::from_bits(word).is_nan() && scalar.to_bytes(&[f64::NAN.to_bits()]) != bytes {
        return format!("nan({:#x})", scalar.bits().to_words(bytes)[0]);
    }
    scalar.show(word)
}

/// One line for each row, in columns, with an empty line between planes.
pub fn body(Snapshot { scalar, shape, bytes, .. }: &Snapshot) -> String {
    let values: Vec<String> = bytes.chunks(scalar.size()).map(|value| spell(*scalar, value)).collect();
    let width = values.iter().map(String::len).max().unwrap_or(0);
    let (row, plane) = match shape[..] {
        _ if values.is_empty() => return "[]".into(),
        [.., rows, row] => (row, rows * row),
        _ => (VALUES_IN_A_LINE, values.len()),
    };
    let line =
        |row: &[String]| format!("[{}]", row.iter().map(|it| format!("{it:>width$}")).collect::<Vec<_>>().join(", "));
    let plane_text = |plane: &[String]| plane.chunks(row).map(line).collect::<Vec<_>>().join("\n");
    values.chunks(plane).map(plane_text).collect::<Vec<_>>().join("\n\n")
}

pub fn parse_body(body: &str, scalar: Scalar) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    for token in body.split(|c: char| c.is_whitespace() || "[],".contains(c)).filter(|token| !token.is_empty()) {
        let bits = token.strip_prefix("nan(").and_then(|rest| rest.strip_suffix(')'));
        let (text, read_as) = bits.map_or((token, scalar), |bits| (bits, scalar.bits()));
        let word = Number::parse(text).ok_or_else(|| format!("`{token}` is not a number"))?.store(read_as, text)?;
        let end = bytes.len();
        bytes.resize(end + scalar.size(), 0);
        read_as.narrow(&[word], &mut bytes[end..]);
    }
    Ok(bytes)
}

/// The range, the number of NaNs, a few values, and a digest that shows any change in a diff.
pub fn summary(Snapshot { scalar, bytes, .. }: &Snapshot) -> String {
    let number = |word| Number::from_word(word, scalar.kind());
    let is_less = |a, b| match (number(a), number(b)) {
        (Number::Int(a), Number::Int(b)) => a < b,
        (a, b) => a.real() < b.real(),
    };
    let widen = |range: Option<(u64, u64)>, (low, high): (u64, u64)| {
        let (least, greatest) = range.unwrap_or((low, high));
        Some((if is_less(low, least) { low } else { least }, if is_less(greatest, high) { high } else { greatest }))
    };
    let of_block = |block| {
        scalar.to_words(block).iter().fold((None, 0), |(range, nans), &word| match number(word).real().is_nan() {
            true => (range, nans + 1),
            false => (widen(range, (word, word)), nans),
        })
    };
    let (range, nans) = (bytes.par_chunks(BLOCK * scalar.size()).map(of_block))
        .reduce(|| (None, 0usize), |(a, nans), (b, more)| (b.map_or(a, |b| widen(a, b)), nans + more));
    let range = range.map(|(least, greatest)| format!("{} to {}, ", scalar.show(least), scalar.show(greatest)));
    let few = |bytes: &[u8]| bytes.chunks(scalar.size()).map(|it| spell(*scalar, it)).collect::<Vec<_>>().join(", ");
    let ends = (4 * scalar.size()).min(bytes.len());
    let (first, last) = (few(&bytes[..ends]), few(&bytes[bytes.len() - ends..]));
    format!(
        "{}{nans} NaN; {first} … {last}; xxh3 {:016x}",
        range.unwrap_or_default(),
        xxhash_rust::xxh3::xxh3_64(bytes)
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::Bytes;

    #[test]
    fn any_bits_read_back_exactly() {
        let mut random = fastrand::Rng::with_seed(5);
        for scalar in Scalar::all() {
            let mut bytes = scalar.special_values();
            bytes.resize_with(960 * scalar.size(), || random.u8(..));
            let snapshot =
                Snapshot { scalar, shape: vec![4, 20, 12], bytes: Bytes::new(bytes.clone()), selected: None };
            assert_eq!(parse_body(&body(&snapshot), scalar), Ok(bytes), "{scalar}");
        }
    }
}
