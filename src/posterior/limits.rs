//! The sizes at which the posterior changes its method. They decide its cost, and whether a figure is
//! exact or sampled, but never what the figure is.

use crate::costs::posterior::{
    DETERMINANT, EIGENVALUES, EXACT, FACTORED_AT_ONCE, LOW_RANK, ROOT, SUMMED,
};
use crate::gaussian::DrawLimits;
use crate::vector::fits_in_memory;

/// The most dense squares that an exact method holds at once.
const SQUARES: f64 = 6.0;

/// What the user has set.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Limits {
    pub budget: Option<usize>,
    /// Lowers every limit on an order to this.
    pub order: Option<usize>,
}

impl Limits {
    fn allow(self, order: usize, most: usize) -> bool {
        let bytes = 8.0 * (order as f64).powi(2);
        order <= most.min(self.order.unwrap_or(most))
            && self.budget.is_none_or(|budget| bytes <= budget as f64)
            && fits_in_memory(SQUARES * bytes)
    }

    pub fn allow_exact(self, order: usize) -> bool {
        self.allow(order, EXACT)
    }

    pub fn prefer_root(self, cells: usize) -> bool {
        self.allow(cells, ROOT)
    }

    pub fn prefer_factor(self, order: usize) -> bool {
        self.allow(order, FACTORED_AT_ONCE)
    }

    pub fn allow_determinant(self, order: usize) -> bool {
        self.allow(order, DETERMINANT)
    }

    pub fn allow_eigenvalues(self, order: usize) -> bool {
        self.allow(order, EIGENVALUES)
    }

    pub fn allow_summing(self, observations: usize) -> bool {
        observations <= SUMMED
    }

    /// The rank of a low-rank part with `rows` rows, within `room` bytes.
    pub fn low_rank(self, rows: usize, room: f64) -> usize {
        let rank = ((room / 32.0 / rows as f64) as usize).min(LOW_RANK);
        if fits_in_memory(32.0 * rows as f64 * rank as f64) {
            rank
        } else {
            0
        }
    }

    /// For draws from a covariance of this `order`, within `room` bytes.
    pub fn for_draws(self, order: usize, room: f64) -> DrawLimits {
        DrawLimits {
            factor_at_once: self.prefer_factor(order),
            may_factor: self.allow_exact(order),
            room,
        }
    }
}
