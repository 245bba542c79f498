//! A borrowed problem without its operators' types. The work is done on this, and compiled once.

use std::rc::Rc;
use std::sync::Arc;

use super::accelerate::Preconditioners;
use super::kept::{Given, Kept, Latest};
use super::observations::Observations;
use super::pairing::Pairing;
use super::{Choices, product};
use crate::Result;
use crate::error::{ensure, ensure_len, fail};
use crate::gaussian::{Borrowed, Noise, NoiseWeights, Prior};
use crate::operator::{LinearOperator, Shape, Summed, bytes_of, work_of};
use crate::vector::{Communicator, Space, Vector, affordable, default_budget, dot, ensure_finite};

pub(crate) type SharedOperator<'a, V> = Rc<dyn LinearOperator<V> + 'a>;

/// A failure of any of its operators, a NaN included, is an error that names the operator.
pub(crate) struct Erased<'a, V: Vector + ?Sized> {
    pub forward: Borrowed<'a, V>,
    pub noise: Noise<Borrowed<'a, V>, V::Scalar>,
    pub prior: Prior<Borrowed<'a, V>, V::Scalar>,
    pub like: &'a V,
    pub(super) pairing: Arc<Pairing<V::Scalar>>,
    pub inexact: [f64; 3],
    pub(super) setup: Arc<Setup>,
    pub spaces: Spaces<'a>,
    /// The state of the operators when this was made, and the operators themselves if any can change.
    kept: Arc<Kept<V::Scalar>>,
    given: Option<Given<'a, V>>,
}

/// What solves build and later ones reuse. It holds for data without gaps.
#[derive(Default)]
pub(super) struct Setup {
    pub serial: super::ownership::Serial,
    pub factors: super::factored::Factors,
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

impl<'a, V: Vector + ?Sized> Erased<'a, V> {
    /// For the operators as they are now. Their products go through the `checked` forms of G, the
    /// noise's operator and the prior's. Collective.
    pub(super) fn new(
        mut given: Given<'a, V>,
        checked: [Option<Borrowed<'a, V>>; 3],
        latest: &Latest<V::Scalar>,
    ) -> Result<Self> {
        let kept = latest.verified(&mut given)?;
        let [forward, noise, prior] = checked;
        let may_change = kept.may_change() || given.spaces.group.is_some();
        let changeable = may_change.then(|| given.clone());
        Ok(Self {
            forward: forward.unwrap_or(given.forward),
            noise: given.noise.through(noise),
            prior: given.prior.through(prior),
            like: given.like,
            pairing: kept.pairing.clone(),
            inexact: kept.inexact,
            setup: kept.setup.clone(),
            spaces: given.spaces,
            kept,
            given: changeable,
        })
    }

    /// For whatever holds on to this across a user's calls. Collective.
    pub fn ensure_unchanged(&self) -> Result {
        let Some(given) = &self.given else { return Ok(()) };
        ensure!(
            self.kept.holds(given)?,
            InvalidInput,
            "an operator has changed since this posterior was made; solve again, and take the posterior of the new solution"
        );
        Ok(())
    }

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
            default_budget(stored)
        };
        self.spaces.observations.min(affordable(set.map_or_else(default, |bytes| bytes as f64)))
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

impl<V: Vector + ?Sized> Clone for Erased<'_, V> {
    fn clone(&self) -> Self {
        Self {
            noise: self.noise.clone(),
            prior: self.prior.clone(),
            pairing: self.pairing.clone(),
            setup: self.setup.clone(),
            spaces: self.spaces.clone(),
            kept: self.kept.clone(),
            given: self.given.clone(),
            ..*self
        }
    }
}
