//! The precision form, for a prior that is given by Q = C⁻¹, or by a regulariser L with Q = LᵀL.
//!
//! Minimise ‖y′ − Gx‖²_Σ + ⟨x, Qx⟩, and u = m + x. This is Tikhonov regularisation in general form.
//! Nothing is known of H from below, so iterations give an estimate, and a bound takes a factor.

use std::rc::Rc;

use super::interface::Decoding;
use super::operators::{Design, PenaltyOperator, Transform};
use super::start::usable;
use super::{Formulation, Operators, Posed, Rules, Splitting, Start, Wanted, least_squares};
use crate::Result;
use crate::gaussian::{Role, Spread};
use crate::krylov::{Solved, System};
use crate::model::{LinearModel, diagonal};
use crate::operator::LinearOperator;
use crate::vector::{Real, Vector};

pub(super) const RULES: Rules = Rules {
    name: "precision",
    needs: "a precision, a regulariser, or a std above zero",
    serves: |inputs| {
        inputs.has_positive_std || matches!(inputs.role, Some(Role::Precision | Role::Regulariser))
    },
    is_default: |inputs| matches!(inputs.role, Some(Role::Precision | Role::Regulariser)),
    splitting: Splitting::Observations,
    is_above_identity: false,
    is_symmetric: false,
    may_factor: true,
    may_precondition: false,
};

pub(super) struct Precision;

impl<V: Vector + ?Sized> Formulation<V> for Precision {
    fn operators<'a>(
        &self,
        model: &'a LinearModel<'a, V>,
        budget: f64,
    ) -> Result<Operators<'a, V>> {
        let penalty = match &model.prior.spread {
            Spread::Std(std) => PenaltyOperator::Regulariser(diagonal(model, |cell| {
                V::Scalar::of(std.at(cell).as_f64().recip())
            })?),
            Spread::Operator(Role::Precision, precision) => {
                PenaltyOperator::Precision(Rc::new(**precision))
            }
            Spread::Operator(_, regulariser) => {
                PenaltyOperator::Regulariser(Rc::new(**regulariser))
            }
            Spread::Flat => PenaltyOperator::None,
        };
        Operators::new(model, Design::new(Transform::Scalar(1.0), penalty), budget)
    }

    fn system<'a>(
        &self,
        posed: Posed<'a, V>,
        matrix: &'a dyn LinearOperator<V>,
    ) -> Result<System<'a, V>> {
        let mut system = least_squares::system(posed, matrix)?;
        system.is_definite = matches!(posed.data.model.prior.spread, Spread::Std(_));
        Ok(system)
    }

    fn encode(&self, posed: Posed<'_, V>, start: &Start<'_>) -> Result<Option<V::Owned>> {
        usable(posed, &start.increment(posed)?)
    }

    fn decode<'a>(
        &self,
        posed: Posed<'a, V>,
        solved: Solved<V>,
        wanted: Wanted,
    ) -> Decoding<'a, V> {
        Box::pin(async move { Ok(least_squares::decode(posed, solved, wanted).await?.0) })
    }
}
