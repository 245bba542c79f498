//! The geometry of the unknown.
//!
//! With a metric K, such as a prior covariance, each vector comes as a pair x = K·x̂, and its
//! squared length is ⟨x, x̂⟩. Neither K⁻¹ nor a root of K is needed, and K may be singular.

use crate::Result;
use crate::error::ensure;
use crate::operator::LinearOperator;
use crate::vector::{Communicator, Space, Vector, dot, epsilon, norm, weighted_dot};

pub(crate) struct Metric<'a, V: Vector + ?Sized> {
    pub operator: &'a dyn LinearOperator<V>,
    pub name: &'a str,
    /// For a K that may be singular: sᵢ such that ⟨g, Kg⟩ is rounded by about ε·Σ sᵢ·gᵢ².
    pub magnitudes: Option<&'a V>,
    /// The ε of K's entries, which limits how semidefinite it can be.
    pub stored_epsilon: f64,
}

/// x and x̂, which are one vector where there is no metric.
pub(crate) struct Pair<V: Vector + ?Sized> {
    pub dual: V::Owned,
    primal: Option<V::Owned>,
}

impl<V: Vector + ?Sized> Pair<V> {
    pub(super) fn zeros(like: &V, len: usize, paired: bool) -> Result<Self> {
        Ok(Self { dual: like.zeros_like(len)?, primal: paired.then(|| like.zeros_like(len)).transpose()? })
    }

    pub fn primal(&self) -> &V {
        self.primal.as_ref().unwrap_or(&self.dual)
    }

    pub(super) fn axpby(&mut self, a: f64, x: &Self, b: f64) {
        self.dual.axpby(a, &x.dual, b);
        if let Some(primal) = &mut self.primal {
            primal.axpby(a, x.primal(), b);
        }
    }

    pub(super) fn scale(&mut self, a: f64) {
        self.dual.scale(a);
        self.primal.iter_mut().for_each(|primal| primal.scale(a));
    }

    /// Sets x ← K·x̂.
    pub(super) fn raise(&mut self, metric: Option<&Metric<'_, V>>) -> Result {
        match (metric, &mut self.primal) {
            (Some(metric), Some(primal)) => metric.operator.apply(&self.dual, primal),
            _ => Ok(()),
        }
    }

    /// This process's parts of ⟨x, x̂⟩ and of the sum that its rounding error is proportional to.
    pub(super) fn squares(&self, metric: Option<&Metric<'_, V>>) -> Result<[f64; 2]> {
        let magnitudes = metric.and_then(|metric| metric.magnitudes);
        let gross = magnitudes.map_or(Ok(0.0), |_| weighted_dot(&*self.dual, &self.dual, magnitudes))?;
        Ok([dot(self.primal(), &self.dual)?, gross])
    }
}

/// A length in a metric that may be singular.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Length {
    pub value: f64,
    /// √τ: the length that rounding alone can give or hide.
    pub noise: f64,
}

impl Length {
    /// From the global sums of [`Pair::squares`]. A square far below zero proves K invalid.
    pub fn new<V: Vector + ?Sized, C: Communicator>(
        [square, gross]: [f64; 2],
        pair: &Pair<V>,
        metric: Option<&Metric<'_, V>>,
        space: &Space<C>,
    ) -> Result<Self> {
        ensure_no_overflow(square)?;
        if let Some(metric) = metric
            && square < -4.0 * metric.stored_epsilon * gross
        {
            ensure_only_rounding(square, (&*pair.dual, pair.primal()), space, metric.name)?;
        }
        let tau = 4.0 * epsilon::<V>() * gross;
        Ok(Self { value: square.max(0.0).sqrt(), noise: tau.max(-square).max(0.0).sqrt() })
    }

    /// An upper limit for the exact length.
    pub fn at_most(self) -> f64 {
        self.value.hypot(self.noise)
    }
}

/// A sum that is not finite is how a NaN or an overflow in any product shows.
pub(super) fn ensure_no_overflow(sum: f64) -> Result {
    ensure!(
        sum.is_finite(),
        NotFinite,
        "the operator's products are not finite: it returned NaN, or they overflow. Check it, and the units of the inputs"
    );
    Ok(())
}

/// Accepts a negative ⟨x, Mx⟩ only if rounding explains it. Collective.
pub(super) fn ensure_only_rounding<V: Vector + ?Sized, C: Communicator>(
    square: f64,
    (x, product): (&V, &V),
    space: &Space<C>,
    name: &str,
) -> Result {
    let [size] = space.sum([norm(x)? * norm(product)?])?;
    ensure!(
        square >= -epsilon::<V>().sqrt() * size,
        NotPositive,
        "{name} is not positive semidefinite: the solve met a direction of negative curvature. Check its formula and signs"
    );
    Ok(())
}
