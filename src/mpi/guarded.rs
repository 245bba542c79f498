//! An operator that exchanges data by itself, which no rank may enter alone.

use std::rc::Rc;

use super::group::Group;
use crate::Result;
use crate::operator::{
    Call, Entries, Implementor, LinearOperator, Multiple, Shape, StoredMatrix, Structure,
};
use crate::operator::{products_by_call, stored_of, work_of};
use crate::vector::Real;

pub(super) struct Guarded<'c, G> {
    pub operator: G,
    /// Absent for an operator that exchanges nothing.
    pub group: Option<Rc<Group<'c>>>,
}

impl<G> Guarded<'_, G> {
    fn entered(&self) -> Result<&G> {
        self.group
            .as_ref()
            .map_or(Ok(()), |group| group.open_exchange(0, 0))
            .map(|()| &self.operator)
    }

    fn around<T: Real>(&self, mut call: Call<'_, '_, [T]>) -> Result
    where
        G: LinearOperator<[T]>,
    {
        if self.group.is_none() {
            return call.run(&self.operator);
        }
        // A rank that failed in the middle of a block would leave the others in its next exchange.
        call.for_each(|mut single| single.run(self.entered()?))
    }
}

impl<T: Real, G: LinearOperator<[T]>> LinearOperator<[T]> for Guarded<'_, G> {
    fn shape(&self) -> Shape {
        self.operator.shape()
    }

    products_by_call!([T]);

    fn column_squares(&self, weights: Option<&[T]>) -> Result<Option<Vec<f64>>> {
        self.entered()?.column_squares(weights)
    }

    fn work(&self) -> Option<f64> {
        Some(work_of(&self.operator))
    }

    fn entries(&self) -> Option<&dyn Entries> {
        self.operator.entries().filter(|_| self.group.is_none())
    }

    fn structure(&self) -> Structure<'_, [T]> {
        match self.operator.structure() {
            _ if self.group.is_none() => Structure::Wraps(&self.operator),
            inexact @ Structure::Inexact(..) => inexact,
            // Parts would be called past the guard, so the whole is tested.
            structure if structure.involves_user() => {
                Structure::Opaque(Implementor::of::<[T], _>(self))
            }
            _ => Structure::Stored(self),
        }
    }
}

/// Every rank takes the same steps, whether or not its own part is a stored matrix.
impl<T: Real, G: LinearOperator<[T]>> StoredMatrix<T> for Guarded<'_, G> {
    fn bytes(&self) -> f64 {
        0.0
    }

    fn work_per_product(&self) -> f64 {
        work_of(&self.operator)
    }

    fn weighted_column_squares(&self, weights: Option<&[T]>) -> Result<Vec<f64>> {
        Ok(self.column_squares(weights)?.unwrap_or_default())
    }

    fn times_split_factor(&self, factor: Multiple<'_, T>) -> Result<Option<Vec<T>>> {
        match stored_of(self.entered()?) {
            Some((1.0, matrix)) => matrix.times_split_factor(factor),
            _ => Ok(None),
        }
    }
}
