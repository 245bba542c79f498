//! Choosing the strength of the prior from the data.

use super::Figure;
use super::evidence::{ensure_proper, log_evidence};
use super::limits::Limits;
use super::profile::Profile;
use crate::Result;
use crate::error::ensure;
use crate::operator::LinearOperator;
use crate::problem::Problem;
use crate::vector::Real;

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

/// The options of [`Problem::tune_with`] and [`Problem::evidence_with`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Tuning {
    criterion: Criterion,
    pub(super) seed: u64,
    pub(super) probes: usize,
    pub(super) missing: Option<f64>,
    pub(super) limits: Limits,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { criterion: Criterion::default(), seed: 0, probes: 7, missing: None, limits: Limits::default() }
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
        Self { missing: Some(marker), ..self }
    }

    /// As [`Posterior::memory_budget`](super::Posterior::memory_budget).
    pub fn memory_budget(self, bytes: usize) -> Self {
        Self { limits: Limits { budget: Some(bytes), ..self.limits }, ..self }
    }

    /// As [`Posterior::dense_up_to`](super::Posterior::dense_up_to).
    #[doc(hidden)]
    pub fn dense_up_to(self, order: usize) -> Self {
        Self { limits: Limits { order: Some(order), ..self.limits }, ..self }
    }
}

/// The scales that the data ask for.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Tuned {
    /// The factor on the prior's std. Give it to [`Prior::scaled`](crate::Prior::scaled).
    pub prior_scale: f64,
    /// The factor on the noise's std: 1 unless the criterion tunes it. Give it to
    /// [`Noise::scaled`](crate::Noise::scaled).
    pub noise_scale: f64,
    /// ln p(y) at these scales, if the prior is proper.
    pub log_evidence: Option<Figure>,
    /// The degrees of freedom for signal at these scales, summed over the data vectors.
    pub degrees_of_freedom: Figure,
}

impl<T: Real, G: LinearOperator<[T]>, W: LinearOperator<[T]>, A: LinearOperator<[T]>> Problem<G, W, A, [T]> {
    /// The factor on the prior's std that gives independent data vectors their highest evidence.
    ///
    /// ```
    /// use weightspace::{Noise, Prior, Problem, operator::Identity};
    ///
    /// let y = [3.0, -4.0, 5.0, 0.0, -2.0];
    /// let problem = Problem::new(Identity::new(5), Noise::std(1.0)?, Prior::std(1.0)?)?;
    /// let tuned = problem.tune(&[y])?;
    /// assert!(f64::abs(tuned.prior_scale - f64::sqrt(54.0 / 5.0 - 1.0)) < 1e-2);
    /// let solution = problem.with_prior(problem.prior().clone().scaled(tuned.prior_scale)?)?.solve(&y)?;
    /// # Ok::<(), weightspace::Error>(())
    /// ```
    pub fn tune(&self, ys: &[impl AsRef<[T]>]) -> Result<Tuned> {
        self.tune_with(ys, Tuning::new())
    }

    /// [`tune`](Self::tune) by any criterion. It finds the best optimum over the whole range of scales. If a
    /// scale of zero or infinity is clearly better than any, that is an error.
    ///
    /// Up to 1,024 weights or observations, eigenvalues serve all scales. Beyond, one block of recurrences
    /// does; but with a flat block or a regulariser, each scale then takes solves of its own.
    pub fn tune_with(&self, ys: &[impl AsRef<[T]>], tuning: Tuning) -> Result<Tuned> {
        let criterion = tuning.criterion;
        ensure!(self.prior().spread.role().is_some(), Unsupported, "a flat prior has no scale to tune");
        let groups = self.groups(ys, &tuning)?;
        if matches!(criterion, Criterion::Evidence | Criterion::EvidenceWithNoise) {
            ensure_proper(&groups[0].model)?;
        }
        let mut profile = Profile::new(&groups, &tuning)?;
        let scale = profile.optimum(criterion)?;
        let point = profile.at(scale)?;
        ensure!(
            criterion != Criterion::Discrepancy || point.cost(criterion) < 0.05,
            InvalidInput,
            "no scale brings the misfit to the number of observations; check the noise's std"
        );
        let is_noise_tuned = criterion == Criterion::EvidenceWithNoise;
        let noise_variance = if is_noise_tuned { point.chi_square / point.observations } else { 1.0 };
        let is_proper = !groups[0].model.is_improper();
        Ok(Tuned {
            prior_scale: scale * noise_variance.sqrt(),
            noise_scale: noise_variance.sqrt(),
            log_evidence: is_proper.then(|| log_evidence(&groups, &point, noise_variance, &tuning)).transpose()?,
            degrees_of_freedom: point.freedom,
        })
    }
}
