//! Further solves, which show what one on scaled columns could not:
//!
//! - A solve for a known random answer finds the weakest directions, and any null space.
//! - Solves for the residual correct the unknowns that are too light to count in the first.
//! - A solve on the null space's columns, in the user's units, finds the shortest answer.

use super::{MILD_ROWS, PROBES, Scaled, Subproblem, extremes, over, times};
use crate::Result;
use crate::krylov::{Penalty, Solved, Tolerance};
use crate::vector::{Probes, Real, Vector, convert, epsilon, length, spread_of};

/// Beside a row or a column that is this much stronger, another is too near rounding to tell from none.
const HIDDEN_FROM: f64 = 1e12;
/// GA mixes the cells, so a weak one that is nearly parallel to a strong one is lost sooner.
const HIDDEN_CELLS_FROM: f64 = 1e8;
const MOST_CORRECTIONS: usize = 3;

/// The most that rounding can have done to an answer, relative to it (Wedin, 1973).
struct RoundingLimits {
    in_scaled_units: f64,
    /// In the user's units, if all of the solver's error is in the lightest column.
    in_lightest_column: f64,
    /// The part of that which no correction mends.
    after_correction: f64,
    /// The same worst case for the rounding of y′.
    by_data: f64,
}

impl<V: Vector + ?Sized> Scaled<'_, '_, V> {
    /// Mends what scaling may have left wrong in `solved`, and returns its relative error.
    pub(super) async fn verify(
        &self,
        solved: &mut Solved<V>,
        units: &[f64],
        units_are_equal: bool,
    ) -> Result<f64> {
        let space = &self.operators.space;
        let mut error = solved.summary.accuracy.relative();
        if space.max_abs(units)? == 0.0 {
            return Ok(error.max(self.in_widest_cell(solved, units)?));
        }
        let known = times(
            &Probes::from_offset(space.held().start).host(units.len()),
            units,
        );
        let recovered = self.reproduce(&known, units, solved).await?;
        solved.conditioning.include(recovered.conditioning);
        let mut null = known;
        null.axpby(-1.0, &self.unknown_of(&recovered)?, 1.0);
        let blur = (1e3 * epsilon::<V>() * solved.conditioning.number()).min(1e-3);
        let mut dependent: Vec<bool> = null
            .iter()
            .zip(units)
            .map(|(null, unit)| null.abs() > blur * unit)
            .collect();
        let units_of = |flags: &[bool]| times(units, &convert_flags(flags));
        let (least, most) = extremes(units_of(&dependent).into_iter(), space)?;
        let is_singular = most > 0.0;
        if is_singular && (self.may_hide(units)? || self.is_seen(&null, units, blur)?) {
            return Ok(1.0);
        }
        // In a light column, the blur can cover a part of the null space that is large in the user's units.
        for (is, &unit) in dependent.iter_mut().zip(units).filter(|_| is_singular) {
            *is |= blur * unit > 1e-7 * least && unit < HIDDEN_FROM / 100.0 * least;
        }
        let (least, most) = extremes(units_of(&dependent).into_iter(), space)?;

        error = error.max(self.correct(solved, units).await?);
        // Scaling changes which answer is shortest, and CG drifts into a null space.
        if most > least && !units_are_equal || is_singular && self.is_by_cg() {
            let part = times(&self.unknown_of(solved)?, &convert_flags(&dependent));
            let equal: Vec<f64> = units_of(&dependent)
                .iter()
                .map(|unit| unit.min(least))
                .collect();
            let shortest = self.reproduce(&part, &equal, solved).await?;
            let mut change = self.unknown_of(&shortest)?;
            change.axpby(-1.0, &part, 1.0);
            self.add(solved, &change)?;
            // A part that this solve could not see is missing now, and shows in a correction.
            let moved = self.correction(solved, units).await?;
            error = error.max(moved).max(shortest.summary.accuracy.relative());
        }
        error = error.max(self.in_widest_cell(solved, units)?);

        // So near rounding, a direction that was taken for null may be a weak one. Under a metric,
        // where no correction tests the answer, so may one that was not.
        let tolerance = Tolerance::relative(self.iteration.request.tolerance(), epsilon::<V>())
            .max(Tolerance::relative(None, epsilon::<V>()));
        let is_unsure = is_singular && error > tolerance
            || self.operators.covariance.is_some() && error > 10.0 * tolerance;
        Ok(if is_unsure { error.max(1.0) } else { error })
    }

    /// Under a metric the solver's error is in prior standard deviations. This is that error beside the
    /// answer in the user's units, if all of it is in the cell with the widest prior.
    fn in_widest_cell(&self, solved: &Solved<V>, units: &[f64]) -> Result<f64> {
        if self.operators.covariance.is_none() {
            return Ok(0.0);
        }
        let variances = &self
            .data
            .model
            .prior
            .rounding(self.data.model.like)?
            .magnitudes;
        let stds = (0..units.len())
            .filter(|&cell| units[cell] == 0.0)
            .map(|cell| variances.at(cell).as_f64().sqrt());
        let error = solved.summary.accuracy.relative() * solved.length;
        Ok(stds.fold(0.0, f64::max) * error / length(&self.unknown_of(solved)?))
    }

    /// Whether what looks like a null space may belong to cells or rows that are too weak to show.
    fn may_hide(&self, units: &[f64]) -> Result<bool> {
        if self.operators.stds.is_none() && spread_of(&self.hessian.signals()?) > HIDDEN_CELLS_FROM
        {
            return Ok(true);
        }
        let row_weights = self.hessian.row_roots()?;
        let ones: Vec<f64> = units.iter().map(|&unit| f64::from(unit > 0.0)).collect();
        let spread = |units| self.row_spread(units, &row_weights, row_weights.len());
        Ok(spread(units)? > MILD_ROWS && spread(&ones)? > HIDDEN_FROM)
    }

    /// Whether some row tells a direction that the solver took for null from zero, and was too light to
    /// be seen. The shortest answer is also the right one for a unit penalty, so its rows do not count.
    fn is_seen(&self, null: &[f64], units: &[f64], blur: f64) -> Result<bool> {
        let row_weights = self.hessian.row_roots()?;
        let counted = if matches!(self.operators.penalty(), Penalty::Unit) {
            row_weights.len()
        } else {
            usize::MAX
        };
        let image = self
            .stacked_image(null, &row_weights)?
            .into_iter()
            .take(counted);
        let is_seen = image
            .zip(self.row_lengths(units, &row_weights)?)
            .any(|(entry, length)| entry.abs() > (10.0 * blur).min(1e-3) * length);
        Ok(!self.data.model.spaces.everywhere(!is_seen)?)
    }

    /// Corrects `solved` until its error in the user's units is small, and returns that.
    async fn correct(&self, solved: &mut Solved<V>, units: &[f64]) -> Result<f64> {
        let tolerance = Tolerance::relative(self.iteration.request.tolerance(), epsilon::<V>());
        let mut limits = self.rounding_limits(solved, units)?;
        let mut error = limits.in_lightest_column;
        if self.operators.covariance.is_none() {
            // Those limits hold for a backward error of rounding, which CG does not give.
            if self.is_by_cg() {
                error = f64::INFINITY;
            }
            for _ in 0..MOST_CORRECTIONS {
                if error <= tolerance || self.interruption.get().is_some() {
                    break;
                }
                let moved = self.correction(solved, units).await?;
                limits = self.rounding_limits(solved, units)?;
                error = moved + limits.after_correction;
            }
        }
        let by_data = if limits.by_data.max(limits.in_lightest_column) > tolerance {
            self.measure_data_rounding(solved, units).await?
        } else {
            limits.by_data
        };
        Ok((error + by_data).max(limits.in_scaled_units))
    }

    fn rounding_limits(&self, solved: &Solved<V>, units: &[f64]) -> Result<RoundingLimits> {
        let space = &self.operators.space;
        let x = self.unknown_of(solved)?;
        let scaled = space.length(length(&over(&x, units)))?;
        let magnification = space.max_abs(units)? / space.length(length(&x))?;
        let conditioning = solved.conditioning;
        let residual = (solved.misfit + solved.penalty).sqrt();
        let of_solve = conditioning.error(epsilon::<V>(), residual, scaled);
        let of_data = conditioning.inverse.sqrt() * self.data.whitened_rounding()?;
        Ok(RoundingLimits {
            // Flat unknowns that no observation sees are exactly zero.
            in_scaled_units: if scaled > 0.0 {
                (of_solve + of_data) / scaled
            } else {
                0.0
            },
            in_lightest_column: magnification * of_solve,
            after_correction: magnification * conditioning.error(epsilon::<V>(), residual, 0.0),
            by_data: magnification * of_data,
        })
    }

    /// The relative change that random errors make, of the size of the rounding in y′ and in a residual.
    async fn measure_data_rounding(&self, solved: &Solved<V>, units: &[f64]) -> Result<f64> {
        let space = &self.operators.space;
        let mut rounding: Vec<f64> = convert(&self.data.innovation.to_host()?);
        rounding.scale(epsilon::<V>());
        for (own, other) in rounding.iter_mut().zip(self.data.rounding.unwrap_or(&[])) {
            *own = own.hypot(other.as_f64());
        }
        let mut probes = Probes::from_offset(self.data.model.spaces.observations.held().start);
        let mut sum = 0.0;
        for _ in 0..PROBES {
            let data = self.upload(&times(&rounding, &probes.host(rounding.len())))?;
            let problem = Subproblem {
                units,
                data: &*data,
                centre: None,
                answer: Some(solved),
            };
            let (moved, _) = self.run(problem).await?;
            sum += space.length(length(&self.unknown_of(&moved)?))?;
        }
        Ok(sum / space.length(length(&self.unknown_of(solved)?))?)
    }

    /// Adds the solution for the residual to `solved`, and returns its relative size.
    async fn correction(&self, solved: &mut Solved<V>, units: &[f64]) -> Result<f64> {
        if self.operators.covariance.is_some() {
            return Ok(0.0);
        }
        let space = &self.operators.space;
        let mut x = self.unknown_of(solved)?;
        let mut residual = self.image(&x)?;
        residual.axpby(1.0, &self.data.innovation, -1.0);
        x.scale(-1.0);
        let problem = Subproblem {
            units,
            data: &*residual,
            centre: Some(&x),
            answer: Some(solved),
        };
        let (corrected, _) = self.run(problem).await?;
        let change = self.unknown_of(&corrected)?;
        self.add(solved, &change)?;
        solved.residual = corrected.residual;
        solved.misfit = corrected.misfit;
        solved.penalty = corrected.penalty;
        Ok(space.length(length(&change))? / space.length(length(&x))?)
    }

    /// The solution, shortest in these `units`, of the problem that `x` solves exactly.
    async fn reproduce(&self, x: &[f64], units: &[f64], answer: &Solved<V>) -> Result<Solved<V>> {
        let problem = Subproblem {
            units,
            data: &*self.image(x)?,
            centre: Some(x),
            answer: Some(answer),
        };
        Ok(self.run(problem).await?.0)
    }
}

fn convert_flags(flags: &[bool]) -> Vec<f64> {
    flags.iter().copied().map(f64::from).collect()
}
