//! One view of H = BᵀMB + penalty, for every least-squares form without a metric.
//!
//! It applies H to blocks of vectors in `f64`, and says what that and forming H would cost.

use std::borrow::Cow;
use std::cell::Cell;

use faer::{Mat, MatRef, Scale};

use crate::Result;
use crate::copy::copy_borrowing;
use crate::costs::{self, Costs};
use crate::formulation::{Operators, Posed};
use crate::gaussian::NoiseWeights;
use crate::krylov::{Penalty, Weighting, diagonal_roots};
use crate::model::{LinearModel, Spaces};
use crate::operator::matrices::{
    block_product, block_width, by_blocks, from_columns, times_matrix, upload_columns,
};
use crate::operator::{Fused, LinearOperator, LowRank, Multiple, Shape, Transpose};
use crate::operator::{bytes_of, dense_of, is_dense, work_of};
use crate::vector::{Probes, Real, Vector, convert, host_view};

/// A Gram matrix is streamed in the matrix's own units, which B's may differ from by 2 to this power.
const WIDEST_SCALE: f64 = 200.0;

/// Its methods are collective.
pub(crate) struct Hessian<'a, V: Vector + ?Sized> {
    pub operators: &'a Operators<'a, V>,
    /// M.
    pub weighting: Weighting<'a, V>,
    /// B is this times the form's matrix.
    pub scale: f64,
    pub like: &'a V,
    pub spaces: &'a Spaces<'a>,
    pub forward: &'a dyn LinearOperator<V>,
    /// Counts the products with G and Gᵀ.
    tally: Option<&'a Cell<usize>>,
}

impl<'a, V: Vector + ?Sized> Hessian<'a, V> {
    pub fn new(
        model: &'a LinearModel<'a, V>,
        operators: &'a Operators<'a, V>,
        weights: &'a NoiseWeights<'_, V>,
    ) -> Self {
        Self {
            operators,
            weighting: weights.weighting(),
            scale: weights.gain * operators.scalar,
            like: model.like,
            spaces: &model.spaces,
            forward: model.forward,
            tally: None,
        }
    }

    /// That of one solve, which counts its products.
    pub fn of(
        Posed {
            operators, data, ..
        }: Posed<'a, V>,
    ) -> Self {
        Self {
            tally: Some(&data.forward.products),
            ..Self::new(data.model, operators, &data.noise)
        }
    }

    /// The number of unknowns that this process holds.
    pub fn order(&self) -> usize {
        self.operators.space.held().len()
    }

    /// Column `j` of B is this times that of the stored operator.
    pub fn column_scale(&self, j: usize) -> f64 {
        self.scale * self.operators.stds.map_or(1.0, |stds| stds.at(j).as_f64())
    }

    /// Counts this many products with G, and as many with Gᵀ.
    pub fn count_pairs(&self, pairs: usize) {
        self.tally
            .inspect(|tally| tally.set(tally.get() + 2 * pairs));
    }

    pub fn has_diagonal_weighting(&self) -> bool {
        matches!(self.weighting, Weighting::Diagonal(_))
    }

    /// The diagonal of M, if M is diagonal and not the identity.
    pub fn weights(&self) -> Result<Option<Cow<'a, [V::Scalar]>>> {
        match self.weighting {
            Weighting::Diagonal(weights) => weights.map(host_view).transpose(),
            Weighting::Full(..) => Ok(None),
        }
    }

    /// The roots of the diagonal of M, or about those.
    pub fn row_roots(&self) -> Result<Vec<f64>> {
        if let Weighting::Full(precision, _) = self.weighting {
            return diagonal_roots(precision, self.like);
        }
        Ok(match self.weights()? {
            None => vec![1.0; self.forward.shape().rows],
            Some(weights) => weights
                .iter()
                .map(|weight| weight.as_f64().sqrt())
                .collect(),
        })
    }

    /// About how strongly each cell's prior std shows in the data, up to a common factor. It is
    /// empty without a factor, or over several processes.
    pub fn signals(&self) -> Result<Vec<f64>> {
        const PROBES: usize = 3;
        let (Some(factor), None) = (&self.operators.factor, &self.spaces.group) else {
            return Ok(Vec::new());
        };
        let mut probes = Probes::new();
        let mut lengths = |operator: &dyn LinearOperator<V>, sizes: &[f64]| {
            let signs: Vec<f64> = probes.host(PROBES * sizes.len());
            let entry = |i: usize, k: usize| sizes[i] * signs[k * sizes.len() + i];
            let block = Mat::from_fn(sizes.len(), PROBES, entry);
            let images = times_matrix(operator, block.as_ref(), self.like)?;
            Ok(images.row_iter().map(|row| row.norm_l2()).collect())
        };
        let mask = convert(&self.operators.mask(self.like)?.to_host()?);
        let stds: Result<Vec<f64>> = lengths(factor, &mask);
        self.count_pairs(PROBES.div_ceil(2));
        let columns = lengths(&Transpose::new(self.forward), &self.row_roots()?)?;
        Ok(stds?
            .iter()
            .zip(columns)
            .map(|(std, length)| std * length)
            .collect())
    }

    /// The dense matrix whose rows give BᵀMB in one pass, if there is one.
    pub fn streamed(&self) -> Option<Multiple<'a, V::Scalar>> {
        let is_in_range = self.scale.log2().abs() < WIDEST_SCALE;
        dense_of(&self.operators.stored).filter(|_| self.has_diagonal_weighting() && is_in_range)
    }

    /// The same for BBᵀ. That reads columns, which only a matrix in memory has at hand.
    pub fn streamed_by_columns(&self) -> Option<Multiple<'a, V::Scalar>> {
        self.streamed()
            .filter(|_| bytes_of(&self.operators.stored) > 0.0)
    }

    /// Each figure is the largest over the processes.
    pub fn costs(&self) -> Result<Costs> {
        let Operators {
            stored,
            factor,
            local,
            space,
            work,
            ..
        } = self.operators;
        let observations = &self.spaces.observations;
        let shape = local.shape();
        let rows = observations.total() as f64;
        let order = space.total() as f64;
        let iteration = observations.max(costs::of_iteration(*work, shape.rows + shape.cols))?;
        let dense = [Some(stored), factor.as_ref()]
            .into_iter()
            .flatten()
            .find(|operator| is_dense(*operator));
        let reading = dense.map_or(0.0, |dense| work_of(dense));
        let entries = dense.map_or(0.0, |dense| {
            // A product that is formed tile by tile holds nothing, and states what its tiles cost.
            if bytes_of(dense) > 0.0 {
                dense.shape().rows as f64 * dense.shape().cols as f64
            } else {
                reading
            }
        });
        let per_column = observations.max(costs::of_block_column(
            iteration,
            reading,
            entries,
            stored.entries().is_some(),
        ))?;
        let streaming =
            |side: f64| costs::of_streamed_gram(iteration, shape.rows as f64 * order, side);
        let forming = observations.max(
            self.streamed()
                .map_or(order * per_column, |_| streaming(order)),
        )?;
        let streaming_dual = self.streamed_by_columns().map(|_| streaming(rows));
        Ok(Costs {
            iteration,
            rows,
            order,
            per_column,
            forming,
            streaming_dual,
        })
    }

    /// The columns in one block. An operator that exchanges data needs the same on each process.
    pub fn width(&self) -> Result<usize> {
        let shape = self.operators.local.shape();
        let longest = self
            .operators
            .factor
            .as_ref()
            .map_or(0, |factor| factor.shape().rows)
            .max(shape.cols);
        let between = if is_dense(&self.operators.local) {
            shape.cols
        } else {
            longest
        };
        Ok(self
            .spaces
            .observations
            .min(block_width(Shape::new(shape.rows, between)) as f64)? as usize)
    }

    /// This process's part of BᵀMB·X, for one block.
    pub fn local_fit(&self, x: MatRef<'_, f64>) -> Result<Mat<f64>> {
        let local = &self.operators.local;
        let like = self.like;
        self.count_pairs(x.ncols());
        let vs = upload_columns((x * Scale(self.scale)).as_ref(), like)?;
        let zs = match self.weighting {
            Weighting::Full(precision, _) => block_product(
                &Transpose::new(local),
                &block_product(precision, &block_product(local, &vs)?)?,
            )?,
            Weighting::Diagonal(weights) => {
                let zeros = |len| {
                    vs.iter()
                        .map(|_| like.zeros_like(len))
                        .collect::<Result<Vec<_>>>()
                };
                let mut us = zeros(local.shape().rows)?;
                let mut spares = zeros(local.shape().rows)?;
                let mut zs = zeros(self.order())?;
                let outputs = us.iter_mut().zip(&mut spares).zip(&mut zs);
                let steps = vs
                    .iter()
                    .zip(outputs)
                    .map(|(v, ((u, scratch), z))| Fused::<V> {
                        v,
                        alpha: 0.0,
                        u,
                        weights,
                        z,
                        scratch,
                    });
                local.apply_fused_block(&mut steps.collect::<Vec<_>>())?;
                zs
            }
        };
        Ok(from_columns::<V>(self.order(), zs)? * Scale(self.scale))
    }

    /// BᵀMB·X.
    pub fn fit(&self, x: MatRef<'_, f64>) -> Result<Mat<f64>> {
        let block = |columns: std::ops::Range<usize>| {
            self.local_fit(x.subcols(columns.start, columns.len()))
        };
        self.completed(by_blocks(
            Shape::new(self.order(), x.ncols()),
            self.width()?,
            block,
        )?)
    }

    /// Adds up the processes' parts of a matrix whose rows go with the unknown.
    pub fn completed(&self, part: Mat<f64>) -> Result<Mat<f64>> {
        if self.operators.space.is_split() {
            Ok(part)
        } else {
            self.spaces.sum_matrix(part)
        }
    }

    /// The penalty's matrix times X.
    pub fn penalty(&self, x: MatRef<'_, f64>) -> Result<Mat<f64>> {
        match self.operators.penalty() {
            Penalty::None => Ok(Mat::zeros(x.nrows(), x.ncols())),
            Penalty::Unit => Ok(x.to_owned()),
            Penalty::Masked(_) => {
                let mut kept = x.to_owned();
                self.operators
                    .flat
                    .iter()
                    .for_each(|flat| kept.subrows_mut(flat.start, flat.len()).fill(0.0));
                Ok(kept)
            }
            Penalty::Regulariser(l) => times_matrix(&LowRank::new(Transpose::new(l)), x, self.like),
            Penalty::Precision(q) => times_matrix(q, x, self.like),
        }
    }
}

copy_borrowing!(Hessian);
