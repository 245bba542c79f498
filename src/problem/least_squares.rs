//! Solves the forms that are least-squares systems: all but observation space.

use super::accelerate::{Hessian, Strategy};
use super::job::{Answer, Job, ensure_in_range};
use super::{Form, Mapping, Method, product};
use crate::Result;
use crate::gaussian::{NoiseWeights, Spread};
use crate::krylov::{INNER_SOLVE_ERROR, Kind, Solved, Solver, System, solve_in_turn};
use crate::operator::Transpose;
use crate::operator::check::ensure_finite_output;
use crate::operator::lockstep::Operand;
use crate::vector::{Vector, epsilon, scaled};

impl<V: Vector + ?Sized> Job<'_, '_, V> {
    pub async fn by_least_squares(&self, form: Form, method: Method) -> Result<Answer<V>> {
        let weights = self.noise_weights()?;
        let mapping = self.plan.mapping(form, &weights)?;
        let has_flat = !mapping.flat.is_empty();
        let mut start = self.start_for(form, mapping)?;
        if has_flat {
            start = start.map(|start| mapping.scaled(&start, 1.0 / mapping.flat_unit, 1.0)).transpose()?;
        }
        let start_is_safe = self.problem.spaces.everywhere(self.start_is_safe())?;
        let has_start = self.problem.spaces.everywhere(start.is_some())?;
        let start = start.as_deref().filter(|_| has_start).map(|start| (start, start_is_safe));
        let solver = if method == Method::Cg { Solver::Cg } else { Solver::Lsqr };
        let Solved { x, summary, misfit, penalty, residual, pull, warm } =
            self.solve_mapped((form, mapping), &weights, solver, start, None).await?;

        let (departure, w, iterate) = if form == Form::Constrained {
            let b = mapping.with_flat_unit(&x.dual)?;
            (mapping.with_flat_unit(x.primal())?, self.weights_of(&b)?, Some(b))
        } else {
            let x = if has_flat { mapping.with_flat_unit(&x.dual)? } else { x.dual };
            match form {
                Form::Precision | Form::MinimumNorm => (x, None, None),
                _ => {
                    let is_w = form == Form::WeightSpace || mapping.factor.is_none();
                    (self.departure_at(mapping, &x).await?, is_w.then_some(x), None)
                }
            }
        };
        // Where B is a plain multiple of G, the solver's last measurement has made b already.
        let is_multiple = mapping.factor.is_none() && (weights.gain * mapping.scalar).log2().abs() < 24.0;
        let b = match pull.filter(|_| is_multiple) {
            Some((unit, mut pull)) => {
                pull.scale(unit / mapping.scalar);
                pull
            }
            None => self.pull_of(&residual, &weights, self.queue(&mapping.queues.forward)).await?,
        };
        Ok(Answer { departure, w, b, iterate, residual, misfit, penalty, summary, warm })
    }

    /// u − m alone. With a `load` v in place of the data, that is the posterior covariance times v.
    pub async fn respond(&self, load: Option<&V>) -> Result<V::Owned> {
        let (form, weights) = (self.choices.pick(&self.problem.prior, true, false)?.0, self.noise_weights()?);
        let mapping = self.plan.mapping(form, &weights)?;
        let load = load
            .map(|load| match &mapping.factor {
                Some(factor) => mapping.with_flat_unit(&*product(&Transpose::new(factor), load)?),
                None => mapping.with_flat_unit(&*scaled(mapping.scalar, load)?),
            })
            .transpose()?;
        let solver = if load.is_some() { Solver::Cg } else { Solver::Lsqr };
        let Solved { x, summary, .. } =
            self.solve_mapped((form, mapping), &weights, solver, None, load.as_deref()).await?;
        summary.failure().map_or(Ok(()), Err)?;
        let departure = if mapping.flat.is_empty() {
            self.departure_at(mapping, x.primal()).await?
        } else {
            self.departure_at(mapping, &*mapping.with_flat_unit(x.primal())?).await?
        };
        ensure_in_range(&*departure).map(|()| departure)
    }

    /// scalar·factor·x.
    pub async fn departure_at(&self, mapping: &Mapping<'_, V>, x: &V) -> Result<V::Owned> {
        let Some(factor) = &mapping.factor else { return scaled(mapping.scalar, x) };
        let mut departure = x.zeros_like(factor.shape().rows)?;
        Operand { queue: self.queue(&mapping.queues.prior), ..Operand::alone(factor) }.apply(x, &mut departure).await?;
        ensure_finite_output("apply", &*departure).map(|()| departure)
    }

    /// Runs the solver on the mapping's unknown. A `start` comes with whether it is safe in a null space.
    pub async fn solve_mapped(
        &self,
        (form, mapping): (Form, &Mapping<'_, V>),
        weights: &NoiseWeights<'_, V>,
        solver: Solver,
        start: Option<(&V, bool)>,
        load: Option<&V>,
    ) -> Result<Solved<V>> {
        let strategy = Strategy::new(self, form, Hessian::new(self.problem, mapping, weights))?;
        let mut system = System::new(&mapping.mapped, &*self.data, Kind::LeastSquares(mapping.penalty()));
        system = system.split(self.problem.spaces.observations.clone(), mapping.space.clone());
        (system.operand.queue, system.operand.tally) =
            (self.queue(&mapping.queues.mapped), Some(&self.forward.products));
        (system.name, system.factor, system.gain, system.load) =
            ("`forward`", weights.gain * mapping.scalar, if load.is_some() { 1.0 } else { weights.gain }, load);
        (system.weighting, system.weighting_rounding) = (weights.weighting(), weights.rounding);
        system.metric =
            mapping.covariance.as_ref().map(|covariance| covariance.metric(self.queue(&mapping.queues.prior)));
        system.definite = matches!(self.problem.prior.spread, Spread::Std(_));
        system.start_is_safe = start.is_some_and(|(_, safe)| safe);
        system.start = start.map(|(start, _)| start).filter(|_| system.start_is_safe || !system.may_be_singular());
        // Dropping eigenvalues changes C by rounding, which the bound knows nothing of.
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
        system.trace = self.choices.trace;
        strategy.equip(&mut system);
        solve_in_turn(&system, solver, &self.limits).await
    }
}
