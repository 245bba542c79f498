//! The weight-space form, for a prior with a factor: C = AAᵀ.
//!
//! Minimise ‖y′ − GAw‖²_Σ + ‖w‖², and u = m + Aw. This is the control-variable transform of
//! variational assimilation (Lorenc, 1988). H = I + BᵀB is above I, so the solver's bound holds.

use std::rc::Rc;

use super::interface::Decoding;
use super::operators::{Design, PenaltyOperator, Transform};
use super::start::usable;
use super::{
    Answer, Formulation, Operators, Part, Posed, Rules, Splitting, Start, Wanted, least_squares,
};
use crate::Result;
use crate::costs::{PRODUCT_FORMED_UP_TO, ROWS_SKIPPED_FROM};
use crate::gaussian::{Role, Spread, once};
use crate::krylov::Solved;
use crate::matrix::{Dense, Observed, sparse_times_dense};
use crate::model::LinearModel;
use crate::operator::{Entries, Hosted, Shape, SharedOperator, Terms, dense_of, stored_of};
use crate::vector::Vector;

pub(super) const RULES: Rules = Rules {
    name: "weight-space",
    needs: "a std, a factor or an ensemble",
    serves: |inputs| inputs.role == Some(Role::Factor),
    is_default: |inputs| inputs.role == Some(Role::Factor) && !inputs.avoids_noise_inverse,
    splitting: Splitting::State,
    is_above_identity: true,
    is_symmetric: false,
    may_factor: true,
    may_precondition: true,
};

pub(super) struct WeightSpace;

impl<V: Vector + ?Sized> Formulation<V> for WeightSpace {
    fn operators<'a>(
        &self,
        model: &'a LinearModel<'a, V>,
        budget: f64,
    ) -> Result<Operators<'a, V>> {
        let design = Design {
            flat: model
                .prior
                .layout
                .flat_blocks()
                .map(|block| block.weights.clone())
                .collect(),
            shortcut: observed_factor(model, budget)?,
            ..Design::new(Transform::of_prior(model), PenaltyOperator::Unit)
        };
        Operators::new(model, design, budget)
    }

    fn encode(&self, posed: Posed<'_, V>, start: &Start<'_>) -> Result<Option<V::Owned>> {
        if let Spread::Std(std) = &posed.data.model.prior.spread {
            return start.over_std(posed, std, 1);
        }
        match start
            .part(Part::W)
            .filter(|w| w.len() == posed.operators.space.held().len())
        {
            Some(w) => usable(posed, &w),
            None => start.through_b(posed),
        }
    }

    fn decode<'a>(
        &self,
        posed: Posed<'a, V>,
        solved: Solved<V>,
        wanted: Wanted,
    ) -> Decoding<'a, V> {
        Box::pin(async move {
            let (answer, w) = least_squares::decode(posed, solved, wanted).await?;
            Ok(Answer {
                w: Some(w),
                ..answer
            })
        })
    }
}

/// G·A as one operator, and the bytes that it takes. A sparse G reads few rows of a dense A or of
/// an ensemble, so their product is far smaller than A. Collective.
fn observed_factor<'a, V: Vector + ?Sized>(
    model: &'a LinearModel<'a, V>,
    budget: f64,
) -> Result<Option<(SharedOperator<'a, V>, f64)>> {
    let Spread::Operator(_, factor) = &model.prior.spread else {
        return Ok(None);
    };
    let spaces = &model.spaces;
    let cells = model.forward.shape().cols;
    let shape = Shape::new(model.forward.shape().rows, factor.shape().cols);
    let dense = dense_of(**factor).filter(|_| model.like.as_host().is_some());
    let is_sparse =
        |entries: &&dyn Entries| entries.stored() <= PRODUCT_FORMED_UP_TO.saturating_mul(cells);
    let entries = model
        .forward
        .entries()
        .filter(is_sparse)
        .filter(|_| !model.forward.structure().involves_user());
    let terms = |entries| {
        model
            .pairing
            .terms
            .get_or_init(|| Terms::new(entries, shape.rows))
    };

    let bytes = shape.rows as f64 * shape.cols as f64 * size_of::<V::Scalar>() as f64;
    let pays = spaces.everywhere(
        dense.is_some() && bytes <= budget && spaces.observations.total() <= spaces.state.total(),
    )?;
    let Some(dense) = dense else { return Ok(None) };
    let form = || {
        let rows = match (entries, stored_of(model.forward)) {
            (Some(entries), _) => Some(sparse_times_dense(terms(entries), dense)?),
            (None, Some((1.0, split))) => split.times_split_factor(dense)?,
            _ => None,
        };
        Ok(rows.map(|rows| Dense::of_products(shape, rows)))
    };
    if pays && let Some(formed) = once(&model.pairing.product, form)? {
        return Ok(Some((Rc::new(Hosted(formed)), bytes)));
    }
    match entries {
        Some(entries) if entries.stored().saturating_mul(ROWS_SKIPPED_FROM) <= cells => Ok(Some((
            Rc::new(Hosted(Observed::new(terms(entries), dense))),
            0.0,
        ))),
        _ => Ok(None),
    }
}
