//! A sum of floats with no rounding until the end, so that it is the same in any order.

const DIGIT_BITS: usize = 32;
const DIGIT_MASK: i128 = (1 << DIGIT_BITS) - 1;
/// The power of two of the least float's only bit.
const MIN_EXPONENT: i32 = -1074;

/// A fixed-point number that spans only the magnitudes it has met.
#[derive(Clone, Default)]
pub struct ExactSum {
    /// The place of `digits[0]`, counted in digits from the least float.
    lowest: usize,
    /// Least first. Each has 95 bits of room for carries, which wait until the end.
    digits: Vec<i128>,
}

impl ExactSum {
    /// Adds a finite `x`, `times` times.
    pub fn add(&mut self, x: f64, times: u64) {
        if x == 0.0 {
            return;
        }
        let (exponent, fraction) = ((x.to_bits() >> 52 & 0x7ff) as usize, x.to_bits() & ((1 << 52) - 1));
        let (bit, mantissa) = if exponent == 0 { (0, fraction) } else { (exponent - 1, fraction | 1 << 52) };
        let shifted = i128::from(mantissa) << (bit % DIGIT_BITS);
        let factor = if x < 0.0 { -i128::from(times) } else { times.into() };
        self.add_digits(
            bit / DIGIT_BITS,
            [0, 1, 2].map(|at| (shifted >> (at * DIGIT_BITS) & DIGIT_MASK) * factor).into_iter(),
        );
    }

    fn add_digits(&mut self, place: usize, digits: impl ExactSizeIterator<Item = i128>) {
        if self.digits.is_empty() {
            self.lowest = place;
        } else if place < self.lowest {
            self.digits.splice(..0, std::iter::repeat_n(0, self.lowest - place));
            self.lowest = place;
        }
        let first = place - self.lowest;
        self.digits.resize(self.digits.len().max(first + digits.len()), 0);
        self.digits[first..].iter_mut().zip(digits).for_each(|(sum, digit)| *sum += digit);
    }

    /// Its portable form: the lowest place in one byte, then each digit in 16.
    pub fn write(&self, bytes: &mut Vec<u8>) {
        bytes.push(self.lowest as u8);
        bytes.extend(self.digits.iter().flat_map(|digit| digit.to_le_bytes()));
    }

    /// Adds a sum that was written.
    pub fn merge(&mut self, bytes: &[u8]) {
        if let Some((&place, digits)) = bytes.split_first().filter(|(_, digits)| !digits.is_empty()) {
            self.add_digits(place.into(), digits.as_chunks().0.iter().map(|digit| i128::from_le_bytes(*digit)));
        }
    }

    pub fn bytes(&self) -> usize {
        self.digits.capacity() * size_of::<i128>()
    }

    /// The nearest float, which is infinite if the sum is beyond them all.
    pub fn round(&self) -> f64 {
        let (mut digits, carry) = self.carried(1);
        let sign = if carry < 0 { -1.0 } else { 1.0 };
        if carry < 0 {
            digits = self.carried(-1).0;
        }
        let Some(top) = digits.iter().rposition(|&digit| digit != 0) else { return 0.0 };
        // Four digits hold at least 97 bits. Of the rest, rounding needs only whether any is set.
        let (below, kept) = digits[..=top].split_at(top.saturating_sub(3));
        let leading = kept.iter().rev().fold(0u128, |sum, &digit| sum << DIGIT_BITS | u128::from(digit));
        let rounded = (leading | u128::from(below.iter().any(|&digit| digit != 0))) as f64;
        // The scale itself may be beyond the floats, but its halves are not.
        let exponent = MIN_EXPONENT + ((self.lowest + below.len()) * DIGIT_BITS) as i32;
        let power = |exponent: i32| f64::from_bits(((exponent + 1023) as u64) << 52);
        sign * rounded * power(exponent / 2) * power(exponent - exponent / 2)
    }

    /// The digits of `sign` times the sum with all carries made, and the carry out, which is -1 if
    /// that is negative.
    fn carried(&self, sign: i128) -> (Vec<u32>, i128) {
        let mut carry = 0;
        let digits = self.digits.iter().chain(&[0; 4]).map(|digit| {
            let total = sign * digit + carry;
            carry = total >> DIGIT_BITS;
            total as u32
        });
        (digits.collect(), carry)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn sum(terms: &[f64]) -> ExactSum {
        let mut sum = ExactSum::default();
        terms.iter().for_each(|&x| sum.add(x, 1));
        sum
    }

    #[test]
    fn nothing_is_lost_between_large_terms() {
        assert_eq!(sum(&[1e308, 1e308, 5e-324, -1e308, -1e308]).round(), 5e-324);
        assert_eq!(sum(&[0.1; 10]).round(), 1.0);
        assert_eq!(sum(&[-2f64.powi(53), -1.0, -1e-200]).round(), -2f64.powi(53) - 2.0);
        assert_eq!(sum(&[f64::MAX, f64::MAX]).round(), f64::INFINITY);
    }

    proptest! {
        /// One float addition is correctly rounded, so it is an oracle for two terms.
        #[test]
        fn agrees_with_one_addition_through_a_merge(a: f64, b: f64, noise: f64) {
            let mut written = Vec::new();
            sum(&[noise, b]).write(&mut written);
            let mut total = sum(&[a, -noise]);
            total.merge(&written);
            prop_assert_eq!(total.round(), a + b);
        }
    }
}
