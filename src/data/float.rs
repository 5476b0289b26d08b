//! Rounding and spacing in each floating-point type, computed in `f64` without branches.

const EXPONENT_MASK: u64 = 0x7ff << 52;

/// The fields and range of a floating-point type.
#[derive(Clone, Copy, Debug)]
pub struct FloatFormat {
    pub exponent_bits: u32,
    pub fraction_bits: u32,
    pub greatest: f64,
    pub has_infinity: bool,
}

#[inline(always)]
const fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

impl FloatFormat {
    /// It spends its last exponent on finite values, and overflows to NaN.
    pub const E4M3: Self = Self { exponent_bits: 4, fraction_bits: 3, greatest: 448.0, has_infinity: false };

    #[inline(always)]
    pub const fn ieee(exponent_bits: u32, fraction_bits: u32) -> Self {
        let greatest = (2.0 - power_of_two(-(fraction_bits as i32))) * power_of_two((1 << (exponent_bits - 1)) - 1);
        Self { exponent_bits, fraction_bits, greatest, has_infinity: true }
    }

    #[inline(always)]
    pub fn bias(self) -> i32 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    #[inline(always)]
    pub fn least_normal(self) -> f64 {
        power_of_two(1 - self.bias())
    }

    #[inline(always)]
    pub fn least_subnormal(self) -> f64 {
        self.least_normal() * power_of_two(-(self.fraction_bits as i32))
    }

    /// The power of two at or below the magnitude with these bits, held within the normal range.
    #[inline(always)]
    fn binade(self, bits: u64) -> f64 {
        let top = f64::from_bits(self.greatest.to_bits() & EXPONENT_MASK);
        let binade = f64::from_bits(bits & EXPONENT_MASK);
        let binade = if binade > top { top } else { binade };
        if binade < self.least_normal() { self.least_normal() } else { binade }
    }

    /// Rounds once, to nearest even. `half` goes through `f32`, which is wrong near ties.
    #[inline(always)]
    pub fn round(self, x: f64) -> f64 {
        if self.fraction_bits == 52 {
            return x;
        }
        // Adding a number whose last bit is worth one step of this type leaves the rounding to the processor.
        let shifter = self.binade(x.to_bits()) * power_of_two(52 - self.fraction_bits as i32);
        let rounded = (x.abs() + shifter) - shifter;
        let overflow = if self.has_infinity { f64::INFINITY } else { f64::NAN };
        (if rounded > self.greatest { overflow } else { rounded }).copysign(x)
    }

    /// One unit in the last place as OpenCL defines it: at a power of two, the smaller of the two gaps.
    #[inline(always)]
    pub fn ulp(self, x: f64) -> f64 {
        let magnitude = x.abs().to_bits();
        self.binade(magnitude - u64::from(magnitude != 0)) * power_of_two(-(self.fraction_bits as i32))
    }

    /// The least value of this type that is not below `x`.
    pub fn at_or_above(self, x: f64) -> f64 {
        let step = self.binade(x.to_bits()) * power_of_two(-(self.fraction_bits as i32));
        if self.fraction_bits == 52 { x } else { (x / step).ceil() * step }
    }

    /// The byte of an 8-bit float that has been rounded already.
    #[inline(always)]
    pub fn encode_byte(self, x: f64) -> u8 {
        let normal = (x.abs().to_bits() >> (52 - self.fraction_bits))
            .wrapping_sub(((1023 - self.bias()) as u64) << self.fraction_bits);
        let subnormal = (x.abs() + self.least_subnormal() * power_of_two(52)).to_bits();
        let finite = if x.abs() < self.least_normal() { subnormal } else { normal };
        let beyond = if x.is_nan() { 0x7f } else { 0x7c };
        let magnitude = if x.is_finite() { finite } else { beyond };
        (magnitude | (x.to_bits() >> 63 << 7)) as u8
    }

    /// The value of an 8-bit float.
    pub fn decode_byte(self, byte: u8) -> f64 {
        let exponent = i32::from((byte & 0x7f) >> self.fraction_bits);
        let fraction = f64::from(byte & ((1 << self.fraction_bits) - 1)) * power_of_two(-(self.fraction_bits as i32));
        let magnitude = match exponent {
            0 => fraction * self.least_normal(),
            _ => (1.0 + fraction) * power_of_two(exponent - self.bias()),
        };
        let beyond = if self.has_infinity && fraction == 0.0 { f64::INFINITY } else { f64::NAN };
        (if magnitude > self.greatest { beyond } else { magnitude }).copysign(if byte < 0x80 { 1.0 } else { -1.0 })
    }
}

#[cfg(test)]
mod tests {
    use crate::data::Scalar;

    #[test]
    fn rounding_agrees_with_the_processor_for_f32() {
        let mut random = fastrand::Rng::with_seed(1);
        let format = Scalar::F32.float().unwrap();
        for _ in 0..100_000 {
            let near_tie = random.u64(..) & !0x0fff_fffe;
            let x = f64::from_bits(near_tie & !(0x7ff << 52) | random.u64(860..1160) << 52);
            assert_eq!(format.round(x).to_bits(), f64::from(x as f32).to_bits(), "{x:e}");
        }
    }

    #[test]
    fn a_value_just_above_an_f16_tie_rounds_up() {
        let format = Scalar::F16.float().unwrap();
        let tie = 1.0 + 2f64.powi(-11);
        assert_eq!(format.round(tie), 1.0);
        assert_eq!(format.round(tie + 1e-12), 1.0 + 2f64.powi(-10));
        assert_eq!((format.round(65519.9), format.round(65520.0)), (65504.0, f64::INFINITY));
    }

    #[test]
    fn every_8_bit_float_survives_a_round_trip() {
        for (scalar, greatest, nans) in [(Scalar::F8e4m3, 448.0, 2), (Scalar::F8e5m2, 57344.0, 6)] {
            let format = scalar.float().unwrap();
            let values: Vec<f64> = (0..=255).map(|byte| format.decode_byte(byte)).collect();
            assert_eq!(values.iter().copied().filter(|x| x.is_finite()).fold(0.0, f64::max), greatest);
            assert_eq!(values.iter().filter(|x| x.is_nan()).count(), nans);
            for (byte, &x) in values.iter().enumerate().filter(|(_, x)| !x.is_nan()) {
                assert_eq!(usize::from(format.encode_byte(format.round(x))), byte);
            }
        }
    }

    #[test]
    fn the_ulp_of_a_power_of_two_is_the_gap_below_it() {
        let format = Scalar::F32.float().unwrap();
        assert_eq!((format.ulp(1.0), format.ulp(1.5)), (2f64.powi(-24), 2f64.powi(-23)));
        assert_eq!(format.ulp(0.0), 2f64.powi(-149));
    }
}
