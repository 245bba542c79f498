//! Draws from the posterior, as increments from its mean.
//!
//! Simulate a truth and its data, and solve: the truth less the answer is a draw. That difference cancels
//! where the truth is far larger than the noise, and a solve's tolerance then swamps it. Such stiff
//! problems are drawn from in ways that take no difference.

use std::cell::OnceCell;

use faer::Mat;

use super::determined::{covariance_times, ensure_determined};
use super::gain::{from_observations, small_signal, small_weights};
use super::model::{Model, slices};
use super::observation_side::FromObservations;
use super::weight_side::{FromWeights, Purpose};
use crate::Result;
use crate::gaussian::{Drawer, Role, Spread, Variates};
use crate::krylov::{Accuracy, Tolerance};
use crate::operator::Transpose;
use crate::operator::matrices::{block_product, from_columns, upload_columns};
use crate::vector::{Probes, Real, Vector, norm};

/// The error of a sample, in posterior standard deviations of any linear function of it.
const SAMPLE_ERROR: f64 = 1e-2;
/// The bound that serves where rounding allows no better. Such a bound is about ten times the error,
/// and even an independent error of its full size would add 12% to a std.
const WORST_SAMPLE_ERROR: f64 = 0.5;

pub(super) struct Sampler<'m, 'a, T: Real> {
    model: &'m Model<'a, T>,
    pub noise: Drawer<'m, T>,
    prior: Drawer<'m, T>,
    /// For stiff problems with few observations.
    factors: OnceCell<Option<FromObservations<'m, 'a, T>>>,
}

pub(super) struct Draw<T> {
    /// The truth less the answer.
    pub error: Vec<T>,
    pub truth: Vec<T>,
    pub data: Vec<T>,
}

/// `count` independent draws.
pub(super) fn draws<T: Real>(model: &Model<'_, T>, count: usize, seed: u64) -> Result<Vec<Vec<T>>> {
    let mut variates = Variates::normal(seed);
    let mut draws = Vec::new();
    let batch = |draws: &Vec<Vec<T>>| model.batch().min(count - draws.len());
    let factored = || {
        Ok::<_, crate::Error>(
            small_weights(model)?
                .map(|weights| weights.factored(Purpose::Spread))
                .transpose()?
                .flatten(),
        )
    };
    // Under an improper prior, the factor also shows soonest whether the data determine everything.
    let mut factors = if model.is_improper() {
        factored()?
    } else {
        None
    };
    if factors.is_none() {
        let sampler = Sampler::new(model)?;
        if !model.is_improper()
            && sampler.is_stiff(&sampler.truths(1, &mut Variates::normal(!seed))?)?
        {
            factors = factored()?;
        }
        while factors.is_none() && draws.len() < count {
            draws.extend(
                sampler
                    .draw(batch(&draws), &mut variates)?
                    .into_iter()
                    .map(|draw| draw.error),
            );
        }
    }
    while let Some(factors) = factors.as_ref().filter(|_| draws.len() < count) {
        draws.extend(from_root(factors, batch(&draws), &mut variates)?);
    }
    Ok(draws)
}

fn from_root<T: Real>(
    factors: &FromWeights<'_, '_, T>,
    count: usize,
    variates: &mut Variates,
) -> Result<Vec<Vec<T>>> {
    let order = factors.weights.order;
    let weights = &factors.root * from_columns::<[f64]>(order, variates.vectors(count, order)?)?;
    upload_columns::<[T]>(factors.weights.increments(weights.as_ref())?.as_ref(), &[])
}

impl<'m, 'a, T: Real> Sampler<'m, 'a, T> {
    pub fn new(model: &'m Model<'a, T>) -> Result<Self> {
        ensure_determined(model)?;
        let cells = model.shape().cols;
        let limits = model.limits.for_draws(cells, model.room()?);
        let prior = Drawer::of_prior(&model.problem.prior, cells, limits, &|std| {
            finest_variance(model, std)
        })?;
        Ok(Self {
            model,
            noise: model.noise_drawer()?,
            prior,
            factors: OnceCell::new(),
        })
    }

    fn truths(&self, count: usize, variates: &mut Variates) -> Result<Vec<Vec<T>>> {
        Ok(self
            .prior
            .draw(count, variates)?
            .into_iter()
            .map(|truth| self.model.without(true, truth))
            .collect())
    }

    /// The largest ‖G·truth‖_Σ.
    fn signal_to_noise(&self, signals: &[Vec<T>]) -> Result<f64> {
        let weights = self.model.weights()?;
        signals.iter().try_fold(0.0, |most, signal| {
            Ok(weights.square_of(signal)?.sqrt().max(most))
        })
    }

    /// Whether a solve to the usual tolerance would leave more than a sample's error.
    fn is_stiff(&self, truths: &[Vec<T>]) -> Result<bool> {
        let ratio =
            self.signal_to_noise(&block_product::<[T]>(self.model.problem.forward, truths)?)?;
        Ok(is_stiff::<T>(ratio))
    }

    pub fn draw(&self, count: usize, variates: &mut Variates) -> Result<Vec<Draw<T>>> {
        self.analyse(
            self.truths(count, variates)?,
            self.noise.draw(count, variates)?,
            variates,
        )
    }

    /// The draws for given `truths`, as increments from the mean, and given `noise`.
    pub fn analyse(
        &self,
        truths: Vec<Vec<T>>,
        noise: Vec<Vec<T>>,
        variates: &mut Variates,
    ) -> Result<Vec<Draw<T>>> {
        let model = self.model;
        let problem = &self.model.problem;
        let mut data = block_product::<[T]>(problem.forward, &truths)?;
        let ratio = self.signal_to_noise(&data)?;
        data.iter_mut()
            .zip(&noise)
            .for_each(|(y, noise)| y.axpby(1.0, noise, 1.0));
        let factors = if is_stiff::<T>(ratio) {
            self.factors()?
        } else {
            None
        };
        let errors = if let Some(factors) = factors {
            let truths: Mat<f64> = from_columns::<[T]>(model.shape().cols, truths.clone())?;
            let errors =
                factors.errors(truths, factors.signal.observed.kept_rows(&noise).as_ref())?;
            upload_columns::<[T]>(errors.as_ref(), &[])?
        } else if let Some(mut right_hand_sides) =
            self.prior_right_hand_sides(&truths, is_stiff::<T>(ratio), variates)?
        {
            // The error is the posterior covariance times C⁻¹·truth − GᵀΣ⁻¹·noise.
            right_hand_sides
                .iter_mut()
                .zip(model.adjoint_residuals(&noise)?)
                .for_each(|(rhs, adjoint)| rhs.axpby(-1.0, &adjoint, 1.0));
            covariance_times(model, &slices(&right_hand_sides))?
        } else {
            let serves = |accuracy: Accuracy| {
                accuracy.bound().unwrap_or(accuracy.relative() * ratio) <= WORST_SAMPLE_ERROR
            };
            let mut errors =
                problem.increments(&slices(&data), false, &self.options(ratio), &serves)?;
            errors
                .iter_mut()
                .zip(&truths)
                .for_each(|(error, truth)| error.axpby(1.0, truth, -1.0));
            errors
        };
        Ok(errors
            .into_iter()
            .zip(truths)
            .zip(data)
            .map(|((error, truth), data)| Draw { error, truth, data })
            .collect())
    }

    fn factors(&self) -> Result<Option<&FromObservations<'m, 'a, T>>> {
        if self.factors.get().is_none() {
            let factors = small_signal(self.model)?
                .map(from_observations)
                .transpose()?
                .flatten();
            self.factors.get_or_init(|| factors);
        }
        Ok(self.factors.get().and_then(Option::as_ref))
    }

    /// C⁻¹·truth for each, where the prior gives that and a draw needs it.
    fn prior_right_hand_sides(
        &self,
        truths: &[Vec<T>],
        is_stiff: bool,
        variates: &mut Variates,
    ) -> Result<Option<Vec<Vec<T>>>> {
        Ok(Some(match &self.model.problem.prior.spread {
            // It has no truth. Its rows act as observations of zero, which get noise of their own.
            Spread::Operator(Role::Regulariser, l) => block_product::<[T]>(
                &Transpose::new(**l),
                &variates.vectors(truths.len(), l.shape().rows)?,
            )?,
            Spread::Operator(Role::Precision, precision) if is_stiff => {
                block_product::<[T]>(**precision, truths)?
            }
            Spread::Std(std) if is_stiff => {
                let rhs = |(cell, &truth): (usize, &T)| {
                    if truth.is_zero() {
                        truth
                    } else {
                        truth / std.at(cell) / std.at(cell)
                    }
                };
                truths
                    .iter()
                    .map(|truth| truth.iter().enumerate().map(rhs).collect())
                    .collect()
            }
            _ => return Ok(None),
        }))
    }

    /// The options of a solve whose result is random, and so needs only a small part of a std.
    fn options(&self, signal_to_noise: f64) -> crate::Options<'_, crate::Choices<'_>> {
        let model = self.model;
        let options = self.model.options();
        let is_bounded = matches!(
            model.problem.prior.spread.role(),
            Some(Role::Factor | Role::Covariance)
        ) && !model.is_improper();
        if is_bounded && T::EPSILON == f64::EPSILON {
            options.tolerance_in_posterior_std(SAMPLE_ERROR)
        } else if is_stiff::<T>(signal_to_noise) {
            options.tolerance((SAMPLE_ERROR / signal_to_noise).max(100.0 * T::EPSILON))
        } else {
            options
        }
    }
}

fn is_stiff<T: Real>(signal_to_noise: f64) -> bool {
    Tolerance::relative(None, T::EPSILON) * signal_to_noise > SAMPLE_ERROR
}

/// About the least variance that the data can tell from zero in any direction, with each cell in units of
/// its `std`: 1/‖GᵀΣ⁻¹G‖, by a few power iterations.
fn finest_variance<T: Real>(model: &Model<'_, T>, std: &[T]) -> Result<f64> {
    let mut direction: Vec<T> = Probes::new().host(std.len());
    let mut growth = norm(&direction[..])?;
    let mut field = direction.clone();
    for _ in 0..4 {
        direction.scale(1.0 / growth);
        field.set_product(&direction, std);
        let adjoint_residuals = model.adjoint_residuals(&block_product::<[T]>(
            model.problem.forward,
            &[model.without(true, field.clone())],
        )?)?;
        direction.set_product(&model.without(true, adjoint_residuals.concat()), std);
        growth = norm(&direction[..])?;
        if !growth.is_normal() {
            break;
        }
    }
    Ok(growth.recip())
}
