//! An operator that exchanges data by itself, which no rank may enter alone.

use std::rc::Rc;

use super::group::Group;
use crate::Result;
use crate::operator::kernel::Borrower;
use crate::operator::{Dense, Entries, Fused, LinearOperator, Origin, Shape};
use crate::vector::Real;

pub(super) struct Guarded<'c, G> {
    pub operator: G,
    /// Absent for an operator that exchanges nothing.
    pub group: Option<Rc<Group<'c>>>,
}

impl<G> Guarded<'_, G> {
    fn entered(&self) -> Result<&G> {
        self.group.as_ref().map_or(Ok(()), |group| group.open_exchange(0, 0)).map(|()| &self.operator)
    }
}

impl<T: Real, G: LinearOperator<[T]>> LinearOperator<[T]> for Guarded<'_, G> {
    fn shape(&self) -> Shape {
        self.operator.shape()
    }

    fn apply(&self, x: &[T], y: &mut [T]) -> Result {
        self.entered()?.apply(x, y)
    }

    fn apply_transpose(&self, y: &[T], x: &mut [T]) -> Result {
        self.entered()?.apply_transpose(y, x)
    }

    fn apply_fused(&self, step: Fused<'_, [T]>) -> Result {
        self.entered()?.apply_fused(step)
    }

    fn column_squares(&self, weights: Option<&[T]>) -> Result<Option<Vec<f64>>> {
        self.entered()?.column_squares(weights)
    }

    fn times_dense(&self, factor: &dyn LinearOperator<[T]>) -> Result<Option<Dense<'static, T>>> {
        self.entered()?.times_dense(factor)
    }

    fn work(&self) -> Option<f64> {
        Some(crate::operator::work_of(&self.operator))
    }

    fn lend_kernel(&self, borrower: Borrower<'_, T>) {
        if self.group.is_none() {
            self.operator.lend_kernel(borrower);
        }
    }

    fn entries(&self) -> Option<&dyn Entries> {
        self.operator.entries().filter(|_| self.group.is_none())
    }

    fn origin(&self) -> Origin<'_, [T]> {
        match self.operator.origin() {
            // Parts would be called past the guard, so the whole is tested.
            origin @ Origin::Parts(_) if self.group.is_some() => {
                if origin.involves_user() {
                    Origin::User
                } else {
                    Origin::Library
                }
            }
            origin => origin,
        }
    }
}
