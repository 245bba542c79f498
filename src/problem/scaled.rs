//! Iterating where H is not known to be above I, and cannot be factored.
//!
//! The solver stops at a backward error of rounding, which says little of columns in small units or
//! rows of small weight. Where there are such, it works on columns of unit length, and further solves
//! show what the first could not:
//!
//! - A solve for a known random answer finds the weakest directions, and any null space.
//! - A solve on the null space's columns, in the user's units, finds the shortest answer.
//! - Solves for the residual correct the unknowns that are too light to count in the first.

use std::cell::Cell;

use super::job::Job;
use super::least_squares::Run;
use super::{Mapping, Preconditioning, Ran, product};
use crate::Result;
use crate::gaussian::{BoxedOperator, NoiseWeights};
use crate::krylov::{Accuracy, Penalty, Solved, Stop, Tolerance, Weighting, diagonal_roots};
use crate::operator::{LinearOperator, Product, Transpose, Weights, masked};
use crate::vector::{Probes, Real, Space, Vector, convert, epsilon, length, power_of_two_near, scaled};

/// Columns and rows whose lengths differ by no more than this hide nothing from the solver.
const MILD_COLUMNS: f64 = 1e3;
const MILD_ROWS: f64 = 1e5;
const PROBES: usize = 3;
/// Beside a covariance, flat columns get this length. Its spectrum starts at 1, and flat unknowns
/// converge fastest from inside it.
const FLAT_LENGTH: f64 = 16.0;
const MOST_CORRECTIONS: usize = 3;

pub(super) struct Scaled<'a, 'p, V: Vector + ?Sized> {
    job: &'a Job<'a, 'p, V>,
    /// The first solve as it would be without scaling.
    plain: Run<'a, 'p, V>,
    mapping: &'a Mapping<'p, V>,
    weights: &'a NoiseWeights<'a, V>,
    /// L, or the Q of a precision. Absent without a prior, and under a metric.
    penalty: Option<BoxedOperator<'a, V>>,
    /// What a later solve's stop was, if not of its own accord.
    interruption: Cell<Option<Stop>>,
}

/// One solve on scaled columns.
struct Problem<'a, V: Vector + ?Sized> {
    /// x is these times the solver's unknown. A zero leaves a column out.
    units: &'a [f64],
    data: &'a V,
    /// The penalty is on x less this.
    centre: Option<&'a [f64]>,
    /// The answer so far, unless this is the solve that finds it.
    answer: Option<&'a Solved<V>>,
}

impl<'a, 'p, V: Vector + ?Sized> Scaled<'a, 'p, V> {
    pub fn new(job: &'a Job<'a, 'p, V>, plain: Run<'a, 'p, V>) -> Result<Self> {
        let (mapping, weights) = (plain.mapping, plain.weights);
        let penalty: Option<BoxedOperator<'a, V>> = match mapping.penalty() {
            Penalty::Regulariser(operator) | Penalty::Precision(operator) => Some(Box::new(operator)),
            Penalty::None => None,
            _ if mapping.covariance.is_some() => None,
            _ => Some(Box::new(Weights::<V>(mapping.mask(job.problem.like)?))),
        };
        Ok(Self { job, plain, mapping, weights, penalty, interruption: Cell::new(None) })
    }

    pub async fn solve(&self) -> Result<(Solved<V>, Ran)> {
        let (space, mapping) = (&self.mapping.space, self.mapping);
        let row_weights = self.row_weights()?;
        let lengths = self.column_lengths(&row_weights)?;
        let is_free = |j: &usize| mapping.covariance.is_none() || mapping.flat.iter().any(|flat| flat.contains(j));
        let free: Vec<usize> = (0..lengths.len()).filter(is_free).collect();
        let (shortest, longest) = extremes(free.iter().map(|&j| lengths[j]), space)?;
        let columns_are_mild = longest <= MILD_COLUMNS * shortest;
        let target = if mapping.covariance.is_some() { FLAT_LENGTH } else { 1.0 };
        let mut units = vec![1.0; lengths.len()];
        for &j in &free {
            units[j] =
                power_of_two_near(target / if columns_are_mild || lengths[j] == 0.0 { longest } else { lengths[j] });
        }
        let is_mild = columns_are_mild && mapping.covariance.is_none() && self.rows_are_mild(&units, &row_weights)?;
        if is_mild || self.job.choices.preconditioner.is_some() {
            return self.as_it_is().await;
        }

        let first = Problem { units: &units, data: &*self.job.data, centre: None, answer: None };
        let (mut solved, mut ran) = self.run(first).await?;
        if !columns_are_mild {
            ran.preconditioning = Preconditioning::Diagonal;
        }
        let ended_by_itself = solved.summary.stop.converged() || solved.summary.stop == Stop::PrecisionLimit;
        if ended_by_itself && solved.summary.stop != Stop::ZeroAnswer && self.plain.load.is_none() {
            // Under a metric, only the flat columns can be dependent or light.
            let free_units: Vec<f64> = (0..units.len()).map(|j| if is_free(&j) { units[j] } else { 0.0 }).collect();
            let relative = Box::pin(self.verify(&mut solved, &free_units, columns_are_mild)).await?;
            let accuracy = Accuracy::Estimate { relative: relative.max(self.hidden_by_metric(&solved, &row_weights)?) };
            let verdict = Stop::at_floor(accuracy, self.job.limits.tolerance, epsilon::<V>());
            solved.summary.stop = self.interruption.get().unwrap_or(verdict);
            solved.summary.accuracy = accuracy;
        }
        Ok((solved, ran))
    }

    /// The solve without scaling, which can share its products with others.
    async fn as_it_is(&self) -> Result<(Solved<V>, Ran)> {
        let ones = self.mapping.mask(self.job.problem.like)?;
        let penalty = match self.mapping.penalty() {
            Penalty::Unit => Penalty::Masked(&*ones),
            other => other,
        };
        self.job.run(Run { penalty, ..self.plain.clone() }).await
    }

    /// Mends what scaling may have left wrong in `solved`, and returns its relative error.
    async fn verify(&self, solved: &mut Solved<V>, units: &[f64], units_are_equal: bool) -> Result<f64> {
        let space = &self.mapping.space;
        let mut error = solved.summary.accuracy.relative();
        if space.max_abs(units)? == 0.0 {
            return Ok(error);
        }
        let known = times(&Probes::from_offset(space.held().start).host(units.len()), units);
        let recovered = self.reproduce(&known, units, solved).await?;
        solved.conditioning.include(recovered.conditioning);
        let mut null = known;
        null.axpby(-1.0, &self.unknown_of(&recovered)?, 1.0);
        let blur = (1e3 * epsilon::<V>() * solved.conditioning.number()).min(1e-3);
        let dependent: Vec<bool> = null.iter().zip(units).map(|(null, unit)| null.abs() > blur * unit).collect();
        let dependent_units = || units.iter().zip(&dependent).map(|(&unit, &is)| if is { unit } else { 0.0 });
        let (least, most) = extremes(dependent_units(), space)?;

        if most > 0.0 && self.is_seen(&null, units)? {
            return Ok(1.0);
        }
        error = error.max(self.correct(solved, units).await?);
        if most > least && !units_are_equal {
            let part = times(&self.unknown_of(solved)?, &convert_flags(&dependent));
            let equal: Vec<f64> = dependent_units().map(|unit| unit.min(least)).collect();
            let shortest = self.reproduce(&part, &equal, solved).await?;
            let mut change = self.unknown_of(&shortest)?;
            change.axpby(-1.0, &part, 1.0);
            self.add(solved, &change)?;
            // A part that this solve could not see is missing now, and shows in a correction.
            let moved = self.correction(solved, units).await?;
            error = error.max(moved).max(shortest.summary.accuracy.relative());
        }
        Ok(error)
    }

    /// The relative error that light rows could hide under a metric, where no solve can look for it.
    fn hidden_by_metric(&self, solved: &Solved<V>, row_weights: &[f64]) -> Result<f64> {
        if self.mapping.covariance.is_none() {
            return Ok(0.0);
        }
        let variances = &self.job.problem.prior.rounding(self.job.problem.like)?.magnitudes;
        let stds: Vec<f64> = (0..self.mapping.space.total()).map(|cell| variances.at(cell).as_f64().sqrt()).collect();
        if self.rows_are_mild(&stds, row_weights)? {
            return Ok(0.0);
        }
        // All that is known then is that the prior keeps H above I.
        let mut conditioning = solved.conditioning;
        conditioning.inverse = conditioning.inverse.max(1.0);
        let size = solved.penalty.sqrt();
        Ok(conditioning.error(epsilon::<V>(), solved.misfit.sqrt(), size) / size)
    }

    /// Whether some row tells a direction that the solver took for null from zero, and was too light to
    /// be seen. The shortest answer is also the right one for a unit penalty, so its rows do not count.
    fn is_seen(&self, null: &[f64], units: &[f64]) -> Result<bool> {
        let row_weights = self.row_weights()?;
        let counted = if matches!(self.mapping.penalty(), Penalty::Unit) { row_weights.len() } else { usize::MAX };
        let image = self.stacked_image(null, &row_weights)?.into_iter().take(counted);
        let is_seen =
            image.zip(self.row_lengths(units, &row_weights)?).any(|(entry, length)| entry.abs() > 1e-3 * length);
        Ok(!self.job.problem.spaces.everywhere(!is_seen)?)
    }

    /// Corrects `solved` until its error in the user's units is small, and returns that.
    async fn correct(&self, solved: &mut Solved<V>, units: &[f64]) -> Result<f64> {
        let space = &self.mapping.space;
        let tolerance = Tolerance::relative(self.job.limits.tolerance, epsilon::<V>());
        let x = self.unknown_of(solved)?;
        let own = space.length(length(&x))?;
        let unscaled = x.iter().zip(units).map(|(x, &unit)| if unit > 0.0 { x / unit } else { 0.0 });
        let scaled = space.length(length(&unscaled.collect::<Vec<_>>()))?;
        let residual = |solved: &Solved<V>| (solved.misfit + solved.penalty).sqrt();
        let conditioning = solved.conditioning;
        let in_scaled_units = conditioning.error(epsilon::<V>(), residual(solved), scaled) / scaled;

        // At worst, all of that error is in the lightest column.
        let magnification = space.max_abs(units)? / own;
        let mut error = in_scaled_units * scaled * magnification;
        for _ in 0..if self.mapping.covariance.is_some() { 0 } else { MOST_CORRECTIONS } {
            if error <= tolerance || self.interruption.get().is_some() {
                break;
            }
            let moved = self.correction(solved, units).await?;
            error = moved + magnification * conditioning.error(epsilon::<V>(), residual(solved), 0.0);
        }
        // The same worst case for the rounding of y′, and what it really does if that could matter.
        let in_data = conditioning.inverse.sqrt() * self.job.whitened_data_rounding(self.weights)?;
        let mut by_data = magnification * in_data;
        if let Some(rounding) = self.job.data_rounding().filter(|_| by_data > tolerance) {
            let mut probes = Probes::from_offset(self.job.problem.spaces.observations.held().start);
            by_data = 0.0;
            for _ in 0..PROBES {
                let data = self.upload(&times(&convert(rounding), &probes.host(rounding.len())))?;
                let (moved, _) = self.run(Problem { units, data: &data, centre: None, answer: Some(solved) }).await?;
                by_data += space.length(length(&self.unknown_of(&moved)?))? / own;
            }
        }
        Ok((error + by_data).max(in_scaled_units + in_data / scaled))
    }

    /// Adds the solution for the residual to `solved`, and returns its relative size.
    async fn correction(&self, solved: &mut Solved<V>, units: &[f64]) -> Result<f64> {
        if self.mapping.covariance.is_some() {
            return Ok(0.0);
        }
        let space = &self.mapping.space;
        let mut x = self.unknown_of(solved)?;
        let mut residual = self.image(&x)?;
        residual.axpby(1.0, &self.job.data, -1.0);
        x.scale(-1.0);
        let problem = Problem { units, data: &*residual, centre: Some(&x), answer: Some(solved) };
        let (corrected, _) = self.run(problem).await?;
        let change = self.unknown_of(&corrected)?;
        self.add(solved, &change)?;
        (solved.residual, solved.misfit, solved.penalty) = (corrected.residual, corrected.misfit, corrected.penalty);
        Ok(space.length(length(&change))? / space.length(length(&x))?)
    }

    /// The solution, shortest in these `units`, of the problem that `x` solves exactly.
    async fn reproduce(&self, x: &[f64], units: &[f64], answer: &Solved<V>) -> Result<Solved<V>> {
        let problem = Problem { units, data: &*self.image(x)?, centre: Some(x), answer: Some(answer) };
        Ok(self.run(problem).await?.0)
    }

    /// Runs the solver. The result is in the user's units.
    async fn run(&self, problem: Problem<'_, V>) -> Result<(Solved<V>, Ran)> {
        let (units, is_first) = (problem.units, problem.answer.is_none());
        let scaling = Weights::<V>(self.upload(units)?);
        let operator = Product::new(&self.mapping.mapped, &scaling)?;
        let is_precision = matches!(self.mapping.penalty(), Penalty::Precision(_));
        let over_units = |x: &[f64]| -> Vec<f64> {
            x.iter().zip(units).map(|(x, &unit)| if unit > 0.0 { x / unit } else { 0.0 }).collect()
        };
        let scaled_penalty = self.penalty.as_ref().map(|penalty| -> Result<BoxedOperator<'_, V>> {
            Ok(if is_precision {
                Box::new(masked(penalty, &convert(units), self.job.problem.like)?)
            } else {
                Box::new(Product::new(penalty, &scaling)?)
            })
        });
        let scaled_penalty = scaled_penalty.transpose()?;
        let has_metric = is_first && self.mapping.covariance.is_some();
        let ones = self.mapping.mask(self.job.problem.like)?;
        let penalty = match &scaled_penalty {
            Some(precision) if is_precision => Penalty::Precision(precision),
            Some(regulariser) => Penalty::Regulariser(regulariser),
            None if has_metric => Penalty::Masked(&*ones),
            None => Penalty::None,
        };
        let penalty_data = self.penalty.as_ref().zip(problem.centre).map(|(penalty, centre)| {
            if is_precision { self.upload(&over_units(centre)) } else { product(penalty, &*self.upload(centre)?) }
        });
        let penalty_data = penalty_data.transpose()?;
        let start =
            self.plain.start.filter(|_| is_first).map(|start| self.upload(&over_units(&convert(&start.to_host()?))));
        let start = start.transpose()?;
        let load = self.plain.load.map(|load| product(&scaling, load)).transpose()?;

        let so_far = problem.answer.map(|answer| self.unknown_of(answer)).transpose()?;
        let accuracy = problem.answer.map(|answer| answer.summary.accuracy);
        let iterate = move |own: Vec<f64>| so_far.clone().unwrap_or_else(|| times(&own, units));
        let run = Run {
            operator: Some(&operator),
            data: problem.data,
            penalty,
            penalty_data: penalty_data.as_deref(),
            has_metric,
            start: start.as_deref(),
            load: load.as_deref(),
            limits: self.job.limits().showing(accuracy, iterate),
            ..self.plain.clone()
        };
        let (mut solved, ran) = self.job.run(run).await?;
        for vector in solved.x.each_mut() {
            let unscaled = product(&scaling, &*vector)?;
            vector.axpby(1.0, &unscaled, 0.0);
        }
        let stop = solved.summary.stop;
        if !stop.converged() && stop != Stop::PrecisionLimit {
            self.interruption.set(self.interruption.get().or(Some(stop)));
        }
        Ok((solved, ran))
    }

    /// The roots of the diagonal of the noise's weighting M, or about those.
    fn row_weights(&self) -> Result<Vec<f64>> {
        Ok(match self.weights.weighting() {
            Weighting::Diagonal(None) => vec![1.0; self.job.data.len()],
            Weighting::Diagonal(Some(weights)) => {
                weights.to_host()?.iter().map(|weight| weight.as_f64().sqrt()).collect()
            }
            Weighting::Full(precision, _) => diagonal_roots(precision, self.job.problem.like)?,
        })
    }

    /// About the length of each column of [Σ^(−½)GA; L], from its products with random vectors.
    fn column_lengths(&self, row_weights: &[f64]) -> Result<Vec<f64>> {
        let (mapping, like) = (self.mapping, self.job.problem.like);
        let gain = self.weights.gain * mapping.scalar;
        let mut probes = Probes::from_offset(self.job.problem.spaces.observations.held().start);
        let mut of_penalty = Probes::from_offset(mapping.space.held().start + 1);
        let mut lengths = vec![0.0f64; mapping.space.held().len()];
        for _ in 0..PROBES {
            let probe = self.upload(&times(&probes.host(row_weights.len()), row_weights))?;
            self.job.count_products(1);
            lengthen(&mut lengths, gain, &*product(&Transpose::new(&mapping.mapped), &*probe)?)?;
            if let Some(l) = self.penalty.as_ref().filter(|_| !matches!(mapping.penalty(), Penalty::Precision(_))) {
                lengthen(&mut lengths, 1.0, &*product(&Transpose::new(l), &*of_penalty.next(like, l.shape().rows)?)?)?;
            }
        }
        if let Some(roots) = self.precision_roots()? {
            lengths.iter_mut().zip(roots).for_each(|(length, root)| *length = length.hypot(root));
        }
        Ok(lengths)
    }

    /// About the roots of the diagonal of a precision.
    fn precision_roots(&self) -> Result<Option<Vec<f64>>> {
        let Penalty::Precision(precision) = self.mapping.penalty() else { return Ok(None) };
        diagonal_roots(precision, self.job.problem.like).map(Some)
    }

    /// [Σ^(−½)GA; L]·x, with only the diagonal of Σ. A precision's root is taken to be diagonal too.
    fn stacked_image(&self, x: &[f64], row_weights: &[f64]) -> Result<Vec<f64>> {
        let mut image = times(&convert(&self.image(x)?.to_host()?), row_weights);
        image.scale(self.weights.gain);
        match (self.precision_roots()?, &self.penalty) {
            (Some(roots), _) => image.extend(times(x, &roots)),
            (None, Some(l)) => image.extend(convert::<_, f64>(&product(l, &*self.upload(x)?)?.to_host()?)),
            (None, None) => {}
        }
        Ok(image)
    }

    /// About the length of each row of that matrix, on columns in these `units`.
    fn row_lengths(&self, units: &[f64], row_weights: &[f64]) -> Result<Vec<f64>> {
        let mut probes = Probes::from_offset(self.mapping.space.held().start);
        let mut lengths = Vec::new();
        for _ in 0..PROBES {
            let image = self.stacked_image(&times(&probes.host(units.len()), units), row_weights)?;
            lengths.resize(image.len(), 0.0);
            lengthen(&mut lengths, 1.0, &image[..])?;
        }
        Ok(lengths)
    }

    fn rows_are_mild(&self, units: &[f64], row_weights: &[f64]) -> Result<bool> {
        let lengths = self.row_lengths(units, row_weights)?.into_iter();
        let (shortest, longest) = extremes(lengths, &self.job.problem.spaces.observations)?;
        Ok(longest <= MILD_ROWS * shortest)
    }

    /// G·A·x.
    fn image(&self, x: &[f64]) -> Result<V::Owned> {
        self.job.count_products(1);
        product(&self.mapping.mapped, &*scaled(self.mapping.scalar, &*self.upload(x)?)?)
    }

    fn upload(&self, values: &[f64]) -> Result<V::Owned> {
        self.job.problem.like.upload(convert(values))
    }

    fn unknown_of(&self, solved: &Solved<V>) -> Result<Vec<f64>> {
        Ok(convert(&solved.x.primal().to_host()?))
    }

    /// Under a metric, `change` is on flat entries alone, where the metric is the identity.
    fn add(&self, solved: &mut Solved<V>, change: &[f64]) -> Result {
        let change = self.upload(change)?;
        solved.x.each_mut().for_each(|vector| vector.axpby(1.0, &change, 1.0));
        Ok(())
    }
}

fn times(x: &[f64], factors: &[f64]) -> Vec<f64> {
    x.iter().zip(factors).map(|(x, factor)| x * factor).collect()
}

fn convert_flags(flags: &[bool]) -> Vec<f64> {
    flags.iter().copied().map(f64::from).collect()
}

/// Adds one probe's `image`, times `factor`, to root mean squares over all probes.
fn lengthen<V: Vector + ?Sized>(lengths: &mut [f64], factor: f64, image: &V) -> Result {
    let share = factor / (PROBES as f64).sqrt();
    lengths.iter_mut().zip(image.to_host()?).for_each(|(length, entry)| *length = length.hypot(share * entry.as_f64()));
    Ok(())
}

/// The least that is not zero and the most, over all processes.
fn extremes(lengths: impl Iterator<Item = f64>, space: &Space<'_>) -> Result<(f64, f64)> {
    let positive = lengths.filter(|&length| length > 0.0);
    let (least, most) =
        positive.fold((f64::INFINITY, 0.0f64), |(least, most), length| (least.min(length), most.max(length)));
    Ok((space.min(least)?, space.max(most)?))
}
