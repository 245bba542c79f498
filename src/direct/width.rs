//! A quick sign that a sparse factor would be too full, before the time that an ordering takes.
//!
//! Each level of a breadth-first search separates the graph. In a mesh no separator is much smaller
//! than the widest level, and its w unknowns leave a dense block whose factor costs about w³.
//! Paper: George and Liu (1978), "An automatic nested dissection algorithm for irregular finite element problems".

use faer::sparse::SymbolicSparseColMatRef;

use crate::operator::Terms;

/// With fewer levels a graph has hubs, and with fewer edges for each unknown it may be a tree.
/// Either can have wide levels and no fill.
const FEWEST_LEVELS: usize = 32;
const FEWEST_EDGES: f64 = 2.5;

/// Whether the `upper` triangle is that of a mesh whose factor takes more than these `multiply_adds`.
pub(super) fn is_too_wide(upper: SymbolicSparseColMatRef<'_, usize>, multiply_adds: f64) -> bool {
    let order = upper.ncols();
    let widest = multiply_adds.cbrt();
    let edges = upper.compute_nnz().saturating_sub(order);
    // The few iterations or the small ordering of a lesser graph are not worth the search.
    if order as f64 <= 16.0 * widest || (edges as f64) < FEWEST_EDGES * order as f64 {
        return false;
    }
    let neighbours = Terms::<f32>::collect(order, |add| {
        for j in 0..order {
            for k in upper.row_idx_of_col(j).filter(|&k| k != j) {
                add(j, k, 1.0);
                add(k, j, 1.0);
            }
        }
    });
    let mut is_reached = vec![false; order];
    is_reached[0] = true;
    let mut level = vec![0];
    let mut widths = Vec::new();
    while !level.is_empty() {
        widths.push(level.len());
        let beside = level
            .iter()
            .flat_map(|&j| neighbours.of_row(j))
            .map(|term| term.0);
        level = beside
            .filter(|&k| !std::mem::replace(&mut is_reached[k], true))
            .collect();
    }
    // A hub makes a level or two wide, and a mesh many.
    widths.len() >= FEWEST_LEVELS
        && widths
            .iter()
            .filter(|&&width| width as f64 > widest)
            .count()
            >= 8
}

#[cfg(test)]
mod tests {
    use faer::sparse::SymbolicSparseColMat;

    use super::is_too_wide;

    /// The graph in which each unknown is joined to those that `earlier` lists.
    fn judged(order: usize, width: f64, earlier: impl Fn(usize) -> Vec<usize>) -> bool {
        let mut starts = vec![0];
        let mut rows = Vec::new();
        for j in 0..order {
            rows.push(j);
            rows.extend(earlier(j));
            starts.push(rows.len());
        }
        let upper = SymbolicSparseColMat::new_unsorted_checked(order, order, starts, None, rows);
        is_too_wide(upper.as_ref(), width.powi(3))
    }

    #[test]
    fn a_cube_is_as_wide_as_its_diagonal_section() {
        // That section has three quarters of the 24² cells of a face.
        let cube = |j: usize| {
            let strides = [1, 24, 576]
                .into_iter()
                .filter(|stride| !(j / stride).is_multiple_of(24));
            strides.map(|stride| j - stride).collect()
        };
        assert!(judged(24 * 24 * 24, 380.0, cube));
        assert!(!judged(24 * 24 * 24, 440.0, cube));
    }

    #[test]
    fn a_chain_that_ends_in_a_hub_is_not_wide() {
        let earlier = |j: usize| (j.min(300).saturating_sub(3)..j.min(300)).collect();
        assert!(!judged(10_000, 100.0, earlier));
    }
}
