//! Operators on slices, for code that is written for any storage.

use super::{Fused, LinearOperator, Shape, Structure};
use crate::Result;
use crate::vector::{Vector, host, host_mut};

/// Serves vectors that are in host memory, and refuses others.
pub(crate) struct Hosted<G>(pub G);

fn on_host<'a, V: Vector + ?Sized>(step: &'a mut Fused<'_, V>) -> Result<Fused<'a, [V::Scalar]>> {
    let v = host(step.v)?;
    let weights = step.weights.map(host).transpose()?;
    Ok(Fused {
        v,
        alpha: step.alpha,
        u: host_mut(step.u)?,
        weights,
        z: host_mut(step.z)?,
        scratch: host_mut(step.scratch)?,
    })
}

fn with_slices<V: Vector + ?Sized>(
    inputs: &[&V],
    outputs: &mut [&mut V],
    product: impl FnOnce(&[&[V::Scalar]], &mut [&mut [V::Scalar]]) -> Result,
) -> Result {
    let inputs = inputs
        .iter()
        .map(|input| host(*input))
        .collect::<Result<Vec<_>>>()?;
    product(
        &inputs,
        &mut outputs
            .iter_mut()
            .map(|output| host_mut(*output))
            .collect::<Result<Vec<_>>>()?,
    )
}

impl<V: Vector + ?Sized, G: LinearOperator<[V::Scalar]>> LinearOperator<V> for Hosted<G> {
    fn shape(&self) -> Shape {
        self.0.shape()
    }

    fn apply(&self, x: &V, y: &mut V) -> Result {
        self.0.apply(host(x)?, host_mut(y)?)
    }

    fn apply_transpose(&self, y: &V, x: &mut V) -> Result {
        self.0.apply_transpose(host(y)?, host_mut(x)?)
    }

    fn apply_fused(&self, mut step: Fused<'_, V>) -> Result {
        self.0.apply_fused(on_host(&mut step)?)
    }

    fn apply_block(&self, xs: &[&V], ys: &mut [&mut V]) -> Result {
        with_slices(xs, ys, |xs, ys| self.0.apply_block(xs, ys))
    }

    fn apply_transpose_block(&self, ys: &[&V], xs: &mut [&mut V]) -> Result {
        with_slices(ys, xs, |ys, xs| self.0.apply_transpose_block(ys, xs))
    }

    fn apply_fused_block(&self, steps: &mut [Fused<'_, V>]) -> Result {
        self.0
            .apply_fused_block(&mut steps.iter_mut().map(on_host).collect::<Result<Vec<_>>>()?)
    }

    fn structure(&self) -> Structure<'_, V> {
        match self.0.structure() {
            Structure::Stored(matrix) => Structure::Stored(matrix),
            _ => Structure::Library,
        }
    }
}
