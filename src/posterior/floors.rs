//! The rounding of a quadratic form of a covariance that is given as such.
//!
//! With a factor A, tᵀCt = ‖Aᵀt‖² is right down to ε² times its terms. With C itself it is right only to ε
//! times them, and under a vague prior that can be more than the noise. Such a value must count as zero.

use super::model::Model;
use crate::Result;
use crate::gaussian::{Role, Spread, unit_scales};
use crate::operator::matrices::{times_matrix, unit_columns};
use crate::operator::{diagonal_of, work_of};
use crate::vector::Real;

/// The multiply-adds that may go to finding the diagonal by products with unit vectors.
const MOST_PROBING: f64 = 1e7;
/// A value within this many floors of zero is none.
pub(super) const ZERO_WITHIN: f64 = 16.0;

pub(super) struct Floors {
    /// The std of each cell, or an estimate.
    std: Vec<f64>,
    /// Limits on the sum of magnitudes in each row of C.
    rows: Vec<f64>,
    epsilon: f64,
}

impl Floors {
    /// `None` unless the prior is a covariance.
    pub fn new<T: Real>(model: &Model<'_, T>) -> Result<Option<Self>> {
        let prior = &model.problem.prior;
        let Spread::Operator(Role::Covariance, covariance) = &prior.spread else {
            return Ok(None);
        };
        let cells = model.shape().cols;
        let diagonal = match diagonal_of(**covariance) {
            None if cells as f64 * work_of(**covariance).max(cells as f64) <= MOST_PROBING => {
                let matrix =
                    times_matrix(**covariance, unit_columns(cells, 0..cells).as_ref(), &[])?;
                Some(matrix.diagonal().column_vector().iter().copied().collect())
            }
            stated => stated,
        };
        let std = match diagonal {
            Some(diagonal) => diagonal
                .into_iter()
                .map(|variance| variance.max(0.0).sqrt())
                .collect(),
            None => unit_scales(**covariance)?
                .into_iter()
                .map(|scale| if scale > 0.0 { 1.0 / scale } else { 0.0 })
                .collect(),
        };
        let magnitudes = &prior.rounding::<[T]>(&[])?.magnitudes;
        Ok(Some(Self {
            std,
            rows: (0..cells)
                .map(|cell| magnitudes.at(cell).as_f64())
                .collect(),
            epsilon: T::EPSILON,
        }))
    }

    /// The value of tᵀCt that rounding cannot tell from zero.
    pub fn of<S: Real>(&self, t: &[S]) -> f64 {
        let by_rows: f64 = t
            .iter()
            .zip(&self.rows)
            .map(|(t, row)| t.as_f64() * row * t.as_f64())
            .sum();
        let by_std: f64 = t
            .iter()
            .zip(&self.std)
            .map(|(t, std)| t.as_f64().abs() * std)
            .sum();
        2.0 * self.epsilon * by_rows.min(by_std * by_std)
    }
}
