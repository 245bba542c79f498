//! How accurate an answer is, and how accurate it has to be.

use std::fmt;

use crate::Result;
use crate::error::ensure;

/// How far an answer is from the exact one.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Accuracy {
    /// The error is at most this, for operators that are accurate to rounding.
    Bound {
        /// Bounds ‖w − w*‖_H, and so the error of any linear function of the answer, in posterior
        /// standard deviations.
        absolute: f64,
        /// Bounds the relative error of w, or of u − m where the form has no w.
        relative: f64,
    },
    /// No bound is known for these inputs.
    Estimate {
        /// The likely relative error.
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
                write!(
                    f,
                    "at most {relative:.1e} of the answer, or {absolute:.1e} posterior std"
                )
            }
            Self::Bound { absolute, .. } => write!(f, "at most {absolute:.1e} posterior std"),
            Self::Estimate { relative } => write!(
                f,
                "about {relative:.1e} of the answer (an estimate, not a bound)"
            ),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Tolerance {
    Relative(f64),
    PosteriorStd(f64),
}

impl Tolerance {
    /// The relative tolerance in force, for numbers with this ε.
    pub fn relative(set: Option<Self>, epsilon: f64) -> f64 {
        match set {
            Some(Self::Relative(tolerance)) => tolerance,
            _ if epsilon > f64::EPSILON => 1e-3,
            _ => 1e-6,
        }
    }

    pub fn is_met(set: Option<Self>, accuracy: Accuracy, epsilon: f64) -> bool {
        match set {
            Some(Self::PosteriorStd(count)) => accuracy.bound().is_some_and(|bound| bound <= count),
            _ => accuracy.relative() <= Self::relative(set, epsilon),
        }
    }

    pub fn validate(set: Option<Self>, has_bound: bool) -> Result {
        let Some(tolerance @ (Self::Relative(value) | Self::PosteriorStd(value))) = set else {
            return Ok(());
        };
        ensure!(
            value.is_finite(),
            NotFinite,
            "the tolerance is {value}; it must be finite and positive"
        );
        ensure!(
            value > 0.0,
            InvalidInput,
            "the tolerance is {value}; it must be positive"
        );
        ensure!(
            has_bound || matches!(tolerance, Self::Relative(_)),
            Unsupported,
            "a tolerance in posterior standard deviations needs an error bound, and these inputs give only an \
             estimate; set a relative tolerance"
        );
        Ok(())
    }
}
