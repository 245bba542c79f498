//! Reading an operator as a matrix.

use std::ops::Range;

use faer::Mat;

use super::LinearOperator;
use crate::Result;
use crate::error::ensure;
use crate::vector::{Real, Vector};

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

/// Columns that share one pass over an operator.
const BLOCK: usize = 8;

/// Calls `visit(j, G·eⱼ)` for each column j.
fn columns_of<V: Vector + ?Sized>(
    operator: &dyn LinearOperator<V>,
    like: &V,
    mut visit: impl FnMut(usize, &[V::Scalar]),
) -> Result {
    let shape = operator.shape();
    let unit = |j| {
        let mut unit = vec![V::Scalar::of(0.0); shape.cols];
        unit[j] = V::Scalar::of(1.0);
        like.upload(unit)
    };
    for first in (0..shape.cols).step_by(BLOCK) {
        let block = first..shape.cols.min(first + BLOCK);
        let units = block.clone().map(unit).collect::<Result<Vec<_>>>()?;
        let mut columns = block.clone().map(|_| like.zeros_like(shape.rows)).collect::<Result<Vec<_>>>()?;
        operator.apply_block(
            &units.iter().map(|unit| &**unit).collect::<Vec<_>>(),
            &mut columns.iter_mut().map(|column| &mut **column).collect::<Vec<_>>(),
        )?;
        for (j, column) in block.zip(columns) {
            visit(j, &V::into_host(column)?);
        }
    }
    Ok(())
}

/// The operator as a dense matrix, for the direct methods.
pub(crate) fn to_matrix<V: Vector + ?Sized>(operator: &dyn LinearOperator<V>, like: &V) -> Result<Mat<f64>> {
    let shape = operator.shape();
    let mut matrix = Mat::new();
    ensure!(
        matrix.try_reserve(shape.rows, shape.cols).is_ok(),
        Unsupported,
        "a dense {shape} matrix does not fit in memory; use an iterative method"
    );
    matrix.resize_with(shape.rows, shape.cols, |_, _| 0.0);
    match operator.entries() {
        Some(entries) => entries.for_each(0..shape.rows, &mut |i, j, value| matrix[(i, j)] += value),
        None => columns_of(operator, like, |j, column| {
            matrix.col_as_slice_mut(j).iter_mut().zip(column).for_each(|(out, entry)| *out = entry.as_f64());
        })?,
    }
    Ok(matrix)
}
