//! Sparse Cholesky factors, in `f64` or in double-double, of matrices such as KᵀK + Q.

use std::ops::{AddAssign, Mul};

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::sparse::linalg::cholesky::{
    LltRef, SymbolicCholesky, SymmetricOrdering, factorize_symbolic_cholesky,
};
use faer::sparse::{SparseColMat, SymbolicSparseColMat};
use faer::traits::ComplexField;
use faer::{Conj, Mat, MatMut, Par, Side};

use super::wide::{WIDE_EPSILON, Wide};
use crate::matrix::parallelism;
use crate::operator::Terms;

/// The bytes for each entry of the matrix while it is ordered, beyond its value.
const ORDERING_BYTES: usize = 40;

/// The arithmetic of a factor.
pub(crate) trait Precision:
    ComplexField + Copy + From<f64> + AddAssign + Mul<Output = Self>
{
    const ROUNDING: f64;
    /// The time of an operation, beside one in `f64`.
    const COST: f64;
    fn rounded(self) -> f64;
}

impl Precision for f64 {
    const ROUNDING: f64 = f64::EPSILON;
    const COST: f64 = 1.0;
    fn rounded(self) -> f64 {
        self
    }
}

impl Precision for Wide {
    const ROUNDING: f64 = WIDE_EPSILON;
    const COST: f64 = 30.0;
    fn rounded(self) -> f64 {
        self.0
    }
}

/// The upper triangle of a symmetric matrix.
pub(crate) struct Upper<S> {
    matrix: SparseColMat<usize, S>,
    pub diagonal: Vec<f64>,
}

impl<S: Precision> Upper<S> {
    /// KᵀK + Q, from the sorted `rows` of K, its `columns`, and the rows of the symmetric Q that is
    /// `added`. `None` if that takes more than `most_bytes`.
    pub fn normal(
        rows: &Terms<f64>,
        columns: &Terms<f64>,
        added: &Terms<f64>,
        most_bytes: f64,
    ) -> Option<Self> {
        let order = columns.rows();
        let mut starts = vec![0];
        let mut indices = Vec::new();
        let mut values = Vec::new();
        let mut diagonal = Vec::with_capacity(order);
        let mut sums = vec![S::from(0.0); order];
        let mut last_seen = vec![usize::MAX; order];
        for j in 0..order {
            let mut add = |k: usize, term: S| {
                if std::mem::replace(&mut last_seen[k], j) != j {
                    sums[k] = S::from(0.0);
                    indices.push(k);
                }
                sums[k] += term;
            };
            add(j, S::from(0.0));
            for &(k, value) in added.of_row(j).iter().filter(|term| term.0 <= j) {
                add(k, S::from(value));
            }
            for &(i, in_column) in columns.of_row(j) {
                for &(k, in_row) in rows.of_row(i).iter().take_while(|term| term.0 <= j) {
                    add(k, S::from(in_column) * S::from(in_row));
                }
            }
            values.extend(indices[starts[j]..].iter().map(|&k| sums[k]));
            diagonal.push(sums[j].rounded());
            starts.push(indices.len());
            if (ORDERING_BYTES + size_of::<S>()) as f64 * indices.len() as f64 > most_bytes {
                return None;
            }
        }
        let pattern =
            SymbolicSparseColMat::new_unsorted_checked(order, order, starts, None, indices);
        Some(Self {
            matrix: SparseColMat::new(pattern, values),
            diagonal,
        })
    }

    pub fn raise_diagonal(&mut self, shift: f64) {
        for (j, entry) in self.diagonal.iter_mut().enumerate() {
            // Each column begins with its diagonal entry.
            self.matrix.val_of_col_mut(j)[0] += S::from(shift);
            *entry += shift;
        }
    }

    /// Gershgorin's limit on the norm of W·H·W, for the diagonal W that `weight` gives.
    pub fn norm(&self, weight: impl Fn(usize) -> f64) -> f64 {
        let mut sums = vec![0.0; self.diagonal.len()];
        for j in 0..sums.len() {
            for (k, value) in self.matrix.row_idx_of_col(j).zip(self.matrix.val_of_col(j)) {
                let magnitude = (weight(k) * value.rounded() * weight(j)).abs();
                sums[k] += magnitude;
                sums[j] += if k < j { magnitude } else { 0.0 };
            }
        }
        sums.into_iter().fold(0.0, f64::max)
    }

    /// Whether its factor is all but sure to take more than these multiply-adds, however it is ordered.
    pub fn is_too_wide(&self, multiply_adds: f64) -> bool {
        super::width::is_too_wide(self.matrix.symbolic(), multiply_adds / S::COST)
    }

    /// Orders the matrix by minimum degree. `None` if its factor would take more than `most_bytes`.
    pub fn analysed(self, most_bytes: f64) -> Option<Analysed<S>> {
        let pattern = self.matrix.symbolic();
        let symbolic = factorize_symbolic_cholesky(
            pattern,
            Side::Upper,
            SymmetricOrdering::Amd,
            Default::default(),
        )
        .ok()?;
        // As much again is work space.
        let bytes = 2.0 * size_of::<S>() as f64 * symbolic.len_val() as f64;
        (bytes <= most_bytes).then_some(Analysed {
            upper: self.matrix,
            symbolic,
        })
    }
}

/// A matrix, and the pattern of its factor.
pub(crate) struct Analysed<S> {
    upper: SparseColMat<usize, S>,
    symbolic: SymbolicCholesky<usize>,
}

impl<S: Precision> Analysed<S> {
    /// About the time of the factorisation, in multiply-adds of `f64`.
    pub fn work(&self) -> f64 {
        S::COST * (self.symbolic.len_val() as f64).powi(2) / self.symbolic.nrows().max(1) as f64
    }

    /// `None` if the matrix is not definite to rounding, or memory runs out.
    pub fn factor(self) -> Option<SparseLower<S>> {
        let threads = parallelism(self.work() / 20.0);
        let Self { upper, symbolic } = self;
        let mut values = Vec::new();
        values.try_reserve_exact(symbolic.len_val()).ok()?;
        values.resize(symbolic.len_val(), S::from(0.0));
        let mut memory = MemBuffer::try_new(
            symbolic.factorize_numeric_llt_scratch::<S>(threads, Default::default()),
        )
        .ok()?;
        let stack = MemStack::new(&mut memory);
        symbolic
            .factorize_numeric_llt(
                &mut values,
                upper.as_ref(),
                Side::Upper,
                Default::default(),
                threads,
                stack,
                Default::default(),
            )
            .ok()?;
        Some(SparseLower { symbolic, values })
    }
}

pub(crate) struct SparseLower<S> {
    symbolic: SymbolicCholesky<usize>,
    values: Vec<S>,
}

impl<S: Precision> SparseLower<S> {
    /// X ← H⁻¹·X.
    pub fn solve(&self, mut x: MatMut<'_, f64>) {
        let mut own = Mat::from_fn(x.nrows(), x.ncols(), |i, j| S::from(x[(i, j)]));
        let mut memory = MemBuffer::new(
            self.symbolic
                .solve_in_place_scratch::<S>(x.ncols(), Par::Seq),
        );
        let stack = MemStack::new(&mut memory);
        LltRef::new(&self.symbolic, &self.values).solve_in_place_with_conj(
            Conj::No,
            own.as_mut(),
            Par::Seq,
            stack,
        );
        faer::zip!(&mut x, &own).for_each(|faer::unzip!(x, own)| *x = own.rounded());
    }
}
