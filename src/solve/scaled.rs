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

use super::Ran;
use super::iterate::Iteration;
use crate::Result;
use crate::formulation::{Operators, Posed};
use crate::gaussian::BoxedOperator;
use crate::krylov::{
    Accuracy, Guess, Kind, Penalty, RightHandSide, Solved, Stop, System, Tolerance, Weighting,
    diagonal_roots,
};
use crate::model::Data;
use crate::operator::{LinearOperator, Product, Transpose, Weights, masked, product};
use crate::precondition::Preconditioning;
use crate::vector::{
    Probes, Real, Space, Vector, convert, epsilon, length, power_of_two_near, scaled,
};

/// Columns and rows whose lengths differ by no more than this hide nothing from the solver.
const MILD_COLUMNS: f64 = 1e3;
const MILD_ROWS: f64 = 1e5;
const PROBES: usize = 3;
/// Beside a covariance, flat columns get this length. Its spectrum starts at 1, and flat unknowns
/// converge fastest from inside it.
const FLAT_LENGTH: f64 = 16.0;
const MOST_CORRECTIONS: usize = 3;

pub(super) struct Scaled<'a, 'b, V: Vector + ?Sized> {
    iteration: &'a Iteration<'a, 'b, V>,
    /// The system as it is without scaling.
    plain: System<'a, V>,
    operators: &'a Operators<'a, V>,
    data: &'a Data<'a, V>,
    /// L, or the Q of a precision. Absent without a prior, and under a metric.
    penalty: Option<BoxedOperator<'a, V>>,
    /// What a later solve's stop was, if not of its own accord.
    interruption: Cell<Option<Stop>>,
}

/// One solve on scaled columns.
struct Subproblem<'a, V: Vector + ?Sized> {
    /// x is these times the solver's unknown. A zero leaves a column out.
    units: &'a [f64],
    data: &'a V,
    /// The penalty is on x less this.
    centre: Option<&'a [f64]>,
    /// The answer so far, unless this is the solve that finds it.
    answer: Option<&'a Solved<V>>,
}

impl<'a, 'b, V: Vector + ?Sized> Scaled<'a, 'b, V> {
    pub fn new(iteration: &'a Iteration<'a, 'b, V>, plain: System<'a, V>) -> Result<Self> {
        let Posed {
            operators, data, ..
        } = iteration.posed;
        let penalty: Option<BoxedOperator<'a, V>> = match operators.penalty() {
            Penalty::Regulariser(operator) | Penalty::Precision(operator) => {
                Some(Box::new(operator))
            }
            Penalty::None => None,
            _ if operators.covariance.is_some() => None,
            _ => Some(Box::new(Weights::<V>(operators.mask(data.model.like)?))),
        };
        Ok(Self {
            iteration,
            plain,
            operators,
            data,
            penalty,
            interruption: Cell::new(None),
        })
    }

    pub async fn solve(&self) -> Result<(Solved<V>, Ran)> {
        let space = &self.operators.space;
        let operators = self.operators;
        let row_weights = self.row_weights()?;
        let lengths = self.column_lengths(&row_weights)?;
        let is_free = |j: &usize| {
            operators.covariance.is_none() || operators.flat.iter().any(|flat| flat.contains(j))
        };
        let free: Vec<usize> = (0..lengths.len()).filter(is_free).collect();
        let (shortest, longest) = extremes(free.iter().map(|&j| lengths[j]), space)?;
        let columns_are_mild = longest <= MILD_COLUMNS * shortest;
        let target = if operators.covariance.is_some() {
            FLAT_LENGTH
        } else {
            1.0
        };
        let mut units = vec![1.0; lengths.len()];
        for &j in &free {
            units[j] = power_of_two_near(
                target
                    / if columns_are_mild || lengths[j] == 0.0 {
                        longest
                    } else {
                        lengths[j]
                    },
            );
        }
        // A unit penalty is here because the bound has failed, so its answer has to be verified.
        let is_mild = columns_are_mild
            && operators.covariance.is_none()
            && !matches!(operators.penalty(), Penalty::Unit)
            && self.rows_are_mild(&units, &row_weights)?;
        if is_mild || self.iteration.request.choices.preconditioner.is_some() {
            return self.as_it_is().await;
        }

        let first = Subproblem {
            units: &units,
            data: &*self.data.innovation,
            centre: None,
            answer: None,
        };
        let (mut solved, mut ran) = self.run(first).await?;
        if !columns_are_mild {
            ran.preconditioning = Preconditioning::Diagonal;
        }
        if !solved.summary.stop.is_interruption()
            && solved.summary.stop != Stop::ZeroAnswer
            && self.plain.right.normal.is_none()
        {
            // Under a metric, only the flat columns can be dependent or light.
            let free_units: Vec<f64> = (0..units.len())
                .map(|j| if is_free(&j) { units[j] } else { 0.0 })
                .collect();
            let relative =
                Box::pin(self.verify(&mut solved, &free_units, columns_are_mild)).await?;
            let accuracy = Accuracy::Estimate {
                relative: relative.max(self.in_widest_cell(&solved, &free_units)?),
            };
            let verdict =
                Stop::at_floor(accuracy, self.iteration.request.tolerance(), epsilon::<V>());
            solved.summary.stop = self.interruption.get().unwrap_or(verdict);
            solved.summary.accuracy = accuracy;
        }
        Ok((solved, ran))
    }

    /// The solve without scaling, which can share its products with others.
    async fn as_it_is(&self) -> Result<(Solved<V>, Ran)> {
        let ones = self.operators.mask(self.data.model.like)?;
        let penalty = match self.operators.penalty() {
            Penalty::Unit => Penalty::Masked(&*ones),
            other => other,
        };
        let system = System {
            kind: Kind::LeastSquares(penalty),
            ..self.plain.copied()
        };
        self.iteration
            .run(system, self.iteration.request.limits())
            .await
    }

    /// Mends what scaling may have left wrong in `solved`, and returns its relative error.
    async fn verify(
        &self,
        solved: &mut Solved<V>,
        units: &[f64],
        units_are_equal: bool,
    ) -> Result<f64> {
        let space = &self.operators.space;
        let mut error = solved.summary.accuracy.relative();
        if space.max_abs(units)? == 0.0 {
            return Ok(error);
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
        let dependent: Vec<bool> = null
            .iter()
            .zip(units)
            .map(|(null, unit)| null.abs() > blur * unit)
            .collect();
        let dependent_units = || {
            units
                .iter()
                .zip(&dependent)
                .map(|(&unit, &is)| if is { unit } else { 0.0 })
        };
        let (least, most) = extremes(dependent_units(), space)?;

        if most > 0.0 && self.is_seen(&null, units, (10.0 * blur).min(1e-3))? {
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

    /// Whether some row tells a direction that the solver took for null from zero, and was too light to
    /// be seen. The shortest answer is also the right one for a unit penalty, so its rows do not count.
    fn is_seen(&self, null: &[f64], units: &[f64], blur: f64) -> Result<bool> {
        let row_weights = self.row_weights()?;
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
            .any(|(entry, length)| entry.abs() > blur * length);
        Ok(!self.data.model.spaces.everywhere(!is_seen)?)
    }

    /// Corrects `solved` until its error in the user's units is small, and returns that.
    async fn correct(&self, solved: &mut Solved<V>, units: &[f64]) -> Result<f64> {
        let space = &self.operators.space;
        let tolerance = Tolerance::relative(self.iteration.request.tolerance(), epsilon::<V>());
        let x = self.unknown_of(solved)?;
        let own = space.length(length(&x))?;
        let unscaled = x
            .iter()
            .zip(units)
            .map(|(x, &unit)| if unit > 0.0 { x / unit } else { 0.0 });
        let scaled = space.length(length(&unscaled.collect::<Vec<_>>()))?;
        let residual = |solved: &Solved<V>| (solved.misfit + solved.penalty).sqrt();
        let conditioning = solved.conditioning;
        let in_scaled_units = conditioning.error(epsilon::<V>(), residual(solved), scaled) / scaled;

        // At worst, all of that error is in the lightest column.
        let magnification = space.max_abs(units)? / own;
        let mut error = in_scaled_units * scaled * magnification;
        for _ in 0..if self.operators.covariance.is_some() {
            0
        } else {
            MOST_CORRECTIONS
        } {
            if error <= tolerance || self.interruption.get().is_some() {
                break;
            }
            let moved = self.correction(solved, units).await?;
            error =
                moved + magnification * conditioning.error(epsilon::<V>(), residual(solved), 0.0);
        }
        // The same worst case for the rounding of y′, and what it really does if that could matter.
        let in_data = conditioning.inverse.sqrt() * self.data.whitened_rounding()?;
        let mut by_data = magnification * in_data;
        if let Some(rounding) = self.data.rounding.filter(|_| by_data > tolerance) {
            let mut probes = Probes::from_offset(self.data.model.spaces.observations.held().start);
            by_data = 0.0;
            for _ in 0..PROBES {
                let data = self.upload(&times(&convert(rounding), &probes.host(rounding.len())))?;
                let (moved, _) = self
                    .run(Subproblem {
                        units,
                        data: &data,
                        centre: None,
                        answer: Some(solved),
                    })
                    .await?;
                by_data += space.length(length(&self.unknown_of(&moved)?))? / own;
            }
        }
        Ok((error + by_data).max(in_scaled_units + in_data / scaled))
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

    /// Runs the solver. The result is in the user's units.
    async fn run(&self, problem: Subproblem<'_, V>) -> Result<(Solved<V>, Ran)> {
        let units = problem.units;
        let is_first = problem.answer.is_none();
        let scaling = Weights::<V>(self.upload(units)?);
        let operator = Product::new(&self.operators.matrix, &scaling)?;
        let is_precision = matches!(self.operators.penalty(), Penalty::Precision(_));
        let over_units = |x: &[f64]| -> Vec<f64> {
            x.iter()
                .zip(units)
                .map(|(x, &unit)| if unit > 0.0 { x / unit } else { 0.0 })
                .collect()
        };
        let scaled_penalty = self
            .penalty
            .as_ref()
            .map(|penalty| -> Result<BoxedOperator<'_, V>> {
                Ok(if is_precision {
                    Box::new(masked(penalty, &convert(units), self.data.model.like)?)
                } else {
                    Box::new(Product::new(penalty, &scaling)?)
                })
            });
        let scaled_penalty = scaled_penalty.transpose()?;
        let has_metric = is_first && self.operators.covariance.is_some();
        let ones = self.operators.mask(self.data.model.like)?;
        let penalty = match &scaled_penalty {
            Some(precision) if is_precision => Penalty::Precision(precision),
            Some(regulariser) => Penalty::Regulariser(regulariser),
            None if has_metric => Penalty::Masked(&*ones),
            None => Penalty::None,
        };
        let penalty_data = self
            .penalty
            .as_ref()
            .zip(problem.centre)
            .map(|(penalty, centre)| {
                if is_precision {
                    self.upload(&over_units(centre))
                } else {
                    product(penalty, &*self.upload(centre)?)
                }
            });
        let penalty_data = penalty_data.transpose()?;
        let start = self
            .plain
            .start
            .filter(|_| is_first)
            .map(|start| self.upload(&over_units(&convert(&start.x.to_host()?))));
        let start = start.transpose()?;
        let rhs = self
            .plain
            .right
            .normal
            .map(|rhs| product(&scaling, rhs))
            .transpose()?;

        let so_far = problem
            .answer
            .map(|answer| self.unknown_of(answer))
            .transpose()?;
        let accuracy = problem.answer.map(|answer| answer.summary.accuracy);
        let iterate = move |own: Vec<f64>| so_far.clone().unwrap_or_else(|| times(&own, units));
        let mut system = System {
            right: RightHandSide {
                data: problem.data,
                normal: rhs.as_deref(),
                in_penalty: penalty_data.as_deref(),
                ..self.plain.right
            },
            kind: Kind::LeastSquares(penalty),
            metric: self.plain.metric.filter(|_| has_metric),
            start: self
                .plain
                .start
                .zip(start.as_deref())
                .map(|(plain, x)| Guess { x, ..plain }),
            ..self.plain.copied()
        };
        system.matrix.operand.operator = &operator;
        system.matrix.operand.queue = None;
        let limits = self.iteration.request.limits().showing(accuracy, iterate);
        let (mut solved, ran) = self.iteration.run(system, limits).await?;
        for vector in solved.x.each_mut() {
            let unscaled = product(&scaling, &*vector)?;
            vector.axpby(1.0, &unscaled, 0.0);
        }
        let stop = solved.summary.stop;
        if stop.is_interruption() {
            self.interruption
                .set(self.interruption.get().or(Some(stop)));
        }
        Ok((solved, ran))
    }

    /// The roots of the diagonal of the noise's weighting M, or about those.
    fn row_weights(&self) -> Result<Vec<f64>> {
        Ok(match self.data.noise.weighting() {
            Weighting::Diagonal(None) => vec![1.0; self.data.innovation.len()],
            Weighting::Diagonal(Some(weights)) => weights
                .to_host()?
                .iter()
                .map(|weight| weight.as_f64().sqrt())
                .collect(),
            Weighting::Full(precision, _) => diagonal_roots(precision, self.data.model.like)?,
        })
    }

    /// About the length of each column of [Σ^(−½)GA; L], from its products with random vectors.
    fn column_lengths(&self, row_weights: &[f64]) -> Result<Vec<f64>> {
        let operators = self.operators;
        let like = self.data.model.like;
        let gain = self.data.noise.gain * operators.scalar;
        let mut probes = Probes::from_offset(self.data.model.spaces.observations.held().start);
        let mut of_penalty = Probes::from_offset(operators.space.held().start + 1);
        let mut lengths = vec![0.0f64; operators.space.held().len()];
        for _ in 0..PROBES {
            let probe = self.upload(&times(&probes.host(row_weights.len()), row_weights))?;
            self.data.forward.add(1);
            lengthen(
                &mut lengths,
                gain,
                &*product(&Transpose::new(&operators.matrix), &*probe)?,
            )?;
            if let Some(l) = self
                .penalty
                .as_ref()
                .filter(|_| !matches!(operators.penalty(), Penalty::Precision(_)))
            {
                lengthen(
                    &mut lengths,
                    1.0,
                    &*product(&Transpose::new(l), &*of_penalty.next(like, l.shape().rows)?)?,
                )?;
            }
        }
        if let Some(roots) = self.precision_roots()? {
            lengths
                .iter_mut()
                .zip(roots)
                .for_each(|(length, root)| *length = length.hypot(root));
        }
        Ok(lengths)
    }

    /// About the roots of the diagonal of a precision.
    fn precision_roots(&self) -> Result<Option<Vec<f64>>> {
        let Penalty::Precision(precision) = self.operators.penalty() else {
            return Ok(None);
        };
        diagonal_roots(precision, self.data.model.like).map(Some)
    }

    /// [Σ^(−½)GA; L]·x, with only the diagonal of Σ. A precision's root is taken to be diagonal too.
    fn stacked_image(&self, x: &[f64], row_weights: &[f64]) -> Result<Vec<f64>> {
        let mut image = times(&convert(&self.image(x)?.to_host()?), row_weights);
        image.scale(self.data.noise.gain);
        match (self.precision_roots()?, &self.penalty) {
            (Some(roots), _) => image.extend(times(x, &roots)),
            (None, Some(l)) => image.extend(convert::<_, f64>(
                &product(l, &*self.upload(x)?)?.to_host()?,
            )),
            (None, None) => {}
        }
        Ok(image)
    }

    /// About the length of each row of that matrix, on columns in these `units`.
    fn row_lengths(&self, units: &[f64], row_weights: &[f64]) -> Result<Vec<f64>> {
        let mut probes = Probes::from_offset(self.operators.space.held().start);
        let mut lengths = Vec::new();
        for _ in 0..PROBES {
            let image =
                self.stacked_image(&times(&probes.host(units.len()), units), row_weights)?;
            lengths.resize(image.len(), 0.0);
            lengthen(&mut lengths, 1.0, &image[..])?;
        }
        Ok(lengths)
    }

    fn rows_are_mild(&self, units: &[f64], row_weights: &[f64]) -> Result<bool> {
        let lengths = self.row_lengths(units, row_weights)?.into_iter();
        let (shortest, longest) = extremes(lengths, &self.data.model.spaces.observations)?;
        Ok(longest <= MILD_ROWS * shortest)
    }

    /// G·A·x.
    fn image(&self, x: &[f64]) -> Result<V::Owned> {
        self.data.forward.add(1);
        product(
            &self.operators.matrix,
            &*scaled(self.operators.scalar, &*self.upload(x)?)?,
        )
    }

    fn upload(&self, values: &[f64]) -> Result<V::Owned> {
        self.data.model.like.upload(convert(values))
    }

    fn unknown_of(&self, solved: &Solved<V>) -> Result<Vec<f64>> {
        Ok(convert(&solved.x.primal().to_host()?))
    }

    /// Under a metric, `change` is on flat entries alone, where the metric is the identity.
    fn add(&self, solved: &mut Solved<V>, change: &[f64]) -> Result {
        let change = self.upload(change)?;
        solved
            .x
            .each_mut()
            .for_each(|vector| vector.axpby(1.0, &change, 1.0));
        Ok(())
    }
}

fn times(x: &[f64], factors: &[f64]) -> Vec<f64> {
    x.iter()
        .zip(factors)
        .map(|(x, factor)| x * factor)
        .collect()
}

fn convert_flags(flags: &[bool]) -> Vec<f64> {
    flags.iter().copied().map(f64::from).collect()
}

/// Adds one probe's `image`, times `factor`, to root mean squares over all probes.
fn lengthen<V: Vector + ?Sized>(lengths: &mut [f64], factor: f64, image: &V) -> Result {
    let share = factor / (PROBES as f64).sqrt();
    lengths
        .iter_mut()
        .zip(image.to_host()?)
        .for_each(|(length, entry)| *length = length.hypot(share * entry.as_f64()));
    Ok(())
}

/// The least that is not zero and the most, over all processes.
fn extremes(lengths: impl Iterator<Item = f64>, space: &Space<'_>) -> Result<(f64, f64)> {
    let positive = lengths.filter(|&length| length > 0.0);
    let (least, most) = positive.fold((f64::INFINITY, 0.0f64), |(least, most), length| {
        (least.min(length), most.max(length))
    });
    Ok((space.min(least)?, space.max(most)?))
}
