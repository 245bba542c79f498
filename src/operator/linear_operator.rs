//! The trait that every forward operator, covariance and factor implements.

use std::fmt;

use super::Entries;
use super::kernel::{Borrower, with_kernel};
use super::provided::{Implementor, Optional, is_only_asked};
use crate::Result;
use crate::debug::debug_as;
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
/// thread that called it, and tests each method before it relies on it. Outputs arrive with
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
        if is_only_asked::<V, _>(self, Optional::Fused) {
            return Ok(());
        }
        fuse_two_products(self, step)
    }

    /// yₖ ← G·xₖ for many vectors. Override it where they can share a pass.
    fn apply_block(&self, xs: &[&V], ys: &mut [&mut V]) -> Result {
        if is_only_asked::<V, _>(self, Optional::Block) {
            return Ok(());
        }
        one_by_one(xs, ys, |x, y| self.apply(x, y))
    }

    /// xₖ ← Gᵀ·yₖ for many vectors. Override it where they can share a pass.
    fn apply_transpose_block(&self, ys: &[&V], xs: &mut [&mut V]) -> Result {
        if is_only_asked::<V, _>(self, Optional::TransposeBlock) {
            return Ok(());
        }
        one_by_one(ys, xs, |y, x| self.apply_transpose(y, x))
    }

    /// The fused step for many vectors. Override it where they can share one pass for both products.
    fn apply_fused_block(&self, steps: &mut [Fused<'_, V>]) -> Result {
        if is_only_asked::<V, _>(self, Optional::FusedBlock) {
            return Ok(());
        }
        fuse_two_block_products(self, steps)
    }

    /// About how many multiply-adds one product takes. Count one that is indexed at random as three.
    ///
    /// The library spends effort on saving iterations in proportion to this. Without it, an
    /// operator that has no [`entries`](Self::entries) is taken to be as cheap as a short stencil.
    fn work(&self) -> Option<f64> {
        None
    }

    /// The diagonal, if it is known. That of a prior covariance makes posterior spreads cheaper.
    fn diagonal(&self) -> Option<Vec<f64>> {
        None
    }

    /// The diagonal of G·Gᵀ, if it is known. It serves a prior factor as `diagonal` does a covariance.
    fn row_squares(&self) -> Option<Vec<f64>> {
        None
    }

    /// The diagonal of Gᵀ·D·G, if that costs about one product. D is all ones without `weights`.
    /// It lets the library even out the scales of the columns.
    fn column_squares(&self, weights: Option<&V>) -> Result<Option<Vec<f64>>> {
        let _ = weights;
        Ok(None)
    }

    /// Shows the library its own stored matrices through references and boxes.
    #[doc(hidden)]
    fn lend_kernel(&self, _: Borrower<'_, V::Scalar>) {}

    /// Whose methods run when this one's are called, through references and boxes.
    #[doc(hidden)]
    fn implementor(&self) -> Implementor {
        Implementor::of::<V, _>(self)
    }

    /// This times a stored dense factor, for an operator whose entries lie on many processes.
    #[doc(hidden)]
    fn times_dense(&self, _: &dyn LinearOperator<V>) -> Result<Option<super::Dense<'static, V::Scalar>>> {
        Ok(None)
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

    /// The same step, on loan.
    pub(crate) fn again(&mut self) -> Fused<'_, V> {
        Fused { v: self.v, alpha: self.alpha, u: self.u, weights: self.weights, z: self.z, scratch: self.scratch }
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

/// A block product from single ones. An error says which vector failed.
fn one_by_one<V: ?Sized>(inputs: &[&V], outputs: &mut [&mut V], product: impl Fn(&V, &mut V) -> Result) -> Result {
    ensure_len("the block of outputs", outputs.len(), inputs.len(), "inputs")?;
    for (index, (input, output)) in inputs.iter().zip(outputs).enumerate() {
        product(input, output).map_err(|error| error.in_block(index, inputs.len()))?;
    }
    Ok(())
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

fn fuse_two_block_products<V: Vector + ?Sized, G: LinearOperator<V> + ?Sized>(
    operator: &G,
    steps: &mut [Fused<'_, V>],
) -> Result {
    steps.iter().try_for_each(|step| step.ensure_fits(operator.shape()))?;
    let (vs, mut products): (Vec<&V>, Vec<&mut V>) = steps.iter_mut().map(|step| (step.v, &mut *step.scratch)).unzip();
    operator.apply_block(&vs, &mut products)?;
    for Fused { alpha, u, weights, scratch, .. } in steps.iter_mut() {
        u.axpby(1.0, scratch, -*alpha);
        weights.inspect(|weights| scratch.set_product(weights, u));
    }
    let sides =
        steps.iter_mut().map(|step| (if step.weights.is_some() { &*step.scratch } else { &*step.u }, &mut *step.z));
    let (ys, mut zs): (Vec<&V>, Vec<&mut V>) = sides.unzip();
    operator.apply_transpose_block(&ys, &mut zs)
}

/// The cost of one product, in dense entries read: stated, counted, or summed over the parts.
pub(crate) fn work_of<V: Vector + ?Sized>(operator: &dyn LinearOperator<V>) -> f64 {
    let shape = operator.shape();
    let stated = operator.work().filter(|work| work.is_finite() && *work >= 0.0);
    let counted = || {
        with_kernel(operator, |kernel| kernel.entry_cost() * kernel.entries_above(shape.rows))
            .or_else(|| Some(operator.entries()?.stored()))
    };
    stated.or_else(|| Some(counted()? as f64)).unwrap_or_else(|| match operator.origin() {
        Origin::Parts(parts) => parts.into_iter().map(|(_, part)| work_of(part)).sum(),
        _ => 2.0 * (shape.rows as f64 + shape.cols as f64),
    })
}

/// The memory of the stored matrices in an operator.
pub(crate) fn bytes_of<V: Vector + ?Sized>(operator: &dyn LinearOperator<V>) -> f64 {
    let of_kernel = with_kernel(operator, |kernel| kernel.entries_above(kernel.shape().rows) * kernel.entry_bytes());
    of_kernel.map(|bytes| bytes as f64).unwrap_or_else(|| match operator.origin() {
        Origin::Parts(parts) => parts.into_iter().map(|(_, part)| bytes_of(part)).sum(),
        _ => 0.0,
    })
}

/// The answer of [`LinearOperator::origin`].
#[non_exhaustive]
pub enum Origin<'a, V: Vector + ?Sized = [f64]> {
    /// Products that have to be tested.
    User,
    /// Products that are right by construction, and never change.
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

debug_as!([V: ?Sized] Fused<'_, V>, |this| alpha: this.alpha);
debug_as!([V: Vector + ?Sized] Origin<'_, V>, |this| involves_user: this.involves_user());

impl<V: Vector + ?Sized> fmt::Debug for dyn LinearOperator<V> + '_ {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a {} operator", self.shape())
    }
}

impl<V: Vector + ?Sized> fmt::Debug for dyn LinearOperator<V> + Send + Sync + '_ {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self as &dyn LinearOperator<V>).fmt(f)
    }
}
