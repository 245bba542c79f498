//! The element-wise product of an ensemble's covariance with a correlation L.
//!
//! With aⱼ the columns of the ensemble's factor, (AAᵀ ∘ L)·x = Σⱼ aⱼ ∘ L·(aⱼ ∘ x).

use std::sync::Arc;

use super::Ensemble;
use crate::Result;
use crate::debug::debug_as;
use crate::error::ensure;
use crate::operator::{
    Composite, LinearOperator, Part, PartName, Shape, Structure, diagonal_of, work_of,
};
use crate::vector::{Pool, Real, Vector, Widen};

/// The covariance of a localised ensemble, made by [`Prior::localised`](crate::Prior::localised).
pub struct Localised<M, L, S = f64, T: Real = S> {
    ensemble: Arc<Ensemble<M, S, T>>,
    correlation: L,
    spares: Pool<[T]>,
}

impl<M: AsRef<[S]> + Sync, L: LinearOperator<[T]>, S: Widen<T>, T: Real> Localised<M, L, S, T> {
    pub(crate) fn new(ensemble: Arc<Ensemble<M, S, T>>, correlation: L) -> Result<Self> {
        let shape = correlation.shape();
        let cells = ensemble.shape().rows;
        ensure!(
            shape == Shape::new(cells, cells),
            Shape,
            "the localisation is {shape}, but a member has {cells} cells"
        );
        Ok(Self {
            ensemble,
            correlation,
            spares: Pool::default(),
        })
    }
}

impl<M: AsRef<[S]> + Sync, L: LinearOperator<[T]>, S: Widen<T>, T: Real> LinearOperator<[T]>
    for Localised<M, L, S, T>
{
    fn shape(&self) -> Shape {
        self.correlation.shape()
    }

    fn apply(&self, x: &[T], y: &mut [T]) -> Result {
        self.shape().ensure_fits(x, y)?;
        y.scale(0.0);
        self.spares.with(x, x.len(), |weighted| {
            self.spares.with(x, x.len(), |spread| {
                (0..self.ensemble.shape().cols).try_for_each(|member| {
                    self.ensemble
                        .with_column(member, x, weighted, |_, product| product);
                    self.correlation.apply(weighted, spread)?;
                    self.ensemble
                        .with_column(member, spread, y, |sum, product| sum + product);
                    Ok(())
                })
            })
        })
    }

    fn apply_transpose(&self, y: &[T], x: &mut [T]) -> Result {
        self.apply(y, x)
    }

    fn work(&self) -> Option<f64> {
        let Shape { rows, cols } = self.ensemble.shape();
        Some(cols as f64 * (work_of(&self.correlation) + 6.0 * rows as f64))
    }

    fn diagonal(&self) -> Option<Vec<f64>> {
        Some(
            diagonal_of(&self.correlation)?
                .into_iter()
                .zip(self.ensemble.row_squares()?)
                .map(|(l, c)| l * c)
                .collect(),
        )
    }

    fn structure(&self) -> Structure<'_, [T]> {
        Structure::Parts(self)
    }
}

impl<M: AsRef<[S]> + Sync, L: LinearOperator<[T]>, S: Widen<T>, T: Real> Composite<[T]>
    for Localised<M, L, S, T>
{
    fn part(&self, index: usize) -> Option<Part<'_, [T]>> {
        match index {
            0 => Some((PartName::Own("the ensemble"), &self.ensemble)),
            1 => Some((PartName::Own("the localisation"), &self.correlation)),
            _ => None,
        }
    }
}

debug_as!([M, L, S, T: Real] Localised<M, L, S, T>, |this| ensemble: this.ensemble);
