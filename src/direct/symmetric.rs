//! Examines a stored matrix that should be symmetric and semidefinite, without copying it.
//!
//! Everything is judged after scaling to a unit diagonal, so that units do not matter.

use faer::{Mat, Side};

use super::SMALL_ORDER;
use crate::Result;
use crate::error::{ensure, fail};
use crate::operator::{Entries, Shape};
use crate::vector::Probes;

/// The rounding that any stored matrix may have had: that of `f32`, or of text with seven digits.
/// Its storage says nothing of this, as such numbers are often read into `f64`.
pub(crate) const SAVED_EPSILON: f64 = f32::EPSILON as f64;

/// What two passes over a symmetric matrix C show.
pub(crate) struct StoredSymmetric {
    /// √Cᵢᵢ.
    pub scale: Vec<f64>,
    /// The sum of magnitudes in each row of the scaled matrix.
    pub row_sums: Vec<f64>,
    pub is_diagonal: bool,
}

impl StoredSymmetric {
    /// Fails unless the matrix is symmetric to rounding and has a diagonal that could be valid.
    pub fn new(name: &str, shape: Shape, entries: &dyn Entries) -> Result<Self> {
        ensure!(
            shape.rows == shape.cols,
            Shape,
            "{name} is {shape}, but must be square"
        );
        let n = shape.rows;
        let mut diagonal = vec![0.0; n];
        entries.for_each(0..n, &mut |i, j, value| {
            if i == j {
                diagonal[i] += value;
            }
        });
        if let Some(i) = diagonal.iter().position(|&value| value < 0.0) {
            fail!(
                NotPositive,
                "{name} is not positive semidefinite: its diagonal is {:e} at index {i}",
                diagonal[i]
            );
        }
        let scale: Vec<f64> = diagonal.iter().map(|value| value.sqrt()).collect();
        let inverse = inverse_scale(&scale);

        // (C − Cᵀ)·probe finds a row that differs from its column, with no random access.
        let probe: Vec<f64> = Probes::new().host(n);
        let mut skew = vec![0.0; n];
        let mut row_sums = vec![0.0; n];
        let mut counts = vec![0.0f64; n];
        let mut is_diagonal = true;
        let mut beside_zero = None;
        entries.for_each(0..n, &mut |i, j, value| {
            let scaled = value * inverse[i] * inverse[j];
            row_sums[i] += scaled.abs();
            if i != j && value != 0.0 {
                is_diagonal = false;
                skew[i] += scaled * probe[j];
                skew[j] -= scaled * probe[i];
                counts[i] += 1.0;
                counts[j] += 1.0;
                if inverse[i] == 0.0 || inverse[j] == 0.0 {
                    beside_zero = Some((i, j));
                }
            }
        });
        let tolerance = (100.0 * entries.epsilon()).max(8.0 * SAVED_EPSILON);
        if let Some(i) = (0..n).find(|&i| skew[i].abs() > tolerance * counts[i].sqrt()) {
            let (j, upper, lower) = worst_asymmetry(entries, &inverse, i);
            fail!(
                NotSymmetric,
                "{name} is not symmetric: entry ({i}, {j}) is {upper:e} but ({j}, {i}) is {lower:e}. Give both triangles"
            );
        }
        if let Some((i, j)) = beside_zero {
            fail!(
                NotPositive,
                "{name} is not positive semidefinite: entry ({i}, {j}) is not zero, but its diagonal is"
            );
        }
        Ok(Self {
            scale,
            row_sums,
            is_diagonal,
        })
    }

    /// An upper limit for the eigenvalues of the scaled matrix.
    pub fn norm(&self) -> f64 {
        self.row_sums.iter().fold(1.0, |most, &sum| sum.max(most))
    }

    /// Calls `visit` for the entries of the scaled matrix on and below its diagonal.
    pub fn for_lower(&self, entries: &dyn Entries, mut visit: impl FnMut(usize, usize, f64)) {
        let inverse = inverse_scale(&self.scale);
        entries.for_each(0..inverse.len(), &mut |i, j, value| {
            if i >= j {
                visit(i, j, value * inverse[i] * inverse[j]);
            }
        });
    }

    /// Fails if an eigenvalue is more negative than rounding explains. Returns whether the matrix
    /// was small enough to tell.
    pub fn ensure_semidefinite(&self, name: &str, entries: &dyn Entries) -> Result<bool> {
        let n = self.scale.len();
        if self.is_diagonal || n > SMALL_ORDER {
            return Ok(self.is_diagonal);
        }
        let shift = 16.0 * (SAVED_EPSILON * self.norm() + n as f64 * f64::EPSILON);
        let mut shifted = Mat::from_fn(n, n, |i, j| if i == j { shift } else { 0.0 });
        self.for_lower(entries, |i, j, value| shifted[(i, j)] += value);
        ensure!(
            shifted.llt(Side::Lower).is_ok(),
            NotPositive,
            "{name} is not positive semidefinite: it has a negative eigenvalue beyond rounding. \
             If its entries were rounded or tapered, give them in full, or give a factor"
        );
        Ok(true)
    }
}

/// 1/scale, and zero for a zero.
pub(super) fn inverse_scale(scale: &[f64]) -> Vec<f64> {
    scale
        .iter()
        .map(|&scale| if scale > 0.0 { 1.0 / scale } else { 0.0 })
        .collect()
}

/// The j at which row i differs most from column i, with Cᵢⱼ and Cⱼᵢ.
fn worst_asymmetry(entries: &dyn Entries, inverse: &[f64], i: usize) -> (usize, f64, f64) {
    let mut pairs = vec![[0.0f64; 2]; inverse.len()];
    entries.for_each(0..inverse.len(), &mut |row, col, value| {
        if row == i {
            pairs[col][0] += value;
        }
        if col == i {
            pairs[row][1] += value;
        }
    });
    let gap = |j: usize| (pairs[j][0] - pairs[j][1]).abs() * inverse[j];
    let j = (0..pairs.len())
        .max_by(|&a, &b| gap(a).total_cmp(&gap(b)))
        .unwrap_or(i);
    (j, pairs[j][0], pairs[j][1])
}

/// The factors that scale a matrix with this diagonal to a unit one, and zero for a zero.
pub(crate) fn inverse_roots(diagonal: &[f64]) -> Vec<f64> {
    inverse_scale(
        &diagonal
            .iter()
            .map(|entry| entry.sqrt())
            .collect::<Vec<_>>(),
    )
}
