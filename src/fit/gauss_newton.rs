//! Gauss–Newton with a backtracking line search: a thin loop over [`Problem`].
//!
//! Each step solves the whole linearised problem, for y′ = y − F(u) + J·(u − m), from the present
//! point. The line search moves w or b along with u, so the prior's penalty needs no C⁻¹.

use std::time::Instant;

use super::loss::deviations;
use super::model::{jacobian_at, prediction, taylor_test};
use super::{Fit, Loss, NonlinearModel, ends_fit};
use crate::Result;
use crate::error::{ensure, ensure_len};
use crate::gaussian::{Noise, NoiseWeights, Prior};
use crate::krylov::{Options, Stop, Tolerance};
use crate::model::Observations;
use crate::operator::product;
use crate::operator::{LinearOperator, NoOperator};
use crate::problem::{Problem, Solution};
use crate::solve::Choices;
use crate::vector::{Real, Vector, dot, ensure_finite, first_not_finite, scaled};

const MOST_HALVINGS: usize = 40;
/// The share of the predicted decrease that a step must deliver.
const ARMIJO: f64 = 1e-4;
/// How far a Jacobian at the answer may be from that of the last step, as a share.
const LINEARISED_WITHIN: f64 = 0.02;

/// Minimises ½‖y − F(u)‖²_Σ + ½‖u − m‖²_C for a [`NonlinearModel`] F.
///
/// `examples/locate.rs` shows it with missing and outlying data.
///
/// ```
/// use weightspace::{GaussNewton, LinearOperator, Noise, NonlinearModel, Prior, Result, Shape, operator::Diagonal};
///
/// struct Exponential;
///
/// impl NonlinearModel for Exponential {
///     fn shape(&self) -> Shape {
///         Shape::new(1, 1)
///     }
///     fn predict(&self, u: &[f64], y: &mut [f64]) -> Result {
///         Ok(y[0] = u[0].exp())
///     }
///     fn jacobian(&self, u: &[f64]) -> Result<impl LinearOperator> {
///         Diagonal::new([u[0].exp()])
///     }
/// }
///
/// let fit = GaussNewton::new(Exponential, Noise::std(1e-3)?, Prior::std(10.0)?)?.solve(&[2.0])?;
/// assert!(f64::abs(fit.solution.u()[0] - f64::ln(2.0)) < 1e-4);
/// # Ok::<(), weightspace::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct GaussNewton<M, W = NoOperator, A = NoOperator, T = f64> {
    model: M,
    noise: Noise<W, T>,
    prior: Prior<A, T>,
    loss: Option<Loss>,
    first_guess: Option<Vec<T>>,
    /// The most steps, and the stop that reaching them is.
    most_steps: (usize, Stop),
    tests_jacobian: bool,
}

/// A point of the search.
struct Point<T> {
    u: Vec<T>,
    /// Carries w or b. Absent at the first point.
    state: Option<Solution<T>>,
    /// y − F(u), zero where missing.
    residual: Vec<T>,
    factors: Option<Vec<T>>,
    /// Twice the objective.
    cost: f64,
}

/// What stays the same through one fit.
struct Data<'a, T: Real> {
    observations: Observations<T>,
    weights: NoiseWeights<'a, [T]>,
}

impl<T: Real> Data<'_, T> {
    fn square(&self, x: &[T], factors: Option<&[T]>) -> Result<f64> {
        let x = scaled(self.weights.gain, x)?;
        crate::vector::weighted_dot(&x[..], &self.weights.weigh(&x)?, factors)
    }
}

impl<T: Real, M: NonlinearModel<T>, W: LinearOperator<[T]>, A: LinearOperator<[T]>>
    GaussNewton<M, W, A, T>
{
    /// Checks that the parts fit. The search begins at the prior mean.
    pub fn new(model: M, noise: Noise<W, T>, prior: Prior<A, T>) -> Result<Self> {
        noise.prepare::<[T]>(model.shape().rows, &[])?;
        prior.prepare::<[T]>(model.shape().cols, &[])?;
        let most_steps = (500, Stop::IterationCap);
        Ok(Self {
            model,
            noise,
            prior,
            loss: None,
            first_guess: None,
            most_steps,
            tests_jacobian: true,
        })
    }

    /// Minimise `loss` in place of the squared misfit. The noise must be independent.
    pub fn loss(self, loss: Loss) -> Self {
        Self {
            loss: Some(loss),
            ..self
        }
    }

    /// Linearise first at `u`, not at the prior mean.
    pub fn first_guess(self, u: impl Into<Vec<T>>) -> Self {
        Self {
            first_guess: Some(u.into()),
            ..self
        }
    }

    /// Fail as not converged after `steps`. The default is 500.
    pub fn step_cap(self, steps: usize) -> Self {
        Self {
            most_steps: (steps, Stop::IterationCap),
            ..self
        }
    }

    /// Stop after `steps`, and succeed with the point reached.
    pub fn step_budget(self, steps: usize) -> Self {
        Self {
            most_steps: (steps, Stop::IterationBudget),
            ..self
        }
    }

    /// Skip the Taylor test at the first point, for a Jacobian that is knowingly approximate.
    pub fn approximate_jacobian(self) -> Self {
        Self {
            tests_jacobian: false,
            ..self
        }
    }

    /// The fit to `y`, with default options.
    pub fn solve(&self, y: &[T]) -> Result<Fit<T>> {
        self.solve_with(y, Options::new())
    }

    /// The fit to `y`. It ends when a step, in posterior standard deviations, is below the
    /// tolerance times the root of χ².
    ///
    /// The options apply to each linear solve, so an iteration budget is an inner budget. A time
    /// budget or an observer's stop ends the whole fit.
    pub fn solve_with(&self, y: &[T], mut options: Options<'_, Choices<'_>>) -> Result<Fit<T>> {
        ensure!(
            self.most_steps.0 > 0,
            InvalidInput,
            "Gauss–Newton needs a cap or budget of at least one step"
        );
        ensure!(
            options.choices.start.is_none() && !options.choices.reading.is_innovation,
            Unsupported,
            "Gauss–Newton takes the data itself, and its start from `first_guess`"
        );
        options.limits.began.get_or_insert_with(Instant::now);
        let rows = self.model.shape().rows;
        let observations = Observations::new(y, rows, options.choices.reading.missing)?;
        let mut noise = self.noise.erased::<[T]>();
        noise.examine(rows, &[], crate::gaussian::Freshness::Verified)?;
        let weights = noise.weights::<[T]>(rows, observations.weights(None).as_deref(), &[])?;
        let data = Data {
            observations,
            weights,
        };
        let mut flags = vec![false; rows];
        data.observations
            .missing
            .iter()
            .for_each(|&row| flags[row] = true);
        let mut options = options.missing(&flags).innovation();
        options.choices.reading.missing.marker = None;
        options.choices.start_may_persist = true;
        let tolerance = Tolerance::relative(options.limits.tolerance, T::EPSILON);
        let rounding = 8.0 * T::EPSILON * data.square(&data.observations.values, None)?.sqrt();

        let mut point = self.first_point(&data)?;
        let mut steps = Vec::new();
        loop {
            let target = self
                .linear_solve(&point, options.clone())
                .map_err(|error| error.at(format!("step {}", steps.len() + 1)))?;
            let report = target.report().clone();
            let step = self.step_length(&point, &target, &data)?;
            let unresolved = report.accuracy.bound().unwrap_or(0.0) * 2.0 + rounding;
            let arrived = report.stop.converged()
                && step <= tolerance * report.chi_square().sqrt() + unresolved;
            let slack = (rounding + unresolved) * point.cost.sqrt() + 8.0 * T::EPSILON * point.cost;
            let next = self.line_search(&point, &target, &data, |share| {
                slack - 2.0 * ARMIJO * share * step * step
            })?;

            let stop = match next {
                _ if arrived || ends_fit(report.stop) => Some(report.stop),
                None => Some(Stop::PrecisionLimit),
                Some(_) => (steps.len() + 1 == self.most_steps.0).then_some(self.most_steps.1),
            };
            steps.push(report);
            point = next.unwrap_or(point);
            if let Some(stop) = stop {
                let Point {
                    u,
                    state,
                    mut residual,
                    factors,
                    cost,
                } = point;
                data.observations
                    .missing
                    .iter()
                    .for_each(|&row| residual[row] = T::nan());
                let mut solution = state.unwrap_or_else(|| self.between(None, &target, 0.0));
                solution.vectors.u = u;
                solution.vectors.residual = residual;
                let weights = data
                    .observations
                    .weights(factors.as_deref())
                    .unwrap_or_else(|| vec![T::one(); rows]);
                solution.weights = factors.is_some().then(|| weights.clone());
                // The posterior is asked of the user's own linearisation, which only resembles the last step's.
                solution.signature.slack = if arrived {
                    LINEARISED_WITHIN.max(10.0 * tolerance)
                } else {
                    1.0
                };
                return Fit { solution, weights, objective: 0.5 * cost, steps, stop }.or_error(match stop {
                    Stop::IterationCap => "raise the step cap or the inner budget, or give a better first guess",
                    _ => "no step lowers the objective. Check the Jacobian here with `check_jacobian`, or loosen the tolerance",
                });
            }
        }
    }

    fn first_point(&self, data: &Data<'_, T>) -> Result<Point<T>> {
        let layout = &self.prior.layout;
        let cols = self.model.shape().cols;
        let u = self
            .first_guess
            .clone()
            .unwrap_or_else(|| layout.restore(vec![T::zero(); cols]));
        ensure_len("the first guess", u.len(), cols, "unknowns of the model")?;
        ensure_finite("the first guess", &layout.increment(&u))?;
        let mut point = self.point(u, None, data)?;
        ensure_finite(
            "the output of `predict` at the first point",
            &point.residual,
        )?;
        if self.tests_jacobian {
            taylor_test(&self.model, &point.u)?;
        }
        // A guess has no w or b, and may lie outside the prior's range: any first step is better.
        if self.first_guess.is_some() && !self.prior.is_known_from_u() {
            point.cost = f64::INFINITY;
        }
        Ok(point)
    }

    fn point(&self, u: Vec<T>, state: Option<Solution<T>>, data: &Data<'_, T>) -> Result<Point<T>> {
        let mut residual = Observations {
            values: data.observations.values.clone(),
            missing: data.observations.missing.clone(),
        };
        residual.subtract(&prediction(&self.model, &u)?);
        let residual = residual.values;
        let (misfit, factors) = match self.loss {
            _ if first_not_finite(&residual).is_some() => (f64::NAN, None),
            None => (data.square(&residual, None)?, None),
            Some(loss) => {
                let (cost, factors) = loss.assess(&residual, deviations(&self.noise)?);
                (cost, Some(factors))
            }
        };
        let cost = misfit + self.penalty(&u, state.as_ref())?;
        Ok(Point {
            u,
            state,
            residual,
            factors,
            cost,
        })
    }

    fn penalty(&self, u: &[T], state: Option<&Solution<T>>) -> Result<f64> {
        if self.prior.is_known_from_u() {
            return self.prior.penalty_at::<[T]>(u, &[]);
        }
        let Some(state) = state else { return Ok(0.0) };
        let layout = &self.prior.layout;
        let (mut x, dual) = state.vectors.w.as_ref().map_or_else(
            || (layout.increment(u), state.iterated_b()),
            |w| (w.clone(), w),
        );
        for flat in layout.flat_blocks() {
            x[if state.vectors.w.is_some() {
                flat.weights.clone()
            } else {
                flat.cells.clone()
            }]
            .fill(T::zero());
        }
        dot(&x[..], dual)
    }

    fn linear_solve(
        &self,
        point: &Point<T>,
        options: Options<'_, Choices<'_>>,
    ) -> Result<Solution<T>> {
        let jacobian = jacobian_at(&self.model, &point.u)?;
        let mut innovation = product(&jacobian, &self.prior.layout.increment(&point.u)[..])?;
        innovation.axpby(1.0, &point.residual, 1.0);
        let options = match &point.state {
            _ if self.prior.is_known_from_u() => options.start_at(&point.u),
            Some(state) => options.start(state),
            None => options,
        };
        Problem::new(jacobian, self.noise.clone(), self.prior.clone())?
            .erased()?
            .solve(&innovation, options, point.factors.as_deref())
    }

    /// The distance to `target` in posterior standard deviations of the linearised problem.
    fn step_length(
        &self,
        point: &Point<T>,
        target: &Solution<T>,
        data: &Data<'_, T>,
    ) -> Result<f64> {
        if point.cost.is_infinite() {
            return Ok(f64::INFINITY);
        }
        let mut change = Observations {
            values: point.residual.clone(),
            missing: data.observations.missing.clone(),
        };
        change.subtract(target.residual());
        let step = self.combine(point.state.as_ref(), &point.u, target, [-1.0, 1.0]);
        Ok((data.square(&change.values, point.factors.as_deref())?
            + self.penalty(&step.vectors.u, Some(&step))?.max(0.0))
        .sqrt())
    }

    /// The first point toward `target`, by halves, whose cost rises by at most `allowed(share)`.
    fn line_search(
        &self,
        point: &Point<T>,
        target: &Solution<T>,
        data: &Data<'_, T>,
        allowed: impl Fn(f64) -> f64,
    ) -> Result<Option<Point<T>>> {
        for share in (0..MOST_HALVINGS).map(|halvings| 0.5f64.powi(halvings as i32)) {
            let state = self.between(Some(point), target, share);
            let next = self.point(state.vectors.u.clone(), Some(state), data)?;
            if next.cost.is_finite()
                && (point.cost.is_infinite() || next.cost <= point.cost + allowed(share))
            {
                return Ok(Some(next));
            }
        }
        Ok(None)
    }

    /// `share` of the way to `target` from `point`, or from the prior mean if it has no w or b.
    fn between(&self, point: Option<&Point<T>>, target: &Solution<T>, share: f64) -> Solution<T> {
        match point.filter(|point| point.state.is_some() || self.prior.is_known_from_u()) {
            Some(point) => {
                self.combine(point.state.as_ref(), &point.u, target, [1.0 - share, share])
            }
            None => self.combine(None, &target.vectors.u, target, [0.0, share]),
        }
    }

    /// The solution whose u − m, w and b are a·(those of `state` at `u`) + b·(those of `target`).
    fn combine(
        &self,
        state: Option<&Solution<T>>,
        u: &[T],
        target: &Solution<T>,
        [a, b]: [f64; 2],
    ) -> Solution<T> {
        let mix = |result: &mut [T], old: Option<&Vec<T>>| match old {
            Some(old) => result.axpby(a, old, b),
            None => result.scale(b),
        };
        let layout = &self.prior.layout;
        let mut result = target.clone();
        let mut increment = layout.increment(&target.vectors.u);
        mix(&mut increment, Some(&layout.increment(u)));
        result.vectors.u = layout.restore(increment);
        mix(&mut result.vectors.b, state.map(Solution::iterated_b));
        result
            .vectors
            .w
            .iter_mut()
            .for_each(|w| mix(w, state.and_then(|state| state.vectors.w.as_ref())));
        result
            .vectors
            .iterated_b
            .iter_mut()
            .for_each(|b| mix(b, state.map(Solution::iterated_b)));
        result
            .vectors
            .z
            .iter_mut()
            .for_each(|z| mix(z, state.and_then(|state| state.vectors.z.as_ref())));
        result
    }
}
