//! An operator during a solve, whose products are counted.

use std::cell::Cell;

use crate::Result;
use crate::operator::check::ensure_finite_output;
use crate::operator::kernel::Borrower;
use crate::operator::{Entries, Fused, LinearOperator, Origin, Shape};
use crate::vector::Vector;

pub(super) struct Watched<'a, V: Vector + ?Sized> {
    operator: &'a dyn LinearOperator<V>,
    name: &'static str,
    involves_user: bool,
    /// The solver finds a NaN from a fused step by itself, but cannot tell which factor of a product made it.
    scans_steps: bool,
    pub products: Cell<usize>,
}

impl<'a, V: Vector + ?Sized> Watched<'a, V> {
    pub fn new(operator: &'a dyn LinearOperator<V>, name: &'static str) -> Self {
        Self {
            operator,
            name,
            involves_user: operator.origin().involves_user(),
            scans_steps: false,
            products: Cell::new(0),
        }
    }

    pub fn scanning_steps(self, scans_steps: bool) -> Self {
        Self { scans_steps, ..self }
    }

    fn counted(&self, products: usize) -> &dyn LinearOperator<V> {
        self.products.set(self.products.get() + products);
        self.operator
    }
}

impl<V: Vector + ?Sized> LinearOperator<V> for Watched<'_, V> {
    fn shape(&self) -> Shape {
        self.operator.shape()
    }

    fn apply(&self, x: &V, y: &mut V) -> Result {
        self.counted(1).apply(x, y)
    }

    fn apply_transpose(&self, y: &V, x: &mut V) -> Result {
        self.counted(1).apply_transpose(y, x)
    }

    fn apply_fused(&self, mut step: Fused<'_, V>) -> Result {
        self.counted(2).apply_fused(step.again())?;
        if self.scans_steps && self.involves_user {
            let scan =
                ensure_finite_output("apply", step.u).and_then(|()| ensure_finite_output("apply_transpose", step.z));
            scan.map_err(|error| error.at(self.name))?;
        }
        Ok(())
    }

    fn apply_block(&self, xs: &[&V], ys: &mut [&mut V]) -> Result {
        self.counted(xs.len()).apply_block(xs, ys)
    }

    fn apply_transpose_block(&self, ys: &[&V], xs: &mut [&mut V]) -> Result {
        self.counted(ys.len()).apply_transpose_block(ys, xs)
    }

    fn apply_fused_block(&self, steps: &mut [Fused<'_, V>]) -> Result {
        self.counted(2 * steps.len()).apply_fused_block(steps)
    }

    fn column_squares(&self, weights: Option<&V>) -> Result<Option<Vec<f64>>> {
        self.operator.column_squares(weights)
    }

    fn origin(&self) -> Origin<'_, V> {
        if self.involves_user { Origin::User } else { Origin::Library }
    }

    fn lend_kernel(&self, borrower: Borrower<'_, V::Scalar>) {
        self.operator.lend_kernel(borrower);
    }

    fn entries(&self) -> Option<&dyn Entries> {
        self.operator.entries()
    }
}
