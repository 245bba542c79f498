//! The options of tuning and of the evidence.

use super::limits::Limits;

/// What makes one scale better than another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Criterion {
    /// The highest marginal likelihood. It needs a proper prior.
    #[default]
    Evidence,
    /// The same, with a scale on the noise as well.
    EvidenceWithNoise,
    /// Generalised cross-validation: the least misfit/(n − degrees of freedom)². It does not rely on
    /// the size of the noise.
    CrossValidation,
    /// The discrepancy principle: a misfit equal to the number of observations.
    Discrepancy,
}

/// The options of [`Problem::tune_with`](crate::Problem::tune_with) and [`Problem::evidence_with`](crate::Problem::evidence_with).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Tuning {
    pub(super) criterion: Criterion,
    pub(super) seed: u64,
    pub(super) probes: usize,
    pub(super) missing: Option<f64>,
    pub(super) limits: Limits,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            criterion: Criterion::default(),
            seed: 0,
            probes: 7,
            missing: None,
            limits: Limits::default(),
        }
    }
}

impl Tuning {
    /// The defaults: by the evidence, with seed 0 and 7 probes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Tune by this criterion.
    pub fn criterion(self, criterion: Criterion) -> Self {
        Self { criterion, ..self }
    }

    /// The seed of the probes.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The number of probes. Standard errors fall with its root.
    pub fn probes(self, probes: usize) -> Self {
        Self { probes, ..self }
    }

    /// Leave out the observations that equal `marker`, which may be NaN.
    pub fn missing_value(self, marker: f64) -> Self {
        Self {
            missing: Some(marker),
            ..self
        }
    }

    /// As [`Posterior::memory_budget`](super::Posterior::memory_budget).
    pub fn memory_budget(self, bytes: usize) -> Self {
        Self {
            limits: Limits {
                budget: Some(bytes),
                ..self.limits
            },
            ..self
        }
    }

    /// As [`Posterior::dense_up_to`](super::Posterior::dense_up_to).
    #[doc(hidden)]
    pub fn dense_up_to(self, order: usize) -> Self {
        Self {
            limits: Limits {
                order: Some(order),
                ..self.limits
            },
            ..self
        }
    }
}
