//! A sparse matrix as three arrays, so that SciPy's COO needs no copy before it is re-ordered.

use std::ops::Range;

use super::number;
use crate::Result;
use crate::error::fail;
use crate::matrix::Source;
use crate::operator::Shape;
use crate::vector::{Real, first_not_finite};

/// The entries that share one of `spans`.
const PIECE: usize = 1 << 16;

/// Finite entries inside the shape, in any order. Repeats add up.
pub(super) struct Coordinates<S> {
    shape: Shape,
    rows: Vec<u32>,
    columns: Vec<u32>,
    values: Vec<S>,
    /// The rows that each piece lies in, so that a thread can skip the others' pieces.
    spans: Vec<Range<usize>>,
}

impl<S: Real> Coordinates<S> {
    /// The three arrays have one length.
    pub fn new(shape: Shape, rows: Vec<u32>, columns: Vec<u32>, values: Vec<S>) -> Result<Self> {
        let spans: Vec<_> = rows.chunks(PIECE).map(span).collect();
        if spans.iter().any(|span| span.end > shape.rows)
            || !columns.is_empty() && span(&columns).end > shape.cols
        {
            let is_outside =
                |&(&i, &j): &(&u32, &u32)| i as usize >= shape.rows || j as usize >= shape.cols;
            let (i, j) = rows
                .iter()
                .zip(&columns)
                .find(is_outside)
                .unwrap_or((&0, &0));
            fail!(
                InvalidFile,
                "the entry at row {i}, column {j} is outside the declared {shape}"
            );
        }
        if let Some(k) = first_not_finite(&values) {
            return number::refuse(&format!(
                "{}, at row {} and column {},",
                values[k], rows[k], columns[k]
            ));
        }
        Ok(Self {
            shape,
            rows,
            columns,
            values,
            spans,
        })
    }
}

fn span(indices: &[u32]) -> Range<usize> {
    let (least, most) = indices.iter().fold((u32::MAX, 0), |(least, most), &index| {
        (index.min(least), index.max(most))
    });
    least as usize..most as usize + 1
}

impl<S: Real> Source<S> for Coordinates<S> {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn count(&self) -> usize {
        self.values.len()
    }

    #[inline]
    fn for_rows(&self, wanted: Range<usize>, mut visit: impl FnMut(usize, usize, S)) {
        let pieces = self
            .rows
            .chunks(PIECE)
            .zip(self.columns.chunks(PIECE))
            .zip(self.values.chunks(PIECE));
        for (((rows, columns), values), span) in pieces.zip(&self.spans) {
            if span.start < wanted.end && wanted.start < span.end {
                let entries = rows.iter().zip(columns).zip(values);
                for ((&i, &j), &value) in
                    entries.filter(|&((&i, _), _)| wanted.contains(&(i as usize)))
                {
                    visit(i as usize, j as usize, value);
                }
            }
        }
    }
}
