//! The sparse format, whose layout is chosen from the matrix.
//!
//! Sparse products are bound by cache misses on the vectors. Long rows give each other those
//! vectors' cache lines, and do best one row to a panel, which is CSR. Where their entries come in
//! neighbouring columns, as along a ray, one index serves two. Other rows do best in panels of 2ᵏ
//! rows, sorted by column: the panel's part of u stays in cache while v and z are swept in order.
//! A panel with more columns than an index has room for is cut into tiles.

mod build;
mod layout;
mod loops;

use std::ops::Range;

use crate::operator::Shape;
use crate::vector::{Pool, Real};

/// A sparse entry takes as long as this many dense ones.
const SPARSE_COST: usize = 3;

/// Invariant, on which the loops' safety rests: each index and its tile give a column j with
/// j + `width` ≤ `shape.cols`, and a row that exists in its panel. Only `build` writes indices.
#[derive(Clone)]
pub(in crate::matrix) struct Panels<S> {
    shape: Shape,
    /// The entries that were given.
    count: usize,
    row_bits: u32,
    /// The neighbouring values that share an index: 1, or 2 in panels of one row.
    width: usize,
    /// The tiles of each panel, which have 2^(32 − `row_bits`) columns.
    tiles: usize,
    /// Where each tile's indices begin, and where the last one's end.
    starts: Vec<usize>,
    /// Column within the tile << row_bits | row within the panel.
    indices: Vec<u32>,
    values: Vec<S>,
    /// Room for each thread's copy of v and z.
    spares: Pool<[f64]>,
}

impl<S: Real> Panels<S> {
    pub fn shape(&self) -> Shape {
        self.shape
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Where a panel's indices begin.
    #[inline(always)]
    fn start(&self, panel: usize) -> usize {
        self.starts[panel * self.tiles]
    }

    /// Calls `visit(row, column, value)` for the entries in `rows` that are not zero.
    #[inline]
    pub fn for_each(&self, rows: Range<usize>, mut visit: impl FnMut(usize, usize, S)) {
        for panel in
            rows.start >> self.row_bits..rows.end.min(self.shape.rows).div_ceil(1 << self.row_bits)
        {
            self.for_panel(panel, |i, j, value| {
                let i = (panel << self.row_bits) + i;
                if rows.contains(&i) && !value.is_zero() {
                    visit(i, j, value);
                }
            });
        }
    }

    /// Calls `visit(row within the panel, column, value)`.
    #[inline(always)]
    fn for_panel(&self, panel: usize, mut visit: impl FnMut(usize, usize, S)) {
        if self.width == 2 {
            let (indices, pairs) = self.tile::<2>(panel);
            for (&j, &[first, second]) in indices.iter().zip(pairs) {
                visit(0, j as usize, first);
                visit(0, j as usize + 1, second);
            }
        } else {
            for tile in 0..self.tiles {
                let (indices, values) = self.tile::<1>(panel * self.tiles + tile);
                let bits = self.row_bits;
                let first = first_column(tile, bits);
                for (&index, &[value]) in indices.iter().zip(values) {
                    visit(
                        (index & ((1 << bits) - 1)) as usize,
                        first + (index >> bits) as usize,
                        value,
                    );
                }
            }
        }
    }

    #[inline(always)]
    fn tile<const WIDTH: usize>(&self, tile: usize) -> (&[u32], &[[S; WIDTH]]) {
        let range = self.starts[tile]..self.starts[tile + 1];
        (
            &self.indices[range.clone()],
            &self.values.as_chunks().0[range],
        )
    }
}

#[inline(always)]
fn first_column(tile: usize, row_bits: u32) -> usize {
    ((tile as u64) << (32 - row_bits)) as usize
}

/// The tile of a column, within its panel.
#[inline(always)]
fn tile_of(column: usize, row_bits: u32) -> usize {
    (column as u64 >> (32 - row_bits)) as usize
}
