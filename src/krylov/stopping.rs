//! When to stop, and what accuracy to state. Scalars only; docs/mathematics.md derives the rules.

use super::metric::Length;
use super::{Accuracy, Relation, Stop, Tolerance, WeightingRounding};

/// The backward error asked of a system with no bound, as a share of the tolerance.
const BACKWARD_SHARE: f64 = 1e-9;

/// The cancellation between an operator's factors that a bound allows for, where it has the room.
const ALLOWED_CANCELLATION: f64 = 1e4;

/// The lengths that describe an iterate, in working units.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sizes {
    pub gradient: Length,
    /// ‖x‖.
    pub iterate: f64,
    /// ‖w‖, which is ‖x‖ except in observation space.
    pub answer: f64,
    /// ‖x‖ as it would be without cancellation in a singular metric.
    pub gross: f64,
    /// The roots of the two terms of a least-squares objective, and of their sum.
    pub misfit: f64,
    pub penalty: f64,
    pub residual: f64,
    pub worse_than_zero: bool,
}

/// What the recurrences say of the correction that led to an iterate.
#[derive(Clone, Copy, Debug)]
pub(super) struct RecurrenceBound {
    /// The Gauss–Radau bound.
    pub radau: f64,
    pub gradient: f64,
    pub residual: f64,
    /// ‖d‖, at its longest.
    pub correction: f64,
    /// How far keeping a basis orthogonal has moved the gradient from the true one.
    pub moved: f64,
    /// The sizes before the correction.
    pub origin: Sizes,
}

/// What the solve has seen of H's spectrum.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Spectrum {
    /// About ‖H‖, the N² of the formulas.
    pub largest: f64,
    /// About ‖H⁻¹‖.
    pub inverse: f64,
    /// The N that rounding is proportional to, where the operator's factors cancel.
    pub gross: f64,
}

/// About ‖H‖ and ‖H⁻¹‖, on the part of the spectrum that a solve has seen.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Conditioning {
    pub largest: f64,
    pub inverse: f64,
}

impl Conditioning {
    /// Adds what another solve with the same H has seen.
    pub fn include(&mut self, other: Self) {
        self.largest = self.largest.max(other.largest);
        self.inverse = self.inverse.max(other.inverse);
    }

    /// The condition number of the least-squares matrix.
    pub fn number(self) -> f64 {
        (self.largest * self.inverse).sqrt()
    }

    /// The error that rounding to `epsilon` makes in a least-squares solution (Wedin, 1973).
    pub fn error(self, epsilon: f64, residual: f64, solution: f64) -> f64 {
        4.0 * epsilon
            * self.largest.sqrt()
            * (self.inverse * residual + self.inverse.sqrt() * solution)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Family {
    /// Least squares with H = I + BᵀB.
    Ridge,
    /// A symmetric H ⪰ I, known by its products.
    Shifted,
    /// The same, where the error that matters is that of w = Bᵀx, which only ‖g‖ bounds.
    Observation,
    LeastSquares {
        may_be_singular: bool,
    },
    Symmetric,
}

pub(super) struct Rule {
    pub family: Family,
    /// CG updates its gradient by products with H, and so drifts from the true one.
    pub drifts: bool,
    pub epsilon: f64,
    pub inexact: f64,
    pub weighting_rounding: WeightingRounding,
    pub tolerance: Option<Tolerance>,
    pub x_unit: f64,
    /// The true whitened data is this times the working one.
    pub data_unit: f64,
    pub data_norm: f64,
    pub gross_data_norm: f64,
    pub spectrum: Spectrum,
    /// Added to the bound in place of measuring `Spectrum::gross`.
    pub allowance: f64,
    pub preconditioned: Option<Relation>,
}

impl Rule {
    pub fn has_bound(&self) -> bool {
        matches!(
            self.family,
            Family::Ridge | Family::Shifted | Family::Observation
        )
    }

    /// Where the bound is the gradient itself, the measured one serves better than the recurrence's.
    pub fn trusts_recurrences(&self) -> bool {
        self.family != Family::Observation && !(self.has_bound() && self.preconditioned.is_some())
    }

    /// Whether a run has doubled the objective's root. None raises it in exact arithmetic.
    pub fn went_astray(&self, before: &Sizes, after: &Sizes) -> bool {
        self.family == Family::Ridge && after.residual > 2.0 * before.residual + self.floor(before)
    }

    /// Whether the recurrences have done what they can for this correction.
    pub fn correction_is_done(&self, sizes: &Sizes, recurrence: &RecurrenceBound) -> bool {
        if self.has_bound() {
            let floor = self.floor(sizes);
            let drift = self.drift(recurrence);
            let room = self.goal(sizes) - floor;
            // The last term ends a correction that cancels its start, whose own size is no guide.
            let target = (0.95 * (room - drift))
                .max(0.5 * room)
                .max(floor / 8.0)
                .max(self.epsilon * recurrence.origin.iterate);
            return recurrence.radau <= target;
        }
        // Below its drift, CG's gradient is noise, which leads into any null space.
        let singular = self.family
            == Family::LeastSquares {
                may_be_singular: true,
            };
        self.passes_backward_test(sizes, recurrence)
            || singular && recurrence.gradient <= self.gradient_drift(recurrence) / 4.0
    }

    /// The verdict on a measured iterate, or `None` if another correction can help.
    pub fn judge(&self, sizes: &Sizes, recurrence: Option<&RecurrenceBound>) -> Option<Stop> {
        if !self.has_bound() {
            return self
                .verifies(sizes, recurrence)
                .then(|| self.judge_estimate(sizes, recurrence));
        }
        let bound = self.bound(sizes, recurrence);
        let floor = self.floor(sizes);
        let goal = self.goal(sizes);
        if bound <= goal && self.inexact > 0.0 && !self.in_posterior_std() {
            // The error of the products is no part of the bound, and no correction lowers it.
            let stop = self.judge_estimate(sizes, recurrence);
            (stop == Stop::Converged || bound <= (goal / 16.0).max(2.0 * floor)).then_some(stop)
        } else if bound <= goal {
            Some(Stop::Converged)
        } else if sizes.answer <= bound
            && bound <= self.negligible().min(2.0 * floor)
            && !self.in_posterior_std()
        {
            Some(Stop::ZeroAnswer)
        } else if bound > 2.0 * floor || floor <= 0.8 * goal {
            None
        } else {
            Some(self.give_up(sizes, recurrence))
        }
    }

    /// The verdict by the estimate, on an iterate that is as good as the solver can make it.
    fn judge_estimate(&self, sizes: &Sizes, recurrence: Option<&RecurrenceBound>) -> Stop {
        let stop = Stop::at_floor(
            self.accuracy(sizes, recurrence),
            self.tolerance,
            self.epsilon,
        );
        let rounding = 64.0 * self.epsilon * self.data_norm + 16.0 * self.data_rounding();
        let sizes_are_rounding = (self.norm() * (sizes.iterate + sizes.gross))
            .max(sizes.gradient.at_most() / self.norm())
            <= rounding;
        let is_zero = self.family != Family::Symmetric && sizes_are_rounding;
        if stop == Stop::PrecisionLimit && is_zero {
            Stop::ZeroAnswer
        } else {
            stop
        }
    }

    /// The rounding of the data, in working units.
    fn data_rounding(&self) -> f64 {
        self.weighting_rounding.in_data / self.data_unit
    }

    /// The verdict when no further correction will be made.
    pub fn give_up(&self, sizes: &Sizes, recurrence: Option<&RecurrenceBound>) -> Stop {
        let bound = self.bound(sizes, recurrence);
        let relative = self.accuracy(sizes, recurrence).relative();
        if !self.has_bound() || self.tolerance.is_some() {
            Stop::PrecisionLimit
        } else if Stop::at_floor(Accuracy::Estimate { relative }, None, self.epsilon).converged() {
            Stop::RoundingFloor
        } else if sizes.answer + bound <= self.negligible() {
            Stop::ZeroAnswer
        } else {
            Stop::PrecisionLimit
        }
    }

    /// Widens the bound for cancellation, if that changes neither the verdict nor a leading digit.
    pub fn allow_for_cancellation(
        &mut self,
        sizes: &Sizes,
        recurrence: Option<&RecurrenceBound>,
    ) -> bool {
        let bound = self.bound(sizes, recurrence);
        let goal = self.goal(sizes);
        let allowance = ALLOWED_CANCELLATION * self.floor(sizes);
        let fits = allowance
            <= if bound <= goal {
                0.99 * (goal - bound)
            } else {
                0.01 * bound
            };
        self.allowance = if fits { allowance } else { 0.0 };
        fits
    }

    pub fn accuracy(&self, sizes: &Sizes, recurrence: Option<&RecurrenceBound>) -> Accuracy {
        let relative = |error: f64| {
            if error == 0.0 {
                0.0
            } else {
                error / sizes.answer
            }
        };
        let from_products = self.inexact * self.norm() * (sizes.residual + sizes.iterate);
        if !self.has_bound() {
            return Accuracy::Estimate {
                relative: relative(self.estimate(sizes, recurrence)),
            };
        }
        let bound = self.bound(sizes, recurrence) + self.allowance;
        if self.inexact > 0.0 {
            return Accuracy::Estimate {
                relative: relative(bound + from_products),
            };
        }
        Accuracy::Bound {
            absolute: bound * self.x_unit,
            relative: relative(bound),
        }
    }

    /// N.
    fn norm(&self) -> f64 {
        self.spectrum
            .largest
            .max(if self.has_bound() { 1.0 } else { 0.0 })
            .sqrt()
    }

    /// The size of an answer that is zero beside the data.
    fn negligible(&self) -> f64 {
        // Data that is no more than its own rounding has no answer to find.
        let in_data = if self.data_norm <= 16.0 * self.data_rounding() {
            32.0 * self.data_rounding()
        } else {
            0.0
        };
        self.relative_tolerance() * self.gross_data_norm / self.norm() + in_data
    }

    fn rounded_norm(&self) -> f64 {
        self.norm().max(self.spectrum.gross)
    }

    fn in_posterior_std(&self) -> bool {
        matches!(self.tolerance, Some(Tolerance::PosteriorStd(_)))
    }

    fn relative_tolerance(&self) -> f64 {
        Tolerance::relative(self.tolerance, self.epsilon)
    }

    pub fn goal(&self, sizes: &Sizes) -> f64 {
        match self.tolerance {
            Some(Tolerance::PosteriorStd(count)) => count / self.x_unit,
            _ => self.relative_tolerance() * sizes.answer,
        }
    }

    /// The error that rounding in the products can cause unseen.
    fn floor(&self, sizes: &Sizes) -> f64 {
        let norm = self.rounded_norm();
        let (reach, misfit) = match self.family {
            Family::Ridge => (sizes.iterate + sizes.gross + sizes.misfit, sizes.misfit),
            _ => (norm * sizes.iterate, sizes.iterate),
        };
        let WeightingRounding {
            per_misfit,
            per_data,
            ..
        } = self.weighting_rounding;
        4.0 * self.epsilon * norm * reach
            + per_misfit * misfit
            + per_data * self.data_norm
            + self.data_rounding()
    }

    fn gradient_drift(&self, recurrence: &RecurrenceBound) -> f64 {
        if self.drifts {
            4.0 * self.epsilon * self.spectrum.largest * recurrence.correction
        } else {
            0.0
        }
    }

    /// How far the recurrences can be from the truth. The residual of a start is rounded too.
    fn drift(&self, recurrence: &RecurrenceBound) -> f64 {
        let RecurrenceBound {
            origin,
            correction,
            residual,
            ..
        } = recurrence;
        let in_start = 4.0
            * self.epsilon
            * self.rounded_norm()
            * (origin.iterate.min(*correction) + origin.gross);
        let fitted = (origin.residual.powi(2) - residual.powi(2)).max(0.0).sqrt();
        self.gradient_drift(recurrence)
            + recurrence.moved
            + in_start
            + self.weighting_rounding.per_misfit * fitted
    }

    /// The bound that a gradient gives by itself.
    pub fn by_gradient(&self, gradient: Length) -> f64 {
        match self.preconditioned {
            Some(Relation::Below | Relation::Half) => gradient.value.min(gradient.at_most()),
            _ => gradient.at_most(),
        }
    }

    fn bound(&self, sizes: &Sizes, recurrence: Option<&RecurrenceBound>) -> f64 {
        let by_recurrence = recurrence.map_or(f64::INFINITY, |recurrence| {
            recurrence.radau + self.drift(recurrence)
        });
        by_recurrence.min(self.by_gradient(sizes.gradient)) * (1.0 + 16.0 * self.epsilon)
            + self.floor(sizes)
    }

    /// The error ‖H⁻¹‖·‖g‖, and what rounding adds to it.
    fn estimate(&self, sizes: &Sizes, recurrence: Option<&RecurrenceBound>) -> f64 {
        let Spectrum {
            largest, inverse, ..
        } = self.spectrum;
        let inverse = if inverse == 0.0 && largest > 0.0 {
            1.0 / largest
        } else {
            inverse
        };
        let rounding = 4.0 * self.epsilon + self.inexact;
        let measured = sizes.gradient.at_most();
        if self.family == Family::Symmetric {
            return measured * inverse + rounding * sizes.iterate;
        }
        // The measured gradient of normal equations is mostly rounding in directions that do no harm.
        let gradient = recurrence.map_or(measured, |recurrence| {
            recurrence.gradient + sizes.gradient.noise
        });
        let in_data = self.data_rounding() + self.weighting_rounding.per_misfit * sizes.misfit;
        let conditioning = Conditioning { largest, inverse };
        // Even along the stiffest direction, it takes this much error to make the measured gradient.
        let least = if measured == 0.0 {
            0.0
        } else {
            measured / largest
        };
        least
            + gradient * inverse
            + conditioning.error(rounding / 4.0, sizes.residual, sizes.iterate + sizes.gross)
            + inverse.sqrt() * in_data
    }

    /// The relative change of the data or the operator that would make the iterate exact.
    fn backward_error(&self, sizes: &Sizes, gradient: f64, residual: f64) -> f64 {
        let norm = self.norm();
        if gradient == 0.0 {
            0.0
        } else if self.family == Family::Symmetric {
            gradient / self.data_norm
        } else {
            (gradient / (norm * residual)).min(residual / (norm * sizes.iterate + self.data_norm))
        }
    }

    fn backward_tolerance(&self) -> f64 {
        (BACKWARD_SHARE * self.relative_tolerance()).max(4.0 * self.epsilon)
    }

    /// The backward test. It tightens, as far as rounding, while the estimate misses the tolerance.
    fn passes_backward_test(&self, sizes: &Sizes, recurrence: &RecurrenceBound) -> bool {
        let backward = self.backward_error(sizes, recurrence.gradient, recurrence.residual);
        let accurate = recurrence.gradient * self.spectrum.inverse <= self.goal(sizes) / 10.0;
        backward
            <= if accurate {
                self.backward_tolerance()
            } else {
                4.0 * self.epsilon
            }
    }

    /// Whether the true residual bears out the recurrences of a system with no bound.
    fn verifies(&self, sizes: &Sizes, recurrence: Option<&RecurrenceBound>) -> bool {
        let gradient = sizes.gradient.at_most();
        let tolerance = self.backward_tolerance();
        let Some(recurrence) = recurrence else {
            return self.backward_error(sizes, gradient, sizes.residual) <= tolerance;
        };
        let norm = self.norm();
        let first_gradient = if self.family == Family::Symmetric {
            self.data_norm
        } else {
            norm * self.data_norm
        };
        let noise = (32.0 * self.epsilon + self.inexact)
            * (norm * norm * (sizes.iterate + sizes.gross) + first_gradient);
        let borne_out = self.backward_error(sizes, (gradient - noise).max(0.0), sizes.residual)
            <= 2.0 * tolerance;
        // CG on normal equations squares the condition number, which further corrections undo.
        let goal = self.goal(sizes).max(self.estimate(
            sizes,
            Some(&RecurrenceBound {
                gradient: 0.0,
                ..*recurrence
            }),
        ));
        let settled = self.family == Family::Symmetric
            || self.gradient_drift(recurrence) * self.spectrum.inverse <= goal / 100.0
            || recurrence.correction <= goal / 8.0;
        // CG finds its residual as a difference of squares, which can vanish by rounding.
        let measured = sizes.residual
            - (32.0 * self.epsilon + self.inexact) * (norm * sizes.iterate + self.data_norm);
        borne_out
            && settled
            && self.correction_is_done(
                sizes,
                &RecurrenceBound {
                    residual: recurrence.residual.max(measured),
                    ..*recurrence
                },
            )
    }
}
