//! Shares rows out over threads. The split depends on the thread count alone, so runs give the
//! same bits.

use std::ops::Range;

use faer::Par;

use super::RowKernel;
use crate::Result;
use crate::vector::{Pool, Real, Vector};

/// A thread is woken only for at least this many matrix entries.
const ENTRIES_PER_THREAD: usize = 1 << 17;

/// A format, and the accumulators of its threads: together, an operator.
pub(crate) struct Threaded<'a, T: Real> {
    pub kernel: &'a dyn RowKernel<T>,
    pub accumulators: &'a Pool<[T]>,
}

/// Per-row outputs, which threads divide among themselves.
pub(super) trait PerRow: Send + Sized {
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
        let a = self.0.divide(rows);
        let b = self.1.divide(rows);
        ((a.0, b.0), (a.1, b.1))
    }
}

impl<A: PerRow> PerRow for Vec<A> {
    fn divide(self, rows: usize) -> (Self, Self) {
        self.into_iter().map(|output| output.divide(rows)).unzip()
    }
}

/// What one thread does with its rows, its share of the per-row outputs and its accumulator.
pub(super) type Task<'a, O, A> = &'a (dyn Fn(Range<usize>, O, &mut [A]) + Sync);

/// The number of threads that `entries` matrix entries can keep busy.
pub(super) fn threads_for(entries: usize) -> usize {
    match entries / ENTRIES_PER_THREAD {
        0 | 1 => 1,
        most => most.min(rayon::current_num_threads()),
    }
}

/// How faer should run a dense job of this many multiply-adds.
pub(crate) fn parallelism(work: f64) -> Par {
    if work < 4e6 { Par::Seq } else { Par::rayon(0) }
}

/// Runs `task` over all rows, and leaves the sum of the threads' accumulators in `sum`.
pub(super) fn over_rows<T: Real, A: Real, O: PerRow>(
    kernel: &dyn RowKernel<T>,
    outputs: O,
    (sum, spares): (&mut [A], &Pool<[A]>),
    task: Task<'_, O, A>,
) -> Result {
    let rows = kernel.shape().rows;
    Fork {
        kernel,
        spares,
        task,
    }
    .run(
        threads_for(kernel.entry_cost() * kernel.entries_above(rows)),
        0..rows,
        outputs,
        sum,
    )
}

struct Fork<'a, T, A: Real, O> {
    kernel: &'a dyn RowKernel<T>,
    spares: &'a Pool<[A]>,
    task: Task<'a, O, A>,
}

impl<T: Real, A: Real, O: PerRow> Fork<'_, T, A, O> {
    fn run(&self, threads: usize, rows: Range<usize>, outputs: O, sum: &mut [A]) -> Result {
        if threads == 1 {
            sum.fill(A::zero());
            (self.task)(rows, outputs, sum);
            return Ok(());
        }
        let left_threads = threads / 2;
        let middle = split_row(
            rows.clone(),
            self.kernel.alignment(),
            left_threads,
            threads,
            |row| self.kernel.entries_above(row),
        );
        let (left, right) = outputs.divide(middle - rows.start);
        self.spares.with(&[], sum.len(), |right_sum| {
            let (left, right) = rayon::join(
                || self.run(left_threads, rows.start..middle, left, sum),
                || self.run(threads - left_threads, middle..rows.end, right, right_sum),
            );
            sum.axpby(1.0, right_sum, 1.0);
            left.and(right)
        })
    }
}

/// The aligned row that leaves `share` parts in `parts` of the entries of `rows` above it.
pub(super) fn split_row(
    rows: Range<usize>,
    alignment: usize,
    share: usize,
    parts: usize,
    entries_above: impl Fn(usize) -> usize,
) -> usize {
    let before = entries_above(rows.start);
    let target = before + (entries_above(rows.end) - before) / parts * share;
    let mut low = rows.start / alignment;
    let mut high = rows.end / alignment;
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
