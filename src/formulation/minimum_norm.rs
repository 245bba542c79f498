//! The minimum-norm form, for no prior at all.
//!
//! Find the shortest x that minimises ‖y′ − Gx‖²_Σ, and u = m + x. From x = 0, CG and LSQR stay in
//! the range of Gᵀ, and so find that one. Iterations give an estimate, and a bound takes a factor.

use super::interface::Decoding;
use super::operators::{Design, PenaltyOperator, Transform};
use super::start::usable;
use super::{Formulation, Operators, Posed, Rules, Splitting, Start, Wanted, least_squares};
use crate::Result;
use crate::krylov::Solved;
use crate::model::LinearModel;
use crate::vector::Vector;

pub(super) const RULES: Rules = Rules {
    name: "minimum-norm",
    needs: "no spread at all, which is `Prior::flat`",
    serves: |inputs| inputs.role.is_none(),
    is_default: |inputs| inputs.role.is_none(),
    splitting: Splitting::State,
    is_above_identity: false,
    is_symmetric: false,
    may_factor: true,
    may_precondition: false,
};

pub(super) struct MinimumNorm;

impl<V: Vector + ?Sized> Formulation<V> for MinimumNorm {
    fn operators<'a>(
        &self,
        model: &'a LinearModel<'a, V>,
        budget: f64,
    ) -> Result<Operators<'a, V>> {
        Operators::new(
            model,
            Design::new(Transform::Scalar(1.0), PenaltyOperator::None),
            budget,
        )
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
