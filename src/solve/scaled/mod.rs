//! Iterating where H is not known to be above I, and cannot be factored.
//!
//! The solver stops at a backward error of rounding, which says little of columns in small units or
//! rows of small weight. Where there are such, it works on columns of unit length, and its answer is verified.

mod lengths;
mod verify;

use std::cell::Cell;

use super::iterate::Iteration;
use super::{Method, Ran};
use crate::Result;
use crate::formulation::{Operators, Posed};
use crate::gaussian::BoxedOperator;
use crate::krylov::{Accuracy, Guess, Kind, Penalty, RightHandSide, Solved, Stop, System};
use crate::model::Data;
use crate::operator::{Product, Weights, masked, product};
use crate::precondition::{Hessian, Preconditioning};
use crate::vector::{Space, Vector, convert, epsilon, power_of_two_near, scaled};

/// Columns and rows whose lengths differ by no more than this hide nothing from the solver.
const MILD_COLUMNS: f64 = 1e3;
const MILD_ROWS: f64 = 1e5;
const PROBES: usize = 3;
/// Beside a covariance, flat columns get this length. Its spectrum starts at 1, and flat unknowns
/// converge fastest from inside it.
const FLAT_LENGTH: f64 = 16.0;

pub(super) struct Scaled<'a, 'b, V: Vector + ?Sized> {
    iteration: &'a Iteration<'a, 'b, V>,
    /// The system as it is without scaling.
    plain: System<'a, V>,
    operators: &'a Operators<'a, V>,
    data: &'a Data<'a, V>,
    hessian: Hessian<'a, V>,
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
            hessian: Hessian::of(iteration.posed),
            penalty,
            interruption: Cell::new(None),
        })
    }

    pub async fn solve(&self) -> Result<(Solved<V>, Ran)> {
        let space = &self.operators.space;
        let operators = self.operators;
        let row_weights = self.hessian.row_roots()?;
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
        // CG misses what the normal equations round away. A unit penalty is here as its bound has failed.
        let is_doubtful = self.is_by_cg() || matches!(operators.penalty(), Penalty::Unit);
        let is_mild = columns_are_mild
            && operators.covariance.is_none()
            && !is_doubtful
            && self.row_spread(&units, &row_weights, usize::MAX)? <= MILD_ROWS;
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
            let accuracy = Accuracy::Estimate { relative };
            let verdict =
                Stop::at_floor(accuracy, self.iteration.request.tolerance(), epsilon::<V>());
            solved.summary.stop = self.interruption.get().unwrap_or(verdict);
            solved.summary.accuracy = accuracy;
        }
        Ok((solved, ran))
    }

    /// Whether CG runs where LSQR could.
    fn is_by_cg(&self) -> bool {
        self.iteration.method == Method::Cg && self.plain.right.normal.is_none()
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

    /// Runs the solver. The result is in the user's units.
    async fn run(&self, problem: Subproblem<'_, V>) -> Result<(Solved<V>, Ran)> {
        let units = problem.units;
        let is_first = problem.answer.is_none();
        let scaling = Weights::<V>(self.upload(units)?);
        let operator = Product::new(&self.operators.matrix, &scaling)?;
        let is_precision = matches!(self.operators.penalty(), Penalty::Precision(_));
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
                    self.upload(&over(centre, units))
                } else {
                    product(penalty, &*self.upload(centre)?)
                }
            });
        let penalty_data = penalty_data.transpose()?;
        let start = self
            .plain
            .start
            .filter(|_| is_first)
            .map(|start| self.upload(&over(&convert(&start.x.to_host()?), units)));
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
        // The later solves check the first, so they go by the method that loses fewer digits.
        let iteration = Iteration {
            method: if is_first {
                self.iteration.method
            } else {
                Method::Lsqr
            },
            ..*self.iteration
        };
        let (mut solved, ran) = iteration.run(system, limits).await?;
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

/// Each entry over its unit, and zero where that is zero.
fn over(x: &[f64], units: &[f64]) -> Vec<f64> {
    let quotient = |(x, &unit): (&f64, &f64)| if unit > 0.0 { x / unit } else { 0.0 };
    x.iter().zip(units).map(quotient).collect()
}

/// The least that is not zero and the most, over all processes.
fn extremes(lengths: impl Iterator<Item = f64>, space: &Space<'_>) -> Result<(f64, f64)> {
    let positive = lengths.filter(|&length| length > 0.0);
    let (least, most) = positive.fold((f64::INFINITY, 0.0f64), |(least, most), length| {
        (least.min(length), most.max(length))
    });
    Ok((space.min(least)?, space.max(most)?))
}
