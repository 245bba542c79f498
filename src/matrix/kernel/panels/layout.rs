//! Chooses the height of a sparse matrix's panels.

use super::tile_of;
use crate::matrix::source::Source;
use crate::operator::Shape;

/// Rows with at least this many entries on average are long.
const LONG_ROW: usize = 32;
/// Or a quarter as many, if there are so few columns that the vectors stay in cache.
const CACHED_COLUMNS: usize = 1 << 15;
/// The tallest panel has 2^this rows, so that its entries stay in cache for the second product.
const MOST_ROW_BITS: u32 = 13;
/// With more columns than this, sweeping v and z costs more than reading a panel twice,
const FAR_COLUMNS: usize = 1 << 18;
/// and panels grow until their part of u fills the cache.
const MOST_FAR_ROW_BITS: u32 = 16;
/// The entries that are looked at to judge whether rows share cache lines.
const SAMPLE: usize = 1 << 15;

/// The logarithm of the panels' height, and whether the rows are long and each has its own.
pub(super) fn row_bits<S>(matrix: &impl Source<S>, threads: usize) -> (u32, bool) {
    let Shape { rows, cols } = matrix.shape();
    let count = matrix.count();
    let per_row = count / rows.max(1);
    let is_far = cols > FAR_COLUMNS;
    let is_long = per_row
        >= if cols <= CACHED_COLUMNS {
            LONG_ROW / 4
        } else {
            LONG_ROW
        };
    if is_long && (!is_far || rows_share_lines(matrix, per_row)) {
        return (0, true);
    }
    // Entries of one column in a row would each wait for the last one's sum.
    let spread_bits = (cols / per_row.max(1)).max(64).ilog2();
    // Threads share out whole panels, so each should have several.
    let shares = threads * if is_far { 4 } else { 8 };
    let shared_bits = if threads > 1 {
        (rows / shares).max(1).ilog2()
    } else {
        u32::MAX
    };
    let bits = if is_far {
        MOST_FAR_ROW_BITS
    } else {
        MOST_ROW_BITS
    }
    .min(shared_bits)
    .min(spread_bits);
    // Each tile takes a start, so there must be far fewer of them than entries.
    let tiles = |bits: u32| {
        rows.div_ceil(1 << bits)
            .saturating_mul(tile_of(cols.saturating_sub(1), bits))
    };
    (
        (0..=bits)
            .rev()
            .find(|&bits| tiles(bits) <= count / 64)
            .unwrap_or(0),
        false,
    )
}

/// Whether some rows from the middle meet each of their cache lines of v twice, on average.
fn rows_share_lines<S>(matrix: &impl Source<S>, per_row: usize) -> bool {
    let rows = matrix.shape().rows;
    let mut lines = Vec::new();
    matrix.for_rows(
        rows / 2..rows.min(rows / 2 + SAMPLE.div_ceil(per_row)),
        |_, j, _| lines.push(j / 8),
    );
    let entries = lines.len();
    lines.sort_unstable();
    lines.dedup();
    2 * lines.len() <= entries
}
