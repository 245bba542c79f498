//! A factor A of a semidefinite matrix C = AAᵀ, of full column rank.
//!
//! It is the Cholesky factor with diagonal pivoting (Higham, 1990) of C scaled to a unit diagonal.
//! The entries are taken as exact, however they are stored. Only if they make C indefinite, as
//! those of a singular matrix do when they are rounded, is A made from eigenvectors.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt_pivoting::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::{ColRef, Mat, Side};

use super::symmetric::inverse_scale;
use super::{failed, times};
use crate::Result;
use crate::matrix::parallelism;
use crate::operator::matrices::scaled_rows;
use crate::operator::{OnHost, Shape};
use crate::vector::Probes;

pub(crate) struct Root {
    /// √Cᵢᵢ.
    scale: Vec<f64>,
    factor: Mat<f64>,
    /// Whether negative eigenvalues were removed, so that AAᵀ is not C to rounding.
    pub is_clipped: bool,
    /// The least that any column adds to a standard deviation of 1.
    pub least_pivot: f64,
}

impl Root {
    pub fn new(matrix: &Mat<f64>) -> Result<Self> {
        let order = matrix.nrows();
        let scale: Vec<f64> = (0..order).map(|i| matrix[(i, i)].max(0.0).sqrt()).collect();
        let inverse = inverse_scale(&scale);
        let scaled = Mat::from_fn(order, order, |i, j| {
            matrix[(i.max(j), i.min(j))] * inverse[i] * inverse[j]
        });
        let pivoted = pivoted_cholesky(&scaled).filter(|factor| reproduces(factor, &scaled));
        let is_clipped = pivoted.is_none();
        let factor = pivoted.map_or_else(|| clipped_eigenvectors(&scaled), Ok)?;
        let least_pivot = factor
            .col_iter()
            .map(|column| column.norm_max())
            .fold(1.0, f64::min);
        let mut factor = scaled_rows(factor, &scale);
        equalise_repeats(&mut factor, matrix);
        Ok(Self {
            scale,
            factor,
            is_clipped,
            least_pivot,
        })
    }

    /// The standard deviations √Cᵢᵢ.
    pub fn scale(&self) -> &[f64] {
        &self.scale
    }

    /// A.
    pub fn into_matrix(self) -> Mat<f64> {
        self.factor
    }

    /// A, as an operator.
    pub fn factor(&self) -> OnHost<impl Fn(Vec<f64>, bool) -> Vec<f64>> {
        let product = |x: Vec<f64>, transposed| {
            times(
                if transposed {
                    self.factor.transpose()
                } else {
                    self.factor.as_ref()
                },
                &x,
            )
        };
        OnHost {
            shape: Shape::new(self.factor.nrows(), self.factor.ncols()),
            product,
        }
    }

    /// An X with XᵀA = I, for which Xᵀx is the w that brings A·w nearest to x in standard deviations.
    pub fn dual_basis(&self) -> Mat<f64> {
        let inverse = inverse_scale(&self.scale);
        let qr = scaled_rows(self.factor.clone(), &inverse).qr();
        let mut basis = qr.compute_thin_Q();
        qr.thin_R()
            .solve_upper_triangular_in_place(basis.transpose_mut());
        scaled_rows(basis, &inverse)
    }

    /// Xᵀx.
    pub fn weights_of(&self, x: Vec<f64>) -> Vec<f64> {
        times(self.dual_basis().transpose(), &x)
    }
}

/// The columns of the factor up to the first pivot that is only rounding.
fn pivoted_cholesky(matrix: &Mat<f64>) -> Option<Mat<f64>> {
    let order = matrix.nrows();
    if matrix.norm_max() == 0.0 {
        return Some(Mat::zeros(order, 0));
    }
    let mut lower = matrix.clone();
    let mut rows = vec![0usize; order];
    let mut places = vec![0usize; order];
    let threads = parallelism((order as f64).powi(3) / 1e3);
    let mut memory = MemBuffer::new(cholesky_in_place_scratch::<usize, f64>(
        order,
        threads,
        Default::default(),
    ));
    let stack = MemStack::new(&mut memory);
    let (found, _) = cholesky_in_place(
        lower.as_mut(),
        &mut rows,
        &mut places,
        threads,
        stack,
        Default::default(),
    )
    .ok()?;
    // faer stops at order·ε, which a small matrix's rounding can exceed.
    let rank = (0..found.rank)
        .take_while(|&k| lower[(k, k)].powi(2) > 8.0 * f64::EPSILON)
        .count();
    Some(Mat::from_fn(order, rank, |i, k| {
        if places[i] >= k {
            lower[(places[i], k)]
        } else {
            0.0
        }
    }))
}

/// Whether `factor`·`factor`ᵀ is `matrix` to rounding, on a random vector.
fn reproduces(factor: &Mat<f64>, matrix: &Mat<f64>) -> bool {
    let order = matrix.nrows();
    let probe: Vec<f64> = Probes::new().host(order);
    let probe = ColRef::from_slice(&probe);
    let gap = matrix * probe - factor * (factor.transpose() * probe);
    gap.norm_max() <= 64.0 * f64::EPSILON * (order as f64).powf(1.5)
}

/// The rounding that made one eigenvalue negative has made others of its size, of either sign.
fn clipped_eigenvectors(matrix: &Mat<f64>) -> Result<Mat<f64>> {
    let order = matrix.nrows();
    let eigen = matrix
        .self_adjoint_eigen(Side::Lower)
        .map_err(|e| failed("eigendecomposition", e))?;
    let values: Vec<f64> = eigen.S().column_vector().iter().copied().collect();
    let cutoff = (-2.0 * values[0]).max(4.0 * f64::EPSILON * values[order - 1]);
    let dropped = values.partition_point(|&value| value <= cutoff);
    Ok(Mat::from_fn(order, order - dropped, |i, k| {
        eigen.U()[(i, dropped + k)] * values[dropped + k].sqrt()
    }))
}

/// Unknowns at one site have equal rows in C. Rows of A that differed by rounding would let exact
/// data that disagree there move every other unknown.
fn equalise_repeats(factor: &mut Mat<f64>, matrix: &Mat<f64>) {
    for i in 0..matrix.nrows() {
        let variance = matrix[(i, i)];
        let is_same = |&j: &usize| matrix[(j, j)] == variance && matrix.col(j) == matrix.col(i);
        if let Some(first) = (0..i).filter(|&j| matrix[(j, i)] == variance).find(is_same) {
            (0..factor.ncols()).for_each(|k| factor[(i, k)] = factor[(first, k)]);
        }
    }
}
