//! The Cholesky factor of H, from a Gram matrix that is streamed: B is never stored for it.

use faer::{Mat, MatRef};

use super::Hessian;
use crate::Result;
use crate::direct::Lower;
use crate::krylov::Penalty;
use crate::operator::Shape;
use crate::operator::kernel::{is_dense, squares, with_kernel};
use crate::operator::matrices::{by_blocks, unit_columns};
use crate::vector::{Real, Vector, epsilon};

/// After a shifted factorisation, a smaller pivot in the second means that H is singular.
const LEAST_PIVOT: f64 = 1e-5;

/// The trace of a symmetric matrix, and Gershgorin's limit on its norm, from its lower triangle.
pub(super) fn trace_and_norm(lower: MatRef<'_, f64>) -> (f64, f64) {
    let mut sums = vec![0.0f64; lower.nrows()];
    for j in 0..lower.ncols() {
        let below = lower.col(j).subrows(j + 1, lower.nrows() - j - 1);
        sums[j + 1..].iter_mut().zip(below.iter()).for_each(|(sum, entry)| *sum += entry.abs());
        sums[j] += lower[(j, j)] + below.iter().map(|entry| entry.abs()).sum::<f64>();
    }
    let trace = lower.diagonal().column_vector().sum();
    (trace, sums.into_iter().fold(0.0, f64::max).min(trace))
}

/// H = LLᵀ.
pub(crate) struct Gram {
    pub lower: Lower,
    /// About ‖H‖.
    pub largest: f64,
    /// A limit on the relative error of LLᵀ in any direction.
    pub error: f64,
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
        let (trace, largest) = trace_and_norm(matrix.as_ref());
        let error = rounding * trace;
        if !trace.is_finite() {
            return Ok(None);
        }
        if matches!(hessian.mapping.penalty(), Penalty::Unit) && error <= tolerance {
            return Ok(Lower::of(matrix).map(|lower| Self { lower, largest, error }));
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
        }))
    }
}

impl<V: Vector + ?Sized> Hessian<'_, V> {
    /// Whether the Gram matrix comes from one pass over stored rows, and not from products.
    pub fn streams(&self) -> Result<bool> {
        Ok(is_dense(&self.mapping.parts.0) && self.diagonal_weights()?.is_some() && self.scale.log2().abs() < 200.0)
    }

    /// The lower triangle of BᵀMB, and the rounding unit that it was formed in.
    pub fn dense_fit(&self) -> Result<(Mat<f64>, f64)> {
        let (order, (stored, stds), width) = (self.order(), &self.mapping.parts, self.width()?);
        let streamed = match self.diagonal_weights()? {
            Some(weights) if self.streams()? => {
                with_kernel(stored, |kernel| squares::gram(kernel, weights)).transpose()?.flatten()
            }
            _ => None,
        };
        let rounding = self.spaces.observations.max(if streamed.is_some() { f64::EPSILON } else { epsilon::<V>() })?;
        let local = match streamed {
            Some(mut gram) => {
                let scale = |j: usize| self.scale * stds.map_or(1.0, |stds| stds.at(j).as_f64());
                for j in 0..order {
                    gram.col_as_slice_mut(j)
                        .iter_mut()
                        .enumerate()
                        .skip(j)
                        .for_each(|(i, entry)| *entry *= scale(i) * scale(j));
                }
                gram
            }
            None => by_blocks(Shape::new(order, order), width, |columns| {
                self.local_fit(unit_columns(order, columns).as_ref())
            })?,
        };
        Ok((self.completed(local)?, rounding))
    }
}
