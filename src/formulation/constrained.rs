//! The constrained form, for a prior that is known by products with C, which may be singular.
//!
//! Minimise ‖y′ − Gx‖²_Σ + ⟨x, b⟩ subject to x = Cb, and u = m + x. The solver carries x and b side
//! by side, with C as its metric (Derber and Rosati, 1989). It takes the steps that the weight-space
//! form would take with any factor of C, and has the same bound.

use super::interface::Decoding;
use super::operators::{Design, PenaltyOperator, Transform};
use super::{
    Answer, Formulation, Operators, Posed, Rules, Splitting, Start, Wanted, least_squares,
};
use crate::Result;
use crate::gaussian::{Role, Spread};
use crate::krylov::{Solved, System};
use crate::model::{LinearModel, covariance_of};
use crate::operator::LinearOperator;
use crate::vector::Vector;

pub(super) const RULES: Rules = Rules {
    name: "constrained",
    needs: "a covariance",
    serves: |inputs| !matches!(inputs.role, None | Some(Role::Regulariser)),
    is_default: |inputs| inputs.role == Some(Role::Covariance) && !inputs.avoids_noise_inverse,
    splitting: Splitting::Observations,
    is_above_identity: true,
    is_symmetric: false,
    may_factor: false,
    may_precondition: false,
};

pub(super) struct Constrained;

impl<V: Vector + ?Sized> Formulation<V> for Constrained {
    fn operators<'a>(
        &self,
        model: &'a LinearModel<'a, V>,
        budget: f64,
    ) -> Result<Operators<'a, V>> {
        let design = Design {
            metric: Some(covariance_of(model)?),
            flat: model
                .prior
                .layout
                .flat_blocks()
                .map(|block| block.cells.clone())
                .collect(),
            ..Design::new(Transform::Scalar(1.0), PenaltyOperator::Unit)
        };
        Operators::new(model, design, budget)
    }

    fn system<'a>(
        &self,
        posed: Posed<'a, V>,
        matrix: &'a dyn LinearOperator<V>,
    ) -> Result<System<'a, V>> {
        let mut system = least_squares::system(posed, matrix)?;
        if let Some(covariance) = &posed.operators.covariance {
            system.metric = Some(covariance.metric(posed.queue(&posed.operators.queues.prior)));
            system.rounding.inexact = system.rounding.inexact.max(covariance.inexact);
        }
        Ok(system)
    }

    fn encode(&self, posed: Posed<'_, V>, start: &Start<'_>) -> Result<Option<V::Owned>> {
        match &posed.data.model.prior.spread {
            Spread::Std(std) => start.over_std(posed, std, 2),
            _ => start.through_b(posed),
        }
    }

    fn decode<'a>(
        &self,
        posed: Posed<'a, V>,
        solved: Solved<V>,
        wanted: Wanted,
    ) -> Decoding<'a, V> {
        Box::pin(async move {
            let (answer, b) = least_squares::decode(posed, solved, wanted).await?;
            let w = if wanted == Wanted::Everything {
                posed.weights_of(&b)?
            } else {
                None
            };
            Ok(Answer {
                w,
                iterated_b: Some(b),
                ..answer
            })
        })
    }
}
