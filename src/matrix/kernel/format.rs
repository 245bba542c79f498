//! What a storage format supplies: products for a block of rows.

use std::ops::Range;

use faer::MatRef;

use crate::operator::{Fused, RowSum, Shape};
use crate::vector::Real;

/// Vectors are interleaved in groups of this many, which fill a cache line.
pub(super) const LANES: usize = 8;

/// A matrix format. `first` is a block's first row, and a multiple of `alignment`.
pub(crate) trait RowKernel<T: Real>: Sync {
    fn shape(&self) -> Shape;
    /// The number of entries above `row`.
    fn entries_above(&self, row: usize) -> usize {
        row * self.shape().cols
    }
    fn entry_count(&self) -> usize {
        self.entries_above(self.shape().rows)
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

pub(crate) enum Form<'a, T> {
    Dense(&'a dyn DenseRows<T>),
    Sparse(&'a dyn SparseRows),
}

/// A format that gives dense blocks of rows, for matrix products.
pub(crate) trait DenseRows<T: Real>: RowKernel<T> {
    /// A block in `f64`: as it is stored, or written to `buffer`.
    fn tile<'a>(
        &'a self,
        rows: Range<usize>,
        columns: Range<usize>,
        buffer: &'a mut Vec<f64>,
    ) -> MatRef<'a, f64>;
    /// Sets each `out` to the sum of its terms, weight × row. Nearby rows should come together.
    fn combine(&self, sums: &mut [RowSum<'_, T>]) {
        for RowSum { terms, out } in sums {
            out.fill(T::zero());
            terms
                .iter()
                .for_each(|&(row, weight)| self.scatter(row, &[weight], out));
        }
    }
}

/// A format that works on interleaved vectors by itself.
pub(crate) trait SparseRows: Sync {
    /// u ← u + A·v.
    fn gather_lanes(&self, first: usize, v: &[[f64; LANES]], u: &mut [[f64; LANES]]);
    /// z ← z + Aᵀ·y.
    fn scatter_lanes(&self, first: usize, y: &[[f64; LANES]], z: &mut [[f64; LANES]]);
    /// sumsⱼ ← sumsⱼ + Σᵢ weightsᵢ·Aᵢⱼ².
    fn add_column_squares(&self, first: usize, weights: &[f64], sums: &mut [f64]);
}

/// keep·old + new, where keep = 0 ignores even a NaN.
#[inline(always)]
pub(super) fn blend<T: Real>(new: T, keep: T, old: T) -> T {
    if keep == T::zero() {
        new
    } else {
        new + keep * old
    }
}

/// The fused step by blocks, each of which the transposed product finds in cache.
pub(super) fn fuse_in_cache<T: Real>(
    kernel: &(impl RowKernel<T> + ?Sized),
    first: usize,
    step: Fused<'_, [T]>,
) {
    let height = kernel.cached_rows();
    for (index, u) in step.u.chunks_mut(height).enumerate() {
        let offset = index * height;
        kernel.gather(first + offset, step.v, T::of(-step.alpha), u);
        let y = match step.weights {
            None => u,
            Some(weights) => {
                let weighted = &mut step.scratch[..u.len()];
                weighted
                    .iter_mut()
                    .zip(u)
                    .zip(&weights[offset..])
                    .for_each(|((y, u), d)| *y = *u * *d);
                weighted
            }
        };
        kernel.scatter(first + offset, y, step.z);
    }
}
