//! The loops behind stored matrices.
//!
//! A storage format supplies two products for a block of rows ([`RowKernel`]). This module shares
//! the rows out over threads, and builds the fused step and the block products from blocks that
//! stay in cache. The split depends on the thread count alone, so runs give the same bits.

pub(super) mod lines;
pub(super) mod panels;

use std::ops::Range;

use super::{Fused, Shape};
use crate::Result;
use crate::error::ensure_len;
use crate::vector::{Pool, Real, Vector};

/// A thread is woken only for at least this many matrix entries.
const ENTRIES_PER_THREAD: usize = 1 << 17;

/// A matrix format. `first` is a block's first row, and a multiple of `alignment`.
pub(super) trait RowKernel<T: Real>: Sync {
    fn shape(&self) -> Shape;
    /// The number of entries above `row`.
    fn entries_above(&self, row: usize) -> usize {
        row * self.shape().cols
    }
    /// Blocks begin at multiples of this.
    fn alignment(&self) -> usize;
    /// The height of a block that stays in cache; a multiple of `alignment`.
    fn cached_rows(&self) -> usize;
    /// u ← A·v + keep·u. With keep = 0 the old u is ignored.
    fn gather(&self, first: usize, v: &[T], keep: T, u: &mut [T]);
    /// z ← z + Aᵀ·y.
    fn scatter(&self, first: usize, y: &[T], z: &mut [T]);

    /// The fused step on one thread's rows, adding to `step.z`. Reads the matrix from memory once.
    fn fused(&self, first: usize, step: Fused<'_, [T]>) {
        let height = self.cached_rows();
        for (index, u) in step.u.chunks_mut(height).enumerate() {
            let offset = index * height;
            self.gather(first + offset, step.v, T::of(-step.alpha), u);
            let y = match step.weights {
                None => u,
                Some(weights) => {
                    let weighted = &mut step.scratch[..u.len()];
                    weighted.iter_mut().zip(u).zip(&weights[offset..]).for_each(|((y, u), d)| *y = *u * *d);
                    weighted
                }
            };
            self.scatter(first + offset, y, step.z);
        }
    }
}

/// keep·old + new, where keep = 0 ignores even a NaN.
#[inline(always)]
fn blend<T: Real>(new: T, keep: T, old: T) -> T {
    if keep == T::zero() { new } else { new + keep * old }
}

/// Per-row outputs, which threads divide among themselves.
trait PerRow: Send + Sized {
    fn divide(self, rows: usize) -> (Self, Self);
}

impl PerRow for () {
    fn divide(self, _: usize) -> (Self, Self) {
        ((), ())
    }
}

impl<T: Send> PerRow for &mut [T] {
    fn divide(self, rows: usize) -> (Self, Self) {
        self.split_at_mut(rows)
    }
}

impl<A: PerRow, B: PerRow> PerRow for (A, B) {
    fn divide(self, rows: usize) -> (Self, Self) {
        let (a, b) = (self.0.divide(rows), self.1.divide(rows));
        ((a.0, b.0), (a.1, b.1))
    }
}

impl<A: PerRow> PerRow for Vec<A> {
    fn divide(self, rows: usize) -> (Self, Self) {
        self.into_iter().map(|output| output.divide(rows)).unzip()
    }
}

/// What one thread does with its rows, its share of the per-row outputs and its accumulator.
type Task<'a, O, T> = &'a (dyn Fn(Range<usize>, O, &mut [T]) + Sync);

/// The number of threads that `entries` matrix entries can keep busy.
fn threads_for(entries: usize) -> usize {
    match entries / ENTRIES_PER_THREAD {
        0 | 1 => 1,
        most => most.min(rayon::current_num_threads()),
    }
}

/// A format, and the accumulators of its threads: together, an operator.
pub(super) struct Threaded<'a, T: Real> {
    pub kernel: &'a dyn RowKernel<T>,
    pub accumulators: &'a Pool<[T]>,
}

impl<T: Real> Threaded<'_, T> {
    pub fn apply(&self, x: &[T], y: &mut [T]) -> Result {
        self.kernel.shape().ensure_fits(x, y)?;
        self.run(y, &mut [], &|rows, y, _| self.kernel.gather(rows.start, x, T::zero(), y))
    }

    pub fn apply_transpose(&self, y: &[T], x: &mut [T]) -> Result {
        self.kernel.shape().ensure_fits(x, y)?;
        self.run((), x, &|rows, (), sum| self.kernel.scatter(rows.start, &y[rows], sum))
    }

    pub fn apply_fused(&self, step: Fused<'_, [T]>) -> Result {
        step.ensure_fits(self.kernel.shape())?;
        let Fused { v, alpha, u, weights, z, scratch } = step;
        self.run((u, scratch), z, &|rows, (u, scratch), z| {
            let weights = weights.map(|weights| &weights[rows.clone()]);
            self.kernel.fused(rows.start, Fused { v, alpha, u, weights, z, scratch });
        })
    }

    pub fn apply_block(&self, xs: &[&[T]], ys: &mut [&mut [T]]) -> Result {
        ensure_len("the block of outputs", ys.len(), xs.len(), "inputs")?;
        xs.iter().zip(ys.iter()).try_for_each(|(x, y)| self.kernel.shape().ensure_fits(*x, y))?;
        let ys: Vec<&mut [T]> = ys.iter_mut().map(|y| &mut **y).collect();
        self.run(ys, &mut [], &|rows, mut ys, _| {
            for block in self.cached_blocks(rows.clone()) {
                for (x, y) in xs.iter().zip(&mut ys) {
                    let y = &mut y[block.start - rows.start..block.end - rows.start];
                    self.kernel.gather(block.start, x, T::zero(), y);
                }
            }
        })
    }

    pub fn apply_transpose_block(&self, ys: &[&[T]], xs: &mut [&mut [T]]) -> Result {
        let shape = self.kernel.shape();
        ensure_len("the block of outputs", xs.len(), ys.len(), "inputs")?;
        ys.iter().zip(xs.iter()).try_for_each(|(y, x)| shape.ensure_fits(&**x, y))?;
        let output = |k: usize| k * shape.cols..(k + 1) * shape.cols;
        self.accumulators.with(&[], shape.cols * ys.len(), |sums| {
            self.run((), sums, &|rows, (), sums| {
                for block in self.cached_blocks(rows) {
                    for (k, y) in ys.iter().enumerate() {
                        self.kernel.scatter(block.start, &y[block.clone()], &mut sums[output(k)]);
                    }
                }
            })?;
            xs.iter_mut().enumerate().for_each(|(k, x)| x.copy_from_slice(&sums[output(k)]));
            Ok(())
        })
    }

    fn cached_blocks(&self, rows: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let height = self.kernel.cached_rows();
        rows.clone().step_by(height).map(move |start| start..rows.end.min(start + height))
    }

    /// Runs `task` over all rows, and leaves the sum of the threads' accumulators in `sum`.
    fn run<O: PerRow>(&self, outputs: O, sum: &mut [T], task: Task<'_, O, T>) -> Result {
        let rows = self.kernel.shape().rows;
        self.fork(threads_for(self.kernel.entries_above(rows)), 0..rows, outputs, sum, task)
    }

    fn fork<O: PerRow>(
        &self,
        threads: usize,
        rows: Range<usize>,
        outputs: O,
        sum: &mut [T],
        task: Task<'_, O, T>,
    ) -> Result {
        if threads == 1 {
            sum.fill(T::zero());
            task(rows, outputs, sum);
            return Ok(());
        }
        let left_threads = threads / 2;
        let middle = split_row(rows.clone(), self.kernel.alignment(), left_threads, threads, |row| {
            self.kernel.entries_above(row)
        });
        let (left, right) = outputs.divide(middle - rows.start);
        self.accumulators.with(&[], sum.len(), |right_sum| {
            let (left, right) = rayon::join(
                || self.fork(left_threads, rows.start..middle, left, sum, task),
                || self.fork(threads - left_threads, middle..rows.end, right, right_sum, task),
            );
            sum.axpby(1.0, right_sum, 1.0);
            left.and(right)
        })
    }
}

/// The aligned row that leaves `share` parts in `parts` of the entries of `rows` above it.
fn split_row(
    rows: Range<usize>,
    alignment: usize,
    share: usize,
    parts: usize,
    entries_above: impl Fn(usize) -> usize,
) -> usize {
    let before = entries_above(rows.start);
    let target = before + (entries_above(rows.end) - before) / parts * share;
    let (mut low, mut high) = (rows.start / alignment, rows.end / alignment);
    while low < high {
        let middle = (low + high) / 2;
        if entries_above(middle * alignment) < target {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    low * alignment
}

/// The products of `LinearOperator<[T]>`, for a type whose `on_threads` lends a [`Threaded`].
macro_rules! threaded_products {
    () => {
        fn apply(&self, x: &[T], y: &mut [T]) -> Result {
            self.on_threads(|matrix| matrix.apply(x, y))
        }
        fn apply_transpose(&self, y: &[T], x: &mut [T]) -> Result {
            self.on_threads(|matrix| matrix.apply_transpose(y, x))
        }
        fn apply_fused(&self, step: $crate::operator::Fused<'_, [T]>) -> Result {
            self.on_threads(|matrix| matrix.apply_fused(step))
        }
        fn apply_block(&self, xs: &[&[T]], ys: &mut [&mut [T]]) -> Result {
            self.on_threads(|matrix| matrix.apply_block(xs, ys))
        }
        fn apply_transpose_block(&self, ys: &[&[T]], xs: &mut [&mut [T]]) -> Result {
            self.on_threads(|matrix| matrix.apply_transpose_block(ys, xs))
        }
        fn origin(&self) -> $crate::operator::Origin<'_, [T]> {
            $crate::operator::Origin::Library
        }
    };
}
pub(super) use threaded_products;
