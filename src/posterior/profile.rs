//! The figures of all data vectors as functions of the prior's scale, and the scale at which a criterion is best.

use std::f64::consts::LN_2;

use super::group::Group;
use super::quadrature::Quadrature;
use super::refits::Refits;
use super::search::{Best, Point, Scan};
use super::spectrum::Spectrum;
use super::{Criterion, Tuning};
use crate::error::ensure;
use crate::vector::Real;
use crate::{ErrorKind, Result};

/// A search ends when the logarithm of the scale is known to this, or to the second if each scale takes solves.
const RESOLUTION: [f64; 2] = [1e-4, 1e-2];
/// The step of a scan, in the logarithm of the scale. One eigenvalue's term turns over about six of them.
const STEP: f64 = LN_2 / 2.0;
/// A scan runs this many times beyond the scales at which the signals equal the noise.
const MARGIN: f64 = 1e5;
/// The error to allow in χ², as a share of its penalty, in a search and in a result.
const TOLERANCE: [f64; 2] = [1e-6, 1e-9];
/// Solves look this many times to either side of the scale that balances the prior and the data.
const SOLVED_RANGE: f64 = 1e14;

/// One for each group of data vectors. Under an improper prior there are no recurrences, and otherwise no refits.
pub(super) struct Profile<'m, 'a, T: Real> {
    spectra: Vec<Spectrum>,
    recurrences: Vec<Quadrature<'m, T>>,
    refits: Vec<Refits<'m, 'a, T>>,
}

impl<'m, 'a, T: Real> Profile<'m, 'a, T> {
    pub fn new(groups: &'m [Group<'a, T>], tuning: &Tuning) -> Result<Self> {
        let mut profile = Self {
            spectra: Vec::new(),
            recurrences: Vec::new(),
            refits: Vec::new(),
        };
        for Group { model, data } in groups {
            match Spectrum::new(model, data)? {
                Some(spectrum) => profile.spectra.push(spectrum),
                None if model.is_improper() => {
                    profile
                        .refits
                        .push(Refits::new(model, data, tuning.probes, tuning.seed)?)
                }
                None => profile.recurrences.push(Quadrature::new(
                    model,
                    data,
                    tuning.probes,
                    tuning.seed,
                )?),
            }
        }
        Ok(profile)
    }

    /// The figures at `scale`, in full.
    pub fn at(&mut self, scale: f64) -> Result<Point> {
        for recurrence in &mut self.recurrences {
            loop {
                let unsettled = recurrence.unsettled(scale, TOLERANCE[1]);
                if !unsettled.contains(&true) {
                    break;
                }
                (0..=recurrence.steps / 32)
                    .try_for_each(|_| recurrence.step(|run| unsettled[run]))?;
            }
        }
        Ok(self
            .solved(scale, None)?
            .0
            .plus(1.0, &self.known_of_recurrences(scale, true)))
    }

    fn known_of_recurrences(&self, scale: f64, with_determinant: bool) -> Point {
        self.recurrences.iter().fold(Point::default(), |sum, runs| {
            sum.plus(1.0, &runs.at(scale, with_determinant))
        })
    }

    /// Of the spectra and the refits, and the most iterations that a solve took.
    fn solved(&self, scale: f64, cap: Option<usize>) -> Result<(Point, usize)> {
        let mut sum = self.spectra.iter().fold(Point::default(), |sum, spectrum| {
            sum.plus(1.0, &spectrum.at(scale))
        });
        let mut most = 0;
        for refits in &self.refits {
            let (point, iterations) = refits.at(scale, cap)?;
            sum = sum.plus(1.0, &point);
            most = most.max(iterations);
        }
        Ok((sum, most))
    }

    /// The best scale.
    pub fn optimum(&mut self, criterion: Criterion) -> Result<f64> {
        let best = if self.refits.is_empty() {
            self.by_scans(criterion)?
        } else {
            self.by_solves(criterion)?
        };
        Ok(best.log_scale()?.exp())
    }

    /// The logarithms of the scales beyond which the figures no longer turn.
    fn range(&self, criterion: Criterion) -> Result<[f64; 2]> {
        let at_zero = self
            .solved(0.0, None)?
            .0
            .plus(1.0, &self.known_of_recurrences(0.0, false));
        // The prior must be able to grow as large as the data, which can be 1/ε times their noise.
        let is_trusted = matches!(criterion, Criterion::Evidence | Criterion::Discrepancy);
        let growth = (1.0 / T::EPSILON).max(if is_trusted {
            at_zero.misfit.sqrt()
        } else {
            0.0
        });
        let exact = self
            .spectra
            .iter()
            .filter_map(Spectrum::turning_scales)
            .map(|[low, high]| [low, MARGIN * growth * high]);
        let sizes = self
            .recurrences
            .iter()
            .map(Quadrature::size)
            .filter(|&size| size > 0.0);
        let ends = exact.chain(sizes.map(|size| [1.0 / size, growth / size]));
        let [low, high] = ends.fold([f64::INFINITY, 0.0], |all, ends| {
            [ends[0].min(all[0]), ends[1].max(all[1])]
        });
        ensure_scale(low < high && high.is_finite() && at_zero.misfit > 0.0)?;
        Ok([(low / MARGIN).ln(), high.ln()])
    }

    /// With the recurrences as far as they have come.
    fn scan(&self, criterion: Criterion) -> Result<(Best, Scan)> {
        let [low, high] = self.range(criterion)?;
        // The recurrences' share at each scale so far, from which their determinant is carried on.
        let mut shares: Vec<(f64, Point)> = Vec::new();
        let share_at = |log_scale: f64, shares: &[(f64, Point)]| {
            let below = shares
                .iter()
                .rfind(|share| share.0 <= log_scale)
                .map(|share| (log_scale - share.0, &share.1));
            self.known_of_recurrences(log_scale.exp(), false)
                .integrated_from(below)
        };
        let whole = |log_scale: f64, share: &Point| {
            Ok(self.solved(log_scale.exp(), None)?.0.plus(1.0, share))
        };
        let mut scan = Scan::default();
        for log_scale in (0..=((high - low) / STEP) as usize).map(|step| low + STEP * step as f64) {
            let share = share_at(log_scale, &shares);
            let point: Point = whole(log_scale, &share)?;
            shares.push((log_scale, share));
            scan.add(log_scale, &point, criterion);
            if point.least_cost_above(criterion) > scan.least_cost() + 1e-6
                && !scan.minima().is_empty()
            {
                break;
            }
        }
        let mut cost = |log_scale| {
            whole(log_scale, &share_at(log_scale, &shares)).map(|point| point.cost(criterion))
        };
        Ok((scan.best(RESOLUTION[0], &mut cost)?, scan))
    }

    fn is_settled(&self, log_scale: f64) -> bool {
        self.recurrences.iter().all(|runs| {
            !runs
                .unsettled(log_scale.exp(), TOLERANCE[0])
                .contains(&true)
        })
    }

    /// Takes a quarter more steps, and at least `fewest`.
    fn advance(&mut self, fewest: usize) -> Result {
        self.recurrences.iter_mut().try_for_each(|runs| {
            (0..fewest.max(runs.steps / 4)).try_for_each(|_| runs.step(|_| true))
        })
    }

    /// Scans what is known, and takes more steps until the best scale is settled and no better one is in sight.
    ///
    /// In a continuous spectrum, the scale up to which the recurrences are settled grows like their steps. At a
    /// gap it grows exponentially, and what lies beyond the gap can hold a better optimum. So they go on while
    /// that scale grows fast.
    fn by_scans(&mut self, criterion: Criterion) -> Result<Best> {
        self.advance(2)?;
        let mut earlier_reach = f64::NEG_INFINITY;
        loop {
            let (best, scan) = self.scan(criterion)?;
            let scales: Vec<f64> = scan.points.iter().map(|point| point.0).collect();
            let settled = scales.partition_point(|&log_scale| self.is_settled(log_scale));
            if settled == scales.len() {
                return Ok(best);
            }
            let reach = scales[settled];
            let needed = match best {
                Best::At(log_scale) => log_scale + STEP,
                Best::Zero => scales[0] + MARGIN.ln(),
                Best::Infinite => f64::INFINITY,
            };
            let is_covered = reach > needed;
            if is_covered && reach < earlier_reach + 2.5 * STEP {
                return Ok(best);
            }
            earlier_reach = if is_covered { reach } else { f64::NEG_INFINITY };
            self.advance(if is_covered { 16 } else { 4 })?;
        }
    }

    /// Walks from the balanced scale to either side, until the cost can no longer be better there. Once a
    /// minimum is known, solves that take far more iterations than any so far end the walk too.
    fn by_solves(&self, criterion: Criterion) -> Result<Best> {
        let start = self.refits[0].balanced_scale()?.ln();
        ensure_scale(start.is_finite())?;
        let (first, mut iterations) = self.solved(start.exp(), None)?;
        let mut scan = Scan::default();
        scan.add(start, &first, criterion);
        // Each side's direction and last point.
        let mut sides = vec![(-1.0, start, first), (1.0, start, first)];
        while let Some(side) = (0..sides.len()).min_by(|&a, &b| {
            sides[a]
                .2
                .cost(criterion)
                .total_cmp(&sides[b].2.cost(criterion))
        }) {
            let (direction, from, last) = sides.swap_remove(side);
            let is_exploring = scan
                .minima()
                .first()
                .is_some_and(|&place| scan.points[place].1 < last.cost(criterion));
            let limit = if direction < 0.0 {
                last.least_cost_below(criterion)
            } else {
                last.least_cost_above(criterion)
            };
            if is_exploring && limit >= scan.least_cost()
                || (from - start).abs() > SOLVED_RANGE.ln()
            {
                continue;
            }
            let log_scale = from + direction * STEP * if is_exploring { 6.0 } else { 3.0 };
            match self.solved(
                log_scale.exp(),
                is_exploring.then_some(2 * iterations + 200),
            ) {
                Ok((point, taken)) => {
                    iterations = if is_exploring {
                        iterations
                    } else {
                        iterations.max(taken)
                    };
                    scan.add(log_scale, &point, criterion);
                    sides.push((direction, log_scale, point));
                }
                // A cost that had levelled off has its optimum at zero or infinity.
                Err(error)
                    if error.kind() == ErrorKind::NotConverged
                        && (is_exploring || scan.is_level_at(from)) => {}
                Err(error) => return Err(error),
            }
        }
        scan.best(RESOLUTION[1], &mut |log_scale| {
            Ok(self.solved(log_scale.exp(), None)?.0.cost(criterion))
        })
    }
}

fn ensure_scale(exists: bool) -> Result {
    ensure!(
        exists,
        InvalidInput,
        "there is no scale to find: the data equal the prior mean's, or the prior cannot affect them"
    );
    Ok(())
}
