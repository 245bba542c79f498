//! Iterative refinement with a Cholesky factor of H: the corrected seminormal equations (Björck, 1987).
//!
//! Each step is Newton's, from a gradient that is measured afresh. The factor's error then slows the
//! steps, and only the rounding of the measurement limits the answer.

use super::certified::{Certified, Norms};
use super::objective::{Measured, Objective, RightHandSide};
use crate::Result;
use crate::direct::wide::{self, Wide};
use crate::krylov::{Accuracy, Limits, Stop, Summary, Tolerance};
use crate::vector::{Vector, epsilon};

/// Samples of the gradient's rounding error.
pub(super) const SAMPLES: usize = 4;
const MOST_STEPS: usize = 30;

/// An iterate that has been measured.
pub(super) struct Refined {
    pub x: Vec<Wide>,
    pub measured: Measured,
    pub summary: Summary,
}

pub(super) struct Newton<'a, V: Vector + ?Sized> {
    pub objective: &'a Objective<'a, V>,
    pub factor: &'a Certified,
    pub data: &'a RightHandSide,
    /// The true x and y′ are this times the working ones.
    pub unit: f64,
    /// The error of Σ⁻¹, in posterior standard deviations for each unit of misfit.
    pub weighting_rounding: f64,
    /// The energy of the error that rounding u to the problem's precision will add.
    pub storage_rounding: &'a dyn Fn(&[f64], &Measured) -> Result<f64>,
    pub limits: &'a Limits<'a>,
}

/// What rounding adds to a bound. It changes little from one step to the next.
#[derive(Clone, Copy, Default)]
struct Floor {
    hidden: Norms,
    storage: f64,
}

impl<V: Vector + ?Sized> Newton<'_, V> {
    /// Steps from `x` until the bound meets the tolerance, or stops falling.
    pub fn refine(&self, mut x: Vec<Wide>) -> Result<Refined> {
        let mut floor = None;
        let mut before = f64::INFINITY;
        let mut iterations = 0;
        loop {
            let measured = self.objective.measure(self.data, &x, 0)?;
            let (step, size) = self.factor.step(&measured.gradient.rounded());
            let point = wide::rounded(&x);
            let accuracy = |floor: Option<Floor>| {
                self.accuracy(&point, &measured, size, floor.unwrap_or_default())
            };

            let observer_broke =
                iterations > 0 && self.tell_observer(iterations, accuracy(floor), &point);
            let interruption = observer_broke
                .then_some(Stop::Observer)
                .or(self.limits.interruption(iterations));
            let stalls = iterations == MOST_STEPS
                || size.energy == 0.0
                || size.energy.is_nan()
                || size.energy > before / 2.0;
            if floor.is_none() && (stalls || interruption.is_some() || self.is_met(accuracy(None)))
            {
                floor = Some(self.floor(&x, &point)?);
            }
            let accuracy = accuracy(floor);
            let at_floor = floor.is_some_and(|floor| {
                size.plain < floor.hidden.plain / 8.0 && size.energy < floor.hidden.energy / 8.0
            });
            let stop = if self.is_met(accuracy) {
                Some(Stop::Converged)
            } else if stalls || at_floor {
                Some(self.give_up(accuracy, &point, &measured))
            } else {
                interruption
            };
            if let Some(stop) = stop {
                return Ok(Refined {
                    x,
                    measured,
                    summary: Summary {
                        stop,
                        iterations,
                        accuracy,
                    },
                });
            }
            wide::add(&mut x, 1.0, &wide::widened(&step));
            before = size.energy;
            iterations += 1;
        }
    }

    fn floor(&self, x: &[Wide], point: &[f64]) -> Result<Floor> {
        let measured = self.objective.measure(self.data, x, SAMPLES)?;
        let hidden = self.factor.hidden_step(&measured.gradient.errors);
        Ok(Floor {
            hidden,
            storage: (self.storage_rounding)(point, &measured)?,
        })
    }

    fn accuracy(&self, x: &[f64], measured: &Measured, step: Norms, floor: Floor) -> Accuracy {
        let in_weighting = self.weighting_rounding * measured.misfit.sqrt();
        let error = self
            .factor
            .bound(step.plus(1.0, floor.hidden), in_weighting);
        let size = self.factor.norms(x, 0.0);
        let relative = match error.energy {
            0.0 => 0.0,
            energy if energy.is_nan() => f64::INFINITY,
            _ => (error.plain / size.plain).max(error.scaled / size.scaled) + epsilon::<V>(),
        };
        if self.objective.inexact > 0.0 {
            return Accuracy::Estimate { relative };
        }
        Accuracy::Bound {
            absolute: self.unit * (error.energy + floor.storage),
            relative,
        }
    }

    fn is_met(&self, accuracy: Accuracy) -> bool {
        Tolerance::is_met(self.limits.tolerance, accuracy, epsilon::<V>())
    }

    fn give_up(&self, accuracy: Accuracy, x: &[f64], measured: &Measured) -> Stop {
        let stop = Stop::at_floor(accuracy, self.limits.tolerance, epsilon::<V>());
        let error = accuracy.bound().unwrap_or(0.0) / self.unit;
        let rounding =
            Tolerance::relative(self.limits.tolerance, epsilon::<V>()).min(1e3 * epsilon::<V>());
        let is_zero = self.factor.gross_energy(x) + error <= rounding * measured.misfit.sqrt();
        if stop == Stop::PrecisionLimit && is_zero {
            Stop::ZeroAnswer
        } else {
            stop
        }
    }

    fn tell_observer(&self, iterations: usize, accuracy: Accuracy, x: &[f64]) -> bool {
        self.limits.tell_observer(iterations, accuracy, &|| {
            Ok(x.iter().map(|x| self.unit * x).collect())
        })
    }
}
