//! Iterates on the forms that are least-squares systems: all but observation space.

use super::accelerate::{Hessian, Strategy};
use super::job::{Answer, Job};
use super::route::Task;
use super::scaled::Scaled;
use super::{Form, Mapping, Method, Ran};
use crate::Result;
use crate::gaussian::{NoiseWeights, Spread};
use crate::krylov::{INNER_SOLVE_ERROR, Kind, Limits, Penalty, Solved, Solver, System, solve_in_turn};
use crate::operator::LinearOperator;
use crate::operator::check::ensure_finite_output;
use crate::operator::lockstep::Operand;
use crate::vector::{Vector, epsilon, scaled};

/// One run of a solver on a mapping.
pub(super) struct Run<'a, 'p, V: Vector + ?Sized> {
    pub form: Form,
    pub method: Method,
    pub mapping: &'a Mapping<'p, V>,
    pub weights: &'a NoiseWeights<'a, V>,
    /// Stands in for the mapping's own operator.
    pub operator: Option<&'a dyn LinearOperator<V>>,
    pub data: &'a V,
    pub penalty: Penalty<'a, V>,
    pub penalty_data: Option<&'a V>,
    /// Whether the mapping's covariance, if it has one, is the metric.
    pub has_metric: bool,
    pub start: Option<&'a V>,
    /// Whether the start has no part in a null space.
    pub start_is_safe: bool,
    pub load: Option<&'a V>,
    pub limits: Limits<'a>,
}

impl<V: Vector + ?Sized> Clone for Run<'_, '_, V> {
    fn clone(&self) -> Self {
        Self { limits: self.limits.clone(), ..*self }
    }
}

impl<V: Vector + ?Sized> Job<'_, '_, V> {
    /// With `to_a_bound`, the run stops by the bound that H ⪰ I gives.
    pub(super) async fn by_least_squares(
        &self,
        form: Form,
        method: Method,
        task: &Task<'_, V>,
        to_a_bound: bool,
    ) -> Result<Answer<V>> {
        let weights = self.noise_weights()?;
        let mapping = self.plan.mapping(form)?;
        let start = self.start_for(form, mapping)?;
        let has_start = self.problem.spaces.everywhere(start.is_some())?;
        let load = task.load().map(|load| mapping.pulled_back(load)).transpose()?;
        let run = Run {
            form,
            method: if load.is_some() { Method::Cg } else { method },
            mapping,
            weights: &weights,
            operator: None,
            data: &*self.data,
            penalty: mapping.penalty(),
            penalty_data: None,
            has_metric: true,
            start: start.as_deref().filter(|_| has_start),
            start_is_safe: self.problem.spaces.everywhere(self.start_is_safe())?,
            load: load.as_deref(),
            limits: self.limits(),
        };
        let (solved, ran) =
            if to_a_bound { self.run(run).await? } else { Box::pin(Scaled::new(self, run)?.solve()).await? };
        let Solved { x, summary, misfit, penalty, residual, pull, warm, .. } = solved;

        let (departure, w, iterate) = match form {
            Form::Constrained => {
                let (b, departure) = x.into_both()?;
                let w = if matches!(task, Task::Solve) { self.weights_of(&b)? } else { None };
                (departure, w, Some(b))
            }
            Form::Precision | Form::MinimumNorm => (x.dual, None, None),
            _ => {
                let is_w = form == Form::WeightSpace || mapping.factor.is_none();
                (self.departure_at(mapping, &x.dual).await?, is_w.then_some(x.dual), None)
            }
        };
        // Where B is a plain multiple of G, the solver's last measurement has made b already.
        let is_multiple = mapping.factor.is_none() && (weights.gain * mapping.scalar).log2().abs() < 24.0;
        let b = match (task, pull.filter(|_| is_multiple)) {
            (Task::Respond(_), _) => residual.zeros_like(0)?,
            (Task::Solve, Some((unit, mut pull))) => {
                pull.scale(unit / mapping.scalar);
                pull
            }
            (Task::Solve, None) => self.pull_of(&residual, &weights, self.queue(&mapping.queues.forward)).await?,
        };
        Ok(Answer { departure, w, b, iterate, residual, misfit, penalty, summary, warm, ran })
    }

    /// scalar·factor·x.
    async fn departure_at(&self, mapping: &Mapping<'_, V>, x: &V) -> Result<V::Owned> {
        let Some(factor) = &mapping.factor else { return scaled(mapping.scalar, x) };
        let mut departure = x.zeros_like(factor.shape().rows)?;
        Operand { queue: self.queue(&mapping.queues.prior), ..Operand::alone(factor) }.apply(x, &mut departure).await?;
        ensure_finite_output("apply", &*departure).map(|()| departure)
    }

    pub(super) async fn run(&self, run: Run<'_, '_, V>) -> Result<(Solved<V>, Ran)> {
        let Run { form, mapping, weights, .. } = run;
        let has_bound = matches!(run.penalty, Penalty::Unit);
        let strategy = Strategy::new(self, form, Hessian::new(self.problem, mapping, weights), has_bound)?;
        let mut system =
            System::new(run.operator.unwrap_or(&mapping.mapped), run.data, Kind::LeastSquares(run.penalty));
        system = system.split(self.problem.spaces.observations.clone(), mapping.space.clone());
        system.operand.queue = self.queue(&mapping.queues.mapped).filter(|_| run.operator.is_none());
        system.operand.tally = Some(&self.forward.products);
        system.name = "`forward`";
        system.factor = weights.gain * mapping.scalar;
        system.gain = if run.load.is_some() { 1.0 } else { weights.gain };
        system.load = run.load;
        system.penalty_data = run.penalty_data;
        system.weighting = weights.weighting();
        system.weighting_rounding = weights.rounding;
        system.weighting_rounding.in_data = self.whitened_data_rounding(weights)?;
        let covariance = mapping.covariance.as_ref().filter(|_| run.has_metric);
        system.metric = covariance.map(|covariance| covariance.metric(self.queue(&mapping.queues.prior)));
        system.definite = form == Form::Precision && matches!(self.problem.prior.spread, Spread::Std(_));
        system.start_is_safe = run.start_is_safe;
        system.start = run.start.filter(|_| run.start_is_safe || !system.may_be_singular());
        // A root of C differs from it by rounding, which the bound knows nothing of.
        let in_prior = match &mapping.covariance {
            Some(covariance) => covariance.inexact,
            None if form == Form::Pseudoinverse => INNER_SOLVE_ERROR * epsilon::<V>(),
            None => 0.0,
        };
        system.inexact = self.inexact(weights.inexact.max(in_prior));
        if system.rows.is_shared() {
            let rounding = &mut system.weighting_rounding;
            for figure in [&mut system.inexact, &mut rounding.per_misfit, &mut rounding.per_data] {
                *figure = system.rows.max(*figure)?;
            }
        }
        let gross_norm = || self.gross_norm(weights);
        system.gross_norm = matches!(self.problem.prior.spread, Spread::Operator(..)).then_some(&gross_norm);
        let hands_over = |iterations| self.hands_over(form, iterations);
        system.hands_over = Some(&hands_over);
        system.steps_by_newton = self.choices.method.is_none();
        system.trace = self.choices.trace;
        strategy.equip(&mut system);

        let solver = if run.method == Method::Cg { Solver::Cg } else { Solver::Lsqr };
        let solved = solve_in_turn(&system, solver, &run.limits).await?;
        self.count_iterations(solved.summary.iterations);
        let mut ran = Ran { form, method: run.method, preconditioning: strategy.preconditioning(), rank: None };
        if solved.is_by_newton {
            ran = Ran { method: Method::Cholesky, preconditioning: super::Preconditioning::None, ..ran };
        }
        Ok((solved, ran))
    }
}
