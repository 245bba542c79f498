//! What a sparse matrix can be built from.

use std::ops::Range;

use sprs::{CsMatViewI, SpIndex};

use crate::operator::Shape;
use crate::vector::Real;

/// Entries inside a shape, which threads can read by ranges of rows.
pub(crate) trait Source<S>: Sync {
    fn shape(&self) -> Shape;
    fn count(&self) -> usize;
    /// Calls `visit(row, column, value)` for the entries in `rows`, in the order of storage.
    fn for_rows(&self, rows: Range<usize>, visit: impl FnMut(usize, usize, S));
    /// Calls `add(row, count)` until every entry is counted.
    fn count_rows(&self, mut add: impl FnMut(usize, usize)) {
        self.for_rows(0..self.shape().rows, |i, _, _| add(i, 1));
    }
}

impl<S: Real, I: SpIndex, P: SpIndex> Source<S> for CsMatViewI<'_, S, I, P> {
    fn shape(&self) -> Shape {
        Shape::new(self.rows(), self.cols())
    }

    fn count(&self) -> usize {
        self.nnz()
    }

    #[inline]
    fn for_rows(&self, rows: Range<usize>, mut visit: impl FnMut(usize, usize, S)) {
        if self.is_csr() {
            for (i, row) in rows.filter_map(|i| Some((i, self.outer_view(i)?))) {
                row.indices()
                    .iter()
                    .zip(row.data())
                    .for_each(|(j, &value)| visit(i, j.index(), value));
            }
        } else {
            for (j, column) in self.outer_iterator().enumerate() {
                let skip = column.indices().partition_point(|i| i.index() < rows.start);
                let entries = column.indices()[skip..].iter().zip(&column.data()[skip..]);
                entries
                    .take_while(|(i, _)| i.index() < rows.end)
                    .for_each(|(i, &value)| visit(i.index(), j, value));
            }
        }
    }

    fn count_rows(&self, mut add: impl FnMut(usize, usize)) {
        if self.is_csr() {
            self.indptr()
                .iter_outer_sz()
                .enumerate()
                .for_each(|(i, row)| add(i, row.len()));
        } else {
            self.indices().iter().for_each(|i| add(i.index(), 1));
        }
    }
}

/// Entries in any order, where repeats add up. Rows and columns number at most 2³².
pub(crate) struct Triplets<S> {
    pub shape: Shape,
    pub pieces: Vec<Piece<S>>,
}

/// Some entries, with the rows that they span, so that a thread can skip the others' pieces.
pub(crate) struct Piece<S> {
    entries: Vec<(u32, u32, S)>,
    rows: Range<usize>,
}

impl<S> Piece<S> {
    pub fn new(entries: Vec<(u32, u32, S)>) -> Self {
        let (least, most) = entries
            .iter()
            .fold((u32::MAX, 0), |(least, most), &(i, ..)| {
                (i.min(least), i.max(most))
            });
        Self {
            entries,
            rows: least as usize..most as usize + 1,
        }
    }
}

impl<S: Real> Source<S> for Triplets<S> {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn count(&self) -> usize {
        self.pieces.iter().map(|piece| piece.entries.len()).sum()
    }

    #[inline]
    fn for_rows(&self, rows: Range<usize>, mut visit: impl FnMut(usize, usize, S)) {
        for piece in self
            .pieces
            .iter()
            .filter(|piece| piece.rows.start < rows.end && rows.start < piece.rows.end)
        {
            let wanted = piece
                .entries
                .iter()
                .filter(|entry| rows.contains(&(entry.0 as usize)));
            wanted.for_each(|&(i, j, value)| visit(i as usize, j as usize, value));
        }
    }
}
