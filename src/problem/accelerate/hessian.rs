//! H = BᵀMB + penalty, applied to blocks of vectors in `f64`.

use std::cell::Cell;

use faer::{Mat, MatRef, Scale};

use crate::Result;
use crate::gaussian::NoiseWeights;
use crate::krylov::{Penalty, Weighting};
use crate::operator::check::ensure_finite_output;
use crate::operator::matrices::{block_product, block_width, by_blocks, from_columns, times_matrix, upload_columns};
use crate::operator::{Fused, LinearOperator, LowRank, Shape, Transpose};
use crate::problem::{Erased, Mapping, Spaces};
use crate::vector::{Real, Vector, host};

/// The Hessian of a mapping without a metric. Its methods are collective.
pub(crate) struct Hessian<'a, V: Vector + ?Sized> {
    pub mapping: &'a Mapping<'a, V>,
    pub weighting: Weighting<'a, V>,
    /// B is this times the mapped operator.
    pub scale: f64,
    pub like: &'a V,
    pub spaces: &'a Spaces<'a>,
    pub(super) forward: &'a dyn LinearOperator<V>,
    /// Counts the products with G and Gᵀ.
    pub tally: Option<&'a Cell<usize>>,
}

impl<V: Vector + ?Sized> Copy for Hessian<'_, V> {}

impl<V: Vector + ?Sized> Clone for Hessian<'_, V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<'a, V: Vector + ?Sized> Hessian<'a, V> {
    pub fn new(problem: &'a Erased<'a, V>, mapping: &'a Mapping<'a, V>, weights: &'a NoiseWeights<'_, V>) -> Self {
        Self {
            mapping,
            weighting: weights.weighting(),
            scale: weights.gain * mapping.scalar,
            like: problem.like,
            spaces: &problem.spaces,
            forward: problem.forward,
            tally: None,
        }
    }

    /// The number of unknowns that this process holds.
    pub fn order(&self) -> usize {
        self.mapping.space.held().len()
    }

    /// Column `j` of B is this times that of the stored operator.
    pub fn column_scale(&self, j: usize) -> f64 {
        self.scale * self.mapping.parts.1.map_or(1.0, |stds| stds.at(j).as_f64())
    }

    /// Counts this many products with G, and as many with Gᵀ.
    pub fn count_pairs(&self, pairs: usize) {
        self.tally.inspect(|tally| tally.set(tally.get() + 2 * pairs));
    }

    /// The diagonal of M, which is absent for the identity. `None` for a full M.
    pub fn diagonal_weights(&self) -> Result<Option<Option<&'a [V::Scalar]>>> {
        match self.weighting {
            Weighting::Diagonal(weights) => weights.map(host).transpose().map(Some),
            Weighting::Full(..) => Ok(None),
        }
    }

    /// The columns in one block. An operator that exchanges data needs the same on each process.
    pub fn width(&self) -> Result<usize> {
        let shape = self.mapping.local.shape();
        let longest = self.mapping.factor.as_ref().map_or(0, |factor| factor.shape().rows).max(shape.cols);
        let between = if crate::operator::kernel::is_dense(&self.mapping.local) { shape.cols } else { longest };
        Ok(self.spaces.observations.min(block_width(Shape::new(shape.rows, between)) as f64)? as usize)
    }

    /// This process's part of BᵀMB·X, for one block.
    pub fn local_fit(&self, x: MatRef<'_, f64>) -> Result<Mat<f64>> {
        let (local, like) = (&self.mapping.local, self.like);
        self.count_pairs(x.ncols());
        let vs = upload_columns((x * Scale(self.scale)).as_ref(), like)?;
        let zs = match self.weighting {
            Weighting::Full(precision, _) => {
                block_product(&Transpose::new(local), &block_product(precision, &block_product(local, &vs)?)?)?
            }
            Weighting::Diagonal(weights) => {
                let zeros = |len| vs.iter().map(|_| like.zeros_like(len)).collect::<Result<Vec<_>>>();
                let (mut us, mut spares, mut zs) =
                    (zeros(local.shape().rows)?, zeros(local.shape().rows)?, zeros(self.order())?);
                let outputs = us.iter_mut().zip(&mut spares).zip(&mut zs);
                let steps = vs.iter().zip(outputs).map(|(v, ((u, scratch), z))| Fused::<V> {
                    v,
                    alpha: 0.0,
                    u,
                    weights,
                    z,
                    scratch,
                });
                local.apply_fused_block(&mut steps.collect::<Vec<_>>())?;
                if self.forward.origin().involves_user() {
                    let mut outputs = us.iter().map(|u| ("apply", u)).chain(zs.iter().map(|z| ("apply_transpose", z)));
                    outputs
                        .try_for_each(|(method, output)| ensure_finite_output(method, &**output))
                        .map_err(|error| error.at("`forward`"))?;
                }
                zs
            }
        };
        Ok(from_columns::<V>(self.order(), zs)? * Scale(self.scale))
    }

    /// BᵀMB·X.
    pub fn fit(&self, x: MatRef<'_, f64>) -> Result<Mat<f64>> {
        let block = |columns: std::ops::Range<usize>| self.local_fit(x.subcols(columns.start, columns.len()));
        self.completed(by_blocks(Shape::new(self.order(), x.ncols()), self.width()?, block)?)
    }

    /// Adds up the processes' parts of a matrix whose rows go with the unknown.
    pub fn completed(&self, mut part: Mat<f64>) -> Result<Mat<f64>> {
        if let Some((group, _)) = self.spaces.group.filter(|_| !self.mapping.space.is_split()) {
            let mut packed: Vec<f64> = part.col_iter().flat_map(|column| column.iter().copied()).collect();
            group.sum(&mut packed)?;
            let (rows, cols) = part.shape();
            part.copy_from(MatRef::from_column_major_slice(&packed, rows, cols));
        }
        Ok(part)
    }

    /// The penalty's matrix times X.
    pub fn penalty(&self, x: MatRef<'_, f64>) -> Result<Mat<f64>> {
        match self.mapping.penalty() {
            Penalty::None => Ok(Mat::zeros(x.nrows(), x.ncols())),
            Penalty::Unit => Ok(x.to_owned()),
            Penalty::Masked(_) => {
                let mut kept = x.to_owned();
                self.mapping.flat.iter().for_each(|flat| kept.subrows_mut(flat.start, flat.len()).fill(0.0));
                Ok(kept)
            }
            Penalty::Regulariser(l) => times_matrix(&LowRank::new(Transpose::new(l)), x, self.like),
            Penalty::Precision(q) => times_matrix(q, x, self.like),
        }
    }
}
