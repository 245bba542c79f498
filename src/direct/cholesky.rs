//! The inverse of a stored definite matrix, by a dense or sparse Cholesky factor.

use faer::linalg::solvers::Solve;
use faer::sparse::linalg::solvers::Llt as SparseLlt;
use faer::sparse::{SparseColMat, Triplet};
use faer::{Mat, MatMut, Side};

use super::{Lower, StoredSymmetric, failed};
use crate::error::ensure;
use crate::operator::Entries;
use crate::vector::{Probes, norm};
use crate::{Error, ErrorKind, Result};

enum Factor {
    Dense(Lower),
    Sparse(SparseLlt<usize, f64>),
}

/// The factor of a matrix scaled to a unit diagonal.
pub(crate) struct Cholesky {
    factor: Factor,
    /// About the condition number of the scaled matrix.
    pub condition: f64,
}

impl Cholesky {
    /// Factors the matrix with each row and column that is not `kept` replaced by the identity's.
    pub fn new(
        name: &str,
        matrix: &StoredSymmetric,
        entries: &dyn Entries,
        kept: &dyn Fn(usize) -> bool,
    ) -> Result<Self> {
        let n = matrix.scale.len();
        let for_lower = |visit: &mut dyn FnMut(usize, usize, f64)| {
            (0..n).for_each(|i| visit(i, i, 1.0));
            matrix.for_lower(entries, |i, j, value| {
                if i != j && kept(i) && kept(j) {
                    visit(i, j, value);
                }
            });
        };
        let not_definite = || {
            let remedy = "Every combination of observations needs some noise of its own";
            Error::new(ErrorKind::NotPositive, format!("{name} is not positive definite. {remedy}"))
        };
        let factor = if entries.stored() / 4 >= n.saturating_mul(n) / 16 {
            let mut lower = Mat::<f64>::zeros(n, n);
            for_lower(&mut |i, j, value| lower[(i, j)] += value);
            Factor::Dense(Lower::of(lower).ok_or_else(not_definite)?)
        } else {
            let mut triplets = Vec::new();
            for_lower(&mut |i, j, value| triplets.push(Triplet::new(i, j, value)));
            let lower = SparseColMat::try_new_from_triplets(n, n, &triplets).map_err(|e| failed("sparse copy", e))?;
            Factor::Sparse(lower.sp_cholesky(Side::Lower).map_err(|error| match error {
                faer::sparse::linalg::LltError::Numeric(_) => not_definite(),
                other => failed("sparse Cholesky factorisation", other),
            })?)
        };
        let mut cholesky = Self { factor, condition: 1.0 };

        // A singular matrix can factor by luck in the rounding: two inverse iterations show it.
        let mut x: Vec<f64> = Probes::new().host(n);
        cholesky.solve(&mut x);
        let first = norm(&x[..])?;
        cholesky.solve(&mut x);
        cholesky.condition = matrix.norm() * norm(&x[..])? / first;
        ensure!(n == 0 || cholesky.condition * f64::EPSILON < 0.01, NotPositive, "{}", not_definite());
        Ok(cholesky)
    }

    /// That of the scaled matrix, if the factor is dense.
    pub fn log_determinant(&self) -> Option<f64> {
        if let Factor::Dense(factor) = &self.factor { Some(factor.log_determinant()) } else { None }
    }

    /// Applies the inverse of the scaled matrix.
    pub fn solve(&self, x: &mut [f64]) {
        let x = MatMut::from_column_major_slice_mut(x, x.len(), 1);
        match &self.factor {
            Factor::Dense(factor) => factor.solve(x),
            Factor::Sparse(factor) => factor.solve_in_place(x),
        }
    }
}
