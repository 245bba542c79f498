//! The posterior from the side of the observations: K = C·Gᵀ·V·Vᵀ, where Vᵀ(GCGᵀ + Σ)V = I.
//!
//! A variance here is the prior's less what the data explain, which cancels where they explain nearly
//! all. Such a cell is computed again as the variance of the error of its own estimator kᵀy, which is
//! tᵀCt + kᵀΣk for t = e − Gᵀk (Joseph's form). That is a sum, and errs by the square of k's error.

use faer::{Mat, MatRef};

use super::conjugate::{Conjugate, Mapped, Trust, exact_to};
use super::floors::ZERO_WITHIN;
use super::model::undetermined;
use super::observed::{Split, Whitener};
use super::signal::Signal;
use super::square::{add_row_dots, column_dots, gross_lengths, pick_columns};
use crate::Result;
use crate::costs::posterior::MOST_RECOMPUTING;
use crate::direct::Lower;
use crate::gaussian::Variates;
use crate::operator::matrices::{from_columns, scaled_rows};
use crate::operator::work_of;
use crate::vector::Real;
use crate::vector::parallel::blocks;

/// The share of a combination's signal that may be rounding, at the level of the root.
const MOST_NOISE: f64 = 0.05;
const MOST_RESTARTS: usize = 8;
/// Each refinement gains four digits or more.
const MOST_REFINEMENTS: usize = 8;
/// The random vectors that measure how large the gain is.
const PROBES: usize = 8;

/// The resolution K·G is on the side of the state, and the influence G·K on that of the observations.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    State,
    Observations,
}

pub(super) struct FromObservations<'m, 'a, T: Real> {
    pub signal: Signal<'m, 'a, T>,
    /// The combinations that see no flat cell, and some signal.
    whitener: Whitener,
    /// V is the whitener times this basis.
    conjugate: Conjugate,
    vectors: Mat<f64>,
    /// For each flat cell, the least-squares combination of the observations that sees it alone, and the
    /// variance of that combination's noise.
    flat_gain: Mat<f64>,
    flat_noise: Vec<f64>,
    /// Combinations with white noise and no signal, as the difference of two observations of one site is.
    silent: Vec<Mat<f64>>,
}

impl<'m, 'a, T: Real> FromObservations<'m, 'a, T> {
    /// Given the combinations of `whitener` alone. `None` if GCGᵀ + Σ is singular to rounding.
    pub fn new(signal: Signal<'m, 'a, T>, mut whitener: Whitener) -> Result<Option<Self>> {
        let mut flat_gain = Mat::zeros(signal.observed.count(), 0);
        let mut flat_noise = vec![0.0; signal.flat_cells.len()];
        if signal.flat_cells.len() > whitener.count() {
            return undetermined();
        } else if !signal.flat_cells.is_empty() {
            let Split {
                within,
                triangle,
                beyond,
            } = signal.split_at_flat(&whitener)?;
            if !has_full_rank::<T>(&triangle) {
                return undetermined();
            }
            let inverse = triangle.inverse_transpose();
            add_row_dots(&mut flat_noise, 1.0, &inverse, &inverse);
            flat_gain = within * inverse.transpose();
            whitener = beyond;
        }
        let mut silent = Vec::new();
        for _ in 0..MOST_RESTARTS {
            let mut found_silent = None;
            if let Some(conjugate) = conjugate(&signal, &whitener, &mut found_silent)? {
                let vectors = whitener.times(conjugate.basis.as_ref());
                return Ok(Some(Self {
                    signal,
                    whitener,
                    conjugate,
                    vectors,
                    flat_gain,
                    flat_noise,
                    silent,
                }));
            }
            let Some(found) = found_silent else { break };
            let Split { within, beyond, .. } = whitener.split(found.as_ref());
            silent.push(within);
            whitener = beyond;
        }
        Ok(None)
    }

    /// Given the combinations of observations that the prior spreads most. `None` if there is no room for any.
    pub fn of_low_rank(signal: Signal<'m, 'a, T>, seed: u64) -> Result<Option<Self>> {
        let model = signal.model;
        let observed = &signal.observed;
        let rank = model
            .limits
            .low_rank(model.shape().rows, model.room()?)
            .min(observed.count() / 2);
        if rank == 0 {
            return Ok(None);
        }
        let noise = observed.kept_rows(
            &model
                .noise_drawer()?
                .draw(rank, &mut Variates::signs(!seed))?,
        );
        let whole = Whitener::Diagonal(vec![1.0; observed.count()]);
        let spread = signal
            .seen_by(&whole)?
            .times(observed.weighted(noise.as_ref())?.as_ref())?;
        // A little noise keeps the columns independent where the signal has a lower rank.
        let size = |y: &Mat<f64>| {
            Ok(column_dots(y, &observed.weighted(y.as_ref())?)
                .iter()
                .sum::<f64>()
                .sqrt())
        };
        let share = T::EPSILON.powf(0.25) * size(&spread)? / size(&noise)?;
        let mut range = spread + noise * faer::Scale(share);
        for _ in 0..2 {
            let Some(lower) = Lower::of(range.transpose() * observed.weighted(range.as_ref())?)
            else {
                return Ok(None);
            };
            range = &range * lower.inverse_transpose();
        }
        let whitener = Whitener::Dense(observed.weighted(range.as_ref())?);
        Self::new(signal, whitener)
    }

    /// Whether GCGᵀ + Σ was too ill-conditioned to be formed and factored.
    pub fn is_stiff(&self) -> bool {
        self.conjugate.pair.is_some() || !self.silent.is_empty()
    }

    /// Calls `visit` with blocks of columns of C·Gᵀ·V and of V.
    fn for_columns(&self, mut visit: impl FnMut(&Mat<f64>, MatRef<'_, f64>) -> Result) -> Result {
        blocks(0..self.vectors.ncols(), self.signal.observed.width()).try_for_each(|columns| {
            let vectors = self.vectors.subcols(columns.start, columns.len());
            visit(&self.signal.increments(vectors)?, vectors)
        })
    }

    /// K·Y, with zeros in the flat cells.
    pub fn gain_times(&self, y: MatRef<'_, f64>) -> Result<Mat<f64>> {
        self.signal
            .increments((&self.vectors * (self.vectors.transpose() * y)).as_ref())
    }

    /// The `prior` variances less what the data explain, and about the rounding error of each.
    pub fn differences(&self, prior: &[f64]) -> Result<(Vec<f64>, Vec<f64>)> {
        let mut variances = prior.to_vec();
        self.for_columns(|explained, _| {
            add_row_dots(&mut variances, -1.0, explained, explained);
            Ok(())
        })?;
        // A change δS of GCGᵀ + Σ moves a variance by kᵀδS·k, and rounding changes each entry by a share of the diagonal.
        let basis = &self.conjugate.basis;
        let signs = from_columns::<[T]>(
            basis.nrows(),
            Variates::signs(0).vectors(PROBES, basis.nrows())?,
        )?;
        let coefficients = basis.transpose() * scaled_rows(signs, &self.conjugate.lengths);
        let responses = self
            .signal
            .increments((&self.vectors * coefficients).as_ref())?;
        let mut errors = prior.to_vec();
        add_row_dots(&mut errors, 1.0 / PROBES as f64, &responses, &responses);
        errors
            .iter_mut()
            .for_each(|error| *error *= 8.0 * self.signal.rounding);
        Ok((variances, errors))
    }

    /// The variance of each cell, from the `prior`'s. `None` if too many cancel to compute them again.
    pub fn variances(&self, prior: &[f64]) -> Result<Option<Vec<f64>>> {
        let signal = &self.signal;
        let (mut variances, errors) = self.differences(prior)?;
        let is_unsure = |cell: &usize| {
            errors[*cell] > exact_to::<T>() * variances[*cell]
                || signal.flat_cells.binary_search(cell).is_ok()
        };
        let unsure: Vec<usize> = (0..prior.len()).filter(is_unsure).collect();
        let dense = (self.vectors.nrows() * self.vectors.ncols() + 10 * prior.len()) as f64;
        if unsure.len() as f64 * (dense + work_of(signal.model.problem.forward) + signal.work)
            > MOST_RECOMPUTING
        {
            return Ok(None);
        }
        for cells in unsure.chunks(signal.observed.width()) {
            cells
                .iter()
                .zip(self.variances_of_errors(cells)?)
                .for_each(|(&cell, variance)| variances[cell] = variance);
        }
        Ok(Some(variances))
    }

    /// Minimises tᵀCt + kᵀΣk for each of the `cells`, by refinement. Only t and the noise of k are carried
    /// along: a rounded k would give t an error that is large beside t itself.
    fn variances_of_errors(&self, cells: &[usize]) -> Result<Vec<f64>> {
        let signal = &self.signal;
        let basis = &self.conjugate.basis;
        let places: Vec<Option<usize>> = cells
            .iter()
            .map(|cell| signal.flat_cells.binary_search(cell).ok())
            .collect();
        let first_gain = Mat::from_fn(self.vectors.nrows(), cells.len(), |i, j| {
            places[j].map_or(0.0, |place| self.flat_gain[(i, place)])
        });
        let mut missed =
            signal.reduce(signal.units(cells) - signal.observed.back(first_gain.as_ref())?)?;
        let mut noise = Mat::zeros(basis.nrows(), cells.len());
        let mut variances = vec![f64::INFINITY; cells.len()];
        for _ in 0..MOST_REFINEMENTS {
            let weighted = signal.middle(missed.as_ref())?;
            let seen = signal
                .observed
                .forward(signal.expand(weighted.as_ref())?.as_ref())?;
            let step = self.vectors.transpose() * seen - basis.transpose() * &noise;
            let of_prior = column_dots(&missed, &weighted)
                .into_iter()
                .zip(signal.floors(&missed));
            let of_noise = column_dots(&noise, &noise);
            let excess = column_dots(&step, &step);
            let mut settled = true;
            for (j, (of_prior, floor)) in of_prior.enumerate() {
                let of_flat = places[j].map_or(0.0, |place| self.flat_noise[place]);
                let variance =
                    if of_prior <= floor { 0.0 } else { of_prior } + of_noise[j] + of_flat;
                let stalled = (1.0 - variance / variances[j]).abs() <= 0.1 * exact_to::<T>();
                settled &= stalled || excess[j] <= 0.1 * exact_to::<T>() * variance;
                variances[j] = variance;
            }
            if settled {
                break;
            }
            missed -= signal.half((&self.vectors * &step).as_ref())?;
            noise += basis * &step;
        }
        Ok(variances)
    }

    /// Each of the `truths` less its estimate from G·truth + `noise`.
    ///
    /// The difference cancels under a vague prior. So the error itself is refined: it is observed, and what
    /// the gain still finds in it is taken away.
    pub fn errors(&self, truths: Mat<f64>, noise: MatRef<'_, f64>) -> Result<Mat<f64>> {
        let signal = &self.signal;
        let basis = &self.conjugate.basis;
        let mut errors = truths;
        let mut fitted_noise = Mat::zeros(basis.nrows(), noise.ncols());
        let mut data = signal.observed.forward(errors.as_ref())? + noise;
        for _ in 0..MOST_REFINEMENTS {
            // This is the error's own error, in posterior standard deviations.
            let step = basis.transpose() * (self.whitener.whiten(data.as_ref()) - &fitted_noise);
            let increments = signal.increments((&self.vectors * &step).as_ref())?;
            let remaining = signal.observed.forward(increments.as_ref())?;
            errors -= increments;
            fitted_noise += basis * &step;
            data = signal.observed.forward(errors.as_ref())? + noise;
            if step.norm_max() <= 1e-2
                && self.whitener.whiten(remaining.as_ref()).norm_max() <= 1e-2
            {
                break;
            }
        }
        let of_flat = self.flat_gain.transpose() * data;
        for (place, &cell) in signal.flat_cells.iter().enumerate() {
            errors.row_mut(cell).copy_from(-of_flat.row(place));
        }
        Ok(errors)
    }

    pub fn influence(&self, side: Side) -> Result<Vec<f64>> {
        if side == Side::State {
            self.resolution()
        } else {
            self.leverage()
        }
    }

    /// The diagonal of K·G.
    fn resolution(&self) -> Result<Vec<f64>> {
        let signal = &self.signal;
        let observed = &self.signal.observed;
        let product = |x: MatRef<'_, f64>| observed.back(self.whitener.times(x).as_ref());
        let mapped = Mapped {
            product: &product,
            rows: signal.cells(),
            width: observed.width(),
            room: signal.model.room()?,
        };
        let mut diagonal = vec![0.0; signal.cells()];
        mapped.for_columns(
            &self.conjugate.basis,
            self.conjugate.pair.as_ref(),
            |left, right| {
                let spread = signal.expand(
                    signal
                        .middle(signal.reduce(right.clone())?.as_ref())?
                        .as_ref(),
                )?;
                add_row_dots(&mut diagonal, 1.0, left, &spread);
                Ok(())
            },
        )?;
        // Nothing holds a flat cell back from the truth.
        signal
            .flat_cells
            .iter()
            .for_each(|&cell| diagonal[cell] = 1.0);
        Ok(diagonal)
    }

    /// The diagonal of G·K. Where the sum over K's columns would cancel, or would miss the flat cells, it is that
    /// of I − Σ(GCGᵀ + Σ)⁻¹. The combinations must then have been all there are.
    fn leverage(&self) -> Result<Vec<f64>> {
        if !self.is_stiff() && self.signal.flat_cells.is_empty() {
            let mut leverage = vec![0.0; self.vectors.nrows()];
            self.for_columns(|increments, vectors| {
                let fitted = self.signal.observed.forward(increments.as_ref())?;
                add_row_dots(&mut leverage, 1.0, &fitted, &vectors.to_owned());
                Ok(())
            })?;
            return Ok(leverage);
        }
        let mut leverage = vec![1.0; self.vectors.nrows()];
        for vectors in self.silent.iter().chain([&self.vectors]) {
            add_row_dots(
                &mut leverage,
                -1.0,
                vectors,
                &self.signal.observed.coloured(vectors.clone())?,
            );
        }
        Ok(leverage)
    }
}

/// The basis for I + ZᵀGCGᵀZ. Where a combination's signal is nothing but C's rounding, and that is not
/// small beside its noise, there is no basis, and such combinations are left in `silent`.
fn conjugate<T: Real>(
    signal: &Signal<'_, '_, T>,
    whitener: &Whitener,
    silent: &mut Option<Mat<f64>>,
) -> Result<Option<Conjugate>> {
    let square = signal.seen_by(whitener)?;
    Conjugate::new::<T>(
        Trust {
            rounding: signal.rounding,
            most_noise: MOST_NOISE,
        },
        |basis| {
            let mut projection = square.on(basis)?;
            let Some(basis) = basis else {
                (0..whitener.count()).for_each(|i| projection[(i, i)] += 1.0);
                return Ok(Some(projection));
            };
            let noise = basis.transpose() * basis;
            let floors = signal.floors_of(whitener, basis)?;
            let is_silent = |&j: &usize| {
                projection[(j, j)] <= ZERO_WITHIN * floors[j]
                    && floors[j] > 0.1 * exact_to::<T>() * noise[(j, j)]
            };
            let columns: Vec<usize> = (0..basis.ncols()).filter(is_silent).collect();
            if columns.is_empty() {
                return Ok(Some(projection + noise));
            }
            *silent = Some(pick_columns(basis, &columns));
            Ok(None)
        },
    )
}

/// Whether columns with the Gram matrix LLᵀ are independent beyond rounding, whatever their units.
fn has_full_rank<T: Real>(triangle: &Lower) -> bool {
    let lengths: Vec<f64> = triangle.0.row_iter().map(|row| row.norm_l2()).collect();
    gross_lengths(triangle.inverse_transpose().as_ref(), &lengths)
        .iter()
        .all(|gross| T::EPSILON * gross <= 1e-3)
}
