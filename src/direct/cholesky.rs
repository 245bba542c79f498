//! The inverse of a stored definite matrix, by a dense or sparse Cholesky factor.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::sparse::linalg::cholesky::{
    LltRef, SymbolicCholesky, SymmetricOrdering, factorize_symbolic_cholesky,
};
use faer::sparse::{SparseColMat, Triplet};
use faer::{Conj, MatMut, Par, Side};

use super::{Lower, StoredSymmetric};
use crate::error::ensure;
use crate::matrix::parallelism;
use crate::operator::matrices::zero_matrix;
use crate::operator::{Entries, Shape};
use crate::vector::{Probes, default_budget, fits_in_memory, norm, zeroed};
use crate::{Error, ErrorKind, Result};

/// A value and an index, which is what a factor without any fill takes for an entry of the matrix.
const BYTES_PER_ENTRY: f64 = 16.0;
/// The list of entries, its sorted copy and the ordering's graph take about this much for each.
const ANALYSIS_BYTES_PER_ENTRY: f64 = 64.0;

enum Factor {
    Dense(Lower),
    Sparse(Box<SymbolicCholesky<usize>>, Vec<f64>),
}

/// Why there is no factor.
enum Obstacle {
    NoRoom,
    NotDefinite,
}

/// Calls its argument with the (row, column, value) of each entry on and below the diagonal.
type ForLower<'a> = &'a dyn Fn(&mut dyn FnMut(usize, usize, f64));

impl Factor {
    fn dense(order: usize, for_lower: ForLower<'_>) -> Result<Self, Obstacle> {
        let mut lower = zero_matrix(Shape::new(order, order)).map_err(|_| Obstacle::NoRoom)?;
        for_lower(&mut |i, j, value| lower[(i, j)] += value);
        Lower::of(lower)
            .map(Self::Dense)
            .ok_or(Obstacle::NotDefinite)
    }

    /// For a matrix with about `count` entries. The pattern shows the factor's size before it is allocated.
    fn sparse(order: usize, count: usize, for_lower: ForLower<'_>) -> Result<Self, Obstacle> {
        if !fits_in_memory(ANALYSIS_BYTES_PER_ENTRY * count as f64) {
            return Err(Obstacle::NoRoom);
        }
        let mut triplets = Vec::new();
        for_lower(&mut |i, j, value| triplets.push(Triplet::new(i, j, value)));
        let lower = SparseColMat::try_new_from_triplets(order, order, &triplets)
            .map_err(|_| Obstacle::NoRoom)?;
        drop(triplets);
        let symbolic = factorize_symbolic_cholesky(
            lower.symbolic(),
            Side::Lower,
            SymmetricOrdering::Amd,
            Default::default(),
        )
        .map_err(|_| Obstacle::NoRoom)?;

        let bytes = 8.0 * symbolic.len_val() as f64;
        let one_copy = BYTES_PER_ENTRY * count as f64;
        let threads = parallelism((symbolic.len_val() as f64).powi(2) / order.max(1) as f64 / 20.0);
        let scratch = symbolic.factorize_numeric_llt_scratch::<f64>(threads, Default::default());
        if bytes > one_copy + default_budget(one_copy)
            || !fits_in_memory(bytes + scratch.size_bytes() as f64)
        {
            return Err(Obstacle::NoRoom);
        }
        let mut values = zeroed(symbolic.len_val()).map_err(|_| Obstacle::NoRoom)?;
        let mut memory = MemBuffer::try_new(scratch).map_err(|_| Obstacle::NoRoom)?;
        let stack = MemStack::new(&mut memory);
        symbolic
            .factorize_numeric_llt(
                &mut values,
                lower.as_ref(),
                Side::Lower,
                Default::default(),
                threads,
                stack,
                Default::default(),
            )
            .map_err(|_| Obstacle::NotDefinite)?;
        Ok(Self::Sparse(Box::new(symbolic), values))
    }
}

/// The factor of a matrix scaled to a unit diagonal.
pub(crate) struct Cholesky {
    factor: Factor,
    /// About the condition number of the scaled matrix.
    pub condition: f64,
}

impl Cholesky {
    /// Factors the matrix with each row and column that is not `kept` replaced by the identity's.
    ///
    /// `None` if the factor does not fit in memory, or if a sparse one fills in past the default budget.
    pub fn new(
        name: &str,
        matrix: &StoredSymmetric,
        entries: &dyn Entries,
        kept: &dyn Fn(usize) -> bool,
    ) -> Result<Option<Self>> {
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
            Error::new(
                ErrorKind::NotPositive,
                format!("{name} is not positive definite. {remedy}"),
            )
        };
        let is_dense = entries.stored() / 4 >= n.saturating_mul(n) / 16;
        let factor = if is_dense {
            Factor::dense(n, &for_lower)
        } else {
            Factor::sparse(n, entries.stored(), &for_lower)
        };
        let factor = match factor {
            Ok(factor) => factor,
            Err(Obstacle::NoRoom) => return Ok(None),
            Err(Obstacle::NotDefinite) => return Err(not_definite()),
        };
        let mut cholesky = Self {
            factor,
            condition: 1.0,
        };

        // A singular matrix can factor by luck in the rounding: two inverse iterations show it.
        let mut x: Vec<f64> = Probes::new().host(n);
        cholesky.solve(&mut x);
        let first = norm(&x[..])?;
        cholesky.solve(&mut x);
        cholesky.condition = matrix.norm() * norm(&x[..])? / first;
        ensure!(
            n == 0 || cholesky.condition * f64::EPSILON < 0.01,
            NotPositive,
            "{}",
            not_definite()
        );
        Ok(Some(cholesky))
    }

    /// That of the scaled matrix, if the factor is dense.
    pub fn log_determinant(&self) -> Option<f64> {
        if let Factor::Dense(factor) = &self.factor {
            Some(factor.log_determinant())
        } else {
            None
        }
    }

    /// Applies the inverse of the scaled matrix.
    pub fn solve(&self, x: &mut [f64]) {
        let x = MatMut::from_column_major_slice_mut(x, x.len(), 1);
        match &self.factor {
            Factor::Dense(factor) => factor.solve(x),
            Factor::Sparse(symbolic, values) => {
                let mut memory =
                    MemBuffer::new(symbolic.solve_in_place_scratch::<f64>(1, Par::Seq));
                LltRef::new(symbolic, values).solve_in_place_with_conj(
                    Conj::No,
                    x,
                    Par::Seq,
                    MemStack::new(&mut memory),
                );
            }
        }
    }
}
