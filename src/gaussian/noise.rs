//! The ways to give the noise covariance Σ.

use std::sync::Arc;

use super::noise_kind::{Deviations, Kind, Setup};
use super::{Borrowed, BoxedOperator};
use crate::Result;
use crate::debug::debug_as;
use crate::error::{ensure, fail};
use crate::operator::{LinearOperator, NoOperator};
use crate::vector::{PerEntry, Real, Vector};

/// The ratio of the largest std to the smallest, up to which a solver takes Σ without scaling.
const EVEN_UP_TO: f64 = 64.0;

/// The covariance Σ of the noise in the data, which must be positive definite.
///
/// `W` is the type of its operator, if it has one. A clone is cheap, and shares the factors and
/// the tests of the original.
///
/// ```
/// use weightspace::{Noise, operator::Dense};
///
/// let same = Noise::std(0.3)?;
/// let each = Noise::variance([1.0, 0.25])?;
/// let correlated = Noise::covariance(Dense::from_rows(&[[2.0, 1.0], [1.0, 3.0]])?)?;
/// # Ok::<(), weightspace::Error>(())
/// ```
pub struct Noise<W = NoOperator, T = f64> {
    pub(super) kind: Kind<T>,
    pub(super) operator: Option<Arc<W>>,
    /// A factor on the std of any noise that is not independent.
    pub(crate) scale: f64,
    /// The factor that the std of independent noise has been multiplied by.
    pub(super) folded_scale: f64,
    pub(super) setup: Arc<Setup<T>>,
}

fn ensure_positive<T: Real>(what: &str, values: &PerEntry<T>) -> Result {
    if let Some(index) = values
        .values()
        .iter()
        .position(|&value| value == T::infinity())
    {
        fail!(
            NotFinite,
            "{what} is inf at index {index}; give an observation of no weight any finite one, and declare it missing"
        );
    }
    values.ensure_each(
        what,
        |value| value > T::zero(),
        "it must be positive: for exact data, give a small one",
    )
}

impl<T: Real> Noise<NoOperator, T> {
    /// Independent noise with one standard deviation, or one for each observation.
    pub fn std(std: impl Into<PerEntry<T>>) -> Result<Self> {
        let std = std.into();
        ensure_positive("the noise std", &std)?;
        Ok(Self::new(Kind::Independent(Deviations::new(std)?), None))
    }

    /// Independent noise with one variance, or one for each observation.
    pub fn variance(variance: impl Into<PerEntry<T>>) -> Result<Self> {
        let variance = variance.into();
        ensure_positive("the noise variance", &variance)?;
        Self::std(variance.map(T::sqrt))
    }

    /// This noise plus a correlated part with covariance AAᵀ, for a `factor` A with one row for each
    /// observation. Σ is never formed: the set-up takes two products per column of A.
    pub fn plus_low_rank<V, A>(self, factor: A) -> Result<Noise<A, T>>
    where
        V: Vector<Scalar = T> + ?Sized,
        A: LinearOperator<V>,
    {
        let Kind::Independent(deviations) = self.kind else {
            fail!(Unsupported, "only independent noise takes a low-rank part")
        };
        deviations.std.ensure_len(
            "the noise std",
            factor.shape().rows,
            "rows of the noise factor",
        )?;
        Ok(Noise::new(
            Kind::LowRank(deviations, Arc::default()),
            Some(factor),
        ))
    }
}

impl<W, T: Real> Noise<W, T> {
    fn new(kind: Kind<T>, operator: Option<W>) -> Self {
        Self {
            kind,
            operator: operator.map(Arc::new),
            scale: 1.0,
            folded_scale: 1.0,
            setup: Arc::default(),
        }
    }

    /// Σ itself.
    ///
    /// A stored matrix (dense, sparse, or a [`Stack`](crate::operator::Stack) of them) is checked
    /// and factored here, once, unless its factor would fill in past the default memory budget. Any
    /// other operator is used by its products alone, and results then carry an error estimate in
    /// place of a bound.
    pub fn covariance<V: Vector<Scalar = T> + ?Sized>(covariance: W) -> Result<Self>
    where
        W: LinearOperator<V>,
    {
        Ok(Self::new(
            Kind::of_covariance(&covariance)?,
            Some(covariance),
        ))
    }

    /// Σ⁻¹, as any operator.
    pub fn precision<V: Vector<Scalar = T> + ?Sized>(precision: W) -> Result<Self>
    where
        W: LinearOperator<V>,
    {
        Ok(Self::new(Kind::of_precision(&precision)?, Some(precision)))
    }

    /// An operator W that makes the noise white: WᵀW = Σ⁻¹.
    pub fn whitener<V: Vector<Scalar = T> + ?Sized>(whitener: W) -> Result<Self>
    where
        W: LinearOperator<V>,
    {
        Ok(Self::new(Kind::Whitener, Some(whitener)))
    }

    /// The same noise with its standard deviations times `factor`. It shares this one's set-up.
    pub fn scaled(mut self, factor: f64) -> Result<Self> {
        ensure!(
            factor.is_finite() && factor > 0.0,
            InvalidInput,
            "the noise's scale is {factor}; it must be positive and finite"
        );
        match &mut self.kind {
            Kind::Independent(deviations) => {
                let std = deviations.std.map(|std| T::of(factor * std.as_f64()));
                *deviations = ensure_positive("the scaled noise std", &std)
                    .and_then(|()| Deviations::new(std))?;
                self.folded_scale *= factor;
            }
            _ => self.scale *= factor,
        }
        Ok(self)
    }

    /// The same noise with its operator's type erased, for a choice made at run time.
    pub fn boxed<'a>(self) -> Noise<BoxedOperator<'a, [T]>, T>
    where
        W: LinearOperator<[T]> + 'a,
    {
        let operator = self
            .operator
            .map(|operator| Arc::new(Box::new(operator) as BoxedOperator<'a, [T]>));
        Noise {
            kind: self.kind,
            operator,
            scale: self.scale,
            folded_scale: self.folded_scale,
            setup: self.setup,
        }
    }

    pub(crate) fn erased<V: Vector<Scalar = T> + ?Sized>(&self) -> Noise<Borrowed<'_, V>, T>
    where
        W: LinearOperator<V>,
    {
        let operator = self
            .operator
            .as_deref()
            .map(|operator| Arc::new(operator as Borrowed<'_, V>));
        Noise {
            kind: self.kind.clone(),
            operator,
            scale: self.scale,
            folded_scale: self.folded_scale,
            setup: self.setup.clone(),
        }
    }

    /// The standard deviations, if the observations are independent.
    pub(crate) fn independent_std(&self) -> Option<&PerEntry<T>> {
        match &self.kind {
            Kind::Independent(deviations) => Some(&deviations.std),
            _ => None,
        }
    }

    /// Independent noise with each weight 1/σ² times its factor. A factor of zero is left out.
    pub(crate) fn reweighted(&self, factors: &[T]) -> Result<Self> {
        let Some(std) = self.independent_std() else {
            fail!(Unsupported, "a robust fit's weights need independent noise")
        };
        let widened = |(row, &factor): (usize, &T)| {
            if factor > T::zero() {
                std.at(row) / factor.sqrt()
            } else {
                std.at(row)
            }
        };
        let std: Vec<T> = factors.iter().enumerate().map(widened).collect();
        Ok(Self::new(
            Kind::Independent(Deviations::new(std.into())?),
            None,
        ))
    }

    /// Σ, if products with it are all that is known and a solver can use them as they are.
    ///
    /// Rows in very different units need scaling, which the inner solves of `weights` have.
    pub(crate) fn covariance_alone(&self) -> Option<&W> {
        let is_even = || {
            let sizes = self.findings().input_sizes;
            let largest = sizes.values().iter().copied().fold(0.0, f64::max);
            sizes
                .values()
                .iter()
                .all(|size| size * EVEN_UP_TO >= largest)
        };
        self.operator
            .as_deref()
            .filter(|_| matches!(self.kind, Kind::Covariance) && is_even())
    }

    /// The operator with its name, if a user's code runs in it.
    pub(crate) fn users_operator<V: Vector<Scalar = T> + ?Sized>(
        &self,
    ) -> Option<(Arc<W>, &'static str)>
    where
        W: LinearOperator<V>,
    {
        Some((
            self.operator
                .clone()
                .filter(|operator| operator.structure().involves_user())?,
            self.kind.name(),
        ))
    }
}

impl<W, T: Clone> Clone for Noise<W, T> {
    fn clone(&self) -> Self {
        Self {
            kind: self.kind.clone(),
            operator: self.operator.clone(),
            scale: self.scale,
            folded_scale: self.folded_scale,
            setup: self.setup.clone(),
        }
    }
}

debug_as!([W, T] Noise<W, T>, |_|);
