//! Eigenvalues of a semidefinite matrix, each to its own relative accuracy, also beside ones 10²⁴ times larger.
//!
//! A dense eigendecomposition errs by ε times the largest eigenvalue. So only those near the largest are
//! kept. The matrix is projected on the other eigenvectors, by products, and decomposed again.

use faer::{Mat, MatRef, Side};

use super::floors::ZERO_WITHIN;
use super::square::{Square, gross_lengths, lengths_of, pick_columns};
use crate::Result;
use crate::direct::failed;
use crate::error::ensure;
use crate::vector::Real;

const MOST_STAGES: usize = 32;

/// Rounding that a square's own products add to zᵀFz, for each column z.
pub(super) type FloorsOf<'a> = &'a dyn Fn(MatRef<'_, f64>) -> Result<Vec<f64>>;

/// Takes the eigenvectors of a square F out of one subspace after another.
pub(super) struct Decomposition<'a> {
    square: &'a Square<'a>,
    floors: Option<FloorsOf<'a>>,
    epsilon: f64,
    /// F itself, until the first stage has used it.
    whole: Option<Mat<f64>>,
    lengths: Vec<f64>,
    /// The eigenvectors so far, each scaled to vᵀFv = 1.
    pub vectors: Mat<f64>,
    pub values: Vec<f64>,
}

impl<'a> Decomposition<'a> {
    pub fn new<T: Real>(square: &'a Square<'a>, floors: Option<FloorsOf<'a>>) -> Result<Self> {
        let whole = square.on(None)?;
        ensure!(
            whole.is_all_finite(),
            NotFinite,
            "the prior's signal overflows beside the noise; use other units, or f64"
        );
        let lengths = lengths_of(&whole);
        let vectors = Mat::zeros(lengths.len(), 0);
        Ok(Self {
            square,
            floors,
            epsilon: T::EPSILON,
            whole: Some(whole),
            lengths,
            vectors,
            values: Vec::new(),
        })
    }

    /// The columns of `basis`, each in a unit that F gives a gross length of 1.
    pub fn equilibrated(&self, mut basis: Mat<f64>) -> Mat<f64> {
        for (j, gross) in gross_lengths(basis.as_ref(), &self.lengths)
            .into_iter()
            .enumerate()
        {
            basis
                .col_as_slice_mut(j)
                .iter_mut()
                .filter(|_| gross > 0.0)
                .for_each(|entry| *entry /= gross);
        }
        basis
    }

    /// Adds the eigenpairs within the span of an orthonormal `basis`, after the earlier eigenvectors have been
    /// eliminated from it. No basis is the identity. Returns the directions in which F is zero to rounding.
    pub fn take(&mut self, basis: Option<Mat<f64>>) -> Result<Mat<f64>> {
        let order = self.lengths.len();
        let mut null = Mat::zeros(order, 0);
        let mut formed = self.whole.take().filter(|_| basis.is_none());
        let mut rest = basis.unwrap_or_else(|| Mat::identity(order, order));
        for _ in 0..MOST_STAGES {
            if rest.ncols() == 0 {
                break;
            }
            let is_identity = formed.is_some();
            let projection = formed.take().map_or_else(|| self.project(&mut rest), Ok)?;
            let eigen = projection
                .self_adjoint_eigen(Side::Lower)
                .map_err(|error| failed("eigendecomposition", error))?;
            let values: Vec<f64> = eigen.S().column_vector().iter().copied().collect();
            rest = if is_identity {
                eigen.U().to_owned()
            } else {
                &rest * eigen.U()
            };

            let floors = self.floors_of(rest.as_ref())?;
            let least = self.epsilon.powf(0.4) * values[values.len() - 1];
            let unresolved = values.partition_point(|&value| value < least);
            let (real, zero): (Vec<usize>, Vec<usize>) =
                (unresolved..values.len()).partition(|&j| values[j] > floors[j]);
            if (0..values.len()).all(|j| values[j] <= floors[j]) {
                break;
            }
            let unit = Mat::from_fn(order, real.len(), |i, j| {
                rest[(i, real[j])] / values[real[j]].sqrt()
            });
            append(&mut self.vectors, unit.as_ref());
            self.values.extend(real.iter().map(|&j| values[j]));
            append(&mut null, pick_columns(rest.as_ref(), &zero).as_ref());
            rest.truncate(order, unresolved);
        }
        append(&mut null, rest.as_ref());
        Ok(null)
    }

    /// F on the `basis`, once that is conjugate to the eigenvectors so far. A share ε of a large one would
    /// otherwise hide the small eigenvalues.
    fn project(&self, basis: &mut Mat<f64>) -> Result<Mat<f64>> {
        for _ in 0..2 {
            let overlap = self.overlap(basis.as_ref())?;
            *basis -= &self.vectors * overlap;
        }
        self.square.on(Some(basis.as_ref()))
    }

    /// VᵀF·`basis`, for the eigenvectors V so far.
    fn overlap(&self, basis: MatRef<'_, f64>) -> Result<Mat<f64>> {
        if self.values.is_empty() {
            return Ok(Mat::zeros(0, basis.ncols()));
        }
        Ok(self.vectors.transpose() * self.square.times(basis)?)
    }

    /// For each column z, the zᵀFz that could be rounding, or what is left of earlier eigenvectors.
    fn floors_of(&self, basis: MatRef<'_, f64>) -> Result<Vec<f64>> {
        let own = self
            .floors
            .map_or_else(|| Ok(vec![0.0; basis.ncols()]), |floors| floors(basis))?;
        let gross = gross_lengths(basis, &self.lengths);
        let overlap = self.overlap(basis)?;
        let floor = |j: usize| {
            (ZERO_WITHIN * self.epsilon * gross[j]).powi(2)
                + ZERO_WITHIN * (own[j] + overlap.col(j).squared_norm_l2())
        };
        Ok((0..basis.ncols()).map(floor).collect())
    }
}

fn append(matrix: &mut Mat<f64>, columns: MatRef<'_, f64>) {
    let before = matrix.ncols();
    matrix.resize_with(columns.nrows(), before + columns.ncols(), |i, j| {
        columns[(i, j - before)]
    });
}
