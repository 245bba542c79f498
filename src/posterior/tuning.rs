//! Choosing the strength of the prior from the data.

use super::evidence::{ensure_proper, log_evidence};
use super::group::groups;
use super::profile::Profile;
use super::{Criterion, Figure, Tuning};
use crate::Result;
use crate::error::ensure;
use crate::operator::LinearOperator;
use crate::problem::{Erased, Problem};
use crate::vector::{Real, compiled};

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

impl<T: Real, G: LinearOperator<[T]>, W: LinearOperator<[T]>, A: LinearOperator<[T]>>
    Problem<G, W, A, [T]>
{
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
        let ys: Vec<&[T]> = ys.iter().map(AsRef::as_ref).collect();
        compiled!([T]: fn(&Erased<'_, [T]>, &[&[T]], Tuning) -> Result<Tuned> = tune)(
            &self.erased()?,
            &ys,
            tuning,
        )
    }
}

fn tune<T: Real>(problem: &Erased<'_, [T]>, ys: &[&[T]], tuning: Tuning) -> Result<Tuned> {
    let criterion = tuning.criterion;
    ensure!(
        problem.prior.spread.role().is_some(),
        Unsupported,
        "a flat prior has no scale to tune"
    );
    let groups = groups(problem, ys, &tuning)?;
    if matches!(
        criterion,
        Criterion::Evidence | Criterion::EvidenceWithNoise
    ) {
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
    let noise_variance = if is_noise_tuned {
        point.chi_square / point.observations
    } else {
        1.0
    };
    let is_proper = !groups[0].model.is_improper();
    Ok(Tuned {
        prior_scale: scale * noise_variance.sqrt(),
        noise_scale: noise_variance.sqrt(),
        log_evidence: is_proper
            .then(|| log_evidence(&groups, &point, noise_variance, &tuning))
            .transpose()?,
        degrees_of_freedom: point.freedom,
    })
}
