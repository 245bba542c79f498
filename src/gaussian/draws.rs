//! Random draws from the noise and the prior, in whatever form they were given.

use faer::Mat;

use super::noise_kind::Kind;
use super::unfactored::Unfactored;
use super::{Borrowed, BoxedOperator, Noise, Prior, Role, Spread, Variates};
use crate::direct::{Lower, Root};
use crate::operator::matrices::{block_product, from_columns, upload_columns};
use crate::operator::{LinearOperator, LowRank, Transpose, to_matrix};
use crate::vector::{PerEntry, Real, Vector};
use crate::{Error, ErrorKind, Result};

/// What may be spent on a covariance or a precision that has no factor.
#[derive(Clone, Copy)]
pub(crate) struct DrawLimits {
    /// Whether it is so small that it is formed and factored without a trial of its products.
    pub factor_at_once: bool,
    /// Whether that may be done if its products are slow to give a root.
    pub may_factor: bool,
    /// The bytes for a partial factor.
    pub room: f64,
}

/// The least variance that matters, given a unit for each entry.
type Finest<'a, T> = &'a dyn Fn(&[T]) -> Result<f64>;

enum Term<'a, T: Real> {
    Std(&'a PerEntry<T>),
    Factor(BoxedOperator<'a, [T]>),
    Dense(Mat<f64>),
    Unfactored(Unfactored<'a, T>),
}

/// Draws with zero mean and one covariance, as a sum of independent terms.
pub(crate) struct Drawer<'a, T: Real> {
    len: usize,
    terms: Vec<Term<'a, T>>,
    scale: f64,
}

impl<'a, T: Real> Drawer<'a, T> {
    pub fn of_noise(
        noise: &'a Noise<Borrowed<'_, [T]>, T>,
        len: usize,
        limits: DrawLimits,
    ) -> Result<Self> {
        // The data are weighted by Σ⁻¹, so every direction of the noise matters.
        let root = |operator: &dyn Fn() -> BoxedOperator<'a, [T]>, inverse| {
            Term::root(operator, inverse, limits, &|_| Ok(0.0))
        };
        let terms = match (&noise.kind, noise.operator.as_deref().copied()) {
            (Kind::Independent(deviations), _) => vec![Term::Std(&deviations.std)],
            (Kind::LowRank(deviations, _), Some(factor)) => {
                vec![Term::Std(&deviations.std), Term::Factor(Box::new(factor))]
            }
            (Kind::Whitener, Some(whitener)) => vec![root(
                &|| Box::new(LowRank::new(Transpose::new(whitener))),
                true,
            )?],
            (kind, Some(operator)) => vec![root(
                &|| Box::new(operator),
                matches!(kind, Kind::Precision),
            )?],
            (_, None) => Vec::new(),
        };
        Ok(Self {
            len,
            terms,
            scale: noise.scale,
        })
    }

    /// A flat block gets arbitrary values, and a regulariser none.
    pub fn of_prior(
        prior: &'a Prior<Borrowed<'_, [T]>, T>,
        len: usize,
        limits: DrawLimits,
        finest: Finest<'_, T>,
    ) -> Result<Self> {
        let term = match &prior.spread {
            Spread::Flat | Spread::Operator(Role::Regulariser, _) => None,
            Spread::Std(std) => Some(Term::Std(std)),
            Spread::Operator(Role::Factor, factor) => Some(Term::Factor(Box::new(**factor))),
            Spread::Operator(role, operator) => Some(Term::root(
                &|| Box::new(**operator),
                *role == Role::Precision,
                limits,
                finest,
            )?),
        };
        Ok(Self {
            len,
            terms: term.into_iter().collect(),
            scale: 1.0,
        })
    }

    pub fn draw(&self, count: usize, variates: &mut Variates) -> Result<Vec<Vec<T>>> {
        let mut sum: Option<Vec<Vec<T>>> = None;
        for term in &self.terms {
            let mut draws = term.draw(count, self.len, variates)?;
            draws
                .iter_mut()
                .filter(|_| self.scale != 1.0)
                .for_each(|draw| draw.scale(self.scale));
            sum.iter()
                .flatten()
                .zip(&mut draws)
                .for_each(|(earlier, draw)| draw.axpby(1.0, earlier, 1.0));
            sum = Some(draws);
        }
        Ok(sum.unwrap_or_else(|| vec![vec![T::zero(); self.len]; count]))
    }
}

impl<'a, T: Real> Term<'a, T> {
    /// For the covariance `operator`, or for its `inverse`.
    fn root(
        operator: &dyn Fn() -> BoxedOperator<'a, [T]>,
        inverse: bool,
        limits: DrawLimits,
        finest: Finest<'_, T>,
    ) -> Result<Self> {
        if !limits.factor_at_once {
            let mut unfactored = Unfactored::new(operator(), inverse, finest)?;
            let is_quick = if inverse {
                !limits.may_factor || unfactored.settles_within(operator().shape().rows / 4)?
            } else {
                unfactored.split_off_factor(limits.room)?
            };
            if is_quick || !limits.may_factor {
                return Ok(Self::Unfactored(unfactored));
            }
        }
        let matrix = to_matrix::<[T]>(&operator(), &[])?;
        if !inverse {
            return Ok(Self::Dense(Root::new(&matrix)?.into_matrix()));
        }
        let singular = || {
            Error::new(
                ErrorKind::NotPositive,
                "the precision of the noise or the prior is singular to rounding, but must be definite. \
                 Declare observations of no weight missing",
            )
        };
        Ok(Self::Dense(
            Lower::of(matrix).ok_or_else(singular)?.inverse_transpose(),
        ))
    }

    fn draw(&self, count: usize, len: usize, variates: &mut Variates) -> Result<Vec<Vec<T>>> {
        match self {
            Self::Std(std) => {
                let mut draws = variates.vectors::<T>(count, len)?;
                for draw in &mut draws {
                    draw.iter_mut()
                        .enumerate()
                        .for_each(|(index, z)| *z = *z * std.at(index));
                }
                Ok(draws)
            }
            Self::Factor(factor) => {
                block_product::<[T]>(factor, &variates.vectors(count, factor.shape().cols)?)
            }
            Self::Dense(factor) => {
                let weights = from_columns::<[f64]>(
                    factor.ncols(),
                    variates.vectors(count, factor.ncols())?,
                )?;
                upload_columns::<[T]>((factor * weights).as_ref(), &[])
            }
            Self::Unfactored(unfactored) => unfactored.draw(count, variates),
        }
    }
}
