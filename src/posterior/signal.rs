//! The prior without its flat blocks, as the observations see it: G·C·Gᵀ.

use faer::{Mat, MatRef};

use super::floors::Floors;
use super::model::Model;
use super::observed::{Observed, Split, Whitener};
use super::square::{Square, add_row_dots, image_fits};
use crate::Result;
use crate::costs::posterior::MOST_PROBING;
use crate::gaussian::{Role, Spread};
use crate::model::{covariance_of, factor_of};
use crate::operator::SharedOperator;
use crate::operator::matrices::{by_blocks, times_matrix, unit_columns};
use crate::operator::{Shape, Transpose, diagonal_of, row_squares_of, work_of};
use crate::vector::Real;
use crate::vector::parallel::blocks;

/// About the relative error of a product that is an inner solve, and its cost in plain products.
const INNER_SOLVE_ERROR: f64 = 1e-11;
const INNER_SOLVE_PRODUCTS: f64 = 100.0;

/// C = A·M·Aᵀ, where either A or M is the identity.
pub(super) struct Signal<'m, 'a, T: Real> {
    pub model: &'m Model<'a, T>,
    pub observed: Observed<'m, T>,
    factor: Option<SharedOperator<'m, [T]>>,
    covariance: Option<SharedOperator<'m, [T]>>,
    pub flat_cells: Vec<usize>,
    /// The relative error of a product with C, and its multiply-adds.
    pub rounding: f64,
    pub work: f64,
    floors: Option<Floors>,
}

impl<'m, 'a, T: Real> Signal<'m, 'a, T> {
    /// `None` if the prior has no covariance.
    pub fn new(model: &'m Model<'a, T>) -> Result<Option<Self>> {
        let problem = &model.problem;
        let prior = &model.problem.prior;
        let Some(role) = prior
            .spread
            .role()
            .filter(|&role| role != Role::Regulariser)
        else {
            return Ok(None);
        };
        let factor = factor_of(problem)?;
        let covariance = if factor.is_none() {
            Some(covariance_of(problem)?.operator)
        } else {
            None
        };
        let is_solved =
            role == Role::Precision || role == Role::Covariance && prior.findings().inexact > 0.0;
        let work = prior.operator().map_or(0.0, |operator| work_of(operator));
        Ok(Some(Self {
            model,
            observed: Observed::new(model)?,
            factor,
            covariance,
            flat_cells: model.flat_cells(),
            rounding: if is_solved {
                INNER_SOLVE_ERROR.max(T::EPSILON)
            } else {
                T::EPSILON
            },
            work: if is_solved {
                INNER_SOLVE_PRODUCTS * work
            } else {
                work
            },
            floors: Floors::new(model)?,
        }))
    }

    pub fn cells(&self) -> usize {
        self.model.shape().cols
    }

    /// Aᵀ·T, for linear functions T of the cells. Their part on flat cells is left out.
    pub fn reduce(&self, mut functions: Mat<f64>) -> Result<Mat<f64>> {
        self.flat_cells
            .iter()
            .for_each(|&cell| functions.row_mut(cell).fill(0.0));
        let Some(factor) = &self.factor else {
            return Ok(functions);
        };
        times_matrix(&Transpose::new(factor), functions.as_ref(), &[])
    }

    /// M·S.
    pub fn middle(&self, reduced: MatRef<'_, f64>) -> Result<Mat<f64>> {
        self.covariance.as_ref().map_or_else(
            || Ok(reduced.to_owned()),
            |covariance| times_matrix(covariance, reduced, &[]),
        )
    }

    /// A·S.
    pub fn expand(&self, weights: MatRef<'_, f64>) -> Result<Mat<f64>> {
        self.factor.as_ref().map_or_else(
            || Ok(weights.to_owned()),
            |factor| times_matrix(factor, weights, &[]),
        )
    }

    /// Aᵀ·Gᵀ·Y.
    pub fn half(&self, y: MatRef<'_, f64>) -> Result<Mat<f64>> {
        self.reduce(self.observed.back(y)?)
    }

    /// C·Gᵀ·Y.
    pub fn increments(&self, y: MatRef<'_, f64>) -> Result<Mat<f64>> {
        self.expand(self.middle(self.half(y)?.as_ref())?.as_ref())
    }

    /// Zᵀ·G·C·Gᵀ·Z.
    pub fn seen_by<'s>(&'s self, whitener: &'s Whitener) -> Result<Square<'s>> {
        let shape = Shape::new(
            self.model.problem.prior.weight_count(self.cells()),
            whitener.count(),
        );
        Ok(Square {
            shape,
            half: Box::new(|x| self.half(whitener.times(x).as_ref())),
            middle: Box::new(|s| self.middle(s)),
            back: Box::new(|s| {
                Ok(whitener.whiten(self.observed.forward(self.expand(s)?.as_ref())?.as_ref()))
            }),
            width: self.observed.width(),
            stores_image: image_fits(shape, self.model.room()?),
        })
    }

    /// For each of the `reduced` functions t, the value of tᵀCt that rounding cannot tell from zero.
    pub fn floors(&self, reduced: &Mat<f64>) -> Vec<f64> {
        let floor = |j: usize| {
            self.floors
                .as_ref()
                .map_or(0.0, |floors| floors.of(reduced.col_as_slice(j)))
        };
        (0..reduced.ncols()).map(floor).collect()
    }

    /// The same for the combinations Z·X of the observations.
    pub fn floors_of(&self, whitener: &Whitener, x: MatRef<'_, f64>) -> Result<Vec<f64>> {
        let mut floors = Vec::new();
        for columns in blocks(
            0..if self.floors.is_some() { x.ncols() } else { 0 },
            self.observed.width(),
        ) {
            floors.extend(
                self.floors(
                    &self.half(
                        whitener
                            .times(x.subcols(columns.start, columns.len()))
                            .as_ref(),
                    )?,
                ),
            );
        }
        floors.resize(x.ncols(), 0.0);
        Ok(floors)
    }

    /// Sets apart the combinations that see the flat cells. There must be no more of those than combinations.
    pub fn split_at_flat(&self, whitener: &Whitener) -> Result<Split> {
        let shape = Shape::new(self.observed.count(), self.flat_cells.len());
        let images = by_blocks(shape, self.observed.width(), |columns| {
            self.observed
                .forward(self.units(&self.flat_cells[columns]).as_ref())
        })?;
        Ok(whitener.split(whitener.whiten(images.as_ref()).as_ref()))
    }

    /// The unit vectors of these `cells`.
    pub fn units(&self, cells: &[usize]) -> Mat<f64> {
        Mat::from_fn(self.cells(), cells.len(), |i, j| f64::from(i == cells[j]))
    }

    /// The diagonal of C with zeros for flat cells, if it is stated or takes at most `most_work` to find.
    pub fn variances(&self, most_work: f64) -> Result<Option<Vec<f64>>> {
        let cells = self.cells();
        let (stated, columns) = match &self.model.problem.prior.spread {
            Spread::Std(std) => (
                Some(
                    (0..cells)
                        .map(|cell| std.at(cell).as_f64().powi(2))
                        .collect(),
                ),
                cells,
            ),
            Spread::Operator(Role::Factor, factor) => {
                (row_squares_of(**factor), factor.shape().cols)
            }
            Spread::Operator(Role::Covariance, covariance) => (diagonal_of(**covariance), cells),
            _ => (None, cells),
        };
        let mut variances = match stated {
            Some(variances) => variances,
            None if columns as f64 * self.work > most_work => return Ok(None),
            None => {
                let mut variances = vec![0.0; cells];
                for block in blocks(0..columns, self.observed.width()) {
                    let units = unit_columns(columns, block);
                    let left = self.expand(units.as_ref())?;
                    match self.covariance {
                        Some(_) => {
                            add_row_dots(&mut variances, 1.0, &left, &self.middle(units.as_ref())?)
                        }
                        None => add_row_dots(&mut variances, 1.0, &left, &left),
                    }
                }
                variances
            }
        };
        self.flat_cells
            .iter()
            .for_each(|&cell| variances[cell] = 0.0);
        Ok(Some(variances))
    }
}

/// The diagonal of C with zeros for flat blocks, if it can be had at a fair cost.
pub(super) fn prior_variances<T: Real>(model: &Model<'_, T>) -> Result<Option<Vec<f64>>> {
    Signal::new(model)?.map_or(Ok(None), |signal| signal.variances(MOST_PROBING))
}
