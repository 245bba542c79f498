//! A borrowed problem without its operators' types. The work is done on this, and compiled once.

use std::rc::Rc;
use std::sync::OnceLock;

use super::accelerate::Preconditioners;
use super::observations::Observations;
use super::pairing::Pairing;
use super::{Choices, product, svd};
use crate::Result;
use crate::error::{ensure_len, fail};
use crate::gaussian::{Borrowed, Noise, NoiseWeights, Prior};
use crate::operator::{LinearOperator, Shape, Summed, bytes_of, work_of};
use crate::vector::{Communicator, Space, Vector, dot, ensure_finite};

/// The default memory budget is this share of the stored matrices, within these limits.
const BUDGET_SHARE: f64 = 0.25;
const BUDGET_LIMITS: (f64, f64) = (64.0 * 1024.0 * 1024.0, 2048.0 * 1024.0 * 1024.0);

pub(crate) type SharedOperator<'a, V> = Rc<dyn LinearOperator<V> + 'a>;

pub(crate) struct Erased<'a, V: Vector + ?Sized> {
    pub forward: Borrowed<'a, V>,
    pub noise: Noise<Borrowed<'a, V>, V::Scalar>,
    pub prior: Prior<Borrowed<'a, V>, V::Scalar>,
    pub like: &'a V,
    pub(super) pairing: &'a Pairing<V::Scalar>,
    pub inexact: [f64; 3],
    pub(super) setup: &'a Setup,
    pub spaces: Spaces<'a>,
}

/// What solves build and later ones reuse. It holds for data without gaps.
#[derive(Default)]
pub(super) struct Setup {
    pub serial: super::ownership::Serial,
    pub svd: OnceLock<svd::Factored>,
    pub preconditioners: Preconditioners,
}

/// How the observations and the unknown are split over processes.
#[derive(Clone)]
pub(crate) struct Spaces<'a> {
    pub observations: Space<'a>,
    pub state: Space<'a>,
    /// The processes, and whether this one leads them.
    pub group: Option<(&'a dyn Communicator, bool)>,
}

impl<'a> Spaces<'a> {
    pub fn local(shape: Shape) -> Self {
        Self { observations: Space::whole(shape.rows), state: Space::whole(shape.cols), group: None }
    }

    /// The space of a vector that every process holds.
    pub fn replicated(&self, len: usize) -> Space<'a> {
        self.group.map_or(Space::whole(len), |(group, leads)| Space::replicated(len, group, leads))
    }

    /// Completes the transpose of this process's rows of an operator, if `wanted`.
    pub fn summed<V: Vector + ?Sized>(&self, local: SharedOperator<'a, V>, wanted: bool) -> SharedOperator<'a, V> {
        match self.group {
            Some((group, _)) if wanted => Rc::new(Summed { local, group }),
            _ => local,
        }
    }

    /// Whether `holds` on every process.
    pub fn everywhere(&self, holds: bool) -> Result<bool> {
        Ok(self.observations.max(f64::from(!holds))? == 0.0)
    }
}

impl<V: Vector + ?Sized> Erased<'_, V> {
    /// y′, checked.
    pub fn observations(&self, y: &[V::Scalar], choices: &Choices<'_>) -> Result<Observations<V::Scalar>> {
        let mut observations = Observations::new(y, self.forward.shape().rows, choices.missing)?;
        if let Some(row) = self.pairing.masked_rows.iter().find(|row| observations.missing.binary_search(row).is_err())
        {
            fail!(
                InvalidInput,
                "observation {row} depends on a masked cell of the prior; declare it missing, or change `forward`"
            );
        }
        if let Some(predicted) = self.pairing.predicted.as_ref().filter(|_| !choices.innovation) {
            observations.subtract(predicted);
        }
        Ok(observations)
    }

    /// Σ⁻¹ with these `shares` of each observation's weight. Its gain multiplies sums over all
    /// processes, so all take the same. Collective.
    pub fn noise_weights(&self, shares: Option<&[V::Scalar]>) -> Result<NoiseWeights<'_, V>> {
        let (rows, space) = (self.forward.shape().rows, &self.spaces.observations);
        let weights = self.noise.weights(rows, shares, self.like)?;
        let common = space.max(if rows > 0 || space.total() == 0 { weights.gain } else { 0.0 })?;
        weights.with_gain(common, rows, self.like)
    }

    /// Refuses a solution of another shape.
    pub fn ensure_own(&self, solution: &super::Solution<V::Scalar>) -> Result {
        ensure_len("the solution", solution.u().len(), self.forward.shape().cols, "columns of `forward`")?;
        ensure_len("the solution's residual", solution.residual().len(), self.forward.shape().rows, "rows of `forward`")
    }

    /// The bytes that may go to saving work: as `set` by the user, or the default. Collective.
    pub fn budget(&self, set: Option<usize>) -> Result<f64> {
        let default = || {
            let stored = bytes_of(self.forward) + self.prior.operator().map_or(0.0, |operator| bytes_of(operator));
            (BUDGET_SHARE * stored).clamp(BUDGET_LIMITS.0, BUDGET_LIMITS.1)
        };
        self.spaces.observations.min(set.map_or_else(default, |bytes| bytes as f64))
    }

    /// The work of one product with the prior's operator.
    pub(super) fn prior_work(&self) -> f64 {
        self.prior.operator().map_or(0.0, |operator| work_of(operator))
    }

    pub(super) fn objective_at(&self, y: &[V::Scalar], u: &[V::Scalar], choices: &Choices<'_>) -> Result<f64> {
        let (shape, like) = (self.forward.shape(), self.like);
        ensure_len("u", u.len(), shape.cols, "columns of `forward`")?;
        let departure = self.prior.layout.departure(u);
        ensure_finite("u", &departure)?;
        let observations = self.observations(y, choices)?;
        let weights = self.noise_weights(observations.shares(None).as_deref())?;
        let mut residual = product(self.forward, &*like.upload(departure)?)?;
        residual.axpby(weights.gain, &*like.upload(observations.values)?, -weights.gain);
        Ok(0.5 * (dot(&*residual, &*weights.weigh(&residual)?)? + self.prior.penalty_at(u, like)?))
    }
}
