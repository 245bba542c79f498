//! Dense factors of the posterior, from the weights' side or from the observations'.
//!
//! Either gives the gain as K = Σⱼ uⱼ·vⱼᵀ, a block of columns at a time, and never whole.

use std::ops::Range;
use std::sync::Arc;

use faer::{Mat, MatRef, Scale};

use super::model::{Model, undetermined};
use crate::direct::{Lower, Root, SMALL_ORDER};
use crate::gaussian::{NoiseWeights, Role, Variates};
use crate::operator::matrices::{block_product, block_width, by_blocks, times_matrix, upload_columns};
use crate::operator::{LinearOperator, Product, Selection, Shape, Transpose, masked, to_matrix};
use crate::problem::accelerate::{Gram, Hessian};
use crate::problem::{Form, Mapping, SharedOperator};
use crate::vector::Real;
use crate::{Error, ErrorKind, Result};

/// The most weights or observations for which figures are exact.
const EXACT_UP_TO: usize = 4096;
/// The relative error to allow in an exact variance.
const EXACT: f64 = 1e-7;
/// The most combinations of observations in the low-rank part of a sampled figure.
const MOST_RANK: usize = 256;

/// The posterior covariance is FFᵀ, for F = `factor`·`root`.
pub(super) struct FromWeights<'a, T: Real> {
    /// The identity if absent.
    pub factor: Option<SharedOperator<'a, [T]>>,
    pub root: Mat<f64>,
    pub is_upper: bool,
}

/// The gain from some combinations of the observations: K = C·Gᵀ·V·Vᵀ, and a term for flat blocks.
pub(super) struct FromObservations<'a, T: Real> {
    /// C, with zeros for flat blocks.
    covariance: SharedOperator<'a, [T]>,
    pub vectors: Mat<f64>,
    /// The flat cells, and their response to the first columns of V, which they alone explain.
    pub flat: (Vec<usize>, Mat<f64>),
}

pub(super) enum Factors<'a, T: Real> {
    Weights(FromWeights<'a, T>),
    Observations(FromObservations<'a, T>),
}

fn too_ill_conditioned() -> Error {
    Error::new(ErrorKind::NotPositive, "the posterior is singular to rounding: the noise is too small beside the prior")
}

impl<T: Real> Model<'_, T> {
    pub fn exact_limit(&self) -> usize {
        self.budget.map_or(EXACT_UP_TO, |bytes| (bytes / 8).isqrt().min(EXACT_UP_TO))
    }

    /// The form whose Hessian is a plain matrix, and its order, if there is one.
    pub fn dense_form(&self) -> Option<(Form, usize)> {
        let (prior, spaces) = (&self.problem.prior, &self.problem.spaces);
        let cells = spaces.state.total();
        match prior.spread.role() {
            Some(Role::Factor) if prior.operator().is_some() => Some((Form::WeightSpace, prior.weight_count(cells))),
            _ if spaces.state.is_split() => None,
            Some(Role::Factor) => Some((Form::WeightSpace, cells)),
            Some(Role::Covariance) => {
                (cells <= SMALL_ORDER && !self.is_improper()).then_some((Form::Pseudoinverse, cells))
            }
            Some(_) => Some((Form::Precision, cells)),
            None => Some((Form::MinimumNorm, cells)),
        }
    }

    pub fn mapping(&self, form: Form, weights: &NoiseWeights<'_, [T]>) -> Result<Mapping<'_, [T]>> {
        Mapping::new(&self.problem, form, weights, self.problem.budget(self.budget)?)
    }

    /// Exact factors, if either side is small enough.
    pub fn exact_factors(&self) -> Result<Option<Factors<'_, T>>> {
        let (limit, cells) = (self.exact_limit(), self.shape().cols);
        if let Some((form, _)) = self.dense_form().filter(|&(_, order)| order <= limit) {
            return self.by_weights(form).map(Factors::Weights).map(Some);
        }
        self.ensure_whole("a spread with so many weights")?;
        self.ensure_determined()?;
        let has_covariance =
            matches!(self.problem.prior.spread.role(), Some(Role::Factor | Role::Covariance | Role::Precision));
        if has_covariance && self.kept().len() <= limit {
            return self.by_observations(self.whitener()?.0).map(Factors::Observations).map(Some);
        }
        if cells > limit {
            return Ok(None);
        }
        let covariance = to_matrix::<[T]>(&super::operators::Covariance(self), &[])?;
        let root = Root::new(&covariance)?.into_matrix();
        Ok(Some(Factors::Weights(FromWeights { factor: None, root, is_upper: false })))
    }

    /// The mapping of a `form`, and the exact factor of its Hessian.
    pub fn factored(&self, form: Form, weights: &NoiseWeights<'_, [T]>) -> Result<(Mapping<'_, [T]>, Arc<Gram>)> {
        let mapping = self.mapping(form, weights)?;
        let shared = self.problem.spaces.everywhere(self.is_complete())? && form == Form::WeightSpace;
        match self.problem.gram(&Hessian::new(&self.problem, &mapping, weights), EXACT, shared)? {
            Some(gram) => Ok((mapping, gram)),
            None if self.is_improper() => undetermined(),
            None => Err(too_ill_conditioned()),
        }
    }

    fn by_weights(&self, form: Form) -> Result<FromWeights<'_, T>> {
        let (mapping, gram) = self.factored(form, &self.weights()?)?;
        let mut root = gram.lower.inverse_transpose() * Scale(mapping.scalar);
        for flat in &mapping.flat {
            let mut rows = root.subrows_mut(flat.start, flat.len());
            rows *= Scale(mapping.flat_unit);
        }
        let factor = if form == Form::WeightSpace && mapping.factor.is_some() {
            self.problem.local_factor()?
        } else {
            mapping.factor
        };
        Ok(FromWeights { factor, root, is_upper: true })
    }

    /// Σ⁻¹·Y. Here and below, a matrix on the side of the observations has the kept rows alone.
    pub fn weighted(&self, weights: &NoiseWeights<'_, [T]>, y: MatRef<'_, f64>) -> Result<Mat<f64>> {
        let (scaled, kept) = (y * Scale(weights.gain), self.selection()?);
        let Some(precision) = weights.operator() else { return Ok(scaled * Scale(weights.gain)) };
        let precision = Product::new(&kept, Product::new(precision, Transpose::new(&kept))?)?;
        Ok(times_matrix::<[T]>(&precision, scaled.as_ref(), &[])? * Scale(weights.gain))
    }

    /// Picks the kept observations.
    pub fn selection(&self) -> Result<Selection<T>> {
        Selection::new(self.kept(), self.missing.len())
    }

    /// The kept rows of these vectors.
    pub fn kept_rows(&self, vectors: &[Vec<T>]) -> Mat<f64> {
        let kept = self.kept();
        Mat::from_fn(kept.len(), vectors.len(), |i, j| vectors[j][kept[i]].as_f64())
    }

    /// The columns as vectors with zeros for the missing observations.
    pub fn all_rows(&self, matrix: MatRef<'_, f64>) -> Result<Vec<Vec<T>>> {
        block_product::<[T]>(&Transpose::new(self.selection()?), &upload_columns::<[T]>(matrix, &[])?)
    }

    /// The lower triangle Z with ZZᵀ = Σ⁻¹.
    pub fn whitener(&self) -> Result<Lower> {
        let count = self.kept().len();
        Lower::of(self.weighted(&self.weights()?, Mat::identity(count, count).as_ref())?)
            .ok_or_else(too_ill_conditioned)
    }

    /// C without its flat blocks.
    pub fn proper_covariance(&self) -> Result<SharedOperator<'_, [T]>> {
        let covariance = self.problem.covariance()?.operator;
        if !self.is_improper() {
            return Ok(covariance);
        }
        Ok(std::rc::Rc::new(masked::<[T], _>(covariance, &self.without(true, vec![T::one(); self.shape().cols]), &[])?))
    }

    /// G·C·Gᵀ·Z.
    pub fn signal_times(&self, covariance: &dyn LinearOperator<[T]>, z: MatRef<'_, f64>) -> Result<Mat<f64>> {
        by_blocks(Shape::new(z.nrows(), z.ncols()), block_width(self.shape()), |columns| {
            self.observed(self.spread_back(covariance, z.subcols(columns.start, columns.len()))?.as_ref())
        })
    }

    /// G·X.
    pub fn observed(&self, x: MatRef<'_, f64>) -> Result<Mat<f64>> {
        self.through_kept(|forward| times_matrix(forward, x, &[]))
    }

    /// Gᵀ·Y.
    pub fn back(&self, y: MatRef<'_, f64>) -> Result<Mat<f64>> {
        self.through_kept(|forward| times_matrix(&Transpose::new(forward), y, &[]))
    }

    fn through_kept(&self, work: impl FnOnce(&dyn LinearOperator<[T]>) -> Result<Mat<f64>>) -> Result<Mat<f64>> {
        work(&Product::new(self.selection()?, self.problem.forward)?)
    }

    fn spread_back(&self, covariance: &dyn LinearOperator<[T]>, y: MatRef<'_, f64>) -> Result<Mat<f64>> {
        times_matrix(covariance, self.back(y)?.as_ref(), &[])
    }

    /// The gain from the combinations Zᵀy, whose noise is white.
    fn by_observations(&self, z: Mat<f64>) -> Result<FromObservations<'_, T>> {
        let covariance = self.proper_covariance()?;
        let variance =
            z.transpose() * self.signal_times(&covariance, z.as_ref())? + Mat::<f64>::identity(z.ncols(), z.ncols());
        let mut vectors = z * Lower::of(variance).ok_or_else(too_ill_conditioned)?.inverse_transpose();

        let cells: Vec<usize> = self.problem.prior.layout.flat_blocks().flat_map(|block| block.cells.clone()).collect();
        let mut response = Mat::zeros(0, 0);
        if cells.len() > vectors.ncols() {
            return undetermined();
        } else if !cells.is_empty() {
            let seen = by_blocks(Shape::new(vectors.nrows(), cells.len()), block_width(self.shape()), |columns| {
                self.observed(
                    Mat::from_fn(self.shape().cols, columns.len(), |i, j| f64::from(i == cells[columns.start + j]))
                        .as_ref(),
                )
            })?;
            let rotation = (vectors.transpose() * seen).qr();
            response = Lower(rotation.thin_R().transpose().to_owned()).inverse_transpose();
            vectors = &vectors * rotation.compute_Q();
        }
        Ok(FromObservations { covariance, vectors, flat: (cells, response) })
    }

    /// The gain from the combinations of observations that the prior spreads most. `None` if the
    /// prior has no covariance to go by, or the budget has no room.
    pub fn low_rank_gain(&self, seed: u64) -> Result<Option<FromObservations<'_, T>>> {
        let rows = self.shape().rows;
        let rank = ((self.problem.budget(self.budget)? / 32.0 / rows as f64) as usize)
            .min(MOST_RANK)
            .min(self.kept().len() / 2);
        if rank == 0 || self.is_improper() || self.problem.prior.spread.role() == Some(Role::Precision) {
            return Ok(None);
        }
        let (covariance, weights, mut variates) = (self.proper_covariance()?, self.weights()?, Variates::signs(!seed));
        let noise = crate::gaussian::Drawer::of_noise(&self.problem.noise, rows)?.draw(rank, &mut variates)?;
        let noise = self.kept_rows(&noise);
        // A little noise keeps the columns independent where the signal has a lower rank.
        let signal = self.signal_times(&covariance, self.weighted(&weights, noise.as_ref())?.as_ref())?;
        let share = T::EPSILON.powf(0.25) * signal.norm_l2() / noise.norm_l2();
        let mut range = signal + noise * Scale(share);
        for _ in 0..2 {
            let Some(lower) = Lower::of(range.transpose() * self.weighted(&weights, range.as_ref())?) else {
                return Ok(None);
            };
            range = &range * lower.inverse_transpose();
        }
        self.by_observations(self.weighted(&weights, range.as_ref())?).map(Some)
    }
}

impl<T: Real> FromWeights<'_, T> {
    /// Some columns of F.
    pub fn columns(&self, columns: Range<usize>) -> Result<Mat<f64>> {
        let root = self.root.subcols(columns.start, columns.len());
        self.factor.as_ref().map_or_else(|| Ok(root.to_owned()), |factor| times_matrix(factor, root, &[]))
    }
}

impl<T: Real> FromObservations<'_, T> {
    /// Some columns uⱼ. Those that flat blocks explain move the flat cells alone.
    pub fn columns(&self, model: &Model<'_, T>, columns: Range<usize>) -> Result<Mat<f64>> {
        let (cells, response) = &self.flat;
        let mut u = self.proper_columns(model, columns.clone())?;
        for (k, j) in columns.enumerate().filter(|&(_, j)| j < cells.len()) {
            u.col_mut(k).fill(0.0);
            cells.iter().enumerate().for_each(|(i, &cell)| u[(cell, k)] = response[(i, j)]);
        }
        Ok(u)
    }

    /// C·Gᵀ·vⱼ.
    pub fn proper_columns(&self, model: &Model<'_, T>, columns: Range<usize>) -> Result<Mat<f64>> {
        model.spread_back(&self.covariance, self.vectors.subcols(columns.start, columns.len()))
    }

    /// K·Y, where there are no flat blocks.
    pub fn times(&self, model: &Model<'_, T>, y: MatRef<'_, f64>) -> Result<Mat<f64>> {
        model.spread_back(&self.covariance, (&self.vectors * (self.vectors.transpose() * y)).as_ref())
    }
}
