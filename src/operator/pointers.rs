//! Wrappers that leave the products as they are. Every provided method is passed on: one left out
//! would silently fall back to its slow default.

use std::rc::Rc;
use std::sync::Arc;

use super::kernel::Borrower;
use super::{Entries, Fused, LinearOperator, Origin, Shape};
use crate::Result;
use crate::error::ensure;
use crate::vector::Vector;

/// Every method but `origin`, from the operator that `$inner` gives for `$this`.
macro_rules! pass_on {
    ($this:ident => $inner:expr) => {
        fn shape(&$this) -> Shape {
            $inner.shape()
        }
        fn apply(&$this, x: &V, y: &mut V) -> Result {
            $inner.apply(x, y)
        }
        fn apply_transpose(&$this, y: &V, x: &mut V) -> Result {
            $inner.apply_transpose(y, x)
        }
        fn apply_fused(&$this, step: Fused<'_, V>) -> Result {
            $inner.apply_fused(step)
        }
        fn apply_block(&$this, xs: &[&V], ys: &mut [&mut V]) -> Result {
            $inner.apply_block(xs, ys)
        }
        fn apply_transpose_block(&$this, ys: &[&V], xs: &mut [&mut V]) -> Result {
            $inner.apply_transpose_block(ys, xs)
        }
        fn apply_fused_block(&$this, steps: &mut [Fused<'_, V>]) -> Result {
            $inner.apply_fused_block(steps)
        }
        fn work(&$this) -> Option<f64> {
            $inner.work()
        }
        fn diagonal(&$this) -> Option<Vec<f64>> {
            $inner.diagonal()
        }
        fn row_squares(&$this) -> Option<Vec<f64>> {
            $inner.row_squares()
        }
        fn column_squares(&$this, weights: Option<&V>) -> Result<Option<Vec<f64>>> {
            $inner.column_squares(weights)
        }
        fn times_dense(&$this, factor: &dyn LinearOperator<V>) -> Result<Option<super::Dense<'static, V::Scalar>>> {
            $inner.times_dense(factor)
        }
        fn lend_kernel(&$this, borrower: Borrower<'_, V::Scalar>) {
            $inner.lend_kernel(borrower)
        }
        fn implementor(&$this) -> super::provided::Implementor {
            $inner.implementor()
        }
        fn entries(&$this) -> Option<&dyn Entries> {
            $inner.entries()
        }
    };
}

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        impl<V: Vector + ?Sized, G: LinearOperator<V> + ?Sized> LinearOperator<V> for $pointer {
            pass_on!(self => (**self));

            fn origin(&self) -> Origin<'_, V> {
                (**self).origin()
            }
        }
    )*};
}

pointers!(&G, &mut G, Box<G>, Rc<G>, Arc<G>);

/// An operator whose transpose is knowingly inexact, such as a separately discretised adjoint.
///
/// It passes the adjoint test up to a tolerance. If the mismatch is more than rounding, results
/// carry an error estimate in place of a bound.
#[derive(Clone, Debug)]
pub struct InexactAdjoint<G> {
    operator: G,
    tolerance: f64,
}

impl<G> InexactAdjoint<G> {
    /// Allows a mismatch, as [`check::adjoint`](super::check::adjoint) measures it, of `tolerance`.
    pub fn new(operator: G, tolerance: f64) -> Result<Self> {
        ensure!(tolerance.is_finite(), NotFinite, "the adjoint tolerance is {tolerance}; it must be finite");
        ensure!(tolerance > 0.0, InvalidInput, "the adjoint tolerance is {tolerance}; it must be positive");
        Ok(Self { operator, tolerance })
    }
}

impl<V: Vector + ?Sized, G: LinearOperator<V>> LinearOperator<V> for InexactAdjoint<G> {
    pass_on!(self => self.operator);

    fn origin(&self) -> Origin<'_, V> {
        Origin::Inexact(&self.operator, self.tolerance)
    }
}
