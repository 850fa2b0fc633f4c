//! An exact sum of floats, which is rounded only once, at the end. The result is the same in any order of addition.
//!
//! Every finite float is an integer multiple of 2^-1074, the smallest positive float. The sum is kept as such an
//! integer, in base 2^32. The 53-bit mantissa of a float covers at most three adjacent digits, so adding a float takes
//! three integer additions. Only the range of digits that has been touched is stored.

const DIGIT_BITS: usize = 32;
const DIGIT_MASK: i128 = (1 << DIGIT_BITS) - 1;

// The layout of an `f64`.
const FRACTION_BITS: u32 = 52;
const FRACTION_MASK: u64 = (1 << FRACTION_BITS) - 1;
const EXPONENT_MASK: u64 = 0x7ff;
const EXPONENT_BIAS: i32 = 1023;
/// The smallest positive float is 2 to this power.
const MIN_EXPONENT: i32 = -1074;

/// A sum as a fixed-point number, in units of 2^-1074.
#[derive(Clone, Default)]
pub struct ExactSum {
    /// The position of `digits[0]` in the whole number. All the digits below it are zero.
    first_position: usize,
    /// The digits, least significant first. A digit is signed and has 95 spare bits, so carries do not need to be
    /// propagated until the sum is rounded.
    digits: Vec<i128>,
}

impl ExactSum {
    /// Adds `value`, which must be finite, `weight` times.
    pub fn add(&mut self, value: f64, weight: u64) {
        if value == 0.0 {
            return;
        }
        let biased_exponent = (value.to_bits() >> FRACTION_BITS & EXPONENT_MASK) as usize;
        let fraction = value.to_bits() & FRACTION_MASK;
        // The magnitude is `mantissa << shift` units. A subnormal float has no implicit leading 1.
        let is_subnormal = biased_exponent == 0;
        let mantissa = if is_subnormal { fraction } else { fraction | 1 << FRACTION_BITS };
        let shift = biased_exponent.saturating_sub(1);

        let aligned_mantissa = i128::from(mantissa) << (shift % DIGIT_BITS);
        let signed_weight = if value < 0.0 { -i128::from(weight) } else { weight.into() };
        let digits = [0, 1, 2].map(|index| (aligned_mantissa >> (index * DIGIT_BITS) & DIGIT_MASK) * signed_weight);
        self.add_digits(shift / DIGIT_BITS, digits.into_iter());
    }

    /// Adds a number whose first digit is at `position`, extending the stored range of digits as needed.
    fn add_digits(&mut self, position: usize, digits: impl ExactSizeIterator<Item = i128>) {
        if self.digits.is_empty() {
            self.first_position = position;
        } else if position < self.first_position {
            self.digits.splice(..0, std::iter::repeat_n(0, self.first_position - position));
            self.first_position = position;
        }
        let offset = position - self.first_position;
        self.digits.resize(self.digits.len().max(offset + digits.len()), 0);
        for (sum, digit) in self.digits[offset..].iter_mut().zip(digits) {
            *sum += digit;
        }
    }

    /// Appends the position of the first digit to `out` as one byte, and then each digit as 16 little-endian bytes.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.push(self.first_position as u8);
        out.extend(self.digits.iter().flat_map(|digit| digit.to_le_bytes()));
    }

    /// Adds an encoded sum.
    pub fn merge_encoded(&mut self, encoded: &[u8]) {
        if let Some((&position, digit_bytes)) = encoded.split_first()
            && !digit_bytes.is_empty()
        {
            let (digits, _) = digit_bytes.as_chunks();
            self.add_digits(position.into(), digits.iter().map(|digit| i128::from_le_bytes(*digit)));
        }
    }

    pub fn allocated_bytes(&self) -> usize {
        self.digits.capacity() * size_of::<i128>()
    }

    /// Returns the float that is nearest to the sum. The result is infinite if the sum is too large for a float.
    pub fn to_f64(&self) -> f64 {
        /// If the top digit is not zero, four digits have at least 97 significant bits. A float holds only 53.
        const SIGNIFICANT_DIGITS: usize = 4;

        let (sign, magnitude) = match self.propagate_carries(1) {
            Some(digits) => (1.0, digits),
            None => (-1.0, self.propagate_carries(-1).unwrap_or_default()),
        };
        let Some(top) = magnitude.iter().rposition(|&digit| digit != 0) else { return 0.0 };
        let (low_digits, high_digits) = magnitude[..=top].split_at(top.saturating_sub(SIGNIFICANT_DIGITS - 1));
        let high_bits = high_digits.iter().rev().fold(0u128, |bits, &digit| bits << DIGIT_BITS | u128::from(digit));
        // The low digits matter only for breaking a tie, so one "sticky" bit that records whether any is set suffices.
        let sticky_bit = u128::from(low_digits.iter().any(|&digit| digit != 0));
        let rounded = (high_bits | sticky_bit) as f64;

        // The scale 2^exponent may be outside the range of normal floats, so it is applied in two halves.
        let exponent = MIN_EXPONENT + ((self.first_position + low_digits.len()) * DIGIT_BITS) as i32;
        sign * rounded * power_of_two(exponent / 2) * power_of_two(exponent - exponent / 2)
    }

    /// Multiplies the sum by `sign`, which is 1 or -1, and returns the product as 32-bit digits with all carries
    /// propagated. Returns `None` if the product is negative.
    fn propagate_carries(&self, sign: i128) -> Option<Vec<u32>> {
        // Four more digits are enough to absorb the 128-bit carry out of the last stored digit.
        const CARRY_DIGITS: [i128; 4] = [0; 4];

        let mut digits = Vec::with_capacity(self.digits.len() + CARRY_DIGITS.len());
        let mut carry = 0;
        for digit in self.digits.iter().chain(&CARRY_DIGITS) {
            let total = sign * digit + carry;
            digits.push(total as u32);
            carry = total >> DIGIT_BITS;
        }
        (carry >= 0).then_some(digits)
    }
}

/// Returns 2^`exponent`, which must be in the range of normal floats.
fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + EXPONENT_BIAS) as u64) << FRACTION_BITS)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn sum_of(terms: &[f64]) -> ExactSum {
        let mut sum = ExactSum::default();
        for &term in terms {
            sum.add(term, 1);
        }
        sum
    }

    #[test]
    fn small_terms_are_not_lost_beside_large_terms() {
        assert_eq!(sum_of(&[1e308, 1e308, 5e-324, -1e308, -1e308]).to_f64(), 5e-324);
        assert_eq!(sum_of(&[0.1; 10]).to_f64(), 1.0);
        assert_eq!(sum_of(&[-2f64.powi(53), -1.0, -1e-200]).to_f64(), -2f64.powi(53) - 2.0);
        assert_eq!(sum_of(&[f64::MAX, f64::MAX]).to_f64(), f64::INFINITY);
    }

    proptest! {
        /// A single float addition is correctly rounded, so it is an oracle for a sum in which all other terms cancel.
        #[test]
        fn merged_sum_equals_a_single_float_addition(a: f64, b: f64, noise: f64) {
            let mut encoded = Vec::new();
            sum_of(&[noise, b]).encode(&mut encoded);
            let mut total = sum_of(&[a, -noise]);
            total.merge_encoded(&encoded);
            prop_assert_eq!(total.to_f64(), a + b);
        }
    }
}
