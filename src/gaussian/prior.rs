//! The ways to give the prior.

use std::sync::Arc;

use super::setup::Setup;
use super::spread::ensure_not_negative;
use super::{Borrowed, BoxedOperator, Layout, Role, Spread};
use crate::Result;
use crate::debug::debug_as;
use crate::error::{ensure, ensure_len};
use crate::operator::{LinearOperator, NoOperator, Scaled};
use crate::vector::{PerEntry, Real, Vector};

/// What is believed of the unknown before the data: a mean m (zero unless set) and a covariance C,
/// which may be singular.
///
/// `A` is the type of its operator, if it has one. A clone is cheap, and shares the set-up and the
/// tests of the original.
///
/// ```
/// use weightspace::{Prior, operator::Dense};
///
/// let white = Prior::std(2.0)?.with_mean(280.0)?;
/// let members = [[280.0, 281.0, 283.0], [279.0, 281.5, 282.0]];
/// let hybrid = Prior::ensemble(&members)?.plus(Prior::std(0.1)?)?;
/// let with_offset = hybrid.followed_by(Prior::flat().with_len(1)?)?;
/// # Ok::<(), weightspace::Error>(())
/// ```
pub struct Prior<A = NoOperator, T = f64> {
    pub(crate) spread: Spread<A, T>,
    pub(crate) layout: Layout<T>,
    pub(super) setup: Arc<Setup<T>>,
}

/// The operator of a prior made by [`Prior::scaled`].
pub type Rescaled<A, T = f64> = Scaled<Arc<A>, [T]>;

impl<T: Real> Prior<NoOperator, T> {
    /// Independent unknowns with one standard deviation, or one each. A zero holds an unknown at
    /// its mean.
    pub fn std(std: impl Into<PerEntry<T>>) -> Result<Self> {
        let std = std.into();
        ensure_not_negative("the prior std", &std)?;
        Ok(Self::new(std.len(), Spread::Std(std)))
    }

    /// Independent unknowns with one variance, or one each.
    pub fn variance(variance: impl Into<PerEntry<T>>) -> Result<Self> {
        let variance = variance.into();
        ensure_not_negative("the prior variance", &variance)?;
        Self::std(variance.map(T::sqrt))
    }

    /// No prior. The answer is the least-squares solution that is nearest to the mean.
    pub fn flat() -> Self {
        Self::new(None, Spread::Flat)
    }
}

impl<A, T: Real> Prior<A, T> {
    pub(super) fn new(len: Option<usize>, spread: Spread<A, T>) -> Self {
        Self {
            spread,
            layout: Layout::new(len),
            setup: Arc::default(),
        }
    }

    pub(super) fn of_operator<V: Vector + ?Sized>(role: Role, operator: A) -> Self
    where
        A: LinearOperator<V>,
    {
        let shape = operator.shape();
        let len = if role == Role::Regulariser {
            shape.cols
        } else {
            shape.rows
        };
        Self::new(Some(len), Spread::Operator(role, Arc::new(operator)))
    }

    /// C = AAᵀ for any operator A, with one row for each unknown and any number of columns.
    pub fn factor<V: Vector<Scalar = T> + ?Sized>(factor: A) -> Result<Self>
    where
        A: LinearOperator<V>,
    {
        Ok(Self::of_operator(Role::Factor, factor))
    }

    /// C itself, singular or not. The solve uses only its products: no factor and no jitter.
    ///
    /// A stored matrix is checked here for symmetry and, up to order 2,048, for negative
    /// eigenvalues. Other operators are probed when the problem is built, and watched in the solve.
    pub fn covariance<V: Vector<Scalar = T> + ?Sized>(covariance: A) -> Result<Self>
    where
        A: LinearOperator<V>,
    {
        Self::of_symmetric(Role::Covariance, covariance)
    }

    /// C⁻¹, which must be positive definite. For a singular one, LᵀL, give the
    /// [`regulariser`](Self::regulariser) L.
    pub fn precision<V: Vector<Scalar = T> + ?Sized>(precision: A) -> Result<Self>
    where
        A: LinearOperator<V>,
    {
        Self::of_symmetric(Role::Precision, precision)
    }

    /// The penalty ‖L(u − m)‖². L may have a null space, as differences do.
    pub fn regulariser<V: Vector<Scalar = T> + ?Sized>(regulariser: A) -> Result<Self>
    where
        A: LinearOperator<V>,
    {
        Ok(Self::of_operator(Role::Regulariser, regulariser))
    }

    fn of_symmetric<V: Vector + ?Sized>(role: Role, operator: A) -> Result<Self>
    where
        A: LinearOperator<V>,
    {
        Ok(Self {
            setup: Arc::new(Setup::of_symmetric(role, &operator)?),
            ..Self::of_operator(role, operator)
        })
    }

    /// The same spread around another mean: one number, or one for each unknown.
    pub fn with_mean(mut self, mean: impl Into<PerEntry<T>>) -> Result<Self> {
        let mean = mean.into();
        if let Some(len) = mean.len() {
            self = self
                .with_len(len)
                .map_err(|error| error.at("the prior mean"))?;
        }
        self.layout.mean = mean;
        let unmasked = if self.layout.masked.is_empty() {
            self.layout.mean.clone()
        } else {
            self.layout.plain_mean(self.layout.len.unwrap_or(0)).into()
        };
        unmasked.ensure_each("the prior mean", |_| true, "")?;
        Ok(self)
    }

    /// Says how many unknowns there are. A block needs this if nothing else gives its size.
    pub fn with_len(mut self, len: usize) -> Result<Self> {
        ensure_len(
            "it",
            len,
            self.layout.len.unwrap_or(len),
            "unknowns of the prior",
        )?;
        self.layout.len = Some(len);
        Ok(self)
    }

    /// The same prior with its standard deviations times `factor`: the covariance is `factor`²·C.
    ///
    /// The hybrid β·C₁ + (1 − β)·C₂ is `first.scaled(β.sqrt())?.plus(second.scaled((1.0 - β).sqrt())?)`.
    pub fn scaled(self, factor: f64) -> Result<Prior<Rescaled<A, T>, T>>
    where
        A: LinearOperator<[T]>,
    {
        ensure!(
            factor.is_finite() && factor > 0.0,
            InvalidInput,
            "the prior's scale is {factor}; it must be positive and finite"
        );
        let spread = match self.spread {
            Spread::Flat => Spread::Flat,
            Spread::Std(std) => {
                let std = std.map(|std| T::of(factor * std.as_f64()));
                ensure_not_negative("the scaled prior std", &std).map(|()| Spread::Std(std))?
            }
            Spread::Operator(role, operator) => {
                let power = match role {
                    Role::Factor => 1,
                    Role::Covariance => 2,
                    Role::Precision => -2,
                    Role::Regulariser => -1,
                };
                Spread::Operator(role, Arc::new(Scaled::new(factor.powi(power), operator)?))
            }
        };
        Ok(Prior {
            spread,
            layout: self.layout,
            setup: Arc::new(self.setup.scaled(factor)),
        })
    }

    /// The mean m.
    pub fn mean(&self) -> &PerEntry<T> {
        &self.layout.mean
    }

    /// The same prior with its operator's type erased, for a choice made at run time.
    pub fn boxed<'a>(self) -> Prior<BoxedOperator<'a, [T]>, T>
    where
        A: LinearOperator<[T]> + 'a,
    {
        let spread = self
            .spread
            .map(|operator| Arc::new(Box::new(operator.clone()) as BoxedOperator<'a, [T]>));
        Prior {
            spread,
            layout: self.layout,
            setup: self.setup,
        }
    }

    pub(crate) fn erased<V: Vector<Scalar = T> + ?Sized>(&self) -> Prior<Borrowed<'_, V>, T>
    where
        A: LinearOperator<V>,
    {
        let spread = self
            .spread
            .map(|operator| Arc::new(&**operator as Borrowed<'_, V>));
        Prior {
            spread,
            layout: self.layout.clone(),
            setup: self.setup.clone(),
        }
    }

    /// The operator that gives the spread: the factor, the covariance, the precision or the regulariser.
    pub fn operator(&self) -> Option<&A> {
        match &self.spread {
            Spread::Operator(_, operator) => Some(operator),
            _ => None,
        }
    }

    pub(crate) fn has_flat_part(&self) -> bool {
        matches!(self.spread, Spread::Flat) || self.layout.flat_blocks().next().is_some()
    }

    /// The number of columns of the factor, or `len`, the number of unknowns, if there is none.
    pub(crate) fn weight_count<V: Vector<Scalar = T> + ?Sized>(&self, len: usize) -> usize
    where
        A: LinearOperator<V>,
    {
        match &self.spread {
            Spread::Operator(Role::Factor, factor) => factor.shape().cols,
            _ => len,
        }
    }

    /// Whether u gives the solver's unknown and the penalty, with no need for w or b.
    pub(crate) fn is_known_from_u(&self) -> bool {
        !matches!(
            self.spread,
            Spread::Operator(Role::Factor | Role::Covariance, _)
        )
    }
}

impl<A, T: Clone> Clone for Prior<A, T> {
    fn clone(&self) -> Self {
        Self {
            spread: self.spread.map(Arc::clone),
            layout: self.layout.clone(),
            setup: self.setup.clone(),
        }
    }
}

debug_as!([A, T] Prior<A, T>, |this| len: this.layout.len);
