//! Refuses the sizes that a file declares, if no memory could hold them.

use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::Result;
use crate::error::ensure;
use crate::operator::Shape;

/// Less than this is not worth asking the system about.
const SURELY_FITS: f64 = 1e8;
/// A solve holds at least this many bytes for each row and column.
const BYTES_PER_LINE: f64 = 40.0;
/// A sparse entry as read, and again as stored.
const BYTES_PER_ENTRY: f64 = 28.0;

/// Fails if `what`, which needs this many `bytes`, could not fit in this machine's memory.
pub fn ensure_fits(what: impl std::fmt::Display, bytes: f64) -> Result {
    if bytes > SURELY_FITS {
        let system = System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::everything()));
        let memory = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
        let (needed, there) = (bytes / 1e9, (memory + system.total_swap()) as f64 / 1e9);
        ensure!(
            needed <= there,
            InvalidFile,
            "{what} would need {needed:.1} GB of memory, and there are {there:.1} GB. Check the declared sizes"
        );
    }
    Ok(())
}

pub(super) fn ensure_sparse_fits(shape: Shape, entries: f64) -> Result {
    let bytes = BYTES_PER_LINE * (shape.rows as f64 + shape.cols as f64) + BYTES_PER_ENTRY * entries;
    ensure_fits(format_args!("a {shape} matrix with {entries} entries"), bytes)?;
    let longest = shape.rows.max(shape.cols);
    ensure!(u32::try_from(longest).is_ok(), InvalidFile, "a sparse {shape} matrix is above the limit of 2³² on a side");
    Ok(())
}
