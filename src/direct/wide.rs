//! Double-double arithmetic (Dekker, 1971), for residuals that must not lose digits to cancellation.

use crate::operator::{Entries, Shape};

/// A number of about 32 digits: a leading `f64`, and what that leaves out.
pub(crate) type Wide = faer::fx128;

/// The rounding unit of a sum of products of wide numbers.
pub(crate) const WIDE_EPSILON: f64 = 4.0 * f64::EPSILON * f64::EPSILON;

pub(crate) fn widened(values: &[f64]) -> Vec<Wide> {
    values.iter().map(|&value| Wide::from(value)).collect()
}

pub(crate) fn rounded(values: &[Wide]) -> Vec<f64> {
    values.iter().map(|value| value.0).collect()
}

/// Each of `values` times its factor.
pub(crate) fn each_times(values: &[Wide], factor: impl Fn(usize) -> f64) -> Vec<Wide> {
    values
        .iter()
        .enumerate()
        .map(|(i, &value)| value * Wide::from(factor(i)))
        .collect()
}

/// `sums` ← `sums` + `sign`·`terms`.
pub(crate) fn add(sums: &mut [Wide], sign: f64, terms: &[Wide]) {
    for (sum, &term) in sums.iter_mut().zip(terms) {
        *sum += if sign < 0.0 { -term } else { term };
    }
}

/// G·x, or Gᵀ·x if `transposed`, with the entries of G taken as exact.
pub(crate) fn product(
    entries: &dyn Entries,
    shape: Shape,
    x: &[Wide],
    transposed: bool,
) -> Vec<Wide> {
    let mut sums = vec![Wide::from(0.0); if transposed { shape.cols } else { shape.rows }];
    entries.for_each(0..shape.rows, &mut |i, j, value| {
        let (output, input) = if transposed { (j, i) } else { (i, j) };
        if value != 0.0 {
            sums[output] += x[input] * Wide::from(value);
        }
    });
    sums
}
