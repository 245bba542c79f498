//! The observation-space form (GCGᵀ + Σ)z = y′, by CG.
//!
//! Where Σ⁻¹ is known it is the metric: CG then iterates on Σz, which is the residual, needs no
//! product with Σ, and has an error bound.

use super::accelerate::basis_limits;
use super::job::{Answer, Job};
use super::watched::Watched;
use super::{Form, Method, Preconditioning, Ran, product};
use crate::Result;
use crate::gaussian::{BoxedOperator, Role};
use crate::krylov::{Accuracy, Kind, Metric, Shift, Solved, Solver, Stop, System, solve};
use crate::operator::lockstep::Operand;
use crate::operator::{ByProducts, LinearOperator, Product, Scaled, Transpose, masked, work_of};
use crate::vector::{Pool, Vector, dot, epsilon};

impl<V: Vector + ?Sized> Job<'_, '_, V> {
    pub fn in_observation_space(&self) -> Result<Answer<V>> {
        let (covariance, rows) = (self.problem.covariance()?, self.data.len());
        let scaled = |noise| Scaled::new(self.problem.noise.scale.powi(2), Watched::new(noise, "the noise covariance"));
        let alone = self.problem.noise.covariance_alone().map(|noise| scaled(*noise)).transpose()?;
        let weights = alone.is_none().then(|| self.noise_weights()).transpose()?;
        let gain = weights.as_ref().map_or(1.0, |weights| weights.gain);
        let forward = Scaled::new(gain, &self.forward)?;
        let signal = Product::new(&forward, Product::new(&covariance.operator, Transpose::new(&forward))?)?;

        let (operator, shift): (BoxedOperator<'_, V>, _) = match &alone {
            None => (Box::new(&signal), Shift::InverseMetric(Role::Covariance.name(), covariance.stored_epsilon)),
            Some(noise) => {
                let (signal, pool) = (&signal, Pool::<V>::default());
                let product = move |z: &V, sum: &mut V| {
                    signal.apply(z, sum)?;
                    pool.with(z, rows, |addend| noise.apply(z, addend).map(|()| sum.axpby(1.0, addend, 1.0)))
                };
                let sum = ByProducts { len: rows, product };
                let operator: BoxedOperator<'_, V> = match &self.shares {
                    Some(kept) => Box::new(masked(sum, kept, self.problem.like)?),
                    None => Box::new(sum),
                };
                (operator, Shift::Unknown("the sum of the noise covariance and GCGᵀ"))
            }
        };
        let start = self.start_in_observation_space(alone.is_some(), gain)?;
        let mut system = System::new(&operator, &*self.data, Kind::Symmetric(shift));
        (system.gain, system.start, system.inexact) = (gain, start.as_deref(), self.inexact(covariance.inexact));
        if let Some(weights) = &weights {
            let (name, stored_epsilon) = ("the noise precision", epsilon::<V>());
            system.metric = weights.operator().map(|operator| Metric {
                operand: Operand::alone(operator),
                name,
                magnitudes: None,
                stored_epsilon,
            });
            (system.weighting, system.weighting_rounding) = (weights.weighting(), weights.rounding);
            system.weighting_rounding.in_data = self.whitened_data_rounding(weights)?;
            system.inexact = system.inexact.max(weights.inexact);
        }
        let gross_norm = || weights.as_ref().map_or(Ok(0.0), |weights| self.gross_norm(weights));
        system.gross_norm = Some(&gross_norm);
        system.basis =
            basis_limits(self, self.plan.budget, 2.0 * work_of(self.problem.forward) + self.problem.prior_work(), rows);
        let Solved { x: z, mut summary, warm, .. } = solve(&system, Solver::Cg, &self.limits())?;
        self.count_iterations(summary.iterations);

        let b = product(&Transpose::new(&forward), z.primal())?;
        let w = self.weights_of(&b)?;
        let departure = match (self.problem.local_factor()?, &w) {
            (Some(factor), Some(w)) => product(&factor, &**w)?,
            _ => product(&covariance.operator, &*b)?,
        };
        let residual = self.residual_at(&departure)?;
        let (misfit, penalty) = (gain * dot(&*residual, z.primal())?, dot(&*b, &departure)?);
        if let Some(noise) = alone.as_ref().filter(|_| summary.stop.converged()) {
            // The solver's own test cannot see observations in small units. In those of the noise, what
            // is left of the equations limits the error of w.
            let weights = self.noise_weights()?;
            let mut unmet = product(noise, z.primal())?;
            unmet.axpby(1.0, &residual, -1.0);
            let error = weights.square_of(&unmet)?.sqrt() + self.whitened_data_rounding(&weights)?;
            let in_products = self.inexact(covariance.inexact) + 4.0 * epsilon::<V>();
            let relative = if error == 0.0 { 0.0 } else { error / penalty.max(0.0).sqrt() + in_products };
            summary.accuracy = Accuracy::Estimate { relative };
            summary.stop = Stop::at_floor(summary.accuracy, self.limits.tolerance, epsilon::<V>());
        }
        let iterate = alone.is_some().then_some(z.dual);
        Ok(Answer {
            departure,
            w,
            b,
            iterate,
            residual,
            misfit: misfit.max(0.0),
            penalty: penalty.max(0.0),
            summary,
            warm,
            ran: Ran {
                form: Form::ObservationSpace,
                method: Method::Cg,
                preconditioning: Preconditioning::None,
                rank: None,
            },
        })
    }
}
