//! Chooses the layout of a sparse matrix, and copies the entries into it.

use std::ops::Range;

use rayon::prelude::*;

use super::Panels;
use crate::Result;
use crate::operator::kernel::threads::{SPARSE_COST, split_row, threads_for};
use crate::operator::source::Source;
use crate::vector::{Real, zeroed};

/// Rows with at least this many entries on average get a panel each.
const LONG_ROW: usize = 32;
/// Or a quarter as many, if there are so few columns that the vectors stay in cache.
const CACHED_COLUMNS: usize = 1 << 15;
/// The tallest panel has 2^this rows.
const MOST_ROW_BITS: u32 = 13;
/// Pairs pay, and take no more memory, up to this many for each entry.
const MOST_PAIRS: f64 = 0.6;

/// Lets an entry join the one before it in its row, if that is its left neighbour and still alone.
struct Pairing {
    first: usize,
    /// For each row, the column that could join; 0, which never can, for none.
    open: Vec<u32>,
}

impl Pairing {
    fn new(rows: &Range<usize>) -> Self {
        Self { first: rows.start, open: vec![0; rows.len()] }
    }

    #[inline(always)]
    fn joins(&mut self, row: usize, column: usize) -> bool {
        let open = &mut self.open[row - self.first];
        let joins = column > 0 && *open as usize == column;
        *open = if joins { 0 } else { (column as u32).wrapping_add(1) };
        joins
    }
}

impl<S: Real> Panels<S> {
    /// Re-orders a matrix of at most 2³² columns.
    pub fn new(matrix: &impl Source<S>) -> Result<Self> {
        let (shape, count) = (matrix.shape(), matrix.count());
        let (threads, per_row) = (threads_for(SPARSE_COST * count), count / shape.rows.max(1));
        let long = per_row >= if shape.cols <= CACHED_COLUMNS { LONG_ROW / 4 } else { LONG_ROW };
        // Entries of one column in a row would each wait for the last one's sum.
        let spread_bits = (shape.cols / per_row.max(1)).max(64).ilog2();
        let spare_bits = (shape.cols.saturating_sub(1) as u32).leading_zeros();
        // Threads share out whole panels, so each should have several.
        let shared_bits = if threads > 1 { (shape.rows / (8 * threads)).max(1).ilog2() } else { u32::MAX };
        let row_bits = if long { 0 } else { MOST_ROW_BITS.min(spare_bits).min(shared_bits).min(spread_bits) };

        let (mut starts, mut width) = (zeroed::<usize>(shape.rows.div_ceil(1 << row_bits) + 1)?, 1);
        if long && shape.cols > 1 {
            let share = shape.rows.div_ceil(threads).max(1);
            in_parallel(starts[1..].chunks_mut(share).zip((0..).step_by(share)).collect(), |(pairs, first)| {
                let rows = first..first + pairs.len();
                let mut pairing = Pairing::new(&rows);
                matrix.for_rows(rows, |i, j, _| pairs[i - first] += usize::from(!pairing.joins(i, j)));
            });
            width += usize::from(starts.iter().sum::<usize>() as f64 <= MOST_PAIRS * count as f64);
        }
        if width == 1 {
            starts.fill(0);
            matrix.count_rows(|i, count| starts[(i >> row_bits) + 1] += count);
        }
        (1..starts.len()).for_each(|panel| starts[panel] += starts[panel - 1]);

        let panels = starts.len() - 1;
        let (mut indices, mut values) = (zeroed(starts[panels])?, zeroed(width * starts[panels])?);
        let mut layout = Self {
            shape,
            count,
            row_bits,
            width,
            starts,
            indices: Vec::new(),
            values: Vec::new(),
            spares: Default::default(),
        };
        let (mut shares, mut first, mut rest) = (Vec::new(), 0, (&mut indices[..], &mut values[..]));
        for remaining in (1..=threads).rev() {
            let end = if remaining == 1 {
                panels
            } else {
                split_row(first..panels, 1, 1, remaining, |panel| layout.starts[panel])
            };
            let len = layout.starts[end] - layout.starts[first];
            let (indices, values) = (rest.0.split_at_mut(len), rest.1.split_at_mut(width * len));
            shares.push((first..end, indices.0, values.0));
            (first, rest) = (end, (indices.1, values.1));
        }
        in_parallel(shares, |(panels, indices, values)| layout.fill(matrix, panels, indices, values));
        (layout.indices, layout.values) = (indices, values);
        Ok(layout)
    }

    /// Writes one thread's panels. A slot that stayed zero would keep the invariant too.
    fn fill(&self, matrix: &impl Source<S>, panels: Range<usize>, indices: &mut [u32], values: &mut [S]) {
        let (bits, cols, offset) = (self.row_bits, self.shape.cols, self.starts[panels.start]);
        let rows = panels.start << bits..self.shape.rows.min(panels.end << bits);
        let mut next: Vec<usize> = panels.clone().map(|panel| self.starts[panel] - offset).collect();
        if self.width == 2 {
            let mut pairing = Pairing::new(&rows);
            return matrix.for_rows(rows, |i, j, value| {
                assert!(j < cols, "a source keeps indices inside its shape");
                let slot = &mut next[i - panels.start];
                if !pairing.joins(i, j) {
                    indices[*slot] = j.min(cols - 2) as u32;
                    *slot += 1;
                }
                values[2 * (*slot - 1) + j - indices[*slot - 1] as usize] = value;
            });
        }
        matrix.for_rows(rows, |i, j, value| {
            assert!(j < cols, "a source keeps indices inside its shape");
            let slot = &mut next[(i >> bits) - panels.start];
            (indices[*slot], values[*slot]) = ((j << bits | i & ((1 << bits) - 1)) as u32, value);
            *slot += 1;
        });
        let mut sorter = Sorter::default();
        for (panel, end) in panels.zip(next) {
            let start = self.starts[panel] - offset;
            assert_eq!(end, self.starts[panel + 1] - offset, "a source gives the entries that it counted");
            if bits > 0 {
                sorter.sort(&mut indices[start..end], &mut values[start..end], cols << bits);
            }
        }
    }
}

/// One share stays on the calling thread.
fn in_parallel<T: Send>(shares: Vec<T>, work: impl Fn(T) + Sync + Send) {
    if shares.len() > 1 { shares.into_par_iter().for_each(work) } else { shares.into_iter().for_each(work) }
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
