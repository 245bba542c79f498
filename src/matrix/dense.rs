//! A dense matrix in either order, owned or borrowed.

use std::borrow::Cow;
use std::ops::Range;

use super::kernel::lines::{ByColumns, ByRows};
use super::kernel::{OnThreads, Threaded, threaded_products};
use crate::Result;
use crate::debug::debug_as;
use crate::error::{ensure, ensure_len, fail};
use crate::operator::{Call, Entries, LinearOperator, Shape};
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
    storage: Storage<'a, S>,
    accumulators: Pool<[T]>,
}

#[derive(Clone)]
enum Storage<'a, S: Real> {
    Rows(Cow<'a, [S]>),
    Columns(Cow<'a, [S]>),
    /// Columns with gaps between them.
    #[cfg(any(feature = "faer", feature = "ndarray"))]
    Spaced(Vec<&'a [S]>),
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
            ensure_len("it", row.as_ref().len(), cols, "entries of row 0")
                .map_err(|e| e.at(format!("row {i}")))?;
        }
        Self::row_major(
            rows.len(),
            cols,
            rows.iter()
                .flat_map(AsRef::as_ref)
                .copied()
                .collect::<Vec<S>>(),
        )
    }

    fn new(shape: Shape, row_major: bool, values: Cow<'a, [S]>) -> Result<Self> {
        let given = values.len();
        ensure!(
            shape.rows.checked_mul(shape.cols) == Some(given),
            Shape,
            "{given} values do not fill a {shape} matrix; give one for each row and column"
        );
        if let Some(k) = first_not_finite(&values) {
            let (i, j) = if row_major {
                (k / shape.cols, k % shape.cols)
            } else {
                (k % shape.rows, k / shape.rows)
            };
            fail!(
                NotFinite,
                "the matrix is {} at row {i}, column {j}; every entry must be finite",
                values[k]
            );
        }
        let storage = if row_major {
            Storage::Rows(values)
        } else {
            Storage::Columns(values)
        };
        Ok(Self {
            shape,
            storage,
            accumulators: Pool::default(),
        })
    }

    /// Rows that the library has made from finite numbers. A solver finds an overflow in them.
    pub(crate) fn of_products(shape: Shape, values: Vec<S>) -> Self {
        Self {
            shape,
            storage: Storage::Rows(values.into()),
            accumulators: Pool::default(),
        }
    }

    /// Borrows columns that have `rows` entries each.
    #[cfg(any(feature = "faer", feature = "ndarray"))]
    pub(super) fn of_columns(rows: usize, columns: Vec<&'a [S]>) -> Result<Self> {
        for (j, column) in columns.iter().enumerate() {
            crate::vector::ensure_finite("the matrix", column)
                .map_err(|error| error.at(format!("column {j}")))?;
        }
        Ok(Self {
            shape: Shape::new(rows, columns.len()),
            storage: Storage::Spaced(columns),
            accumulators: Pool::default(),
        })
    }
}

impl<'a> Dense<'a, f32> {
    /// The same `f32` entries, applied to `f64` vectors in `f64` arithmetic.
    pub fn widened(self) -> Dense<'a, f32, f64> {
        Dense {
            shape: self.shape,
            storage: self.storage,
            accumulators: Pool::default(),
        }
    }
}

impl<S: Widen<T>, T: Real> OnThreads for Dense<'_, S, T> {
    type Scalar = T;

    fn on_threads<R>(&self, product: impl FnOnce(Threaded<'_, T>) -> R) -> R {
        let shape = self.shape;
        let accumulators = &self.accumulators;
        if let Storage::Rows(values) = &self.storage {
            return product(Threaded {
                kernel: &ByRows { shape, values },
                accumulators,
            });
        }
        let column = |j: usize| self.line(j);
        let kernel = &ByColumns::<_, T, false> {
            shape,
            column,
            centre: &[],
            scale: T::one(),
        };
        product(Threaded {
            kernel,
            accumulators,
        })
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

impl<S: Real, T: Real> Dense<'_, S, T> {
    /// A row or a column, whichever is contiguous.
    #[inline]
    fn line(&self, index: usize) -> &[S] {
        match &self.storage {
            Storage::Rows(values) => &values[index * self.shape.cols..][..self.shape.cols],
            Storage::Columns(values) => &values[index * self.shape.rows..][..self.shape.rows],
            #[cfg(any(feature = "faer", feature = "ndarray"))]
            Storage::Spaced(columns) => columns[index],
        }
    }
}

impl<S: Real, T: Real> Entries for Dense<'_, S, T> {
    fn for_each(&self, rows: Range<usize>, visit: &mut dyn FnMut(usize, usize, f64)) {
        let rows = rows.start.min(self.shape.rows)..rows.end.min(self.shape.rows);
        if let Storage::Rows(_) = self.storage {
            rows.for_each(|i| {
                self.line(i)
                    .iter()
                    .enumerate()
                    .for_each(|(j, value)| visit(i, j, value.as_f64()))
            });
        } else {
            (0..self.shape.cols).for_each(|j| {
                rows.clone()
                    .for_each(|i| visit(i, j, self.line(j)[i].as_f64()))
            });
        }
    }

    fn stored(&self) -> usize {
        self.shape.rows * self.shape.cols
    }

    fn epsilon(&self) -> f64 {
        S::EPSILON
    }
}

debug_as!([S: Real, T: Real] Dense<'_, S, T>, |this| shape: this.shape);
