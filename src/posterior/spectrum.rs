//! The fit, the degrees of freedom and the determinant at any scale s of the prior's std, from eigenvalues.
//!
//! With the eigenvalues λ of BᵀB, the data's coefficients c on their left singular vectors, and the part r of
//! the data that nothing fits, χ² = r² + Σ c²/(1 + s²λ). Every term is positive. A direction that the prior
//! leaves free has λ = ∞.

use faer::Mat;

use super::Figure;
use super::eigen::Decomposition;
use super::model::Model;
use super::search::Point;
use super::signal::Signal;
use super::square::{add_row_dots, column_dots};
use super::weight_side::{Weights, weight_count};
use crate::Result;
use crate::gaussian::Role;
use crate::vector::Real;
use crate::vector::parallel::blocks;

pub(super) struct Spectrum {
    observations: usize,
    values: Vec<f64>,
    /// c² for each eigenvalue, and r², summed over the data vectors.
    squares: Vec<f64>,
    unfitted: f64,
    vectors: usize,
}

impl Spectrum {
    /// If either side is small.
    pub fn new<T: Real>(model: &Model<'_, T>, data: &[Vec<T>]) -> Result<Option<Self>> {
        let kept = model.kept().len();
        let order = weight_count(model).filter(|&order| model.limits.allow_eigenvalues(order));
        // A covariance's products and a precision's inner solves blur small eigenvalues. A factor does not.
        let reach = if model.problem.prior.spread.role() == Some(Role::Factor) {
            kept
        } else {
            usize::MAX
        };
        let signal =
            model.limits.allow_eigenvalues(kept) && order.is_none_or(|order| order > reach);
        match if signal { Signal::new(model)? } else { None } {
            Some(signal) if signal.flat_cells.len() <= kept => {
                Self::by_observations(&signal, data).map(Some)
            }
            _ if order.is_some() => Self::by_weights(&Weights::new(model)?, data).map(Some),
            _ => Ok(None),
        }
    }

    fn by_weights<T: Real>(weights: &Weights<'_, '_, T>, data: &[Vec<T>]) -> Result<Self> {
        let order = weights.order;
        let units =
            |picked: &[usize]| Mat::from_fn(order, picked.len(), |i, j| f64::from(i == picked[j]));
        // Bases of what the prior leaves free, and of the rest, on which the penalty is the identity.
        let (free, penalised) = match weights.penalty() {
            Some(penalty) => {
                let mut parts = Decomposition::new::<T>(&penalty, None)?;
                (
                    parts.take(Some(parts.equilibrated(Mat::identity(order, order))))?,
                    Some(parts.vectors),
                )
            }
            None if weights.flat.is_empty() => (units(&[]), None),
            None => (
                units(&weights.flat),
                Some(units(&weights.penalised().collect::<Vec<_>>())),
            ),
        };
        let fit = weights.fit()?;
        let mut parts = Decomposition::new::<T>(&fit, None)?;
        if free.ncols() > 0 {
            parts.take(Some(parts.equilibrated(free)))?;
            parts.values.fill(f64::INFINITY);
        }
        parts.take(penalised)?;
        let observations = weights.observed.count();
        parts.values.truncate(observations);
        let vectors = parts.vectors.subcols(0, parts.values.len());

        let mut squares = vec![0.0; vectors.ncols()];
        let mut unfitted = 0.0;
        for block in blocks(0..data.len(), fit.width) {
            let mut residuals = weights.observed.kept_rows(&data[block]);
            let mut coefficients = Mat::zeros(vectors.ncols(), residuals.ncols());
            // The data can be 10¹² times what is left of them, so the fit is refined.
            for _ in 0..4 {
                let step =
                    vectors.transpose() * (fit.back)((fit.middle)(residuals.as_ref())?.as_ref())?;
                residuals -= (fit.half)((vectors * &step).as_ref())?;
                coefficients += step;
            }
            add_row_dots(&mut squares, 1.0, &coefficients, &coefficients);
            if vectors.ncols() < observations {
                unfitted += column_dots(&residuals, &(fit.middle)(residuals.as_ref())?)
                    .iter()
                    .sum::<f64>();
            }
        }
        Ok(Self {
            observations,
            values: parts.values,
            squares,
            unfitted,
            vectors: data.len(),
        })
    }

    fn by_observations<T: Real>(signal: &Signal<'_, '_, T>, data: &[Vec<T>]) -> Result<Self> {
        let mut whitener = signal.observed.whitener()?;
        if !signal.flat_cells.is_empty() {
            whitener = signal.split_at_flat(&whitener)?.beyond;
        }
        let square = signal.seen_by(&whitener)?;
        let floors = |basis: faer::MatRef<'_, f64>| signal.floors_of(&whitener, basis);
        let mut parts = Decomposition::new::<T>(&square, Some(&floors))?;
        let null = parts.take(None)?;

        let white = whitener.whiten(signal.observed.kept_rows(data).as_ref());
        let coefficients = parts.vectors.transpose() * &white;
        let mut squares = vec![0.0; parts.values.len()];
        add_row_dots(&mut squares, 1.0, &coefficients, &coefficients);
        squares
            .iter_mut()
            .zip(&parts.values)
            .for_each(|(square, value)| *square *= value);
        let unfitted = (null.transpose() * white).squared_norm_l2();

        let mut values = parts.values;
        values.extend(signal.flat_cells.iter().map(|_| f64::INFINITY));
        squares.resize(values.len(), 0.0);
        Ok(Self {
            observations: signal.observed.count(),
            values,
            squares,
            unfitted,
            vectors: data.len(),
        })
    }

    /// The scales at which the strongest and the weakest signal equal the noise. `None` if there is no signal.
    pub fn turning_scales(&self) -> Option<[f64; 2]> {
        let scales = || {
            self.values
                .iter()
                .filter(|value| value.is_finite())
                .map(|value| value.sqrt().recip())
        };
        Some([scales().reduce(f64::min)?, scales().reduce(f64::max)?])
    }

    pub fn at(&self, scale: f64) -> Point {
        let mut point = Point {
            chi_square: self.unfitted,
            misfit: self.unfitted,
            ..Point::default()
        };
        let mut each = Point {
            unexplained: (self.observations - self.values.len()) as f64,
            ..Point::default()
        };
        for (value, square) in self.values.iter().zip(&self.squares) {
            let ratio = if value.is_finite() {
                scale * value * scale
            } else {
                *value
            };
            let left = 1.0 / (1.0 + ratio);
            point.chi_square += square * left;
            point.misfit += square * left * left;
            each.unexplained += left;
            each.freedom = each
                .freedom
                .plus(1.0, Figure::exact(1.0 / (1.0 + 1.0 / ratio)));
            each.log_determinant = each.log_determinant.plus(
                1.0,
                Figure::exact(if ratio.is_finite() {
                    ratio.ln_1p()
                } else {
                    0.0
                }),
            );
        }
        each.observations = self.observations as f64;
        point.plus(self.vectors as f64, &each)
    }
}
