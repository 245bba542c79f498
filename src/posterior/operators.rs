//! The posterior covariance and the resolution, as operators whose products are solves.

use super::model::Model;
use crate::Result;
use crate::error::ensure_len;
use crate::operator::matrices::block_product;
use crate::operator::{LinearOperator, Shape, Structure};
use crate::vector::{Real, compiled, ensure_finite};

pub(super) struct Covariance<'m, 'a, T: Real>(pub &'m Model<'a, T>);

pub(super) struct Resolution<'m, 'a, T: Real>(pub &'m Model<'a, T>);

pub(super) fn covariance_times<T: Real>(model: &Model<'_, T>, vs: &[&[T]]) -> Result<Vec<Vec<T>>> {
    compiled!([T]: fn(&Model<'_, T>, &[&[T]]) -> Result<Vec<Vec<T>>> = super::determined::covariance_times)(
        model, vs,
    )
}

/// Checks a block, and fills its outputs with what `product` returns.
fn deliver<T: Real>(
    model: &Model<'_, T>,
    xs: &[&[T]],
    ys: &mut [&mut [T]],
    product: impl FnOnce() -> Result<Vec<Vec<T>>>,
) -> Result {
    model.problem.ensure_unchanged()?;
    let len = model.shape().cols;
    ensure_len("the block of outputs", ys.len(), xs.len(), "inputs")?;
    xs.iter().zip(ys.iter()).try_for_each(|(x, y)| {
        Shape::new(len, len)
            .ensure_fits(*x, y)
            .and_then(|()| ensure_finite("the vector", x))
    })?;
    ys.iter_mut()
        .zip(product()?)
        .for_each(|(y, result)| y.copy_from_slice(&result));
    Ok(())
}

/// The methods that follow from the two block products.
macro_rules! by_blocks {
    () => {
        fn shape(&self) -> Shape {
            Shape::new(self.0.shape().cols, self.0.shape().cols)
        }
        fn apply(&self, x: &[T], y: &mut [T]) -> Result {
            self.apply_block(&[x], &mut [y])
        }
        fn apply_transpose(&self, y: &[T], x: &mut [T]) -> Result {
            self.apply_transpose_block(&[y], &mut [x])
        }
        fn structure(&self) -> Structure<'_, [T]> {
            Structure::Library
        }
    };
}

impl<T: Real> LinearOperator<[T]> for Covariance<'_, '_, T> {
    by_blocks!();

    fn apply_block(&self, xs: &[&[T]], ys: &mut [&mut [T]]) -> Result {
        deliver(self.0, xs, ys, || covariance_times(self.0, xs))
    }

    fn apply_transpose_block(&self, ys: &[&[T]], xs: &mut [&mut [T]]) -> Result {
        self.apply_block(ys, xs)
    }
}

impl<T: Real> LinearOperator<[T]> for Resolution<'_, '_, T> {
    by_blocks!();

    fn apply_block(&self, xs: &[&[T]], ys: &mut [&mut [T]]) -> Result {
        let owned = || xs.iter().map(|x| x.to_vec()).collect::<Vec<_>>();
        let gain = compiled!([T]: fn(&Model<'_, T>, &[Vec<T>]) -> Result<Vec<Vec<T>>> = |model, ys| model.gain(ys));
        deliver(self.0, xs, ys, || {
            gain(
                self.0,
                &block_product::<[T]>(self.0.problem.forward, &owned())?,
            )
        })
    }

    fn apply_transpose_block(&self, ys: &[&[T]], xs: &mut [&mut [T]]) -> Result {
        let model = self.0;
        deliver(self.0, ys, xs, || {
            model.adjoint_residuals(&block_product::<[T]>(
                model.problem.forward,
                &covariance_times(model, ys)?,
            )?)
        })
    }
}
