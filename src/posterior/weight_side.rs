//! The posterior from the side of the weights x, where u − m = A·x: its covariance is A·H⁻¹·Aᵀ for
//! H = AᵀGᵀΣ⁻¹GA + the penalty. Every variance is a sum of squares, so none cancels.

use faer::{Mat, MatRef, Scale};

use super::conjugate::{Conjugate, Mapped, Pair, Trust, exact_to};
use super::model::Model;
use super::observed::Observed;
use super::square::{Map, Square, add_row_dots, identity, image_fits};
use crate::Result;
use crate::direct::Root;
use crate::formulation::Form;
use crate::gaussian::{Role, Spread};
use crate::model::factor_of;
use crate::operator::SharedOperator;
use crate::operator::matrices::times_matrix;
use crate::operator::{LinearOperator, Shape, Transpose, dense_of, to_matrix};
use crate::precondition::{DenseFactor, Hessian};
use crate::vector::{PerEntry, Real};

/// The share of a basis vector's image that may be rounding, under a proper prior and under an improper
/// one. In an undetermined direction all of it is.
pub(super) const MOST_NOISE: [f64; 2] = [0.05, 0.01];

/// What a factor of H is wanted for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// An accurate factor serves a covariance.
    Spread,
    /// The gain multiplies it by Gᵀ, which magnifies its error by ‖B‖.
    Gain,
}

enum Factor<'m, T: Real> {
    Scalar(f64),
    Operator(SharedOperator<'m, [T]>),
    Dense(Mat<f64>),
}

/// The weights, and the two terms of H.
pub(super) struct Weights<'m, 'a, T: Real> {
    model: &'m Model<'a, T>,
    pub observed: Observed<'m, T>,
    factor: Factor<'m, T>,
    pub order: usize,
    /// The weights that have no penalty. The others have a unit one, unless the prior is a precision or a regulariser.
    pub flat: Vec<usize>,
    width: usize,
    room: f64,
}

/// The number of weights, or a limit on it. `None` if they are split over processes.
pub(super) fn weight_count<T: Real>(model: &Model<'_, T>) -> Option<usize> {
    let state = &model.problem.spaces.state;
    match &model.problem.prior.spread {
        Spread::Operator(Role::Factor, factor) => Some(factor.shape().cols),
        _ => (!state.is_split()).then_some(state.total()),
    }
}

impl<'m, 'a, T: Real> Weights<'m, 'a, T> {
    pub fn new(model: &'m Model<'a, T>) -> Result<Self> {
        let problem = &model.problem;
        let cells = model.shape().cols;
        let mut flat: Vec<usize> = problem
            .prior
            .layout
            .flat_blocks()
            .flat_map(|block| block.weights.clone())
            .collect();
        let factor = match (&problem.prior.spread, factor_of(problem)?) {
            (Spread::Flat, _) => {
                flat = (0..cells).collect();
                Factor::Scalar(1.0)
            }
            (Spread::Std(PerEntry::All(std)), _) => Factor::Scalar(std.as_f64()),
            (Spread::Operator(Role::Covariance, covariance), _) => {
                let flat_cells = model.flat_cells();
                let root = root_beside_units(to_matrix::<[T]>(**covariance, &[])?, &flat_cells)?;
                flat = (root.ncols() - flat_cells.len()..root.ncols()).collect();
                Factor::Dense(root)
            }
            (_, Some(factor)) => Factor::Operator(factor),
            (_, None) => Factor::Scalar(1.0),
        };
        let order = match &factor {
            Factor::Scalar(_) => cells,
            Factor::Operator(factor) => factor.shape().cols,
            Factor::Dense(factor) => factor.ncols(),
        };
        let observed = Observed::new(model)?;
        let width = problem.spaces.observations.min(observed.width() as f64)? as usize;
        Ok(Self {
            model,
            observed,
            factor,
            order,
            flat,
            width,
            room: model.room()?,
        })
    }

    /// A·X.
    pub fn increments(&self, x: MatRef<'_, f64>) -> Result<Mat<f64>> {
        match &self.factor {
            Factor::Scalar(scalar) => Ok(x * Scale(*scalar)),
            Factor::Operator(factor) => times_matrix(factor, x, &[]),
            Factor::Dense(factor) => Ok(factor * x),
        }
    }

    /// Aᵀ·B.
    fn on_weights(&self, b: MatRef<'_, f64>) -> Result<Mat<f64>> {
        match &self.factor {
            Factor::Scalar(_) => self.increments(b),
            Factor::Operator(factor) => times_matrix(&Transpose::new(factor), b, &[]),
            Factor::Dense(factor) => Ok(factor.transpose() * b),
        }
    }

    /// This process's part of AᵀGᵀΣ⁻¹GA.
    pub fn fit(&self) -> Result<Square<'_>> {
        let shape = Shape::new(self.observed.count(), self.order);
        Ok(Square {
            shape,
            half: Box::new(|x| self.observed.forward(self.increments(x)?.as_ref())),
            middle: Box::new(|y| self.observed.weighted(y)),
            back: Box::new(|y| self.on_weights(self.observed.back(y)?.as_ref())),
            width: self.width,
            stores_image: self
                .model
                .problem
                .spaces
                .everywhere(image_fits(shape, self.room))?,
        })
    }

    /// The penalty, if it is a precision or a regulariser.
    pub fn penalty(&self) -> Option<Square<'_>> {
        let Spread::Operator(role, operator) = &self.model.problem.prior.spread else {
            return None;
        };
        let operator: &dyn LinearOperator<[T]> = **operator;
        let product: Map<'_> = Box::new(move |x| times_matrix(operator, x, &[]));
        let transposed: Map<'_> =
            Box::new(move |x| times_matrix(&Transpose::new(operator), x, &[]));
        let [half, middle, back] = match role {
            Role::Precision => [identity(), product, identity()],
            Role::Regulariser => [product, identity(), transposed],
            Role::Factor | Role::Covariance => return None,
        };
        let shape = operator.shape();
        let stores_image = *role == Role::Regulariser && image_fits(shape, self.room);
        Some(Square {
            shape,
            half,
            middle,
            back,
            width: self.width,
            stores_image,
        })
    }

    /// ZᵀHZ, where no `basis` Z is the identity. Collective.
    fn project(&self, basis: Option<MatRef<'_, f64>>) -> Result<Mat<f64>> {
        let mut projection = self
            .model
            .problem
            .spaces
            .sum_matrix(self.fit()?.on(basis)?)?;
        match (self.penalty(), basis) {
            (Some(penalty), _) => projection += penalty.on(basis)?,
            (None, None) => self.penalised().for_each(|i| projection[(i, i)] += 1.0),
            (None, Some(basis)) => {
                let mut penalised = basis.to_owned();
                self.flat
                    .iter()
                    .for_each(|&i| penalised.row_mut(i).fill(0.0));
                projection += penalised.transpose() * &penalised;
            }
        }
        Ok(projection)
    }

    /// The weights that are not flat.
    pub fn penalised(&self) -> impl Iterator<Item = usize> {
        (0..self.order).filter(|weight| self.flat.binary_search(weight).is_err())
    }

    /// The root of H⁻¹ from the factor that solves share, where that is exact.
    fn shared_root(&self, purpose: Purpose) -> Result<Option<Mat<f64>>> {
        let model = self.model;
        let problem = &self.model.problem;
        if problem.prior.spread.role() != Some(Role::Factor) || model.is_improper() {
            return Ok(None);
        }
        let weights = model.weights()?;
        let operators = Form::WeightSpace
            .formulation()
            .operators(problem, self.room)?;
        let hessian = Hessian::new(problem, &operators, &weights);
        let gram = if problem.spaces.everywhere(model.shares_setup())? {
            problem
                .learnt()
                .preconditioners
                .dense_factor(&hessian, exact_to::<T>())?
        } else {
            DenseFactor::new(&hessian, exact_to::<T>())?.map(Into::into)
        };
        Ok(gram
            .filter(|gram| {
                gram.error <= exact_to::<T>()
                    && (purpose == Purpose::Spread || gram.rounding.is_some())
            })
            .map(|gram| gram.lower.inverse_transpose()))
    }

    /// `None` if H is singular to rounding.
    pub fn factored(self, purpose: Purpose) -> Result<Option<FromWeights<'m, 'a, T>>> {
        if let Some(root) = self.shared_root(purpose)? {
            return Ok(Some(FromWeights {
                weights: self,
                root,
                pair: None,
            }));
        }
        let trust = Trust {
            rounding: T::EPSILON,
            most_noise: MOST_NOISE[usize::from(self.model.is_improper())],
        };
        let conjugate = Conjugate::new::<T>(trust, |basis| self.project(basis).map(Some))?;
        Ok(conjugate.map(|Conjugate { basis, pair, .. }| FromWeights {
            weights: self,
            root: basis,
            pair,
        }))
    }
}

/// A factor of the `covariance` without its `flat` cells, beside a unit column for each of those.
fn root_beside_units(mut covariance: Mat<f64>, flat: &[usize]) -> Result<Mat<f64>> {
    flat.iter().for_each(|&cell| covariance[(cell, cell)] = 0.0);
    let mut root = Root::new(&covariance)?.into_matrix();
    let rank = root.ncols();
    root.resize_with(covariance.nrows(), rank + flat.len(), |i, j| {
        f64::from(j >= rank && i == flat[j - rank])
    });
    Ok(root)
}

/// H⁻¹ = `root`·`root`ᵀ.
pub(super) struct FromWeights<'m, 'a, T: Real> {
    pub weights: Weights<'m, 'a, T>,
    /// Upper triangular, if there is no `pair`.
    pub root: Mat<f64>,
    pair: Option<Pair>,
}

impl<T: Real> FromWeights<'_, '_, T> {
    /// Whether H was too ill-conditioned to be formed and factored.
    pub fn is_stiff(&self) -> bool {
        self.pair.is_some()
    }

    /// Calls `visit` with blocks of columns Uₖ and Vₖ, whose UₖVₖᵀ add up to the posterior covariance.
    fn for_columns(&self, visit: impl FnMut(&Mat<f64>, &Mat<f64>) -> Result) -> Result {
        let Weights {
            model, width, room, ..
        } = self.weights;
        let mapped = Mapped {
            product: &|x| self.weights.increments(x),
            rows: model.shape().cols,
            width,
            room,
        };
        mapped.for_columns(&self.root, self.pair.as_ref(), visit)
    }

    /// The diagonal of K·G.
    pub fn resolution(&self) -> Result<Vec<f64>> {
        let observed = &self.weights.observed;
        let mut diagonal = vec![0.0; self.weights.model.shape().cols];
        self.for_columns(|left, right| {
            let weighted = observed.weighted(observed.forward(right.as_ref())?.as_ref())?;
            observed
                .back(weighted.as_ref())
                .map(|adjoint_residuals| add_row_dots(&mut diagonal, 1.0, left, &adjoint_residuals))
        })?;
        Ok(diagonal)
    }

    /// The diagonal of G·K.
    pub fn leverage(&self) -> Result<Vec<f64>> {
        let fit = self.weights.fit()?;
        let mapped = Mapped {
            product: &fit.half,
            rows: fit.shape.rows,
            width: fit.width,
            room: self.weights.room,
        };
        let mut diagonal = vec![0.0; fit.shape.rows];
        mapped.for_columns(&self.root, self.pair.as_ref(), |left, right| {
            (fit.middle)(right.as_ref())
                .map(|weighted| add_row_dots(&mut diagonal, 1.0, left, &weighted))
        })?;
        Ok(diagonal)
    }

    /// The std of each cell.
    pub fn std(&self) -> Result<Vec<f64>> {
        let variances = self.variances_in(1.0)?;
        // In units so small or large that the squares leave the range of `f64`, another unit brings them back.
        let unit = match variances.iter().copied().fold(0.0, f64::max) {
            ..1e-200 => 1e-200,
            1e200.. => 1e200,
            _ => return Ok(variances.into_iter().map(root_of_variance).collect()),
        };
        Ok(self
            .variances_in(unit)?
            .into_iter()
            .map(|variance| unit * root_of_variance(variance))
            .collect())
    }

    fn variances_in(&self, unit: f64) -> Result<Vec<f64>> {
        if let Factor::Operator(factor) = &self.weights.factor
            && self.pair.is_none()
            && unit == 1.0
            && let Some(dense) = dense_of(factor)
        {
            return dense
                .matrix
                .row_squares_times(Some((&self.root * Scale(dense.scale)).as_ref()));
        }
        let mut variances = vec![0.0; self.weights.model.shape().cols];
        self.for_columns(|left, right| {
            add_row_dots(
                &mut variances,
                1.0,
                &(left * Scale(1.0 / unit)),
                &(right * Scale(1.0 / unit)),
            );
            Ok(())
        })?;
        Ok(variances)
    }
}

/// Rounding can leave a variance of zero just below it. A NaN stays.
pub(super) fn root_of_variance(variance: f64) -> f64 {
    variance.clamp(0.0, f64::INFINITY).sqrt()
}
