//! Σ⁻¹ for one data vector, from whatever form the noise was given in.
//!
//! With missing observations it is the inverse of Σ without their rows and columns, padded with
//! zeros. That is not Σ⁻¹ without them, unless the noise is independent.

use faer::MatMut;

use super::low_rank::LowRankCore;
use super::noise_kind::{COVARIANCE, Deviations, Kind, PRECISION};
use super::{BoxedOperator, Noise, once};
use crate::Result;
use crate::direct::{Cholesky, StoredSymmetric};
use crate::error::fail;
use crate::krylov::{INNER_SOLVE_ERROR, Inverse, Weighting, WeightingRounding};
use crate::operator::{
    ByProducts, LinearOperator, LowRank, OnHost, Product, Shape, Transpose, Weights, masked,
};
use crate::vector::{PerEntry, Pool, Real, Vector, dot, epsilon, power_of_two_near, scaled};

/// Σ⁻¹ = gain²·M.
pub(crate) struct NoiseWeights<'a, V: Vector + ?Sized> {
    pub gain: f64,
    matrix: Matrix<'a, V>,
    pub inexact: f64,
    pub rounding: WeightingRounding,
    /// ln det of the kept part of Σ, less that of its independent part, if the set-up shows it.
    correlated_log_determinant: Option<f64>,
}

enum Matrix<'a, V: Vector + ?Sized> {
    Identity,
    Diagonal(Weights<V>),
    Full(BoxedOperator<'a, V>),
}

impl<'a, V: Vector + ?Sized> NoiseWeights<'a, V> {
    fn new(unit: f64, matrix: Matrix<'a, V>) -> Self {
        Self {
            gain: 1.0 / unit,
            matrix,
            inexact: 0.0,
            correlated_log_determinant: None,
            rounding: WeightingRounding::default(),
        }
    }

    fn full(unit: f64, operator: impl LinearOperator<V> + 'a) -> Self {
        Self::new(unit, Matrix::Full(Box::new(operator)))
    }

    fn by_inner_solve(operator: impl LinearOperator<V> + 'a) -> Self {
        Self {
            inexact: INNER_SOLVE_ERROR * epsilon::<V>(),
            ..Self::full(1.0, operator)
        }
    }

    /// Allows for an M with this condition number, computed with a rounding unit of `computed_in`.
    fn conditioned(mut self, condition: f64, computed_in: f64) -> Self {
        let per_data = 2.0 * epsilon::<V>() * condition.sqrt();
        self.rounding = WeightingRounding {
            per_misfit: 4.0 * computed_in * condition,
            per_data,
            in_data: 0.0,
        };
        self
    }

    /// The same Σ⁻¹ for `rows` observations, with another gain.
    pub fn with_gain(self, gain: f64, rows: usize, like: &V) -> Result<Self> {
        let factor = (self.gain / gain).powi(2);
        let matrix = match self.matrix {
            matrix if factor == 1.0 || rows == 0 => matrix,
            Matrix::Identity => {
                Matrix::Diagonal(Weights(like.upload(vec![V::Scalar::of(factor); rows])?))
            }
            Matrix::Diagonal(weights) => Matrix::Diagonal(Weights(scaled(factor, &*weights.0)?)),
            Matrix::Full(operator) => {
                Matrix::Full(Box::new(crate::operator::Scaled::new(factor, operator)?))
            }
        };
        Ok(Self {
            gain,
            matrix,
            ..self
        })
    }

    pub fn weighting(&self) -> Weighting<'_, V> {
        match &self.matrix {
            Matrix::Identity => Weighting::Diagonal(None),
            Matrix::Diagonal(weights) => Weighting::Diagonal(Some(&weights.0)),
            Matrix::Full(operator) => Weighting::Full(operator, PRECISION),
        }
    }

    /// M, unless it is the identity.
    pub fn operator(&self) -> Option<&dyn LinearOperator<V>> {
        match &self.matrix {
            Matrix::Identity => None,
            Matrix::Diagonal(weights) => Some(weights),
            Matrix::Full(operator) => Some(operator),
        }
    }

    /// ‖x‖_M.
    pub fn norm_of(&self, x: &V) -> Result<f64> {
        let unit = power_of_two_near(x.max_abs()?);
        let x = scaled(1.0 / unit, x)?;
        Ok(unit * dot(&*x, &*self.weigh(&x)?)?.max(0.0).sqrt())
    }

    /// ‖x‖²_Σ.
    pub fn square_of(&self, x: &V) -> Result<f64> {
        Ok((self.gain * self.norm_of(x)?).powi(2))
    }

    /// M·x.
    pub fn weigh(&self, x: &V) -> Result<V::Owned> {
        let mut weighted = x.zeros_like(x.len())?;
        match self.operator() {
            Some(operator) => operator.apply(x, &mut weighted)?,
            None => weighted.axpby(1.0, x, 0.0),
        }
        Ok(weighted)
    }
}

impl<W, T: Real> Noise<W, T> {
    /// ln det Σ over the `kept` observations, if the set-up of their `weights` shows it.
    pub(crate) fn log_determinant<V: Vector + ?Sized>(
        &self,
        weights: &NoiseWeights<'_, V>,
        kept: &[usize],
    ) -> Option<f64> {
        fn independent<T: Real>(deviations: &Deviations<T>, kept: &[usize]) -> f64 {
            kept.iter()
                .map(|&row| 2.0 * deviations.std.at(row).as_f64().ln())
                .sum()
        }
        let unscaled = match &self.kind {
            Kind::Independent(deviations) => Some(independent(deviations, kept)),
            Kind::LowRank(deviations, _) => {
                Some(independent(deviations, kept) + weights.correlated_log_determinant?)
            }
            Kind::Factored(deviations, _) => {
                Some(independent(deviations, kept) + weights.correlated_log_determinant?)
            }
            _ => None,
        };
        Some(unscaled? + 2.0 * kept.len() as f64 * self.scale.ln())
    }

    /// Σ⁻¹ for `rows` observations. `observation_weights` are 0 for the missing ones and 1 for the others; for
    /// independent noise they can be any factors on the weights.
    pub(crate) fn weights<'a, V: Vector<Scalar = T> + ?Sized>(
        &'a self,
        rows: usize,
        observation_weights: Option<&[T]>,
        like: &V,
    ) -> Result<NoiseWeights<'a, V>>
    where
        W: LinearOperator<V>,
    {
        let diagonal = |deviations: &Deviations<T>| {
            let weight = |i: usize| {
                T::of(
                    deviations.weight(i)
                        * observation_weights
                            .map_or(1.0, |observation_weights| observation_weights[i].as_f64()),
                )
            };
            like.upload((0..rows).map(weight).collect())
                .map(Weights::<V>)
        };
        let mut weights = match (&self.kind, self.operator.as_deref()) {
            (
                Kind::Independent(Deviations {
                    std: PerEntry::All(_),
                    unit,
                }),
                _,
            ) if observation_weights.is_none() => Ok(NoiseWeights::new(*unit, Matrix::Identity)),
            (Kind::Independent(deviations), _) => Ok(NoiseWeights::new(
                deviations.unit,
                Matrix::Diagonal(diagonal(deviations)?),
            )),
            (Kind::Factored(deviations, stored), Some(operator)) => {
                match factored(deviations, stored, operator, observation_weights)? {
                    Some(weights) => Ok(weights),
                    None => by_products(
                        operator,
                        &deviations.std.map(f64::recip),
                        observation_weights,
                        like,
                    ),
                }
            }
            (Kind::LowRank(deviations, core), Some(factor)) => {
                let diagonal = diagonal(deviations)?;
                let make = || LowRankCore::new(factor, &diagonal, deviations.unit, like);
                let core = if observation_weights.is_none() {
                    once(core, make)?.clone()
                } else {
                    make()?
                };
                low_rank_inverse(core, factor, diagonal, deviations.unit)
            }
            (Kind::Whitener, Some(whitener)) => marginal(
                LowRank::new(Transpose::new(whitener)),
                observation_weights,
                like,
            ),
            (Kind::Precision, Some(precision)) => marginal(precision, observation_weights, like),
            (Kind::Covariance, Some(covariance)) => by_products(
                covariance,
                &self.findings().input_sizes,
                observation_weights,
                like,
            ),
            (_, None) => fail!(Unsupported, "this noise has no operator"),
        }?;
        weights.gain /= self.scale;
        Ok(weights)
    }
}

/// Σ⁻¹ = D·(DΣD)⁻¹·D by inner solves, where the diagonal D, `scaling`, brings Σ near a unit diagonal.
fn by_products<'a, V: Vector + ?Sized>(
    covariance: &'a dyn LinearOperator<V>,
    scaling: &PerEntry,
    kept: Option<&[V::Scalar]>,
    like: &V,
) -> Result<NoiseWeights<'a, V>> {
    if kept.is_none() && scaling.len().is_none() {
        return Ok(NoiseWeights::by_inner_solve(Inverse::new(
            covariance, COVARIANCE,
        )));
    }
    let entry = |i: usize| V::Scalar::of(scaling.at(i) * kept.map_or(1.0, |kept| kept[i].as_f64()));
    let mask: Vec<V::Scalar> = (0..covariance.shape().rows).map(entry).collect();
    let inverse = Inverse::new(masked(covariance, &mask, like)?, COVARIANCE);
    Ok(NoiseWeights::by_inner_solve(masked(inverse, &mask, like)?))
}

/// By the stored factor, or by a new one without the missing observations, if there is room for that.
fn factored<'a, V: Vector + ?Sized>(
    deviations: &Deviations<f64>,
    stored: &'a (StoredSymmetric, Cholesky),
    operator: &dyn LinearOperator<V>,
    observation_weights: Option<&[V::Scalar]>,
) -> Result<Option<NoiseWeights<'a, V>>> {
    let kept = |i: usize| {
        observation_weights.is_none_or(|observation_weights| observation_weights[i].as_f64() > 0.0)
    };
    let mut reduced = None;
    if let Some(entries) = observation_weights.and(operator.entries()) {
        let Some(factor) = Cholesky::new(COVARIANCE, &stored.0, entries, &kept)? else {
            return Ok(None);
        };
        reduced = Some(factor);
    }
    let cholesky = reduced.as_ref().unwrap_or(&stored.1);
    let condition = cholesky.condition;
    let correlated_log_determinant = cholesky.log_determinant();
    let rows = stored.0.scale.len();
    let scale: Vec<f64> = (0..rows)
        .map(|i| {
            if kept(i) {
                deviations.weight(i).sqrt()
            } else {
                0.0
            }
        })
        .collect();
    let product = move |mut x: Vec<f64>, _| {
        let rescale = |x: &mut [f64]| x.iter_mut().zip(&scale).for_each(|(x, scale)| *x *= scale);
        rescale(&mut x);
        reduced.as_ref().unwrap_or(&stored.1).solve(&mut x);
        rescale(&mut x);
        x
    };
    let inverse = OnHost {
        shape: Shape::new(rows, rows),
        product,
    };
    Ok(Some(NoiseWeights {
        correlated_log_determinant,
        ..NoiseWeights::full(deviations.unit, inverse).conditioned(condition, f64::EPSILON)
    }))
}

/// The precision of the kept observations, which is the Schur complement Q − Q·E·(EᵀQE)⁻¹·EᵀQ for
/// the missing ones E.
fn marginal<'a, V: Vector + ?Sized>(
    precision: impl LinearOperator<V> + 'a,
    kept: Option<&[V::Scalar]>,
    like: &V,
) -> Result<NoiseWeights<'a, V>> {
    let Some(kept) = kept else {
        return Ok(NoiseWeights::full(1.0, precision));
    };
    let missing: Vec<V::Scalar> = kept
        .iter()
        .map(|share| V::Scalar::of(1.0 - share.as_f64()))
        .collect();
    let precision = std::rc::Rc::new(precision);
    let inverse = Inverse::new(masked(precision.clone(), &missing, like)?, PRECISION);
    let complement = woodbury(precision, masked(inverse, &missing, like)?);
    Ok(NoiseWeights::by_inner_solve(masked(
        complement, kept, like,
    )?))
}

/// Q − Q·X·Q.
fn woodbury<V: Vector + ?Sized>(
    q: impl LinearOperator<V>,
    x: impl LinearOperator<V>,
) -> impl LinearOperator<V> {
    let len = q.shape().rows;
    let pool = Pool::<V>::default();
    let product = move |input: &V, output: &mut V| {
        pool.with(input, len, |rest| {
            q.apply(input, output)?;
            x.apply(output, rest)?;
            rest.axpby(1.0, input, -1.0);
            q.apply(rest, output)
        })
    };
    ByProducts { len, product }
}

/// (D⁻¹ + AAᵀ)⁻¹, by Woodbury's formula.
fn low_rank_inverse<'a, V: Vector + ?Sized>(
    core: LowRankCore,
    factor: &'a dyn LinearOperator<V>,
    diagonal: Weights<V>,
    unit: f64,
) -> Result<NoiseWeights<'a, V>> {
    let LowRankCore { llt, condition } = core;
    let order = factor.shape().cols;
    let correlated_log_determinant = Some(llt.log_determinant());
    let product = move |mut x: Vec<f64>, _| {
        llt.solve(MatMut::from_column_major_slice_mut(&mut x, order, 1));
        x
    };
    let core = OnHost {
        shape: Shape::new(order, order),
        product,
    };
    let scaled = || crate::operator::Scaled::new(1.0 / unit, factor);
    let correlated = Product::new(scaled()?, Product::new(core, Transpose::new(scaled()?))?)?;
    Ok(NoiseWeights {
        correlated_log_determinant,
        ..NoiseWeights::full(unit, woodbury(diagonal, correlated))
            .conditioned(condition, epsilon::<V>())
    })
}
