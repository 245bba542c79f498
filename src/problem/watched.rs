//! An operator during a solve: its products are counted, and its failures carry its name.

use std::cell::Cell;

use crate::Result;
use crate::operator::check::ensure_finite_output;
use crate::operator::{Entries, Fused, LinearOperator, Shape};
use crate::vector::Vector;

pub(super) struct Watched<'a, V: Vector + ?Sized> {
    operator: &'a dyn LinearOperator<V>,
    name: &'static str,
    /// Only a user's code can make a NaN from finite numbers, so only its outputs are scanned.
    scanned: bool,
    pub products: Cell<usize>,
}

impl<'a, V: Vector + ?Sized> Watched<'a, V> {
    pub fn new(operator: &'a dyn LinearOperator<V>, name: &'static str) -> Self {
        Self { operator, name, scanned: operator.origin().involves_user(), products: Cell::new(0) }
    }

    fn record(&self, result: Result, outputs: &[(&str, &V)]) -> Result {
        self.products.set(self.products.get() + outputs.len());
        let scan = |()| {
            outputs
                .iter()
                .filter(|_| self.scanned)
                .try_for_each(|(method, output)| ensure_finite_output(method, *output))
        };
        result.and_then(scan).map_err(|error| error.at(self.name))
    }
}

impl<V: Vector + ?Sized> LinearOperator<V> for Watched<'_, V> {
    fn shape(&self) -> Shape {
        self.operator.shape()
    }

    fn apply(&self, x: &V, y: &mut V) -> Result {
        self.record(self.operator.apply(x, y), &[("apply", y)])
    }

    fn apply_transpose(&self, y: &V, x: &mut V) -> Result {
        self.record(self.operator.apply_transpose(y, x), &[("apply_transpose", x)])
    }

    fn apply_fused(&self, step: Fused<'_, V>) -> Result {
        let Fused { v, alpha, u, weights, z, scratch } = step;
        let result = self.operator.apply_fused(Fused { v, alpha, u, weights, z, scratch });
        self.record(result, &[("apply", u), ("apply_transpose", z)])
    }

    fn entries(&self) -> Option<&dyn Entries> {
        self.operator.entries()
    }
}
