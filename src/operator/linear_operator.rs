//! The trait that every forward operator, covariance and factor implements.

use std::fmt;

use super::Entries;
use crate::Result;
use crate::error::ensure_len;
use crate::vector::Vector;

/// The size of an operator: it maps `cols` numbers to `rows` numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The length of the output of `apply`.
    pub rows: usize,
    /// The length of the input of `apply`.
    pub cols: usize,
}

impl Shape {
    /// The shape of a `rows` × `cols` matrix.
    pub const fn new(rows: usize, cols: usize) -> Self {
        Self { rows, cols }
    }

    pub(crate) fn transposed(self) -> Self {
        Self::new(self.cols, self.rows)
    }

    /// Checks the two vectors of a product, in either direction.
    pub(crate) fn ensure_fits<V: Vector + ?Sized>(self, per_column: &V, per_row: &V) -> Result {
        ensure_len("the vector", per_column.len(), self.cols, "columns of the operator")?;
        ensure_len("the vector", per_row.len(), self.rows, "rows of the operator")
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} × {}", self.rows, self.cols)
    }
}

/// A matrix G that is known by its products with vectors.
///
/// Three methods make an operator. The library checks the lengths of the vectors, calls you on the
/// thread that called it, and tests your transpose before it relies on it. Outputs arrive with
/// arbitrary contents and must be overwritten. Wrap a failure in [`Error::user`](crate::Error::user).
///
/// ```
/// use weightspace::{LinearOperator, Result, Shape, operator::check};
///
/// /// Differences of neighbours: yᵢ = uᵢ₊₁ − uᵢ.
/// struct Slopes(usize);
///
/// impl LinearOperator for Slopes {
///     fn shape(&self) -> Shape {
///         Shape::new(self.0 - 1, self.0)
///     }
///     fn apply(&self, u: &[f64], y: &mut [f64]) -> Result {
///         y.iter_mut().zip(u.windows(2)).for_each(|(y, pair)| *y = pair[1] - pair[0]);
///         Ok(())
///     }
///     fn apply_transpose(&self, y: &[f64], u: &mut [f64]) -> Result {
///         u.fill(0.0);
///         for (i, y) in y.iter().enumerate() {
///             u[i + 1] += y;
///             u[i] -= y;
///         }
///         Ok(())
///     }
/// }
///
/// check::adjoint(&Slopes(10))?;
/// # Ok::<(), weightspace::Error>(())
/// ```
pub trait LinearOperator<V: Vector + ?Sized = [f64]> {
    /// The number of rows and columns.
    fn shape(&self) -> Shape;

    /// y ← G·x.
    fn apply(&self, x: &V, y: &mut V) -> Result;

    /// x ← Gᵀ·y.
    fn apply_transpose(&self, y: &V, x: &mut V) -> Result;

    /// u ← G·v − αu, then z ← Gᵀ·D·u: all that one iteration asks of the operator.
    ///
    /// Override it where one pass over the operator's data can serve both products.
    fn apply_fused(&self, step: Fused<'_, V>) -> Result {
        fuse_two_products(self, step)
    }

    /// yₖ ← G·xₖ for many vectors. Override it where they can share a pass.
    fn apply_block(&self, xs: &[&V], ys: &mut [&mut V]) -> Result {
        ensure_len("the block of outputs", ys.len(), xs.len(), "inputs")?;
        xs.iter().zip(ys).try_for_each(|(x, y)| self.apply(x, y))
    }

    /// xₖ ← Gᵀ·yₖ for many vectors. Override it where they can share a pass.
    fn apply_transpose_block(&self, ys: &[&V], xs: &mut [&mut V]) -> Result {
        ensure_len("the block of outputs", xs.len(), ys.len(), "inputs")?;
        ys.iter().zip(xs).try_for_each(|(y, x)| self.apply_transpose(y, x))
    }

    /// Access to blocks of rows, if the operator is a stored matrix.
    fn entries(&self) -> Option<&dyn Entries> {
        None
    }

    /// Who wrote the products, which decides what the library tests before a solve.
    fn origin(&self) -> Origin<'_, V> {
        Origin::User
    }
}

/// The arguments of [`LinearOperator::apply_fused`].
pub struct Fused<'a, V: ?Sized = [f64]> {
    /// The input, one entry per column.
    pub v: &'a V,
    /// The share of the old `u` to subtract. If it is zero, the old `u` must be ignored.
    pub alpha: f64,
    /// Updated in place, one entry per row.
    pub u: &'a mut V,
    /// The diagonal of D; all ones if absent.
    pub weights: Option<&'a V>,
    /// The output, one entry per column.
    pub z: &'a mut V,
    /// Work space, one entry per row.
    pub scratch: &'a mut V,
}

impl<V: Vector + ?Sized> Fused<'_, V> {
    pub(crate) fn ensure_fits(&self, shape: Shape) -> Result {
        shape.ensure_fits(self.v, self.u)?;
        shape.ensure_fits(self.z, self.scratch)?;
        self.weights.map_or(Ok(()), |weights| shape.ensure_fits(self.v, weights))
    }

    /// The same step for an operator with the same rows and other columns.
    pub(crate) fn through<'b>(&'b mut self, v: &'b V, z: &'b mut V) -> Fused<'b, V> {
        Fused { v, alpha: self.alpha, u: self.u, weights: self.weights, z, scratch: self.scratch }
    }

    /// The first half, u ← G·v − αu, by a plain product.
    pub(crate) fn update_u<G: LinearOperator<V> + ?Sized>(&mut self, operator: &G) -> Result {
        if self.alpha == 0.0 {
            return operator.apply(self.v, self.u);
        }
        operator.apply(self.v, self.scratch)?;
        self.u.axpby(1.0, self.scratch, -self.alpha);
        Ok(())
    }
}

/// The fused step from an operator's two products.
fn fuse_two_products<V: Vector + ?Sized, G: LinearOperator<V> + ?Sized>(
    operator: &G,
    mut step: Fused<'_, V>,
) -> Result {
    step.ensure_fits(operator.shape())?;
    step.update_u(operator)?;
    let Some(weights) = step.weights else { return operator.apply_transpose(step.u, step.z) };
    step.scratch.set_product(weights, step.u);
    operator.apply_transpose(step.scratch, step.z)
}

/// The answer of [`LinearOperator::origin`].
#[non_exhaustive]
pub enum Origin<'a, V: Vector + ?Sized = [f64]> {
    /// Products that have to be tested.
    User,
    /// Products that are right by construction.
    Library,
    /// An operator whose transpose may be off by this much. See [`InexactAdjoint`](super::InexactAdjoint).
    Inexact(&'a dyn LinearOperator<V>, f64),
    /// A combination that is right if these named parts are. Each is tested at its own scale.
    Parts(Vec<(String, &'a dyn LinearOperator<V>)>),
}

impl<V: Vector + ?Sized> Origin<'_, V> {
    /// Whether any user's code runs in the products.
    pub(crate) fn involves_user(&self) -> bool {
        match self {
            Self::User | Self::Inexact(..) => true,
            Self::Library => false,
            Self::Parts(parts) => parts.iter().any(|(_, part)| part.origin().involves_user()),
        }
    }
}
