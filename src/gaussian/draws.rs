//! Random draws from the noise and the prior, in whatever form they were given.

use faer::Mat;
use rand::{Rng, SeedableRng};
use rand_distr::{Distribution, StandardNormal};
use rand_xoshiro::Xoshiro256PlusPlus;
use rayon::prelude::*;

use super::noise::Kind;
use super::{Borrowed, BoxedOperator, Noise, Prior, Role, Spread};
use crate::direct::{Lower, Root, inverse_roots, times};
use crate::krylov::roots::root_times;
use crate::operator::matrices::block_product;
use crate::operator::{LinearOperator, LowRank, OnHost, Shape, Transpose, diagonal_of, masked, to_matrix};
use crate::vector::{PerEntry, Real, Vector, convert, filled};
use crate::{Error, ErrorKind, Result};

/// Up to this order a covariance is formed and factored, which is exact.
const FACTORED_UP_TO: usize = 512;

/// Seeded vectors of independent entries with mean 0 and variance 1.
pub(crate) struct Variates {
    generator: Xoshiro256PlusPlus,
    /// ±1, which estimate traces best, and not normal.
    signs: bool,
}

impl Variates {
    pub fn normal(seed: u64) -> Self {
        Self { generator: SeedableRng::seed_from_u64(seed), signs: false }
    }

    pub fn signs(seed: u64) -> Self {
        Self { signs: true, ..Self::normal(seed) }
    }

    /// Each vector has a generator of its own, so the thread count does not matter.
    pub fn vectors<T: Real>(&mut self, count: usize, len: usize) -> Result<Vec<Vec<T>>> {
        let (seeds, signs): (Vec<u64>, _) = ((0..count).map(|_| self.generator.next_u64()).collect(), self.signs);
        let vector = |seed: u64| {
            let mut generator = Xoshiro256PlusPlus::seed_from_u64(seed);
            let mut next = || {
                if signs {
                    1f64.copysign(generator.next_u64() as i64 as f64)
                } else {
                    StandardNormal.sample(&mut generator)
                }
            };
            filled(len, || T::of(next()))
        };
        if count * len < 1 << 16 {
            seeds.into_iter().map(vector).collect()
        } else {
            seeds.into_par_iter().map(vector).collect()
        }
    }
}

enum Term<'a, T: Real> {
    Std(&'a PerEntry<T>),
    Factor(BoxedOperator<'a, [T]>),
    /// The root or inverse root of an operator that is scaled to a unit diagonal, and the std to restore.
    Root {
        operator: BoxedOperator<'a, [T]>,
        inverse: bool,
        std: Vec<T>,
    },
}

/// Draws with zero mean and one covariance, as a sum of independent terms.
pub(crate) struct Drawer<'a, T: Real> {
    len: usize,
    terms: Vec<Term<'a, T>>,
    scale: f64,
}

impl<'a, T: Real> Drawer<'a, T> {
    pub fn of_noise(noise: &'a Noise<Borrowed<'_, [T]>, T>, len: usize) -> Result<Self> {
        let terms = match (&noise.kind, noise.operator.as_deref().copied()) {
            (Kind::Independent(deviations), _) => vec![Term::Std(&deviations.std)],
            (Kind::LowRank(deviations, _), Some(factor)) => {
                vec![Term::Std(&deviations.std), Term::Factor(Box::new(factor))]
            }
            (Kind::Whitener, Some(whitener)) => {
                vec![Term::root(Box::new(LowRank::new(Transpose::new(whitener))), true)?]
            }
            (kind, Some(operator)) => vec![Term::root(Box::new(operator), matches!(kind, Kind::Precision))?],
            (_, None) => Vec::new(),
        };
        Ok(Self { len, terms, scale: noise.scale })
    }

    /// A flat block gets arbitrary values, and a regulariser none.
    pub fn of_prior(prior: &'a Prior<Borrowed<'_, [T]>, T>, len: usize) -> Result<Self> {
        let term = match &prior.spread {
            Spread::Flat | Spread::Operator(Role::Regulariser, _) => None,
            Spread::Std(std) => Some(Term::Std(std)),
            Spread::Operator(Role::Factor, factor) => Some(Term::Factor(Box::new(**factor))),
            Spread::Operator(role, operator) => Some(Term::root(Box::new(**operator), *role == Role::Precision)?),
        };
        Ok(Self { len, terms: term.into_iter().collect(), scale: 1.0 })
    }

    pub fn draw(&self, count: usize, variates: &mut Variates) -> Result<Vec<Vec<T>>> {
        let mut sum: Option<Vec<Vec<T>>> = None;
        for term in &self.terms {
            let mut draws = variates
                .vectors::<T>(count, if let Term::Factor(factor) = term { factor.shape().cols } else { self.len })?;
            match term {
                Term::Factor(factor) => draws = block_product::<[T]>(factor, &draws)?,
                Term::Std(PerEntry::All(std)) => draws.iter_mut().for_each(|draw| draw.scale(std.as_f64())),
                Term::Std(PerEntry::Each(std)) => draws
                    .iter_mut()
                    .flat_map(|draw| draw.iter_mut().zip(std.iter()))
                    .for_each(|(z, &std)| *z = *z * std),
                Term::Root { operator, inverse, std } => {
                    for draw in &mut draws {
                        let root = root_times(operator, draw, *inverse)?;
                        draw.set_product(&root, std);
                    }
                }
            }
            draws.iter_mut().filter(|_| self.scale != 1.0).for_each(|draw| draw.scale(self.scale));
            sum.iter().flatten().zip(&mut draws).for_each(|(earlier, draw)| draw.axpby(1.0, earlier, 1.0));
            sum = Some(draws);
        }
        Ok(sum.unwrap_or_else(|| vec![vec![T::zero(); self.len]; count]))
    }
}

impl<'a, T: Real> Term<'a, T> {
    /// For the covariance `operator`, or for its `inverse`.
    fn root(operator: BoxedOperator<'a, [T]>, inverse: bool) -> Result<Self> {
        let order = operator.shape().rows;
        if order > FACTORED_UP_TO {
            let diagonal = diagonal_of(&operator).unwrap_or_else(|| vec![1.0; order]);
            let scaling = inverse_roots(&diagonal);
            let std =
                if inverse { convert(&scaling) } else { diagonal.iter().map(|entry| T::of(entry.sqrt())).collect() };
            return Ok(Self::Root {
                operator: Box::new(masked::<[T], _>(operator, &convert(&scaling), &[])?),
                inverse,
                std,
            });
        }
        let matrix = to_matrix::<[T]>(&operator, &[])?;
        let factor: Mat<f64> = if inverse {
            let singular = || {
                Error::new(
                    ErrorKind::NotPositive,
                    "the precision of the noise or the prior is singular to rounding, but must be definite. \
                     Declare observations of no weight missing",
                )
            };
            Lower::of(matrix).ok_or_else(singular)?.inverse_transpose()
        } else {
            Root::new(&matrix)?.into_matrix()
        };
        let shape = Shape::new(order, factor.ncols());
        let product =
            move |x: Vec<f64>, transposed| times(if transposed { factor.transpose() } else { factor.as_ref() }, &x);
        Ok(Self::Factor(Box::new(OnHost { shape, product })))
    }
}
