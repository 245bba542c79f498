//! References and smart pointers to an operator, and the wrapper for an inexact adjoint.

use std::rc::Rc;
use std::sync::Arc;

use super::{Call, Entries, Fused, LinearOperator, Shape, Structure, products_by_call};
use crate::Result;
use crate::error::ensure;
use crate::vector::Vector;

/// A pointer's target may be unsized, and so cannot be named as `Structure::Wraps`. Every method is passed on.
macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        impl<V: Vector + ?Sized, G: LinearOperator<V> + ?Sized> LinearOperator<V> for $pointer {
            fn shape(&self) -> Shape {
                (**self).shape()
            }
            fn apply(&self, x: &V, y: &mut V) -> Result {
                (**self).apply(x, y)
            }
            fn apply_transpose(&self, y: &V, x: &mut V) -> Result {
                (**self).apply_transpose(y, x)
            }
            fn apply_fused(&self, step: Fused<'_, V>) -> Result {
                (**self).apply_fused(step)
            }
            fn apply_block(&self, xs: &[&V], ys: &mut [&mut V]) -> Result {
                (**self).apply_block(xs, ys)
            }
            fn apply_transpose_block(&self, ys: &[&V], xs: &mut [&mut V]) -> Result {
                (**self).apply_transpose_block(ys, xs)
            }
            fn apply_fused_block(&self, steps: &mut [Fused<'_, V>]) -> Result {
                (**self).apply_fused_block(steps)
            }
            fn work(&self) -> Option<f64> {
                (**self).work()
            }
            fn diagonal(&self) -> Option<Vec<f64>> {
                (**self).diagonal()
            }
            fn row_squares(&self) -> Option<Vec<f64>> {
                (**self).row_squares()
            }
            fn column_squares(&self, weights: Option<&V>) -> Result<Option<Vec<f64>>> {
                (**self).column_squares(weights)
            }
            fn entries(&self) -> Option<&dyn Entries> {
                (**self).entries()
            }
            fn structure(&self) -> Structure<'_, V> {
                (**self).structure()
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
        ensure!(
            tolerance.is_finite(),
            NotFinite,
            "the adjoint tolerance is {tolerance}; it must be finite"
        );
        ensure!(
            tolerance > 0.0,
            InvalidInput,
            "the adjoint tolerance is {tolerance}; it must be positive"
        );
        Ok(Self {
            operator,
            tolerance,
        })
    }

    fn around<V: Vector + ?Sized>(&self, mut call: Call<'_, '_, V>) -> Result
    where
        G: LinearOperator<V>,
    {
        call.run(&self.operator)
    }
}

impl<V: Vector + ?Sized, G: LinearOperator<V>> LinearOperator<V> for InexactAdjoint<G> {
    fn shape(&self) -> Shape {
        self.operator.shape()
    }

    products_by_call!(V);

    fn structure(&self) -> Structure<'_, V> {
        Structure::Inexact(&self.operator, self.tolerance)
    }
}
