//! Refuses the sizes that a file declares, if no memory could hold them.

use crate::Result;
use crate::error::ensure;
use crate::operator::Shape;
use crate::vector::{available_bytes, fits_in_memory};

/// A solve holds at least this many bytes for each row and column.
const BYTES_PER_LINE: f64 = 40.0;
/// A sparse entry as read, and again as stored.
const BYTES_PER_ENTRY: f64 = 28.0;

/// Fails if `what`, which needs this many `bytes`, could not fit in the memory that this process may still take.
pub fn ensure_fits(what: impl std::fmt::Display, bytes: f64) -> Result {
    ensure!(
        fits_in_memory(bytes),
        InvalidFile,
        "{what} would need {:.1} GB of memory, and there are {:.1} GB. Check the declared sizes",
        bytes / 1e9,
        available_bytes() / 1e9
    );
    Ok(())
}

pub(super) fn ensure_sparse_fits(shape: Shape, entries: f64) -> Result {
    let bytes =
        BYTES_PER_LINE * (shape.rows as f64 + shape.cols as f64) + BYTES_PER_ENTRY * entries;
    ensure_fits(
        format_args!("a {shape} matrix with {entries} entries"),
        bytes,
    )?;
    let longest = shape.rows.max(shape.cols);
    ensure!(
        u32::try_from(longest).is_ok(),
        InvalidFile,
        "a sparse {shape} matrix is above the limit of 2³² on a side"
    );
    Ok(())
}
