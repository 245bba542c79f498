//! Choosing the strength of the prior from the data.

use super::evidence::Group;
use super::spectrum::{DataTrace, Probes, Spectrum};
use super::{Evidence, Figure};
use crate::Result;
use crate::error::{ensure, fail};
use crate::operator::LinearOperator;
use crate::problem::Problem;
use crate::vector::Real;

/// The search walks by factors of two, at most this many times.
const MOST_STEPS: usize = 40;
/// It ends when the logarithm of the scale is known to this.
const RESOLUTION: f64 = 1e-4;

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
    pub(super) budget: Option<usize>,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { criterion: Criterion::default(), seed: 0, probes: 7, missing: None, budget: None }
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
        Self { budget: Some(bytes), ..self }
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

/// One group's figures as functions of the scale.
struct Profile<'a, T: Real> {
    group: Group<'a, T>,
    probes: Probes<T>,
    /// Absent under an improper prior, which takes solves at each scale.
    spectrum: Option<Spectrum>,
    traces: Vec<DataTrace>,
    /// The largest scale that the traces serve.
    reach: f64,
}

/// Sums over all data vectors, at one scale.
#[derive(Default)]
struct Totals {
    observations: f64,
    chi_square: f64,
    misfit: f64,
    /// Without χ² and the noise's determinant.
    evidence: Evidence,
}

impl<T: Real> Profile<'_, T> {
    fn add_to(&mut self, totals: &mut Totals, scale: f64, ahead: f64) -> Result {
        let Group { model, data } = &self.group;
        totals.observations += (data.len() * model.kept().len()) as f64;
        if model.is_improper() {
            let (misfit, freedom) = model.fit_by_solves(data, &self.probes, scale)?;
            totals.misfit += misfit;
            totals.evidence.add(data.len(), 0.0, Figure::default(), freedom);
            return Ok(());
        }
        if scale > self.reach {
            let exact = matches!(self.spectrum, Some(Spectrum::Eigenvalues(_)));
            let (traces, probed) = model.traces(data, Some(&self.probes).filter(|_| !exact), ahead * scale)?;
            (self.traces, self.spectrum, self.reach) = (traces, probed.or(self.spectrum.take()), ahead * scale);
        }
        for (chi_square, misfit) in self.traces.iter().map(|trace| trace.fit(scale)) {
            (totals.chi_square, totals.misfit) = (totals.chi_square + chi_square, totals.misfit + misfit);
        }
        self.spectrum.iter().for_each(|spectrum| {
            totals.evidence.add(data.len(), 0.0, spectrum.log_determinant(scale), spectrum.freedom(scale))
        });
        Ok(())
    }
}

impl Totals {
    /// What the criterion minimises, for each observation.
    fn cost(&self, criterion: Criterion) -> f64 {
        let (n, log_determinant) = (self.observations, -2.0 * self.evidence.log_evidence.value);
        match criterion {
            Criterion::Evidence => (self.chi_square + log_determinant) / n,
            Criterion::EvidenceWithNoise => (self.chi_square / n).ln() + log_determinant / n,
            Criterion::CrossValidation => {
                (self.misfit / n).ln() - 2.0 * (1.0 - self.evidence.degrees_of_freedom.value / n).ln()
            }
            Criterion::Discrepancy => (self.misfit / n).ln().abs(),
        }
    }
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

    /// [`tune`](Self::tune) by any criterion. It finds the optimum nearest to the scale at which the
    /// prior's signal would be as large as the data, or as the noise if its size is free. If there is none, that is an error.
    ///
    /// One block of solves serves all scales. With a flat block or a regulariser, each scale takes its own.
    pub fn tune_with(&self, ys: &[impl AsRef<[T]>], tuning: Tuning) -> Result<Tuned> {
        let (criterion, mut profiles) = (tuning.criterion, Vec::new());
        ensure!(self.prior().spread.role().is_some(), Unsupported, "a flat prior has no scale to tune");
        let (mut data_square, mut signal, mut observations) = (0.0, 0.0, 0.0);
        for group in self.groups(ys, &tuning)? {
            let (model, mut spectrum) = (&group.model, None);
            if matches!(criterion, Criterion::Evidence | Criterion::EvidenceWithNoise) {
                model.ensure_proper()?;
            }
            let probes = model.probes(tuning.probes, tuning.seed)?;
            if !model.is_improper() {
                data_square += group.data.iter().map(|y| model.square(y)).sum::<Result<f64>>()?;
                observations += (group.data.len() * model.kept().len()) as f64;
                signal += group.data.len() as f64 * model.signal(&probes)?;
                spectrum = model.eigenvalues()?;
            }
            profiles.push(Profile { group, probes, spectrum, traces: Vec::new(), reach: 0.0 });
        }
        let proper = !profiles[0].group.model.is_improper();
        let first = match criterion {
            _ if !proper => profiles[0].group.model.balanced_scale()?,
            // These do not depend on the units of the data, so their search must not.
            Criterion::EvidenceWithNoise | Criterion::CrossValidation if data_square > 0.0 => {
                (observations / signal).sqrt()
            }
            _ => (data_square / signal).sqrt(),
        };
        ensure!(
            first.is_normal(),
            InvalidInput,
            "there is no scale to find: the data equal the prior mean's, or the prior cannot affect them"
        );

        let mut totals_at = |log_scale: f64| {
            let (mut totals, ahead) = (Totals::default(), if log_scale == first.ln() { 2.01 } else { 4.01 });
            profiles
                .iter_mut()
                .try_for_each(|profile| profile.add_to(&mut totals, log_scale.exp(), ahead))
                .map(|()| totals)
        };
        let resolution = if proper { RESOLUTION } else { 100.0 * RESOLUTION };
        let best = minimise(first.ln(), resolution, &mut |log_scale| Ok(totals_at(log_scale)?.cost(criterion)))?;
        let totals = totals_at(best)?;
        ensure!(
            criterion != Criterion::Discrepancy || totals.cost(criterion) < 0.05,
            InvalidInput,
            "no scale brings the misfit to the number of observations; check the noise's std"
        );

        let noise_variance =
            if criterion == Criterion::EvidenceWithNoise { totals.chi_square / totals.observations } else { 1.0 };
        let mut evidence = totals.evidence;
        evidence.add(
            0,
            totals.chi_square / noise_variance + totals.observations * noise_variance.ln(),
            Figure::default(),
            Figure::default(),
        );
        for Profile { group, .. } in profiles.iter().filter(|_| proper) {
            evidence.add(group.data.len(), 0.0, group.model.log_normaliser(&tuning)?, Figure::default());
        }
        Ok(Tuned {
            prior_scale: best.exp() * noise_variance.sqrt(),
            noise_scale: noise_variance.sqrt(),
            log_evidence: proper.then_some(evidence.log_evidence),
            degrees_of_freedom: evidence.degrees_of_freedom,
        })
    }
}

/// Walks downhill from `start` until the cost rises, and then narrows by golden sections.
fn minimise(start: f64, resolution: f64, cost: &mut dyn FnMut(f64) -> Result<f64>) -> Result<f64> {
    let (mut middle, mut lowest, mut step) = (start, cost(start)?, -std::f64::consts::LN_2);
    if cost(start + step)? >= lowest {
        step = -step;
    }
    for count in 0.. {
        let next = cost(middle + step)?;
        if next > lowest + 1e-9 {
            break;
        }
        // A cost that levels off has its optimum at zero or infinity.
        if count == MOST_STEPS || !next.is_finite() || count > 4 && lowest - next < 1e-7 {
            if step < 0.0 {
                fail!(
                    InvalidInput,
                    "the best scale is zero: the data show no signal above the noise. Check the noise's std"
                );
            }
            fail!(
                InvalidInput,
                "the best scale is infinite: no prior fits the data closely enough. Check the noise's std"
            );
        }
        (middle, lowest) = (middle + step, next);
    }
    let (mut low, mut high) = (middle - step.abs(), middle + step.abs());
    while high - low > resolution {
        let trial = middle + 0.382 * if high - middle > middle - low { high - middle } else { low - middle };
        let at_trial = cost(trial)?;
        let (better, worse) = if at_trial < lowest { (trial, middle) } else { (middle, trial) };
        (middle, lowest) = (better, lowest.min(at_trial));
        if worse < better { low = worse } else { high = worse }
    }
    Ok(middle)
}
