//! A dense matrix in either order, owned or borrowed.

use std::borrow::Cow;
use std::ops::Range;

use super::kernel::lines::{ByColumns, ByRows};
use super::kernel::{Threaded, threaded_products};
use super::{Entries, LinearOperator, Shape};
use crate::Result;
use crate::error::{ensure, ensure_len, fail};
use crate::vector::{Pool, Real, Widen, first_not_finite};

/// A dense matrix with entries of type `S`, which applies to vectors of type `T`.
///
/// It takes a `Vec` or borrows a slice, and never copies either.
///
/// ```
/// use weightspace::{LinearOperator, operator::Dense};
///
/// let stored: [f32; 6] = [2.0, 1.0, 1.0, 3.0, 0.0, 1.0];
/// let matrix = Dense::row_major(3, 2, &stored)?.widened();
/// let mut y = [0.0f64; 3];
/// matrix.apply(&[1.0, 2.0], &mut y)?;
/// assert_eq!(y, [4.0, 7.0, 2.0]);
/// # Ok::<(), weightspace::Error>(())
/// ```
#[derive(Clone)]
pub struct Dense<'a, S: Real = f64, T: Real = S> {
    shape: Shape,
    row_major: bool,
    values: Cow<'a, [S]>,
    accumulators: Pool<[T]>,
}

impl<'a, S: Real> Dense<'a, S> {
    /// A matrix stored row after row, as in C and NumPy.
    pub fn row_major(rows: usize, cols: usize, values: impl Into<Cow<'a, [S]>>) -> Result<Self> {
        Self::new(Shape::new(rows, cols), true, values.into())
    }

    /// A matrix stored column after column, as in Fortran, MATLAB and Julia.
    pub fn column_major(rows: usize, cols: usize, values: impl Into<Cow<'a, [S]>>) -> Result<Self> {
        Self::new(Shape::new(rows, cols), false, values.into())
    }

    /// A copy of the given rows.
    pub fn from_rows(rows: &[impl AsRef<[S]>]) -> Result<Self> {
        let cols = rows.first().map_or(0, |row| row.as_ref().len());
        for (i, row) in rows.iter().enumerate() {
            ensure_len("it", row.as_ref().len(), cols, "entries of row 0").map_err(|e| e.at(format!("row {i}")))?;
        }
        Self::row_major(rows.len(), cols, rows.iter().flat_map(AsRef::as_ref).copied().collect::<Vec<S>>())
    }

    fn new(shape: Shape, row_major: bool, values: Cow<'a, [S]>) -> Result<Self> {
        let given = values.len();
        ensure!(
            shape.rows.checked_mul(shape.cols) == Some(given),
            Shape,
            "{given} values do not fill a {shape} matrix; give one for each row and column"
        );
        if let Some(k) = first_not_finite(&values) {
            let (i, j) = if row_major { (k / shape.cols, k % shape.cols) } else { (k % shape.rows, k / shape.rows) };
            fail!(NotFinite, "the matrix is {} at row {i}, column {j}; every entry must be finite", values[k]);
        }
        Ok(Self { shape, row_major, values, accumulators: Pool::default() })
    }
}

impl<'a> Dense<'a, f32> {
    /// The same `f32` entries, applied to `f64` vectors in `f64` arithmetic.
    pub fn widened(self) -> Dense<'a, f32, f64> {
        Dense { shape: self.shape, row_major: self.row_major, values: self.values, accumulators: Pool::default() }
    }
}

impl<S: Widen<T>, T: Real> Dense<'_, S, T> {
    fn on_threads(&self, product: impl FnOnce(Threaded<'_, T>) -> Result) -> Result {
        let (shape, values, accumulators) = (self.shape, &*self.values, &self.accumulators);
        if self.row_major {
            return product(Threaded { kernel: &ByRows { shape, values }, accumulators });
        }
        let column = |j: usize| &values[j * shape.rows..][..shape.rows];
        let kernel = &ByColumns::<_, T, false> { shape, column, centre: &[], scale: T::one() };
        product(Threaded { kernel, accumulators })
    }
}

impl<S: Widen<T>, T: Real> LinearOperator<[T]> for Dense<'_, S, T> {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn entries(&self) -> Option<&dyn Entries> {
        Some(self)
    }

    threaded_products!();
}

impl<S: Real, T: Real> Entries for Dense<'_, S, T> {
    fn for_each(&self, rows: Range<usize>, visit: &mut dyn FnMut(usize, usize, f64)) {
        let Shape { rows: height, cols: width } = self.shape;
        let rows = rows.start..rows.end.min(height);
        if self.row_major {
            rows.for_each(|i| (0..width).for_each(|j| visit(i, j, self.values[i * width + j].as_f64())));
        } else {
            (0..width).for_each(|j| rows.clone().for_each(|i| visit(i, j, self.values[j * height + i].as_f64())));
        }
    }

    fn stored(&self) -> usize {
        self.values.len()
    }

    fn epsilon(&self) -> f64 {
        S::EPSILON
    }
}
