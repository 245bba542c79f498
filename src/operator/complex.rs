//! Complex operators, seen as real ones on interleaved real and imaginary parts.

use std::marker::PhantomData;

use bytemuck::{cast_slice, cast_slice_mut};
use num_complex::Complex;

use super::{LinearOperator, Shape};
use crate::Result;
use crate::vector::Real;

/// A complex matrix G that is known by its products. Wrap it in [`Interleaved`] to solve with it.
pub trait ComplexOperator<T: Real = f64> {
    /// The number of complex rows and columns.
    fn shape(&self) -> Shape;
    /// y ← G·x.
    fn apply(&self, x: &[Complex<T>], y: &mut [Complex<T>]) -> Result;
    /// x ← Gᴴ·y, with the **conjugate** transpose.
    fn apply_adjoint(&self, y: &[Complex<T>], x: &mut [Complex<T>]) -> Result;
}

/// A complex operator as a real one of twice the size, on vectors (re₀, im₀, re₁, im₁, …).
/// Nothing is copied.
///
/// The real transpose is the complex conjugate transpose. A standard deviation, of the noise or of
/// the prior, is that of each real part and of each imaginary part: for circular noise with
/// E|e|² = σ², give σ/√2. A per-observation input has two entries for each complex observation.
///
/// ```
/// use weightspace::num_complex::Complex64;
/// use weightspace::operator::{ComplexOperator, Interleaved};
/// use weightspace::{Noise, Prior, Problem, Result, Shape};
///
/// struct QuarterTurn;
///
/// impl ComplexOperator for QuarterTurn {
///     fn shape(&self) -> Shape {
///         Shape::new(1, 1)
///     }
///     fn apply(&self, x: &[Complex64], y: &mut [Complex64]) -> Result {
///         Ok(y[0] = Complex64::I * x[0])
///     }
///     fn apply_adjoint(&self, y: &[Complex64], x: &mut [Complex64]) -> Result {
///         Ok(x[0] = Complex64::I.conj() * y[0])
///     }
/// }
///
/// let problem = Problem::new(Interleaved::new(QuarterTurn), Noise::std(1.0)?, Prior::std(1.0)?)?;
/// let solution = problem.solve(Interleaved::reals(&[Complex64::new(0.0, 2.0)]))?;
/// let u = Interleaved::complexes(solution.u())?;
/// assert!((u[0] - 1.0).norm() < 1e-6);
/// # Ok::<(), weightspace::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Interleaved<G = (), T = f64>(G, PhantomData<T>);

impl<T: Real, G: ComplexOperator<T>> Interleaved<G, T> {
    /// The real form of `operator`.
    pub fn new(operator: G) -> Self {
        Self(operator, PhantomData)
    }
}

impl<T: Real> Interleaved<(), T> {
    /// Complex numbers as interleaved reals, such as data for a solve.
    pub fn reals(values: &[Complex<T>]) -> &[T] {
        cast_slice(values)
    }

    /// Interleaved reals as complex numbers, such as a solution.
    pub fn complexes(values: &[T]) -> Result<&[Complex<T>]> {
        let len = values.len();
        crate::error::ensure!(
            len.is_multiple_of(2),
            Shape,
            "{len} reals are not pairs of real and imaginary parts"
        );
        Ok(cast_slice(values))
    }
}

impl<T: Real, G: ComplexOperator<T>> LinearOperator<[T]> for Interleaved<G, T> {
    fn shape(&self) -> Shape {
        let complex = self.0.shape();
        Shape::new(2 * complex.rows, 2 * complex.cols)
    }

    fn apply(&self, x: &[T], y: &mut [T]) -> Result {
        self.shape().ensure_fits(x, y)?;
        self.0.apply(cast_slice(x), cast_slice_mut(y))
    }

    fn apply_transpose(&self, y: &[T], x: &mut [T]) -> Result {
        self.shape().ensure_fits(x, y)?;
        self.0.apply_adjoint(cast_slice(y), cast_slice_mut(x))
    }
}
