//! Copies the entries of a sparse matrix into panels.
//!
//! The loops trust what is built here, and this trusts nothing: a source may run a user's `SpIndex`
//! or `Deref`, which can give other indices on every reading. So each index is checked where it is
//! written, and each tile must end up with just the entries that were counted for it.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use rayon::prelude::*;

use super::{Panels, SPARSE_COST, first_column, layout, tile_of};
use crate::Result;
use crate::error::ensure;
use crate::matrix::kernel::threads::{split_row, threads_for};
use crate::matrix::source::Source;
use crate::operator::Shape;
use crate::vector::{Real, zeroed};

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
        Self {
            first: rows.start,
            open: vec![0; rows.len()],
        }
    }

    #[inline(always)]
    fn joins(&mut self, row: usize, column: usize) -> bool {
        let open = &mut self.open[row - self.first];
        let joins = column > 0 && *open as usize == column;
        *open = if joins {
            0
        } else {
            (column as u32).wrapping_add(1)
        };
        joins
    }
}

/// A source that gives only the entries that were asked for and lie inside its shape, and notes any other.
struct Screened<'a, M> {
    source: &'a M,
    shape: Shape,
    is_faulty: AtomicBool,
}

impl<M> Screened<'_, M> {
    #[cold]
    fn note_fault(&self) {
        self.is_faulty.store(true, Ordering::Relaxed);
    }

    fn ensure_sound(&self) -> Result {
        ensure!(
            !self.is_faulty.load(Ordering::Relaxed),
            InvalidInput,
            "the indices of the sparse {} matrix are out of range or out of order, or change from one reading to \
             the next. Build it with `CsMat::new`, with indices of a plain integer type",
            self.shape
        );
        Ok(())
    }
}

impl<S, M: Source<S>> Source<S> for Screened<'_, M> {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn count(&self) -> usize {
        self.source.count()
    }

    #[inline]
    fn for_rows(&self, rows: Range<usize>, mut visit: impl FnMut(usize, usize, S)) {
        let first = rows.start;
        let len = rows.len();
        let cols = self.shape.cols;
        self.source.for_rows(rows, |i, j, value| {
            if i.wrapping_sub(first) < len && j < cols {
                visit(i, j, value)
            } else {
                self.note_fault()
            }
        });
    }

    fn count_rows(&self, mut add: impl FnMut(usize, usize)) {
        self.source.count_rows(|i, count| {
            if i < self.shape.rows {
                add(i, count)
            } else {
                self.note_fault()
            }
        });
    }
}

impl<S: Real> Panels<S> {
    /// Re-orders a matrix of at most 2³² columns.
    pub fn new(source: &impl Source<S>) -> Result<Self> {
        let matrix = &Screened {
            source,
            shape: source.shape(),
            is_faulty: AtomicBool::new(false),
        };
        let shape = matrix.shape();
        let count = matrix.count();
        let threads = threads_for(SPARSE_COST * count);
        let (row_bits, long) = layout::row_bits(matrix, threads);
        let panels = shape.rows.div_ceil(1 << row_bits);
        let tiles = tile_of(shape.cols.saturating_sub(1), row_bits) + 1;

        let mut starts = zeroed::<usize>(panels * tiles + 1)?;
        let mut width = 1;
        if long && shape.cols > 1 {
            let share = shape.rows.div_ceil(threads).max(1);
            let seen_by_all = AtomicUsize::new(0);
            in_parallel(
                starts[1..]
                    .chunks_mut(share)
                    .zip((0..).step_by(share))
                    .collect(),
                |(pairs, first)| {
                    let rows = first..first + pairs.len();
                    let mut pairing = Pairing::new(&rows);
                    let mut seen = 0;
                    matrix.for_rows(rows, |i, j, _| {
                        pairs[i - first] += usize::from(!pairing.joins(i, j));
                        seen += 1;
                    });
                    seen_by_all.fetch_add(seen, Ordering::Relaxed);
                },
            );
            if seen_by_all.into_inner() != count {
                matrix.note_fault();
            }
            width += usize::from(starts.iter().sum::<usize>() as f64 <= MOST_PAIRS * count as f64);
        }
        if tiles > 1 {
            let share = panels.div_ceil(threads).max(1);
            in_parallel(
                starts[1..]
                    .chunks_mut(share * tiles)
                    .zip((0..).step_by(share))
                    .collect(),
                |(counts, first)| {
                    let rows = first << row_bits..shape.rows.min((first + share) << row_bits);
                    matrix.for_rows(rows, |i, j, _| {
                        counts[((i >> row_bits) - first) * tiles + tile_of(j, row_bits)] += 1
                    });
                },
            );
        } else if width == 1 {
            starts.fill(0);
            matrix.count_rows(|i, count| {
                let sum = &mut starts[(i >> row_bits) + 1];
                *sum = sum.saturating_add(count);
            });
        }
        (1..starts.len())
            .for_each(|tile| starts[tile] = starts[tile].saturating_add(starts[tile - 1]));
        // An entry in a row that does not exist belongs to no range of rows, and goes uncounted.
        if width == 1 && starts[panels * tiles] != count {
            matrix.note_fault();
        }
        matrix.ensure_sound()?;

        let mut indices = zeroed(starts[panels * tiles])?;
        let mut values = zeroed(width * starts[panels * tiles])?;
        let mut layout = Self {
            shape,
            count,
            row_bits,
            width,
            tiles,
            starts,
            indices: Vec::new(),
            values: Vec::new(),
            spares: Default::default(),
        };
        let mut shares = Vec::new();
        let mut first = 0;
        let mut rest = (&mut indices[..], &mut values[..]);
        for remaining in (1..=threads).rev() {
            let end = if remaining == 1 {
                panels
            } else {
                split_row(first..panels, 1, 1, remaining, |panel| layout.start(panel))
            };
            let len = layout.start(end) - layout.start(first);
            let indices = rest.0.split_at_mut(len);
            let values = rest.1.split_at_mut(width * len);
            shares.push((first..end, indices.0, values.0));
            first = end;
            rest = (indices.1, values.1);
        }
        in_parallel(shares, |(panels, indices, values)| {
            layout.fill(matrix, panels, indices, values)
        });
        matrix.ensure_sound()?;
        layout.indices = indices;
        layout.values = values;
        Ok(layout)
    }

    /// Writes one thread's panels. They keep the invariant unless a fault is noted in `matrix`.
    fn fill<M: Source<S>>(
        &self,
        matrix: &Screened<'_, M>,
        panels: Range<usize>,
        indices: &mut [u32],
        values: &mut [S],
    ) {
        let bits = self.row_bits;
        let cols = self.shape.cols;
        let offset = self.start(panels.start);
        let rows = panels.start << bits..self.shape.rows.min(panels.end << bits);
        let tiles = panels.start * self.tiles..panels.end * self.tiles;
        let mut next: Vec<usize> = tiles
            .clone()
            .map(|tile| self.starts[tile] - offset)
            .collect();
        if self.width == 2 {
            let mut pairing = Pairing::new(&rows);
            matrix.for_rows(rows, |i, j, value| {
                let slot = &mut next[i - panels.start];
                if !pairing.joins(i, j) {
                    if let Some(index) = indices.get_mut(*slot) {
                        *index = j.min(cols - 2) as u32;
                    }
                    *slot += 1;
                }
                match indices
                    .get(*slot - 1)
                    .map(|&first| j.wrapping_sub(first as usize))
                {
                    Some(side @ 0..2) => values[2 * (*slot - 1) + side] = value,
                    _ => matrix.note_fault(),
                }
            });
        } else {
            matrix.for_rows(rows, |i, j, value| {
                let slot = &mut next[((i >> bits) - panels.start) * self.tiles + tile_of(j, bits)];
                if *slot < indices.len() {
                    // The bits of the column that name its tile are cut off.
                    (indices[*slot], values[*slot]) =
                        ((j << bits | i & ((1 << bits) - 1)) as u32, value);
                }
                *slot += 1;
            });
        }
        // A tile that overflowed has written into the next, which may have fewer rows or columns.
        if tiles
            .clone()
            .zip(&next)
            .any(|(tile, &end)| end != self.starts[tile + 1] - offset)
        {
            return matrix.note_fault();
        }
        let mut sorter = Sorter::default();
        for (tile, end) in tiles.zip(next).filter(|_| bits > 0) {
            let start = self.starts[tile] - offset;
            sorter.sort(
                &mut indices[start..end],
                &mut values[start..end],
                cols.min(first_column(1, bits)) << bits,
            );
        }
    }
}

/// One share stays on the calling thread.
fn in_parallel<T: Send>(shares: Vec<T>, work: impl Fn(T) + Sync + Send) {
    if shares.len() > 1 {
        shares.into_par_iter().for_each(work)
    } else {
        shares.into_iter().for_each(work)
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
        indices
            .iter()
            .for_each(|&index| self.next[(index as usize >> shift) + 1] += 1);
        (1..self.next.len()).for_each(|bucket| self.next[bucket] += self.next[bucket - 1]);
        self.unsorted.clear();
        self.unsorted
            .extend(indices.iter().copied().zip(values.iter().copied()));
        for &(index, value) in &self.unsorted {
            let slot = &mut self.next[index as usize >> shift];
            indices[*slot] = index;
            values[*slot] = value;
            *slot += 1;
        }
    }
}
