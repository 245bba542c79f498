//! An operator during a solve: its products are counted, and its failures carry its name.

use std::cell::Cell;

use crate::Result;
use crate::operator::check::ensure_finite_output;
use crate::operator::kernel::Borrower;
use crate::operator::{Entries, Fused, LinearOperator, Shape};
use crate::vector::Vector;

pub(super) struct Watched<'a, V: Vector + ?Sized> {
    operator: &'a dyn LinearOperator<V>,
    name: &'static str,
    /// Only a user's code can make a NaN from finite numbers, so only its outputs are scanned.
    scanned: bool,
    /// The solver finds a NaN from a fused step by itself, at no cost.
    scans_steps: bool,
    pub products: Cell<usize>,
}

impl<'a, V: Vector + ?Sized> Watched<'a, V> {
    pub fn new(operator: &'a dyn LinearOperator<V>, name: &'static str) -> Self {
        Self { operator, name, scanned: operator.origin().involves_user(), scans_steps: false, products: Cell::new(0) }
    }

    pub fn scanning_steps(self, scans_steps: bool) -> Self {
        Self { scans_steps, ..self }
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

    fn apply_fused(&self, mut step: Fused<'_, V>) -> Result {
        let result = self.operator.apply_fused(step.again());
        self.record(result, &[("apply", &*step.u), ("apply_transpose", step.z)][..if self.scans_steps { 2 } else { 0 }])
    }

    fn apply_block(&self, xs: &[&V], ys: &mut [&mut V]) -> Result {
        let result = self.operator.apply_block(xs, ys);
        self.record(result, &ys.iter().map(|y| ("apply", &**y)).collect::<Vec<_>>())
    }

    fn apply_transpose_block(&self, ys: &[&V], xs: &mut [&mut V]) -> Result {
        let result = self.operator.apply_transpose_block(ys, xs);
        self.record(result, &xs.iter().map(|x| ("apply_transpose", &**x)).collect::<Vec<_>>())
    }

    fn apply_fused_block(&self, steps: &mut [Fused<'_, V>]) -> Result {
        let result = self.operator.apply_fused_block(steps);
        let outputs = steps
            .iter()
            .filter(|_| self.scans_steps)
            .flat_map(|step| [("apply", &*step.u), ("apply_transpose", step.z)]);
        self.record(result, &outputs.collect::<Vec<_>>())
    }

    fn column_squares(&self, weights: Option<&V>) -> Result<Option<Vec<f64>>> {
        self.operator.column_squares(weights).map_err(|error| error.at(self.name))
    }

    fn lend_kernel(&self, borrower: Borrower<'_, V::Scalar>) {
        self.operator.lend_kernel(borrower);
    }

    fn entries(&self) -> Option<&dyn Entries> {
        self.operator.entries()
    }
}
