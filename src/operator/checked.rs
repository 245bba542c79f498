//! An operator as a problem uses it: its failures carry its name, and no NaN gets past it.
//!
//! Only a user's code can make a NaN from finite numbers, so only its outputs are scanned. A single
//! fused step is not: the solver finds a NaN there by itself, at no cost.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use super::check::{FIRST_WIDTH, Findings, Tester, ensure_finite_output};
use super::kernel::Borrower;
use super::provided::{Implementor, Optional};
use super::{Dense, Entries, Fused, LinearOperator, Origin, Shape};
use crate::Result;
use crate::vector::Vector;

pub(crate) struct Checked<G> {
    pub operator: G,
    pub trust: Trust,
    name: &'static str,
    involves_user: bool,
}

/// How far the tests of a user's operator reach.
#[derive(Default)]
pub(crate) struct Trust {
    /// The widest block that has been tested beyond the first test, for each optional product.
    widths: [AtomicUsize; 4],
    has_column_squares: AtomicBool,
}

impl Trust {
    /// Starts again from the `findings` of a new test.
    pub fn reset(&self, findings: &Findings) {
        self.widths.iter().for_each(|width| width.store(0, Ordering::Relaxed));
        self.has_column_squares.store(findings.has_column_squares, Ordering::Relaxed);
    }
}

impl<G> Checked<G> {
    pub fn new<V: Vector + ?Sized>(operator: G, name: &'static str) -> Self
    where
        G: LinearOperator<V>,
    {
        let involves_user = operator.origin().involves_user();
        Self { operator, trust: Trust::default(), name, involves_user }
    }

    fn named<R>(&self, result: Result<R>) -> Result<R> {
        result.map_err(|error| error.at(self.name))
    }

    fn scan<V: Vector + ?Sized>(&self, method: &str, output: &V) -> Result {
        if self.involves_user { ensure_finite_output(method, output) } else { Ok(()) }
    }

    /// Code for blocks often has a path of its own for wide ones, so a block that is wider than any
    /// before is tested first.
    fn test_width<V: Vector + ?Sized>(&self, method: Optional, width: usize, like: Option<&V>) -> Result
    where
        G: LinearOperator<V>,
    {
        let tested = &self.trust.widths[method as usize];
        let is_new = self.involves_user && width > tested.load(Ordering::Relaxed).max(FIRST_WIDTH);
        let Some(like) = like.filter(|_| is_new) else { return Ok(()) };
        Tester::new(like).wider_block(&self.operator, method, width)?;
        tested.fetch_max(width, Ordering::Relaxed);
        Ok(())
    }
}

/// Runs `scan` on each member of a block. An error says which one it was.
fn scan_each<M>(members: &[M], scan: impl Fn(&M) -> Result) -> Result {
    let scan = |(index, member)| scan(member).map_err(|error| error.in_block(index, members.len()));
    members.iter().enumerate().try_for_each(scan)
}

impl<V: Vector + ?Sized, G: LinearOperator<V>> LinearOperator<V> for Checked<G> {
    fn shape(&self) -> Shape {
        self.operator.shape()
    }

    fn apply(&self, x: &V, y: &mut V) -> Result {
        self.named(self.operator.apply(x, y).and_then(|()| self.scan("apply", y)))
    }

    fn apply_transpose(&self, y: &V, x: &mut V) -> Result {
        self.named(self.operator.apply_transpose(y, x).and_then(|()| self.scan("apply_transpose", x)))
    }

    fn apply_fused(&self, step: Fused<'_, V>) -> Result {
        self.named(self.operator.apply_fused(step))
    }

    fn apply_block(&self, xs: &[&V], ys: &mut [&mut V]) -> Result {
        self.named(self.test_width(Optional::Block, xs.len(), xs.first().copied()))?;
        self.named(self.operator.apply_block(xs, ys))?;
        self.named(scan_each(ys, |y| self.scan("apply", &**y)))
    }

    fn apply_transpose_block(&self, ys: &[&V], xs: &mut [&mut V]) -> Result {
        self.named(self.test_width(Optional::TransposeBlock, ys.len(), ys.first().copied()))?;
        self.named(self.operator.apply_transpose_block(ys, xs))?;
        self.named(scan_each(xs, |x| self.scan("apply_transpose", &**x)))
    }

    fn apply_fused_block(&self, steps: &mut [Fused<'_, V>]) -> Result {
        self.named(self.test_width(Optional::FusedBlock, steps.len(), steps.first().map(|step| step.v)))?;
        self.named(self.operator.apply_fused_block(steps))?;
        self.named(scan_each(steps, |step| {
            self.scan("apply", step.u).and_then(|()| self.scan("apply_transpose", step.z))
        }))
    }

    fn work(&self) -> Option<f64> {
        self.operator.work()
    }

    fn diagonal(&self) -> Option<Vec<f64>> {
        self.operator.diagonal()
    }

    fn row_squares(&self) -> Option<Vec<f64>> {
        self.operator.row_squares()
    }

    fn column_squares(&self, weights: Option<&V>) -> Result<Option<Vec<f64>>> {
        if self.involves_user && !self.trust.has_column_squares.load(Ordering::Relaxed) {
            return Ok(None);
        }
        self.named(self.operator.column_squares(weights))
    }

    fn lend_kernel(&self, borrower: Borrower<'_, V::Scalar>) {
        self.operator.lend_kernel(borrower);
    }

    fn times_dense(&self, factor: &dyn LinearOperator<V>) -> Result<Option<Dense<'static, V::Scalar>>> {
        self.operator.times_dense(factor)
    }

    fn implementor(&self) -> Implementor {
        self.operator.implementor()
    }

    fn entries(&self) -> Option<&dyn Entries> {
        self.operator.entries()
    }

    fn origin(&self) -> Origin<'_, V> {
        self.operator.origin()
    }
}
