//! The product G·A of a sparse G and a dense A or an ensemble, from the rows of A that G observes.

use std::ops::Range;

use faer::MatRef;
use rayon::prelude::*;

use super::kernel::lines::ByRows;
use super::kernel::{DenseRows, Form, OnThreads, RowKernel, Threaded, threaded_products};
use crate::Result;
use crate::operator::{Call, Fused, LinearOperator, Multiple, RowSum, Shape, Terms};
use crate::vector::parallel::blocks;
use crate::vector::{Pool, Real, zeroed};

/// Rows of the product that are formed together, and stay in cache.
const TILE: usize = 256;

/// The part of the product that a thread fills at a time, which stays in the level-2 cache.
const CACHED_BYTES: usize = 512 << 10;

/// G·A, row after row. Taking the rows in the order of their cells reads A once.
pub(crate) fn sparse_times_dense<T: Real>(
    sparse: &Terms<T>,
    factor: Multiple<'_, T>,
) -> Result<Vec<T>> {
    let cols = factor.matrix.width();
    let mut values = zeroed::<T>(sparse.rows() * cols)?;
    let first_cell = |row: usize| sparse.of_row(row).first().map_or(0, |term| term.0);
    let mut rows: Vec<_> = values
        .chunks_mut(cols.max(1))
        .enumerate()
        .map(|(i, out)| (first_cell(i), i, out))
        .collect();
    let fill = |rows: &mut [(usize, usize, &mut [T])]| {
        let mut sums: Vec<_> = rows
            .iter_mut()
            .map(|(_, i, out)| RowSum {
                terms: sparse.of_row(*i),
                out,
            })
            .collect();
        factor.combine_rows(&mut sums);
    };
    let height = (CACHED_BYTES / size_of::<T>() / cols.max(1)).max(TILE);
    if sparse.above(sparse.rows()).saturating_mul(cols) > 1 << 18 {
        rows.par_sort_unstable_by_key(|row| row.0);
        rows.par_chunks_mut(height).for_each(fill);
    } else {
        rows.chunks_mut(height).for_each(fill);
    }
    Ok(values)
}

/// G·A, formed anew tile by tile in each product.
pub(crate) struct Observed<'a, T: Real> {
    terms: &'a Terms<T>,
    factor: Multiple<'a, T>,
    accumulators: Pool<[T]>,
    tiles: Pool<[T]>,
}

impl<'a, T: Real> Observed<'a, T> {
    pub fn new(terms: &'a Terms<T>, factor: Multiple<'a, T>) -> Self {
        Self {
            terms,
            factor,
            accumulators: Pool::default(),
            tiles: Pool::default(),
        }
    }
}

impl<T: Real> OnThreads for Observed<'_, T> {
    type Scalar = T;

    fn on_threads<R>(&self, product: impl FnOnce(Threaded<'_, T>) -> R) -> R {
        let kernel = &Tiled {
            shape: self.shape(),
            terms: self.terms,
            factor: self.factor,
            tiles: &self.tiles,
        };
        product(Threaded {
            kernel,
            accumulators: &self.accumulators,
        })
    }
}

impl<T: Real> LinearOperator<[T]> for Observed<'_, T> {
    fn shape(&self) -> Shape {
        Shape::new(self.terms.rows(), self.factor.matrix.width())
    }

    fn work(&self) -> Option<f64> {
        // Each entry that is read costs a cache line.
        Some(4.0 * self.terms.above(self.terms.rows()) as f64 * self.shape().cols as f64)
    }

    threaded_products!();
}

struct Tiled<'a, T: Real> {
    shape: Shape,
    terms: &'a Terms<T>,
    factor: Multiple<'a, T>,
    tiles: &'a Pool<[T]>,
}

impl<T: Real> Tiled<'_, T> {
    /// Calls `visit(rows counted from first, those rows)` for the tiles of `count` rows.
    fn for_tiles(
        &self,
        first: usize,
        count: usize,
        mut visit: impl FnMut(Range<usize>, &ByRows<'_, T>),
    ) {
        let cols = self.shape.cols;
        let lent = self.tiles.with(&[], TILE * cols, |tile| {
            for rows in blocks(0..count, TILE) {
                let start = rows.start;
                let mut outs = tile.chunks_mut(cols.max(1));
                let mut sums: [_; TILE] = std::array::from_fn(|k| RowSum {
                    terms: if k < rows.len() {
                        self.terms.of_row(first + start + k)
                    } else {
                        &[]
                    },
                    out: outs.next().unwrap_or_default(),
                });
                self.factor.combine_rows(&mut sums[..rows.len()]);
                visit(
                    rows.clone(),
                    &ByRows {
                        shape: Shape::new(rows.len(), cols),
                        values: &tile[..rows.len() * cols],
                    },
                );
            }
            Ok(())
        });
        lent.expect("a tile is smaller than the factor that is in memory");
    }
}

impl<T: Real> RowKernel<T> for Tiled<'_, T> {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn entries_above(&self, row: usize) -> usize {
        (self.terms.above(row) + row) * self.shape.cols
    }

    fn entry_bytes(&self) -> usize {
        0
    }

    fn alignment(&self) -> usize {
        1
    }

    fn cached_rows(&self) -> usize {
        TILE
    }

    fn gather(&self, first: usize, v: &[T], keep: T, u: &mut [T]) {
        self.for_tiles(first, u.len(), |rows, tile| {
            tile.gather(0, v, keep, &mut u[rows])
        });
    }

    fn scatter(&self, first: usize, y: &[T], z: &mut [T]) {
        self.for_tiles(first, y.len(), |rows, tile| tile.scatter(0, &y[rows], z));
    }

    fn fused(&self, first: usize, step: Fused<'_, [T]>) {
        let Fused {
            v,
            alpha,
            u,
            weights,
            z,
            scratch,
        } = step;
        self.for_tiles(first, u.len(), |rows, tile| {
            let weights = weights.map(|weights| &weights[rows.clone()]);
            tile.fused(
                0,
                Fused {
                    v,
                    alpha,
                    u: &mut u[rows.clone()],
                    weights,
                    z,
                    scratch: &mut scratch[rows],
                },
            );
        });
    }

    fn form(&self) -> Form<'_, T> {
        Form::Dense(self)
    }
}

impl<T: Real> DenseRows<T> for Tiled<'_, T> {
    fn tile<'a>(
        &'a self,
        rows: Range<usize>,
        columns: Range<usize>,
        buffer: &'a mut Vec<f64>,
    ) -> MatRef<'a, f64> {
        buffer.clear();
        self.for_tiles(rows.start, rows.len(), |_, tile| {
            buffer.extend(tile.values.iter().map(|value| value.as_f64()))
        });
        MatRef::from_row_major_slice(buffer, rows.len(), self.shape.cols).get(.., columns)
    }
}
