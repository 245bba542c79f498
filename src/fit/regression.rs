//! Ordinary least squares as an estimator.

use crate::Result;
use crate::direct::Pseudoinverse;
use crate::error::{ensure, ensure_len};
use crate::operator::LinearOperator;
use crate::operator::product;
use crate::vector::{Real, Vector, convert, ensure_finite, norm};

/// The shortest coefficients c that minimise ‖y − Xc‖, for any shape and rank of X.
///
/// X has one row per sample. There is no implicit intercept: give a column of ones.
///
/// ```
/// use weightspace::{LinearRegression, operator::Dense};
///
/// let x = Dense::from_rows(&[[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]])?;
/// let line = LinearRegression::fit(&x, &[1.0, 3.0, 5.0])?;
/// let at_three = line.predict(&Dense::from_rows(&[[1.0, 3.0]])?)?;
/// assert!(f64::abs(at_three[0] - 7.0) < 1e-12);
/// # Ok::<(), weightspace::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct LinearRegression<T = f64> {
    coefficients: Vec<T>,
    rank: usize,
    singular_values: Vec<f64>,
}

impl<T: Real> LinearRegression<T> {
    /// Fits `y` by the columns of `x`.
    pub fn fit(x: &impl LinearOperator<[T]>, y: &[T]) -> Result<Self> {
        ensure_len("the data", y.len(), x.shape().rows, "rows of the matrix")?;
        let inverse = Pseudoinverse::new(x)?;
        Ok(Self {
            coefficients: inverse.solve(y)?,
            rank: inverse.rank(),
            singular_values: inverse.singular_values()?,
        })
    }

    /// X·c for new samples.
    pub fn predict(&self, x: &impl LinearOperator<[T]>) -> Result<Vec<T>> {
        ensure_len(
            "a row of the matrix",
            x.shape().cols,
            self.coefficients.len(),
            "coefficients",
        )?;
        product(x, &self.coefficients[..])
    }

    /// R² = 1 − ‖y − Xc‖²/‖y − mean(y)‖². It is undefined, and refused, for a constant y.
    pub fn score(&self, x: &impl LinearOperator<[T]>, y: &[T]) -> Result<f64> {
        ensure_len("the data", y.len(), x.shape().rows, "rows of the matrix")?;
        ensure_finite("the data", y)?;
        ensure!(
            y.iter().any(|value| *value != y[0]),
            InvalidInput,
            "R² needs data that varies, but all values are equal"
        );
        let (y, mut residual): (Vec<f64>, Vec<f64>) = (convert(y), convert(&self.predict(x)?));
        residual.axpby(1.0, &y, -1.0);
        let mean = y.iter().sum::<f64>() / y.len() as f64;
        let centred: Vec<f64> = y.iter().map(|y| y - mean).collect();
        Ok(1.0 - (norm(&residual[..])? / norm(&centred[..])?).powi(2))
    }

    /// The coefficients c.
    pub fn coefficients(&self) -> &[T] {
        &self.coefficients
    }

    /// The rank of X, which does not depend on the units of its columns.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The singular values of X, largest first.
    pub fn singular_values(&self) -> &[f64] {
        &self.singular_values
    }
}
