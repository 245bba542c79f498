//! The criteria as functions of the scale, and the search for the least of their minima.
//!
//! A criterion has a local minimum for each group of unknowns in like units, so the whole range is scanned.

use super::{Criterion, Figure};
use crate::Result;
use crate::error::fail;

/// The most local minima of a scan that are narrowed down.
const MOST_CANDIDATES: usize = 4;
/// A scale of zero or infinity beats a finite optimum only by more than this much of −2·ln p(y), or its like.
const SIGNIFICANT: f64 = 2.0;

/// Sums over data vectors, at one scale.
#[derive(Clone, Copy, Default)]
pub(super) struct Point {
    pub observations: f64,
    pub chi_square: f64,
    pub misfit: f64,
    /// The degrees of freedom for signal, and the observations less those.
    pub freedom: Figure,
    pub unexplained: f64,
    /// ln det H.
    pub log_determinant: Figure,
    /// The derivative of the freedom by ln s², where the determinant is to be integrated from it.
    pub slope: f64,
}

impl Point {
    /// self + count·other.
    pub fn plus(self, count: f64, other: &Self) -> Self {
        Self {
            observations: self.observations + count * other.observations,
            chi_square: self.chi_square + count * other.chi_square,
            misfit: self.misfit + count * other.misfit,
            freedom: self.freedom.plus(count, other.freedom),
            unexplained: self.unexplained + count * other.unexplained,
            log_determinant: self.log_determinant.plus(count, other.log_determinant),
            slope: self.slope + count * other.slope,
        }
    }

    /// With the determinant of a point `below`, whose ln s is `step` less, carried on by the corrected trapezoidal
    /// rule. Its derivative by ln s² is the freedom, and it is the freedom itself at the smallest scales.
    pub fn integrated_from(self, below: Option<(f64, &Self)>) -> Self {
        let value = below.map_or(self.freedom.value, |(step, below)| {
            let rise = step * (below.freedom.value + self.freedom.value)
                + step * step / 3.0 * (below.slope - self.slope);
            below.log_determinant.value + rise
        });
        Self {
            log_determinant: Figure::exact(value),
            ..self
        }
    }

    /// What the criterion minimises, for each observation.
    pub fn cost(&self, criterion: Criterion) -> f64 {
        let n = self.observations;
        match criterion {
            Criterion::Evidence => (self.chi_square + self.log_determinant.value) / n,
            Criterion::EvidenceWithNoise => {
                (self.chi_square / n).ln() + self.log_determinant.value / n
            }
            Criterion::CrossValidation => {
                (self.misfit / n).ln() - 2.0 * (self.unexplained / n).ln()
            }
            Criterion::Discrepancy => (self.misfit / n).ln().abs(),
        }
    }

    /// A limit below the cost at every smaller scale, where χ² and the misfit are larger.
    pub fn least_cost_below(&self, criterion: Criterion) -> f64 {
        let n = self.observations;
        match criterion {
            Criterion::Evidence => self.chi_square / n,
            Criterion::EvidenceWithNoise => (self.chi_square / n).ln(),
            Criterion::CrossValidation | Criterion::Discrepancy => (self.misfit / n).ln(),
        }
    }

    /// A limit below the cost at every larger scale, where the determinant is larger and the misfit smaller.
    pub fn least_cost_above(&self, criterion: Criterion) -> f64 {
        match criterion {
            Criterion::Evidence => self.log_determinant.value / self.observations,
            Criterion::Discrepancy => -(self.misfit / self.observations).ln(),
            Criterion::EvidenceWithNoise | Criterion::CrossValidation => f64::NEG_INFINITY,
        }
    }
}

/// Where the cost is least.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Best {
    /// At this logarithm of the scale.
    At(f64),
    Zero,
    Infinite,
}

impl Best {
    pub fn log_scale(self) -> Result<f64> {
        match self {
            Self::At(log_scale) => Ok(log_scale),
            Self::Zero => {
                fail!(
                    InvalidInput,
                    "the best scale is zero: the data show no signal above the noise. Check the noise's std"
                )
            }
            Self::Infinite => {
                fail!(
                    InvalidInput,
                    "the best scale is infinite: no prior fits the data closely enough. Check the noise's std"
                )
            }
        }
    }
}

/// The costs at some logarithms of the scale, in rising order of scale.
#[derive(Default)]
pub(super) struct Scan {
    pub points: Vec<(f64, f64)>,
    pub observations: f64,
}

impl Scan {
    pub fn add(&mut self, log_scale: f64, point: &Point, criterion: Criterion) {
        let cost = point.cost(criterion);
        if cost.is_finite() || criterion == Criterion::Discrepancy && !cost.is_nan() {
            self.points.insert(
                self.points.partition_point(|point| point.0 < log_scale),
                (log_scale, cost),
            );
        }
        self.observations = point.observations;
    }

    pub fn least_cost(&self) -> f64 {
        self.points
            .iter()
            .map(|point| point.1)
            .fold(f64::INFINITY, f64::min)
    }

    /// Whether the cost is the same at the end of the scan that is at `log_scale` as at the point beside it.
    pub fn is_level_at(&self, log_scale: f64) -> bool {
        let is_level = |pair: &[(f64, f64)]| (pair[0].1 - pair[1].1).abs() < 1e-5;
        self.points
            .windows(2)
            .any(|pair| pair.iter().any(|point| point.0 == log_scale) && is_level(pair))
    }

    /// The places of the local minima that are deeper than rounding on both sides, best first.
    pub fn minima(&self) -> Vec<usize> {
        let points = &self.points;
        let is_minimum = |&place: &usize| {
            let cost = points[place].1;
            let rises = |side: &mut dyn Iterator<Item = &(f64, f64)>| {
                side.take_while(|point| point.1 >= cost)
                    .any(|point| point.1 > cost + 1e-9 * cost.abs().max(1.0))
            };
            rises(&mut points[..place].iter().rev()) && rises(&mut points[place + 1..].iter())
        };
        let mut minima: Vec<usize> = (0..points.len()).filter(is_minimum).collect();
        minima.sort_by(|&a, &b| points[a].1.total_cmp(&points[b].1));
        minima
    }

    /// Narrows each promising minimum down to `resolution`, and compares them and the two ends.
    pub fn best(&self, resolution: f64, cost: &mut dyn FnMut(f64) -> Result<f64>) -> Result<Best> {
        let (Some(first), Some(last)) = (self.points.first(), self.points.last()) else {
            return Ok(Best::Zero);
        };
        let (end, at_end) = if last.1 < first.1 {
            (Best::Infinite, last.1)
        } else {
            (Best::Zero, first.1)
        };
        let mut best = end;
        let mut lowest = at_end + SIGNIFICANT / self.observations;
        for place in self.minima().into_iter().take(MOST_CANDIDATES) {
            let [below, middle, above] =
                [place - 1, place, place + 1].map(|place| self.points[place]);
            // A smooth cost dips below its middle point by less than it rises to its neighbours.
            if middle.1 - (below.1.max(above.1) - middle.1) < lowest {
                let (log_scale, least) = narrow([below.0, above.0], middle, resolution, cost)?;
                if least < lowest {
                    best = Best::At(log_scale);
                    lowest = least;
                }
            }
        }
        Ok(best)
    }
}

/// Golden sections, from a point between `low` and `high` whose cost is below theirs.
fn narrow(
    [mut low, mut high]: [f64; 2],
    (mut middle, mut lowest): (f64, f64),
    resolution: f64,
    cost: &mut dyn FnMut(f64) -> Result<f64>,
) -> Result<(f64, f64)> {
    while high - low > resolution {
        let trial = middle
            + 0.382
                * if high - middle > middle - low {
                    high - middle
                } else {
                    low - middle
                };
        let at_trial = cost(trial)?;
        let (better, worse) = if at_trial < lowest {
            (trial, middle)
        } else {
            (middle, trial)
        };
        middle = better;
        lowest = lowest.min(at_trial);
        if worse < better {
            low = worse
        } else {
            high = worse
        }
    }
    Ok((middle, lowest))
}
