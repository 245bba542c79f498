//! The dense Cholesky factor of H, from a Gram matrix that is streamed: B is never stored for it.

use faer::Mat;

use super::Hessian;
use crate::Result;
use crate::direct::{Lower, inverse_norm};
use crate::krylov::Penalty;
use crate::operator::Shape;
use crate::operator::matrices::{by_blocks, unit_columns};
use crate::vector::{Vector, epsilon};

/// Each pass after the first can undo a factor of about 1e6 in the condition number of B.
const MOST_PASSES: usize = 3;
/// The relative error beyond which H counts as singular.
const WORST: f64 = 0.05;

/// The trace of a symmetric matrix, and Gershgorin's limit on its norm, from its lower triangle.
pub(super) fn trace_and_norm(lower: &Mat<f64>) -> (f64, f64) {
    let mut sums = vec![0.0f64; lower.nrows()];
    let mut trace = 0.0;
    let mut most = 0.0f64;
    for j in 0..lower.ncols() {
        let column = &lower.col_as_slice(j)[j..];
        let mut row = sums[j];
        for (sum, entry) in sums[j..].iter_mut().zip(column) {
            *sum += entry.abs();
            row += entry.abs();
        }
        most = most.max(row);
        trace += column[0];
    }
    (trace, most.min(trace))
}

/// X ← S·X·S in the lower triangle, for the diagonal S of `scales`.
pub(super) fn scale_both_sides(lower: &mut Mat<f64>, scales: &[f64]) {
    for (j, own) in scales.iter().enumerate() {
        lower.col_as_slice_mut(j)[j..]
            .iter_mut()
            .zip(&scales[j..])
            .for_each(|(entry, scale)| *entry *= scale * own);
    }
}

/// H = LLᵀ.
pub(crate) struct DenseFactor {
    pub lower: Lower,
    /// About ‖H‖.
    pub largest: f64,
    /// A limit on the relative error of LLᵀ in any direction.
    pub error: f64,
    /// The rounding unit that H was formed in. Absent after further passes, when it can get no better.
    pub rounding: Option<f64>,
}

impl DenseFactor {
    /// The factor, to a relative error of `tolerance` if rounding allows. `None` if H is singular to rounding.
    ///
    /// Forming H rounds each entry in proportion to the lengths of its two columns. If that is too
    /// much, the Gram matrix of [B; L]·L⁻ᵀ corrects the factor. This is the shifted Cholesky QR of
    /// Fukaya and others (2020), which is as accurate as a QR factorisation and needs only products.
    pub fn new<V: Vector + ?Sized>(
        hessian: &Hessian<'_, V>,
        tolerance: f64,
    ) -> Result<Option<Self>> {
        let (mut matrix, rounding) = dense_fit(hessian)?;
        let order = hessian.order();
        let is_above_identity = matches!(hessian.operators.penalty(), Penalty::Unit);
        if is_above_identity {
            (0..order).for_each(|i| matrix[(i, i)] += 1.0);
        } else {
            matrix += hessian.penalty(Mat::identity(order, order).as_ref())?;
        }
        let (trace, largest) = trace_and_norm(&matrix);
        if !trace.is_finite() {
            return Ok(None);
        }
        if is_above_identity && rounding * trace <= tolerance {
            let error = rounding * trace;
            return Ok(Lower::of(matrix).map(|lower| Self {
                lower,
                largest,
                error,
                rounding: Some(rounding),
            }));
        }

        let lengths: Vec<f64> = (0..order).map(|i| matrix[(i, i)].sqrt()).collect();
        let norm = scaled_norm(&matrix, &lengths);
        // The condition number of B on columns of unit length.
        let condition = |lower: &Lower| norm.sqrt() * inverse_norm(&|x| lower.solve(x), &lengths);
        if let Some(lower) = Lower::of(matrix.clone()) {
            let error = rounding * condition(&lower).powi(2);
            if error <= tolerance {
                return Ok(Some(Self {
                    lower,
                    largest,
                    error,
                    rounding: Some(rounding),
                }));
            }
        }
        let Some(mut lower) = shifted_factor(matrix, rounding) else {
            return Ok(None);
        };
        for _ in 1..MOST_PASSES {
            let basis = lower.inverse_transpose();
            let nearly_identity = basis.transpose()
                * (hessian.fit(basis.as_ref())? + hessian.penalty(basis.as_ref())?);
            let ones = vec![1.0; order];
            // If it is ill-conditioned too, it can only bring the next pass nearer.
            let is_sound = |factor: &Lower| {
                f64::EPSILON * inverse_norm(&|x| factor.solve(x), &ones).powi(2) <= 1e-8
            };
            let sound = Lower::of(nearly_identity.clone()).filter(is_sound);
            let is_final = sound.is_some();
            let noise = epsilon::<V>() * condition(&lower);
            let Some(second) =
                sound.or_else(|| shifted_factor(nearly_identity, noise * noise + f64::EPSILON))
            else {
                break;
            };
            lower = Lower(lower.0 * second.0);
            let error = epsilon::<V>() * condition(&lower);
            if error.is_nan()
                || error
                    > if is_above_identity {
                        16.0 * WORST
                    } else {
                        WORST
                    }
            {
                break;
            } else if is_final {
                return Ok(Some(Self {
                    lower,
                    largest,
                    error,
                    rounding: None,
                }));
            }
        }
        Ok(None)
    }

    /// The roots D of the diagonal of H, and a limit on the norm of D⁻¹HD⁻¹.
    pub fn scaling(&self) -> (Vec<f64>, f64) {
        let lower = &self.lower.0;
        let lengths: Vec<f64> = lower.row_iter().map(|row| row.norm_l2()).collect();
        // The row sums of |L̂|·|L̂|ᵀ, for L̂ = D⁻¹L, are above Gershgorin's.
        let magnitudes = |j: usize| {
            lower
                .col_as_slice(j)
                .iter()
                .zip(&lengths)
                .map(|(entry, length)| (entry / length).abs())
        };
        let mut sums = vec![0.0; lengths.len()];
        for j in 0..lengths.len() {
            let total: f64 = magnitudes(j).sum();
            sums.iter_mut()
                .zip(magnitudes(j))
                .for_each(|(sum, magnitude)| *sum += magnitude * total);
        }
        let norm = sums
            .into_iter()
            .fold(1.0, f64::max)
            .min(lengths.len() as f64);
        (lengths, norm)
    }
}

/// Gershgorin's limit on the norm of a symmetric matrix that is scaled to a unit diagonal.
fn scaled_norm(lower: &Mat<f64>, lengths: &[f64]) -> f64 {
    let mut scaled = lower.clone();
    scale_both_sides(
        &mut scaled,
        &lengths
            .iter()
            .map(|length| length.recip())
            .collect::<Vec<_>>(),
    );
    trace_and_norm(&scaled).1
}

/// The factor of a semidefinite matrix whose diagonal is raised by more than its `rounding`.
fn shifted_factor(mut matrix: Mat<f64>, rounding: f64) -> Option<Lower> {
    let order = matrix.nrows();
    (0..order).for_each(|i| matrix[(i, i)] *= 1.0 + 16.0 * rounding * order as f64);
    Lower::of(matrix)
}

/// The lower triangle of BᵀMB, and the rounding unit that it was formed in.
fn dense_fit<V: Vector + ?Sized>(hessian: &Hessian<'_, V>) -> Result<(Mat<f64>, f64)> {
    let order = hessian.order();
    let width = hessian.width()?;
    let streamed = hessian.streamed();
    let rounding = hessian
        .spaces
        .observations
        .max(streamed.map_or(epsilon::<V>(), |_| f64::EPSILON))?;
    let local = match streamed {
        Some(dense) => {
            let mut gram = dense.matrix.gram(hessian.weights()?.as_deref())?;
            let scales: Vec<f64> = (0..order)
                .map(|j| dense.scale * hessian.column_scale(j))
                .collect();
            scale_both_sides(&mut gram, &scales);
            gram
        }
        None => by_blocks(Shape::new(order, order), width, |columns| {
            hessian.local_fit(unit_columns(order, columns).as_ref())
        })?,
    };
    Ok((hessian.completed(local)?, rounding))
}
