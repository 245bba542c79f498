//! The pseudoinverse form: minimise ‖y′ − Gx‖²_Σ + ⟨x, C†x⟩ over x in range(C), and u = m + x.
//!
//! That is the weight-space form with a root of C that the library computes. It is also the form in
//! which a problem with a covariance is factored.

use std::ops::Range;
use std::rc::Rc;

use super::interface::Decoding;
use super::operators::{Design, PenaltyOperator, Transform};
use super::{
    Answer, Formulation, Operators, Posed, Rules, Splitting, Start, Wanted, least_squares,
};
use crate::Result;
use crate::gaussian::{Role, Spread};
use crate::krylov::{INNER_SOLVE_ERROR, Solved, System};
use crate::model::LinearModel;
use crate::operator::{LinearOperator, SharedOperator};
use crate::vector::{Vector, epsilon};

pub(super) const RULES: Rules = Rules {
    name: "pseudoinverse",
    needs: "a covariance or a factor, and no flat block",
    serves: |inputs| {
        matches!(inputs.role, Some(Role::Factor | Role::Covariance)) && !inputs.has_flat_part
    },
    is_default: |_| false,
    splitting: Splitting::Observations,
    is_above_identity: true,
    is_symmetric: false,
    may_factor: false,
    may_precondition: false,
};

/// The operators for a given `root`, whose `flat` columns have no penalty.
pub(crate) fn through<'a, V: Vector + ?Sized>(
    model: &'a LinearModel<'a, V>,
    root: SharedOperator<'a, V>,
    flat: Range<usize>,
    budget: f64,
) -> Result<Operators<'a, V>> {
    let mut design = Design::new(Transform::Factor(root), PenaltyOperator::Unit);
    design
        .flat
        .extend(Some(flat).filter(|flat| !flat.is_empty()));
    Operators::new(model, design, budget)
}

pub(super) struct Pseudoinverse;

impl<V: Vector + ?Sized> Formulation<V> for Pseudoinverse {
    fn operators<'a>(
        &self,
        model: &'a LinearModel<'a, V>,
        budget: f64,
    ) -> Result<Operators<'a, V>> {
        match model.prior.operator() {
            Some(_) => through(
                model,
                Rc::new(model.prior.root(model.like)?.factor()),
                0..0,
                budget,
            ),
            None => Operators::new(
                model,
                Design::new(Transform::of_prior(model), PenaltyOperator::Unit),
                budget,
            ),
        }
    }

    fn system<'a>(
        &self,
        posed: Posed<'a, V>,
        matrix: &'a dyn LinearOperator<V>,
    ) -> Result<System<'a, V>> {
        let mut system = least_squares::system(posed, matrix)?;
        // A root of C differs from it by rounding, which the bound knows nothing of.
        system.rounding.inexact = system
            .rounding
            .inexact
            .max(INNER_SOLVE_ERROR * epsilon::<V>());
        Ok(system)
    }

    fn encode(&self, posed: Posed<'_, V>, start: &Start<'_>) -> Result<Option<V::Owned>> {
        match &posed.data.model.prior.spread {
            Spread::Std(std) => start.over_std(posed, std, 1),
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
            let (answer, x) = least_squares::decode(posed, solved, wanted).await?;
            Ok(Answer {
                w: posed.operators.factor.is_none().then_some(x),
                ..answer
            })
        })
    }
}
