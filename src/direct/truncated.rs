//! The truncated SVD (Hansen, 1987), for an ill-posed K whose singular values run on into rounding.
//!
//! The exact solution then uses tiny columns, with huge coefficients, to fit the rounding of b.
//! Where a solution without them fits b as closely as rounding can tell, that is the one to give.

use faer::Mat;

use super::{Fitted, failed, times, wide};
use crate::Result;

/// Singular values are kept down to this share of the largest, so that each keeps three digits.
const CUTOFF: f64 = 1e3 * f64::EPSILON;
/// The residual of a row that counts as a fit, as a share of the terms in that row.
const FITS_WITHIN: f64 = 1e3 * CUTOFF;

/// The shortest solution in the user's units, if it fits every row.
pub(super) fn fit(matrix: &Mat<f64>, b: &[f64]) -> Result<Option<Fitted>> {
    let svd = matrix.thin_svd().map_err(|error| failed("SVD", error))?;
    let all = svd.S().column_vector();
    let values: Vec<f64> = all
        .iter()
        .copied()
        .take_while(|&value| value > CUTOFF * all[0])
        .collect();
    let rank = values.len();
    let along = times(svd.U().subcols(0, rank).transpose(), b);
    let coefficients: Vec<f64> = along
        .iter()
        .zip(&values)
        .map(|(along, value)| along / value)
        .collect();
    let x = times(svd.V().subcols(0, rank), &coefficients);

    let fits = |i: usize| {
        let terms = || x.iter().enumerate().map(|(j, x)| matrix[(i, j)] * x);
        (b[i] - terms().sum::<f64>()).abs()
            <= FITS_WITHIN * (b[i].abs() + terms().map(f64::abs).sum::<f64>())
    };
    Ok((0..b.len()).all(fits).then(|| Fitted {
        x: wide::widened(&x),
        error: f64::EPSILON * values.last().map_or(1.0, |least| values[0] / least),
        is_negligible: false,
        rank,
        is_truncated: true,
    }))
}
