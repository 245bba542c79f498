//! The diagonals of the posterior covariance, the resolution and the influence matrix, from dense
//! factors. Where there are none, `sampled` completes a low-rank part.

use super::Figures;
use super::gain::{Factors, small_weights};
use super::model::Model;
use super::observation_side::Side;
use super::sampled::{self, Sampling};
use super::signal::prior_variances;
use super::weight_side::{Purpose, root_of_variance};
use crate::Result;
use crate::costs::posterior::MOST_PROBING;
use crate::vector::Real;

pub(super) fn std<T: Real>(model: &Model<'_, T>, sampling: Sampling) -> Result<Figures<T>> {
    let factors = match Factors::exact(model, Purpose::Spread)? {
        Some(Factors::Weights(factors)) => return Ok(Figures::exact(&factors.std()?)),
        Some(Factors::Observations(factors)) => factors,
        None => return sampled::std(model, prior_variances(model)?, sampling),
    };
    let prior = factors.signal.variances(MOST_PROBING)?;
    if let Some(variances) = prior
        .as_ref()
        .map(|prior| factors.variances(prior))
        .transpose()?
        .flatten()
    {
        return Ok(Figures::exact(
            &variances
                .into_iter()
                .map(root_of_variance)
                .collect::<Vec<_>>(),
        ));
    }
    drop(factors);
    match small_weights(model)?
        .map(|weights| weights.factored(Purpose::Spread))
        .transpose()?
        .flatten()
    {
        Some(factors) => Ok(Figures::exact(&factors.std()?)),
        None => sampled::std(model, prior, sampling),
    }
}

pub(super) fn influence<T: Real>(
    model: &Model<'_, T>,
    side: Side,
    sampling: Sampling,
) -> Result<Figures<T>> {
    let mut figures = match Factors::exact(model, Purpose::Gain)? {
        Some(Factors::Weights(factors)) if side == Side::State => {
            Figures::exact(&factors.resolution()?)
        }
        Some(Factors::Weights(factors)) => Figures::exact(&factors.leverage()?),
        Some(Factors::Observations(factors)) => Figures::exact(&factors.influence(side)?),
        None => sampled::influence(model, side, sampling)?,
    };
    if side == Side::Observations {
        for values in [&mut figures.values, &mut figures.standard_errors] {
            let mut of_kept = std::mem::take(values).into_iter();
            let entry =
                |&missing: &bool| if missing { None } else { of_kept.next() }.unwrap_or(T::zero());
            values.extend(model.missing.iter().map(entry));
        }
    }
    Ok(figures)
}
