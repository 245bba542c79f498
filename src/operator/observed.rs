//! The product G·A of a sparse G and a dense A or an ensemble, from the rows of A that G observes.

use std::ops::Range;

use faer::MatRef;
use rayon::prelude::*;

use super::kernel::lines::ByRows;
use super::kernel::{DenseRows, Form, RowKernel, RowSum, Threaded, threaded_products, with_kernel};
use super::{Entries, Fused, LinearOperator, Shape};
use crate::Result;
use crate::vector::parallel::blocks;
use crate::vector::{Pool, Real, Vector, zeroed};

/// Rows of the product that are formed together, and stay in cache.
const TILE: usize = 256;

/// The part of the product that a thread fills at a time, which stays in the level-2 cache.
const CACHED_BYTES: usize = 512 << 10;

/// G, as the terms of each row.
pub(crate) struct Terms<T> {
    starts: Vec<usize>,
    terms: Vec<(usize, T)>,
}

impl<T: Real> Terms<T> {
    pub fn new(entries: &dyn Entries, rows: usize) -> Self {
        Self::collect(rows, |add| entries.for_each(0..rows, &mut |i, j, value| add(i, j, T::of(value))))
    }

    /// `list` is called twice, and gives the same entries to `add(row, column, value)` both times.
    pub fn collect(rows: usize, list: impl Fn(&mut dyn FnMut(usize, usize, T))) -> Self {
        let mut starts = vec![0; rows + 1];
        list(&mut |i, _, _| starts[i + 1] += 1);
        (0..rows).for_each(|i| starts[i + 1] += starts[i]);
        let (mut terms, mut next) = (vec![(0, T::zero()); starts[rows]], starts.clone());
        list(&mut |i, j, value| {
            terms[next[i]] = (j, value);
            next[i] += 1;
        });
        Self { starts, terms }
    }

    /// The terms of each of `cols` columns, in the order of their rows.
    pub fn transposed(&self, cols: usize) -> Self {
        Self::collect(cols, |add| {
            (0..self.rows()).for_each(|i| self.of_row(i).iter().for_each(|&(j, value)| add(j, i, value)))
        })
    }

    pub fn of_row(&self, row: usize) -> &[(usize, T)] {
        &self.terms[self.starts[row]..self.starts[row + 1]]
    }

    pub fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    /// G·A, row after row, if A is dense. Taking the rows in the order of their cells reads A once.
    pub fn times<V: Vector<Scalar = T> + ?Sized>(&self, factor: &dyn LinearOperator<V>) -> Result<Option<Vec<T>>> {
        let cols = factor.shape().cols;

        let mut values = zeroed::<T>(self.rows() * cols)?;
        let mut rows: Vec<_> = values
            .chunks_mut(cols.max(1))
            .enumerate()
            .map(|(i, out)| (self.of_row(i).first().map_or(0, |term| term.0), i, out))
            .collect();
        let threaded = self.terms.len() * cols > 1 << 18;
        if threaded {
            rows.par_sort_unstable_by_key(|row| row.0);
        }

        let filled = with_kernel(factor, |kernel| {
            let Form::Dense(dense) = kernel.form() else { return false };
            let fill = |rows: &mut [(usize, usize, &mut [T])]| {
                dense.combine(
                    &mut rows.iter_mut().map(|(_, i, out)| RowSum { terms: self.of_row(*i), out }).collect::<Vec<_>>(),
                );
            };
            let height = (CACHED_BYTES / size_of::<T>() / cols.max(1)).max(TILE);
            if threaded {
                rows.par_chunks_mut(height).for_each(fill)
            } else {
                rows.chunks_mut(height).for_each(fill)
            }
            true
        });

        Ok((filled == Some(true)).then_some(values))
    }
}

/// G·A, formed anew tile by tile in each product. A must be dense.
pub(crate) struct Observed<'a, V: Vector + ?Sized> {
    terms: &'a Terms<V::Scalar>,
    factor: &'a dyn LinearOperator<V>,
    accumulators: Pool<[V::Scalar]>,
    tiles: Pool<[V::Scalar]>,
}

impl<'a, T: Real, V: Vector<Scalar = T> + ?Sized> Observed<'a, V> {
    pub fn new(terms: &'a Terms<T>, factor: &'a dyn LinearOperator<V>) -> Self {
        Self { terms, factor, accumulators: Pool::default(), tiles: Pool::default() }
    }

    fn on_threads<R>(&self, product: impl FnOnce(Threaded<'_, T>) -> R) -> R {
        let (shape, terms, tiles, accumulators) = (self.shape(), self.terms, &self.tiles, &self.accumulators);
        let result = with_kernel(self.factor, |kernel| match kernel.form() {
            Form::Dense(factor) => {
                Some(product(Threaded { kernel: &Tiled { shape, terms, factor, tiles }, accumulators }))
            }
            Form::Sparse(_) => None,
        });
        result.flatten().expect("the factor was found to be dense")
    }
}

impl<T: Real, V: Vector<Scalar = T> + ?Sized> LinearOperator<[T]> for Observed<'_, V> {
    fn shape(&self) -> Shape {
        Shape::new(self.terms.rows(), self.factor.shape().cols)
    }

    fn work(&self) -> Option<f64> {
        // Each entry that is read costs a cache line.
        Some(4.0 * self.terms.terms.len() as f64 * self.factor.shape().cols as f64)
    }

    threaded_products!();
}

struct Tiled<'a, T: Real> {
    shape: Shape,
    terms: &'a Terms<T>,
    factor: &'a dyn DenseRows<T>,
    tiles: &'a Pool<[T]>,
}

impl<T: Real> Tiled<'_, T> {
    /// Calls `visit(rows counted from first, those rows)` for the tiles of `count` rows.
    fn for_tiles(&self, first: usize, count: usize, mut visit: impl FnMut(Range<usize>, &ByRows<'_, T>)) {
        let cols = self.shape.cols;
        let lent = self.tiles.with(&[], TILE * cols, |tile| {
            for rows in blocks(0..count, TILE) {
                let (start, mut outs) = (rows.start, tile.chunks_mut(cols.max(1)));
                let mut sums: [_; TILE] = std::array::from_fn(|k| RowSum {
                    terms: if k < rows.len() { self.terms.of_row(first + start + k) } else { &[] },
                    out: outs.next().unwrap_or_default(),
                });
                self.factor.combine(&mut sums[..rows.len()]);
                visit(
                    rows.clone(),
                    &ByRows { shape: Shape::new(rows.len(), cols), values: &tile[..rows.len() * cols] },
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
        (self.terms.starts[row] + row) * self.shape.cols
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
        self.for_tiles(first, u.len(), |rows, tile| tile.gather(0, v, keep, &mut u[rows]));
    }

    fn scatter(&self, first: usize, y: &[T], z: &mut [T]) {
        self.for_tiles(first, y.len(), |rows, tile| tile.scatter(0, &y[rows], z));
    }

    fn fused(&self, first: usize, step: Fused<'_, [T]>) {
        let Fused { v, alpha, u, weights, z, scratch } = step;
        self.for_tiles(first, u.len(), |rows, tile| {
            let weights = weights.map(|weights| &weights[rows.clone()]);
            tile.fused(0, Fused { v, alpha, u: &mut u[rows.clone()], weights, z, scratch: &mut scratch[rows] });
        });
    }

    fn form(&self) -> Form<'_, T> {
        Form::Dense(self)
    }
}

impl<T: Real> DenseRows<T> for Tiled<'_, T> {
    fn tile<'a>(&'a self, rows: Range<usize>, columns: Range<usize>, buffer: &'a mut Vec<f64>) -> MatRef<'a, f64> {
        buffer.clear();
        self.for_tiles(rows.start, rows.len(), |_, tile| buffer.extend(tile.values.iter().map(|value| value.as_f64())));
        MatRef::from_row_major_slice(buffer, rows.len(), self.shape.cols).get(.., columns)
    }
}
