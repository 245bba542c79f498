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

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    /// Rows of `per_row` entries, `stride` columns apart, which are never stored.
    struct Pattern {
        shape: Shape,
        per_row: usize,
        stride: usize,
    }

    impl Source<f64> for Pattern {
        fn shape(&self) -> Shape {
            self.shape
        }

        fn count(&self) -> usize {
            self.shape.rows * self.per_row
        }

        fn for_rows(&self, rows: Range<usize>, mut visit: impl FnMut(usize, usize, f64)) {
            for i in rows {
                for k in i * self.per_row..(i + 1) * self.per_row {
                    visit(i, k * self.stride % self.shape.cols, 1.0);
                }
            }
        }
    }

    fn layout(shape: [usize; 2], per_row: usize, stride: usize, threads: usize) -> (u32, bool) {
        let pattern = Pattern {
            shape: Shape::new(shape[0], shape[1]),
            per_row,
            stride,
        };
        row_bits(&pattern, threads)
    }

    #[test]
    fn long_rows_stand_alone_unless_they_scatter_over_columns_beyond_the_cache() {
        assert_eq!(layout([4096, 1 << 16], 64, 97, 1), (0, true));
        assert_eq!(layout([4096, 1 << 20], 64, 1, 1), (0, true));
        let (bits, is_long) = layout([4096, 1 << 20], 64, 17, 1);
        assert!(bits > 0 && !is_long);
    }

    #[test]
    fn every_thread_gets_several_panels() {
        let rows = 1 << 14;
        assert_eq!(layout([rows, 1 << 17], 4, 97, 1), (MOST_ROW_BITS, false));
        for threads in [2, 6, 64] {
            let (bits, _) = layout([rows, 1 << 17], 4, 97, threads);
            assert!((8 * threads..16 * threads).contains(&(rows >> bits)));
        }
    }

    #[test]
    fn a_nearly_empty_matrix_is_not_cut_into_tiles() {
        let cols = 1 << 30;
        let (bits, _) = layout([100, cols], 1, 97, 1);
        assert_eq!(tile_of(cols - 1, bits), 0);
    }
}
