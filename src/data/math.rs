//! The commonest transcendental functions, over columns.
//!
//! The system's library differs between machines and `libm` does not vectorize. These use only operations
//! that IEEE 754 defines exactly, so every machine gets the same bits. Rare arguments go to `libm`.
//! The random stream uses `log` and `cos`, so their bits must never change.

use super::column::{any, vectorized};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_2_SQRT_PI, FRAC_PI_2, LN_2, LOG2_E};
use std::sync::LazyLock;

/// Adding this rounds to an integer, which is left in the low bits.
const SHIFTER: f64 = 1.5 * (1u64 << 52) as f64;
/// What `LN_2` and `FRAC_PI_2` lack of their true values.
const LN_2_TAIL: f64 = 2.319_046_813_846_299_6e-17;
const FRAC_PI_2_TAILS: [f64; 2] = [6.123_233_995_736_766e-17, -1.497_384_904_859_169_8e-33];

/// Taylor coefficients: `1 / first!`, `sign / (first + step)!`, `1 / (first + 2 step)!` and so on.
const fn inverse_factorials<const N: usize>(first: u64, step: u64, sign: f64) -> [f64; N] {
    let mut terms = [0.0; N];
    let (mut factorial, mut n, mut term) = (1, 1, 0);
    while term < N {
        while n < first + step * term as u64 {
            n += 1;
            factorial *= n;
        }
        terms[term] = if term % 2 == 1 { sign } else { 1.0 } / factorial as f64;
        term += 1;
    }
    terms
}

/// Even and odd terms are summed apart, which halves the chain of dependent operations.
#[inline(always)]
fn polynomial<const N: usize>(x: f64, terms: [f64; N]) -> f64 {
    let square = x * x;
    let (mut even, mut odd) = (terms[N - 2], terms[N - 1]);
    for pair in (0..N / 2 - 1).rev() {
        even = even.mul_add(square, terms[2 * pair]);
        odd = odd.mul_add(square, terms[2 * pair + 1]);
    }
    odd.mul_add(x, even)
}

/// `(s, m)` such that `exp(x) = s * (1 + m)` and `s` is a power of two.
#[inline(always)]
fn exp_parts(x: f64) -> (f64, f64) {
    let shifted = x.mul_add(LOG2_E, SHIFTER);
    let k = shifted - SHIFTER;
    let r = k.mul_add(-LN_2_TAIL, k.mul_add(-LN_2, x));
    let scale = f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52);
    (scale, (r * r).mul_add(polynomial(r, const { inverse_factorials::<12>(2, 1, 1.0) }), r))
}

/// The sine of `x` plus `quarters` quarter turns.
#[inline(always)]
fn sine(x: f64, quarters: u64) -> f64 {
    let shifted = x.mul_add(FRAC_2_PI, SHIFTER);
    let k = shifted - SHIFTER;
    let head = k.mul_add(-FRAC_PI_2, x);
    let product = k * -FRAC_PI_2_TAILS[0];
    let r = head + product;
    // What that product and that sum lost, exactly. Near a multiple of a half turn it is much of the result.
    let dropped = k.mul_add(-FRAC_PI_2_TAILS[0], -product) + ((head - (r - (r - head))) + (product - (r - head)));
    let tail = k.mul_add(-FRAC_PI_2_TAILS[1], dropped);
    let z = r * r;
    let sin = r + (r * z).mul_add(-polynomial(z, const { inverse_factorials::<8>(3, 2, -1.0) }), tail);
    let rough = z.mul_add(-0.5, 1.0);
    let lost = r.mul_add(-tail, z.mul_add(-0.5, 1.0 - rough));
    let cos = rough + (z * z).mul_add(polynomial(z, const { inverse_factorials::<8>(4, 2, -1.0) }), lost);
    let quadrant = shifted.to_bits().wrapping_add(quarters);
    f64::from_bits((if quadrant & 1 == 0 { sin } else { cos }).to_bits() ^ ((quadrant & 2) << 62))
}

/// For a positive, normal and finite `x`.
#[inline(always)]
fn logarithm(x: f64) -> f64 {
    const TERMS: [f64; 10] =
        [2. / 3., 2. / 5., 2. / 7., 2. / 9., 2. / 11., 2. / 13., 2. / 15., 2. / 17., 2. / 19., 2. / 21.];
    let biased = x.to_bits().wrapping_add(1f64.to_bits() - FRAC_1_SQRT_2.to_bits()) >> 52;
    let k = f64::from_bits(SHIFTER.to_bits() + biased) - (SHIFTER + 1023.0);
    let f = f64::from_bits(x.to_bits().wrapping_sub(biased.wrapping_sub(1023) << 52)) - 1.0;
    let s = f / (2.0 + f);
    let half_square = 0.5 * f * f;
    let series = (s * s).mul_add(polynomial(s * s, TERMS), half_square);
    k.mul_add(LN_2, f - (half_square - s.mul_add(series, k * LN_2_TAIL)))
}

const ERF_NODES_PER_UNIT: f64 = 128.0;
/// `erf` and its slope at each node. From 6 on it is 1.
static ERF_NODES: LazyLock<[[f64; 2]; 1024]> = LazyLock::new(|| {
    let at = |x: f64| [libm::erf(x), FRAC_2_SQRT_PI * libm::exp(-x * x)];
    std::array::from_fn(|nth| at(nth as f64 / ERF_NODES_PER_UNIT))
});

/// Taylor's series around the nearest node, whose derivatives are Hermite polynomials times the slope.
#[inline(always)]
fn error_function(x: f64, nodes: &[[f64; 2]; 1024]) -> f64 {
    let size = if x.abs() < 6.0 { x.abs() } else { 6.0 };
    let shifted = size.mul_add(ERF_NODES_PER_UNIT, SHIFTER);
    let node = (shifted - SHIFTER) / ERF_NODES_PER_UNIT;
    let (step, [value, slope]) = (size - node, nodes[shifted.to_bits() as usize % 1024]);
    let mut terms = const { inverse_factorials::<6>(2, 1, 1.0) };
    let (mut before, mut hermite) = (1.0, -2.0 * node);
    for (n, term) in (1..).zip(&mut terms) {
        *term *= hermite;
        (before, hermite) = (hermite, -2.0 * node.mul_add(hermite, f64::from(n) * before));
    }
    slope.mul_add((step * step).mul_add(polynomial(step, terms), step), value).copysign(x)
}

/// Defines a function over words that uses `$fast` where `$usual` holds, and `libm` elsewhere.
macro_rules! over_columns {
    ($name:ident, $($table:ident = $source:expr,)? |$x:ident| $usual:expr, $fast:expr) => {
        pub fn $name(words: &mut [u64]) {
            $(let $table = $source;)?
            let usual = |$x: f64| $usual;
            let all_usual = !any(words, |word| !usual(f64::from_bits(word)));
            vectorized!(if all_usual {
                for word in words {
                    let $x = f64::from_bits(*word);
                    *word = $fast.to_bits();
                }
            } else {
                for word in words {
                    let $x = f64::from_bits(*word);
                    *word = if usual($x) { $fast } else { libm::$name($x) }.to_bits();
                }
            })
        }
    };
}

over_columns!(exp, |x| x.abs() < 700.0, {
    let (scale, m) = exp_parts(x);
    m.mul_add(scale, scale)
});
over_columns!(tanh, |x| !x.is_nan(), {
    let (scale, m) = exp_parts(if x.abs() < 20.0 { 2.0 * x.abs() } else { 40.0 });
    let expm1 = m.mul_add(scale, scale - 1.0);
    (expm1 / (expm1 + 2.0)).copysign(x)
});
over_columns!(erf, nodes = &*ERF_NODES, |x| !x.is_nan(), error_function(x, nodes));
over_columns!(sin, |x| x.abs() < 1e9, if x == 0.0 { x } else { sine(x, 0) });
over_columns!(cos, |x| x.abs() < 1e9, sine(x, 1));
over_columns!(log, |x| (f64::MIN_POSITIVE..f64::INFINITY).contains(&x), logarithm(x));

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_function_agrees_with_libm_to_the_last_bits() {
        type Row = (fn(&mut [u64]), fn(f64) -> f64, u64);
        let rows: [Row; 6] = [
            (exp, libm::exp, 1),
            (sin, libm::sin, 1),
            (cos, libm::cos, 1),
            (log, libm::log, 1),
            (tanh, libm::tanh, 4),
            (erf, libm::erf, 4),
        ];
        let mut random = fastrand::Rng::with_seed(2);
        let mut inputs: Vec<f64> = (0..50_000).map(|_| (random.f64() - 0.5) * 2f64.powi(random.i32(-30..34))).collect();
        inputs.extend((0..2000).map(|k| f64::from(k) * FRAC_PI_2));
        inputs.extend([0.0, -0.0, 1.0, 5e-324, 1e300, f64::INFINITY, f64::NEG_INFINITY, f64::NAN]);
        for (row, (ours, theirs, steps)) in rows.into_iter().enumerate() {
            let mut words: Vec<u64> = inputs.iter().map(|x| x.to_bits()).collect();
            words.chunks_mut(7).for_each(ours);
            for (&x, got) in inputs.iter().zip(words) {
                let both_nan = theirs(x).is_nan() && f64::from_bits(got).is_nan();
                assert!(both_nan || got.abs_diff(theirs(x).to_bits()) <= steps, "row {row} at {x:e}");
            }
        }
    }
}
