//! The sums of the powers of some numbers, with no rounding.
//!
//! Variance and its kin follow from them by exact arithmetic, so they are the same in any order
//! and lose nothing when the spread is tiny beside the mean.

use num_bigint::BigInt;
use num_traits::{Float, ToPrimitive, Zero};

use crate::types::ScalarRef;

/// The sums of powers 0 to 4, of numbers that are taken as multiples of 2^exponent.
#[derive(Clone, Default)]
struct Exact {
    exponent: i64,
    sums: [BigInt; 5],
}

pub struct Moments {
    /// The highest power that is wanted: 2, 3 or 4.
    order: usize,
    /// Integers near the first are summed as their distances from it, which fit in 128 bits.
    pivot: i64,
    near: [i128; 5],
    rest: Option<Box<Exact>>,
}

impl Exact {
    fn add(&mut self, mut other: Exact) {
        if self.sums[0].is_zero() {
            self.exponent = other.exponent;
        }
        let least = self.exponent.min(other.exponent);
        for sums in [&mut *self, &mut other].into_iter().filter(|sums| sums.exponent > least) {
            (0..).zip(&mut sums.sums).for_each(|(power, sum)| *sum <<= power * (sums.exponent - least));
            sums.exponent = least;
        }
        self.sums.iter_mut().zip(other.sums).for_each(|(sum, term)| *sum += term);
    }
}

/// The sums of the powers of `x + shift`, given those of `x`, by the binomial theorem.
fn shifted(mut sums: [BigInt; 5], shift: &BigInt) -> [BigInt; 5] {
    for lowest in 1..sums.len() {
        for power in (lowest..sums.len()).rev() {
            sums[power] += &sums[power - 1] * shift;
        }
    }
    sums
}

/// A number as a float and a power of two, since it may be beyond the floats.
fn split(number: &BigInt) -> (f64, i64) {
    let dropped = number.bits().saturating_sub(100);
    let kept = (number.magnitude() >> dropped).to_f64().unwrap_or(f64::NAN);
    (if *number < BigInt::ZERO { -kept } else { kept }, dropped as i64)
}

fn scaled(x: f64, exponent: i64) -> f64 {
    let third = |n: i64| 2f64.powi(((exponent + n).div_euclid(3)).clamp(-1100, 1100) as i32);
    x * third(0) * third(1) * third(2)
}

impl Moments {
    pub fn new(order: usize) -> Moments {
        Moments { order, pivot: 0, near: [0; 5], rest: None }
    }

    #[inline]
    pub fn add_integer(&mut self, x: i64, weight: u64) {
        if self.near[0] == 0 {
            self.pivot = x;
        }
        // Each term is below 2^80 times its weight, which leaves 47 bits for the sum of the weights.
        let distance = i128::from(x) - i128::from(self.pivot);
        if distance.unsigned_abs() >> (80 / self.order) != 0 || (self.near[0] + i128::from(weight)) >> 46 != 0 {
            return self.add_exactly(x.into(), 0, weight);
        }
        let mut term = i128::from(weight);
        self.near[0] += term;
        for sum in &mut self.near[1..=self.order] {
            term *= distance;
            *sum += term;
        }
    }

    pub fn add_float(&mut self, x: f64, weight: u64) {
        if x.fract() == 0.0 && x.abs() < 1e18 {
            return self.add_integer(x as i64, weight);
        }
        let (mantissa, exponent, sign) = x.integer_decode();
        self.add_exactly(BigInt::from(mantissa) * sign, exponent.into(), weight);
    }

    fn add_exactly(&mut self, x: BigInt, exponent: i64, weight: u64) {
        let mut sums: [BigInt; 5] = Default::default();
        sums[0] = weight.into();
        (1..=self.order).for_each(|power| sums[power] = &sums[power - 1] * &x);
        self.rest.get_or_insert_default().add(Exact { exponent, sums });
    }

    fn all(&self) -> Exact {
        let mut sums = shifted(self.near.map(BigInt::from), &self.pivot.into());
        sums[self.order + 1..].fill(BigInt::ZERO);
        let mut all = Exact { exponent: 0, sums };
        self.rest.iter().for_each(|rest| all.add((**rest).clone()));
        all
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let Exact { exponent, sums } = self.all();
        ScalarRef::Word(exponent).write(out);
        sums[..=self.order].iter().for_each(|sum| ScalarRef::Long(&sum.to_signed_bytes_le()).write(out));
    }

    pub fn merge(&mut self, written: &[u8]) {
        let mut cells = ScalarRef::read_all(written);
        let exponent = cells.next().and_then(ScalarRef::word).unwrap_or(0);
        let sums = std::array::from_fn(|_| BigInt::from_signed_bytes_le(cells.next().map_or(&[], ScalarRef::bytes)));
        self.rest.get_or_insert_default().add(Exact { exponent, sums });
    }

    /// The count, and the population's variance, skewness and kurtosis (which is 3 for a normal one).
    pub fn describe(&self) -> [f64; 4] {
        let Exact { mut exponent, mut sums } = self.all();
        // One scale for equal sums, however they were come by, so that they round alike.
        let spare =
            (1..).zip(&sums[1..]).filter_map(|(power, sum)| Some(sum.trailing_zeros()? / power)).min().unwrap_or(0);
        (0..).zip(&mut sums).for_each(|(power, sum)| *sum >>= power * spare);
        exponent += spare as i64;
        // These are the sums of the powers of n times each number's distance from the mean.
        let (count, total) = (sums[0].clone(), sums[1].clone());
        (0..).zip(&mut sums).for_each(|(power, sum)| *sum *= count.pow(power));
        let [_, _, (second, second_at), (third, third_at), (fourth, fourth_at)] =
            shifted(sums, &-total).map(|sum| split(&sum));
        let n = count.to_f64().unwrap_or(f64::NAN);
        let (second, second_at) = if second_at % 2 == 0 { (second, second_at) } else { (second * 2.0, second_at - 1) };
        [
            n,
            scaled(second / (n * n * n), second_at + 2 * exponent),
            scaled(third * n.sqrt() / (second * second.sqrt()), third_at - second_at / 2 * 3),
            scaled(fourth * n / (second * second), fourth_at - 2 * second_at),
        ]
    }

    pub fn bytes(&self) -> usize {
        let digits = |rest: &Exact| rest.sums.iter().map(|sum| sum.bits() as usize / 8 + 16).sum::<usize>();
        self.rest.as_deref().map_or(0, |rest| size_of::<Exact>() + digits(rest))
    }
}
