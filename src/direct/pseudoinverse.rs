//! The pseudoinverse of a small matrix, as an operator.

use std::marker::PhantomData;

use faer::Mat;

use super::{Shortest, Target, Weighted, failed, wide};
use crate::debug::debug_as;
use crate::error::ensure_len;
use crate::operator::check::Tester;
use crate::operator::{LinearOperator, Shape, Structure, to_matrix};
use crate::vector::{Real, convert, ensure_finite};
use crate::{Error, ErrorKind, Result};

/// G†, which maps y to the shortest x that minimises ‖y − Gx‖.
///
/// It holds a dense `f64` copy of G, and its pivoted LU factors.
///
/// ```
/// use weightspace::{Pseudoinverse, operator::Dense};
///
/// let inverse = Pseudoinverse::new(&Dense::from_rows(&[[1.0, 2.0], [2.0, 4.0]])?)?;
/// assert_eq!(inverse.rank(), 1);
/// let x = inverse.solve(&[5.0, 10.0])?;
/// assert!(f64::hypot(x[0] - 1.0, x[1] - 2.0) < 1e-14);
/// # Ok::<(), weightspace::Error>(())
/// ```
pub struct Pseudoinverse<T = f64> {
    factored: Shortest,
    scalar: PhantomData<T>,
}

impl<T: Real> Pseudoinverse<T> {
    /// Factors any operator: a stored matrix by its entries, another by one product per column.
    ///
    /// A column counts as dependent once all that the others leave of it is rounding. So the rank
    /// does not depend on the units of rows or columns.
    pub fn new(operator: &impl LinearOperator<[T]>) -> Result<Self> {
        Tester::<[T]>::new(&[]).user_parts(operator)?;
        let matrix = to_matrix(operator, &[])?;
        let magnitudes = rounding_magnitudes::<T>(&matrix);
        let not_finite = || {
            Error::new(
                ErrorKind::NotFinite,
                "the matrix is not finite; every entry must be",
            )
        };
        let factored = Shortest::new(
            Weighted {
                magnitudes,
                ..Weighted::plain(matrix)
            },
            None,
        )?
        .ok_or_else(not_finite)?;
        Ok(Self {
            factored,
            scalar: PhantomData,
        })
    }

    /// The number of independent columns.
    pub fn rank(&self) -> usize {
        self.factored.rank()
    }

    /// All singular values of G in its own units, largest first. Computed on each call.
    pub fn singular_values(&self) -> Result<Vec<f64>> {
        self.factored
            .weighted
            .matrix
            .0
            .singular_values()
            .map_err(|error| failed("SVD", error))
    }

    /// G†·y, refined.
    pub fn solve(&self, y: &[T]) -> Result<Vec<T>> {
        ensure_len("the data", y.len(), self.shape().cols, "rows of the matrix")?;
        ensure_finite("the data", y)?;
        let fitted = self
            .factored
            .fit(&Target::exact(&wide::widened(&convert(y))))?;
        Ok(convert(&wide::rounded(&fitted.x)))
    }
}

/// The [magnitudes](Weighted::magnitudes) of a matrix in a problem whose arithmetic is in `T`.
///
/// An `f32` answer cannot use a column that differs from the others only by the rounding of `f32`.
/// Whole numbers, and numbers that leave their last bits unused, have not been rounded.
pub(crate) fn rounding_magnitudes<T: Real>(matrix: &Mat<f64>) -> Option<Mat<f64>> {
    // The factorisation itself allows for 64 roundings of each magnitude.
    let coarseness = T::EPSILON / f64::EPSILON / 16.0;
    let magnitude = |entry: f64| {
        let is_whole = entry.fract() == 0.0 && entry.abs() <= 2.0 / T::EPSILON;
        let is_short = (entry as f32).to_bits().trailing_zeros() >= 12;
        entry.abs()
            * if is_whole || is_short {
                1.0
            } else {
                coarseness
            }
    };
    (coarseness > 1.0).then(|| {
        Mat::from_fn(matrix.nrows(), matrix.ncols(), |i, j| {
            magnitude(matrix[(i, j)])
        })
    })
}

/// The products are those of the factors, without the refinement of [`solve`](Self::solve).
impl<T: Real> LinearOperator<[T]> for Pseudoinverse<T> {
    fn shape(&self) -> Shape {
        self.factored.weighted.matrix.size().transposed()
    }

    fn apply(&self, y: &[T], x: &mut [T]) -> Result {
        self.shape().ensure_fits(y, x)?;
        x.copy_from_slice(&convert(&self.factored.inverse_times(&convert(y))));
        Ok(())
    }

    fn apply_transpose(&self, x: &[T], y: &mut [T]) -> Result {
        self.shape().ensure_fits(y, x)?;
        y.copy_from_slice(&convert(
            &self.factored.inverse_transpose_times(&convert(x)),
        ));
        Ok(())
    }

    fn structure(&self) -> Structure<'_, [T]> {
        Structure::Library
    }
}

debug_as!([T: Real] Pseudoinverse<T>, |this| shape: this.shape(), rank: this.rank());
