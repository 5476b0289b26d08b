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
/// What these constants lack of their true values.
const LOG2_E_TAIL: f64 = 2.035_527_374_093_103_3e-17;
const TWO_THIRDS_TAIL: f64 = 3.700_743_415_417_188e-17;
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

const EXP_SERIES: [f64; 12] = inverse_factorials(2, 1, 1.0);

/// `(k, 2^k)` for the power of two that is nearest to `exp(x)`.
#[inline(always)]
fn nearest_power_of_two(x: f64) -> (f64, f64) {
    let shifted = x.mul_add(LOG2_E, SHIFTER);
    (shifted - SHIFTER, f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52))
}

/// `(s, m)` such that `exp(x) = s * (1 + m)` and `s` is a power of two.
#[inline(always)]
fn exp_parts(x: f64) -> (f64, f64) {
    let (k, scale) = nearest_power_of_two(x);
    let r = k.mul_add(-LN_2_TAIL, k.mul_add(-LN_2, x));
    (scale, (r * r).mul_add(polynomial(r, EXP_SERIES), r))
}

#[inline(always)]
fn exp_minus_one(x: f64) -> f64 {
    let (scale, m) = exp_parts(x);
    m.mul_add(scale, scale - 1.0)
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

/// `(k, f)` such that a positive, normal and finite `x` is `2^k * (1 + f)`, with `1 + f` between √½ and √2.
#[inline(always)]
fn log_parts(x: f64) -> (f64, f64) {
    let biased = x.to_bits().wrapping_add(1f64.to_bits() - FRAC_1_SQRT_2.to_bits()) >> 52;
    let k = f64::from_bits(SHIFTER.to_bits() + biased) - (SHIFTER + 1023.0);
    (k, f64::from_bits(x.to_bits().wrapping_sub(biased.wrapping_sub(1023) << 52)) - 1.0)
}

/// `2 / first`, `2 / (first + 2)` and so on: the series of `log((1 + s) / (1 - s))`.
const fn log_series<const N: usize>(first: usize) -> [f64; N] {
    let (mut terms, mut term) = ([0.0; N], 0);
    while term < N {
        terms[term] = 2.0 / (first + 2 * term) as f64;
        term += 1;
    }
    terms
}

#[inline(always)]
fn logarithm(x: f64) -> f64 {
    let (k, f) = log_parts(x);
    let s = f / (2.0 + f);
    let half_square = 0.5 * f * f;
    let series = (s * s).mul_add(polynomial(s * s, const { log_series::<10>(3) }), half_square);
    k.mul_add(LN_2, f - (half_square - s.mul_add(series, k * LN_2_TAIL)))
}

/// A number, and what rounding took from it.
type Wide = (f64, f64);

#[inline(always)]
fn exact_sum(larger: f64, smaller: f64) -> Wide {
    let sum = larger + smaller;
    (sum, smaller - (sum - larger))
}

#[inline(always)]
fn wide_product((a, a_tail): Wide, (b, b_tail): Wide) -> Wide {
    (a * b, a_tail.mul_add(b, a.mul_add(b_tail, a.mul_add(b, -(a * b)))))
}

/// To some 64 bits, since a power magnifies the error of its logarithm up to 700 times.
#[inline(always)]
fn wide_log(x: f64) -> Wide {
    let (k, f) = log_parts(x);
    let (divisor, divisor_tail) = exact_sum(2.0, f);
    let inverse = 1.0 / divisor;
    let rough = f * inverse;
    let s = (rough, rough.mul_add(-divisor_tail, rough.mul_add(-divisor, f)) * inverse);
    let square = wide_product(s, s);
    let cube = wide_product(square, s);
    let second = wide_product(cube, (2.0 / 3.0, TWO_THIRDS_TAIL));
    let rest = cube.0 * square.0 * polynomial(square.0, const { log_series::<12>(5) });
    let whole = wide_product((k, 0.0), (LN_2, LN_2_TAIL));
    let (sum, first_loss) = exact_sum(whole.0, 2.0 * s.0);
    let (sum, second_loss) = exact_sum(sum, second.0);
    exact_sum(sum, (first_loss + second_loss) + (whole.1 + s.1.mul_add(2.0, second.1)) + rest)
}

/// Rounds only once by much, so a power that `f64` can hold comes out exact.
#[inline(always)]
fn wide_exp((x, tail): Wide) -> f64 {
    let (k, scale) = nearest_power_of_two(x);
    let (r, r_tail) = exact_sum(k.mul_add(-LN_2, x), k.mul_add(-LN_2_TAIL, tail));
    let (linear, loss) = exact_sum(1.0, r);
    scale * (linear + (r * r).mul_add(polynomial(r, EXP_SERIES), r_tail.mul_add(linear, loss)))
}

/// NaN where the arguments are rare, or the result is near the end of the range.
#[inline(always)]
fn power(x: f64, y: f64) -> f64 {
    let exponent = wide_product(wide_log(x.abs()), (y, 0.0));
    let shifted = y + SHIFTER;
    let is_whole = (shifted - SHIFTER == y) & (y.abs() < 1e15);
    let is_usual = x.is_normal() & ((x > 0.0) | is_whole) & (exponent.0.abs() < 700.0);
    // A negative base keeps its sign under an odd exponent.
    let signed = f64::from_bits(wide_exp(exponent).to_bits() | (x.to_bits() & shifted.to_bits() << 63));
    if is_usual { signed } else { f64::NAN }
}

pub fn pow(bases: &[u64], exponents: &[u64], powers: &mut [u64]) {
    let pairs = || bases.iter().zip(exponents).map(|(&x, &y)| (f64::from_bits(x), f64::from_bits(y)));
    let (usual, out) = (pairs(), &mut *powers);
    vectorized!(for (word, (x, y)) in out.iter_mut().zip(usual) {
        *word = power(x, y).to_bits();
    });
    for (word, (x, y)) in powers.iter_mut().zip(pairs()).filter(|(word, _)| f64::from_bits(**word).is_nan()) {
        *word = libm::pow(x, y).to_bits();
    }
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
    let expm1 = exp_minus_one(if x.abs() < 20.0 { 2.0 * x.abs() } else { 40.0 });
    (expm1 / (expm1 + 2.0)).copysign(x)
});
over_columns!(erf, nodes = &*ERF_NODES, |x| !x.is_nan(), error_function(x, nodes));
over_columns!(sin, |x| x.abs() < 1e9, if x == 0.0 { x } else { sine(x, 0) });
over_columns!(cos, |x| x.abs() < 1e9, sine(x, 1));
over_columns!(log, |x| (f64::MIN_POSITIVE..f64::INFINITY).contains(&x), logarithm(x));
over_columns!(exp2, |x| x.abs() < 1000.0, wide_exp(wide_product((x, 0.0), (LN_2, LN_2_TAIL))));
over_columns!(expm1, |x| x.abs() < 700.0, exp_minus_one(x).copysign(x));
over_columns!(log2, |x| (f64::MIN_POSITIVE..f64::INFINITY).contains(&x), {
    let (rough, tail) = wide_product(wide_log(x), (LOG2_E, LOG2_E_TAIL));
    rough + tail
});
over_columns!(log1p, |x| x > -1.0 && x < 1e15, {
    let (sum, loss) = exact_sum(1.0, x);
    (logarithm(sum) + loss / sum).copysign(x)
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_function_agrees_with_libm_to_the_last_bits() {
        type Row = (fn(&mut [u64]), fn(f64) -> f64, u64);
        let rows: [Row; 10] = [
            (exp, libm::exp, 1),
            (sin, libm::sin, 1),
            (cos, libm::cos, 1),
            (log, libm::log, 1),
            (exp2, libm::exp2, 1),
            (log2, libm::log2, 1),
            (expm1, libm::expm1, 4),
            (log1p, libm::log1p, 4),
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

    fn over_one(function: fn(&mut [u64]), x: f64) -> f64 {
        let mut word = [x.to_bits()];
        function(&mut word);
        f64::from_bits(word[0])
    }

    fn pow_of(x: f64, y: f64) -> f64 {
        let mut word = [0];
        pow(&[x.to_bits()], &[y.to_bits()], &mut word);
        f64::from_bits(word[0])
    }

    #[test]
    fn a_power_is_within_a_step_of_libm() {
        let mut random = fastrand::Rng::with_seed(3);
        let rare =
            [0.0, 1.0, 0.5, 2.0, 3.0, 5e-324, 1e15 + 1.0, 1e300, f64::INFINITY, f64::NAN].map(|x| [x, -x]).concat();
        let mut pairs: Vec<_> = rare.iter().flat_map(|&x| rare.iter().map(move |&y| (x, y))).collect();
        for _ in 0..50_000 {
            let x = (1.0 + (random.f64() - 0.5) * 2f64.powi(random.i32(-40..2))) * 2f64.powi(random.i32(-1..2) * 90);
            let y = (random.f64() - 0.5) * 1500.0 / x.ln() * 2f64.powi(random.i32(-10..1));
            pairs.extend([(x, y), (-x, y.round())]);
        }
        // From 2^31 on it is `libm` that is off, here by 150 steps. The true value is from Python's `decimal`.
        assert_eq!(pow_of(0.9999999058017129, 3772898000.182377), 4.482333618119901e-155);
        for (x, y) in pairs.into_iter().filter(|(_, y)| !(2e9..1e15).contains(&y.abs())) {
            let (got, want) = (pow_of(x, y), libm::pow(x, y));
            assert!(
                got.is_nan() && want.is_nan() || got.to_bits().abs_diff(want.to_bits()) <= 1,
                "{x:e} to {y:e}: {got:e} {want:e}"
            );
        }
    }

    #[test]
    fn results_that_a_double_can_hold_are_exact() {
        for (base, exponent) in (-300i64..300).flat_map(|base| (0..54).map(move |exponent| (base, exponent))) {
            if let Some(want) = base.checked_pow(exponent).filter(|want| want.unsigned_abs() <= 1 << 53) {
                assert_eq!(pow_of(base as f64, exponent.into()), want as f64, "{base} to {exponent}");
                assert_eq!(pow_of((base * base) as f64, f64::from(exponent) / 2.0), want.abs() as f64);
            }
        }
        for exponent in -1074..1024 {
            let (k, want) = (f64::from(exponent), libm::scalbn(1.0, exponent));
            assert_eq!([pow_of(2.0, k), over_one(exp2, k), over_one(log2, want)], [want, want, k]);
        }
    }
}
