//! Borrowing the dense matrices of other libraries.

use super::Dense;
use crate::vector::Real;
use crate::{Error, ErrorKind, Result};

fn strided() -> Error {
    Error::new(
        ErrorKind::Unsupported,
        "the view's columns are not contiguous; copy it, or give its transpose to `Transpose::new`",
    )
}

/// Borrows a view that is contiguous, or whose columns are. Needs the feature `ndarray`.
#[cfg(feature = "ndarray")]
impl<'a, S: Real> TryFrom<ndarray::ArrayView2<'a, S>> for Dense<'a, S> {
    type Error = Error;

    fn try_from(view: ndarray::ArrayView2<'a, S>) -> Result<Self> {
        let (rows, cols) = view.dim();
        if let Some(values) = view.to_slice() {
            return Self::row_major(rows, cols, values);
        }
        let columns = (0..cols).map(|j| view.index_axis_move(ndarray::Axis(1), j).to_slice());
        Self::of_columns(rows, columns.collect::<Option<_>>().ok_or_else(strided)?)
    }
}

/// Borrows a view whose columns are contiguous, as those of a `Mat` are. Needs the feature `faer`.
#[cfg(feature = "faer")]
impl<'a, S: Real> TryFrom<faer::MatRef<'a, S>> for Dense<'a, S> {
    type Error = Error;

    fn try_from(view: faer::MatRef<'a, S>) -> Result<Self> {
        let columns = view.try_as_col_major().ok_or_else(strided)?;
        Self::of_columns(
            view.nrows(),
            (0..view.ncols())
                .map(|j| columns.col(j).as_slice())
                .collect(),
        )
    }
}
