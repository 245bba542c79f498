//! The loops behind stored matrices.
//!
//! A storage format supplies products for a block of rows ([`RowKernel`]). The other files share
//! the rows out over threads, and build everything else from blocks that stay in cache.

mod lanes;
pub(super) mod lines;
pub(super) mod panels;
mod products;
pub(crate) mod squares;
mod threads;

use std::ops::Range;

use faer::MatRef;

pub(super) use products::{Threaded, threaded_products};
pub(crate) use threads::parallelism;

use super::{Fused, LinearOperator, Shape};
use crate::Result;
use crate::debug::debug_as;
use crate::vector::{Pool, Real, Vector};

/// Vectors are interleaved in groups of this many, which fill a cache line.
const LANES: usize = 8;

/// A matrix format. `first` is a block's first row, and a multiple of `alignment`.
pub trait RowKernel<T: Real>: Sync {
    fn shape(&self) -> Shape;
    /// The number of entries above `row`.
    fn entries_above(&self, row: usize) -> usize {
        row * self.shape().cols
    }
    fn entry_bytes(&self) -> usize;
    /// How long an entry takes in the fused step, beside a dense one that is read once.
    fn entry_cost(&self) -> usize {
        1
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
        fuse_in_cache(self, first, step);
    }

    /// How the format serves many vectors at once.
    fn form(&self) -> Form<'_, T>;
}

pub enum Form<'a, T> {
    Dense(&'a dyn DenseRows<T>),
    Sparse(&'a dyn SparseRows),
}

/// A format that gives dense blocks of rows, for matrix products.
pub trait DenseRows<T: Real>: RowKernel<T> {
    /// A block in `f64`: as it is stored, or written to `buffer`.
    fn tile<'a>(&'a self, rows: Range<usize>, columns: Range<usize>, buffer: &'a mut Vec<f64>) -> MatRef<'a, f64>;
    /// Sets each `out` to the sum of its terms, weight × row. Nearby rows should come together.
    fn combine(&self, sums: &mut [RowSum<'_, T>]) {
        for RowSum { terms, out } in sums {
            out.fill(T::zero());
            terms.iter().for_each(|&(row, weight)| self.scatter(row, &[weight], out));
        }
    }
}

pub struct RowSum<'a, T> {
    pub terms: &'a [(usize, T)],
    pub out: &'a mut [T],
}

/// A format that works on interleaved vectors by itself.
pub trait SparseRows: Sync {
    /// u ← u + A·v.
    fn gather_lanes(&self, first: usize, v: &[[f64; LANES]], u: &mut [[f64; LANES]]);
    /// z ← z + Aᵀ·y.
    fn scatter_lanes(&self, first: usize, y: &[[f64; LANES]], z: &mut [[f64; LANES]]);
    /// sumsⱼ ← sumsⱼ + Σᵢ weightsᵢ·Aᵢⱼ².
    fn add_column_squares(&self, first: usize, weights: &[f64], sums: &mut [f64]);
}

/// The argument of `LinearOperator::lend_kernel`, which only this crate can name.
pub struct Borrower<'a, T>(pub(super) &'a mut dyn FnMut(&dyn RowKernel<T>));

/// Runs `work` on the format of a stored matrix. `None` for any other operator.
pub(crate) fn with_kernel<V: Vector + ?Sized, R>(
    operator: &dyn LinearOperator<V>,
    work: impl FnOnce(&dyn RowKernel<V::Scalar>) -> R,
) -> Option<R> {
    let (mut work, mut result) = (Some(work), None);
    operator.lend_kernel(Borrower(&mut |kernel| result = work.take().map(|work| work(kernel))));
    result
}

/// Whether `operator` is a stored dense matrix or an ensemble.
pub(crate) fn is_dense<V: Vector + ?Sized>(operator: &dyn LinearOperator<V>) -> bool {
    with_kernel(operator, |kernel| matches!(kernel.form(), Form::Dense(_))) == Some(true)
}

/// keep·old + new, where keep = 0 ignores even a NaN.
#[inline(always)]
fn blend<T: Real>(new: T, keep: T, old: T) -> T {
    if keep == T::zero() { new } else { new + keep * old }
}

/// The fused step by blocks, each of which the transposed product finds in cache.
fn fuse_in_cache<T: Real>(kernel: &(impl RowKernel<T> + ?Sized), first: usize, step: Fused<'_, [T]>) {
    let height = kernel.cached_rows();
    for (index, u) in step.u.chunks_mut(height).enumerate() {
        let offset = index * height;
        kernel.gather(first + offset, step.v, T::of(-step.alpha), u);
        let y = match step.weights {
            None => u,
            Some(weights) => {
                let weighted = &mut step.scratch[..u.len()];
                weighted.iter_mut().zip(u).zip(&weights[offset..]).for_each(|((y, u), d)| *y = *u * *d);
                weighted
            }
        };
        kernel.scatter(first + offset, y, step.z);
    }
}

/// x ← x − Bᵀ·A·x, for two matrices of this `shape` that are stored by rows. A·x is left in `along`.
pub(crate) fn project_out<T: Real>(
    shape: Shape,
    [a, b]: [&[T]; 2],
    along: &mut [T],
    x: &mut [T],
    accumulators: &Pool<[T]>,
) -> Result {
    Threaded { kernel: &lines::ByRows { shape, values: a }, accumulators }.apply(x, along)?;
    accumulators.with(&[], x.len(), |projection| {
        Threaded { kernel: &lines::ByRows { shape, values: b }, accumulators }.apply_transpose(along, projection)?;
        x.axpby(-1.0, projection, 1.0);
        Ok(())
    })
}

debug_as!([T] Borrower<'_, T>, |_|);
