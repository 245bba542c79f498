//! How a solve ended.

use std::fmt;

use crate::debug::debug_as;
use crate::vector::Vector;
use crate::{Error, ErrorKind};

/// How far an answer is from the exact one.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Accuracy {
    /// The error is at most this, for operators that are accurate to rounding.
    Bound {
        /// Bounds ‖w − w*‖_H, and so the error of any linear function of the answer, in posterior
        /// standard deviations.
        absolute: f64,
        /// `absolute`/‖w‖, which bounds the relative error of w.
        relative: f64,
    },
    /// No bound exists for these inputs.
    Estimate {
        /// The likely relative error, from the part of the spectrum that the solver has seen.
        relative: f64,
    },
}

impl Accuracy {
    /// The relative figure, bound or estimate.
    pub fn relative(self) -> f64 {
        let (Self::Bound { relative, .. } | Self::Estimate { relative }) = self;
        relative
    }

    /// The bound in posterior standard deviations, if there is one.
    pub fn bound(self) -> Option<f64> {
        match self {
            Self::Bound { absolute, .. } => Some(absolute),
            Self::Estimate { .. } => None,
        }
    }
}

impl fmt::Display for Accuracy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bound { absolute, relative } if *relative < 1.0 => {
                write!(f, "at most {relative:.1e} of ‖w‖, or {absolute:.1e} posterior std")
            }
            Self::Bound { absolute, .. } => write!(f, "at most {absolute:.1e} posterior std"),
            Self::Estimate { relative } => write!(f, "about {relative:.1e} of the answer (an estimate, not a bound)"),
        }
    }
}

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
        matches!(self, Self::Converged | Self::RoundingFloor | Self::ZeroAnswer)
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Converged => "converged",
            Self::RoundingFloor => "converged to the rounding floor, which is above the default tolerance",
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
    /// The error that this ending amounts to, if the user did not ask for it.
    pub(crate) fn failure(&self) -> Option<Error> {
        let remedy = match self.stop {
            Stop::IterationCap => "Start again from the last iterate, raise the cap, or loosen the tolerance",
            Stop::PrecisionLimit => {
                "Loosen the tolerance, use LSQR in f64, or check the units: the noise may be too small beside the prior"
            }
            _ => return None,
        };
        let Self { stop, iterations, accuracy } = self;
        let message =
            format!("not converged: {stop} after {iterations} iterations, with an error of {accuracy}. {remedy}");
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
