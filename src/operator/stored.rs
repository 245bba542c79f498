//! What a stored matrix can do beyond products. `matrix/` holds the implementations.

use faer::{Mat, MatRef};

use crate::Result;
use crate::vector::{PerEntry, Real};

/// A matrix A of the library's own.
pub trait StoredMatrix<T: Real> {
    /// The memory that its entries take.
    fn bytes(&self) -> f64;

    /// The cost of one product, in dense entries read.
    fn work_per_product(&self) -> f64;

    /// The diagonal of AᵀDA.
    fn weighted_column_squares(&self, weights: Option<&[T]>) -> Result<Vec<f64>>;

    /// Its rows as dense ones, if it is a dense matrix or an ensemble.
    fn dense(&self) -> Option<&dyn DenseMatrix<T>> {
        None
    }

    /// A·`factor`, row after row, for a matrix whose columns lie on many processes. Collective.
    fn times_split_factor(&self, _factor: Multiple<'_, T>) -> Result<Option<Vec<T>>> {
        Ok(None)
    }
}

/// A matrix A whose rows are dense. Each method is one pass over it, with sums in `f64`.
pub trait DenseMatrix<T: Real>: Sync {
    /// The number of columns.
    fn width(&self) -> usize;

    /// The lower triangle of AᵀDA.
    fn gram(&self, weights: Option<&[T]>) -> Result<Mat<f64>>;

    /// The lower triangle of A·S²·Aᵀ, for a diagonal S of `scales`.
    fn outer_gram(&self, scales: Option<&PerEntry<T>>) -> Result<Mat<f64>>;

    /// The squared length of each row of A·`upper`, or of A itself.
    fn row_squares_times(&self, upper: Option<MatRef<'_, f64>>) -> Result<Vec<f64>>;

    /// Sets each `out` to the sum of its terms, weight × row. Nearby rows should come together.
    fn combine_rows(&self, sums: &mut [RowSum<'_, T>]);
}

/// One combination of a matrix's rows.
#[derive(Debug)]
pub struct RowSum<'a, T> {
    pub(crate) terms: &'a [(usize, T)],
    pub(crate) out: &'a mut [T],
}

/// `scale` times a dense matrix.
#[derive(Clone, Copy)]
pub struct Multiple<'a, T> {
    pub(crate) scale: f64,
    pub(crate) matrix: &'a dyn DenseMatrix<T>,
}

impl<T: Real> Multiple<'_, T> {
    /// [`DenseMatrix::combine_rows`] of the multiple.
    pub(crate) fn combine_rows(&self, sums: &mut [RowSum<'_, T>]) {
        self.matrix.combine_rows(sums);
        if self.scale != 1.0 {
            sums.iter_mut()
                .for_each(|sum| crate::vector::Vector::scale(sum.out, self.scale));
        }
    }
}

crate::debug::debug_as!([T] Multiple<'_, T>, |this| scale: this.scale);
