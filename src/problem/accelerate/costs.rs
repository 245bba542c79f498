//! What each preconditioner would cost, in iterations.
//!
//! The model counts entries read from memory. It uses sizes and never a clock, so that every run
//! makes the same choice.

use super::Hessian;
use super::sparse_gram::COST_PER_PAIR;
use crate::Result;
use crate::krylov::Outlook;
use crate::operator::kernel::is_dense;
use crate::operator::{LinearOperator, Shape, work_of};
use crate::vector::Vector;

/// Multiply-adds of a dense matrix product that take as long as reading one entry.
const DENSE_SPEED: f64 = 12.0;
/// What one of many vectors costs in a sparse block product, beside one alone.
const SPARSE_BLOCK_SHARE: f64 = 0.6;
/// A dense matrix of this many entries stays in the last-level cache.
const CACHED_UP_TO: f64 = 4e6;
/// The calls and scalars of an iteration.
const OVERHEAD: f64 = 2000.0;

/// The cost of an iteration whose products cost `work`, on vectors of `len` in all.
pub(crate) fn of_iteration(work: f64, len: usize) -> f64 {
    work + 3.0 * len as f64 + OVERHEAD
}

/// The cost of so many multiply-adds in dense matrix products.
pub(crate) fn of_multiply_adds(count: f64) -> f64 {
    count / DENSE_SPEED
}

/// Pivoting leaves half of the work outside matrix products.
pub(crate) fn of_pivoted_cholesky(order: f64) -> f64 {
    of_multiply_adds(order.powi(3))
}

/// Each step reads and writes what is left of the matrix and of its magnitudes.
pub(crate) fn of_elimination(shape: Shape) -> f64 {
    shape.rows as f64 * shape.cols as f64 * shape.rows.min(shape.cols) as f64
}

/// Each figure is the largest over the processes.
pub(crate) struct Costs {
    pub iteration: f64,
    order: f64,
    rows: f64,
    /// One of many products with H.
    per_column: f64,
    /// Forming H, and its counterpart in observation space, in iterations.
    forming: f64,
    forming_dual: f64,
}

impl Costs {
    pub fn new<V: Vector + ?Sized>(hessian: &Hessian<'_, V>) -> Result<Self> {
        let (mapping, most) = (hessian.mapping, |mine: f64| hessian.spaces.observations.max(mine));
        let (shape, order) = (mapping.local.shape(), mapping.space.total() as f64);
        let iteration = most(of_iteration(mapping.work, shape.rows + shape.cols))?;
        let stored = &mapping.parts.0;
        let dense = [Some(stored), mapping.factor.as_ref()].into_iter().flatten().find(|operator| is_dense(*operator));
        let (reading, entries) = dense.map_or((0.0, 0.0), |dense| {
            let Shape { rows, cols } = dense.shape();
            (work_of(dense), dense.work().unwrap_or(rows as f64 * cols as f64))
        });
        let share = if stored.entries().is_some() { SPARSE_BLOCK_SHARE } else { 1.0 };
        let per_column = most((2.0 * entries / DENSE_SPEED + share * (iteration - reading).max(0.0)) / iteration)?;
        let (rows, streams) = (hessian.spaces.observations.total() as f64, hessian.streams()?);
        // A symmetric product takes half the work. It weighs more beside iterations that read from cache.
        let half = if iteration < CACHED_UP_TO { 0.6 } else { 0.4 };
        let streamed = |side: f64| 1.0 + shape.rows as f64 * order * half * side / DENSE_SPEED / iteration;
        let forming = most(if streams { streamed(order) } else { order * per_column })?;
        let forming_dual = if hessian.streams_dual()? { streamed(rows) } else { 1.5 * rows * per_column };
        Ok(Self { iteration, order, rows, per_column, forming, forming_dual })
    }

    fn factoring(&self, order: f64) -> f64 {
        (order.powi(3) / 3.0 / DENSE_SPEED + 16.0 * order * order) / self.iteration
    }

    /// Each total includes the few iterations that are left afterwards.
    pub fn gram(&self) -> f64 {
        self.forming + self.factoring(self.order) + 3.0
    }

    pub fn dual(&self) -> f64 {
        self.forming_dual + self.factoring(self.rows) + 5.0
    }

    /// Forming and ordering a sparse H, if the rows of B are equally long.
    pub fn sparse_analysis(&self, entries: usize) -> f64 {
        let ordering = 250.0 * self.order * (self.order.log2() - 7.0).max(1.0);
        (COST_PER_PAIR * (entries as f64).powi(2) / self.rows / 2.0 + 60.0 * entries as f64 + ordering) / self.iteration
    }

    /// The share of the remaining iterations to stake on that. A large factor may prove too full to use.
    pub fn sparse_stake(&self) -> f64 {
        if self.order > 1000.0 { 0.15 } else { 1.0 }
    }

    pub fn sparse_factoring(&self, work: f64) -> f64 {
        2.0 * work / DENSE_SPEED / self.iteration + 3.0
    }

    /// The best rank up to `most`, and its total.
    pub fn nystrom(&self, outlook: &Outlook, most: f64) -> Option<(usize, f64)> {
        let total = |rank: f64| {
            // A random sketch leaves a few times the first eigenvalue that it has no room for.
            let left = 1.0 + 3.0 * outlook.unfound * (rank / outlook.iterations).powf(-outlook.decay);
            let building = rank * self.per_column + 8.0 * self.order * rank * rank / DENSE_SPEED / self.iteration;
            // The basis goes on finding eigenvalues, which saves about half of the usual count.
            building + (outlook.distance / 4.0 * left.sqrt() + 3.0) * (1.0 + 2.0 * self.order * rank / self.iteration)
        };
        let ranks =
            (6..12).map(|power| 1 << power).filter(|&rank| rank as f64 <= most.min(self.order.min(self.rows) / 4.0));
        ranks.map(|rank| (rank, total(rank as f64))).min_by(|a, b| a.1.total_cmp(&b.1))
    }
}
