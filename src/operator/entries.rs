//! The entries of a stored matrix, as a list.

use std::ops::Range;

use super::Shape;
use crate::Result;
use crate::error::{ensure, fail};
use crate::vector::Real;

/// Access to the entries of a stored matrix, by blocks of rows.
pub trait Entries {
    /// Calls `visit(row, column, value)` for the stored entries in `rows`, in any order. Entries
    /// that repeat a position add up. Rows beyond the last have none.
    fn for_each(&self, rows: Range<usize>, visit: &mut dyn FnMut(usize, usize, f64));

    /// The number of stored entries.
    fn stored(&self) -> usize;

    /// The rounding unit of the type that the entries are stored in.
    fn epsilon(&self) -> f64;
}

/// Calls `visit` for the entries in `rows`, and fails if any other is listed, or one that is not finite.
pub(super) fn for_valid_entries(
    entries: &dyn Entries,
    shape: Shape,
    rows: Range<usize>,
    mut visit: impl FnMut(usize, usize, f64),
) -> Result {
    let epsilon = entries.epsilon();
    ensure!(
        (0.0..1.0).contains(&epsilon),
        Inconsistent,
        "`entries` gives a rounding unit of {epsilon}; it must be that of the stored type, such as `f64::EPSILON`"
    );
    let mut invalid = None;
    entries.for_each(rows.clone(), &mut |i, j, value| {
        if rows.contains(&i) && j < shape.cols && value.is_finite() {
            visit(i, j, value);
        } else {
            invalid.get_or_insert((i, j, value));
        }
    });
    let Some((i, j, value)) = invalid else {
        return Ok(());
    };
    ensure!(
        value.is_finite(),
        NotFinite,
        "`entries` lists {value} at row {i}, column {j}; every entry must be finite"
    );
    fail!(
        Inconsistent,
        "`entries` lists row {i}, column {j} when asked for the rows {rows:?} of a {shape} matrix. \
         It must keep to those rows, and count from 0"
    )
}

/// A sparse matrix as the (column, value) terms of each row.
pub(crate) struct Terms<T> {
    starts: Vec<usize>,
    terms: Vec<(usize, T)>,
}

impl<T: Real> Terms<T> {
    pub fn new(entries: &dyn Entries, rows: usize) -> Self {
        Self::collect(rows, |add| {
            entries.for_each(0..rows, &mut |i, j, value| add(i, j, T::of(value)))
        })
    }

    /// `list` is called twice, and gives the same entries to `add(row, column, value)` both times.
    pub fn collect(rows: usize, list: impl Fn(&mut dyn FnMut(usize, usize, T))) -> Self {
        let mut starts = vec![0; rows + 1];
        list(&mut |i, _, _| starts[i + 1] += 1);
        (0..rows).for_each(|i| starts[i + 1] += starts[i]);
        let mut terms = vec![(0, T::zero()); starts[rows]];
        let mut next = starts.clone();
        list(&mut |i, j, value| {
            terms[next[i]] = (j, value);
            next[i] += 1;
        });
        Self { starts, terms }
    }

    /// The terms of each of `cols` columns, in the order of their rows.
    pub fn transposed(&self, cols: usize) -> Self {
        Self::collect(cols, |add| {
            (0..self.rows()).for_each(|i| {
                self.of_row(i)
                    .iter()
                    .for_each(|&(j, value)| add(j, i, value))
            })
        })
    }

    pub fn of_row(&self, row: usize) -> &[(usize, T)] {
        &self.terms[self.starts[row]..self.starts[row + 1]]
    }

    pub fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    /// The number of terms in the rows above `row`.
    pub fn above(&self, row: usize) -> usize {
        self.starts[row]
    }
}
