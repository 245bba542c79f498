//! The sparse format: panels of 2ᵏ rows, whose entries carry row and column in one 32-bit index.
//!
//! Sparse products are bound by cache misses on the vectors. Long rows give each other those
//! vectors' cache lines, and do best one row to a panel (k = 0, which is CSR). Short rows do best
//! in tall panels sorted by column: the panel's part of u stays in cache while v and z are swept
//! in order.

#![allow(unsafe_code, reason = "the inner loops index without bounds checks")]

use std::ops::Range;

use rayon::prelude::*;
use sprs::{CsMatViewI, SpIndex};

use super::{RowKernel, blend, split_row, threads_for};
use crate::operator::Shape;
use crate::vector::{Real, Widen};

/// Rows with at least this many entries on average get a panel each.
const LONG_ROW: usize = 32;
/// The tallest panel has 2^this rows.
const MOST_ROW_BITS: u32 = 12;

/// Invariant, on which the kernels' safety rests: every index holds a column below `shape.cols`,
/// and a row that exists in its panel. Only `new` writes indices, and it asserts both.
#[derive(Clone)]
pub(in crate::operator) struct Panels<S> {
    shape: Shape,
    row_bits: u32,
    /// Where each panel's entries begin, and where the last one's end.
    starts: Vec<usize>,
    /// column << row_bits | row within the panel.
    indices: Vec<u32>,
    values: Vec<S>,
}

/// Calls `visit(row, column, value)` for the entries in `rows`, in the order of storage.
fn for_entries<S: Real, I: SpIndex, P: SpIndex>(
    matrix: &CsMatViewI<'_, S, I, P>,
    rows: Range<usize>,
    mut visit: impl FnMut(usize, usize, S),
) {
    if matrix.is_csr() {
        for (i, row) in rows.filter_map(|i| Some((i, matrix.outer_view(i)?))) {
            row.iter().for_each(|(j, &value)| visit(i, j, value));
        }
    } else {
        for (j, column) in matrix.outer_iterator().enumerate() {
            let skip = column.indices().partition_point(|i| i.index() < rows.start);
            let entries = column.indices()[skip..].iter().zip(&column.data()[skip..]);
            entries.take_while(|(i, _)| i.index() < rows.end).for_each(|(i, &value)| visit(i.index(), j, value));
        }
    }
}

impl<S: Real> Panels<S> {
    /// Re-orders a matrix of at most 2³² columns.
    pub fn new<I: SpIndex, P: SpIndex>(matrix: CsMatViewI<'_, S, I, P>) -> Self {
        let shape = Shape::new(matrix.rows(), matrix.cols());
        let threads = threads_for(matrix.nnz());
        let row_bits = if matrix.nnz() / LONG_ROW >= shape.rows {
            0
        } else {
            let spare_bits = (shape.cols.saturating_sub(1) as u32).leading_zeros();
            // Threads share out whole panels, so each should have several.
            let shared_bits = if threads > 1 { (shape.rows / (8 * threads)).max(1).ilog2() } else { u32::MAX };
            MOST_ROW_BITS.min(spare_bits).min(shared_bits)
        };
        let mut starts = vec![0; shape.rows.div_ceil(1 << row_bits) + 1];
        if matrix.is_csr() {
            matrix.indptr().iter_outer_sz().enumerate().for_each(|(i, row)| starts[(i >> row_bits) + 1] += row.len());
        } else {
            matrix.indices().iter().for_each(|i| starts[(i.index() >> row_bits) + 1] += 1);
        }
        (1..starts.len()).for_each(|panel| starts[panel] += starts[panel - 1]);

        let (mut indices, mut values) = (vec![0; matrix.nnz()], bytemuck::zeroed_vec(matrix.nnz()));
        let mut shares = Vec::new();
        let (mut first, mut rest) = (0, (&mut indices[..], &mut values[..]));
        for remaining in (1..=threads).rev() {
            let end = match remaining {
                1 => starts.len() - 1,
                _ => split_row(first..starts.len() - 1, 1, 1, remaining, |panel| starts[panel]),
            };
            let share;
            (share, rest) = super::PerRow::divide(rest, starts[end] - starts[first]);
            shares.push((first..end, share));
            first = end;
        }
        let fill = |(panels, (indices, values)): (Range<usize>, (&mut [u32], &mut [S]))| {
            let mut next: Vec<usize> = panels.clone().map(|panel| starts[panel] - starts[panels.start]).collect();
            for_entries(&matrix, panels.start << row_bits..shape.rows.min(panels.end << row_bits), |i, j, value| {
                assert!(j < shape.cols, "sprs keeps indices inside the shape");
                let slot = &mut next[(i >> row_bits) - panels.start];
                indices[*slot] = (j << row_bits | i & ((1 << row_bits) - 1)) as u32;
                values[*slot] = value;
                *slot += 1;
            });
            if row_bits > 0 && matrix.is_csr() {
                let mut sorter = Sorter::default();
                for (panel, end) in panels.clone().zip(next) {
                    let start = starts[panel] - starts[panels.start];
                    sorter.sort(&mut indices[start..end], &mut values[start..end], shape.cols << row_bits);
                }
            }
        };
        if threads > 1 {
            shares.into_par_iter().for_each(fill)
        } else {
            shares.into_iter().for_each(fill)
        }
        Self { shape, row_bits, starts, indices, values }
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    pub fn values(&self) -> &[S] {
        &self.values
    }

    /// Calls `visit(row, column, value)` for the entries in `rows`.
    pub fn for_each(&self, rows: Range<usize>, mut visit: impl FnMut(usize, usize, S)) {
        for panel in rows.start >> self.row_bits..rows.end.min(self.shape.rows).div_ceil(1 << self.row_bits) {
            let (indices, values) = self.panel(panel);
            for (&index, &value) in indices.iter().zip(values) {
                let (i, j) = self.unpack(index);
                let i = (panel << self.row_bits) + i;
                if rows.contains(&i) {
                    visit(i, j, value);
                }
            }
        }
    }

    #[inline(always)]
    fn panel(&self, panel: usize) -> (&[u32], &[S]) {
        let range = self.starts[panel]..self.starts[panel + 1];
        (&self.indices[range.clone()], &self.values[range])
    }

    /// The row within its panel, and the column.
    #[inline(always)]
    fn unpack(&self, index: u32) -> (usize, usize) {
        ((index & ((1 << self.row_bits) - 1)) as usize, (index >> self.row_bits) as usize)
    }

    /// Asserts what the unchecked loops need: whole panels, and one entry per column.
    fn assert_block(&self, first: usize, rows: usize, cols: usize) {
        let (height, end) = (1 << self.row_bits, first + rows);
        assert!(cols == self.shape.cols);
        assert!(rows == 0 || first.is_multiple_of(height) && (end.is_multiple_of(height) || end == self.shape.rows));
    }
}

/// A counting sort by the leading bits of the index, with buffers that panels share.
#[derive(Default)]
struct Sorter<S> {
    next: Vec<usize>,
    unsorted: Vec<(u32, S)>,
}

impl<S: Real> Sorter<S> {
    /// Sorts indices below `limit` finely enough that a sweep meets each cache line once.
    fn sort(&mut self, indices: &mut [u32], values: &mut [S], limit: usize) {
        let buckets = (indices.len() / 16).max(1);
        let shift = (limit / buckets).max(1).ilog2();
        self.next.clear();
        self.next.resize((limit >> shift) + 2, 0);
        indices.iter().for_each(|&index| self.next[(index as usize >> shift) + 1] += 1);
        (1..self.next.len()).for_each(|bucket| self.next[bucket] += self.next[bucket - 1]);
        self.unsorted.clear();
        self.unsorted.extend(indices.iter().copied().zip(values.iter().copied()));
        for &(index, value) in &self.unsorted {
            let slot = &mut self.next[index as usize >> shift];
            (indices[*slot], values[*slot]) = (index, value);
            *slot += 1;
        }
    }
}

impl<S: Widen<T>, T: Real> RowKernel<T> for Panels<S> {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn entries_above(&self, row: usize) -> usize {
        self.starts[row.div_ceil(1 << self.row_bits)]
    }

    fn alignment(&self) -> usize {
        1 << self.row_bits
    }

    fn cached_rows(&self) -> usize {
        1 << self.row_bits
    }

    fn gather(&self, first: usize, v: &[T], keep: T, u: &mut [T]) {
        self.assert_block(first, u.len(), v.len());
        for (panel, u) in (first >> self.row_bits..).zip(u.chunks_mut(1 << self.row_bits)) {
            let (indices, values) = self.panel(panel);
            if self.row_bits == 0 {
                // SAFETY: j is below shape.cols by the invariant, which is v's length.
                let term = |j: u32, value: S| value.widen() * unsafe { *v.get_unchecked(j as usize) };
                let ((indices, index_tail), (values, value_tail)) = (indices.as_chunks::<4>(), values.as_chunks::<4>());
                let mut sums = [T::zero(); 4];
                for (indices, values) in indices.iter().zip(values) {
                    (0..4).for_each(|lane| sums[lane] += term(indices[lane], values[lane]));
                }
                let sum = (sums[0] + sums[2]) + (sums[1] + sums[3]);
                let sum = index_tail.iter().zip(value_tail).fold(sum, |sum, (&j, &value)| sum + term(j, value));
                u[0] = blend(sum, keep, u[0]);
            } else {
                u.iter_mut().for_each(|u| *u = blend(T::zero(), keep, *u));
                for (&index, &value) in indices.iter().zip(values) {
                    let (i, j) = self.unpack(index);
                    // SAFETY: by the invariant, as u is a whole panel and v has shape.cols entries.
                    unsafe { *u.get_unchecked_mut(i) += value.widen() * *v.get_unchecked(j) };
                }
            }
        }
    }

    fn scatter(&self, first: usize, y: &[T], z: &mut [T]) {
        self.assert_block(first, y.len(), z.len());
        for (panel, y) in (first >> self.row_bits..).zip(y.chunks(1 << self.row_bits)) {
            let (indices, values) = self.panel(panel);
            if self.row_bits == 0 {
                let y = y[0];
                for (&j, &value) in indices.iter().zip(values) {
                    // SAFETY: j is below shape.cols by the invariant, which is z's length.
                    unsafe { *z.get_unchecked_mut(j as usize) += value.widen() * y };
                }
            } else {
                for (&index, &value) in indices.iter().zip(values) {
                    let (i, j) = self.unpack(index);
                    // SAFETY: by the invariant, as y is a whole panel and z has shape.cols entries.
                    unsafe { *z.get_unchecked_mut(j) += value.widen() * *y.get_unchecked(i) };
                }
            }
        }
    }
}
