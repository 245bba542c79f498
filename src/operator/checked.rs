//! An operator as a problem uses it: its failures carry its name, and no NaN gets past it.
//!
//! Only a user's code can make a NaN from finite numbers, so only its outputs are scanned.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use super::check::{FIRST_WIDTH, Findings, Tester};
use super::{Call, LinearOperator, Shape, Structure, products_by_call};
use crate::Result;
use crate::vector::{Vector, compiled, ensure_finite_output};

pub(crate) struct Checked<G> {
    pub operator: G,
    pub guard: Guard,
}

/// What is checked in an operator's products, and how far its tests reach.
pub(crate) struct Guard {
    name: &'static str,
    involves_user: bool,
    /// A solver finds a NaN from a single fused step by itself, at no cost, but cannot tell which
    /// factor of a product made it. So steps are scanned only where a user's factor could be blamed.
    pub scans_steps: bool,
    /// The widest block that has been tested beyond the first test, for each optional product.
    widths: [AtomicUsize; 4],
    has_column_squares: AtomicBool,
}

impl Guard {
    /// Starts again from the `findings` of a new test.
    pub fn reset(&self, findings: &Findings) {
        self.widths
            .iter()
            .for_each(|width| width.store(0, Ordering::Relaxed));
        self.has_column_squares
            .store(findings.has_column_squares, Ordering::Relaxed);
    }

    fn run<V: Vector + ?Sized>(
        &self,
        operator: &dyn LinearOperator<V>,
        mut call: Call<'_, '_, V>,
    ) -> Result {
        if !self.involves_user {
            return call.run(operator);
        }
        // Code for blocks often has a path of its own for wide ones, so a block that is wider than
        // any before is tested first.
        if let Some((method, width, like)) = call.block() {
            let tested = &self.widths[method as usize];
            if width > tested.load(Ordering::Relaxed).max(FIRST_WIDTH) {
                Tester::new(like).wider_block(operator, method, width)?;
                tested.fetch_max(width, Ordering::Relaxed);
            }
        }
        call.run(operator)?;
        if matches!(call, Call::Fused(_)) && !self.scans_steps {
            return Ok(());
        }
        call.for_outputs(|direction, output| ensure_finite_output(direction.method(), output))
    }
}

impl<G> Checked<G> {
    pub fn new<V: Vector + ?Sized>(operator: G, name: &'static str) -> Self
    where
        G: LinearOperator<V>,
    {
        let guard = Guard {
            name,
            involves_user: operator.structure().involves_user(),
            scans_steps: false,
            widths: Default::default(),
            has_column_squares: AtomicBool::new(false),
        };
        Self { operator, guard }
    }

    fn around<V: Vector + ?Sized>(&self, call: Call<'_, '_, V>) -> Result
    where
        G: LinearOperator<V>,
    {
        let run = compiled!(V: fn(&Guard, &dyn LinearOperator<V>, Call<'_, '_, V>) -> Result = Guard::run);
        run(&self.guard, &self.operator, call).map_err(|error| error.at(self.guard.name))
    }
}

impl<V: Vector + ?Sized, G: LinearOperator<V>> LinearOperator<V> for Checked<G> {
    fn shape(&self) -> Shape {
        self.operator.shape()
    }

    products_by_call!(V);

    fn column_squares(&self, weights: Option<&V>) -> Result<Option<Vec<f64>>> {
        if self.guard.involves_user && !self.guard.has_column_squares.load(Ordering::Relaxed) {
            return Ok(None);
        }
        self.operator
            .column_squares(weights)
            .map_err(|error| error.at(self.guard.name))
    }

    fn structure(&self) -> Structure<'_, V> {
        Structure::Wraps(&self.operator)
    }
}
