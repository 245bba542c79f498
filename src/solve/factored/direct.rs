//! One solve by factorisation: Newton's steps with a Cholesky factor, and elimination if they fall short.

use std::rc::Rc;
use std::sync::Arc;

use super::certified::Certified;
use super::covariance::CovarianceFactor;
use super::newton::{Newton, Refined, SAMPLES};
use super::objective::{Measured, Objective, RightHandSide};
use super::shifted::Shifted;
use super::stacked::Stacked;
use super::store::{Key, OfHessian};
use super::{Allowance, build};
use crate::Result;
use crate::costs::DOUBLE_DOUBLE_UP_TO;
use crate::direct::Fitted;
use crate::direct::wide::{self, Wide};
use crate::formulation::{Answer, Form, Operators, pseudoinverse};
use crate::gaussian::Role;
use crate::krylov::{Accuracy, Limits, Penalty, Stop, Summary, Tolerance};
use crate::model::{Data, covariance_of};
use crate::precondition::{Hessian, Preconditioning};
use crate::solve::{Found, Method, Ran, Request};
use crate::vector::{Probes, Real, Vector, convert, epsilon, length, power_of_two_near};

pub(super) struct Direct<'a, 'b, V: Vector + ?Sized> {
    request: &'a Request<'a, 'b, V>,
    data: &'a Data<'a, V>,
    form: Form,
    operators: &'a Operators<'a, V>,
    /// The factor that stands in for a prior's covariance.
    covariance: Option<Arc<CovarianceFactor>>,
    kept: Arc<OfHessian>,
    allowance: Allowance,
}

/// An answer, in units where the whitened data is near 1.
struct Fit {
    refined: Refined,
    method: Method,
    rank: Option<usize>,
}

impl<'a, 'b, V: Vector + ?Sized> Direct<'a, 'b, V> {
    /// For a form whose H is a plain matrix. `None` if a covariance's factor is beyond the `allowance`.
    pub fn new(
        request: &'a Request<'a, 'b, V>,
        form: Form,
        allowance: Allowance,
    ) -> Result<Option<Self>> {
        let Request { batch, data, .. } = request;
        let factors = &batch.learnt.factors;
        let mut covariance = None;
        let operators = if batch.model.prior.spread.role() == Some(Role::Covariance) {
            let factor = factors
                .covariance
                .get(allowance, || CovarianceFactor::new(batch.model, allowance))?;
            let Some(factor) = factor else {
                return Ok(None);
            };
            let factor = covariance.insert(factor);
            batch.operators_through_root(|| {
                pseudoinverse::through(
                    batch.model,
                    Rc::new(factor.matrix.clone()),
                    factor.flat.clone(),
                    batch.budget,
                )
            })?
        } else {
            batch.operators(form)?
        };
        let observation_weights = data.observation_weights.as_deref().map(convert);
        let kept = factors.of(Key {
            form,
            gain: data.noise.gain,
            observation_weights,
        });
        Ok(Some(Self {
            request,
            data,
            form,
            operators,
            covariance,
            kept,
            allowance,
        }))
    }

    /// Whether a factorisation is within the allowance. It is then kept for [`solve`](Self::solve).
    pub fn prepare(&self) -> Result<bool> {
        if self.lacks_the_spread() {
            return Ok(false);
        }
        let serves = |stacked: Arc<Stacked>| self.request.rhs.is_none() || !stacked.is_wide();
        Ok(self.cholesky()?.is_some()
            || self.stacked()?.is_some_and(serves)
            || self.shifted()?.is_some())
    }

    /// A factor from the observations' side spans the answers, and not the posterior's spread.
    fn lacks_the_spread(&self) -> bool {
        let is_partial = self
            .covariance
            .as_ref()
            .is_some_and(|covariance| !covariance.is_whole);
        self.request.rhs.is_some() && is_partial
    }

    /// The answer, if there is a factorisation.
    pub fn solve(&self) -> Result<Option<Found<V>>> {
        let rhs = self.request.rhs.as_deref();
        if self.lacks_the_spread() {
            return Ok(None);
        }
        let rhs = rhs
            .map(|rhs| self.operators.adjoint_transform(rhs)?.to_host())
            .transpose()?;
        let rhs = rhs.map(|rhs| convert::<_, f64>(&rhs));
        let unit = power_of_two_near(match &rhs {
            Some(rhs) => length(rhs),
            None => self.data.noise.gain * self.data.innovation.max_abs()?,
        });
        let data = |is_wide: bool| self.right_hand_side(unit, rhs.as_deref(), is_wide);
        let start = self.start(unit)?;
        let Some(mut found) = self.fit(&data, start.as_deref(), unit, &self.request.limits())?
        else {
            return Ok(None);
        };
        if let Some(covariance) = self.covariance.as_ref().filter(|_| rhs.is_none()) {
            self.count_covariance_error(covariance, &mut found.refined)?;
        }
        let warm =
            start.is_some() && found.method == Method::Cholesky && self.cholesky()?.is_some();
        self.answer(found, unit, warm).map(Some)
    }

    /// A bound for the `increment` u − m that iterations have found, from a factor of the prior's
    /// precision Q. As Q ⪯ H, the gradient in the metric Q⁻¹ bounds the error.
    pub fn bound_by_precision(&self, increment: &V) -> Result<Option<Accuracy>> {
        let Penalty::Precision(precision) = self.operators.penalty() else {
            return Ok(None);
        };
        let objective = self.objective(self.is_small());
        let Some(entries) = precision.entries().filter(|_| objective.inexact == 0.0) else {
            return Ok(None);
        };
        let build = || {
            Ok(build::of_precision(
                entries,
                increment.len(),
                self.allowance,
            ))
        };
        let Some(factor) = self
            .request
            .batch
            .learnt
            .factors
            .precision
            .get(self.allowance, build)?
        else {
            return Ok(None);
        };

        let unit = power_of_two_near(self.data.noise.gain * self.data.innovation.max_abs()?);
        let x: Vec<f64> = increment
            .to_host()?
            .iter()
            .map(|x| x.as_f64() / unit)
            .collect();
        let measured = objective.measure(
            &self.right_hand_side(unit, None, objective.is_wide)?,
            &wide::widened(&x),
            SAMPLES,
        )?;
        let gradient = factor.step(&measured.gradient.rounded()).1.energy
            + factor.hidden_step(&measured.gradient.errors).energy;
        let error = factor.bound(
            Default::default(),
            gradient + self.data.noise.rounding.per_misfit * measured.misfit.sqrt(),
        );
        let absolute =
            unit * (error.energy + self.storage_rounding(&factor, &x, &measured, unit)?);
        Ok(Some(Accuracy::Bound {
            absolute,
            relative: error.plain / length(&x),
        }))
    }

    fn is_small(&self) -> bool {
        self.operators.work <= self.allowance.sizes * DOUBLE_DOUBLE_UP_TO
    }

    /// A precision's rounding would hide its small eigenvalues, which a root's does not.
    fn starts_wide(&self) -> bool {
        self.is_small() || matches!(self.operators.penalty(), Penalty::Precision(_))
    }

    fn objective(&self, is_wide: bool) -> Objective<'_, V> {
        let hessian = Hessian::of(self.request.posed(self.operators));
        let inexact = self.data.model.inexact.max(self.data.noise.inexact);
        Objective {
            hessian,
            forward: &self.data.forward,
            gain: self.data.noise.gain,
            is_wide,
            inexact,
            factor_rounding: self.covariance.as_ref().map(|factor| factor.rounding),
        }
    }

    fn cholesky(&self) -> Result<Option<Arc<Certified>>> {
        if self.request.choices.method == Some(Method::Svd)
            || self.request.choices.method == Some(Method::Lu)
        {
            return Ok(None);
        }
        self.kept.cholesky.get(self.allowance, || {
            build::cholesky(&self.objective(self.starts_wide()), self.allowance)
        })
    }

    fn stacked(&self) -> Result<Option<Arc<Stacked>>> {
        // It gives no bound to hold against such a tolerance.
        if matches!(self.request.tolerance(), Some(Tolerance::PosteriorStd(_))) {
            return Ok(None);
        }
        self.kept.stacked.get(self.allowance, || {
            build::stacked(&self.objective(false).hessian, self.allowance)
        })
    }

    fn shifted(&self) -> Result<Option<Arc<Shifted>>> {
        let is_named = self
            .request
            .choices
            .method
            .is_some_and(Method::is_factorisation);
        let is_in_std = matches!(self.request.tolerance(), Some(Tolerance::PosteriorStd(_)));
        if is_named || is_in_std || self.request.rhs.is_some() {
            return Ok(None);
        }
        self.kept.shifted.get(self.allowance, || {
            Shifted::new(&self.objective(false).hessian, self.allowance)
        })
    }

    /// y′ and the right-hand side of the normal equations, over `unit`. In double-double, y − Gm is formed anew, and so is not rounded.
    fn right_hand_side(
        &self,
        unit: f64,
        rhs: Option<&[f64]>,
        is_wide: bool,
    ) -> Result<RightHandSide> {
        let data = self.data;
        let shape = data.model.forward.shape();
        let mut rounding = data.rounding.map_or(Vec::new(), convert);
        let mut innovation = wide::widened(&convert(&data.innovation.to_host()?));
        if let Some(entries) = data
            .model
            .forward
            .entries()
            .filter(|_| is_wide && !rounding.is_empty())
        {
            let mean = wide::widened(&convert(&data.model.prior.layout.plain_mean(shape.cols)));
            innovation = wide::widened(&convert(data.y));
            wide::add(
                &mut innovation,
                -1.0,
                &wide::product(entries, shape, &mean, false),
            );
            data.missing
                .iter()
                .for_each(|&row| innovation[row] = Wide::from(0.0));
            rounding
                .iter_mut()
                .for_each(|rounding| *rounding *= f64::EPSILON);
        }
        let over_unit = |values: &[f64]| values.iter().map(|value| value / unit).collect();
        Ok(RightHandSide {
            innovation: wide::each_times(&innovation, |_| 1.0 / unit),
            rounding: over_unit(&rounding),
            rhs: rhs.map(over_unit),
        })
    }

    /// The user's start, if it is better than the prior mean. Any start is safe where H is definite.
    fn start(&self, unit: f64) -> Result<Option<Vec<Wide>>> {
        let start = if self.covariance.is_some() {
            None
        } else {
            self.request
                .start(self.form, self.request.posed(self.operators))?
        };
        let Some(start) = start else { return Ok(None) };
        let start = wide::each_times(&wide::widened(&convert(&start.to_host()?)), |_| 1.0 / unit);
        let at_start =
            self.objective(false)
                .measure(&self.right_hand_side(unit, None, false)?, &start, 0);
        let at_mean =
            (self.data.noise.gain / unit * self.data.noise.norm_of(&self.data.innovation)?).powi(2);
        match at_start {
            Ok(measured) => Ok((measured.misfit + measured.penalty <= at_mean).then_some(start)),
            Err(error) if error.kind() == crate::ErrorKind::NotFinite => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The best that the factorisations find. `data` is for double-double arithmetic, or not.
    fn fit(
        &self,
        data: &dyn Fn(bool) -> Result<RightHandSide>,
        start: Option<&[Wide]>,
        unit: f64,
        limits: &Limits<'_>,
    ) -> Result<Option<Fit>> {
        let by_cholesky = self
            .cholesky()?
            .map(|factor| self.by_newton(&factor, data, start, unit, limits))
            .transpose()?;
        let summary = by_cholesky.as_ref().map(|found| found.refined.summary);
        if summary.is_some_and(|summary| !summary.stop.is_short_by_rounding()) {
            return Ok(by_cholesky);
        }
        let by_elimination = self
            .stacked()?
            .map(|stacked| self.by_elimination(&stacked, &data(true)?))
            .transpose()?;
        Ok(match (by_elimination.flatten(), summary) {
            (Some(found), None) => Some(found),
            (Some(mut found), Some(before)) if found.refined.summary.improves_on(&before) => {
                found.refined.summary.iterations = before.iterations;
                Some(found)
            }
            (None, None) => self.by_shifted_factor(data, unit)?,
            _ => by_cholesky,
        })
    }

    fn by_newton(
        &self,
        factor: &Certified,
        data: &dyn Fn(bool) -> Result<RightHandSide>,
        start: Option<&[Wide]>,
        unit: f64,
        limits: &Limits<'_>,
    ) -> Result<Fit> {
        let refine = |x: Vec<Wide>, is_wide: bool, done: usize| {
            let newton = Newton {
                objective: &self.objective(is_wide),
                factor,
                data: &data(is_wide)?,
                unit,
                weighting_rounding: self.data.noise.rounding.per_misfit,
                storage_rounding: &|x, measured| self.storage_rounding(factor, x, measured, unit),
                limits: &limits.after(done),
            };
            newton.refine(x)
        };
        let zeros = || vec![Wide::from(0.0); self.operators.space.total()];
        let mut refined = refine(
            start.map_or_else(zeros, <[Wide]>::to_vec),
            self.starts_wide(),
            0,
        )?;
        if refined.summary.stop.is_short_by_rounding() && !self.starts_wide() {
            let done = refined.summary.iterations;
            refined = refine(refined.x, true, done)?;
            refined.summary.iterations += done;
        }
        Ok(Fit {
            refined,
            method: Method::Cholesky,
            rank: None,
        })
    }

    /// The energy of the error that comes with rounding x and u to the problem's precision.
    fn storage_rounding(
        &self,
        factor: &Certified,
        x: &[f64],
        measured: &Measured,
        unit: f64,
    ) -> Result<f64> {
        let mean = self
            .data
            .model
            .prior
            .layout
            .plain_mean(measured.increment.len());
        let mean = |cell: usize| mean[cell].as_f64().abs() / unit;
        let signs: Vec<f64> = Probes::new().host(measured.increment.len());
        let u: Vec<f64> = measured
            .increment
            .iter()
            .enumerate()
            .map(|(cell, own)| own.abs() + mean(cell))
            .collect();
        let mut observed = 0.0f64;
        for probe in [signs.iter().zip(&u).map(|(sign, u)| sign * u).collect(), u] {
            observed = observed.max(self.objective(false).observed_length(&probe)?);
        }
        // Where each unknown is one cell, the mean has a size in x too.
        let std = |j: usize| match (self.operators.stds, &self.operators.factor) {
            (Some(stds), _) => stds.at(j).as_f64(),
            (None, None) => self.operators.scalar,
            (None, Some(_)) => 0.0,
        };
        let whole =
            |(j, x): (usize, &f64)| x.abs() + if std(j) > 0.0 { mean(j) / std(j) } else { 0.0 };
        let x: Vec<f64> = x.iter().enumerate().map(whole).collect();
        Ok(epsilon::<V>() * (4.0 * observed + factor.gross_energy(&x)))
    }

    fn by_elimination(&self, stacked: &Stacked, data: &RightHandSide) -> Result<Option<Fit>> {
        let objective = self.objective(true);
        let in_weighting =
            self.data.noise.rounding.per_misfit + self.data.noise.inexact + 4.0 * epsilon::<V>();
        let Some((fitted, rank)) = stacked.fit(&objective.hessian, data, in_weighting)? else {
            return Ok(None);
        };
        let method = if fitted.is_truncated {
            Method::Svd
        } else {
            Method::Lu
        };
        let refined = self.judged(fitted, &objective, data)?;
        Ok(Some(Fit {
            refined,
            method,
            rank,
        }))
    }

    fn by_shifted_factor(
        &self,
        data: &dyn Fn(bool) -> Result<RightHandSide>,
        unit: f64,
    ) -> Result<Option<Fit>> {
        let Some(shifted) = self.shifted()? else {
            return Ok(None);
        };
        let objective = self.objective(false);
        let data = data(false)?;
        let fitted = shifted.fit(&objective, &data, self.data.whitened_rounding()? / unit)?;
        Ok(Some(Fit {
            refined: self.judged(fitted, &objective, &data)?,
            method: Method::Cholesky,
            rank: None,
        }))
    }

    /// The verdict on a fit that has only an estimate.
    fn judged(
        &self,
        fitted: Fitted,
        objective: &Objective<'_, V>,
        data: &RightHandSide,
    ) -> Result<Refined> {
        let measured = objective.measure(data, &fitted.x, 0)?;
        let accuracy = Accuracy::Estimate {
            relative: fitted.error + objective.inexact + epsilon::<V>(),
        };
        let stop = match Stop::at_floor(accuracy, self.request.tolerance(), epsilon::<V>()) {
            Stop::PrecisionLimit if fitted.is_negligible => Stop::ZeroAnswer,
            stop => stop,
        };
        Ok(Refined {
            x: fitted.x,
            measured,
            summary: Summary {
                stop,
                iterations: 0,
                accuracy,
            },
        })
    }

    /// Widens the accuracy by what the factor's own rounding does not cover of C − AAᵀ.
    fn count_covariance_error(&self, factor: &CovarianceFactor, refined: &mut Refined) -> Result {
        let covariance = covariance_of(self.data.model)?;
        let neglected = factor.neglected(
            &covariance.operator,
            &self.objective(true),
            &refined.measured,
        )? + covariance.inexact;
        let summary = &mut refined.summary;
        if neglected > 0.0 {
            summary.accuracy = Accuracy::Estimate {
                relative: summary.accuracy.relative() + neglected,
            };
            if matches!(summary.stop, Stop::Converged | Stop::RoundingFloor) {
                summary.stop =
                    Stop::at_floor(summary.accuracy, self.request.tolerance(), epsilon::<V>());
            }
        }
        Ok(())
    }

    fn answer(&self, found: Fit, unit: f64, warm: bool) -> Result<Found<V>> {
        let Fit {
            refined:
                Refined {
                    x,
                    measured,
                    summary,
                },
            method,
            rank,
        } = found;
        let vector = |values: &[f64]| {
            self.data.model.like.upload(
                values
                    .iter()
                    .map(|value| V::Scalar::of(unit * value))
                    .collect(),
            )
        };
        let has_own_factor = self.data.model.prior.spread.role() == Some(Role::Factor)
            && self.form.rules().is_above_identity;
        let answer = Answer {
            increment: vector(&measured.increment)?,
            w: has_own_factor
                .then(|| vector(&wide::rounded(&x)))
                .transpose()?,
            b: vector(&wide::rounded(&measured.adjoint))?,
            iterated_b: None,
            z: None,
            residual: vector(&measured.residual)?,
            misfit: (unit * measured.misfit.sqrt()).powi(2),
            penalty: (unit * measured.penalty.sqrt()).powi(2),
            summary,
            warm,
        };
        Ok(Found {
            answer,
            ran: Ran {
                form: self.form,
                method,
                preconditioning: Preconditioning::None,
                rank,
            },
        })
    }
}
