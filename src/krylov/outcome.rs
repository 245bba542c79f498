//! How a solve ended.

use std::fmt;

use super::{Accuracy, Tolerance};
use crate::debug::debug_as;
use crate::vector::Vector;
use crate::{Error, ErrorKind};

/// How far the default tolerance gives way to rounding.
const LOOSEST_DEFAULT: f64 = 1e-2;

/// Why a solve stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// The tolerance was reached.
    Converged,
    /// The default tolerance gave way to the rounding floor.
    RoundingFloor,
    /// The answer is zero to rounding, so it has no relative error.
    ZeroAnswer,
    /// The iteration budget ran out.
    IterationBudget,
    /// The time budget ran out.
    TimeBudget,
    /// The observer asked to stop.
    Observer,
    /// The iteration cap was reached. Found only in an error's last iterate.
    IterationCap,
    /// Rounding keeps the tolerance out of reach. Found only in an error's last iterate.
    PrecisionLimit,
}

impl Stop {
    /// Whether the answer is as accurate as was asked for.
    pub fn converged(self) -> bool {
        matches!(
            self,
            Self::Converged | Self::RoundingFloor | Self::ZeroAnswer
        )
    }

    /// Whether rounding has kept the answer from the tolerance.
    pub(crate) fn is_short_by_rounding(self) -> bool {
        matches!(self, Self::RoundingFloor | Self::PrecisionLimit)
    }

    /// Whether a limit or the observer has ended the solve.
    pub(crate) fn is_interruption(self) -> bool {
        !self.converged() && self != Self::PrecisionLimit
    }

    /// The verdict on an answer of this `accuracy`, which rounding allows no better.
    pub(crate) fn at_floor(accuracy: Accuracy, tolerance: Option<Tolerance>, epsilon: f64) -> Self {
        let loosest = match (tolerance, accuracy) {
            (None, _) => LOOSEST_DEFAULT,
            // No estimate is below the rounding unit, so such a tolerance asks for all that can be had.
            (Some(Tolerance::Relative(set)), Accuracy::Estimate { .. }) if set < epsilon => {
                Tolerance::relative(None, epsilon)
            }
            _ => -1.0,
        };
        if Tolerance::is_met(tolerance, accuracy, epsilon) {
            Self::Converged
        } else if accuracy.relative() <= loosest {
            Self::RoundingFloor
        } else {
            Self::PrecisionLimit
        }
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Converged => "converged",
            Self::RoundingFloor => {
                "converged to the rounding floor, which is above the default tolerance"
            }
            Self::ZeroAnswer => "converged to an answer that is zero to rounding",
            Self::IterationBudget => "stopped by the iteration budget",
            Self::TimeBudget => "stopped by the time budget",
            Self::Observer => "stopped by the observer",
            Self::IterationCap => "reached the iteration cap",
            Self::PrecisionLimit => "reached the limit of the floating-point precision",
        })
    }
}

/// How a solve ended.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Summary {
    /// Why it stopped.
    pub stop: Stop,
    /// The iterations that it took.
    pub iterations: usize,
    /// How far the answer is from the exact one.
    pub accuracy: Accuracy,
}

impl Summary {
    /// Whether this is a better ending than the `other`, which fell short.
    pub(crate) fn improves_on(&self, other: &Self) -> bool {
        let is_closer = self.accuracy.relative() < other.accuracy.relative();
        match self.stop {
            Stop::RoundingFloor => is_closer || !other.stop.converged(),
            Stop::Converged | Stop::ZeroAnswer => true,
            // A last iterate keeps its bound, unless there is a better one.
            _ => {
                !other.stop.converged()
                    && is_closer
                    && self.accuracy.bound().is_some() >= other.accuracy.bound().is_some()
            }
        }
    }

    /// The error that this ending amounts to, if the user did not ask for it.
    pub(crate) fn failure(&self) -> Option<Error> {
        let remedy = match self.stop {
            Stop::IterationCap => {
                "Start again from the last iterate, raise the cap, or loosen the tolerance"
            }
            Stop::PrecisionLimit => {
                "Loosen the tolerance, use LSQR in f64, or check the units: the noise may be too small beside the prior"
            }
            _ => return None,
        };
        let Self {
            stop,
            iterations,
            accuracy,
        } = self;
        let message = format!(
            "not converged: {stop} after {iterations} iterations, with an error of {accuracy}. {remedy}"
        );
        Some(Error::new(ErrorKind::NotConverged, message))
    }
}

/// The result of [`cg`](super::cg()) or [`lsqr`](super::lsqr()).
#[non_exhaustive]
pub struct Outcome<V: Vector + ?Sized = [f64]> {
    /// The answer.
    pub x: V::Owned,
    /// How the solve ended.
    pub summary: Summary,
}

impl Error {
    /// The last iterate of a [`cg`](super::cg()) or [`lsqr`](super::lsqr()) that did not converge.
    pub fn last_outcome(&self) -> Option<&Outcome> {
        self.carried()
    }
}

debug_as!([V: Vector + ?Sized] Outcome<V>, |this| summary: this.summary);
