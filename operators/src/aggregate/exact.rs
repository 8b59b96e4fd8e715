//! Sums of doubles without rounding, so that a sum depends on its terms and not on their order or grouping.

use crate::data::prefetch_at;

/// A sum held as doubles whose exact total it is.
///
/// Two of them carry 106 bits, which is enough for nearly all data. Terms of wildly different sizes spill.
#[derive(Clone, Debug, Default)]
pub(super) struct ExactSum {
    high: f64,
    low: f64,
    spill: Vec<f64>,
}

/// The rounded sum, and what the rounding lost.
#[inline(always)]
fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let b_part = sum - a;
    (sum, (a - (sum - b_part)) + (b - b_part))
}

/// Adds `term` to parts that do not overlap and grow in magnitude, and keeps them so (Shewchuk's expansion).
#[cold]
fn grow(mut parts: Vec<f64>, mut term: f64) -> Vec<f64> {
    if !term.is_finite() {
        return parts;
    }
    parts.retain_mut(|part| {
        (term, *part) = two_sum(term, *part);
        *part != 0.0
    });
    parts.push(term);
    parts
}

impl ExactSum {
    #[inline(always)]
    pub fn add(&mut self, term: f64) {
        let (lost, spilt);
        (self.high, lost) = two_sum(self.high, term);
        (self.low, spilt) = two_sum(self.low, lost);
        if spilt != 0.0 {
            // By value, so that a sum in a loop can stay in registers.
            self.spill = grow(std::mem::take(&mut self.spill), spilt);
        }
    }

    pub fn add_int(&mut self, mut term: i128) {
        while term != 0 {
            self.add(term as f64);
            term -= term as f64 as i128;
        }
    }

    pub fn add_product(&mut self, a: f64, b: f64) {
        self.add(a * b);
        self.add(a.mul_add(b, -(a * b)));
    }

    /// The sum of `terms`.
    pub fn of(terms: &[f64]) -> Self {
        let mut sum = Self::default();
        terms.iter().for_each(|&term| sum.add(term));
        sum
    }

    /// A few terms that have this sum.
    pub fn terms(&self) -> Vec<f64> {
        self.parts().filter(|&part| part != 0.0).collect()
    }

    pub fn parts(&self) -> impl Iterator<Item = f64> {
        [self.high, self.low].into_iter().chain(self.spill.iter().copied())
    }

    #[inline(always)]
    pub fn merge(&mut self, other: &ExactSum) {
        self.add(other.high);
        self.add(other.low);
        other.spill.iter().for_each(|&part| self.add(part));
    }

    /// Each sum takes the terms at the next so many of `rows`. Gives its value before each, unless one spills.
    #[inline(never)]
    pub fn running<'a>(
        runs: impl Iterator<Item = (&'a ExactSum, usize)>,
        terms: &[f64],
        rows: &[u32],
    ) -> Option<Vec<f64>> {
        /// The terms are fetched so far ahead that the sums hide the wait for them.
        const AHEAD: usize = 32;
        let (mut values, mut first, mut spilt) = (vec![0.0; rows.len()], 0, 0);
        for (sum, length) in runs {
            let (mut high, mut low) = sum.spill.is_empty().then_some((sum.high, sum.low))?;
            let later = rows.get(first + AHEAD..first + AHEAD + length).unwrap_or(&rows[first..]);
            for ((value, &row), &later) in values[first..first + length].iter_mut().zip(&rows[first..]).zip(later) {
                prefetch_at(terms, later as usize);
                let (term, lost, rest);
                (term, *value) = (terms[row as usize], high + low);
                (high, lost) = two_sum(high, term);
                (low, rest) = two_sum(low, lost);
                spilt |= rest.to_bits();
            }
            first += length;
        }
        (f64::from_bits(spilt) == 0.0).then_some(values)
    }

    /// The sample standard deviation of `count` terms that have this sum, and whose squares have the sum `squares`.
    pub fn deviation(&self, squares: &ExactSum, count: f64) -> f64 {
        // n Σx² − (Σx)² cancels badly in doubles, but not when it is exact.
        let mut spread = ExactSum::default();
        squares.parts().for_each(|square| spread.add_product(square, count));
        self.parts().for_each(|a| self.parts().for_each(|b| spread.add_product(a, -b)));
        (spread.value().abs() / (count * (count - 1.0))).sqrt()
    }

    /// The double that is nearest to the sum.
    #[inline(always)]
    pub fn value(&self) -> f64 {
        if self.spill.is_empty() {
            self.high + self.low
        } else {
            Self::value_with_spill(self.high, self.low, &self.spill)
        }
    }

    #[cold]
    fn value_with_spill(high: f64, low: f64, spill: &[f64]) -> f64 {
        let mut parts = [high, low].iter().chain(spill).copied().fold(Vec::new(), grow);
        let mut total = 0.0;
        while let Some(part) = parts.pop() {
            let lost;
            (total, lost) = two_sum(total, part);
            if lost != 0.0 {
                // If that was a tie between two doubles, the smaller parts break it.
                let leans_on = parts.last().is_some_and(|rest| rest.signum() == lost.signum());
                let other = total + 2.0 * lost;
                total = if leans_on && other - total == 2.0 * lost { other } else { total };
                break;
            }
        }
        if (high + low).is_finite() { total } else { f64::NAN }
    }
}

#[cfg(test)]
mod tests {
    use super::ExactSum;

    fn sum(terms: &[f64]) -> f64 {
        ExactSum::of(terms).value()
    }

    #[test]
    fn large_terms_that_cancel_leave_no_trace() {
        assert_eq!(sum(&[1e300, 0.1, 1e150, -1e300, 1e-100, -1e150]), 0.1);
        assert_eq!(sum(&[0.1; 10]), 1.0);
    }

    #[test]
    fn a_tiny_term_breaks_a_tie_in_any_order() {
        let (half_step, tiny) = (f64::EPSILON / 2.0, 1e-200);
        for terms in [[1.0, half_step, tiny], [tiny, 1.0, half_step], [half_step, tiny, 1.0]] {
            assert_eq!(sum(&terms), 1.0 + f64::EPSILON);
            assert_eq!(sum(&terms.map(|term| if term == tiny { -tiny } else { term })), 1.0);
        }
    }
}
