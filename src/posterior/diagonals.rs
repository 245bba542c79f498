//! The diagonals of the posterior covariance, the resolution and the influence matrix, from dense
//! factors. Where there are none, `sampled` completes a low-rank part.

use std::ops::Range;

use faer::Mat;

use super::Figures;
use super::gain::{Factors, FromObservations, FromWeights};
use super::model::Model;
use super::sampled::Sampling;
use crate::Result;
use crate::gaussian::{Role, Spread};
use crate::operator::kernel::{squares, with_kernel};
use crate::operator::matrices::{block_width, times_matrix, unit_columns};
use crate::operator::{LinearOperator, Transpose, diagonal_of, row_squares_of, work_of};
use crate::problem::product;
use crate::vector::Real;
use crate::vector::parallel::blocks;

/// The multiply-adds that may go to finding the prior's variances by products with unit vectors.
const MOST_PROBING: f64 = 3e10;

/// The resolution K·G is on the side of the state, and the influence G·K on that of the observations.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    State,
    Observations,
}

/// sumsᵢ ← sumsᵢ + sign·Σⱼ aᵢⱼ·bᵢⱼ.
pub(super) fn add_row_dots(sums: &mut [f64], sign: f64, a: &Mat<f64>, b: &Mat<f64>) {
    for j in 0..a.ncols() {
        sums.iter_mut()
            .zip(a.col_as_slice(j).iter().zip(b.col_as_slice(j)))
            .for_each(|(sum, (a, b))| *sum += sign * a * b);
    }
}

impl<T: Real> Model<'_, T> {
    fn blocks(&self, columns: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<T> {
        blocks(columns, block_width(self.shape()))
    }

    pub fn std(&self, sampling: Sampling) -> Result<Figures<T>> {
        let (variances, prior) = match self.exact_factors()? {
            Some(Factors::Weights(factors)) => (Some(self.variances_by_weights(&factors)?), None),
            Some(Factors::Observations(factors)) => (
                self.prior_variances()?.map(|prior| self.variances_by_observations(&factors, prior)).transpose()?,
                None,
            ),
            None => (None, self.prior_variances()?),
        };
        match variances {
            Some(variances) => Ok(Figures::exact(
                &variances.into_iter().map(|variance| variance.clamp(0.0, f64::INFINITY).sqrt()).collect::<Vec<_>>(),
            )),
            None => self.sampled_std(prior, sampling),
        }
    }

    fn variances_by_weights(&self, factors: &FromWeights<'_, T>) -> Result<Vec<f64>> {
        if let Some(factor) = factors.factor.as_ref().filter(|_| factors.is_upper)
            && let Some(squares) = with_kernel(factor, |kernel| squares::of_rows(kernel, Some(factors.root.as_ref())))
                .transpose()?
                .flatten()
        {
            return Ok(squares);
        }
        let mut variances = vec![0.0; self.shape().cols];
        for columns in self.blocks(0..factors.root.ncols()) {
            let columns = factors.columns(columns)?;
            add_row_dots(&mut variances, 1.0, &columns, &columns);
        }
        Ok(variances)
    }

    /// The `prior` variances, less what the factors' observations take away.
    pub fn variances_by_observations(
        &self,
        factors: &FromObservations<'_, T>,
        mut prior: Vec<f64>,
    ) -> Result<Vec<f64>> {
        for columns in self.blocks(0..factors.vectors.ncols()) {
            let explained = factors.proper_columns(self, columns)?;
            add_row_dots(&mut prior, -1.0, &explained, &explained);
        }
        for columns in self.blocks(0..factors.flat.0.len()) {
            let unsure = factors.columns(self, columns.clone())? - factors.proper_columns(self, columns)?;
            add_row_dots(&mut prior, 1.0, &unsure, &unsure);
        }
        Ok(prior)
    }

    /// The diagonal of C with zeros for flat blocks, if it can be had at a fair cost.
    pub fn prior_variances(&self) -> Result<Option<Vec<f64>>> {
        let (cells, prior) = (self.shape().cols, &self.problem.prior);
        let (role, operator): (_, &dyn LinearOperator<[T]>) = match &prior.spread {
            Spread::Std(std) => return Ok(Some((0..cells).map(|cell| std.at(cell).as_f64().powi(2)).collect())),
            Spread::Operator(role @ (Role::Factor | Role::Covariance | Role::Precision), operator) => {
                (*role, **operator)
            }
            _ => return Ok(None),
        };
        let (stated, products) = match role {
            Role::Factor => (row_squares_of(operator), 1.0),
            Role::Covariance => (diagonal_of(operator), 1.0),
            _ => (None, 100.0),
        };
        let len = operator.shape().cols;
        let mut variances = match stated {
            Some(variances) => variances,
            None if len as f64 * products * work_of(operator) > MOST_PROBING => return Ok(None),
            None => {
                let (mut variances, covariance) = (vec![0.0; cells], self.problem.covariance()?.operator);
                for columns in self.blocks(0..len) {
                    let units = unit_columns(len, columns);
                    let image =
                        times_matrix(if role == Role::Factor { operator } else { &covariance }, units.as_ref(), &[])?;
                    add_row_dots(&mut variances, 1.0, &image, if role == Role::Factor { &image } else { &units });
                }
                variances
            }
        };
        prior.layout.flat_blocks().for_each(|block| variances[block.cells.clone()].fill(0.0));
        Ok(Some(variances))
    }

    pub fn influence(&self, side: Side, sampling: Sampling) -> Result<Figures<T>> {
        let mut figures = match self.exact_factors()? {
            Some(factors) => Ok(Figures::exact(&self.influence_of(&factors, side)?)),
            None => self.sampled_influence(side, sampling),
        }?;
        if side == Side::Observations {
            let all_rows = |kept: &[T]| product(&Transpose::new(self.selection()?), kept);
            (figures.values, figures.standard_errors) =
                (all_rows(&figures.values)?, all_rows(&figures.standard_errors)?);
        }
        Ok(figures)
    }

    pub fn influence_of(&self, factors: &Factors<'_, T>, side: Side) -> Result<Vec<f64>> {
        let (weights, shape) = (self.weights()?, self.shape());
        let mut diagonal = vec![0.0; if side == Side::State { shape.cols } else { self.kept().len() }];
        let count = match factors {
            Factors::Weights(factors) => factors.root.ncols(),
            Factors::Observations(factors) => factors.vectors.ncols(),
        };
        for columns in self.blocks(0..count) {
            let (u, v) = match factors {
                Factors::Observations(factors) => (
                    factors.columns(self, columns.clone())?,
                    factors.vectors.subcols(columns.start, columns.len()).to_owned(),
                ),
                Factors::Weights(factors) => {
                    let u = factors.columns(columns)?;
                    let v = self.weighted(&weights, self.observed(u.as_ref())?.as_ref())?;
                    (u, v)
                }
            };
            match side {
                Side::State => add_row_dots(&mut diagonal, 1.0, &u, &self.back(v.as_ref())?),
                Side::Observations => add_row_dots(&mut diagonal, 1.0, &self.observed(u.as_ref())?, &v),
            }
        }
        Ok(diagonal)
    }
}
