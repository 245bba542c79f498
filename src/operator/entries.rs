//! Reading a stored matrix.

use std::ops::Range;

use super::{LinearOperator, Shape};
use crate::Result;
use crate::error::{ensure, fail};
use crate::vector::Vector;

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

/// The operator's entries, if it has any. A user's are first checked to be safe to index with.
pub(crate) fn valid_entries<V: Vector + ?Sized>(operator: &dyn LinearOperator<V>) -> Result<Option<&dyn Entries>> {
    let Some(entries) = operator.entries() else { return Ok(None) };
    if operator.origin().involves_user() {
        for_valid_entries(entries, operator.shape(), 0..operator.shape().rows, |_, _, _| {})?;
    }
    Ok(Some(entries))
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
    let Some((i, j, value)) = invalid else { return Ok(()) };
    ensure!(value.is_finite(), NotFinite, "`entries` lists {value} at row {i}, column {j}; every entry must be finite");
    fail!(
        Inconsistent,
        "`entries` lists row {i}, column {j} when asked for the rows {rows:?} of a {shape} matrix. \
         It must keep to those rows, and count from 0"
    )
}

/// The diagonal of a square operator, as it states it or from its entries.
pub(crate) fn diagonal_of<V: Vector + ?Sized>(operator: &dyn LinearOperator<V>) -> Option<Vec<f64>> {
    let rows = operator.shape().rows;
    usable(operator.diagonal(), rows).or_else(|| {
        let (entries, mut diagonal) = (operator.entries()?, vec![0.0; rows]);
        entries.for_each(0..rows, &mut |i, j, value| diagonal[i] += if i == j { value } else { 0.0 });
        Some(diagonal)
    })
}

/// The squared length of each row, as the operator states it or from its entries.
pub(crate) fn row_squares_of<V: Vector + ?Sized>(operator: &dyn LinearOperator<V>) -> Option<Vec<f64>> {
    let rows = operator.shape().rows;
    if let Some(stated) = usable(operator.row_squares(), rows) {
        return Some(stated);
    }
    // Entries that repeat a position add up before they are squared.
    let terms = super::Terms::<f64>::new(operator.entries()?, rows);
    let square = |row: usize| {
        let mut terms = terms.of_row(row).to_vec();
        terms.sort_unstable_by_key(|term| term.0);
        terms.chunk_by(|a, b| a.0 == b.0).map(|same| same.iter().map(|term| term.1).sum::<f64>().powi(2)).sum()
    };
    Some((0..rows).map(square).collect())
}

/// A stated list, unless it has the wrong length or is not finite.
pub(super) fn usable(stated: Option<Vec<f64>>, len: usize) -> Option<Vec<f64>> {
    stated.filter(|stated| stated.len() == len && stated.iter().all(|value| value.is_finite()))
}
