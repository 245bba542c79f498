//! Chooses the side from which the posterior is factored.

use super::conjugate::exact_to;
use super::model::{Model, undetermined};
use super::observation_side::FromObservations;
use super::signal::Signal;
use super::weight_side::{FromWeights, Purpose, Weights, weight_count};
use crate::Result;
use crate::error::fail;
use crate::gaussian::Role;
use crate::vector::Real;

pub(super) enum Factors<'m, 'a, T: Real> {
    Weights(Box<FromWeights<'m, 'a, T>>),
    Observations(Box<FromObservations<'m, 'a, T>>),
}

impl<'m, 'a, T: Real> Factors<'m, 'a, T> {
    /// Exact factors, if either side is small enough. A side that is singular to rounding leaves the other to try.
    pub fn exact(model: &'m Model<'a, T>, purpose: Purpose) -> Result<Option<Self>> {
        let weights_first = match model.problem.prior.spread.role() {
            Some(Role::Covariance) => model.limits.prefer_root(model.shape().cols),
            // With fewer observations than weights, their side is cheaper, and has no null space to round the gain.
            Some(Role::Factor) if purpose == Purpose::Gain => {
                weight_count(model) <= Some(model.kept().len())
            }
            _ => true,
        };
        let mut is_singular = false;
        for by_weights in [weights_first, !weights_first] {
            let factors = if by_weights {
                let Some(weights) = small_weights(model)? else {
                    continue;
                };
                weights.factored(purpose)?.map(Box::new).map(Self::Weights)
            } else {
                let Some(signal) = small_signal(model)? else {
                    continue;
                };
                from_observations(signal)?
                    .map(Box::new)
                    .map(Self::Observations)
            };
            if factors.is_some() {
                return Ok(factors);
            }
            is_singular = true;
        }
        if is_singular {
            return singular(model);
        }
        model
            .ensure_whole("a spread with so many weights")
            .map(|()| None)
    }
}

/// The weights, if they are few enough to factor H. Collective.
pub(super) fn small_weights<'m, 'a, T: Real>(
    model: &'m Model<'a, T>,
) -> Result<Option<Weights<'m, 'a, T>>> {
    let is_small = weight_count(model).is_some_and(|order| model.limits.allow_exact(order));
    model
        .problem
        .spaces
        .everywhere(is_small)?
        .then(|| Weights::new(model))
        .transpose()
}

/// The signal, if the prior has a covariance and the observations are few enough to factor theirs.
pub(super) fn small_signal<'m, 'a, T: Real>(
    model: &'m Model<'a, T>,
) -> Result<Option<Signal<'m, 'a, T>>> {
    let is_small =
        model.problem.spaces.group.is_none() && model.limits.allow_exact(model.kept().len());
    if is_small {
        Signal::new(model)
    } else {
        Ok(None)
    }
}

/// From all the observations. `None` if their covariance is singular to rounding.
pub(super) fn from_observations<'m, 'a, T: Real>(
    signal: Signal<'m, 'a, T>,
) -> Result<Option<FromObservations<'m, 'a, T>>> {
    let whitener = signal.observed.whitener()?;
    FromObservations::new(signal, whitener)
}

/// From the combinations of observations that matter most, if the prior is proper and its covariance is cheap.
pub(super) fn low_rank<'m, 'a, T: Real>(
    model: &'m Model<'a, T>,
    seed: u64,
) -> Result<Option<FromObservations<'m, 'a, T>>> {
    if model.is_improper() || model.problem.prior.spread.role() == Some(Role::Precision) {
        return Ok(None);
    }
    Signal::new(model)?.map_or(Ok(None), |signal| {
        FromObservations::of_low_rank(signal, seed)
    })
}

/// The error for a posterior that is singular to rounding.
pub(super) fn singular<T: Real, R>(model: &Model<'_, T>) -> Result<R> {
    if model.is_improper() {
        return undetermined();
    }
    let remedy = if exact_to::<T>() > exact_to::<f64>() {
        "Use f64"
    } else {
        "Give a smaller prior std, or a flat prior"
    };
    fail!(
        NotPositive,
        "the posterior is singular to rounding: the noise is too small beside the prior. {remedy}"
    )
}
