//! What a preconditioner has to do: say when it pays, build itself, and apply its inverse.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Acceleration, Hessian, Preconditioning};
use crate::Result;
use crate::costs::{Costs, MARGIN, PATIENCE};
use crate::krylov::{Forecast, Relation};
use crate::vector::Vector;

/// The relative error at which a factor of H still serves as a preconditioner.
pub(super) const FACTOR_TOLERANCE: f64 = 1e-3;

/// A matrix P near H, ready to solve with.
pub(super) trait Preconditioner<V: Vector + ?Sized>: Send + Sync {
    fn name(&self) -> Preconditioning;

    fn relation(&self) -> Relation;

    /// About ‖H‖, or zero if this does not show it.
    fn norm(&self) -> f64;

    /// yₖ ← P⁻¹·xₖ, where P has been divided by its relation's margin.
    fn solve(&self, hessian: &Hessian<'_, V>, xs: &[&V], ys: &mut [&mut V]) -> Result;
}

/// `None` if it does not serve this H.
pub(super) type Attempted<V> = Result<Option<Arc<dyn Preconditioner<V>>>>;

/// One kind of preconditioner, with what it remembers of one H. Its methods are collective.
pub(super) trait Candidate<V: Vector + ?Sized> {
    /// What a solve with it is sure to cost, in iterations, within `room` bytes. Others have to beat that.
    fn known_cost(&self, _hessian: &Hessian<'_, V>, _costs: &Costs, _room: f64) -> f64 {
        f64::INFINITY
    }

    /// Builds it, if it promises to pay.
    fn if_it_pays(&self, situation: &Situation<'_, V>) -> Attempted<V>;

    /// Builds it within `room` bytes, if that is what the user has `asked` for.
    fn if_asked(
        &self,
        _asked: Acceleration,
        _hessian: &Hessian<'_, V>,
        _room: f64,
    ) -> Attempted<V> {
        Ok(None)
    }
}

/// What the choice of a preconditioner goes by. Costs are in iterations.
pub(super) struct Situation<'a, V: Vector + ?Sized> {
    pub hessian: &'a Hessian<'a, V>,
    pub costs: &'a Costs,
    /// The bytes that it may take.
    pub room: f64,
    /// What it may cost.
    pub affordable: f64,
    /// The least that any candidate is sure to cost.
    pub cheapest: f64,
    /// Absent before the first iteration.
    pub stakes: Option<Stakes>,
}

/// What the solves still stand to spend without a preconditioner, by the `forecast` of one of them.
#[derive(Clone, Copy)]
pub(super) struct Stakes {
    pub forecast: Forecast,
    /// How many solves gain by what this one builds.
    pub solves: f64,
}

impl Stakes {
    /// The iterations that this solve has left.
    pub fn remaining(&self) -> f64 {
        self.forecast.remaining.min(self.forecast.allowed)
    }

    /// Those of all solves.
    pub fn total(&self) -> f64 {
        self.solves * self.remaining()
    }

    /// The most that would still be a clear gain.
    pub fn worthwhile(&self) -> f64 {
        (self.total() / MARGIN).min(self.forecast.allowed)
    }

    /// The most to spend on the word of a forecast from so few iterations.
    pub fn trusted(&self) -> f64 {
        self.solves * self.forecast.iterations / PATIENCE
    }
}

/// Something that is tried at most once.
#[derive(Default)]
pub(super) struct Attempt(AtomicBool);

impl Attempt {
    pub fn is_spent(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Whether it was still to be had.
    pub fn spend(&self) -> bool {
        !self.0.swap(true, Ordering::Relaxed)
    }
}

/// Whether a dense square of this `order` fits in `room` bytes.
pub(super) fn square_fits(order: usize, room: f64) -> bool {
    8.0 * (order as f64).powi(2) <= room
}
