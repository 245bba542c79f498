//! G, Σ and the prior, as borrowed operators. The work is done on these, and so is compiled once.

use std::sync::Arc;

use super::{Observations, Pairing, Reading, Spaces};
use crate::Result;
use crate::error::fail;
use crate::gaussian::{Borrowed, Noise, NoiseWeights, Prior};
use crate::operator::{bytes_of, work_of};
use crate::vector::{Vector, affordable, default_budget};

/// A failure of any of its operators, a NaN included, is an error that names the operator.
pub(crate) struct LinearModel<'a, V: Vector + ?Sized> {
    pub forward: Borrowed<'a, V>,
    pub noise: Noise<Borrowed<'a, V>, V::Scalar>,
    pub prior: Prior<Borrowed<'a, V>, V::Scalar>,
    pub pairing: Arc<Pairing<V::Scalar>>,
    /// The largest error of any of the three operators' products, beyond rounding.
    pub inexact: f64,
    /// An empty vector, which says where vectors are stored.
    pub like: &'a V,
    pub spaces: Spaces<'a>,
}

impl<V: Vector + ?Sized> LinearModel<'_, V> {
    /// y′, checked.
    pub fn observations(
        &self,
        y: &[V::Scalar],
        reading: Reading<'_>,
    ) -> Result<Observations<V::Scalar>> {
        let mut observations = Observations::new(y, self.forward.shape().rows, reading.missing)?;
        if let Some(row) = self
            .pairing
            .masked_rows
            .iter()
            .find(|row| observations.missing.binary_search(row).is_err())
        {
            fail!(
                InvalidInput,
                "observation {row} depends on a masked cell of the prior; declare it missing, or change `forward`"
            );
        }
        if let Some(predicted) = self
            .pairing
            .predicted
            .as_ref()
            .filter(|_| !reading.is_innovation)
        {
            observations.subtract(predicted);
        }
        Ok(observations)
    }

    /// Σ⁻¹ with these factors on each observation's weight. Its gain multiplies sums over all
    /// processes, so all take the same. Collective.
    pub fn noise_weights(
        &self,
        observation_weights: Option<&[V::Scalar]>,
    ) -> Result<NoiseWeights<'_, V>> {
        let rows = self.forward.shape().rows;
        let space = &self.spaces.observations;
        let weights = self.noise.weights(rows, observation_weights, self.like)?;
        let common = space.max(if rows > 0 || space.total() == 0 {
            weights.gain
        } else {
            0.0
        })?;
        weights.with_gain(common, rows, self.like)
    }

    /// The bytes that may go to saving work: as `set` by the user, or the default. Collective.
    pub fn budget(&self, set: Option<usize>) -> Result<f64> {
        let default = || {
            let stored = bytes_of(self.forward)
                + self
                    .prior
                    .operator()
                    .map_or(0.0, |operator| bytes_of(operator));
            default_budget(stored)
        };
        self.spaces
            .observations
            .min(affordable(set.map_or_else(default, |bytes| bytes as f64)))
    }

    /// The work of one product with the prior's operator.
    pub fn prior_work(&self) -> f64 {
        self.prior
            .operator()
            .map_or(0.0, |operator| work_of(operator))
    }

    /// Whether a user's code runs in any product.
    pub fn involves_user(&self) -> bool {
        self.forward.structure().involves_user()
            || self.noise.users_operator().is_some()
            || self.prior.users_operator().is_some()
    }
}

impl<V: Vector + ?Sized> Clone for LinearModel<'_, V> {
    fn clone(&self) -> Self {
        Self {
            noise: self.noise.clone(),
            prior: self.prior.clone(),
            pairing: self.pairing.clone(),
            spaces: self.spaces.clone(),
            ..*self
        }
    }
}
