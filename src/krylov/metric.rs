//! The geometry of the unknown.
//!
//! With a metric K, such as a prior covariance, each vector comes as a pair x = K·x̂, and its
//! squared length is ⟨x, x̂⟩. Neither K⁻¹ nor a root of K is needed, and K may be singular.

use crate::Result;
use crate::copy::copy_borrowing;
use crate::error::ensure;
use crate::krylov::batch::Operand;
use crate::vector::{Space, Vector, dot, epsilon, norm, weighted_dot};

pub(crate) struct Metric<'a, V: Vector + ?Sized> {
    pub operand: Operand<'a, V>,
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
        Ok(Self {
            dual: like.zeros_like(len)?,
            primal: paired.then(|| like.zeros_like(len)).transpose()?,
        })
    }

    pub fn primal(&self) -> &V {
        self.primal.as_ref().unwrap_or(&self.dual)
    }

    /// x̂, and x if it is another vector.
    pub fn each_mut(&mut self) -> impl Iterator<Item = &mut V> {
        std::iter::once(&mut *self.dual).chain(self.primal.as_deref_mut())
    }

    pub(super) fn is_paired(&self) -> bool {
        self.primal.is_some()
    }

    /// Makes room for a primal of its own, or gives that up.
    pub(super) fn set_paired(&mut self, paired: bool) -> Result {
        if paired != self.is_paired() {
            self.primal = paired
                .then(|| self.dual.zeros_like(self.dual.len()))
                .transpose()?;
        }
        Ok(())
    }

    /// A single vector takes the primal of a pair, which is how a preconditioner acts on it.
    pub(super) fn axpby(&mut self, a: f64, x: &Self, b: f64) {
        let source = if self.is_paired() {
            &x.dual
        } else {
            x.primal()
        };
        self.dual.axpby(a, source, b);
        if let Some(primal) = &mut self.primal {
            primal.axpby(a, x.primal(), b);
        }
    }

    /// `axpby`, and then this process's part of ⟨x, x̂⟩.
    pub(super) fn axpby_square(&mut self, a: f64, x: &Self, b: f64) -> Result<f64> {
        if !self.is_paired() {
            return self.dual.axpby_square(a, x.primal(), b);
        }
        self.axpby(a, x, b);
        dot(self.primal(), &self.dual)
    }

    pub(super) fn scale(&mut self, a: f64) {
        self.dual.scale(a);
        self.primal.iter_mut().for_each(|primal| primal.scale(a));
    }

    /// Sets x ← K·x̂.
    pub(super) async fn apply_metric(&mut self, metric: Option<&Metric<'_, V>>) -> Result {
        match (metric, &mut self.primal) {
            (Some(metric), Some(primal)) => metric.operand.apply(&self.dual, primal).await,
            _ => Ok(()),
        }
    }

    /// This process's parts of ⟨x, x̂⟩ and of the sum that its rounding error is proportional to.
    pub(super) fn squares(&self, metric: Option<&Metric<'_, V>>) -> Result<[f64; 2]> {
        let magnitudes = metric.and_then(|metric| metric.magnitudes);
        let gross = magnitudes.map_or(Ok(0.0), |_| {
            weighted_dot(&*self.dual, &self.dual, magnitudes)
        })?;
        Ok([dot(self.primal(), &self.dual)?, gross])
    }
}

/// A length in a metric that may be singular.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Length {
    pub value: f64,
    /// √τ: the length that rounding alone can give or hide.
    pub noise: f64,
    /// The length without the preconditioner, which is `value` if there is none.
    pub plain: f64,
}

impl Length {
    /// From the global sums of [`Pair::squares`]. A square far below zero proves K invalid.
    pub fn new<V: Vector + ?Sized>(
        [square, gross]: [f64; 2],
        pair: &Pair<V>,
        metric: Option<&Metric<'_, V>>,
        space: &Space<'_>,
    ) -> Result<Self> {
        ensure_no_overflow(square)?;
        if let Some(metric) = metric
            && square < -4.0 * metric.stored_epsilon * gross
        {
            ensure_only_rounding(square, &*pair.dual, pair.primal(), space, metric.name)?;
        }
        let tau = 4.0 * epsilon::<V>() * gross;
        let value = square.max(0.0).sqrt();
        Ok(Self {
            value,
            noise: tau.max(-square).max(0.0).sqrt(),
            plain: value,
        })
    }

    pub fn times(self, factor: f64) -> Self {
        Self {
            value: factor * self.value,
            noise: factor * self.noise,
            plain: factor * self.plain,
        }
    }

    /// About the length that the vector would have if none of it lay in the null space.
    pub fn gross<V: Vector + ?Sized>(self) -> f64 {
        self.plain.max(self.noise / (4.0 * epsilon::<V>()).sqrt())
    }

    /// An upper limit for the exact length without the preconditioner.
    pub fn at_most(self) -> f64 {
        self.plain.hypot(self.noise)
    }
}

/// A sum that is not finite is how a NaN or an overflow in any product shows.
pub(super) fn ensure_no_overflow(sum: f64) -> Result {
    ensure!(
        sum.is_finite(),
        NotFinite,
        "the products are not finite: an operator returned NaN, or they overflow. Check it, and the units of the inputs"
    );
    Ok(())
}

/// Accepts a negative ⟨x, Mx⟩ only if rounding explains it. Collective.
pub(super) fn ensure_only_rounding<V: Vector + ?Sized>(
    square: f64,
    x: &V,
    product: &V,
    space: &Space<'_>,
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

copy_borrowing!(Metric);
