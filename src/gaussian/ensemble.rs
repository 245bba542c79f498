//! Priors from ensembles.

use std::sync::Arc;

use super::{Layout, Prior, Role, Spread};
use crate::Result;
use crate::error::{ensure, fail};
use crate::operator::{Ensemble, LinearOperator, Localised};
use crate::vector::{PerEntry, Real, Widen};

impl<M: AsRef<[S]> + Sync, S: Widen<T>, T: Real> Prior<Ensemble<M, S, T>, T> {
    /// The mean and sample covariance of two or more members, which are never copied.
    ///
    /// Give `&members` for a list of vectors, or `values.chunks(cells)` for one array. `f32`
    /// members serve `f64` problems as they are.
    pub fn ensemble(members: impl IntoIterator<Item = M>) -> Result<Self> {
        Self::of_members(members, None, None)
    }

    /// An ensemble around a given mean: C = Σⱼ (memberⱼ − mean)(memberⱼ − mean)ᵀ/(r − 1).
    pub fn ensemble_around(
        members: impl IntoIterator<Item = M>,
        mean: impl Into<Vec<T>>,
    ) -> Result<Self> {
        Self::of_members(members, Some(mean.into()), None)
    }

    /// An ensemble in which some cells, such as land, hold `gap` (NaN or a number) in every member.
    ///
    /// The forward operator still takes all cells, but no observation may depend on a masked one.
    /// The answer holds `gap` there.
    pub fn masked_ensemble(members: impl IntoIterator<Item = M>, gap: S) -> Result<Self> {
        Self::of_members(members, None, Some(gap))
    }

    /// A [masked](Self::masked_ensemble) ensemble [around](Self::ensemble_around) a given mean, whose
    /// masked cells are not read.
    pub fn masked_ensemble_around(
        members: impl IntoIterator<Item = M>,
        mean: impl Into<Vec<T>>,
        gap: S,
    ) -> Result<Self> {
        Self::of_members(members, Some(mean.into()), Some(gap))
    }

    /// The members spread `factor` times as far from the mean. The prior stays an ensemble, which
    /// [`scaled`](Self::scaled) hides.
    pub fn inflated(self, factor: f64) -> Result<Self>
    where
        M: Clone,
    {
        ensure!(
            factor.is_finite() && factor > 0.0,
            InvalidInput,
            "the inflation is {factor}; it must be positive and finite"
        );
        let (ensemble, layout) = self.into_parts()?;
        let layout = Layout {
            inflations: layout
                .inflations
                .iter()
                .map(|inflation| inflation * factor)
                .collect(),
            ..layout
        };
        Ok(Self {
            layout,
            ..Self::of_operator::<[T]>(
                Role::Factor,
                Arc::unwrap_or_clone(ensemble).inflated(factor),
            )
        })
    }

    /// The covariance times a `correlation`, element by element. That removes the chance correlations
    /// of a small ensemble between distant cells, and gives it full rank.
    ///
    /// The correlation takes all cells, masked or not. A product costs one of its products per member.
    pub fn localised<L: LinearOperator<[T]>>(
        self,
        correlation: L,
    ) -> Result<Prior<Localised<M, L, S, T>, T>> {
        let (ensemble, layout) = self.into_parts()?;
        let layout = Layout {
            members: false,
            ..layout
        };
        Ok(Prior {
            layout,
            ..Prior::covariance(Localised::new(ensemble, correlation)?)?
        })
    }

    #[expect(clippy::type_complexity, reason = "two plain parts")]
    fn into_parts(self) -> Result<(Arc<Ensemble<M, S, T>>, Layout<T>)> {
        let Spread::Operator(_, ensemble) = self.spread else {
            fail!(Unsupported, "this prior has no members")
        };
        Ok((ensemble, self.layout))
    }

    fn of_members(
        members: impl IntoIterator<Item = M>,
        centre: Option<Vec<T>>,
        gap: Option<S>,
    ) -> Result<Self> {
        let ensemble = Ensemble::new(members.into_iter().collect(), centre, gap)?;
        let mean = ensemble.centre().clone();
        let mut prior = Self::of_operator::<[T]>(Role::Factor, ensemble);
        if let Some(gap) = gap {
            let cells = (0..mean.len()).filter(|&cell| mean[cell].is_nan());
            prior.layout.masked = Arc::new(cells.map(|cell| (cell, gap.widen())).collect());
        }
        prior.layout.mean = PerEntry::Each(mean);
        prior.layout.members = true;
        prior.layout.inflations = vec![1.0];
        Ok(prior)
    }
}
