//! One data vector for a model: its innovation y′ = y − G·m, and the Σ⁻¹ of the observations that it has.

use std::cell::Cell;

use num_traits::Float;

use super::{LinearModel, Reading};
use crate::Result;
use crate::gaussian::NoiseWeights;
use crate::operator::{Counted, LinearOperator, product};
use crate::vector::{Probes, Vector};

pub(crate) struct Data<'a, V: Vector + ?Sized> {
    pub model: &'a LinearModel<'a, V>,
    /// This process's rows of G. It counts the products of this vector's solve.
    pub forward: Counted<'a, V>,
    /// The data as it was given.
    pub y: &'a [V::Scalar],
    /// y′, zero where missing.
    pub innovation: V::Owned,
    /// About the rounding error of each of its entries, with random signs. `None` if it is the data itself.
    pub rounding: Option<&'a [V::Scalar]>,
    pub missing: Vec<usize>,
    /// The factor on each observation's weight. `None` is all ones.
    pub observation_weights: Option<Vec<V::Scalar>>,
    pub noise: NoiseWeights<'a, V>,
    /// Whether every process has all its observations at full weight, so that H is the problem's own.
    pub is_complete: bool,
}

impl<'a, V: Vector + ?Sized> Data<'a, V> {
    /// `factors` multiply the weights of the observations. Collective.
    pub fn new(
        model: &'a LinearModel<'a, V>,
        y: &'a [V::Scalar],
        reading: Reading<'_>,
        factors: Option<&[V::Scalar]>,
    ) -> Result<Self> {
        let observations = model.observations(y, reading)?;
        let observation_weights = observations.weights(factors);
        let mut noise = model.noise_weights(observation_weights.as_deref())?;
        noise.gain *= reading.strength.unwrap_or(1.0);
        Ok(Self {
            model,
            forward: Counted {
                operator: model.forward,
                products: Cell::new(0),
            },
            y,
            innovation: model.like.upload(observations.values)?,
            rounding: model
                .pairing
                .predicted_rounding
                .as_deref()
                .filter(|_| !reading.is_innovation),
            missing: observations.missing,
            is_complete: model.spaces.everywhere(observation_weights.is_none())?
                && reading.strength.is_none(),
            observation_weights,
            noise,
        })
    }

    /// A limit on the rounding error of y′, in noise standard deviations. Collective.
    pub fn whitened_rounding(&self) -> Result<f64> {
        let Some(rounding) = self.rounding else {
            return Ok(0.0);
        };
        let own = self
            .noise
            .norm_of(&*self.model.like.upload(rounding.to_vec())?)?;
        Ok(2.0 * self.noise.gain * self.model.spaces.observations.length(own)?)
    }

    /// Estimates ‖Σ^(-1/2)·G‖·‖A‖. The probes have the prior's variances and none of its
    /// correlations, so G cannot cancel them. Collective.
    pub fn gross_norm(&self) -> Result<f64> {
        let LinearModel {
            prior,
            spaces,
            like,
            ..
        } = self.model;
        let variances = &prior.rounding(*like)?.magnitudes;
        let mut probes = Probes::from_offset(spaces.state.held().start);
        let mut longest = 0.0f64;
        for _ in 0..3 {
            let mut probe: Vec<V::Scalar> = probes.host(self.forward.shape().cols);
            probe
                .iter_mut()
                .enumerate()
                .for_each(|(cell, entry)| *entry = *entry * variances.at(cell).sqrt());
            let image = product(&self.forward, &*like.upload(probe)?)?;
            longest = longest.max(spaces.observations.length(self.noise.norm_of(&image)?)?);
        }
        let cells = spaces.state.total();
        let rank = spaces
            .observations
            .total()
            .min(cells)
            .min(prior.weight_count(cells))
            .max(1);
        Ok(self.noise.gain * longest / (rank as f64).sqrt())
    }
}
