//! The Cholesky factor of H, from a Gram matrix that is streamed: B is never stored for it.

use faer::Mat;

use super::Hessian;
use crate::Result;
use crate::direct::Lower;
use crate::krylov::Penalty;
use crate::operator::kernel::{is_dense, squares, with_kernel};
use crate::operator::matrices::{by_blocks, unit_columns};
use crate::operator::{Shape, bytes_of};
use crate::vector::{Vector, epsilon};

/// After a shifted factorisation, a smaller pivot in the second means that H is singular.
const LEAST_PIVOT: f64 = 1e-5;

/// The trace of a symmetric matrix, and Gershgorin's limit on its norm, from its lower triangle.
pub(super) fn trace_and_norm(lower: &Mat<f64>) -> (f64, f64) {
    let (mut sums, mut trace, mut most) = (vec![0.0f64; lower.nrows()], 0.0, 0.0f64);
    for j in 0..lower.ncols() {
        let column = &lower.col_as_slice(j)[j..];
        most = most.max(sums[j] + column.iter().map(|entry| entry.abs()).sum::<f64>());
        sums[j..].iter_mut().zip(column).for_each(|(sum, entry)| *sum += entry.abs());
        trace += column[0];
    }
    (trace, most.min(trace))
}

/// X ← S·X·S in the lower triangle, for the diagonal S of `scales`.
pub(super) fn scale_both_sides(lower: &mut Mat<f64>, scales: &[f64]) {
    for (j, own) in scales.iter().enumerate() {
        lower.col_as_slice_mut(j)[j..].iter_mut().zip(&scales[j..]).for_each(|(entry, scale)| *entry *= scale * own);
    }
}

/// H = LLᵀ.
pub(crate) struct Gram {
    pub lower: Lower,
    /// About ‖H‖.
    pub largest: f64,
    /// A limit on the relative error of LLᵀ in any direction.
    pub error: f64,
    /// Whether it has had the second pass, after which it can get no better.
    pub is_corrected: bool,
}

impl Gram {
    /// The factor, to a relative error of `tolerance` if rounding allows. `None` if H is singular to rounding.
    ///
    /// Forming H rounds it by ε‖H‖. If that is too much, the Gram matrix of [B; L]·L⁻ᵀ corrects the
    /// factor, which is as accurate as a QR factorisation and needs only products.
    pub fn new<V: Vector + ?Sized>(hessian: &Hessian<'_, V>, tolerance: f64) -> Result<Option<Self>> {
        let ((mut matrix, rounding), order) = (hessian.dense_fit()?, hessian.order());
        match hessian.mapping.penalty() {
            Penalty::Unit => (0..order).for_each(|i| matrix[(i, i)] += 1.0),
            _ => matrix += hessian.penalty(Mat::identity(order, order).as_ref())?,
        }
        let (trace, largest) = trace_and_norm(&matrix);
        let error = rounding * trace;
        if !trace.is_finite() {
            return Ok(None);
        }
        if matches!(hessian.mapping.penalty(), Penalty::Unit) && error <= tolerance {
            return Ok(Lower::of(matrix).map(|lower| Self { lower, largest, error, is_corrected: false }));
        }
        (0..order).for_each(|i| matrix[(i, i)] *= 1.0 + 16.0 * rounding * order as f64);
        let Some(first) = Lower::of(matrix) else { return Ok(None) };
        let basis = first.inverse_transpose();
        let nearly_identity = basis.transpose() * (hessian.fit(basis.as_ref())? + hessian.penalty(basis.as_ref())?);
        let error = epsilon::<V>() * trace.sqrt();
        // With a unit penalty H cannot be singular, and a small pivot only shows the shift.
        let least = match hessian.mapping.penalty() {
            Penalty::Unit if error < 0.01 => LEAST_PIVOT,
            _ => LEAST_PIVOT.max(4.0 * (epsilon::<V>() * order as f64).sqrt()),
        };
        let sound = |second: &Lower| second.0.diagonal().column_vector().iter().all(|&pivot| pivot > least);
        Ok(Lower::of(nearly_identity).filter(sound).map(|second| Self {
            lower: Lower(first.0 * second.0),
            largest,
            error,
            is_corrected: true,
        }))
    }
}

impl<V: Vector + ?Sized> Hessian<'_, V> {
    /// Whether the Gram matrix comes from one pass over stored rows, and not from products.
    pub fn streams(&self) -> Result<bool> {
        Ok(is_dense(&self.mapping.parts.0) && self.diagonal_weights()?.is_some() && self.scale.log2().abs() < 200.0)
    }

    /// The same for its counterpart in observation space. That reads columns, which only a matrix in
    /// memory has at hand.
    pub fn streams_dual(&self) -> Result<bool> {
        Ok(self.streams()? && bytes_of(&self.mapping.parts.0) > 0.0)
    }

    /// The lower triangle of BᵀMB, and the rounding unit that it was formed in.
    pub fn dense_fit(&self) -> Result<(Mat<f64>, f64)> {
        let (order, stored, width) = (self.order(), &self.mapping.parts.0, self.width()?);
        let streamed = match self.diagonal_weights()? {
            Some(weights) if self.streams()? => {
                with_kernel(stored, |kernel| squares::gram(kernel, weights)).transpose()?.flatten()
            }
            _ => None,
        };
        let rounding = self.spaces.observations.max(if streamed.is_some() { f64::EPSILON } else { epsilon::<V>() })?;
        let local = match streamed {
            Some(mut gram) => {
                scale_both_sides(&mut gram, &(0..order).map(|j| self.column_scale(j)).collect::<Vec<_>>());
                gram
            }
            None => by_blocks(Shape::new(order, order), width, |columns| {
                self.local_fit(unit_columns(order, columns).as_ref())
            })?,
        };
        Ok((self.completed(local)?, rounding))
    }
}
