//! Solving by a factorisation: where iterations give no bound, or rounding keeps them from the answer.
//!
//! A Cholesky factor of H comes first, as it is cheap and gives a bound. Where H is singular, or
//! too ill-conditioned for that, Gaussian elimination gives the answer with an estimate.

mod build;
mod certified;
mod covariance;
mod newton;
mod objective;
mod stacked;
mod store;
mod tracked;

use std::sync::Arc;

use certified::Certified;
pub(crate) use covariance::CovarianceFactor;
use newton::{Newton, Refined, SAMPLES};
use objective::{Data, Measured, Objective};
use stacked::Stacked;
pub(crate) use store::Factors;
use store::{Key, OfHessian};

use super::accelerate::Hessian;
use super::job::{Answer, Job};
use super::{Form, Mapping, Method, Preconditioning, Ran};
use crate::Result;
use crate::direct::wide::{self, Wide};
use crate::gaussian::NoiseWeights;
use crate::krylov::{Accuracy, Limits, Penalty, Stop, Summary, Tolerance};
use crate::vector::{Probes, Real, Vector, convert, epsilon, fits_in_memory, length, power_of_two_near};

/// Up to this work in a product, double-double arithmetic costs too little to try without it.
const ALWAYS_WIDE_UP_TO: f64 = 1e5;

/// What a factorisation may take.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Allowance {
    /// In entries read from memory.
    pub work: f64,
    pub bytes: f64,
    /// A factor on the sizes at which one route takes over from another, which tests lower.
    pub sizes: f64,
}

impl Allowance {
    fn covers(&self, work: f64, bytes: f64) -> bool {
        work <= self.work && bytes <= self.bytes && fits_in_memory(bytes)
    }
}

/// One solve by factorisation.
pub(super) struct Direct<'a, 'p, V: Vector + ?Sized> {
    job: &'a Job<'a, 'p, V>,
    form: Form,
    mapping: &'a Mapping<'p, V>,
    weights: NoiseWeights<'p, V>,
    /// The factor that stands in for a prior's covariance.
    covariance: Option<Arc<CovarianceFactor>>,
    kept: Arc<OfHessian>,
    allowance: Allowance,
}

/// An answer, in units where the whitened data is near 1.
struct Found {
    refined: Refined,
    method: Method,
    rank: Option<usize>,
}

impl<'a, 'p, V: Vector + ?Sized> Direct<'a, 'p, V> {
    /// For a form whose H is a plain matrix. `None` if a covariance's factor is beyond the `allowance`.
    pub fn new(job: &'a Job<'a, 'p, V>, form: Form, allowance: Allowance) -> Result<Option<Self>> {
        let factors = &job.problem.setup.factors;
        let mut covariance = None;
        let mapping = if form == Form::Pseudoinverse {
            let factor = factors.covariance.get(allowance, || CovarianceFactor::new(job.problem, allowance))?;
            let Some(factor) = factor else { return Ok(None) };
            job.plan.mapping_through(covariance.insert(factor))?
        } else {
            job.plan.mapping(form)?
        };
        let weights = job.noise_weights()?;
        let kept =
            factors.of(Key { form, gain: weights.gain, observation_weights: job.shares.as_deref().map(convert) });
        Ok(Some(Self { job, form, mapping, weights, covariance, kept, allowance }))
    }

    /// Whether a factorisation is within the allowance. It is then kept for [`solve`](Self::solve).
    pub fn prepare(&self) -> Result<bool> {
        Ok(self.cholesky()?.is_some() || self.stacked()?.is_some())
    }

    /// The answer, if there is a factorisation. A `load` replaces the data.
    pub fn solve(&self, load: Option<&V>) -> Result<Option<Answer<V>>> {
        // A factor from the observations' side spans the answers, and not the posterior's spread.
        if load.is_some() && self.covariance.as_ref().is_some_and(|covariance| !covariance.is_whole) {
            return Ok(None);
        }
        let load = load.map(|load| self.mapping.pulled_back(load)?.to_host()).transpose()?;
        let load = load.map(|load| convert::<_, f64>(&load));
        let unit = power_of_two_near(match &load {
            Some(load) => length(load),
            None => self.weights.gain * self.job.data.max_abs()?,
        });
        let data = |is_wide: bool| self.data(unit, load.as_deref(), is_wide);
        let start = self.start(unit)?;
        let Some(mut found) = self.fit(&data, start.as_deref(), unit, &self.job.limits())? else { return Ok(None) };
        if let Some(covariance) = self.covariance.as_ref().filter(|_| load.is_none()) {
            self.count_covariance_error(covariance, &mut found.refined)?;
        }
        let warm = start.is_some() && found.method == Method::Cholesky;
        self.answer(found, unit, warm).map(Some)
    }

    /// A bound for the `increment` u − m that iterations have found, from a factor of the prior's
    /// precision Q. As Q ⪯ H, the gradient in the metric Q⁻¹ bounds the error.
    pub fn bound_by_precision(&self, increment: &V) -> Result<Option<Accuracy>> {
        let Penalty::Precision(precision) = self.mapping.penalty() else { return Ok(None) };
        let objective = self.objective(self.is_small());
        let Some(entries) = precision.entries().filter(|_| objective.inexact == 0.0) else { return Ok(None) };
        let build = || Ok(build::of_precision(entries, increment.len(), self.allowance));
        let Some(factor) = self.job.problem.setup.factors.precision.get(self.allowance, build)? else {
            return Ok(None);
        };

        let unit = power_of_two_near(self.weights.gain * self.job.data.max_abs()?);
        let x: Vec<f64> = increment.to_host()?.iter().map(|x| x.as_f64() / unit).collect();
        let measured = objective.measure(&self.data(unit, None, objective.is_wide)?, &wide::widened(&x), SAMPLES)?;
        let gradient =
            factor.step(&measured.gradient.rounded()).1.energy + factor.hidden_step(&measured.gradient.errors).energy;
        let error =
            factor.bound(Default::default(), gradient + self.weights.rounding.per_misfit * measured.misfit.sqrt());
        let absolute = unit * (error.energy + self.storage_rounding(&factor, &x, &measured, unit)?);
        Ok(Some(Accuracy::Bound { absolute, relative: error.plain / length(&x) }))
    }

    fn is_small(&self) -> bool {
        self.mapping.work <= self.allowance.sizes * ALWAYS_WIDE_UP_TO
    }

    /// A precision's rounding would hide its small eigenvalues, which a root's does not.
    fn starts_wide(&self) -> bool {
        self.is_small() || matches!(self.mapping.penalty(), Penalty::Precision(_))
    }

    fn objective(&self, is_wide: bool) -> Objective<'_, V> {
        let mut hessian = Hessian::new(self.job.problem, self.mapping, &self.weights);
        hessian.tally = Some(&self.job.forward.products);
        let inexact = self.job.inexact(self.weights.inexact);
        Objective {
            hessian,
            forward: &self.job.forward,
            gain: self.weights.gain,
            is_wide,
            inexact,
            factor_rounding: self.covariance.as_ref().map(|factor| factor.rounding),
        }
    }

    fn cholesky(&self) -> Result<Option<Arc<Certified>>> {
        if self.job.choices.method == Some(Method::Svd) || self.job.choices.method == Some(Method::Lu) {
            return Ok(None);
        }
        self.kept.cholesky.get(self.allowance, || build::cholesky(&self.objective(self.starts_wide()), self.allowance))
    }

    fn stacked(&self) -> Result<Option<Arc<Stacked>>> {
        // It gives no bound to hold against such a tolerance.
        if matches!(self.job.limits.tolerance, Some(Tolerance::PosteriorStd(_))) {
            return Ok(None);
        }
        self.kept.stacked.get(self.allowance, || build::stacked(&self.objective(false).hessian, self.allowance))
    }

    /// y′ and the load, over `unit`. In double-double, y − Gm is formed anew, and so is not rounded.
    fn data(&self, unit: f64, load: Option<&[f64]>, is_wide: bool) -> Result<Data> {
        let job = self.job;
        let shape = job.problem.forward.shape();
        let mut rounding = job.data_rounding().map_or(Vec::new(), convert);
        let mut innovation = wide::widened(&convert(&job.data.to_host()?));
        if let Some(entries) = job.problem.forward.entries().filter(|_| is_wide && !rounding.is_empty()) {
            let mean = wide::widened(&convert(&job.problem.prior.layout.plain_mean(shape.cols)));
            innovation = wide::widened(&convert(job.y));
            wide::add(&mut innovation, -1.0, &wide::product(entries, shape, &mean, false));
            job.missing.iter().for_each(|&row| innovation[row] = Wide::from(0.0));
            rounding.iter_mut().for_each(|rounding| *rounding *= f64::EPSILON);
        }
        let over_unit = |values: &[f64]| values.iter().map(|value| value / unit).collect();
        Ok(Data {
            innovation: wide::each_times(&innovation, |_| 1.0 / unit),
            rounding: over_unit(&rounding),
            load: load.map(over_unit),
        })
    }

    /// The user's start, if it is better than the prior mean. Any start is safe where H is definite.
    fn start(&self, unit: f64) -> Result<Option<Vec<Wide>>> {
        let start = if self.covariance.is_some() { None } else { self.job.start_for(self.form, self.mapping)? };
        let Some(start) = start else { return Ok(None) };
        let start = wide::each_times(&wide::widened(&convert(&start.to_host()?)), |_| 1.0 / unit);
        let at_start = self.objective(false).measure(&self.data(unit, None, false)?, &start, 0);
        let at_mean = (self.weights.gain / unit * self.weights.norm_of(&self.job.data)?).powi(2);
        match at_start {
            Ok(measured) => Ok((measured.misfit + measured.penalty <= at_mean).then_some(start)),
            Err(error) if error.kind() == crate::ErrorKind::NotFinite => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The best that the factorisations find. `data` is for double-double arithmetic, or not.
    fn fit(
        &self,
        data: &dyn Fn(bool) -> Result<Data>,
        start: Option<&[Wide]>,
        unit: f64,
        limits: &Limits<'_>,
    ) -> Result<Option<Found>> {
        let by_cholesky =
            self.cholesky()?.map(|factor| self.by_newton(&factor, data, start, unit, limits)).transpose()?;
        let summary = by_cholesky.as_ref().map(|found| found.refined.summary);
        if summary.is_some_and(|summary| !summary.stop.is_short_by_rounding()) {
            return Ok(by_cholesky);
        }
        let by_elimination = self.stacked()?.map(|stacked| self.by_elimination(&stacked, &data(true)?)).transpose()?;
        Ok(match (by_elimination.flatten(), summary) {
            (Some(found), None) => Some(found),
            (Some(mut found), Some(before)) if found.refined.summary.improves_on(&before) => {
                found.refined.summary.iterations = before.iterations;
                Some(found)
            }
            _ => by_cholesky,
        })
    }

    fn by_newton(
        &self,
        factor: &Certified,
        data: &dyn Fn(bool) -> Result<Data>,
        start: Option<&[Wide]>,
        unit: f64,
        limits: &Limits<'_>,
    ) -> Result<Found> {
        let refine = |x: Vec<Wide>, is_wide: bool, done: usize| {
            let newton = Newton {
                objective: &self.objective(is_wide),
                factor,
                data: &data(is_wide)?,
                unit,
                weighting_rounding: self.weights.rounding.per_misfit,
                storage_rounding: &|x, measured| self.storage_rounding(factor, x, measured, unit),
                limits: &limits.after(done),
            };
            newton.refine(x)
        };
        let zeros = || vec![Wide::from(0.0); self.mapping.space.total()];
        let mut refined = refine(start.map_or_else(zeros, <[Wide]>::to_vec), self.starts_wide(), 0)?;
        if refined.summary.stop.is_short_by_rounding() && !self.starts_wide() {
            let done = refined.summary.iterations;
            refined = refine(refined.x, true, done)?;
            refined.summary.iterations += done;
        }
        Ok(Found { refined, method: Method::Cholesky, rank: None })
    }

    /// The energy of the error that comes with rounding x and u to the problem's precision.
    fn storage_rounding(&self, factor: &Certified, x: &[f64], measured: &Measured, unit: f64) -> Result<f64> {
        let mean = self.job.problem.prior.layout.plain_mean(measured.increment.len());
        let mean = |cell: usize| mean[cell].as_f64().abs() / unit;
        let signs: Vec<f64> = Probes::new().host(measured.increment.len());
        let u: Vec<f64> = measured.increment.iter().enumerate().map(|(cell, own)| own.abs() + mean(cell)).collect();
        let mut observed = 0.0f64;
        for probe in [signs.iter().zip(&u).map(|(sign, u)| sign * u).collect(), u] {
            observed = observed.max(self.objective(false).observed_length(&probe)?);
        }
        // Where each unknown is one cell, the mean has a size in x too.
        let std = |j: usize| match (self.mapping.parts.1, &self.mapping.factor) {
            (Some(stds), _) => stds.at(j).as_f64(),
            (None, None) => self.mapping.scalar,
            (None, Some(_)) => 0.0,
        };
        let whole = |(j, x): (usize, &f64)| x.abs() + if std(j) > 0.0 { mean(j) / std(j) } else { 0.0 };
        let x: Vec<f64> = x.iter().enumerate().map(whole).collect();
        Ok(epsilon::<V>() * (4.0 * observed + factor.gross_energy(&x)))
    }

    fn by_elimination(&self, stacked: &Stacked, data: &Data) -> Result<Option<Found>> {
        let objective = self.objective(true);
        let in_weighting = self.weights.rounding.per_misfit + self.weights.inexact + 4.0 * epsilon::<V>();
        let Some((fitted, rank)) = stacked.fit(&objective.hessian, data, in_weighting)? else { return Ok(None) };
        let measured = objective.measure(data, &fitted.x, 0)?;
        let accuracy = Accuracy::Estimate { relative: fitted.error + objective.inexact + epsilon::<V>() };
        let stop = match Stop::at_floor(accuracy, self.job.limits.tolerance, epsilon::<V>()) {
            Stop::PrecisionLimit if fitted.is_negligible => Stop::ZeroAnswer,
            stop => stop,
        };
        let refined = Refined { x: fitted.x, measured, summary: Summary { stop, iterations: 0, accuracy } };
        Ok(Some(Found { refined, method: if fitted.is_truncated { Method::Svd } else { Method::Lu }, rank }))
    }

    /// Widens the accuracy by what the factor's own rounding does not cover of C − AAᵀ.
    fn count_covariance_error(&self, factor: &CovarianceFactor, refined: &mut Refined) -> Result {
        let covariance = self.job.problem.covariance()?;
        let neglected =
            factor.neglected(&covariance.operator, &self.objective(true), &refined.measured)? + covariance.inexact;
        let summary = &mut refined.summary;
        if neglected > 0.0 {
            summary.accuracy = Accuracy::Estimate { relative: summary.accuracy.relative() + neglected };
            if matches!(summary.stop, Stop::Converged | Stop::RoundingFloor) {
                summary.stop = Stop::at_floor(summary.accuracy, self.job.limits.tolerance, epsilon::<V>());
            }
        }
        Ok(())
    }

    fn answer(&self, found: Found, unit: f64, warm: bool) -> Result<Answer<V>> {
        let Found { refined: Refined { x, measured, summary }, method, rank } = found;
        let vector = |values: &[f64]| {
            self.job.problem.like.upload(values.iter().map(|value| V::Scalar::of(unit * value)).collect())
        };
        Ok(Answer {
            departure: vector(&measured.increment)?,
            w: (self.form == Form::WeightSpace).then(|| vector(&wide::rounded(&x))).transpose()?,
            b: vector(&wide::rounded(&measured.adjoint))?,
            iterate: None,
            residual: vector(&measured.residual)?,
            misfit: (unit * measured.misfit.sqrt()).powi(2),
            penalty: (unit * measured.penalty.sqrt()).powi(2),
            summary,
            warm,
            ran: Ran { form: self.form, method, preconditioning: Preconditioning::None, rank },
        })
    }
}
