//! Reading a stored matrix.

use std::ops::Range;

use super::LinearOperator;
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

fn usable(stated: Option<Vec<f64>>, len: usize) -> Option<Vec<f64>> {
    stated.filter(|stated| stated.len() == len && stated.iter().all(|value| value.is_finite()))
}
