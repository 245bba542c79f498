//! Robust linear fits, by iteratively reweighted least squares.

use std::time::Instant;

use super::loss::deviations;
use super::{Fit, Loss, ends_fit};
use crate::Result;
use crate::krylov::{Options, Stop, Tolerance};
use crate::operator::LinearOperator;
use crate::problem::Problem;
use crate::solve::Choices;
use crate::vector::{Real, Vector};

const MOST_PASSES: usize = 1000;

impl<V: Vector + ?Sized, G: LinearOperator<V>, W: LinearOperator<V>, A: LinearOperator<V>>
    Problem<G, W, A, V>
{
    /// Minimises `loss` in place of the squared misfit. The noise must be independent.
    ///
    /// Each pass reweights the observations and starts from the last one. The fit ends when no
    /// weight changes by more than the tolerance. The options apply to each pass, but a
    /// time budget or an observer's stop ends them all.
    ///
    /// ```
    /// use weightspace::{Loss, Noise, Options, Prior, Problem, operator::Selection};
    ///
    /// let level = Problem::new(Selection::new([0; 4], 1)?, Noise::std(0.1)?, Prior::std(10.0)?)?;
    /// let fit = level.solve_robust(&[1.0, 1.1, 0.9, 7.0], Loss::student_t(4.0)?, Options::new())?;
    /// assert!(f64::abs(fit.solution.u()[0] - 1.0) < 0.01 && fit.weights[3] < 0.01);
    /// # Ok::<(), weightspace::Error>(())
    /// ```
    pub fn solve_robust(
        &self,
        y: &[V::Scalar],
        loss: Loss,
        mut options: Options<'_, Choices<'_>>,
    ) -> Result<Fit<V::Scalar>> {
        let problem = self.erased()?;
        let std = deviations(&problem.noise)?;
        options.limits.began.get_or_insert_with(Instant::now);
        let mut solution = problem.solve(y, options.clone(), None)?;
        let mut tolerance = Tolerance::relative(options.limits.tolerance, V::Scalar::EPSILON);
        if solution.report().accuracy.bound().is_none() {
            // Nothing limits how far a change of weight moves the answer, so the test is tighter.
            tolerance = (tolerance / 100.0)
                .max(V::Scalar::EPSILON.sqrt())
                .min(tolerance);
        }
        let mut steps = Vec::new();
        let mut used = None;
        loop {
            let report = solution.report().clone();
            let (cost, weights) = loss.assess(solution.residual(), std);
            let close = |(new, old): (&V::Scalar, &V::Scalar)| {
                (new.as_f64() - old.as_f64()).abs() <= tolerance
            };
            let settled = used
                .as_ref()
                .is_some_and(|used: &Vec<_>| weights.iter().zip(used).all(close));
            let stop = report.stop;
            let objective = 0.5 * (cost + report.penalty);
            steps.push(report);
            let done = ends_fit(stop) || settled && stop.converged();
            if done || steps.len() == MOST_PASSES {
                let stop = if done {
                    stop
                } else if stop.converged() {
                    Stop::IterationCap
                } else {
                    stop
                };
                let remedy = "the weights still change. Loosen the tolerance, or check that the noise std is realistic";
                solution.signature.slack = largest_change(&weights, used.as_deref());
                solution.weights = Some(weights.clone());
                return Fit {
                    solution,
                    weights,
                    objective,
                    steps,
                    stop,
                }
                .or_error(remedy);
            }
            // Positive weights leave the null space as it was.
            let mut next = options.clone().start(&solution);
            next.choices.start_may_persist = true;
            solution = problem.solve(y, next, Some(&weights))?;
            used = Some(weights);
        }
    }
}

/// How far the weights are from those that the last solve `used`, as a share. No weights are all ones.
fn largest_change<T: Real>(weights: &[T], used: Option<&[T]>) -> f64 {
    let change = |(row, weight): (usize, &T)| {
        (used.map_or(1.0, |used| used[row].as_f64()) / weight.as_f64() - 1.0).abs()
    };
    weights
        .iter()
        .enumerate()
        .filter(|(_, weight)| !weight.is_zero())
        .map(change)
        .fold(0.0, f64::max)
}
