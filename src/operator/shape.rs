//! The size of an operator.

use std::fmt;

use crate::Result;
use crate::error::ensure_len;
use crate::vector::Vector;

/// The size of an operator: it maps `cols` numbers to `rows` numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The length of the output of `apply`.
    pub rows: usize,
    /// The length of the input of `apply`.
    pub cols: usize,
}

impl Shape {
    /// The shape of a `rows` × `cols` matrix.
    pub const fn new(rows: usize, cols: usize) -> Self {
        Self { rows, cols }
    }

    pub(crate) fn transposed(self) -> Self {
        Self::new(self.cols, self.rows)
    }

    /// Checks the two vectors of a product, in either direction.
    pub(crate) fn ensure_fits<V: Vector + ?Sized>(self, per_column: &V, per_row: &V) -> Result {
        ensure_len(
            "the vector",
            per_column.len(),
            self.cols,
            "columns of the operator",
        )?;
        ensure_len(
            "the vector",
            per_row.len(),
            self.rows,
            "rows of the operator",
        )
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} × {}", self.rows, self.cols)
    }
}
