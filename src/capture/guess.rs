//! The type behind a CUDA pointer that has no declared one, as inside a struct. The kernel's name offers types, and
//! the data must look like the one that is taken.

use crate::data::Scalar;
use crate::execute::probe::reals;
use crate::source::symbol::Name;
use regex_lite::Regex;
use std::sync::LazyLock;

/// So many bytes tell enough.
const SAMPLE: usize = 16 << 10;
/// With no name to go by, fewer values that are not zero could look like floats by chance.
const FEWEST_UNNAMED: usize = 64;

/// The narrowest first, since a pair of halves looks like a float too.
const FLOATS: [Scalar; 4] = [Scalar::Bf16, Scalar::F16, Scalar::F32, Scalar::F64];

/// The types that a kernel's name mentions for one parameter, or else anywhere.
pub fn offered(entry: &str, parameter: usize) -> Vec<Scalar> {
    let name = Name::of_symbol(entry);
    let own = name.parameters.as_ref().and_then(|types| types.get(parameter)).map(|text| mentioned(text));
    own.filter(|types| !types.is_empty()).unwrap_or_else(|| mentioned(&name.to_string()))
}

fn mentioned(text: &str) -> Vec<Scalar> {
    static SPELLINGS: LazyLock<[(Scalar, Regex); 6]> = LazyLock::new(|| {
        let spellings = [
            (Scalar::Bf16, r"(?i)bf16|bfloat16"),
            (Scalar::F16, r"(?i)(^|[^b])fp?16|\b(__)?half|_hgemm"),
            (Scalar::F32, r"\bfloat\b|fp?32|sgemm"),
            (Scalar::F64, r"\bdouble\b|fp?64|dgemm"),
            (Scalar::I64, r"\blong\b"),
            (Scalar::U8, r"\bbool\b"),
        ];
        spellings.map(|(scalar, pattern)| (scalar, Regex::new(pattern).expect("a valid pattern")))
    });
    // A number among a template's arguments is spelt with its type, which says nothing of any data.
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\([\w: ]+\)-?\d+").expect("a valid pattern"));
    let text = NUMBER.replace_all(text, "");
    SPELLINGS.iter().filter(|(_, pattern)| pattern.is_match(&text)).map(|(scalar, _)| *scalar).collect()
}

/// The type of `bytes`, which start with a value.
pub fn scalar(offered: &[Scalar], bytes: &[u8]) -> Option<Scalar> {
    let first = bytes.iter().position(|&byte| byte != 0).map(|at| at - at % 8);
    let Some(sample) = first.map(|first| &bytes[first..bytes.len().min(first + SAMPLE)]) else {
        // Zeros fit any type, so take the likeliest.
        let fitting = offered.iter().filter(|scalar| bytes.len().is_multiple_of(scalar.size()));
        return fitting.copied().min_by_key(|scalar| (*scalar != Scalar::F32, !scalar.is_float()));
    };
    let fits = |scalar: &Scalar| bytes.len().is_multiple_of(scalar.size()) && looks_like(*scalar, sample);
    let is_ample = sample.chunks(4).filter(|word| word.iter().any(|&byte| byte != 0)).count() >= FEWEST_UNNAMED;
    let floats = FLOATS.into_iter().filter(|float| is_ample || offered.contains(float));
    let mut candidates: Vec<Scalar> = floats.chain(offered.iter().copied().filter(|it| !it.is_float())).collect();
    // A named type goes first, but for halves: those may hide in any wider float.
    candidates.sort_by_key(|scalar| (scalar.size() != 2 && !offered.contains(scalar), !offered.contains(scalar)));
    candidates.into_iter().find(fits)
}

fn looks_like(scalar: Scalar, sample: &[u8]) -> bool {
    match scalar {
        Scalar::U8 => return sample.iter().all(|&byte| byte <= 1),
        Scalar::I64 => return sample.as_chunks().0.iter().all(|&word| i32::try_from(i64::from_le_bytes(word)).is_ok()),
        _ => {}
    }
    let values = reals(sample, scalar);
    // Small integers are subnormal as floats, and other bits spread over all exponents.
    let usual = if scalar == Scalar::F16 { 1e-4..3e4 } else { 1e-24..1e12 };
    let sizes = || values.iter().map(|value| value.abs()).filter(|size| *size != 0.0 && !size.is_infinite());
    let unusual = sizes().filter(|size| !usual.contains(size)).count();
    if 20 * unusual > sizes().count() {
        return false;
    }
    // The low half of a wider value is noise or zero, unlike its high half. Neighbours in an array are alike.
    let [even, odd] = [0, 1].map(|lane| {
        let sizes = values.iter().skip(lane).step_by(2).filter(|value| value.is_normal());
        let exponents: Vec<f64> = sizes.map(|value| value.abs().log2()).collect();
        let mean = exponents.iter().sum::<f64>() / exponents.len() as f64;
        (exponents.len(), (exponents.iter().map(|it| (it - mean).powi(2)).sum::<f64>() / exponents.len() as f64).sqrt())
    });
    let is_alike = even.0 * 2 >= odd.0 && even.1 <= 1.5 * odd.1 + 1.0;
    is_alike || scalar.size() > 2 && even.0 > 0 || values.len() == 1
}

#[cfg(test)]
mod tests {
    use super::*;
    use Scalar::*;

    fn stored(scalar: Scalar, value: impl Fn(f64) -> f64) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(1);
        scalar.to_bytes(&Vec::from_iter((0..512).map(|_| value(random.f64()).to_bits())))
    }

    #[test]
    fn floats_are_told_apart_with_or_without_a_name() {
        for float in FLOATS {
            for value in [|x| 4.0 * x - 2.0, |x| x / 20.0, |x| 100.0 + 50.0 * x] {
                let bytes = stored(float, value);
                assert_eq!(scalar(&[float], &bytes), Some(float));
                assert_eq!(scalar(&[F32, float], &bytes), Some(float));
                assert_eq!(scalar(&[], &bytes).map(Scalar::size), Some(float.size()), "{float}");
            }
        }
        assert_eq!(scalar(&[Bf16, F32], &stored(F32, |_| 1.0)), Some(F32));
    }

    #[test]
    fn integers_are_never_taken_for_floats() {
        let mut random = fastrand::Rng::with_seed(1);
        let indices: Vec<u8> = (0..500i64).flat_map(i64::to_le_bytes).collect();
        let mask: Vec<u8> = (0..4096).map(|_| random.u8(0..2)).collect();
        let noise: Vec<u8> = (0..4096).map(|_| random.u8(..)).collect();
        let all = [Bf16, F16, F32, F64, I64, U8];
        assert_eq!([&indices, &mask, &noise].map(|bytes| scalar(&all, bytes)), [Some(I64), Some(U8), None]);
        assert_eq!([&indices, &mask, &noise].map(|bytes| scalar(&[F32], bytes)), [None; 3]);
        assert_eq!(scalar(&[], &2.5f32.to_le_bytes()), None, "one value is too few");
    }

    #[test]
    fn a_parameters_own_types_come_before_the_kernels() {
        let entry = "_Z1kIfEv4InfoIbE6Params";
        assert_eq!((offered(entry, 0), offered(entry, 1)), (vec![U8], vec![F32, U8]));
        assert_eq!(offered("_Z1kIfEvSt5arrayIPcLm3EE", 0), [F32]);
        assert_eq!(offered("sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn", 0), [Bf16, F32]);
    }
}
