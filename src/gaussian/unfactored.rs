//! Draws from a large covariance or precision that has no factor, by Lanczos square roots.
//!
//! A draw that is right in norm can be far off where the data look: under precise data, the posterior lies in
//! the directions of least prior variance. So a root is resolved down to the least variance that the data can
//! tell from zero. Where that would take many steps, the largest eigenvalues are first split off as a
//! Nyström factor L, which all draws share: C = LLᵀ + R.

use faer::{Mat, MatRef, Side};

use super::BoxedOperator;
use super::Variates;
use crate::Result;
use crate::direct::{failed, inverse_roots};
use crate::error::fail;
use crate::krylov::roots::{Power, roots_times, settles};
use crate::operator::matrices::{block_product, from_columns, times_matrix, upload_columns};
use crate::operator::{LinearOperator, diagonal_of, masked};
use crate::vector::{Real, Vector, convert, fits_in_memory};

/// The columns that one round adds to L, at most.
const ROUND: usize = 64;
const MOST_RANK: usize = 2048;
/// A root that takes no more steps than this, or than L has columns, is left as it is.
const FEW_STEPS: usize = 100;
/// The most steps of a root, beyond ten for each dimension.
const MOST_STEPS: usize = 20_000;

/// Scales that give a semidefinite `operator` about a unit diagonal, and zero for a row of zeros.
///
/// Where the diagonal is not known, Ruiz's iteration evens out the rows' lengths, which random products measure.
pub(crate) fn unit_scales<T: Real>(operator: &dyn LinearOperator<[T]>) -> Result<Vec<f64>> {
    const PROBES: usize = 8;
    if let Some(diagonal) = diagonal_of(operator) {
        return Ok(inverse_roots(&diagonal));
    }
    let order = operator.shape().rows;
    let mut scales = vec![1.0; order];
    let mut variates = Variates::normal(0);
    for round in 0..16 {
        let probes = from_columns::<[T]>(order, variates.vectors(PROBES, order)?)?;
        let images = times_matrix(
            &masked::<[T], _>(operator, &convert(&scales), &[])?,
            probes.as_ref(),
            &[],
        )?;
        let lengths: Vec<f64> = images
            .row_iter()
            .map(|row| row.norm_l2() / (PROBES as f64).sqrt())
            .collect();
        // Only rows that are far off are moved. Scatter in the scales would spread a spectrum that had been narrow.
        let logs = || {
            lengths
                .iter()
                .filter(|length| length.is_normal())
                .map(|length| length.ln())
        };
        let typical = (logs().sum::<f64>() / logs().count() as f64).exp();
        let is_even = logs().all(|log| (log - typical.ln()).abs() < 3.0);
        if is_even && round > 0 {
            break;
        }
        for (scale, length) in scales.iter_mut().zip(lengths) {
            *scale = if length.is_normal() {
                *scale / if is_even { typical } else { length }.sqrt()
            } else {
                0.0
            };
        }
        if is_even {
            break;
        }
    }
    Ok(scales)
}

/// S·(L·z + R^(±½)·z′), for an operator that is scaled to a unit diagonal.
pub(super) struct Unfactored<'a, T: Real> {
    operator: BoxedOperator<'a, [T]>,
    std: Vec<T>,
    factor: Mat<f64>,
    /// Absent if R is nothing but rounding.
    power: Option<Power>,
}

impl<'a, T: Real> Unfactored<'a, T> {
    /// For the covariance `operator`, or for its `inverse`. Given the units of the entries, `finest` gives the
    /// least variance that matters.
    pub fn new(
        operator: BoxedOperator<'a, [T]>,
        inverse: bool,
        finest: &dyn Fn(&[T]) -> Result<f64>,
    ) -> Result<Self> {
        let scales = unit_scales(&operator)?;
        let std: Vec<T> = scales
            .iter()
            .map(|&scale| {
                T::of(if inverse || scale == 0.0 {
                    scale
                } else {
                    1.0 / scale
                })
            })
            .collect();
        let floor = if inverse { 0.0 } else { finest(&std)? / 4.0 };
        Ok(Self {
            factor: Mat::zeros(scales.len(), 0),
            operator: Box::new(masked::<[T], _>(operator, &convert(&scales), &[])?),
            std,
            power: Some(Power {
                inverse,
                floor,
                rounding: 0.0,
            }),
        })
    }

    /// R·X.
    fn remainder_times(&self, xs: &[Vec<T>]) -> Result<Vec<Vec<T>>> {
        let mut images = block_product::<[T]>(&self.operator, xs)?;
        if self.factor.ncols() > 0 {
            let along = self.factor.transpose() * from_columns::<[T]>(self.std.len(), xs.to_vec())?;
            self.add_factor_times(&mut images, -1.0, along.as_ref())?;
        }
        Ok(images)
    }

    fn add_factor_times(&self, sums: &mut [Vec<T>], sign: f64, weights: MatRef<'_, f64>) -> Result {
        let terms = upload_columns::<[T]>((&self.factor * weights).as_ref(), &[])?;
        sums.iter_mut()
            .zip(terms)
            .for_each(|(sum, term)| sum.axpby(sign, &term, 1.0));
        Ok(())
    }

    /// Whether the root of R takes at most so many `steps`.
    pub fn settles_within(&self, steps: usize) -> Result<bool> {
        let Some(power) = self.power else {
            return Ok(true);
        };
        settles(
            &|xs| self.remainder_times(xs),
            &Variates::normal(0).vectors(1, self.std.len())?,
            power,
            steps,
        )
    }

    /// Grows L, within `room` bytes, until the root of R is quick. Returns whether it has become so.
    pub fn split_off_factor(&mut self, room: f64) -> Result<bool> {
        let order = self.std.len();
        let most = ((room / 8.0 / order as f64) as usize)
            .min(MOST_RANK)
            .min(order);
        let mut variates = Variates::normal(1);
        while !self.settles_within(FEW_STEPS.max(self.factor.ncols()))? {
            let rank = (2 * self.factor.ncols()).max(2 * ROUND).min(most);
            if rank == self.factor.ncols() || !fits_in_memory(16.0 * (order * rank) as f64) {
                return Ok(false);
            }
            while self.power.is_some() && self.factor.ncols() < rank {
                self.add_round(variates.vectors(ROUND.min(rank - self.factor.ncols()), order)?)?;
            }
        }
        Ok(true)
    }

    /// Moves RΩ·(ΩᵀRΩ)⁻¹·ΩᵀR from R to L, for the `probes` Ω.
    fn add_round(&mut self, probes: Vec<Vec<T>>) -> Result {
        let order = self.std.len();
        let images = from_columns::<[T]>(order, self.remainder_times(&probes)?)?;
        let core = from_columns::<[T]>(order, probes)?.transpose() * &images;
        let eigen = core
            .self_adjoint_eigen(Side::Lower)
            .map_err(|error| failed("eigendecomposition", error))?;
        let values: Vec<f64> = eigen.S().column_vector().iter().copied().collect();
        let Some(power) = &mut self.power else {
            return Ok(());
        };
        // The first round's largest value is about ‖C‖ times the number of probes, or more.
        power.rounding = power.rounding.max(T::EPSILON * values[values.len() - 1]);
        // Entries that were rounded can make R indefinite, and what is positive beside that is rounding too.
        let cutoff = (4.0 * power.rounding).max(-2.0 * values[0]);
        let dropped = values.partition_point(|&value| value <= cutoff);
        let columns = images * eigen.U().subcols(dropped, values.len() - dropped);
        let before = self.factor.ncols();
        let entry = |i, j: usize| columns[(i, j - before)] / values[dropped + j - before].sqrt();
        self.factor
            .resize_with(order, before + columns.ncols(), entry);
        if dropped > 0 {
            self.power = None;
        }
        Ok(())
    }

    pub fn draw(&self, count: usize, variates: &mut Variates) -> Result<Vec<Vec<T>>> {
        let order = self.std.len();
        let most_steps = MOST_STEPS + 10 * order;
        let mut draws = match self.power {
            Some(power) => roots_times(
                &|xs| self.remainder_times(xs),
                &variates.vectors(count, order)?,
                power,
                most_steps,
            )?,
            None => Some(vec![vec![T::zero(); order]; count]),
        };
        let Some(draws) = &mut draws else {
            fail!(
                NotConverged,
                "the root of a covariance or a precision did not settle in {most_steps} products; give its factor"
            );
        };
        let rank = self.factor.ncols();
        if rank > 0 {
            self.add_factor_times(
                draws,
                1.0,
                from_columns::<[f64]>(rank, variates.vectors(count, rank)?)?.as_ref(),
            )?;
        }
        draws.iter_mut().for_each(|draw| {
            draw.iter_mut()
                .zip(&self.std)
                .for_each(|(entry, &std)| *entry = *entry * std)
        });
        Ok(std::mem::take(draws))
    }
}
